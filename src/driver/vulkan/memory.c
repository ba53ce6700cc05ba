/* Memory. Drivers allocate slowly and only some thousands of times, so small buffers are pieces of
 * shared slabs. The host reaches them only by copies in the queue. */
#include "driver/vulkan/vulkan.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

enum { ALIGNMENT = 256, SHARED_SLAB_BYTES = 64 << 20, STAGING_BYTES = 4 << 20 };
enum { MOST_UPDATE_BYTES = 65536 }; /* by the specification */

/* What a `struct memory` has as its handle, unless it is borrowed. */
struct piece {
    struct slab *slab;
    uint64_t address, bytes;
    struct piece *next;
};

/* A slab with its pieces, in the order of their addresses. */
struct chunk {
    struct slab slab;
    struct piece *pieces;
    struct chunk *next;
};

static uint64_t aligned(uint64_t bytes) { return (bytes + ALIGNMENT - 1) / ALIGNMENT * ALIGNMENT; }

/* ---- Slabs ---- */

/* Vulkan lists the best type of memory with a given set of properties first. */
static tilec_status allocate_memory(struct vulkan *vulkan, const VkMemoryRequirements *needs,
                                    VkMemoryPropertyFlags wanted, VkDeviceMemory *memory) {
    const VkPhysicalDeviceMemoryProperties *types = &vulkan->memory_types;
    for (uint32_t i = 0; i < types->memoryTypeCount; i++) {
        VkMemoryType type = types->memoryTypes[i];
        if (!(needs->memoryTypeBits >> i & 1) || (type.propertyFlags & wanted) != wanted ||
            needs->size > types->memoryHeaps[type.heapIndex].size)
            continue;
        VkMemoryAllocateFlagsInfo flags = {VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_FLAGS_INFO,
                                           .flags = VK_MEMORY_ALLOCATE_DEVICE_ADDRESS_BIT};
        VkMemoryAllocateInfo info = {VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_INFO, &flags, needs->size,
                                     i};
        return VULKAN_CREATE(vulkan, vkAllocateMemory, &info, memory);
    }
    return error_set(TILEC_OUT_OF_MEMORY, "the device has no heap that large");
}

static uint64_t address_of(const struct vulkan *vulkan, VkBuffer buffer) {
    VkBufferDeviceAddressInfo which = {VK_STRUCTURE_TYPE_BUFFER_DEVICE_ADDRESS_INFO,
                                       .buffer = buffer};
    return vulkan->api.vkGetBufferDeviceAddress(vulkan->handle, &which);
}

static tilec_status fill_slab(struct vulkan *vulkan, enum placement placement, struct slab *slab) {
    enum { SHARED = VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT | VK_MEMORY_PROPERTY_HOST_COHERENT_BIT };
    static const VkMemoryPropertyFlags best[] = {
        [ON_DEVICE] = VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT,
        [FOR_COPIES] = SHARED | VK_MEMORY_PROPERTY_HOST_CACHED_BIT,
        [FOR_ARGUMENTS] = SHARED | VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT,
    };
    VkMemoryRequirements needs;
    vulkan->api.vkGetBufferMemoryRequirements(vulkan->handle, slab->buffer, &needs);
    tilec_status status = allocate_memory(vulkan, &needs, best[placement], &slab->memory);
    if (status != TILEC_OK && placement != ON_DEVICE)
        status = allocate_memory(vulkan, &needs, SHARED, &slab->memory);
    TRY(status);
    TRY(VULKAN_CALL(vulkan, vkBindBufferMemory(vulkan->handle, slab->buffer, slab->memory, 0)));
    slab->address = address_of(vulkan, slab->buffer);
    if (placement == ON_DEVICE) return TILEC_OK;
    return VULKAN_CALL(
        vulkan, vkMapMemory(vulkan->handle, slab->memory, 0, VK_WHOLE_SIZE, 0, &slab->mapped));
}

tilec_status slab_create(struct vulkan *vulkan, uint64_t bytes, enum placement placement,
                         struct slab *slab) {
    VkBufferCreateInfo info = {
        VK_STRUCTURE_TYPE_BUFFER_CREATE_INFO, .size = bytes,
        .usage = VK_BUFFER_USAGE_TRANSFER_SRC_BIT | VK_BUFFER_USAGE_TRANSFER_DST_BIT |
                 VK_BUFFER_USAGE_STORAGE_BUFFER_BIT | VK_BUFFER_USAGE_SHADER_DEVICE_ADDRESS_BIT};
    struct slab made = {.bytes = bytes};
    TRY(VULKAN_CREATE(vulkan, vkCreateBuffer, &info, &made.buffer));
    tilec_status status = fill_slab(vulkan, placement, &made);
    if (status == TILEC_OK)
        *slab = made;
    else
        slab_destroy(vulkan, &made);
    return status;
}

