/* Reading and writing the rows of a table, by their ids. */
#include "ops/core/declare.h"
#include "ops/matmul/products.h"

static tilec_status prepare_to_decode(struct invocation *in) {
    if (!invocation_has(in, "table")) return invocation_refuse(in, "'format' needs a 'table'");
    if (invocation_value(in, 'T') != TILEC_U8)
        return invocation_refuse(in, "%s, but with a 'format' must have elements of type u8",
                                 invocation_origin(in, 'T').text);
    int64_t weights = 0;
    TRY(quants_count(in, "table", &weights));
    if (!invocation_knows(in, 'U')) TRY(invocation_learn(in, 'U', TILEC_F32, "table"));
    return invocation_learn(in, 'N', weights, "table");
}

static tilec_status gather_rows_prepare(struct invocation *in) {
    if (invocation_integer(in, "format", TILEC_NO_FORMAT)) return prepare_to_decode(in);
    if (!invocation_knows(in, 'C')) return TILEC_OK;
    return invocation_learn(in, 'N', invocation_value(in, 'C'), "table");
}

/* `y = table[ids]`. An id outside the table gives zeros, and any type converts to any other. With a
 * `format`, the table is like the weights of matmul_quant, and its rows are decoded. */
OPERATION(gather_rows, (IN(table, 'T', "RC"), IN(ids, 'I', "..."), OUT(y, 'U', "...N")),
          (CHOICE(format, TILEC_NO_FORMAT, format_names)), .types = ALL_TYPES, .batch_axes = 2,
          .file = "table_rows", .prepare = gather_rows_prepare)

/* `table[ids] = x`. An id outside the table is skipped, and any type converts to any other. */
OPERATION(scatter_rows, (INOUT(table, 'T', "RN"), IN(ids, 'I', "..."), IN(x, 'U', "...N")), (),
          .types = ALL_TYPES, .batch_axes = 2, .file = "table_rows")
