/* Plans the launches of kernels/knn.tile. */
#include "ops/core/runs.h"
#include "ops/search/search.h"
#include "tilec_ops.h"

enum {
    MOST_DIRECT_QUERIES = 2, /* with more, reading the base again costs more than its norms do */
    MOST_ROWS = 1 << 20,     /* in a chunk of the base */
    SHORTEST_CHUNK = 256,
    SPARE_PLACES = 1024, /* in a list, so that it seldom has to shrink */
    LEAST_GPU_SCRATCH = 192 << 20,
    MOST_GPU_SCRATCH = 1 << 30,
    CPU_SCRATCH = 64 << 20,
};

const char *const metric_names[] = {"l2",      "sql2", "cosine", "dot", "cosine_similarity",
                                    "hamming", NULL};

static tilec_metric metric_of(const struct invocation *in) {
    return (tilec_metric)invocation_integer(in, "metric", TILEC_L2);
}

tilec_status search_prepare(struct invocation *in) {
    if (invocation_index(in, "k") >= 0 && invocation_has(in, "k")) {
        int64_t k = invocation_integer(in, "k", 0);
        if (k < 0 || k > INT32_MAX) return invocation_refuse(in, "'k' must be from 0 to 2^31 - 1");
        TRY(invocation_learn(in, 'K', k, "k"));
    }
    if (metric_of(in) != TILEC_HAMMING || invocation_index(in, "base") < 0) return TILEC_OK;
    if (!invocation_knows(in, 'T')) return invocation_learn(in, 'T', TILEC_U8, "metric");
    if (invocation_value(in, 'T') == TILEC_U8) return TILEC_OK;
    return invocation_refuse(in, "the metric hamming needs bits packed in u8, but %s",
                             invocation_origin(in, 'T').text);
}

static int64_t least(int64_t a, int64_t b) { return a < b ? a : b; }
static int64_t most(int64_t a, int64_t b) { return a > b ? a : b; }
static int64_t ceiling(int64_t a, int64_t b) { return (a + b - 1) / b; }

/* `count` indices of an axis, from `from` on. */
static tilec_tensor slice(const tilec_tensor *tensor, int axis, int64_t from, int64_t count) {
    tilec_tensor part = *tensor;
    part.offset += (uint64_t)(from * part.strides[axis] * elem_bytes(part.type));
    part.extents[axis] = count;
    return part;
}

static tilec_arg slice_arg(const char *name, const tilec_tensor *tensor, int64_t from,
                           int64_t count, tilec_tensor *room) {
    if (tensor) *room = slice(tensor, 0, from, count);
    return tilec_tensor_arg(name, tensor ? room : NULL);
}

/* Part of a tensor's first axis, if there is a tensor. The argument lives as long as its block. */
#define SLICE_ARG(name, tensor, from, count)                                                       \
    slice_arg(name, tensor, from, count, &(tilec_tensor){0})

static bool takes_products(const struct route *route) {
    return route_tensor(route, "queries")->extents[0] > MOST_DIRECT_QUERIES &&
           metric_of(route->in) != TILEC_HAMMING;
}

static const char *direct_kernel(const struct route *route) {
    bool many = route_tensor(route, "queries")->extents[0] > MOST_DIRECT_QUERIES;
    return many && metric_of(route->in) == TILEC_HAMMING ? "distances_in_bits" : "distances";
}

static tilec_status find_norms(struct route *route, const tilec_tensor *x, const tilec_tensor *y) {
    if (route_wants_main_kernel(route)) return TILEC_OK;
    return ROUTE_LAUNCH(route, "squared_norms", tilec_tensor_arg("x", x), tilec_tensor_arg("y", y));
}

/* ---- distances ---- */

