/* Every extent is a power of two, so an element's row-major index is a string of bits, of which
 * each axis owns a run. These are maps from one tile's index to another's, or to bytes. */
#pragma once

#include "ir/ir.h"

static inline uint32_t axis_mask(struct type type, int axis) {
    return (uint32_t)(type_extent(type, axis) - 1) << type_shift(type, axis);
}
static inline uint32_t tile_mask(struct type type) { return (uint32_t)type_count(type) - 1; }

/* The XOR of the bases that `number` has bits for. */
uint32_t combine_bases(const uint32_t *bases, int count, uint32_t number);

/* The position of a basis in a list, or -1. */
int find_basis(const uint32_t *bases, int count, uint32_t basis);

struct index_map {
    uint32_t bits[MAX_TILE_BITS]; /* what each index bit becomes */
};

static inline uint32_t map_index(const struct index_map *map, uint32_t index) {
    return combine_bases(map->bits, MAX_TILE_BITS, index);
}

/* The index bit that becomes exactly `image`, or 0. */
uint32_t map_source(const struct index_map *map, uint32_t image);

static inline bool is_view(const struct node *node) {
    return node->op == OP_BROADCAST || node->op == OP_RESHAPE || node->op == OP_TRANSPOSE ||
           node->op == OP_SLICE || node->op == OP_CONCAT;
}

/* Between the index of a view or a reduction and that of its first operand. A bit that the other
 * side lacks becomes 0. */
struct index_map map_to_operand(const struct node *node);
struct index_map map_from_operand(const struct node *node);
