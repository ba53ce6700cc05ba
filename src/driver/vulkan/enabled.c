/* What a device of the caller's has, read from the VkDeviceCreateInfo that it was made with. */
#include "driver/vulkan/vulkan.h"

#include <string.h>

/* Each version of Vulkan also gathers its features in one struct, under the same names. */
#define IN_VERSION(tag, type, member)                                                              \
    { tag, offsetof(type, member), #member }
#define IN_1_1(member)                                                                             \
    IN_VERSION(VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_1_FEATURES,                              \
               VkPhysicalDeviceVulkan11Features, member)
#define IN_1_2(member)                                                                             \
    IN_VERSION(VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_2_FEATURES,                              \
               VkPhysicalDeviceVulkan12Features, member)
#define IN_1_3(member)                                                                             \
    IN_VERSION(VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_3_FEATURES,                              \
               VkPhysicalDeviceVulkan13Features, member)
#define IN_1_4(member)                                                                             \
    IN_VERSION(VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_4_FEATURES,                              \
               VkPhysicalDeviceVulkan14Features, member)

static const struct gathered {
    VkStructureType tag;
    size_t offset;
    const char *name;
} gathered[] = {
    IN_1_1(storageBuffer16BitAccess),
    IN_1_2(bufferDeviceAddress),
    IN_1_2(vulkanMemoryModel),
    IN_1_2(timelineSemaphore),
    IN_1_2(storageBuffer8BitAccess),
    IN_1_2(shaderInt8),
    IN_1_2(shaderFloat16),
    IN_1_2(shaderBufferInt64Atomics),
    IN_1_3(subgroupSizeControl),
    IN_1_3(computeFullSubgroups),
    IN_1_3(shaderIntegerDotProduct),
    IN_1_4(shaderFloatControls2),
};

static bool is_set(const void *features, size_t offset) {
    return *(const VkBool32 *)((const char *)features + offset);
}

static bool is_chained(const VkDeviceCreateInfo *info, VkStructureType tag, size_t offset) {
    for (const VkBaseOutStructure *part = info->pNext; part; part = part->pNext)
        if (part->sType == tag) return is_set(part, offset);
    return false;
}

bool vulkan_is_enabled(const VkDeviceCreateInfo *info, VkStructureType tag, size_t offset,
                       const char *name) {
    if (tag == VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_FEATURES_2 && info->pEnabledFeatures)
        return is_set(info->pEnabledFeatures,
                      offset - offsetof(VkPhysicalDeviceFeatures2, features));
    for (const struct gathered *at = gathered; at < gathered + COUNT_OF(gathered); at++)
        if (strcmp(at->name, name) == 0 && is_chained(info, at->tag, at->offset)) return true;
    return is_chained(info, tag, offset);
}

bool vulkan_has_enabled_extension(const VkDeviceCreateInfo *info, const char *name) {
    for (uint32_t i = 0; i < info->enabledExtensionCount; i++)
        if (strcmp(info->ppEnabledExtensionNames[i], name) == 0) return true;
    return false;
}

bool vulkan_has_queue(const tilec_vulkan_device *theirs) {
    const VkDeviceCreateInfo *info = theirs->create_info;
    for (uint32_t i = 0; i < info->queueCreateInfoCount; i++) {
        const VkDeviceQueueCreateInfo *queues = &info->pQueueCreateInfos[i];
        if (queues->queueFamilyIndex == theirs->queue_family && !queues->flags)
            return theirs->queue_index < queues->queueCount;
    }
    return false;
}
