/* The launches of attention's backward pass: one pass with atomics, or two without. */
#include "ops/attention/attention.h"

/* Where a tile's atomics are few instructions, they cost less than a second pass does. TMA
 * cannot add to the rows of packed sequences, which start anywhere. */
static bool suits_one_pass(const struct route *route) {
    const struct invocation *in = route->in;
    const int64_t *q = route_tensor(route, "q")->extents;
    double bytes = 4 * (double)q[0] * (double)q[1] * (double)q[2] * (double)q[3];
    return target_has(route->target, HAS_TMA) && !invocation_integer(in, "repeatable", false) &&
           !invocation_has(in, "grad_scores") && !invocation_has(in, "q_starts") &&
           bytes + SCRATCH_ALIGNMENT <= (double)route_room(route);
}

/* A number for each query. Each head's are aligned. */
static tilec_tensor for_each_query(struct route *route) {
    const int64_t *q = route_tensor(route, "q")->extents;
    tilec_tensor numbers = ROUTE_SCRATCH(route, TILEC_F32, q[0], q[1], (q[2] + 3) / 4 * 4);
    numbers.extents[2] = q[2];
    return numbers;
}

static tilec_status clear_unpacked(struct route *route, const char *name,
                                   const tilec_tensor *starts) {
    return ROUTE_LAUNCH(route, "attention_clear", tilec_tensor_arg("q_starts", starts),
                        tilec_tensor_arg("o", route_tensor(route, name)),
                        tilec_tensor_arg("lse", NULL));
}

tilec_status attention_backward_route(struct route *route) {
    const struct invocation *in = route->in;
    tilec_tensor shifts = for_each_query(route), deltas = for_each_query(route), sums, survey = {0};
    bool is_one_pass = suits_one_pass(route);
    if (is_one_pass) sums = route_scratch(route, TILEC_F32, 4, route_tensor(route, "q")->extents);
    if (invocation_has(in, "mask")) TRY(attention_survey_mask(route, &survey));

    const tilec_tensor *q_starts = route_tensor(route, "q_starts"),
                       *mask = route_tensor(route, "mask");
    const tilec_tensor *k_starts =
        invocation_has(in, "k_starts") ? route_tensor(route, "k_starts") : q_starts;
    bool is_capped = (float)invocation_real(in, "softcap") != 0;
    bool is_biased =
        is_capped || invocation_has(in, "slopes") || (mask && mask->type != TILEC_BOOL);
    enum { FOR_PREPARING = 5 };
    tilec_arg args[] = {
        tilec_tensor_arg("sums", is_one_pass ? &sums : NULL),
        tilec_tensor_arg("shifts", &shifts),
        tilec_tensor_arg("deltas", &deltas),
        tilec_integer_arg("BIASED", is_biased),
        tilec_integer_arg("D", invocation_value(in, 'D')),
        tilec_real_arg("scale", attention_scale(in)),
        tilec_tensor_arg("k_starts", k_starts),
        tilec_tensor_arg("seed", attention_seed(route)),
        tilec_tensor_arg("survey", survey.type ? &survey : NULL),
        tilec_integer_arg("WINDOWED", invocation_integer(in, "window", 0) != 0),
        tilec_integer_arg("CAPPED", is_capped),
    };
    if (!route_wants_main_kernel(route))
        TRY(route_launch(route, "attention_backward_prepare", args, FOR_PREPARING));
    TRY(route_launch(route, "attention_backward", args, COUNT_OF(args)));
    if (is_one_pass)
        TRY(ROUTE_LAUNCH(route, "attention_backward_finish", args[0],
                         tilec_real_arg("scale", attention_scale(in))));
    else
        TRY(route_launch(route, "attention_backward_queries", args + 1, COUNT_OF(args) - 1));
    if (!q_starts) return TILEC_OK;
    TRY(clear_unpacked(route, "grad_q", q_starts));
    TRY(clear_unpacked(route, "grad_k", k_starts));
    return clear_unpacked(route, "grad_v", k_starts);
}
