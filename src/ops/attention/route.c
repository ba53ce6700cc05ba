/* The launches of attention: the split of the keys, and what goes before and after. */
#include "ops/attention/attention.h"

#include <float.h>
#include <math.h>

enum {
    SHORT_LENGTH = 64, /* up to this many queries, a group's heads share tiles of as many rows */
    LEAST_SPLIT = 256, /* keys that make a program of their own worthwhile */
    LEAST_IDLE_SPLIT = 64, /* the same on a GPU that would be mostly idle */
    SQUARE = 64,           /* as in attention.tile */
};

/* How many keys a tile of short queries may see. */
static int64_t keys_in_reach(const struct route *route, int64_t length) {
    const tilec_tensor *table = route_tensor(route, "block_table");
    int64_t keys = route_tensor(route, "k")->extents[2] * (table ? table->extents[1] : 1);
    int64_t window = invocation_integer(route->in, "window", 0);
    return window && window + length < keys ? window + length : keys;
}

double attention_scale(const struct invocation *in) {
    return invocation_has(in, "scale") ? invocation_real(in, "scale")
                                       : 1 / sqrt(fmax((double)invocation_value(in, 'D'), 1));
}

const tilec_tensor *attention_seed(const struct route *route) {
    return invocation_real(route->in, "dropout") > 0 ? route_tensor(route, "seed") : NULL;
}

tilec_status attention_survey_mask(struct route *route, tilec_tensor *survey) {
    tilec_tensor mask = *route_tensor(route, "mask");
    const int64_t batch[] = {mask.extents[0], mask.extents[1]};
    for (int axis = 0; axis < 2; axis++)
        if (!mask.strides[axis]) mask.extents[axis] = 1;
    int64_t down = (mask.extents[2] + SQUARE - 1) / SQUARE,
            across = (mask.extents[3] + SQUARE - 1) / SQUARE;
    double bytes = (double)mask.extents[0] * (double)mask.extents[1] * (double)(down * across);
    if (across < 2 || bytes + SCRATCH_ALIGNMENT > (double)route_room(route)) return TILEC_OK;

    *survey = ROUTE_SCRATCH(route, TILEC_U8, mask.extents[0], mask.extents[1], down, across);
    if (!route_wants_main_kernel(route))
        TRY(ROUTE_LAUNCH(route, "attention_survey", tilec_tensor_arg("mask", &mask),
                         tilec_tensor_arg("survey", survey)));
    for (int axis = 0; axis < 2; axis++) {
        survey->extents[axis] = batch[axis];
        if (!mask.strides[axis]) survey->strides[axis] = 0;
    }
    return TILEC_OK;
}

tilec_status attention_route(struct route *route) {
    const struct invocation *in = route->in;
    const int64_t *o = route_tensor(route, "o")->extents;
    int64_t batch = o[0], heads = o[1], length = o[2], size = o[3];
    int64_t groups = invocation_value(in, 'G'), group_rows = heads / groups * length;
    const tilec_tensor *q_starts = route_tensor(route, "q_starts"),
                       *k_starts = route_tensor(route, "k_starts");
    bool is_short = length <= SHORT_LENGTH && group_rows <= INT32_MAX && !q_starts;

    int64_t splits = 1;
    tilec_tensor partial_o, partial_max, partial_sum, survey = {0};
    if (is_short) {
        double programs = (double)batch * (double)groups * ceil((double)group_rows / SHORT_LENGTH);
        double words = (double)batch * (double)heads * (double)length * (double)(size + 2);
        bool idle = route->target->kind == TARGET_GPU && 4 * programs <= route->target->cores;
        int64_t keys = keys_in_reach(route, length);
        int least = idle && keys >= LEAST_SPLIT ? LEAST_IDLE_SPLIT : LEAST_SPLIT;
        TRY(route_splits(route, programs, keys / least, words, &splits));
    } else if (invocation_has(in, "mask")) {
        TRY(attention_survey_mask(route, &survey));
    }
    if (splits > 1) {
        partial_o = ROUTE_SCRATCH(route, TILEC_F32, batch, heads, length, splits, size);
        partial_max = ROUTE_SCRATCH(route, TILEC_F32, batch, heads, length, splits);
        partial_sum = ROUTE_SCRATCH(route, TILEC_F32, batch, heads, length, splits);
    }
    if (q_starts && !route_wants_main_kernel(route))
        TRY(route_launch(route, "attention_clear", NULL, 0));
    if (!k_starts && !invocation_has(in, "block_table")) k_starts = q_starts;

    double scale = attention_scale(in);
    tilec_arg args[] = {
        tilec_tensor_arg("partial_o", splits > 1 ? &partial_o : NULL),
        tilec_tensor_arg("partial_max", splits > 1 ? &partial_max : NULL),
        tilec_tensor_arg("partial_sum", splits > 1 ? &partial_sum : NULL),
        tilec_integer_arg("SPLITS", splits),
    };
    TRY(ROUTE_LAUNCH(route, "attention", args[0], args[1], args[2], args[3],
                     tilec_real_arg("scale", scale), tilec_tensor_arg("k_starts", k_starts),
                     tilec_tensor_arg("survey", survey.type ? &survey : NULL),
                     tilec_tensor_arg("seed", attention_seed(route)),
                     tilec_integer_arg("RISING", scale >= FLT_MIN && scale <= 1),
                     tilec_integer_arg("WINDOWED", invocation_integer(in, "window", 0) != 0),
                     tilec_integer_arg("CAPPED", (float)invocation_real(in, "softcap") != 0),
                     tilec_integer_arg("SHORT", is_short)));
    return splits > 1 ? route_launch(route, "attention_merge", args, COUNT_OF(args)) : TILEC_OK;
}
