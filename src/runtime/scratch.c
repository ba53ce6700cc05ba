/* The memory in which the launches of one operation leave results for each other.
 *
 * A stream runs its work in order, so one buffer serves all of its operations. But launches that
 * the caller captures will run at any time and on any stream, so each capture gets memory of its
 * own, for the life of its graph. */
#include "runtime/runtime.h"

#include <inttypes.h>

/* A need that creeps up is met by doubling. */
static uint64_t ample(const struct scratch *scratch, uint64_t had, uint64_t bytes) {
    uint64_t twice = 2 * had < scratch->limit ? 2 * had : scratch->limit;
    return twice > bytes ? twice : bytes;
}

static tilec_status use_own(struct scratch *scratch, uint64_t bytes) {
    uint64_t had = scratch->held ? scratch->held->bytes : 0;
    if (bytes > had) {
        tilec_device *device = scratch->stream->device;
        uint64_t wanted = ample(scratch, had, bytes);
        tilec_buffer_release(scratch->held);
        if (wanted == bytes || tilec_buffer_create(device, wanted, NULL, &scratch->held))
            TRY(tilec_buffer_create(device, bytes, NULL, &scratch->held));
        scratch->new_held = true;
    }
    scratch->buffer.memory = scratch->held->memory;
    scratch->buffer.bytes = scratch->held->bytes;
    return TILEC_OK;
}

static tilec_status use_lent(struct scratch *scratch, uint64_t capture, uint64_t bytes) {
    uint64_t had = capture == scratch->capture ? scratch->buffer.bytes : 0;
    if (bytes <= had) return TILEC_OK;
    bytes = ample(scratch, had, bytes);
    TRY(memory_lend(scratch->stream, bytes, &scratch->buffer.memory));
    scratch->buffer.bytes = bytes;
    scratch->new_lent = true;
    return TILEC_OK;
}

tilec_status scratch_check(const struct scratch *scratch, uint64_t bytes) {
    if (bytes <= scratch->limit) return TILEC_OK;
    return error_set(TILEC_OUT_OF_MEMORY,
                     "it needs %" PRIu64 " bytes of scratch memory, but the stream's "
                     "scratch_limit is %" PRIu64,
                     bytes, scratch->limit);
}

tilec_status scratch_take(struct scratch *scratch, uint64_t bytes) {
    TRY(scratch_check(scratch, bytes));
    if (!bytes) return TILEC_OK;
    if (bytes > scratch->most_taken) scratch->most_taken = bytes;
    uint64_t capture = stream_capture(scratch->stream);
    tilec_status status = capture ? use_lent(scratch, capture, bytes) : use_own(scratch, bytes);
    scratch->capture = status == TILEC_OK ? capture : 0;
    return status;
}
