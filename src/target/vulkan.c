#include "target/vulkan.h"

#include "base/bits.h"
#include "base/error.h"
#include "target/fragments.h"

#include <string.h>

/* The comments name what a device must have, and its driver enable. */
/* clang-format off */
static const struct suffix {
    const char *name;
    unsigned features, vulkan_features;
    const char *needs;
} suffixes[] = {
    /* storageBuffer8BitAccess and shaderInt8; storageBuffer16BitAccess and shaderInt16 */
    {"storage8",          0, VULKAN_STORAGE_8, NULL},
    {"storage16",         0, VULKAN_STORAGE_16, NULL},
    {"i64",               HAS_I64, 0, NULL}, /* shaderInt64 */
    {"f64",               HAS_F64, 0, NULL}, /* shaderFloat64 */
    /* shaderFloat16, shaderRoundingModeRTEFloat16 and shaderDenormPreserveFloat16, and
     * denormBehaviorIndependence is not NONE. Matrices and atomics of f16 need only the first. */
    {"f16",               HAS_F16_CASTS | HAS_F16_PAIRS, 0, "float_controls"},
    {"f8",                HAS_F8_WIDENING, 0, "f16"}, /* shaderFloat8 */
    {"byte_dots",         HAS_BYTE_DOTS, 0, NULL}, /* shaderIntegerDotProduct */
    {"f16_dots",          0, 0, "f16"}, /* shaderMixedFloatDotProductFloat16AccFloat32 */
    {"atomic_i64",        HAS_ATOMIC_64, 0, "i64"},        /* shaderBufferInt64Atomics */
    /* shaderBufferFloat16AtomicAdd, shaderBufferFloat32AtomicMinMax, and so on */
    {"atomic_add_f16",    HAS_ATOMIC_F16_ADD, 0, "storage16"},
    {"atomic_add_f32",    HAS_ATOMIC_F32_ADD, 0, NULL},
    {"atomic_add_f64",    HAS_ATOMIC_F64_ADD, 0, "f64"},
    {"atomic_minmax_f32", HAS_ATOMIC_F32_MIN_MAX, 0, NULL},
    {"atomic_minmax_f64", HAS_ATOMIC_F64_MIN_MAX, 0, "f64"},
    /* shaderFloat16VectorAtomics */
    {"atomic_f16x2",      HAS_ATOMIC_F16_PAIR_ADD, 0, "storage16"},
    /* shaderSignedZeroInfNanPreserve and shaderRoundingModeRTE, for Float32, and for Float16 and
     * Float64 where +f16 and +f64 are given */
    {"float_controls",    0, VULKAN_FLOAT_CONTROLS, NULL},
    {"float_controls2",   0, VULKAN_FLOAT_CONTROLS_2, "float_controls"}, /* shaderFloatControls2 */
    /* workgroupMemoryExplicitLayout, with its 8- and 16-bit access where +storage8 and +storage16
     * are given */
    {"shared_layout",     HAS_SHARED_ALIASING, 0, NULL},
    /* VK_NV_cooperative_matrix2 with all its features but reductions and block loads. For the type
     * of each +matrix of floats, groups of 128 and of 256 threads take any multiple of 32 x 32 x 16,
     * with accumulators of f32, and for f16 also of f16. */
    {"matrix2",           0, VULKAN_MATRIX_2, "i64"},
    {"long_vectors",      0, VULKAN_LONG_VECTORS, NULL}, /* longVector */
    {"indexing64",        0, VULKAN_INDEXING_64, "i64"}, /* shader64BitIndexing */
    {"non_semantic",      0, VULKAN_NON_SEMANTIC, NULL}, /* VK_KHR_shader_non_semantic_info */
    /* See fragments.h. */
    {"maps_intel",        0, 0, NULL},
    {"maps_rdna3",        0, 0, NULL},
    {"maps_rdna4",        0, 0, NULL},
    /* The GPU's maker, which chooses among the rows of a tuning file. */
    {"adreno",            0, VULKAN_PLAIN_COMPILER, NULL},
    {"amd",               0, VULKAN_PLAIN_COMPILER, NULL},
    {"apple",             0, VULKAN_PLAIN_COMPILER, NULL},
    {"intel",             0, VULKAN_PLAIN_COMPILER, NULL},
    {"nvidia",            0, 0, NULL},
};
/* clang-format on */

enum { FRAGMENT_ROW_ALIGNMENT = 16 };

/* Whether the text starts with the word, which it then moves past. */
static bool take_word(const char **text, const char *word) {
    size_t length = strlen(word);
    if (strncmp(*text, word, length) != 0) return false;
    *text += length;
    return true;
}

static bool take_number(const char **text, int least, int most, int *number) {
    for (*number = 0; **text >= '0' && **text <= '9' && *number <= most; ++*text)
        *number = *number * 10 + (**text - '0');
    return least <= *number && *number <= most;
}

static bool take_power(const char **text, int least, int most, int *number) {
    return take_number(text, least, most, number) && is_power_of_two((uint64_t)*number);
}

static bool at_end(const char *text) { return !*text || *text == '+'; }

static bool add_unit(struct target *target, const char *text) {
    static const tilec_type inputs[] = {TILEC_F16, TILEC_BF16,   TILEC_I8,
                                        TILEC_U8,  TILEC_F8E4M3, TILEC_F8E5M2};
    struct matrix_unit unit = {.subgroups = 1, .row_alignment = FRAGMENT_ROW_ALIGNMENT};
    for (int i = 0; i < COUNT_OF(inputs) && !unit.input; i++)
        if (take_word(&text, tilec_type_name(inputs[i]))) unit.input = inputs[i];
    if (!unit.input || target->unit_count == MAX_UNITS) return false;
    if (!take_word(&text, "_") || !take_power(&text, 8, 64, &unit.m) || !take_word(&text, "x") ||
        !take_power(&text, 8, 64, &unit.n) || !take_word(&text, "x") ||
        !take_power(&text, 8, 64, &unit.k))
        return false;
    unit.accumulator = elem_widened(unit.input);
    unit.max_n = unit.n;
    target->units[target->unit_count++] = unit;
    return at_end(text);
}

