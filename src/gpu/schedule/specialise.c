/* Warp specialisation: a producer thread runs ahead of the workers, and feeds their `wgmma` by TMA.
 *
 * Each such load gets a pipeline, which is a circular buffer with a slot for each stage. The body
 * is copied twice. In the workers' copy, a load becomes a wait for the next slot, which they
 * release after its last product. In the producer's copy, it becomes a wait for an empty slot and
 * the TMA copy into it. All other effects are left out there, and pruning then leaves only the
 * loops, branches and scalars that lead to the loads. So any control flow will do, as long as the
 * producer can follow it without tiles, or is sent what it needs of them (mail.h).
 *
 * A product that only feeds its loop's next iteration is deferred or overlapped (see enum start).
 * The workers go on without waiting for it, and release its slots when it is over. */
#include "gpu/passes.h"
#include "gpu/schedule/mail.h"
#include "gpu/schedule/schedule.h"
#include "ir/notes.h"
#include "ir/spread.h"
#include "passes/passes.h"
#include "passes/regions.h"

enum {
    LATENCY_BYTES = 192 << 10,  /* in flight, with which a core seldom waits for memory */
    STREAM_BYTES = 96 << 10,    /* the same with no products, where more only delays the first */
    PREFETCH_BYTES = 128 << 10, /* for each core, which together fill a third of the L2 cache */
    MAX_PIPELINES = 16,
    MOST_OVERLAPPED_BATCHES = 3, /* in a loop; more overlap each other, by the pass `delay` */
    PRODUCER_REGISTERS = 32,     /* at least */
    MBARRIER_BYTES = 8,
};

struct pipeline {
    struct node *load;     /* or its reshape, or a region */
    struct node *last_use; /* in the load's block */
    struct pipeline
        *lender; /* whose slots it takes in turn, for a later part of one product; or NULL */
    bool lends;
    int bytes; /* of a slot */
    int array, slots;
    int members; /* of the pipelines from here on that turn as one, with these mbarriers; 0 in the
                    rest */
    int first_mbarrier;        /* each slot has two: full, then empty */
    struct node *slot, *phase; /* variables of the role being built */
    struct node *pending;      /* and one for the slot of a deferred product, or -1 */
    bool awaited;              /* ahead of its load */
};

struct pipelines {
    const struct kernel *kernel;
    const struct uses *uses;
    const bool *from_product;
    const uint8_t *needs_workers; /* by a node's id */
    struct mail mail;
    bool awaits_mail;       /* some load does */
    bool *needs_overlapped; /* by a node's id: the first to use an overlapped product's sums */
    struct pipeline items[MAX_PIPELINES + MAX_REGIONS];
    int count;
    int deepest, stage_bytes; /* of the loads in the innermost loops */
    int copied_bytes;         /* of the operands in loops that are left to the pass `pipeline` */
    int region_bytes;         /* of one of each region */
    int mbarriers;            /* the array */
    bool has_products;
};

/* ---- Which loads ---- */

const char *obstacle_to_producer(const struct kernel *kernel, const uint8_t *needs_workers,
                                 const struct node *load) {
    const struct tensor *tensor = access_tensor(kernel, load);
    const char *obstacle = obstacle_to_tma(kernel, load);
    if (obstacle) return obstacle;
    if (!tensor_is_constant(tensor)) return "the kernel may change the tensor";
    for (int axis = 0; axis < tensor->rank; axis++)
        if (needs_workers[access_index(load, axis)->id])
            return "a loop computes its place from a tile";
    return ir_control_level(needs_workers, load) ? "a loop or a branch around it depends on a tile"
                                                 : NULL;
}

/* The load that a pipeline's tile comes from. A reshape may join its leading axes. */
static struct node *window_of(struct node *tile) {
    return tile->op == OP_RESHAPE ? tile->args[0] : tile;
}

