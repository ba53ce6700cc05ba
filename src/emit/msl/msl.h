/* What a launcher must know about emit_msl's text. It has one kernel function, named by the prefix
 * and the plan's name, for a one-dimensional dispatch of whole threadgroups of plan->threads, in
 * SIMD-groups of 32. It declares its threadgroup memory itself. It needs safe math, since masks are
 * infinities, and precise functions.
 *
 * Buffer slot i has the plan's i-th tensor, bound at its first element; of the slots of tensors in
 * one place, only the first is read. The code may touch the whole aligned word of 4 bytes around
 * any element, so memory must be allocated in such words. If the plan has params, they are one
 * struct in the slot after the tensors, for setBytes. */
#pragma once

#include "ir/plan.h"
#include "target/target.h"

#define MSL_ENTRY_PREFIX "tilec_"

/* The emitter refuses a kernel that needs more. */
enum { MSL_BUFFER_SLOTS = 31, MSL_MAX_PARAM_BYTES = 4096 };

/* The MTLLanguageVersion for the target's text: the major number above 16 bits of the minor. */
static inline uint32_t msl_language_version(const struct target *target) {
    return target->apple.tensor_ops ? 4 << 16 : 3 << 16 | 1;
}

static inline int msl_param_slot(const struct plan *plan) { return plan->tensors.count; }

/* Returns the size of the struct of params, or 0 if there is none. Its members are in the plan's
 * order, each aligned to its own size. With a call, it also fills in the struct at `block`. */
int msl_lay_out(const struct plan *plan, const struct call *call, void *block);