tilec_status distances_route(struct route *route) {
    const tilec_tensor *queries = route_tensor(route, "queries"),
                       *base = route_tensor(route, "base");
    tilec_metric metric = metric_of(route->in);
    if (!takes_products(route)) return route_launch(route, direct_kernel(route), NULL, 0);
    if (metric == TILEC_DOT) return route_launch(route, "distances_by_product", NULL, 0);

    tilec_tensor own = ROUTE_SCRATCH(route, TILEC_F32, queries->extents[0]);
    tilec_tensor theirs = ROUTE_SCRATCH(route, TILEC_F32, base->extents[0]);
    if (route->used > route->limit) {
        route->used = 0;
        return route_launch(route, "distances", NULL, 0);
    }
    tilec_arg norms[] = {tilec_tensor_arg("own", &own), tilec_tensor_arg("theirs", &theirs)};
    TRY(find_norms(route, queries, &own));
    TRY(find_norms(route, base, &theirs));
    TRY(route_launch(route, "distances_by_product", norms, 2));
    bool may_cancel = metric == TILEC_L2 || metric == TILEC_SQL2;
    if (!may_cancel && base->type != TILEC_F32 && base->type != TILEC_BF16) return TILEC_OK;
    return route_launch(route, "distances_mend", norms, 2);
}

/* ---- Sorting lists into the results ---- */

struct sort {
    int64_t places; /* for each query */
    struct stages stages;
    tilec_tensor scores[2], ids[2];
};

static void plan_sort(struct route *route, int64_t queries, int64_t places, struct sort *sort) {
    int64_t k = invocation_value(route->in, 'K');
    sort->places = most(places, k);
    sort->stages = plan_stages(route, sort->places, k);
    for (int side = 0; side < 2; side++) {
        sort->scores[side] = ROUTE_SCRATCH(route, TILEC_F32, queries, sort->stages.stretches[side]);
        sort->ids[side] = ROUTE_SCRATCH(route, TILEC_I64, queries, sort->stages.stretches[side]);
    }
}

/* The lists are [queries, P, L], and belong to the queries from `from` on. */
static tilec_status run_sort(struct route *route, const struct sort *sort, tilec_tensor scores,
                             tilec_tensor ids, int64_t from) {
    tilec_metric metric = metric_of(route->in);
    bool largest = metric == TILEC_DOT || metric == TILEC_COSINE_SIMILARITY;
    for (int i = 0; i < sort->stages.count; i++) {
        struct stage stage = sort->stages.items[i];
        bool last = i == sort->stages.count - 1;
        const tilec_tensor *sides[] = {last ? route_tensor(route, "scores") : &sort->scores[i % 2],
                                       last ? route_tensor(route, "ids") : &sort->ids[i % 2]};
        tilec_tensor to[2];
        for (int j = 0; j < 2; j++)
            to[j] = as_runs(slice(sides[j], 0, last ? from : 0, ids.extents[0]), stage);
        TRY(ROUTE_LAUNCH(route, i ? "knn_join" : "knn_runs",
                         tilec_tensor_arg("shard_scores", &scores),
                         tilec_tensor_arg("shard_ids", &ids), tilec_tensor_arg("scores", &to[0]),
                         tilec_tensor_arg("ids", &to[1]), tilec_integer_arg("largest", largest),
                         i ? tilec_integer_arg("ways", stage.ways)
                           : tilec_integer_arg("length", least(sort->places, FIRST_RUN_LENGTH))));
        scores = to[0], ids = to[1];
    }
    return TILEC_OK;
}

/* Past a small share of the memory, a search takes more launches instead. */
static bool has_fitted(const struct route *route) {
    uint64_t usual = (uint64_t)most(LEAST_GPU_SCRATCH,
                                    least((int64_t)(route->memory_bytes / 64), MOST_GPU_SCRATCH));
    if (route->target->kind != TARGET_GPU) usual = CPU_SCRATCH;
    return route->used <= route->limit && route->used <= usual;
}

tilec_status knn_merge_route(struct route *route) {
    const tilec_tensor *scores = route_tensor(route, "shard_scores");
    const tilec_tensor *ids = route_tensor(route, "shard_ids");
    int64_t total = ids->extents[0], queries = total, places = ids->extents[1] * ids->extents[2];
    if (places > INT32_MAX - FIRST_RUN_LENGTH)
        return invocation_refuse(route->in, "a query may have 2^31 places in all its shards");
    struct sort sort;
    for (;; queries = ceiling(queries, 2), route->used = 0) {
        plan_sort(route, queries, places, &sort);
        if (has_fitted(route) || queries == 1) break;
    }
    for (int64_t from = 0; from < total; from += queries) {
        int64_t count = least(queries, total - from);
        TRY(run_sort(route, &sort, slice(scores, 0, from, count), slice(ids, 0, from, count),
                     from));
    }
    return TILEC_OK;
}

