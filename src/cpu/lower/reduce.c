/* Reductions. Each is a sweep over its operand, with partial results in registers where they fit.
 *
 * A light sweep over long rows is jammed: its body takes several rows at once. They share what is
 * the same for all, and a processor gets more from memory when each has loads of its own. */
#include "cpu/lower/lower.h"

#include <math.h>

enum {
    PARTIALS = 4,  /* that hide the latency of a long row's reduction */
    LONG_ROW = 16, /* in vectors */
    MAX_HELD = 8,  /* vectors of results, in registers */
    MAX_JAMMED_WORK = 8,
    JAMMED_BITS_ALONG = 2,
    JAMMED_BITS_ACROSS = 3,
};

/* Variables, which take in the vectors of a loop by turns. Keeping both extremes of floats costs
 * less than minding NaN in one, and they cross if all was NaN. */
struct partials {
    int count;
    bool extremes;
    struct node *own[MAX_HELD], *opposite[PARTIALS];
};

struct reduction {
    struct sweep s;
    struct node *node, *tile;
    struct node *made; /* a stored tile that the sweep makes too, or NULL */
    enum op op;
    int axis;
    const struct buffer *to;
    struct node *identity;
    int jammed_axis, jammed_bits; /* the highest bits of that axis are left out of the sweep */
    enum { IN_PARTIALS, AT_ONCE, IN_BUFFER } way;
    struct partials partials[1 << JAMMED_BITS_ALONG];
};

/* Of the operand or the result, in one of the jammed rows. */
static struct view view_in_row(const struct reduction *r, struct type type, int row) {
    int parts[MAX_RANK] = {0};
    parts[r->jammed_axis] = row;
    return view_of_part(&r->s, type, parts);
}

/* A partial result with the next element or vector of one of the jammed rows taken in. */
static struct node *take_in(struct reduction *r, struct node *partial, int row) {
    struct view view = view_in_row(r, r->tile->type, row);
    if (r->op == OP_ADD) return sweep_add(&r->s, partial, r->tile, view);
    return ir_binary(r->s.b, r->op, partial, sweep_value(&r->s, r->tile, view));
}

/* ---- Partial results ---- */

static struct partials begin_partials(struct reduction *r, int count) {
    struct lowering *l = r->s.l;
    struct partials p = {count, .extremes = r->op != OP_ADD &&
                                            r->identity->type.elem == TILEC_F32 &&
                                            count <= PARTIALS};
    double worst = r->op == OP_MIN ? INFINITY : -INFINITY;
    for (int i = 0; i < count; i++) {
        p.own[i] = ir_variable(
            l->b, in_all_lanes(l, p.extremes ? ir_real(l->b, TILEC_F32, worst) : r->identity));
        if (p.extremes)
            p.opposite[i] = ir_variable(l->b, in_all_lanes(l, ir_real(l->b, TILEC_F32, -worst)));
    }
    return p;
}

/* They take turns by moving up one place in each iteration, which costs a processor next to nothing
 * and needs no unrolling. */
static void rotate(struct builder *b, int count, struct node *const *variables, struct node *next) {
    for (int i = 0; i < count; i++)
        ir_set(b, variables[i], i + 1 < count ? ir_get(b, variables[i + 1]) : next);
}

static void add_to_partials(struct reduction *r, int row) {
    struct builder *b = r->s.b;
    const struct partials *p = &r->partials[row];
    if (!p->extremes) {
        rotate(b, p->count, p->own, take_in(r, ir_get(b, p->own[0]), row));
        return;
    }
    struct node *x =
        in_all_lanes(r->s.l, sweep_value(&r->s, r->tile, view_in_row(r, r->tile->type, row)));
    for (int side = 0; side < 2; side++) {
        struct node *const *variables = side ? p->opposite : p->own;
        enum op op = (r->op == OP_MIN) == side ? OP_GREATER : OP_LESSER;
        rotate(b, p->count, variables,
               ir_node(b, op, x->type, NO_ATTRS, ARGS(x, ir_get(b, variables[0]))));
    }
}

