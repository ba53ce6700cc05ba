/* Operations on each element. */
#include "ops/ops.h"

PLANNER(plan_unary) {
    view x = view_of(op->src[0]), y = view_of(op);
    FLATTEN(&y, &x);
    int first = op->op == GGML_OP_UNARY; /* of its parameters */
    LAUNCH(plan, "unary", tensor("x", x), tensor("y", y), choice("function", ggml_op_desc(op)),
           real("a", real_of(op, first)), real("b", real_of(op, first + 1)),
           real("c", real_of(op, first + 2)), real("d", real_of(op, first + 3)));
    if (!element_type(op->type)) refuse(plan, "blocks have no arithmetic");
}

/* ggml repeats the second operand along any axis that it divides. */
PLANNER(plan_binary) {
    view a = view_of(op->src[0]), b = view_of(op->src[1]), y = view_of(op);
    if (!element_type(op->src[0]->type) || !element_type(op->src[1]->type))
        refuse(plan, "blocks have no arithmetic");
    for (int axis = 3; axis >= 0; axis--) {
        int64_t own = op->src[1]->ne[3 - axis];
        if (own == 1 || own == op->ne[3 - axis]) continue;
        a = split(a, axis, own), y = split(y, axis, own), b = repeat(b, axis, 1);
    }
    const char *name = op->op == GGML_OP_ADD   ? "add"
                       : op->op == GGML_OP_SUB ? "sub"
                       : op->op == GGML_OP_MUL ? "mul"
                                               : "div";
    LAUNCH(plan, name, tensor("a", a), tensor("b", b), tensor("y", y));
}

void launch_glu(struct plan *plan, const node *op, view gate, view up, view y) {
    LAUNCH(plan, "glu", tensor("gate", gate), tensor("up", up), tensor("y", y),
           choice("function", ggml_op_desc(op)), real("alpha", real_of(op, 2)),
           real("limit", real_of(op, 3)));
}

/* With one operand, the gate is one half of each row. */
PLANNER(plan_glu) {
    view gate = repeat(as_rows(view_of(op->src[0])), 0, 1),
         up = repeat(as_rows(view_of(op->src[1])), 0, 1);
    if (!op->src[1]) {
        int64_t half = op->ne[0], swapped = integer_of(op, 1);
        up = slice(gate, 2, swapped ? 0 : half, half);
        gate = slice(gate, 2, swapped ? half : 0, half);
    }
    launch_glu(plan, op, gate, up, as_rows(view_of(op)));
}

PLANNER(plan_add_id) {
    LAUNCH(plan, "add_id", tensor("x", source(op, 0, 3)), tensor("biases", source(op, 1, 2)),
           tensor("ids", source(op, 2, 2)), tensor("y", last_axes(view_of(op), 3)));
}

PLANNER(plan_ramp) {
    view y = view_of(op);
    FLATTEN(&y);
    LAUNCH(plan, "ramp", tensor("y", y), real("start", real_of(op, 0)),
           real("step", op->op == GGML_OP_ARANGE ? real_of(op, 2) : 0));
}

PLANNER(plan_band) {
    view y = view_of(op);
    int low = 0, high = 0;
    if (op->op == GGML_OP_TRI) {
        enum ggml_tri_type kind = integer_of(op, 0);
        bool upper = kind == GGML_TRI_TYPE_UPPER || kind == GGML_TRI_TYPE_UPPER_DIAG;
        low = upper ? kind == GGML_TRI_TYPE_UPPER : INT32_MIN;
        high = upper ? INT32_MAX : -(kind == GGML_TRI_TYPE_LOWER);
    }
    LAUNCH(plan, "band", tensor("x", stretch(view_of(op->src[0]), y)), tensor("y", y),
           integer("low", low), integer("high", high));
}

PLANNER(plan_timestep_embedding) {
    LAUNCH(plan, "timestep_embedding", tensor("steps", source(op, 0, 1)),
           tensor("y", last_axes(view_of(op), 2)), integer("half", integer_of(op, 0) / 2),
           real("period", integer_of(op, 1)));
}
