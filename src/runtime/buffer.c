/* Buffers, and copies to and from the host. */
#include "runtime/runtime.h"

#include <inttypes.h>
#include <stdlib.h>

tilec_status tilec_buffer_create(tilec_device *device, uint64_t bytes,
                                 const tilec_buffer_options *options, tilec_buffer **buffer) {
    NEED(buffer);
    *buffer = NULL;
    NEED(device);
    tilec_buffer_options chosen;
    TRY(READ_SIZED(tilec_buffer_options, &chosen, options));

    tilec_buffer *made = calloc(1, sizeof *made);
    if (!made) return out_of_memory();
    const struct driver *driver = device->driver;
    tilec_status status =
        chosen.borrowed ? driver->borrow(device->opened, chosen.borrowed, bytes, &made->memory)
                        : driver->allocate(device->opened, bytes, &made->memory);
    if (status != TILEC_OK) {
        free(made);
        return status;
    }
    made->device = device_retain(device);
    made->bytes = bytes;
    made->borrowed = chosen.borrowed != NULL;
    *buffer = buffer_retain(made);
    return TILEC_OK;
}

tilec_status tilec_buffer_of_addresses(tilec_device *device, tilec_buffer **buffer) {
    NEED(buffer);
    *buffer = NULL;
    NEED(device);
    if (!device->driver->bare_addresses)
        return error_set(TILEC_UNSUPPORTED, "%s cannot use memory by its address alone",
                         device->name);
    tilec_buffer *made = malloc(sizeof *made);
    if (!made) return out_of_memory();
    *made = (tilec_buffer){device_retain(device), .bytes = UINT64_MAX, .borrowed = true};
    *buffer = buffer_retain(made);
    return TILEC_OK;
}

tilec_buffer *buffer_retain(tilec_buffer *buffer) {
    if (buffer) atomic_fetch_add(&buffer->references, 1);
    return buffer;
}

void tilec_buffer_release(tilec_buffer *buffer) {
    if (!buffer || atomic_fetch_sub(&buffer->references, 1) > 1) return;
    tilec_device *device = buffer->device;
    if (!buffer->borrowed)
        device->driver->release(device->opened, buffer->memory);
    else if (device->driver->unborrow)
        device->driver->unborrow(device->opened, buffer->memory);
    free(buffer);
    tilec_device_release(device);
}

static tilec_status check_copy(const tilec_stream *stream, const tilec_buffer *buffer,
                               uint64_t offset, size_t bytes) {
    if (buffer->device != stream->device)
        return wrong_device("the buffer", buffer->device, stream->device);
    if (bytes && buffer->memory.address + offset == 0)
        return error_set(TILEC_INVALID_ARGUMENT, "cannot copy at the address 0");
    if (offset <= buffer->bytes && bytes <= buffer->bytes - offset) return TILEC_OK;
    return error_set(TILEC_INVALID_ARGUMENT,
                     "%zu bytes at offset %" PRIu64 " pass the end of a buffer of %" PRIu64
                     " bytes",
                     bytes, offset, buffer->bytes);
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
    tilec_status status =
        device->driver->write(device->opened, stream->opened, buffer->memory, offset, from, bytes);
    lock_give(&stream->lock);
    return status;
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
    tilec_status status =
        device->driver->read(device->opened, stream->opened, buffer->memory, offset, to, bytes);
    lock_give(&stream->lock);
    return status;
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