static bool is_window(const struct pipelines *pipelines, struct node *tile) {
    const struct node *load = window_of(tile);
    if (load->op != OP_LOAD || tile->type.rank != 2) return false;
    if (load == tile) return true;
    const struct tensor *tensor = access_tensor(pipelines->kernel, load);
    for (int axis = 0; axis < tensor->rank; axis++)
        if (access_limit(pipelines->kernel, load, axis) != tensor->extents[axis]) return false;
    return load->type.rank > 2 && load->block == tile->block &&
           ir_equals(load->args[load->arg_count - 1], 0) &&
           load->type.bits[load->type.rank - 1] == tile->type.bits[1] &&
           pipelines->uses[load->id].users.count == 1;
}

/* What is computed from a region is made only when a product asks for it. With no product, the
 * region lasts through its block. */
static struct node *last_product_of(const struct kernel *kernel, struct node *region) {
    bool *derived = NODE_TABLE(kernel, bool);
    struct node *last = region->block->last->prev;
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
        if (user->op == OP_DOT) user = batch_end(user);
        if (!last || user->id > last->id) last = user; /* ids rise along a block */
    }
    return last;
}

static struct pipeline *find_lender(struct pipelines *pipelines, const struct node *dot) {
    if (dot->op != OP_DOT || !dot->at.continues) return NULL;
    for (struct pipeline *pipeline = pipelines->items;
         pipeline < pipelines->items + pipelines->count; pipeline++)
        if (pipeline->load->op == OP_LOAD && pipeline->last_use == dot->args[2])
            return pipeline->lender ? pipeline->lender : pipeline;
    return NULL;
}

static void consider_load(struct node *load, void *data) {
    struct pipelines *pipelines = data;
    const struct kernel *kernel = pipelines->kernel;
    struct pipeline pipeline = {.load = load};
    pipelines->has_products |= load->op == OP_DOT;
    if (load->op == OP_REGION) {
        pipeline.last_use = load->at.held ? load->block->last->prev : last_product_of(kernel, load);
        pipeline.array = load->at.array;
        pipeline.bytes = kernel->arrays.items[pipeline.array].bytes;
        pipelines->region_bytes += load->at.held ? 0 : pipeline.bytes;
    } else if (is_window(pipelines, load) && pipelines->count < MAX_PIPELINES &&
               find_consumers(pipelines->uses, load).some_for_tma) {
        const char *obstacle =
            find_consumers(pipelines->uses, load).only_for_tma
                ? obstacle_to_producer(kernel, pipelines->mail.needs_workers, window_of(load))
                : "the threads use it too";
        if (obstacle) {
            ir_note(kernel, window_of(load), "is no TMA copy, since %s", obstacle);
            if (own_loop_depth(kernel, load)) pipelines->copied_bytes += type_bytes(load->type);
            return;
        }
        pipelines->awaits_mail |=
            obstacle_to_producer(kernel, pipelines->needs_workers, window_of(load)) != NULL;
        pipeline.last_use = last_use_of(pipelines->uses, load, load->block);
        pipeline.bytes = type_bytes(load->type);
        pipeline.lender = find_lender(pipelines, pipeline.last_use);
        if (pipeline.lender) pipeline.lender->lends = true;
    } else {
        return;
    }
    pipelines->items[pipelines->count++] = pipeline;
}

static void find_pipelines(const struct kernel *kernel, struct pipelines *pipelines) {
    *pipelines = (struct pipelines){kernel, .deepest = 1};
    if (!target_has(kernel->target, HAS_TMA)) return;
    if (kernel->workers == kernel->target->max_threads) return;
    pipelines->uses = ir_find_uses(kernel);
    pipelines->from_product = find_products_results(kernel);
    pipelines->needs_workers = find_what_needs_workers(kernel);
    pipelines->mail = plan_mail(kernel);
    ir_walk(kernel->body, consider_load, pipelines);
    if (!pipelines->awaits_mail) pipelines->mail.count = 0;

    const struct pipeline *end = pipelines->items + pipelines->count;
    for (const struct pipeline *pipeline = pipelines->items; pipeline < end; pipeline++)
        pipelines->deepest = max_int(pipelines->deepest, ir_loop_depth(pipeline->load));
    for (const struct pipeline *pipeline = pipelines->items; pipeline < end; pipeline++)
        if (ir_loop_depth(pipeline->load) == pipelines->deepest && !pipeline->lender)
            pipelines->stage_bytes += pipeline->bytes;
}

