/* Marks what the effects depend on, and unlinks the rest. Starting from nothing, it also finds
 * values that only feed themselves round a loop. */
#include "passes/passes.h"

struct note {
    bool live;
    const struct node *followers; /* what lives with it: a variable's `set`s, a loop's `test`s */
    const struct node *next;      /* among such followers, and once it is live among the pending */
};

struct marks {
    struct note *notes;         /* by a node's id */
    const struct node *pending; /* these are marked, but not yet what they need */
};

static bool is_live(const struct marks *m, const struct node *node) {
    return m->notes[node->id].live;
}

static void push(struct marks *m, const struct node **list, const struct node *node) {
    m->notes[node->id].next = *list;
    *list = node;
}

static const struct node *pop(struct marks *m, const struct node **list) {
    const struct node *node = *list;
    *list = m->notes[node->id].next;
    return node;
}

static void mark(struct marks *m, const struct node *node) {
    if (is_live(m, node)) return;
    m->notes[node->id].live = true;
    push(m, &m->pending, node);
}

static void mark_effect(struct node *node, void *data) {
    struct marks *m = data;
    if (node->op == OP_SET)
        push(m, &m->notes[node->args[0]->id].followers, node);
    else if (node->op == OP_TEST)
        push(m, &m->notes[node->block->owner->id].followers, node);
    else if (node->op != OP_YIELD && !op_is(node->op, PURE | READS | CONTROL))
        mark(m, node);
}

/* How many of a CONTROL node's operands steer it. The rest are initial values. */
static int steering_count(const struct node *node) {
    return node->op == OP_FOR ? 3 : node->op == OP_WHILE ? 0 : node->arg_count;
}

/* A result stands for its whole channel: the initial value, the block's arg and the yields. */
static void mark_channel(struct marks *m, const struct node *owner, int i) {
    const struct control *control = owner->control;
    if (owner->op != OP_IF) mark(m, loop_initial(owner, i));
    for (int j = 0; j < control->block_count; j++) mark(m, control->blocks[j]->last->args[i]);
}

static void mark_needs(struct marks *m, const struct node *node) {
    const struct node *owner = node->block ? node->block->owner : NULL;
    int operands = node->control ? steering_count(node) : node->arg_count;
    for (int i = 0; i < operands; i++) mark(m, node->args[i]);
    for (struct note *note = &m->notes[node->id]; note->followers;)
        mark(m, pop(m, &note->followers));
    if (node->op == OP_RESULT) mark_channel(m, node->args[0], (int)node->at.imm);
    if (!owner) return;
    mark(m, owner);
    int carried = node->op == OP_BLOCK_ARG && ir_is_loop(owner)
                      ? (int)node->at.imm - (owner->op == OP_FOR)
                      : -1;
    if (carried >= 0) mark(m, owner->control->results[carried]);
}

/* Closes up a list that has `fixed` entries and then one for each result. */
static void keep_live(const struct marks *m, const struct control *control, struct node **list,
                      int *count, int fixed) {
    int kept = fixed;
    for (int i = 0; i < control->result_count; i++)
        if (is_live(m, control->results[i])) list[kept++] = list[fixed + i];
    *count = kept;
}

static void renumber(struct node **list, int count) {
    for (int i = 0; i < count; i++) list[i]->at.imm = (uint64_t)i;
}

static void sweep(const struct marks *m, struct block *block) {
    EACH_NODE(node, block) {
        if (!is_live(m, node) && node->op != OP_YIELD) {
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
        if (ir_is_loop(node)) {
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
    struct arena arena = {.job = kernel->job}; /* nothing can fail before it is freed */
    struct marks m = {.notes = NEW_ARRAY(&arena, struct note, kernel->node_count)};
    ir_walk(kernel->body, mark_effect, &m);
    while (m.pending) mark_needs(&m, pop(&m, &m.pending));
    sweep(&m, kernel->body);
    arena_free(&arena);
}
