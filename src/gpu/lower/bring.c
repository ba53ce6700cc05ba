/* The workers' own copy of a region. Its pieces of 16 bytes are numbered row by row, and dealt to
 * the threads in turn. All the loads of neighbouring copies come before their first store, so that
 * a thread waits for memory once. Where a guard would be a branch, a load from outside takes the
 * tensor's first piece instead. */
#include "gpu/lower/lower.h"

enum { PIECE = 16 };

static struct node *as_u32(struct builder *b, struct node *x) { return ir_cast(b, TILEC_U32, x); }

static void load_piece(struct lowering *l, const struct node *bring, int first) {
    struct builder *b = l->b;
    const struct attrs *at = &bring->at;
    const struct tensor *tensor = access_tensor(l->kernel, bring);
    struct node *number = ir_binary_imm(b, OP_ADD, as_u32(b, thread_number(b, OP_THREAD)), first);
    struct node *row = ir_binary_imm(b, OP_DIV, number, at->first);
    struct node *byte = ir_binary_imm(
        b, OP_MUL, ir_binary(b, OP_SUB, number, ir_binary_imm(b, OP_MUL, row, at->first)), PIECE);
    int pieces = at->first * at->count, bytes = elem_bytes(tensor->elem);
    struct node *exists = first + l->kernel->workers <= pieces
                              ? ir_bool(b, true)
                              : ir_binary_imm(b, OP_LT, number, pieces);

    struct node *inside = exists, *corner = ir_integer(b, TILEC_I64, 0), *own = corner;
    for (int axis = 0; axis < tensor->rank; axis++) {
        bool is_unit = axis == tensor->facts.unit_axis;
        struct node *start = rewritten(&l->r, bring->args[axis]),
                    *limit = as_u32(b, rewritten(&l->r, tensor->extents[axis]));
        struct node *step = is_unit ? byte : axis == at->axis ? row : ir_const(b, TILEC_U32, 0);
        struct node *stride = is_unit ? ir_integer(b, TILEC_I64, 1)
                                      : ir_binary_imm(b, OP_MUL, ir_stride(b, tensor, axis), bytes);
        inside = ir_binary(b, OP_AND, inside,
                           ir_binary(b, OP_LT, ir_binary(b, OP_ADD, as_u32(b, start), step),
                                     ir_binary_imm(b, OP_MUL, limit, is_unit ? bytes : 1)));
        corner = ir_binary(b, OP_ADD, corner,
                           ir_binary(b, OP_MUL, ir_cast(b, TILEC_I64, start), stride));
        own = ir_binary(b, OP_ADD, own, ir_binary(b, OP_MUL, ir_cast(b, TILEC_I64, step), stride));
    }
    struct node *zero = ir_const(b, TILEC_U32, 0),
                *pad = ir_vector(b, ARGS(zero, zero, zero, zero));
    struct node *offset = ir_binary(b, OP_ADD, corner, own), *active = inside;
    if (target_has(l->kernel->target, HAS_BRANCHING_LOADS))
        offset = ir_select(b, inside, offset, ir_integer(b, TILEC_I64, 0)),
        active = ir_bool(b, true);
    struct node *words =
        ir_node(b, OP_GLOBAL_LOAD, pad->type,
                (struct attrs){.site = bring->id, .tensor = at->tensor}, ARGS(offset, active, pad));
    struct node *place =
        ir_binary(b, OP_ADD, ir_binary_imm(b, OP_MUL, row, (int64_t)at->imm), byte);
    LIST_PUSH(&l->kernel->job->scratch, l->brought,
              (struct piece){at->array, ir_cast(b, TILEC_I32, place), exists,
                             active == inside ? ir_bool(b, true) : inside, words});
}

static void store_piece(struct builder *b, const struct piece *piece) {
    struct node *words[PIECE / 4];
    for (int i = 0; i < COUNT_OF(words); i++)
        words[i] = ir_select(b, piece->is_right, ir_extract(b, piece->words, i),
                             ir_const(b, TILEC_U32, 0));
    ir_effect(b, OP_SHARED_STORE, (struct attrs){.array = piece->array},
              ARGS(piece->place, piece->exists, ir_vector(b, COUNT_OF(words), words)));
}

void lower_bring(struct lowering *l, const struct node *bring) {
    for (int first = 0; first < bring->at.first * bring->at.count; first += l->kernel->workers)
        load_piece(l, bring, first);
    const struct node *next = bring->next;
    while (op_is(next->op, PURE)) next = next->next;
    if (next->op == OP_BRING) return;

    for (int i = 0; i < l->brought.count; i++) store_piece(l->b, &l->brought.items[i]);
    l->brought.count = 0;
}
