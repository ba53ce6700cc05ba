/* Tiles of integers that are linear in the bits of their own index, as `j + 2 * iota(n)` is. In any
 * layout, such a tile is a part that a thread's number decides plus a constant for each register.
 */
#pragma once

#include "ir/maps.h"

/* An element is scalar + constant + the steps of the bits that are set in its index. */
struct linear {
    struct node *scalar; /* or NULL */
    int32_t constant;
    int32_t steps[MAX_TILE_BITS]; /* none is negative */
};

/* For an i32 or a u32 of any rank. All its sums but that with the scalar are far from wrapping. */
bool linear_form(struct node *node, struct linear *form);

/* The sum of the steps for an index's bits; for all bits, that is how far the elements reach. */
int32_t linear_offset(const int32_t *steps, uint32_t index);
static inline int32_t linear_reach(const int32_t *steps) {
    return linear_offset(steps, (1U << MAX_TILE_BITS) - 1);
}
