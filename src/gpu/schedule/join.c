/* Joins the pieces that the pass `cut` has made of a product into one batch for the warpgroups,
 * which is started and waited for once. Other products gain more from being waited for one by one.
 */
#include "gpu/passes.h"
#include "gpu/schedule/schedule.h"

static bool can_be_batched(const struct node *node) {
    return is_warpgroup_product(node) && !node->at.unit->loose && !node->at.computed;
}

/* It may add to the sums of one of the batch, if it is their only user and has them in the same
 * registers. */
static bool can_follow(const struct uses *uses, const struct node *first, const struct node *dot) {
    if (!can_be_batched(dot)) return false;
    for (int i = 0; i < dot->arg_count; i++) {
        const struct node *arg = untransposed(dot->args[i]);
        if (arg->op != OP_DOT || arg->block != first->block || arg->id < first->id) continue;
        if (i != 2 || arg != dot->args[i] || uses[arg->id].users.count > 1 ||
            arg->at.unit != dot->at.unit)
            return false;
    }
    return true;
}

struct joining {
    const struct uses *uses;
    bool is_allowed;
    const struct node *first; /* of the open batch, or NULL */
};

static void join_product(struct node *dot, void *data) {
    struct joining *j = data;
    if (dot->op != OP_DOT) return;
    const struct node *next = dot->next, *first = j->first ? j->first : dot;
    while (next->op == OP_TRANSPOSE && untransposed(next->args[0])->op != OP_DOT) next = next->next;
    dot->at.joins &= j->is_allowed && can_be_batched(dot) && can_follow(j->uses, first, next);
    j->first = dot->at.joins ? first : NULL;
}

void pass_join(struct kernel *kernel) {
    ir_walk(kernel->body, join_product,
            &(struct joining){ir_find_uses(kernel), .is_allowed = !kernel->lenient});
}
