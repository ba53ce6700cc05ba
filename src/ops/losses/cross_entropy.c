/* Cross entropy, of logits that are given or that a linear layer makes a chunk of rows at a time.
 */
#include "ops/core/declare.h"
#include "ops/core/slices.h"

#include <float.h>
#include <math.h>

static const char *const reduction_names[] = {"mean", "sum", "none", NULL};

/* ---- Checks ---- */

static tilec_reduction reduction_of(const struct invocation *in) {
    return (tilec_reduction)invocation_integer(in, "reduction", TILEC_MEAN);
}

/* NULL if it is not given, or the operation has no such parameter. */
static const tilec_tensor *if_any(const struct invocation *in, const char *name) {
    bool present = invocation_index(in, name) >= 0 && invocation_has(in, name);
    return present ? &invocation_argument(in, name)->view : NULL;
}

static void set_losses_aside(struct invocation *in) {
    if (if_any(in, "grad_loss")) invocation_set_aside(in, "grad_loss");
    int loss = invocation_index(in, "loss");
    if (loss >= 0 && reduction_of(in) != TILEC_NO_REDUCTION) in->aside |= 1u << loss;
}

static tilec_status check_options(struct invocation *in) {
    double smoothing = invocation_real(in, "label_smoothing");
    if (!(smoothing >= 0 && smoothing <= 1))
        return invocation_refuse(in, "'label_smoothing' must be from 0 to 1");
    double softcap = invocation_real(in, "softcap");
    if (!(softcap >= 0 && softcap <= FLT_MAX))
        return invocation_refuse(in, "'softcap' must be finite, and not negative");

    for (int i = 0; i < 2 && reduction_of(in) != TILEC_NO_REDUCTION; i++) {
        const char *name = i ? "loss" : "grad_loss";
        const tilec_tensor *view = if_any(in, name);
        if (view && view->rank)
            return invocation_refuse(in, "'%s' is %s, but has no axes unless 'reduction' is none",
                                     name, view_text(view).text);
    }
    if (!if_any(in, "grad_loss") || !invocation_has(in, "labels")) return TILEC_OK;
    return invocation_broadcast(in, "grad_loss", if_any(in, "labels"));
}

/* ---- Launches ---- */

/* What a call works on. A tensor with no type is not there. */
struct rows {
    tilec_tensor logits, labels, losses, grad_logits, grad_loss, share;
};

static tilec_tensor or_none(const tilec_tensor *view) { return view ? *view : (tilec_tensor){0}; }

static tilec_arg optional_arg(const char *name, const tilec_tensor *view) {
    return tilec_tensor_arg(name, view->type ? view : NULL);
}

static tilec_status plan_rows(struct route *route, bool has_gradients, struct rows *rows) {
    const struct invocation *in = route->in;
    *rows = (struct rows){.labels = *route_tensor(route, "labels"),
                          .losses = or_none(if_any(in, "loss")),
                          .grad_loss = or_none(if_any(in, "grad_loss"))};
    if (route->turns > 1)
        return invocation_refuse(in, "the strides of the batch axes do not let them merge into "
                                     "two; pass dense copies");
    if (reduction_of(in) != TILEC_NO_REDUCTION && rows->losses.type)
        rows->losses = route_scratch(route, TILEC_F32, 2, rows->labels.extents);
    if (reduction_of(in) == TILEC_MEAN && has_gradients)
        rows->share = route_scratch(route, TILEC_F32, 0, rows->labels.extents);
    return TILEC_OK;
}

static tilec_status reduce(struct route *route, const tilec_tensor *losses,
                           const tilec_tensor *result) {
    if (!result || !result->type || reduction_of(route->in) == TILEC_NO_REDUCTION ||
        route_wants_main_kernel(route))
        return TILEC_OK;
    return ROUTE_LAUNCH(route, "cross_entropy_reduce", tilec_tensor_arg("losses", losses),
                        tilec_tensor_arg("result", result),
                        tilec_integer_arg("mean", reduction_of(route->in) == TILEC_MEAN));
}

static tilec_status launch_rows(struct route *route, const struct rows *rows) {
    const struct invocation *in = route->in;
    return ROUTE_LAUNCH(
        route, "cross_entropy", optional_arg("logits", &rows->logits),
        optional_arg("labels", &rows->labels), optional_arg("losses", &rows->losses),
        optional_arg("grad_logits", &rows->grad_logits),
        optional_arg("grad_loss", &rows->grad_loss), optional_arg("share", &rows->share),
        tilec_integer_arg("SMOOTHED", invocation_real(in, "label_smoothing") != 0),
        tilec_integer_arg("CAPPED", (float)invocation_real(in, "softcap") != 0));
}

static tilec_status cross_entropy_route(struct route *route) {
    const struct invocation *in = route->in;
    struct rows rows;
    TRY(plan_rows(route, if_any(in, "grad_logits"), &rows));
    rows.logits = *route_tensor(route, "logits");
    rows.grad_logits = or_none(if_any(in, "grad_logits"));
    TRY(reduce(route, NULL, &rows.share));
    TRY(launch_rows(route, &rows));
    return reduce(route, &rows.losses, if_any(in, "loss"));
}

