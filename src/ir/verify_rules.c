/* The types and attributes of each operation. ops.def gives them in words; this file holds a kernel
 * to them. */
#include "ir/verify.h"

enum { MAX_BARRIERS = 16 };

/* ---- Arithmetic ---- */

static bool has_arithmetic(tilec_type elem) { return elem_bytes(elem) >= 4; }

static bool suits_rule(enum op_rule rule, tilec_type elem) {
    switch (rule) {
    case RULE_NUMBER:
    case RULE_COMPARE: return has_arithmetic(elem);
    case RULE_BITS: return elem == TILEC_BOOL || suits_rule(RULE_INTEGER, elem);
    case RULE_INTEGER: return has_arithmetic(elem) && elem_is_integer(elem);
    case RULE_FLOAT: return has_arithmetic(elem) && elem_is_float(elem);
    case RULE_F32: return elem == TILEC_F32;
    case RULE_OWN: break;
    }
    return true;
}

static void check_each(const struct verifier *v) {
    const struct node *node = v->node;
    enum op_rule rule = op_table[node->op].rule;
    struct type from = operand(v, node->arg_count - 1);
    bool of_threads = v->kernel->level == LEVEL_THREADS;
    bool in_pairs = (node->op == OP_ADD || node->op == OP_SUB || node->op == OP_MUL) &&
                    target_has_pairs(v->kernel->target, from.elem) &&
                    (of_threads ? type_count(from) == 2 : from.rank);
    check(v, !of_threads || !from.rank || in_pairs, "vectors have no arithmetic");
    check(v,
          (in_pairs || suits_rule(rule, from.elem)) &&
              !(node->op == OP_REM && from.elem == TILEC_F64),
          "the operation does not exist for this element type");
    for (int i = 0; i < node->arg_count; i++)
        check_operand(v, i, node->op == OP_SELECT && i == 0 ? type_with(from, TILEC_BOOL) : from);

    if (node->op == OP_LOOKUP) {
        check(v, from.elem == TILEC_I32 && node->at.table, "a lookup needs a table and an i32");
        check(v, same_shape(node->type, from) && elem_bytes(node->type.elem) == 4,
              "a lookup gives a word for each index");
    } else if (node->op == OP_CAST || node->op == OP_BITCAST) {
        check(v, node->type.elem && same_shape(node->type, from), "a cast must keep the shape");
        check(v,
              node->op == OP_CAST || (elem_bytes(node->type.elem) == elem_bytes(from.elem) &&
                                      node->type.elem != TILEC_BOOL && from.elem != TILEC_BOOL),
              "a bitcast is between numbers of one size");
    } else {
        check_result(v, rule == RULE_COMPARE ? type_with(from, TILEC_BOOL) : from);
    }
}

/* ---- Tiles ---- */

static void check_axis_op(const struct verifier *v) {
    const struct node *node = v->node;
    struct type wanted = operand(v, 0);
    int axis = node->at.axis;
    check(v, axis < wanted.rank, "the operand has no such axis");
    if (node->op == OP_SLICE) {
        uint64_t size = (uint64_t)type_extent(node->type, axis);
        check(v,
              node->at.imm % size == 0 &&
                  node->at.imm + size <= (uint64_t)type_extent(wanted, axis),
              "a slice must be aligned, and inside its tile");
        wanted = type_resized(wanted, axis, type_length(node->type, axis));
    } else if (node->op == OP_TAKE) {
        check(v, wanted.elem != TILEC_BOOL, "bools cannot be taken");
        wanted = type_resized(wanted, axis, type_length(node->type, axis));
        check_operand(v, 1, type_with(wanted, TILEC_I32));
    } else if (node->op == OP_CONCAT) {
        check_operand(v, 1, wanted);
        check(v, !wanted.padding[axis], "there may be no padding between the tiles");
        wanted.bits[axis]++;
    } else {
        enum op op = node->op == OP_REDUCE ? node->at.combine : OP_ADD;
        check(v, op == OP_ADD || op == OP_MIN || op == OP_MAX || op == OP_AND || op == OP_OR,
              "a reduction is by add, min, max, and or or");
        check(v, suits_rule(op_table[op].rule, wanted.elem),
              "the operation does not exist for this element type");
        if (node->op == OP_REDUCE) wanted = type_resized(wanted, axis, 1);
    }
    check_result(v, wanted);
}

