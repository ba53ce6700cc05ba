/* Chooses the tiles of a large product on a GPU, and into how many shares to cut K. */
#pragma once

#include "ops/core/route.h"

enum {
    LEAST_SPLIT = 512, /* of K, that makes a program of its own worthwhile */
    MOST_SPLITS = 16,
};

/* 0 leaves a side to the kernel. */
struct tiling {
    int rows, columns;
    int64_t splits;
};

/* For a target with tensor cores, and room for a pipeline of their operands. */
enum operands { PLAIN_OPERANDS, DECODED_WEIGHTS };
tilec_status choose_tiling(const struct route *route, enum operands operands,
                           struct tiling *tiling);
