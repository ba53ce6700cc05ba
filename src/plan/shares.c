#include "plan/shares.h"

#include "base/bits.h"

enum {
    HANDOVER_CYCLES = 2000, /* for a part to reach memory, and its arrival to be counted */
    MOST_EVEN_PARTS = 8,
    MOST_STEPS = 1 << 20, /* so that all steps end to end fit an i32 */
};

/* Groups that are at different places along their loops share less of the cache. */
static const double UNALIGNED = 1.05;

static double wave_cycles(const struct target *target, const struct stream_k *loop, int64_t groups,
                          int64_t steps) {
    return (double)steps *
           larger(loop->cycles.alone, loop->cycles.crowded * (double)groups / target->cores);
}

/* One group adds up all the parts of a program. */
static double shared_cycles(const struct target *target, const struct stream_k *loop, int64_t steps,
                            struct shares shares) {
    int64_t parts = (steps - 1) / shares.steps + 1;
    double cycles = wave_cycles(target, loop, shares.groups, shares.steps);
    double handover = HANDOVER_CYCLES + (double)loop->part_bytes / target->rates.cache;
    if (steps % shares.steps) cycles = UNALIGNED * cycles + handover / 2, parts++;
    return cycles + handover + (double)(parts * loop->part_bytes) / target->rates.cache;
}

double choose_shares(const struct target *target, const struct stream_k *loop, int64_t programs,
                     int64_t steps, struct shares *shares) {
    int64_t waves = programs / target->cores, left = programs % target->cores;
    double least = left ? wave_cycles(target, loop, left, steps) : 0;
    *shares = (struct shares){0};
    if (left && steps > 1 && steps <= MOST_STEPS) {
        int64_t total = left * steps, finest = (total - 1) / target->cores + 1;
        for (int parts = 2; parts <= MOST_EVEN_PARTS; parts++) {
            int64_t share = (steps - 1) / parts + 1;
            if (share < finest) share = finest, parts = MOST_EVEN_PARTS;
            struct shares next = {(int32_t)left, (int32_t)share,
                                  (int32_t)((total - 1) / share + 1)};
            double cycles = shared_cycles(target, loop, steps, next);
            if (cycles < least) least = cycles, *shares = next;
        }
    }
    return least + (double)waves * wave_cycles(target, loop, target->cores, steps);
}
