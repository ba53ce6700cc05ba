/* A device's memory, and what is kept of it for the next buffer.
 *
 * A released block may still be in use by queued work, and nothing records on which streams. So an
 * event, a fence, goes on each stream that has had work since its last, and the block waits in line
 * behind those. A launch thus costs the pool one store, and neither side waits for the other.
 * Only if the host runs so far ahead that the line holds much of the memory does it wait.
 *
 * A device that runs on the host has no line and keeps nothing: malloc is its pool. */
#pragma once

#include "driver/driver.h"
#include "runtime/lock.h"

#include <stdatomic.h>

enum { POOL_STEPS = 8 }; /* sizes to each power of two */

struct pool_block {
    struct pool_block *next;
    void *fence; /* then this is only an event in the line */
    struct memory memory;
    uint64_t bytes;
    atomic_bool exposed; /* the caller may have work of their own on it, so it is not used again */
    atomic_int holders;  /* the pool, and a graph of the caller's to which it is lent */
};

struct line_of_blocks {
    struct pool_block *first, **end;
};

struct memory_pool {
    tilec_device_options options;
    atomic_ullong used_bytes;

    struct lock lock; /* guards the rest; held to record and query events, but never to wait */
    tilec_stream *streams;
    struct line_of_blocks unfenced, waiting;
    struct pool_block *idle[64 * POOL_STEPS], *lent, *unwanted, *spare_fences;
    uint64_t waiting_bytes, idle_bytes;
    uint64_t fences_recorded, fences_passed;
};

void memory_open(tilec_device *device, const tilec_device_options *options);
void memory_close(tilec_device *device);

/* A stream is known to the pool for as long as it can have work. */
void memory_add_stream(tilec_stream *stream);
void memory_remove_stream(tilec_stream *stream);

tilec_status memory_take(tilec_device *device, uint64_t bytes, struct pool_block **block);
void memory_give(tilec_device *device, struct pool_block *block);

/* Memory for launches on a stream that the caller is capturing. It comes back by itself, when the
 * caller has destroyed the graph. */
tilec_status memory_lend(tilec_stream *stream, uint64_t bytes, struct memory *memory);

/* Waits for the work that the device's streams have now. Asking the driver to wait for the whole
 * device would spoil any capture of the caller's. False if some stream could take no fence, and
 * may still be at work. */
bool memory_await_work(tilec_device *device);

/* The bytes of released buffers that have not gone back to the driver. */
uint64_t memory_kept_bytes(tilec_device *device);