/* ---- knn ---- */

struct search {
    bool products;
    int64_t k;           /* no more than there are rows */
    int64_t group, span; /* as in knn_bounds */
    int64_t width;       /* B of knn_select */
    int64_t queries, rows;
    tilec_tensor own, terms, bounds, scores, ids, states, pending;
    struct sort sort;
};

/* Larger groups make fewer bounds to write and read, and more rows to score again. */
static tilec_status choose_group(const struct route *route, struct search *search) {
    int64_t rows_for_each = search->rows / most(search->k, 1);
    search->group = rows_for_each >= 8192 ? 32 : rows_for_each >= 128 ? 4 : 1;
    if (route->target->kind == TARGET_CPU) /* so that a span's groups fill the widest vector */
        search->group = least(search->group, 16);
    TRY(route_choice(route, "GROUP", 32, &search->group));
    if (is_power_of_two((uint64_t)search->group)) return TILEC_OK;
    return invocation_refuse(route->in, "'GROUP' must be a power of two");
}

static int64_t count_groups(const struct search *search, int64_t rows) {
    return ceiling(rows, search->span) * (search->span / search->group);
}

static tilec_status take_scratch(struct route *route, struct search *search) {
    int64_t queries = search->queries, groups = count_groups(search, search->rows), lists;
    int64_t width = least(search->width, groups);
    int64_t places =
        least(2 * search->k + least(most(search->rows, SHORTEST_CHUNK), SPARE_PLACES), INT32_MAX);
    route->used = 0;
    TRY(route_splits(route, (double)queries, groups / most(2 * search->width, 16 * search->k),
                     (double)queries * (double)(2 * places + width), &lists));
    search->own = ROUTE_SCRATCH(route, TILEC_F32, search->products ? queries : 0);
    search->terms = ROUTE_SCRATCH(route, TILEC_F32, search->products ? search->rows : 0);
    search->bounds = ROUTE_SCRATCH(route, TILEC_F32, queries, ceiling(groups, 4) * 4);
    search->scores = ROUTE_SCRATCH(route, TILEC_F32, queries, lists, places);
    search->ids = ROUTE_SCRATCH(route, TILEC_I32, queries, lists, places);
    search->states = ROUTE_SCRATCH(route, TILEC_I32, queries, lists, 2);
    search->pending = ROUTE_SCRATCH(route, TILEC_I32, queries, lists, width);
    plan_sort(route, queries, lists * search->k, &search->sort);
    return TILEC_OK;
}

/* Fewer queries at once mean more readings of the base, and shorter chunks more rows to score
 * again. The chunks give way first, while they hold most of the scratch and many times k rows. */
static tilec_status plan_search(struct route *route, struct search *search) {
    const struct target *target = route->target;
    int64_t rows = invocation_value(route->in, 'N');
    *search =
        (struct search){takes_products(route),
                        least(invocation_value(route->in, 'K'), rows),
                        .group = 1,
                        .span = 1,
                        .width = target->subgroup >= 32 ? 2048 : 256,
                        .rows = least(rows, MOST_ROWS),
                        .queries = least(route_tensor(route, "ids")->extents[0], KNN_QUERIES)};
    if (search->products) {
        search->span = target->kind != TARGET_GPU || target_is_roomy(target) ? 256 : 64;
        TRY(choose_group(route, search));
    }
    for (;;) {
        TRY(take_scratch(route, search));
        bool last_resort = search->queries == 1, can_shorten = search->rows > SHORTEST_CHUNK;
        if (has_fitted(route) || (last_resort && (!can_shorten || route->used <= route->limit)))
            return TILEC_OK;
        uint64_t for_rows = search->scores.offset - search->terms.offset;
        if (can_shorten &&
            (last_resort || (for_rows > route->used / 2 && search->rows > 256 * search->k)))
            search->rows = INT64_C(1) << log2_of((uint64_t)search->rows - 1);
        else
            search->queries = ceiling(search->queries, 2);
    }
}

