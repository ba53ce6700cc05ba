/* From what a card offers to a target, and from that to the features that its device enables. Both
 * ways go through the words of the target's name (see target/vulkan.h), by the tables here. */
#include "driver/cpu/cpu.h"
#include "driver/vulkan/recent.h"
#include "driver/vulkan/vulkan.h"
#include "target/vulkan.h"

#include <fnmatch.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* clang-format off */

/* X(member, type, its tag, its extension, the minor version that has it without that or 0) */
#define FEATURE_PARTS(X)                                                                           \
    X(address, VkPhysicalDeviceBufferDeviceAddressFeatures,                                        \
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_BUFFER_DEVICE_ADDRESS_FEATURES,                            \
      VK_KHR_BUFFER_DEVICE_ADDRESS_EXTENSION_NAME, 2)                                              \
    X(model, VkPhysicalDeviceVulkanMemoryModelFeatures,                                            \
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_MEMORY_MODEL_FEATURES,                              \
      VK_KHR_VULKAN_MEMORY_MODEL_EXTENSION_NAME, 2)                                                \
    X(timeline, VkPhysicalDeviceTimelineSemaphoreFeatures,                                         \
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_TIMELINE_SEMAPHORE_FEATURES,                               \
      VK_KHR_TIMELINE_SEMAPHORE_EXTENSION_NAME, 2)                                                 \
    X(storage8, VkPhysicalDevice8BitStorageFeatures,                                               \
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_8BIT_STORAGE_FEATURES,                                     \
      VK_KHR_8BIT_STORAGE_EXTENSION_NAME, 2)                                                       \
    X(storage16, VkPhysicalDevice16BitStorageFeatures,                                             \
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_16BIT_STORAGE_FEATURES,                                    \
      VK_KHR_16BIT_STORAGE_EXTENSION_NAME, 1)                                                      \
    X(narrow, VkPhysicalDeviceShaderFloat16Int8Features,                                           \
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SHADER_FLOAT16_INT8_FEATURES,                              \
      VK_KHR_SHADER_FLOAT16_INT8_EXTENSION_NAME, 2)                                                \
    X(bf16, VkPhysicalDeviceShaderBfloat16FeaturesKHR,                                             \
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SHADER_BFLOAT16_FEATURES_KHR,                              \
      VK_KHR_SHADER_BFLOAT16_EXTENSION_NAME, 0)                                                    \
    X(f8, VkPhysicalDeviceShaderFloat8FeaturesEXT,                                                 \
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SHADER_FLOAT8_FEATURES_EXT,                                \
      VK_EXT_SHADER_FLOAT8_EXTENSION_NAME, 0)                                                      \
    X(dots, VkPhysicalDeviceShaderIntegerDotProductFeatures,                                       \
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SHADER_INTEGER_DOT_PRODUCT_FEATURES,                       \
      VK_KHR_SHADER_INTEGER_DOT_PRODUCT_EXTENSION_NAME, 3)                                         \
    X(mixed_dots, struct mixed_dots_features, MIXED_DOTS_STRUCTURE_TYPE,                           \
      MIXED_DOTS_EXTENSION_NAME, 0)                                                                \
    X(atomic64, VkPhysicalDeviceShaderAtomicInt64Features,                                         \
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SHADER_ATOMIC_INT64_FEATURES,                              \
      VK_KHR_SHADER_ATOMIC_INT64_EXTENSION_NAME, 2)                                                \
    X(atomic, VkPhysicalDeviceShaderAtomicFloatFeaturesEXT,                                        \
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SHADER_ATOMIC_FLOAT_FEATURES_EXT,                          \
      VK_EXT_SHADER_ATOMIC_FLOAT_EXTENSION_NAME, 0)                                                \
    X(atomic2, VkPhysicalDeviceShaderAtomicFloat2FeaturesEXT,                                      \
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SHADER_ATOMIC_FLOAT_2_FEATURES_EXT,                        \
      VK_EXT_SHADER_ATOMIC_FLOAT_2_EXTENSION_NAME, 0)                                              \
    X(atomic_pair, VkPhysicalDeviceShaderAtomicFloat16VectorFeaturesNV,                            \
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SHADER_ATOMIC_FLOAT16_VECTOR_FEATURES_NV,                  \
      VK_NV_SHADER_ATOMIC_FLOAT16_VECTOR_EXTENSION_NAME, 0)                                        \
    X(controls2, VkPhysicalDeviceShaderFloatControls2Features,                                     \
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SHADER_FLOAT_CONTROLS_2_FEATURES,                          \
      VK_KHR_SHADER_FLOAT_CONTROLS_2_EXTENSION_NAME, 4)                                            \
    X(layout, VkPhysicalDeviceWorkgroupMemoryExplicitLayoutFeaturesKHR,                            \
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_WORKGROUP_MEMORY_EXPLICIT_LAYOUT_FEATURES_KHR,             \
      VK_KHR_WORKGROUP_MEMORY_EXPLICIT_LAYOUT_EXTENSION_NAME, 0)                                   \
    X(sizing, VkPhysicalDeviceSubgroupSizeControlFeatures,                                         \
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SUBGROUP_SIZE_CONTROL_FEATURES,                            \
      VK_EXT_SUBGROUP_SIZE_CONTROL_EXTENSION_NAME, 3)                                              \
    X(matrix, VkPhysicalDeviceCooperativeMatrixFeaturesKHR,                                        \
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_COOPERATIVE_MATRIX_FEATURES_KHR,                           \
      VK_KHR_COOPERATIVE_MATRIX_EXTENSION_NAME, 0)                                                 \
    X(matrix2, VkPhysicalDeviceCooperativeMatrix2FeaturesNV,                                       \
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_COOPERATIVE_MATRIX_2_FEATURES_NV,                          \
      VK_NV_COOPERATIVE_MATRIX_2_EXTENSION_NAME, 0)                                                \
    X(vectors, VkPhysicalDeviceShaderLongVectorFeaturesEXT,                                        \
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SHADER_LONG_VECTOR_FEATURES_EXT,                           \
      VK_EXT_SHADER_LONG_VECTOR_EXTENSION_NAME, 0)                                                 \
    X(indexing, VkPhysicalDeviceShader64BitIndexingFeaturesEXT,                                    \
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SHADER_64_BIT_INDEXING_FEATURES_EXT,                       \
      VK_EXT_SHADER_64BIT_INDEXING_EXTENSION_NAME, 0)