void slab_destroy(struct vulkan *vulkan, struct slab *slab) {
    vulkan->api.vkDestroyBuffer(vulkan->handle, slab->buffer, NULL);
    vulkan->api.vkFreeMemory(vulkan->handle, slab->memory, NULL);
}

/* ---- Pieces ---- */

static void destroy_chunk(struct vulkan *vulkan, struct chunk *chunk) {
    slab_destroy(vulkan, &chunk->slab);
    free(chunk);
}

/* Into the first gap that is wide enough. */
static bool place_in_chunk(struct chunk *chunk, struct piece *piece) {
    uint64_t start = aligned(chunk->slab.address), end = chunk->slab.address + chunk->slab.bytes;
    struct piece **link = &chunk->pieces;
    for (; *link && (*link)->address - start < piece->bytes; link = &(*link)->next)
        start = (*link)->address + (*link)->bytes;
    if (!*link && end - start < piece->bytes) return false;
    *piece = (struct piece){&chunk->slab, start, piece->bytes, *link};
    *link = piece;
    return true;
}

/* Takes an empty chunk off the list, unless it is one of the first `kept` such that are shared. */
static struct chunk *take_empty(struct heap *heap, int kept) {
    for (struct chunk **link = &heap->chunks, *chunk; (chunk = *link); link = &chunk->next) {
        if (chunk->pieces || (chunk->slab.bytes == SHARED_SLAB_BYTES && kept-- > 0)) continue;
        *link = chunk->next;
        return chunk;
    }
    return NULL;
}

/* Where memory is short, the spare slab goes, and the new one is no larger than it must be. */
static tilec_status place(struct vulkan *vulkan, struct piece *piece) {
    struct heap *heap = &vulkan->heap;
    for (struct chunk *chunk = heap->chunks; chunk; chunk = chunk->next)
        if (place_in_chunk(chunk, piece)) return TILEC_OK;

    struct chunk *chunk = calloc(1, sizeof *chunk);
    if (!chunk) return vulkan_out_of_memory();
    uint64_t least = piece->bytes + ALIGNMENT;
    uint64_t bytes = piece->bytes <= SHARED_SLAB_BYTES / 2 ? SHARED_SLAB_BYTES : least;
    tilec_status status = slab_create(vulkan, bytes, ON_DEVICE, &chunk->slab);
    if (status == TILEC_OUT_OF_MEMORY) {
        struct chunk *spare = take_empty(heap, 0);
        if (spare) destroy_chunk(vulkan, spare);
        status = slab_create(vulkan, least, ON_DEVICE, &chunk->slab);
    }
    if (status != TILEC_OK) {
        free(chunk);
        return status;
    }
    *piece = (struct piece){&chunk->slab, aligned(chunk->slab.address), piece->bytes, NULL};
    chunk->pieces = piece;
    chunk->next = heap->chunks;
    heap->chunks = chunk;
    return TILEC_OK;
}

tilec_status vulkan_allocate(struct device *device, uint64_t bytes, struct memory *memory) {
    struct heap *heap = &vulkan_of(device)->heap;
    uint64_t most = heap->max_bytes < device->memory_bytes ? heap->max_bytes : device->memory_bytes;
    most = (most / ALIGNMENT - 1) * ALIGNMENT;
    if (bytes > most)
        return error_set(TILEC_OUT_OF_MEMORY,
                         "no buffer of %" PRIu64 " bytes: the limit on %s is %" PRIu64, bytes,
                         device->description, most);

    struct piece *piece = calloc(1, sizeof *piece);
    if (!piece) return vulkan_out_of_memory();
    piece->bytes = aligned(bytes);
    pthread_mutex_lock(&heap->lock);
    tilec_status status = place(vulkan_of(device), piece);
    pthread_mutex_unlock(&heap->lock);
    if (status != TILEC_OK) {
        free(piece);
        return error_set(status, "no buffer of %" PRIu64 " bytes: %s", bytes, tilec_error());
    }
    *memory = (struct memory){
        piece, piece->address, {piece->slab->buffer, piece->address - piece->slab->address}};
    return TILEC_OK;
}

void vulkan_release(struct device *device, struct memory memory) {
    struct heap *heap = &vulkan_of(device)->heap;
    struct piece *piece = memory.handle;
    pthread_mutex_lock(&heap->lock);
    struct piece **link = &((struct chunk *)piece->slab)->pieces;
    while (*link != piece) link = &(*link)->next;
    *link = piece->next;
    struct chunk *empty = take_empty(heap, 1);
    pthread_mutex_unlock(&heap->lock);
    if (empty) destroy_chunk(vulkan_of(device), empty);
    free(piece);
}