static struct node *partial_result(struct reduction *r, const struct partials *p, int i) {
    struct builder *b = r->s.b;
    struct node *own = ir_get(b, p->own[i]);
    if (!p->extremes) return own;
    struct node *other = ir_get(b, p->opposite[i]);
    struct node *crossed =
        r->op == OP_MIN ? ir_binary(b, OP_LT, other, own) : ir_binary(b, OP_LT, own, other);
    return ir_select(b, crossed, r->identity, own);
}

/* ---- The sweep ---- */

static void reduce_elements(struct sweep *s, void *data) {
    struct reduction *r = data;
    int rows = 1 << r->jammed_bits;
    if (r->made) {
        struct view view = view_of_whole(r->made->type);
        struct node *value = sweep_compute(s, r->made, view);
        write_buffer(s, value_of(s->l->sched, r->made)->buffer, view, value);
        sweep_remember(s, r->made, view, value);
    }
    for (int row = 0; r->way == IN_PARTIALS && row < rows; row++) add_to_partials(r, row);
    if (r->way != IN_PARTIALS) {
        struct view view = view_in_row(r, r->to->type, 0);
        struct index index = index_in_buffer(view, r->to);
        struct node *total = r->way == AT_ONCE ? r->identity : read_buffer(s, r->to, &index, 0);
        for (int row = 0; row < rows; row++) total = take_in(r, total, row);
        write_buffer(s, r->to, view, total);
    }
    for (int row = 0; row < rows; row++)
        prefetch_windows(s, r->node, view_in_row(r, r->tile->type, row));
}

static struct node *across_lanes(struct lowering *l, enum op op, struct node *x) {
    for (int distance = l->lanes / 2; distance; distance /= 2) {
        int32_t *swapped = NEW_ARRAY(l->arena, int32_t, l->lanes);
        for (int lane = 0; lane < l->lanes; lane++) swapped[lane] = lane ^ distance;
        x = ir_binary(
            l->b, op, x,
            ir_node(l->b, OP_PERMUTE, x->type, (struct attrs){.steps = swapped}, ARGS(x, x)));
    }
    return ir_extract(l->b, x, 0);
}

static void reduce_along_lanes(struct reduction *r) {
    struct sweep *s = &r->s;
    bool is_long = type_extent(s->shape, s->lane_axis) >= LONG_ROW * s->l->lanes;
    int count = !is_long || r->jammed_bits    ? 1
                : r->op == OP_ADD && !r->made ? PARTIALS
                                              : PARTIALS / 2;
    sweep_move(s, s->depth - 1);
    for (int row = 0; row < 1 << r->jammed_bits; row++) r->partials[row] = begin_partials(r, count);
    sweep_innermost(s, reduce_elements, r);
    for (int row = 0; row < 1 << r->jammed_bits; row++) {
        struct node *total = partial_result(r, &r->partials[row], 0);
        for (int i = 1; i < count; i++)
            total = ir_binary(s->b, r->op, total, partial_result(r, &r->partials[row], i));
        write_buffer(s, r->to, view_in_row(r, r->to->type, row), across_lanes(s->l, r->op, total));
    }
}

/* Each lane has a result of its own. The rows are short, and their loop is next to the innermost.
 */
static void reduce_in_registers(struct reduction *r) {
    struct sweep *s = &r->s;
    int count = type_extent(s->shape, s->lane_axis) / s->l->lanes;
    sweep_move(s, s->depth - 2);
    r->partials[0] = begin_partials(r, count);
    sweep_innermost(s, reduce_elements, r);
    sweep_move(s, s->depth - 2);
    for (int i = 0; i < count; i++) {
        s->counters[s->lane_axis] = size_of(s->b, (int64_t)i * s->l->lanes);
        write_buffer(s, r->to, view_in_row(r, r->to->type, 0), partial_result(r, r->partials, i));
    }
}