bool producer_awaits_mail(const struct kernel *kernel) {
    struct pipelines pipelines;
    find_pipelines(kernel, &pipelines);
    return pipelines.awaits_mail;
}

int tma_stage_bytes(const struct kernel *kernel) {
    struct pipelines pipelines;
    find_pipelines(kernel, &pipelines);
    return pipelines.stage_bytes;
}

int preferred_tma_stages(int stage_bytes, bool for_products) {
    int wanted = (for_products ? LATENCY_BYTES : STREAM_BYTES) / stage_bytes;
    return min_int(max_int(wanted, LEAST_TMA_STAGES), MAX_STAGES);
}

static void add_window_array(struct kernel *kernel, struct pipeline *pipeline) {
    const struct node *load = window_of(pipeline->load);
    int fast_axis = min_int(window_fast_axis(kernel, load), 1);
    pipeline->array =
        add_tile_array(kernel, pipeline->load->type, fast_axis, pipeline->slots, true);
    ir_note(kernel, load, "is a TMA copy, with %d %s", pipeline->slots,
            pipeline->slots > 1 ? "stages" : "stage");
}

/* The loads of the innermost loops get several slots. Those of other loops get two while there is
 * room, and the rest one. */
static void make_arrays(struct kernel *kernel, struct pipelines *pipelines) {
    int stages = 1, mbarriers = 0;
    if (pipelines->stage_bytes)
        stages =
            choose_stages(kernel, pipelines->stage_bytes + pipelines->copied_bytes,
                          preferred_tma_stages(pipelines->stage_bytes, pipelines->has_products));
    struct pipeline *leader = NULL;
    int64_t spare = spare_shared_bytes(kernel) - (int64_t)(stages - 1) * pipelines->stage_bytes;
    for (struct pipeline *pipeline = pipelines->items;
         pipeline < pipelines->items + pipelines->count; pipeline++) {
        int depth = ir_loop_depth(pipeline->load), bytes = pipeline->bytes;
        if (pipeline->lender) {
            pipeline->array = pipeline->lender->array, pipeline->slots = pipeline->lender->slots;
            pipeline->first_mbarrier = pipeline->lender->first_mbarrier, pipeline->members = 1;
            leader = NULL;
            continue;
        }
        pipeline->slots = depth == pipelines->deepest ? stages : 1;
        if (depth && pipeline->slots < min_int(stages, 2) && spare >= bytes)
            pipeline->slots = 2, spare -= bytes;
        if (pipeline->load->op == OP_REGION)
            kernel->arrays.items[pipeline->array].bytes *= pipeline->slots;
        else
            add_window_array(kernel, pipeline);
        if (!leader || leader->last_use != pipeline->last_use || leader->slots != pipeline->slots ||
            leader->lends || pipeline->lends) {
            leader = pipeline;
            pipeline->first_mbarrier = mbarriers;
            mbarriers += 2 * pipeline->slots;
        }
        leader->members++;
    }
    pipelines->mbarriers =
        ir_add_array(kernel, (struct array){TILEC_U64, mbarriers * MBARRIER_BYTES, 16,
                                            .ordered = true, .mbarriers = true, .lasting = true});
}

/* ---- Which products are deferred ---- */

static const struct pipeline *pipeline_of(const struct pipelines *pipelines,
                                          const struct node *load) {
    for (int i = 0; i < pipelines->count; i++)
        if (pipelines->items[i].load == load) return &pipelines->items[i];
    return NULL;
}

