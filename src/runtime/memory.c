#include "runtime/runtime.h"

#include <inttypes.h>
#include <stdlib.h>

enum {
    SMALLEST = 256,
    LARGEST_ROUNDED = 64 << 20,
    SHARE = 8,      /* the line, and by default the idle blocks, may have one part in so many */
    ALIGNMENT = 16, /* that a caller's allocator must give */
};

/* ---- Sizes ---- */

static uint64_t step_at(uint64_t bytes) { return (UINT64_C(1) << log2_of(bytes)) / POOL_STEPS; }

/* Rounding lets a size that creeps up use the same block, but would waste much of a large one. */
static uint64_t block_bytes(const struct memory_pool *pool, uint64_t bytes) {
    if (bytes <= SMALLEST) return SMALLEST;
    if (bytes > LARGEST_ROUNDED || pool->options.allocate) return bytes;
    return bytes + -bytes % step_at(bytes);
}

static struct pool_block **bin_for(struct memory_pool *pool, uint64_t bytes) {
    return &pool->idle[(uint64_t)log2_of(bytes) * POOL_STEPS + bytes / step_at(bytes) % POOL_STEPS];
}

/* ---- The driver's memory, or the caller's; never under the lock ---- */

static tilec_status ask_allocator(tilec_device *device, struct pool_block *block) {
    const tilec_device_options *options = &device->pool.options;
    tilec_memory given = {0};
    if (options->allocate(options->user, block->bytes, &given) != TILEC_OK)
        return error_set(TILEC_OUT_OF_MEMORY, "the allocator refused %" PRIu64 " bytes",
                         block->bytes);
    tilec_status status =
        given.address % ALIGNMENT
            ? error_set(TILEC_INVALID_ARGUMENT, "it is not aligned to %d bytes", ALIGNMENT)
            : device->driver->borrow(device->opened, given, block->bytes, &block->memory);
    if (status == TILEC_OK) return TILEC_OK;
    options->release(options->user, block->bytes, given);
    return error_set(status, "the allocator's memory cannot be used: %s", tilec_error());
}

static tilec_status allocate(tilec_device *device, uint64_t bytes, struct pool_block **block) {
    struct pool_block *made = calloc(1, sizeof *made);
    if (!made) return out_of_memory();
    made->bytes = bytes;
    made->holders = 1;
    tilec_status status = device->pool.options.allocate
                              ? ask_allocator(device, made)
                              : device->driver->allocate(device->opened, bytes, &made->memory);
    if (status == TILEC_OK)
        *block = made;
    else
        free(made);
    return status;
}

static void let_go(void *block) {
    if (atomic_fetch_sub(&((struct pool_block *)block)->holders, 1) == 1) free(block);
}

static void give_back(tilec_device *device, struct pool_block *blocks) {
    const tilec_device_options *options = &device->pool.options;
    for (struct pool_block *block = blocks, *next; block; block = next) {
        next = block->next;
        if (block->fence) {
            device->driver->event_destroy(device->opened, block->fence);
        } else if (options->allocate) {
            if (device->driver->unborrow) device->driver->unborrow(device->opened, block->memory);
            options->release(options->user, block->bytes, block->memory.native);
        } else {
            device->driver->release(device->opened, block->memory);
        }
        let_go(block);
    }
}

/* ---- The line, under the lock ---- */

static void push(struct pool_block **list, struct pool_block *block) {
    block->next = *list;
    *list = block;
}

static struct pool_block *pop(struct pool_block **list) {
    struct pool_block *block = *list;
    *list = block->next;
    block->next = NULL;
    return block;
}

static void join(struct line_of_blocks *line, struct pool_block *block) {
    *line->end = block;
    line->end = &block->next;
}

static struct pool_block *leave(struct line_of_blocks *line) {
    if (!line->first->next) line->end = &line->first;
    return pop(&line->first);
}

static bool make_spare_fence(tilec_device *device) {
    struct pool_block *spare = calloc(1, sizeof *spare);
    if (spare && device->driver->event_create(device->opened, false, &spare->fence) == TILEC_OK) {
        spare->holders = 1;
        push(&device->pool.spare_fences, spare);
        return true;
    }
    free(spare);
    return false;
}

