/* Sweeps: their loops, the indices in them, and the fused tiles that they compute. */
#include "emit/c/c.h"

#include <string.h>

enum {
    SHORT_ROW = 4,     /* in vectors */
    SHORT_TEXT = 2560, /* of a body that is worth unrolling */
};

/* ---- Loops and statements ---- */

int c_lane_axis(const struct emitter *e, struct type shape, int grain) {
    if (grain >= 0 && type_extent(shape, grain) >= e->lanes) return grain;
    int axis = shape.rank - 1;
    while (axis >= 0 && type_extent(shape, axis) < e->lanes) axis--;
    return axis;
}

void sweep_begin(struct sweep *s, struct emitter *e, struct type shape, int lane_axis, int second) {
    *s = (struct sweep){e, ++e->sweep_count, shape, .lane_axis = lane_axis};
    for (int axis = 0; axis < shape.rank; axis++)
        if (shape.bits[axis] && axis != lane_axis && axis != second) s->axes[s->depth++] = axis;
    if (second >= 0) s->axes[s->depth++] = second;
    if (lane_axis >= 0) s->axes[s->depth++] = lane_axis;
    for (int level = 0; level <= s->depth; level++) s->levels[level].arena = e->arena;
    for (int level = 0; level < s->depth; level++) s->after[level].arena = e->arena;
    s->edge.arena = e->arena;
    s->short_rows = lane_axis >= 0 && type_extent(shape, lane_axis) <= SHORT_ROW * e->lanes;
}

/* A short row is unrolled, and has no end to stop at. */
const char *sweep_clip(struct sweep *s, int axis, struct bound bound) {
    if (!bound.limit || !s->shape.bits[axis] || (axis == s->lane_axis && s->short_rows))
        return NULL;
    const char *count = c_count_within(s->e, bound, type_extent(s->shape, axis));
    return s->ends[axis] = sweep_let(s, TILEC_U64, false, 0, count).text;
}

void sweep_narrow_interior(struct sweep *s, const char *start, const char *limit) {
    const char *count = s->interior;
    if (!count) count = FORMAT(s->e, "%d", type_extent(s->shape, s->lane_axis));
    s->interior = FORMAT(s->e, "interior(%s, %s, %s)", count, start, limit);
}

static const char *end_of(const struct sweep *s, int axis) {
    return s->ends[axis] ? s->ends[axis] : FORMAT(s->e, "%d", type_extent(s->shape, axis));
}

static void put(struct sweep *s, const struct text *lines) {
    text_append(&s->e->body, lines->data, lines->length);
}

static void put_innermost_loop(struct sweep *s) {
    int axis = s->axes[s->depth - 1], step = s->lane_axis < 0 ? 1 : s->e->lanes;
    int extent = type_extent(s->shape, axis);
    const char *start = FORMAT(s->e, "u64 i%d = 0", axis);
    bool is_short = s->whole;
    if (is_short) {
        c_line(s->e, "if (__builtin_expect(%s, 1) || %s == %d) {", s->whole, s->interior, extent);
        if (s->levels[s->depth].length < SHORT_TEXT) c_line(s->e, "UNROLLED");
        c_line(s->e, "for (%s; i%d < %d; i%d += %d) {", start, axis, extent, axis, step);
        put(s, &s->levels[s->depth]);
        c_line(s->e, "}\n} else {");
    } else if (s->interior) {
        c_line(s->e, "%s;", start);
        c_line(s->e, "for (const u64 end = %s; i%d < end; i%d += %d) {", s->interior, axis, axis,
               step);
        put(s, &s->levels[s->depth]);
        c_line(s->e, "}");
    }
    if (s->short_rows && !s->guarded && s->edge.length < SHORT_TEXT) c_line(s->e, "UNROLLED");
    c_line(s->e, "for (%s; i%d < %s; i%d += %d) {", s->interior && !is_short ? "" : start, axis,
           end_of(s, axis), axis, step);
    put(s, &s->edge);
    c_line(s->e, is_short ? "}\n}" : "}");
}

/* A sweep with no loops makes scalars, which must stay in sight. */
void sweep_end(struct sweep *s) {
    bool scoped = s->depth && (s->levels[0].length || s->interior);
    if (scoped) c_line(s->e, "{");
    put(s, &s->levels[0]);
    for (int level = 1; level < s->depth; level++) {
        int axis = s->axes[level - 1];
        c_line(s->e, "for (u64 i%d = 0; i%d < %s; i%d++) {", axis, axis, end_of(s, axis), axis);
        put(s, &s->levels[level]);
    }
    if (s->depth) put_innermost_loop(s);
    for (int level = s->depth - 1; level >= 0; level--) {
        put(s, &s->after[level]);
        if (level || scoped) c_line(s->e, "}");
    }
}

