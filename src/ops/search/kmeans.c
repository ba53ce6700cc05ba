/* Plans the launches of kernels/kmeans.tile. */
#include "ops/core/declare.h"
#include "ops/search/search.h"

enum { SAMPLE_FOR_EACH = 256, LEAST_SAMPLE = 1 << 16 };
enum { CPU_BATCH_BYTES = 8 << 20, GPU_BATCH_BYTES = 64 << 20 };

static tilec_status kmeans_prepare(struct invocation *in) {
    TRY(search_prepare(in));
    if (metric_of(in) == TILEC_DOT || metric_of(in) == TILEC_HAMMING)
        return invocation_refuse(in, "the metric must be Euclidean or a cosine, but is %s",
                                 metric_names[metric_of(in)]);
    int64_t iterations = invocation_integer(in, "iterations", 0);
    if (iterations < 0 || iterations > 10000)
        return invocation_refuse(in, "'iterations' must be from 0 to 10000");
    if (!invocation_knows(in, 'K') || !invocation_knows(in, 'N')) return TILEC_OK;
    int64_t k = invocation_value(in, 'K'), rows = invocation_value(in, 'N');
    if (k > rows || (rows && !k))
        return invocation_refuse(in, "there must be from 1 to N clusters: %s, but %s",
                                 invocation_origin(in, 'K').text, invocation_origin(in, 'N').text);
    if (invocation_integer(in, "sample", k) >= k) return TILEC_OK;
    return invocation_refuse(in, "'sample' must have a row for each cluster, and %s",
                             invocation_origin(in, 'K').text);
}

struct kmeans {
    struct question question; /* the rows ask for the nearest centroid */
    struct knn knn;
    int64_t rows, sample;
    tilec_tensor batch, norms, scores, members, starts, counts, sizes, errors;
};

static tilec_status plan_kmeans(struct route *route, struct kmeans *plan) {
    const tilec_tensor *x = route_tensor(route, "x");
    int64_t k = invocation_value(route->in, 'K'), rows = x->extents[0];
    bool angular = is_angular(metric_of(route->in));
    plan->question = (struct question){*x, *route_tensor(route, "centroids"),
                                       .metric = angular ? TILEC_COSINE : TILEC_L2};
    plan->rows = rows;
    plan->sample = least(
        rows, invocation_integer(route->in, "sample", most(SAMPLE_FOR_EACH * k, LEAST_SAMPLE)));
    int64_t bytes = route->target->kind == TARGET_GPU ? GPU_BATCH_BYTES : CPU_BATCH_BYTES;
    int64_t batch =
        least(most(bytes / most(x->extents[1] * elem_bytes(x->type), 1), 1), plan->sample);
    plan->batch = ROUTE_SCRATCH(route, x->type, plan->sample < rows ? batch : 0, x->extents[1]);
    plan->norms = angular ? ROUTE_SCRATCH(route, TILEC_F32, rows) : (tilec_tensor){0};
    plan->scores = ROUTE_SCRATCH(route, TILEC_F32, rows);
    plan->members = ROUTE_SCRATCH(route, TILEC_I32, rows);
    plan->starts = ROUTE_SCRATCH(route, TILEC_I32, k + 1);
    plan->counts = take_counts(route, rows, k);
    plan->sizes = ROUTE_SCRATCH(route, TILEC_I32, k);
    plan->errors = ROUTE_SCRATCH(route, TILEC_F32, k);
    return plan_knn(route, &plan->question, 1, false, &plan->knn);
}

static tilec_status copy_sample(struct route *route, const tilec_tensor *y, int64_t first,
                                int64_t size, bool starts) {
    return ROUTE_LAUNCH(route, "kmeans_sample", tilec_tensor_arg("y", y),
                        tilec_integer_arg("first", first), tilec_integer_arg("size", size),
                        tilec_integer_arg("STARTS", starts));
}

/* A part of a vector, as a matrix of one column. */
static tilec_tensor column(tilec_tensor vector, int64_t from, int64_t count) {
    return as_runs(view_slice(vector, 0, from, count), (struct stage){.runs = count, .length = 1});
}

static tilec_status assign(struct route *route, const struct kmeans *plan, int64_t size) {
    int64_t step = size < plan->rows ? plan->batch.extents[0] : size;
    for (int64_t from = 0; from < size; from += step) {
        int64_t count = least(step, size - from);
        struct question batch = plan->question;
        if (size < plan->rows) {
            batch.queries = view_slice(plan->batch, 0, 0, count);
            TRY(copy_sample(route, &batch.queries, from, size, false));
        }
        TRY(run_knn(route, &plan->knn, &batch,
                    (struct results){column(*route_tensor(route, "labels"), from, count),
                                     .values = column(plan->scores, from, count)}));
    }
    return TILEC_OK;
}

/* One iteration on a sample of that size. The last only labels the rows. */
static tilec_status iterate(struct route *route, const struct kmeans *plan, int64_t size,
                            bool last) {
    tilec_arg labels = SLICE_ARG("labels", route_tensor(route, "labels"), 0, size);
    tilec_arg scores = SLICE_ARG("scores", &plan->scores, 0, size);
    tilec_arg members = SLICE_ARG("members", &plan->members, 0, size);
    tilec_arg starts = tilec_tensor_arg("starts", &plan->starts);
    tilec_arg sizes = tilec_tensor_arg("sizes", &plan->sizes);
    tilec_arg errors = tilec_tensor_arg("errors", &plan->errors);
    TRY(assign(route, plan, size));
    TRY(ROUTE_LAUNCH(route, "kmeans_drop", scores, labels));
    TRY(group_by_label(route, &plan->counts, labels.value.tensor, &plan->starts,
                       members.value.tensor));
    if (!last)
        TRY(ROUTE_LAUNCH(route, "kmeans_move", starts, members,
                         tilec_tensor_arg("norms", if_given(&plan->norms))));
    TRY(ROUTE_LAUNCH(route, "kmeans_errors", scores, starts, members, sizes, errors));
    return ROUTE_LAUNCH(route, "kmeans_refill", scores, starts, members, sizes, errors, labels);
}

static tilec_status kmeans_route(struct route *route) {
    struct kmeans plan;
    TRY(plan_kmeans(route, &plan));
    const tilec_tensor *centroids = &plan.question.base, *norms = if_given(&plan.norms);
    TRY(copy_sample(route, centroids, 0, centroids->extents[0], true));
    if (norms) TRY(ROUTE_LAUNCH(route, "squared_norms", tilec_tensor_arg("y", norms)));
    for (int64_t left = (int64_t)invocation_real(route->in, "iterations"); left; left--)
        TRY(iterate(route, &plan, plan.sample, false));
    TRY(iterate(route, &plan, plan.rows, true));
    return norms ? route_launch(route, "kmeans_normalize", NULL, 0) : TILEC_OK;
}

/* K centroids for the rows of x, and each row's nearest. The iterations see a random `sample` of
 * the rows. The same seed gives the same bits on the same device. No cluster is empty, and a row
 * that is not finite gets the label -1. With a cosine as the metric, the centroids have length 1.
 */
OPERATION(kmeans, (IN(x, 'T', "ND"), OUT(centroids, TILEC_F32, "KD"), OUT(labels, TILEC_I64, "N")),
          (DERIVED(k, TILEC_I32, "K"), CHOICE(metric, TILEC_L2, metric_names),
           INTEGER(iterations, 20), INTEGER(seed, 0),
           DERIVED(sample, TILEC_I32, "max(256 K, 65536)")),
          .types = VECTOR_TYPES, .is_uncommon = true, .prepare = kmeans_prepare,
          .route = kmeans_route)
