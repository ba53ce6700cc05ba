/* Plans the products that stand in loops.
 *
 * One that only adds to a carried tile is deferred: a few iterations' operands wait in rings, and
 * one pass over the accumulator then takes them all, so that K runs deep whatever the tiles' size.
 * And an operand that neighbouring programs would pack alike is kept in panel caches. */
#include "cpu/schedule/schedule.h"
#include "ir/uses.h"

enum {
    DEPTH_BYTES = 1024, /* along K in one pass, so that a panel stays in the first-level cache */
    MAX_BATCH = 16,
    CACHE_BYTES = 4 << 20,
    SMALL_CACHE_BYTES = 256 << 10, /* more go out to memory, which costs a packing or two */
    MAX_CACHE_TILES = 1 << 12,
    MAX_CACHED_OPERANDS = 4,        /* operands in a kernel */
    MAX_TRACED = 512,               /* nodes behind an operand */
    UNSTEADY = 1U << MAX_GRID_AXES, /* beside a bit for each axis of the grid */
};

/* ---- Blocks of registers ---- */

/* Three quarters of the registers accumulate. A power of two is a whole number of such blocks and
 * one or two more that have two thirds of their rows. */
struct blocking cpu_blocking(const struct target *target, struct type result) {
    int rows = type_extent(result, 0), columns = type_extent(result, 1);
    struct blocking blocking = {
        .lanes = min_int(target->vector_bytes / elem_bytes(result.elem), columns),
        .rows = target->vector_registers * 3 / 8,
        .short_rows = min_int(target->vector_registers / 4, rows),
    };
    blocking.vectors = min_int(2, columns / blocking.lanes);
    blocking.short_blocks = (rows - blocking.short_rows) % blocking.rows ? 2 : 1;
    return blocking;
}

/* ---- Panel caches ---- */

struct planner {
    struct schedule *sched;
    const struct uses *uses;
    unsigned *varies; /* by node id: the axes of the grid that it depends on, and UNSTEADY */
    int cached_operands;
};

static bool repeats_its_value(const struct kernel *kernel, const struct node *node) {
    if (node->op == OP_LOAD || node->op == OP_ROWS)
        return tensor_is_constant(access_tensor(kernel, node));
    return op_is(node->op, PURE) && node->op != OP_BLOCK_ARG && node->op != OP_RESULT;
}

static unsigned varies_with(const struct planner *p, const struct node *node) {
    return repeats_its_value(p->sched->kernel, node) ? p->varies[node->id] : UNSTEADY;
}

static void find_variation(struct node *node, void *data) {
    struct planner *p = data;
    unsigned varies = node->op == OP_PROGRAM ? 1U << node->at.axis : 0;
    for (int i = 0; i < node->arg_count; i++) varies |= varies_with(p, node->args[i]);
    p->varies[node->id] = varies;
}

struct trace {
    const struct node *loop;
    struct panel_caches *caches;
    unsigned varies;
    int count;
    const struct node *seen[MAX_TRACED];
};

/* Finds the scalars from before the loop that, with its counter, decide the node's value. */
static void trace_keys(struct planner *p, struct trace *trace, struct node *node) {
    const struct block *body = trace->loop->control->blocks[0];
    if (!node->block || node == body->args[0] || trace->varies & UNSTEADY) return;
    for (int i = 0; i < trace->count; i++)
        if (trace->seen[i] == node) return;
    if (trace->count == MAX_TRACED || !repeats_its_value(p->sched->kernel, node)) {
        trace->varies |= UNSTEADY;
        return;
    }
    trace->seen[trace->count++] = node;
    bool in_sight = node->op == OP_PROGRAM || !ir_is_inside(node, body);
    if (in_sight && !node->type.rank && !elem_is_float(node->type.elem)) {
        trace->varies |= varies_with(p, node);
        LIST_PUSH(p->sched->arena, trace->caches->keys, node);
        return;
    }
    for (int i = 0; i < node->arg_count; i++) trace_keys(p, trace, node->args[i]);
}

static bool is_in_loop(const struct node *node) {
    const struct node *owner = node->block->owner;
    return owner && (owner->op != OP_IF || is_in_loop(owner));
}