/* Whether the operand stays as it is for as long as such a product may run. */
static bool can_wait(const struct pipelines *pipelines, struct node *dot, int side) {
    const struct pipeline *pipeline = pipeline_of(pipelines, untransposed(dot->args[side]));
    if (!pipeline) return !operand_needs_shared(dot, side, pipelines->from_product);
    return pipeline->load->block != dot->block ||
           (pipeline->slots > 1 && pipeline->last_use == batch_end(dot));
}

static struct node *first_use_of(const struct pipelines *pipelines, const struct node *carried) {
    const struct uses *uses = &pipelines->uses[carried->id];
    struct node *first = NULL;
    for (int i = 0; i < uses->users.count; i++) {
        struct node *user = ir_ancestor_in(uses->users.items[i], carried->block);
        if (!first || user->id < first->id) first = user;
    }
    return first;
}

/* The sums that a product of a loop's last batch gives to the next iteration alone, or NULL. */
static const struct node *carried_by(const struct pipelines *pipelines, struct node *dot) {
    const struct node *loop = dot->block->owner, *sums = chain_end(dot);
    for (int i = 0; i < loop->control->result_count; i++)
        if (loop_next(loop, i) == sums && pipelines->uses[sums->id].users.count == 1)
            return loop_carried(loop, i);
    return NULL;
}

/* `first` ends the loop's first batch, if that is another and is waited for. */
static enum start choose_start(const struct pipelines *pipelines, struct node *dot,
                               const struct node *first, const struct node *batch) {
    const struct kernel *kernel = pipelines->kernel;
    const struct node *carried = carried_by(pipelines, dot);
    if (!carried || dot->at.unit->loose || dot->at.computed || !can_wait(pipelines, dot, 0) ||
        !can_wait(pipelines, dot, 1))
        return START_AND_WAIT;
    struct node *use = first_use_of(pipelines, carried);
    if (first && use && first->id < use->id && use->id <= dot->id) return START_OVERLAPPED;
    /* With two warpgroups, one fills the other's gaps, and a late release only shortens the
     * pipeline. */
    bool alone = kernel->workers == dot->at.unit->subgroups * kernel->target->subgroup;
    bool own = pipelines->uses[carried->id].users.count == 1 && use->op == OP_DOT &&
               use->id >= batch->id && use->args[2] == carried && chain_end(use) == chain_end(dot);
    /* The next iteration would write an operand's registers while this product still reads them. */
    bool in_shared = pipeline_of(pipelines, untransposed(dot->args[0]));
    return alone && own && in_shared ? START_DEFERRED : START_AND_WAIT;
}

static void note_loop(struct node *node, void *found) { *(bool *)found |= ir_is_loop(node); }

/* Only the last batch of an innermost loop is considered. */
static void defer_product(struct node *loop, void *data) {
    struct pipelines *pipelines = data;
    if (loop->op != OP_FOR) return;
    bool has_inner = false;
    ir_walk(loop->control->blocks[0], note_loop, &has_inner);
    if (has_inner) return;
    struct node *first = NULL, *batch = NULL, *last = NULL, *use = NULL;
    int count = 0;
    EACH_NODE(node, loop->control->blocks[0]) {
        if (!is_warpgroup_product(node)) continue;
        if (!last || !last->at.joins) batch = node, count++;
        last = node, first = first ? first : batch_end(node);
    }
    if (!last || count > MOST_OVERLAPPED_BATCHES) return;
    if (first == last || first->at.unit->loose) first = NULL;
    enum start start = choose_start(pipelines, last, first, batch);
    for (struct node *node = batch; node != last; node = node->next)
        if (node->op == OP_DOT && choose_start(pipelines, node, first, batch) != start) return;
    for (struct node *node = batch; start && node != last->next; node = node->next) {
        if (node->op != OP_DOT) continue;
        node->at.start = (uint8_t)start;
        struct node *own = first_use_of(pipelines, carried_by(pipelines, node));
        if (!use || own->id < use->id) use = own;
    }
    if (use && start == START_OVERLAPPED) pipelines->needs_overlapped[use->id] = true;
}

