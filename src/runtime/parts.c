/* The memory in which the groups of a stream-K kernel hand over their partial sums. Like scratch,
 * it belongs to a stream, a graph or a capture, whose launches run one after the other. */
#include "plan/formula.h"
#include "plan/shares.h"
#include "runtime/runtime.h"

static struct argument words_of(struct scratch *scratch, uint64_t bytes) {
    if (!bytes) return (struct argument){.present = true, .view = {.type = TILEC_U32, .rank = 1}};
    return (struct argument){
        .present = true,
        .view = {&scratch->buffer, .type = TILEC_U32, .rank = 1, .extents = {(int64_t)bytes / 4},
                 .strides = {1}},
        .memory = scratch->buffer.memory.handle,
        .address = scratch->buffer.memory.address,
    };
}

/* A limit on scratch is all for the operations, so under one the programs stay whole. */
tilec_status parts_attach(tilec_stream *owner, const struct plan *plan, struct call *call) {
    const struct target *target = &owner->device->opened->target;
    const struct stream_k *loop = &plan->stream_k;
    int64_t steps =
        owner->scratch.limit == UINT64_MAX ? (int64_t)formula_value(loop->steps, call) : 0;
    call->shares = choose_shares(target, loop, call, call_programs(call), steps);

    uint64_t counts = call->shares.cut ? 4 * (uint64_t)target->cores : 0;
    uint64_t parts = (uint64_t)(call->shares.cut * call->shares.parts) * (uint64_t)loop->part_bytes;
    TRY(scratch_take(&owner->arrivals, counts));
    TRY(scratch_take(&owner->parts, parts));
    call->arguments[loop->arrivals] = words_of(&owner->arrivals, counts);
    call->arguments[loop->parts] = words_of(&owner->parts, parts);
    return TILEC_OK;
}

/* Kernels leave the counts at 0. A capture may never be replayed, so it clears only for itself. */
tilec_status parts_clear_arrivals(tilec_stream *stream, tilec_stream *owner) {
    struct scratch *arrivals = &owner->arrivals;
    bool *is_new = arrivals->capture ? &arrivals->new_lent : &arrivals->new_held;
    if (!*is_new) return TILEC_OK;
    TRY(bytes_fill(stream, &arrivals->buffer, 0, 0, arrivals->buffer.bytes));
    *is_new = stream_capture(stream) != arrivals->capture;
    return TILEC_OK;
}
