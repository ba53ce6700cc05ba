/* A CPU rounds activations to 8 bits once, for products of bytes: see kernels/lib/rounded.tile. */
#pragma once

#include "ops/core/route.h"

struct rounding {
    int64_t height, depth; /* of a tile */
    tilec_tensor a, codes, factors;
};

/* For a[P, Q, M, K]. False if the call does not allow that, or it gains nothing or has no room. */
bool plan_bytes(struct route *route, const tilec_tensor *a, int64_t height, struct rounding *it);

/* Launches `round_rows`, and then the kernel that multiplies. */
tilec_status launch_on_bytes(struct route *route, const struct rounding *it, const char *kernel,
                             tilec_arg weights);