/* ---- A pipeline, from either side ---- */

enum mbarrier { FULL, EMPTY };

static const struct pipeline *leader_of(const struct pipeline *pipeline) {
    while (!pipeline->members) pipeline--;
    return pipeline;
}

static struct attrs in_mbarriers(const struct pipelines *pipelines) {
    return (struct attrs){.array = (int16_t)pipelines->mbarriers};
}

static struct node *mbarrier_at(struct builder *b, const struct pipeline *pipeline,
                                struct node *slot, enum mbarrier which) {
    return ir_binary_imm(b, OP_ADD, ir_binary_imm(b, OP_MUL, slot, (int64_t)2 * MBARRIER_BYTES),
                         (int64_t)(pipeline->first_mbarrier + (int)which) * MBARRIER_BYTES);
}

static struct node *current_slot(struct builder *b, const struct pipeline *pipeline) {
    return pipeline->slots == 1 ? ir_i32(b, 0) : ir_get(b, pipeline->slot);
}

static void wait_for_slot(struct builder *b, const struct pipelines *pipelines,
                          const struct pipeline *pipeline, struct node *slot, enum mbarrier which) {
    /* The producer waits for the previous phase, which at first counts as over. */
    struct node *parity = ir_binary_imm(b, OP_XOR, ir_get(b, pipeline->phase), which == EMPTY);
    ir_effect(b, OP_MBARRIER_WAIT, in_mbarriers(pipelines),
              ARGS(mbarrier_at(b, pipeline, slot, which), parity));
}

static void advance(struct builder *b, const struct pipeline *pipeline, struct node *slot) {
    struct node *next = next_slot(b, slot, pipeline->slots);
    struct node *wrapped = ir_cast(b, TILEC_I32, ir_binary_imm(b, OP_EQ, next, 0));
    ir_set(b, pipeline->phase, ir_binary(b, OP_XOR, ir_get(b, pipeline->phase), wrapped));
    ir_set(b, pipeline->slot, next);
}

/* ---- The producer ---- */

static struct node *offset_of(struct builder *b, const struct pipeline *pipeline,
                              struct node *slot) {
    if (pipeline->load->op == OP_REGION) return ir_binary_imm(b, OP_MUL, slot, pipeline->bytes);
    return slot_offset(b, pipeline->array, slot);
}

static int copied_bytes(const struct kernel *kernel, const struct pipeline *pipeline) {
    if (pipeline->load->op != OP_REGION) return pipeline->bytes;
    return box_bytes(&kernel->plan->boxes.items[pipeline->load->at.imm]);
}

static void copy_region(struct rewriter *r, const struct node *region, struct attrs at,
                        struct node *offset, struct node *mbarrier) {
    struct node *args[2 + MAX_BOX_AXES] = {offset, mbarrier};
    for (int i = 0; i < region->arg_count; i++) args[2 + i] = rewritten(r, region->args[i]);
    at.imm = region->at.imm;
    ir_effect(&r->b, OP_TMA_LOAD, at, 2 + region->arg_count, args);
}

static bool drop_effect(struct rewriter *r, const struct node *node,
                        const struct pipeline *pipeline) {
    if (node->op == OP_STORE || node->op == OP_PARK) return true;
    if (!pipeline && node->op != OP_ATOMIC && node->op != OP_VOTE) return false;
    return rewrite_as(r, node,
                      ir_broadcast(&r->b, ir_const(&r->b, node->type.elem, 0), node->type));
}

