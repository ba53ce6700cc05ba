/* The workers' own copy of a region. Its pieces of 16 bytes are numbered row by row, and dealt to
 * the threads in rounds. Having stored them, a thread loads those that it expects next, and holds
 * them while it computes. Only the first time, or after a wrong guess, or where registers are
 * scarce, does it wait for memory. A region that is all inside its tensor needs no guards. */
#include "gpu/lower/lower.h"

enum { PIECE = 16 };

struct cargo { /* variables */
    struct node *is_loaded, *corner[MAX_AXES], **words;
};

/* A thread's part of a round. One that has none loads the round's last piece again. */
struct piece {
    struct node *row, *byte, *exists;
    int further; /* rows */
};

/* With whole rows in a round, a thread's pieces are a fixed distance apart. That is worth a few
 * idle threads. */
static int round_size(const struct lowering *l, const struct node *bring) {
    int all = l->kernel->workers, in_rows = all - all % bring->at.first;
    return 8 * in_rows >= 7 * all || in_rows >= bring->at.first * bring->at.count ? in_rows : all;
}

static int count_pieces(const struct lowering *l, const struct node *bring) {
    return (bring->at.first * bring->at.count - 1) / round_size(l, bring) + 1;
}

static struct node *as_u32(struct builder *b, struct node *x) { return ir_cast(b, TILEC_U32, x); }

static struct piece locate_piece(struct lowering *l, const struct node *bring, int round) {
    struct builder *b = l->b;
    int size = round_size(l, bring), in_row = bring->at.first, rows = bring->at.count;
    int first = round * size, count = min_int(size, in_row * rows - first);
    struct node *number = as_u32(b, thread_number(b, OP_THREAD));
    struct piece it = {.exists = ir_bool(b, true), .further = size % in_row ? 0 : first / in_row};
    if (count < l->kernel->workers) {
        it.exists = ir_binary_imm(b, OP_LT, number, count);
        number = ir_binary_imm(b, OP_MIN, number, count - 1);
    }
    number = ir_binary_imm(b, OP_ADD, number, first - it.further * in_row);
    it.row = ir_binary_imm(b, OP_DIV, number, in_row);
    it.byte = ir_binary_imm(
        b, OP_MUL, ir_binary(b, OP_SUB, number, ir_binary_imm(b, OP_MUL, it.row, in_row)), PIECE);
    return it;
}

/* In bytes, on the unit axis. */
static struct node *limit_on(struct lowering *l, const struct tensor *tensor, int axis) {
    return ir_binary_imm(l->b, OP_MUL, rewritten(&l->r, tensor->extents[axis]),
                         axis == tensor->facts.unit_axis ? elem_bytes(tensor->elem) : 1);
}

static struct node *all_inside(struct lowering *l, const struct node *bring,
                               struct node *const *corner) {
    const struct tensor *tensor = access_tensor(l->kernel, bring);
    struct node *inside = ir_bool(l->b, true);
    for (int axis = 0; axis < tensor->rank; axis++) {
        int size = axis == tensor->facts.unit_axis ? PIECE * bring->at.first
                   : axis == bring->at.axis        ? bring->at.count
                                                   : 1;
        inside = ir_binary(
            l->b, OP_AND, inside,
            span_is_inside(l->b, rewritten(&l->r, corner[axis]), size, limit_on(l, tensor, axis)));
    }
    return inside;
}

