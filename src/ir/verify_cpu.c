/* The rules of the operations that only a CPU has: tiles of words, and the vector level. */
#include "ir/verify.h"

enum { AMX_MATRICES = 8 };

/* ---- Tiles of words ---- */

static void check_pack(const struct verifier *v) {
    struct type type = operand(v, 0);
    int size = elem_bytes(type.elem), axis = v->node->at.axis;
    check(v, size < 4 && type.elem != TILEC_BOOL, "only narrow numbers are packed");
    check(v, axis < type.rank && type_extent(type, axis) * size >= 4, "the axis must fill a word");
    type.bits[axis] -= log2_of((uint64_t)(4 / size));
    check_result(v, type_with(type, TILEC_U32));
}

static void check_dot_runs(const struct verifier *v) {
    struct type type = type_with(operand(v, 0), TILEC_U32);
    for (int i = 0; i < 2; i++) check_operand(v, i, type);
    check(v, v->node->at.axis < type.rank, "the operands have no such axis");
    type.bits[v->node->at.axis] = 0;
    check_operand(v, 2, type_with(type, TILEC_I32));
    check_result(v, operand(v, 2));
}

static void check_rows(const struct verifier *v) {
    const struct node *node = v->node;
    check_count(v, access_tensor(v->kernel, node)->rank);
    for (int i = 0; i < node->arg_count; i++) check_scalar(v, i, TILEC_I32);
    check(v, node->type.elem == TILEC_U32 && node->type.rank == 2, "rows are a matrix of words");
    check(v, node->at.count >= ROWS_PIECE && node->at.count <= 4 * type_extent(node->type, 0),
          "the words must hold the bytes, which are 16 or more");
}

/* ---- Vectors ---- */

static void check_addresses(const struct verifier *v, int count) {
    for (int i = 0; i < count; i++) check_scalar(v, i, TILEC_U64);
}

static void check_lanes(const struct verifier *v, struct type type) {
    check(v, type.rank == 1 && 4 * type_count(type) == v->kernel->target->vector_bytes,
          "it needs a vector with all the lanes");
}

/* Of a result, or else of the last operand. */
static struct type moved_type(const struct verifier *v) {
    return v->node->type.elem ? v->node->type : operand(v, v->node->arg_count - 1);
}

static void check_apart(const struct verifier *v) {
    const struct block *block = v->node->control->blocks[0];
    check(v, !v->apart, "an `apart` stands in no other");
    check_count(v, block->arg_count);
    for (int i = 0; i < block->arg_count; i++) check_operand(v, i, block->args[i]->type);
}

static void check_update(const struct verifier *v) {
    const struct node *node = v->node;
    check(v, node->at.atomic != ATOMIC_MIN && node->at.atomic != ATOMIC_MAX,
          "there is no such update");
    check_count(v, 2 + (node->at.atomic == ATOMIC_CAS));
    check_addresses(v, 1);
    for (int i = 1; i < node->arg_count; i++)
        check_scalar(v, i, elem_unsigned(elem_bytes(node->type.elem)));
    check_result(v, operand(v, 1));
}

static void check_rearrangement(const struct verifier *v) {
    const struct node *node = v->node;
    check_lanes(v, node->type);
    for (int i = 1; i < node->arg_count; i++) check_operand(v, i, operand(v, 0));
    if (node->op == OP_JOIN) {
        check(v, node->arg_count == 2 || node->arg_count == 4, "two or four vectors are joined");
        check(v,
              node->type.elem == TILEC_U32 &&
                  node->arg_count * type_bytes(operand(v, 0)) == type_bytes(node->type),
              "the parts must fill the words");
        return;
    }
    check_result(v, operand(v, 0));
    for (int lane = 0; lane < type_count(node->type); lane++)
        check(v, node->at.steps[lane] >= 0 && node->at.steps[lane] < 2 * type_count(node->type),
              "there is no such lane");
}

/* The first `words` operands are u32, and the others are like the result. */
static void check_lanewise(const struct verifier *v, int words, bool suits) {
    check_lanes(v, v->node->type);
    check(v, suits, "the operation does not exist for this element type");
    for (int i = 0; i < v->node->arg_count; i++)
        check_operand(v, i, i < words ? type_with(v->node->type, TILEC_U32) : v->node->type);
}

void verify_cpu_rule(const struct verifier *v) {
    const struct node *node = v->node;
    tilec_type elem = node->type.elem;
    check(v, v->kernel->target->kind == TARGET_CPU, "only a CPU has the operation");
    switch (node->op) {
    case OP_PACK: check_pack(v); break;
    case OP_DOT_RUNS: check_dot_runs(v); break;
    case OP_ROWS: check_rows(v); break;
    case OP_PICK:
        check(v, node->args[0]->op == OP_ROWS && node->at.steps,
              "a pick has steps, and reads rows");
        break;
    case OP_DECODED:
        check(v, node->arg_count > 1, "a decoded tile names its rows");
        check_result(v, operand(v, 0));
        break;

    case OP_ADDRESS:
        check(v, node->at.imm < (uint64_t)v->kernel->tensors.count, "there is no such tensor");
        check_result(v, scalar_type(TILEC_U64));
        break;
    case OP_SCRATCH: check_result(v, scalar_type(TILEC_U64)); break;
    case OP_NEXT_PROGRAM: check_result(v, scalar_type(TILEC_I32)); break;
    case OP_APART: check_apart(v); break;
    case OP_UPDATE: check_update(v); break;
    case OP_READ_STRIDED:
    case OP_WRITE_STRIDED:
    case OP_READ_EDGE:
    case OP_WRITE_EDGE:
        check_addresses(v, node->arg_count - (node->op != OP_READ_STRIDED));
        check_lanes(v, moved_type(v));
        if (node->op == OP_READ_EDGE) check_scalar(v, 4, elem);
        break;
    case OP_GATHER:
    case OP_SCATTER:
        check_operand(v, 0, type_with(moved_type(v), TILEC_U64));
        check_operand(v, 1, type_with(moved_type(v), TILEC_BOOL));
        if (node->op == OP_GATHER) check_scalar(v, 2, elem);
        break;

    case OP_PERMUTE:
    case OP_JOIN: check_rearrangement(v); break;
    case OP_LESSER:
    case OP_GREATER: check_lanewise(v, 0, elem == TILEC_F32); break;
    case OP_DOT_HALVES:
        check_lanewise(v, 2,
                       elem == TILEC_I32 ||
                           (elem == TILEC_F32 && target_has(v->kernel->target, HAS_BF16_DOTS)));
        break;
    case OP_DOT_SQUARE:
        check_lanewise(v, 2, elem == TILEC_I32 && v->kernel->target->square_dots);
        break;
    case OP_DOT_PAIRS: check_lanewise(v, 2, elem == TILEC_U32); break;
    case OP_SHUFFLE_BYTES:
        check_lanewise(v, 1, elem == TILEC_U32 && node->at.table->count == ROWS_PIECE);
        break;

    case OP_AMX_ZERO:
    case OP_AMX_LOAD:
    case OP_AMX_STORE:
    case OP_AMX_DOT:
        check_addresses(v, node->arg_count);
        check(v,
              max_int(node->at.first, max_int(node->at.split[0], node->at.split[1])) < AMX_MATRICES,
              "there is no such matrix");
        break;
    default: check_addresses(v, 1);
    }
}