/* ---- With a linear layer ---- */

/* A GPU needs thousands of rows to keep its cores busy with grad_x, whose depth is the vocabulary.
 */
enum {
    GPU_CHUNK_BYTES = 1 << 30,
    CPU_CHUNK_BYTES = 128 << 20,
    SHARE_OF_MEMORY = 32,
    TILE_ROWS = 128
};

/* So many parts of a 16-bit gradient add up with at most twice the usual error of one rounding. */
enum { FEW_CHUNKS = 4 };

struct linear {
    const tilec_tensor *x, *weight, *bias, *grad_x, *grad_weight, *grad_bias;
    int64_t chunk_rows, chunks; /* the latter of the whole batch */
    tilec_tensor logits, weight_sums, bias_parts;
};

/* A count of rows from [b, first], of a tensor [B, M, ...], as a batch of one. */
static tilec_tensor part_of(tilec_tensor view, int64_t b, int64_t first, int64_t count) {
    return view.type ? view_slice(view_slice(view, 0, b, 1), 1, first, count) : view;
}

static int64_t rows_within(double bytes, const struct linear *layer) {
    double row = fmax((double)layer->weight->extents[0], 1) * elem_bytes(layer->x->type);
    int64_t rows = (int64_t)fmax(bytes / row, 1), all = layer->x->extents[1];
    if (rows >= all) return all ? all : 1;
    int64_t step = rows < TILE_ROWS ? 1 : TILE_ROWS, steps = (all + step - 1) / step;
    int64_t chunks = (steps + rows / step - 1) / (rows / step);
    return (steps + chunks - 1) / chunks * step;
}

static void plan_chunks(struct route *route, struct linear *layer) {
    const int64_t *x = layer->x->extents, classes = layer->weight->extents[0];
    double bytes = route->target->kind == TARGET_GPU ? GPU_CHUNK_BYTES : CPU_CHUNK_BYTES;
    if (route->memory_bytes) bytes = fmin(bytes, (double)route->memory_bytes / SHARE_OF_MEMORY);
    bytes = fmin(bytes, (double)route_room(route) / 2);
    layer->chunk_rows = rows_within(bytes, layer);
    layer->chunks = x[0] * ((x[1] + layer->chunk_rows - 1) / layer->chunk_rows);

    if (layer->grad_weight &&
        (layer->grad_weight->type == TILEC_F32 || layer->chunks <= FEW_CHUNKS))
        layer->weight_sums = *layer->grad_weight;
    else if (layer->grad_weight)
        layer->weight_sums = route_scratch(route, TILEC_F32, 2, layer->weight->extents);
    if (layer->grad_bias)
        layer->bias_parts = ROUTE_SCRATCH(route, TILEC_F32, classes, layer->chunks);
    layer->logits =
        ROUTE_SCRATCH(route, layer->x->type, 1, layer->chunk_rows, (classes + 7) / 8 * 8);
    layer->logits.extents[2] = classes;
}

static tilec_status add_weight_gradient(struct route *route, const struct linear *layer,
                                        tilec_tensor grad_logits, tilec_tensor x, int64_t chunk) {
    const tilec_tensor *after =
        chunk + 1 < layer->chunks ? &layer->weight_sums : layer->grad_weight;
    tilec_tensor by_class = view_transposed(grad_logits);
    if (chunk == 0)
        return ROUTE_CALL(route, "matmul", tilec_tensor_arg("a", &by_class),
                          tilec_tensor_arg("b", &x), tilec_tensor_arg("c", after));
    return ROUTE_LAUNCH(route, "cross_entropy_weight_gradient",
                        tilec_tensor_arg("grad_logits", &grad_logits), tilec_tensor_arg("x", &x),
                        tilec_tensor_arg("before", &layer->weight_sums),
                        tilec_tensor_arg("after", after));
}

static tilec_status run_chunk(struct route *route, const struct linear *layer, struct rows rows,
                              int64_t chunk) {
    int64_t each = layer->chunks / layer->x->extents[0], b = chunk / each;
    int64_t first = chunk % each * layer->chunk_rows, left = layer->x->extents[1] - first;
    int64_t count = left < layer->chunk_rows ? left : layer->chunk_rows;
    tilec_tensor x = view_pick(part_of(*layer->x, b, first, count), 0, 0);
    tilec_tensor columns = view_transposed(*layer->weight);
    rows.logits = part_of(layer->logits, 0, 0, count);
    rows.labels = part_of(rows.labels, b, first, count);
    rows.losses = part_of(rows.losses, b, first, count);
    rows.grad_loss = part_of(rows.grad_loss, b, first, count);
    if (layer->grad_x || layer->grad_weight || layer->grad_bias) rows.grad_logits = rows.logits;

    tilec_tensor logits = view_pick(rows.logits, 0, 0);
    TRY(ROUTE_CALL(route, "matmul", tilec_tensor_arg("a", &x), tilec_tensor_arg("b", &columns),
                   tilec_tensor_arg("c", &logits), tilec_tensor_arg("bias", layer->bias)));
    TRY(launch_rows(route, &rows));
    if (layer->grad_x) {
        tilec_tensor grad_x = view_pick(part_of(*layer->grad_x, b, first, count), 0, 0);
        TRY(ROUTE_CALL(route, "matmul", tilec_tensor_arg("a", &logits),
                       tilec_tensor_arg("b", layer->weight), tilec_tensor_arg("c", &grad_x)));
    }
    if (layer->grad_bias) {
        tilec_tensor by_class = view_transposed(logits),
                     part = view_pick(layer->bias_parts, 1, chunk);
        TRY(ROUTE_CALL(route, "sum", tilec_tensor_arg("x", &by_class),
                       tilec_tensor_arg("y", &part)));
    }
    return layer->grad_weight ? add_weight_gradient(route, layer, logits, x, chunk) : TILEC_OK;
}

