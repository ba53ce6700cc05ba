/* The functions of tilec_ops.h. */
#include "ops/operation.h"
#include "tilec_ops.h"

static tilec_status run(const char *name, tilec_stream *stream, const tilec_arg *tensors,
                        size_t tensor_count, const tilec_arg *more, size_t count) {
    tilec_arg args[MAX_ARGUMENTS];
    if (!stream || (count && !more))
        return error_set(TILEC_INVALID_ARGUMENT, "tilec_%s: '%s' is NULL", name,
                         stream ? "more" : "stream");
    if (count > MAX_ARGUMENTS - tensor_count)
        return error_set(TILEC_INVALID_ARGUMENT, "%s: too many arguments", name);
    for (size_t i = 0; i < tensor_count; i++) args[i] = tensors[i];
    for (size_t i = 0; i < count; i++) args[tensor_count + i] = more[i];

    tilec_kernel *kernel;
    TRY(tilec_module_kernel(NULL, name, &kernel));
    return tilec_launch(stream, kernel, args, tensor_count + count, NULL);
}

static tilec_arg unnamed(const tilec_tensor *tensor) { return tilec_tensor_arg(NULL, tensor); }

tilec_status tilec_matmul(tilec_stream *stream, const tilec_tensor *a, const tilec_tensor *b,
                          const tilec_tensor *c, const tilec_arg *more, size_t count) {
    tilec_arg tensors[] = {unnamed(a), unnamed(b), unnamed(c)};
    return run("matmul", stream, tensors, COUNT_OF(tensors), more, count);
}

tilec_status tilec_attention(tilec_stream *stream, const tilec_tensor *q, const tilec_tensor *k,
                             const tilec_tensor *v, const tilec_tensor *o, const tilec_arg *more,
                             size_t count) {
    tilec_arg tensors[] = {unnamed(q), unnamed(k), unnamed(v), unnamed(o)};
    return run("attention", stream, tensors, COUNT_OF(tensors), more, count);
}

tilec_status tilec_rms_norm(tilec_stream *stream, const tilec_tensor *x, const tilec_tensor *weight,
                            const tilec_tensor *y, const tilec_arg *more, size_t count) {
    tilec_arg tensors[] = {unnamed(x), unnamed(weight), unnamed(y)};
    return run("rms_norm", stream, tensors, COUNT_OF(tensors), more, count);
}

tilec_status tilec_softmax(tilec_stream *stream, const tilec_tensor *x, const tilec_tensor *y,
                           const tilec_arg *more, size_t count) {
    tilec_arg tensors[] = {unnamed(x), unnamed(y)};
    return run("softmax", stream, tensors, COUNT_OF(tensors), more, count);
}

tilec_status tilec_l2_normalize(tilec_stream *stream, const tilec_tensor *x, const tilec_tensor *y,
                                const tilec_arg *more, size_t count) {
    tilec_arg tensors[] = {unnamed(x), unnamed(y)};
    return run("l2_normalize", stream, tensors, COUNT_OF(tensors), more, count);
}

tilec_status tilec_argmax(tilec_stream *stream, const tilec_tensor *x, const tilec_tensor *ids,
                          const tilec_arg *more, size_t count) {
    tilec_arg tensors[] = {unnamed(x), unnamed(ids)};
    return run("argmax", stream, tensors, COUNT_OF(tensors), more, count);
}

tilec_status tilec_swiglu(tilec_stream *stream, const tilec_tensor *gate, const tilec_tensor *up,
                          const tilec_tensor *y, const tilec_arg *more, size_t count) {
    tilec_arg tensors[] = {unnamed(gate), unnamed(up), unnamed(y)};
    return run("swiglu", stream, tensors, COUNT_OF(tensors), more, count);
}
