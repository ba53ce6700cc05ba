/* Loads and stores. Places are unsigned, so one comparison checks both ends of an axis. */
#include "cpu/lower/lower.h"

#include <string.h>

enum {
    TINY_SWEEP = 2, /* in vectors */
    SHORT_ROW_BYTES = 2048,
    PREFETCH_BYTES = 4096,
    MAX_PREFETCH_ROWS = 8,
    STREAMED_ROW_BYTES = 1024, /* a line that is only partly streamed is slow */
    STREAMED_UNIT_BYTES = 16,
    STREAMED_TENSOR_BYTES = 32 << 20, /* which would not stay in the caches */
};

struct access locate(struct sweep *s, const struct node *node, struct view view) {
    const struct kernel *kernel = s->l->kernel;
    struct access a = {s, node, .tensor = access_tensor(kernel, node)};
    a.rank = a.tensor->rank;
    s->guarded = true;
    for (int axis = 0; axis < a.rank; axis++) {
        a.indices[axis] = sweep_value(s, access_index(node, axis), view);
        if (node->at.along[axis] >= 0)
            a.along[axis] = index_on_axis(view, access_type(kernel, node), node->at.along[axis]);
    }
    return a;
}

static struct node *limit_of(const struct access *a, int axis) {
    return scalar_of(a->s->l, access_limit(a->s->l->kernel, a->node, axis));
}

static struct node *pitch_of(const struct access *a, int axis) {
    return tensor_pitch(a->s->b, a->tensor, axis);
}

static struct node *add_axis(const struct access *a, struct node *address, int axis,
                             struct node *place) {
    struct builder *b = a->s->b;
    bool is_unit = a->tensor->facts.unit_axis == axis;
    return plus(b, address,
                is_unit ? times(b, place, elem_bytes(a->tensor->elem))
                        : ir_binary(b, OP_MUL, place, pitch_of(a, axis)));
}

/* Where the first lane is on an axis. */
static struct node *place_on(const struct access *a, int axis, const struct index *along) {
    return first_lane(a->s, as_size(a->s->b, a->indices[axis]), along, 1);
}

struct node *first_address(const struct access *a) {
    struct node *address = tensor_address(a->s->b, a->node->at.tensor);
    for (int axis = 0; axis < a->rank; axis++)
        address = add_axis(a, address, axis, place_on(a, axis, &a->along[axis]));
    return address;
}

/* The axes that are the same in all lanes come first. A sum that passes INT32_MAX stays outside. */
struct node *locate_elements(const struct access *a, struct node **inside) {
    struct builder *b = a->s->b;
    struct node *address = tensor_address(b, a->node->at.tensor);
    *inside = ir_bool(b, true);
    for (int rank = 0; rank < 2; rank++) {
        for (int axis = 0; axis < a->rank; axis++) {
            struct node *place =
                ir_binary(b, OP_ADD, a->indices[axis], each_lane(a->s, &a->along[axis]));
            if (place->type.rank != rank) continue;
            place = ir_cast(b, TILEC_U32, place);
            *inside =
                ir_binary(b, OP_AND, *inside,
                          ir_binary(b, OP_LT, place, ir_cast(b, TILEC_U32, limit_of(a, axis))));
            address = add_axis(a, address, axis, as_size(b, place));
        }
    }
    return address;
}

/* ---- Runs: the lanes are neighbours on one axis of the tensor ---- */

/* That axis, or -1. */
static int run_axis(const struct access *a) {
    int found = -1;
    for (int axis = 0; axis < a->rank; axis++) {
        int step = lane_step(a->s, &a->along[axis]);
        if (a->indices[axis]->type.rank || (step && (step != 1 || found >= 0))) return -1;
        if (step) found = axis;
    }
    return found;
}

struct run {
    const struct access *a;
    int axis;
    struct places others;
    struct node *row, *place; /* the address of the row's place 0; and the first lane's place */
    struct node *start;       /* of the sweep's row, if the place moves with its counter; or NULL */
    bool is_plain;            /* here it needs no guards */
};

/* One more than the highest value of the index. That is less if the rows stop early, and it rises
 * with the upper bits of their counter. */
