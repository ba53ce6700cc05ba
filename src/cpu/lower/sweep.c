/* The loops of a sweep, and the versions of its innermost one. */
#include "cpu/lower/lower.h"

enum {
    SHORT_ROW = 4,   /* in vectors */
    SHORT_BODY = 80, /* nodes, that are worth unrolling */
};

int choose_lane_axis(const struct lowering *l, struct type shape, int grain) {
    if (grain >= 0 && type_extent(shape, grain) >= l->lanes) return grain;
    int axis = shape.rank - 1;
    while (axis >= 0 && type_extent(shape, axis) < l->lanes) axis--;
    return axis;
}

void sweep_begin(struct sweep *s, struct lowering *l, struct type shape, int lane_axis,
                 int second) {
    *s = (struct sweep){l, l->b, ++l->sites, shape, .lane_axis = lane_axis, .part = EDGE};
    for (int axis = 0; axis < shape.rank; axis++)
        if (shape.bits[axis] && axis != lane_axis && axis != second) s->axes[s->depth++] = axis;
    if (second >= 0) s->axes[s->depth++] = second;
    if (lane_axis >= 0) s->axes[s->depth++] = lane_axis;
    s->short_rows = lane_axis >= 0 && type_extent(shape, lane_axis) <= SHORT_ROW * l->lanes;
    l->b->ceiling = l->b->block;
    l->epoch++;
}

/* A short row is unrolled, and has no end to stop at. */
bool sweep_clip(struct sweep *s, int axis, struct bound bound) {
    if (!bound.limit || !s->shape.bits[axis] || (axis == s->lane_axis && s->short_rows))
        return false;
    s->ends[axis] = count_within(s->l, bound, type_extent(s->shape, axis));
    return true;
}

static struct node *end_of(const struct sweep *s, int axis) {
    return s->ends[axis] ? s->ends[axis] : size_of(s->b, type_extent(s->shape, axis));
}

void sweep_move(struct sweep *s, int open) {
    for (; s->open < open; s->open++) {
        int axis = s->axes[s->open];
        s->counters[axis] = begin_count(s->b, size_of(s->b, 0), end_of(s, axis),
                                        axis == s->lane_axis ? s->l->lanes : 1);
    }
    while (s->open > open) {
        s->counters[s->axes[--s->open]] = NULL;
        ir_end(s->b, NO_ARGS);
    }
    s->l->epoch++;
}

void sweep_end(struct sweep *s) {
    sweep_move(s, 0);
    s->b->ceiling = NULL;
}

bool sweep_is_steady(const struct sweep *s, const struct node *node) {
    for (const struct block *in = s->b->block; in != s->b->ceiling; in = in->owner->block)
        if (node->block == in) return false;
    return true;
}

/* ---- Guards ---- */

struct node *spans(struct builder *b, struct node *start, struct node *count, struct node *limit) {
    return ir_binary(b, OP_AND, ir_binary(b, OP_LT, start, limit),
                     ir_binary(b, OP_LE, count, ir_binary(b, OP_SUB, limit, start)));
}

struct node *limit_if_inside(struct builder *b, const struct places *others, struct node *limit) {
    struct block *ceiling = b->ceiling;
    struct node *inside = ir_bool(b, true);
    b->ceiling = NULL;
    for (int i = 0; i < others->count; i++)
        inside =
            ir_binary(b, OP_AND, inside, ir_binary(b, OP_LT, others->places[i], others->limits[i]));
    limit = ir_select(b, inside, limit, size_of(b, 0));
    b->ceiling = ceiling;
    return limit;
}

