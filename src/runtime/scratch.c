/* The memory in which the launches of one operation leave results for each other.
 *
 * A stream runs its work in order, so one buffer serves all of its operations, as long as no two
 * of them queue their launches at the same time. */
#include "runtime/runtime.h"

#include <inttypes.h>

void scratch_create(struct scratch *scratch, tilec_device *device, uint64_t limit) {
    *scratch = (struct scratch){.buffer.device = device, .limit = limit ? limit : UINT64_MAX};
    lock_create(&scratch->lock);
}

static void make_empty(struct scratch *scratch) {
    tilec_buffer_release(scratch->held);
    scratch->held = NULL;
    scratch->buffer.bytes = 0;
}

void scratch_destroy(struct scratch *scratch) {
    make_empty(scratch);
    lock_destroy(&scratch->lock);
}

static tilec_status resize(struct scratch *scratch, uint64_t bytes) {
    make_empty(scratch);
    TRY(tilec_buffer_create(scratch->buffer.device, bytes, NULL, &scratch->held));
    scratch->buffer.memory = scratch->held->memory;
    scratch->buffer.bytes = bytes;
    return TILEC_OK;
}

/* Growing waits for the device, so a need that creeps up is met by doubling. */
static tilec_status grow(struct scratch *scratch, uint64_t bytes) {
    uint64_t ample = 2 * scratch->buffer.bytes;
    if (ample > scratch->limit) ample = scratch->limit;
    if (ample > bytes && resize(scratch, ample) == TILEC_OK) return TILEC_OK;
    return resize(scratch, bytes);
}

tilec_status scratch_take(struct scratch *scratch, uint64_t bytes) {
    if (bytes > scratch->limit)
        return error_set(TILEC_OUT_OF_MEMORY,
                         "it needs %" PRIu64 " bytes of scratch memory, but the stream's "
                         "scratch_limit is %" PRIu64,
                         bytes, scratch->limit);
    lock_take(&scratch->lock);
    tilec_status status = bytes > scratch->buffer.bytes ? grow(scratch, bytes) : TILEC_OK;
    if (status != TILEC_OK) scratch_give(scratch);
    return status;
}

void scratch_give(struct scratch *scratch) { lock_give(&scratch->lock); }