static bool produce(struct rewriter *r, struct node *node) {
    struct builder *b = &r->b;
    const struct pipelines *pipelines = r->data;
    const struct pipeline *pipeline = pipeline_of(pipelines, node);
    if (pipeline) {
        const struct pipeline *leader = leader_of(pipeline);
        struct node *slot = current_slot(b, leader), *full = mbarrier_at(b, leader, slot, FULL);
        if (pipeline == leader) {
            struct attrs expect = in_mbarriers(pipelines);
            for (int i = 0; i < pipeline->members; i++)
                expect.imm += (uint64_t)copied_bytes(b->kernel, &pipeline[i]);
            wait_for_slot(b, pipelines, pipeline, slot, EMPTY);
            ir_effect(b, OP_MBARRIER_ARRIVE, expect, ARGS(full, ir_bool(b, true)));
        }
        struct attrs at = {.array = (int16_t)pipeline->array,
                           .mbarriers = (int16_t)pipelines->mbarriers};
        (node->op == OP_REGION ? copy_region : copy_boxes)(r, window_of(node), at,
                                                           offset_of(b, pipeline, slot), full);
        if (pipeline == leader + leader->members - 1) advance(b, leader, slot);
    }
    return mail_receive(r, &pipelines->mail, node) || drop_effect(r, node, pipeline);
}

/* ---- Ahead of the kernel before ---- */

/* A third copy of the body asks the L2 cache for the first regions, while the previous kernel still
 * runs. That is safe whatever that kernel writes. Its innermost loops stop after a few iterations,
 * and the others after one. */
static bool prefetch(struct rewriter *r, struct node *node) {
    struct builder *b = &r->b;
    const struct pipelines *pipelines = r->data;
    if (node->op == OP_REGION) {
        struct attrs at = {.imm = node->at.imm};
        ir_effect(b, OP_TMA_PREFETCH, at, node->arg_count, rewritten_args(r, node, 0));
    }
    if (node->op == OP_FOR) {
        struct node **args = rewritten_args(r, node, 0);
        bool innermost = ir_loop_depth(node) + 1 == pipelines->deepest;
        struct node *reach =
            ir_binary_imm(b, OP_MUL, args[2],
                          innermost ? max_int(PREFETCH_BYTES / pipelines->region_bytes, 1) : 1);
        struct node *high = ir_binary(b, OP_MIN, args[1], ir_binary(b, OP_ADD, args[0], reach));
        rewrite_copy(r, node)->args[1] = high;
        return true;
    }
    return drop_effect(r, node, pipeline_of(pipelines, node));
}

/* ---- The workers ---- */

/* A TMA copy knows the tensor's extents and fills with zeros. For `until` and `pad`, the workers
 * mend the windows that cross a limit. */
static void patch_edge(struct rewriter *r, const struct pipeline *pipeline, struct node *offset) {
    struct builder *b = &r->b;
    const struct node *load = pipeline->load;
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
    at.array = (int16_t)pipeline->array;
    args[load->arg_count - 1] = offset;
    args[load->arg_count] = pad;
    ir_begin_if(b, ir_unary(b, OP_NOT, intact));
    ir_effect(b, OP_PATCH, at, load->arg_count + 1, args);
    ir_effect(b, OP_ASYNC_FENCE, NO_ATTRS, NO_ARGS);
    workers_barrier(b);
    ir_end(b, NO_ARGS);
}

static void release_slot(struct builder *b, const struct pipelines *pipelines,
                         const struct pipeline *pipeline, struct node *slot, struct node *held) {
    int lanes = b->kernel->target->subgroup;
    struct node *lane = ir_binary_imm(b, OP_AND, thread_number(b, OP_THREAD), lanes - 1);
    ir_effect(b, OP_MBARRIER_ARRIVE, in_mbarriers(pipelines),
              ARGS(mbarrier_at(b, pipeline, slot, EMPTY),
                   ir_binary(b, OP_AND, held, ir_binary_imm(b, OP_EQ, lane, 0))));
}

static bool releases_later(const struct pipeline *pipeline) {
    return pipeline->members && pipeline->last_use->op == OP_DOT && pipeline->last_use->at.start;
}

