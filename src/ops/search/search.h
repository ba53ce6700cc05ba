/* The host's side of the operations on vectors. */
#pragma once

#include "ops/core/selection.h"
#include "tilec_ops.h"

enum { KNN_QUERIES = 1024 }; /* so many are searched for at once, unless the base is small */

extern const char *const metric_names[];

/* ---- Checks (checks.c) ---- */

/* The options that say which rows a query may be given. */
#define FILTER_TYPES (1 << TILEC_BOOL | 1 << TILEC_U8)

/* An operation's `set_aside` and `prepare`. They see to `k`, `metric` and `allow`, if it has those.
 */
void search_set_aside(struct invocation *in);
tilec_status search_prepare(struct invocation *in);

static inline tilec_metric metric_of(const struct invocation *in) {
    return (tilec_metric)invocation_integer(in, "metric", TILEC_L2);
}
static inline bool ranks_largest(tilec_metric metric) {
    return metric == TILEC_DOT || metric == TILEC_COSINE_SIMILARITY;
}
static inline bool is_angular(tilec_metric metric) {
    return metric == TILEC_COSINE || metric == TILEC_COSINE_SIMILARITY;
}

/* ---- Scores and their bounds (bounds.c) ---- */

/* A tensor that is left out has the rank 0. */
struct question {
    tilec_tensor queries, base;
    tilec_metric metric;
    tilec_tensor allow, exclude, norms;
};

static inline const tilec_tensor *if_given(const tilec_tensor *tensor) {
    return tensor->rank ? tensor : NULL;
}

/* From the operands of those names. */
struct question question_of(const struct route *route);

/* The same question for some of its queries, or some of its rows. */
struct question some_queries(struct question question, int64_t from, int64_t count);
struct question some_rows(struct question question, int64_t from, int64_t count);

/* The route's `ids` and `scores` for some of its queries. */
struct results some_results(const struct route *route, int64_t from, int64_t count);

/* For a batch of queries and a chunk of rows. Without products, the bounds are the scores. */
struct bounds {
    bool products;
    int64_t queries, rows;
    int64_t group, span; /* as in knn_bounds */
    tilec_tensor own, terms, table;
};

enum { SHORTEST_CHUNK = 256 };

/* Whether products would spare many rows their direct scores, if about `k` need those anyway. */
bool can_bound(const struct question *question, int64_t k);

/* The largest batch and chunk, with groups of one row. */
struct bounds choose_bounds(const struct route *route, const struct question *question,
                            bool products);
int64_t count_groups(const struct bounds *bounds, int64_t rows);
void take_bounds(struct route *route, struct bounds *bounds);

/* Halves the batch or the chunk, given the bytes of scratch that they led to. False if both are
 * the least. */
bool shrink_bounds(struct bounds *bounds, uint64_t bytes, int64_t k);

/* The two sides' parts of the bounds. `own` is NULL if the queries' are known already. */
tilec_status find_terms(struct route *route, const struct question *question,
                        const tilec_tensor *own, const tilec_tensor *terms);

/* Gives [queries, 1, groups] for a chunk that starts at the row `first`. */
tilec_status find_bounds(struct route *route, const struct bounds *bounds,
                         const struct question *chunk, int64_t first, tilec_tensor *table);

/* The `distances` kernel for few queries, and one that shares the loads for more. */
tilec_status find_dot_products(struct route *route, tilec_tensor queries, tilec_tensor base,
                               tilec_tensor scores);

/* ---- Exact search (knn.c), which other operations use too ---- */

struct knn {
    int64_t k; /* no more than there are rows */
    struct bounds bounds;
    bool has_lists;             /* not if one chunk's scores are all there are */
    struct lists lists, drafts; /* as in knn_select; with no drafts, their k is 0 */
    tilec_tensor pending;
    struct selection selection;
};

/* What scoring a gathered row costs, in scanned entries. */
enum { SCORING_WORK = 48 };

/* For select_by_bounds of kernels/knn.tile. */
tilec_tensor take_pending(struct route *route, const struct lists *lists, int64_t groups);

/* Takes the rest of a route's scratch. With `at_once`, all queries make one batch. */
tilec_status plan_knn(struct route *route, const struct question *question, int64_t k, bool at_once,
                      struct knn *knn);

/* The question may have fewer queries than the one that was planned for. */
tilec_status run_knn(struct route *route, const struct knn *knn, const struct question *question,
                     struct results results);

/* ---- Reranking (rerank.c) ---- */

/* Scores the rows whose ids are in keys[Q, 1, C], in place, and selects from those. */
tilec_status rerank_keys(struct route *route, const struct selection *selection,
                         const struct question *question, tilec_tensor keys,
                         struct results results);

/* ---- Sorting by labels (grouping.c) ---- */

tilec_tensor take_counts(struct route *route, int64_t places, int64_t groups);

/* As ivf_lists does, with the scratch from take_counts. */
tilec_status group_by_label(struct route *route, const tilec_tensor *counts,
                            const tilec_tensor *labels, const tilec_tensor *starts,
                            const tilec_tensor *members);
