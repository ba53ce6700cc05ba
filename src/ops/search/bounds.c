/* Scores of all pairs, and bounds on them: the first half of kernels/knn.tile. */
#include "ops/core/declare.h"
#include "ops/search/search.h"

enum {
    MOST_DIRECT_QUERIES = 2, /* with more, reading the base again costs more than its norms do */
    ONE_TILE = 16, /* so many queries meet each row once, so their product finds its norm too */
    MOST_ROWS = 1 << 20,    /* in a chunk of the base */
    MOST_QUERIES = 1 << 16, /* in a batch */
};

/* ---- Questions ---- */

static tilec_tensor operand(const struct route *route, const char *name) {
    const tilec_tensor *view =
        invocation_index(route->in, name) < 0 ? NULL : route_tensor(route, name);
    return view ? *view : (tilec_tensor){0};
}

struct question question_of(const struct route *route) {
    return (struct question){operand(route, "queries"), operand(route, "base"),
                             metric_of(route->in),      operand(route, "allow"),
                             operand(route, "exclude"), operand(route, "norms")};
}

struct question some_queries(struct question question, int64_t from, int64_t count) {
    question.queries = view_slice(question.queries, 0, from, count);
    question.allow = view_slice(question.allow, 0, from, count);
    question.exclude = view_slice(question.exclude, 0, from, count);
    return question;
}

struct question some_rows(struct question question, int64_t from, int64_t count) {
    int64_t each = question.allow.type == TILEC_U8 ? 8 : 1;
    question.base = view_slice(question.base, 0, from, count);
    question.norms = view_slice(question.norms, 0, from, count);
    question.allow = view_slice(question.allow, 1, from / each, ceiling(count, each));
    return question;
}

struct results some_results(const struct route *route, int64_t from, int64_t count) {
    return (struct results){view_slice(*route_tensor(route, "ids"), 0, from, count),
                            .values = view_slice(*route_tensor(route, "scores"), 0, from, count)};
}

/* ---- Scores ---- */

static bool has_many_queries(const struct question *question) {
    return question->queries.extents[0] > MOST_DIRECT_QUERIES;
}

/* As many as leave each core some programs, which take about 32 rows each. */
static int64_t queries_for_a_program(const struct route *route, const struct question *question) {
    int64_t queries = question->queries.extents[0],
            pairs = queries * ceiling(question->base.extents[0], 32);
    int64_t each = most(1, least(pairs / route->target->cores / 16, 32));
    return ceiling(queries, most(ceiling(queries, each), 1));
}

static tilec_status score_directly(struct route *route, const struct question *question,
                                   int64_t first, const tilec_tensor *scores) {
    bool in_bits = has_many_queries(question) && question->metric == TILEC_HAMMING;
    tilec_arg args[] = {tilec_tensor_arg("queries", &question->queries),
                        tilec_tensor_arg("base", &question->base),
                        tilec_tensor_arg("scores", scores),
                        tilec_tensor_arg("allow", if_given(&question->allow)),
                        tilec_tensor_arg("exclude", if_given(&question->exclude)),
                        tilec_integer_arg("first", first),
                        tilec_integer_arg("metric", question->metric),
                        tilec_integer_arg("each", queries_for_a_program(route, question))};
    return route_launch(route, in_bits ? "distances_in_bits" : "distances", args,
                        COUNT_OF(args) - 2 * in_bits);
}

static tilec_status find_norms(struct route *route, const tilec_tensor *x, const tilec_tensor *y) {
    if (route_wants_main_kernel(route)) return TILEC_OK;
    return ROUTE_LAUNCH(route, "squared_norms", tilec_tensor_arg("x", x), tilec_tensor_arg("y", y));
}

tilec_status find_dot_products(struct route *route, tilec_tensor queries, tilec_tensor base,
                               tilec_tensor scores) {
    struct question question = {queries, base, .metric = TILEC_DOT};
    if (!has_many_queries(&question)) return score_directly(route, &question, 0, &scores);
    return ROUTE_LAUNCH(route, "distances_by_product", tilec_tensor_arg("queries", &queries),
                        tilec_tensor_arg("base", &base), tilec_tensor_arg("scores", &scores),
                        tilec_integer_arg("metric", TILEC_DOT));
}

static bool has_wide_range(const tilec_tensor *vectors) {
    return vectors->type == TILEC_F32 || vectors->type == TILEC_BF16;
}

static tilec_status distances_route(struct route *route) {
    struct question all = question_of(route);
    const tilec_tensor *scores = route_tensor(route, "scores");
    if (all.metric == TILEC_DOT) return find_dot_products(route, all.queries, all.base, *scores);

    tilec_tensor own = ROUTE_SCRATCH(route, TILEC_F32, all.queries.extents[0]);
    tilec_tensor theirs = ROUTE_SCRATCH(route, TILEC_F32, all.base.extents[0]);
    if (!has_many_queries(&all) || all.metric == TILEC_HAMMING || route->used > route->limit) {
        route->used = 0;
        return score_directly(route, &all, 0, scores);
    }
    tilec_arg norms[] = {tilec_tensor_arg("own", &own), tilec_tensor_arg("theirs", &theirs)};
    TRY(find_norms(route, &all.queries, &own));
    TRY(find_norms(route, &all.base, &theirs));
    TRY(route_launch(route, "distances_by_product", norms, 2));
    if (is_angular(all.metric) && !has_wide_range(&all.queries) && !has_wide_range(&all.base))
        return TILEC_OK;
    return route_launch(route, "distances_mend", norms, 2);
}

