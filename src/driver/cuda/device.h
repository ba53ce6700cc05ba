/* An open NVIDIA card, and the way to call its driver. Work is done in the card's primary context,
 * which CUDA's runtime uses too, so memory and streams can be borrowed from its users. That context
 * is current only during each call: the calling thread is left as it was found. */
#pragma once

#include "driver/cuda/api.h"
#include "driver/driver.h"

#define CONSTANT(name, value) name = (value),
enum { CUDA_CONSTANTS(CONSTANT) };
#undef CONSTANT

#define MEMBER(type, name) type name;
struct CUDA_KERNEL_NODE_PARAMS_v2_st {
    CUDA_KERNEL_NODE_MEMBERS(MEMBER)
};
struct CUlaunchConfig_st {
    CUDA_LAUNCH_MEMBERS(MEMBER)
};
struct CUgraphEdgeData_st {
    CUDA_EDGE_MEMBERS(MEMBER)
    unsigned char reserved[CUDA_EDGE_BYTES - 3];
};
#undef MEMBER

struct CUlaunchAttribute_st {
    unsigned id;
    _Alignas(CUDA_ATTRIBUTE_VALUE_OFFSET) int value[(CUDA_ATTRIBUTE_BYTES -
                                                     CUDA_ATTRIBUTE_VALUE_OFFSET) /
                                                    sizeof(int)];
};

struct cuda_api {
#define FUNCTION(name, always, ...) unsigned (*name)(__VA_ARGS__);
    CUDA_FUNCTIONS(FUNCTION)
#undef FUNCTION
};

enum { CUDA_12 = 12000, CUDA_12_3 = 12030 };

struct cuda_device {
    struct device base;
    struct cuda_api api;
    int index, card;
    int capability; /* 10 * major + minor */
    int version;    /* of the CUDA that the driver is for: 1000 * major + 10 * minor */
    struct CUctx_st *context;
};

static inline struct cuda_device *cuda_of(struct device *device) {
    return (struct cuda_device *)device;
}

tilec_status cuda_count(int *count);
tilec_status cuda_open(int index, const char *arch, struct device **device);
void cuda_close(struct device *device);

/* More than half of what a multiprocessor has. */
static inline int cuda_lone_shared_bytes(const struct device *device) {
    return device->target.shared_bytes / 2 + 1024;
}

struct cuda_stream {
    struct CUstream_st *handle; /* NULL is the legacy default stream */
    bool borrowed;
};

static inline struct CUstream_st *cuda_stream_of(void *stream) {
    return ((struct cuda_stream *)stream)->handle;
}

struct cuda_code {
    struct CUmod_st *module;
    struct CUfunc_st *function;
};

tilec_status cuda_launch(struct device *device, void *stream, const struct program *program,
                         void *code, const struct call *call);
tilec_status cuda_replay(struct device *device, void *stream, const struct replay *replay,
                         void **graph);
void cuda_graph_destroy(struct device *device, void *opened);

/* ---- Calling the driver ---- */

/* These go round several calls that only queue work. The second returns the status. */
tilec_status cuda_enter(struct device *device, bool *pushed);
tilec_status cuda_leave(struct device *device, bool pushed, tilec_status status);
#define CUDA_INSIDE(device, call)                                                                  \
    cuda_status(&cuda_of(device)->api, #call, cuda_of(device)->api.call)
tilec_status cuda_status(const struct cuda_api *api, const char *call, unsigned result);

/* Makes any call in the device's context, and gives CUDA's result. While the caller captures a
 * graph, CUDA forbids allocations and queries unless a thread says that they are no part of it. */
#define CUDA_RESULT(device, call)                                                                  \
    cuda_end_call(device, (cuda_begin_call(device), cuda_of(device)->api.call))
void cuda_begin_call(struct device *device);
unsigned cuda_end_call(struct device *device, unsigned result); /* which it returns */

/* The same with a status: CUDA_CALL(device, cuFoo(x, y)). */
#define CUDA_CALL(device, call) cuda_status(&cuda_of(device)->api, #call, CUDA_RESULT(device, call))

/* For cleaning up, where a failure must not replace the message of an earlier one. */
#define CUDA_QUIETLY(device, call) (void)CUDA_RESULT(device, call)
