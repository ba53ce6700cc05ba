/* Works out a combination's estimate for a call. Only coarse classes of the extents count, so that
 * the same code serves many sizes. Without a call, all extents are taken to be large. */
#pragma once

#include "ir/plan.h"

int64_t guess_extent(const struct call *call, int argument, int axis);

double estimate_cycles(const struct estimate *estimate, const struct call *call);

/* The least cycles that the call's products and its tensors' bytes allow, each by themselves. */
struct floors {
    double arithmetic, memory;
};
struct floors estimate_floors(const struct estimate *estimate, const struct call *call);

static inline void add_cycles(struct pass_cycles *sum, double times, struct pass_cycles more) {
    sum->busy += times * more.busy, sum->alone += times * more.alone,
        sum->peak += times * more.peak;
}

/* Makes the arena hold all of it, and adds it as the rivalry's last. */
void add_rival(struct arena *arena, struct rivalry *rivalry, const struct estimate *estimate);
bool wins_rivalry(struct rivalry *rivalry, const struct call *call);
