/* Reductions along the last axis. */
#include "ops/core/declare.h"
#include "ops/rows/parts.h"

static tilec_status add_up(struct route *route, bool of_squares) {
    tilec_tensor y = *route_tensor(route, "y");
    y.extents[y.rank++] = 1;
    tilec_arg crossed = tilec_integer_arg("crossed", view_is_crossed(route_tensor(route, "x")));
    tilec_arg squares = tilec_integer_arg("squares", of_squares);
    int64_t parts = count_parts(route, 1);
    if (parts < 2) return ROUTE_LAUNCH(route, "sum", tilec_tensor_arg("y", &y), crossed, squares);

    tilec_tensor sums = for_each_part(route, TILEC_F32, parts);
    TRY(ROUTE_LAUNCH(route, "sum", tilec_tensor_arg("y", &sums), crossed, squares));
    return ROUTE_LAUNCH(route, "sum", tilec_tensor_arg("x", &sums), tilec_tensor_arg("y", &y));
}

static tilec_status find_extreme(struct route *route, bool is_largest) {
    tilec_arg largest = tilec_integer_arg("largest", is_largest);
    int64_t parts = count_parts(route, 2);
    if (parts < 2) return ROUTE_LAUNCH(route, "argmax", largest);

    tilec_tensor bests = for_each_part(route, TILEC_F32, parts);
    tilec_tensor places = for_each_part(route, TILEC_I32, parts);
    tilec_arg args[] = {tilec_tensor_arg("bests", &bests), tilec_tensor_arg("places", &places),
                        largest};
    TRY(route_launch(route, "argmax_parts", args, 3));
    return route_launch(route, "argmax_from_parts", args, 2);
}

static tilec_status assume_wide_ids(struct invocation *in) {
    invocation_assume(in, 'I', TILEC_I64);
    return TILEC_OK;
}

static tilec_status sum_route(struct route *route) { return add_up(route, false); }
static tilec_status norms_route(struct route *route) { return add_up(route, true); }
static tilec_status argmin_route(struct route *route) { return find_extreme(route, false); }
static tilec_status argmax_route(struct route *route) { return find_extreme(route, true); }

/* The sum of each row. */
OPERATION(sum, (IN(x, 'T', "...N"), OUT(y, 'U', "...")), (), .batch_axes = 2, .route = sum_route)

/* `y = sum(x x)`. */
OPERATION(squared_norms, (IN(x, 'T', "...D"), OUT(y, TILEC_F32, "...")), (), .types = VECTOR_TYPES,
          .batch_axes = 2, .file = "sum", .route = norms_route)

/* The place of each row's first smallest element. NaN is skipped, and a row with nothing else gives
 * 0. */
OPERATION(argmin, (IN(x, 'T', "...N"), OUT(ids, 'I', "...")), (), .batch_axes = 2,
          .prepare = assume_wide_ids, .file = "argmax", .route = argmin_route)

/* The place of each row's first largest element. NaN is skipped, and a row with nothing else gives
 * 0. */
OPERATION(argmax, (IN(x, 'T', "...N"), OUT(ids, 'I', "...")), (), .batch_axes = 2,
          .prepare = assume_wide_ids, .route = argmax_route)
