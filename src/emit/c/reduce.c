/* Reductions. Each is a sweep over its operand, with partial results in registers where they fit.
 *
 * A light sweep over long rows is jammed: its body takes several rows at once. They share what is
 * the same for all, and a processor gets more from memory when each has loads of its own. */
#include "emit/c/c.h"

#include <math.h>

enum {
    PARTIALS = 4,  /* that hide the latency of a long row's reduction */
    LONG_ROW = 16, /* in vectors */
    MAX_HELD = 8,  /* vectors of results, in registers */
    MAX_JAMMED_WORK = 8,
    JAMMED_BITS_ALONG = 2,
    JAMMED_BITS_ACROSS = 3,
};

struct reduction {
    struct sweep s;
    struct node *tile;
    struct node *made; /* a stored tile that the sweep makes too, or NULL */
    enum op op;
    int axis;
    const struct buffer *to;
    struct term identity;
    int jammed_axis, jammed_bits; /* the highest bits of that axis are left out of the sweep */
};

/* The value that changes no other. Since min and max skip NaN, theirs is NaN. */
static struct term identity_of(struct emitter *e, enum op op, tilec_type elem) {
    if (elem_is_float(elem))
        return c_constant(e, elem, number_from_real(elem, op == OP_ADD ? -0.0 : NAN));
    uint64_t ones = number_from_integer(elem, -1), greatest = ones >> elem_is_signed(elem);
    return c_constant(e, elem,
                      op == OP_AND   ? ones
                      : op == OP_MIN ? greatest
                      : op == OP_MAX ? ones - greatest
                                     : 0);
}

static const char *combine(struct emitter *e, enum op op, struct term x, struct term y) {
    return c_operation(e, op, x.elem, (struct term[]){x, y});
}

/* ---- Views ---- */

/* Of the operand or the result, in one of the jammed rows. */
static struct view view_in_row(const struct reduction *r, struct type type, int row) {
    struct view view = view_of_whole(scalar_type(type.elem));
    for (int axis = 0; axis < type.rank; axis++) {
        int8_t *bits = view.bits + type_shift(type, axis);
        int swept = r->s.shape.bits[axis];
        for (int bit = 0; bit < type.bits[axis]; bit++) {
            if (bit < swept)
                bits[bit] = (int8_t)(type_shift(r->s.shape, axis) + bit);
            else
                bits[bit] = row >> (bit - swept) & 1 ? ALWAYS_1 : ALWAYS_0;
        }
    }
    return view;
}

static struct view result_view(const struct reduction *r, int row) {
    return view_in_row(r, r->to->type, row);
}

static const char *address_of(struct reduction *r, struct view view) {
    struct index index = index_in_buffer(view, r->to);
    return FORMAT(r->s.e, "t%d + %s", r->to->id, sweep_first_lane(&r->s, &index).text);
}

/* ---- Partial results ---- */

/* A partial result with the next element or vector of one of the jammed rows taken in. */
static struct term take_in(struct reduction *r, struct term partial, int row) {
    struct sweep *s = &r->s;
    struct view view = view_in_row(r, r->tile->type, row);
    partial.level = s->depth;
    if (r->op == OP_ADD) return sweep_add(s, partial, r->tile, view);
    struct term term = sweep_value(s, r->tile, view);
    if (partial.vector) term = sweep_vector(s, term);
    return sweep_let(s, term.elem, term.vector, s->depth, combine(s->e, r->op, partial, term));
}

static void declare_partials(struct sweep *s, int level, struct term first, int count,
                             struct term *partials) {
    first = sweep_vector(s, first);
    for (int i = 0; i < count; i++) {
        partials[i] = sweep_name(s, first.elem, true, level);
        sweep_line(s, level, "%s %s = %s;", c_type(s->e, first.elem, true), partials[i].text,
                   first.text);
    }
}

/* They take turns by moving up one place in each iteration, which costs a processor next to nothing
 * and needs no unrolling. */
static void rotate(struct sweep *s, int count, const struct term *partials, struct term next) {
    for (int i = 0; i < count; i++)
        sweep_line(s, s->depth, "%s = %s;", partials[i].text,
                   i + 1 < count ? partials[i + 1].text : next.text);
}

