/* Events. A device that runs on the host has reached each one by the time that it is recorded. */
#include "runtime/runtime.h"

#include <stdlib.h>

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
    tilec_status status = device->driver->event_create(device->opened, true, &made->opened);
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
    if (status == TILEC_OK) event->recorded = true;
    return stream_end_work(stream, status);
}

static bool may_be_ahead(const tilec_event *event) {
    return event->recorded && !event->device->driver->on_host;
}

tilec_status tilec_event_wait(tilec_event *event) {
    NEED(event);
    const tilec_device *device = event->device;
    return may_be_ahead(event) ? device->driver->event_wait(device->opened, event->opened)
                               : TILEC_OK;
}

tilec_status tilec_event_query(tilec_event *event, int32_t *reached) {
    NEED(event);
    NEED(reached);
    const tilec_device *device = event->device;
    bool done = true;
    *reached = false;
    if (may_be_ahead(event)) TRY(device->driver->event_query(device->opened, event->opened, &done));
    *reached = done;
    return TILEC_OK;
}

tilec_status tilec_stream_follow(tilec_stream *stream, tilec_event *event) {
    NEED_TO_RUN(stream);
    NEED(event);
    const tilec_device *device = stream->device, *its = event->device;
    if (!may_be_ahead(event) || !device->driver->follow || its->driver != device->driver)
        return tilec_event_wait(event);
    lock_take(&stream->lock);
    tilec_status status =
        device->driver->follow(device->opened, stream->opened, its->opened, event->opened);
    lock_give(&stream->lock);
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
