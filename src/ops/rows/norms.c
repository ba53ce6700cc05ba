/* Normalisation along the last axis. */
#include "ops/core/declare.h"
#include "ops/rows/parts.h"

#include <math.h>

static tilec_status norm_route(struct route *route) {
    return ROUTE_LAUNCH(route, route->in->operation->name, crossed_rows(route));
}

#define FORWARD .batch_axes = 2, .in_place = true, .route = norm_route

/* `y = x / sqrt(mean(x x) + eps) weight`. With `residual`, x + residual takes the place of x, and
 * is also written to `total`. The weight may be left out. */
OPERATION(rms_norm, (IN(x, 'T', "...N"), IN(weight, 'W', "N", MAY_BE_NULL), OUT(y, 'U', "...N")),
          (REAL(eps, 1e-6), OPTIONAL_IN(residual, 'T', "...N"), OPTIONAL_OUT(total, 'T', "...N")),
          FORWARD)

/* `y = (x - mean(x)) / sqrt(variance(x) + eps) weight + bias`. The weight may be left out. */
OPERATION(layer_norm, (IN(x, 'T', "...N"), IN(weight, 'W', "N", MAY_BE_NULL), OUT(y, 'U', "...N")),
          (OPTIONAL_IN(bias, 'W', "N"), REAL(eps, 1e-5)), FORWARD)

/* `y = x / sqrt(sum(x x))`. It is right however tiny or huge the row is, and a row of zeros stays
 * zeros. */
OPERATION(l2_normalize, (IN(x, 'T', "...N"), OUT(y, 'T', "...N")), (), FORWARD)

/* ---- Gradients ---- */

enum { MOST_PROGRAMS = 1 << 16, TILE_ELEMENTS = 2048 };

/* Where the sums leave a core room for few programs, those need more loads in flight. */
static bool prefetches(const struct route *route, int sums) {
    const tilec_tensor *x = route_tensor(route, "x");
    return target_is_roomy(route->target) && elem_bytes(x->type) == 2 &&
           sums > (x->extents[2] <= 4096);
}

/* As many as fit a GPU's core at once: more would run in a second wave, and each leaves partial
 * sums. Their registers decide that, which grow with the row and with the sums. With no sums, each
 * program takes one tile, which is faster. */
static int programs_for_a_core(const struct route *route, double length, int sums) {
    if (route->target->kind != TARGET_GPU) return 4;
    if (!sums) return MOST_PROGRAMS;
    if (length > 4096) return 1;
    if (sums < 2) return length <= 1024 ? 5 : 3;
    if (prefetches(route, sums)) return length <= 1024 ? 4 : 2;
    return length <= 2048 ? 3 : 2;
}

static tilec_status count_programs(const struct route *route, int sums, int64_t *programs) {
    const int64_t *x = route_tensor(route, "x")->extents;
    double length = fmax((double)x[2], 1), rows = (double)x[0] * (double)x[1];
    double each = programs_for_a_core(route, length, sums);
    double wanted = fmin(each * route->target->cores,
                         ceil(rows * fmin(exp2(ceil(log2(length))) / TILE_ELEMENTS, 1)));
    *programs = (int64_t)fmin(wanted, MOST_PROGRAMS);
    TRY(route_choice(route, "PROGRAMS", MOST_PROGRAMS, programs));
    double fitting = ((double)route_room(route) / fmax(sums, 1) - SCRATCH_ALIGNMENT) / (4 * length);
    *programs = (int64_t)fmax(1, sums ? fmin((double)*programs, fitting) : (double)*programs);
    return TILEC_OK;
}

static tilec_status norm_backward(struct route *route, const char *norm,
                                  const tilec_tensor *grad_weight, const tilec_tensor *grad_bias) {
    int64_t programs, length = invocation_value(route->in, 'N');
    int sums = !!grad_weight + !!grad_bias;
    TRY(count_programs(route, sums, &programs));
    tilec_tensor for_weight = ROUTE_SCRATCH(route, TILEC_F32, grad_weight ? programs : 0, length);
    tilec_tensor for_bias = ROUTE_SCRATCH(route, TILEC_F32, grad_bias ? programs : 0, length);
    tilec_arg parts[] = {tilec_tensor_arg("weight_parts", grad_weight ? &for_weight : NULL),
                         tilec_tensor_arg("bias_parts", grad_bias ? &for_bias : NULL)};
    TRY(ROUTE_LAUNCH(
        route, "norm_backward", parts[0], parts[1], tilec_integer_arg("PROGRAMS", programs),
        tilec_integer_arg("PREFETCH", prefetches(route, sums)),
        tilec_integer_arg("norm", route_member(route, "norm_backward", "norm", norm))));
    if (!sums) return TILEC_OK;
    return ROUTE_LAUNCH(route, "norm_backward_total", parts[0], parts[1],
                        tilec_integer_arg("continues", route->turn > 0));
}

static tilec_status rms_route(struct route *route) {
    return norm_backward(route, "rms", route_tensor(route, "grad_weight"), NULL);
}

static tilec_status layer_route(struct route *route) {
    return norm_backward(route, "layer", route_tensor(route, "grad_weight"),
                         route_tensor(route, "grad_bias"));
}

static tilec_status l2_route(struct route *route) { return norm_backward(route, "l2", NULL, NULL); }

#define BACKWARD .batch_axes = 2, .file = "norm_backward"

/* The gradients of `rms_norm`. grad_x is also that of `residual`, and includes `grad_total`. */
OPERATION(rms_norm_backward,
          (IN(x, 'T', "...N"), IN(weight, 'W', "N", MAY_BE_NULL), IN(grad_y, 'U', "...N"),
           OUT(grad_x, 'T', "...N"), OUT(grad_weight, 'W', "N", MAY_BE_NULL)),
          (REAL(eps, 1e-6), OPTIONAL_IN(residual, 'T', "...N"),
           OPTIONAL_IN(grad_total, 'T', "...N")),
          BACKWARD, .route = rms_route)

/* The gradients of `layer_norm`. */
OPERATION(layer_norm_backward,
          (IN(x, 'T', "...N"), IN(weight, 'W', "N", MAY_BE_NULL), IN(grad_y, 'U', "...N"),
           OUT(grad_x, 'T', "...N"), OUT(grad_weight, 'W', "N", MAY_BE_NULL)),
          (OPTIONAL_OUT(grad_bias, 'W', "N"), REAL(eps, 1e-5)), BACKWARD, .route = layer_route)

/* The gradient of `l2_normalize`. That of a row of zeros is zeros. */
OPERATION(l2_normalize_backward,
          (IN(x, 'T', "...N"), IN(grad_y, 'T', "...N"), OUT(grad_x, 'T', "...N")), (), BACKWARD,
          .route = l2_route)
