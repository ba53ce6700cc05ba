/* Thread kernels, whose body is one thread's code. They start at the scheduled level, with scalar
 * accesses to tensors beside threads' numbers, shared arrays, barriers and shuffles. */
#pragma once

#include "ir/build.h"

enum divergence { SAME_IN_GROUP, SAME_IN_SUBGROUP, DIVERGENT };

/* Indexed by a node's id, as ir_spread gives it. */
const uint8_t *ir_find_divergence(const struct kernel *kernel);

/* Whether this is one of the kernel's own threads, and not one that only fills the last subgroup.
 */
struct node *ir_is_member(struct builder *b);

/* What an atomic other than a compare-and-swap leaves in memory. */
struct node *ir_combine_atomic(struct builder *b, enum atomic atomic, struct node *old,
                               struct node *value);
