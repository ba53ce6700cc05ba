#include "ir/uses.h"

struct search {
    struct arena *arena;
    struct uses *table;
};

static void note_uses(struct node *node, void *data) {
    struct search *search = data;
    for (int i = 0; i < node->arg_count; i++)
        LIST_PUSH(search->arena, search->table[node->args[i]->id].users, node);
}

const struct uses *ir_find_uses(const struct kernel *kernel) {
    struct search search = {&kernel->job->scratch, NODE_TABLE(kernel, struct uses)};
    ir_walk(kernel->body, note_uses, &search);
    return search.table;
}
