/* Counts the registers that a thread's own code keeps alive at once. Compilers that do little to
 * lower that count spill where it passes their budget, so then more threads or other tiles are
 * tried. pressure.c has refused the hopeless choices by now, at far less cost. */
#include "gpu/lower/assign.h"
#include "gpu/passes.h"

struct live {
    uint64_t *bits; /* by a node's id; a variable is live from a `set` to a `get` */
    int bytes;
};

struct liveness {
    struct kernel *kernel;
    int words; /* in a set */
    int *bytes;
    struct live after_loop;
    int peak; /* in bytes */
    const struct place *at;
};

static struct live copy_of(const struct liveness *l, struct live live) {
    live.bits = arena_copy(&l->kernel->job->scratch, live.bits, l->words, sizeof *live.bits);
    return live;
}

static void include(const struct liveness *l, struct live *live, struct live other) {
    for (int word = 0; word < l->words; word++) {
        for (uint64_t more = other.bits[word] & ~live->bits[word]; more; more &= more - 1)
            live->bytes += l->bytes[64 * word + __builtin_ctzll(more)];
        live->bits[word] |= other.bits[word];
    }
}

/* Constants and params need no registers of their own, nor do vectors of one constant. */
static bool is_free(const struct node *node) {
    return !node->block || !node->type.elem ||
           (node->op == OP_VECTOR && !node->args[0]->block && node->args[0] == node->args[1]);
}

static void mark(struct liveness *l, struct live *live, const struct node *node, bool is_live) {
    uint64_t *word = &live->bits[node->id / 64], bit = UINT64_C(1) << node->id % 64;
    if (is_free(node) || !(*word & bit) != is_live) return;
    *word ^= bit;
    l->bytes[node->id] = max_int(type_bytes(node->type), 2);
    live->bytes += is_live ? l->bytes[node->id] : -l->bytes[node->id];
    if (live->bytes > l->peak && node->place) l->at = node->place;
    l->peak = max_int(l->peak, live->bytes);
}

static void walk_back(struct liveness *l, struct live *live, const struct block *block);

/* The first walk finds what the next turn needs, and the second counts with it. */
static void walk_loop(struct liveness *l, struct live *live, const struct node *loop) {
    const struct block *body = loop->control->blocks[0];
    struct live outer = l->after_loop;
    l->after_loop = copy_of(l, *live);
    for (int walk = 0; walk < 2; walk++) {
        if (body->arg_count) mark(l, live, body->args[0], true);
        for (int i = 1; i < loop->arg_count; i++) mark(l, live, loop->args[i], true);
        walk_back(l, live, body);
        include(l, live, l->after_loop);
    }
    if (body->arg_count) mark(l, live, body->args[0], false);
    l->after_loop = outer;
}

static void walk_back(struct liveness *l, struct live *live, const struct block *block) {
    for (const struct node *node = block->last; node; node = node->prev) {
        mark(l, live, node->op == OP_SET ? node->args[0] : node, false);
        if (ir_is_loop(node)) walk_loop(l, live, node);
        if (node->op == OP_TEST) include(l, live, l->after_loop);
        if (node->op == OP_IF) {
            struct live other = copy_of(l, *live);
            walk_back(l, live, node->control->blocks[0]);
            walk_back(l, &other, node->control->blocks[1]);
            include(l, live, other);
        }
        for (int i = node->op == OP_SET; i < node->arg_count; i++)
            mark(l, live, node->args[i], true);
    }
}

void pass_liveness(struct kernel *kernel) {
    if (!kernel->target->needs_hoisting || kernel->group_size) return;
    struct liveness l = {kernel, kernel->node_count / 64 + 1, .bytes = NODE_TABLE(kernel, int)};
    struct live live = {NEW_ARRAY(&kernel->job->scratch, uint64_t, l.words), 0};
    l.after_loop = copy_of(&l, live);
    walk_back(&l, &live, kernel->body);
    kernel->spare_registers = kernel->registers - l.peak / 4;
    if (!kernel->target->spills_readily) return;
    require_registers(kernel, l.at ? l.at : kernel->place, l.peak / 4);
    if (kernel->live_registers) kernel->live_registers = l.peak / 4;
}
