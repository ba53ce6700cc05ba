/* Softmax along the last axis. */
#include "ops/core/declare.h"
#include "ops/rows/parts.h"

static void set_mask_aside(struct invocation *in) { invocation_set_aside(in, "mask"); }

static tilec_status broadcast_mask(struct invocation *in) {
    if (!invocation_has(in, "mask")) return TILEC_OK;
    if (!invocation_has(in, "x"))
        return invocation_refuse(in, "'mask' needs 'x', to which it broadcasts");
    return invocation_broadcast(in, "mask", &invocation_argument(in, "x")->view);
}

static tilec_status softmax(struct route *route, bool in_logarithms) {
    tilec_arg logarithm = tilec_integer_arg("logarithm", in_logarithms);
    tilec_arg crossed = crossed_rows(route);
    int64_t parts = crossed.value.integer ? 1 : count_parts(route, 2);
    if (parts < 2) return ROUTE_LAUNCH(route, "softmax", logarithm, crossed);

    tilec_tensor maxima = for_each_part(route, TILEC_F32, parts);
    tilec_tensor sums = for_each_part(route, TILEC_F32, parts);
    tilec_arg args[] = {tilec_tensor_arg("maxima", &maxima), tilec_tensor_arg("sums", &sums),
                        logarithm};
    TRY(route_launch(route, "softmax_parts", args, 2));
    return route_launch(route, "softmax_from_parts", args, 3);
}

static tilec_status softmax_route(struct route *route) { return softmax(route, false); }
static tilec_status log_softmax_route(struct route *route) { return softmax(route, true); }

#define SOFTMAX                                                                                    \
    .batch_axes = 2, .in_place = true, .set_aside = set_mask_aside, .prepare = broadcast_mask

/* `y = softmax(x scale + mask)`. The mask broadcasts, and may be bools that say which elements
 * count. A row of nothing but -inf gives zeros. */
OPERATION(softmax, (IN(x, 'T', "...N"), OUT(y, 'T', "...N")),
          (REAL(scale, 1), OPTIONAL_IN(mask, 'E', "...N", .types = FLOATS | 1 << TILEC_BOOL)),
          SOFTMAX, .route = softmax_route)

/* `y = log(softmax(x scale + mask))`. A row of nothing but -inf stays so. */
OPERATION(log_softmax, (IN(x, 'T', "...N"), OUT(y, 'T', "...N")),
          (REAL(scale, 1), OPTIONAL_IN(mask, 'E', "...N", .types = FLOATS | 1 << TILEC_BOOL)),
          SOFTMAX, .file = "softmax", .route = log_softmax_route)

static tilec_status log_softmax_backward_route(struct route *route) {
    return ROUTE_LAUNCH(route, "softmax_backward", tilec_integer_arg("logarithm", true));
}

/* The gradient of `softmax`, from its result. */
OPERATION(softmax_backward, (IN(y, 'T', "...N"), IN(grad_y, 'T', "...N"), OUT(grad_x, 'T', "...N")),
          (REAL(scale, 1)), .batch_axes = 2, .in_place = true)

/* The gradient of `log_softmax`, from its result. */
OPERATION(log_softmax_backward,
          (IN(y, 'T', "...N"), IN(grad_y, 'T', "...N"), OUT(grad_x, 'T', "...N")), (REAL(scale, 1)),
          .batch_axes = 2, .in_place = true, .file = "softmax_backward",
          .route = log_softmax_backward_route)
