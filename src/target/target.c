#include "target/target.h"

#include "base/bits.h"
#include "base/error.h"
#include "target/apple.h"
#include "target/vulkan.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_CORES = 1024 };

/* clang-format off */

/* NVIDIA's fragments are built of 8 x 8 blocks in which a lane holds two neighbours in a row. */
#define NV_ROWS      {0, 2}, {0, 4}, {1, 0}, {2, 0}, {4, 0}
#define NV_COLUMNS   {2, 0}, {4, 0}, {0, 1}, {0, 2}, {0, 4}
#define NV_WARPGROUP_ROWS NV_ROWS, {16, 0}, {32, 0}

#define WGMMA(type) {type, TILEC_F32, .m = 64, .n = 8, .k = 16, .max_n = 256, .subgroups = 4,           \
    .a = {3, {{0, 1}, {8, 0}, {0, 8}}, {NV_WARPGROUP_ROWS}},                                            \
    .c = {2, {{0, 1}, {8, 0}},         {NV_WARPGROUP_ROWS}}}
#define WGMMA_ALONG_K(type, sum, depth, flag) {type, sum, .m = 64, .n = 8, .k = (depth),           \
    .max_n = 256, .subgroups = 4, .c = {2, {{0, 1}, {8, 0}}, {NV_WARPGROUP_ROWS}},                           \
    .along_k = true, .loose = (flag) == TILEC_FAST_MATH, .permission = (flag)}
#define MMA_K16(type) {type, TILEC_F32, .m = 16, .n = 8, .k = 16, .max_n = 8, .subgroups = 1,           \
    .a = {3, {{0, 1}, {8, 0}, {0, 8}}, {NV_ROWS}},                                                 \
    .b = {2, {{1, 0}, {8, 0}},         {NV_COLUMNS}},                                              \
    .c = {2, {{0, 1}, {8, 0}},         {NV_ROWS}}}
#define MMA_K8(type) {type, TILEC_F32, .m = 16, .n = 8, .k = 8, .max_n = 8, .subgroups = 1,             \
    .a = {2, {{0, 1}, {8, 0}},         {NV_ROWS}},                                                 \
    .b = {1, {{1, 0}},                 {NV_COLUMNS}},                                              \
    .c = {2, {{0, 1}, {8, 0}},         {NV_ROWS}}}

#define TURING MMA_K8(TILEC_F16)
#define AMPERE MMA_K16(TILEC_F16), MMA_K16(TILEC_BF16)
#define HOPPER WGMMA(TILEC_F16), WGMMA(TILEC_BF16), AMPERE,                                        \
    WGMMA_ALONG_K(TILEC_I8, TILEC_I32, 32, 0), WGMMA_ALONG_K(TILEC_F32, TILEC_F32, 8, TILEC_TF32), \
    WGMMA_ALONG_K(TILEC_F8E4M3, TILEC_F32, 32, TILEC_FAST_MATH),                                   \
    WGMMA_ALONG_K(TILEC_F8E5M2, TILEC_F32, 32, TILEC_FAST_MATH)

enum {
    WIDE = HAS_F64 | HAS_I64 | HAS_ATOMIC_64,
    SM_75 = WIDE | HAS_F16_CASTS | HAS_ATOMIC_F32_ADD | HAS_ATOMIC_F16_ADD | HAS_MATRIX_LOAD |
            HAS_SHARED_ALIASING | HAS_F16_PAIRS | HAS_BYTE_PICKS | HAS_BYTE_DOTS,
    SM_80 = SM_75 | HAS_BF16_CASTS | HAS_BF16_PAIRS | HAS_ASYNC_COPY,
    SM_89 = SM_80 | HAS_F8_CASTS,
    SM_90 = SM_89 | HAS_MATRIX_STORE | HAS_TMA | HAS_ATOMIC_BF16_ADD | HAS_EARLY_LAUNCH,
    AVX2 = HAS_F16_CASTS | HAS_PAIR_DOTS | HAS_BYTE_SHUFFLES,
    NEON = HAS_F16_CASTS | HAS_BYTE_SHUFFLES,
    METAL = HAS_I64 | HAS_F16_CASTS | HAS_BF16_CASTS | HAS_ATOMIC_F32_ADD | HAS_SHARED_ALIASING |
            HAS_F16_PAIRS | HAS_BRANCHING_LOADS,
};

