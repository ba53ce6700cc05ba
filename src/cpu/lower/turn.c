/* Transposes words in registers, and with that fills and reads the rows of the pass `turn`. */
#include "cpu/lower/lower.h"

enum { TURNING_SHARE = 4 };

/* ---- In registers ---- */

/* Within each four lanes, the lower or the upper halves of x and y in turn. */
static struct node *zip(struct lowering *l, struct node *x, struct node *y, int upper) {
    int32_t *lanes = NEW_ARRAY(l->arena, int32_t, l->lanes);
    for (int i = 0; i < l->lanes; i++)
        lanes[i] = (i & ~3) + (i & 3) / 2 + 2 * upper + (i & 1) * l->lanes;
    return ir_node(l->b, OP_PERMUTE, x->type, (struct attrs){.steps = lanes}, ARGS(x, y));
}

void turn_blocks(struct lowering *l, struct node *rows[4]) {
    struct node *zipped[4];
    for (int i = 0; i < 4; i++) zipped[i] = zip(l, rows[i % 2], rows[i % 2 + 2], i / 2);
    for (int i = 0; i < 4; i++) rows[i] = zip(l, zipped[i & 2], zipped[(i & 2) + 1], i % 2);
}

/* Of the blocks of this size, x's even and y's even ones in turn; or the odd ones. */
static struct node *pair_blocks(struct lowering *l, struct node *x, struct node *y, int size,
                                int odd) {
    int32_t *lanes = NEW_ARRAY(l->arena, int32_t, l->lanes);
    for (int i = 0; i < l->lanes; i++)
        lanes[i] = (i & ~size) + odd * size + (i & size ? l->lanes : 0);
    return ir_node(l->b, OP_PERMUTE, x->type, (struct attrs){.steps = lanes}, ARGS(x, y));
}

void turn_square(struct lowering *l, struct node **rows) {
    for (int i = 0; i < l->lanes; i += 4) turn_blocks(l, rows + i);
    for (int size = 4; size < l->lanes; size *= 2) {
        for (int i = 0; i < l->lanes; i++) {
            if (i & size) continue;
            struct node *x = rows[i], *y = rows[i + size];
            rows[i] = pair_blocks(l, x, y, size, 0);
            rows[i + size] = pair_blocks(l, x, y, size, 1);
        }
    }
}

/* ---- Rows ---- */

/* Where a tile's rows lie. */
struct rows_at {
    struct node *first, *pitch; /* the address of the first byte, and the bytes between rows */
    struct node *row,
        *rows; /* the first row, and how many the tensor has: 0 if another axis is outside */
    struct node *start, *length; /* the same along a row, in bytes */
};

static struct rows_at locate_rows(struct lowering *l, const struct node *rows) {
    struct builder *b = l->b;
    const struct tensor *tensor = access_tensor(l->kernel, rows);
    struct rows_at source = {tensor_address(b, rows->at.tensor),
                             .pitch = tensor_pitch(b, tensor, rows->at.axis)};
    struct places others = {0};
    for (int axis = 0; axis < tensor->rank; axis++) {
        struct node *place = as_size(b, scalar_of(l, rows->args[axis])),
                    *extent = as_size(b, scalar_of(l, tensor->extents[axis]));
        if (axis == tensor->facts.unit_axis) {
            source.start = plus_imm(b, times(b, place, (int64_t)rows->at.imm), rows->at.first);
            source.length = times(b, extent, elem_bytes(tensor->elem));
            continue;
        }
        source.first =
            plus(b, source.first, ir_binary(b, OP_MUL, place, tensor_pitch(b, tensor, axis)));
        if (axis == rows->at.axis)
            source.row = place, source.rows = extent;
        else
            others.places[others.count] = place, others.limits[others.count++] = extent;
    }
    source.first = plus(b, source.first, source.start);
    source.rows = limit_if_inside(b, &others, source.rows);
    return source;
}

/* Copies the rows to a place where they are whole, with zeros for what is outside. */
static void copy_edge(struct lowering *l, struct rows_at from, struct node *to, int rows,
                      int bytes) {
    struct builder *b = l->b;
    struct node *row = begin_count(b, size_of(b, 0), size_of(b, rows), 1);
    struct places others = {1, {plus(b, from.row, row)}, {from.rows}};
    struct node *limit = limit_if_inside(b, &others, from.length);
    struct node *origin = ir_binary(
        b, OP_SUB, plus(b, from.first, ir_binary(b, OP_MUL, row, from.pitch)), from.start);
    struct node *at = begin_count(b, size_of(b, 0), size_of(b, bytes), l->lanes);
    struct attrs attrs = {.imm = true, .site = ++l->sites};
    struct node *part = ir_node(
        b, OP_READ_EDGE, lanes_of(l, TILEC_U8), attrs,
        ARGS(origin, size_of(b, 1), plus(b, from.start, at), limit, ir_const(b, TILEC_U8, 0)));
    write_memory(b, plus(b, plus(b, to, times(b, row, bytes)), at), part);
    ir_end(b, NO_ARGS), ir_end(b, NO_ARGS);
}

/* Its operands are the words' address, the rows' and their pitch, and the address to prefetch from.
 */
