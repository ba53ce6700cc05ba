/* The best k of each row. */
#include "ops/core/declare.h"
#include "ops/core/selection.h"

static tilec_status topk_prepare(struct invocation *in) {
    if (invocation_has(in, "k")) {
        int64_t k = invocation_integer(in, "k", 0);
        if (k < 0 || k > INT32_MAX) return invocation_refuse(in, "'k' must be from 0 to N");
        TRY(invocation_learn(in, 'K', k, "k"));
    }
    if (invocation_knows(in, 'K') && invocation_knows(in, 'N') &&
        invocation_value(in, 'K') > invocation_value(in, 'N'))
        return invocation_refuse(in, "K is more than a row has: %s, but %s",
                                 invocation_origin(in, 'K').text, invocation_origin(in, 'N').text);
    return TILEC_OK;
}

static tilec_status topk_route(struct route *route) {
    const tilec_tensor *x = route_tensor(route, "x");
    int64_t total = x->extents[0], rows = total;
    struct selection selection;
    for (;; rows = ceiling(rows, 2), route->used = 0) {
        plan_selection(route, rows, x->extents[1], invocation_value(route->in, 'K'), &selection);
        if (route_has_fitted(route, 0) || rows == 1) break;
    }
    for (int64_t from = 0; from < total; from += rows) {
        int64_t count = least(rows, total - from);
        tilec_tensor part = view_slice(*x, 0, from, count);
        struct results results = {view_slice(*route_tensor(route, "ids"), 0, from, count),
                                  view_slice(*route_tensor(route, "values"), 0, from, count),
                                  &part};
        TRY(run_selection(route, &selection, as_entries(part),
                          invocation_integer(route->in, "largest", true), results));
    }
    return TILEC_OK;
}

/* The K best elements of each row, and their places. The best comes first. Ties go by place, and
 * NaN is worst. */
OPERATION(topk, (IN(x, 'T', "...N"), OUT(values, 'T', "...K"), OUT(ids, TILEC_I64, "...K")),
          (DERIVED(k, TILEC_I32, "K"), FLAG(largest, true)), .batch_axes = 1,
          .prepare = topk_prepare, .route = topk_route)