/* Vulkan does not tell a buffer's size, but only that of the memory behind it. */
tilec_status vulkan_borrow(struct device *device, tilec_memory native, uint64_t bytes,
                           struct memory *memory) {
    struct vulkan *vulkan = vulkan_of(device);
    if (!vulkan->adopted || !native.object)
        return error_set(TILEC_UNSUPPORTED, "a Vulkan device borrows only a VkBuffer, and only if "
                                            "it was opened on the caller's own VkDevice");
    VkMemoryRequirements needs;
    vulkan->api.vkGetBufferMemoryRequirements(vulkan->handle, native.object, &needs);
    if (native.address > needs.size || bytes > needs.size - native.address)
        return error_set(TILEC_INVALID_ARGUMENT,
                         "cannot borrow %" PRIu64 " bytes of a VkBuffer of at most %" PRIu64, bytes,
                         needs.size);
    *memory = (struct memory){NULL, address_of(vulkan, native.object) + native.address, native};
    return TILEC_OK;
}

void heap_close(struct vulkan *vulkan) {
    struct chunk *spare = take_empty(&vulkan->heap, 0);
    if (spare) destroy_chunk(vulkan, spare);
    slab_destroy(vulkan, &vulkan->heap.staging);
}

/* ---- Copies ---- */

static tilec_status copy_and_wait(struct vulkan *vulkan, VkBuffer from, VkBuffer to,
                                  VkBufferCopy region) {
    struct batch *batch;
    pthread_mutex_lock(&vulkan->queue.lock);
    tilec_status status = queue_batch(vulkan, &batch);
    if (status == TILEC_OK) {
        queue_copy(vulkan, from, to, &region);
        status = queue_wait(vulkan, batch->serial);
    }
    pthread_mutex_unlock(&vulkan->queue.lock);
    return status;
}

/* One of `from` and `to` is NULL, for the device's memory. */
static tilec_status copy_in_steps(struct vulkan *vulkan, tilec_memory memory, uint64_t offset,
                                  const char *from, char *to, size_t bytes) {
    struct slab *staging = &vulkan->heap.staging;
    if (!staging->buffer) TRY(slab_create(vulkan, STAGING_BYTES, FOR_COPIES, staging));
    for (size_t done = 0; done < bytes; done += STAGING_BYTES) {
        size_t step = bytes - done < STAGING_BYTES ? bytes - done : STAGING_BYTES;
        uint64_t at = memory.address + offset + done;
        if (from) {
            memcpy(staging->mapped, from + done, step);
            TRY(copy_and_wait(vulkan, staging->buffer, memory.object, (VkBufferCopy){0, at, step}));
        } else {
            TRY(copy_and_wait(vulkan, memory.object, staging->buffer, (VkBufferCopy){at, 0, step}));
            memcpy(to + done, staging->mapped, step);
        }
    }
    return TILEC_OK;
}

static tilec_status copy(struct vulkan *vulkan, tilec_memory memory, uint64_t offset,
                         const char *from, char *to, size_t bytes) {
    pthread_mutex_lock(&vulkan->heap.staging_lock);
    tilec_status status = copy_in_steps(vulkan, memory, offset, from, to, bytes);
    pthread_mutex_unlock(&vulkan->heap.staging_lock);
    return status;
}

/* A short write needs no staging, and so no submission and no wait. */
tilec_status vulkan_write(struct device *device, void *stream, struct memory to, uint64_t offset,
                          const void *from, size_t bytes) {
    struct vulkan *vulkan = vulkan_of(device);
    uint64_t at = to.native.address + offset;
    if (bytes > MOST_UPDATE_BYTES || (at | bytes) % 4)
        return copy(vulkan, to.native, offset, from, NULL, bytes);
    struct batch *batch;
    pthread_mutex_lock(&vulkan->queue.lock);
    tilec_status status = queue_batch(vulkan, &batch);
    if (status == TILEC_OK) {
        queue_update(vulkan, to.native.object, at, from, bytes);
        ((struct stream *)stream)->last_use = batch->serial;
    }
    pthread_mutex_unlock(&vulkan->queue.lock);
    return status;
}

tilec_status vulkan_read(struct device *device, void *stream, struct memory from, uint64_t offset,
                         void *to, size_t bytes) {
    (void)stream;
    return copy(vulkan_of(device), from.native, offset, NULL, to, bytes);
}
