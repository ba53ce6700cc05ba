/* Operations that move elements, and perhaps convert them. */
#include "ops/ops.h"

/* Dense f32 in the shape of a tensor. */
static view numbers_like(struct plan *plan, const node *like) {
    return TEMPORARY(plan, TILEC_F32, like->ne[3], like->ne[2], like->ne[1], like->ne[0]);
}

static view decoded(struct plan *plan, const node *from, view into) {
    LAUNCH(plan, "dequantize_rows", tensor("w", view_of(from)), tensor("y", into),
           format_of("format", from));
    return into;
}

PLANNER(plan_copy) {
    const node *from = op->src[0];
    bool reads_blocks = !element_type(from->type), writes_blocks = !element_type(op->type);
    bool alike = ggml_are_same_shape(from, op);
    if (from->type == op->type) {
        copy(plan, bits_of(from), bits_of(op));
        return;
    }
    if (reads_blocks && !writes_blocks && alike) {
        decoded(plan, from, view_of(op));
        return;
    }
    view x = reads_blocks ? decoded(plan, from, numbers_like(plan, from)) : view_of(from);
    if (!writes_blocks) {
        copy(plan, x, view_of(op));
        return;
    }
    /* 16-bit numbers often fall on ties, which ggml's CPU breaks as its instruction set has it. */
    if (x.type != TILEC_F32) refuse(plan, "only f32 is copied to blocks");
    if (!alike) x = RESHAPE(densely(plan, x), op->ne[3], op->ne[2], op->ne[1], op->ne[0]);
    LAUNCH(plan, "quantize_rows", tensor("x", x), tensor("w", view_of(op)),
           format_of("format", op));
}

PLANNER(plan_repeat) {
    view x = bits_of(op->src[0]), y = bits_of(op);
    for (int axis = 3; axis >= 0 && !is_invalid(x); axis--) {
        y = split(y, axis, x.extents[axis]);
        x = repeat(x, axis, 1);
    }
    LAUNCH(plan, "copy", tensor("x", stretch(x, y)), tensor("y", y));
}

PLANNER(plan_concat) {
    int axis = 3 - integer_of(op, 0);
    int64_t start = 0;
    for (int i = 0; i < 2; i++) {
        view x = bits_of(op->src[i]);
        if (!ggml_is_empty(op->src[i]))
            LAUNCH(plan, "copy", tensor("x", x),
                   tensor("y", slice(bits_of(op), axis, start, x.extents[axis])));
        start += x.extents[axis];
    }
}

/* The first operand, with the second put in or added at a place that the parameters give in bytes.
 */
PLANNER(plan_set) {
    node place = *op;
    for (int axis = 0; axis < 4; axis++) {
        place.ne[axis] = op->src[1]->ne[axis];
        if (axis) place.nb[axis] = (size_t)integer_of(op, axis - 1);
    }
    view part = view_of(&place), x = view_of(op->src[1]);
    part.offset += (uint64_t)integer_of(op, 3);
    if (!integer_of(op, 4)) copy(plan, bits_of(op->src[0]), bits_of(op));
    if (op->op == GGML_OP_ACC)
        LAUNCH(plan, "add", tensor("a", part), tensor("b", x), tensor("y", part));
    else
        LAUNCH(plan, "copy", tensor("x", x), tensor("y", part));
}

PLANNER(plan_shift) {
    bool pads = op->op == GGML_OP_PAD, mirrors = op->op == GGML_OP_PAD_REFLECT_1D;
    int32_t by[4];
    for (int axis = 0; axis < 4; axis++)
        by[axis] = mirrors && axis ? 0 : integer_of(op, pads ? 2 * axis : axis);
    LAUNCH(plan, "shift", tensor("x", view_of(op->src[0])), tensor("y", view_of(op)),
           integer("dp", by[3]), integer("dq", by[2]), integer("di", by[1]), integer("dj", by[0]),
           choice("edge", mirrors                      ? "mirror"
                          : pads && !integer_of(op, 8) ? "zero"
                                                       : "wrap"));
    if (!element_type(op->type)) refuse(plan, "blocks cannot be shifted");
}

PLANNER(plan_get_rows) {
    LAUNCH(plan, "get_rows", tensor("table", view_of(op->src[0])), tensor("ids", source(op, 1, 3)),
           tensor("y", view_of(op)), format_of("format", op->src[0]));
}

PLANNER(plan_set_rows) {
    LAUNCH(plan, "set_rows", tensor("table", view_of(op)),
           tensor("ids", last_axes(lower_halves(view_of(op->src[1])), 3)),
           tensor("x", view_of(op->src[0])), format_of("format", op));
}
