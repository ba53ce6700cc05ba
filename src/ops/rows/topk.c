/* Plans the merge sort of kernels/topk.tile. */
#include "ops/core/declare.h"
#include "ops/core/runs.h"

static tilec_status topk_prepare(struct invocation *in) {
    if (invocation_has(in, "k")) {
        int64_t k = invocation_integer(in, "k", 0);
        if (k < 0 || k > INT32_MAX) return invocation_refuse(in, "'k' must be from 0 to N");
        TRY(invocation_learn(in, 'K', k, "k"));
    }
    if (invocation_knows(in, 'K') && invocation_knows(in, 'N') &&
        invocation_value(in, 'K') > invocation_value(in, 'N'))
        return invocation_refuse(in, "K is more than a row has: %s, but %s",
                                 invocation_origin(in, 'K').text, invocation_origin(in, 'N').text);
    return TILEC_OK;
}

static tilec_status topk_route(struct route *route) {
    const int64_t *x = route_tensor(route, "x")->extents;
    struct stages stages = plan_stages(route, x[2], invocation_value(route->in, 'K'));
    tilec_tensor stretches[2], from;
    for (int side = 0; side < 2; side++)
        stretches[side] = ROUTE_SCRATCH(route, TILEC_I32, x[0], x[1], stages.stretches[side]);

    for (int i = 0; i < stages.count; i++) {
        bool last = i == stages.count - 1;
        struct stage stage = stages.items[i];
        tilec_tensor to = as_runs(last ? *route_tensor(route, "ids") : stretches[i % 2], stage);
        tilec_arg ids = tilec_tensor_arg("ids", &to);
        tilec_arg values = tilec_tensor_arg("values", last ? route_tensor(route, "values") : NULL);
        if (i == 0)
            TRY(ROUTE_LAUNCH(route, "topk_runs", ids, values,
                             tilec_integer_arg("longest", FIRST_RUN_LENGTH)));
        else
            TRY(ROUTE_LAUNCH(route, "topk_merge", ids, values, tilec_tensor_arg("runs", &from),
                             tilec_integer_arg("ways", stage.ways)));
        from = to;
    }
    return TILEC_OK;
}

/* The K best elements of each row, and their places. The best comes first. Ties go by place, and
 * NaN is worst. */
OPERATION(topk, (IN(x, 'T', "...N"), OUT(values, 'T', "...K"), OUT(ids, TILEC_I64, "...K")),
          (DERIVED(k, TILEC_I32, "K"), FLAG(largest, true)), .batch_axes = 2,
          .prepare = topk_prepare, .route = topk_route)
