/* Loads a `for` loop's operands ahead of the products that use them, in the workers themselves.
 *
 * With asynchronous copies, each operand has several stages, and an iteration goes:
 *     wait for its own copies; barrier; start the copies for the slot just freed; compute.
 * Warpgroups start their first product before those copies, which then cost no time. Their fence
 * would wait for all copies, so with three stages they wait for the next slot before they start
 * more. Any other operand, also a cast or reshaped one, rides round the loop in registers, one
 * iteration early: put it in shared memory; barrier; load the next; compute. Where there is room,
 * all of those go at once. (A second slot for them would save a barrier, but measured slower, as
 * fewer groups then fit a core.) A load qualifies if its coordinates can be worked out from the
 * counter alone.
 *
 * Beside products, a load of a scalar or a column, such as a block's scales, rides round too. */
#include "gpu/passes.h"
#include "gpu/schedule/schedule.h"
#include "ir/notes.h"
#include "passes/passes.h"

enum { PREFERRED_STAGES = 3, MAX_DEPTH = 32, MAX_STEP = 1 << 24 };

struct feed {
    struct node *load;
    struct node *operand; /* the load, or its cast or reshape */
    int array;
    bool rides;           /* in registers */
    struct node *carried; /* then: its value in this iteration, and afterwards for the next */
};

struct pipeline {
    const struct node *loop;
    const struct node *product; /* that ends the warpgroups' first batch, or NULL */
    LIST(struct feed) feeds, factors;
    int stages;        /* in the pipelines of copies; 0 if there are none */
    bool riders_apart; /* they must share memory, so each goes there only when it is due */
    bool feeds_warpgroups;
};

struct pipelines {
    struct kernel *kernel;
    const struct uses *uses;
    int *depths;                 /* by id: how long its chain from the counter is, or -1 */
    struct pipeline **for_loops; /* by a loop's id */
    struct replay {
        struct node *counter, *value;
    } * replays; /* by id: its value for that counter */
};

/* ---- Which loads ---- */

static int depth_from_counter(const struct pipelines *all, const struct node *node) {
    const struct block *body = node->block;
    bool steady = node->op == OP_LOAD && tensor_is_constant(access_tensor(all->kernel, node));
    if (!steady && (!op_is(node->op, PURE) || node->op == OP_DOT)) return -1;
    int depth = 0;
    for (int i = 0; i < node->arg_count; i++) {
        const struct node *arg = node->args[i];
        if (arg->block != body || arg == body->args[0]) continue;
        if (all->depths[arg->id] <= 0 || all->depths[arg->id] == MAX_DEPTH) return -1;
        depth = max_int(depth, all->depths[arg->id]);
    }
    return depth + 1;
}

static bool can_copy(const struct kernel *kernel, const struct feed *feed) {
    const struct node *load = feed->load;
    return target_has(kernel->target, HAS_ASYNC_COPY) && feed->operand == load &&
           window_vector_bits(kernel, load) == full_vector_bits(load->type.elem) &&
           ir_equals(access_value(kernel, load, 0), 0);
}

static void make_pipelines(const struct pipelines *all, struct pipeline *pipeline) {
    struct kernel *kernel = all->kernel;
    struct feed *feeds = pipeline->feeds.items, *end = feeds + pipeline->feeds.count;
    int copied = 0;
    for (const struct feed *feed = feeds; feed < end; feed++)
        if (can_copy(kernel, feed)) copied += tile_bytes(kernel, feed->load->type);
    int stages = copied ? choose_stages(kernel, copied, PREFERRED_STAGES) : 1;
    pipeline->stages = stages > 1 ? stages : 0;
    pipeline->riders_apart = spare_shared_bytes(kernel) < 0;

    pipeline->feeds.count = 0;
    for (struct feed *feed = feeds; feed < end; feed++) {
        feed->rides = !pipeline->stages || !can_copy(kernel, feed);
        if (feed->rides && kernel->lenient) continue; /* registers are short already */
        int fast = feed->operand->op == OP_RESHAPE ? 1 : window_fast_axis(kernel, feed->load);
        int slots = feed->rides ? 1 : stages;
        feed->array =
            add_tile_array(kernel, feed->operand->type, fast < 0 ? 1 : fast, slots, slots > 1);
        pipeline->feeds_warpgroups |= find_consumers(all->uses, feed->operand).some_warpgroups;
        if (feed->rides)
            ir_note(kernel, feed->load, "is read one step ahead, through registers");
        else
            ir_note(kernel, feed->load, "is pipelined by asynchronous copies, in %d stages",
                    stages);
        feeds[pipeline->feeds.count++] = *feed;
    }
}

