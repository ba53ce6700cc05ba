#include "ir/maps.h"

uint32_t combine_bases(const uint32_t *bases, int count, uint32_t number) {
    uint32_t sum = 0;
    for (number &= (1U << count) - 1; number; number &= number - 1)
        sum ^= bases[trailing_zeros(number)];
    return sum;
}

int find_basis(const uint32_t *bases, int count, uint32_t basis) {
    for (int i = 0; i < count; i++)
        if (bases[i] == basis) return i;
    return -1;
}

uint32_t map_source(const struct index_map *map, uint32_t image) {
    int bit = find_basis(map->bits, MAX_TILE_BITS, image);
    return bit < 0 ? 0 : 1U << bit;
}

struct index_map map_to_operand(const struct node *node) {
    struct type to = node->args[0]->type, from = node->type;
    struct index_map map = {{0}};
    if (node->op == OP_RESHAPE) {
        for (int bit = 0; bit < type_bits(from); bit++) map.bits[bit] = 1U << bit;
        return map;
    }
    for (int axis = 0; axis < to.rank; axis++) {
        bool swapped = node->op == OP_TRANSPOSE && axis >= to.rank - 2;
        int twin = swapped ? 2 * to.rank - 3 - axis : axis;
        for (int bit = 0; bit < min_int(from.bits[axis], to.bits[twin]); bit++)
            map.bits[type_shift(from, axis) + bit] = 1U << (type_shift(to, twin) + bit);
    }
    return map;
}

struct index_map map_from_operand(const struct node *node) {
    struct index_map forward = map_to_operand(node), back;
    for (int bit = 0; bit < MAX_TILE_BITS; bit++) back.bits[bit] = map_source(&forward, 1U << bit);
    return back;
}
