/* Decides which tiles are stored, and finds when each value is last read. A tile is fused unless it
 * has to be stored, or that would repeat more than a little work. */
#include "cpu/schedule/schedule.h"

enum {
    CHEAP = 4, /* the cost, in vector operations, that may be repeated */
    DEAR = CHEAP + 1,
    MAX_JOINED_DEPTH = 4,
    SLOW_WORK = 10,
    MAX_WORK = 1 << 10,
    MAX_FUSED_DEPTH = 200, /* bounds the emitter's recursion */
};

/* What the readers of a node ask of it. */
struct demand {
    int cost;      /* of computing it where it is read; at most DEAR */
    int sweep;     /* the time of the step, or of the rearrangement, that it is read through */
    bool repeated; /* an element is needed more than once */
    int depth;     /* the longest chain of fused nodes above it */
    bool by_rows;  /* a store writes it along its dense axis */
    bool has_runs; /* an OP_DOT_RUNS is fused into it */
    bool by_runs;  /* it is read beside one, in a loop that has no room for a load's guards */
    bool packed;
    int packed_until;
};

struct fusion {
    struct schedule *sched;
    struct demand *demands;
    int time;
};

static bool rearranges(const struct node *node) {
    return node->op == OP_BROADCAST || node->op == OP_RESHAPE || node->op == OP_TRANSPOSE ||
           node->op == OP_SLICE;
}

/* A load that a store may overtake has to happen at its own place. */
static bool can_fuse(const struct kernel *kernel, const struct node *node) {
    if (node->op == OP_LOAD) return tensor_is_constant(access_tensor(kernel, node));
    return op_is(node->op, EACH) || rearranges(node) || node->op == OP_IOTA ||
           node->op == OP_CONCAT || node->op == OP_PACK || node->op == OP_DOT_RUNS ||
           node->op == OP_PICK || node->op == OP_DECODED;
}

/* Whether each element of the node comes from the operands' elements in the same place. */
static bool keeps_order(const struct node *node) {
    return !rearranges(node) && node->op != OP_CONCAT && node->op != OP_REDUCE &&
           node->op != OP_PACK && node->op != OP_DOT_RUNS && node->op != OP_DECODED;
}

int cpu_unit_axis(const struct kernel *kernel, const struct node *access) {
    int unit = access_tensor(kernel, access)->facts.unit_axis;
    int axis = unit < 0 ? -1 : access->at.along[unit];
    return axis >= 0 && access_type(kernel, access).bits[axis] ? axis : -1;
}

/* ---- Forwards: times and costs ---- */

static bool is_slow(enum op op) {
    return op == OP_DIV || op == OP_REM || op == OP_SQRT || op == OP_RSQRT || op == OP_EXP2;
}

static bool is_free(const struct node *node) { return rearranges(node) || node->op == OP_BITCAST; }

static int cost_of(const struct fusion *f, const struct node *node) {
    if (!node->type.rank || !can_fuse(f->sched->kernel, node)) return 0;
    int cost = !is_free(node);
    if (node->op == OP_LOAD) cost = cpu_unit_axis(f->sched->kernel, node) < 0 ? DEAR : 2;
    if (is_slow(node->op) || node->op == OP_PACK || node->op == OP_DOT_RUNS) cost = DEAR;
    if (node->op == OP_DECODED) return 0; /* it will be stored */
    for (int i = 0; i < node->arg_count; i++) cost += f->demands[node->args[i]->id].cost;

    /* What is dear and broadcast will be stored. */
    return node->op == OP_BROADCAST && cost > CHEAP ? 0 : min_int(cost, DEAR);
}

/* Each operand that a control operation or a yield hands on is moved in a step of its own. */
static void take_time(struct fusion *f, const struct node *node) {
    value_of(f->sched, node)->time = f->time;
    f->time += NODE_TIME + (node->control || node->op == OP_YIELD ? STEP * node->arg_count : 0);
}

static void number(struct fusion *f, const struct block *block) {
    for (int i = 0; i < block->arg_count; i++) take_time(f, block->args[i]);
    EACH_NODE(node, block) {
        take_time(f, node);
        f->demands[node->id].cost = cost_of(f, node);
        f->demands[node->id].has_runs = node->op == OP_DOT_RUNS;
        for (int i = 0; i < node->arg_count; i++) {
            value_of(f->sched, node->args[i])->reads++;
            f->demands[node->id].has_runs |=
                can_fuse(f->sched->kernel, node) && f->demands[node->args[i]->id].has_runs;
        }
        const struct control *control = node->control;
        if (!control) continue;
        for (int i = 0; i < control->block_count; i++) number(f, control->blocks[i]);
        value_of(f->sched, node)->end = f->time + 1;
        f->time += STEP;
        for (int i = 0; i < control->result_count; i++) take_time(f, control->results[i]);
    }
}

/* ---- Backwards: demands ---- */

