/* Where each element of a product's operand is used many times, it pays to copy it first to where a
 * GPU can be fed fastest: aligned, in a type that the tensor cores take, and the way round that it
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

/* Whether a GPU can load 16 bytes of an operand at a time, along `axis` if that is not -1. */
bool loads_well(const struct route *route, const char *name, int axis);

/* Where that lets them be streamed, views several rows of quantised weights [P, Q, N, R] as one,
 * and gives their number: the PHASES of kernels/lib/weights.tile. */
int join_rows(tilec_tensor *w);

tilec_tensor transposed_matrices(tilec_tensor view);

/* As the function of this name in kernels/lib/operands.tile. */
tilec_type operand_type(const struct route *route, tilec_type a, tilec_type b);

/* Wants a copy of `a` if it has another type than this, and there is room. */
void plan_rounding(struct route *route, tilec_type type, struct packing *packing);

/* For `a` and `b`. It takes the route's first scratch, or wants no copy where there is no room. */
void plan_packings(struct route *route, struct packing packings[2]);

tilec_status pack(struct route *route, const struct packing *packing);

/* Whether a unit that only some operands suit can take these as they are. */
bool go_uncast(const struct route *route, const struct packing packings[2]);

/* In the order of tilec_activation, and then NULL. */
extern const char *const activation_names[];
