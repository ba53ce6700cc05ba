/* Operations that carry a state from token to token. The result of each is one flat tensor, with
 * the outputs first and then the states. */
#include "ops/ops.h"

#define PART(op, start, ...) dense_part(view_of(op), start, EXTENTS(__VA_ARGS__))

PLANNER(plan_ssm_conv) {
    LAUNCH(plan, "ssm_conv", tensor("x", source(op, 0, 3)), tensor("taps", source(op, 1, 2)),
           tensor("y", last_axes(view_of(op), 3)));
}

PLANNER(plan_ssm_scan) {
    const node *x = op->src[1];
    int64_t size = op->src[0]->ne[0], channels = x->ne[0] * x->ne[1], tokens = x->ne[2],
            batch = x->ne[3];
    int64_t outputs = ggml_nelements(x),
            kept = (ggml_nelements(op) - outputs) / (batch * channels * size);
    LAUNCH(plan, "ssm_scan", tensor("initial", join(view_of(op->src[0]), 1)),
           tensor("x", join(view_of(x), 2)), tensor("dt", source(op, 2, 3)),
           tensor("rates", source(op, 3, 2)), tensor("into", view_of(op->src[4])),
           tensor("from", view_of(op->src[5])), tensor("ids", source(op, 6, 1)),
           tensor("y", PART(op, 0, batch, tokens, channels)),
           tensor("states", PART(op, outputs, kept, batch, channels, size)));
}

PLANNER(plan_gated_delta_net) {
    const node *v = op->src[2];
    int64_t size = v->ne[0], heads = v->ne[1], tokens = v->ne[2], batch = v->ne[3];
    int64_t outputs = ggml_nelements(v),
            kept = (ggml_nelements(op) - outputs) / (batch * heads * size * size);
    LAUNCH(plan, "gated_delta_net", tensor("q", view_of(op->src[0])),
           tensor("k", view_of(op->src[1])), tensor("v", view_of(v)),
           tensor("gate", view_of(op->src[3])), tensor("beta", pick(view_of(op->src[4]), 3, 0)),
           tensor("initial", PART(op->src[5], 0, batch, heads, size, size)),
           tensor("y", PART(op, 0, batch, tokens, heads, size)),
           tensor("states", PART(op, outputs, kept, batch, heads, size, size)));
}

PLANNER(plan_linear_attention) {
    int operands = op->op == GGML_OP_RWKV_WKV7 ? 6 : op->op == GGML_OP_RWKV_WKV6 ? 5 : 4;
    int64_t size = op->src[0]->ne[0], heads = op->src[0]->ne[1], batch = op->src[operands]->ne[1];
    int64_t tokens = op->src[0]->ne[2] / batch;
    view each[6];
    for (int i = 0; i < operands; i++) each[i] = PART(op->src[i], 0, batch, tokens, heads, size);
    struct argument initial =
        tensor("initial", PART(op->src[operands], 0, batch, heads, size, size));
    struct argument y = tensor("y", PART(op, 0, batch, tokens, heads, size));
    struct argument final =
        tensor("final", PART(op, ggml_nelements(op->src[0]), batch, heads, size, size));

    if (op->op == GGML_OP_RWKV_WKV7) {
        LAUNCH(plan, "rwkv7", tensor("q", each[0]), tensor("decay", each[1]), tensor("k", each[2]),
               tensor("v", each[3]), tensor("probe", each[4]), tensor("update", each[5]), initial,
               y, final);
        return;
    }
    LAUNCH(plan, "linear_attention", tensor("k", each[0]), tensor("v", each[1]),
           tensor("q", each[2]), tensor("decay", each[operands - 1]), initial, y, final,
           op->op == GGML_OP_RWKV_WKV6 ? tensor("bonus", PART(op->src[3], 0, heads, size))
                                       : real("scale", real_of(op, 0)));
}

PLANNER(plan_solve_tri) {
    LAUNCH(plan, "solve_lower", tensor("a", view_of(op->src[0])), tensor("b", view_of(op->src[1])),
           tensor("x", view_of(op)));
}
