/* Buffers, and copies to and from the host. */
#include "runtime/runtime.h"

#include <inttypes.h>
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

static tilec_status check_copy(const tilec_stream *stream, const tilec_buffer *buffer,
                               uint64_t offset, size_t bytes) {
    if (buffer->device != stream->device)
        return wrong_device("the buffer", buffer->device, stream->device);
    if (offset > buffer->bytes || bytes > buffer->bytes - offset)
        return error_set(TILEC_INVALID_ARGUMENT,
                         "%zu bytes at offset %" PRIu64 " pass the end of a buffer of %" PRIu64
                         " bytes",
                         bytes, offset, buffer->bytes);
    if (bytes && buffer->memory.address + offset == 0)
        return error_set(TILEC_INVALID_ARGUMENT, "cannot copy at the address 0");
    return stream_check_uncaptured(stream, "a copy");
}

tilec_status tilec_buffer_write(tilec_stream *stream, tilec_buffer *buffer, uint64_t offset,
                                const void *from, size_t bytes) {
    NEED_TO_RUN(stream);
    NEED(buffer);
    TRY(check_copy(stream, buffer, offset, bytes));
    if (!bytes) return TILEC_OK;
    NEED(from);

    const tilec_device *device = stream->device;
    lock_take(&stream->lock);
    return stream_end_wait(stream, device->driver->write(device->opened, stream->opened,
                                                         buffer->memory, offset, from, bytes));
}

tilec_status tilec_buffer_read(tilec_stream *stream, tilec_buffer *buffer, uint64_t offset,
                               void *to, size_t bytes) {
    NEED_TO_RUN(stream);
    NEED(buffer);
    TRY(check_copy(stream, buffer, offset, bytes));
    if (!bytes) return TILEC_OK;
    NEED(to);

    const tilec_device *device = stream->device;
    lock_take(&stream->lock);
    return stream_end_wait(stream, device->driver->read(device->opened, stream->opened,
                                                        buffer->memory, offset, to, bytes));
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