void sweep_line(struct sweep *s, int level, const char *format, ...) {
    struct text *lines = &s->levels[level];
    size_t start = lines->length;
    va_list args;
    va_start(args, format);
    text_vprintf(lines, format, args);
    va_end(args);
    text_puts(lines, "\n");
    if (level == s->depth) text_puts(&s->edge, lines->data + start);
}

struct term sweep_name(struct sweep *s, tilec_type elem, bool vector, int level) {
    return (struct term){FORMAT(s->e, "v%d", s->e->name_count++), elem, vector, level};
}

struct term sweep_let(struct sweep *s, tilec_type elem, bool vector, int level, const char *value) {
    struct term term = sweep_name(s, elem, vector, level);
    sweep_line(s, level, "const %s %s = %s;", c_type(s->e, elem, vector), term.text, value);
    return term;
}

struct term sweep_vector(struct sweep *s, struct term term) {
    if (term.vector) return term;
    return sweep_let(s, term.elem, true, term.level,
                     FORMAT(s->e, "SPLAT(%s, %s)", c_type(s->e, term.elem, false), term.text));
}

/* ---- Views and indices ---- */

struct view view_of_whole(struct type shape) {
    struct view view;
    for (int bit = 0; bit < MAX_TILE_BITS; bit++)
        view.bits[bit] = (int8_t)(bit < type_bits(shape) ? bit : ALWAYS_0);
    return view;
}

/* The view of an operand of a broadcast, transpose, slice or concatenation. */
static struct view operand_view(const struct node *node, struct view view) {
    struct type from = node->args[0]->type;
    struct view result = view_of_whole(scalar_type(from.elem));
    for (int axis = 0; axis < from.rank; axis++) {
        int own = node->op == OP_TRANSPOSE ? transposed_axis(from, axis) : axis;
        int8_t *bits = result.bits + type_shift(from, axis);
        for (int bit = 0; bit < from.bits[axis]; bit++) {
            if (bit < node->type.bits[own])
                bits[bit] = view.bits[type_shift(node->type, own) + bit];
            else
                bits[bit] = node->at.imm >> bit & 1 ? ALWAYS_1 : ALWAYS_0;
        }
    }
    return result;
}

static void add_bit(struct index *index, int source, int weight) {
    if (source >= 0) index->weights[source] += weight;
    if (source == ALWAYS_1) index->constant += weight;
}

struct index index_on_axis(struct view view, struct type type, int axis) {
    struct index index = {0};
    for (int bit = 0; bit < type.bits[axis]; bit++)
        add_bit(&index, view.bits[type_shift(type, axis) + bit], 1 << bit);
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
        add_bit(&index, view.bits[bit], weight);
    }
    return index;
}

static int lane_bits(const struct sweep *s) {
    return s->lane_axis < 0 ? 0 : log2_of((uint64_t)s->e->lanes);
}

static int lane_offset(const struct sweep *s, const struct index *index, int lane) {
    int offset = 0;
    for (int bit = 0; bit < lane_bits(s); bit++)
        if (lane >> bit & 1) offset += index->weights[type_shift(s->shape, s->lane_axis) + bit];
    return offset;
}

int sweep_lane_step(const struct sweep *s, const struct index *index) {
    int step = lane_offset(s, index, 1);
    for (int lane = 2; lane < s->e->lanes; lane *= 2)
        if (lane_offset(s, index, lane) != lane * step) return -1;
    return step;
}

bool sweep_drop_counter(const struct sweep *s, struct index *index) {
    int *weights = index->weights + type_shift(s->shape, s->lane_axis);
    int bits = s->shape.bits[s->lane_axis];
    for (int bit = 0; bit < bits; bit++)
        if (weights[bit] != 1 << bit) return false;
    memset(weights, 0, (size_t)bits * sizeof *weights);
    return true;
}

/* The part of an index that is due to the bits of a loop's counter from `low` up to `high`. The
 * counter's bits below `lowest` are 0. */
static void put_bits(struct text *sum, int axis, int lowest, int low, int high, int top,
                     int weight) {
    if (low == lowest && weight % (1 << low) == 0) {
        weight >>= low;
        low = 0;
    }
    if (sum->length) text_puts(sum, " + ");
    text_printf(sum, low || high < top ? "(i%d" : "i%d", axis);
    if (low) text_printf(sum, " >> %d", low);
    if (high < top) text_printf(sum, " & %d", (1 << (high - low)) - 1);
    if (low || high < top) text_puts(sum, ")");
    if (weight > 1) text_printf(sum, " * %d", weight);
}

