/* Where each element of a product's operand is used many times, it pays to copy it first to where a
 * GPU can be fed fastest: aligned, in a type that the matrix unit takes, and the way round that it
 * needs. */
#pragma once

#include "ops/core/route.h"

enum { FEW_ROWS = 16 }; /* of a product, which then waits for memory alone */

struct packing {
    bool wanted;
    tilec_tensor from, to; /* of the copy, with the dense axis last */
    tilec_tensor operand;  /* what the product reads, copied or not */
};

/* The hardware's best unit for the type that the launch's options allow, or NULL. */
const struct matrix_unit *unit_for(const struct route *route, tilec_type type);

/* For `a` and `b`. It takes the route's first scratch, or wants no copy where there is no room. */
void plan_packings(struct route *route, struct packing packings[2]);

tilec_status pack(struct route *route, const struct packing *packing);

/* Whether a unit that only some operands suit can take these as they are. */
bool go_uncast(const struct route *route, const struct packing packings[2]);
