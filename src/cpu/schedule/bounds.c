/* Finds the parts of tiles that lie past a tensor's end and so need no work: those that no store
 * will keep, and those that are zeros on their way into a sum. */
#include "cpu/schedule/schedule.h"

enum { MAX_DEPTH = 8 };

static struct bound bound_from(struct node *start, const struct node *limit) {
    return (struct bound){ir_equals(start, 0) ? NULL : start, limit};
}

struct bound cpu_window_bound(const struct kernel *kernel, const struct node *access, int axis) {
    for (int own = 0; own < access_tensor(kernel, access)->rank; own++)
        if (access->at.along[own] == axis && !access_index(access, own)->type.rank)
            return bound_from(access_index(access, own), access_limit(kernel, access, own));
    return (struct bound){0};
}

/* The axis of a node's operands that runs with one of its own, element for element, or -1. */
static int operand_axis(const struct node *node, int axis) {
    if (op_is(node->op, EACH)) return axis;
    if (node->op == OP_PACK) return axis == node->at.axis ? -1 : axis;
    if (node->op == OP_TRANSPOSE) return transposed_axis(node->type, axis);
    if (node->op != OP_RESHAPE && node->op != OP_BROADCAST && node->op != OP_REDUCE) return -1;
    struct type from = node->args[0]->type;
    int theirs = node->op == OP_RESHAPE ? reshaped_axis(node->type, axis, from) : axis;
    return theirs >= 0 && theirs < from.rank && from.bits[theirs] == node->type.bits[axis] ? theirs
                                                                                           : -1;
}

/* ---- Forwards: padding ---- */

struct bound cpu_mask_bound(struct node *mask, int axis) {
    while (mask->op == OP_BROADCAST || mask->op == OP_RESHAPE) {
        if ((axis = operand_axis(mask, axis)) < 0) return (struct bound){0};
        mask = mask->args[0];
    }
    if (mask->op != OP_LT) return (struct bound){0};
    struct node *places = mask->args[0], *limit = ir_splat_of(mask->args[1]);
    if (places->op == OP_IOTA) return (struct bound){NULL, limit};
    for (int side = 0; places->op == OP_ADD && side < 2; side++)
        if (places->args[side]->op == OP_IOTA && ir_splat_of(places->args[1 - side]))
            return bound_from(ir_splat_of(places->args[1 - side]), limit);
    return (struct bound){0};
}

/* Every element past the bound has these bits. A constant needs no bound. */
struct padding {
    struct bound bound;
    uint64_t bits;
};

static bool find_padding(const struct kernel *kernel, struct node *node, int axis, int depth,
                         struct padding *padding) {
    *padding = (struct padding){0};
    if (ir_is_constant(node, &padding->bits)) return true;
    if (node->op == OP_LOAD) {
        padding->bound = cpu_window_bound(kernel, node, axis);
        return padding->bound.limit &&
               ir_is_constant(access_value(kernel, node, 0), &padding->bits);
    }
    if (node->op == OP_SELECT) {
        padding->bound = cpu_mask_bound(node->args[0], axis);
        if (padding->bound.limit) return ir_is_constant(node->args[2], &padding->bits);
    }
    axis = node->op == OP_REDUCE || node->op == OP_PACK || depth == MAX_DEPTH
               ? -1
               : operand_axis(node, axis);
    if (axis < 0) return false;

    uint64_t operands[3] = {0};
    for (int i = 0; i < node->arg_count; i++) {
        struct padding theirs;
        if (!find_padding(kernel, node->args[i], axis, depth + 1, &theirs)) return false;
        if (!padding->bound.limit) padding->bound = theirs.bound;
        if (theirs.bound.limit && !same_bound(theirs.bound, padding->bound)) return false;
        operands[i] = theirs.bits;
    }
    padding->bits = op_is(node->op, EACH) ? ir_evaluate_node(node, operands) : operands[0];
    return true;
}

struct bound cpu_zeros_bound(const struct kernel *kernel, struct node *tile, int axis) {
    struct padding padding;
    bool known = find_padding(kernel, tile, axis, 0, &padding);
    return known && !padding.bits ? padding.bound : (struct bound){0};
}

/* ---- Backwards: needs. They only grow, and loops are gone through until they stop. ---- */

struct search {
    struct schedule *sched;
    bool grew;
};

static bool is_made_before(const struct schedule *sched, const struct node *scalar,
                           const struct node *node) {
    if (node->op == OP_BLOCK_ARG) node = node->block->owner;
    if (node->op == OP_RESULT) node = node->args[0];
    return !scalar || !scalar->block || value_of(sched, scalar)->time < value_of(sched, node)->time;
}

