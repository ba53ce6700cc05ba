/* The host's side of matmul: which types go together, which kernel, the split of K, and
 * which operands to copy first. */
#include "ops/products.h"
#include "ops/tiling.h"

#include <math.h>

enum {
    FEW_ROWS = 16,       /* that wait for memory alone */
    SKINNY_ROWS = 64,    /* with more, a CPU loses more by partial sums than by idle cores */
    SKINNY_COLUMNS = 64, /* of a tile */
    ROW_COLUMNS = 8,     /* of a program of matmul_row, at most */
    LEAST_REUSE = 256,   /* of M, N and K, that pays for a copy of an operand */
    SHORT_DEPTH = 2048,  /* up to which narrow tiles fill a GPU sooner than a split of K does */
    GREAT_REUSE = 2048,
    LINE_BYTES = 128, /* that the rows of such a copy start on */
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
    return route_splits(
        route, batch * ceil((double)c[2] / SKINNY_ROWS) * ceil((double)c[3] / width),
        invocation_value(route->in, 'K') / LEAST_SHARE, batch * (double)(c[2] * c[3]), splits);
}

/* ---- Operands ---- */

static const struct matrix_unit *unit_for(const struct route *route, tilec_type type) {
    unsigned flags = route->options ? route->options->flags : 0;
    for (int i = 0; route->target->native_units && i < route->target->unit_count; i++) {
        const struct matrix_unit *unit = &route->target->units[i];
        if (unit->input == type && unit_is_allowed(unit, flags)) return unit;
    }
    return NULL;
}

/* Whether a GPU can load 16 bytes at a time, along `axis` if that is not -1. */
static bool loads_well(const struct route *route, const char *name, int axis) {
    struct argument argument = *invocation_argument(route->in, name);
    argument_find_facts(&argument);
    int unit = (int)argument.facts.unit_axis;
    return argument.facts.aligned && (axis < 0 ? unit >= 2 : unit == axis);
}

static tilec_tensor transposed(tilec_tensor view) {
    tilec_tensor other = view;
    other.extents[2] = view.extents[3], other.strides[2] = view.strides[3];
    other.extents[3] = view.extents[2], other.strides[3] = view.strides[2];
    return other;
}

/* An operand, and perhaps a copy of it, whose last axis is dense. */
struct packing {
    bool wanted;
    tilec_tensor from, to, operand;
};

static void plan_packing(struct route *route, const char *name, tilec_type type, int axis,
                         struct packing *packing) {
    const tilec_tensor *view = route_tensor(route, name);
    *packing =
        (struct packing){type != view->type || !loads_well(route, name, axis), .operand = *view};
    if (!packing->wanted) return;
    bool turned = axis < 0 ? view->strides[2] < view->strides[3] : axis == 2;
    tilec_tensor *from = &packing->from, *to = &packing->to;
    *from = turned ? transposed(*view) : *view;
    for (int batch = 0; batch < 2; batch++)
        if (!from->strides[batch]) from->extents[batch] = 1;
    int64_t line = LINE_BYTES / elem_bytes(type), *extents = from->extents;
    *to = ROUTE_SCRATCH(route, type, extents[0], extents[1], extents[2],
                        (extents[3] + line - 1) / line * line);
    to->extents[3] = extents[3];

    packing->operand = turned ? transposed(*to) : *to;
    for (int batch = 0; batch < 2; batch++) {
        packing->operand.extents[batch] = view->extents[batch];
        if (!view->strides[batch]) packing->operand.strides[batch] = 0;
    }
}

/* The axis of `a` (side 0) or `b` that had best be dense, or -1 for either. Multiply-adds are a
 * little faster on operands that run across K, which repays a copy only after very many uses. */
static int best_axis(const struct route *route, const struct matrix_unit *unit, int side) {
    if (unit) return unit->along_k ? 3 - side : -1;
    return route_tensor(route, "c")->extents[3 - side] >= GREAT_REUSE &&
                   route->target->shared_bytes > 64 * 1024
               ? 2 + side
               : -1;
}

/* Where each element is used many times, it pays to copy it first to where the matrix unit can be
 * fed fastest: aligned, in a type that the unit takes, and the way round that it needs. */
