#include "ir/spread.h"

/* A way that a level takes to a node: as it is, or as one that the node's rule inherits. */
struct edge {
    const struct node *to;
    bool by_rule;
    const struct edge *next;
};

struct spread {
    const struct kernel *kernel;
    level_rule *rule;
    uint8_t *levels;
    const struct edge **edges; /* by the id of the node that they leave */
    LIST(const struct node *) risen;
};

static void lift(struct spread *s, const struct node *node, int level) {
    if (level <= s->levels[node->id]) return;
    s->levels[node->id] = (uint8_t)level;
    LIST_PUSH(&s->kernel->job->scratch, s->risen, node);
}

static void apply_rule(struct spread *s, const struct node *node) {
    int inherited = 0;
    for (int i = 0; i < node->arg_count; i++)
        inherited = max_int(inherited, s->levels[node->args[i]->id]);
    lift(s, node, s->rule(s->kernel, node, s->levels, inherited));
}

static void add_edge(struct spread *s, const struct node *from, struct edge edge) {
    edge.next = s->edges[from->id];
    s->edges[from->id] = arena_copy(&s->kernel->job->scratch, &edge, 1, sizeof edge);
}

static void follow(struct spread *s, const struct node *node, const struct node *source) {
    add_edge(s, source, (struct edge){.to = node});
}

static void follow_rule(struct spread *s, const struct node *node) {
    for (int i = 0; i < node->arg_count; i++)
        add_edge(s, node->args[i], (struct edge){node, .by_rule = true});
    apply_rule(s, node);
}

static void connect_control(struct spread *s, const struct node *node) {
    const struct control *control = node->control;
    for (int i = 0; i < node->arg_count - (node->op == OP_IF ? 0 : control->result_count); i++)
        follow(s, node, node->args[i]);
    if (node->op == OP_FOR) follow(s, control->blocks[0]->args[0], node);
    for (int i = 0; i < control->result_count; i++) {
        const struct node *result = control->results[i];
        follow_rule(s, result);
        for (int j = 0; j < control->block_count; j++)
            follow(s, result, control->blocks[j]->last->args[i]);
        if (node->op == OP_IF) continue;
        follow(s, result, loop_initial(node, i));
        follow(s, loop_carried(node, i), result);
    }
}

static void connect_node(struct node *node, void *data) {
    struct spread *s = data;
    if (node->control)
        connect_control(s, node);
    else if (node->op == OP_TEST)
        follow(s, node->block->owner, node->args[0]);
    else if (node->op != OP_YIELD)
        follow_rule(s, node);
}

const uint8_t *ir_spread(const struct kernel *kernel, level_rule *rule) {
    struct spread s = {kernel, rule, NODE_TABLE(kernel, uint8_t),
                       .edges = NODE_TABLE(kernel, const struct edge *)};
    ir_walk(kernel->body, connect_node, &s);
    while (s.risen.count) {
        const struct node *node = s.risen.items[--s.risen.count];
        for (const struct edge *edge = s.edges[node->id]; edge; edge = edge->next)
            if (edge->by_rule)
                apply_rule(&s, edge->to);
            else
                lift(&s, edge->to, s.levels[node->id]);
    }
    return s.levels;
}

int ir_control_level(const uint8_t *levels, const struct node *node) {
    int level = 0;
    while ((node = node->block->owner)) level = max_int(level, levels[node->id]);
    return level;
}
