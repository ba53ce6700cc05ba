/* What the drivers that work in host memory share. Their launches finish before they return, so a
 * stream is nothing and an event is a reading of the clock. */
#pragma once

#include "driver/driver.h"

uint64_t host_memory_bytes(void);

/* For a driver whose device is a bare `struct device`. */
tilec_status host_open(const struct target *target, const char *description,
                       struct device **device);
void host_close(struct device *device);

tilec_status host_count(int *count);
tilec_status host_allocate(struct device *device, uint64_t bytes, struct memory *memory);
tilec_status host_borrow(struct device *device, tilec_memory native, uint64_t bytes,
                         struct memory *memory);
void host_release(struct device *device, struct memory memory);
tilec_status host_stream_create(struct device *device, const void *borrowed, void **stream);
void host_stream_destroy(struct device *device, void *stream);
tilec_status host_wait(struct device *device, void *stream);
tilec_status host_write(struct device *device, void *stream, struct memory to, uint64_t offset,
                        const void *from, size_t bytes);
tilec_status host_read(struct device *device, void *stream, struct memory from, uint64_t offset,
                       void *to, size_t bytes);
tilec_status host_event_create(struct device *device, bool timed, void **event);
void host_event_destroy(struct device *device, void *event);
tilec_status host_event_record(struct device *device, void *stream, void *event);
tilec_status host_event_seconds(struct device *device, void *start, void *end, double *seconds);

#define HOST_DRIVER_FUNCTIONS                                                                      \
    .on_host = true, .bare_addresses = true, .count = host_count, .allocate = host_allocate,       \
    .borrow = host_borrow, .release = host_release, .stream_create = host_stream_create,           \
    .stream_destroy = host_stream_destroy, .wait = host_wait, .write = host_write,                 \
    .read = host_read, .event_create = host_event_create, .event_destroy = host_event_destroy,     \
    .event_record = host_event_record, .event_seconds = host_event_seconds
