/* Copies to and from the host, and filling and copying on the device. */
#include "runtime/runtime.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

static tilec_status check_stretch(const tilec_device *device, const tilec_buffer *buffer,
                                  uint64_t offset, uint64_t bytes) {
    if (buffer->device != device) return wrong_device("the buffer", buffer->device, device);
    if (offset > buffer->bytes || bytes > buffer->bytes - offset)
        return error_set(TILEC_INVALID_ARGUMENT,
                         "%" PRIu64 " bytes at offset %" PRIu64
                         " pass the end of a buffer of %" PRIu64 " bytes",
                         bytes, offset, buffer->bytes);
    if (bytes && buffer->memory.address + offset == 0)
        return error_set(TILEC_INVALID_ARGUMENT, "cannot copy at the address 0");
    return TILEC_OK;
}

/* ---- To and from the host ---- */

/* One of `from` and `to` is NULL, for the buffer. */
static tilec_status transfer(tilec_stream *stream, tilec_buffer *buffer, uint64_t offset,
                             const void *from, void *to, size_t bytes, bool waits) {
    const struct driver *driver = stream->device->driver;
    struct device *device = stream->device->opened;
    TRY(check_stretch(stream->device, buffer, offset, bytes));
    TRY(stream_check_uncaptured(stream, "a copy"));
    if (!bytes) return TILEC_OK;

    lock_take(&stream->lock);
    tilec_status status =
        from ? driver->write(device, stream->opened, buffer->memory, offset, from, bytes)
             : driver->read(device, stream->opened, buffer->memory, offset, to, bytes);
    if (driver->queues_copies && status == TILEC_OK) {
        stream_note_work(stream);
        if (!waits) return stream_end_work(stream, status);
        status = driver->wait(device, stream->opened);
    }
    return stream_end_wait(stream, status);
}

tilec_status tilec_buffer_write(tilec_stream *stream, tilec_buffer *buffer, uint64_t offset,
                                const void *from, size_t bytes) {
    NEED_TO_RUN(stream);
    NEED(buffer);
    if (bytes) NEED(from);
    return transfer(stream, buffer, offset, from, NULL, bytes, true);
}

tilec_status tilec_buffer_read(tilec_stream *stream, tilec_buffer *buffer, uint64_t offset,
                               void *to, size_t bytes) {
    NEED_TO_RUN(stream);
    NEED(buffer);
    if (bytes) NEED(to);
    return transfer(stream, buffer, offset, NULL, to, bytes, true);
}

tilec_status tilec_buffer_write_async(tilec_stream *stream, tilec_buffer *buffer, uint64_t offset,
                                      const void *from, size_t bytes) {
    NEED_TO_RUN(stream);
    NEED(buffer);
    if (bytes) NEED(from);
    return transfer(stream, buffer, offset, from, NULL, bytes, false);
}

tilec_status tilec_buffer_read_async(tilec_stream *stream, tilec_buffer *buffer, uint64_t offset,
                                     void *to, size_t bytes) {
    NEED_TO_RUN(stream);
    NEED(buffer);
    if (bytes) NEED(to);
    return transfer(stream, buffer, offset, NULL, to, bytes, false);
}

/* ---- On the device, by the kernels of bytes.tile ---- */

/* The module is kept for ever, like the library's. Of two threads that make it, the first wins. */
static tilec_status find_kernel(const char *name, tilec_kernel **kernel) {
    static _Atomic(tilec_module *) kept;
    tilec_module *module = atomic_load(&kept), *made = NULL;
    if (!module) {
        TRY(module_of_library("bytes", &made));
        if (atomic_compare_exchange_strong(&kept, &module, made))
            module = made;
        else
            tilec_module_release(made);
    }
    return module_find(module, name, kernel);
}