/* How many spans a program of knn_bounds takes: as many as leave each core some programs. */
static int64_t choose_reach(const struct route *route, const struct search *search, int64_t rows) {
    int64_t products = ceiling(search->queries, 128) * ceiling(rows, search->span);
    return most(1, least(products / route->target->cores / 16, 16));
}

static tilec_status search_chunk(struct route *route, const struct search *search,
                                 const tilec_tensor *queries, int64_t first, int64_t rows) {
    int64_t count = queries->extents[0];
    tilec_tensor bounds = slice(&search->bounds, 0, 0, count);
    bounds.extents[1] = count_groups(search, rows);
    tilec_arg asked = tilec_tensor_arg("queries", queries);
    tilec_arg base = SLICE_ARG("base", route_tensor(route, "base"), first, rows);
    tilec_arg allow = SLICE_ARG("allow", route_tensor(route, "allow"), first, rows);
    tilec_arg metric = tilec_integer_arg("metric", metric_of(route->in));
    tilec_arg group = tilec_integer_arg("GROUP", search->group);
    tilec_arg span = tilec_integer_arg("SPAN", search->span);

    if (search->products) {
        tilec_tensor terms = slice(&search->terms, 0, 0, rows),
                     own = slice(&search->own, 0, 0, count);
        if (!first) TRY(find_norms(route, queries, &own));
        if (!route_wants_main_kernel(route))
            TRY(ROUTE_LAUNCH(route, "knn_terms", base, allow, tilec_tensor_arg("terms", &terms),
                             SLICE_ARG("norms", route_tensor(route, "norms"), first, rows)));
        TRY(ROUTE_LAUNCH(route, "knn_bounds", asked, base, tilec_tensor_arg("own", &own),
                         tilec_tensor_arg("terms", &terms), tilec_tensor_arg("bounds", &bounds),
                         tilec_integer_arg("reach", choose_reach(route, search, rows)), metric,
                         group, span, tilec_integer_arg("FILTERED", allow.value.tensor != NULL)));
    } else {
        TRY(ROUTE_LAUNCH(route, direct_kernel(route), asked, base, allow,
                         tilec_tensor_arg("scores", &bounds)));
        asked.value.tensor = base.value.tensor = allow.value.tensor = NULL;
    }
    return ROUTE_LAUNCH(route, "knn_select", tilec_tensor_arg("bounds", &bounds),
                        SLICE_ARG("scores", &search->scores, 0, count),
                        SLICE_ARG("ids", &search->ids, 0, count),
                        SLICE_ARG("states", &search->states, 0, count),
                        SLICE_ARG("pending", &search->pending, 0, count),
                        tilec_integer_arg("k", search->k), tilec_integer_arg("first", first),
                        metric, group, span, tilec_integer_arg("B", search->width),
                        tilec_integer_arg("SPLITS", search->ids.extents[1]), asked, base, allow);
}

tilec_status knn_route(struct route *route) {
    struct search search;
    TRY(plan_search(route, &search));
    int64_t total = route_tensor(route, "ids")->extents[0], rows = invocation_value(route->in, 'N');
    for (int64_t from = 0; from < total; from += search.queries) {
        int64_t count = least(search.queries, total - from);
        tilec_tensor queries = slice(route_tensor(route, "queries"), 0, from, count);
        for (int64_t first = 0; first < rows; first += search.rows)
            TRY(search_chunk(route, &search, &queries, first, least(search.rows, rows - first)));
        tilec_tensor scores = slice(&search.scores, 0, 0, count),
                     ids = slice(&search.ids, 0, 0, count);
        scores.extents[2] = ids.extents[2] = search.k;
        TRY(run_sort(route, &search.sort, scores, ids, from));
    }
    return TILEC_OK;
}
