#include "ops/matmul/rounding.h"

#include "plan/views.h"

/* A format's blocks are powers of two, so the depth is a multiple of them. */
bool plan_bytes(struct route *route, const tilec_tensor *a, int64_t height, struct rounding *it) {
    if (route->target->kind != TARGET_CPU || !target_sums_bytes(route->target) ||
        !invocation_integer(route->in, "allow_int8", false) || view_is_empty(a))
        return false;
    const int64_t *extents = a->extents, depth = extents[3] % 256 == 0   ? 256
                                                 : extents[3] % 128 == 0 ? 128
                                                                         : 64;
    int64_t tiles = (extents[2] + height - 1) / height, steps = (extents[3] + depth - 1) / depth;
    *it = (struct rounding){height, depth, .a = *a};
    it->codes =
        ROUTE_SCRATCH(route, TILEC_I8, extents[0], extents[1], tiles, steps, height * depth);
    it->factors =
        ROUTE_SCRATCH(route, TILEC_F32, extents[0], extents[1], tiles, steps, height * depth / 8);
    if (route->used <= route->limit) return true;
    route->used = 0;
    return false;
}

tilec_status launch_on_bytes(struct route *route, const struct rounding *it, const char *kernel,
                             tilec_arg weights) {
    tilec_arg arguments[] = {tilec_tensor_arg("a", &it->a),
                             tilec_tensor_arg("codes", &it->codes),
                             tilec_tensor_arg("factors", &it->factors),
                             tilec_integer_arg("HEIGHT", it->height),
                             tilec_integer_arg("DEPTH", it->depth),
                             weights};
    if (!route_wants_main_kernel(route))
        TRY(route_launch(route, "round_rows", arguments, COUNT_OF(arguments) - 1));
    return route_launch(route, kernel, arguments + 1, COUNT_OF(arguments) - 1);
}
