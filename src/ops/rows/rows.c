/* The routes of the operations on elements and on rows. kernels/rows.tile has the other half. */
#include "ops/rows/rows.h"
#include "ops/matmul/products.h"

#include <inttypes.h>
#include <math.h>

tilec_status elementwise_route(struct route *route) {
    const struct invocation *in = route->in;
    bool crossed = false;
    for (int i = 0; i < in->call.count; i++) {
        const tilec_tensor *view = &in->call.arguments[i].view;
        int last = view->rank - 1;
        crossed |=
            view->extents[last - 1] > 1 && view->strides[last - 1] == 1 && view->strides[last] > 1;
    }
    return ROUTE_LAUNCH(route, in->operation->name, tilec_integer_arg("crossed", crossed));
}

/* ---- Rows that several programs share ---- */

enum {
    LONGEST_UNSHARED = 16384, /* a second launch would cost more than it saves */
    SHORTEST_PART = 4096,
    MOST_PARTS = 1024, /* the second kernel takes them as one tile */
};

/* Into how many parts to cut each row of x[B, M, N], if each part leaves `words` of scratch. */
static int64_t count_parts(const struct route *route, int words) {
    const int64_t *extents = route_tensor(route, "x")->extents;
    int64_t rows = extents[0] * extents[1], length = extents[2];
    int64_t programs = (int64_t)route->target->cores * (route->target->kind == TARGET_GPU ? 32 : 4);
    if (length <= LONGEST_UNSHARED || rows >= programs) return 1;

    uint64_t room = route_room(route) / (uint64_t)words / SCRATCH_ALIGNMENT * SCRATCH_ALIGNMENT;
    int64_t parts = programs / rows, affordable = (int64_t)(room / sizeof(float)) / rows;
    if (parts > length / SHORTEST_PART) parts = length / SHORTEST_PART;
    if (parts > MOST_PARTS) parts = MOST_PARTS;
    return parts < affordable ? parts : affordable;
}

static tilec_tensor for_each_part(struct route *route, tilec_type type, int64_t parts) {
    const int64_t *extents = route_tensor(route, "x")->extents;
    return ROUTE_SCRATCH(route, type, extents[0], extents[1], parts);
}

static tilec_status softmax(struct route *route, bool in_logarithms) {
    tilec_arg logarithm = tilec_integer_arg("logarithm", in_logarithms);
    int64_t parts = count_parts(route, 2);
    if (parts < 2) return ROUTE_LAUNCH(route, "softmax", logarithm);

    tilec_tensor tops = for_each_part(route, TILEC_F32, parts);
    tilec_tensor masses = for_each_part(route, TILEC_F32, parts);
    tilec_arg args[] = {tilec_tensor_arg("tops", &tops), tilec_tensor_arg("masses", &masses),
                        logarithm};
    TRY(route_launch(route, "softmax_parts", args, 2));
    return route_launch(route, "softmax_from_parts", args, 3);
}

tilec_status softmax_route(struct route *route) { return softmax(route, false); }
tilec_status log_softmax_route(struct route *route) { return softmax(route, true); }

tilec_status sum_route(struct route *route) {
    tilec_tensor y = *route_tensor(route, "y");
    y.extents[y.rank++] = 1;
    int64_t parts = count_parts(route, 1);
    if (parts < 2) return ROUTE_LAUNCH(route, "sum", tilec_tensor_arg("y", &y));

    tilec_tensor sums = for_each_part(route, TILEC_F32, parts);
    TRY(ROUTE_LAUNCH(route, "sum", tilec_tensor_arg("y", &sums)));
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

tilec_status argmin_route(struct route *route) { return find_extreme(route, false); }
tilec_status argmax_route(struct route *route) { return find_extreme(route, true); }

/* ---- gather_rows ---- */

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

tilec_status gather_rows_prepare(struct invocation *in) {
    if (invocation_integer(in, "format", TILEC_NO_FORMAT)) return prepare_to_decode(in);
    if (!invocation_knows(in, 'C')) return TILEC_OK;
    return invocation_learn(in, 'N', invocation_value(in, 'C'), "table");
}

/* ---- rope ---- */

static const double DEFAULT_BASE = 10000;

tilec_status rope_prepare(struct invocation *in) {
    double base = invocation_real(in, "base", DEFAULT_BASE);
    if (!(base >= 1 && isfinite(base)))
        return invocation_refuse(in, "'base' must be a finite number from 1 up");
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

tilec_status rope_route(struct route *route) {
    int64_t dims = invocation_integer(route->in, "dims", invocation_value(route->in, 'D'));
    double base = invocation_real(route->in, "base", DEFAULT_BASE);
    return ROUTE_LAUNCH(route, "rope", tilec_integer_arg("dims", dims),
                        tilec_real_arg("ratio", dims ? pow(base, -2 / (double)dims) : 1));
}
