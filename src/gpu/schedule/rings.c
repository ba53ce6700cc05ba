/* Feeds teams' products by box copies, from a producer thread that runs ahead of the workers.
 *
 * The body is copied twice. In the workers' copy, a load becomes a wait for the next slot of its
 * ring, which they hand back after its last product. In the producer's, it becomes a wait for an
 * empty slot and the copy into it; all other effects are left out, and pruning then leaves only the
 * loops, branches and scalars that lead to the loads. So any control flow will do, as long as the
 * producer can follow it without tiles.
 *
 * A product that only feeds its loop's next iteration is deferred or late (see enum start): the
 * workers go on without waiting for it, and owe its slots until it is over. */
#include "gpu/passes.h"
#include "gpu/schedule/schedule.h"
#include "ir/spread.h"
#include "passes/passes.h"

enum {
    LATENCY_BYTES = 192 << 10,  /* in flight, with which a core seldom waits for memory */
    PREFETCH_BYTES = 128 << 10, /* for each core, which together fill a third of the L2 cache */
    MAX_RINGS = 12,
    PRODUCER_REGISTERS = 32, /* at least */
    SIGNAL_BYTES = 8,
};

struct ring {
    struct node *load;     /* or a region */
    struct node *last_use; /* in the load's block */
    struct ring
        *lender; /* whose slots it takes in turn, for a later part of one product; or NULL */
    bool lends;
    int bytes; /* of a slot */
    int array, slots;
    int members; /* of the rings from here on that turn as one, with these signals; 0 in the rest */
    int first_signal;        /* each slot has two: full, then empty */
    struct node *slot, *lap; /* variables of the role being built */
    struct node *owed;       /* and one for the slot of a deferred product, or -1 */
    bool awaited;            /* ahead of its load */
};

struct rings {
    const struct kernel *kernel;
    const struct uses *uses;
    const bool *from_product;
    const uint8_t *needs_workers; /* by a node's id */
    bool *needs_late;             /* likewise: the first to use a late product's sums */
    struct ring items[MAX_RINGS + MAX_REGIONS];
    int count;
    int deepest, stage_bytes; /* of the loads in the innermost loops */
    int region_bytes;         /* of one of each region */
    int signals;              /* the array */
};

/* ---- Which loads ---- */

static int needs_workers(const struct kernel *kernel, const struct node *node,
                         const uint8_t *levels, int inherited) {
    (void)levels;
    bool changing = op_is(node->op, IN_TENSOR) && !tensor_is_constant(access_tensor(kernel, node));
    bool may_fuse = node->op == OP_MUL && elem_is_float(node->type.elem); /* in one role only */
    return inherited || changing || may_fuse || node->type.rank;
}

const uint8_t *find_what_needs_workers(const struct kernel *kernel) {
    return ir_spread(kernel, needs_workers);
}

bool producer_can_load(const struct kernel *kernel, const uint8_t *needs_workers,
                       const struct node *load) {
    const struct tensor *tensor = access_tensor(kernel, load);
    if (!fits_boxes(kernel, load) || !tensor_is_constant(tensor)) return false;
    for (int axis = 0; axis < tensor->rank; axis++)
        if (needs_workers[access_index(load, axis)->id]) return false;
    return !ir_control_level(needs_workers, load);
}

