/* ggml's buffers, on a device and in the host's pinned memory. */
#include "backend.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { ALIGNMENT = 256, MOST_BUFFERS = 8 };

/* ggml wants addresses, and Vulkan and Metal have none to give. Our own buffers start at this one.
 */
#define BASE ((char *)((uintptr_t)1 << 12))

/* Mapped memory that is too large for one buffer has several, `step` bytes apart. They overlap, so
 * that a tensor lies whole in the last one to start before it. */
struct store {
    char *origin, *base; /* ggml's addresses for the first buffer's start, and for its own */
    size_t step, count;
    tilec_buffer *buffers[MOST_BUFFERS];
};

static struct store *store_of(ggml_backend_buffer_t buffer) { return buffer->context; }

static void *get_base(ggml_backend_buffer_t buffer) { return store_of(buffer)->base; }

static struct device *owner(ggml_backend_buffer_t buffer) { return buffer->buft->context; }

static ggml_backend_buffer_t holder(const node *tensor) {
    return tensor->view_src ? tensor->view_src->buffer : tensor->buffer;
}

struct device *tensor_device(const node *tensor) {
    ggml_backend_buffer_t buffer = holder(tensor);
    return buffer && buffer->iface.get_base == get_base && tensor->data ? owner(buffer) : NULL;
}

static size_t buffer_number(const node *tensor) {
    const struct store *store = store_of(holder(tensor));
    const char *start = (tensor->view_src ? tensor->view_src : tensor)->data;
    return store->count > 1 ? (size_t)(start - store->origin) / store->step : 0;
}

tilec_buffer *tensor_buffer(const node *tensor) {
    return store_of(holder(tensor))->buffers[buffer_number(tensor)];
}

uint64_t tensor_offset(const node *tensor) {
    const struct store *store = store_of(holder(tensor));
    return (uintptr_t)tensor->data - (uintptr_t)store->origin - buffer_number(tensor) * store->step;
}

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
        status = tilec_buffer_write(device->transfers, tensor_buffer(tensor), offset, data, size);
    } else {
        pthread_mutex_lock(&device->lock);
        status = write_staged(device, tensor_buffer(tensor), offset, data, size);
        pthread_mutex_unlock(&device->lock);
    }
    device_note(device, "write a tensor", status);
}

/* ggml cannot be told of a failure here, so what could not be read is NaN. */
static void get_tensor(ggml_backend_buffer_t buffer, const node *tensor, void *data, size_t offset,
                       size_t size) {
    struct device *device = owner(buffer);
    if (!device_note(device, "read a tensor",
                     tilec_buffer_read(device->transfers, tensor_buffer(tensor),
                                       tensor_offset(tensor) + offset, data, size)))
        memset(data, 0xff, size);
}

static void finish(struct device *device, const char *doing, tilec_status status) {
    device_note(device, doing, status == TILEC_OK ? tilec_stream_wait(device->transfers) : status);
}

static void fill(struct device *device, tilec_buffer *buffer, uint64_t offset, uint8_t value,
                 uint64_t bytes) {
    finish(device, "fill a buffer",
           tilec_buffer_fill(device->transfers, buffer, offset, value, bytes));
}

static void memset_tensor(ggml_backend_buffer_t buffer, node *tensor, uint8_t value, size_t offset,
                          size_t size) {
    fill(owner(buffer), tensor_buffer(tensor), tensor_offset(tensor) + offset, value, size);
}

static void clear(ggml_backend_buffer_t buffer, uint8_t value) {
    const struct store *store = store_of(buffer);
    if (store->base == BASE)
        fill(owner(buffer), store->buffers[0], 0, value, buffer->size);
    else
        memset(store->base, value, buffer->size);
}

static bool cpy_tensor(ggml_backend_buffer_t buffer, const node *from, node *to) {
    struct device *device = owner(buffer), *source = tensor_device(from);
    if (!source) return false;
    if (source != device) finish(source, "write a tensor", TILEC_OK);
    finish(device, "copy a tensor",
           tilec_buffer_copy(device->transfers, tensor_buffer(to), tensor_offset(to),
                             tensor_buffer(from), tensor_offset(from), ggml_nbytes(from)));
    return true;
}

/* ---- On the device ---- */

static void release_buffers(struct device *device, struct store *store) {
    for (; store->count; store->count--) {
        forget_recordings(device, NULL, store->buffers[store->count - 1]);
        tilec_buffer_release(store->buffers[store->count - 1]);
    }
}

static void free_buffer(ggml_backend_buffer_t buffer) {
    release_buffers(owner(buffer), store_of(buffer));
    tilec_device_trim(owner(buffer)->opened);
    free(store_of(buffer));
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

static tilec_status add_buffer(struct device *device, struct store *store, size_t size,
                               const tilec_memory *borrowed) {
    tilec_buffer_options options = {sizeof options, borrowed};
    TRY(device_open(device));
    TRY(tilec_buffer_create(device->opened, size, &options, &store->buffers[store->count]));
    store->count++;
    return TILEC_OK;
}

/* A store with no buffers is one that could not be made. */
static ggml_backend_buffer_t wrap(struct device *device, struct store store, size_t size) {
    struct store *kept = store.count ? malloc(sizeof *kept) : NULL;
    if (kept) {
        *kept = store;
        return ggml_backend_buffer_init(&device->buffer_type, buffer_functions, kept, size);
    }
    GGML_LOG_ERROR("%s: cannot allocate %.2f MiB: %s\n", device->name, (double)size / (1 << 20),
                   store.count ? "out of memory" : tilec_error());
    release_buffers(device, &store);
    return NULL;
}

static ggml_backend_buffer_t allocate(ggml_backend_buffer_type_t type, size_t size) {
    struct store store = {BASE, BASE};
    add_buffer(type->context, &store, size, NULL);
    return wrap(type->context, store, size);
}

static tilec_status map_in_steps(struct device *device, struct store *store, size_t span,
                                 size_t overlap) {
    for (size_t at = 0; at < span; at += store->step)
        TRY(add_buffer(device, store, MIN(store->step + overlap, span - at),
                       &(tilec_memory){.address = (uintptr_t)store->origin + at}));
    return TILEC_OK;
}

ggml_backend_buffer_t buffer_map(ggml_backend_dev_t base, void *start, size_t size,
                                 size_t largest_tensor) {
    size_t page = (size_t)sysconf(_SC_PAGESIZE), before = (uintptr_t)start % page;
    struct store store = {(char *)start - before, start};
    for (size_t parts = 1; !store.count && parts <= MOST_BUFFERS; parts *= 2) {
        store.step = GGML_PAD((before + size) / parts + 1, page);
        if (map_in_steps(device_of(base), &store, before + size, largest_tensor) != TILEC_OK)
            release_buffers(device_of(base), &store);
    }
    return wrap(device_of(base), store, size);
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
