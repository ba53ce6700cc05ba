/* The functions of tilec_ops.h. */
#include "ops/core/operation.h"
#include "tilec_ops.h"

static tilec_status run(const char *name, _Atomic(tilec_kernel *) *found, tilec_stream *stream,
                        const tilec_arg *tensors, size_t tensor_count, const tilec_arg *more,
                        size_t count) {
    tilec_arg args[MAX_ARGUMENTS];
    if (!stream || (count && !more))
        return error_set(TILEC_INVALID_ARGUMENT, "tilec_%s: '%s' is NULL", name,
                         stream ? "more" : "stream");
    if (count > MAX_ARGUMENTS - tensor_count)
        return error_set(TILEC_INVALID_ARGUMENT, "%s: too many arguments", name);
    for (size_t i = 0; i < tensor_count; i++) args[i] = tensors[i];
    for (size_t i = 0; i < count; i++) args[tensor_count + i] = more[i];

    tilec_kernel *kernel = *found;
    if (!kernel) {
        TRY(tilec_module_kernel(NULL, name, &kernel));
        *found = kernel;
    }
    return tilec_launch(stream, kernel, args, tensor_count + count, NULL);
}

static tilec_arg unnamed(const tilec_tensor *tensor) { return tilec_tensor_arg(NULL, tensor); }

#define RUN(name, ...)                                                                             \
    static _Atomic(tilec_kernel *) found;                                                          \
    tilec_arg tensors[] = {__VA_ARGS__};                                                           \
    return run(#name, &found, stream, tensors, COUNT_OF(tensors), more, count)

#define TAKES_2(name, a, b)                                                                        \
    tilec_status tilec_##name(tilec_stream *stream, const tilec_tensor *(a),                       \
                              const tilec_tensor *(b), const tilec_arg *more, size_t count) {      \
        RUN(name, unnamed(a), unnamed(b));                                                         \
    }
#define TAKES_3(name, a, b, c)                                                                     \
    tilec_status tilec_##name(tilec_stream *stream, const tilec_tensor *(a),                       \
                              const tilec_tensor *(b), const tilec_tensor *(c),                    \
                              const tilec_arg *more, size_t count) {                               \
        RUN(name, unnamed(a), unnamed(b), unnamed(c));                                             \
    }
#define TAKES_4(name, a, b, c, d)                                                                  \
    tilec_status tilec_##name(tilec_stream *stream, const tilec_tensor *(a),                       \
                              const tilec_tensor *(b), const tilec_tensor *(c),                    \
                              const tilec_tensor *(d), const tilec_arg *more, size_t count) {      \
        RUN(name, unnamed(a), unnamed(b), unnamed(c), unnamed(d));                                 \
    }

TAKES_3(matmul, a, b, c)

tilec_status tilec_matmul_quant(tilec_stream *stream, const tilec_tensor *a, const tilec_tensor *w,
                                const tilec_tensor *c, tilec_format format, const tilec_arg *more,
                                size_t count) {
    RUN(matmul_quant, unnamed(a), unnamed(w), unnamed(c), tilec_integer_arg(NULL, format));
}

TAKES_4(attention, q, k, v, o)
TAKES_3(rms_norm, x, weight, y)
TAKES_3(layer_norm, x, weight, y)
TAKES_2(l2_normalize, x, y)
TAKES_2(softmax, x, y)
TAKES_2(log_softmax, x, y)
TAKES_2(sum, x, y)
TAKES_2(argmin, x, ids)
TAKES_2(argmax, x, ids)
TAKES_3(topk, x, values, ids)
TAKES_3(distances, queries, base, scores)
TAKES_4(knn, queries, base, ids, scores)
TAKES_4(knn_merge, shard_ids, shard_scores, ids, scores)
TAKES_2(squared_norms, x, y)
TAKES_3(rope, x, positions, y)
TAKES_3(gather_rows, table, ids, y)
TAKES_3(scatter_rows, table, ids, x)
TAKES_2(copy, x, y)
TAKES_3(add, a, b, y)
TAKES_3(sub, a, b, y)
TAKES_3(mul, a, b, y)
TAKES_3(div, a, b, y)
TAKES_2(relu, x, y)
TAKES_2(silu, x, y)
TAKES_2(gelu, x, y)
TAKES_2(gelu_tanh, x, y)
TAKES_3(swiglu, gate, up, y)
TAKES_3(geglu, gate, up, y)
