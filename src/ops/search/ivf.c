/* Plans the launches of kernels/ivf.tile. */
#include "ops/core/declare.h"
#include "ops/search/search.h"

#include <math.h>

enum {
    MOST_SCRATCH = 1 << 30, /* past which the queries go in batches */
    CODE_BLOCK = 128,       /* as in kernels/lib/sign_codes.tile */
    LEAST_CANDIDATES = 64,
    CANDIDATES_FOR_EACH = 10,
};

/* ---- Checks ---- */

static tilec_status ivf_prepare(struct invocation *in) {
    if (metric_of(in) == TILEC_HAMMING)
        return invocation_refuse(in, "an inverted file cannot have the metric hamming");
    if (in->is_sample)
        for (const char *letter = "LDN"; *letter; letter++) invocation_assume(in, *letter, 128);
    TRY(invocation_learn(in, 'S', invocation_value(in, 'L') + 1, "centroids"));
    if (invocation_index(in, "codes") >= 0) {
        int64_t words = ceiling(invocation_value(in, 'D'), 32);
        TRY(invocation_learn(in, 'W', words + 1, "centroids"));
        TRY(invocation_learn(in, 'E', 32 * words, "centroids"));
        TRY(invocation_learn(in, 'B', CODE_BLOCK, "codes"));
        TRY(invocation_learn(in, 'G', ceiling(invocation_value(in, 'N'), CODE_BLOCK), "base"));
    }
    if (invocation_index(in, "probes") >= 0 && invocation_integer(in, "probes", 1) < 1)
        return invocation_refuse(in, "'probes' must be at least 1");
    TRY(search_prepare(in));
    if (invocation_index(in, "candidates") < 0 || !invocation_knows(in, 'K')) return TILEC_OK;
    if (invocation_integer(in, "candidates", INT64_MAX) >= invocation_value(in, 'K'))
        return TILEC_OK;
    return invocation_refuse(in, "'candidates' must be at least K, and %s",
                             invocation_origin(in, 'K').text);
}

/* ---- Encoding ---- */

static tilec_status ivf_encode_route(struct route *route) {
    if (!route_wants_main_kernel(route)) {
        TRY(route_launch(route, "ivf_rotation", NULL, 0));
        TRY(find_dot_products(route, *route_tensor(route, "centroids"),
                              *route_tensor(route, "rotation"), *route_tensor(route, "anchors")));
    }
    return route_launch(route, "ivf_encode", NULL, 0);
}

/* Short codes for the rows in the lists of ivf_lists, for ivf_search_codes. Each has a bit for each
 * of E dimensions, which is D rounded up to a multiple of 32, and one more word, so W is E / 32
 * + 1. They lie in G blocks of B = 128 rows. `rotation` is random, and `anchors` are the rotated
 * centroids. */
OPERATION(ivf_encode,
          (IN(base, 'T', "ND"), IN(centroids, TILEC_F32, "LD"), IN(starts, TILEC_I32, "S"),
           IN(members, TILEC_I32, "N"), OUT(codes, TILEC_U32, "GWB"),
           OUT(rotation, TILEC_F32, "ED"), OUT(anchors, TILEC_F32, "LE")),
          (CHOICE(metric, TILEC_L2, metric_names), INTEGER(seed, 0)), .types = VECTOR_TYPES,
          .file = "ivf", .is_uncommon = true, .prepare = ivf_prepare, .route = ivf_encode_route)

/* ---- Searching ---- */

struct ivf {
    enum { DIRECTLY, BY_BOUNDS, BY_CODES } way;
    int64_t queries, probes;
    int64_t kept; /* in each list of keys: K, or the candidates */
    struct knn coarse;
    tilec_tensor probed, distances;
    struct lists lists;
    struct selection selection;

    int64_t ways; /* as in piece_of_list */
    tilec_tensor own, terms, counts, pairs, order, bounds, pending;
    tilec_tensor turned, digits;
    struct lists best;
};

static struct question coarse_question(const struct route *route, const struct question *question) {
    return (struct question){question->queries, *route_tensor(route, "centroids"),
                             .metric = question->metric};
}

static int64_t mean_length(const struct route *route) {
    return invocation_value(route->in, 'N') / most(invocation_value(route->in, 'L'), 1);
}