/* The outermost loop in which the block stands and the node does not, or NULL. */
static const struct node *loop_between(const struct node *node, const struct block *block) {
    const struct node *loop = NULL;
    for (; block != node->block; block = block->owner->block)
        if (block->owner->op != OP_IF) loop = block->owner;
    return loop;
}

static void note_read(struct fusion *f, const struct node *node, const struct block *from,
                      int free_at, struct demand reader) {
    if (!node->type.rank) return;
    struct value *value = value_of(f->sched, node);
    struct demand *demand = &f->demands[node->id];
    const struct node *loop = loop_between(node, from);
    if (loop) free_at = max_int(free_at, value_of(f->sched, loop)->end);
    value->free_at = max_int(value->free_at, free_at);
    demand->repeated |= loop || reader.repeated || (demand->sweep && demand->sweep != reader.sweep);
    demand->sweep = reader.sweep;
    demand->by_rows |= reader.by_rows;
    demand->by_runs |= reader.by_runs || demand->has_runs;
    demand->depth = max_int(demand->depth, reader.depth + 1);
}

/* The step at this time reads the node; in the order of its own elements, or not. */
static void read_at(struct fusion *f, const struct node *node, const struct block *from, int time,
                    bool in_order) {
    note_read(f, node, from, time + !in_order, (struct demand){.sweep = time});
}

static void read_by_product(struct fusion *f, const struct node *dot, int time) {
    const struct node *left = dot->args[0], *right = dot->args[1];
    value_of(f->sched, left)->stored = true;
    read_at(f, left, dot->block, time, false);
    read_at(f, dot->args[2], dot->block, time, true);

    struct demand *demand = &f->demands[right->id];
    const struct node *loop = loop_between(right, dot->block);
    demand->packed = true;
    demand->packed_until =
        max_int(demand->packed_until, loop ? value_of(f->sched, loop)->end : time);
}

static void read_by_fused(struct fusion *f, const struct node *node) {
    const struct value *value = value_of(f->sched, node);
    struct demand reader = f->demands[node->id];
    bool in_order = node->op == OP_RESHAPE || keeps_order(node);
    if (!in_order) reader.sweep = value->time;
    reader.repeated |= node->op == OP_BROADCAST;
    reader.by_rows &= op_is(node->op, EACH);
    for (int i = 0; i < node->arg_count; i++)
        note_read(f, node->args[i], node->block, value->free_at | !in_order, reader);
}

/* Lanes that go across the grain are loaded one by one. A buffer is filled along it, and turned. */
static bool is_crossed(const struct schedule *sched, const struct node *node) {
    int grain = value_of(sched, node)->grain;
    return (node->op == OP_LOAD || node->op == OP_TRANSPOSE) && grain >= 0 &&
           grain != dense_axis(node->type);
}

static bool stores_rows(const struct kernel *kernel, const struct node *node) {
    if (node->op != OP_STORE) return false;
    int unit = cpu_unit_axis(kernel, node);
    return unit >= 0 && unit == dense_axis(access_type(kernel, node));
}

/* Every reader of the node has been seen. */
static void decide(struct fusion *f, const struct node *node) {
    if (!node->type.rank) return;
    struct value *value = value_of(f->sched, node);
    struct demand *demand = &f->demands[node->id];
    value->stored |= node->op == OP_DECODED && demand->sweep;
    if (demand->packed) {
        int time = value->time + PACK_TIME;
        struct blocking blocking = cpu_blocking(f->sched->kernel->target, node->type);
        value->panels = cpu_new_buffer(f->sched, node->type, time, demand->packed_until);
        value->panels->panel_width = blocking.lanes * blocking.vectors;
        read_at(f, node, node->block, time, true);
    }
    value->stored |= !can_fuse(f->sched->kernel, node) || demand->depth > MAX_FUSED_DEPTH ||
                     (demand->repeated && demand->cost > CHEAP && !rearranges(node)) ||
                     (demand->by_rows && is_crossed(f->sched, node)) ||
                     (demand->by_runs && node->op == OP_LOAD);
    if (!value->stored) return;

    /* It is computed once, by a step of its own. */
    *demand = (struct demand){.sweep = value->time};
}

static void read_operands(struct fusion *f, const struct node *node) {
    const struct value *value = value_of(f->sched, node);
    if (node->op == OP_DOT) {
        read_by_product(f, node, value->time);
    } else if (node->op == OP_TAKE) {
        for (int i = 0; i < node->arg_count; i++) {
            value_of(f->sched, node->args[i])->stored = true;
            read_at(f, node->args[i], node->block, value->time, false);
        }
    } else if (node->op == OP_TEST) {
        /* Here the loop's results are taken. */
        for (int i = 0; i < node->block->arg_count; i++)
            read_at(f, node->block->args[i], node->block, value->time, false);
    } else if (node->op == OP_DECODED) {
        /* What lies between it and its rows is made in its own sweep, whoever else reads that. */
        for (int i = 1; i < node->arg_count; i++)
            read_at(f, node->args[i], node->block, value->time + PACK_TIME, false);
    } else if (node->type.rank && !value->stored) {
        if (value->free_at) read_by_fused(f, node);
    } else {
        bool moves = node->control || node->op == OP_YIELD;
        bool in_order = keeps_order(node);
        struct demand reader = {.repeated = node->op == OP_BROADCAST,
                                .by_rows = stores_rows(f->sched->kernel, node)};
        for (int i = 0; i < node->arg_count; i++) {
            reader.sweep = value->time + (moves ? STEP * i : 0);
            note_read(f, node->args[i], node->block, reader.sweep + !in_order, reader);
        }
    }
}

