/* The exact best of each query's own candidates. */
#include "ops/core/declare.h"
#include "ops/search/search.h"

tilec_status rerank_keys(struct route *route, const struct selection *selection,
                         const struct question *question, tilec_tensor keys,
                         struct results results) {
    TRY(ROUTE_LAUNCH(route, "rerank_scores", tilec_tensor_arg("queries", &question->queries),
                     tilec_tensor_arg("base", &question->base), tilec_tensor_arg("keys", &keys),
                     tilec_integer_arg("metric", question->metric)));
    return run_selection(route, selection, keys, ranks_largest(question->metric), results);
}

static tilec_status rerank_route(struct route *route) {
    struct question all = question_of(route);
    int64_t total = all.queries.extents[0], queries = total,
            size = invocation_value(route->in, 'C');
    if (size >= 1 << 29)
        return invocation_refuse(route->in, "a query must have fewer than 2^29 candidates");
    tilec_tensor keys, table;
    struct selection selection;
    for (;; queries = ceiling(queries, 2), route->used = 0) {
        keys = ROUTE_SCRATCH(route, TILEC_I64, queries, 1, size);
        table = ROUTE_SCRATCH(route, TILEC_I32, queries, INT64_C(4) << log2_of((uint64_t)size | 1));
        plan_selection(route, queries, size, invocation_value(route->in, 'K'), &selection);
        if (route_has_fitted(route, 0) || queries == 1) break;
    }
    for (int64_t from = 0; from < total; from += queries) {
        int64_t count = least(queries, total - from);
        struct question batch = some_queries(all, from, count);
        keys.extents[0] = table.extents[0] = count;
        if (!route_wants_main_kernel(route))
            TRY(ROUTE_LAUNCH(
                route, "rerank_distinct",
                SLICE_ARG("candidates", route_tensor(route, "candidates"), from, count),
                tilec_tensor_arg("keys", &keys), tilec_tensor_arg("table", &table),
                tilec_integer_arg("rows", all.base.extents[0])));
        TRY(rerank_keys(route, &selection, &batch, keys, some_results(route, from, count)));
    }
    return TILEC_OK;
}

/* The exact K best of each query's own candidates, as knn gives them. An id that is no row of the
 * base, such as -1, is no candidate, and a repeated id counts once. */
OPERATION(rerank,
          (IN(queries, 'T', "...D"), IN(base, 'U', "ND"), IN(candidates, 'I', "...C"),
           OUT(ids, TILEC_I64, "...K"), OUT(scores, TILEC_F32, "...K")),
          (DERIVED(k, TILEC_I32, "K"), CHOICE(metric, TILEC_L2, metric_names)),
          .types = VECTOR_TYPES, .batch_axes = 1, .is_uncommon = true, .prepare = search_prepare,
          .route = rerank_route)