static int64_t groups_in_a_list(const struct route *route) {
    return route->target->kind != TARGET_GPU || target_is_roomy(route->target) ? 128 : 64;
}

/* Products pay if several queries share each list, and their bounds spare most of its rows. */
static bool takes_bounds(const struct route *route, const struct ivf *ivf) {
    int64_t sharers = route_tensor(route, "norms") ? 2 : 4;
    int64_t groups = least(mean_length(route), groups_in_a_list(route));
    return ivf->queries * ivf->probes >= sharers * invocation_value(route->in, 'L') &&
           groups >= 32 && ivf->probes * groups >= 4 * ivf->kept;
}

static void take_for_bounds(struct route *route, struct ivf *ivf) {
    int64_t queries = ivf->queries, pairs = queries * ivf->probes, span = groups_in_a_list(route);
    int64_t lists = invocation_value(route->in, 'L');
    ivf->own = ROUTE_SCRATCH(route, TILEC_F32, queries);
    ivf->terms = ROUTE_SCRATCH(route, TILEC_F32, invocation_value(route->in, 'N'));
    ivf->counts = take_counts(route, pairs, lists);
    ivf->pairs =
        ROUTE_SCRATCH(route, TILEC_I32, lists + 2); /* the last list is of missing probes */
    ivf->order = ROUTE_SCRATCH(route, TILEC_I32, pairs);
    ivf->bounds = ROUTE_SCRATCH(route, TILEC_F32, pairs, span);
    ivf->lists = take_lists(route, queries, 1, ivf->kept, ivf->probes * span,
                            SCORING_WORK * (ivf->kept + 2) * ceiling(mean_length(route), span));
    ivf->pending = take_pending(route, &ivf->lists, ivf->probes * span);
}

/* A query has as few programs as give all cores work, since each must find its own limit. Whole
 * lists balance less well than pieces, which matters where the programs are few. */
static void take_for_scan(struct route *route, struct ivf *ivf) {
    bool coded = ivf->way == BY_CODES, on_gpu = route->target->kind == TARGET_GPU;
    int64_t rows = ivf->probes * mean_length(route),
            shortest = most(8 * ivf->kept, coded ? 2048 : 128);
    int64_t programs = (int64_t)route->target->cores * (on_gpu ? 3 : 1);
    int64_t each = most(1, least(ceiling(programs, ivf->queries), rows / shortest));
    ivf->ways = most(1, least(on_gpu || coded ? each : each / 4, ivf->probes));
    ivf->lists = take_lists(route, ivf->queries, each - each % ivf->ways, ivf->kept, 0,
                            most(rows / each * (coded ? 1 : SCORING_WORK), 1024));
}

static void take_for_codes(struct route *route, struct ivf *ivf) {
    int64_t width = invocation_value(route->in, 'E'), each = ivf->lists.keys.extents[1];
    ivf->turned = ROUTE_SCRATCH(route, TILEC_F32, ivf->queries, width);
    ivf->digits = ROUTE_SCRATCH(route, TILEC_I32, ivf->queries, ivf->probes, width / 4);
    ivf->terms = ROUTE_SCRATCH(route, TILEC_F32, ivf->queries, ivf->probes, 3);
    ivf->best =
        each == 1 ? ivf->lists : take_lists(route, ivf->queries, 1, ivf->kept, each * ivf->kept, 0);
}

static tilec_status take_scratch(struct route *route, const struct question *all, struct ivf *ivf) {
    ivf->probed = ROUTE_SCRATCH(route, TILEC_I64, ivf->queries, ivf->probes);
    ivf->distances = ROUTE_SCRATCH(route, TILEC_F32, ivf->queries, ivf->probes);
    if (ivf->way != BY_CODES) ivf->way = takes_bounds(route, ivf) ? BY_BOUNDS : DIRECTLY;
    (ivf->way == BY_BOUNDS ? take_for_bounds : take_for_scan)(route, ivf);
    if (ivf->way == BY_CODES) take_for_codes(route, ivf);
    int64_t each = ivf->way == BY_CODES ? 1 : ivf->lists.keys.extents[1];
    plan_selection(route, ivf->queries, each * ivf->kept, invocation_value(route->in, 'K'),
                   &ivf->selection);
    struct question batch = some_queries(*all, 0, ivf->queries),
                    coarse = coarse_question(route, &batch);
    return plan_knn(route, &coarse, ivf->probes, ivf->queries > 1, &ivf->coarse);
}

