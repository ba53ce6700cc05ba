/* Where each element of a product's operand is used many times, it pays to copy it first to where a
 * GPU can be fed fastest: aligned, in a type that the tensor cores take, and the way round that it
 * needs. */
#pragma once

#include "ops/core/route.h"

enum { TILE_SIDE = 64 }; /* of a small tile of the result */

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

/* Into how many parts to cut K, for programs of so many columns. Where TMA feeds the tensor cores,
 * stream-K does that within one launch, unless there are very few programs. */
tilec_status plan_splits(const struct route *route, int width, bool may_stream, int64_t *splits);

/* In the order of tilec_activation, and then NULL. */
extern const char *const activation_names[];
