/* Streams and events.
 *
 * A stream is a command queue. A command buffer costs far more than a dispatch, so while the GPU is
 * busy, dispatches gather in a batch; an idle GPU gets its work at once. A batch's dispatches
 * overlap, with barriers where they clash. Between batches, Metal's own tracking of buffers keeps
 * the order. A command buffer retains what it uses. */
#include "driver/metal/metal.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum {
    BATCH_DISPATCHES = 32,
    MAX_COMMITTED = 32, /* a queue blocks at 64 */
};

struct stream {
    pthread_mutex_t lock; /* since an event may be recorded beside any other call */
    object queue;
    object commands, encoder;        /* the open batch, or NULL */
    int dispatches;                  /* in it */
    double seconds;                  /* an estimate for them */
    struct footprint touched;        /* by them, since the last barrier */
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
    stream->dispatches = stream->touched.count = 0;
    stream->seconds = 0;
}

/* Commits the open batch, and gives the stream's last command buffer, retained, or NULL. */
static object last_work(const struct metal_api *api, struct stream *stream) {
    pthread_mutex_lock(&stream->lock);
    commit(api, stream);
    int count = stream->committed_count;
    object last = count ? SEND(api, stream->committed[count - 1], retain) : NULL;
    pthread_mutex_unlock(&stream->lock);
    return last;
}

static void await_work(const struct metal_api *api, struct stream *stream) {
    object last = last_work(api, stream);
    SEND(api, last, wait);
    SEND(api, last, release);
}

/* Gives the first command buffer to have failed, for the caller to release; or NULL. */
static object finish(const struct metal_api *api, struct stream *stream) {
    await_work(api, stream);
    pthread_mutex_lock(&stream->lock);
    while (stream->committed_count) retire_oldest(api, stream);
    object failed = stream->failed;
    stream->failed = NULL;
    pthread_mutex_unlock(&stream->lock);
    return failed;
}

/* ---- Streams ---- */

tilec_status metal_stream_create(struct device *device, const void *borrowed, void **created) {
    const struct metal_api *api = api_of(device);
    AUTORELEASE(api);
    object theirs = borrowed ? *(const object *)borrowed : NULL;
    if (borrowed) TRY(metal_check_owner(device, theirs, "MTLCommandQueue"));
    struct stream *stream = calloc(1, sizeof *stream);
    if (!stream) return error_set(TILEC_OUT_OF_MEMORY, "out of memory");
    stream->queue =
        theirs ? SEND(api, theirs, retain) : SEND(api, metal_of(device)->gpu, new_queue);
    if (!stream->queue) {
        free(stream);
        return error_set(TILEC_DEVICE_ERROR, "Metal cannot make a command queue");
    }
    pthread_mutex_init(&stream->lock, NULL);
    *created = stream;
    return TILEC_OK;
}

void metal_stream_destroy(struct device *device, void *opened) {
    const struct metal_api *api = api_of(device);
    struct stream *stream = opened;
    AUTORELEASE(api);
    SEND(api, finish(api, stream), release);
    SEND(api, stream->queue, release);
    pthread_mutex_destroy(&stream->lock);
    free(stream);
}

tilec_status metal_wait(struct device *device, void *opened) {
    const struct metal_api *api = api_of(device);
    AUTORELEASE(api);
    object failed = finish(api, opened);
    tilec_status status = failed ? report_failure(api, failed) : TILEC_OK;
    SEND(api, failed, release);
    return status;
}

tilec_status metal_flush(struct device *device, void *opened) {
    AUTORELEASE(api_of(device));
    SEND(api_of(device), last_work(api_of(device), opened), release);
    return TILEC_OK;
}

void metal_drain(struct device *device, void *opened) { await_work(api_of(device), opened); }

double metal_queued_seconds(void *opened) {
    struct stream *stream = opened;
    pthread_mutex_lock(&stream->lock);
    double seconds = stream->seconds;
    pthread_mutex_unlock(&stream->lock);
    return seconds;
}

static bool open_batch(const struct metal_api *api, struct stream *stream) {
    object commands = SEND(api, stream->queue, commands);
    stream->encoder = SEND(api, SEND(api, commands, encoder, MTL_DISPATCH_CONCURRENT), retain);
    if (stream->encoder) stream->commands = SEND(api, commands, retain);
    return stream->encoder;
}

tilec_status metal_begin_dispatch(struct device *device, void *opened, object pipeline,
                                  double seconds, const struct footprint *footprint,
                                  object *encoder) {
    const struct metal_api *api = api_of(device);
    struct stream *stream = opened;
    pthread_mutex_lock(&stream->lock);
    if (stream->seconds + seconds > BATCH_SECONDS) commit(api, stream);
    if (!stream->commands && !open_batch(api, stream)) {
        pthread_mutex_unlock(&stream->lock);
        return error_set(TILEC_DEVICE_ERROR, "Metal cannot make a command buffer");
    }
    stream->seconds += seconds;
    *encoder = stream->encoder;
    while (footprints_clash(&stream->touched, footprint) ||
           !add_footprint(&stream->touched, footprint)) {
        SEND(api, *encoder, barrier, MTL_BARRIER_BUFFERS);
        stream->touched.count = 0;
    }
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
    pthread_mutex_unlock(&stream->lock);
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

tilec_status metal_event_create(struct device *device, bool timed, void **created) {
    (void)device, (void)timed;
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
    struct event *event = recorded;
    AUTORELEASE(api);
    object last = last_work(api, opened);

    pthread_mutex_lock(&event->lock);
    SEND(api, event->moment.work, release);
    event->moment = (struct moment){last, host_seconds()};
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

tilec_status metal_event_wait(struct device *device, void *opened) {
    double seconds;
    AUTORELEASE(api_of(device));
    return await_event(api_of(device), opened, &seconds);
}

tilec_status metal_event_query(struct device *device, void *opened, bool *done) {
    const struct metal_api *api = api_of(device);
    struct event *event = opened;
    AUTORELEASE(api);
    pthread_mutex_lock(&event->lock);
    object work = event->moment.work;
    unsigned long state = work ? SEND(api, work, status) : MTL_STATUS_COMPLETED;
    tilec_status status = state == MTL_STATUS_ERROR ? report_failure(api, work) : TILEC_OK;
    pthread_mutex_unlock(&event->lock);
    *done = state >= MTL_STATUS_COMPLETED;
    return status;
}
