/* Exact search: bounds for each chunk of the base, and then the rows that they leave in doubt. */
#include "ops/core/declare.h"
#include "ops/search/search.h"

#include <math.h>

/* A GPU scores so many pairs of 128 dimensions directly in the time that bounds would add: for each
 * core, for each query, and for each row that is scored again. */
enum { PAIRS_FOR_A_CORE = 3000, PAIRS_FOR_A_QUERY = 150, PAIRS_FOR_A_RESULT = 5 };

/* A CPU's product is so many times faster for each pair, but has tiles of a fixed size. */
enum { PRODUCT_GAIN = 5, PRODUCT_QUERIES = 16, PRODUCT_ROWS = 256 };

/* A caller who gives GROUP gets bounds wherever they are possible. So does one who limits the
 * scratch, as they need less. */
static bool takes_products(const struct route *route, const struct question *question, int64_t k) {
    int64_t group = 0;
    if (!can_bound(question, k)) return false;
    if (route->target->kind == TARGET_REFERENCE || route->limit != UINT64_MAX ||
        route_choice(route, "GROUP", 32, &group) || group)
        return true;
    const int64_t *base = question->base.extents;
    double queries = (double)question->queries.extents[0];
    if (route->target->kind == TARGET_CPU)
        return PRODUCT_GAIN * queries * (double)(base[0] - k) >
               fmax(queries, PRODUCT_QUERIES) * fmax((double)base[0], PRODUCT_ROWS);
    double each =
        ((double)base[0] - PAIRS_FOR_A_RESULT * (double)k) * fmax((double)base[1], 32) / 128 -
        PAIRS_FOR_A_QUERY;
    return each * queries > PAIRS_FOR_A_CORE * route->target->cores;
}

/* Larger groups make fewer bounds to write and read, and more rows to score again. */
static tilec_status choose_group(const struct route *route, struct knn *knn, int64_t dimension) {
    struct bounds *bounds = &knn->bounds;
    int64_t rows_for_each = bounds->rows / most(knn->k, 1) * 128 / most(dimension, 128);
    bounds->group = rows_for_each >= 32768  ? 32
                    : rows_for_each >= 1024 ? 16
                    : rows_for_each >= 64   ? 4
                                            : 1;
    if (route->target->kind == TARGET_CPU) /* so that a span's groups fill the widest vector */
        bounds->group = least(bounds->group, 16);
    TRY(route_choice(route, "GROUP", 32, &bounds->group));
    if (is_power_of_two((uint64_t)bounds->group)) return TILEC_OK;
    return invocation_refuse(route->in, "'GROUP' must be a power of two");
}

tilec_tensor take_pending(struct route *route, const struct lists *lists, int64_t groups) {
    return ROUTE_SCRATCH(route, TILEC_I32, lists->keys.extents[0], lists->keys.extents[1],
                         least(lists->scan + lists->scan / 4, groups));
}

/* Each of a query's programs would score k rows, though only a few of those are among the best of
 * all. A draft has room for a program's due, and a margin that chance seldom exceeds. */
static void take_drafts(struct route *route, struct knn *knn, int64_t each, int64_t groups) {
    double due = (double)knn->k / (double)each;
    int64_t few = (int64_t)(due + 4 * sqrt(due)) + 4, group = knn->bounds.group;
    if (route->target->kind == TARGET_GPU && (knn->k - few) * group >= 256)
        knn->drafts = take_lists(route, knn->bounds.queries, each, few, groups,
                                 SCORING_WORK * (knn->k + 2) * group);
}

static tilec_status take_scratch(struct route *route, struct knn *knn, int64_t rows, int64_t k) {
    struct bounds *bounds = &knn->bounds;
    int64_t queries = bounds->queries, groups = count_groups(bounds, bounds->rows), size = rows;
    take_bounds(route, bounds);
    knn->drafts.k = 0;
    knn->has_lists = bounds->products || bounds->rows < rows;
    if (knn->has_lists) {
        int64_t each = count_lists(route, queries, groups, knn->k);
        TRY(route_choice(route, "SPLITS", 128, &each));
        knn->lists = take_lists(route, queries, each, knn->k, groups,
                                bounds->products ? SCORING_WORK * (knn->k + 2) * bounds->group : 0);
        knn->pending = take_pending(route, &knn->lists, bounds->products ? groups : 0);
        if (bounds->products && bounds->rows == rows) take_drafts(route, knn, each, groups);
        size = each * knn->k;
    }
    plan_selection(route, queries, size, k, &knn->selection);
    return TILEC_OK;
}