/* Keeping both extremes costs less than minding NaN in one, and they cross if all was NaN. */
static void hold_extremes(struct reduction *r, int level, int count, int row,
                          struct term *partials) {
    struct sweep *s = &r->s;
    struct emitter *e = s->e;
    struct term term = sweep_vector(s, sweep_value(s, r->tile, view_in_row(r, r->tile->type, row)));
    struct term others[PARTIALS] = {0};
    struct term *lows = r->op == OP_MIN ? partials : others,
                *highs = r->op == OP_MIN ? others : partials;
    for (int high = 0; high < 2; high++) {
        struct term *own = high ? highs : lows;
        uint64_t first = number_from_real(TILEC_F32, high ? -INFINITY : INFINITY);
        declare_partials(s, level, c_constant(e, TILEC_F32, first), count, own);
        const char *next =
            FORMAT(e, "%s_f32v(%s, %s)", high ? "greater" : "lesser", term.text, own[0].text);
        rotate(s, count, own, sweep_let(s, TILEC_F32, true, s->depth, next));
    }
    for (int i = 0; i < count; i++)
        text_printf(&s->after[level], "%s = nan_where(%s < %s, %s);\n", partials[i].text,
                    highs[i].text, lows[i].text, partials[i].text);
}

/* Variables at that level, which take in the vectors of the loops inside it by turns. */
static void hold(struct reduction *r, int level, int count, int row, struct term *partials) {
    if (r->op != OP_ADD && r->identity.elem == TILEC_F32 && count <= PARTIALS) {
        hold_extremes(r, level, count, row, partials);
        return;
    }
    declare_partials(&r->s, level, r->identity, count, partials);
    rotate(&r->s, count, partials, take_in(r, partials[0], row));
}

/* ---- Along the lanes ---- */

static void reduce_along_lanes(struct reduction *r, int row) {
    struct sweep *s = &r->s;
    struct emitter *e = s->e;
    struct text *after = &s->after[s->depth - 1];
    bool is_long = type_extent(s->shape, s->lane_axis) >= LONG_ROW * e->lanes;
    int count = !is_long || r->jammed_bits    ? 1
                : r->op == OP_ADD && !r->made ? PARTIALS
                                              : PARTIALS / 2;
    struct term partials[PARTIALS] = {0};
    hold(r, s->depth - 1, count, row, partials);
    struct term total = partials[0];
    for (int i = 1; i < count; i++)
        text_printf(after, "%s = %s;\n", total.text, combine(e, r->op, total, partials[i]));
    for (int distance = e->lanes / 2; distance; distance /= 2) {
        struct term swapped = total;
        swapped.text = FORMAT(e, "SWAP_LANES(%s, %d)", total.text, distance);
        text_printf(after, "%s = %s;\n", total.text, combine(e, r->op, total, swapped));
    }
    text_printf(after, "AT(%s, %s) = %s[0];\n", c_type(e, total.elem, false),
                address_of(r, result_view(r, row)), total.text);
}

/* ---- Across the lanes, each of which has a result of its own ---- */

/* All the rows are jammed. */
static void reduce_at_once(struct reduction *r) {
    struct term total = sweep_vector(&r->s, r->identity);
    for (int row = 0; row < 1 << r->jammed_bits; row++) total = take_in(r, total, row);
    sweep_write(&r->s, r->to, result_view(r, 0), total);
}

/* The rows are short, and their loop is next to the innermost. */
static void reduce_in_registers(struct reduction *r) {
    struct sweep *s = &r->s;
    struct emitter *e = s->e;
    int count = type_extent(s->shape, s->lane_axis) / e->lanes;
    struct term partials[MAX_HELD] = {0};
    hold(r, s->depth - 2, count, 0, partials);

    struct view first = result_view(r, 0);
    for (int bit = 0; bit < s->shape.bits[s->lane_axis]; bit++) first.bits[bit] = ALWAYS_0;
    for (int i = 0; i < count; i++)
        text_printf(&s->after[s->depth - 2], "AT(%s, %s + %d) = %s;\n",
                    c_type(e, r->identity.elem, true), address_of(r, first), i * e->lanes,
                    partials[i].text);
}

