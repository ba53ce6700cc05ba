/* Marks what the effects depend on, sweeping backwards until nothing changes, and unlinks the rest.
 * Starting from nothing, it also finds values that only feed themselves round a loop. */
#include "ir/passes.h"

struct marks {
    bool *live;
    bool changed;
};

static void mark(struct marks *m, const struct node *node) {
    m->changed |= !m->live[node->id];
    m->live[node->id] = true;
}

static bool is_live(const struct marks *m, const struct node *node) {
    if (node->op == OP_SET) return m->live[node->args[0]->id];
    if (node->op == OP_TEST || node->op == OP_YIELD)
        return !node->block->owner || m->live[node->block->owner->id];
    return m->live[node->id] || !op_is(node->op, PURE | READS | CONTROL);
}

/* How many of a CONTROL node's operands steer it. The rest are initial values. */
static int steering_count(const struct node *node) {
    return node->op == OP_FOR ? 3 : node->op == OP_IF ? 1 : 0;
}

static void mark_block(struct marks *m, const struct block *block);

/* A result stands for its whole channel: the initial value, the block's arg and the yields. */
static void mark_control(struct marks *m, const struct node *node) {
    const struct control *control = node->control;
    for (int i = 0; i < control->result_count; i++) {
        if (node->op != OP_IF && m->live[loop_carried(node, i)->id]) mark(m, control->results[i]);
        if (!m->live[control->results[i]->id]) continue;
        mark(m, node);
        if (node->op != OP_IF) mark(m, loop_initial(node, i));
        for (int j = 0; j < control->block_count; j++) mark(m, control->blocks[j]->last->args[i]);
    }
    for (int j = 0; j < control->block_count; j++) mark_block(m, control->blocks[j]);
    for (int i = 0; m->live[node->id] && i < steering_count(node); i++) mark(m, node->args[i]);
}

static void mark_block(struct marks *m, const struct block *block) {
    for (const struct node *node = block->last->prev; node; node = node->prev) {
        if (node->control) mark_control(m, node);
        if (!is_live(m, node)) continue;
        if (block->owner) mark(m, block->owner);
        for (int i = 0; !node->control && i < node->arg_count; i++) mark(m, node->args[i]);
    }
}

/* Closes up a list that has `fixed` entries and then one for each result. */
static void keep_live(const struct marks *m, const struct control *control, struct node **list,
                      int *count, int fixed) {
    int kept = fixed;
    for (int i = 0; i < control->result_count; i++)
        if (m->live[control->results[i]->id]) list[kept++] = list[fixed + i];
    *count = kept;
}

static void renumber(struct node **list, int count) {
    for (int i = 0; i < count; i++) list[i]->at.imm = (uint64_t)i;
}

static void sweep(const struct marks *m, struct block *block) {
    EACH_NODE(node, block) {
        if (!is_live(m, node)) {
            *(node->prev ? &node->prev->next : &block->first) = node->next;
            node->next->prev = node->prev;
            continue;
        }
        struct control *control = node->control;
        if (!control) continue;
        for (int j = 0; j < control->block_count; j++) {
            struct block *inner = control->blocks[j];
            sweep(m, inner);
            keep_live(m, control, inner->last->args, &inner->last->arg_count, 0);
        }
        if (node->op != OP_IF) {
            struct block *body = control->blocks[0];
            keep_live(m, control, node->args, &node->arg_count, steering_count(node));
            keep_live(m, control, body->args, &body->arg_count, node->op == OP_FOR);
            renumber(body->args, body->arg_count);
        }
        keep_live(m, control, control->results, &control->result_count, 0);
        renumber(control->results, control->result_count);
    }
}

void pass_prune(struct kernel *kernel) {
    struct marks m = {NODE_TABLE(kernel, bool), true};
    while (m.changed) {
        m.changed = false;
        mark_block(&m, kernel->body);
    }
    sweep(&m, kernel->body);
}