static void gather_demands(struct fusion *f, const struct block *block) {
    for (const struct node *node = block->last; node; node = node->prev) {
        const struct control *control = node->control;
        if (control) {
            for (int i = 0; i < control->result_count; i++) decide(f, control->results[i]);
            for (int i = 0; i < control->block_count; i++) gather_demands(f, control->blocks[i]);
        }
        decide(f, node);
        read_operands(f, node);
    }
    for (int i = 0; i < block->arg_count; i++) decide(f, block->args[i]);
}

/* ---- Forwards: grains ---- */

int cpu_grain(const struct schedule *sched, const struct node *node) {
    const struct value *value = value_of(sched, node);
    return node->type.rank && !value->stored ? value->grain : dense_axis(node->type);
}

static void find_grain(struct node *node, void *data) {
    const struct schedule *sched = data;
    int grain = node->op == OP_LOAD ? cpu_unit_axis(sched->kernel, node) : -1;
    if (node->type.rank && node->op != OP_BROADCAST && node->op != OP_DOT)
        for (int i = 0; i < node->arg_count && grain < 0; i++)
            grain = cpu_grain(sched, node->args[i]);

    if (node->op == OP_DECODED || node->op == OP_DOT_RUNS)
        grain = dense_axis(node->type);
    else if (grain >= 0 && node->op == OP_RESHAPE)
        grain = reshaped_axis(node->args[0]->type, grain, node->type);
    else if (grain >= 0 && node->op == OP_TRANSPOSE)
        grain = transposed_axis(node->type, grain);
    value_of(sched, node)->grain = grain;
}

/* ---- Last, what each node's sweep has to do ---- */

static void weigh(struct node *node, void *data) {
    const struct schedule *sched = data;
    int work = is_slow(node->op) ? SLOW_WORK : !is_free(node);
    for (int i = 0; i < node->arg_count; i++) work += cpu_work(sched, node->args[i]);
    value_of(sched, node)->work = min_int(work, MAX_WORK);
}

void cpu_fuse(struct schedule *sched) {
    struct fusion f = {sched, NODE_TABLE(sched->kernel, struct demand), .time = STEP};
    number(&f, sched->kernel->body);
    ir_walk(sched->kernel->body, find_grain, sched); /* as if nothing were stored */
    gather_demands(&f, sched->kernel->body);
    ir_walk(sched->kernel->body, find_grain, sched);
    ir_walk(sched->kernel->body, weigh, sched);
}

/* ---- Joining a tile's step to its reduction's, which saves reading it back ---- */

/* Whether the node reads nothing of the tile but the element in its own place. */
static bool keeps_step(const struct schedule *sched, const struct node *node,
                       const struct node *tile, int depth) {
    if (!node->type.rank || value_of(sched, node)->time <= value_of(sched, tile)->time) return true;
    if (node->op == OP_BROADCAST) return keeps_step(sched, node->args[0], tile, depth + 1);
    bool keeps = op_is(node->op, EACH) && depth < MAX_JOINED_DEPTH;
    for (int i = 0; keeps && i < node->arg_count; i++)
        keeps = keeps_step(sched, node->args[i], tile, depth + 1);
    return keeps;
}

static bool touches_buffers(const struct schedule *sched, const struct node *node) {
    if (!can_fuse(sched->kernel, node)) return true;
    if (!node->type.rank) return node->op == OP_RESHAPE;
    return value_of(sched, node)->stored || value_of(sched, node)->panels;
}

static void join(struct node *reduce, void *data) {
    const struct schedule *sched = data;
    if (reduce->op != OP_REDUCE || reduce->at.axis != dense_axis(reduce->args[0]->type)) return;
    struct node *tile = reduce->prev;
    while (tile && !touches_buffers(sched, tile)) tile = tile->prev;
    if (!tile || !op_is(tile->op, EACH) || !same_shape(tile->type, reduce->args[0]->type)) return;

    /* A product's operands have places that change, and may be skipped. */
    struct value *value = value_of(sched, tile), *own = value_of(sched, reduce);
    if (value->panels || value->buffer || own->buffer || value->grain != reduce->at.axis ||
        !keeps_step(sched, reduce->args[0], tile, 0))
        return;
    value->partner = reduce;
    own->partner = tile;
    own->work += value->work;
}

void cpu_join_reductions(struct schedule *sched) { ir_walk(sched->kernel->body, join, sched); }
