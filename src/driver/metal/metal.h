/* The parts of the device `metal`. Those that are in the driver's table open an autorelease pool;
 * the others rely on their caller's. */
#pragma once

#include "base/sha256.h"
#include "driver/driver.h"
#include "driver/hazards.h"
#include "driver/metal/api.h"
#include "driver/pace.h"

#include <pthread.h>

enum { METAL_CACHED_PIPELINES = 64 };

struct metal_device {
    struct device base;
    struct metal_api api;
    object gpu;
    object placeholder; /* a buffer to bind for an empty tensor, since no slot may be left empty */

    pthread_mutex_t cache_lock;
    struct metal_cached {
        uint8_t key[SHA256_BYTES];
        object pipeline;
    } cache[METAL_CACHED_PIPELINES]; /* the latest to be used first */
};

static inline struct metal_device *metal_of(struct device *device) {
    return (struct metal_device *)device;
}

static inline const struct metal_api *api_of(struct device *device) {
    return &metal_of(device)->api;
}

/* ---- device.c ---- */

tilec_status metal_count(int *count);
tilec_status metal_open(int index, const char *arch, struct device **device);
void metal_close(struct device *device);

/* Whether the caller's buffer or queue is of this GPU. */
tilec_status metal_check_owner(struct device *device, object theirs, const char *what);

/* ---- pipeline.c ---- */

struct metal_source {
    const char *text;
    const char *name; /* of the kernel, without the entry's prefix */
    int threads;
    tilec_compile_options options;
};

/* The caller releases the pipeline. TILEC_TOO_LARGE if it cannot have that many threads. */
tilec_status metal_pipeline(struct device *device, const struct metal_source *source,
                            object *pipeline);

/* ---- stream.c ---- */

tilec_status metal_stream_create(struct device *device, const void *borrowed, void **created);
void metal_stream_destroy(struct device *device, void *opened);
tilec_status metal_wait(struct device *device, void *opened);
tilec_status metal_flush(struct device *device, void *opened);

/* Waits for the stream's work. A failure is left for the next metal_wait to report. */
void metal_drain(struct device *device, void *opened);

/* About how long the open batch will take. */
double metal_queued_seconds(void *opened);

/* These go round the setting of the arguments of a dispatch, which should take so long. */
tilec_status metal_begin_dispatch(struct device *device, void *opened, object pipeline,
                                  double seconds, const struct footprint *footprint,
                                  object *encoder);
void metal_end_dispatch(struct device *device, void *opened, unsigned long groups, int threads);

tilec_status metal_event_create(struct device *device, bool timed, void **created);
void metal_event_destroy(struct device *device, void *opened);
tilec_status metal_event_record(struct device *device, void *opened, void *recorded);
tilec_status metal_event_seconds(struct device *device, void *start, void *end, double *seconds);
tilec_status metal_event_wait(struct device *device, void *opened);
tilec_status metal_event_query(struct device *device, void *opened, bool *done);

/* ---- probe.c ---- */

enum probe_outcome { PROBE_PASSED, PROBE_FAILED, PROBE_BROKEN, PROBE_NEEDLESS };

/* Looks whether the GPU's lanes hold the elements that the target's units say. A probe that cannot
 * run is no error: if Metal itself is broken, the first launch will say how. */
enum probe_outcome metal_probe(struct device *device);