/* For the product of the block's last iteration, which is over now. */
static void release_pending(struct builder *b, const struct pipelines *pipelines,
                            const struct block *block) {
    for (const struct pipeline *pipeline = pipelines->items;
         pipeline < pipelines->items + pipelines->count; pipeline++) {
        if (!releases_later(pipeline) || pipeline->load->block != block) continue;
        struct node *slot = ir_get(b, pipeline->pending);
        release_slot(b, pipelines, pipeline, slot, ir_binary(b, OP_LE, ir_i32(b, 0), slot));
        ir_set(b, pipeline->pending, ir_i32(b, -1));
    }
}

/* ptxas would move the `wgmma` wait up through its basic block, above the very work that is to
 * overlap the product. It moves nothing across an mbarrier wait, so the wait for the next operand
 * comes first. */
static void wait_for_overlapped(struct builder *b, struct pipelines *pipelines,
                                const struct block *block) {
    for (struct pipeline *pipeline = pipelines->items;
         pipeline < pipelines->items + pipelines->count; pipeline++) {
        if (!releases_later(pipeline) || pipeline->load->block != block) continue;
        wait_for_slot(b, pipelines, pipeline, current_slot(b, pipeline), FULL);
        pipeline->awaited = true;
    }
    ir_effect(b, OP_WGMMA_WAIT, NO_ATTRS, NO_ARGS);
    release_pending(b, pipelines, block);
}

static void release(struct builder *b, const struct pipelines *pipelines,
                    const struct pipeline *pipeline) {
    if (!pipeline->members) return;
    if (!ir_loop_depth(pipeline->load)) return; /* nothing more will come */
    struct node *slot = current_slot(b, pipeline);
    bool read_by_threads = false;
    for (int i = 0; i < pipeline->members; i++)
        read_by_threads |= pipeline[i].load->op == OP_REGION ||
                           !find_consumers(pipelines->uses, pipeline[i].load).some_warpgroups;
    if (read_by_threads) { /* or the next copy could overtake their loads */
        ir_effect(b, OP_ASYNC_FENCE, NO_ATTRS, NO_ARGS);
        ir_effect(b, OP_SUBGROUP_BARRIER, NO_ATTRS, NO_ARGS);
    }
    if (releases_later(pipeline))
        ir_set(b, pipeline->pending, slot);
    else
        release_slot(b, pipelines, pipeline, slot, ir_bool(b, true));
    advance(b, pipeline, slot);
}

static bool consume(struct rewriter *r, struct node *node) {
    struct builder *b = &r->b;
    struct pipelines *pipelines = r->data;
    const struct pipeline *pipeline = pipeline_of(pipelines, node);
    if (pipeline) {
        struct node *slot = current_slot(b, leader_of(pipeline));
        struct node *offset = offset_of(b, pipeline, slot);
        if (pipeline->members && !pipeline->awaited)
            wait_for_slot(b, pipelines, pipeline, slot, FULL);
        if (node->op == OP_REGION) return rewrite_as(r, node, offset);
        if (node->op == OP_LOAD) patch_edge(r, pipeline, offset);
        struct attrs at = {.array = (int16_t)pipeline->array};
        return rewrite_as(r, node, ir_node(b, OP_SLOT, node->type, at, ARGS(offset)));
    }
    if (pipelines->needs_overlapped[node->id]) wait_for_overlapped(b, pipelines, node->block);
    rewrite_copy(r, node);
    mail_send(r, &pipelines->mail, node);
    if (node->op == OP_DOT && node->at.start == START_DEFERRED && !node->at.joins)
        release_pending(b, pipelines, node->block);
    if (node->op == OP_FOR) release_pending(b, pipelines, node->control->blocks[0]);
    for (int i = 0; i < pipelines->count; i++)
        if (pipelines->items[i].last_use == node) release(b, pipelines, &pipelines->items[i]);
    return true;
}

/* ---- The roles ---- */

