/* The plan of a merge sort that keeps only the best k of each run. */
#pragma once

#include "ops/core/route.h"

enum { MOST_STAGES = 32 };

static inline int64_t least(int64_t a, int64_t b) { return a < b ? a : b; }
static inline int64_t most(int64_t a, int64_t b) { return a > b ? a : b; }
static inline int64_t ceiling(int64_t a, int64_t b) { return (a + b - 1) / b; }

/* What one launch leaves for each row: so many runs, each merged from `ways` of the last stage. */
struct stage {
    int64_t runs, length, ways;
};

struct stages {
    int count;
    struct stage items[MOST_STAGES];
    /* The stages before the last take turns at two stretches of scratch, with this many places for
     * each row. */
    int64_t stretches[2];
};

/* For rows of `size` places, which is at least k, and first runs of that length. */
struct stages plan_stages(const struct route *route, int64_t size, int64_t k, int64_t first);

/* Divides the start of a tensor's last axis into a stage's runs. */
tilec_tensor as_runs(tilec_tensor tensor, struct stage stage);
