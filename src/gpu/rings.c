/* Feeds teams' products by box copies, from a producer thread that runs ahead of the workers.
 *
 * The body is copied twice. In the workers' copy, a load becomes a wait for the next slot of its
 * ring, which they hand back after its last product. In the producer's, it becomes a wait for an
 * empty slot and the copy into it; all other effects are left out, and pruning then leaves only the
 * loops, branches and scalars that lead to the loads. So any control flow will do, as long as the
 * producer can follow it without tiles. */
#include "gpu/passes.h"
#include "gpu/schedule.h"
#include "ir/passes.h"
#include "ir/spread.h"

enum {
    PREFERRED_STAGES = 4,
    MAX_RINGS = 12,
    PRODUCER_REGISTERS = 40,
    SIGNAL_BYTES = 8,
};

struct ring {
    struct node *load;
    struct node *last_use; /* in the load's block */
    int array, slots;
    int first_signal;        /* each slot has two: full, then empty */
    struct node *slot, *lap; /* variables of the role being built */
};

struct rings {
    struct kernel *kernel;
    const struct uses *uses;
    const uint8_t *needs_workers; /* by a node's id */
    struct ring items[MAX_RINGS];
    int count;
    int signals; /* the array */
};

/* ---- Which loads ---- */

/* 1 for what the producer cannot compute or follow. */
static int needs_workers(const struct kernel *kernel, const struct node *node,
                         const uint8_t *levels, int inherited) {
    (void)levels;
    bool changing = op_is(node->op, IN_TENSOR) && !tensor_is_constant(access_tensor(kernel, node));
    bool may_fuse = node->op == OP_MUL && elem_is_float(node->type.elem); /* in one role only */
    return inherited || changing || may_fuse || node->type.rank;
}

static struct node *last_use_of(const struct uses *uses, const struct node *tile,
                                const struct block *block) {
    struct node *last = NULL;
    for (int i = 0; i < uses[tile->id].users.count; i++) {
        struct node *user = uses[tile->id].users.items[i];
        user =
            user->op == OP_TRANSPOSE ? last_use_of(uses, user, block) : ir_ancestor_in(user, block);
        if (!last || user->id > last->id) last = user; /* ids rise along a block */
    }
    return last;
}

static void consider_load(struct node *load, void *data) {
    struct rings *rings = data;
    const struct kernel *kernel = rings->kernel;
    if (load->op != OP_LOAD || rings->count == MAX_RINGS || !fits_boxes(kernel, load)) return;
    const struct tensor *tensor = access_tensor(kernel, load);
    if (!tensor_is_constant(tensor) || !find_consumers(rings->uses, load).only_teams) return;
    for (int axis = 0; axis < tensor->rank; axis++)
        if (rings->needs_workers[access_index(load, axis)->id]) return;
    if (ir_control_level(rings->needs_workers, load)) return;
    rings->items[rings->count++] =
        (struct ring){.load = load, .last_use = last_use_of(rings->uses, load, load->block)};
}

/* The loads of the innermost loops get several slots, and the others one. */
static void make_arrays(struct rings *rings) {
    struct kernel *kernel = rings->kernel;
    struct ring *end = rings->items + rings->count;
    int deepest = 1, stage_bytes = 0, signals = 0;
    for (struct ring *ring = rings->items; ring < end; ring++)
        deepest = max_int(deepest, ir_loop_depth(ring->load));
    for (struct ring *ring = rings->items; ring < end; ring++)
        if (ir_loop_depth(ring->load) == deepest) stage_bytes += type_bytes(ring->load->type);
    int stages = stage_bytes ? choose_stages(kernel, stage_bytes, PREFERRED_STAGES) : 1;

    for (struct ring *ring = rings->items; ring < end; ring++) {
        ring->slots = ir_loop_depth(ring->load) == deepest ? stages : 1;
        ring->array = add_tile_array(kernel, ring->load->type, window_fast_axis(kernel, ring->load),
                                     ring->slots, true);
        ring->first_signal = signals;
        signals += 2 * ring->slots;
    }
    rings->signals = ir_add_array(kernel, (struct array){TILEC_U64, signals * SIGNAL_BYTES, 16,
                                                         .ordered = true, .signals = true});
}

/* ---- A ring, from either side ---- */

enum signal { FULL, EMPTY };

static struct attrs in_signals(const struct rings *rings) {
    return (struct attrs){.array = (int16_t)rings->signals};
}

static struct node *signal_at(struct builder *b, const struct ring *ring, struct node *slot,
                              enum signal which) {
    return ir_binary_imm(b, OP_ADD, ir_binary_imm(b, OP_MUL, slot, (int64_t)2 * SIGNAL_BYTES),
                         (int64_t)(ring->first_signal + (int)which) * SIGNAL_BYTES);
}