static tilec_status plan_ivf(struct route *route, const struct question *all, struct ivf *ivf) {
    const struct invocation *in = route->in;
    int64_t kept = invocation_value(in, 'K');
    *ivf = (struct ivf){invocation_index(in, "codes") >= 0 ? BY_CODES : DIRECTLY,
                        .queries = all->queries.extents[0]};
    ivf->probes = least((int64_t)fmin(invocation_real(in, "probes"), INT32_MAX),
                        most(invocation_value(in, 'L'), 1));
    if (ivf->way == BY_CODES)
        kept = invocation_integer(in, "candidates",
                                  most(CANDIDATES_FOR_EACH * kept, LEAST_CANDIDATES));
    ivf->kept = most(least(kept, invocation_value(in, 'N')), 1);
    for (;; ivf->queries = ceiling(ivf->queries, 2), route->used = 0) {
        TRY(take_scratch(route, all, ivf));
        if ((route->used <= route->limit && route->used <= MOST_SCRATCH) || ivf->queries == 1)
            return TILEC_OK;
    }
}

/* What each kernel that fills the lists takes. */
#define SCAN_ARGS(ivf, batch, count)                                                               \
    SLICE_ARG("probed", &(ivf)->probed, 0, count), LISTS_ARGS(&(ivf)->lists, count),               \
        tilec_tensor_arg("allow", if_given(&(batch)->allow)),                                      \
        tilec_tensor_arg("exclude", if_given(&(batch)->exclude))

/* The filters go by ids and not by places, so the bounds do without them. */
static tilec_status scan_by_bounds(struct route *route, const struct ivf *ivf,
                                   const struct question *batch) {
    int64_t count = batch->queries.extents[0], pairs = count * ivf->probes;
    int64_t span = ivf->bounds.extents[1];
    struct question plain = {batch->queries, *route_tensor(route, "vectors"), batch->metric,
                             .norms = batch->norms};
    tilec_tensor own = view_slice(ivf->own, 0, 0, count),
                 order = view_slice(ivf->order, 0, 0, pairs);
    tilec_tensor labels = ivf->probed, table = ivf->bounds;
    labels.rank = 1, labels.extents[0] = pairs, labels.strides[0] = 1;
    table.extents[0] = count, table.extents[1] = table.strides[0] = ivf->probes * span;
    table = as_entries(table);

    tilec_arg queries = tilec_tensor_arg("queries", &batch->queries),
              groups = tilec_integer_arg("SPAN", span);
    TRY(group_by_label(route, &ivf->counts, &labels, &ivf->pairs, &order));
    TRY(find_terms(route, &plain, &own, &ivf->terms));
    TRY(ROUTE_LAUNCH(route, "ivf_bounds", queries, tilec_tensor_arg("own", &own),
                     tilec_tensor_arg("terms", &ivf->terms), tilec_tensor_arg("pairs", &ivf->pairs),
                     tilec_tensor_arg("order", &order), SLICE_ARG("bounds", &ivf->bounds, 0, pairs),
                     tilec_integer_arg("probes", ivf->probes), groups));
    return ROUTE_LAUNCH(route, "ivf_select", SCAN_ARGS(ivf, batch, count), queries, groups,
                        tilec_tensor_arg("bounds", &table),
                        SLICE_ARG("pending", &ivf->pending, 0, count));
}

static tilec_status search_vectors(struct route *route, const struct ivf *ivf,
                                   const struct question *batch, struct results results) {
    int64_t count = batch->queries.extents[0];
    if (ivf->way == BY_BOUNDS)
        TRY(scan_by_bounds(route, ivf, batch));
    else
        TRY(ROUTE_LAUNCH(route, "ivf_scan", SCAN_ARGS(ivf, batch, count),
                         tilec_tensor_arg("queries", &batch->queries),
                         tilec_integer_arg("ways", ivf->ways)));
    return run_selection(route, &ivf->selection, closed_lists(&ivf->lists, count),
                         ranks_largest(batch->metric), results);
}

