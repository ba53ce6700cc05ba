/* A program with a Vulkan device, a queue and buffers of its own, which it lends to tilec. */
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <tilec_ops.h>
#include <vulkan/vulkan.h>

#define CHECK(condition)                                                                           \
    do {                                                                                           \
        if (condition) break;                                                                      \
        fprintf(stderr, "line %d: not %s\n%s\n", __LINE__, #condition, tilec_error());             \
        exit(EXIT_FAILURE);                                                                        \
    } while (0)
#define OK(call) CHECK((call) == 0)
#define FAILS(status, words, call) CHECK((call) == (status) && strstr(tilec_error(), words))

enum { MIB = 1 << 20, COUNT = 1024, BYTES = 4 * COUNT };

static VkInstance instance;
static VkPhysicalDevice card;
static VkDevice device;
static VkQueue queue;
static VkCommandPool commands;

struct own_buffer {
    VkBuffer buffer;
    VkDeviceMemory memory;
    float *mapped;
};

static struct own_buffer create_buffer(VkDeviceSize bytes) {
    struct own_buffer made;
    VkBufferCreateInfo info = {VK_STRUCTURE_TYPE_BUFFER_CREATE_INFO, .size = bytes,
                               .usage = VK_BUFFER_USAGE_TRANSFER_SRC_BIT |
                                        VK_BUFFER_USAGE_TRANSFER_DST_BIT |
                                        VK_BUFFER_USAGE_SHADER_DEVICE_ADDRESS_BIT};
    OK(vkCreateBuffer(device, &info, NULL, &made.buffer));
    VkMemoryRequirements needs;
    VkPhysicalDeviceMemoryProperties types;
    vkGetBufferMemoryRequirements(device, made.buffer, &needs);
    vkGetPhysicalDeviceMemoryProperties(card, &types);
    uint32_t type = 0;
    while (!(needs.memoryTypeBits >> type & 1) ||
           !(types.memoryTypes[type].propertyFlags & VK_MEMORY_PROPERTY_HOST_COHERENT_BIT))
        type++;
    VkMemoryAllocateFlagsInfo flags = {VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_FLAGS_INFO,
                                       .flags = VK_MEMORY_ALLOCATE_DEVICE_ADDRESS_BIT};
    VkMemoryAllocateInfo order = {VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_INFO, &flags, needs.size, type};
    OK(vkAllocateMemory(device, &order, NULL, &made.memory));
    OK(vkBindBufferMemory(device, made.buffer, made.memory, 0));
    OK(vkMapMemory(device, made.memory, 0, bytes, 0, (void **)&made.mapped));
    return made;
}

static void destroy_buffer(struct own_buffer own) {
    vkDestroyBuffer(device, own.buffer, NULL);
    vkFreeMemory(device, own.memory, NULL);
}

static VkCommandBuffer begin(void) {
    VkCommandBuffer made;
    VkCommandBufferAllocateInfo info = {VK_STRUCTURE_TYPE_COMMAND_BUFFER_ALLOCATE_INFO, NULL,
                                        commands, VK_COMMAND_BUFFER_LEVEL_PRIMARY, 1};
    OK(vkAllocateCommandBuffers(device, &info, &made));
    OK(vkBeginCommandBuffer(
        made, &(VkCommandBufferBeginInfo){.sType = VK_STRUCTURE_TYPE_COMMAND_BUFFER_BEGIN_INFO}));
    return made;
}

static void submit(VkCommandBuffer made) {
    OK(vkEndCommandBuffer(made));
    VkSubmitInfo info = {VK_STRUCTURE_TYPE_SUBMIT_INFO, .commandBufferCount = 1,
                         .pCommandBuffers = &made};
    OK(vkQueueSubmit(queue, 1, &info, NULL));
}

static tilec_tensor vector(tilec_buffer *buffer, int64_t count) {
    return (tilec_tensor){buffer, .type = TILEC_F32, .rank = 1, .extents = {count}, .strides = {1}};
}

/* A long job, a fill with 3, a doubling and a copy, with no barriers of ours and no waits. */
static void work_is_ordered_with_the_callers(const tilec_vulkan_device *own) {
    struct own_buffer large = create_buffer(32UL * MIB), x = create_buffer(BYTES);
    struct own_buffer result = create_buffer(BYTES);
    tilec_device *opened;
    tilec_stream *stream;
    tilec_buffer *borrowed;
    tilec_buffer_options options = {sizeof options, .borrowed = &(tilec_memory){x.buffer, 0}};
    OK(tilec_device_create(
        NULL, &(tilec_device_options){sizeof(tilec_device_options), .vulkan = own}, &opened));
    OK(tilec_stream_create(opened, NULL, &stream));
    FAILS(TILEC_INVALID_ARGUMENT, "of a VkBuffer",
          tilec_buffer_create(opened, MIB, &options, &borrowed));
    OK(tilec_buffer_create(opened, BYTES, &options, &borrowed));
    tilec_tensor tensor = vector(borrowed, COUNT);

    for (int round = 0; round < 3; round++) {
        VkCommandBuffer before = begin(), after = begin();
        vkCmdFillBuffer(before, large.buffer, 0, VK_WHOLE_SIZE, 0);
        vkCmdFillBuffer(before, x.buffer, 0, BYTES, 0x40400000);
        vkCmdCopyBuffer(after, x.buffer, result.buffer, 1, &(VkBufferCopy){0, 0, BYTES});
        memset(result.mapped, 0, BYTES);
        submit(before);
        OK(tilec_add(stream, &tensor, &tensor, &tensor, NULL, 0));
        submit(after);
        OK(vkQueueWaitIdle(queue));
        for (int i = 0; i < COUNT; i++) CHECK(result.mapped[i] == 6);
    }
    tilec_buffer_release(borrowed);
    tilec_stream_release(stream);
    tilec_device_release(opened);
    destroy_buffer(large), destroy_buffer(x), destroy_buffer(result);
}

/* Hands out the parts of one buffer in turn. */
struct bump {
    struct own_buffer own;
    uint64_t used;
    int live;
};

static tilec_status bump_allocate(void *user, uint64_t bytes, tilec_memory *memory) {
    struct bump *bump = user;
    if (bytes > MIB - bump->used) return TILEC_OUT_OF_MEMORY;
    *memory = (tilec_memory){bump->own.buffer, bump->used};
    bump->used += (bytes + 255) / 256 * 256;
    bump->live++;
    return TILEC_OK;
}

static void bump_release(void *user, uint64_t bytes, tilec_memory memory) {
    struct bump *bump = user;
    memset((char *)bump->own.mapped + memory.address, 0xee, bytes);
    bump->live--;
}

static void an_allocator_of_one_mebibyte(const tilec_vulkan_device *own) {
    struct bump bump = {.own = create_buffer(MIB)};
    tilec_device_options options = {sizeof options, .allocate = bump_allocate,
                                    .release = bump_release, .user = &bump, .vulkan = own};
    tilec_device *opened;
    tilec_stream *stream;
    tilec_tensor a, c;
    OK(tilec_device_create("vulkan", &options, &opened));
    OK(tilec_stream_create(opened, NULL, &stream));
    OK(tilec_tensor_create(opened, TILEC_F32, 2, (int64_t[]){64, 64}, &a));
    OK(tilec_tensor_create(opened, TILEC_F32, 2, (int64_t[]){64, 64}, &c));
    FAILS(TILEC_OUT_OF_MEMORY, "the allocator refused",
          tilec_matmul(stream, &a, &a, &c, (tilec_arg[]){tilec_integer_arg("SPLITS", 128)}, 1));

    float values[] = {1, 2, 3, 4};
    tilec_tensor x = vector(a.buffer, 4), y = vector(c.buffer, 4);
    OK(tilec_buffer_write(stream, x.buffer, 0, values, sizeof values));
    for (int i = 0; i < 3; i++) OK(tilec_add(stream, &x, &x, &y, NULL, 0));
    tilec_buffer_release(x.buffer);
    OK(tilec_buffer_read(stream, y.buffer, 0, values, sizeof values));
    CHECK(values[0] == 2 && values[1] == 4 && values[2] == 6 && values[3] == 8);
    tilec_buffer_release(y.buffer);
    tilec_stream_release(stream);
    tilec_device_release(opened);
    CHECK(bump.live == 0);
    destroy_buffer(bump.own);
}

static void only_what_is_enabled_is_used(tilec_vulkan_device own,
                                         VkPhysicalDeviceVulkan12Features *features) {
    tilec_device_options options = {sizeof options, .vulkan = &own};
    tilec_device *opened;
    tilec_device_info info = {.size = sizeof info};
    OK(tilec_device_create(NULL, &options, &opened));
    OK(tilec_device_describe(opened, &info));
    CHECK(strstr(info.target, "vulkan1.2+") && strstr(info.target, "+i64"));
    CHECK(!strstr(info.target, "f64") && !strstr(info.target, "matrix") &&
          !strstr(info.target, "non_semantic"));
    tilec_device_release(opened);

    FAILS(TILEC_INVALID_ARGUMENT, "has no 'f64'",
          tilec_device_create("vulkan:0:vulkan1.2+f64", &options, &opened));
    FAILS(TILEC_INVALID_ARGUMENT, "is vulkan[", tilec_device_create("cpu", &options, &opened));
    own.queue_index = 1;
    FAILS(TILEC_NO_DEVICE, "no such queue", tilec_device_create(NULL, &options, &opened));
    features->timelineSemaphore = false;
    FAILS(TILEC_NO_DEVICE, "was created without timelineSemaphore",
          tilec_device_create(NULL, &options, &opened));
    own.create_info = NULL;
    FAILS(TILEC_INVALID_ARGUMENT, "create_info", tilec_device_create(NULL, &options, &opened));
}

int main(void) {
    VkApplicationInfo application = {VK_STRUCTURE_TYPE_APPLICATION_INFO,
                                     .apiVersion = VK_API_VERSION_1_2};
    OK(vkCreateInstance(&(VkInstanceCreateInfo){VK_STRUCTURE_TYPE_INSTANCE_CREATE_INFO,
                                                .pApplicationInfo = &application},
                        NULL, &instance));
    CHECK(vkEnumeratePhysicalDevices(instance, &(uint32_t){1}, &card) >= 0);
    VkPhysicalDeviceVulkan12Features features = {
        VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_2_FEATURES, .bufferDeviceAddress = true,
        .vulkanMemoryModel = true, .timelineSemaphore = true};
    VkDeviceQueueCreateInfo queues = {VK_STRUCTURE_TYPE_DEVICE_QUEUE_CREATE_INFO, .queueCount = 1,
                                      .pQueuePriorities = &(float){1}};
    VkDeviceCreateInfo info = {VK_STRUCTURE_TYPE_DEVICE_CREATE_INFO, &features,
                               .queueCreateInfoCount = 1, .pQueueCreateInfos = &queues,
                               .pEnabledFeatures =
                                   &(VkPhysicalDeviceFeatures){.shaderInt64 = true}};
    OK(vkCreateDevice(card, &info, NULL, &device));
    vkGetDeviceQueue(device, 0, 0, &queue);
    OK(vkCreateCommandPool(
        device, &(VkCommandPoolCreateInfo){.sType = VK_STRUCTURE_TYPE_COMMAND_POOL_CREATE_INFO},
        NULL, &commands));

    tilec_vulkan_device own = {sizeof own, instance,           card,
                               device,     VK_API_VERSION_1_2, .create_info = &info};
    work_is_ordered_with_the_callers(&own);
    an_allocator_of_one_mebibyte(&own);
    only_what_is_enabled_is_used(own, &features);

    vkDestroyCommandPool(device, commands, NULL);
    vkDestroyDevice(device, NULL);
    vkDestroyInstance(instance, NULL);
    return EXIT_SUCCESS;
}