struct term sweep_first_lane(struct sweep *s, const struct index *index) {
    struct text sum = {.arena = s->e->arena};
    int level = 0;
    for (int loop = 0; loop < s->depth; loop++) {
        int axis = s->axes[loop], top = s->shape.bits[axis];
        int lowest = axis == s->lane_axis ? lane_bits(s) : 0;
        const int *weights = index->weights + type_shift(s->shape, axis);
        for (int low = lowest, high; low < top; low = high) {
            high = low + 1;
            if (!weights[low]) continue;
            while (high < top && weights[high] == 2 * weights[high - 1]) high++;
            put_bits(&sum, axis, lowest, low, high, top, weights[low]);
            level = loop + 1;
        }
    }
    if (index->constant || !sum.length)
        text_printf(&sum, sum.length ? " + %d" : "%d", index->constant);
    return (struct term){sum.data, TILEC_U64, false, level};
}

static const char *lane_offsets(struct sweep *s, const struct index *index) {
    struct text list = {.arena = s->e->arena};
    for (int lane = 0; lane < s->e->lanes; lane++)
        text_printf(&list, "%s%d", lane ? ", " : "(i32v){", lane_offset(s, index, lane));
    text_puts(&list, "}");
    return sweep_let(s, TILEC_I32, true, 0, list.data).text;
}

struct term sweep_index(struct sweep *s, const struct index *index) {
    struct term first = sweep_first_lane(s, index);
    bool vector = sweep_lane_step(s, index) != 0;
    const char *value = FORMAT(s->e, "(i32)(%s)", first.text);
    if (vector) value = FORMAT(s->e, "%s + %s", lane_offsets(s, index), value);
    return sweep_let(s, TILEC_I32, vector, first.level, value);
}

/* ---- Buffers ---- */

static struct term sweep_read(struct sweep *s, const struct buffer *buffer, struct view view) {
    struct index index = index_in_buffer(view, buffer);
    struct term first = sweep_first_lane(s, &index);
    int step = sweep_lane_step(s, &index);
    const char *type = c_type(s->e, buffer->type.elem, step == 1);
    const char *address = FORMAT(s->e, "t%d + %s", buffer->id, first.text);
    const char *value = step == 0 || step == 1 ? FORMAT(s->e, "AT(%s, %s)", type, address)
                                               : FORMAT(s->e, "GATHER(%s, %s, %s)", type, address,
                                                        lane_offsets(s, &index));
    return sweep_let(s, buffer->type.elem, step != 0, first.level, value);
}

/* Each lane goes to a place of its own, evenly spaced. */
void sweep_write(struct sweep *s, const struct buffer *buffer, struct view view, struct term term) {
    struct index index = index_in_buffer(view, buffer);
    const char *address = FORMAT(s->e, "t%d + %s", buffer->id, sweep_first_lane(s, &index).text);
    int step = sweep_lane_step(s, &index);
    if (step) term = sweep_vector(s, term);
    const char *type = c_type(s->e, term.elem, step == 1);
    if (step > 1)
        sweep_line(s, s->depth, "STORE_STRIDED(%s, %s, %d, %s);", type, address, step, term.text);
    else
        sweep_line(s, s->depth, "AT(%s, %s) = %s;", type, address, term.text);
}

/* ---- Fused tiles ---- */

/* What is the same in every lane stays a scalar for as long as it can. Returns the level. */
static int agree(struct sweep *s, enum op op, struct term *args) {
    bool vector = false;
    int level = 0;
    for (int i = 0; i < op_table[op].operands; i++) {
        vector |= args[i].vector;
        level = max_int(level, args[i].level);
    }
    for (int i = op == OP_SELECT; vector && i < op_table[op].operands; i++)
        args[i] = sweep_vector(s, args[i]);
    return level;
}

static struct term apply(struct sweep *s, enum op op, tilec_type elem, struct term *args) {
    int level = agree(s, op, args);
    return sweep_let(s, elem, args[op_table[op].operands - 1].vector, level,
                     c_operation(s->e, op, elem, args));
}

/* The f32 product that the node is, if it is made for one reader alone; else NULL. */
static struct node *lone_product(const struct emitter *e, struct node *node) {
    const struct value *value = value_of(e->l, node);
    if (!node->type.rank || value->stored || value->reads != 1) return NULL;
    if (node->op == OP_RESHAPE) return lone_product(e, node->args[0]);
    return node->op == OP_MUL && node->type.elem == TILEC_F32 ? node : NULL;
}

struct term sweep_add(struct sweep *s, struct term sum, struct node *node, struct view view) {
    struct node *product = lone_product(s->e, node);
    if (!product)
        return apply(s, OP_ADD, sum.elem, (struct term[]){sum, sweep_value(s, node, view)});
    struct term args[3] = {[2] = sum};
    for (int i = 0; i < 2; i++) args[i] = sweep_value(s, product->args[i], view);
    int level = agree(s, OP_FMA, args);
    return sweep_let(s, sum.elem, args[0].vector, level,
                     FORMAT(s->e, "mad_%s(%s, %s, %s)", c_type(s->e, sum.elem, args[0].vector),
                            args[0].text, args[1].text, args[2].text));
}

