/* ggml's buffers, on a device and in the host's pinned memory. */
#include "backend.h"

#include <string.h>

enum { ALIGNMENT = 256 };

/* ggml wants addresses, and Vulkan and Metal have none to give. Every buffer starts at this one. */
#define BASE ((uintptr_t)1 << 12)

static void *get_base(ggml_backend_buffer_t buffer) {
    (void)buffer;
    return (void *)BASE;
}

static struct device *owner(ggml_backend_buffer_t buffer) { return buffer->buft->context; }

static ggml_backend_buffer_t holder(const node *tensor) {
    return tensor->view_src ? tensor->view_src->buffer : tensor->buffer;
}

struct device *tensor_device(const node *tensor) {
    ggml_backend_buffer_t buffer = holder(tensor);
    return buffer && buffer->iface.get_base == get_base && tensor->data ? owner(buffer) : NULL;
}

tilec_buffer *tensor_buffer(const node *tensor) { return holder(tensor)->context; }

uint64_t tensor_offset(const node *tensor) { return (uintptr_t)tensor->data - BASE; }

/* ---- Copies ---- */

/* Each step of decoding writes several small inputs, and the host need not wait for any. */
static tilec_status write_staged(struct device *device, tilec_buffer *to, uint64_t offset,
                                 const void *from, size_t bytes) {
    if (device->staged + bytes > STAGING_BYTES) {
        TRY(tilec_stream_wait(device->transfers));
        device->staged = 0;
    }
    void *staged = memcpy(device->staging + device->staged, from, bytes);
    device->staged += GGML_PAD(bytes, ALIGNMENT);
    TRY(tilec_buffer_write_async(device->transfers, to, offset, staged, bytes));
    TRY(tilec_event_record(device->transfers, device->written));
    device->writes++;
    return TILEC_OK;
}

static void set_tensor(ggml_backend_buffer_t buffer, node *tensor, const void *data, size_t offset,
                       size_t size) {
    struct device *device = owner(buffer);
    tilec_status status;
    offset += tensor_offset(tensor);
    if (size > STAGING_BYTES / 4) {
        status = tilec_buffer_write(device->transfers, buffer->context, offset, data, size);
    } else {
        pthread_mutex_lock(&device->lock);
        status = write_staged(device, buffer->context, offset, data, size);
        pthread_mutex_unlock(&device->lock);
    }
    device_note(device, "write a tensor", status);
}

/* ggml cannot be told of a failure here, so what could not be read is NaN. */
static void get_tensor(ggml_backend_buffer_t buffer, const node *tensor, void *data, size_t offset,
                       size_t size) {
    struct device *device = owner(buffer);
    if (!device_note(device, "read a tensor",
                     tilec_buffer_read(device->transfers, buffer->context,
                                       tensor_offset(tensor) + offset, data, size)))
        memset(data, 0xff, size);
}

static void finish(struct device *device, const char *doing, tilec_status status) {
    device_note(device, doing, status == TILEC_OK ? tilec_stream_wait(device->transfers) : status);
}

static void fill(ggml_backend_buffer_t buffer, uint64_t offset, uint8_t value, uint64_t bytes) {
    struct device *device = owner(buffer);
    finish(device, "fill a buffer",
           tilec_buffer_fill(device->transfers, buffer->context, offset, value, bytes));
}

static void memset_tensor(ggml_backend_buffer_t buffer, node *tensor, uint8_t value, size_t offset,
                          size_t size) {
    fill(buffer, tensor_offset(tensor) + offset, value, size);
}

static void clear(ggml_backend_buffer_t buffer, uint8_t value) {
    fill(buffer, 0, value, buffer->size);
}

static bool cpy_tensor(ggml_backend_buffer_t buffer, const node *from, node *to) {
    struct device *device = owner(buffer), *source = tensor_device(from);
    if (!source) return false;
    if (source != device) finish(source, "write a tensor", TILEC_OK);
    finish(device, "copy a tensor",
           tilec_buffer_copy(device->transfers, buffer->context, tensor_offset(to),
                             tensor_buffer(from), tensor_offset(from), ggml_nbytes(from)));
    return true;
}

/* ---- On the device ---- */

static void free_buffer(ggml_backend_buffer_t buffer) {
    forget_recordings(owner(buffer), NULL, buffer->context);
    tilec_buffer_release(buffer->context);
    tilec_device_trim(owner(buffer)->opened);
}

static const struct ggml_backend_buffer_i buffer_functions = {
    .free_buffer = free_buffer,
    .get_base = get_base,
    .memset_tensor = memset_tensor,
    .set_tensor = set_tensor,
    .get_tensor = get_tensor,
    .cpy_tensor = cpy_tensor,
    .clear = clear,
};

static ggml_backend_buffer_t allocate(ggml_backend_buffer_type_t type, size_t size) {
    struct device *device = type->context;
    tilec_buffer *made;
    if (device_open(device) == TILEC_OK &&
        tilec_buffer_create(device->opened, size, NULL, &made) == TILEC_OK)
        return ggml_backend_buffer_init(type, buffer_functions, made, size);
    GGML_LOG_ERROR("%s: cannot allocate %.2f MiB: %s\n", device->name, (double)size / (1 << 20),
                   tilec_error());
    return NULL;
}

static const char *get_name(ggml_backend_buffer_type_t type) {
    struct device *device = type->context;
    return type == &device->buffer_type ? device->name : device->host_name;
}

static size_t get_alignment(ggml_backend_buffer_type_t type) {
    (void)type;
    return ALIGNMENT;
}

/* Where ggml has the choice, it stays within what any Vulkan driver can allocate at once. */
static size_t get_max_size(ggml_backend_buffer_type_t type) {
    (void)type;
    return (size_t)1 << 30;
}

/* ---- On the host: ggml's own CPU buffer, in memory that the device can copy from quickly ---- */

static void free_pinned(ggml_backend_buffer_t buffer) {
    tilec_host_free(owner(buffer)->opened, buffer->context);
}

static ggml_backend_buffer_t allocate_pinned(ggml_backend_buffer_type_t type, size_t size) {
    struct device *device = type->context;
    void *memory;
    if (device_open(device) != TILEC_OK ||
        tilec_host_allocate(device->opened, size, &memory) != TILEC_OK)
        return ggml_backend_buft_alloc_buffer(ggml_backend_cpu_buffer_type(), size);
    ggml_backend_buffer_t buffer = ggml_backend_cpu_buffer_from_ptr(memory, size);
    buffer->buft = type;
    buffer->iface.free_buffer = free_pinned;
    return buffer;
}

static bool is_host(ggml_backend_buffer_type_t type) {
    (void)type;
    return true;
}

void buffer_types_init(struct device *device) {
    snprintf(device->host_name, sizeof device->host_name, "%s_Host", device->name);
    device->buffer_type = (struct ggml_backend_buffer_type){{.get_name = get_name,
                                                             .alloc_buffer = allocate,
                                                             .get_alignment = get_alignment,
                                                             .get_max_size = get_max_size},
                                                            &device->base,
                                                            device};
    device->host_buffer_type = (struct ggml_backend_buffer_type){{.get_name = get_name,
                                                                  .alloc_buffer = allocate_pinned,
                                                                  .get_alignment = get_alignment,
                                                                  .is_host = is_host},
                                                                 &device->base,
                                                                 device};
}
