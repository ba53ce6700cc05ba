#include "plan/shares.h"

#include "base/bits.h"

#include <math.h>

enum { LATENCY_CYCLES = 700 }; /* of one trip to the cache that all cores share */

struct pace {
    const struct target *target;
    const struct stream_k *loop;
    double crowded; /* an iteration's cycles if memory is the limit, with all cores at work */
};

/* Each byte comes from memory once, and then from the cache. */
static double fresh_bytes(const struct stream_k *loop, const struct call *call, double iterations) {
    double total = 0;
    for (int i = 0; i < call->count; i++) {
        const tilec_tensor *view = &call->arguments[i].view;
        double bytes = loop->reads >> i & 1 ? elem_bytes(view->type) : 0;
        for (int axis = 0; bytes > 0 && axis < view->rank; axis++)
            bytes *= view->strides[axis] ? (double)view->extents[axis] : 1;
        total += bytes;
    }
    return fmin(total / iterations, loop->step_bytes);
}

/* A busy GPU slows its clock to save power. */
static double step_cycles(const struct pace *pace, int64_t groups) {
    double busy = fmin((double)groups / pace->target->cores, 1);
    return larger(pace->loop->step_cycles * (0.85 + 0.15 * busy), pace->crowded * busy);
}

/* The first part is the longest, so that the others are parked by its end, and it need not be. If
 * groups are short, those that are left take the last parts of several programs each. */
static double share_out(const struct pace *pace, int64_t steps, struct shares *shares) {
    const struct target *target = pace->target;
    int64_t before_last = (int64_t)shares->cut * (shares->parts - 1), middle = shares->parts - 2;
    double step = step_cycles(pace, before_last + shares->cut);
    double turns = ceil((double)shares->cut / (double)(target->cores - before_last));
    double moving = 2.0 * pace->loop->part_bytes / target->rates.cache;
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

struct shares choose_shares(const struct target *target, const struct stream_k *loop,
                            const struct call *call, int64_t programs, int64_t steps) {
    struct shares best = {0};
    int64_t left = programs % target->cores;
    if (!left || !steps || steps > INT32_MAX) return best;
    double fresh = fresh_bytes(loop, call, (double)programs * (double)steps);
    struct pace pace = {target, loop, fresh / target->rates.memory};
    double least = (double)steps * step_cycles(&pace, left);
    for (int parts = 2; parts <= MOST_PARTS && left * (parts - 1) < target->cores; parts++) {
        struct shares next = {(int32_t)left, .parts = parts};
        double cycles = share_out(&pace, steps, &next);
        if (cycles < least) least = cycles, best = next;
    }
    return best;
}
