/* The architectures apple7 to apple10, named after Metal's GPU families. They take these suffixes:
 *
 *   +coresN       the GPU's cores, which a driver finds out for itself
 *   +tensor_ops   on apple10: products of f16 and bf16 use Metal 4's matmul2d
 *   +opaque       the code does not rely on which lane holds which element of a simdgroup_matrix,
 *                 which Apple does not promise. A driver adds it when its probe finds another map.
 */
#pragma once

#include "target/target.h"

/* A thread has 128 registers, but Mesa's compiler spills when our count reaches that. */
enum { APPLE_THREAD_REGISTERS = 124, APPLE_GROUP_REGISTERS = 49152 };

/* Gives the target its matrix units, as the suffixes in target->name ask. */
tilec_status apple_add_features(struct target *target);

/* Whether the unit is matmul2d. The others are simdgroup_multiply_accumulate. */
static inline bool apple_is_tensor_unit(const struct matrix_unit *unit) { return unit->m > 8; }
