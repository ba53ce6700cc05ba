#include "driver/host.h"

#include <inttypes.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

enum { ALIGNMENT = 256, HUGE_PAGE = 2 << 20 };

uint64_t host_memory_bytes(void) {
    long pages = sysconf(_SC_PHYS_PAGES), page_bytes = sysconf(_SC_PAGESIZE);
    return pages > 0 && page_bytes > 0 ? (uint64_t)pages * (uint64_t)page_bytes : 0;
}

tilec_status host_open(const struct target *target, const char *description,
                       struct device **device) {
    *device = malloc(sizeof **device);
    if (!*device) return error_set(TILEC_OUT_OF_MEMORY, "out of memory");
    **device = (struct device){*target, .memory_bytes = host_memory_bytes()};
    snprintf((*device)->description, sizeof(*device)->description, "%s", description);
    return TILEC_OK;
}

void host_close(struct device *device) { free(device); }

tilec_status host_count(int *count) {
    *count = 1;
    return TILEC_OK;
}

/* ---- Memory ---- */

/* More than the machine has is refused here: the system might promise it, and then kill the process
 * that touches it. Large buffers get huge pages, since walking down a column of a big matrix would
 * otherwise miss the TLB at every row. */
tilec_status host_allocate(struct device *device, uint64_t bytes, struct memory *memory) {
    bool too_much = bytes > SIZE_MAX / 2 || (device->memory_bytes && bytes > device->memory_bytes);
    bool large = bytes >= 2 * (uint64_t)HUGE_PAGE;
    void *start;
    if (too_much || posix_memalign(&start, large ? HUGE_PAGE : ALIGNMENT, bytes))
        return error_set(TILEC_OUT_OF_MEMORY, "out of memory for a buffer of %" PRIu64 " bytes",
                         bytes);
#ifdef MADV_HUGEPAGE
    if (large) madvise(start, bytes, MADV_HUGEPAGE);
#endif
    *memory = (struct memory){start, (uintptr_t)start, {.address = (uintptr_t)start}};
    return TILEC_OK;
}

tilec_status host_borrow(struct device *device, tilec_memory native, uint64_t bytes,
                         struct memory *memory) {
    (void)device;
    if (native.object)
        return error_set(TILEC_INVALID_ARGUMENT,
                         "a device that runs on the host borrows addresses, not objects");
    if (bytes && (!native.address || bytes > UINTPTR_MAX - native.address))
        return error_set(TILEC_INVALID_ARGUMENT,
                         "cannot borrow %" PRIu64 " bytes at address 0x%" PRIx64, bytes,
                         native.address);
    *memory = (struct memory){NULL, native.address, native};
    return TILEC_OK;
}

void host_release(struct device *device, struct memory memory) {
    (void)device;
    free(memory.handle);
}

/* ---- Streams ---- */

tilec_status host_stream_create(struct device *device, const void *borrowed, void **stream) {
    (void)device;
    *stream = NULL;
    if (!borrowed) return TILEC_OK;
    return error_set(TILEC_INVALID_ARGUMENT,
                     "a device that runs on the host has no streams to borrow");
}

void host_stream_destroy(struct device *device, void *stream) { (void)device, (void)stream; }

tilec_status host_wait(struct device *device, void *stream) {
    (void)device, (void)stream;
    return TILEC_OK;
}

/* The copies may overlap, because a buffer can be the caller's own memory. */
tilec_status host_write(struct device *device, void *stream, struct memory to, uint64_t offset,
                        const void *from, size_t bytes) {
    (void)device, (void)stream;
    if (bytes) memmove((void *)(uintptr_t)(to.address + offset), from, bytes);
    return TILEC_OK;
}

tilec_status host_read(struct device *device, void *stream, struct memory from, uint64_t offset,
                       void *to, size_t bytes) {
    (void)device, (void)stream;
    if (bytes) memmove(to, (const void *)(uintptr_t)(from.address + offset), bytes);
    return TILEC_OK;
}

/* ---- Events ---- */

tilec_status host_event_create(struct device *device, bool timed, void **event) {
    (void)device, (void)timed;
    *event = calloc(1, sizeof(atomic_llong)); /* in nanoseconds */
    return *event ? TILEC_OK : error_set(TILEC_OUT_OF_MEMORY, "out of memory");
}

void host_event_destroy(struct device *device, void *event) {
    (void)device;
    free(event);
}

tilec_status host_event_record(struct device *device, void *stream, void *event) {
    (void)device, (void)stream;
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    *(atomic_llong *)event = now.tv_sec * 1000000000LL + now.tv_nsec;
    return TILEC_OK;
}

tilec_status host_event_seconds(struct device *device, void *start, void *end, double *seconds) {
    (void)device;
    *seconds = 1e-9 * (double)(*(atomic_llong *)end - *(atomic_llong *)start);
    return TILEC_OK;
}
