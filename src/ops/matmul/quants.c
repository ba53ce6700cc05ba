/* The host's side of quantised weights: the sizes of their blocks, and matmul_quant's route. */
#include "ops/matmul/products.h"

#include <inttypes.h>

enum { FEW_ROWS = 3 }; /* up to here, decoding once for each row costs less than making tiles */

const char *const format_names[] = {"none", "q8_0", "q4_0", "q4_k", "q5_k", "q6_k", NULL};

static const struct block_size {
    int weights, bytes, alignment;
} block_sizes[] = {
    [TILEC_Q8_0] = {32, 34, 2},   [TILEC_Q4_0] = {32, 18, 2},   [TILEC_Q4_K] = {256, 144, 4},
    [TILEC_Q5_K] = {256, 176, 4}, [TILEC_Q6_K] = {256, 210, 2},
};

tilec_status quants_count(const struct invocation *in, const char *name, int64_t *weights) {
    int64_t format = invocation_integer(in, "format", TILEC_NO_FORMAT);
    const tilec_tensor *view = &invocation_argument(in, name)->view;
    if (!format) return invocation_refuse(in, "'format' must say what '%s' holds", name);
    struct block_size block = block_sizes[format];
    int64_t rows = view->extents[0], bytes = view->extents[1];
    if (bytes % block.bytes)
        return invocation_refuse(in, "'%s' is %s, but a row of %s is blocks of %d bytes", name,
                                 view_text(view).text, format_names[format], block.bytes);
    uint64_t distances = view->offset | (rows > 1 ? (uint64_t)view->strides[0] : 0);
    if (!view_is_empty(view) && (view->strides[1] != 1 || distances % (uint64_t)block.alignment))
        return invocation_refuse(
            in, "each row of '%s' must be contiguous, and for %s start at a multiple of %d bytes",
            name, format_names[format], block.alignment);
    *weights = bytes / block.bytes * block.weights;
    return TILEC_OK;
}

/* For tilec_emit with no weights, whose extents must still suit a format. */
static tilec_status make_up_weights(struct invocation *in) {
    int64_t format = invocation_integer(in, "format", TILEC_NO_FORMAT);
    if (!format && invocation_has(in, "format"))
        return invocation_refuse(in, "'format' must say what 'w' holds");
    if (!format) TRY(invocation_pass(in, tilec_integer_arg("format", format = TILEC_Q4_K)));
    struct block_size block = block_sizes[format];
    if (!invocation_knows(in, 'K')) TRY(invocation_learn(in, 'K', block.weights, "a"));
    if (invocation_value(in, 'K') % block.weights)
        return invocation_refuse(in, "%s, but %s has blocks of %d weights",
                                 invocation_origin(in, 'K').text, format_names[format],
                                 block.weights);
    return invocation_learn(in, 'R', invocation_value(in, 'K') / block.weights * block.bytes, "a");
}

tilec_status matmul_quant_prepare(struct invocation *in) {
    if (!invocation_has(in, "w")) return make_up_weights(in);
    int64_t weights = 0;
    TRY(quants_count(in, "w", &weights));
    if (!invocation_knows(in, 'K') || invocation_value(in, 'K') == weights)
        return invocation_learn(in, 'K', weights, "w");
    return invocation_refuse(in, "%s, whose rows hold %" PRId64 " weights of %s, but %s",
                             invocation_origin(in, 'R').text, weights,
                             format_names[invocation_integer(in, "format", 0)],
                             invocation_origin(in, 'K').text);
}

tilec_status matmul_quant_route(struct route *route) {
    bool few = route_tensor(route, "c")->extents[1] <= FEW_ROWS;
    return route_launch(route, few ? "matmul_quant_row" : "matmul_quant", NULL, 0);
}