#define UNITS(...) .units = {__VA_ARGS__},                                                         \
    .unit_count = COUNT_OF(((struct matrix_unit[]){__VA_ARGS__}))
#define NVIDIA(name, has, shared, multiprocessors, list, ...)                                          \
    {name, TARGET_GPU, CODE_PTX, has, .cores = (multiprocessors), .max_programs = INT32_MAX,       \
     .subgroup = 32, .max_threads = 1024, .shared_bytes = (shared) * 1024,                         \
     .thread_registers = 255, .group_registers = 65536, UNITS(list), .native_units = true,         \
     .rates = {__VA_ARGS__}}
/* Metal counts the threads of a dispatch in 32 bits. */
#define APPLE(number, gpu_cores)                                                                   \
    {"apple" #number, TARGET_GPU, CODE_MSL, METAL, .cores = (gpu_cores), .max_programs = 1 << 21,  \
     .subgroup = 32, .max_threads = 1024, .shared_bytes = 32768,                                   \
     .thread_registers = APPLE_THREAD_REGISTERS, .group_registers = APPLE_GROUP_REGISTERS,         \
     .needs_hoisting = true, .rates = {128, 128, 32, 8}, .apple = {.family = (number)}}
#define VULKAN(version)                                                                            \
    {"vulkan1." #version, TARGET_GPU, CODE_SPIRV, HAS_BRANCHING_LOADS, .cores = 16,                \
     .max_programs = 65535, .subgroup = 1, .max_threads = 256, .shared_bytes = 32768,              \
     .thread_registers = 128, .group_registers = 32768, .native_units = true,                      \
     .rates = {128, 512, 32, 8}, .vulkan = {version, .push_bytes = 128}}
#define CPU(name, has, bytes, registers)                                                           \
    {name, TARGET_CPU, CODE_C, WIDE | (has), .cores = 1, .max_programs = INT32_MAX,                \
     .subgroup = 1, .vector_bytes = (bytes), .vector_registers = (registers)}

/* `cores` is that of a typical part; a driver puts in the real number. */
static const struct target targets[] = {
    NVIDIA("sm_75",  SM_75,  64,  40, TURING,  64,  512, 24,  5),
    NVIDIA("sm_80",  SM_80, 163, 108, AMPERE,  64, 1024, 32, 12),
    NVIDIA("sm_89",  SM_89,  99, 128, AMPERE, 128,  256, 20,  3),
    NVIDIA("sm_90a", SM_90, 227, 132, HOPPER, 128, 2048, 48, 16),
    APPLE(7, 8), APPLE(8, 10), APPLE(9, 10), APPLE(10, 10),
    VULKAN(1), VULKAN(2), VULKAN(3), VULKAN(4),
    CPU("x86-64",    0,             16, 16),
    CPU("x86-64-v3", AVX2,          32, 16),
    CPU("x86-64-v4", AVX2,          64, 32),
    CPU("aarch64",   NEON,          16, 32),
    {"ref", TARGET_REFERENCE, CODE_NONE, WIDE, .cores = 1, .max_programs = INT32_MAX,
     .subgroup = 1},
};

static const struct extended {
    const char *name;
    unsigned features;
} extended_cpus[] = {
    {"x86-64-v3+vnni",          HAS_BYTE_DOTS},
    {"x86-64-v4+vnni",          HAS_BYTE_DOTS},
    {"x86-64-v4+vnni+bf16",     HAS_BYTE_DOTS | HAS_BF16_DOTS},
    {"x86-64-v4+vnni+bf16+amx", HAS_BYTE_DOTS | HAS_BF16_DOTS | HAS_AMX},
    {"aarch64+dot",             HAS_BYTE_DOTS | HAS_SIGNED_DOTS},
    {"aarch64+dot+bf16",        HAS_BYTE_DOTS | HAS_SIGNED_DOTS | HAS_BF16_DOTS},
    {"aarch64+dot+bf16+i8mm",   HAS_BYTE_DOTS | HAS_SIGNED_DOTS | HAS_BF16_DOTS},
};

/* clang-format on */

