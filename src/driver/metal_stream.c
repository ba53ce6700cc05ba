/* Streams and events.
 *
 * A stream is a command queue. A command buffer costs far more than a dispatch, so while the GPU is
 * busy, dispatches gather in a batch; an idle GPU gets its work at once. The encoders are serial
 * and Metal tracks the buffers, so no barriers are needed. A command buffer retains what it uses.
 */
#include "driver/metal.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum {
    BATCH_DISPATCHES = 32,
    MAX_COMMITTED = 32, /* a queue blocks at 64 */
};

struct stream {
    object queue;
    object commands, encoder;        /* the open batch, or NULL */
    int dispatches;                  /* in it */
    object committed[MAX_COMMITTED]; /* oldest first */
    int committed_count;
    object failed; /* the first command buffer to fail since the last wait */
};

/* ---- Command buffers ---- */

static tilec_status report_failure(const struct metal_api *api, object commands) {
    object error = SEND(api, commands, error);
    bool memory = SEND(api, error, error_code) == MTL_ERROR_OUT_OF_MEMORY;
    return error_set(memory ? TILEC_OUT_OF_MEMORY : TILEC_DEVICE_ERROR, "the GPU's work failed: %s",
                     metal_error_text(api, error));
}

static void retire_oldest(const struct metal_api *api, struct stream *stream) {
    object oldest = stream->committed[0];
    SEND(api, oldest, wait);
    if (!stream->failed && SEND(api, oldest, status) == MTL_STATUS_ERROR)
        stream->failed = oldest;
    else
        SEND(api, oldest, release);
    stream->committed_count--;
    memmove(stream->committed, stream->committed + 1,
            (size_t)stream->committed_count * sizeof oldest);
}

static void retire_finished(const struct metal_api *api, struct stream *stream) {
    while (stream->committed_count &&
           SEND(api, stream->committed[0], status) >= MTL_STATUS_COMPLETED)
        retire_oldest(api, stream);
}

static void commit(const struct metal_api *api, struct stream *stream) {
    if (!stream->commands) return;
    if (stream->committed_count == MAX_COMMITTED) retire_oldest(api, stream);
    SEND(api, stream->encoder, end_encoding);
    SEND(api, stream->encoder, release);
    SEND(api, stream->commands, commit);
    stream->committed[stream->committed_count++] = stream->commands;
    stream->commands = stream->encoder = NULL;
    stream->dispatches = 0;
}

static void finish(const struct metal_api *api, struct stream *stream) {
    commit(api, stream);
    while (stream->committed_count) retire_oldest(api, stream);
}

/* ---- Streams ---- */

tilec_status metal_stream_create(struct device *device, const void *borrowed, void **created) {
    if (borrowed) return error_set(TILEC_UNSUPPORTED, "a Metal device cannot borrow a stream");
    struct stream *stream = calloc(1, sizeof *stream);
    if (!stream) return error_set(TILEC_OUT_OF_MEMORY, "out of memory");
    AUTORELEASE(api_of(device));
    stream->queue = SEND(api_of(device), metal_of(device)->gpu, new_queue);
    if (!stream->queue) {
        free(stream);
        return error_set(TILEC_DEVICE_ERROR, "Metal cannot make a command queue");
    }
    *created = stream;
    return TILEC_OK;
}

void metal_stream_destroy(struct device *device, void *opened) {
    const struct metal_api *api = api_of(device);
    struct stream *stream = opened;
    AUTORELEASE(api);
    finish(api, stream);
    SEND(api, stream->failed, release);
    SEND(api, stream->queue, release);
    free(stream);
}

tilec_status metal_wait(struct device *device, void *opened) {
    const struct metal_api *api = api_of(device);
    struct stream *stream = opened;
    AUTORELEASE(api);
    finish(api, stream);
    if (!stream->failed) return TILEC_OK;
    tilec_status status = report_failure(api, stream->failed);
    SEND(api, stream->failed, release);
    stream->failed = NULL;
    return status;
}