static void check_shape_op(const struct verifier *v) {
    struct type from = operand(v, 0), to = v->node->type;
    check(v, to.elem == from.elem, "the element type must stay");
    if (v->node->op == OP_RESHAPE) {
        check(v, type_bits(to) == type_bits(from), "a reshape must keep the number of elements");
    } else if (v->node->op == OP_BROADCAST) {
        check(v, !from.rank || from.rank == to.rank, "a broadcast must keep a tile's rank");
        for (int axis = 0; axis < from.rank; axis++)
            check(v, !from.bits[axis] || type_length(from, axis) == type_length(to, axis),
                  "only an extent of 1 can be broadcast");
    } else {
        check(v, from.rank >= 2, "a transpose needs two axes");
        check_result(v, type_transposed(from));
    }
}

static void check_dot(const struct verifier *v) {
    struct type a = operand(v, 0), b = operand(v, 1);
    check(v, a.rank == 2 && a.elem != TILEC_BOOL, "a product is of matrices of numbers");
    check_operand(v, 1, type_resized(type_transposed(a), 1, type_length(b, 1)));
    uint64_t packing = v->node->at.imm;
    check(v, !packing || a.elem == TILEC_U32, "packed operands are words");
    tilec_type sum = !packing                 ? elem_widened(a.elem)
                     : packing == BF16_HALVES ? TILEC_F32
                                              : TILEC_I32;
    check_operand(v, 2, type_resized(type_with(a, sum), 1, type_length(b, 1)));
    check_result(v, operand(v, 2));
    check(v, !v->node->at.unit || v->node->at.unit->input == a.elem,
          "the matrix unit is for another type");
}

static void check_permission(const struct verifier *v, bool reads, bool writes) {
    tilec_param_kind access = access_tensor(v->kernel, v->node)->access;
    check(v, !reads || access != TILEC_PARAM_OUT, "it reads an `out` tensor");
    check(v, !writes || access != TILEC_PARAM_IN, "it writes an `in` tensor");
}

static void check_tile_access(const struct verifier *v) {
    const struct node *node = v->node;
    const struct tensor *tensor = access_tensor(v->kernel, node);
    enum op op = node->op;
    int value = 2 * tensor->rank;
    bool two_values = op == OP_PATCH || (op == OP_ATOMIC && node->at.atomic == ATOMIC_CAS);
    check_count(v, value + 1 + two_values);
    check_permission(v, op != OP_STORE, op == OP_STORE || op == OP_ATOMIC);

    struct type tile = access_type(v->kernel, node);
    check(v, tile.elem == tensor->elem, "the tile's element type must be the tensor's");
    for (int axis = 0; axis < tensor->rank; axis++) {
        bool scalar = operand(v, axis).rank == 0;
        check_operand(v, axis, scalar ? scalar_type(TILEC_I32) : type_with(tile, TILEC_I32));
        check_scalar(v, tensor->rank + axis, TILEC_I32);
        check(v, node->at.along[axis] < tile.rank, "a window runs along an axis the tile lacks");
    }
    if (op == OP_FETCH || op == OP_PATCH) check_scalar(v, value++, TILEC_I32);
    for (; value < node->arg_count; value++)
        check_operand(v, value, op == OP_LOAD || op == OP_PATCH ? scalar_type(tile.elem) : tile);
}

/* ---- Threads ---- */

static void check_movable(const struct verifier *v, struct type type) {
    check(v, type.elem > TILEC_BOOL && type.rank <= 1 && type_bytes(type) <= 16,
          "an access moves up to 16 bytes of numbers");
}

