/* Plans the launches of kernels/ivf.tile. */
#include "ops/core/declare.h"
#include "ops/search/search.h"

#include <math.h>

enum {
    MOST_SCRATCH = 1 << 30, /* past which the queries go in batches */
    LEAST_CANDIDATES = 64,
    CANDIDATES_FOR_EACH = 10,
};

/* ---- Checks ---- */

static tilec_status ivf_prepare(struct invocation *in) {
    if (metric_of(in) == TILEC_HAMMING)
        return invocation_refuse(in, "an inverted file cannot have the metric hamming");
    if (in->is_sample) invocation_assume(in, 'L', 128), invocation_assume(in, 'D', 128);
    TRY(invocation_learn(in, 'S', invocation_value(in, 'L') + 1, "centroids"));
    if (invocation_index(in, "codes") >= 0) {
        int64_t words = ceiling(invocation_value(in, 'D'), 32);
        TRY(invocation_learn(in, 'W', words + 1, "centroids"));
        TRY(invocation_learn(in, 'E', 32 * words, "centroids"));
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
 * + 1. `rotation` is random, and `anchors` are the rotated centroids. */
OPERATION(ivf_encode,
          (IN(base, 'T', "ND"), IN(centroids, TILEC_F32, "LD"), IN(starts, TILEC_I32, "S"),
           IN(members, TILEC_I32, "N"), OUT(codes, TILEC_U32, "WN"), OUT(rotation, TILEC_F32, "ED"),
           OUT(anchors, TILEC_F32, "LE")),
          (CHOICE(metric, TILEC_L2, metric_names), INTEGER(seed, 0)), .types = VECTOR_TYPES,
          .file = "ivf", .prepare = ivf_prepare, .route = ivf_encode_route)

/* ---- Searching ---- */

struct ivf {
    bool coded;
    int64_t queries, probes;
    int64_t kept; /* by each program of the scan: K, or the candidates */
    int64_t ways; /* as in piece_of_list */
    struct knn coarse;
    tilec_tensor probed, distances, lists;
    tilec_tensor order, pairs, counts, limits; /* if the scan goes list by list */
    tilec_tensor turned, digits, terms, best;  /* for codes */
    struct selection selection;
};

static struct question coarse_question(const struct route *route, const struct question *question) {
    return (struct question){question->queries, *route_tensor(route, "centroids"),
                             .metric = question->metric};
}

/* A CPU with enough queries to share its lists gives each probe a program. Otherwise a query has as
 * few programs as give all cores work, since each must find its own limit. */
static int64_t divide_scan(struct route *route, struct ivf *ivf) {
    int64_t lists = invocation_value(route->in, 'L'), cores = route->target->cores;
    int64_t pairs = ivf->queries * ivf->probes,
            length = invocation_value(route->in, 'N') / most(lists, 1);
    bool on_gpu = route->target->kind == TARGET_GPU;
    ivf->order = ivf->limits = (tilec_tensor){0};
    if (!on_gpu && !ivf->coded && ivf->queries >= 8 && pairs >= lists / 2 &&
        length >= 4 * ivf->kept) {
        ivf->order = ROUTE_SCRATCH(route, TILEC_I32, pairs);
        ivf->pairs = ROUTE_SCRATCH(route, TILEC_I32, lists + 1);
        ivf->counts = take_counts(route, pairs, lists);
        ivf->limits = ROUTE_SCRATCH(route, TILEC_I32, ivf->queries);
        return ivf->ways = ivf->probes;
    }
    int64_t shortest = most(4 * ivf->kept, ivf->coded ? 2048 : 128);
    int64_t wanted =
        least(ceiling(on_gpu ? 4 * cores : cores, ivf->queries), ivf->probes * length / shortest);
    ivf->ways = most(1, least(on_gpu || ivf->coded ? wanted : wanted / 4, ivf->probes));
    return ivf->ways * most(1, wanted / ivf->ways);
}

static tilec_status take_scratch(struct route *route, const struct question *all, struct ivf *ivf) {
    int64_t queries = ivf->queries, programs = divide_scan(route, ivf), size = programs * ivf->kept;
    ivf->probed = ROUTE_SCRATCH(route, TILEC_I64, queries, ivf->probes);
    ivf->distances = ROUTE_SCRATCH(route, TILEC_F32, queries, ivf->probes);
    ivf->lists = take_lists(route, queries, programs, ivf->kept, INT32_MAX, ivf->coded ? 1024 : 0);
    if (ivf->coded) {
        int64_t width = invocation_value(route->in, 'E');
        ivf->turned = ROUTE_SCRATCH(route, TILEC_F32, queries, width);
        ivf->digits = ROUTE_SCRATCH(route, TILEC_I32, queries, ivf->probes, width / 4);
        ivf->terms = ROUTE_SCRATCH(route, TILEC_F32, queries, ivf->probes, 3);
        ivf->best = programs == 1
                        ? ivf->lists
                        : take_lists(route, queries, 1, ivf->kept, size, scan_width(route));
        size = ivf->kept;
    }
    plan_selection(route, queries, size, invocation_value(route->in, 'K'), &ivf->selection);
    struct question batch = some_queries(*all, 0, queries), coarse = coarse_question(route, &batch);
    return plan_knn(route, &coarse, ivf->probes, queries > 1, &ivf->coarse);
}

static tilec_status plan_ivf(struct route *route, const struct question *all, struct ivf *ivf) {
    const struct invocation *in = route->in;
    int64_t kept = invocation_value(in, 'K');
    *ivf = (struct ivf){invocation_index(in, "codes") >= 0, .queries = all->queries.extents[0]};
    ivf->probes = least((int64_t)fmin(invocation_real(in, "probes"), INT32_MAX),
                        most(invocation_value(in, 'L'), 1));
    if (ivf->coded)
        kept = invocation_integer(in, "candidates",
                                  most(CANDIDATES_FOR_EACH * kept, LEAST_CANDIDATES));
    ivf->kept = most(least(kept, invocation_value(in, 'N')), 1);
    for (;; ivf->queries = ceiling(ivf->queries, 2), route->used = 0) {
        TRY(take_scratch(route, all, ivf));
        if ((route->used <= route->limit && route->used <= MOST_SCRATCH) || ivf->queries == 1)
            return TILEC_OK;
    }
}

/* The scans take these arguments, and then `more`. */
static tilec_status scan(struct route *route, const struct ivf *ivf, const struct question *batch,
                         tilec_arg first, tilec_arg second, tilec_arg third) {
    int64_t count = batch->queries.extents[0];
    tilec_arg args[] = {SLICE_ARG("probed", &ivf->probed, 0, count),
                        SLICE_ARG("lists", &ivf->lists, 0, count),
                        tilec_integer_arg("k", ivf->kept),
                        tilec_integer_arg("ways", ivf->ways),
                        tilec_tensor_arg("allow", if_given(&batch->allow)),
                        tilec_tensor_arg("exclude", if_given(&batch->exclude)),
                        first,
                        second,
                        third};
    return route_launch(route, ivf->coded ? "ivf_scan_codes" : "ivf_scan", args,
                        COUNT_OF(args) - ivf->coded);
}

static tilec_status search_vectors(struct route *route, const struct ivf *ivf,
                                   const struct question *batch, struct results results) {
    int64_t count = batch->queries.extents[0], pairs = count * ivf->probes;
    tilec_arg order = SLICE_ARG("order", if_given(&ivf->order), 0, pairs);
    tilec_arg limits = SLICE_ARG("limits", if_given(&ivf->limits), 0, count);
    if (order.value.tensor) {
        tilec_tensor labels = ivf->probed;
        labels.rank = 1, labels.extents[0] = pairs, labels.strides[0] = 1;
        TRY(group_by_label(route, &ivf->counts, &labels, &ivf->pairs, order.value.tensor));
        TRY(ROUTE_LAUNCH(route, "ivf_unlimited", limits));
    }
    TRY(scan(route, ivf, batch, tilec_tensor_arg("queries", &batch->queries), order, limits));
    return run_selection(route, &ivf->selection, closed_lists(route, ivf->lists, count, ivf->kept),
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
    TRY(scan(route, ivf, batch, digits, terms, terms));
    if (ivf->lists.extents[1] > 1)
        TRY(select_into(route, closed_lists(route, ivf->lists, count, ivf->kept), &ivf->best,
                        ivf->kept, 0, false));
    return rerank_keys(route, &ivf->selection, batch,
                       closed_lists(route, ivf->best, count, ivf->kept), results);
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
        TRY((ivf.coded ? search_codes : search_vectors)(route, &ivf, &batch,
                                                        some_results(route, from, count)));
    }
    return TILEC_OK;
}

#define IVF_SEARCH                                                                                 \
    .types = VECTOR_TYPES, .batch_axes = 1, .file = "ivf", .set_aside = search_set_aside,          \
    .prepare = ivf_prepare, .route = ivf_search_route

/* Each query's K best rows in the `probes` lists whose centroids are best for it. `starts` and
 * `members` come from ivf_lists, and `vectors` are the base's rows in the order of `members`. The
 * results and the filters are as for knn, and go by the ids in `members`. */
OPERATION(ivf_search,
          (IN(queries, 'T', "...D"), IN(vectors, 'U', "ND"), IN(centroids, TILEC_F32, "LD"),
           IN(starts, TILEC_I32, "S"), IN(members, TILEC_I32, "N"), OUT(ids, TILEC_I64, "...K"),
           OUT(scores, TILEC_F32, "...K")),
          (DERIVED(k, TILEC_I32, "K"), INTEGER(probes, 16), CHOICE(metric, TILEC_L2, metric_names),
           OPTIONAL_IN(allow, 'A', "...F", .types = FILTER_TYPES),
           OPTIONAL_IN(exclude, 'I', "...")),
          IVF_SEARCH)

/* As ivf_search, but the lists are scanned by what ivf_encode made for the same metric. The best
 * `candidates` by those estimates are then scored exactly, from the base in its own order. */
OPERATION(ivf_search_codes,
          (IN(queries, 'T', "...D"), IN(base, 'U', "ND"), IN(centroids, TILEC_F32, "LD"),
           IN(starts, TILEC_I32, "S"), IN(members, TILEC_I32, "N"), IN(codes, TILEC_U32, "WN"),
           IN(rotation, TILEC_F32, "ED"), IN(anchors, TILEC_F32, "LE"), OUT(ids, TILEC_I64, "...K"),
           OUT(scores, TILEC_F32, "...K")),
          (DERIVED(k, TILEC_I32, "K"), INTEGER(probes, 16), CHOICE(metric, TILEC_L2, metric_names),
           OPTIONAL_IN(allow, 'A', "...F", .types = FILTER_TYPES), OPTIONAL_IN(exclude, 'I', "..."),
           DERIVED(candidates, TILEC_I32, "max(10 K, 64)")),
          IVF_SEARCH)
