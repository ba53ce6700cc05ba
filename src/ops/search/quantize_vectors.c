/* Vectors as bytes and as bits. */
#include "ops/core/declare.h"
#include "ops/core/runs.h"

#include <float.h>

enum { MOST_PARTS = 1024 }; /* vectors_step reads them as one tile */

static tilec_status check_limit(struct invocation *in) {
    double limit = invocation_real(in, "limit");
    if (!invocation_has(in, "limit") || (limit > 0 && limit <= FLT_MAX)) return TILEC_OK;
    return invocation_refuse(in, "'limit' must be finite and above 0");
}

static tilec_status quantize_i8_route(struct route *route) {
    bool measures = !invocation_has(route->in, "limit");
    tilec_tensor parts = ROUTE_SCRATCH(
        route, TILEC_F32, measures ? least(4 * (int64_t)route->target->cores, MOST_PARTS) : 0);
    if (!route_wants_main_kernel(route)) {
        if (measures)
            TRY(ROUTE_LAUNCH(route, "vectors_largest", tilec_tensor_arg("parts", &parts)));
        TRY(ROUTE_LAUNCH(route, "vectors_step", tilec_tensor_arg("parts", &parts),
                         tilec_real_arg("limit", invocation_real(route->in, "limit"))));
    }
    return route_launch(route, "quantize_i8", NULL, 0);
}

/* `y = round(x / step)`, from -127 to 127, where `step` is `limit / 127`. Larger elements saturate,
 * and NaN gives 0. */
OPERATION(quantize_i8, (IN(x, 'T', "ND"), OUT(y, TILEC_I8, "ND"), OUT(step, TILEC_F32, "")),
          (DERIVED(limit, TILEC_F32, "max(abs(x))")), .file = "quantize_vectors",
          .is_uncommon = true, .prepare = check_limit, .route = quantize_i8_route)

static tilec_status count_bytes(struct invocation *in) {
    if (!invocation_knows(in, 'D')) return TILEC_OK;
    return invocation_learn(in, 'B', ceiling(invocation_value(in, 'D'), 8), "x");
}

/* A bit for each element that is above its threshold, or above 0, for the metric hamming. They are
 * packed as by numpy.packbits, so B is D / 8, rounded up. */
OPERATION(quantize_bits, (IN(x, 'T', "...D"), OUT(y, TILEC_U8, "...B")),
          (OPTIONAL_IN(thresholds, TILEC_F32, "D")), .batch_axes = 1, .file = "quantize_vectors",
          .is_uncommon = true, .prepare = count_bytes)