tilec_status metal_begin_dispatch(struct device *device, void *opened, object pipeline,
                                  object *encoder) {
    const struct metal_api *api = api_of(device);
    struct stream *stream = opened;
    if (!stream->commands) {
        object commands = SEND(api, stream->queue, commands);
        stream->encoder = SEND(api, SEND(api, commands, encoder), retain);
        if (!stream->encoder)
            return error_set(TILEC_DEVICE_ERROR, "Metal cannot make a command buffer");
        stream->commands = SEND(api, commands, retain);
    }
    *encoder = stream->encoder;
    SEND(api, *encoder, set_pipeline, pipeline);
    return TILEC_OK;
}

void metal_end_dispatch(struct device *device, void *opened, unsigned long groups, int threads) {
    const struct metal_api *api = api_of(device);
    struct stream *stream = opened;
    struct metal_size grid = {groups, 1, 1}, group = {(unsigned long)threads, 1, 1};
    SEND(api, stream->encoder, dispatch, grid, group);
    retire_finished(api, stream);
    if (++stream->dispatches == BATCH_DISPATCHES || !stream->committed_count) commit(api, stream);
}

/* ---- Events ---- */

/* A stream reaches an event when the GPU ends the work before it, or at once if there is none. */
struct moment {
    object work;
    double recorded;
};

struct event {
    pthread_mutex_t lock;
    struct moment moment;
};

/* By the clock in which Metal gives the GPU's times. */
static double host_seconds(void) {
    struct timespec now;
#if defined(__APPLE__)
    clock_gettime(CLOCK_UPTIME_RAW, &now);
#else
    clock_gettime(CLOCK_MONOTONIC, &now);
#endif
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

tilec_status metal_event_create(struct device *device, void **created) {
    (void)device;
    struct event *event = calloc(1, sizeof *event);
    if (!event) return error_set(TILEC_OUT_OF_MEMORY, "out of memory");
    pthread_mutex_init(&event->lock, NULL);
    *created = event;
    return TILEC_OK;
}

void metal_event_destroy(struct device *device, void *opened) {
    struct event *event = opened;
    AUTORELEASE(api_of(device));
    SEND(api_of(device), event->moment.work, release);
    pthread_mutex_destroy(&event->lock);
    free(event);
}

tilec_status metal_event_record(struct device *device, void *opened, void *recorded) {
    const struct metal_api *api = api_of(device);
    struct stream *stream = opened;
    struct event *event = recorded;
    AUTORELEASE(api);
    commit(api, stream);
    object last = stream->committed_count ? stream->committed[stream->committed_count - 1] : NULL;

    pthread_mutex_lock(&event->lock);
    SEND(api, event->moment.work, release);
    event->moment = (struct moment){SEND(api, last, retain), host_seconds()};
    pthread_mutex_unlock(&event->lock);
    return TILEC_OK;
}

static tilec_status await_event(const struct metal_api *api, struct event *event, double *seconds) {
    pthread_mutex_lock(&event->lock);
    struct moment moment = event->moment;
    SEND(api, moment.work, retain);
    pthread_mutex_unlock(&event->lock);

    SEND(api, moment.work, wait);
    bool failed = SEND(api, moment.work, status) == MTL_STATUS_ERROR;
    tilec_status status = failed ? report_failure(api, moment.work) : TILEC_OK;
    *seconds = fmax(moment.recorded, SEND(api, moment.work, end_time));
    SEND(api, moment.work, release);
    return status;
}

tilec_status metal_event_seconds(struct device *device, void *start, void *end, double *seconds) {
    double from, to;
    AUTORELEASE(api_of(device));
    TRY(await_event(api_of(device), start, &from));
    TRY(await_event(api_of(device), end, &to));
    *seconds = to - from;
    return TILEC_OK;
}
