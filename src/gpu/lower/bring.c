/* The workers' own copy of a region. Its pieces of 16 bytes are numbered row by row, and dealt to
 * the threads in turn. Having stored them, a thread loads those that it expects next, and holds
 * them while it computes. Only the first time, or after a wrong guess, or where registers are
 * scarce, does it wait for memory. Where a guard would be a branch, a load from outside takes the
 * tensor's first piece instead. */
#include "gpu/lower/lower.h"

enum { PIECE = 16 };

struct cargo { /* variables */
    struct node *is_loaded, *corner[MAX_AXES], **words;
};

struct piece {
    struct node *place, *exists; /* in shared memory */
    struct node *offset, *inside;
};

static int count_pieces(const struct lowering *l, const struct node *bring) {
    return (bring->at.first * bring->at.count - 1) / l->kernel->workers + 1;
}

static struct node *as_u32(struct builder *b, struct node *x) { return ir_cast(b, TILEC_U32, x); }

static struct piece locate_piece(struct lowering *l, const struct node *bring,
                                 struct node *const *corner_at, int index) {
    struct builder *b = l->b;
    int first = index * l->kernel->workers;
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
        struct node *start = rewritten(&l->r, corner_at[axis]),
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
    struct node *place =
        ir_binary(b, OP_ADD, ir_binary_imm(b, OP_MUL, row, (int64_t)at->imm), byte);
    return (struct piece){ir_cast(b, TILEC_I32, place), exists, ir_binary(b, OP_ADD, corner, own),
                          inside};
}

static void load_cargo(struct lowering *l, const struct node *bring, struct node *const *corner) {
    struct builder *b = l->b;
    const struct cargo *cargo = l->cargoes[bring->id];
    struct node *zero = ir_const(b, TILEC_U32, 0),
                *pad = ir_vector(b, ARGS(zero, zero, zero, zero));
    for (int i = 0; i < count_pieces(l, bring); i++) {
        struct piece it = locate_piece(l, bring, corner, i);
        if (target_has(l->kernel->target, HAS_BRANCHING_LOADS))
            it.offset = ir_select(b, it.inside, it.offset, ir_integer(b, TILEC_I64, 0)),
            it.inside = ir_bool(b, true);
        struct attrs at = {.site = bring->id, .tensor = bring->at.tensor};
        ir_set(b, cargo->words[i],
               ir_node(b, OP_GLOBAL_LOAD, pad->type, at, ARGS(it.offset, it.inside, pad)));
    }
    for (int axis = 0; axis < bring->arg_count / 2; axis++)
        ir_set(b, cargo->corner[axis], rewritten(&l->r, corner[axis]));
    ir_set(b, cargo->is_loaded, ir_bool(b, true));
}

static struct node *has_cargo(struct lowering *l, const struct node *bring,
                              struct node *const *corner) {
    const struct cargo *cargo = l->cargoes[bring->id];
    struct node *has = ir_get(l->b, cargo->is_loaded);
    for (int axis = 0; axis < bring->arg_count / 2; axis++)
        has = ir_binary(l->b, OP_AND, has,
                        ir_binary(l->b, OP_EQ, ir_get(l->b, cargo->corner[axis]),
                                  rewritten(&l->r, corner[axis])));
    return has;
}

static void store_cargo(struct lowering *l, const struct node *bring) {
    struct builder *b = l->b;
    for (int i = 0; i < count_pieces(l, bring); i++) {
        struct piece it = locate_piece(l, bring, bring->args, i);
        struct node *words[PIECE / 4] = {0};
        unpack_vector(b, ir_get(b, l->cargoes[bring->id]->words[i]), words);
        for (int j = 0; target_has(l->kernel->target, HAS_BRANCHING_LOADS) && j < PIECE / 4; j++)
            words[j] = ir_select(b, it.inside, words[j], ir_const(b, TILEC_U32, 0));
        ir_effect(b, OP_SHARED_STORE, (struct attrs){.array = bring->at.array},
                  ARGS(it.place, it.exists, ir_vector(b, COUNT_OF(words), words)));
    }
}

static void make_cargo(struct node *bring, void *lowering) {
    struct lowering *l = lowering;
    if (bring->op != OP_BRING) return;
    struct arena *arena = &l->kernel->job->scratch;
    struct cargo *cargo = l->cargoes[bring->id] = NEW(arena, struct cargo);
    cargo->is_loaded = ir_variable(l->b, ir_bool(l->b, false));
    for (int axis = 0; axis < bring->arg_count / 2; axis++)
        cargo->corner[axis] = ir_variable(l->b, ir_i32(l->b, 0));
    cargo->words = NEW_ARRAY(arena, struct node *, count_pieces(l, bring));
    for (int i = 0; i < count_pieces(l, bring); i++)
        cargo->words[i] =
            ir_node(l->b, OP_VARIABLE, vector_type(TILEC_U32, PIECE / 4), NO_ATTRS, NO_ARGS);
}

void prepare_to_bring(struct lowering *l, const struct node *loop) {
    if (!ir_loop_depth(loop)) ir_walk(loop->control->blocks[0], make_cargo, l);
}

/* The branch also keeps a GPU's compiler from moving the loads down to their use. */
static void load_next(struct lowering *l, const struct node *const *all, int count) {
    struct node *has_next = has_cargo(l, all[0], all[0]->args + all[0]->arg_count / 2);
    ir_begin_if(l->b, ir_unary(l->b, OP_NOT, has_next));
    for (int i = 0; i < count; i++) load_cargo(l, all[i], all[i]->args + all[i]->arg_count / 2);
    ir_end(l->b, NO_ARGS);
}

/* Neighbouring copies go together, so that they share their waits. */
void lower_bring(struct lowering *l, const struct node *bring) {
    LIST_PUSH(&l->kernel->job->scratch, l->brought, bring);
    const struct node *next = bring->next, *const *all = l->brought.items;
    while (op_is(next->op, PURE)) next = next->next;
    if (next->op == OP_BRING) return;

    int count = l->brought.count;
    bool looks_ahead = !target_has_scarce_registers(l->kernel->target);
    struct node *has_all = ir_bool(l->b, looks_ahead);
    for (int i = 0; i < count; i++)
        has_all = ir_binary(l->b, OP_AND, has_all, has_cargo(l, all[i], all[i]->args));
    ir_begin_if(l->b, ir_unary(l->b, OP_NOT, has_all));
    for (int i = 0; i < count; i++) load_cargo(l, all[i], all[i]->args);
    ir_end(l->b, NO_ARGS);
    for (int i = 0; i < count; i++) store_cargo(l, all[i]);
    if (looks_ahead) load_next(l, all, count);
    l->brought.count = 0;
}
