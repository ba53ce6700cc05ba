/* Delays each wait for a `wgmma` in an innermost loop until its result is needed. A loop of several
 * products, such as attention's backward pass, then starts one while another runs, and its threads
 * compute on one result while the next is made. Threads that copy operands start those meanwhile.
 *
 * The lowering waits right after each batch, and the pass `barriers` has relied on that. So what
 * only reads a batch's sums or releases its pipeline slots is held back with its wait, and a batch
 * passes a barrier only if mbarriers guard all that it reads. No batch outlasts its iteration. */
#include "gpu/lower/arrays.h"
#include "gpu/passes.h"
#include "gpu/schedule/schedule.h"

/* Batches are numbered from 1, and end in that order. */
struct delay {
    const struct kernel *kernel;
    int started, retired;
    int last_unguarded; /* the latest that reads shared memory which barriers guard */
    int last_released;  /* the latest that a held release waits for */
    int *batch_of;      /* by the id of a batch's variable, or of a node that is held back for it */
    LIST(struct node *) held;
    int needed; /* by the nodes that note_need has seen */
};

static void note_need(struct node *node, void *data) {
    struct delay *d = data;
    enum op op = node->op;
    int needed = op == OP_BARRIER || op == OP_ARRIVE ? d->last_unguarded : 0;
    if (op == OP_MBARRIER_WAIT)
        needed = d->last_released; /* which the producer may be waiting for */
    if (node->block->owner->op != OP_FOR && (op == OP_MBARRIER_ARRIVE || op == OP_WGMMA))
        needed = d->started;
    for (int i = 0; i < node->arg_count; i++)
        needed = max_int(needed, d->batch_of[node->args[i]->id]);
    d->needed = max_int(d->needed, needed);
}

/* The latest batch that must be over before the node. */
static int needed_by(struct delay *d, struct node *node) {
    d->needed = 0;
    note_need(node, d);
    for (int i = 0; node->control && i < node->control->block_count; i++)
        ir_walk(node->control->blocks[i], note_need, d);
    return node->op == OP_MBARRIER_ARRIVE ? d->started : d->needed;
}

static void retire(struct rewriter *r, struct delay *d, int batch) {
    if (batch <= d->retired) return;
    d->retired = batch;
    ir_effect(&r->b, OP_WGMMA_WAIT, (struct attrs){.imm = (uint64_t)(d->started - batch)}, NO_ARGS);
    int left = 0;
    for (int i = 0; i < d->held.count; i++) {
        struct node *node = d->held.items[i];
        if (d->batch_of[node->id] > batch)
            d->held.items[left++] = node;
        else
            rewrite_copy(r, node);
    }
    d->held.count = left;
}

static bool can_be_held(const struct node *node) {
    return node->op == OP_GET || node->op == OP_EXTRACT || node->op == OP_MBARRIER_ARRIVE;
}

static void note_batch(struct delay *d, struct node *commit) {
    d->started++;
    for (const struct node *mma = commit->prev; mma->op != OP_WGMMA_FENCE; mma = mma->prev) {
        if (mma->op != OP_WGMMA) continue;
        d->batch_of[mma->args[0]->id] = d->started;
        int arrays[2];
        for (int i = arrays_touched(mma, arrays); i--;)
            if (!d->kernel->arrays.items[arrays[i]].ordered) d->last_unguarded = d->started;
    }
}

static void note_barrier(struct node *node, void *found) {
    *(bool *)found |= node->op == OP_BARRIER;
}

static bool has_barrier(const struct node *node) {
    bool found = node->op == OP_BARRIER;
    for (int i = 0; node->control && i < node->control->block_count; i++)
        ir_walk(node->control->blocks[i], note_barrier, &found);
    return found;
}

static void note_loop(struct node *node, void *found) { *(bool *)found |= ir_is_loop(node); }

/* The pass `overlap` has a schedule of its own for a loop with a product that outlasts it. */
static bool suits(const struct kernel *kernel, const struct node *loop) {
    int batches = 0;
    bool has_inner = false, copies = false;
    ir_walk(loop->control->blocks[0], note_loop, &has_inner);
    EACH_NODE(node, loop->control->blocks[0]) {
        if (node->op == OP_WGMMA_COMMIT && node->at.start != START_AND_WAIT) return false;
        batches += node->op == OP_WGMMA_COMMIT;
        copies |= batches && node->op == OP_COPY_COMMIT;
    }
    return !has_inner && (copies || (batches > 2 && kernel->plan->threads != kernel->workers));
}

static bool delay_waits(struct rewriter *r, struct node *loop) {
    if (loop->op != OP_FOR || !suits(r->b.kernel, loop)) return false;
    struct delay d = {r->b.kernel, .batch_of = r->data};
    bool passes_barrier = false;
    rewrite_open(r, loop);
    for (struct node *node = loop->control->blocks[0]->first; node->next; node = node->next) {
        if (node->op == OP_WGMMA_WAIT) continue;
        int batch = needed_by(&d, node);
        if (batch > d.retired && can_be_held(node)) {
            d.batch_of[node->id] = batch;
            if (node->op == OP_MBARRIER_ARRIVE) d.last_released = batch;
            LIST_PUSH(&d.kernel->job->scratch, d.held, node);
            continue;
        }
        r->b.place = node->place;
        retire(r, &d, batch);
        passes_barrier |= d.retired < d.started && has_barrier(node);
        rewrite_copy(r, node);
        if (node->op == OP_WGMMA_COMMIT) note_batch(&d, node);
    }
    retire(r, &d, d.started);
    rewrite_close(r, loop);
    if (passes_barrier) workers_barrier(&r->b); /* other arrays may now take the slots' place */
    return true;
}

void pass_delay(struct kernel *kernel) {
    if (target_has(kernel->target, HAS_TMA))
        ir_rewrite(kernel, delay_waits, NODE_TABLE(kernel, int));
}
