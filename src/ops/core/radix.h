/* The launches of kernels/topk_radix.tile, which is a GPU's usual way to the best k. */
#pragma once

#include "ops/core/route.h"

/* Whether shared memory has room for so many keys. */
bool radix_fits(const struct route *route, int64_t k);

/* How many programs should share each query's `size` entries. */
int64_t radix_shares(const struct route *route, int64_t queries, int64_t size, int64_t k);

/* `ids` is [queries, shares, k]. Without `values`, it gets keys. */
tilec_status launch_radix(struct route *route, tilec_tensor entries, tilec_tensor ids,
                          tilec_arg order, const tilec_tensor *values, const tilec_tensor *source);
