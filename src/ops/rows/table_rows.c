/* Reading and writing the rows of a table, by their ids. */
#include "ops/core/declare.h"
#include "ops/quants/formats.h"

static bool has_format(const struct invocation *in) {
    return invocation_integer(in, "format", TILEC_NO_FORMAT) != TILEC_NO_FORMAT;
}

/* A row of the table has C elements, which hold N values. */
static tilec_status learn_width(struct invocation *in) {
    if (has_format(in)) {
        if (!invocation_knows(in, 'T')) TRY(invocation_learn(in, 'T', TILEC_U8, "table"));
        if (!invocation_knows(in, 'U')) TRY(invocation_learn(in, 'U', TILEC_F32, "table"));
        return quants_learn(in, "table", 'N', 'C');
    }
    if (!invocation_knows(in, 'C')) return TILEC_OK;
    return invocation_learn(in, 'N', invocation_value(in, 'C'), "table");
}

/* `y = table[ids]`. An id outside the table gives zeros, and any type converts to any other. With a
 * `format`, the table is like the weights of matmul_quant, and its rows are decoded. */
OPERATION(gather_rows, (IN(table, 'T', "RC"), IN(ids, 'I', "..."), OUT(y, 'U', "...N")),
          (CHOICE(format, TILEC_NO_FORMAT, format_names)), .types = ALL_TYPES, .batch_axes = 2,
          .file = "table_rows", .prepare = learn_width)

static tilec_status scatter_rows_prepare(struct invocation *in) {
    TRY(quants_check_writable(in));
    return learn_width(in);
}

/* `table[ids] = x`. An id outside the table is skipped, and any type converts to any other. With a
 * `format`, the rows are quantised as by quantize_rows. */
OPERATION(scatter_rows, (INOUT(table, 'T', "RC"), IN(ids, 'I', "..."), IN(x, 'U', "...N")),
          (CHOICE(format, TILEC_NO_FORMAT, format_names)), .types = ALL_TYPES, .batch_axes = 2,
          .file = "table_rows", .prepare = scatter_rows_prepare)

static tilec_status gather_rows_backward_route(struct route *route) {
    if (!route->turn && !route_wants_main_kernel(route))
        TRY(route_launch(route, "gather_rows_backward_clear", NULL, 0));
    return route_launch(route, "gather_rows_backward", NULL, 0);
}

/* The gradient of `gather_rows`. It adds by atomics, so the rounding for an id that comes three
 * times or more can differ between runs. */
OPERATION(gather_rows_backward,
          (IN(grad_y, 'T', "...N"), IN(ids, 'I', "..."), OUT(grad_table, TILEC_F32, "RN")), (),
          .batch_axes = 2, .route = gather_rows_backward_route)
