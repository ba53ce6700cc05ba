/* A program that loads a tile and then works on it would leave memory idle meanwhile. So the work
 * fetches the window that the load will read next: a product does it for its operands, and else the
 * busiest of the later sweeps over the tile's shape. */
#include "cpu/cpu.h"

enum { MIN_BYTES = 2048 };

static bool is_moving_window(const struct kernel *kernel, const struct node *node) {
    if (node->op != OP_LOAD || type_bytes(node->type) < MIN_BYTES) return false;
    bool moves = false;
    for (int axis = 0; axis < access_tensor(kernel, node)->rank; axis++) {
        if (access_index(node, axis)->type.rank) return false;
        moves |= access_index(node, axis)->block != NULL;
    }
    return moves && cpu_unit_axis(kernel, node) >= 0;
}

static void plan_product(const struct lowering *l, const struct node *dot) {
    for (int side = 0; side < 2 && !cpu_is_deferred(l, dot); side++) {
        const struct node *source = dot->args[side];
        while (op_is(source->op, EACH) || source->op == OP_TRANSPOSE) source = source->args[0];
        if (source->block != dot->block || !is_moving_window(l->kernel, source)) continue;
        if (type_extent(source->type, cpu_unit_axis(l->kernel, source)) *
                elem_bytes(source->type.elem) <
            LINE_BYTES)
            continue;
        value_of(l, dot)->sources[side] = source;
        value_of(l, source)->predicted = true;
    }
}

static bool sweeps_over(const struct lowering *l, const struct node *node, struct type shape) {
    if (node->op == OP_STORE) return same_shape(access_type(l->kernel, node), shape);
    if (node->op == OP_REDUCE) return same_shape(node->args[0]->type, shape);
    const struct value *value = value_of(l, node);
    return value->stored && !value->partner && op_is(node->op, EACH) &&
           same_shape(node->type, shape);
}

static void plan_sweep(const struct lowering *l, const struct node *load) {
    struct value *busiest = NULL;
    int sweeps = value_of(l, load)->stored;
    for (const struct node *node = load->next; node && node->op != OP_DOT; node = node->next) {
        if (!sweeps_over(l, node, load->type) || !sweeps++) continue;
        if (!busiest || value_of(l, node)->work >= busiest->work) busiest = value_of(l, node);
    }
    if (!busiest) return;
    LIST_PUSH(l->arena, busiest->prefetched, load);
    value_of(l, load)->predicted = true;
}

static void plan(struct node *node, void *data) {
    const struct lowering *l = data;
    if (node->op == OP_DOT)
        plan_product(l, node);
    else if (is_moving_window(l->kernel, node) &&
             cpu_unit_axis(l->kernel, node) == dense_axis(node->type))
        plan_sweep(l, node);
}

void cpu_plan_prefetches(struct lowering *l) { ir_walk(l->kernel->body, plan, l); }
