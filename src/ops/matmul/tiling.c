/* Small tiles wait for their operands, and large ones leave cores idle in the last wave. A model of
 * the time weighs the two. Its constants were measured on an H100 in bf16, and only their ratios
 * count. */
#include "ops/matmul/tiling.h"

#include "plan/shares.h"

#include <math.h>

enum {
    STEP = 64, /* of K */
    LAUNCH_NANOSECONDS = 3000,
    BYTES_IN_A_NANOSECOND = 2600,
};

static const double CYCLES_IN_A_NANOSECOND = 1.65;

/* In nanoseconds: a step's product, its loads, and the start and end of a program. */
static const struct shape {
    enum operands operands;
    int rows, columns;
    double product, loads, ends;
} shapes[] = {
    {PLAIN_OPERANDS, 128, 256, 660, 585, 1300},  {PLAIN_OPERANDS, 128, 128, 330, 390, 700},
    {PLAIN_OPERANDS, 64, 256, 380, 330, 4000},   {PLAIN_OPERANDS, 64, 128, 200, 240, 2000},
    {PLAIN_OPERANDS, 64, 64, 190, 190, 1200},    {DECODED_WEIGHTS, 8, 128, 150, 0, 1500},
    {DECODED_WEIGHTS, 16, 128, 155, 0, 1500},    {DECODED_WEIGHTS, 32, 128, 175, 0, 1600},
    {DECODED_WEIGHTS, 64, 128, 220, 0, 2000},    {DECODED_WEIGHTS, 128, 128, 370, 200, 3000},
    {DECODED_WEIGHTS, 256, 128, 680, 400, 5000},
};

/* It takes a persistent kernel, and so two warpgroups. */
static bool has_stream_k(const struct route *route, const struct shape *shape) {
    return target_has(route->target, HAS_TMA) && route->limit == UINT64_MAX &&
           (shape->operands == DECODED_WEIGHTS || shape->rows * shape->columns >= 128 * 128);
}

static double estimate_time(const struct route *route, const struct shape *shape, double splits) {
    const int64_t *c = route_tensor(route, "c")->extents;
    double batch = (double)c[0] * (double)c[1], m = (double)c[2], n = (double)c[3];
    double k = (double)invocation_value(route->in, 'K'), bands = ceil(m / shape->rows);
    double programs = batch * bands * ceil(n / shape->columns) * splits;
    double waves = ceil(programs / route->target->cores);

    double padding = shape->rows > 64 ? 1 - m / (bands * shape->rows) : 0; /* which loads slowly */
    double step = fmax(shape->product, shape->loads * (1 + 1.5 * padding));
    bool decodes = shape->operands == DECODED_WEIGHTS;
    double reading = batch * k * (2 * m + (decodes ? 0.5 : 2) * n) / BYTES_IN_A_NANOSECOND;
    double merging = LAUNCH_NANOSECONDS + 8 * splits * batch * m * n / BYTES_IN_A_NANOSECOND;
    int depth = decodes ? 4 : 1;
    double steps = ceil(k / splits / (depth * STEP)), loops = waves * steps * depth * step;
    if (splits == 1 && has_stream_k(route, shape)) {
        struct stream_k loop = {.part_bytes = 4 * shape->rows * shape->columns,
                                .cycles.alone = depth * step * CYCLES_IN_A_NANOSECOND};
        struct shares shares;
        double cycles =
            choose_shares(route->target, &loop, (int64_t)programs, (int64_t)steps, &shares);
        double parking = shares.cut && !decodes ? 4 * shape->ends : 0; /* all groups at once */
        loops = fmin(loops, cycles / CYCLES_IN_A_NANOSECOND + parking);
    }
    return fmax(loops, reading) + waves * shape->ends + (splits > 1 ? merging : 0);
}

tilec_status choose_tiling(const struct route *route, enum operands operands,
                           struct tiling *tiling) {
    const int64_t *c = route_tensor(route, "c")->extents;
    double sums = 4 * (double)c[0] * (double)c[1] * (double)(c[2] * c[3]), least = INFINITY;
    double most = fmin((double)invocation_value(route->in, 'K') / LEAST_SPLIT,
                       ((double)route_room(route) - SCRATCH_ALIGNMENT) / sums);
    for (const struct shape *shape = shapes; shape < shapes + COUNT_OF(shapes); shape++) {
        if (shape->operands != operands) continue;
        for (int splits = 1; splits == 1 || splits <= fmin(most, MOST_SPLITS); splits++) {
            double time = estimate_time(route, shape, splits);
            if (time < least)
                least = time, *tiling = (struct tiling){shape->rows, shape->columns, splits};
        }
    }
    return route_choice(route, "SPLITS", MOST_SPLITS, &tiling->splits);
}
