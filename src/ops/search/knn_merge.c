/* Plans the merge sort of kernels/knn_merge.tile. */
#include "ops/core/declare.h"
#include "ops/search/search.h"

enum { RUN = 256 };

struct sort {
    int64_t places; /* for each query */
    struct stages stages;
    tilec_tensor scores[2], ids[2];
};

static void plan_sort(struct route *route, int64_t queries, int64_t places, struct sort *sort) {
    int64_t k = invocation_value(route->in, 'K');
    sort->places = most(places, k);
    sort->stages = plan_stages(route, sort->places, k, RUN);
    for (int side = 0; side < 2; side++) {
        sort->scores[side] = ROUTE_SCRATCH(route, TILEC_F32, queries, sort->stages.stretches[side]);
        sort->ids[side] = ROUTE_SCRATCH(route, TILEC_I64, queries, sort->stages.stretches[side]);
    }
}

static tilec_status run_sort(struct route *route, const struct sort *sort, int64_t from,
                             int64_t count) {
    tilec_tensor scores = view_slice(*route_tensor(route, "shard_scores"), 0, from, count);
    tilec_tensor ids = view_slice(*route_tensor(route, "shard_ids"), 0, from, count);
    for (int i = 0; i < sort->stages.count; i++) {
        struct stage stage = sort->stages.items[i];
        struct results to = {view_slice(sort->ids[i % 2], 0, 0, count),
                             .values = view_slice(sort->scores[i % 2], 0, 0, count)};
        if (i == sort->stages.count - 1) to = some_results(route, from, count);
        to.ids = as_runs(to.ids, stage), to.values = as_runs(to.values, stage);
        TRY(ROUTE_LAUNCH(route, i ? "knn_join" : "knn_runs",
                         tilec_tensor_arg("shard_scores", &scores),
                         tilec_tensor_arg("shard_ids", &ids),
                         tilec_tensor_arg("scores", &to.values), tilec_tensor_arg("ids", &to.ids),
                         tilec_integer_arg("largest", ranks_largest(metric_of(route->in))),
                         i ? tilec_integer_arg("ways", stage.ways)
                           : tilec_integer_arg("length", least(sort->places, RUN))));
        scores = to.values, ids = to.ids;
    }
    return TILEC_OK;
}

static tilec_status knn_merge_route(struct route *route) {
    const int64_t *shards = route_tensor(route, "shard_ids")->extents;
    int64_t total = shards[0], queries = total, places = shards[1] * shards[2];
    if (places > INT32_MAX - RUN)
        return invocation_refuse(route->in, "a query may have 2^31 places in all its shards");
    if (route->target->kind == TARGET_CPU)
        return ROUTE_LAUNCH(route, "knn_heapsort",
                            tilec_integer_arg("largest", ranks_largest(metric_of(route->in))));
    struct sort sort;
    for (;; queries = ceiling(queries, 2), route->used = 0) {
        plan_sort(route, queries, places, &sort);
        if (route_has_fitted(route, 0) || queries == 1) break;
    }
    for (int64_t from = 0; from < total; from += queries)
        TRY(run_sort(route, &sort, from, least(queries, total - from)));
    return TILEC_OK;
}

/* The best K of P shards' results. These may be in any order, and each shard's offset is added to
 * its ids. */
OPERATION(knn_merge,
          (IN(shard_ids, TILEC_I64, "...PL"), IN(shard_scores, TILEC_F32, "...PL"),
           OUT(ids, TILEC_I64, "...K"), OUT(scores, TILEC_F32, "...K")),
          (DERIVED(k, TILEC_I32, "K"), CHOICE(metric, TILEC_L2, metric_names),
           OPTIONAL_IN(offsets, TILEC_I64, "P")),
          .batch_axes = 1, .prepare = search_prepare, .route = knn_merge_route)
