#include "passes/pieces.h"

enum { LEAST_PIECE = 16 /* which a matrix unit needs */, MOST_PIECES = 4 /* on an axis */ };

int pieces_reach(const struct cutter *c, struct type type, int axis) {
    int extent = type_extent(type, axis), length = type_length(type, axis), grain = LEAST_PIECE;
    if (c->only_pads || extent <= grain) return extent;
    while (count_ones((uint32_t)round_up(length, grain)) > MOST_PIECES) grain *= 2;
    return round_up(length, grain);
}

int count_pieces(const struct cutter *c, struct type type) {
    int count = 1;
    for (int axis = 0; axis < type.rank; axis++)
        count *= count_ones((uint32_t)pieces_reach(c, type, axis));
    return count;
}

struct piece piece_moved(const struct cutter *c, struct piece piece, struct type type, int axis,
                         int start) {
    piece.start[axis] = start;
    piece.type.bits[axis] = (uint8_t)log2_of((uint64_t)(pieces_reach(c, type, axis) - start));
    return piece;
}

struct piece piece_at(const struct cutter *c, struct type type, int number) {
    struct piece piece = {.type = type_padded(type)};
    for (int axis = type.rank; axis--;) {
        int count = count_ones((uint32_t)pieces_reach(c, type, axis));
        piece = piece_moved(c, piece, type, axis, 0);
        for (int i = 0; i < number % count; i++)
            piece = piece_moved(c, piece, type, axis,
                                piece.start[axis] + type_extent(piece.type, axis));
        number /= count;
    }
    return piece;
}

/* Padding that no piece has repeats the first half, so that its values stay within their range. */
static struct node *join_halves(struct cutter *c, struct node *old, struct piece part, int axis) {
    struct piece half = part;
    half.type.bits[axis]--;
    struct node *first = part_of(c, old, half), *second = first;
    half.start[axis] += type_extent(half.type, axis);
    if (half.start[axis] < pieces_reach(c, old->type, axis)) second = part_of(c, old, half);
    return ir_node(&c->r.b, OP_CONCAT, type_with(part.type, old->type.elem),
                   (struct attrs){.axis = (uint8_t)axis}, ARGS(first, second));
}

struct node *part_of(struct cutter *c, struct node *old, struct piece part) {
    struct builder *b = &c->r.b;
    if (!old->type.rank) return rewritten(&c->r, old);
    struct node *scalar = ir_splat_of(old);
    if (scalar) return ir_broadcast(b, rewritten(&c->r, scalar), part.type);

    int number = 0, within[MAX_RANK];
    for (int axis = 0; axis < old->type.rank; axis++) {
        int reach = pieces_reach(c, old->type, axis), start = part.start[axis];
        int size = 1 << log2_of((uint64_t)(reach ^ start)); /* of the piece that has the start */
        if (type_extent(part.type, axis) > size) return join_halves(c, old, part, axis);
        within[axis] = start % size;
        number =
            number * count_ones((uint32_t)reach) + count_ones((uint32_t)(start - within[axis]));
    }
    struct node *x = c->pieces[old->id] ? c->pieces[old->id][number] : rewritten(&c->r, old);
    for (int axis = 0; axis < old->type.rank; axis++)
        x = ir_slice(b, x, axis, within[axis], type_extent(part.type, axis));
    return x;
}
