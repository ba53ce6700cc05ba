/* The host's side of matmul_experts. */
#include "ops/core/declare.h"
#include "ops/matmul/packing.h"
#include "ops/matmul/rounding.h"
#include "ops/quants/formats.h"

/* With up to so many pairs for each expert, few weights would be shared, and sorting does not pay.
 */
enum { FEW_PAIRS = 1, FEW_ROUNDED_PAIRS = 4 };

static void note_format(struct invocation *in) { quants_note(in, "w", "format"); }

static tilec_status experts_prepare(struct invocation *in) {
    TRY(quants_settle(in, "w", "format", 'K'));
    if (invocation_knows(in, 'S')) invocation_assume(in, 'X', invocation_value(in, 'S'));
    if (invocation_knows(in, 'X')) invocation_assume(in, 'S', invocation_value(in, 'X'));
    if (!invocation_knows(in, 'X')) return TILEC_OK;
    int64_t slots = invocation_value(in, 'S');
    if (invocation_knows(in, 'M') && invocation_value(in, 'M') * slots > INT32_MAX / 2)
        return invocation_refuse(in, "there must be fewer than 2^30 ids");
    if (invocation_value(in, 'X') == 1 || invocation_value(in, 'X') == slots) return TILEC_OK;
    return invocation_refuse(in, "X must be 1 or S, but %s, and %s",
                             invocation_origin(in, 'X').text, invocation_origin(in, 'S').text);
}

/* The functions of kernels/lib/weights.tile take two leading axes. */
static tilec_tensor with_leading_axis(const struct route *route, const char *name) {
    tilec_tensor view = *route_tensor(route, name);
    for (int axis = view.rank++; axis > 0; axis--) {
        view.extents[axis] = view.extents[axis - 1];
        view.strides[axis] = view.strides[axis - 1];
    }
    view.extents[0] = 1, view.strides[0] = 0;
    return view;
}

static tilec_status experts_route(struct route *route) {
    const struct invocation *in = route->in;
    tilec_tensor a = with_leading_axis(route, "a"), w = with_leading_axis(route, "w");
    tilec_arg operands[] = {tilec_tensor_arg("a", &a), tilec_tensor_arg("w", &w)};
    int64_t experts = invocation_value(in, 'E'), slots = invocation_value(in, 'S');
    int64_t pairs = invocation_value(in, 'M') * slots, depth = invocation_value(in, 'K');
    struct rounding rounding;
    if (w.type == TILEC_U8 && pairs <= FEW_ROUNDED_PAIRS * experts + slots &&
        plan_bytes(route, &a, 1, &rounding))
        return launch_on_bytes(route, &rounding, "matmul_experts_rounded", operands[1]);

    tilec_tensor starts = ROUTE_SCRATCH(route, TILEC_I32, experts + 2);
    tilec_tensor order = ROUTE_SCRATCH(route, TILEC_I32, pairs);
    tilec_tensor sorted =
        ROUTE_SCRATCH(route, operand_type(route, a.type, w.type), 1, 1, pairs, (depth + 7) / 8 * 8);
    sorted.extents[3] = depth;
    if (pairs <= FEW_PAIRS * experts || invocation_value(in, 'M') == 1 ||
        route->used > route->limit) {
        route->used = 0;
        return route_launch(route, "matmul_experts_row", operands, 2);
    }
    tilec_arg lists[] = {tilec_tensor_arg("starts", &starts), tilec_tensor_arg("order", &order),
                         tilec_tensor_arg("sorted", &sorted)};
    if (!route_wants_main_kernel(route)) {
        TRY(route_launch(route, "experts_sort", lists, 2));
        TRY(ROUTE_LAUNCH(route, "experts_gather", operands[0], lists[1], lists[2],
                         tilec_integer_arg("used", slots)));
    }
    int phases = w.type == TILEC_U8 && target_has(route->target, HAS_TMA) ? join_rows(&w) : 1;
    return ROUTE_LAUNCH(route, "matmul_experts", operands[1], lists[0], lists[1], lists[2],
                        tilec_integer_arg("PHASES", phases));
}

/* `c[m, s] = a[m, s] w[ids[m, s]]'`, as in a mixture of experts. If X is 1, a token's experts share
 * its row of a. With a `format`, the rows of w are quantised. An id that names no expert gives
 * zeros. */
OPERATION(matmul_experts,
          (IN(a, 'T', "MXK"), IN(w, 'V', "ENK", .types = STORED_TYPES), IN(ids, 'I', "MS"),
           OUT(c, 'U', "MSN")),
          (CHOICE(format, TILEC_NO_FORMAT, format_names), FLAG(allow_rounding, false),
           FLAG(allow_int8, false)),
          .set_aside = note_format, .prepare = experts_prepare, .route = experts_route)
