/* The steps that fill a buffer: from fused tiles, by selection, or with running sums. */
#include "emit/c/c.h"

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
    text_printf(&s->after[s->depth - 1],
                "if (i%d %% LANES == LANES - 1) transpose_strip(t%d + %s, %d, strip, %d);\n",
                across, to->id, sweep_first_lane(s, &start).text, sweep_lane_step(s, &whole),
                length);
}

/* What is skipped holds anything, which is safe for a float, but not for a divisor or an index. */
struct bound c_fill_bound(const struct emitter *e, const struct node *node, int axis) {
    const struct value *value = value_of(e->l, node);
    bool skips = value->is_needed && !value->multiplied && elem_is_float(node->type.elem);
    return skips ? value->needed[axis] : (struct bound){0};
}

static void fill(struct emitter *e, const struct buffer *to, struct node *node, int grain,
                 struct term (*source)(struct sweep *, struct node *, struct view)) {
    int lane_axis = c_lane_axis(e, to->type, grain), dense = dense_axis(to->type);
    bool turns = lane_axis >= 0 && lane_axis != dense && stored_bytes(to->type.elem) == 4 &&
                 type_extent(to->type, dense) >= e->lanes;
    struct view view = view_of_whole(to->type);
    struct sweep s;
    sweep_begin(&s, e, to->type, lane_axis, turns ? dense : -1);
    for (int axis = 0; axis < to->type.rank && !turns; axis++)
        sweep_clip(&s, axis, c_fill_bound(e, node, axis));
    struct term term = source(&s, node, view);
    if (source == sweep_compute) c_prefetch(&s, node, view);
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
    c_line(e, "%s = %s;\n}\n}", here.text,
           c_operation(e, OP_ADD, elem, (struct term[]){before, here}));
}