/* An event on a stream that the caller is capturing would only go into their graph. */
static bool fence(tilec_stream *stream) {
    tilec_device *device = stream->device;
    struct memory_pool *pool = &device->pool;
    if (!atomic_exchange(&stream->unfenced, false)) return true;
    bool recorded = !stream_capture(stream) && (pool->spare_fences || make_spare_fence(device)) &&
                    device->driver->event_record(device->opened, stream->opened,
                                                 pool->spare_fences->fence) == TILEC_OK;
    if (recorded)
        join(&pool->waiting, pop(&pool->spare_fences));
    else
        stream->unfenced = true;
    pool->fences_recorded += recorded;
    return recorded;
}

static void fence_released(struct memory_pool *pool) {
    if (!pool->unfenced.first) return;
    for (tilec_stream *stream = pool->streams; stream; stream = stream->next)
        if (!fence(stream)) return;
    while (pool->unfenced.first) join(&pool->waiting, leave(&pool->unfenced));
}

static void make_idle(struct memory_pool *pool, struct pool_block *block) {
    push(block->exposed ? &pool->unwanted : bin_for(pool, block->bytes), block);
    if (!block->exposed) pool->idle_bytes += block->bytes;
}

/* A device that has failed will run nothing more. */
static bool is_passed(tilec_device *device, void *event) {
    bool done = true;
    return device->driver->event_query(device->opened, event, &done) != TILEC_OK || done;
}

static void advance(tilec_device *device) {
    struct memory_pool *pool = &device->pool;
    fence_released(pool);
    for (struct pool_block *first; (first = pool->waiting.first);) {
        if (first->fence && !is_passed(device, first->fence)) break;
        pool->waiting_bytes -= leave(&pool->waiting)->bytes;
        pool->fences_passed += first->fence != NULL;
        if (first->fence)
            push(&pool->spare_fences, first);
        else
            make_idle(pool, first);
    }
    for (struct pool_block **link = &pool->lent; *link;) {
        if ((*link)->holders > 1) {
            link = &(*link)->next;
            continue;
        }
        pool->used_bytes -= (*link)->bytes;
        make_idle(pool, pop(link));
    }
}

static struct pool_block *reuse(struct memory_pool *pool, uint64_t bytes) {
    struct pool_block **link = bin_for(pool, bytes);
    while (*link && (*link)->bytes < bytes) link = &(*link)->next;
    if (!*link) return NULL;
    pool->idle_bytes -= (*link)->bytes;
    return pop(link);
}

/* ---- Under the lock, which these give up, if only for a while ---- */

/* The largest blocks go first. */
static void unlock_keeping(tilec_device *device, uint64_t limit) {
    struct memory_pool *pool = &device->pool;
    struct pool_block *unwanted = pool->unwanted;
    pool->unwanted = NULL;
    for (int bin = COUNT_OF(pool->idle) - 1; pool->idle_bytes > limit; bin--) {
        while (pool->idle[bin] && pool->idle_bytes > limit) {
            pool->idle_bytes -= pool->idle[bin]->bytes;
            push(&unwanted, pop(&pool->idle[bin]));
        }
    }
    lock_give(&pool->lock);
    give_back(device, unwanted);
}

/* Waits for the head of the line, and takes the lock again. The event may meanwhile be recorded
 * anew, which only makes the wait longer. */
static void await_line(tilec_device *device) {
    struct memory_pool *pool = &device->pool;
    void *event = pool->waiting.first->fence;
    lock_give(&pool->lock);
    device->driver->event_wait(device->opened, event);
    lock_take(&pool->lock);
    advance(device);
}

/* Other threads may go on adding to the line, so this waits only for what is in it now. */
static void await_whole_line(tilec_device *device) {
    struct memory_pool *pool = &device->pool;
    advance(device);
    for (uint64_t last = pool->fences_recorded; pool->fences_passed < last;) await_line(device);
}

/* ---- Blocks ---- */

static struct pool_block *find_idle(tilec_device *device, uint64_t bytes) {
    struct memory_pool *pool = &device->pool;
    lock_take(&pool->lock);
    struct pool_block *block = reuse(pool, bytes);
    if (!block) advance(device);
    while (!block && !(block = reuse(pool, bytes)) && pool->waiting.first &&
           pool->waiting_bytes > device->opened->memory_bytes / SHARE)
        await_line(device);
    unlock_keeping(device, pool->options.pool_limit);
    return block;
}

