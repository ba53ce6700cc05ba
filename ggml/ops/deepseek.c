/* DeepSeek's hyper-connections and sparse attention. */
#include "ops/ops.h"

/* A token's mixes, and their scales and bases, are those before the layer, after it, and across it.
 */
static view across(view v) { return split(slice(v, v.rank - 1, 8, 16), v.rank - 1, 4); }

PLANNER(plan_hyper_connection) {
    const char *step = strrchr(ggml_op_name(op->op), '_') + 1;
    view y = last_axes(view_of(op), 3);
    if (strcmp(step, "COMB") == 0) {
        LAUNCH(plan, "hyper_mix", tensor("mixes", across(source(op, 0, 2))),
               tensor("scale", pick(source(op, 1, 1), 0, 2)),
               tensor("base", across(source(op, 2, 1))), tensor("y", y),
               real("eps", real_of(op, 0)), integer("iterations", integer_of(op, 1)));
    } else if (strcmp(step, "PRE") == 0) {
        bool gated = integer_of(op, 1);
        LAUNCH(plan, "weighted_sum", tensor("x", source(op, 0, 3)),
               tensor("weights", gated ? source(op, 1, 3) : repeat(source(op, 1, 2), 2, op->ne[0])),
               tensor("y", last_axes(y, 2)), real("scale", real_of(op, 0)),
               integer("gated", gated));
    } else {
        LAUNCH(plan, "hyper_spread", tensor("x", source(op, 0, 2)),
               tensor("streams", source(op, 1, 3)), tensor("shares", source(op, 2, 2)),
               tensor("mix", source(op, 3, 3)), tensor("y", y));
    }
}

PLANNER(plan_indexer) {
    LAUNCH(plan, "indexer", tensor("q", view_of(op->src[0])),
           tensor("k", pick(view_of(op->src[1]), 2, 0)),
           tensor("weights", pick(view_of(op->src[2]), 1, 0)),
           tensor("mask", pick(view_of(op->src[3]), 1, 0)), tensor("y", pick(view_of(op), 1, 0)),
           format_of("format", op->src[1]));
}

PLANNER(plan_top_k_mask) {
    struct argument mask = tensor("mask", view_of(op->src[0])), y = tensor("y", view_of(op));
    LAUNCH(plan, "ramp", y, real("start", -INFINITY));
    LAUNCH(plan, "keep_picks", mask, tensor("picks", view_of(op->src[1])), y,
           tensor("scores", view_of(op->src[2])), tensor("blocks", source(op, 3, 2)));
    if (op->src[4]) LAUNCH(plan, "keep_picks", mask, tensor("picks", view_of(op->src[4])), y);
}
