/* Streams, and the way of each dispatch onto one. */
#include "runtime/runtime.h"

#include <stdlib.h>

static void stream_start(tilec_stream *stream, tilec_device *device, uint64_t scratch_limit) {
    stream->device = device_retain(device);
    lock_create(&stream->lock);
    stream->scratch = (struct scratch){stream, .buffer.device = device,
                                       .limit = scratch_limit ? scratch_limit : UINT64_MAX};
    stream->arrivals = stream->parts = stream->scratch;
}

tilec_status tilec_stream_create(tilec_device *device, const tilec_stream_options *options,
                                 tilec_stream **stream) {
    NEED(stream);
    *stream = NULL;
    NEED(device);
    tilec_stream_options chosen;
    TRY(READ_SIZED(tilec_stream_options, &chosen, options));

    tilec_stream *made = calloc(1, sizeof *made);
    if (!made) return out_of_memory();
    tilec_status status =
        device->driver->stream_create(device->opened, chosen.borrowed, &made->opened);
    if (status != TILEC_OK) {
        free(made);
        return status;
    }
    made->number = ++device->streams_made;
    made->borrowed = chosen.borrowed || device->borrowed;
    made->print = chosen.print;
    made->print_user = chosen.print_user;
    stream_start(made, device, chosen.scratch_limit);
    memory_add_stream(made);
    *stream = made;
    return TILEC_OK;
}

tilec_status recorder_create(const tilec_stream *like, tilec_graph *graph,
                             tilec_stream **recorder) {
    *recorder = calloc(1, sizeof **recorder);
    if (!*recorder) return out_of_memory();
    (*recorder)->graph = graph;
    stream_start(*recorder, like->device, like->scratch.limit);
    return TILEC_OK;
}

void stream_destroy(tilec_stream *stream) {
    tilec_device *device = stream->device;
    if (!stream->graph) {
        memory_remove_stream(stream);
        device->driver->stream_destroy(device->opened, stream->opened);
    }
    log_free(stream->log);
    memo_free(stream->memo);
    relaunches_free(stream->relaunches);
    tilec_buffer_release(stream->scratch.held);
    tilec_buffer_release(stream->arrivals.held);
    tilec_buffer_release(stream->parts.held);
    lock_destroy(&stream->lock);
    free(stream);
    tilec_device_release(device);
}

void tilec_stream_release(tilec_stream *stream) {
    if (stream && !stream->graph) stream_destroy(stream);
}

/* ---- The caller's own streams ---- */

uint64_t stream_capture(const tilec_stream *stream) {
    const tilec_device *device = stream->device;
    if (!stream->borrowed || !device->driver->capture) return 0;
    return device->driver->capture(device->opened, stream->opened);
}

tilec_status stream_check_uncaptured(const tilec_stream *stream, const char *what) {
    if (!stream_capture(stream)) return TILEC_OK;
    return error_set(TILEC_INVALID_ARGUMENT,
                     "%s waits for the stream, which cannot be done while it is being captured",
                     what);
}

tilec_status stream_end_work(tilec_stream *stream, tilec_status status) {
    const tilec_device *device = stream->device;
    tilec_status sent = stream->borrowed && device->driver->flush
                            ? device->driver->flush(device->opened, stream->opened)
                            : TILEC_OK;
    lock_give(&stream->lock);
    return sent == TILEC_OK ? status : sent;
}

/* ---- Work ---- */

static tilec_status queue(tilec_stream *stream, const struct program *program, void *code,
                          const struct call *call) {
    const tilec_device *device = stream->device;
    tilec_status status =
        device->profile && !stream_capture(stream)
            ? profile_launch(stream, program, code, call)
            : device->driver->launch(device->opened, stream->opened, program, code, call);
    stream_note_work(stream);
    return status;
}

tilec_status stream_dispatch(tilec_stream *stream, const struct program *program, void *code,
                             struct call *call) {
    if (!program->plan->log_sites.count) return queue(stream, program, code, call);
    TRY(stream_check_uncaptured(stream, "a kernel with 'print' or 'assert'"));
    TRY(log_attach(stream, call));
    call->count++;
    tilec_status status = queue(stream, program, code, call);
    call->count--;
    return status == TILEC_OK ? log_collect(stream, program->plan) : status;
}

tilec_status stream_take(tilec_stream *stream, const struct loaded *loaded, struct call *call) {
    const struct plan *plan = loaded->program.plan;
    if (plan->stream_k.steps) TRY(parts_attach(stream, plan, call));
    if (stream->graph) return graph_add_dispatch(stream->graph, loaded, call);
    if (plan->stream_k.steps && call->shares.cut) TRY(parts_clear_arrivals(stream, stream));
    return stream_dispatch(stream, &loaded->program, loaded->code, call);
}

tilec_status stream_end_wait(tilec_stream *stream, tilec_status status) {
    if (status == TILEC_OK) stream->unfenced = false;
    lock_give(&stream->lock);
    return status;
}

tilec_status tilec_stream_wait(tilec_stream *stream) {
    NEED_TO_RUN(stream);
    TRY(stream_check_uncaptured(stream, __func__));
    const tilec_device *device = stream->device;
    lock_take(&stream->lock);
    TRY(stream_end_wait(stream, device->driver->wait(device->opened, stream->opened)));
    return log_report(stream);
}
