/* Starts a late product after the next iteration's first, so that it runs while the threads work on
 * that one's result. The pass `rings` has seen to it that its sums and its operands in shared
 * memory are left alone for so long. Its other operands wait in variables.
 *
 * Two teams also take turns at starting the pair, so that one multiplies while the other computes.
 * Nothing waits between taking a turn and passing it on, so the turns cannot deadlock. Four teams
 * do better without turns. */
#include "gpu/passes.h"
#include "gpu/schedule/schedule.h"

struct late {
    const struct block *body;
    struct node *first_start, *first_wait; /* of the body's first product */
    struct node *fence, *commit;           /* of the late one */
    struct node *pending;                  /* a variable: whether there is one to start */
    struct node **saved;                   /* by an operand's id: its variable */
};

static bool find_late(const struct node *loop, struct late *late) {
    *late = (struct late){.body = loop->control->blocks[0]};
    EACH_NODE(node, late->body) {
        if (node->op == OP_TEAM_WAIT && !late->first_wait) late->first_wait = node;
        if (node->op == OP_TEAM_FENCE && !late->first_start) /* a barrier may follow the fence */
            late->first_start = node->next->op == OP_BARRIER ? node->next->next : node;
        if (node->op == OP_TEAM_FENCE) late->fence = node;
        if (node->op == OP_TEAM_COMMIT) late->commit = node;
    }
    return late->fence && late->commit && late->commit->at.start == START_LATE;
}

/* A batch's offsets differ by constants, so one variable serves them all. */
static struct node *varying_part(const struct late *late, struct node *operand) {
    if (operand->block != late->body) return NULL;
    return operand->op == OP_ADD && operand->args[1]->op == OP_CONST ? operand->args[0] : operand;
}

/* Goes through what the batch takes from its iteration, to make its variables or to set them. */
static void save_operands(struct rewriter *r, const struct late *late, bool sets) {
    for (const struct node *mma = late->fence->next; mma != late->commit; mma = mma->next) {
        for (int i = 1; i <= 2; i++) {
            struct node *part = varying_part(late, mma->args[i]);
            if (part && sets) ir_set(&r->b, late->saved[part->id], rewritten(r, part));
            if (part && !late->saved[part->id])
                late->saved[part->id] = ir_node(&r->b, OP_VARIABLE, part->type, NO_ATTRS, NO_ARGS);
        }
    }
}

static struct node *saved_operand(struct rewriter *r, const struct late *late, struct node *old) {
    struct node *part = varying_part(late, old);
    if (!part) return rewritten(r, old);
    struct node *value = ir_get(&r->b, late->saved[part->id]);
    return part == old ? value : ir_binary(&r->b, OP_ADD, value, old->args[1]);
}

static void start_batch(struct rewriter *r, const struct late *late) {
    struct builder *b = &r->b;
    LIST(struct node **) operands = {0};
    for (const struct node *mma = late->fence->next; mma != late->commit; mma = mma->next) {
        struct node **args = rewritten_args(r, mma, 0);
        for (int i = 1; i <= 2; i++) args[i] = saved_operand(r, late, mma->args[i]);
        LIST_PUSH(&b->kernel->job->scratch, operands, args);
    }
    ir_effect(b, OP_TEAM_FENCE, NO_ATTRS, NO_ARGS);
    for (int i = 0; i < operands.count; i++)
        ir_effect(b, OP_TEAM_MMA, late->fence->next->at, 4, operands.items[i]);
    ir_effect(b, OP_TEAM_COMMIT, NO_ATTRS, NO_ARGS);
}

enum { FIRST_TURN_BARRIER = 2 }; /* and the next; 0 and 1 are the group's and the workers' */

static struct node *is_second_team(struct builder *b) {
    int half = b->kernel->workers / b->kernel->target->subgroup / 2;
    return ir_binary(b, OP_LE, ir_i32(b, half), thread_number(b, OP_SUBGROUP));
}

/* OP_BARRIER waits for this team's turn, and OP_ARRIVE gives the other team its own. */
static void turn(struct builder *b, enum op op, bool second) {
    struct attrs at = {.imm = FIRST_TURN_BARRIER + (second == (op == OP_BARRIER)),
                       .count = (int16_t)b->kernel->workers};
    ir_effect(b, op, at, NO_ARGS);
}

static void turn_in_each_team(struct builder *b, enum op op) {
    ir_begin_if(b, is_second_team(b));
    turn(b, op, true);
    ir_else(b, NO_ARGS);
    turn(b, op, false);
    ir_end(b, NO_ARGS);
}

static void turn_in_team(struct builder *b, enum op op, bool second) {
    ir_begin_if(b, second ? is_second_team(b) : ir_unary(b, OP_NOT, is_second_team(b)));
    turn(b, op, second);
    ir_end(b, NO_ARGS);
}

/* In place of the wait for the iteration's first product. */
static void start_behind_first(struct rewriter *r, const struct late *late, bool turns) {
    struct builder *b = &r->b;
    ir_begin_if(b, ir_get(b, late->pending));
    start_batch(r, late);
    if (turns) turn_in_each_team(b, OP_ARRIVE);
    ir_effect(b, OP_TEAM_WAIT, (struct attrs){.imm = 1}, NO_ARGS);
    ir_else(b, NO_ARGS);
    if (turns) turn_in_each_team(b, OP_ARRIVE);
    ir_effect(b, OP_TEAM_WAIT, NO_ATTRS, NO_ARGS);
    ir_end(b, NO_ARGS);
}

static bool start_late(struct rewriter *r, struct node *loop) {
    struct builder *b = &r->b;
    struct late late;
    if (loop->op != OP_FOR || !find_late(loop, &late)) return false;
    const struct kernel *kernel = b->kernel;
    bool turns = kernel->workers == 2 * late.fence->next->at.unit->team * kernel->target->subgroup;
    late.saved = NODE_TABLE(kernel, struct node *);
    late.pending = ir_variable(b, ir_bool(b, false));
    save_operands(r, &late, false);
    if (turns) turn_in_team(b, OP_ARRIVE, true);

    rewrite_open(r, loop);
    for (struct node *node = late.body->first; node->next; node = node->next) {
        b->place = node->place;
        if (turns && node == late.first_start) turn_in_each_team(b, OP_BARRIER);
        if (node == late.first_wait) {
            start_behind_first(r, &late, turns);
        } else if (node == late.fence) {
            save_operands(r, &late, true);
            ir_set(b, late.pending, ir_bool(b, true));
            node = late.commit->next; /* its wait */
        } else {
            rewrite_copy(r, node);
        }
    }
    rewrite_close(r, loop);

    ir_begin_if(b, ir_get(b, late.pending));
    start_batch(r, &late);
    ir_effect(b, OP_TEAM_WAIT, NO_ATTRS, NO_ARGS);
    ir_end(b, NO_ARGS);
    if (!turns) return true;
    turn_in_team(b, OP_BARRIER, false); /* the turn that is left over */
    workers_barrier(b);                 /* is taken before another loop's begin */
    return true;
}

void pass_late(struct kernel *kernel) {
    if (kernel->plan->threads != kernel->workers) ir_rewrite(kernel, start_late, NULL);
}
