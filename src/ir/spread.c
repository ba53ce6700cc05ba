#include "ir/spread.h"

struct spread {
    const struct kernel *kernel;
    level_rule *rule;
    uint8_t *levels;
    bool changed;
};

static void lift(struct spread *s, const struct node *node, int level) {
    if (level <= s->levels[node->id]) return;
    s->levels[node->id] = (uint8_t)level;
    s->changed = true;
}

static void follow(struct spread *s, const struct node *node, const struct node *source) {
    lift(s, node, s->levels[source->id]);
}

static void spread_control(struct spread *s, const struct node *node) {
    const struct control *control = node->control;
    for (int i = 0; i < node->arg_count - (node->op == OP_IF ? 0 : control->result_count); i++)
        follow(s, node, node->args[i]);
    if (node->op == OP_FOR) follow(s, control->blocks[0]->args[0], node);
    for (int i = 0; i < control->result_count; i++) {
        const struct node *result = control->results[i];
        lift(s, result, s->rule(s->kernel, result, s->levels, s->levels[node->id]));
        for (int j = 0; j < control->block_count; j++)
            follow(s, result, control->blocks[j]->last->args[i]);
        if (node->op == OP_IF) continue;
        follow(s, result, loop_initial(node, i));
        follow(s, loop_carried(node, i), result);
    }
}

static void spread_node(struct node *node, void *data) {
    struct spread *s = data;
    int inherited = 0;
    for (int i = 0; i < node->arg_count; i++)
        inherited = max_int(inherited, s->levels[node->args[i]->id]);
    if (node->control)
        spread_control(s, node);
    else if (node->op == OP_TEST)
        lift(s, node->block->owner, inherited);
    else
        lift(s, node, s->rule(s->kernel, node, s->levels, inherited));
}

const uint8_t *ir_spread(const struct kernel *kernel, level_rule *rule) {
    struct spread s = {kernel, rule, NODE_TABLE(kernel, uint8_t), .changed = true};
    while (s.changed) {
        s.changed = false;
        ir_walk(kernel->body, spread_node, &s);
    }
    return s.levels;
}

int ir_control_level(const uint8_t *levels, const struct node *node) {
    int level = 0;
    while ((node = node->block->owner)) level = max_int(level, levels[node->id]);
    return level;
}
