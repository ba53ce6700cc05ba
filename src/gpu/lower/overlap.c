/* Overlaps a loop's last MMA with the next iteration's arithmetic, as FlashAttention-3 does. That
 * MMA starts just after the next iteration's first, and runs while the threads work on the first
 * one's result. The pass `specialise` has made sure that its accumulator and its operands in shared
 * memory are left alone for so long. Its other operands wait in variables.
 *
 * Two warpgroups also ping-pong: they take turns at starting the pair, so that one multiplies while
 * the other computes. Nothing waits between taking a turn and passing it on, so this cannot
 * deadlock. Four warpgroups are faster without it. */
#include "gpu/passes.h"
#include "gpu/schedule/schedule.h"

struct overlap {
    const struct block *body;
    struct node *first_start, *first_wait; /* of the body's first product */
    struct node *fence, *commit;           /* of the overlapped one */
    struct node *pending;                  /* a variable: whether there is one to start */
    struct node **saved;                   /* by an operand's id: its variable */
};

static bool find_overlap(const struct node *loop, struct overlap *overlap) {
    *overlap = (struct overlap){.body = loop->control->blocks[0]};
    EACH_NODE(node, overlap->body) {
        if (node->op == OP_WGMMA_WAIT && !overlap->first_wait) overlap->first_wait = node;
        if (node->op == OP_WGMMA_FENCE && !overlap->first_start) overlap->first_start = node;
        if (node->op == OP_WGMMA_FENCE) overlap->fence = node;
        if (node->op == OP_WGMMA_COMMIT) overlap->commit = node;
    }
    return overlap->fence && overlap->commit && overlap->commit->at.start == START_OVERLAPPED;
}

/* A batch's offsets differ by constants, so one variable serves them all. */
static struct node *varying_part(const struct overlap *overlap, struct node *operand) {
    if (operand->block != overlap->body) return NULL;
    return operand->op == OP_ADD && operand->args[1]->op == OP_CONST ? operand->args[0] : operand;
}

/* Goes through what the batch takes from its iteration, to make its variables or to set them. */
static void save_operands(struct rewriter *r, const struct overlap *overlap, bool sets) {
    for (const struct node *mma = overlap->fence->next; mma != overlap->commit; mma = mma->next) {
        for (int i = 1; i <= 2; i++) {
            struct node *part = varying_part(overlap, mma->args[i]);
            if (part && sets) ir_set(&r->b, overlap->saved[part->id], rewritten(r, part));
            if (part && !overlap->saved[part->id])
                overlap->saved[part->id] =
                    ir_node(&r->b, OP_VARIABLE, part->type, NO_ATTRS, NO_ARGS);
        }
    }
}

static struct node *saved_operand(struct rewriter *r, const struct overlap *overlap,
                                  struct node *old) {
    struct node *part = varying_part(overlap, old);
    if (!part) return rewritten(r, old);
    struct node *value = ir_get(&r->b, overlap->saved[part->id]);
    return part == old ? value : ir_binary(&r->b, OP_ADD, value, old->args[1]);
}

static void start_batch(struct rewriter *r, const struct overlap *overlap) {
    struct builder *b = &r->b;
    LIST(struct node **) operands = {0};
    for (const struct node *mma = overlap->fence->next; mma != overlap->commit; mma = mma->next) {
        struct node **args = rewritten_args(r, mma, 0);
        for (int i = 1; i <= 2; i++) args[i] = saved_operand(r, overlap, mma->args[i]);
        LIST_PUSH(&b->kernel->job->scratch, operands, args);
    }
    ir_effect(b, OP_WGMMA_FENCE, NO_ATTRS, NO_ARGS);
    const struct node *mma = overlap->fence->next;
    for (int i = 0; i < operands.count; i++, mma = mma->next)
        ir_effect(b, OP_WGMMA, mma->at, 4, operands.items[i]);
    ir_effect(b, OP_WGMMA_COMMIT, NO_ATTRS, NO_ARGS);
}