static tilec_status linear_route(struct route *route) {
    const struct invocation *in = route->in;
    struct linear layer = {route_tensor(route, "x"),  route_tensor(route, "weight"),
                           if_any(in, "bias"),        if_any(in, "grad_x"),
                           if_any(in, "grad_weight"), .grad_bias = if_any(in, "grad_bias")};
    struct rows rows;
    TRY(plan_rows(route, layer.grad_x || layer.grad_weight || layer.grad_bias, &rows));
    plan_chunks(route, &layer);
    TRY(reduce(route, NULL, &rows.share));
    for (int64_t chunk = 0; chunk < layer.chunks; chunk++)
        TRY(run_chunk(route, &layer, rows, chunk));
    if (layer.grad_weight && !layer.chunks)
        TRY(add_weight_gradient(route, &layer, view_slice(view_pick(layer.logits, 0, 0), 0, 0, 0),
                                view_slice(view_pick(*layer.x, 0, 0), 0, 0, 0), 0));
    if (layer.grad_bias)
        TRY(ROUTE_CALL(route, "sum", tilec_tensor_arg("x", &layer.bias_parts),
                       tilec_tensor_arg("y", layer.grad_bias)));
    return reduce(route, &rows.losses, if_any(in, "loss"));
}

/* ---- Declarations ---- */

#define LOSS                                                                                       \
    .batch_axes = 2, .file = "cross_entropy", .set_aside = set_losses_aside,                       \
    .prepare = check_options

/* The mean of `-log(softmax(logits)[label])`, over the rows whose label is not `ignore_index`. The
 * loss has no axes unless `reduction` is none. A label that names no class gives NaN. */
OPERATION(cross_entropy,
          (IN(logits, 'T', "...N"), IN(labels, 'I', "..."), OUT(loss, TILEC_F32, "...")),
          (CHOICE(reduction, TILEC_MEAN, reduction_names), INTEGER(ignore_index, -100),
           REAL(label_smoothing, 0), REAL(softcap, 0)),
          LOSS, .route = cross_entropy_route)

/* The gradient of `cross_entropy`. If `grad_loss` is left out, it is 1. */
OPERATION(cross_entropy_backward,
          (IN(logits, 'T', "...N"), IN(labels, 'I', "..."), OUT(grad_logits, 'T', "...N")),
          (OPTIONAL_IN(grad_loss, TILEC_F32, "..."), CHOICE(reduction, TILEC_MEAN, reduction_names),
           INTEGER(ignore_index, -100), REAL(label_smoothing, 0), REAL(softcap, 0)),
          LOSS, .in_place = true, .route = cross_entropy_route)

/* `cross_entropy(x weight' + bias, labels)`, which holds the logits of only a chunk of rows. */
OPERATION(linear_cross_entropy,
          (IN(x, 'T', "...K"), IN(weight, 'V', "NK"), IN(labels, 'I', "..."),
           OUT(loss, TILEC_F32, "...")),
          (OPTIONAL_IN(bias, 'W', "N"), CHOICE(reduction, TILEC_MEAN, reduction_names),
           INTEGER(ignore_index, -100), REAL(label_smoothing, 0), REAL(softcap, 0)),
          LOSS, .calls_others = true, .route = linear_route)

/* The loss of `linear_cross_entropy` and those of its gradients that are asked for, in one pass. If
 * `grad_loss` is left out, it is 1. */
OPERATION(linear_cross_entropy_backward,
          (IN(x, 'T', "...K"), IN(weight, 'V', "NK"), IN(labels, 'I', "..."),
           OUT(loss, TILEC_F32, "...")),
          (OPTIONAL_IN(bias, 'W', "N"), OPTIONAL_IN(grad_loss, TILEC_F32, "..."),
           OPTIONAL_OUT(grad_x, 'T', "...K"), OPTIONAL_OUT(grad_weight, 'V', "NK"),
           OPTIONAL_OUT(grad_bias, 'W', "N"), CHOICE(reduction, TILEC_MEAN, reduction_names),
           INTEGER(ignore_index, -100), REAL(label_smoothing, 0), REAL(softcap, 0)),
          LOSS, .calls_others = true, .route = linear_route)