static void plan_packings(struct route *route, struct packing packings[2]) {
    const tilec_tensor *a = route_tensor(route, "a"), *c = route_tensor(route, "c");
    const struct matrix_unit *unit = unit_for(route, a->type);
    if (!unit && elem_bytes(a->type) == 1 && a->type != TILEC_I8) unit = unit_for(route, TILEC_F16);
    bool reused = c->extents[2] >= LEAST_REUSE && c->extents[3] >= LEAST_REUSE &&
                  a->extents[3] >= LEAST_REUSE;
    if (reused && route->target->kind == TARGET_GPU) {
        tilec_type type = unit ? unit->input : a->type;
        plan_packing(route, "a", type, best_axis(route, unit, 0), &packings[0]);
        plan_packing(route, "b", type, best_axis(route, unit, 1), &packings[1]);
        if (route->used <= route->limit) return;
        route->used = 0;
    }
    packings[0] = (struct packing){.operand = *a};
    packings[1] = (struct packing){.operand = *route_tensor(route, "b")};
}

static tilec_status pack(struct route *route, const struct packing *packing) {
    if (!packing->wanted || route->request) return TILEC_OK; /* the product is what is asked for */
    return ROUTE_LAUNCH(route, "matmul_pack", tilec_tensor_arg("x", &packing->from),
                        tilec_tensor_arg("y", &packing->to),
                        tilec_integer_arg("crossed", packing->from.strides[2] == 1));
}

/* Whether a unit that only some operands suit can take these as they are. */
static bool go_uncast(const struct route *route, const struct packing packings[2]) {
    const struct matrix_unit *unit = unit_for(route, packings[0].operand.type);
    return unit && unit->along_k && route_tensor(route, "c")->extents[2] > FEW_ROWS &&
           (packings[0].wanted || loads_well(route, "a", 3)) &&
           (packings[1].wanted || loads_well(route, "b", 2));
}

/* ---- The route ---- */

static tilec_status plan_tiles(const struct route *route, tilec_type type, struct tiling *tiling) {
    const int64_t *c = route_tensor(route, "c")->extents;
    bool roomy = route->target->shared_bytes > 64 * 1024 && unit_for(route, type);
    if (roomy && c[2] > FEW_ROWS) return choose_tiling(route, tiling);
    if (roomy && invocation_value(route->in, 'K') <= SHORT_DEPTH &&
        (double)c[0] * (double)c[1] * (double)c[3] < SKINNY_COLUMNS / 2 * route->target->cores) {
        *tiling = (struct tiling){.columns = 16, .splits = 1};
        return route_choice(route, "SPLITS", SHORT_DEPTH, &tiling->splits);
    }
    if (c[2] > SKINNY_ROWS && route->target->kind != TARGET_GPU) return TILEC_OK;
    return count_splits(route, SKINNY_COLUMNS, &tiling->splits);
}

tilec_status matmul_route(struct route *route) {
    const tilec_tensor *b = route_tensor(route, "b"), *c = route_tensor(route, "c");
    const int64_t *extents = c->extents, rows = extents[2], columns = extents[3];
    struct tiling tiling = {.splits = 1};
    if (rows == 1 && b->strides[2] == 1 && c->type != TILEC_I32) {
        TRY(count_splits(route, ROW_COLUMNS, &tiling.splits));
        if (tiling.splits == 1) return route_launch(route, "matmul_row", NULL, 0);
    }
    struct packing packings[2];
    plan_packings(route, packings);
    TRY(plan_tiles(route, packings[0].operand.type, &tiling));

    tilec_tensor sums;
    if (tiling.splits > 1)
        sums = ROUTE_SCRATCH(route, c->type == TILEC_I32 ? TILEC_I32 : TILEC_F32, extents[0],
                             extents[1], tiling.splits, rows, columns);
    tilec_arg split[] = {tilec_integer_arg("SPLITS", tiling.splits),
                         tilec_tensor_arg("sums", tiling.splits > 1 ? &sums : NULL)};
    TRY(pack(route, &packings[0]));
    TRY(pack(route, &packings[1]));
    TRY(ROUTE_LAUNCH(
        route, "matmul", split[0], split[1], tilec_tensor_arg("a", &packings[0].operand),
        tilec_tensor_arg("b", &packings[1].operand), tilec_integer_arg("rows", tiling.rows),
        tilec_integer_arg("columns", tiling.columns),
        tilec_integer_arg("uncast", go_uncast(route, packings))));
    return tiling.splits > 1 ? route_launch(route, "matmul_merge", split, 2) : TILEC_OK;
}
