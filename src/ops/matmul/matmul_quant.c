/* The host's side of matmul_quant: which kernel, and the split of K. */
#include "ops/core/declare.h"
#include "ops/matmul/packing.h"
#include "ops/matmul/rounding.h"
#include "ops/quants/formats.h"

#include <math.h>

enum {
    SINGLE_ROWS = 3, /* up to here, decoding once for each row costs less than making tiles */
    CPU_SINGLE_ROWS = 2,
    MOST_SPLITS = 16,
    AMX_ROWS = 64,
    DECODED_ONCE_ROWS = 128, /* or twice as many, where weights can stay in registers */
    DECODED_BYTES = 128 << 20,
    WIDE_TILE = 256,
    LEAST_DECODED_COLUMNS = 1024,
    MOST_HELD_ROWS = 4,
    LONGEST_VECTOR = 16384, /* that a program can hold */
};

static tilec_status matmul_quant_prepare(struct invocation *in) {
    TRY(quants_assume(in, "w", TILEC_Q4_K));
    return quants_learn(in, "w", 'K', 'R');
}

/* A program that holds rows needs its weights streamed, or else cheap products of bytes. Without
 * those, it is only for rows that may not take the tensor cores. */
static bool holds_rows(const struct route *route, bool streamed, int single_rows) {
    const tilec_tensor *a = route_tensor(route, "a");
    const struct target *target = route->target;
    int64_t rows = a->extents[2], depth = a->extents[3];
    bool as_bytes =
        target_has(target, HAS_BYTE_DOTS) && invocation_integer(route->in, "allow_int8", false);
    if (target->kind != TARGET_GPU || a->extents[0] * a->extents[1] != 1 ||
        depth > LONGEST_VECTOR || rows > (as_bytes ? MOST_HELD_ROWS : max_int(single_rows, 1)))
        return false;
    int held = (rows > 2 ? MOST_HELD_ROWS : (int)rows) * 2
               << log2_of((uint64_t)(depth - (depth > 0)) | 1);
    if (rows > 1 && held * (as_bytes ? 4 : elem_bytes(a->type)) > target->shared_bytes * 3 / 5)
        return false;
    return target_has(target, HAS_TMA) ? streamed : as_bytes;
}

/* A CPU's matrix unit outruns its products of bytes once the decoding serves many rows. */
static bool prefers_amx(const struct route *route) {
    const tilec_tensor *a = route_tensor(route, "a");
    return target_has(route->target, HAS_AMX) && a->extents[2] >= AMX_ROWS &&
           invocation_integer(route->in, "allow_rounding", false) &&
           operand_type(route, a->type, TILEC_U8) == TILEC_BF16;
}

/* Without TMA, a GPU decodes each weight again for each tile of rows, and has room only for small
 * tiles. So for many rows it decodes some of the columns once, into scratch. Gives how many of them
 * at a time, or 0. */
static int64_t columns_to_decode(const struct route *route, tilec_type type) {
    const int64_t *c = route_tensor(route, "c")->extents;
    if (route->target->kind != TARGET_GPU || target_has(route->target, HAS_TMA) ||
        c[2] < DECODED_ONCE_ROWS << target_takes_computed(route->target, type) ||
        !invocation_value(route->in, 'K'))
        return 0;
    double column =
        (double)c[0] * (double)c[1] * (double)invocation_value(route->in, 'K') * elem_bytes(type);
    double most = fmin(DECODED_BYTES, (double)route_room(route) - SCRATCH_ALIGNMENT) / column;
    if (most >= (double)c[3]) return c[3];
    if (most < LEAST_DECODED_COLUMNS) return 0;
    double tiles = ceil((double)c[3] / WIDE_TILE);
    return (int64_t)ceil(tiles / ceil(tiles / floor(most / WIDE_TILE))) * WIDE_TILE;
}

static tilec_tensor part_of(tilec_tensor view, int axis, int64_t first, int64_t most) {
    view.offset += (uint64_t)(first * view.strides[axis] * elem_bytes(view.type));
    view.extents[axis] = most < view.extents[axis] - first ? most : view.extents[axis] - first;
    return view;
}

static tilec_tensor matrices_at(tilec_tensor view, int64_t p) {
    view = part_of(view, 0, p, 1);
    memmove(view.extents, view.extents + 1, 3 * sizeof *view.extents);
    memmove(view.strides, view.strides + 1, 3 * sizeof *view.strides);
    view.rank = 3;
    return view;
}

/* Takes scratch for the sums of a split of K, and makes the two arguments that tell of it. */
static void make_splits(struct route *route, int64_t splits, tilec_tensor *sums,
                        tilec_arg split[2]) {
    const int64_t *c = route_tensor(route, "c")->extents;
    if (splits > 1) *sums = ROUTE_SCRATCH(route, TILEC_F32, c[0], c[1], splits, c[2], c[3]);
    split[0] = tilec_integer_arg("SPLITS", splits);
    split[1] = tilec_tensor_arg("sums", splits > 1 ? sums : NULL);
}