#define PROPERTY_PARTS(X)                                                                          \
    X(driver, VkPhysicalDeviceDriverProperties,                                                    \
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_DRIVER_PROPERTIES,                                         \
      VK_KHR_DRIVER_PROPERTIES_EXTENSION_NAME, 2)                                                  \
    X(subgroups, VkPhysicalDeviceSubgroupProperties,                                               \
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SUBGROUP_PROPERTIES, "", 1)                                \
    X(sizes, VkPhysicalDeviceSubgroupSizeControlProperties,                                        \
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SUBGROUP_SIZE_CONTROL_PROPERTIES,                          \
      VK_EXT_SUBGROUP_SIZE_CONTROL_EXTENSION_NAME, 3)                                              \
    X(controls, VkPhysicalDeviceFloatControlsProperties,                                           \
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_FLOAT_CONTROLS_PROPERTIES,                                 \
      VK_KHR_SHADER_FLOAT_CONTROLS_EXTENSION_NAME, 2)                                              \
    X(allocations, VkPhysicalDeviceMaintenance3Properties,                                         \
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_MAINTENANCE_3_PROPERTIES, "", 1)                           \
    X(buffers, VkPhysicalDeviceMaintenance4Properties,                                             \
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_MAINTENANCE_4_PROPERTIES,                                  \
      VK_KHR_MAINTENANCE_4_EXTENSION_NAME, 3)                                                      \
    X(matrix_stages, VkPhysicalDeviceCooperativeMatrixPropertiesKHR,                               \
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_COOPERATIVE_MATRIX_PROPERTIES_KHR,                         \
      VK_KHR_COOPERATIVE_MATRIX_EXTENSION_NAME, 0)                                                 \
    X(nvidia, VkPhysicalDeviceShaderSMBuiltinsPropertiesNV,                                        \
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SHADER_SM_BUILTINS_PROPERTIES_NV,                          \
      VK_NV_SHADER_SM_BUILTINS_EXTENSION_NAME, 0)                                                  \
    X(amd, VkPhysicalDeviceShaderCorePropertiesAMD,                                                \
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SHADER_CORE_PROPERTIES_AMD,                                \
      VK_AMD_SHADER_CORE_PROPERTIES_EXTENSION_NAME, 0)

/* What a card has, with zeros in the parts that it lacks; or what a device is to enable. */
struct abilities {
    VkPhysicalDeviceFeatures2 core;
#define MEMBER(member, type, ...) type member;
    FEATURE_PARTS(MEMBER)
    PROPERTY_PARTS(MEMBER)
#undef MEMBER
};

struct extension {
    const char *name;
    int minor;
};

#define PART(member, type, tag, name, minor)                                                       \
    {offsetof(struct abilities, member), sizeof(type), tag, {name, minor}},
