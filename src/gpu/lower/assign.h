/* Which tiles live in registers, and in which layout. */
#pragma once

#include "gpu/layout.h"

struct home {
    /* Views, and arithmetic on `iota`, have no registers: each use makes them in its own layout. */
    bool lazy;
    bool cheap; /* lazy, and made from scalars alone */
    bool peeks; /* lazy, and made from regions */
    int depth;  /* of lazy nodes under it */

    /* Where a tile lives. For a lazy one, a layout that is cheap to ask for; or NULL. */
    const struct layout *layout;
};

/* Indexed by a node's id. Fails with TILEC_TOO_LARGE if the tiles crowd the registers. */
const struct home *assign_layouts(struct kernel *kernel);
void check_registers(struct kernel *kernel, const struct home *homes);

/* The layout for an access to a tensor: `offered`, unless that is NULL or would scatter it. */
struct layout access_layout(const struct kernel *kernel, const struct node *access,
                            const struct layout *offered);

/* The layout of a product's result, and that of k values of an operand from 0 on. */
struct layout product_layout(const struct kernel *kernel, const struct node *dot);
struct layout operand_layout(const struct kernel *kernel, const struct node *dot, int side, int k);

/* For an access whose window is in shared memory. Every thread has whole 16-byte pieces, even if
 * that leaves some threads with copies. */
struct layout pieces_layout(const struct kernel *kernel, const struct node *access);

/* Fails with TILEC_TOO_LARGE if a thread needs more than it has, and anything is left to try. */
void require_registers(struct kernel *kernel, const struct place *place, int needed);

/* From the index that the instructions give an operand's element, to its own. */
struct index_map order_of_depth(const struct node *dot, int side);