tilec_status plan_knn(struct route *route, const struct question *question, int64_t k, bool at_once,
                      struct knn *knn) {
    uint64_t before = route->used;
    int64_t rows = question->base.extents[0];
    knn->k = least(k, rows);
    knn->bounds = choose_bounds(route, question, takes_products(route, question, knn->k));
    if (at_once) knn->bounds.queries = question->queries.extents[0];
    if (knn->bounds.products) TRY(choose_group(route, knn, question->base.extents[1]));
    for (;; route->used = before) {
        TRY(take_scratch(route, knn, rows, k));
        bool must_do = knn->bounds.queries == 1 && route->used <= route->limit;
        if (at_once || must_do || route_has_fitted(route, before) ||
            !shrink_bounds(&knn->bounds, route->used - before, knn->k))
            return TILEC_OK;
    }
}

static tilec_status select_by_bounds(struct route *route, const struct knn *knn,
                                     const struct question *chunk, int64_t first,
                                     const tilec_tensor *table, const struct lists *lists,
                                     const tilec_tensor *drafts) {
    int64_t count = chunk->queries.extents[0];
    return ROUTE_LAUNCH(
        route, "knn_select", tilec_tensor_arg("bounds", table),
        tilec_tensor_arg("queries", &chunk->queries), tilec_tensor_arg("base", &chunk->base),
        LISTS_ARGS(lists, count), SLICE_ARG("pending", &knn->pending, 0, count),
        tilec_integer_arg("first", first), tilec_integer_arg("metric", chunk->metric),
        tilec_integer_arg("GROUP", knn->bounds.group), tilec_integer_arg("SPAN", knn->bounds.span),
        tilec_integer_arg("SPLITS", lists->keys.extents[1]), SLICE_ARG("drafts", drafts, 0, count),
        tilec_tensor_arg("allow", if_given(&chunk->allow)),
        tilec_tensor_arg("exclude", if_given(&chunk->exclude)));
}

static tilec_status search_chunk(struct route *route, const struct knn *knn,
                                 const struct question *chunk, int64_t first, tilec_tensor *table) {
    TRY(find_bounds(route, &knn->bounds, chunk, first, table));
    if (!knn->has_lists) return TILEC_OK;
    if (!knn->bounds.products)
        return select_into(route, *table, &knn->lists, first, ranks_largest(chunk->metric));
    if (!knn->drafts.k) return select_by_bounds(route, knn, chunk, first, table, &knn->lists, NULL);
    tilec_tensor drafts = view_slice(knn->drafts.keys, 2, 0, knn->drafts.k);
    TRY(select_by_bounds(route, knn, chunk, first, table, &knn->drafts, NULL));
    return select_by_bounds(route, knn, chunk, first, table, &knn->lists, &drafts);
}

tilec_status run_knn(struct route *route, const struct knn *knn, const struct question *question,
                     struct results results) {
    int64_t total = question->queries.extents[0], rows = question->base.extents[0];
    for (int64_t from = 0; from < total; from += knn->bounds.queries) {
        int64_t count = least(knn->bounds.queries, total - from), first = 0;
        struct question batch = some_queries(*question, from, count);
        tilec_tensor entries;
        do {
            struct question chunk = some_rows(batch, first, least(knn->bounds.rows, rows - first));
            TRY(search_chunk(route, knn, &chunk, first, &entries));
        } while ((first += knn->bounds.rows) < rows);
        if (knn->has_lists) entries = closed_lists(&knn->lists, count);
        TRY(run_selection(route, &knn->selection, entries, ranks_largest(question->metric),
                          (struct results){view_slice(results.ids, 0, from, count),
                                           .values = view_slice(results.values, 0, from, count)}));
    }
    return TILEC_OK;
}

static tilec_status knn_route(struct route *route) {
    struct question question = question_of(route);
    struct knn knn;
    TRY(plan_knn(route, &question, invocation_value(route->in, 'K'), false, &knn));
    return run_knn(route, &knn, &question, some_results(route, 0, question.queries.extents[0]));
}

/* Each query's K best rows, exactly. The best comes first. Ties go to the lower id, NaN is never
 * chosen, and a missing place has the id -1 and the worst infinity. Only rows that `allow` has take
 * part: it is N bools, or their bits in u8 with the lowest first, for all queries or for each. A
 * query's row `exclude` is left out too. `norms`, from squared_norms, saves a reading of the base.
 */
OPERATION(knn,
          (IN(queries, 'T', "...D"), IN(base, 'U', "ND"), OUT(ids, TILEC_I64, "...K"),
           OUT(scores, TILEC_F32, "...K")),
          (DERIVED(k, TILEC_I32, "K"), CHOICE(metric, TILEC_L2, metric_names),
           OPTIONAL_IN(allow, 'A', "...F", .types = FILTER_TYPES),
           OPTIONAL_IN(norms, TILEC_F32, "N"), OPTIONAL_IN(exclude, 'I', "...")),
          .types = VECTOR_TYPES, .batch_axes = 1, .set_aside = search_set_aside,
          .prepare = search_prepare, .route = knn_route)