static const struct part {
    size_t offset, bytes;
    VkStructureType tag;
    struct extension extension;
} feature_parts[] = {FEATURE_PARTS(PART)}, property_parts[] = {PROPERTY_PARTS(PART)};
#undef PART

/* A word that matches the pattern needs the flag, or only beside a certain earlier word. */
#define FLAG(member) #member, offsetof(struct abilities, member)
static const struct need {
    const char *pattern, *beside, *name;
    size_t offset;
} needs[] = {
    {"vulkan*",           NULL,        FLAG(address.bufferDeviceAddress)},
    {"vulkan*",           NULL,        FLAG(model.vulkanMemoryModel)},
    {"vulkan*",           NULL,        FLAG(timeline.timelineSemaphore)},
    {"storage8",          NULL,        FLAG(storage8.storageBuffer8BitAccess)},
    {"storage8",          NULL,        FLAG(narrow.shaderInt8)},
    {"storage16",         NULL,        FLAG(storage16.storageBuffer16BitAccess)},
    {"storage16",         NULL,        FLAG(core.features.shaderInt16)},
    {"i64",               NULL,        FLAG(core.features.shaderInt64)},
    {"f64",               NULL,        FLAG(core.features.shaderFloat64)},
    {"float_controls",    NULL,        FLAG(controls.shaderSignedZeroInfNanPreserveFloat32)},
    {"float_controls",    NULL,        FLAG(controls.shaderRoundingModeRTEFloat32)},
    {"float_controls",    "f64",       FLAG(controls.shaderSignedZeroInfNanPreserveFloat64)},
    {"float_controls",    "f64",       FLAG(controls.shaderRoundingModeRTEFloat64)},
    {"float_controls2",   NULL,        FLAG(controls2.shaderFloatControls2)},
    {"f16",               NULL,        FLAG(narrow.shaderFloat16)},
    {"f16",               NULL,        FLAG(controls.shaderSignedZeroInfNanPreserveFloat16)},
    {"f16",               NULL,        FLAG(controls.shaderRoundingModeRTEFloat16)},
    {"f16",               NULL,        FLAG(controls.shaderDenormPreserveFloat16)},
    {"f8",                NULL,        FLAG(f8.shaderFloat8)},
    {"byte_dots",         NULL,        FLAG(dots.shaderIntegerDotProduct)},
    {"f16_dots",          NULL,        FLAG(mixed_dots.f16_into_f32)},
    {"atomic_i64",        NULL,        FLAG(atomic64.shaderBufferInt64Atomics)},
    {"atomic_*f16*",      NULL,        FLAG(narrow.shaderFloat16)},
    {"atomic_add_f16",    NULL,        FLAG(atomic2.shaderBufferFloat16AtomicAdd)},
    {"atomic_add_f32",    NULL,        FLAG(atomic.shaderBufferFloat32AtomicAdd)},
    {"atomic_add_f64",    NULL,        FLAG(atomic.shaderBufferFloat64AtomicAdd)},
    {"atomic_minmax_f32", NULL,        FLAG(atomic2.shaderBufferFloat32AtomicMinMax)},
    {"atomic_minmax_f64", NULL,        FLAG(atomic2.shaderBufferFloat64AtomicMinMax)},
    {"atomic_f16x2",      NULL,        FLAG(atomic_pair.shaderFloat16VectorAtomics)},
    {"shared_layout",     NULL,        FLAG(layout.workgroupMemoryExplicitLayout)},
    {"shared_layout",     "storage8",  FLAG(layout.workgroupMemoryExplicitLayout8BitAccess)},
    {"shared_layout",     "storage16", FLAG(layout.workgroupMemoryExplicitLayout16BitAccess)},
    {"long_vectors",      NULL,        FLAG(vectors.longVector)},
    {"indexing64",        NULL,        FLAG(indexing.shader64BitIndexing)},
    {"subgroup*",         NULL,        FLAG(sizing.subgroupSizeControl)},
    {"subgroup*",         NULL,        FLAG(sizing.computeFullSubgroups)},
    {"matrix*",           NULL,        FLAG(matrix.cooperativeMatrix)},
    {"matrix_f16*",       NULL,        FLAG(narrow.shaderFloat16)},
    {"matrix_bf16*",      NULL,        FLAG(bf16.shaderBFloat16Type)},
    {"matrix_bf16*",      NULL,        FLAG(bf16.shaderBFloat16CooperativeMatrix)},
    {"matrix_f8*",        NULL,        FLAG(f8.shaderFloat8)},
    {"matrix_f8*",        NULL,        FLAG(f8.shaderFloat8CooperativeMatrix)},
    {"matrix2",           NULL,        FLAG(matrix2.cooperativeMatrixWorkgroupScope)},
    {"matrix2",           NULL,        FLAG(matrix2.cooperativeMatrixFlexibleDimensions)},
    {"matrix2",           NULL,        FLAG(matrix2.cooperativeMatrixConversions)},
    {"matrix2",           NULL,        FLAG(matrix2.cooperativeMatrixPerElementOperations)},
    {"matrix2",           NULL,        FLAG(matrix2.cooperativeMatrixTensorAddressing)},
};
#undef FLAG