static struct node *reach_of(const struct sweep *s, struct index index) {
    struct builder *b = s->b;
    int rows = s->axes[max_int(0, s->depth - 2)], bits = s->shape.bits[rows], low = 0;
    int *weights = index.weights + type_shift(s->shape, rows), reach = index.constant + 1;
    while (low < bits && !weights[low]) low++;
    bool rises = s->ends[rows] && low < bits;
    for (int bit = low + 1; bit < bits; bit++) rises &= weights[bit] == 2 * weights[bit - 1];

    int step = rises ? weights[low] : 0;
    if (rises) memset(weights, 0, (size_t)bits * sizeof *weights);
    for (int bit = 0; bit < MAX_TILE_BITS; bit++) reach += index.weights[bit];
    if (!rises) return size_of(b, reach);
    return plus_imm(
        b, times(b, ir_binary_imm(b, OP_SHR, plus_imm(b, s->ends[rows], -1), low), step), reach);
}

struct node *window_is_inside(const struct access *a) {
    struct builder *b = a->s->b;
    struct node *inside = ir_bool(b, true);
    for (int axis = 0; axis < a->rank; axis++) {
        if (!sweep_is_steady(a->s, a->indices[axis])) return ir_bool(b, false);
        inside = ir_binary(b, OP_AND, inside,
                           spans(b, as_size(b, a->indices[axis]), reach_of(a->s, a->along[axis]),
                                 as_size(b, limit_of(a, axis))));
    }
    return inside;
}

/* A row that does not move with the counter may go back and forth, and is inside as a whole or not.
 */
static struct row_guard guard_of(const struct run *run) {
    const struct access *a = run->a;
    const struct sweep *s = a->s;
    struct row_guard guard = {run->others, run->start,
                              .limit = as_size(s->b, limit_of(a, run->axis))};
    if (run->start) return guard;
    struct index index = a->along[run->axis];
    int *weights = index.weights + type_shift(s->shape, s->lane_axis);
    guard.span = 1;
    for (int bit = 0; bit < s->shape.bits[s->lane_axis]; bit++)
        guard.span += weights[bit], weights[bit] = 0;
    guard.start = place_on(a, run->axis, &index);
    return guard;
}

/* Notes what it takes for the run to need no guards, and tells whether that can be. */
static bool survey_run(const struct run *run) {
    struct sweep *s = run->a->s;
    struct builder *b = s->b;
    if (type_count(s->shape) <= TINY_SWEEP * s->l->lanes) return false;
    bool steady_row = run->a->indices[run->axis]->block != b->block;
    for (int i = 0; i < run->others.count; i++)
        steady_row &= run->others.places[i]->block != b->block;
    struct node *whole = s->short_rows ? window_is_inside(run->a) : ir_bool(b, false);
    if (!steady_row && ir_equals(whole, 0)) return false;

    struct row_guard never = {.start = size_of(b, 0), .limit = size_of(b, 0)};
    LIST_PUSH(s->l->arena, s->guards, steady_row ? guard_of(run) : never);
    if (s->short_rows) s->whole = s->whole ? ir_binary(b, OP_AND, s->whole, whole) : whole;
    return true;
}

static struct run begin_run(const struct access *a, int along) {
    struct sweep *s = a->s;
    struct run run = {a, along, .row = tensor_address(s->b, a->node->at.tensor)};
    for (int axis = 0; axis < a->rank; axis++) {
        if (axis == along) continue;
        struct node *place = place_on(a, axis, &a->along[axis]);
        run.others.places[run.others.count] = place;
        run.others.limits[run.others.count++] = as_size(s->b, limit_of(a, axis));
        run.row = add_axis(a, run.row, axis, place);
    }
    struct index index = a->along[along];
    run.place = place_on(a, along, &index);
    if (drop_counter(s, &index)) run.start = place_on(a, along, &index);

    if (s->part == SURVEY) LIST_PUSH(s->l->arena, s->has_interior, survey_run(&run));
    run.is_plain = s->part != EDGE && s->has_interior.items[s->runs++];
    return run;
}

static struct node *address_of(const struct run *run) {
    const struct access *a = run->a;
    if (a->tensor->facts.unit_axis != run->axis)
        return add_axis(a, run->row, run->axis, run->place);
    struct node *origin = add_axis(a, run->row, run->axis, as_size(a->s->b, a->indices[run->axis]));
    return first_lane(a->s, origin, &a->along[run->axis], elem_bytes(a->tensor->elem));
}