static struct node *current_slot(struct builder *b, const struct ring *ring) {
    return ring->slots == 1 ? ir_i32(b, 0) : ir_get(b, ring->slot);
}

/* Returns the slot's offset in the ring's array. */
static struct node *wait_for_slot(struct builder *b, const struct rings *rings,
                                  const struct ring *ring, struct node *slot, enum signal which) {
    /* The producer waits for the lap before, which at first counts as over. */
    struct node *parity = ir_binary_imm(b, OP_XOR, ir_get(b, ring->lap), which == EMPTY);
    ir_effect(b, OP_SIGNAL_WAIT, in_signals(rings), ARGS(signal_at(b, ring, slot, which), parity));
    return slot_offset(b, ring->array, slot);
}

static void advance(struct builder *b, const struct ring *ring, struct node *slot) {
    struct node *next = next_slot(b, slot, ring->slots);
    struct node *wrapped = ir_cast(b, TILEC_I32, ir_binary_imm(b, OP_EQ, next, 0));
    ir_set(b, ring->lap, ir_binary(b, OP_XOR, ir_get(b, ring->lap), wrapped));
    ir_set(b, ring->slot, next);
}

static const struct ring *ring_of(const struct rings *rings, const struct node *load) {
    for (int i = 0; i < rings->count; i++)
        if (rings->items[i].load == load) return &rings->items[i];
    return NULL;
}

/* ---- The producer ---- */

static bool produce(struct rewriter *r, struct node *node) {
    struct builder *b = &r->b;
    const struct rings *rings = r->data;
    const struct ring *ring = ring_of(rings, node);
    if (ring) {
        struct node *slot = current_slot(b, ring), *full = signal_at(b, ring, slot, FULL);
        struct node *offset = wait_for_slot(b, rings, ring, slot, EMPTY);
        struct attrs expect = in_signals(rings);
        expect.imm = (uint64_t)type_bytes(node->type);
        ir_effect(b, OP_SIGNAL_ARRIVE, expect, ARGS(full, ir_bool(b, true)));
        struct attrs at = {.array = (int16_t)ring->array, .signals = (int16_t)rings->signals};
        copy_boxes(r, node, at, offset, full);
        advance(b, ring, slot);
    }
    if (node->op == OP_STORE) return true;
    if (!ring && node->op != OP_ATOMIC) return false;
    return rewrite_as(r, node, ir_broadcast(b, ir_const(b, node->type.elem, 0), node->type));
}

/* ---- The workers ---- */

/* A box copy knows the tensor's extents and fills with zeros. For `until` and `pad`, the workers
 * mend the windows that cross a limit. */
static void patch_edge(struct rewriter *r, const struct ring *ring, struct node *offset) {
    struct builder *b = &r->b;
    const struct node *load = ring->load;
    const struct tensor *tensor = access_tensor(b->kernel, load);
    struct node **args = rewritten_args(r, load, 1), *pad = args[load->arg_count - 1];
    struct node *intact = ir_bool(b, true);
    for (int axis = 0; axis < tensor->rank; axis++) {
        struct node *limit = args[tensor->rank + axis];
        if (limit == tensor->extents[axis] && ir_equals(pad, 0)) continue;
        int along = (int)load->at.along[axis];
        int size = along < 0 ? 1 : type_extent(load->type, along);
        intact = ir_binary(b, OP_AND, intact, span_is_inside(b, args[axis], size, limit));
    }
    if (ir_equals(intact, 1)) return;

    struct attrs at = load->at;
    at.array = (int16_t)ring->array;
    args[load->arg_count - 1] = offset;
    args[load->arg_count] = pad;
    ir_begin_if(b, ir_unary(b, OP_NOT, intact));
    ir_effect(b, OP_PATCH, at, load->arg_count + 1, args);
    ir_effect(b, OP_ASYNC_FENCE, NO_ATTRS, NO_ARGS);
    workers_barrier(b);
    ir_end(b, NO_ARGS);
}

static void hand_back(struct builder *b, const struct rings *rings, const struct ring *ring) {
    if (!ir_loop_depth(ring->load)) return; /* nothing more will come */
    int lanes = b->kernel->target->subgroup;
    struct node *lane = ir_binary_imm(b, OP_AND, thread_number(b, OP_THREAD), lanes - 1);
    struct node *slot = current_slot(b, ring);
    ir_effect(b, OP_SIGNAL_ARRIVE, in_signals(rings),
              ARGS(signal_at(b, ring, slot, EMPTY), ir_binary_imm(b, OP_EQ, lane, 0)));
    advance(b, ring, slot);
}

