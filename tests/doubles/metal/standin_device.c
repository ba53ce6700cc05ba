/* Devices and buffers. */
#include "standin.h"

#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#pragma GCC diagnostic ignored "-Wunused-parameter" /* every method gets its selector */

enum {
    MAX_DEVICES = 4,
    BUFFER_ALIGNMENT = 256,
    POISONED_BYTES = 1 << 20,
    STORAGE_SHARED = 0,
    STORAGE_PRIVATE = 2,
    STORAGE_SHIFT = 4, /* in a resource's options */
    HAZARDS_UNTRACKED = 1,
    HAZARDS_TRACKED = 2,
    HAZARDS_SHIFT = 8,
};

static const unsigned long max_buffer_bytes = 8UL << 30, working_set_bytes = 12UL << 30;

/* ---- Buffers ---- */

static void *buffer_contents(struct buffer *self, SEL selector) {
    return self->storage == STORAGE_SHARED ? self->memory : NULL;
}
static unsigned long buffer_length(struct buffer *self, SEL selector) { return self->bytes; }
static unsigned long buffer_storage(struct buffer *self, SEL selector) { return self->storage; }
static unsigned long buffer_hazards(struct buffer *self, SEL selector) {
    return self->untracked ? HAZARDS_UNTRACKED : HAZARDS_TRACKED;
}
static id buffer_device(struct buffer *self, SEL selector) { return device_with(self->gpu); }
static void destroy_buffer(void *self) { free(((struct buffer *)self)->allocation); }

const struct class buffer_class = {
    "MTLBuffer",
    (const struct method[]){
        METHOD("contents", "^", buffer_contents),
        METHOD("length", "Q", buffer_length),
        METHOD("storageMode", "Q", buffer_storage),
        METHOD("hazardTrackingMode", "Q", buffer_hazards),
        METHOD("device", "@", buffer_device),
        {0},
    },
    destroy_buffer,
};

static void check_buffer(unsigned long bytes, unsigned long options) {
    if (bytes == 0 || bytes > max_buffer_bytes) refuse("a buffer cannot have %lu bytes", bytes);
    if (options != STORAGE_SHARED && options != STORAGE_PRIVATE << STORAGE_SHIFT &&
        options != HAZARDS_UNTRACKED << HAZARDS_SHIFT)
        refuse("it knows only shared and private buffers, and untracked ones that are shared");
}

static id wrap(id device, void *memory, size_t bytes, unsigned long options, void *allocation) {
    struct buffer *buffer = create(&buffer_class, sizeof *buffer);
    buffer->memory = memory;
    buffer->bytes = bytes;
    buffer->allocation = allocation;
    buffer->storage = options % (1 << HAZARDS_SHIFT) >> STORAGE_SHIFT;
    buffer->untracked = options >> HAZARDS_SHIFT == HAZARDS_UNTRACKED;
    buffer->gpu = gpu_of(device);
    return &buffer->object;
}

/* Metal's zeros are not copied, since tilec promises none. */
static id new_buffer(id self, SEL selector, unsigned long bytes, unsigned long options) {
    check_buffer(bytes, options);
    void *memory;
    if (must_fail(selector) || posix_memalign(&memory, BUFFER_ALIGNMENT, bytes)) return NULL;
    memset(memory, 0xff, bytes < POISONED_BYTES ? bytes : POISONED_BYTES);
    return wrap(self, memory, bytes, options, memory);
}

static id new_buffer_no_copy(id self, SEL selector, void *memory, unsigned long bytes,
                             unsigned long options, id deallocator) {
    check_buffer(bytes, options);
    if (deallocator) refuse("it knows no blocks");
    if (((uintptr_t)memory | bytes) % (unsigned long)sysconf(_SC_PAGESIZE))
        refuse("%lu bytes at %p are not whole pages", bytes, memory);
    bool mapped = msync(memory, bytes, MS_ASYNC) == 0;
    return mapped ? wrap(self, memory, bytes, options, NULL) : NULL;
}

/* ---- Devices ---- */

struct device {
    struct objc_object object;
    int index;
};

static id new_device(int index) {
    struct device *device = create(&device_class, sizeof *device);
    device->index = index;
    return &device->object;
}

int gpu_of(id device) { return ((struct device *)device)->index; }
id device_with(int gpu) { return autorelease(new_device(gpu)); }

id MTLCopyAllDevices(void) {
    standin_check_driver();
    id devices[MAX_DEVICES];
    long wanted = setting("TILEC_METAL_DEVICES", 1);
    int count = 0;
    for (; count < wanted && count < MAX_DEVICES; count++) devices[count] = new_device(count);
    return new_array(devices, (size_t)count);
}

id MTLCreateSystemDefaultDevice(void) {
    return setting("TILEC_METAL_DEVICES", 1) ? new_device(0) : NULL;
}

static id device_name(struct device *self, SEL selector) {
    char name[32];
    snprintf(name, sizeof name, "Metal stand-in %d", self->index);
    return autorelease(new_string(name));
}

static id device_architecture(id self, SEL selector) {
    refuse("it knows only that devices have an architecture");
}

static bool supports_family(id self, SEL selector, long family) {
    long own = setting("TILEC_METAL_FAMILY", 10);
    if (family == 5002) return own >= 7 && setting("TILEC_METAL_SYSTEM", 26) >= 26; /* Metal 4 */
    return family > 1000 && family <= 1000 + own;
}

static uint64_t registry_id(id self, SEL selector) { return 1000 + (uint64_t)gpu_of(self); }
static uint64_t working_set(id self, SEL selector) { return working_set_bytes; }
static unsigned long max_buffer(id self, SEL selector) { return max_buffer_bytes; }

const struct class device_class = {
    "MTLDevice",
    .methods =
        (const struct method[]){
            METHOD("name", "@", device_name),
            METHOD_SINCE(14, "architecture", "@", device_architecture),
            METHOD("registryID", "Q", registry_id),
            METHOD("supportsFamily:", "Bq", supports_family),
            METHOD("recommendedMaxWorkingSetSize", "Q", working_set),
            METHOD("maxBufferLength", "Q", max_buffer),
            METHOD("newBufferWithLength:options:", "@QQ", new_buffer),
            METHOD("newBufferWithBytesNoCopy:length:options:deallocator:", "@^QQ@",
                   new_buffer_no_copy),
            METHOD("newLibraryWithSource:options:error:", "@@@E", new_library),
            METHOD("newComputePipelineStateWithFunction:error:", "@@E", new_pipeline),
            METHOD("newCommandQueue", "@", new_queue),
            {0},
        },
};
