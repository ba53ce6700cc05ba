/* Buffers, and memory on the host that suits copies. */
#include "runtime/runtime.h"

#include <stdlib.h>

static tilec_status find_memory(tilec_buffer *buffer, const tilec_memory *borrowed) {
    tilec_device *device = buffer->device;
    if (borrowed)
        return device->driver->borrow(device->opened, *borrowed, buffer->bytes, &buffer->memory);
    TRY(memory_take(device, buffer->bytes, &buffer->block));
    buffer->memory = buffer->block->memory;
    return TILEC_OK;
}

tilec_status tilec_buffer_create(tilec_device *device, uint64_t bytes,
                                 const tilec_buffer_options *options, tilec_buffer **buffer) {
    NEED(buffer);
    *buffer = NULL;
    NEED(device);
    tilec_buffer_options chosen;
    TRY(READ_SIZED(tilec_buffer_options, &chosen, options));

    tilec_buffer *made = malloc(sizeof *made);
    if (!made) return out_of_memory();
    *made = (tilec_buffer){device, .bytes = bytes, .references = 1};
    tilec_status status = find_memory(made, chosen.borrowed);
    if (status != TILEC_OK) {
        free(made);
        return status;
    }
    device_retain(device);
    *buffer = made;
    return TILEC_OK;
}

tilec_status tilec_buffer_of_addresses(tilec_device *device, tilec_buffer **buffer) {
    NEED(buffer);
    *buffer = NULL;
    NEED(device);
    if (!device->driver->bare_addresses)
        return error_set(TILEC_UNSUPPORTED, "%s cannot use memory by its address alone",
                         device->name);
    *buffer = malloc(sizeof **buffer);
    if (!*buffer) return out_of_memory();
    **buffer = (tilec_buffer){device_retain(device), .bytes = UINT64_MAX, .references = 1};
    return TILEC_OK;
}

tilec_buffer *buffer_retain(tilec_buffer *buffer) {
    if (buffer) atomic_fetch_add(&buffer->references, 1);
    return buffer;
}

void tilec_buffer_release(tilec_buffer *buffer) {
    if (!buffer || atomic_fetch_sub(&buffer->references, 1) > 1) return;
    tilec_device *device = buffer->device;
    if (buffer->block)
        memory_give(device, buffer->block);
    else if (device->driver->unborrow)
        device->driver->unborrow(device->opened, buffer->memory);
    free(buffer);
    tilec_device_release(device);
}

tilec_status tilec_buffer_expose(tilec_buffer *buffer, tilec_memory *memory) {
    NEED(buffer);
    NEED(memory);
    if (buffer->block) buffer->block->exposed = true;
    *memory = buffer->memory.native;
    return TILEC_OK;
}

tilec_status tilec_tensor_create(tilec_device *device, tilec_type type, int32_t rank,
                                 const int64_t *extents, tilec_tensor *tensor) {
    NEED(tensor);
    if (rank) NEED(extents);
    tilec_tensor made = {.type = type, .rank = rank};
    for (int axis = 0; axis < min_int(rank, TILEC_MAX_RANK); axis++)
        made.extents[axis] = extents[axis];
    tensor->buffer = NULL;
    NEED(device);

    uint64_t bytes;
    TRY(view_check_form("tensor", &made));
    TRY(view_make_dense(&made, &bytes));
    TRY(tilec_buffer_create(device, bytes, NULL, &made.buffer));
    *tensor = made;
    return TILEC_OK;
}

tilec_status tilec_host_allocate(tilec_device *device, size_t bytes, void **memory) {
    enum { ALIGNMENT = 256 };
    NEED(memory);
    *memory = NULL;
    NEED(device);
    if (!bytes) bytes = 1;
    if (device->driver->pin) return device->driver->pin(device->opened, bytes, memory);
    return posix_memalign(memory, ALIGNMENT, bytes) ? out_of_memory() : TILEC_OK;
}

void tilec_host_free(tilec_device *device, void *memory) {
    if (!device || !memory) return;
    if (device->driver->pin)
        device->driver->unpin(device->opened, memory);
    else
        free(memory);
}

tilec_status tilec_device_free_memory(tilec_device *device, uint64_t *bytes) {
    NEED(bytes);
    *bytes = 0;
    NEED(device);
    uint64_t total = device->opened->memory_bytes, used = device->pool.used_bytes;
    if (!device->driver->free_memory) {
        *bytes = total > used ? total - used : 0;
        return TILEC_OK;
    }
    TRY(device->driver->free_memory(device->opened, bytes));
    *bytes += memory_kept_bytes(device);
    return TILEC_OK;
}
