/* A Vulkan loader that stands before the real one, $MOCK_LOADER. It notes what it is asked to do,
 * and can make the card seem another, or slow, or make a call fail. Work is really done.
 *
 * What the card seems to be is set in the environment, since a process asks only once:
 *   MOCK_CARDS    a digit for each card, its VkPhysicalDeviceType; all are really the same
 *   MOCK_MINOR    its version
 *   MOCK_PUSH     its bytes of push constants
 *   MOCK_BARE     it has no buffer device addresses
 *   MOCK_PORTABLE it falls short of the standard, and is only for those who say that they know */
#define VK_ENABLE_BETA_EXTENSIONS
#define VK_NO_PROTOTYPES
#include <vulkan/vulkan.h>

#include <dlfcn.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* Set by the tests. */
atomic_int mock_calls_left = -1; /* before one fails */
VkResult mock_failure;
uint64_t mock_largest_allocation = UINT64_MAX;
int mock_group_microseconds;
int mock_scrambles; /* unless it is 0, spoils this pair of the bytes that come back to the host */
int mock_repeats_copies;
int mock_counts_past_all;                    /* as the timeline of a lost device may */
VkDriverId mock_driver;                      /* unless it is 0 */
char mock_name[64];                          /* of the card, unless it is empty */
int mock_least_subgroup, mock_most_subgroup; /* likewise */
int mock_takes_no_size;                      /* of subgroup */
int mock_ties_rounding, mock_ties_denorms;

/* Read by them. */
uint32_t mock_binding_range;
void *mock_module; /* the last one */
size_t mock_module_bytes;
char mock_trace[1 << 20];
int mock_trace_length;

enum { WATCHDOG_MICROSECONDS = 640000, CACHE_BYTES = 100 };

static PFN_vkGetInstanceProcAddr find_real;
static VkInstance instance;
static bool knows_portability;
static int64_t open_microseconds;
static uint16_t *mapped;

#define REAL(name) ((PFN_##name)find_real(instance, #name))

static int setting(const char *name, int otherwise) {
    const char *text = getenv(name);
    return text ? (int)strtol(text, NULL, 10) : otherwise;
}

__attribute__((format(printf, 1, 2))) static void note(const char *format, ...) {
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    va_list args;
    va_start(args, format);
    pthread_mutex_lock(&lock);
    if (mock_trace_length < (int)sizeof mock_trace - 100)
        mock_trace_length += vsnprintf(mock_trace + mock_trace_length, 100, format, args);
    pthread_mutex_unlock(&lock);
    va_end(args);
}

static bool fails(void) { return mock_calls_left >= 0 && mock_calls_left-- == 0; }

/* ---- The card ---- */

static VkResult my_vkCreateInstance(const VkInstanceCreateInfo *info,
                                    const VkAllocationCallbacks *allocator, VkInstance *made) {
    VkApplicationInfo application = *info->pApplicationInfo;
    VkInstanceCreateInfo copy = *info;
    application.apiVersion = VK_MAKE_API_VERSION(0, 1, setting("MOCK_MINOR", 4), 0);
    copy.pApplicationInfo = &application;
    knows_portability = info->flags & VK_INSTANCE_CREATE_ENUMERATE_PORTABILITY_BIT_KHR;
    instance = NULL;
    VkResult result = REAL(vkCreateInstance)(&copy, allocator, made);
    instance = *made;
    return result;
}

static VkResult my_vkEnumeratePhysicalDevices(VkInstance own, uint32_t *count,
                                              VkPhysicalDevice *cards) {
    VkResult result = REAL(vkEnumeratePhysicalDevices)(own, count, cards);
    const char *types = getenv("MOCK_CARDS");
    if (types) *count = (uint32_t)strlen(types);
    if (getenv("MOCK_PORTABLE") && !knows_portability) *count = 0;
    for (uint32_t i = 1; i < *count; i++) cards[i] = cards[0];
    return result;
}

static void my_vkGetPhysicalDeviceProperties(VkPhysicalDevice card,
                                             VkPhysicalDeviceProperties *properties) {
    static int asked;
    REAL(vkGetPhysicalDeviceProperties)(card, properties);
    const char *types = getenv("MOCK_CARDS");
    if (types) {
        properties->deviceType = types[asked] - '0';
        snprintf(properties->deviceName, sizeof properties->deviceName, "card %d", asked++);
    }
    if (getenv("MOCK_MINOR"))
        properties->apiVersion = VK_MAKE_API_VERSION(0, 1, setting("MOCK_MINOR", 0), 0);
    VkPhysicalDeviceLimits *limits = &properties->limits;
    limits->maxPushConstantsSize = setting("MOCK_PUSH", (int)limits->maxPushConstantsSize);
    mock_binding_range = limits->maxStorageBufferRange;
}