static struct node *at_edge(const struct run *run, enum op op, struct type type, struct attrs at,
                            struct node *value) {
    struct builder *b = run->a->s->b;
    struct node *limit = limit_if_inside(b, &run->others, as_size(b, limit_of(run->a, run->axis)));
    return ir_node(b, op, type, at,
                   ARGS(run->row, pitch_of(run->a, run->axis), run->place, limit, value));
}

/* ---- Loads ---- */

/* The axis of the tensor, other than the run's, on which the sweep's rows follow each other. */
static int row_axis(const struct run *run) {
    const struct sweep *s = run->a->s;
    int rows = s->axes[s->depth - 2], top = type_shift(s->shape, rows) + s->shape.bits[rows] - 1;
    for (int axis = 0; axis < run->a->rank; axis++)
        if (axis != run->axis && run->a->along[axis].weights[top]) return axis;
    return -1;
}

/* The processor prefetches along a row, but a short one ends before it has caught on. A row that
 * does not start a line ends in one more. Rows that lie close together are fetched further ahead.
 */
static void prefetch_later_row(const struct run *run) {
    const struct access *a = run->a;
    struct sweep *s = a->s;
    struct builder *b = s->b;
    const struct index *along = &a->along[run->axis];
    int size = elem_bytes(a->tensor->elem),
        lowest = type_shift(s->shape, s->lane_axis) + log2_of((uint64_t)s->l->lanes);
    int spread = type_extent(s->shape, s->lane_axis) > s->l->lanes
                     ? max_int(along->weights[lowest] / s->l->lanes, 1)
                     : 1;
    int bytes = size * spread * type_extent(s->shape, s->lane_axis);
    int axis = s->depth < 2 || bytes > SHORT_ROW_BYTES ? -1 : row_axis(run);
    int rows = min_int(PREFETCH_BYTES / bytes, MAX_PREFETCH_ROWS);
    if (axis < 0 || type_extent(s->shape, s->axes[s->depth - 2]) <= rows) return;

    struct node *ahead =
        ir_binary_imm(b, OP_MAX, times(b, pitch_of(a, axis), rows), PREFETCH_BYTES);
    const struct node *counter = s->counters[s->lane_axis];
    if (along->constant * size % LINE_BYTES == 0 &&
        (counter->op != OP_CONST || counter->at.imm * size * spread % LINE_BYTES == 0))
        prefetch(b, plus(b, address_of(run), ahead), 2);
    if (s->part != SURVEY || !run->start || bytes < LINE_BYTES) return;
    struct node *last =
        plus_imm(b, plus(b, add_axis(a, run->row, run->axis, run->start), ahead), bytes - 1);
    LIST_PUSH(s->l->arena, s->row_prefetches, last);
}

static struct node *read_run(const struct access *a, int axis, struct node *other) {
    struct sweep *s = a->s;
    struct run run = begin_run(a, axis);
    struct type type = lanes_of(s->l, other->type.elem);
    if (!run.is_plain) {
        /* Half of a long row may be padding, which is not worth a call. */
        struct attrs at = {.imm = !s->ends[s->lane_axis], .site = s->site};
        return at_edge(&run, OP_READ_EDGE, type, at, other);
    }
    bool is_unit = a->tensor->facts.unit_axis == axis;
    if (is_unit) prefetch_later_row(&run);
    struct node *address = address_of(&run), *pitch = pitch_of(a, axis);
    struct block *ceiling = s->b->ceiling;
    s->b->ceiling = NULL; /* it must stay behind its guards */
    struct node *read = is_unit ? read_memory(s->l, type, address, s->site)
                                : ir_node(s->b, OP_READ_STRIDED, type,
                                          (struct attrs){.site = s->site}, ARGS(address, pitch));
    s->b->ceiling = ceiling;
    return read;
}

/* In a tensor a bool is a byte. */
static struct node *to_memory(struct builder *b, struct node *x) {
    if (x->type.elem != TILEC_BOOL) return x;
    return ir_cast(b, TILEC_U8, ir_select(b, x, ir_i32(b, 1), ir_i32(b, 0)));
}