/* The extensions that words need besides those of their flags. */
static const struct bare_need {
    const char *pattern;
    struct extension extension;
} bare_needs[] = {
    {"float_controls", {VK_KHR_SHADER_FLOAT_CONTROLS_EXTENSION_NAME, 2}},
    {"non_semantic",   {VK_KHR_SHADER_NON_SEMANTIC_INFO_EXTENSION_NAME, 3}},
    {"atomic_*_f*",    {VK_EXT_SHADER_ATOMIC_FLOAT_EXTENSION_NAME, 0}},
};

/* Each comes after those that it depends on. */
static const char *const plain_words[] = {
    "storage8", "storage16", "i64", "f64", "float_controls", "float_controls2", "f16", "f8",
    "atomic_i64", "atomic_add_f16", "atomic_add_f32", "atomic_add_f64", "atomic_minmax_f32",
    "atomic_minmax_f64", "atomic_f16x2", "shared_layout", "long_vectors", "indexing64",
    "non_semantic", "byte_dots", "f16_dots",
};

/* clang-format on */

enum { WORD_BYTES = 64 };

struct survey {
    struct vulkan *vulkan;
    int minor;
    uint32_t extension_count;
    VkExtensionProperties *extensions;
    struct abilities has;
    struct vendor vendor;
    const char *changes; /* to the usual features, as patterns: "-this+that" */
};

/* ---- Words ---- */

/* Moves past the next word of a name, and the sign before it. */
static bool next_word(const char **text, char word[WORD_BYTES]) {
    if (!**text) return false;
    *text += **text == '+' || **text == '-';
    int length = (int)strcspn(*text, "+-");
    snprintf(word, WORD_BYTES, "%.*s", length, *text);
    *text += length;
    return true;
}

static bool matches(const char *word, const char *pattern) { return !fnmatch(pattern, word, 0); }

static bool has_word(const char *name, const char *pattern) {
    for (char word[WORD_BYTES]; next_word(&name, word);)
        if (matches(word, pattern)) return true;
    return false;
}

static bool is_changed(const struct survey *survey, char sign, const char *word) {
    char pattern[WORD_BYTES];
    for (const char *at = survey->changes, *start = at; next_word(&at, pattern); start = at)
        if (*start == sign && matches(word, pattern)) return true;
    return false;
}

/* ---- What a card has ---- */

static bool is_lavapipe(const struct survey *survey) {
    return survey->has.driver.driverID == VK_DRIVER_ID_MESA_LLVMPIPE;
}

static bool is_wide_lavapipe(const struct survey *survey) {
    return is_lavapipe(survey) && survey->has.subgroups.subgroupSize > 8;
}

static bool is_core(const struct survey *survey, struct extension extension) {
    return extension.minor && extension.minor <= survey->minor;
}

static bool has_extension(const struct survey *survey, struct extension extension) {
    for (uint32_t i = 0; i < survey->extension_count; i++)
        if (strcmp(survey->extensions[i].extensionName, extension.name) == 0) return true;
    return is_core(survey, extension);
}

static void link_part(struct abilities *abilities, const struct part *part, void **chain) {
    VkBaseOutStructure start = {part->tag, *chain};
    *chain = memcpy((char *)abilities + part->offset, &start, sizeof start);
}

/* What a driver can tell replaces the table's figures. */
static void ask_driver(const struct abilities *has, struct vendor *vendor) {
    if (has->nvidia.shaderSMCount)
        *vendor = (struct vendor){.word = "nvidia",
                                  .cores = (int)has->nvidia.shaderSMCount,
                                  .thread_registers = 255,
                                  .group_registers = 65536};
    if (has->amd.shaderEngineCount) {
        vendor->cores = (int)(has->amd.shaderEngineCount * has->amd.shaderArraysPerEngineCount *
                              has->amd.computeUnitsPerShaderArray);
        vendor->thread_registers = (int)has->amd.maxVgprAllocation;
    }
}

