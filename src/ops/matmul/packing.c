#include "ops/matmul/packing.h"
#include "plan/shares.h"
#include "plan/views.h"

#include <math.h>

enum {
    LEAST_REUSE = 256,  /* of M, N and K, that pays for a copy */
    GREAT_REUSE = 2048, /* and for one that only helps a little */
    LEAST_SPLIT = 512,  /* of K, that makes a program of its own worthwhile */
    LINE_BYTES = 128,   /* that a copy's rows start on */
};

const struct matrix_unit *unit_for(const struct route *route, tilec_type type) {
    unsigned flags = route->options ? route->options->flags : 0;
    for (int i = 0; route->target->native_units && i < route->target->unit_count; i++) {
        const struct matrix_unit *unit = &route->target->units[i];
        if (unit->input == type && unit_is_allowed(unit, flags)) return unit;
    }
    return NULL;
}

bool loads_well(const struct route *route, const char *name, int axis) {
    struct argument argument = *invocation_argument(route->in, name);
    argument_find_facts(&argument);
    int unit = (int)argument.facts.unit_axis;
    return argument.facts.aligned && (axis < 0 ? unit >= 2 : unit == axis);
}

int join_rows(tilec_tensor *w) {
    enum { PIECE = 16, LEAST_ROWS = 32 };
    int phases = 1;
    while (w->extents[3] * phases % PIECE) phases *= 2;
    if (w->strides[3] != 1 || w->strides[2] != w->extents[3] || w->extents[2] % phases ||
        w->extents[2] / phases < LEAST_ROWS || w->extents[3] > INT32_MAX / (8 * PIECE))
        return 1;
    w->extents[2] /= phases;
    w->strides[2] = w->extents[3] *= phases;
    return phases;
}

tilec_tensor transposed_matrices(tilec_tensor view) {
    tilec_tensor other = view;
    other.extents[2] = view.extents[3], other.strides[2] = view.strides[3];
    other.extents[3] = view.extents[2], other.strides[3] = view.strides[2];
    return other;
}

static void plan_packing(struct route *route, const char *name, tilec_type type, int axis,
                         struct packing *packing) {
    const tilec_tensor *view = route_tensor(route, name);
    *packing =
        (struct packing){type != view->type || !loads_well(route, name, axis), .operand = *view};
    if (!packing->wanted) return;
    bool turned = axis < 0 ? view->strides[2] < view->strides[3] : axis == 2;
    tilec_tensor *from = &packing->from, *to = &packing->to;
    *from = turned ? transposed_matrices(*view) : *view;
    for (int batch = 0; batch < 2; batch++)
        if (!from->strides[batch]) from->extents[batch] = 1;
    int64_t line = LINE_BYTES / elem_bytes(type), *extents = from->extents;
    *to = ROUTE_SCRATCH(route, type, extents[0], extents[1], extents[2],
                        (extents[3] + line - 1) / line * line);
    to->extents[3] = extents[3];

    packing->operand = turned ? transposed_matrices(*to) : *to;
    for (int batch = 0; batch < 2; batch++) {
        packing->operand.extents[batch] = view->extents[batch];
        if (!view->strides[batch]) packing->operand.strides[batch] = 0;
    }
}

/* The axis of `a` (side 0) or `b` that had best be dense, or -1 for either. Multiply-adds are a
 * little faster on operands that run across K, which repays a copy only after very many uses. */
static int best_axis(const struct route *route, const struct matrix_unit *unit, int side) {
    if (unit) return unit->along_k ? 3 - side : -1;
    bool pays = route_tensor(route, "c")->extents[3 - side] >= GREAT_REUSE;
    return pays && target_is_roomy(route->target) ? 2 + side : -1;
}

tilec_type operand_type(const struct route *route, tilec_type a, tilec_type b) {
    if (a == b || (elem_bytes(b) == 1 && a != TILEC_F32)) return a;
    if (!invocation_integer(route->in, "allow_rounding", false)) return TILEC_F32;
    bool has_bf16 = target_matrix_support(route->target, TILEC_BF16) == 2;
    tilec_type narrow = elem_bytes(b) == 1 ? (has_bf16 ? TILEC_BF16 : TILEC_F16)
                        : a == TILEC_F32   ? b
                                           : a;
    return target_matrix_support(route->target, narrow) ? narrow : TILEC_F32;
}

