/* tilec as a back end of ggml. A ggml device is a tilec device, and a ggml "backend" is a stream.
 *
 *     registry.c, host.c   the way in, the list of devices, and the check of the host's ggml
 *     buffer.c, stream.c   ggml's buffers and backends
 *     plan.c, ops/         turn ggml's nodes into a plan, which is a list of launches
 *     fuse/                plans several nodes of a graph as fewer launches
 *     run.c                checks, compiles, launches, records and replays plans */
#pragma once

#include <ggml-backend-impl.h>
#include <ggml-impl.h>
#include <pthread.h>
#include <stdatomic.h>
#include <tilec.h>

#define COUNT_OF(array) (sizeof(array) / sizeof *(array))

#define TRY(call)                                                                                  \
    do {                                                                                           \
        tilec_status tried = (call);                                                               \
        if (tried != TILEC_OK) return tried;                                                       \
    } while (0)

typedef struct ggml_tensor node;
struct plan;

/* Logs the difference, if the program's ggml is not the one whose headers were compiled. */
bool host_matches_build(void);

/* ---- Devices ---- */

enum { KNOWN_LAUNCHES = 4096, STAGING_BYTES = 1 << 20 };

struct device {
    struct ggml_backend_device base;
    struct ggml_backend_buffer_type buffer_type, host_buffer_type;
    char name[16], host_name[24], tilec_name[64], description[256];
    uint64_t memory_bytes;
    int cores;
    int cuda_capability; /* 90 for sm_90a; 0 for a device of another kind */
    bool is_cpu, lacks_compiler, has_byte_dots, streams_rows, multiplies_bf16;

    /* The rest is made on first use, since opening a GPU takes time and some of its memory. */
    pthread_mutex_t lock;
    tilec_device *opened;

    /* Copies that ggml makes with no backend. A small write waits in `staging`, and the next work
     * of any stream follows `written`. */
    tilec_stream *transfers;
    tilec_event *written;
    char *staging;
    size_t staged;
    atomic_ullong writes;

    struct recording *recordings;        /* the most recently used first */
    atomic_ullong known[KNOWN_LAUNCHES]; /* see run.c */
    atomic_bool failed;                  /* in a call that could not tell ggml so */
};

static inline struct device *device_of(ggml_backend_dev_t base) { return (struct device *)base; }

tilec_status device_open(struct device *device);

/* Logs a failure, and makes the device's next graph fail. Returns whether all was well. */
bool device_note(struct device *device, const char *doing, tilec_status status);

/* ---- Buffers ---- */

void buffer_types_init(struct device *device);

/* A buffer on the host's own pages, such as a mapped file's. Only Metal takes it. */
ggml_backend_buffer_t buffer_map(ggml_backend_dev_t base, void *start, size_t size,
                                 size_t largest_tensor);

/* The device that a tensor is on, or NULL if its memory is not ours or it has none yet. */
struct device *tensor_device(const node *tensor);
tilec_buffer *tensor_buffer(const node *tensor);
uint64_t tensor_offset(const node *tensor);

/* ---- Streams ---- */

struct stream {
    struct ggml_backend base;
    struct device *device;
    tilec_stream *opened;
    tilec_event *copied;
    bool profiles, has_run;
    bool busy;            /* it has work that nobody has waited for */
    uint64_t writes_seen; /* of the device's `writes` */

    struct plan *plan;
    tilec_buffer *temporaries;
    uint64_t temporary_bytes;
};

ggml_backend_t stream_create(ggml_backend_dev_t base, const char *params);

/* ---- Running ---- */

/* Would the plan's launches from the first-th on work, wherever their tensors lie? */
bool launches_work(struct device *device, const struct plan *plan, int first);

/* Compiles what the plan needs, in parallel. */
tilec_status prepare_plan(struct stream *stream, struct plan *plan);

tilec_status run_graph(struct stream *stream, const struct ggml_cgraph *graph);

/* Drops the recordings of this stream, or those that would keep this buffer alive. */
void forget_recordings(struct device *device, const struct stream *stream,
                       const tilec_buffer *buffer);
