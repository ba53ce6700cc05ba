/* Softmax along the last axis. */
#include "ops/core/declare.h"
#include "ops/rows/parts.h"

static tilec_status softmax(struct route *route, bool in_logarithms) {
    tilec_arg logarithm = tilec_integer_arg("logarithm", in_logarithms);
    int64_t parts = count_parts(route, 2);
    if (parts < 2) return ROUTE_LAUNCH(route, "softmax", logarithm);

    tilec_tensor tops = for_each_part(route, TILEC_F32, parts);
    tilec_tensor masses = for_each_part(route, TILEC_F32, parts);
    tilec_arg args[] = {tilec_tensor_arg("tops", &tops), tilec_tensor_arg("masses", &masses),
                        logarithm};
    TRY(route_launch(route, "softmax_parts", args, 2));
    return route_launch(route, "softmax_from_parts", args, 3);
}

static tilec_status softmax_route(struct route *route) { return softmax(route, false); }
static tilec_status log_softmax_route(struct route *route) { return softmax(route, true); }

/* `y = softmax(x scale)`. A row of nothing but -inf gives zeros. */
OPERATION(softmax, (IN(x, 'T', "...N"), OUT(y, 'T', "...N")), (REAL(scale, 1)), .batch_axes = 2,
          .in_place = true, .route = softmax_route)

/* `y = log(softmax(x scale))`. A row of nothing but -inf stays so. */
OPERATION(log_softmax, (IN(x, 'T', "...N"), OUT(y, 'T', "...N")), (REAL(scale, 1)), .batch_axes = 2,
          .in_place = true, .file = "softmax", .route = log_softmax_route)