static void plan_loop(struct node *loop, void *data) {
    struct pipelines *all = data;
    struct arena *arena = &all->kernel->job->scratch;
    uint64_t step;
    if (loop->op != OP_FOR || !ir_is_constant(loop->args[2], &step) || step > MAX_STEP) return;

    struct pipeline *pipeline = NEW(arena, struct pipeline);
    pipeline->loop = loop;
    EACH_NODE(node, loop->control->blocks[0]) {
        all->depths[node->id] = depth_from_counter(all, node);
        if (!pipeline->product && is_warpgroup_product(node)) pipeline->product = batch_end(node);
        struct node *load = node->op == OP_CAST || node->op == OP_RESHAPE ? node->args[0] : node;
        if (load->op != OP_LOAD || load->block != node->block || all->depths[node->id] < 0)
            continue;
        if (load->type.rank && find_consumers(all->uses, node).only_products &&
            (load == node || all->uses[load->id].users.count == 1))
            LIST_PUSH(arena, pipeline->feeds, (struct feed){load, .operand = node});
        else if (load == node && !load->type.bits[max_int(load->type.rank - 1, 0)])
            LIST_PUSH(arena, pipeline->factors, (struct feed){load, .operand = node});
    }
    if (!pipeline->product || all->kernel->lenient) pipeline->factors.count = 0;
    if (pipeline->feeds.count) make_pipelines(all, pipeline);
    if (pipeline->feeds.count || pipeline->factors.count) all->for_loops[loop->id] = pipeline;
}

/* ---- Other iterations' values ---- */

static struct node *replay(struct rewriter *r, const struct node *loop, struct node *old,
                           struct node *counter);

static struct node **replay_args(struct rewriter *r, const struct node *loop,
                                 const struct node *old, struct node *counter) {
    struct node **args = NEW_ARRAY(&r->b.kernel->job->scratch, struct node *, old->arg_count);
    for (int i = 0; i < old->arg_count; i++) args[i] = replay(r, loop, old->args[i], counter);
    return args;
}

/* The value that a node of the loop's body has when the counter is `counter`. */
static struct node *replay(struct rewriter *r, const struct node *loop, struct node *old,
                           struct node *counter) {
    const struct block *body = loop->control->blocks[0];
    if (old == body->args[0]) return counter;
    if (old->block != body) return rewritten(r, old);
    struct replay *known = &((struct pipelines *)r->data)->replays[old->id];
    if (known->counter != counter || (known->value->block && !known->value->block->open)) {
        struct node **args = replay_args(r, loop, old, counter);
        *known = (struct replay){counter,
                                 ir_node(&r->b, old->op, old->type, old->at, old->arg_count, args)};
    }
    return known->value;
}

static struct node *counter_ahead(struct rewriter *r, const struct node *loop, struct node *counter,
                                  int iterations) {
    return ir_binary(&r->b, OP_ADD, counter,
                     ir_binary_imm(&r->b, OP_MUL, loop->args[2], iterations));
}

