/* The steps that fill a buffer: from fused tiles, by a reduction, by selection, or with sums. */
#include "emit/c.h"

#include <math.h>

enum {
    ACCUMULATORS = 4, /* that hide the latency of a long row's reduction */
    LONG_ROW = 16,    /* in vectors */
};

/* ---- Filling ---- */

/* Rows along the sweep's lanes are gathered in the strip, and turned when a vector's worth is in.
 */
static void write_transposed(struct sweep *s, const struct buffer *to, struct term term) {
    struct emitter *e = s->e;
    int across = s->axes[s->depth - 2], length = type_extent(to->type, s->lane_axis);
    e->strip_bytes = max_int(e->strip_bytes, 4 * e->lanes * length);
    sweep_line(s, s->depth, "AT(%s, strip + i%d %% LANES * %d + i%d) = %s;",
               c_type(e, term.elem, true), across, length, s->lane_axis,
               sweep_vector(s, term).text);

    struct view corner = view_of_whole(to->type);
    struct index whole = index_in_buffer(corner, to);
    for (int bit = 0; 1 << bit < length; bit++)
        corner.bits[type_shift(to->type, s->lane_axis) + bit] = ALWAYS_0;
    for (int bit = 0; 1 << bit < e->lanes; bit++)
        corner.bits[type_shift(to->type, across) + bit] = ALWAYS_0;
    struct index start = index_in_buffer(corner, to);
    text_printf(
        &s->after, "if (i%d %% LANES == LANES - 1) transpose_strip(t%d + %s, %d, strip, %d);\n",
        across, to->id, sweep_first_lane(s, &start).text, sweep_lane_step(s, &whole), length);
}

static void fill(struct emitter *e, const struct buffer *to, struct node *node, int grain,
                 struct term (*source)(struct sweep *, struct node *, struct view)) {
    int lane_axis = c_lane_axis(e, to->type, grain), dense = dense_axis(to->type);
    bool turns = lane_axis >= 0 && lane_axis != dense && stored_bytes(to->type.elem) == 4 &&
                 type_extent(to->type, dense) >= e->lanes;
    struct view view = view_of_whole(to->type);
    struct sweep s;
    sweep_begin(&s, e, to->type, lane_axis, turns ? dense : -1);
    struct term term = source(&s, node, view);
    if (turns)
        write_transposed(&s, to, term);
    else
        sweep_write(&s, to, view, term);
    sweep_end(&s);
}

void c_compute(struct emitter *e, const struct buffer *to, struct node *node) {
    fill(e, to, node, value_of(e->l, node)->grain, sweep_compute);
}

void c_move(struct emitter *e, const struct buffer *to, struct node *from) {
    if (value_of(e->l, from)->buffer != to) fill(e, to, from, cpu_grain(e->l, from), sweep_value);
}

/* ---- Reductions ---- */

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

/* The view of a reduction's result from a sweep over its operand. */
static struct view result_view(const struct node *node) {
    struct view view = view_of_whole(node->type);
    for (int bit = type_shift(node->type, node->at.axis); bit < type_bits(node->type); bit++)
        view.bits[bit] = (int8_t)(bit + node->args[0]->type.bits[node->at.axis]);
    return view;
}

/* The accumulators take turns by moving up one place in each iteration, which costs a processor
 * next to nothing and needs no unrolling. */
static void reduce_along_lanes(struct sweep *s, struct node *node, struct term term) {
    struct emitter *e = s->e;
    enum op op = node->at.combine;
    int count = type_extent(s->shape, s->lane_axis) >= LONG_ROW * e->lanes ? ACCUMULATORS : 1;
    struct term identity = sweep_vector(s, identity_of(e, op, term.elem)), sums[ACCUMULATORS];
    for (int i = 0; i < count; i++) {
        sums[i] = sweep_name(s, term.elem, true, s->depth - 1);
        sweep_line(s, s->depth - 1, "%s %s = %s;", c_type(e, term.elem, true), sums[i].text,
                   identity.text);
    }
    struct term next = sweep_let(s, term.elem, true, s->depth, combine(e, op, sums[0], term));
    for (int i = 0; i < count; i++)
        sweep_line(s, s->depth, "%s = %s;", sums[i].text,
                   i + 1 < count ? sums[i + 1].text : next.text);

    const char *total = sums[0].text;
    for (int i = 1; i < count; i++)
        text_printf(&s->after, "%s = %s;\n", total, combine(e, op, sums[0], sums[i]));
    for (int distance = e->lanes / 2; distance; distance /= 2) {
        struct term swapped = sums[0];
        swapped.text = FORMAT(e, "SWAP_LANES(%s, %d)", total, distance);
        text_printf(&s->after, "%s = %s;\n", total, combine(e, op, sums[0], swapped));
    }
    const struct buffer *to = value_of(e->l, node)->buffer;
    struct index index = index_in_buffer(result_view(node), to);
    text_printf(&s->after, "AT(%s, t%d + %s) = %s[0];\n", c_type(e, term.elem, false), to->id,
                sweep_first_lane(s, &index).text, total);
}

