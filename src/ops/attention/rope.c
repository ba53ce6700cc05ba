/* Rotary position embedding. */
#include "ops/core/declare.h"

#include <inttypes.h>
#include <math.h>

static tilec_status check_tables(const struct invocation *in) {
    static const char *const others[] = {"coordinates", "axes", "frequencies", "dims"};
    bool is_alone = invocation_has(in, "cosines") && invocation_has(in, "sines") &&
                    !invocation_has(in, "positions") && !invocation_integer(in, "interleaved", 0);
    for (int i = 0; i < COUNT_OF(others); i++) is_alone &= !invocation_has(in, others[i]);
    if (!is_alone)
        return invocation_refuse(
            in,
            "'cosines' and 'sines' go together, and with no positions and no option but 'scale'");
    int64_t dims = invocation_value(in, 'P');
    if (dims % 2 == 0 && (!invocation_knows(in, 'D') || dims <= invocation_value(in, 'D')))
        return TILEC_OK;
    return invocation_refuse(in, "P must be even and at most D, but %s",
                             invocation_origin(in, 'P').text);
}

static tilec_status rope_prepare(struct invocation *in) {
    if (invocation_has(in, "cosines") || invocation_has(in, "sines")) return check_tables(in);
    double base = invocation_real(in, "base");
    if (!(base >= 1 && isfinite(base)))
        return invocation_refuse(in, "'base' must be a finite number from 1 up");
    bool several = invocation_has(in, "coordinates");
    if (several != invocation_has(in, "axes") ||
        (!in->is_sample && several == invocation_has(in, "positions")))
        return invocation_refuse(in, "give either 'positions', or 'coordinates' and 'axes'");
    if (!invocation_knows(in, 'D')) return TILEC_OK;

    int64_t size = invocation_value(in, 'D'), dims = invocation_integer(in, "dims", size);
    if (dims < 0 || dims > size || dims % 2)
        return invocation_refuse(in, "'dims' must be even and from 0 to D, but is %" PRId64 "; %s",
                                 dims, invocation_origin(in, 'D').text);
    if (invocation_knows(in, 'F') && invocation_value(in, 'F') != dims / 2)
        return invocation_refuse(in, "%s, but 'dims' is %" PRId64 " and needs half as many",
                                 invocation_origin(in, 'F').text, dims);
    return TILEC_OK;
}

static tilec_status turn(struct route *route, const char *from, const char *to, double direction) {
    tilec_arg args[] = {tilec_tensor_arg("x", route_tensor(route, from)),
                        tilec_tensor_arg("y", route_tensor(route, to)),
                        tilec_real_arg("turn", direction)};
    if (invocation_has(route->in, "cosines"))
        return route_launch(route, "rope_by_tables", args, COUNT_OF(args));

    int64_t dims = invocation_integer(route->in, "dims", invocation_value(route->in, 'D'));
    double base = invocation_real(route->in, "base");
    return ROUTE_LAUNCH(route, "rope", args[0], args[1], args[2], tilec_integer_arg("dims", dims),
                        tilec_real_arg("ratio", dims ? pow(base, -2 / (double)dims) : 1));
}

static tilec_status rope_route(struct route *route) { return turn(route, "x", "y", 1); }
static tilec_status rope_backward_route(struct route *route) {
    return turn(route, "grad_y", "grad_x", -1);
}

#define ROPE .batch_axes = 1, .broadcasts = true, .in_place = true, .prepare = rope_prepare

/* Rotary position embedding. Pair k of each vector turns through its position times
 * `frequencies[k]`, which is base^(-2k / dims) by default. The pair is elements k and k + dims / 2,
 * or with `interleaved` 2k and 2k + 1. Elements from `dims` on are copied, and the others are
 * multiplied by `scale`. In place of `positions`, pair k may follow `coordinates[..., axes[k]]`,
 * or `cosines` and `sines` may give the factors of each of the first P elements. */
OPERATION(rope,
          (IN(x, 'T', "...HLD"), IN(positions, 'I', "...L", MAY_BE_NULL), OUT(y, 'T', "...HLD")),
          (REAL(base, 10000), FLAG(interleaved, false), DERIVED(dims, TILEC_I32, "D"),
           OPTIONAL_IN(frequencies, TILEC_F32, "F"), REAL(scale, 1),
           OPTIONAL_IN(coordinates, 'I', "...LA"), OPTIONAL_IN(axes, 'J', "F"),
           OPTIONAL_IN(cosines, 'C', "...LP"), OPTIONAL_IN(sines, 'C', "...LP")),
          ROPE, .route = rope_route)

/* The gradient of `rope`, which turns each pair back. */
OPERATION(rope_backward,
          (IN(grad_y, 'T', "...HLD"), IN(positions, 'I', "...L", MAY_BE_NULL),
           OUT(grad_x, 'T', "...HLD")),
          (REAL(base, 10000), FLAG(interleaved, false), DERIVED(dims, TILEC_I32, "D"),
           OPTIONAL_IN(frequencies, TILEC_F32, "F"), REAL(scale, 1),
           OPTIONAL_IN(coordinates, 'I', "...LA"), OPTIONAL_IN(axes, 'J', "F"),
           OPTIONAL_IN(cosines, 'C', "...LP"), OPTIONAL_IN(sines, 'C', "...LP")),
          ROPE, .file = "rope", .route = rope_backward_route)