/* Starts the copies for the iteration that many after `counter`, if there is one. */
static void start_copies(struct rewriter *r, const struct pipeline *pipeline, struct node *counter,
                         int iterations, struct node *slot) {
    struct builder *b = &r->b;
    const struct node *loop = pipeline->loop;
    struct node *high = rewritten(r, loop->args[1]);
    struct node *ahead = counter_ahead(r, loop, counter, iterations);
    struct node *did_not_wrap = ir_binary(b, OP_LE, counter, ahead);
    ir_begin_if(b, ir_binary(b, OP_AND, ir_binary(b, OP_LT, ahead, high), did_not_wrap));
    for (int i = 0; i < pipeline->feeds.count; i++) {
        const struct feed *feed = &pipeline->feeds.items[i];
        if (feed->rides) continue;
        struct node **args = replay_args(r, loop, feed->load, ahead);
        struct attrs at = feed->load->at;
        at.array = (int16_t)feed->array;
        args[feed->load->arg_count - 1] = slot_offset(b, feed->array, slot);
        b->place = feed->load->place;
        ir_effect(b, OP_FETCH, at, feed->load->arg_count, args);
    }
    ir_end(b, NO_ARGS);
    ir_effect(b, OP_COPY_COMMIT, NO_ATTRS, NO_ARGS);
}

/* ---- The new loop ---- */

static struct feed *feed_of(const struct pipeline *pipeline, const struct node *operand) {
    for (int i = 0; i < pipeline->feeds.count; i++)
        if (pipeline->feeds.items[i].operand == operand) return &pipeline->feeds.items[i];
    return NULL;
}

static bool waits_ahead(const struct pipeline *pipeline) {
    return pipeline->product && pipeline->stages > 2;
}

/* Until only so many of this thread's batches are running. */
static void await_copies(struct builder *b, const struct pipeline *pipeline, int running) {
    ir_effect(b, OP_COPY_WAIT, (struct attrs){.imm = (uint64_t)running}, NO_ARGS);
    if (pipeline->feeds_warpgroups) ir_effect(b, OP_ASYNC_FENCE, NO_ATTRS, NO_ARGS);
}

/* Returns the slot that this iteration reads. `last` is a variable with the one before it. */
static struct node *turn_pipelines(struct builder *b, const struct pipeline *pipeline,
                                   struct node *last, struct node **freed) {
    *freed = ir_get(b, last);
    struct node *slot = next_slot(b, *freed, pipeline->stages);
    ir_set(b, last, slot);
    if (!waits_ahead(pipeline)) await_copies(b, pipeline, pipeline->stages - 2);
    workers_barrier(b);
    return slot;
}

static void unload_riders(struct rewriter *r, const struct pipeline *pipeline, struct feed *first,
                          struct node *counter) {
    struct builder *b = &r->b;
    const struct node *loop = pipeline->loop;
    struct feed *end =
        pipeline->riders_apart ? first + 1 : pipeline->feeds.items + pipeline->feeds.count;
    for (const struct feed *feed = first; feed < end; feed++) {
        if (!feed->rides) continue;
        struct attrs at = {.array = (int16_t)feed->array};
        struct type type = feed->operand->type;
        struct node *tile = ir_reshape(b, ir_cast(b, type.elem, feed->carried), type);
        rewrite_as(r, feed->operand, ir_node(b, OP_STAGE, tile->type, at, ARGS(tile)));
    }
    if (pipeline->feeds_warpgroups) ir_effect(b, OP_ASYNC_FENCE, NO_ATTRS, NO_ARGS);
    workers_barrier(b);
    for (struct feed *feed = first; feed < end; feed++)
        if (feed->rides)
            feed->carried = replay(r, loop, feed->load, counter_ahead(r, loop, counter, 1));
}

