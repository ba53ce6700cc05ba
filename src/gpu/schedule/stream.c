/* Streams the loads of a loop that has no `dot`, such as a matrix-vector product's, through shared
 * memory.
 *
 * The loads become regions (regions.h), which the producer copies several iterations ahead. Memory
 * then stays busy while the workers compute, and the misaligned pieces of a block format come from
 * it as whole rows. The price is that a group has its core to itself, so that any other load in the
 * loop would stall the core. So a loop's loads are all streamed, or none is.
 *
 * Without TMA the workers copy the regions themselves, through their registers and one iteration
 * ahead. */
#include "gpu/passes.h"
#include "gpu/schedule/regions.h"
#include "passes/passes.h"

enum { LEAST_STAGE_BYTES = 4 << 10, MOST_STAGE_BYTES = 48 << 10 };
enum { MOST_VECTOR_BYTES = 1 << 10 };

struct streaming {
    struct kernel *kernel;
    const struct uses *uses;
    const uint8_t *needs_workers;
    struct regions regions;
    struct region **of_loads; /* by a node's id */
    bool has_products;
    const bool *from_product;
};

/* A view reads the region only when it is used, so it must not outlast its iteration. */
static bool stays_in_iteration(const struct streaming *s, const struct node *tile) {
    const struct uses *uses = &s->uses[tile->id];
    for (int i = 0; i < uses->users.count; i++) {
        const struct node *user = uses->users.items[i];
        if (user->op == OP_YIELD || (is_view(user) && !stays_in_iteration(s, user))) return false;
    }
    return true;
}

static bool place_loads(struct streaming *s, const struct block *body) {
    EACH_NODE(node, body) {
        if (node->control) return false;
        if (node->op != OP_LOAD || !node->type.rank) continue;
        s->of_loads[node->id] = place_load(s->kernel, s->needs_workers, &s->regions, node);
        if (!s->of_loads[node->id] || !stays_in_iteration(s, node)) return false;
    }
    return true;
}

/* Plain loads are as fast where they are aligned and many programs share a core. That leaves block
 * formats, and programs that go through a whole matrix by themselves. */
static bool pays(struct streaming *s, const struct node *loop, int first) {
    int bytes = 0;
    bool helps = false;
    for (struct region *it = s->regions.items + first; it < s->regions.items + s->regions.count;
         it++) {
        if (!region_bytes(s->kernel, it)) return false;
        bytes += region_bytes(s->kernel, it);
        it->streamed = it->rows > 1;
        bool runs_ahead = target_has(s->kernel->target, HAS_TMA);
        helps |= it->rows > 1 && (runs_ahead ? it->loads > 1 || ir_loop_depth(loop)
                                             : it->loads > 1 && ir_loop_depth(loop));
    }
    return helps && bytes >= LEAST_STAGE_BYTES && bytes <= MOST_STAGE_BYTES;
}

static void plan_loop(struct node *loop, void *data) {
    struct streaming *s = data;
    s->has_products |= loop->op == OP_DOT;
    if (loop->op != OP_FOR) return;
    int first = s->regions.count;
    if (place_loads(s, loop->control->blocks[0]) && pays(s, loop, first)) return;
    s->regions.count = first;
    EACH_NODE(node, loop->control->blocks[0]) s->of_loads[node->id] = NULL;
}

/* ---- Beside products ---- */

static bool chains_products(const struct streaming *s, const struct block *body) {
    const struct matrix_unit *unit = &s->kernel->target->units[0];
    EACH_NODE(node, body) {
        if (node->op == OP_DOT && s->from_product[node->args[0]->id] &&
            elem_bytes(node->args[0]->type.elem) == 2 && type_extent(node->type, 0) >= unit->m)
            return true;
    }
    return false;
}

/* Where one product feeds another, a vector of floats, such as a bias for each key, has no time to
 * come from memory between them, and no registers to wait in. */
static void plan_vectors(struct node *loop, void *data) {
    struct streaming *s = data;
    if (loop->op != OP_FOR || !chains_products(s, loop->control->blocks[0])) return;
    EACH_NODE(node, loop->control->blocks[0]) {
        if (node->op != OP_LOAD || node->type.rank != 1 || node->type.elem != TILEC_F32 ||
            type_bytes(node->type) > MOST_VECTOR_BYTES || !stays_in_iteration(s, node))
            continue;
        int count = s->regions.count;
        struct region *region = place_load(s->kernel, s->needs_workers, &s->regions, node);
        if (region && region_bytes(s->kernel, region))
            region->held = true, s->of_loads[node->id] = region;
        else
            s->regions.count = count;
    }
}

static bool peek_instead(struct rewriter *r, struct node *old) {
    struct streaming *s = r->data;
    if (!s->of_loads[old->id]) return false;
    return rewrite_as(r, old, region_peek(r, &s->regions, s->of_loads[old->id], old));
}

void pass_stream(struct kernel *kernel) {
    const struct target *target = kernel->target;
    if (!target_has(target, HAS_SHARED_ALIASING) || target_has(target, HAS_SLOW_COMPILER) ||
        kernel->group_size || kernel->lenient || kernel->options.stages == 1 ||
        (target_has(target, HAS_TMA) && !leaves_room_for_producer(kernel)))
        return;
    struct streaming s = {kernel, ir_find_uses(kernel), find_what_needs_workers(kernel),
                          .of_loads = NODE_TABLE(kernel, struct region *)};
    ir_walk(kernel->body, plan_loop, &s);
    if (s.has_products) {
        s.of_loads = NODE_TABLE(kernel, struct region *);
        s.regions.count = 0;
        s.from_product = find_products_results(kernel);
        ir_walk(kernel->body, plan_vectors, &s);
    }
    if (!s.regions.count) return;
    kernel->level = LEVEL_SCHEDULED;
    ir_rewrite(kernel, peek_instead, &s);
    pass_prune(kernel);
}