static bool consume(struct rewriter *r, struct node *node) {
    struct builder *b = &r->b;
    const struct rings *rings = r->data;
    const struct ring *ring = ring_of(rings, node);
    if (ring) {
        struct node *offset = wait_for_slot(b, rings, ring, current_slot(b, ring), FULL);
        patch_edge(r, ring, offset);
        struct attrs at = {.array = (int16_t)ring->array};
        return rewrite_as(r, node, ir_node(b, OP_SLOT, node->type, at, ARGS(offset)));
    }
    rewrite_copy(r, node);
    for (int i = 0; i < rings->count; i++)
        if (rings->items[i].last_use == node) hand_back(b, rings, &rings->items[i]);
    return true;
}

/* ---- The roles ---- */

static void start_signals(struct builder *b, const struct rings *rings) {
    const struct kernel *kernel = b->kernel;
    ir_begin_if(b, ir_binary_imm(b, OP_EQ, thread_number(b, OP_THREAD), 0));
    for (const struct ring *ring = rings->items; ring < rings->items + rings->count; ring++) {
        for (int slot = 0; slot < ring->slots; slot++) {
            struct attrs at = in_signals(rings);
            at.count = 1;
            ir_effect(b, OP_SIGNAL_INIT, at, ARGS(signal_at(b, ring, ir_i32(b, slot), FULL)));
            at.count = (int16_t)(kernel->workers / kernel->target->subgroup);
            ir_effect(b, OP_SIGNAL_INIT, at, ARGS(signal_at(b, ring, ir_i32(b, slot), EMPTY)));
        }
    }
    ir_effect(b, OP_ASYNC_FENCE, NO_ATTRS, NO_ARGS);
    ir_end(b, NO_ARGS);
    ir_effect(b, OP_BARRIER, (struct attrs){.count = (int16_t)kernel->plan->threads}, NO_ARGS);
}

static void copy_body(struct rewriter *r, bool (*rule)(struct rewriter *, struct node *)) {
    struct rings *rings = r->data;
    for (int i = 0; i < rings->count; i++) {
        rings->items[i].slot = ir_variable(&r->b, ir_i32(&r->b, 0));
        rings->items[i].lap = ir_variable(&r->b, ir_i32(&r->b, 0));
    }
    r->rule = rule;
    rewrite_block(r, r->old_body);
}

/* Registers are dealt out evenly at first. Where that leaves the workers short, the producer is a
 * whole team, since only a whole team can give its registers up. */
static void make_roles(struct kernel *kernel, struct attrs *producer, struct attrs *workers) {
    const struct target *target = kernel->target;
    int team = target->units[0].team * target->subgroup, threads = kernel->workers + team;
    int share = target->group_registers / threads / 8 * 8;
    *workers = (struct attrs){.count = (int16_t)(kernel->workers / target->subgroup)};
    *producer = (struct attrs){.first = workers->count, .count = 1};
    if (share < target->thread_registers) {
        kernel->registers = (share * threads - PRODUCER_REGISTERS * team) / kernel->workers / 8 * 8;
        workers->imm = (uint64_t)kernel->registers;
        producer->imm = PRODUCER_REGISTERS;
        producer->count = (int16_t)target->units[0].team;
    }
    kernel->plan->threads = kernel->workers + producer->count * target->subgroup;
}

void pass_rings(struct kernel *kernel) {
    if (!target_has(kernel->target, HAS_BOX_COPY)) return;
    if (kernel->workers == kernel->target->max_threads) return;
    struct rings rings = {kernel, ir_find_uses(kernel), ir_spread(kernel, needs_workers),
                          .count = 0};
    ir_walk(kernel->body, consider_load, &rings);
    if (!rings.count) return;

    struct attrs producer, workers;
    make_arrays(&rings);
    make_roles(kernel, &producer, &workers);
    struct rewriter r = rewrite_begin(kernel, NULL, &rings);
    struct builder *b = &r.b;
    start_signals(b, &rings);

    ir_begin_role(b, producer);
    ir_begin_if(b, ir_binary_imm(b, OP_EQ, thread_number(b, OP_SUBGROUP), producer.first));
    ir_begin_if(b, ir_node(b, OP_ELECT, scalar_type(TILEC_BOOL), NO_ATTRS, NO_ARGS));
    copy_body(&r, produce);
    for (int open = 3; open > 0; open--) ir_end(b, NO_ARGS);

    ir_begin_role(b, workers);
    copy_body(&r, consume);
    ir_end(b, NO_ARGS);
    ir_end_body(b);
    pass_prune(kernel);
}
