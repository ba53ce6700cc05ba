/* A program that loads a tile and then works on it would leave memory idle meanwhile. So the work
 * fetches the window that the load will read next: a product does it for its operands, and else the
 * busiest of the later sweeps over the tile's shape. */
#include "cpu/schedule/schedule.h"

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

static void plan_product(const struct schedule *sched, const struct node *dot) {
    for (int side = 0; side < 2 && !cpu_is_deferred(sched, dot); side++) {
        const struct node *source = dot->args[side];
        while (op_is(source->op, EACH) || source->op == OP_TRANSPOSE || source->op == OP_PACK)
            source = source->args[0];
        if (source->block != dot->block || !is_moving_window(sched->kernel, source)) continue;
        if (type_extent(source->type, cpu_unit_axis(sched->kernel, source)) *
                elem_bytes(source->type.elem) <
            LINE_BYTES)
            continue;
        value_of(sched, dot)->sources[side] = source;
        value_of(sched, source)->predicted = true;
    }
}

static bool sweeps_over(const struct schedule *sched, const struct node *node, struct type shape) {
    if (node->op == OP_STORE) return same_shape(access_type(sched->kernel, node), shape);
    if (node->op == OP_REDUCE) return same_shape(node->args[0]->type, shape);
    const struct value *value = value_of(sched, node);
    return value->stored && !value->partner && op_is(node->op, EACH) &&
           same_shape(node->type, shape);
}

static void plan_sweep(const struct schedule *sched, const struct node *load) {
    struct value *busiest = NULL;
    int sweeps = value_of(sched, load)->stored;
    for (const struct node *node = load->next; node && node->op != OP_DOT; node = node->next) {
        if (!sweeps_over(sched, node, load->type) || !sweeps++) continue;
        if (!busiest || value_of(sched, node)->work >= busiest->work)
            busiest = value_of(sched, node);
    }
    if (!busiest) return;
    LIST_PUSH(sched->arena, busiest->prefetched, load);
    value_of(sched, load)->predicted = true;
}

static void plan(struct node *node, void *data) {
    const struct schedule *sched = data;
    if (node->op == OP_DOT)
        plan_product(sched, node);
    else if (is_moving_window(sched->kernel, node) &&
             cpu_unit_axis(sched->kernel, node) == dense_axis(node->type))
        plan_sweep(sched, node);
}

void cpu_plan_prefetches(struct schedule *sched) { ir_walk(sched->kernel->body, plan, sched); }
