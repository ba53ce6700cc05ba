/* The gradients of matmul and matmul_experts, which are mostly calls of those. */
#include "ops/core/declare.h"
#include "ops/core/slices.h"
#include "ops/matmul/packing.h"

static tilec_status multiply(struct route *route, tilec_tensor a, tilec_tensor b,
                             const tilec_tensor *c) {
    if (!c) return TILEC_OK;
    return ROUTE_CALL(route, "matmul", tilec_tensor_arg("a", &a), tilec_tensor_arg("b", &b),
                      tilec_tensor_arg("c", c), route_option(route, "allow_rounding"));
}

/* The sums before the activation are computed again, and then replaced by their gradient. */
static tilec_status through_activation(struct route *route, tilec_tensor *gradient) {
    tilec_tensor sums = route_scratch(route, gradient->type, gradient->rank, gradient->extents);
    TRY(ROUTE_CALL(route, "matmul", route_option(route, "a"), route_option(route, "b"),
                   tilec_tensor_arg("c", &sums), route_option(route, "bias"),
                   route_option(route, "allow_rounding")));
    TRY(ROUTE_CALL(route, "activation_backward", tilec_tensor_arg("x", &sums),
                   tilec_tensor_arg("grad_y", gradient), tilec_tensor_arg("grad_x", &sums),
                   route_option(route, "activation")));
    *gradient = sums;
    return TILEC_OK;
}

static tilec_status matmul_backward_route(struct route *route) {
    tilec_tensor gradient = *route_tensor(route, "grad_c");
    if (invocation_integer(route->in, "activation", TILEC_NO_ACTIVATION))
        TRY(through_activation(route, &gradient));
    TRY(multiply(route, gradient, view_transposed(*route_tensor(route, "b")),
                 route_tensor(route, "grad_a")));

    /* A linear layer's weights are transposed, and so is their gradient. */
    const tilec_tensor *a = route_tensor(route, "a"), *grad_b = route_tensor(route, "grad_b");
    if (grad_b && grad_b->strides[2] < grad_b->strides[3]) {
        tilec_tensor by_rows = view_transposed(*grad_b);
        TRY(multiply(route, view_transposed(gradient), *a, &by_rows));
    } else {
        TRY(multiply(route, view_transposed(*a), gradient, grad_b));
    }
    if (!invocation_has(route->in, "grad_bias")) return TILEC_OK;
    tilec_tensor columns = view_transposed(gradient);
    return ROUTE_CALL(route, "sum", tilec_tensor_arg("x", &columns),
                      tilec_tensor_arg("y", route_tensor(route, "grad_bias")));
}

/* The gradients of `matmul`. Each product of the batch has gradients of its own, so rows that share
 * b and the bias should be given as one matrix. Any of the three may be left out. */
OPERATION(matmul_backward,
          (IN(a, 'T', "...MK"), IN(b, 'V', "...KN"), IN(grad_c, 'U', "...MN"),
           OUT(grad_a, 'T', "...MK", MAY_BE_NULL), OUT(grad_b, 'V', "...KN", MAY_BE_NULL)),
          (OPTIONAL_IN(bias, 'W', "N"), OPTIONAL_OUT(grad_bias, 'W', "...N"),
           CHOICE(activation, TILEC_NO_ACTIVATION, activation_names), FLAG(allow_rounding, false)),
          .batch_axes = 2, .broadcasts = true, .calls_others = true, .route = matmul_backward_route)

static tilec_status check_slots(struct invocation *in) {
    if (!invocation_knows(in, 'X') || !invocation_knows(in, 'S')) return TILEC_OK;
    int64_t slots = invocation_value(in, 'S'), own = invocation_value(in, 'X');
    if (own == 1 || own == slots) return TILEC_OK;
    return invocation_refuse(in, "X must be 1 or S, but %s, and %s",
                             invocation_origin(in, 'X').text, invocation_origin(in, 'S').text);
}

static tilec_status experts_backward_route(struct route *route) {
    const tilec_tensor *grad_a = route_tensor(route, "grad_a"), *w = route_tensor(route, "w");
    const int64_t *ids = route_tensor(route, "ids")->extents;
    bool is_shared = grad_a && grad_a->extents[1] != ids[1];
    tilec_tensor starts = ROUTE_SCRATCH(route, TILEC_I32, w->extents[0] + 2);
    tilec_tensor order = ROUTE_SCRATCH(route, TILEC_I32, ids[0] * ids[1]);
    tilec_tensor slots = ROUTE_SCRATCH(route, TILEC_F32, is_shared * ids[0], ids[1], w->extents[2]);
    if (grad_a) {
        tilec_tensor turned = view_transposed(*w);
        TRY(ROUTE_CALL(route, "matmul_experts",
                       tilec_tensor_arg("a", route_tensor(route, "grad_c")),
                       tilec_tensor_arg("w", &turned), route_option(route, "ids"),
                       tilec_tensor_arg("c", is_shared ? &slots : grad_a),
                       route_option(route, "allow_rounding")));
    }
    if (is_shared) {
        tilec_tensor terms = view_transposed(slots), sums = view_pick(*grad_a, 1, 0);
        TRY(ROUTE_CALL(route, "sum", tilec_tensor_arg("x", &terms), tilec_tensor_arg("y", &sums)));
    }
    if (!invocation_has(route->in, "grad_w")) return TILEC_OK;
    tilec_arg args[] = {tilec_tensor_arg("starts", &starts), tilec_tensor_arg("order", &order)};
    TRY(route_launch(route, "experts_sort", args, COUNT_OF(args)));
    return route_launch(route, "experts_weight_gradient", args, COUNT_OF(args));
}

/* The gradients of `matmul_experts`, for weights that are not quantised. Either may be left out. */
OPERATION(matmul_experts_backward,
          (IN(a, 'T', "MXK"), IN(w, 'V', "ENK"), IN(ids, 'I', "MS"), IN(grad_c, 'U', "MSN"),
           OUT(grad_a, 'T', "MXK", MAY_BE_NULL), OUT(grad_w, 'V', "ENK", MAY_BE_NULL)),
          (FLAG(allow_rounding, false)), .file = "matmul_backward", .calls_others = true,
          .prepare = check_slots, .route = experts_backward_route)
