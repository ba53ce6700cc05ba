/* The architectures vulkan1.1 to vulkan1.4. A bare one promises buffer device addresses and the
 * Vulkan memory model, and nothing else that is optional. Its suffixes promise more:
 *
 *   +NAME                a feature in the table of vulkan.c
 *   +subgroupN           full subgroups of N threads, with shuffles. Without it a subgroup is one
 *                        thread, and the code has no subgroup operations.
 *   +matrix_TYPE_MxNxK   KHR cooperative matrices of a subgroup, which accumulate in 32 bits. Each
 *                        gives an opaque unit, and the first for a type is the best.
 *   +maps_GPU            the units have the fragment maps of that GPU, and are not opaque
 *   +threadsN +sharedN +pushN   the threads and bytes of shared memory in a group, and the bytes
 *                        of push constants; 256, 32768 and 128 unless given
 *   +coresN +registersN +group_registersN   the GPU's cores, and the 32-bit registers of a thread
 *                        and of a group; 16, 128 and 32768 unless given
 *
 * A driver spells out what its device has and calls target_find. It may then replace the units with
 * ones whose maps it has probed. */
#pragma once

#include "target/target.h"

/* The bits of target->vulkan.features: what only the emitter and the driver ask about. */
enum vulkan_feature {
    VULKAN_STORAGE_8 = 1 << 0,
    VULKAN_STORAGE_16 = 1 << 1,
    VULKAN_FLOAT_CONTROLS = 1 << 2,
    VULKAN_FLOAT_CONTROLS_2 = 1 << 3,
    VULKAN_MATRIX_2 = 1 << 4,
    VULKAN_LONG_VECTORS = 1 << 5,
    VULKAN_INDEXING_64 = 1 << 6,
    VULKAN_NON_SEMANTIC = 1 << 7,
    VULKAN_PLAIN_COMPILER = 1 << 11, /* it needs hoisting, and spills readily */

    /* Faults of drivers, which have no suffixes. It may run a load whose address is the same in
     * every thread, even in a branch that none of them takes: */
    VULKAN_EAGER_LOADS = 1 << 8,
    VULKAN_NO_WORD_PAIRS = 1 << 9,     /* it crashes on a bitcast of two words to 64 bits */
    VULKAN_ROUNDS_TIES_AWAY = 1 << 10, /* from zero, where it should round to even */
};

static inline bool vulkan_has(const struct target *target, unsigned features) {
    return (target->vulkan.features & features) == features;
}

/* The minor version of the newest SPIR-V that the target takes. */
static inline int vulkan_spirv_minor(const struct target *target) {
    return target->vulkan.minor == 1 ? 3 : target->vulkan.minor == 2 ? 5 : 6;
}

/* Applies the suffixes in target->name, and refuses any that lacks another that it needs. */
tilec_status vulkan_add_features(struct target *target);
