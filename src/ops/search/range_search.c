/* Plans the launches of kernels/range_search.tile. */
#include "ops/core/declare.h"
#include "ops/search/search.h"

#include <math.h>

enum { SEGMENT = 4096 };

static tilec_status range_prepare(struct invocation *in) {
    if (!invocation_has(in, "radius") && !in->is_sample)
        return invocation_refuse(in, "'radius' is missing");
    if (isnan(invocation_real(in, "radius"))) return invocation_refuse(in, "'radius' is NaN");
    if (in->is_sample) invocation_assume(in, 'Q', KNN_QUERIES);
    TRY(invocation_learn(in, 'S', invocation_value(in, 'Q') + 1, "queries"));
    return search_prepare(in);
}

struct range {
    struct bounds bounds;
    int64_t segment;
    tilec_tensor places;
};

static void plan_range(struct route *route, const struct question *all, struct range *range) {
    range->bounds = choose_bounds(route, all, can_bound(all, 0));
    do {
        route->used = 0;
        range->segment = least(SEGMENT, most(range->bounds.rows, 1));
        range->places = ROUTE_SCRATCH(route, TILEC_I64, range->bounds.queries,
                                      ceiling(most(all->base.extents[0], 1), range->segment));
        take_bounds(route, &range->bounds);
    } while (!route_has_fitted(route, 0) && shrink_bounds(&range->bounds, route->used, 64));
}

/* With a single chunk, the bounds from the counting serve for the writing too. */
static tilec_status scan_base(struct route *route, const struct range *range,
                              const struct question *batch, tilec_tensor *table, bool writes) {
    int64_t rows = batch->base.extents[0], step = range->bounds.rows;
    bool again = range->bounds.products;
    for (int64_t first = 0; first < rows; first += step) {
        struct question chunk = some_rows(*batch, first, least(step, rows - first));
        if (!writes || step < rows) TRY(find_bounds(route, &range->bounds, &chunk, first, table));
        TRY(ROUTE_LAUNCH(
            route, "range_scan", tilec_tensor_arg("bounds", table),
            SLICE_ARG("places", &range->places, 0, batch->queries.extents[0]),
            tilec_real_arg("radius", invocation_real(route->in, "radius")),
            tilec_integer_arg("first", first), tilec_integer_arg("rows", chunk.base.extents[0]),
            tilec_integer_arg("segment", range->segment),
            tilec_tensor_arg("queries", again ? &chunk.queries : NULL),
            tilec_tensor_arg("base", again ? &chunk.base : NULL),
            tilec_tensor_arg("allow", again ? if_given(&chunk.allow) : NULL),
            tilec_tensor_arg("exclude", again ? if_given(&chunk.exclude) : NULL),
            tilec_tensor_arg("ids", writes ? route_tensor(route, "ids") : NULL),
            tilec_tensor_arg("scores", writes ? route_tensor(route, "scores") : NULL)));
    }
    return TILEC_OK;
}

static tilec_status range_route(struct route *route) {
    struct question all = question_of(route);
    struct range range;
    plan_range(route, &all, &range);
    if (!all.base.extents[0]) range.places.extents[1] = 0;
    int64_t total = all.queries.extents[0], from = 0;
    do {
        int64_t count = least(range.bounds.queries, total - from);
        struct question batch = some_queries(all, from, count);
        tilec_tensor table;
        TRY(scan_base(route, &range, &batch, &table, false));
        TRY(ROUTE_LAUNCH(route, "range_places", SLICE_ARG("places", &range.places, 0, count),
                         tilec_integer_arg("done", from)));
        if (invocation_value(route->in, 'R')) TRY(scan_base(route, &range, &batch, &table, true));
    } while ((from += range.bounds.queries) < total);
    return ROUTE_LAUNCH(route, "range_spare",
                        tilec_real_arg("worst", ranks_largest(all.metric) ? -INFINITY : INFINITY));
}

/* All rows whose scores are at least as good as `radius`. Those of query q are at the places from
 * starts[q] to starts[q + 1], in the order of their ids, so S is Q + 1. `starts` is always
 * complete: if its last element is more than R, the rest were left out, and a second call can make
 * room. The other options are those of knn. */
OPERATION(range_search,
          (IN(queries, 'T', "QD"), IN(base, 'U', "ND"), OUT(starts, TILEC_I64, "S"),
           OUT(ids, TILEC_I64, "R"), OUT(scores, TILEC_F32, "R")),
          (DERIVED(radius, TILEC_F32, "required"), CHOICE(metric, TILEC_L2, metric_names),
           OPTIONAL_IN(allow, 'A', "QF", .types = FILTER_TYPES), OPTIONAL_IN(norms, TILEC_F32, "N"),
           OPTIONAL_IN(exclude, 'I', "Q")),
          .types = VECTOR_TYPES, .set_aside = search_set_aside, .is_uncommon = true,
          .prepare = range_prepare, .route = range_route)