enum { FIRST_TURN_BARRIER = 2 }; /* and the next; 0 and 1 are the group's and the workers' */

static struct node *is_second_warpgroup(struct builder *b) {
    int half = b->kernel->workers / b->kernel->target->subgroup / 2;
    return ir_binary(b, OP_LE, ir_i32(b, half), thread_number(b, OP_SUBGROUP));
}

/* OP_BARRIER waits for this warpgroup's turn, and OP_ARRIVE gives the other warpgroup its own. */
static void turn(struct builder *b, enum op op, bool second) {
    struct attrs at = {.imm = FIRST_TURN_BARRIER + (second == (op == OP_BARRIER)),
                       .count = (int16_t)b->kernel->workers};
    ir_effect(b, op, at, NO_ARGS);
}

static void turn_in_each_warpgroup(struct builder *b, enum op op) {
    ir_begin_if(b, is_second_warpgroup(b));
    turn(b, op, true);
    ir_else(b, NO_ARGS);
    turn(b, op, false);
    ir_end(b, NO_ARGS);
}

static void turn_in_warpgroup(struct builder *b, enum op op, bool second) {
    ir_begin_if(b, second ? is_second_warpgroup(b) : ir_unary(b, OP_NOT, is_second_warpgroup(b)));
    turn(b, op, second);
    ir_end(b, NO_ARGS);
}

/* In place of the wait for the iteration's first product. */
static void start_behind_first(struct rewriter *r, const struct overlap *overlap, bool ping_pong) {
    struct builder *b = &r->b;
    ir_begin_if(b, ir_get(b, overlap->pending));
    start_batch(r, overlap);
    if (ping_pong) turn_in_each_warpgroup(b, OP_ARRIVE);
    ir_effect(b, OP_WGMMA_WAIT, (struct attrs){.imm = 1}, NO_ARGS);
    ir_else(b, NO_ARGS);
    if (ping_pong) turn_in_each_warpgroup(b, OP_ARRIVE);
    ir_effect(b, OP_WGMMA_WAIT, NO_ATTRS, NO_ARGS);
    ir_end(b, NO_ARGS);
}

static bool overlap_product(struct rewriter *r, struct node *loop) {
    struct builder *b = &r->b;
    struct overlap overlap;
    if (loop->op != OP_FOR || !find_overlap(loop, &overlap)) return false;
    const struct kernel *kernel = b->kernel;
    bool ping_pong =
        kernel->workers == 2 * overlap.fence->next->at.unit->subgroups * kernel->target->subgroup;
    overlap.saved = NODE_TABLE(kernel, struct node *);
    overlap.pending = ir_variable(b, ir_bool(b, false));
    save_operands(r, &overlap, false);
    if (ping_pong) turn_in_warpgroup(b, OP_ARRIVE, true);

    rewrite_open(r, loop);
    for (struct node *node = overlap.body->first; node->next; node = node->next) {
        b->place = node->place;
        if (ping_pong && node == overlap.first_start) turn_in_each_warpgroup(b, OP_BARRIER);
        if (node == overlap.first_wait) {
            start_behind_first(r, &overlap, ping_pong);
        } else if (node == overlap.fence) {
            save_operands(r, &overlap, true);
            ir_set(b, overlap.pending, ir_bool(b, true));
            node = overlap.commit->next; /* its wait */
        } else {
            rewrite_copy(r, node);
        }
    }
    rewrite_close(r, loop);

    ir_begin_if(b, ir_get(b, overlap.pending));
    start_batch(r, &overlap);
    ir_effect(b, OP_WGMMA_WAIT, NO_ATTRS, NO_ARGS);
    ir_end(b, NO_ARGS);
    if (!ping_pong) return true;
    turn_in_warpgroup(b, OP_BARRIER, false); /* the turn that is left over */
    workers_barrier(b);                      /* is taken before another loop's begin */
    return true;
}

void pass_overlap(struct kernel *kernel) {
    if (kernel->plan->threads != kernel->workers) ir_rewrite(kernel, overlap_product, NULL);
}
