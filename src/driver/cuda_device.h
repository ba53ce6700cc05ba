/* An open NVIDIA card, and the way to call its driver. Work is done in the card's primary context,
 * which CUDA's runtime uses too, so memory and streams can be borrowed from its users. That context
 * is current only during each call: the calling thread is left as it was found. */
#pragma once

#include "driver/cuda_api.h"
#include "driver/driver.h"

#define CONSTANT(name, value) name = (value),
enum { CUDA_CONSTANTS(CONSTANT) };
#undef CONSTANT

struct cuda_api {
#define FUNCTION(name, always, ...) unsigned (*name)(__VA_ARGS__);
    CUDA_FUNCTIONS(FUNCTION)
#undef FUNCTION
};

struct cuda_device {
    struct device base;
    struct cuda_api api;
    int index, card;
    int capability; /* 10 * major + minor */
    struct CUctx_st *context;
};

static inline struct cuda_device *cuda_of(struct device *device) {
    return (struct cuda_device *)device;
}

tilec_status cuda_count(int *count);
tilec_status cuda_open(int index, const char *arch, struct device **device);
void cuda_close(struct device *device);

/* Makes a call in the device's context, and gives a status: CUDA_CALL(device, cuFoo(x, y)). */
#define CUDA_CALL(device, call)                                                                    \
    (cuda_enter(device) ? cuda_status(&cuda_of(device)->api, #call,                                \
                                      cuda_leave(device, cuda_of(device)->api.call))               \
                        : error_set(TILEC_DEVICE_ERROR, "cannot enter the CUDA context"))

/* The same for cleaning up, where a failure must not replace the message of an earlier one. */
#define CUDA_QUIETLY(device, call)                                                                 \
    do {                                                                                           \
        if (cuda_enter(device)) cuda_leave(device, cuda_of(device)->api.call);                     \
    } while (0)

bool cuda_enter(struct device *device);
unsigned cuda_leave(struct device *device, unsigned result); /* which it returns */
tilec_status cuda_status(const struct cuda_api *api, const char *call, unsigned result);
