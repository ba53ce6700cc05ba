/* The host's side of matmul: which types go together, which kernel, and the split of K. */
#include "ops/products.h"

#include <math.h>

enum {
    SKINNY_ROWS = 64,    /* with more, the partial sums cost more than idle cores do */
    SKINNY_COLUMNS = 64, /* of a tile */
    ROW_COLUMNS = 8,     /* of a program of matmul_row, at most */
    LEAST_SHARE = 512,   /* of K, that makes a program of its own worthwhile */
};

static tilec_status check_kind(struct invocation *in, char letter, bool integers) {
    if (!invocation_knows(in, letter) || (invocation_value(in, letter) == TILEC_I32) == integers)
        return TILEC_OK;
    return invocation_refuse(in, "i32 is for the products of i8, which need it: %s, but %s",
                             invocation_origin(in, 'T').text, invocation_origin(in, letter).text);
}

tilec_status matmul_prepare(struct invocation *in) {
    if (!invocation_knows(in, 'T')) return TILEC_OK;
    bool integers = invocation_value(in, 'T') == TILEC_I8;
    TRY(check_kind(in, 'U', integers));
    TRY(check_kind(in, 'W', integers));
    if (!integers) return TILEC_OK;
    if (invocation_integer(in, "activation", TILEC_NO_ACTIVATION))
        return invocation_refuse(in, "an activation needs floats, but %s",
                                 invocation_origin(in, 'T').text);
    return invocation_knows(in, 'U') ? TILEC_OK : invocation_learn(in, 'U', TILEC_I32, "c");
}

/* Into how many shares to cut K, if a program takes `width` columns. */
static tilec_status count_splits(const struct route *route, int width, int64_t *splits) {
    const int64_t *c = route_tensor(route, "c")->extents;
    double batch = (double)c[0] * (double)c[1];
    return route_splits(route, batch * ceil((double)c[3] / width),
                        invocation_value(route->in, 'K') / LEAST_SHARE,
                        batch * (double)(c[2] * c[3]), splits);
}

tilec_status matmul_route(struct route *route) {
    const tilec_tensor *b = route_tensor(route, "b"), *c = route_tensor(route, "c");
    const int64_t *extents = c->extents, rows = extents[2], columns = extents[3];
    int64_t splits = 1;
    if (rows == 1 && b->strides[2] == 1 && c->type != TILEC_I32) {
        TRY(count_splits(route, ROW_COLUMNS, &splits));
        if (splits == 1) return route_launch(route, "matmul_row", NULL, 0);
    }
    if (rows <= SKINNY_ROWS) TRY(count_splits(route, SKINNY_COLUMNS, &splits));
    tilec_arg count = tilec_integer_arg("SPLITS", splits);
    if (splits == 1) return ROUTE_LAUNCH(route, "matmul", count);

    tilec_type type = c->type == TILEC_I32 ? TILEC_I32 : TILEC_F32;
    tilec_tensor sums = ROUTE_SCRATCH(route, type, extents[0], extents[1], splits, rows, columns);
    TRY(ROUTE_LAUNCH(route, "matmul", count, tilec_tensor_arg("sums", &sums)));
    return ROUTE_LAUNCH(route, "matmul_merge", count, tilec_tensor_arg("sums", &sums));
}
