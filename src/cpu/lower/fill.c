/* The steps that fill a buffer: from fused tiles, by selection, or with running sums. */
#include "cpu/lower/lower.h"

enum { FEW_DECODED = 64 }; /* elements in a row, that take about as long as the steps after them */

/* ---- Filling ---- */

/* What is skipped holds anything, which is safe for a float, but not for a divisor or an index. */
struct bound fill_bound(const struct lowering *l, const struct node *node, int axis) {
    const struct value *value = value_of(l->sched, node);
    bool skips = node->type.rank == 2 && value->is_needed && !value->multiplied &&
                 elem_is_float(node->type.elem);
    return skips ? value->needed[axis] : (struct bound){0};
}

struct filling {
    const struct buffer *to;
    struct node *node;
    bool computes;      /* from its operands, although it is stored */
    struct node *strip; /* where rows along the lanes wait until a vector's worth is in; or NULL */
};

static void fill_elements(struct sweep *s, void *data) {
    const struct filling *f = data;
    struct builder *b = s->b;
    struct view view = view_of_whole(f->to->type);
    struct node *value = (f->computes ? sweep_compute : sweep_value)(s, f->node, view);
    if (f->computes) prefetch_windows(s, f->node, view);
    if (!f->strip) {
        write_buffer(s, f->to, view, value);
        return;
    }
    struct node *row =
        ir_binary_imm(b, OP_AND, s->counters[s->axes[s->depth - 2]], s->l->lanes - 1);
    row = plus(b, f->strip, times(b, row, INT64_C(4) * type_extent(s->shape, s->lane_axis)));
    write_memory(b, plus(b, row, times(b, s->counters[s->lane_axis], 4)),
                 in_all_lanes(s->l, value));
}

static void turn_strip(struct sweep *s, const struct filling *f) {
    struct lowering *l = s->l;
    struct builder *b = s->b;
    int across = s->axes[s->depth - 2], length = type_extent(s->shape, s->lane_axis);
    struct view corner = view_of_whole(s->shape);
    struct index whole = index_in_buffer(corner, f->to);
    for (int bit = 0; 1 << bit < l->lanes; bit++)
        corner.bits[type_shift(s->shape, across) + bit] = ALWAYS_0;
    struct index start = index_in_buffer(corner, f->to);
    int64_t pitch = INT64_C(4) * lane_step(s, &whole);

    struct node *ends[] = {buffer_address(s, f->to, &start), f->strip}, *rows[MAX_LANES];
    ir_begin_if(b,
                ir_binary_imm(b, OP_EQ, ir_binary_imm(b, OP_AND, s->counters[across], l->lanes - 1),
                              l->lanes - 1));
    struct block *ceiling = b->ceiling;
    b->ceiling = NULL;
    struct node_table outer = begin_apart(b, COUNT_OF(ends), ends);
    struct node *at = begin_count(b, size_of(b, 0), size_of(b, length), l->lanes);
    for (int i = 0; i < l->lanes; i++)
        rows[i] =
            read_memory(l, lanes_of(l, TILEC_U32),
                        plus_imm(b, plus(b, ends[1], times(b, at, 4)), INT64_C(4) * i * length), 0);
    turn_square(l, rows);
    for (int i = 0; i < l->lanes; i++)
        write_memory(b, plus_imm(b, plus(b, ends[0], times(b, at, pitch)), i * pitch), rows[i]);
    ir_end(b, NO_ARGS);
    end_apart(b, outer);
    b->ceiling = ceiling;
    ir_end(b, NO_ARGS);
}

/* Each lane decodes a row of its own, so every place and shift in that row is a constant. */
static void fill_decoded(struct lowering *l, const struct buffer *to, struct node *decoded) {
    struct type row = {to->type.elem, 1, .bits = {to->type.bits[to->type.rank - 1]}};
    int count = type_count(to->type) / type_count(row);
    struct backlog backlog = take_backlog(l, count, count + FEW_DECODED);
    struct sweep s;
    sweep_begin(&s, l, row, 0, -1);
    s.decoding = true;
    sweep_move(&s, 1);
    struct node *turn = ir_binary_imm(l->b, OP_DIV, s.counters[0], l->lanes);
    for (int at = 0; at < count; at++) {
        struct view view =
            view_with_bits(view_of_whole(row), row.bits[0], type_bits(to->type) - row.bits[0], at);
        write_buffer(&s, to, view, sweep_value(&s, decoded->args[0], view));
        fetch_backlog(l->b, backlog, turn, type_count(row) / l->lanes, at, count);
    }
    sweep_end(&s);
}