/* What is computed from a region is made only when a product asks for it. */
static struct node *last_product_of(const struct kernel *kernel, struct node *region) {
    bool *derived = NODE_TABLE(kernel, bool);
    struct node *last = region;
    derived[region->id] = true;
    for (struct node *node = region->next; node; node = node->next) {
        for (int i = 0; i < node->arg_count; i++) derived[node->id] |= derived[node->args[i]->id];
        if (node->op == OP_DOT && derived[node->id]) last = node, derived[node->id] = false;
    }
    return last;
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

static struct ring *find_lender(struct rings *rings, const struct node *dot) {
    if (dot->op != OP_DOT || !dot->at.continues) return NULL;
    for (struct ring *ring = rings->items; ring < rings->items + rings->count; ring++)
        if (ring->load->op == OP_LOAD && ring->last_use == dot->args[2])
            return ring->lender ? ring->lender : ring;
    return NULL;
}

static void consider_load(struct node *load, void *data) {
    struct rings *rings = data;
    const struct kernel *kernel = rings->kernel;
    struct ring ring = {.load = load};
    if (load->op == OP_REGION) {
        ring.last_use = last_product_of(kernel, load);
        ring.array = load->at.array;
        ring.bytes = kernel->arrays.items[ring.array].bytes;
        rings->region_bytes += ring.bytes;
    } else if (load->op == OP_LOAD && rings->count < MAX_RINGS &&
               producer_can_load(kernel, rings->needs_workers, load) &&
               find_consumers(rings->uses, load).only_teams) {
        ring.last_use = last_use_of(rings->uses, load, load->block);
        ring.bytes = type_bytes(load->type);
        ring.lender = find_lender(rings, ring.last_use);
        if (ring.lender) ring.lender->lends = true;
    } else {
        return;
    }
    rings->items[rings->count++] = ring;
}

static void find_rings(const struct kernel *kernel, struct rings *rings) {
    *rings = (struct rings){kernel, .deepest = 1};
    if (!target_has(kernel->target, HAS_BOX_COPY)) return;
    if (kernel->workers == kernel->target->max_threads) return;
    rings->uses = ir_find_uses(kernel);
    rings->from_product = find_products_results(kernel);
    rings->needs_workers = find_what_needs_workers(kernel);
    ir_walk(kernel->body, consider_load, rings);

    const struct ring *end = rings->items + rings->count;
    for (const struct ring *ring = rings->items; ring < end; ring++)
        rings->deepest = max_int(rings->deepest, ir_loop_depth(ring->load));
    for (const struct ring *ring = rings->items; ring < end; ring++)
        if (ir_loop_depth(ring->load) == rings->deepest && !ring->lender)
            rings->stage_bytes += ring->bytes;
}

int ring_stage_bytes(const struct kernel *kernel) {
    struct rings rings;
    find_rings(kernel, &rings);
    return rings.stage_bytes;
}

/* The loads of the innermost loops get several slots. Those of other loops get two while there is
 * room, and the rest one. */
static void make_arrays(struct kernel *kernel, struct rings *rings) {
    int stages = 1, signals = 0;
    if (rings->stage_bytes) {
        int wanted = max_int(RING_STAGES, LATENCY_BYTES / rings->stage_bytes);
        stages = choose_stages(kernel, rings->stage_bytes, min_int(wanted, MAX_STAGES));
    }
    struct ring *leader = NULL;
    int64_t spare = spare_shared_bytes(kernel) - (int64_t)(stages - 1) * rings->stage_bytes;
    for (struct ring *ring = rings->items; ring < rings->items + rings->count; ring++) {
        int depth = ir_loop_depth(ring->load), bytes = ring->bytes;
        if (ring->lender) {
            ring->array = ring->lender->array, ring->slots = ring->lender->slots;
            ring->first_signal = ring->lender->first_signal, ring->members = 1;
            leader = NULL;
            continue;
        }
        ring->slots = depth == rings->deepest ? stages : 1;
        if (depth && ring->slots < min_int(stages, 2) && spare >= bytes)
            ring->slots = 2, spare -= bytes;
        if (ring->load->op == OP_REGION)
            kernel->arrays.items[ring->array].bytes *= ring->slots;
        else
            ring->array = add_tile_array(kernel, ring->load->type,
                                         window_fast_axis(kernel, ring->load), ring->slots, true);
        if (!leader || leader->last_use != ring->last_use || leader->slots != ring->slots ||
            leader->lends || ring->lends) {
            leader = ring;
            ring->first_signal = signals;
            signals += 2 * ring->slots;
        }
        leader->members++;
    }
    rings->signals =
        ir_add_array(kernel, (struct array){TILEC_U64, signals * SIGNAL_BYTES, 16, .ordered = true,
                                            .signals = true, .lasting = true});
}

/* ---- Which products are deferred ---- */

static const struct ring *ring_of(const struct rings *rings, const struct node *load) {
    for (int i = 0; i < rings->count; i++)
        if (rings->items[i].load == load) return &rings->items[i];
    return NULL;
}

/* Whether the operand stays as it is for as long as such a product may run. */
static bool can_wait(const struct rings *rings, const struct node *dot, int side) {
    const struct ring *ring = ring_of(rings, untransposed(dot->args[side]));
    if (!ring) return !operand_needs_shared(dot, side, rings->from_product);
    return ring->load->block != dot->block || (ring->slots > 1 && ring->last_use == dot);
}

static struct node *first_use_of(const struct rings *rings, const struct node *carried) {
    const struct uses *uses = &rings->uses[carried->id];
    struct node *first = NULL;
    for (int i = 0; i < uses->users.count; i++) {
        struct node *user = ir_ancestor_in(uses->users.items[i], carried->block);
        if (!first || user->id < first->id) first = user;
    }
    return first;
}

/* `first` is the loop's first product, if that is another and is waited for. */
static enum start choose_start(const struct rings *rings, const struct node *dot,
                               const struct node *carried, const struct node *first) {
    const struct kernel *kernel = rings->kernel;
    if (dot->at.unit->loose || dot->at.computed || rings->uses[dot->id].users.count != 1 ||
        !can_wait(rings, dot, 0) || !can_wait(rings, dot, 1))
        return START_AND_WAIT;
    const struct node *use = first_use_of(rings, carried);
    if (first && use && first->id < use->id && use->id <= dot->id) return START_LATE;
    /* With two teams, one fills the other's gaps, and a slot that is owed only shortens the ring.
     */
    bool alone = kernel->workers == dot->at.unit->team * kernel->target->subgroup;
    bool own = rings->uses[carried->id].users.count == 1 && dot->args[2] == carried;
    /* The next iteration would write an operand's registers while this product still reads them. */
    bool in_shared = ring_of(rings, untransposed(dot->args[0]));
    return alone && own && in_shared ? START_DEFERRED : START_AND_WAIT;
}

static void note_loop(struct node *node, void *found) { *(bool *)found |= ir_is_loop(node); }

/* Only the last product of an innermost loop is considered. */
static void defer_product(struct node *loop, void *data) {
    struct rings *rings = data;
    if (loop->op != OP_FOR) return;
    bool has_inner = false;
    ir_walk(loop->control->blocks[0], note_loop, &has_inner);
    if (has_inner) return;
    struct node *first = NULL, *last = NULL;
    EACH_NODE(node, loop->control->blocks[0]) {
        if (is_team_product(node)) last = node, first = first ? first : node;
    }
    for (int i = 0; last && i < loop->control->result_count; i++) {
        if (loop_next(loop, i) != last) continue;
        bool follows = first != last && !first->at.unit->loose;
        last->at.start = choose_start(rings, last, loop_carried(loop, i), follows ? first : NULL);
        if (last->at.start == START_LATE)
            rings->needs_late[first_use_of(rings, loop_carried(loop, i))->id] = true;
    }
}

/* ---- A ring, from either side ---- */

enum signal { FULL, EMPTY };

static const struct ring *leader_of(const struct ring *ring) {
    while (!ring->members) ring--;
    return ring;
}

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

static void wait_for_slot(struct builder *b, const struct rings *rings, const struct ring *ring,
                          struct node *slot, enum signal which) {
    /* The producer waits for the lap before, which at first counts as over. */
    struct node *parity = ir_binary_imm(b, OP_XOR, ir_get(b, ring->lap), which == EMPTY);
    ir_effect(b, OP_SIGNAL_WAIT, in_signals(rings), ARGS(signal_at(b, ring, slot, which), parity));
}

static void advance(struct builder *b, const struct ring *ring, struct node *slot) {
    struct node *next = next_slot(b, slot, ring->slots);
    struct node *wrapped = ir_cast(b, TILEC_I32, ir_binary_imm(b, OP_EQ, next, 0));
    ir_set(b, ring->lap, ir_binary(b, OP_XOR, ir_get(b, ring->lap), wrapped));
    ir_set(b, ring->slot, next);
}

/* ---- The producer ---- */

static struct node *offset_of(struct builder *b, const struct ring *ring, struct node *slot) {
    if (ring->load->op == OP_REGION) return ir_binary_imm(b, OP_MUL, slot, ring->bytes);
    return slot_offset(b, ring->array, slot);
}

static int copied_bytes(const struct kernel *kernel, const struct ring *ring) {
    if (ring->load->op != OP_REGION) return ring->bytes;
    return box_bytes(&kernel->plan->boxes.items[ring->load->at.imm]);
}

static void copy_region(struct rewriter *r, const struct node *region, struct attrs at,
                        struct node *offset, struct node *signal) {
    struct node *args[2 + MAX_BOX_AXES] = {offset, signal};
    for (int i = 0; i < region->arg_count; i++) args[2 + i] = rewritten(r, region->args[i]);
    at.imm = region->at.imm;
    ir_effect(&r->b, OP_BOX_LOAD, at, 2 + region->arg_count, args);
}

static bool drop_effect(struct rewriter *r, const struct node *node, const struct ring *ring) {
    if (node->op == OP_STORE) return true;
    if (!ring && node->op != OP_ATOMIC) return false;
    return rewrite_as(r, node,
                      ir_broadcast(&r->b, ir_const(&r->b, node->type.elem, 0), node->type));
}

static bool produce(struct rewriter *r, struct node *node) {
    struct builder *b = &r->b;
    const struct rings *rings = r->data;
    const struct ring *ring = ring_of(rings, node);
    if (ring) {
        const struct ring *leader = leader_of(ring);
        struct node *slot = current_slot(b, leader), *full = signal_at(b, leader, slot, FULL);
        if (ring == leader) {
            struct attrs expect = in_signals(rings);
            for (int i = 0; i < ring->members; i++)
                expect.imm += (uint64_t)copied_bytes(b->kernel, &ring[i]);
            wait_for_slot(b, rings, ring, slot, EMPTY);
            ir_effect(b, OP_SIGNAL_ARRIVE, expect, ARGS(full, ir_bool(b, true)));
        }
        struct attrs at = {.array = (int16_t)ring->array, .signals = (int16_t)rings->signals};
        (node->op == OP_REGION ? copy_region : copy_boxes)(r, node, at, offset_of(b, ring, slot),
                                                           full);
        if (ring == leader + leader->members - 1) advance(b, leader, slot);
    }
    return drop_effect(r, node, ring);
}

/* ---- Ahead of the kernel before ---- */

/* A third copy of the body asks the L2 cache for the first regions, while the previous kernel still
 * runs. That is safe whatever that kernel writes. Its innermost loops stop after a few iterations,
 * and the others after one. */
static bool prefetch(struct rewriter *r, struct node *node) {
    struct builder *b = &r->b;
    const struct rings *rings = r->data;
    if (node->op == OP_REGION) {
        struct attrs at = {.imm = node->at.imm};
        ir_effect(b, OP_BOX_PREFETCH, at, node->arg_count, rewritten_args(r, node, 0));
    }
    if (node->op == OP_FOR) {
        struct node **args = rewritten_args(r, node, 0);
        bool innermost = ir_loop_depth(node) + 1 == rings->deepest;
        struct node *reach = ir_binary_imm(
            b, OP_MUL, args[2], innermost ? max_int(PREFETCH_BYTES / rings->region_bytes, 1) : 1);
        struct node *high = ir_binary(b, OP_MIN, args[1], ir_binary(b, OP_ADD, args[0], reach));
        rewrite_copy(r, node)->args[1] = high;
        return true;
    }
    return drop_effect(r, node, ring_of(rings, node));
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

static void give_slot(struct builder *b, const struct rings *rings, const struct ring *ring,
                      struct node *slot, struct node *held) {
    int lanes = b->kernel->target->subgroup;
    struct node *lane = ir_binary_imm(b, OP_AND, thread_number(b, OP_THREAD), lanes - 1);
    ir_effect(b, OP_SIGNAL_ARRIVE, in_signals(rings),
              ARGS(signal_at(b, ring, slot, EMPTY),
                   ir_binary(b, OP_AND, held, ir_binary_imm(b, OP_EQ, lane, 0))));
}

static bool is_owed(const struct ring *ring) {
    return ring->members && ring->last_use->op == OP_DOT && ring->last_use->at.start;
}

/* For the product of the block's last iteration, which is over now. */
static void pay_debts(struct builder *b, const struct rings *rings, const struct block *block) {
    for (const struct ring *ring = rings->items; ring < rings->items + rings->count; ring++) {
        if (!is_owed(ring) || ring->load->block != block) continue;
        struct node *slot = ir_get(b, ring->owed);
        give_slot(b, rings, ring, slot, ir_binary(b, OP_LE, ir_i32(b, 0), slot));
        ir_set(b, ring->owed, ir_i32(b, -1));
    }
}

/* ptxas would move the wait up through its basic block, above the very work that is to overlap the
 * product. A wait for a signal ends the block, so that for the next operand comes first. */
static void wait_for_late(struct builder *b, struct rings *rings, const struct block *block) {
    for (struct ring *ring = rings->items; ring < rings->items + rings->count; ring++) {
        if (!is_owed(ring) || ring->load->block != block) continue;
        wait_for_slot(b, rings, ring, current_slot(b, ring), FULL);
        ring->awaited = true;
    }
    ir_effect(b, OP_TEAM_WAIT, NO_ATTRS, NO_ARGS);
    pay_debts(b, rings, block);
}

static void hand_back(struct builder *b, const struct rings *rings, const struct ring *ring) {
    if (!ring->members) return;
    if (!ir_loop_depth(ring->load)) return; /* nothing more will come */
    struct node *slot = current_slot(b, ring);
    bool read_by_threads = false;
    for (int i = 0; i < ring->members; i++) read_by_threads |= ring[i].load->op == OP_REGION;
    if (read_by_threads) { /* or the next copy could overtake their loads */
        ir_effect(b, OP_ASYNC_FENCE, NO_ATTRS, NO_ARGS);
        ir_effect(b, OP_SUBGROUP_BARRIER, NO_ATTRS, NO_ARGS);
    }
    if (is_owed(ring))
        ir_set(b, ring->owed, slot);
    else
        give_slot(b, rings, ring, slot, ir_bool(b, true));
    advance(b, ring, slot);
}

static bool consume(struct rewriter *r, struct node *node) {
    struct builder *b = &r->b;
    struct rings *rings = r->data;
    const struct ring *ring = ring_of(rings, node);
    if (ring) {
        struct node *slot = current_slot(b, leader_of(ring));
        struct node *offset = offset_of(b, ring, slot);
        if (ring->members && !ring->awaited) wait_for_slot(b, rings, ring, slot, FULL);
        if (node->op == OP_REGION) return rewrite_as(r, node, offset);
        patch_edge(r, ring, offset);
        struct attrs at = {.array = (int16_t)ring->array};
        return rewrite_as(r, node, ir_node(b, OP_SLOT, node->type, at, ARGS(offset)));
    }
    if (rings->needs_late[node->id]) wait_for_late(b, rings, node->block);
    rewrite_copy(r, node);
    if (node->op == OP_DOT && node->at.start == START_DEFERRED) pay_debts(b, rings, node->block);
    if (node->op == OP_FOR) pay_debts(b, rings, node->control->blocks[0]);
    for (int i = 0; i < rings->count; i++)
        if (rings->items[i].last_use == node) hand_back(b, rings, &rings->items[i]);
    return true;
}

/* ---- The roles ---- */

/* A thread for each slot. */
static void start_signals(struct builder *b, const struct rings *rings) {
    const struct kernel *kernel = b->kernel;
    struct node *slot = thread_number(b, OP_THREAD);
    for (const struct ring *ring = rings->items; ring < rings->items + rings->count; ring++) {
        if (!ring->members || ring->lender) continue;
        struct attrs at = in_signals(rings);
        ir_begin_if(b, ir_binary_imm(b, OP_LT, slot, ring->slots));
        at.count = 1;
        ir_effect(b, OP_SIGNAL_INIT, at, ARGS(signal_at(b, ring, slot, FULL)));
        at.count = (int16_t)(kernel->workers / kernel->target->subgroup);
        ir_effect(b, OP_SIGNAL_INIT, at, ARGS(signal_at(b, ring, slot, EMPTY)));
        ir_end(b, NO_ARGS);
    }
    ir_begin_if(b, ir_binary_imm(b, OP_LT, slot, MAX_STAGES));
    ir_effect(b, OP_ASYNC_FENCE, NO_ATTRS, NO_ARGS);
    ir_end(b, NO_ARGS);
    ir_effect(b, OP_BARRIER, (struct attrs){.count = (int16_t)kernel->plan->threads}, NO_ARGS);
}

static void copy_body(struct rewriter *r, bool (*rule)(struct rewriter *, struct node *)) {
    struct rings *rings = r->data;
    for (struct ring *ring = rings->items; ring < rings->items + rings->count; ring++) {
        ring->slot = ring->lender ? ring->lender->slot : ir_variable(&r->b, ir_i32(&r->b, 0));
        ring->lap = ring->lender ? ring->lender->lap : ir_variable(&r->b, ir_i32(&r->b, 0));
        ring->owed = ir_variable(&r->b, ir_i32(&r->b, -1));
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
        int all = share * threads;
        kernel->registers = (all - PRODUCER_REGISTERS * team) / kernel->workers / 8 * 8;
        workers->imm = (uint64_t)kernel->registers;
        producer->imm = (uint64_t)(all - kernel->registers * kernel->workers) / team;
        producer->count = (int16_t)target->units[0].team;
    }
    kernel->plan->threads = kernel->workers + producer->count * target->subgroup;
}

void pass_rings(struct kernel *kernel) {
    struct rings rings;
    find_rings(kernel, &rings);
    if (!rings.count) return;

    struct attrs producer, workers;
    make_arrays(kernel, &rings);
    rings.needs_late = NODE_TABLE(kernel, bool);
    ir_walk(kernel->body, defer_product, &rings);
    make_roles(kernel, &producer, &workers);
    struct rewriter r = rewrite_begin(kernel, NULL, &rings);
    struct builder *b = &r.b;
    start_signals(b, &rings);
    if (rings.region_bytes && target_has(kernel->target, HAS_EARLY_LAUNCH)) {
        ir_begin_if(b, ir_binary_imm(b, OP_EQ, thread_number(b, OP_THREAD), kernel->workers));
        copy_body(&r, prefetch);
        ir_end(b, NO_ARGS);
    }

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