/* A thread for each slot. */
static void start_mbarriers(struct builder *b, const struct pipelines *pipelines) {
    const struct kernel *kernel = b->kernel;
    struct node *slot = thread_number(b, OP_THREAD);
    for (const struct pipeline *pipeline = pipelines->items;
         pipeline < pipelines->items + pipelines->count; pipeline++) {
        if (!pipeline->members || pipeline->lender) continue;
        struct attrs at = in_mbarriers(pipelines);
        ir_begin_if(b, ir_binary_imm(b, OP_LT, slot, pipeline->slots));
        at.count = 1;
        ir_effect(b, OP_MBARRIER_INIT, at, ARGS(mbarrier_at(b, pipeline, slot, FULL)));
        at.count = (int16_t)(kernel->workers / kernel->target->subgroup);
        ir_effect(b, OP_MBARRIER_INIT, at, ARGS(mbarrier_at(b, pipeline, slot, EMPTY)));
        ir_end(b, NO_ARGS);
    }
    ir_begin_if(b, ir_binary_imm(b, OP_LT, slot, MAX_STAGES));
    ir_effect(b, OP_ASYNC_FENCE, NO_ATTRS, NO_ARGS);
    ir_end(b, NO_ARGS);
    ir_effect(b, OP_BARRIER, (struct attrs){.count = (int16_t)kernel->plan->threads}, NO_ARGS);
}

static void copy_body(struct rewriter *r, bool (*rule)(struct rewriter *, struct node *)) {
    struct pipelines *pipelines = r->data;
    for (struct pipeline *pipeline = pipelines->items;
         pipeline < pipelines->items + pipelines->count; pipeline++) {
        pipeline->slot =
            pipeline->lender ? pipeline->lender->slot : ir_variable(&r->b, ir_i32(&r->b, 0));
        pipeline->phase =
            pipeline->lender ? pipeline->lender->phase : ir_variable(&r->b, ir_i32(&r->b, 0));
        pipeline->pending = ir_variable(&r->b, ir_i32(&r->b, -1));
    }
    r->rule = rule;
    rewrite_block(r, r->old_body);
}

/* Registers are divided evenly at first. Where that leaves the workers short, the producer is a
 * whole warpgroup, since only a whole warpgroup can give its registers up. */
static void make_roles(struct kernel *kernel, struct attrs *producer, struct attrs *workers) {
    const struct target *target = kernel->target;
    int warpgroup = target->units[0].subgroups * target->subgroup,
        threads = kernel->workers + warpgroup;
    int share = target->group_registers / threads / 8 * 8;
    *workers = (struct attrs){.count = (int16_t)(kernel->workers / target->subgroup)};
    *producer = (struct attrs){.first = workers->count, .count = 1};
    if (share < target->thread_registers) {
        int all = share * threads;
        kernel->registers = (all - PRODUCER_REGISTERS * warpgroup) / kernel->workers / 8 * 8;
        workers->imm = (uint64_t)kernel->registers;
        producer->imm = (uint64_t)(all - kernel->registers * kernel->workers) / warpgroup;
        producer->count = (int16_t)target->units[0].subgroups;
    }
    kernel->plan->threads = kernel->workers + producer->count * target->subgroup;
}

void pass_specialise(struct kernel *kernel) {
    struct pipelines pipelines;
    find_pipelines(kernel, &pipelines);
    if (!pipelines.count) return;

    struct attrs producer, workers;
    make_arrays(kernel, &pipelines);
    pipelines.needs_overlapped = NODE_TABLE(kernel, bool);
    ir_walk(kernel->body, defer_product, &pipelines);
    make_roles(kernel, &producer, &workers);
    struct rewriter r = rewrite_begin(kernel, NULL, &pipelines);
    struct builder *b = &r.b;
    mail_begin(b, &pipelines.mail);
    start_mbarriers(b, &pipelines);
    if (pipelines.region_bytes && target_has(kernel->target, HAS_EARLY_LAUNCH)) {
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