static bool add_feature(struct target *target, const char *text) {
    for (const struct suffix *suffix = suffixes; suffix < suffixes + COUNT_OF(suffixes); suffix++) {
        const char *rest = text;
        if (!take_word(&rest, suffix->name) || !at_end(rest)) continue;
        target->features |= suffix->features;
        target->vulkan.features |= suffix->vulkan_features;
        return true;
    }
    if (take_word(&text, "matrix_")) return add_unit(target, text);
    if (target_read_cores(target, text)) return true;
    bool known = false;
    if (take_word(&text, "subgroup"))
        known = take_power(&text, 4, 128, &target->subgroup);
    else if (take_word(&text, "threads"))
        known = take_power(&text, 128, 1024, &target->max_threads);
    else if (take_word(&text, "shared"))
        known = take_number(&text, 16384, 1 << 20, &target->shared_bytes);
    else if (take_word(&text, "push"))
        known = take_number(&text, 128, 4096, &target->vulkan.push_bytes);
    else if (take_word(&text, "registers"))
        known = take_number(&text, 16, 512, &target->thread_registers);
    else if (take_word(&text, "group_registers"))
        known = take_number(&text, 16384, 1 << 20, &target->group_registers);
    return known && at_end(text);
}

static bool is_given(const struct target *target, const char *name) {
    for (const char *at = strchr(target->name, '+'); at; at = strchr(at, '+')) {
        at++;
        if (take_word(&at, name) && at_end(at)) return true;
    }
    return false;
}

static tilec_status check_needs(const struct target *target) {
    for (const struct suffix *suffix = suffixes; suffix < suffixes + COUNT_OF(suffixes); suffix++)
        if (suffix->needs && is_given(target, suffix->name) && !is_given(target, suffix->needs))
            return error_set(TILEC_INVALID_ARGUMENT, "the feature '%s' needs '%s' too",
                             suffix->name, suffix->needs);
    if (vulkan_has(target, VULKAN_MATRIX_2) && vulkan_spirv_minor(target) < 6)
        return error_set(TILEC_INVALID_ARGUMENT, "the feature 'matrix2' needs vulkan1.3 or later");
    if (target_has(target, HAS_SHARED_ALIASING) && vulkan_spirv_minor(target) < 4)
        return error_set(TILEC_INVALID_ARGUMENT,
                         "the feature 'shared_layout' needs vulkan1.2 or later");
    return TILEC_OK;
}

/* A fragment gives each thread from 2 to 64 elements, and goes through shared memory as elements
 * of its own size. */
static tilec_status finish_unit(const struct target *target, struct matrix_unit *unit) {
    const char *storage = elem_bytes(unit->input) == 1 ? "storage8" : "storage16";
    int sizes[] = {unit->m * unit->k, unit->k * unit->n, unit->m * unit->n};
    bool fits = target->subgroup > 1;
    for (int i = 0; i < COUNT_OF(sizes); i++)
        fits &= 2 * target->subgroup <= sizes[i] && sizes[i] <= 64 * target->subgroup;
    if (!fits || !is_given(target, storage))
        return error_set(TILEC_INVALID_ARGUMENT, "the feature 'matrix_%s_%dx%dx%d' needs '%s'%s",
                         tilec_type_name(unit->input), unit->m, unit->n, unit->k,
                         fits ? storage : "subgroupN",
                         fits ? " too" : ", with 2 to 64 of a matrix's elements for each thread");
    unit_make_opaque(unit, target->subgroup);
    enum fragment_maps maps = is_given(target, "maps_intel")   ? INTEL_MAPS
                              : is_given(target, "maps_rdna3") ? RDNA3_MAPS
                              : is_given(target, "maps_rdna4") ? RDNA4_MAPS
                                                               : UNKNOWN_MAPS;
    if (unit_take_maps(unit, target->subgroup, maps)) return TILEC_OK;
    return error_set(TILEC_INVALID_ARGUMENT,
                     "those maps are not for matrices of %dx%dx%d in subgroups of %d", unit->m,
                     unit->n, unit->k, target->subgroup);
}

static tilec_status unknown_feature(const struct target *target, const char *text) {
    error_set(TILEC_INVALID_ARGUMENT, "vulkan1.%d has no feature '%.*s'; the choices are",
              target->vulkan.minor, (int)strcspn(text, "+"), text);
    for (int i = 0; i < COUNT_OF(suffixes); i++)
        error_set(TILEC_INVALID_ARGUMENT, "%s %s", tilec_error(), suffixes[i].name);
    return error_set(TILEC_INVALID_ARGUMENT,
                     "%s subgroupN matrix_TYPE_MxNxK threadsN sharedN pushN coresN registersN "
                     "group_registersN",
                     tilec_error());
}

tilec_status vulkan_add_features(struct target *target) {
    for (const char *at = strchr(target->name, '+'); at; at = strchr(at, '+'))
        if (!add_feature(target, ++at)) return unknown_feature(target, at);
    target->f16_dots = is_given(target, "f16_dots");
    target->needs_hoisting = target->spills_readily = vulkan_has(target, VULKAN_PLAIN_COMPILER);
    for (int i = 0; i < target->unit_count; i++) TRY(finish_unit(target, &target->units[i]));
    return check_needs(target);
}