static void check_global_access(const struct verifier *v) {
    const struct node *node = v->node;
    bool atomic = node->op == OP_GLOBAL_ATOMIC;
    check_count(v, 3 + (atomic && node->at.atomic == ATOMIC_CAS));
    check_permission(v, node->op != OP_GLOBAL_STORE, node->op != OP_GLOBAL_LOAD);
    check_scalar(v, 0, TILEC_I64);
    check_scalar(v, 1, TILEC_BOOL);
    struct type value = operand(v, 2);
    check_movable(v, value);
    check(v, !atomic || (!value.rank && type_bytes(value) >= 2),
          "an atomic is on a scalar of 2 bytes or more");
    check_operand(v, node->arg_count - 1, value);
    if (node->op != OP_GLOBAL_STORE) check_result(v, value);
}

static void check_shared_access(const struct verifier *v) {
    const struct node *node = v->node;
    struct type value = node->arg_count == 1 ? node->type : operand(v, node->arg_count - 1);
    check_scalar(v, 0, TILEC_I32);
    check_movable(v, value);
    const struct array *array = array_of(v, node->at.array);
    check(v, value.elem == array->elem || array->untyped,
          "an access must have its array's element type");
    if (node->arg_count > 2) check_scalar(v, 1, TILEC_BOOL);
    if (node->op == OP_SHARED_ATOMIC) {
        check_count(v, 3 + (node->at.atomic == ATOMIC_CAS));
        check_result(v, operand(v, 2));
        check(v, v->kernel->level != LEVEL_THREADS || elem_is_integer(value.elem),
              "a shared atomic is on integers");
    }
    if (node->op == OP_MATRIX_LOAD || node->op == OP_MATRIX_STORE)
        check(v, type_bytes(value) >= 4, "a matrix access moves 4, 8 or 16 bytes");
}

static void check_fragment_access(const struct verifier *v) {
    const struct node *node = v->node;
    const struct matrix_unit *unit = node->at.unit;
    check(v, unit && unit->row_alignment && node->at.axis < 3, "it needs a fragment of a unit");
    const struct fragment *fragments[] = {&unit->a, &unit->b, &unit->c};
    tilec_type elem = node->at.axis == 2 ? unit->accumulator : unit->input;
    struct type value = node->op == OP_FRAGMENT_LOAD ? node->type : operand(v, 1);
    check_scalar(v, 0, TILEC_I32);
    check(v, value.elem == elem && array_of(v, node->at.array)->elem == elem,
          "the value and the array must have the fragment's element type");
    check(v, type_bits(value) == fragments[node->at.axis]->register_bits,
          "the value must have the fragment's registers");
    check(v, node->at.count * elem_bytes(elem) % unit->row_alignment == 0,
          "the rows must be aligned as the unit asks");
}

static void check_mbarrier(const struct verifier *v, int index, int array) {
    check_scalar(v, index, TILEC_I32);
    check(v, array_of(v, array)->mbarriers, "an mbarrier must lie in an array of mbarriers");
}

static void check_box_access(const struct verifier *v) {
    const struct node *node = v->node;
    const struct plan *plan = v->kernel->plan;
    check(v, node->at.imm < (uint64_t)plan->boxes.count, "there is no such box");
    int others = node->op == OP_TMA_LOAD ? 2 : node->op == OP_TMA_STORE;
    check_count(v, others + plan->boxes.items[node->at.imm].rank);
    for (int i = 0; i < node->arg_count; i++) check_scalar(v, i, TILEC_I32);
    if (node->op == OP_TMA_LOAD) check_mbarrier(v, 1, node->at.mbarriers);
}

static struct type fragment_type(tilec_type elem, const struct fragment *fragment) {
    return vector_type(elem, 1 << fragment->register_bits);
}

static const struct matrix_unit *check_unit(const struct verifier *v, bool warpgroup) {
    const struct target *target = v->kernel->target;
    const struct matrix_unit *unit = v->node->at.unit;
    bool found = false;
    for (int i = 0; i < target->unit_count; i++) found |= unit == &target->units[i];
    check(v, found && (unit->subgroups > 1) == warpgroup, "the target has no such matrix unit");
    return unit;
}