static void trim(tilec_device *device) {
    lock_take(&device->pool.lock);
    await_whole_line(device);
    unlock_keeping(device, 0);
}

tilec_status memory_take(tilec_device *device, uint64_t bytes, struct pool_block **block) {
    struct memory_pool *pool = &device->pool;
    if (device->driver->on_host) {
        TRY(allocate(device, bytes ? bytes : 1, block));
    } else if (!(*block = find_idle(device, block_bytes(pool, bytes)))) {
        tilec_status status = allocate(device, block_bytes(pool, bytes), block);
        if (status == TILEC_OUT_OF_MEMORY) {
            trim(device);
            status = allocate(device, bytes > SMALLEST ? bytes : SMALLEST, block);
        }
        TRY(status);
    }
    pool->used_bytes += (*block)->bytes;
    return TILEC_OK;
}

void memory_give(tilec_device *device, struct pool_block *block) {
    struct memory_pool *pool = &device->pool;
    pool->used_bytes -= block->bytes;
    if (device->driver->on_host) {
        give_back(device, block);
        return;
    }
    lock_take(&pool->lock);
    join(&pool->unfenced, block);
    pool->waiting_bytes += block->bytes;
    if (block->exposed || pool->waiting_bytes + pool->idle_bytes > pool->options.pool_limit)
        advance(device);
    else
        fence_released(pool);
    unlock_keeping(device, pool->options.pool_limit);
}

tilec_status memory_lend(tilec_stream *stream, uint64_t bytes, struct memory *memory) {
    tilec_device *device = stream->device;
    struct pool_block *block;
    TRY(memory_take(device, bytes, &block));
    block->holders++;
    tilec_status status =
        device->driver->capture_hold(device->opened, stream->opened, let_go, block);
    *memory = block->memory;
    lock_take(&device->pool.lock);
    push(&device->pool.lent, block);
    lock_give(&device->pool.lock);
    return status;
}

uint64_t memory_kept_bytes(tilec_device *device) {
    struct memory_pool *pool = &device->pool;
    lock_take(&pool->lock);
    uint64_t bytes = pool->waiting_bytes + pool->idle_bytes;
    lock_give(&pool->lock);
    return bytes;
}

void tilec_device_trim(tilec_device *device) {
    if (device) trim(device);
}

/* ---- Streams, and the pool's own life ---- */

void memory_add_stream(tilec_stream *stream) {
    struct memory_pool *pool = &stream->device->pool;
    if (stream->device->driver->on_host) return;
    lock_take(&pool->lock);
    stream->next = pool->streams;
    pool->streams = stream;
    lock_give(&pool->lock);
}

/* Its work may use buffers that are released later, so it leaves a fence behind. */
void memory_remove_stream(tilec_stream *stream) {
    tilec_device *device = stream->device;
    struct memory_pool *pool = &device->pool;
    if (device->driver->on_host) return;
    lock_take(&pool->lock);
    while (!fence(stream) && !stream_capture(stream)) {
        lock_give(&pool->lock);
        device->driver->wait(device->opened, stream->opened);
        stream->unfenced = false;
        lock_take(&pool->lock);
    }
    tilec_stream **link = &pool->streams;
    while (*link != stream) link = &(*link)->next;
    *link = stream->next;
    advance(device);
    unlock_keeping(device, pool->options.pool_limit);
}

bool memory_await_work(tilec_device *device) {
    struct memory_pool *pool = &device->pool;
    bool all = true;
    lock_take(&pool->lock);
    for (tilec_stream *stream = pool->streams; stream; stream = stream->next) all &= fence(stream);
    await_whole_line(device);
    lock_give(&pool->lock);
    return all;
}

void memory_open(tilec_device *device, const tilec_device_options *options) {
    struct memory_pool *pool = &device->pool;
    pool->options = *options;
    if (!options->pool_limit && !options->allocate)
        pool->options.pool_limit = device->opened->memory_bytes / SHARE;
    pool->unfenced.end = &pool->unfenced.first;
    pool->waiting.end = &pool->waiting.first;
    lock_create(&pool->lock);
}

void memory_close(tilec_device *device) {
    trim(device);
    give_back(device, device->pool.lent);
    give_back(device, device->pool.spare_fences);
    lock_destroy(&device->pool.lock);
}