static tilec_status take_survey(struct survey *survey) {
    const struct instance *instance = survey->vulkan->instance;
    VkPhysicalDevice card = survey->vulkan->card->handle;
    uint32_t *count = &survey->extension_count;
    TRY(vulkan_status("vkEnumerateDeviceExtensionProperties",
                      instance->vkEnumerateDeviceExtensionProperties(card, NULL, count, NULL)));
    survey->extensions = calloc(*count + 1, sizeof *survey->extensions);
    if (!survey->extensions) return vulkan_out_of_memory();
    TRY(vulkan_status(
        "vkEnumerateDeviceExtensionProperties",
        instance->vkEnumerateDeviceExtensionProperties(card, NULL, count, survey->extensions)));

    VkPhysicalDeviceProperties2 properties = {.sType =
                                                  VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_PROPERTIES_2};
    survey->has.core.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_FEATURES_2;
    for (int i = 0; i < COUNT_OF(feature_parts); i++)
        if (has_extension(survey, feature_parts[i].extension))
            link_part(&survey->has, &feature_parts[i], &survey->has.core.pNext);
    for (int i = 0; i < COUNT_OF(property_parts); i++)
        if (has_extension(survey, property_parts[i].extension))
            link_part(&survey->has, &property_parts[i], &properties.pNext);
    instance->vkGetPhysicalDeviceFeatures2(card, &survey->has.core);
    instance->vkGetPhysicalDeviceProperties2(card, &properties);
    survey->vendor = *vulkan_find_vendor(properties.properties.deviceName);
    ask_driver(&survey->has, &survey->vendor);
    return TILEC_OK;
}

static VkBool32 *flag_in(struct abilities *abilities, const struct need *need) {
    return (VkBool32 *)((char *)abilities + need->offset);
}

/* Leaves only the features and extensions that the caller's own device has. */
static void keep_enabled(struct survey *survey, const VkDeviceCreateInfo *info) {
    for (const struct need *need = needs; need < needs + COUNT_OF(needs); need++) {
        VkStructureType tag = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_FEATURES_2;
        size_t offset = need->offset;
        for (int i = 0; i < COUNT_OF(feature_parts); i++) {
            if (need->offset - feature_parts[i].offset >= feature_parts[i].bytes) continue;
            tag = feature_parts[i].tag;
            offset -= feature_parts[i].offset;
        }
        bool is_feature = offset != need->offset || offset < sizeof survey->has.core;
        if (is_feature && !vulkan_is_enabled(info, tag, offset, strrchr(need->name, '.') + 1))
            *flag_in(&survey->has, need) = false;
    }
    for (uint32_t i = 0; i < survey->extension_count; i++) {
        char *name = survey->extensions[i].extensionName;
        if (!vulkan_has_enabled_extension(info, name)) *name = '\0';
    }
}

/* What the card lacks for the word to follow the name, or NULL. */
static const char *lack(struct survey *survey, const char *name, const char *word) {
    for (const struct need *need = needs; need < needs + COUNT_OF(needs); need++)
        if (matches(word, need->pattern) && (!need->beside || has_word(name, need->beside)) &&
            !*flag_in(&survey->has, need))
            return strrchr(need->name, '.') + 1;
    for (int i = 0; i < COUNT_OF(bare_needs); i++)
        if (matches(word, bare_needs[i].pattern) && !has_extension(survey, bare_needs[i].extension))
            return bare_needs[i].extension.name;

    /* Every type is rounded in the same way, but only f16 asks to keep its subnormals. */
    if (matches(word, "f16") && survey->has.controls.denormBehaviorIndependence ==
                                    VK_SHADER_FLOAT_CONTROLS_INDEPENDENCE_NONE)
        return "independent float controls";

    /* Lavapipe lists its matrices for wider subgroups too, but then crashes on any product. */
    if (is_wide_lavapipe(survey) && matches(word, "matrix*")) return "a compiler for it";
    return matches(word, "long_vectors") && survey->minor < 2 ? "Vulkan 1.2" : NULL;
}

static bool has_subgroups_of(const struct survey *survey, uint32_t size) {
    const VkSubgroupFeatureFlags operations =
        VK_SUBGROUP_FEATURE_BASIC_BIT | VK_SUBGROUP_FEATURE_SHUFFLE_BIT;
    const struct abilities *has = &survey->has;
    if (!(has->subgroups.supportedStages & VK_SHADER_STAGE_COMPUTE_BIT) ||
        (has->subgroups.supportedOperations & operations) != operations)
        return false;
    uint32_t least = has->sizes.minSubgroupSize, most = has->sizes.maxSubgroupSize;
    if (survey->vulkan->asks_subgroup_size) return least <= size && size <= most;
    return size == most && (least == most || survey->vendor.widest_subgroups);
}