static void check_mma(const struct verifier *v) {
    const struct matrix_unit *unit = check_unit(v, false);
    check_operand(v, 0, fragment_type(unit->input, &unit->a));
    check_operand(v, 1, fragment_type(unit->input, &unit->b));
    check_operand(v, 2, fragment_type(unit->accumulator, &unit->c));
    check_result(v, operand(v, 2));
}

static void check_shared_operand(const struct verifier *v, int index,
                                 const struct shared_operand *shared) {
    check_scalar(v, index, TILEC_I32);
    check(v, array_of(v, shared->array)->elem == v->node->at.unit->input,
          "an access must have its array's element type");
    check(v, !shared->transposed || !v->node->at.unit->along_k, "the unit cannot transpose");
    check(v, shared->swizzle == 32 || shared->swizzle == 64 || shared->swizzle == 128,
          "an operand's rows are 32, 64 or 128 bytes");
    check(v, shared->block_bytes % 16 == 0 && shared->panel_bytes % 16 == 0,
          "an operand's steps are multiples of 16 bytes");
}

static void check_wgmma(const struct verifier *v) {
    const struct matrix_unit *unit = check_unit(v, true);
    const struct product *product = v->node->at.product;
    check(v,
          product && product->n >= unit->n && product->n <= unit->max_n &&
              is_power_of_two((uint64_t)product->n),
          "the unit has no product of this width");
    int registers = product->n / unit->n << unit->c.register_bits;
    check_operand(v, 0, vector_type(unit->accumulator, registers));
    if (product->a.array < 0)
        check_operand(v, 1, fragment_type(unit->input, &unit->a));
    else
        check_shared_operand(v, 1, &product->a);
    check_shared_operand(v, 2, &product->b);
    check_scalar(v, 3, TILEC_BOOL);
}

static void check_shuffle(const struct verifier *v) {
    struct type type = operand(v, 0);
    check(v, !type.rank && elem_bytes(type.elem) == 4, "a shuffle moves an i32, u32 or f32");
    check_result(v, type);
    if (v->node->op == OP_SHUFFLE) check_scalar(v, 1, TILEC_I32);
    check(v, v->node->at.imm < (uint64_t)v->kernel->target->subgroup, "there is no such lane");
}

static void check_barrier(const struct verifier *v) {
    const struct attrs *at = &v->node->at;
    int threads = v->kernel->plan->threads;
    check(v, at->imm < MAX_BARRIERS, "there is no such barrier");
    if (at->imm == 0)
        check(v, at->count == 0 || at->count == threads, "barrier 0 is for the whole group");
    else
        check(v,
              at->count > 0 && at->count <= threads && at->count % v->kernel->target->subgroup == 0,
              "a barrier is for whole subgroups of the group");
}

static void check_vector(const struct verifier *v) {
    struct type type = v->node->type;
    check(v, type.rank == 1 && type.bits[0] && type.elem != TILEC_BOOL,
          "a vector has two or more numbers");
    check_count(v, type_count(type));
    for (int i = 0; i < v->node->arg_count; i++) check_scalar(v, i, type.elem);
}

/* ---- Control ---- */

static void check_role(const struct verifier *v) {
    const struct node *role = v->node;
    int first = role->at.first, end = first + role->at.count;
    check(v, !role->block->owner && role->next && (role->next->op == OP_ROLE || !role->next->next),
          "roles must be the last nodes of the body");
    check(v,
          first >= 0 && end > first &&
              end * v->kernel->target->subgroup <= v->kernel->plan->threads,
          "a role is for subgroups of the group");
    for (const struct node *other = role->prev; other && other->op == OP_ROLE; other = other->prev)
        check(v, end <= other->at.first || first >= other->at.first + other->at.count,
              "roles must not overlap");
}