/* Each lane has a result of its own, which builds up in the buffer. */
static void reduce_across_lanes(struct sweep *s, struct node *node, struct term term) {
    const struct buffer *to = value_of(s->e->l, node)->buffer;
    struct index index = index_in_buffer(result_view(node), to);
    int step = sweep_lane_step(s, &index);
    const char *address = FORMAT(s->e, "t%d + %s", to->id, sweep_first_lane(s, &index).text);
    const char *type = c_type(s->e, term.elem, step == 1);
    const char *value = step > 1 ? FORMAT(s->e, "LOAD_STRIDED(%s, %s, %d)", type, address, step)
                                 : FORMAT(s->e, "AT(%s, %s)", type, address);
    struct term sum = sweep_let(s, term.elem, term.vector, s->depth, value);
    sum =
        sweep_let(s, term.elem, term.vector, s->depth, combine(s->e, node->at.combine, sum, term));
    sweep_write(s, to, result_view(node), sum);
}

void c_reduce(struct emitter *e, struct node *node) {
    struct node *tile = node->args[0];
    int lane_axis = c_lane_axis(e, tile->type, cpu_grain(e->l, tile));
    struct sweep s;
    if (lane_axis != node->at.axis) {
        sweep_begin(&s, e, node->type, c_lane_axis(e, node->type, -1), -1);
        sweep_write(&s, value_of(e->l, node)->buffer, view_of_whole(node->type),
                    identity_of(e, node->at.combine, node->type.elem));
        sweep_end(&s);
    }
    sweep_begin(&s, e, tile->type, lane_axis, -1);
    struct term term = sweep_value(&s, tile, view_of_whole(tile->type));
    if (lane_axis >= 0) term = sweep_vector(&s, term);
    if (lane_axis == node->at.axis)
        reduce_along_lanes(&s, node, term);
    else
        reduce_across_lanes(&s, node, term);
    sweep_end(&s);
}

/* ---- Selection ---- */

void c_take(struct emitter *e, struct node *node) {
    const char *type = c_type(e, node->type.elem, false);
    int axis = node->at.axis, shift = type_shift(node->type, axis);
    c_line(e, "for (u64 at = 0; at < %d; at++) {", type_count(node->type));
    c_line(e, "u64 row = (at >> %d << %d) + (u64)AT(i32, t%d + at);", shift + node->type.bits[axis],
           node->args[0]->type.bits[axis], value_of(e->l, node->args[1])->buffer->id);
    c_line(e, "AT(%s, t%d + at) = AT(%s, t%d + (row << %d) + at %% %d);\n}", type,
           value_of(e->l, node)->buffer->id, type, value_of(e->l, node->args[0])->buffer->id, shift,
           1 << shift);
}

/* ---- Running sums, in place ---- */

void c_cumsum(struct emitter *e, struct node *node) {
    const struct buffer *to = value_of(e->l, node)->buffer;
    c_move(e, to, node->args[0]);

    tilec_type elem = node->type.elem;
    int distance = 1 << type_shift(node->type, node->at.axis);
    int span = distance * type_extent(node->type, node->at.axis);
    bool vector = distance >= e->lanes;
    const char *type = c_type(e, elem, vector);
    struct term here = {FORMAT(e, "AT(%s, t%d + at)", type, to->id), elem, vector, 0};
    struct term before = {FORMAT(e, "AT(%s, t%d + at - %d)", type, to->id, distance), elem, vector,
                          0};
    c_line(e, "for (u64 start = 0; start < %d; start += %d) {", type_count(node->type), span);
    c_line(e, "for (u64 at = start + %d; at < start + %d; at += %d) {", distance, span,
           vector ? e->lanes : 1);
    c_line(e, "%s = %s;\n}\n}", here.text, combine(e, OP_ADD, before, here));
}