/* With no `from`, it fills. */
static tilec_status launch_in_pieces(tilec_stream *stream, tilec_buffer *to, uint64_t to_offset,
                                     tilec_buffer *from, uint64_t from_offset, uint8_t value,
                                     uint64_t bytes) {
    enum { MOST_BYTES = 1 << 27 }; /* so that every piece is "small" */
    tilec_kernel *kernel = NULL;
    TRY(find_kernel(from ? "copy" : "fill", &kernel));
    for (uint64_t done = 0; done < bytes; done += MOST_BYTES) {
        int64_t size = bytes - done < MOST_BYTES ? (int64_t)(bytes - done) : MOST_BYTES;
        tilec_tensor y = {to, to_offset + done, TILEC_U8, 1, {size}, {1}};
        tilec_tensor x = {from, from_offset + done, TILEC_U8, 1, {size}, {1}};
        tilec_arg args[] = {tilec_tensor_arg(NULL, &y),
                            from ? tilec_tensor_arg(NULL, &x) : tilec_integer_arg(NULL, value)};
        TRY(kernel->functions->launch(stream, kernel, args, 2, &(tilec_compile_options){0}));
    }
    return TILEC_OK;
}

static void *host_address(const tilec_buffer *buffer, uint64_t offset) {
    return (void *)(uintptr_t)(buffer->memory.address + offset);
}

tilec_status bytes_fill(tilec_stream *stream, tilec_buffer *buffer, uint64_t offset, uint8_t value,
                        uint64_t bytes) {
    return launch_in_pieces(stream, buffer, offset, NULL, 0, value, bytes);
}

tilec_status tilec_buffer_fill(tilec_stream *stream, tilec_buffer *buffer, uint64_t offset,
                               uint8_t value, uint64_t bytes) {
    NEED_TO_RUN(stream);
    NEED(buffer);
    TRY(check_stretch(stream->device, buffer, offset, bytes));
    if (!bytes) return TILEC_OK;
    lock_take(&stream->lock);
    if (!stream->device->driver->on_host)
        return stream_end_work(stream, bytes_fill(stream, buffer, offset, value, bytes));
    memset(host_address(buffer, offset), value, bytes);
    return stream_end_work(stream, TILEC_OK);
}

static tilec_status copy_through_host(tilec_stream *stream, tilec_buffer *to, uint64_t to_offset,
                                      tilec_buffer *from, uint64_t from_offset, uint64_t bytes) {
    enum { PIECE_BYTES = 16 << 20 };
    TRY(tilec_stream_wait(stream));
    tilec_stream *reader = NULL;
    void *piece = malloc(bytes < PIECE_BYTES ? bytes : PIECE_BYTES);
    tilec_status status =
        piece ? tilec_stream_create(from->device, NULL, &reader) : out_of_memory();
    for (uint64_t done = 0; status == TILEC_OK && done < bytes; done += PIECE_BYTES) {
        size_t size = bytes - done < PIECE_BYTES ? bytes - done : PIECE_BYTES;
        status = tilec_buffer_read(reader, from, from_offset + done, piece, size);
        if (status == TILEC_OK)
            status = tilec_buffer_write(stream, to, to_offset + done, piece, size);
    }
    tilec_stream_release(reader);
    free(piece);
    return status;
}

tilec_status tilec_buffer_copy(tilec_stream *stream, tilec_buffer *to, uint64_t to_offset,
                               tilec_buffer *from, uint64_t from_offset, uint64_t bytes) {
    NEED_TO_RUN(stream);
    NEED(to);
    NEED(from);
    TRY(check_stretch(stream->device, to, to_offset, bytes));
    TRY(check_stretch(from->device, from, from_offset, bytes));
    if (!bytes) return TILEC_OK;
    if (from->device != stream->device)
        return copy_through_host(stream, to, to_offset, from, from_offset, bytes);
    if (spans_meet(to->memory.address + to_offset, bytes, from->memory.address + from_offset,
                   bytes))
        return error_set(TILEC_INVALID_ARGUMENT, "%s: the two stretches overlap", __func__);

    lock_take(&stream->lock);
    if (!stream->device->driver->on_host)
        return stream_end_work(
            stream, launch_in_pieces(stream, to, to_offset, from, from_offset, 0, bytes));
    memcpy(host_address(to, to_offset), host_address(from, from_offset), bytes);
    return stream_end_work(stream, TILEC_OK);
}
