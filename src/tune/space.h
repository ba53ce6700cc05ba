/* The choices that a kernel leaves open, and the order in which to try them.
 *
 * Their combinations multiply, so they are never listed. The next to try is always one of the
 * untried that are nearest to the best so far. That climbs quickly, goes on to changes that pay
 * only together, and with time enough tries all. */
#pragma once

#include "compile/table.h"

enum { THREADS_DIMENSION = MAX_TUNES, STAGES_DIMENSION, DIMENSIONS };

/* Starts as {.arena = ...}. */
struct space {
    struct arena *arena;
    struct dimension {
        LIST(int64_t) values; /* rising; none where the choice is not to be searched */
    } dimensions[DIMENSIONS]; /* first one for each named `tune` */
    LIST(uint64_t) tried;     /* digests */
};

/* Adds the threads and stages of a GPU, unless the options fix them. */
void space_add_settings(struct space *space, const struct target *target,
                        const tilec_compile_options *options);

/* Adds what a compilation offered, but for the choices that the binding makes. One `tune` may
 * depend on another, so each compilation can have more. */
void space_add_offers(struct space *space, const struct offer offers[MAX_TUNES],
                      const struct binding *binding);

/* Gives each combination once, and returns false after the last. */
bool space_next(struct space *space, const struct choices *best, struct choices *next);