static struct panel_caches *plan_panel_caches(struct planner *p, const struct node *loop,
                                              struct node *operand) {
    struct panel_caches *caches = NEW(p->sched->arena, struct panel_caches);
    struct trace trace = {.loop = loop, .caches = caches};
    trace_keys(p, &trace, operand);
    trace_keys(p, &trace, loop->args[0]);
    trace_keys(p, &trace, loop->args[2]);
    caches->capacity = min_int(CACHE_BYTES / type_bytes(operand->type), MAX_CACHE_TILES);
    caches->cached = min_int(SMALL_CACHE_BYTES / type_bytes(operand->type), caches->capacity);
    if (trace.varies & UNSTEADY || caches->keys.count > MAX_KEYS || !caches->capacity ||
        p->cached_operands == MAX_CACHED_OPERANDS)
        return NULL;

    int last = p->sched->kernel->plan->grid_axes - 1;
    caches->count = 1;
    if (is_in_loop(loop)) {
        caches->axis = -1;
    } else if (last >= 0 && !(trace.varies >> last & 1)) {
        caches->axis = last;
    } else if (last >= 1 && !(trace.varies >> (last - 1) & 1)) {
        caches->axis = last - 1;
        caches->count = GROUP_COLUMNS;
        p->sched->grouped = true;
    } else {
        return NULL;
    }
    p->cached_operands++;
    return caches;
}

/* ---- Rings ---- */

/* The buffers of carried tiles and of results belong to their control operation. */
static bool can_take_turns(const struct node *left) {
    return left->op != OP_BLOCK_ARG && left->op != OP_RESULT;
}

static void make_ring(struct planner *p, const struct node *dot, int side) {
    const struct node *loop = dot->block->owner;
    struct node *operand = dot->args[side];
    if (operand->block != dot->block || (side == 0 && !can_take_turns(operand))) return;
    struct value *value = value_of(p->sched, operand), *owner = value_of(p->sched, loop);
    if (side == 1 ? value->panels->loop != NULL : value->buffer != NULL) return;

    /* A product cannot be skipped when its result is found in a panel cache: it may have rings too.
     */
    struct panel_caches *caches =
        side == 0 && operand->op == OP_DOT ? NULL : plan_panel_caches(p, loop, operand);
    if (!caches && !cpu_is_deferred(p->sched, dot)) return;
    if (side == 0) value->buffer = cpu_new_buffer(p->sched, operand->type, 0, 0);
    struct buffer *buffer = side == 0 ? value->buffer : value->panels;
    buffer->loop = loop;
    buffer->caches = caches;
    buffer->from = caches ? 0 : owner->time;
    buffer->until = buffer->free_at = caches ? INT32_MAX : owner->end;
    LIST_PUSH(p->sched->arena, owner->rings, buffer);
}

/* ---- Deferring ---- */

bool cpu_is_deferred(const struct schedule *sched, const struct node *dot) {
    if (!dot->block->owner) return false;
    const struct value *owner = value_of(sched, dot->block->owner);
    for (int i = 0; i < owner->deferred.count; i++)
        if (owner->deferred.items[i] == dot) return true;
    return false;
}

static int batch_of(const struct node *dot) {
    struct type left = dot->args[0]->type;
    return min_int(DEPTH_BYTES / (type_extent(left, 1) * elem_bytes(left.elem)), MAX_BATCH);
}

static bool can_wait(const struct planner *p, const struct node *node, const struct block *body) {
    if (node->op != OP_DOT || node->block != body || p->uses[node->id].users.count != 1)
        return false;
    return batch_of(node) > 1 && (node->args[0]->block != body || can_take_turns(node->args[0]));
}

/* Nothing sees a carried tile whose next value is itself with products added, and only that. */
static void defer_products(struct planner *p, const struct node *loop, int carried) {
    const struct block *body = loop->control->blocks[0];
    const struct node *start = loop_next(loop, carried);
    while (can_wait(p, start, body)) start = start->args[2];
    if (start != loop_carried(loop, carried) || p->uses[start->id].users.count != 1) return;

    struct value *owner = value_of(p->sched, loop);
    for (const struct node *dot = loop_next(loop, carried); dot != start; dot = dot->args[2]) {
        owner->batch = owner->deferred.count ? min_int(owner->batch, batch_of(dot)) : batch_of(dot);
        LIST_PUSH(p->sched->arena, owner->deferred, dot);
    }
}

static void plan_loop(struct node *loop, void *data) {
    struct planner *p = data;
    if (loop->op != OP_FOR) return;
    value_of(p->sched, loop)->batch = 1;
    for (int i = 0; i < loop->control->result_count; i++) defer_products(p, loop, i);
    EACH_NODE(node, loop->control->blocks[0])
        for (int side = 0; node->op == OP_DOT && side < 2; side++) make_ring(p, node, side);
}

void cpu_plan_products(struct schedule *sched) {
    struct planner p = {sched, ir_find_uses(sched->kernel), NODE_TABLE(sched->kernel, unsigned), 0};
    ir_walk(sched->kernel->body, find_variation, &p);
    ir_walk(sched->kernel->body, plan_loop, &p);
}