static void play_sizes(VkPhysicalDeviceSubgroupSizeControlProperties *sizes) {
    if (mock_least_subgroup) sizes->minSubgroupSize = (uint32_t)mock_least_subgroup;
    if (mock_most_subgroup) sizes->maxSubgroupSize = (uint32_t)mock_most_subgroup;
    if (mock_takes_no_size) sizes->requiredSubgroupSizeStages = 0;
}

static void play_controls(VkPhysicalDeviceFloatControlsProperties *controls) {
    VkShaderFloatControlsIndependence none = VK_SHADER_FLOAT_CONTROLS_INDEPENDENCE_NONE;
    if (*mock_name) { /* lavapipe keeps no subnormals of f16, but GPUs do */
        controls->shaderDenormPreserveFloat16 = true;
        controls->denormBehaviorIndependence = VK_SHADER_FLOAT_CONTROLS_INDEPENDENCE_ALL;
    }
    if (mock_ties_rounding) controls->roundingModeIndependence = none;
    if (mock_ties_denorms) controls->denormBehaviorIndependence = none;
}

static void my_vkGetPhysicalDeviceProperties2(VkPhysicalDevice card,
                                              VkPhysicalDeviceProperties2 *properties) {
    REAL(vkGetPhysicalDeviceProperties2)(card, properties);
    if (*mock_name) memcpy(properties->properties.deviceName, mock_name, sizeof mock_name);
    for (VkBaseOutStructure *part = properties->pNext; part; part = part->pNext) {
        if (part->sType == VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_DRIVER_PROPERTIES && mock_driver)
            ((VkPhysicalDeviceDriverProperties *)part)->driverID = mock_driver;
        if (part->sType == VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SUBGROUP_SIZE_CONTROL_PROPERTIES)
            play_sizes((void *)part);
        if (part->sType == VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_FLOAT_CONTROLS_PROPERTIES)
            play_controls((void *)part);
    }
}

static void my_vkGetPhysicalDeviceFeatures2(VkPhysicalDevice card,
                                            VkPhysicalDeviceFeatures2 *features) {
    REAL(vkGetPhysicalDeviceFeatures2)(card, features);
    for (VkBaseOutStructure *part = features->pNext; part; part = part->pNext)
        if (part->sType == VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_BUFFER_DEVICE_ADDRESS_FEATURES)
            ((VkPhysicalDeviceBufferDeviceAddressFeatures *)part)->bufferDeviceAddress =
                !getenv("MOCK_BARE");
}

static VkResult my_vkEnumerateDeviceExtensionProperties(VkPhysicalDevice card, const char *layer,
                                                        uint32_t *count,
                                                        VkExtensionProperties *extensions) {
    if (fails()) return mock_failure;
    VkResult result = REAL(vkEnumerateDeviceExtensionProperties)(card, layer, count, extensions);
    if (!getenv("MOCK_PORTABLE")) return result;
    if (extensions)
        extensions[*count] = (VkExtensionProperties){VK_KHR_PORTABILITY_SUBSET_EXTENSION_NAME, 1};
    ++*count;
    return result;
}

static VkResult my_vkCreateDevice(VkPhysicalDevice card, const VkDeviceCreateInfo *info,
                                  const VkAllocationCallbacks *allocator, VkDevice *device) {
    if (fails()) return mock_failure;
    const char *names[64];
    VkDeviceCreateInfo copy = *info;
    copy.ppEnabledExtensionNames = names;
    copy.enabledExtensionCount = 0;
    for (uint32_t i = 0; i < info->enabledExtensionCount; i++) {
        const char *name = info->ppEnabledExtensionNames[i];
        note("extension %s\n", name);
        if (strcmp(name, VK_KHR_PORTABILITY_SUBSET_EXTENSION_NAME) != 0)
            names[copy.enabledExtensionCount++] = name;
    }
    if (getenv("MOCK_PORTABLE") && copy.enabledExtensionCount == info->enabledExtensionCount)
        return VK_ERROR_EXTENSION_NOT_PRESENT;
    return REAL(vkCreateDevice)(card, &copy, allocator, device);
}

/* ---- Objects ---- */

