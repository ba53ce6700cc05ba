/* The device `vulkan`: opening and closing, and its table of functions. */
#include "driver/vulkan/vulkan.h"

#include <stdio.h>
#include <stdlib.h>

static tilec_status count_cards(int *count) {
    const struct instance *instance;
    TRY(vulkan_instance(&instance));
    *count = instance->card_count;
    return TILEC_OK;
}

static bool is_software(int index) {
    const struct instance *instance;
    return vulkan_instance(&instance) == TILEC_OK && card_is_software(&instance->cards[index]);
}

static void describe(struct vulkan *vulkan) {
    struct device *device = &vulkan->base;
    snprintf(device->description, sizeof device->description, "%.127s",
             vulkan->card->properties.deviceName);
    VkPhysicalDeviceMemoryProperties *types = &vulkan->memory_types;
    vulkan->instance->vkGetPhysicalDeviceMemoryProperties(vulkan->card->handle, types);
    for (uint32_t i = 0; i < types->memoryHeapCount; i++) {
        VkMemoryHeap heap = types->memoryHeaps[i];
        if (heap.flags & VK_MEMORY_HEAP_DEVICE_LOCAL_BIT && heap.size > device->memory_bytes)
            device->memory_bytes = heap.size;
    }
}

/* Kernels have no descriptors, so one layout serves them all. */
static tilec_status create_layout(struct vulkan *vulkan) {
    VkPushConstantRange range = {VK_SHADER_STAGE_COMPUTE_BIT, 0,
                                 (uint32_t)vulkan->base.target.vulkan.push_bytes};
    VkPipelineLayoutCreateInfo info = {VK_STRUCTURE_TYPE_PIPELINE_LAYOUT_CREATE_INFO,
                                       .pushConstantRangeCount = 1, .pPushConstantRanges = &range};
    return VULKAN_CREATE(vulkan, vkCreatePipelineLayout, &info, &vulkan->layout);
}

static void free_device(struct vulkan *vulkan) {
    if (vulkan->api.vkDestroyDevice && !vulkan->adopted)
        vulkan->api.vkDestroyDevice(vulkan->handle, NULL);
    pthread_mutex_destroy(&vulkan->heap.lock);
    pthread_mutex_destroy(&vulkan->heap.staging_lock);
    pthread_mutex_destroy(&vulkan->queue.lock);
    pthread_cond_destroy(&vulkan->queue.opened);
    free(vulkan->adopted);
    free(vulkan);
}

static void close_device(struct device *device) {
    struct vulkan *vulkan = vulkan_of(device);
    queue_close(vulkan);
    heap_close(vulkan);
    vulkan->api.vkDestroyPipelineLayout(vulkan->handle, vulkan->layout, NULL);
    free_device(vulkan);
}

static tilec_status attach(struct vulkan *vulkan, int index, const tilec_vulkan_device *theirs,
                           const char *arch) {
    if (theirs) {
        vulkan->instance = vulkan->adopted = calloc(1, sizeof *vulkan->adopted);
        TRY(vulkan->adopted ? vulkan_adopt_instance(theirs, vulkan->adopted)
                            : vulkan_out_of_memory());
    } else {
        TRY(vulkan_instance(&vulkan->instance));
    }
    vulkan->card = &vulkan->instance->cards[index];
    describe(vulkan);
    TRY(vulkan_create_device(vulkan, theirs, arch));
    return vulkan_find_functions(vulkan);
}

static tilec_status start(struct vulkan *vulkan) {
    TRY(create_layout(vulkan));
    TRY(queue_open(vulkan));
    return vulkan->probes ? vulkan_probe_units(vulkan) : TILEC_OK;
}

static tilec_status open_either(int index, const tilec_vulkan_device *theirs, const char *arch,
                                struct device **device) {
    struct vulkan *vulkan = calloc(1, sizeof *vulkan);
    if (!vulkan) return vulkan_out_of_memory();
    pthread_mutex_init(&vulkan->heap.lock, NULL);
    pthread_mutex_init(&vulkan->heap.staging_lock, NULL);
    pthread_mutex_init(&vulkan->queue.lock, NULL);
    pthread_cond_init(&vulkan->queue.opened, NULL);

    tilec_status status = attach(vulkan, index, theirs, arch);
    if (status != TILEC_OK) {
        free_device(vulkan);
        return status;
    }
    status = start(vulkan);
    if (status == TILEC_OK)
        *device = &vulkan->base;
    else
        close_device(&vulkan->base);
    return status;
}

static tilec_status open_device(int index, const char *arch, struct device **device) {
    return open_either(index, NULL, arch, device);
}

static tilec_status adopt(const tilec_vulkan_device *theirs, const char *arch,
                          struct device **device) {
    if (theirs->instance && theirs->physical_device && theirs->device && theirs->create_info)
        return open_either(0, theirs, arch, device);
    return error_set(TILEC_INVALID_ARGUMENT, "a tilec_vulkan_device needs its instance, "
                                             "physical_device, device and create_info");
}

static tilec_status stream_create(struct device *device, const void *borrowed, void **stream) {
    (void)device;
    if (borrowed)
        return error_set(
            TILEC_UNSUPPORTED,
            "a Vulkan stream cannot be borrowed: the queue is given with the caller's own device");
    *stream = calloc(1, sizeof(struct stream));
    return *stream ? TILEC_OK : vulkan_out_of_memory();
}

static void stream_destroy(struct device *device, void *stream) {
    (void)device;
    free(stream);
}

const struct driver vulkan_driver = {
    .name = "vulkan",
    .queues_copies = true,
    .count = count_cards,
    .is_software = is_software,
    .open = open_device,
    .adopt = adopt,
    .close = close_device,
    .allocate = vulkan_allocate,
    .borrow = vulkan_borrow,
    .release = vulkan_release,
    .stream_create = stream_create,
    .stream_destroy = stream_destroy,
    .wait = vulkan_wait,
    .write = vulkan_write,
    .read = vulkan_read,
    .flush = vulkan_flush,
    .event_create = vulkan_event_create,
    .event_destroy = vulkan_event_destroy,
    .event_record = vulkan_event_record,
    .event_seconds = vulkan_event_seconds,
    .event_wait = vulkan_event_wait,
    .event_query = vulkan_event_query,
    .follow = vulkan_follow,
    .load = vulkan_load,
    .unload = vulkan_unload,
    .launch = vulkan_launch,
    .replay = vulkan_replay,
    .graph_destroy = vulkan_graph_destroy,
};