static uint32_t best_subgroup(const struct survey *survey) {
    if (survey->vendor.narrow_subgroups) return survey->has.sizes.minSubgroupSize;
    return has_subgroups_of(survey, 32) ? 32 : survey->has.subgroups.subgroupSize;
}

/* ---- The target ---- */

/* Adds a word if the card can keep its promise, and the target has what it depends on. */
PRINTF_LIKE(3, 4)
static void offer(struct survey *survey, struct target *target, const char *format, ...) {
    char word[WORD_BYTES], name[sizeof target->name + WORD_BYTES];
    va_list args;
    va_start(args, format);
    vsnprintf(word, sizeof word, format, args);
    va_end(args);
    if (is_changed(survey, '-', word)) return;

    struct target wider;
    snprintf(name, sizeof name, "%s+%s", target->name, word);
    if (!has_word(target->name, word) && !lack(survey, target->name, word) &&
        target_find(name, &wider) == TILEC_OK)
        *target = wider;
}

static void offer_matrices(struct survey *survey, struct target *target) {
    VkShaderStageFlags stages = survey->has.matrix_stages.cooperativeMatrixSupportedStages;
    if (!(stages & VK_SHADER_STAGE_COMPUTE_BIT)) return;
    struct shape shapes[64];
    int count = vulkan_list_shapes(survey->vulkan, shapes, COUNT_OF(shapes));
    for (const struct shape *shape = shapes; shape < shapes + count; shape++)
        offer(survey, target, "matrix_%s_%ux%ux%u", tilec_type_name(shape->input), shape->m,
              shape->n, shape->k);

    /* Only on request: it has been slower than the matrices of a subgroup. */
    if (is_changed(survey, '+', "matrix2") && !lack(survey, target->name, "matrix2") &&
        vulkan_has_group_shapes(survey->vulkan, target))
        offer(survey, target, "matrix2");
}

static int clamp(uint64_t limit, int most) { return limit < (uint64_t)most ? (int)limit : most; }

static int most_threads(const struct survey *survey, int subgroup) {
    const VkPhysicalDeviceLimits *limits = &survey->vulkan->card->properties.limits;
    int threads = clamp(limits->maxComputeWorkGroupInvocations, 1024);
    threads = clamp(limits->maxComputeWorkGroupSize[0], threads);
    if (subgroup > 1 && survey->vulkan->asks_subgroup_size)
        threads =
            clamp((uint64_t)survey->has.sizes.maxComputeWorkgroupSubgroups * subgroup, threads);
    return 1 << log2_of((uint64_t)max_int(threads, 1));
}

/* Where no size is asked for, the driver's compiler narrows the subgroups until the code fits. */
static int thread_registers(const struct survey *survey, int subgroup) {
    int least = (int)survey->has.sizes.minSubgroupSize, registers = survey->vendor.thread_registers;
    return survey->vendor.narrow_subgroups && subgroup > 1 ? registers * least / subgroup
                                                           : registers;
}

/* A zero is no valid word, and so leaves the architecture's own figure. */
static void offer_budgets(struct survey *survey, struct target *target) {
    if (survey->vendor.word) offer(survey, target, "%s", survey->vendor.word);
    offer(survey, target, "cores%d", survey->vendor.cores);
    offer(survey, target, "registers%d", thread_registers(survey, target->subgroup));
    offer(survey, target, "group_registers%d", survey->vendor.group_registers);
}

static tilec_status find_own_target(struct survey *survey, struct target *target) {
    char version[32];
    snprintf(version, sizeof version, "vulkan1.%d", survey->minor);
    const char *lacking = lack(survey, "", version);
    if (lacking)
        return error_set(TILEC_NO_DEVICE, "%s %s %s, which tilec needs",
                         survey->vulkan->base.description,
                         survey->vulkan->adopted ? "was created without" : "lacks", lacking);
    TRY(target_find(version, target));

    uint32_t subgroup = best_subgroup(survey);
    if (has_subgroups_of(survey, subgroup)) offer(survey, target, "subgroup%u", subgroup);
    const VkPhysicalDeviceLimits *limits = &survey->vulkan->card->properties.limits;
    offer(survey, target, "threads%d", most_threads(survey, target->subgroup));
    offer(survey, target, "shared%d", clamp(limits->maxComputeSharedMemorySize, 1 << 20));
    offer(survey, target, "push%d", clamp(limits->maxPushConstantsSize, MAX_PUSH_BYTES));
    offer_budgets(survey, target);
    for (int i = 0; i < COUNT_OF(plain_words); i++) offer(survey, target, "%s", plain_words[i]);
    offer_matrices(survey, target);
    return TILEC_OK;
}

