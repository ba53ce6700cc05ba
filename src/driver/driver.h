/* A kind of device is one table of functions. The runtime checks every argument before it calls
 * them, from any thread, and never with two calls on one stream at once, except that
 * `event_record` and `capture` may come beside any other. */
#pragma once

#include "compile/compile.h"

/* An open device. A driver's own struct begins with one. */
struct device {
    struct target target;
    char description[128];
    uint64_t memory_bytes;
};

struct memory {
    void *handle; /* the driver's own */
    uint64_t address;
    tilec_memory native;
};

/* A launch in a graph. Two with the same stamp do the same. */
struct dispatch {
    const struct program *program;
    void *code;
    uint64_t stamp; /* never 0 */
    struct call call;
};

/* All of a graph's launches. If the stamp is as it was, so is all the rest. */
struct replay {
    struct dispatch **dispatches;
    size_t count;
    uint64_t stamp;
};

struct driver {
    const char *name;
    bool runs_ir;        /* launches need program->kernel */
    bool on_host;        /* work is done when the call that queues it returns */
    bool queues_copies;  /* `write` and `read` may return before they are done */
    bool bare_addresses; /* an address is all that it needs to use memory */

    /* How many devices there are. Where there are none, TILEC_NO_DEVICE with the reason. */
    tilec_status (*count)(int *count);
    bool (*is_software)(int index); /* the device only imitates a GPU; may be NULL */
    /* `arch` is NULL for the device's own. */
    tilec_status (*open)(int index, const char *arch, struct device **device);
    tilec_status (*adopt)(const tilec_vulkan_device *theirs, const char *arch,
                          struct device **device); /* may be NULL */
    /* Follows `open`, for a driver that has options of its own; may be NULL. */
    tilec_status (*configure)(struct device *device, const tilec_device_options *options);
    void (*close)(struct device *device);

    /* Memory is aligned to 256 bytes, and is released only when no queued work uses it. `borrow`
     * checks and describes the caller's own memory, which may be empty, and is not released. */
    tilec_status (*allocate)(struct device *device, uint64_t bytes, struct memory *memory);
    tilec_status (*borrow)(struct device *device, tilec_memory native, uint64_t bytes,
                           struct memory *memory);
    void (*release)(struct device *device, struct memory memory);
    void (*unborrow)(struct device *device, struct memory memory); /* may be NULL */

    /* Optional: what all programs have left of the memory, and host memory for quick copies. */
    tilec_status (*free_memory)(struct device *device, uint64_t *bytes);
    tilec_status (*pin)(struct device *device, size_t bytes, void **memory);
    void (*unpin)(struct device *device, void *memory);

    /* `borrowed` is as in tilec_stream_options. Destroying a stream does not drop its work. */
    tilec_status (*stream_create)(struct device *device, const void *borrowed, void **stream);
    void (*stream_destroy)(struct device *device, void *stream);
    tilec_status (*wait)(struct device *device, void *stream);
    tilec_status (*write)(struct device *device, void *stream, struct memory to, uint64_t offset,
                          const void *from, size_t bytes);
    tilec_status (*read)(struct device *device, void *stream, struct memory from, uint64_t offset,
                         void *to, size_t bytes);

    /* Optional, for a borrowed stream. `flush` sends what has gathered to the caller's queue.
     * `capture` gives a number for the graph that the caller is capturing on it, or 0.
     * `capture_hold` calls `done` once, from any thread, when that graph is gone or if it fails. */
    tilec_status (*flush)(struct device *device, void *stream);
    uint64_t (*capture)(struct device *device, void *stream);
    tilec_status (*capture_hold)(struct device *device, void *stream, void (*done)(void *),
                                 void *data);

    /* Only timed events are given to `event_seconds`. A device on the host lacks the last three,
     * and any may lack `follow`, whose event is of some device with the same driver. */
    tilec_status (*event_create)(struct device *device, bool timed, void **event);
    void (*event_destroy)(struct device *device, void *event);
    tilec_status (*event_record)(struct device *device, void *stream, void *event);
    tilec_status (*event_seconds)(struct device *device, void *start, void *end, double *seconds);
    tilec_status (*event_wait)(struct device *device, void *event);
    tilec_status (*event_query)(struct device *device, void *event, bool *done);
    tilec_status (*follow)(struct device *device, void *stream, struct device *its, void *event);

    /* The program outlives its code, which is unloaded only when no queued work uses it.
     * TILEC_TOO_LARGE from `load` asks for the kernel again with fewer threads. */
    tilec_status (*load)(struct device *device, struct program *program, void **code);
    void (*unload)(struct device *device, void *code);

    /* Queues the call's part of the grid: from 1 to target.max_programs programs. */
    tilec_status (*launch)(struct device *device, void *stream, const struct program *program,
                           void *code, const struct call *call);

    /* Optional: queues the dispatches, of which there are some, more cheaply than `launch` would.
     * It keeps what it likes in *graph, which starts as NULL. Destroying that drops no work. */
    tilec_status (*replay)(struct device *device, void *stream, const struct replay *replay,
                           void **graph);
    void (*graph_destroy)(struct device *device, void *graph);
};

extern const struct driver cuda_driver, metal_driver, vulkan_driver, cpu_driver, ref_driver,
    sim_driver;
