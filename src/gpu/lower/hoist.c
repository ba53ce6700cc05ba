/* Loop-invariant code motion, for the addresses, guards and other integers of an innermost loop.
 * Each value that leaves the loop keeps registers throughout it, so those that save the most go
 * first, until a budget is spent. Nothing leaves an `else`, which is the rare way to load a window
 * or apply a mask. It needs thread IR after `expand`, in which no integer operation can trap. */
#include "gpu/lower/motion.h"
#include "gpu/passes.h"
#include "ir/rewrite.h"

#include <stdlib.h>

enum { MOST_COST = 64 };

struct candidate {
    struct node *node;
    int saving; /* for each register */
};

struct hoisting {
    struct kernel *kernel;
    int budget;               /* of registers, for each loop */
    const struct block *body; /* of the loop at hand */
    int *costs;               /* by id: about how many instructions make it; 0 if it must stay */
    bool *listed;
    LIST(struct candidate) candidates;
};

static int registers_for(const struct node *node) { return elem_bytes(node->type.elem) / 8 + 1; }

static int cost_of_invariant(const struct hoisting *h, const struct node *node) {
    if (!op_is(node->op, PURE) || node->type.rank || elem_is_float(node->type.elem)) return 0;
    if (node->op == OP_LOOKUP || node->op == OP_EXTRACT) return 0;
    bool slow = node->op == OP_MUL || node->op == OP_DIV || node->op == OP_REM;
    int cost = registers_for(node) * (slow ? 3 : 1);
    for (int i = 0; i < node->arg_count; i++) {
        const struct node *operand = node->args[i];
        if (!operand->block || !ir_is_inside(operand, h->body)) continue;
        if (!h->costs[operand->id]) return 0;
        cost += h->costs[operand->id];
    }
    return min_int(cost, MOST_COST);
}

/* False if a long loop stands in it. */
static bool survey(struct hoisting *h, const struct block *block, bool is_rare) {
    EACH_NODE(node, block) {
        if (runs_for_long(node)) return false;
        for (int i = 0; node->control && i < node->control->block_count; i++)
            if (!survey(h, node->control->blocks[i], is_rare || i)) return false;
        h->costs[node->id] = cost_of_invariant(h, node);
        for (int i = 0; !is_rare && !h->costs[node->id] && i < node->arg_count; i++) {
            struct node *operand = node->args[i];
            if (!h->costs[operand->id] || h->listed[operand->id] || !ir_is_inside(operand, h->body))
                continue;
            h->listed[operand->id] = true;
            LIST_PUSH(&h->kernel->job->scratch, h->candidates,
                      (struct candidate){operand, h->costs[operand->id] / registers_for(operand)});
        }
    }
    return true;
}

static int by_saving(const void *left, const void *right) {
    const struct candidate *x = left, *y = right;
    return x->saving != y->saving ? y->saving - x->saving : x->node->id - y->node->id;
}

static void count_loops(struct node *node, void *count) { *(int *)count += runs_for_long(node); }

/* Loops share some of what is hoisted, which then lives through them all. */
static int budget_of(const struct kernel *kernel) {
    int loops = 0;
    ir_walk(kernel->body, count_loops, &loops);
    return min_int(kernel->spare_registers / max_int(loops, 2), kernel->registers / 5);
}

static bool hoist(struct rewriter *r, struct node *old) {
    struct hoisting *h = r->data;
    if (rewritten(r, old)) return true;
    if (!runs_for_long(old)) return false;
    h->body = old->control->blocks[0];
    h->candidates.count = 0;
    if (!survey(h, h->body, false) || !h->candidates.count) return false;

    qsort(h->candidates.items, (size_t)h->candidates.count, sizeof(struct candidate), by_saving);
    for (int i = 0, left = h->budget; i < h->candidates.count; i++) {
        struct node *node = h->candidates.items[i].node;
        left -= registers_for(node);
        if (left >= 0 && !rewritten(r, node)) rewrite_with_operands(r, node);
    }
    return false;
}

void pass_hoist(struct kernel *kernel) {
    if (!kernel->target->needs_hoisting) return;
    struct hoisting h = {kernel, budget_of(kernel), .costs = NODE_TABLE(kernel, int),
                         .listed = NODE_TABLE(kernel, bool)};
    ir_rewrite(kernel, hoist, &h);
}
