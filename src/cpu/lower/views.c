/* Views and indices: which element of a tile a sweep's lane has, and where that lies in a buffer.
 */
#include "cpu/lower/lower.h"

#include <string.h>

/* ---- Views ---- */

struct view view_of_whole(struct type shape) {
    struct view view;
    for (int bit = 0; bit < MAX_TILE_BITS; bit++)
        view.bits[bit] = (int8_t)(bit < type_bits(shape) ? bit : ALWAYS_0);
    return view;
}

static int8_t constant_bit(uint64_t value, int bit) {
    return value >> bit & 1 ? ALWAYS_1 : ALWAYS_0;
}

struct view operand_view(const struct node *node, struct view view) {
    struct type from = node->args[0]->type;
    struct view result = view_of_whole(scalar_type(from.elem));
    for (int axis = 0; axis < from.rank; axis++) {
        int own = node->op == OP_TRANSPOSE ? transposed_axis(from, axis) : axis;
        int8_t *bits = result.bits + type_shift(from, axis);
        for (int bit = 0; bit < from.bits[axis]; bit++) {
            if (bit < node->type.bits[own])
                bits[bit] = view.bits[type_shift(node->type, own) + bit];
            else
                bits[bit] = constant_bit(node->at.imm, bit);
        }
    }
    return result;
}

struct view view_of_part(const struct sweep *s, struct type type, const int parts[MAX_RANK]) {
    struct view view = view_of_whole(scalar_type(type.elem));
    for (int axis = 0; axis < type.rank; axis++) {
        int8_t *bits = view.bits + type_shift(type, axis);
        for (int bit = 0, swept = s->shape.bits[axis]; bit < type.bits[axis]; bit++) {
            if (bit < swept)
                bits[bit] = (int8_t)(type_shift(s->shape, axis) + bit);
            else
                bits[bit] = constant_bit((uint64_t)parts[axis], bit - swept);
        }
    }
    return view;
}

struct view view_with_bits(struct view view, int first, int count, int value) {
    memmove(view.bits + first + count, view.bits + first, (size_t)(MAX_TILE_BITS - first - count));
    for (int bit = 0; bit < count; bit++)
        view.bits[first + bit] = constant_bit((uint64_t)value, bit);
    return view;
}

/* ---- Indices ---- */

void index_add_bit(struct index *index, int source, int weight) {
    if (source >= 0) index->weights[source] += weight;
    if (source == ALWAYS_1) index->constant += weight;
}

struct index index_on_axis(struct view view, struct type type, int axis) {
    struct index index = {0};
    for (int bit = 0; bit < type.bits[axis]; bit++)
        index_add_bit(&index, view.bits[type_shift(type, axis) + bit], 1 << bit);
    return index;
}

/* In panels, the bits of the row come between the low and the high bits of the column. */
struct index index_in_buffer(struct view view, const struct buffer *buffer) {
    struct type type = buffer->type;
    struct index index = {0};
    for (int bit = 0; bit < type_bits(type); bit++) {
        int weight = 1 << bit;
        if (buffer->panel_width && bit >= type.bits[1])
            weight = buffer->panel_width << (bit - type.bits[1]);
        else if (buffer->panel_width && weight >= buffer->panel_width)
            weight <<= type.bits[0];
        index_add_bit(&index, view.bits[bit], weight);
    }
    return index;
}

static int lane_bits(const struct sweep *s) {
    return s->lane_axis < 0 ? 0 : log2_of((uint64_t)s->l->lanes);
}

static int lane_offset(const struct sweep *s, const struct index *index, int lane) {
    int offset = 0;
    for (int bit = 0; bit < lane_bits(s); bit++)
        if (lane >> bit & 1) offset += index->weights[type_shift(s->shape, s->lane_axis) + bit];
    return offset;
}

int lane_step(const struct sweep *s, const struct index *index) {
    int step = lane_offset(s, index, 1);
    for (int lane = 2; lane < s->l->lanes; lane *= 2)
        if (lane_offset(s, index, lane) != lane * step) return -1;
    return step;
}

