/* Moves loads from tensors up beside an earlier one, so that a thread waits for them once. It is
 * for targets on which a guarded load is a branch, which their compilers leave where it stands. A
 * load passes only nodes without effects, so it reads the same value. */
#include "gpu/passes.h"
#include "ir/rewrite.h"

enum {
    MAX_DISTANCE = 1024, /* in nodes */
    MAX_ADDRESS_NODES = 128,
    MAX_BATCH_BYTES = 128, /* in a thread's registers, past those of the first load */
};

static bool is_copied(const struct rewriter *r, struct node *old) { return rewritten(r, old); }

/* Whether the node's operands are there, or can be computed from what is. */
static bool can_copy(const struct rewriter *r, const struct node *old, int *budget) {
    for (int i = 0; i < old->arg_count; i++) {
        struct node *operand = old->args[i];
        if (is_copied(r, operand)) continue;
        if (!op_is(operand->op, PURE) || --*budget < 0 || !can_copy(r, operand, budget))
            return false;
    }
    return true;
}

static bool start_batch(struct rewriter *r, struct node *first) {
    if (first->op != OP_GLOBAL_LOAD) return false;
    if (is_copied(r, first)) return true;
    rewrite_copy(r, first);
    int bytes = 0, distance = 0;
    for (struct node *node = first->next; op_is(node->op, PURE | READS); node = node->next) {
        if (bytes >= MAX_BATCH_BYTES || distance++ == MAX_DISTANCE) break;
        if (node->op != OP_GLOBAL_LOAD || is_copied(r, node)) continue;
        if (!can_copy(r, node, &(int){MAX_ADDRESS_NODES})) continue;
        rewrite_with_operands(r, node);
        bytes += max_int(4, type_bytes(node->type));
    }
    return true;
}

void pass_batch(struct kernel *kernel) {
    if (target_has(kernel->target, HAS_BRANCHING_LOADS)) ir_rewrite(kernel, start_batch, NULL);
}