static tilec_status cannot_run(const struct vulkan *vulkan, const char *word, const char *own) {
    return error_set(TILEC_INVALID_ARGUMENT, "%s has no '%s'; the most that it has is %s",
                     vulkan->base.description, word, own);
}

static bool is_limit(const char *word) {
    return matches(word, "threads*") || matches(word, "shared[0-9]*") || matches(word, "push*") ||
           matches(word, "cores*") || matches(word, "*registers*");
}

/* The limits in an architecture's name are not checked: fit_limits lowers them. */
static tilec_status choose_target(struct survey *survey, const char *arch) {
    struct vulkan *vulkan = survey->vulkan;
    struct target own = {0}, *target = &vulkan->base.target;
    char word[WORD_BYTES];
    survey->changes = "+*";
    TRY(find_own_target(survey, &own));
    if (!arch || *arch == '-' || *arch == '+') {
        survey->changes = arch = arch ? arch : "";
        while (next_word(&arch, word))
            if (!has_word(own.name, word) && !matches("probe", word) &&
                !matches("operand_maps", word) && !matches(word, "maps_*"))
                return cannot_run(vulkan, word, own.name);
        vulkan->probes = !is_changed(survey, '-', "probe");
        vulkan->maps_operands = !is_changed(survey, '-', "operand_maps");
        TRY(find_own_target(survey, target));
        for (arch = survey->changes; !vulkan->probes && next_word(&arch, word);)
            if (matches(word, "maps_*")) offer(survey, target, "%s", word);
        return TILEC_OK;
    }

    TRY(target_find(arch, target));
    while (next_word(&arch, word)) {
        bool fine = matches(word, "vulkan*") ? target->vulkan.minor <= survey->minor
                    : matches(word, "subgroup*")
                        ? own.subgroup > 1 && has_subgroups_of(survey, (uint32_t)target->subgroup)
                        : has_word(own.name, word) || is_limit(word);
        if (!fine) return cannot_run(vulkan, word, own.name);
    }
    return TILEC_OK;
}

static void fit_limits(const struct survey *survey) {
    struct vulkan *vulkan = survey->vulkan;
    struct target *target = &vulkan->base.target;
    const struct abilities *has = &survey->has;
    const VkPhysicalDeviceLimits *limits = &vulkan->card->properties.limits;
    target->max_threads = min_int(target->max_threads, most_threads(survey, target->subgroup));
    target->shared_bytes = clamp(limits->maxComputeSharedMemorySize, target->shared_bytes);
    target->vulkan.push_bytes = clamp(limits->maxPushConstantsSize, target->vulkan.push_bytes) & ~7;
    target->max_programs = clamp(limits->maxComputeWorkGroupCount[0], INT32_MAX);

    uint64_t allocation = has->allocations.maxMemoryAllocationSize;
    uint64_t buffer = has->buffers.maxBufferSize;
    vulkan->heap.max_bytes = buffer && buffer < allocation ? buffer : allocation;

    if (is_lavapipe(survey)) target->vulkan.features |= VULKAN_EAGER_LOADS;
    if (is_wide_lavapipe(survey)) target->vulkan.features |= VULKAN_ROUNDS_TIES_AWAY;
    if (is_wide_lavapipe(survey) && target_has(target, HAS_I64))
        target->vulkan.features |= VULKAN_NO_WORD_PAIRS;
    if (card_is_software(vulkan->card)) {
        target->native_units = false;
        target->features |= HAS_SLOW_COMPILER;
    }
}

/* For what the target's name leaves out. */
static void fit_budgets(const struct survey *survey) {
    struct target *target = &survey->vulkan->base.target;
    const struct vendor *vendor = &survey->vendor;
    int cores = card_is_software(survey->vulkan->card) ? cpu_count_cores() : vendor->cores;
    if (cores && !has_word(target->name, "cores*")) target->cores = cores;
    if (vendor->thread_registers && !has_word(target->name, "registers*"))
        target->thread_registers = thread_registers(survey, target->subgroup);
    if (vendor->group_registers && !has_word(target->name, "group_registers*"))
        target->group_registers = vendor->group_registers;
}

/* ---- The device ---- */

struct order {
    struct abilities abilities;
    uint32_t extension_count;
    const char *extensions[COUNT_OF(feature_parts) + COUNT_OF(bare_needs) + 1];
};

