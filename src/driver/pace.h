/* Keeps each submission to a GPU shorter than its system's watchdog allows. A launch that would
 * outlast a batch runs in slices of its grid. Where the pace is unknown the slices start small, and
 * each is timed to size the next. */
#pragma once

#include "driver/driver.h"

/* Watchdogs allow 640 ms at the least, and an estimate may be out by several times. */
#define BATCH_SECONDS 0.1

enum { MAX_LENGTHS = 32 };

/* What is known of how long a kernel's programs take. */
struct pace {
    int length_count;
    const struct param *lengths[MAX_LENGTHS]; /* the extents and scalars that bound its loops */

    int measurements;
    bool doubted;
    int programs;                 /* in the last launch that was timed */
    double seconds;               /* for each of them */
    double measured[MAX_LENGTHS]; /* and its lengths */
};

tilec_status pace_start(const struct kernel *kernel, struct pace *pace);

/* Has the next launch timed, since a stalled host makes a kernel seem slower than it is. */
static inline void pace_doubt(struct pace *pace) { pace->doubted = true; }

/* Whether a launch, after `queued` seconds of the open batch, has to be timed. If not, gives the
 * most that each program should take. */
bool pace_is_unknown(const struct pace *pace, const struct call *call, int programs, double queued,
                     double *seconds);

static inline int programs_in(const struct call *call) {
    int programs = 1;
    for (int axis = 0; axis < MAX_GRID_AXES; axis++) programs *= call->grid_count[axis];
    return programs;
}

/* Fewer programs than there are cores take no less time than that many. */
static inline int weight_of(const struct target *target, int programs) {
    return max_int(programs, target->cores);
}

/* A driver begins its own record of a launch with this. */
struct paced_launch {
    const struct target *target;
    struct pace *pace;
    const struct call *call;

    /* Queues a part of the grid that should take so long, in a batch that has room for it. */
    tilec_status (*dispatch)(struct paced_launch *launch, const struct call *part, double seconds);
    /* Waits for all that is queued. */
    tilec_status (*drain)(struct paced_launch *launch);

    int done; /* the programs that have been dispatched */
};

/* The caller holds the lock that guards the pace. */
tilec_status pace_launch(struct paced_launch *launch, double queued);
