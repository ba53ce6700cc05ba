/* Attention, and the rotary position embedding before it. */
#include "ops/ops.h"

#include <math.h>

static const char *rope_mode(int mode) {
    return mode == GGML_ROPE_TYPE_VISION   ? "vision"
           : mode == GGML_ROPE_TYPE_IMROPE ? "interleaved"
           : mode & GGML_ROPE_TYPE_MROPE   ? "sections"
           : mode & GGML_ROPE_TYPE_NEOX    ? "halves"
                                           : "adjacent";
}

/* YaRN's ramp lies between the pairs that make so many turns within the original context. */
static float pair_with_turns(const node *rope, float turns) {
    float context = (float)integer_of(rope, 4), dims = (float)integer_of(rope, 1);
    return dims * logf(context / (turns * 2 * (float)M_PI)) / (2 * logf(real_of(rope, 5)));
}

void launch_heads(struct plan *plan, const node *rope, const struct argument *more, size_t count) {
    int dims = integer_of(rope, 1), mode = integer_of(rope, 2);
    float base = real_of(rope, 5), stretch = real_of(rope, 6), blend = real_of(rope, 7);
    float low = pair_with_turns(rope, real_of(rope, 9)),
          high = pair_with_turns(rope, real_of(rope, 10));
    if (!integer_of(rope, 3)) low = floorf(low), high = ceilf(high);
    const struct argument rotation[] = {
        tensor("positions", split(source(rope, 1, 1), 0, rope->ne[2])),
        choice("mode", rope_mode(mode)),
        integer("dims", mode == GGML_ROPE_TYPE_VISION ? 2 * dims : dims),
        integer("offset", integer_of(rope, 15)),
        real("ratio", powf(base, -2 / (float)dims)),
        real("stretch", stretch),
        real("blend", blend),
        real("low", fmaxf(low, 0)),
        real("high", fminf(high, (float)dims - 1)),
        real("magnitude", real_of(rope, 8) * (blend == 0 ? 1 : 1 - 0.1 * log(stretch))),
        real("direction", rope->op == GGML_OP_ROPE ? 1 : -1),
        integer("s0", integer_of(rope, 11)),
        integer("s1", integer_of(rope, 12)),
        integer("s2", integer_of(rope, 13)),
        integer("s3", integer_of(rope, 14)),
        tensor("divisors", source(rope, 2, 1)),
    };
    launch_with(plan, "heads", rotation, COUNT_OF(rotation), more, count);
}

PLANNER(plan_rope) {
    launch_heads(plan, op,
                 ARGUMENTS(tensor("q", view_of(op->src[0])), tensor("q_out", view_of(op))));
}

/* ggml repeats a mask over any number of sequences and heads that it divides. */
static view mask_for(struct plan *plan, const node *op, view q) {
    view mask = slice(view_of(op->src[3]), 2, 0, q.extents[2]);
    if (is_absent(mask) || is_invalid(mask)) return mask;
    bool broadcasts = true;
    for (int axis = 0; axis < 2; axis++)
        broadcasts &= mask.extents[axis] == 1 || mask.extents[axis] == q.extents[axis];
    if (broadcasts) return mask;
    view spread =
        TEMPORARY(plan, mask.type, q.extents[0], q.extents[1], q.extents[2], mask.extents[3]);
    LAUNCH(plan, "spread_mask", tensor("mask", mask), tensor("y", spread));
    return spread;
}

static view slopes_for(struct plan *plan, const node *op) {
    if (real_of(op, 1) <= 0) return (view){0};
    view slopes = TEMPORARY(plan, TILEC_F32, op->src[0]->ne[2]);
    LAUNCH(plan, "alibi_slopes", tensor("slopes", slopes), real("max_bias", real_of(op, 1)));
    return slopes;
}

/* Where each sequence has a list of rows, those are pages of one key. */
static view cache_for(const node *op, int index, int64_t keys) {
    view cache = view_of(op->src[index]);
    return op->src[5] ? swap(cache, 0, 2) : slice(cache, 2, 0, keys);
}

/* `o` is [B, L, H, V], as ggml has it. */
void launch_attention(struct plan *plan, const node *op, view q, view o) {
    enum { CACHE_STEP = 256 }; /* by which llama.cpp lets the keys grow */
    view mask = mask_for(plan, op, q), slopes = slopes_for(plan, op);
    for (int64_t keys = op->src[1]->ne[1];; keys = CACHE_STEP) {
        LAUNCH(plan, "attention", tensor("q", q), tensor("k", cache_for(op, 1, keys)),
               tensor("v", cache_for(op, 2, keys)), tensor("o", swap(o, 1, 2)),
               real("scale", real_of(op, 0)), real("softcap", real_of(op, 2)),
               tensor("mask", op->src[5] ? mask : slice(mask, 3, 0, keys)),
               tensor("mask_scale", slopes), tensor("sinks", source(op, 4, 1)),
               tensor("block_table", source(op, 5, 2)), format_of("k_format", op->src[1]),
               format_of("v_format", op->src[2]), integer("allow_rounding", true));
        if (!plan->looks_ahead || keys <= CACHE_STEP) return;
    }
}

PLANNER(plan_attention) { launch_attention(plan, op, view_of(op->src[0]), view_of(op)); }