#define CREATOR(name, Info, Made, ...)                                                             \
    static VkResult my_##name(VkDevice device, const Info *info,                                   \
                              const VkAllocationCallbacks *allocator, Made(*made)) {               \
        if (fails()) return mock_failure;                                                          \
        note("create " #Made "\n");                                                                \
        __VA_ARGS__;                                                                               \
        return REAL(name)(device, info, allocator, made);                                          \
    }

static void keep_module(const VkShaderModuleCreateInfo *info) {
    note("module\n");
    free(mock_module);
    mock_module = malloc(info->codeSize);
    mock_module_bytes = mock_module ? info->codeSize : 0;
    if (mock_module) memcpy(mock_module, info->pCode, info->codeSize);
}

/* clang-format off */
CREATOR(vkCreateBuffer, VkBufferCreateInfo, VkBuffer, )
CREATOR(vkCreateCommandPool, VkCommandPoolCreateInfo, VkCommandPool, )
CREATOR(vkCreateQueryPool, VkQueryPoolCreateInfo, VkQueryPool, )
CREATOR(vkCreateSemaphore, VkSemaphoreCreateInfo, VkSemaphore, )
CREATOR(vkAllocateMemory, VkMemoryAllocateInfo, VkDeviceMemory,
        if (info->allocationSize > mock_largest_allocation) return VK_ERROR_OUT_OF_DEVICE_MEMORY)
CREATOR(vkCreatePipelineLayout, VkPipelineLayoutCreateInfo, VkPipelineLayout,
        if ((int)info->pPushConstantRanges->size > setting("MOCK_PUSH", 4096)) return VK_ERROR_UNKNOWN)
CREATOR(vkCreatePipelineCache, VkPipelineCacheCreateInfo, VkPipelineCache,
        note("cache %zu\n", info->initialDataSize))
CREATOR(vkCreateShaderModule, VkShaderModuleCreateInfo, VkShaderModule, keep_module(info))
/* clang-format on */

static VkResult my_vkCreateComputePipelines(VkDevice device, VkPipelineCache cache, uint32_t count,
                                            const VkComputePipelineCreateInfo *infos,
                                            const VkAllocationCallbacks *allocator,
                                            VkPipeline *made) {
    if (fails()) return mock_failure;
    return REAL(vkCreateComputePipelines)(device, cache, count, infos, allocator, made);
}

/* Lavapipe itself keeps nothing after the header. */
static VkResult my_vkGetPipelineCacheData(VkDevice device, VkPipelineCache cache, size_t *bytes,
                                          void *data) {
    if (fails()) return mock_failure;
    if (data) memset(data, 0, *bytes);
    VkResult result = REAL(vkGetPipelineCacheData)(device, cache, bytes, data);
    *bytes = CACHE_BYTES;
    return result;
}

static VkResult my_vkBindBufferMemory(VkDevice device, VkBuffer buffer, VkDeviceMemory memory,
                                      VkDeviceSize offset) {
    return fails() ? mock_failure : REAL(vkBindBufferMemory)(device, buffer, memory, offset);
}

static VkResult my_vkMapMemory(VkDevice device, VkDeviceMemory memory, VkDeviceSize offset,
                               VkDeviceSize size, VkMemoryMapFlags flags, void **data) {
    if (fails()) return mock_failure;
    VkResult result = REAL(vkMapMemory)(device, memory, offset, size, flags, data);
    mapped = *data;
    return result;
}

static void my_vkFreeMemory(VkDevice device, VkDeviceMemory memory,
                            const VkAllocationCallbacks *allocator) {
    if (memory) note("free\n");
    REAL(vkFreeMemory)(device, memory, allocator);
}

/* ---- Work ---- */

static VkResult my_vkBeginCommandBuffer(VkCommandBuffer commands,
                                        const VkCommandBufferBeginInfo *info) {
    return fails() ? mock_failure : REAL(vkBeginCommandBuffer)(commands, info);
}

static VkResult my_vkEndCommandBuffer(VkCommandBuffer commands) {
    return fails() ? mock_failure : REAL(vkEndCommandBuffer)(commands);
}

static void my_vkCmdDispatch(VkCommandBuffer commands, uint32_t x, uint32_t y, uint32_t z) {
    note("dispatch %u\n", x);
    open_microseconds += (int64_t)x * y * z * mock_group_microseconds;
    REAL(vkCmdDispatch)(commands, x, y, z);
}

static void my_vkCmdPipelineBarrier(VkCommandBuffer commands, VkPipelineStageFlags before,
                                    VkPipelineStageFlags after, VkDependencyFlags flags,
                                    uint32_t count, const VkMemoryBarrier *memory,
                                    uint32_t buffer_count, const VkBufferMemoryBarrier *buffers,
                                    uint32_t image_count, const VkImageMemoryBarrier *images) {
    note("barrier\n");
    PFN_vkCmdPipelineBarrier barrier = REAL(vkCmdPipelineBarrier);
    barrier(commands, before, after, flags, count, memory, buffer_count, buffers, image_count,
            images);
}

static void my_vkCmdCopyBuffer(VkCommandBuffer commands, VkBuffer from, VkBuffer to, uint32_t count,
                               const VkBufferCopy *regions) {
    for (int i = 0; i <= mock_repeats_copies; i++)
        REAL(vkCmdCopyBuffer)(commands, from, to, count, regions);
}

static VkResult my_vkQueueSubmit(VkQueue queue, uint32_t count, const VkSubmitInfo *infos,
                                 VkFence fence) {
    int64_t microseconds = open_microseconds;
    open_microseconds = 0;
    if (fails()) return mock_failure;
    if (microseconds > WATCHDOG_MICROSECONDS) return VK_ERROR_DEVICE_LOST;
    if (microseconds) usleep((useconds_t)microseconds);
    note("submit\n");
    return REAL(vkQueueSubmit)(queue, count, infos, fence);
}

static VkResult my_vkWaitSemaphores(VkDevice device, const VkSemaphoreWaitInfo *info,
                                    uint64_t timeout) {
    if (fails()) return mock_failure;
    note("wait\n");
    VkResult result = REAL(vkWaitSemaphores)(device, info, timeout);
    if (mock_scrambles) mapped[mock_scrambles] ^= 1;
    return result;
}

static VkResult my_vkGetSemaphoreCounterValue(VkDevice device, VkSemaphore semaphore,
                                              uint64_t *value) {
    if (fails()) return mock_failure;
    VkResult result = REAL(vkGetSemaphoreCounterValue)(device, semaphore, value);
    if (mock_counts_past_all) *value = UINT64_MAX;
    return result;
}

static VkResult my_vkGetQueryPoolResults(VkDevice device, VkQueryPool pool, uint32_t first,
                                         uint32_t count, size_t bytes, void *data,
                                         VkDeviceSize stride, VkQueryResultFlags flags) {
    if (fails()) return mock_failure;
    return REAL(vkGetQueryPoolResults)(device, pool, first, count, bytes, data, stride, flags);
}

/* ---- Finding functions ---- */

static PFN_vkVoidFunction my_vkGetDeviceProcAddr(VkDevice device, const char *name);

/* clang-format off */
#define MINE(name) {#name, (PFN_vkVoidFunction)(PFN_##name){my_##name}}
static PFN_vkVoidFunction replace(const char *name, PFN_vkVoidFunction function) {
    const struct {
        const char *name;
        PFN_vkVoidFunction function;
    } mine[] = {
        MINE(vkCreateInstance), MINE(vkEnumeratePhysicalDevices), MINE(vkGetDeviceProcAddr),
        MINE(vkGetPhysicalDeviceProperties), MINE(vkGetPhysicalDeviceFeatures2),
        MINE(vkEnumerateDeviceExtensionProperties), MINE(vkCreateDevice), MINE(vkCreateBuffer),
        MINE(vkCreateCommandPool), MINE(vkCreateQueryPool), MINE(vkCreateSemaphore),
        MINE(vkAllocateMemory), MINE(vkCreatePipelineLayout), MINE(vkCreatePipelineCache),
        MINE(vkCreateShaderModule), MINE(vkCreateComputePipelines), MINE(vkGetPipelineCacheData),
        MINE(vkBindBufferMemory), MINE(vkMapMemory), MINE(vkFreeMemory), MINE(vkBeginCommandBuffer),
        MINE(vkEndCommandBuffer), MINE(vkCmdDispatch), MINE(vkCmdPipelineBarrier),
        MINE(vkQueueSubmit), MINE(vkWaitSemaphores), MINE(vkGetQueryPoolResults),
        MINE(vkCmdCopyBuffer), MINE(vkGetSemaphoreCounterValue),
        MINE(vkGetPhysicalDeviceProperties2),
    };
    for (size_t i = 0; function && i < sizeof mine / sizeof *mine; i++)
        if (strcmp(name, mine[i].name) == 0) return mine[i].function;
    return function;
}
/* clang-format on */

/* Vulkan lets a driver give functions that are too new for the device, and not to be called. */
static PFN_vkVoidFunction my_vkGetDeviceProcAddr(VkDevice device, const char *name) {
    if (setting("MOCK_MINOR", 4) < 2 && strcmp(name, "vkWaitSemaphores") == 0) return abort;
    return replace(name, REAL(vkGetDeviceProcAddr)(device, name));
}

PFN_vkVoidFunction vkGetInstanceProcAddr(VkInstance own, const char *name);
PFN_vkVoidFunction vkGetInstanceProcAddr(VkInstance own, const char *name) {
    if (!find_real) {
        void *symbol = dlsym(dlopen(getenv("MOCK_LOADER"), RTLD_NOW), "vkGetInstanceProcAddr");
        memcpy(&find_real, &symbol, sizeof symbol);
    }
    return replace(name, find_real(own, name));
}