/* Each query's score for each row of the base. Vectors may also be of i8 or u8. */
OPERATION(distances,
          (IN(queries, 'T', "...D"), IN(base, 'U', "ND"), OUT(scores, TILEC_F32, "...N")),
          (CHOICE(metric, TILEC_L2, metric_names)), .types = VECTOR_TYPES, .batch_axes = 1,
          .file = "knn", .prepare = search_prepare, .route = distances_route)

/* ---- Bounds ---- */

bool can_bound(const struct question *question, int64_t k) {
    return has_many_queries(question) && question->metric != TILEC_HAMMING &&
           question->base.extents[0] > 2 * k + 32;
}

struct bounds choose_bounds(const struct route *route, const struct question *question,
                            bool products) {
    const struct target *target = route->target;
    struct bounds bounds = {products, .group = 1, .span = 1,
                            .rows = least(question->base.extents[0], MOST_ROWS)};
    int64_t pairs = target->kind == TARGET_GPU ? 1 << 30 : 1 << 22;
    bounds.queries = least(most(pairs / most(bounds.rows, 1), KNN_QUERIES), MOST_QUERIES);
    bounds.queries =
        least(bounds.queries / KNN_QUERIES * KNN_QUERIES, question->queries.extents[0]);
    if (bounds.products)
        bounds.span = target->kind != TARGET_GPU || target_is_roomy(target) ? 256 : 64;
    return bounds;
}

int64_t count_groups(const struct bounds *bounds, int64_t rows) {
    return ceiling(rows, bounds->span) * (bounds->span / bounds->group);
}

void take_bounds(struct route *route, struct bounds *bounds) {
    int64_t groups = ceiling(count_groups(bounds, bounds->rows), 4) * 4;
    bounds->own = ROUTE_SCRATCH(route, TILEC_F32, bounds->products ? bounds->queries : 0);
    bounds->terms = ROUTE_SCRATCH(route, TILEC_F32, bounds->products ? bounds->rows : 0);
    bounds->table = ROUTE_SCRATCH(route, TILEC_F32, bounds->queries, groups);
}

/* Fewer queries at once mean more readings of the base, and shorter chunks more rows to score
 * again. The chunks give way first, while they hold most of the scratch and many times k rows. */
bool shrink_bounds(struct bounds *bounds, uint64_t bytes, int64_t k) {
    int64_t for_rows = 4 * (bounds->terms.extents[0] + bounds->queries * bounds->table.extents[1]);
    bool last_resort = bounds->queries <= 1;
    if (bounds->rows > SHORTEST_CHUNK &&
        (last_resort || ((uint64_t)for_rows > bytes / 2 && bounds->rows > 256 * k)))
        bounds->rows = INT64_C(1) << log2_of((uint64_t)bounds->rows - 1);
    else if (last_resort)
        return false;
    else
        bounds->queries = ceiling(bounds->queries, 2);
    return true;
}

/* How many spans a program of knn_bounds takes: as many as leave each core some programs. */
static int64_t choose_reach(const struct route *route, const struct bounds *bounds, int64_t rows) {
    int64_t products = ceiling(bounds->queries, 128) * ceiling(rows, bounds->span);
    return most(1, least(products / route->target->cores / 16, 16));
}

static bool shares_filter(const struct question *question) { return !question->allow.strides[0]; }

tilec_status find_terms(struct route *route, const struct question *question,
                        const tilec_tensor *own, const tilec_tensor *terms) {
    if (own) TRY(find_norms(route, &question->queries, own));
    if (!terms || route_wants_main_kernel(route)) return TILEC_OK;
    return ROUTE_LAUNCH(
        route, "knn_terms", tilec_tensor_arg("base", &question->base),
        tilec_tensor_arg("terms", terms), tilec_integer_arg("metric", question->metric),
        tilec_type_arg("T", question->queries.type),
        tilec_tensor_arg("allow", shares_filter(question) ? if_given(&question->allow) : NULL),
        tilec_tensor_arg("norms", if_given(&question->norms)));
}

tilec_status find_bounds(struct route *route, const struct bounds *bounds,
                         const struct question *chunk, int64_t first, tilec_tensor *table) {
    int64_t count = chunk->queries.extents[0], rows = chunk->base.extents[0];
    tilec_tensor found = view_slice(bounds->table, 0, 0, count);
    found.extents[1] = count_groups(bounds, rows);
    *table = as_entries(found);
    if (!bounds->products) return score_directly(route, chunk, first, &found);

    const tilec_tensor *allow = if_given(&chunk->allow);
    bool fused = count <= ONE_TILE && !allow && !if_given(&chunk->norms);
    tilec_tensor own = view_slice(bounds->own, 0, 0, count);
    tilec_arg terms = SLICE_ARG("terms", fused ? NULL : &bounds->terms, 0, rows);
    TRY(find_terms(route, chunk, first ? NULL : &own, terms.value.tensor));
    return ROUTE_LAUNCH(
        route, "knn_bounds", tilec_tensor_arg("queries", &chunk->queries),
        tilec_tensor_arg("base", &chunk->base), tilec_tensor_arg("own", &own), terms,
        tilec_tensor_arg("bounds", &found),
        tilec_integer_arg("reach", choose_reach(route, bounds, rows)),
        tilec_integer_arg("metric", chunk->metric), tilec_integer_arg("GROUP", bounds->group),
        tilec_integer_arg("SPAN", bounds->span), tilec_integer_arg("FILTERED", allow != NULL),
        tilec_tensor_arg("allow", shares_filter(chunk) ? NULL : allow));
}