/* The sweep that clears the buffer ends first, and so is printed first. */
static void reduce_in_buffer(struct reduction *r) {
    struct sweep *s = &r->s, clearing;
    struct type type = r->to->type;
    struct index index = index_in_buffer(result_view(r, 0), r->to);
    int step = sweep_lane_step(s, &index);
    const char *name = c_type(s->e, type.elem, step == 1);
    const char *address = address_of(r, result_view(r, 0));
    const char *value = step > 1 ? FORMAT(s->e, "LOAD_STRIDED(%s, %s, %d)", name, address, step)
                                 : FORMAT(s->e, "AT(%s, %s)", name, address);
    struct term partial = sweep_let(s, type.elem, step != 0, s->depth, value);
    sweep_write(s, r->to, result_view(r, 0), take_in(r, partial, 0));

    sweep_begin(&clearing, s->e, type, c_lane_axis(s->e, type, -1), -1);
    sweep_write(&clearing, r->to, view_of_whole(type), r->identity);
    sweep_end(&clearing);
}

/* ---- Choosing ---- */

static void choose_jam(const struct emitter *e, struct reduction *r, int lane_axis) {
    struct type shape = r->tile->type;
    if (lane_axis < 0 || type_extent(shape, lane_axis) < LONG_ROW * e->lanes || r->made ||
        cpu_work(e->l, r->tile) > MAX_JAMMED_WORK)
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
    struct emitter *e = r->s.e;
    struct bound zeros = cpu_zeros_bound(e->kernel, r->tile, r->axis);
    if (r->made && !same_bound(zeros, c_fill_bound(e, r->made, r->axis))) return;
    if (r->op != OP_ADD || !sweep_clip(&r->s, r->axis, zeros)) return;
    int extent = type_extent(r->tile->type, r->axis);
    r->identity.text =
        FORMAT(e, "(%s < %d ? 0 : %s)", c_count_within(e, zeros, extent), extent, r->identity.text);

    /* Rows that a mask would clear are not reached, unless it has a start and so may wrap. */
    if (r->axis != r->s.lane_axis && r->tile->op == OP_SELECT && !value_of(e->l, r->tile)->stored &&
        !zeros.start && same_bound(zeros, cpu_mask_bound(r->tile->args[0], r->axis)))
        r->tile = r->tile->args[1];
}

static void make_in_passing(struct sweep *s, struct node *tile) {
    struct view view = view_of_whole(tile->type);
    struct term term = sweep_compute(s, tile, view);
    sweep_write(s, value_of(s->e->l, tile)->buffer, view, term);
    s->e->known[tile->id] = (struct known){term, s->number, view};
}

void c_reduce(struct emitter *e, struct node *node) {
    struct reduction r = {.tile = node->args[0],
                          .made = value_of(e->l, node)->partner,
                          .op = node->at.combine,
                          .axis = node->at.axis,
                          .to = value_of(e->l, node)->buffer,
                          .identity = identity_of(e, node->at.combine, node->type.elem)};
    struct type shape = r.tile->type;
    int lane_axis = c_lane_axis(e, shape, cpu_grain(e->l, r.tile));
    bool fits = lane_axis >= 0 && lane_axis == dense_axis(node->type) &&
                type_extent(shape, lane_axis) <= MAX_HELD * e->lanes;
    choose_jam(e, &r, lane_axis);
    shape.bits[r.jammed_axis] -= r.jammed_bits;
    sweep_begin(&r.s, e, shape, lane_axis, fits ? r.axis : -1);
    r.s.short_rows |= fits;
    skip_zeros(&r);
    if (r.made) make_in_passing(&r.s, r.made);
    if (lane_axis == r.axis)
        for (int row = 0; row < 1 << r.jammed_bits; row++) reduce_along_lanes(&r, row);
    else if (r.jammed_bits)
        reduce_at_once(&r);
    else if (fits)
        reduce_in_registers(&r);
    else
        reduce_in_buffer(&r);
    for (int row = 0; row < 1 << r.jammed_bits; row++)
        c_prefetch(&r.s, node, view_in_row(&r, r.tile->type, row));
    sweep_end(&r.s);
}
