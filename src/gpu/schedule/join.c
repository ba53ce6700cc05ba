/* Joins neighbouring products of warpgroups into one batch, which is started and waited for once.
 * The pieces of a product that the pass `cut` has made then cost no more than the whole would. */
#include "gpu/passes.h"
#include "gpu/schedule/schedule.h"

static bool can_be_batched(const struct node *node) {
    return is_warpgroup_product(node) && !node->at.unit->loose && !node->at.computed;
}

/* It may add to the sums of one of the batch, if it is their only user and has them in the same
 * registers. */
static bool can_follow(const struct uses *uses, const struct node *first, const struct node *dot) {
    for (int i = 0; i < dot->arg_count; i++) {
        const struct node *arg = untransposed(dot->args[i]);
        if (arg->op != OP_DOT || arg->block != first->block || arg->id < first->id) continue;
        if (arg != dot->args[2] || uses[arg->id].users.count > 1 || arg->at.unit != dot->at.unit)
            return false;
    }
    return can_be_batched(dot);
}

static void join_products(struct node *first, void *uses) {
    if (!can_be_batched(first) || first->at.joins) return;
    for (struct node *dot = first, *next = dot->next;; next = next->next) {
        if (next->op == OP_TRANSPOSE && untransposed(next)->op != OP_DOT) continue;
        if (!can_follow(uses, first, next)) return;
        dot->at.joins = true;
        dot = next;
    }
}

void pass_join(struct kernel *kernel) {
    if (!kernel->lenient) ir_walk(kernel->body, join_products, (void *)ir_find_uses(kernel));
}
