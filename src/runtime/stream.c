/* Streams and events. */
#include "runtime/runtime.h"

#include <stdlib.h>

static void stream_start(tilec_stream *stream, tilec_device *device, uint64_t scratch_limit) {
    stream->device = device_retain(device);
    lock_create(&stream->lock);
    scratch_create(&stream->scratch, device, scratch_limit);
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
    made->print = chosen.print;
    made->print_user = chosen.print_user;
    stream_start(made, device, chosen.scratch_limit);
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
    log_free(stream->log);
    scratch_destroy(&stream->scratch);
    if (!stream->graph) device->driver->stream_destroy(device->opened, stream->opened);
    lock_destroy(&stream->lock);
    free(stream);
    tilec_device_release(device);
}

void tilec_stream_release(tilec_stream *stream) {
    if (stream && !stream->graph) stream_destroy(stream);
}

tilec_status stream_dispatch(tilec_stream *stream, const struct program *program, void *code,
                             struct call *call) {
    const tilec_device *device = stream->device;
    bool logs = program->plan->log_sites.count > 0;
    if (logs) TRY(log_attach(stream, call));
    call->count += logs;
    tilec_status status =
        device->driver->launch(device->opened, stream->opened, program, code, call);
    call->count -= logs;
    return logs && status == TILEC_OK ? log_collect(stream, program->plan) : status;
}

tilec_status tilec_stream_wait(tilec_stream *stream) {
    NEED_TO_RUN(stream);
    const tilec_device *device = stream->device;
    lock_take(&stream->lock);
    tilec_status status = device->driver->wait(device->opened, stream->opened);
    lock_give(&stream->lock);
    return status == TILEC_OK ? log_report(stream) : status;
}

/* ---- Events ---- */

struct tilec_event {
    tilec_device *device;
    void *opened;
    atomic_bool recorded;
};

tilec_status tilec_event_create(tilec_device *device, tilec_event **event) {
    NEED(event);
    *event = NULL;
    NEED(device);
    tilec_event *made = calloc(1, sizeof *made);
    if (!made) return out_of_memory();
    tilec_status status = device->driver->event_create(device->opened, &made->opened);
    if (status != TILEC_OK) {
        free(made);
        return status;
    }
    made->device = device_retain(device);
    *event = made;
    return TILEC_OK;
}

void tilec_event_release(tilec_event *event) {
    if (!event) return;
    tilec_device *device = event->device;
    device->driver->event_destroy(device->opened, event->opened);
    free(event);
    tilec_device_release(device);
}

tilec_status tilec_event_record(tilec_stream *stream, tilec_event *event) {
    NEED_TO_RUN(stream);
    NEED(event);
    const tilec_device *device = stream->device;
    if (event->device != device) return wrong_device("the event", event->device, device);

    lock_take(&stream->lock);
    tilec_status status =
        device->driver->event_record(device->opened, stream->opened, event->opened);
    lock_give(&stream->lock);
    if (status == TILEC_OK) event->recorded = true;
    return status;
}

tilec_status tilec_event_seconds(tilec_event *start, tilec_event *end, double *seconds) {
    NEED(start);
    NEED(end);
    NEED(seconds);
    const tilec_device *device = start->device;
    if (end->device != device) return wrong_device("the end event", end->device, device);
    if (!start->recorded || !end->recorded)
        return error_set(TILEC_INVALID_ARGUMENT, "the %s event was never recorded",
                         start->recorded ? "end" : "start");
    return device->driver->event_seconds(device->opened, start->opened, end->opened, seconds);
}