static void check_loop(const struct verifier *v) {
    const struct node *loop = v->node;
    const struct block *block = loop->control->blocks[0];
    int carried = loop->control->result_count, tests = 0;
    bool counts = loop->op == OP_FOR;
    check_count(v, carried + (counts ? 3 : 0));
    check(v, block->arg_count == carried + counts, "the number of block args is wrong");
    for (int i = 0; i < carried; i++) {
        struct type type = loop->control->results[i]->type;
        check_type(v, "an initial value", loop_initial(loop, i)->type, type);
        check_type(v, "a carried value", loop_carried(loop, i)->type, type);
    }
    EACH_NODE(node, block) tests += node->op == OP_TEST;
    check(v, counts || tests == 1, "a `while` has exactly one `test`");
    if (!counts) return;

    tilec_type counter = block->args[0]->type.elem;
    check(v,
          !block->args[0]->type.rank &&
              (counter == TILEC_I32 || counter == TILEC_I64 ||
               (counter == TILEC_U64 && v->kernel->level == LEVEL_VECTORS)),
          "a counter is an i32 or an i64");
    for (int i = 0; i < 3; i++) check_scalar(v, i, counter);
    const struct node *step = loop->args[2];
    check(v, step->op != OP_CONST || number_to_integer(counter, step->at.imm) > 0,
          "the step must be positive");
}

static void check_yield(const struct verifier *v) {
    const struct node *owner = v->node->block->owner;
    check(v, !v->node->next, "a yield must end its block");
    check_count(v, owner ? owner->control->result_count : 0);
    for (int i = 0; owner && i < v->node->arg_count; i++)
        check_operand(v, i, owner->control->results[i]->type);
}

/* ---- All operations ---- */

