/* The functions of tilec_ops.h. */
#include "ops/operation.h"
#include "tilec_ops.h"

static tilec_status run(const char *name, tilec_stream *stream, const tilec_tensor *const *tensors,
                        size_t tensor_count, const tilec_arg *more, size_t count) {
    tilec_arg args[MAX_ARGUMENTS];
    if (!stream || (count && !more))
        return error_set(TILEC_INVALID_ARGUMENT, "tilec_%s: '%s' is NULL", name,
                         stream ? "more" : "stream");
    if (count > MAX_ARGUMENTS - tensor_count)
        return error_set(TILEC_INVALID_ARGUMENT, "%s: too many arguments", name);
    for (size_t i = 0; i < tensor_count; i++) args[i] = tilec_tensor_arg(NULL, tensors[i]);
    for (size_t i = 0; i < count; i++) args[tensor_count + i] = more[i];

    tilec_kernel *kernel;
    TRY(tilec_module_kernel(NULL, name, &kernel));
    return tilec_launch(stream, kernel, args, tensor_count + count, NULL);
}

/* The two arguments for an array of tensors and its length. */
#define TENSORS(...)                                                                               \
    (const tilec_tensor *[]){__VA_ARGS__}, COUNT_OF(((const tilec_tensor *[]){__VA_ARGS__}))

tilec_status tilec_matmul(tilec_stream *stream, const tilec_tensor *a, const tilec_tensor *b,
                          const tilec_tensor *c, const tilec_arg *more, size_t count) {
    return run("matmul", stream, TENSORS(a, b, c), more, count);
}

tilec_status tilec_attention(tilec_stream *stream, const tilec_tensor *q, const tilec_tensor *k,
                             const tilec_tensor *v, const tilec_tensor *o, const tilec_arg *more,
                             size_t count) {
    return run("attention", stream, TENSORS(q, k, v, o), more, count);
}

tilec_status tilec_rms_norm(tilec_stream *stream, const tilec_tensor *x, const tilec_tensor *weight,
                            const tilec_tensor *y, const tilec_arg *more, size_t count) {
    return run("rms_norm", stream, TENSORS(x, weight, y), more, count);
}

tilec_status tilec_softmax(tilec_stream *stream, const tilec_tensor *x, const tilec_tensor *y,
                           const tilec_arg *more, size_t count) {
    return run("softmax", stream, TENSORS(x, y), more, count);
}

tilec_status tilec_l2_normalize(tilec_stream *stream, const tilec_tensor *x, const tilec_tensor *y,
                                const tilec_arg *more, size_t count) {
    return run("l2_normalize", stream, TENSORS(x, y), more, count);
}

tilec_status tilec_argmax(tilec_stream *stream, const tilec_tensor *x, const tilec_tensor *ids,
                          const tilec_arg *more, size_t count) {
    return run("argmax", stream, TENSORS(x, ids), more, count);
}

tilec_status tilec_swiglu(tilec_stream *stream, const tilec_tensor *gate, const tilec_tensor *up,
                          const tilec_tensor *y, const tilec_arg *more, size_t count) {
    return run("swiglu", stream, TENSORS(gate, up, y), more, count);
}
