#include "plan/shares.h"

#include "base/bits.h"

#include <math.h>

enum { LATENCY_CYCLES = 700 }; /* of one trip to the cache that all cores share */

/* A busy GPU slows its clock to save power. */
static double step_cycles(const struct target *target, const struct stream_k *loop,
                          int64_t groups) {
    double busy = fmin((double)groups / target->cores, 1);
    return larger(loop->cycles.alone * (0.85 + 0.15 * busy), loop->cycles.crowded * busy);
}

/* The first part is the longest, so that the others are parked by its end, and it need not be. If
 * groups are short, those that are left take the last parts of several programs each. */
static double share_out(const struct target *target, const struct stream_k *loop, int64_t steps,
                        struct shares *shares) {
    int64_t before_last = (int64_t)shares->cut * (shares->parts - 1), middle = shares->parts - 2;
    double step = step_cycles(target, loop, before_last + shares->cut);
    double turns = ceil((double)shares->cut / (double)(target->cores - before_last));
    double moving = 2.0 * loop->part_bytes / target->rates.cache;
    double lead = (2 * LATENCY_CYCLES + moving) / step;

    double first = ((double)steps + (shares->parts - 1) * lead) / ((double)middle + 1 + 1 / turns);
    int64_t rest = steps - (int64_t)ceil(first);
    if (rest <= middle) return INFINITY;
    int64_t later = middle ? (int64_t)ceil(first - lead) : rest, last = rest - middle * later;
    if (later < 1 || last < 1 || last > later) return INFINITY;
    shares->first = (int32_t)(steps - rest), shares->later = (int32_t)later;
    double longest =
        larger(shares->first, larger((double)later + lead, turns * ((double)last + lead)));
    return longest * step + LATENCY_CYCLES + (shares->parts - 1) * (LATENCY_CYCLES + 0.75 * moving);
}

double choose_shares(const struct target *target, const struct stream_k *loop, int64_t programs,
                     int64_t steps, struct shares *shares) {
    int64_t waves = programs / target->cores, left = programs % target->cores;
    double least = left ? (double)steps * step_cycles(target, loop, left) : 0;
    *shares = (struct shares){0};
    for (int parts = 2;
         left && steps <= INT32_MAX && parts <= MOST_PARTS && left * (parts - 1) < target->cores;
         parts++) {
        struct shares next = {(int32_t)left, .parts = parts};
        double cycles = share_out(target, loop, steps, &next);
        if (cycles < least) least = cycles, *shares = next;
    }
    return least + (double)(waves * steps) * step_cycles(target, loop, target->cores);
}