static void fill(struct lowering *l, struct filling f, int grain) {
    struct type type = f.to->type;
    if (f.node->op == OP_DECODED && (f.computes || !value_of(l->sched, f.node)->buffer)) {
        fill_decoded(l, f.to, f.node);
        return;
    }
    int lane_axis = choose_lane_axis(l, type, grain), dense = dense_axis(type);
    if (lane_axis >= 0 && lane_axis != dense && stored_bytes(type.elem) == 4 &&
        type_extent(type, dense) >= l->lanes)
        f.strip = in_scratch(
            l->b, reserve_scratch(l, (size_t)4 * l->lanes * type_extent(type, lane_axis)));
    struct sweep s;
    sweep_begin(&s, l, type, lane_axis, f.strip ? dense : -1);
    for (int axis = 0; axis < type.rank && !f.strip; axis++)
        sweep_clip(&s, axis, fill_bound(l, f.node, axis));
    sweep_innermost(&s, fill_elements, &f);
    if (f.strip) turn_strip(&s, &f);
    sweep_end(&s);
}

void compute_tile(struct lowering *l, const struct buffer *to, struct node *node) {
    fill(l, (struct filling){to, node, .computes = true}, value_of(l->sched, node)->grain);
}

void borrow_tile(struct lowering *l, const struct buffer *to, struct node *node) {
    struct sweep s;
    sweep_begin(&s, l, to->window->type, -1, -1);
    struct access a = locate(&s, to->window, view_of_whole(s.shape));
    struct node *inside = window_is_inside(&a), *first = first_address(&a);
    sweep_end(&s);
    begin_branch(l->b, ir_unary(l->b, OP_NOT, inside), UNLIKELY);
    compute_tile(l, to, node);
    ir_end(l->b, NO_ARGS);
    l->buffers[to->id].address = ir_select(l->b, inside, first, l->buffers[to->id].address);
}

void copy_tile(struct lowering *l, const struct buffer *to, struct node *from) {
    if (value_of(l->sched, from)->buffer != to)
        fill(l, (struct filling){to, .node = from}, cpu_grain(l->sched, from));
}

/* ---- Steps that go through buffers in their own order ---- */

static struct node *element_address(struct lowering *l, const struct buffer *buffer,
                                    struct node *index) {
    return plus(l->b, l->buffers[buffer->id].address,
                times(l->b, index, stored_bytes(buffer->type.elem)));
}

static struct type step_type(const struct lowering *l, tilec_type elem, int length) {
    return length >= l->lanes ? lanes_of(l, elem) : scalar_type(elem);
}

void copy_buffer(struct lowering *l, const struct buffer *to, const struct buffer *from) {
    struct builder *b = l->b;
    struct type step = step_type(l, to->type.elem, type_count(to->type));
    struct node *at =
        begin_count(b, size_of(b, 0), size_of(b, type_count(to->type)), type_count(step));
    struct node *value = read_memory(l, step, element_address(l, from, at), 0);
    write_memory(b, element_address(l, to, at), value);
    ir_end(b, NO_ARGS);
}

void lower_selection(struct lowering *l, struct node *take) {
    struct builder *b = l->b;
    const struct buffer *source = value_of(l->sched, take->args[0])->buffer,
                        *ids = value_of(l->sched, take->args[1])->buffer;
    int axis = take->at.axis, shift = type_shift(take->type, axis);
    struct node *at = begin_count(b, size_of(b, 0), size_of(b, type_count(take->type)), 1);
    struct node *row = times(b, ir_binary_imm(b, OP_SHR, at, shift + take->type.bits[axis]),
                             type_extent(source->type, axis));
    row = plus(b, row,
               as_size(b, read_memory(l, scalar_type(TILEC_I32), element_address(l, ids, at), 0)));
    struct node *index =
        plus(b, times(b, row, 1 << shift), ir_binary_imm(b, OP_AND, at, (1 << shift) - 1));
    struct node *value =
        read_memory(l, scalar_type(take->type.elem), element_address(l, source, index), 0);
    write_memory(b, element_address(l, value_of(l->sched, take)->buffer, at), value);
    ir_end(b, NO_ARGS);
}

/* In place. */
void lower_running_sum(struct lowering *l, struct node *cumsum) {
    struct builder *b = l->b;
    const struct buffer *to = value_of(l->sched, cumsum)->buffer;
    copy_tile(l, to, cumsum->args[0]);

    int distance = 1 << type_shift(cumsum->type, cumsum->at.axis);
    int span = distance * type_extent(cumsum->type, cumsum->at.axis);
    struct type step = step_type(l, cumsum->type.elem, distance);
    struct node *start = begin_count(b, size_of(b, 0), size_of(b, type_count(cumsum->type)), span);
    struct node *at =
        begin_count(b, plus_imm(b, start, distance), plus_imm(b, start, span), type_count(step));
    struct node *before =
        read_memory(l, step, element_address(l, to, plus_imm(b, at, -distance)), 0);
    struct node *here = element_address(l, to, at);
    write_memory(b, here, ir_binary(b, OP_ADD, before, read_memory(l, step, here, 0)));
    ir_end(b, NO_ARGS);
    ir_end(b, NO_ARGS);
}