bool drop_counter(const struct sweep *s, struct index *index) {
    int *weights = index->weights + type_shift(s->shape, s->lane_axis);
    int bits = s->shape.bits[s->lane_axis];
    for (int bit = 0; bit < bits; bit++)
        if (weights[bit] != 1 << bit) return false;
    memset(weights, 0, (size_t)bits * sizeof *weights);
    return true;
}

/* Each stretch of a counter's bits whose weights double is one term. Outer loops come first, so
 * that their terms are hoisted. */
struct node *first_lane(struct sweep *s, struct node *base, const struct index *index, int factor) {
    struct builder *b = s->b;
    for (int loop = 0; loop < s->depth; loop++) {
        int axis = s->axes[loop], top = s->shape.bits[axis];
        int lowest = axis == s->lane_axis ? lane_bits(s) : 0;
        const int *weights = index->weights + type_shift(s->shape, axis);
        for (int low = lowest, high; s->counters[axis] && low < top; low = high) {
            high = low + 1;
            if (!weights[low]) continue;
            while (high < top && weights[high] == 2 * weights[high - 1]) high++;
            int64_t weight = (int64_t)weights[low] * factor;
            int shift = low == lowest && weight % (1 << low) == 0 ? 0 : low;
            struct node *bits = ir_binary_imm(b, OP_SHR, s->counters[axis], shift);
            if (high < top) bits = ir_binary_imm(b, OP_AND, bits, (1 << (high - shift)) - 1);
            base = plus(b, base, times(b, bits, weight >> (low - shift)));
        }
    }
    return plus_imm(b, base, (int64_t)index->constant * factor);
}

struct node *each_lane(struct sweep *s, const struct index *index) {
    struct node *first = ir_cast(s->b, TILEC_I32, first_lane(s, size_of(s->b, 0), index, 1));
    if (!lane_step(s, index)) return first;
    struct node *offsets[MAX_LANES];
    for (int lane = 0; lane < s->l->lanes; lane++)
        offsets[lane] = ir_i32(s->b, lane_offset(s, index, lane));
    return ir_binary(s->b, OP_ADD, ir_vector(s->b, s->l->lanes, offsets), first);
}

/* ---- Buffers ---- */

struct node *buffer_address(struct sweep *s, const struct buffer *buffer,
                            const struct index *index) {
    return first_lane(s, s->l->buffers[buffer->id].address, index, stored_bytes(buffer->type.elem));
}

struct node *read_buffer(struct sweep *s, const struct buffer *buffer, const struct index *index,
                         int site) {
    struct lowering *l = s->l;
    tilec_type elem = buffer->type.elem;
    struct node *address = buffer_address(s, buffer, index), *elements[MAX_LANES];
    int step = lane_step(s, index), size = stored_bytes(elem);
    if (step == 0 || step == 1)
        return read_memory(l, step ? lanes_of(l, elem) : scalar_type(elem), address, site);
    if (step > 1) return read_strided(l, lanes_of(l, elem), address, step * size, site);

    struct type each = scalar_type(elem == TILEC_BOOL ? TILEC_I32 : elem);
    for (int lane = 0; lane < l->lanes; lane++)
        elements[lane] = read_memory(
            l, each, plus_imm(s->b, address, (int64_t)lane_offset(s, index, lane) * size), site);
    struct node *vector = ir_vector(s->b, l->lanes, elements);
    return elem == TILEC_BOOL ? ir_binary_imm(s->b, OP_NE, vector, 0) : vector;
}

/* Each lane goes to a place of its own, evenly spaced. */
void write_buffer(struct sweep *s, const struct buffer *buffer, struct view view,
                  struct node *value) {
    struct index index = index_in_buffer(view, buffer);
    struct node *address = buffer_address(s, buffer, &index);
    int64_t step = lane_step(s, &index);
    if (step) value = in_all_lanes(s->l, value);
    if (step > 1)
        ir_effect(s->b, OP_WRITE_STRIDED, NO_ATTRS,
                  ARGS(address, size_of(s->b, step * stored_bytes(value->type.elem)), value));
    else
        write_memory(s->b, address, value);
}