static void build_body(struct rewriter *r, const struct pipeline *pipeline, struct node *last) {
    struct builder *b = &r->b;
    const struct block *body = pipeline->loop->control->blocks[0];
    struct node *counter = b->block->args[0], *freed = NULL;
    struct node *slot = pipeline->stages ? turn_pipelines(b, pipeline, last, &freed) : NULL;
    if (freed && !pipeline->product)
        start_copies(r, pipeline, counter, pipeline->stages - 1, freed);
    for (int i = 0; i < pipeline->factors.count; i++) {
        struct feed *factor = &pipeline->factors.items[i];
        rewrite_as(r, factor->load, factor->carried);
        factor->carried =
            replay(r, pipeline->loop, factor->load, counter_ahead(r, pipeline->loop, counter, 1));
    }
    for (struct node *node = body->first; node->next; node = node->next) {
        struct feed *feed = feed_of(pipeline, node);
        b->place = node->place;
        if (!feed) {
            if (!rewritten(r, node) && !r->rule(r, node)) rewrite_copy(r, node);
        } else if (!feed->rides) {
            struct attrs at = {.array = (int16_t)feed->array};
            rewrite_as(
                r, node,
                ir_node(b, OP_SLOT, node->type, at, ARGS(slot_offset(b, feed->array, slot))));
        } else if (!rewritten(r, node)) {
            unload_riders(r, pipeline, feed, counter);
        }
        if (!freed || node != pipeline->product) continue;
        if (waits_ahead(pipeline)) await_copies(b, pipeline, pipeline->stages - 3);
        start_copies(r, pipeline, counter, pipeline->stages - 1, freed);
    }
}

static bool pipeline_loop(struct rewriter *r, struct node *loop) {
    struct builder *b = &r->b;
    struct arena *arena = &b->kernel->job->scratch;
    const struct pipeline *pipeline = ((struct pipelines *)r->data)->for_loops[loop->id];
    if (!pipeline) return false;
    const struct block *body = loop->control->blocks[0];
    LIST(struct feed *) riders = {0};
    for (int i = 0; i < pipeline->feeds.count; i++)
        if (pipeline->feeds.items[i].rides) LIST_PUSH(arena, riders, &pipeline->feeds.items[i]);
    for (int i = 0; i < pipeline->factors.count; i++)
        LIST_PUSH(arena, riders, &pipeline->factors.items[i]);
    struct node **args = rewritten_args(r, loop, riders.count);
    int own = loop->control->result_count, count = own + riders.count;

    for (int slot = 0; slot < pipeline->stages - 1; slot++)
        start_copies(r, pipeline, args[0], slot, ir_i32(b, slot));
    if (waits_ahead(pipeline)) await_copies(b, pipeline, pipeline->stages - 2);
    struct node *last = ir_variable(b, ir_i32(b, pipeline->stages - 1));
    for (int i = 0; i < riders.count; i++)
        args[3 + own + i] = replay(r, loop, riders.items[i]->load, args[0]);

    ir_begin_for(b, args[0], args[1], args[2], count, args + 3);
    for (int i = 0; i < body->arg_count; i++) rewrite_as(r, body->args[i], b->block->args[i]);
    for (int i = 0; i < riders.count; i++) riders.items[i]->carried = b->block->args[1 + own + i];
    build_body(r, pipeline, last);

    struct node **yields = rewritten_args(r, body->last, riders.count);
    for (int i = 0; i < riders.count; i++) yields[own + i] = riders.items[i]->carried;
    struct node **results = ir_end(b, count, yields);
    for (int i = 0; i < loop->control->result_count; i++)
        rewrite_as(r, loop->control->results[i], results[i]);
    if (pipeline->stages && ir_loop_depth(loop)) workers_barrier(b); /* before it fills again */
    return true;
}

void pass_pipeline(struct kernel *kernel) {
    if (kernel->options.stages == 1) return;
    struct pipelines all = {kernel, ir_find_uses(kernel), NODE_TABLE(kernel, int),
                            NODE_TABLE(kernel, struct pipeline *),
                            NODE_TABLE(kernel, struct replay)};
    ir_walk(kernel->body, plan_loop, &all);
    ir_rewrite(kernel, pipeline_loop, &all);
    pass_prune(kernel);
}