static void check_own_rule(const struct verifier *v) {
    const struct node *node = v->node, *owner = node->block->owner;
    switch (node->op) {
    case OP_FOR:
    case OP_WHILE: check_loop(v); break;
    case OP_TEST:
        check(v, owner && owner->op == OP_WHILE, "a `test` must stand directly in a `while`");
        check_scalar(v, 0, TILEC_BOOL);
        break;
    case OP_IF: check_scalar(v, 0, TILEC_BOOL); break;
    case OP_YIELD: check_yield(v); break;
    case OP_ROLE: check_role(v); break;

    case OP_PROGRAM:
    case OP_GROUP:
    case OP_GROUPS:
    case OP_THREAD:
    case OP_SUBGROUP:
        check(v, node->at.axis < MAX_GRID_AXES, "the grid has no such axis");
        check_result(v, scalar_type(TILEC_I32));
        break;
    case OP_IOTA:
        check(v, node->type.elem == TILEC_I32 && node->type.rank == 1, "it gives a row of i32");
        break;
    case OP_BROADCAST:
    case OP_RESHAPE:
    case OP_TRANSPOSE: check_shape_op(v); break;
    case OP_SLICE:
    case OP_CONCAT:
    case OP_REDUCE:
    case OP_TAKE:
    case OP_CUMSUM: check_axis_op(v); break;
    case OP_DOT: check_dot(v); break;
    case OP_LOAD:
    case OP_STORE:
    case OP_ATOMIC:
    case OP_FETCH:
    case OP_PATCH: check_tile_access(v); break;
    case OP_BRING:
        check_count(v, 2 * access_tensor(v->kernel, node)->rank);
        for (int i = 0; i < node->arg_count; i++) check_scalar(v, i, TILEC_I32);
        check(v, (int64_t)node->at.imm * node->at.count <= array_of(v, node->at.array)->bytes,
              "the rows must fit their array");
        break;
    case OP_PARK:
    case OP_UNPARK:
        check(v, operand(v, 0).rank && elem_bytes(operand(v, 0).elem) == 4,
              "only a tile of words is parked");
        check_scalar(v, 1, TILEC_I32);
        if (node->op == OP_UNPARK) check_result(v, operand(v, 0));
        break;
    case OP_STAGE:
    case OP_SLOT:
        check_operand(v, 0, node->op == OP_STAGE ? node->type : scalar_type(TILEC_I32));
        check_result(v, array_of(v, node->at.array)->tile);
        break;
    case OP_PEEK:
        check_scalar(v, 0, TILEC_I32);
        check(v, node->at.steps && array_of(v, node->at.array)->untyped,
              "a peek has steps, and reads an array of bytes");
        break;

    case OP_HALVES:
        check_scalar(v, 0, TILEC_U32);
        check(v, target_has_pairs(v->kernel->target, node->type.elem),
              "the target has no such pairs");
        check_result(v, vector_type(node->type.elem, 2));
        break;
    case OP_PICK_BYTES:
        for (int i = 0; i < 3; i++) check_scalar(v, i, TILEC_U32);
        check(v, node->args[2]->op != OP_CONST || !(node->args[2]->at.imm & 0x8888),
              "there is no such byte");
        check_result(v, scalar_type(TILEC_U32));
        break;
    case OP_DOT_BYTES:
        for (int i = 0; i < 3; i++)
            check_operand(v, i, type_with(node->type, i < 2 ? TILEC_U32 : TILEC_I32));
        check(v,
              node->type.elem == TILEC_I32 &&
                  node->type.rank == (v->kernel->level == LEVEL_VECTORS),
              "the result is an i32 for each thread or lane");
        break;
    case OP_DOT_F16:
        check(v, v->kernel->target->f16_dots, "the target has no such instruction");
        for (int i = 0; i < 2; i++) check_operand(v, i, vector_type(TILEC_F16, 2));
        check_scalar(v, 2, TILEC_F32);
        check_result(v, scalar_type(TILEC_F32));
        break;
    case OP_ELECT: check_result(v, scalar_type(TILEC_BOOL)); break;
    case OP_VECTOR: check_vector(v); break;
    case OP_EXTRACT:
        check(v, operand(v, 0).rank == 1 && node->at.imm < (uint64_t)type_count(operand(v, 0)),
              "the operand has no such element");
        check_result(v, scalar_type(operand(v, 0).elem));
        break;
    case OP_GET: check_result(v, operand(v, 0)); break;
    case OP_SET: check_operand(v, 1, operand(v, 0)); break;
    case OP_SHUFFLE:
    case OP_SHUFFLE_XOR: check_shuffle(v); break;
    case OP_VOTE:
        check_scalar(v, 0, TILEC_BOOL);
        check_result(v, scalar_type(TILEC_BOOL));
        check_barrier(v);
        break;
    case OP_BARRIER:
    case OP_ARRIVE: check_barrier(v); break;
    case OP_GLOBAL_LOAD:
    case OP_GLOBAL_STORE:
    case OP_GLOBAL_ATOMIC: check_global_access(v); break;
    case OP_SHARED_LOAD:
    case OP_SHARED_STORE:
    case OP_SHARED_ATOMIC:
    case OP_MATRIX_LOAD:
    case OP_MATRIX_STORE: check_shared_access(v); break;
    case OP_FRAGMENT_LOAD:
    case OP_FRAGMENT_STORE: check_fragment_access(v); break;
    case OP_MMA: check_mma(v); break;
    case OP_WGMMA: check_wgmma(v); break;
    case OP_COPY:
        check_permission(v, true, false);
        for (int i = 0; i < 3; i++) check_scalar(v, i, i == 1 ? TILEC_I64 : TILEC_I32);
        break;
    case OP_MBARRIER_INIT:
        check_mbarrier(v, 0, node->at.array);
        check(v, node->at.count > 0, "an mbarrier needs at least one arrival");
        break;
    case OP_MBARRIER_ARRIVE:
    case OP_MBARRIER_WAIT:
        check_mbarrier(v, 0, node->at.array);
        check_scalar(v, 1, node->op == OP_MBARRIER_ARRIVE ? TILEC_BOOL : TILEC_I32);
        break;
    case OP_REGION:
    case OP_TMA_PREFETCH:
    case OP_TMA_LOAD:
    case OP_TMA_STORE:
        check_box_access(v);
        break;
    CASE_CPU_OPERATIONS:
        verify_cpu_rule(v);
        break;
    default: check(v, op_is(node->op, THREADS) && !node->arg_count, "a leaf stands in a block");
    }
}

void verify_rule(const struct verifier *v) {
    (op_is(v->node->op, EACH) ? check_each : check_own_rule)(v);
}