static tilec_status decode_and_multiply(struct route *route, const struct packing *a,
                                        int64_t step) {
    const tilec_tensor *c = route_tensor(route, "c"), *bias = route_tensor(route, "bias");
    tilec_tensor all = ROUTE_SCRATCH(route, a->operand.type, c->extents[0], c->extents[1], step,
                                     a->operand.extents[3]);
    int64_t splits = 1;
    if (step == c->extents[3]) TRY(plan_splits(route, TILE_SIDE, false, &splits));
    tilec_tensor sums;
    tilec_arg split[2];
    make_splits(route, splits, &sums, split);
    TRY(pack(route, a));
    for (int64_t j = 0; j < c->extents[3]; j += step) {
        tilec_tensor w = part_of(*route_tensor(route, "w"), 2, j, step),
                     result = part_of(*c, 3, j, step);
        tilec_tensor decoded = part_of(all, 2, 0, w.extents[2]), b = transposed_matrices(decoded);
        for (int64_t p = 0; p < c->extents[0] && !route_wants_main_kernel(route); p++) {
            tilec_tensor from = matrices_at(w, p), to = matrices_at(decoded, p);
            TRY(ROUTE_LAUNCH(route, "dequantize_rows", tilec_tensor_arg("w", &from),
                             tilec_tensor_arg("y", &to)));
        }
        tilec_tensor own_bias = bias ? part_of(*bias, 0, j, step) : (tilec_tensor){0};
        TRY(ROUTE_LAUNCH(route, "matmul", tilec_tensor_arg("a", &a->operand),
                         tilec_tensor_arg("b", &b), tilec_tensor_arg("c", &result),
                         tilec_tensor_arg("bias", bias ? &own_bias : NULL), split[0], split[1]));
    }
    return splits > 1 ? route_launch(route, "matmul_merge", split, 2) : TILEC_OK;
}

static tilec_status matmul_quant_route(struct route *route) {
    struct rounding rounding;
    const tilec_tensor *a = route_tensor(route, "a");
    if (!prefers_amx(route) &&
        plan_bytes(route, a, a->extents[2] <= CPU_SINGLE_ROWS ? a->extents[2] : TILE_SIDE,
                   &rounding))
        return launch_on_bytes(route, &rounding, "matmul_quant_rounded",
                               tilec_tensor_arg("w", route_tensor(route, "w")));
    tilec_tensor w = *route_tensor(route, "w");
    int phases = target_has(route->target, HAS_SHARED_ALIASING) ? join_rows(&w) : 1;
    tilec_arg weights[] = {tilec_tensor_arg("w", &w), tilec_integer_arg("PHASES", phases)};
    const int64_t *c = route_tensor(route, "c")->extents;
    tilec_type type = operand_type(route, a->type, TILEC_U8);
    bool tiles_are_cheap = invocation_integer(route->in, "allow_rounding", false) &&
                           target_takes_computed(route->target, type) && unit_for(route, type);
    int single_rows =
        !tiles_are_cheap ? SINGLE_ROWS : a->type != type || !target_has(route->target, HAS_TMA);
    if (route->target->kind == TARGET_CPU) single_rows = CPU_SINGLE_ROWS;
    bool streamed =
        target_has(route->target, HAS_SHARED_ALIASING) && (phases > 1 || loads_well(route, "w", 3));
    if (holds_rows(route, streamed, single_rows))
        return ROUTE_LAUNCH(route, "matmul_quant_vector", weights[0], weights[1],
                            tilec_integer_arg("streamed", streamed));
    if (c[2] <= single_rows) return route_launch(route, "matmul_quant_row", NULL, 0);
    if (!target_has(route->target, HAS_TMA) && !target_takes_computed(route->target, type))
        w = *route_tensor(route, "w"), weights[1].value.integer = 1;

    struct packing packing;
    plan_rounding(route, type, &packing);
    int64_t step = packing.operand.type == type ? columns_to_decode(route, type) : 0;
    int64_t splits = 0;
    TRY(route_choice(route, "SPLITS", INT32_MAX, &splits));
    if (step && !splits) return decode_and_multiply(route, &packing, step);
    splits = 1;
    TRY(route->target->kind == TARGET_GPU
            ? plan_splits(route, TILE_SIDE, unit_for(route, type), &splits)
            : route_choice(route, "SPLITS", MOST_SPLITS, &splits));
    tilec_tensor sums;
    tilec_arg split[2];
    make_splits(route, splits, &sums, split);
    TRY(pack(route, &packing));
    TRY(ROUTE_LAUNCH(route, "matmul_quant", split[0], split[1], weights[0], weights[1],
                     tilec_tensor_arg("a", &packing.operand)));
    return splits > 1 ? route_launch(route, "matmul_merge", split, 2) : TILEC_OK;
}

/* `c = activation(a w' + bias)`, with `w` decoded as `format` says. Each row of w is K weights as a
 * GGUF file holds them. The batch axes of a and w broadcast. */
OPERATION(matmul_quant,
          (IN(a, 'T', "...MK"), IN(w, TILEC_U8, "...NR"), OUT(c, 'U', "...MN"),
           CHOSEN(format, tilec_format, format_names)),
          (FLAG(allow_rounding, false), FLAG(allow_int8, false), OPTIONAL_IN(bias, 'W', "N"),
           CHOICE(activation, TILEC_NO_ACTIVATION, activation_names)),
          .batch_axes = 2, .broadcasts = true, .joins_batch = 'M', .prepare = matmul_quant_prepare,
          .route = matmul_quant_route)
