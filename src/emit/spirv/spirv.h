/* What a launcher must know about emit_spirv's module. It has one entry, named by the prefix and
 * the plan's name, for a one-dimensional dispatch of groups of plan->threads. Where the target's
 * subgroup is more than 1, the pipeline must ask for full subgroups of that size.
 *
 * It has no descriptors. It may touch the whole aligned word of 4 bytes around any element, so
 * memory must be allocated in such words. */
#pragma once

#include "ir/plan.h"
#include "target/target.h"

#define SPIRV_ENTRY_PREFIX "tilec_"

/* The arguments are one block: the addresses of the plan's tensors, then its params. A value of
 * less than 4 bytes fills a word, with zeros above it. */
struct spirv_arguments {
    int bytes; /* a multiple of 8; perhaps 0 */

    /* The block is too large for push constants. It then lies in a buffer, aligned to 8 bytes, and
     * the push constants are its address. */
    bool spilled;
};

/* Unless `offsets` is NULL, it gets an entry for each tensor and then each param. */
struct spirv_arguments spirv_lay_out(const struct plan *plan, const struct target *target,
                                     int *offsets);

/* Fills in the block for a dispatch. */
void spirv_write_arguments(const struct plan *plan, const struct call *call, void *block);