static struct node *load_piece(struct lowering *l, const struct node *bring,
                               struct node *const *corner_at, struct piece it, bool guarded) {
    struct builder *b = l->b;
    const struct tensor *tensor = access_tensor(l->kernel, bring);
    struct node *zero = ir_const(b, TILEC_U32, 0), *inside = ir_bool(b, true);
    struct node *corner = ir_integer(b, TILEC_I64, 0), *own = corner, *further = corner;
    for (int axis = 0; axis < tensor->rank; axis++) {
        bool is_unit = axis == tensor->facts.unit_axis,
             has_rows = !is_unit && axis == bring->at.axis;
        struct node *start = rewritten(&l->r, corner_at[axis]);
        struct node *step = is_unit ? it.byte : has_rows ? it.row : zero;
        struct node *stride = is_unit ? ir_integer(b, TILEC_I64, 1)
                                      : ir_binary_imm(b, OP_MUL, ir_stride(b, tensor, axis),
                                                      elem_bytes(tensor->elem));
        struct node *place = ir_binary_imm(b, OP_ADD, ir_binary(b, OP_ADD, as_u32(b, start), step),
                                           has_rows ? it.further : 0);
        if (guarded)
            inside = ir_binary(b, OP_AND, inside,
                               ir_binary(b, OP_LT, place, as_u32(b, limit_on(l, tensor, axis))));
        corner = ir_binary(b, OP_ADD, corner,
                           ir_binary(b, OP_MUL, ir_cast(b, TILEC_I64, start), stride));
        own = ir_binary(b, OP_ADD, own, ir_binary(b, OP_MUL, ir_cast(b, TILEC_I64, step), stride));
        if (has_rows) further = ir_binary_imm(b, OP_MUL, stride, it.further);
    }
    struct node *offset = ir_binary(b, OP_ADD, ir_binary(b, OP_ADD, corner, own), further);
    struct node *pad = ir_vector(b, ARGS(zero, zero, zero, zero));
    struct attrs at = {.site = bring->id, .tensor = bring->at.tensor};
    return ir_node(b, OP_GLOBAL_LOAD, pad->type, at, ARGS(offset, inside, pad));
}

static void load_pieces(struct lowering *l, const struct node *bring, struct node *const *corner,
                        bool guarded) {
    int count = count_pieces(l, bring);
    struct node **loaded = NEW_ARRAY(&l->kernel->job->scratch, struct node *, count);
    for (int i = 0; i < count; i++)
        loaded[i] = load_piece(l, bring, corner, locate_piece(l, bring, i), guarded);
    for (int i = 0; i < count; i++) ir_set(l->b, l->cargoes[bring->id]->words[i], loaded[i]);
}

static struct node *const *corner_of(const struct node *bring, bool next) {
    return bring->args + (next ? bring->arg_count / 2 : 0);
}

/* Of all the copies that go together, this time's or the next. They share one branch, since its end
 * may wait for their loads. A load that is `rare` is not worth a second copy of the code. */
static void load_cargoes(struct lowering *l, bool next, bool rare) {
    struct builder *b = l->b;
    const struct node *const *all = l->brought.items, *const *end = all + l->brought.count;
    if (!rare) {
        struct node *inside = ir_bool(b, true);
        for (const struct node *const *it = all; it < end; it++)
            inside = ir_binary(b, OP_AND, inside, all_inside(l, *it, corner_of(*it, next)));
        ir_begin_if(b, inside)->at.imm = LIKELY;
        for (const struct node *const *it = all; it < end; it++)
            load_pieces(l, *it, corner_of(*it, next), false);
        ir_else(b, NO_ARGS);
    }
    for (const struct node *const *it = all; it < end; it++)
        load_pieces(l, *it, corner_of(*it, next), true);
    if (!rare) ir_end(b, NO_ARGS);
    for (const struct node *const *it = all; it < end; it++) {
        const struct cargo *cargo = l->cargoes[(*it)->id];
        for (int axis = 0; axis < (*it)->arg_count / 2; axis++)
            ir_set(b, cargo->corner[axis], rewritten(&l->r, corner_of(*it, next)[axis]));
        ir_set(b, cargo->is_loaded, ir_bool(b, true));
    }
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
        struct piece it = locate_piece(l, bring, i);
        struct node *place =
            ir_binary(b, OP_ADD, ir_binary_imm(b, OP_MUL, it.row, (int64_t)bring->at.imm), it.byte);
        struct attrs at = {.imm = (uint64_t)it.further * bring->at.imm, .array = bring->at.array};
        ir_effect(b, OP_SHARED_STORE, at,
                  ARGS(ir_cast(b, TILEC_I32, place), it.exists,
                       ir_get(b, l->cargoes[bring->id]->words[i])));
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
static void load_next(struct lowering *l, const struct node *first) {
    ir_begin_if(l->b, ir_unary(l->b, OP_NOT, has_cargo(l, first, corner_of(first, true))));
    load_cargoes(l, true, false);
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
    load_cargoes(l, false, looks_ahead);
    ir_end(l->b, NO_ARGS);
    for (int i = 0; i < count; i++) store_cargo(l, all[i]);
    if (looks_ahead) load_next(l, all[0]);
    l->brought.count = 0;
}