void plan_rounding(struct route *route, tilec_type type, struct packing *packing) {
    const tilec_tensor *a = route_tensor(route, "a");
    uint64_t used = route->used;
    if (a->type != type && !view_is_empty(a)) plan_packing(route, "a", type, 3, packing);
    if (route->used > used && route->used <= route->limit) return;
    route->used = used;
    *packing = (struct packing){.operand = *a};
}

/* Tensor cores lose far more than multiply-adds do when they are fed element by element. */
static bool repays_copies(const struct route *route, const struct matrix_unit *unit) {
    const tilec_tensor *a = route_tensor(route, "a");
    const int64_t *c = route_tensor(route, "c")->extents;
    bool starves = unit && a->type == unit->input && route_tensor(route, "b")->type == a->type &&
                   (double)c[2] * (double)c[3] >= LEAST_REUSE * LEAST_REUSE;
    int least = starves ? LEAST_REUSE / 8 : LEAST_REUSE;
    return c[2] >= least && c[3] >= least && a->extents[3] >= LEAST_REUSE;
}

/* The larger operand, if it has 8 bits and few uses, is widened in registers instead. */
static bool is_widened_on_the_way(const struct route *route, int side) {
    const char *name = side ? "b" : "a";
    const int64_t *c = route_tensor(route, "c")->extents;
    return target_has(route->target, HAS_TMA) && elem_bytes(route_tensor(route, name)->type) == 1 &&
           loads_well(route, name, 3 - side) && c[3 - side] <= INT64_C(4) * LEAST_REUSE &&
           c[3 - side] < c[2 + side];
}

void plan_packings(struct route *route, struct packing packings[2]) {
    const tilec_tensor *a = route_tensor(route, "a"), *b = route_tensor(route, "b");
    tilec_type common = operand_type(route, a->type, b->type);
    const struct matrix_unit *unit = unit_for(route, common);
    if (!unit && elem_bytes(a->type) == 1 && a->type != TILEC_I8) unit = unit_for(route, TILEC_F16);
    if (route->target->kind == TARGET_GPU && repays_copies(route, unit)) {
        tilec_type type = unit ? unit->input : common;
        for (int side = 0; side < 2; side++) {
            const char *name = side ? "b" : "a";
            bool stays = unit && !unit->along_k && is_widened_on_the_way(route, side);
            plan_packing(route, name, stays ? route_tensor(route, name)->type : type,
                         best_axis(route, unit, side), &packings[side]);
        }
        if (route->used <= route->limit) return;
        route->used = 0;
    }
    packings[0] = (struct packing){.operand = *a};
    packings[1] = (struct packing){.operand = *b};
    if (a->type == TILEC_F32) plan_rounding(route, common, &packings[0]);
}

tilec_status pack(struct route *route, const struct packing *packing) {
    if (!packing->wanted || route_wants_main_kernel(route)) return TILEC_OK;
    return ROUTE_LAUNCH(route, "matmul_pack", tilec_tensor_arg("x", &packing->from),
                        tilec_tensor_arg("y", &packing->to),
                        tilec_integer_arg("crossed", packing->from.strides[2] == 1));
}

tilec_status plan_splits(const struct route *route, int width, bool may_stream, int64_t *splits) {
    const int64_t *c = route_tensor(route, "c")->extents;
    double batch = (double)c[0] * (double)c[1];
    double programs = batch * ceil((double)c[2] / TILE_SIDE) * ceil((double)c[3] / width);
    bool streams = may_stream && target_has(route->target, HAS_TMA) && route->limit == UINT64_MAX &&
                   2 * programs * MOST_PARTS >= route->target->cores;
    return route_splits(route, programs,
                        streams ? 1 : invocation_value(route->in, 'K') / LEAST_SPLIT,
                        batch * (double)(c[2] * c[3]), splits);
}
