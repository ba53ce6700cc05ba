/* Makes two teams take turns at the matrix unit, in a loop where arithmetic stands between one
 * product and the next. Left alone they run in step, both multiplying and then both computing.
 *
 * A team takes the turn before the loop's last product, and passes it on once it has started the
 * next iteration's first. It runs after `barriers`, since a team that held the turn while it waited
 * for the other would wait for ever. */
#include "gpu/passes.h"
#include "gpu/schedule.h"

enum { FIRST_TURN_BARRIER = 2 }; /* and the next; 0 and 1 are the group's and the workers' */

struct batches {
    const struct node *first_commit, *last_fence;
    bool chained; /* the last product's left operand is in registers */
    bool waits_for_other;
};

static void note_wait(struct node *node, void *data) {
    /* A signal at a fixed place is of a ring with one slot, which the other team may still have. */
    bool one_slot = node->op == OP_SIGNAL_WAIT && node->args[0]->op == OP_CONST;
    ((struct batches *)data)->waits_for_other |= one_slot || node->op == OP_BARRIER;
}

static bool find_batches(const struct block *body, struct batches *batches) {
    EACH_NODE(node, body) {
        if (node->op == OP_TEAM_FENCE && batches->first_commit) batches->last_fence = node;
        if (node->op == OP_TEAM_COMMIT && !batches->first_commit) batches->first_commit = node;
        if (node->op == OP_TEAM_MMA) batches->chained = node->at.product->a.array < 0;
        if (ir_is_loop(node)) return false;
    }
    ir_walk(body, note_wait, batches);
    return batches->last_fence && batches->chained && !batches->waits_for_other;
}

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

static bool take_turns(struct rewriter *r, struct node *loop) {
    struct builder *b = &r->b;
    struct batches batches = {0};
    if (loop->op != OP_FOR || !find_batches(loop->control->blocks[0], &batches)) return false;

    ir_begin_if(b, is_second_team(b)); /* the first team starts with the turn */
    turn(b, OP_BARRIER, true);
    ir_end(b, NO_ARGS);
    rewrite_open(r, loop);
    for (struct node *node = loop->control->blocks[0]->first; node->next; node = node->next) {
        b->place = node->place;
        if (node == batches.last_fence) turn_in_each_team(b, OP_BARRIER);
        rewrite_copy(r, node);
        if (node == batches.first_commit) turn_in_each_team(b, OP_ARRIVE);
    }
    rewrite_close(r, loop);
    ir_begin_if(b, ir_unary(b, OP_NOT, is_second_team(b))); /* the second has one more to take */
    turn(b, OP_ARRIVE, false);
    ir_end(b, NO_ARGS);
    workers_barrier(b); /* so that it has taken it before another loop's turns begin */
    return true;
}

void pass_turns(struct kernel *kernel) {
    const struct target *target = kernel->target;
    bool has_producer = kernel->plan->threads != kernel->workers;
    if (has_producer && kernel->workers == 2 * target->units[0].team * target->subgroup)
        ir_rewrite(kernel, take_turns, NULL);
}
