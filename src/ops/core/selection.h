/* The launches of kernels/topk.tile, which end every operation that gives the best k. */
#pragma once

#include "ops/core/runs.h"

enum { MOST_LEVELS = 4 };

struct selection {
    int64_t k, run;
    int levels;
    tilec_tensor lists[MOST_LEVELS]; /* what each launch of topk_select leaves */
    struct stages stages;
    tilec_tensor runs[2];
};

/* Each has a row for each query. `source` is for topk, whose values are its elements. */
struct results {
    tilec_tensor ids, values;
    const tilec_tensor *source;
};

/* SCAN of kernels/lib/best.tile. */
int64_t scan_width(const struct route *route);

/* Scratch for lists of k, each of which meets `met` keys in a launch, up to `at_once` at a time. */
tilec_tensor take_lists(struct route *route, int64_t queries, int64_t lists, int64_t k, int64_t met,
                        int64_t at_once);

/* Into how many lists to select from each query's `size` entries, to give all cores work. */
int64_t count_lists(const struct route *route, int64_t queries, int64_t size, int64_t k);

/* Takes the scratch for up to so many queries, with `size` entries each. */
void plan_selection(struct route *route, int64_t queries, int64_t size, int64_t k,
                    struct selection *selection);

/* Scores or keys [Q, N] as the kernels take them, and the same for the closed lists of so many
 * queries. */
tilec_tensor as_entries(tilec_tensor rows);
tilec_tensor closed_lists(const struct route *route, tilec_tensor lists, int64_t queries,
                          int64_t k);

tilec_status select_into(struct route *route, tilec_tensor entries, const tilec_tensor *lists,
                         int64_t k, int64_t first, bool largest);

tilec_status run_selection(struct route *route, const struct selection *selection,
                           tilec_tensor entries, bool largest, struct results results);
