/* Chooses the tiles of a large product on a GPU, and into how many shares to cut K. */
#pragma once

#include "ops/core/route.h"

enum { LEAST_SHARE = 512 }; /* of K, that makes a program of its own worthwhile */

/* 0 leaves a side to the kernel. */
struct tiling {
    int rows, columns;
    int64_t splits;
};

/* For the route of matmul, on a target with matrix units and room for rings of their operands. */
tilec_status choose_tiling(const struct route *route, struct tiling *tiling);