static struct term concatenate(struct sweep *s, struct node *node, struct view view) {
    int axis = node->at.axis;
    int side = view.bits[type_shift(node->type, axis) + node->type.bits[axis] - 1];
    struct view inner = operand_view(node, view);
    if (side < 0) return sweep_value(s, node->args[side == ALWAYS_1], inner);

    struct index index = {0};
    add_bit(&index, side, 1);
    struct term test[] = {sweep_index(s, &index), c_constant(s->e, TILEC_I32, 0)}, args[3];
    args[0] = apply(s, OP_EQ, TILEC_BOOL, test);
    for (int i = 0; i < 2; i++) args[i + 1] = sweep_value(s, node->args[i], inner);
    return apply(s, OP_SELECT, node->type.elem, args);
}

/* A mask that cuts a long row off, as a tensor's edge does, is not needed in the interior. */
static struct term select_in_row(struct sweep *s, struct node *node, struct view view,
                                 struct term *args) {
    struct emitter *e = s->e;
    int axis = node->type.rank - 1;
    struct bound bound = cpu_mask_bound(node->args[0], axis);
    struct index index = index_on_axis(view, node->type, axis);
    if (!bound.limit || !sweep_drop_counter(s, &index) ||
        memcmp(&index, &(struct index){0}, sizeof index) != 0)
        return apply(s, OP_SELECT, node->type.elem, args);

    sweep_narrow_interior(s, bound.start ? c_scalar(e, bound.start).text : "0",
                          FORMAT(e, "max_i32(%s, 0)", c_scalar(e, bound.limit).text));
    agree(s, OP_SELECT, args);
    struct term term = sweep_name(s, node->type.elem, true, s->depth);
    const char *type = c_type(e, term.elem, true);
    text_printf(&s->levels[s->depth], "const %s %s = %s;\n", type, term.text, args[1].text);
    text_printf(&s->edge, "const %s %s = %s;\n", type, term.text,
                c_operation(e, OP_SELECT, term.elem, args));
    return term;
}

/* Lanes past a tile's bound may hold any index, so these helpers wrap it. */
static struct term look_up(struct sweep *s, const struct node *node, struct term index) {
    const struct constants *table = node->at.table;
    const char *word =
        FORMAT(s->e, "look_up_%s(table%d, %d, %s)", c_type(s->e, TILEC_U32, index.vector),
               table->number, table->count, index.text);
    return sweep_let(s, node->type.elem, index.vector, index.level,
                     c_operation(s->e, OP_BITCAST, node->type.elem,
                                 &(struct term){word, TILEC_U32, .vector = index.vector}));
}

struct term sweep_compute(struct sweep *s, struct node *node, struct view view) {
    switch (node->op) {
    case OP_LOAD: return c_load(s, node, view);
    case OP_SHARED_LOAD:
        return sweep_let(s, node->type.elem, false, 0, c_array_element(s->e, node));
    case OP_CONCAT: return concatenate(s, node, view);
    case OP_LOOKUP: return look_up(s, node, sweep_value(s, node->args[0], view));
    case OP_RESHAPE: return sweep_value(s, node->args[0], view);
    case OP_BROADCAST:
    case OP_TRANSPOSE:
    case OP_SLICE: return sweep_value(s, node->args[0], operand_view(node, view));
    case OP_ADD: {
        bool first = lone_product(s->e, node->args[0]);
        return sweep_add(s, sweep_value(s, node->args[first], view), node->args[!first], view);
    }
    case OP_IOTA: {
        struct index index = index_on_axis(view, node->type, 0);
        return sweep_index(s, &index);
    }
    default: break;
    }
    if (!op_is(node->op, EACH))
        fail(s->e->kernel->job, TILEC_INTERNAL_ERROR, node->place, "no C for `%s`",
             op_table[node->op].text);
    struct term args[3] = {0};
    for (int i = 0; i < node->arg_count; i++) args[i] = sweep_value(s, node->args[i], view);
    if (node->op == OP_SELECT && args[0].vector && !s->short_rows)
        return select_in_row(s, node, view, args);
    return apply(s, node->op, node->type.elem, args);
}

/* Only cheap nodes are fused under several views, so remembering the last one is enough. */
struct term sweep_value(struct sweep *s, struct node *node, struct view view) {
    if (!node->type.rank) return c_scalar(s->e, node);
    struct known *known = &s->e->known[node->id];
    if (known->sweep != s->number || memcmp(&known->view, &view, sizeof view) != 0) {
        const struct buffer *buffer = value_of(s->e->l, node)->buffer;
        struct term term = buffer ? sweep_read(s, buffer, view) : sweep_compute(s, node, view);
        *known = (struct known){term, s->number, view};
    }
    return known->term;
}