static void order_extension(const struct survey *survey, struct order *order,
                            struct extension extension) {
    for (uint32_t i = 0; i < order->extension_count; i++)
        if (strcmp(order->extensions[i], extension.name) == 0) return;
    if (!is_core(survey, extension)) order->extensions[order->extension_count++] = extension.name;
}

static void order_features(const struct survey *survey, struct order *order) {
    static const struct abilities none;
    const char *name = survey->vulkan->base.target.name;
    struct abilities *wanted = &order->abilities;
    wanted->core.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_FEATURES_2;
    for (const struct need *need = needs; need < needs + COUNT_OF(needs); need++)
        if (has_word(name, need->pattern) && (!need->beside || has_word(name, need->beside)))
            *flag_in(wanted, need) = true;
    for (const struct part *part = feature_parts; part < feature_parts + COUNT_OF(feature_parts);
         part++) {
        if (memcmp((const char *)wanted + part->offset, &none, part->bytes) == 0) continue;
        link_part(wanted, part, &wanted->core.pNext);
        order_extension(survey, order, part->extension);
    }
    for (int i = 0; i < COUNT_OF(bare_needs); i++)
        if (has_word(name, bare_needs[i].pattern))
            order_extension(survey, order, bare_needs[i].extension);

    /* A driver that falls short of the standard must be told that this is known. */
    struct extension subset = {VK_KHR_PORTABILITY_SUBSET_EXTENSION_NAME, 0};
    if (has_extension(survey, subset)) order_extension(survey, order, subset);
}

static tilec_status choose_family(struct vulkan *vulkan, const tilec_vulkan_device *theirs) {
    VkQueueFamilyProperties families[32];
    uint32_t count = COUNT_OF(families);
    vulkan->instance->vkGetPhysicalDeviceQueueFamilyProperties(vulkan->card->handle, &count,
                                                               families);
    for (uint32_t i = 0; i < count; i++) {
        if (!(families[i].queueFlags & VK_QUEUE_COMPUTE_BIT)) continue;
        if (theirs && (i != theirs->queue_family || !vulkan_has_queue(theirs))) continue;
        vulkan->queue.family = i;
        vulkan->queue.index = theirs ? theirs->queue_index : 0;
        vulkan->queue.timestamp_bits = families[i].timestampValidBits;
        return TILEC_OK;
    }
    return error_set(TILEC_NO_DEVICE, "%s has no %squeue for compute work",
                     vulkan->base.description, theirs ? "such " : "");
}

static tilec_status create_device(struct survey *survey, const tilec_vulkan_device *theirs,
                                  const char *arch) {
    struct vulkan *vulkan = survey->vulkan;
    TRY(take_survey(survey));
    if (theirs) keep_enabled(survey, theirs->create_info);
    vulkan->asks_subgroup_size =
        survey->has.sizes.requiredSubgroupSizeStages & VK_SHADER_STAGE_COMPUTE_BIT;
    TRY(choose_target(survey, arch));
    TRY(choose_family(vulkan, theirs));
    fit_limits(survey);
    fit_budgets(survey);
    if (theirs) {
        vulkan->handle = theirs->device;
        return TILEC_OK;
    }

    struct order order = {0};
    order_features(survey, &order);
    VkDeviceQueueCreateInfo queue = {VK_STRUCTURE_TYPE_DEVICE_QUEUE_CREATE_INFO,
                                     .queueFamilyIndex = vulkan->queue.family, .queueCount = 1,
                                     .pQueuePriorities = &(float){1}};
    VkDeviceCreateInfo info = {VK_STRUCTURE_TYPE_DEVICE_CREATE_INFO,
                               &order.abilities.core,
                               .queueCreateInfoCount = 1,
                               .pQueueCreateInfos = &queue,
                               .enabledExtensionCount = order.extension_count,
                               .ppEnabledExtensionNames = order.extensions};
    VkResult result =
        vulkan->instance->vkCreateDevice(vulkan->card->handle, &info, NULL, &vulkan->handle);
    return explain_fork(vulkan_created("vkCreateDevice", result, &vulkan->handle),
                        vulkan->instance->starter);
}

tilec_status vulkan_create_device(struct vulkan *vulkan, const tilec_vulkan_device *theirs,
                                  const char *arch) {
    int minor = card_minor(vulkan->card);
    if (minor < 1)
        return error_set(TILEC_NO_DEVICE, "%s has Vulkan 1.0, but tilec needs 1.1",
                         vulkan->base.description);
    struct survey survey = {vulkan, min_int(minor, NEWEST_MINOR), .changes = ""};
    tilec_status status = create_device(&survey, theirs, arch);
    free(survey.extensions);
    return status;
}
