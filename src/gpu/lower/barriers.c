/* Puts a barrier wherever two threads could otherwise race: between accesses to the same shared
 * memory, or to the same changing tensor, of which one writes. It runs after `pack`, since arrays
 * that share memory clash too.
 *
 * It walks the workers' code with the set of accesses since the last barrier. A clash gets its
 * barrier as late as possible, but never inside a branch that only some threads take; and where it
 * is between a loop and what came before, outside the loop. */
#include "gpu/lower/arrays.h"
#include "gpu/passes.h"
#include "gpu/schedule/schedule.h"

enum { SEVERAL = -1 };

struct access {
    int array, tensor; /* one of them is -1 */
    int site;          /* or SEVERAL */
    bool writes;
};

struct accesses {
    LIST(struct access) list;
};

struct hazards {
    struct kernel *kernel;
    struct accesses pending;
    struct accesses *exits; /* of the `while` being copied: what was pending at its test */
};

static void add(const struct hazards *h, struct accesses *set, struct access access) {
    for (int i = 0; i < set->list.count; i++) {
        struct access *old = &set->list.items[i];
        if (old->array != access.array || old->tensor != access.tensor) continue;
        if (old->writes != access.writes) continue;
        if (old->site != access.site) old->site = SEVERAL;
        return;
    }
    LIST_PUSH(&h->kernel->job->scratch, set->list, access);
}

static void add_all(const struct hazards *h, struct accesses *set, const struct accesses *more) {
    for (int i = 0; i < more->list.count; i++) add(h, set, more->list.items[i]);
}

/* Adds what the node touches, and all that is in it. */
static void collect(const struct hazards *h, struct accesses *set, const struct node *node) {
    enum op op = node->op;
    bool reads = op_is(op, READS) || op == OP_WGMMA || op == OP_TMA_STORE;
    int arrays[2];
    for (int i = arrays_touched(node, arrays); i--;)
        add(h, set, (struct access){arrays[i], -1, 0, !reads});
    if (op_is(op, IN_TENSOR) && !tensor_is_constant(access_tensor(h->kernel, node)) &&
        op != OP_COPY)
        add(h, set, (struct access){-1, node->at.tensor, node->at.site, !reads});
    for (int i = 0; node->control && i < node->control->block_count; i++)
        EACH_NODE(inner, node->control->blocks[i]) collect(h, set, inner);
}

/* `next_turn`: the second access is in a later iteration than the first. */
static bool clash(const struct kernel *kernel, struct access x, struct access y, bool next_turn) {
    if ((!x.writes && !y.writes) || (x.array < 0) != (y.array < 0)) return false;
    if (x.array >= 0) {
        const struct array *arrays = kernel->arrays.items;
        if (x.array != y.array) return arrays_overlap(&arrays[x.array], &arrays[y.array]);
        return !arrays[x.array].ordered && x.writes != y.writes; /* its writes are disjoint */
    }
    const struct tensor *first = &kernel->tensors.items[x.tensor];
    const struct tensor *second = &kernel->tensors.items[y.tensor];
    if (first != second) return first->facts.aliased && second->facts.aliased;
    return x.site != y.site || x.site == SEVERAL ||
           (next_turn && first->access == TILEC_PARAM_INOUT);
}

static void order_before(struct rewriter *r, const struct accesses *coming, bool next_turn) {
    struct hazards *h = r->data;
    for (int i = 0; i < coming->list.count; i++) {
        for (int j = 0; j < h->pending.list.count; j++) {
            if (!clash(h->kernel, h->pending.list.items[j], coming->list.items[i], next_turn))
                continue;
            workers_barrier(&r->b);
            h->pending = (struct accesses){0};
        }
    }
}

static struct accesses snapshot(const struct hazards *h) {
    struct accesses copy = {0};
    add_all(h, &copy, &h->pending);
    return copy;
}

static void copy_if(struct rewriter *r, const struct node *old) {
    struct hazards *h = r->data;
    struct accesses before = snapshot(h);
    rewrite_open(r, old);
    rewrite_block(r, old->control->blocks[0]);
    struct accesses first = h->pending;
    h->pending = before;
    ir_else(&r->b, NO_ARGS);
    rewrite_block(r, old->control->blocks[1]);
    rewrite_close(r, old);
    add_all(h, &h->pending, &first);
}

/* A batch that is not waited for in its loop still reads after all the loop's barriers. */
static void add_running_products(struct hazards *h, const struct block *body) {
    EACH_NODE(node, body) {
        if (node->op != OP_WGMMA_COMMIT || !node->at.start) continue;
        for (const struct node *mma = node->prev; mma->op == OP_WGMMA; mma = mma->prev)
            collect(h, &h->pending, mma);
    }
}

static void copy_loop(struct rewriter *r, const struct node *old) {
    struct hazards *h = r->data;
    struct accesses exits = snapshot(h), head = {0}, *outer = h->exits;
    h->exits = &exits;
    rewrite_open(r, old);
    rewrite_block(r, old->control->blocks[0]);
    for (const struct node *node = r->b.block->first; node && node->op != OP_BARRIER;
         node = node->next)
        collect(h, &head, node);
    order_before(r, &head, true);
    rewrite_close(r, old);
    add_all(h, &h->pending, &exits);
    add_running_products(h, old->control->blocks[0]);
    h->exits = outer;
}

static bool copy_node(struct rewriter *r, struct node *old) {
    struct hazards *h = r->data;
    if (old->op == OP_BARRIER || old->op == OP_VOTE) h->pending = (struct accesses){0};
    if (old->op == OP_TEST) add_all(h, h->exits, &h->pending);
    if (old->op == OP_ROLE && !old->at.first) return false;
    if (old->op == OP_IF && !old->at.divergent) {
        copy_if(r, old);
        return true;
    }
    struct accesses own = {0};
    if (old->op != OP_ROLE) collect(h, &own, old); /* the producer's accesses are all ordered */
    for (const struct node *mma = old->next; old->op == OP_WGMMA_FENCE && mma->op == OP_WGMMA;
         mma = mma->next)
        collect(h, &own, mma); /* a barrier within the batch would not order its earlier reads */
    order_before(r, &own, false);
    if (ir_is_loop(old)) {
        copy_loop(r, old);
    } else {
        r->rule = NULL;
        rewrite_copy(r, old);
        r->rule = copy_node;
        add_all(h, &h->pending, &own);
    }
    return true;
}

void pass_barriers(struct kernel *kernel) {
    if (kernel->group_size) return; /* its author places them */
    struct hazards h = {.kernel = kernel};
    ir_rewrite(kernel, copy_node, &h);
}