static void clear_elements(struct sweep *s, void *data) {
    const struct reduction *r = data;
    write_buffer(s, r->to, view_of_whole(r->to->type), r->identity);
}

static void clear_result(struct lowering *l, struct reduction *r) {
    struct sweep s;
    sweep_begin(&s, l, r->to->type, choose_lane_axis(l, r->to->type, -1), -1);
    sweep_innermost(&s, clear_elements, r);
    sweep_end(&s);
}

/* ---- Choosing ---- */

static void choose_jam(const struct lowering *l, struct reduction *r, int lane_axis) {
    struct type shape = r->tile->type;
    if (lane_axis < 0 || type_extent(shape, lane_axis) < LONG_ROW * l->lanes || r->made ||
        cpu_work(l->sched, r->tile) > MAX_JAMMED_WORK)
        return;
    if (lane_axis != r->axis) {
        r->jammed_axis = r->axis;
        if (shape.bits[r->axis] <= JAMMED_BITS_ACROSS) r->jammed_bits = shape.bits[r->axis];
    } else if (dense_axis(r->to->type) >= 0) {
        r->jammed_axis = dense_axis(r->to->type);
        r->jammed_bits = min_int(shape.bits[r->jammed_axis], JAMMED_BITS_ALONG);
    }
}

/* A sum stops where the zeros begin. With one of them it could not have been -0. */
static void skip_zeros(struct reduction *r) {
    struct lowering *l = r->s.l;
    struct bound zeros = cpu_zeros_bound(l->kernel, r->tile, r->axis);
    if (r->made && !same_bound(zeros, fill_bound(l, r->made, r->axis))) return;
    if (r->op != OP_ADD || !sweep_clip(&r->s, r->axis, zeros)) return;
    struct node *stops =
        ir_binary_imm(l->b, OP_LT, r->s.ends[r->axis], type_extent(r->tile->type, r->axis));
    r->identity = ir_select(l->b, stops, ir_integer(l->b, r->identity->type.elem, 0), r->identity);

    /* Rows that a mask would clear are not reached, unless it has a start and so may wrap. */
    if (r->axis != r->s.lane_axis && r->tile->op == OP_SELECT &&
        !value_of(l->sched, r->tile)->stored && !zeros.start &&
        same_bound(zeros, cpu_mask_bound(r->tile->args[0], r->axis)))
        r->tile = r->tile->args[1];
}

void lower_reduction(struct lowering *l, struct node *reduce) {
    if (reduce_in_blocks(l, reduce)) return;
    struct reduction r = {.node = reduce,
                          .tile = reduce->args[0],
                          .made = value_of(l->sched, reduce)->partner,
                          .op = reduce->at.combine,
                          .axis = reduce->at.axis,
                          .to = value_of(l->sched, reduce)->buffer,
                          .identity = ir_identity(l->b, reduce->at.combine, reduce->type.elem)};
    struct type shape = r.tile->type;
    int lane_axis = choose_lane_axis(l, shape, cpu_grain(l->sched, r.tile));
    bool fits = lane_axis >= 0 && lane_axis == dense_axis(reduce->type) &&
                type_extent(shape, lane_axis) <= MAX_HELD * l->lanes;
    choose_jam(l, &r, lane_axis);
    shape.bits[r.jammed_axis] -= r.jammed_bits;
    sweep_begin(&r.s, l, shape, lane_axis, fits ? r.axis : -1);
    r.s.short_rows |= fits;
    skip_zeros(&r);
    if (lane_axis == r.axis) {
        reduce_along_lanes(&r);
    } else if (fits) {
        reduce_in_registers(&r);
    } else {
        r.way = r.jammed_bits ? AT_ONCE : IN_BUFFER;
        if (r.way == IN_BUFFER) clear_result(l, &r);
        l->b->ceiling = l->b->block;
        sweep_innermost(&r.s, reduce_elements, &r);
    }
    sweep_end(&r.s);
}