static tilec_status search_codes(struct route *route, const struct ivf *ivf,
                                 const struct question *batch, struct results results) {
    int64_t count = batch->queries.extents[0];
    tilec_tensor turned = view_slice(ivf->turned, 0, 0, count);
    tilec_arg digits = SLICE_ARG("digits", &ivf->digits, 0, count);
    tilec_arg terms = SLICE_ARG("terms", &ivf->terms, 0, count);
    TRY(find_dot_products(route, batch->queries, *route_tensor(route, "rotation"), turned));
    TRY(ROUTE_LAUNCH(route, "ivf_digits", tilec_tensor_arg("turned", &turned),
                     SLICE_ARG("probed", &ivf->probed, 0, count), digits, terms));
    TRY(ROUTE_LAUNCH(route, "ivf_scan_codes", SCAN_ARGS(ivf, batch, count), digits, terms,
                     tilec_integer_arg("ways", ivf->ways)));
    if (ivf->lists.keys.extents[1] > 1)
        TRY(select_into(route, closed_lists(&ivf->lists, count), &ivf->best, 0, false));
    return rerank_keys(route, &ivf->selection, batch, closed_lists(&ivf->best, count), results);
}

static tilec_status ivf_search_route(struct route *route) {
    struct question all = question_of(route);
    struct ivf ivf;
    TRY(plan_ivf(route, &all, &ivf));
    for (int64_t from = 0, total = all.queries.extents[0]; from < total; from += ivf.queries) {
        int64_t count = least(ivf.queries, total - from);
        struct question batch = some_queries(all, from, count),
                        coarse = coarse_question(route, &batch);
        TRY(run_knn(route, &ivf.coarse, &coarse,
                    (struct results){ivf.probed, .values = ivf.distances}));
        TRY((ivf.way == BY_CODES ? search_codes : search_vectors)(
            route, &ivf, &batch, some_results(route, from, count)));
    }
    return TILEC_OK;
}

#define IVF_SEARCH                                                                                 \
    .types = VECTOR_TYPES, .batch_axes = 1, .file = "ivf", .set_aside = search_set_aside,          \
    .is_uncommon = true, .prepare = ivf_prepare, .route = ivf_search_route

/* Each query's K best rows in the `probes` lists whose centroids are best for it. `starts` and
 * `members` come from ivf_lists, and `vectors` are the base's rows in the order of `members`. The
 * results and the filters are as for knn, and go by the ids in `members`. `norms` are those of
 * `vectors`. */
OPERATION(ivf_search,
          (IN(queries, 'T', "...D"), IN(vectors, 'U', "ND"), IN(centroids, TILEC_F32, "LD"),
           IN(starts, TILEC_I32, "S"), IN(members, TILEC_I32, "N"), OUT(ids, TILEC_I64, "...K"),
           OUT(scores, TILEC_F32, "...K")),
          (DERIVED(k, TILEC_I32, "K"), INTEGER(probes, 16), CHOICE(metric, TILEC_L2, metric_names),
           OPTIONAL_IN(allow, 'A', "...F", .types = FILTER_TYPES), OPTIONAL_IN(exclude, 'I', "..."),
           OPTIONAL_IN(norms, TILEC_F32, "N")),
          IVF_SEARCH)

/* As ivf_search, but the lists are scanned by what ivf_encode made for the same metric. The best
 * `candidates` by those estimates are then scored exactly, from the base in its own order. */
OPERATION(ivf_search_codes,
          (IN(queries, 'T', "...D"), IN(base, 'U', "ND"), IN(centroids, TILEC_F32, "LD"),
           IN(starts, TILEC_I32, "S"), IN(members, TILEC_I32, "N"), IN(codes, TILEC_U32, "GWB"),
           IN(rotation, TILEC_F32, "ED"), IN(anchors, TILEC_F32, "LE"), OUT(ids, TILEC_I64, "...K"),
           OUT(scores, TILEC_F32, "...K")),
          (DERIVED(k, TILEC_I32, "K"), INTEGER(probes, 16), CHOICE(metric, TILEC_L2, metric_names),
           OPTIONAL_IN(allow, 'A', "...F", .types = FILTER_TYPES), OPTIONAL_IN(exclude, 'I', "..."),
           DERIVED(candidates, TILEC_I32, "max(10 K, 64)")),
          IVF_SEARCH)
