/* The host's side of matmul: which types go together, which kernel, and the split of K. */
#include "ops/core/declare.h"
#include "ops/matmul/packing.h"

enum { BYTES = 1 << TILEC_I8 | 1 << TILEC_F8E4M3 | 1 << TILEC_F8E5M2 };

enum {
    ROW_COLUMNS = 8,  /* of a program of matmul_row, at most */
    SHORT_ROW = 8192, /* that a GPU's program of matmul_row sums sooner than two launches do */
    MANY_PRODUCTS = 32,
    TINY_PRODUCT = 400, /* multiply-adds and stores, that take less time than a tile's padding */
};

static tilec_status check_kind(struct invocation *in, char letter, bool integers) {
    if (!invocation_knows(in, letter) || (invocation_value(in, letter) == TILEC_I32) == integers)
        return TILEC_OK;
    return invocation_refuse(in, "i32 is for the products of i8, which need it: %s, but %s",
                             invocation_origin(in, 'T').text, invocation_origin(in, letter).text);
}

/* As in NumPy, a vector is one row on the left and one column on the right, and the result lacks
 * that axis. */
static void take_vectors(struct invocation *in) {
    const struct argument *a = invocation_argument(in, "a"), *b = invocation_argument(in, "b");
    if (b->present && b->view.rank == 1) {
        invocation_imply_axis(in, "b", 'N', 0);
        invocation_imply_axis(in, "c", 'N', 0);
    }
    if (a->present && a->view.rank == 1) {
        invocation_imply_axis(in, "a", 'M', 1);
        invocation_imply_axis(in, "c", 'M', 1);
    }
}

static tilec_status check_operands(struct invocation *in) {
    int64_t left = invocation_value(in, 'T');
    invocation_assume(in, 'V', left);
    int64_t right = invocation_value(in, 'V');
    if (left == right) return TILEC_OK;
    invocation_assume(in, 'U', TILEC_F32);
    if (FLOATS >> left & 1 && right != TILEC_I8) return TILEC_OK;
    return invocation_refuse(in, "only floats may be mixed, and 8-bit ones only as b: %s, but %s",
                             invocation_origin(in, 'T').text, invocation_origin(in, 'V').text);
}

static tilec_status matmul_prepare(struct invocation *in) {
    if (!invocation_knows(in, 'T')) return TILEC_OK;
    TRY(check_operands(in));
    bool integers = invocation_value(in, 'T') == TILEC_I8;
    TRY(check_kind(in, 'U', integers));
    TRY(check_kind(in, 'W', integers));
    if (!integers) return TILEC_OK;
    if (invocation_integer(in, "activation", TILEC_NO_ACTIVATION))
        return invocation_refuse(in, "an activation needs floats, but %s",
                                 invocation_origin(in, 'T').text);
    return invocation_knows(in, 'U') ? TILEC_OK : invocation_learn(in, 'U', TILEC_I32, "c");
}

static bool feeds_tensor_cores(const struct route *route, const struct packing packings[2]) {
    tilec_type a = packings[0].operand.type, b = packings[1].operand.type;
    const struct matrix_unit *unit = unit_for(route, elem_bytes(a) == 1 ? b : a);
    if (!unit || (a != b && elem_bytes(a) > 1 && elem_bytes(b) > 1)) return false;
    return (packings[0].wanted || loads_well(route, "a", unit->along_k ? 3 : -1)) &&
           (packings[1].wanted || loads_well(route, "b", unit->along_k ? 2 : -1));
}

static tilec_status matmul_route(struct route *route) {
    const tilec_tensor *b = route_tensor(route, "b"), *c = route_tensor(route, "c");
    const int64_t *extents = c->extents, rows = extents[2], columns = extents[3];
    int64_t splits = 1;
    if (route->target->kind == TARGET_CPU && extents[1] >= MANY_PRODUCTS &&
        (double)rows * (double)columns * (double)(b->extents[2] + 1) <= TINY_PRODUCT)
        return route_launch(route, "matmul_small", NULL, 0);
    if (rows == 1 && b->strides[2] == 1 && c->type != TILEC_I32) {
        bool is_short = route->target->kind == TARGET_GPU && b->extents[2] <= SHORT_ROW;
        TRY(is_short ? route_choice(route, "SPLITS", SHORT_ROW, &splits)
                     : plan_splits(route, ROW_COLUMNS, false, &splits));
        if (splits == 1) return route_launch(route, "matmul_row", NULL, 0);
    }
    struct packing packings[2];
    plan_packings(route, packings);
    /* With many rows, a CPU loses more by partial sums than by idle cores. Multiply-adds need more
     * programs on a GPU's core to hide their latency. */
    bool is_gpu = route->target->kind == TARGET_GPU;
    int width = is_gpu && !unit_for(route, packings[0].operand.type) ? 2 * TILE_SIDE : TILE_SIDE;
    if (rows <= TILE_SIDE || is_gpu)
        TRY(plan_splits(route, width, feeds_tensor_cores(route, packings), &splits));

    tilec_tensor sums;
    if (splits > 1)
        sums = ROUTE_SCRATCH(route, c->type == TILEC_I32 ? TILEC_I32 : TILEC_F32, extents[0],
                             extents[1], splits, rows, columns);
    tilec_arg split[] = {tilec_integer_arg("SPLITS", splits),
                         tilec_tensor_arg("sums", splits > 1 ? &sums : NULL)};
    TRY(pack(route, &packings[0]));
    TRY(pack(route, &packings[1]));
    TRY(ROUTE_LAUNCH(route, "matmul", split[0], split[1],
                     tilec_tensor_arg("a", &packings[0].operand),
                     tilec_tensor_arg("b", &packings[1].operand)));
    return splits > 1 ? route_launch(route, "matmul_merge", split, 2) : TILEC_OK;
}

const char *const activation_names[] = {"none", "relu", "silu", "gelu", "gelu_tanh", NULL};

/* `c = activation(a b + bias)`. The batch axes of a and b broadcast, and either may be a vector.
 * They may differ in type. They may also both be 8-bit floats; or i8, with c and bias of i32 and no
 * activation. */
OPERATION(matmul,
          (IN(a, 'T', "...MK", .types = FLOATS | BYTES),
           IN(b, 'V', "...KN", .types = FLOATS | BYTES), OUT(c, 'U', "...MN")),
          (OPTIONAL_IN(bias, 'W', "N"), CHOICE(activation, TILEC_NO_ACTIVATION, activation_names),
           FLAG(allow_rounding, false)),
          .types = FLOATS | 1 << TILEC_I32, .batch_axes = 2, .broadcasts = true, .joins_batch = 'M',
          .set_aside = take_vectors, .prepare = matmul_prepare, .route = matmul_route)