/* How much of the row needs no guards, in whole vectors. */
static struct node *interior_of(struct sweep *s) {
    struct builder *b = s->b;
    struct block *ceiling = b->ceiling;
    struct node *count = size_of(b, type_extent(s->shape, s->lane_axis));
    b->ceiling = NULL;
    for (const struct row_guard *it = s->guards.items; it < s->guards.items + s->guards.count;
         it++) {
        struct node *limit = limit_if_inside(b, &it->others, it->limit);
        struct node *room = ir_binary(b, OP_SUB, limit, ir_binary(b, OP_MIN, it->start, limit));
        count = it->span
                    ? ir_select(b, ir_binary_imm(b, OP_LT, room, it->span), size_of(b, 0), count)
                    : ir_binary(b, OP_MIN, count, room);
    }
    count = ir_binary_imm(b, OP_AND, count, -s->l->lanes);
    b->ceiling = ceiling;
    return count;
}

/* ---- The innermost loop ---- */

struct row {
    struct sweep *s;
    sweep_body *body;
    void *data;
};

static void build_body(const struct row *row, struct node *counter) {
    struct sweep *s = row->s;
    s->counters[s->lane_axis] = counter;
    s->runs = 0;
    s->l->epoch++;
    row->body(s, row->data);
    s->counters[s->lane_axis] = NULL;
}

static void build_loop(const struct row *row, struct node *low, struct node *high) {
    build_body(row, begin_count(row->s->b, low, high, row->s->l->lanes));
    ir_end(row->s->b, NO_ARGS);
}

static void build_whole_row(const struct row *row, bool unrolled) {
    struct sweep *s = row->s;
    int extent = type_extent(s->shape, s->lane_axis);
    if (!unrolled) build_loop(row, size_of(s->b, 0), end_of(s, s->lane_axis));
    for (int at = 0; unrolled && at < extent; at += s->l->lanes) build_body(row, size_of(s->b, at));
}

/* Gives the size of the body. */
static int survey(const struct row *row) {
    struct sweep *s = row->s;
    int size = 0;
    s->part = SURVEY;
    build_body(row, begin_count(s->b, size_of(s->b, 0), end_of(s, s->lane_axis), s->l->lanes));
    EACH_NODE(node, s->b->block) size++;
    ir_discard(s->b);
    return size;
}

static void build_guarded_row(const struct row *row) {
    struct sweep *s = row->s;
    struct node *interior = interior_of(s);
    s->part = INTERIOR;
    build_loop(row, size_of(s->b, 0), interior);
    s->part = EDGE;
    build_loop(row, interior, end_of(s, s->lane_axis));
}

static void build_short_row(const struct row *row, bool unrolled) {
    struct sweep *s = row->s;
    struct builder *b = s->b;
    struct node *plain = ir_variable(b, s->whole);
    begin_branch(b, ir_unary(b, OP_NOT, s->whole), UNLIKELY);
    ir_set(b, plain, ir_binary_imm(b, OP_EQ, interior_of(s), type_extent(s->shape, s->lane_axis)));
    ir_end(b, NO_ARGS);

    begin_branch(b, ir_get(b, plain), LIKELY);
    s->part = INTERIOR;
    build_whole_row(row, unrolled);
    ir_else(b, NO_ARGS);
    build_guarded_row(row);
    ir_end(b, NO_ARGS);
}

void sweep_innermost(struct sweep *s, sweep_body *body, void *data) {
    struct row row = {s, body, data};
    int outer = max_int(s->depth - 1, 0);
    sweep_move(s, s->lane_axis < 0 ? s->depth : outer);
    if (s->lane_axis < 0) {
        body(s, data);
        sweep_move(s, outer);
        return;
    }

    bool unrolled = survey(&row) <= SHORT_BODY && s->short_rows;
    for (int i = 0; i < s->row_prefetches.count; i++) prefetch(s->b, s->row_prefetches.items[i], 2);
    if (s->whole) {
        build_short_row(&row, unrolled);
    } else if (s->guards.count) {
        build_guarded_row(&row);
    } else {
        s->part = EDGE;
        build_whole_row(&row, unrolled && !s->guarded);
    }
    s->l->epoch++;
}
