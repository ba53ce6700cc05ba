/* Operations along the last axis. */
#include "ops/ops.h"

PLANNER(plan_sum) {
    view x = view_of(op->src[0]), y = pick(view_of(op), 3, 0);
    if (op->op == GGML_OP_SUM) x = RESHAPE(densely(plan, x), 1, 1, 1, ggml_nelements(op->src[0]));
    LAUNCH(plan, "sum", tensor("x", x), tensor("y", y));
    if (op->op != GGML_OP_MEAN) return;
    y = repeat(y, 0, 1);
    LAUNCH(plan, "unary", tensor("x", y), tensor("y", y), choice("function", "scale"),
           real("a", 1 / (double)op->src[0]->ne[0]), real("b", 0), real("c", 0), real("d", 0));
}

PLANNER(plan_norm) {
    LAUNCH(plan, op->op == GGML_OP_NORM ? "layer_norm" : "rms_norm",
           tensor("x", view_of(op->src[0])), tensor("y", view_of(op)), real("eps", real_of(op, 0)));
}

/* The last group has the channels that are left over. */
PLANNER(plan_group_norm) {
    int64_t channels = op->ne[2], plane = op->ne[0] * op->ne[1];
    int64_t each = (channels + integer_of(op, 0) - 1) / integer_of(op, 0),
            whole = channels / each * each;
    view x = RESHAPE(densely(plan, view_of(op->src[0])), op->ne[3], channels * plane);
    view y = RESHAPE(view_of(op), op->ne[3], channels * plane);
    const int64_t starts[] = {0, whole * plane}, ends[] = {whole * plane, channels * plane};
    for (int part = 0; part < 2 && starts[part] < ends[part]; part++) {
        int64_t length = ends[part] - starts[part], row = part ? length : each * plane;
        LAUNCH(plan, "layer_norm", tensor("x", split(slice(x, 1, starts[part], length), 1, row)),
               tensor("y", split(slice(y, 1, starts[part], length), 1, row)),
               real("eps", real_of(op, 1)));
    }
}

PLANNER(plan_softmax) {
    LAUNCH(plan, "soft_max", tensor("x", view_of(op->src[0])), tensor("y", view_of(op)),
           real("scale", real_of(op, 0)), real("max_bias", real_of(op, 1)),
           tensor("mask", view_of(op->src[1])), tensor("sinks", source(op, 2, 1)));
}

PLANNER(plan_along_rows) {
    struct argument x = tensor("x", view_of(op->src[0])), y = tensor("y", view_of(op));
    if (op->op == GGML_OP_L2_NORM) LAUNCH(plan, "l2_norm", x, y, real("eps", real_of(op, 0)));
    if (op->op == GGML_OP_CUMSUM) LAUNCH(plan, "running_sum", x, y);
    if (op->op == GGML_OP_ARGMAX)
        LAUNCH(plan, "argmax", tensor("x", source(op, 0, 2)),
               tensor("ids", last_axes(view_of(op), 1)));
}

PLANNER(plan_count_equal) {
    LAUNCH(plan, "count_equal", tensor("a", view_of(op->src[0])), tensor("b", view_of(op->src[1])),
           tensor("count", last_axes(bits_of(op), 1)));
}

PLANNER(plan_sort) {
    enum { LONGEST_IN_A_TILE = 256 };
    bool descends = op->op == GGML_OP_TOP_K || integer_of(op, 0) == GGML_SORT_ORDER_DESC;
    view x = view_of(op->src[0]), ids = view_of(op);
    if (op->src[0]->ne[0] <= LONGEST_IN_A_TILE) {
        LAUNCH(plan, "sort_rows", tensor("x", x), tensor("ids", ids),
               real("sign", descends ? -1 : 1));
        return;
    }
    view places = temporary(plan, TILEC_I64, 4, ids.extents);
    LAUNCH(plan, "topk", tensor("x", x), tensor("values", temporary(plan, x.type, 4, ids.extents)),
           tensor("ids", places), integer("largest", descends));
    copy(plan, lower_halves(places), ids);
}