static void turn_rows(struct lowering *l, int rows, int bytes, struct node *operands[4]) {
    struct builder *b = l->b;
    struct node_table outer = begin_apart(b, 4, operands);
    struct node *ahead = ir_variable(b, operands[3]), *pitch = operands[2], *vectors[4];
    struct node *row = begin_count(b, size_of(b, 0), size_of(b, rows), l->lanes);
    struct node *first = plus(b, operands[1], ir_binary(b, OP_MUL, row, pitch));
    struct node *at = begin_count(b, size_of(b, 0), size_of(b, bytes), ROWS_PIECE);
    struct node *from =
        plus(b, first, bytes % ROWS_PIECE ? ir_binary_imm(b, OP_MIN, at, bytes - ROWS_PIECE) : at);
    for (int i = 0; i < 4; i++) {
        struct node *pieces[MAX_LANES / 4];
        for (int j = 0; j < l->lanes / 4; j++)
            pieces[j] = read_memory(l, vector_type(TILEC_U32, 4),
                                    plus(b, from, times(b, pitch, 4 * j + i)), 0);
        vectors[i] = l->lanes == 4 ? pieces[0]
                                   : ir_node(b, OP_JOIN, lanes_of(l, TILEC_U32), NO_ATTRS,
                                             l->lanes / 4, pieces);
    }
    turn_blocks(l, vectors);
    struct node *to = plus(b, plus(b, operands[0], times(b, row, 4)), times(b, at, rows));
    for (int i = 0; i < 4; i++) write_memory(b, plus_imm(b, to, INT64_C(4) * i * rows), vectors[i]);

    struct node *line = ir_get(b, ahead);
    for (int i = 0; i < ROWS_PIECE * l->lanes / TURNING_SHARE; i += LINE_BYTES)
        prefetch(b, plus_imm(b, line, i), 2);
    ir_set(b, ahead, plus_imm(b, line, (int64_t)ROWS_PIECE * l->lanes / TURNING_SHARE));
    ir_end(b, NO_ARGS), ir_end(b, NO_ARGS);
    end_apart(b, outer);
}

/* Many short streams defeat the processor's prefetcher. The rows that follow these are one long
 * stream, of which each step along the rows fetches its share. */
void lower_rows(struct lowering *l, const struct node *rows) {
    struct builder *b = l->b;
    int count = type_extent(rows->type, 1), bytes = rows->at.count,
        padded = round_up(bytes, l->lanes);
    struct rows_at source = locate_rows(l, rows);
    struct node *first = ir_variable(b, source.first), *pitch = ir_variable(b, source.pitch);
    struct node *inside = ir_binary(b, OP_AND, spans(b, source.row, size_of(b, count), source.rows),
                                    spans(b, source.start, size_of(b, bytes), source.length));
    begin_branch(b, ir_unary(b, OP_NOT, inside), UNLIKELY);
    struct node *copy = in_scratch(b, reserve_scratch(l, (size_t)count * padded));
    copy_edge(l, source, copy, count, padded);
    ir_set(b, first, copy);
    ir_set(b, pitch, size_of(b, padded));
    ir_end(b, NO_ARGS);

    struct node *ahead = plus(b, plus(b, source.first, times(b, source.pitch, count)),
                              times(b, source.start, count - 1));
    struct node *operands[4] = {l->buffers[value_of(l->sched, rows)->buffer->id].address,
                                ir_get(b, first), [3] = ahead};
    operands[2] = ir_get(b, pitch);
    turn_rows(l, count, bytes, operands);
    int fetched = count * round_up(bytes, ROWS_PIECE) / TURNING_SHARE;
    l->backlog = (struct backlog){b->block, plus_imm(b, ahead, fetched), count * bytes - fetched};
}

struct backlog take_backlog(struct lowering *l, int parts, int of) {
    struct backlog taken = l->backlog;
    taken.bytes = taken.block == l->b->block ? taken.bytes * parts / of : 0;
    if (!taken.bytes) return taken;
    l->backlog.first = plus_imm(l->b, taken.first, taken.bytes);
    l->backlog.bytes -= taken.bytes;
    return taken;
}

void fetch_backlog(struct builder *b, struct backlog backlog, struct node *turn, int turns,
                   int step, int steps) {
    int share = (backlog.bytes + turns - 1) / turns, lines = (share + LINE_BYTES - 1) / LINE_BYTES;
    for (int line = lines * step / steps; line < lines * (step + 1) / steps; line++)
        prefetch(
            b,
            plus_imm(b, plus(b, backlog.first, times(b, turn, share)), (int64_t)line * LINE_BYTES),
            2);
}

struct node *lower_pick(struct sweep *s, const struct node *pick, struct view view) {
    struct builder *b = s->b;
    const struct node *rows = pick->args[0];
    struct index place = {.constant = (int)pick->at.imm}, index = {0};
    for (int bit = 0; bit < type_bits(pick->type); bit++) {
        index_add_bit(&place, view.bits[bit], pick->at.steps[bit]);
        index_add_bit(&index, view.bits[bit], pick->at.steps[MAX_TILE_BITS + bit]);
    }
    int piece = place.constant & -ROWS_PIECE,
        byte = place.constant + max_int(piece + ROWS_PIECE - rows->at.count, 0);
    index.constant += byte / 4 * type_extent(rows->type, 1);
    struct node *word = read_buffer(s, value_of(s->l->sched, rows)->buffer, &index, s->site);
    word = ir_binary_imm(b, OP_SHR, word, INT64_C(8) * (byte % 4));
    tilec_type elem = pick->type.elem;
    return elem_is_integer(elem)
               ? ir_cast(b, elem, word)
               : ir_bitcast(b, elem, ir_cast(b, elem_unsigned(elem_bytes(elem)), word));
}
