/* The launches of kernels/topk.tile, which end every operation that gives the best k. */
#pragma once

#include "ops/core/runs.h"

enum { MOST_LEVELS = 4 };

/* The lists of kernels/lib/best.tile. */
struct lists {
    tilec_tensor keys; /* [queries, programs for each, room] */
    int64_t k, scan;
};

struct selection {
    bool by_radix; /* or else a GPU sorts runs, and merges them */
    int64_t run;
    int levels;
    struct lists lists[MOST_LEVELS]; /* what each launch of topk_select leaves */
    struct stages stages;
    tilec_tensor runs[2];
};

/* Each has a row for each query. `source` is for topk, whose values are its elements. */
struct results {
    tilec_tensor ids, values;
    const tilec_tensor *source;
};

/* Takes the scratch for lists whose programs each scan `size` entries, and meet other rows whose
 * scoring takes as long as scanning `more`. */
struct lists take_lists(struct route *route, int64_t queries, int64_t each, int64_t k, int64_t size,
                        int64_t more);

/* What a kernel needs to know of the lists of so many queries. */
#define LISTS_ARGS(lists, queries)                                                                 \
    SLICE_ARG("lists", &(lists)->keys, 0, queries), tilec_integer_arg("k", (lists)->k),            \
        tilec_integer_arg("SCAN", (lists)->scan)

/* Into how many lists to select from each query's `size` entries, to give all cores work. */
int64_t count_lists(const struct route *route, int64_t queries, int64_t size, int64_t k);

/* Takes the scratch for up to so many queries, with `size` entries each. */
void plan_selection(struct route *route, int64_t queries, int64_t size, int64_t k,
                    struct selection *selection);

/* Scores or keys [Q, N] as the kernels take them, and the same for the closed lists of so many
 * queries. */
tilec_tensor as_entries(tilec_tensor rows);
tilec_tensor closed_lists(const struct lists *lists, int64_t queries);

/* With a `first` id above 0, it adds to what the lists have. */
tilec_status select_into(struct route *route, tilec_tensor entries, const struct lists *lists,
                         int64_t first, bool largest);

tilec_status run_selection(struct route *route, const struct selection *selection,
                           tilec_tensor entries, bool largest, struct results results);