static bool spells(const char *text, size_t length, const char *word) {
    return strlen(word) == length && memcmp(text, word, length) == 0;
}

static tilec_status unknown_target(const char *name) {
    error_set(TILEC_INVALID_ARGUMENT, "unknown architecture '%s'; the choices are", name);
    for (int i = 0; i < COUNT_OF(targets); i++)
        error_set(TILEC_INVALID_ARGUMENT, "%s %s", tilec_error(), targets[i].name);
    return TILEC_INVALID_ARGUMENT;
}

bool target_read_cores(struct target *target, const char *text) {
    if (strncmp(text, "cores", strlen("cores")) != 0) return false;
    char *end;
    long cores = strtol(text + strlen("cores"), &end, 10);
    if (end != text + strcspn(text, "+") || cores < 1 || cores > MOST_CORES) return false;
    target->cores = (int)cores;
    return true;
}

tilec_status target_find(const char *name, struct target *target) {
    size_t length = strcspn(name, "+");
    int index = 0;
    while (index < COUNT_OF(targets) && !spells(name, length, targets[index].name)) index++;
    if (index == COUNT_OF(targets) || strlen(name) >= sizeof target->name)
        return unknown_target(name);

    *target = targets[index];
    snprintf(target->name, sizeof target->name, "%s", name);
    if (target->vulkan.minor) return vulkan_add_features(target);
    if (target->apple.family) return apple_add_features(target);
    if (!name[length]) return TILEC_OK;
    const char *suffix = name + length + 1;
    if (target->format == CODE_PTX && !strchr(suffix, '+') && target_read_cores(target, suffix))
        return TILEC_OK;
    for (int i = 0; i < COUNT_OF(extended_cpus); i++) {
        if (strcmp(name, extended_cpus[i].name) != 0) continue;
        target->features |= extended_cpus[i].features;
        target->square_dots = strstr(name, "+i8mm");
        return TILEC_OK;
    }
    return error_set(TILEC_INVALID_ARGUMENT, "%s has no feature '%s'", targets[index].name, suffix);
}

bool target_is_known(const char *name, size_t length, bool start_is_enough) {
    for (const struct target *target = targets; target < targets + COUNT_OF(targets); target++)
        if (strncmp(target->name, name, length) == 0 && (start_is_enough || !target->name[length]))
            return true;
    return false;
}

/* In row-major order: first the registers, then the lanes. */
static struct fragment stand_in(int rows, int columns, int subgroup) {
    struct fragment fragment = {log2_of((uint64_t)(rows * columns / subgroup)), {{0}}, {{0}}};
    for (int bit = 0; 1 << bit < rows * columns; bit++) {
        int lane = bit - fragment.register_bits;
        *(lane < 0 ? &fragment.registers[bit] : &fragment.threads[lane]) =
            (struct cell){(uint8_t)((1 << bit) / columns), (uint8_t)((1 << bit) % columns)};
    }
    return fragment;
}

void unit_make_opaque(struct matrix_unit *unit, int subgroup) {
    unit->a = stand_in(unit->m, unit->k, subgroup);
    unit->b = stand_in(unit->k, unit->n, subgroup);
    unit->c = stand_in(unit->m, unit->n, subgroup);
    unit->opaque = unit->opaque_operands = true;
}

int target_matrix_support(const struct target *target, tilec_type type) {
    if (target_has(target, HAS_AMX)) return type == TILEC_BF16 || type == TILEC_I8 ? 2 : 0;
    for (int i = 0; i < target->unit_count; i++)
        if (target->units[i].input == type && !target->units[i].along_k)
            return target->native_units ? 2 : 1;
    return type == TILEC_F16 && target->needs_hoisting && target_has(target, HAS_F16_CASTS);
}

bool target_takes_computed(const struct target *target, tilec_type type) {
    bool some = false, opaque = false;
    for (const struct matrix_unit *unit = target->units; unit < target->units + target->unit_count;
         unit++)
        if (unit->input == type && !unit->along_k) some = true, opaque |= unit->opaque_operands;
    return some && !opaque && elem_bytes(type) == 2 && target_has(target, HAS_SHARED_ALIASING) &&
           !target_has(target, HAS_SLOW_COMPILER);
}