struct node *lower_read(struct sweep *s, struct node *load, struct view view) {
    struct builder *b = s->b;
    struct access a = locate(s, load, view);
    struct node *other = to_memory(b, scalar_of(s->l, access_value(s->l->kernel, load, 0))), *read,
                *inside;
    int axis = run_axis(&a);
    if (axis >= 0) {
        read = read_run(&a, axis, other);
    } else {
        struct node *address = locate_elements(&a, &inside);
        read = ir_node(b, OP_GATHER, type_with(address->type, other->type.elem),
                       (struct attrs){.site = s->site},
                       ARGS(address, ir_broadcast(b, inside, address->type), other));
    }
    return load->type.elem == TILEC_BOOL ? ir_binary_imm(b, OP_NE, ir_cast(b, TILEC_I32, read), 0)
                                         : read;
}

/* ---- Stores ---- */

/* Whether the row goes past the caches, which then need not read it first. */
static struct node *streams(const struct run *run) {
    const struct access *a = run->a;
    const struct sweep *s = a->s;
    struct builder *b = s->b;
    int size = elem_bytes(a->tensor->elem);
    if (!run->start || a->tensor->access != TILEC_PARAM_OUT || a->tensor->facts.aliased ||
        size * s->l->lanes < STREAMED_UNIT_BYTES ||
        size * type_extent(s->shape, s->lane_axis) < STREAMED_ROW_BYTES)
        return NULL;
    struct node *bytes = size_of(b, size);
    for (int axis = 0; axis < a->rank; axis++)
        bytes = ir_binary(b, OP_MUL, bytes, as_size(b, scalar_of(s->l, a->tensor->extents[axis])));
    struct node *slack = ir_binary_imm(b, OP_AND, add_axis(a, run->row, run->axis, run->start),
                                       STREAMED_UNIT_BYTES - 1);
    return ir_binary(b, OP_AND, ir_binary(b, OP_LE, size_of(b, STREAMED_TENSOR_BYTES), bytes),
                     ir_binary_imm(b, OP_EQ, slack, 0));
}

static void write_run(const struct access *a, int axis, struct node *value) {
    struct builder *b = a->s->b;
    struct run run = begin_run(a, axis);
    if (!run.is_plain) {
        at_edge(&run, OP_WRITE_EDGE, scalar_type(TILEC_NO_TYPE), NO_ATTRS, value);
        return;
    }
    struct node *address = address_of(&run);
    if (a->tensor->facts.unit_axis != axis) {
        ir_effect(b, OP_WRITE_STRIDED, NO_ATTRS, ARGS(address, pitch_of(a, axis), value));
        return;
    }
    struct node *through = streams(&run);
    if (through) {
        ir_begin_if(b, through);
        ir_effect(b, OP_WRITE_THROUGH, NO_ATTRS, ARGS(address, value));
        ir_else(b, NO_ARGS);
    }
    write_memory(b, address, value);
    if (through) ir_end(b, NO_ARGS);
}

static void write_elements(struct sweep *s, void *data) {
    struct node *store = data, *tile = access_value(s->l->kernel, store, 0), *inside;
    struct builder *b = s->b;
    struct view view = view_of_whole(tile->type);
    struct node *value = to_memory(b, sweep_value(s, tile, view));
    if (s->lane_axis >= 0) value = in_all_lanes(s->l, value);
    prefetch_windows(s, store, view);
    struct access a = locate(s, store, view);
    int axis = run_axis(&a);
    if (axis >= 0) {
        write_run(&a, axis, value);
        return;
    }
    struct node *address = ir_broadcast(b, locate_elements(&a, &inside), value->type);
    ir_effect(b, OP_SCATTER, NO_ATTRS, ARGS(address, ir_broadcast(b, inside, value->type), value));
}

void lower_write(struct lowering *l, struct node *store) {
    const struct node *tile = access_value(l->kernel, store, 0);
    int unit = (int)access_tensor(l->kernel, store)->facts.unit_axis;
    int grain = unit < 0 ? -1 : (int)store->at.along[unit];
    if (grain < 0) grain = cpu_grain(l->sched, tile);

    struct sweep s;
    sweep_begin(&s, l, tile->type, choose_lane_axis(l, tile->type, grain), -1);
    for (int axis = 0; axis < tile->type.rank; axis++)
        sweep_clip(&s, axis, cpu_window_bound(l->kernel, store, axis));
    sweep_innermost(&s, write_elements, store);
    sweep_end(&s);
}