/* A sum [M, 1, N], whose axes count as the two that it is reshaped to. */
static bool is_block_sum(const struct node *node) {
    return node->op == OP_REDUCE && node->type.rank == 3 && node->at.axis == 1;
}

/* A reader needs the node as far as these bounds. */
static void note_need(struct search *s, const struct node *node, const struct bound bounds[2],
                      bool multiplied) {
    if (node->type.rank != 2 && !is_block_sum(node)) return;
    struct value *value = value_of(s->sched, node);
    for (int axis = 0; axis < 2; axis++) {
        struct bound bound = bounds[axis];
        if ((value->is_needed && !same_bound(bound, value->needed[axis])) || !bound.limit ||
            !is_made_before(s->sched, bound.start, node) ||
            !is_made_before(s->sched, bound.limit, node))
            bound = (struct bound){0};
        s->grew |= !value->is_needed || !same_bound(bound, value->needed[axis]);
        value->needed[axis] = bound;
    }
    s->grew |= multiplied && !value->multiplied;
    value->multiplied |= multiplied;
    value->is_needed = true;
}

static void hand_on(struct search *s, const struct node *from, const struct node *to) {
    const struct value *value = value_of(s->sched, from);
    if (value->is_needed) note_need(s, to, value->needed, value->multiplied);
}

/* What is in a panel cache serves other programs too, with other bounds. */
static void need_factors(struct search *s, const struct node *dot) {
    hand_on(s, dot, dot->args[2]);
    for (int side = 0; side < 2; side++) {
        const struct value *operand = value_of(s->sched, dot->args[side]);
        const struct buffer *buffer = side ? operand->panels : operand->buffer;
        struct bound bounds[2] = {0};
        if (!buffer || !buffer->caches) bounds[side] = value_of(s->sched, dot)->needed[side];
        note_need(s, dot->args[side], bounds, true);
    }
}

static void need_operands(struct search *s, const struct node *node) {
    const struct kernel *kernel = s->sched->kernel;
    const struct value *value = value_of(s->sched, node);
    if (node->type.rank == 2 && !value->is_needed && op_is(node->op, PURE)) return;
    if (node->op == OP_DOT) {
        need_factors(s, node);
        return;
    }

    struct bound bounds[2] = {0};
    for (int axis = 0; axis < 2; axis++) {
        if (node->op == OP_STORE)
            bounds[axis] = cpu_window_bound(kernel, node, axis);
        else if (node->op == OP_RESHAPE && node->type.rank == 2 && is_block_sum(node->args[0]) &&
                 node->type.bits[0] == node->args[0]->type.bits[0])
            bounds[axis] = value->needed[axis];
        else if (node->type.rank == 2 && node->op != OP_RESHAPE && operand_axis(node, axis) >= 0)
            bounds[operand_axis(node, axis)] = value->needed[axis];
    }
    for (int i = 0; i < node->arg_count; i++) {
        struct bound own[2] = {bounds[0], bounds[1]};
        for (int axis = 0; axis < 2 && node->op == OP_SELECT && node->type.rank == 2; axis++)
            if (i == 1 && !own[axis].limit) own[axis] = cpu_mask_bound(node->args[0], axis);
        note_need(s, node->args[i], own, value->multiplied);
    }
}

static void search_block(struct search *s, const struct block *block);

static void search_control(struct search *s, const struct node *node) {
    const struct control *control = node->control;
    for (int i = 0; i < control->result_count; i++) {
        const struct node *source = control->results[i];
        if (ir_is_loop(node)) {
            hand_on(s, source, loop_carried(node, i));
            source = loop_carried(node, i);
            hand_on(s, source, loop_initial(node, i));
        }
        for (int b = 0; b < control->block_count; b++)
            hand_on(s, source, control->blocks[b]->last->args[i]);
    }
    for (int b = 0; b < control->block_count; b++) search_block(s, control->blocks[b]);
}

static void search_block(struct search *s, const struct block *block) {
    for (const struct node *node = block->last; node; node = node->prev) {
        if (node->control)
            search_control(s, node);
        else if (node->op != OP_YIELD)
            need_operands(s, node);
    }
}

void cpu_find_needs(struct schedule *sched) {
    for (struct search s = {sched, .grew = true}; s.grew;) {
        s.grew = false;
        search_block(&s, sched->kernel->body);
    }
}
