/* The part of Metal that tilec uses, reached from C through the Objective-C runtime.
 *
 * objc_msgSend jumps to a method with the registers as it finds them, so it must be called with the
 * method's exact type: on arm64 a variadic call would put the arguments elsewhere. Every such type
 * comes from the one table below, which the tests set against a second. No method here returns a
 * struct, for which x86-64 has another entry. */
#pragma once

#include "tilec.h"

#include <stdbool.h>

typedef struct objc_object *object;
struct objc_selector;

/* An MTLSize; also an NSOperatingSystemVersion, whose three numbers are passed in the same way. */
struct metal_size {
    unsigned long width, height, depth;
};

enum {
    MTL_FAMILY_APPLE = 1000, /* plus the family's number */
    MTL_FAMILY_METAL_4 = 5002,
    MTL_STORAGE_SHARED = 0,
    MTL_HAZARDS_UNTRACKED = 1,
    MTL_DISPATCH_CONCURRENT = 1,
    MTL_BARRIER_BUFFERS = 1,
    MTL_MATH_SAFE = 0,
    MTL_MATH_FAST = 2,
    MTL_FUNCTIONS_FAST = 0,
    MTL_FUNCTIONS_PRECISE = 1,
    MTL_OPTIMIZE_DEFAULT = 0,
    MTL_OPTIMIZE_SIZE = 1,
    MTL_STATUS_COMPLETED = 4,
    MTL_STATUS_ERROR = 5,
    MTL_ERROR_OUT_OF_MEMORY = 8,
};

/* X(name, selector, result, parameters...). The caller releases what comes from a selector that
 * begins with "new". Any other object lasts until its owner or the autorelease pool goes. */
/* clang-format off */
#define METAL_METHODS(X)                                                                           \
    /* Foundation */                                                                               \
    X(create,             "new", object)                                                           \
    X(retain,             "retain", object)                                                        \
    X(release,            "release", void)                                                         \
    X(responds,           "respondsToSelector:", bool, struct objc_selector *)                     \
    X(string,             "stringWithUTF8String:", object, const char *)                           \
    X(text,               "UTF8String", const char *)                                              \
    X(count,              "count", unsigned long)                                                  \
    X(item,               "objectAtIndex:", object, unsigned long)                                 \
    X(error_code,         "code", long)                                                            \
    X(error_text,         "localizedDescription", object)                                          \
    X(long_value,         "longValue", long)                                                       \
    X(process_info,       "processInfo", object)                                                   \
    X(is_system_at_least, "isOperatingSystemAtLeastVersion:", bool, struct metal_size)             \
    /* MTLDevice */                                                                                \
    X(name,               "name", object)                                                          \
    X(architecture,       "architecture", object)                                                  \
    X(registry_id,        "registryID", unsigned long long)                                        \
    X(supports_family,    "supportsFamily:", bool, long)                                           \
    X(working_set,        "recommendedMaxWorkingSetSize", unsigned long long)                      \
    X(max_buffer,         "maxBufferLength", unsigned long)                                        \
    X(new_queue,          "newCommandQueue", object)                                               \
    X(new_buffer,         "newBufferWithLength:options:", object, unsigned long, unsigned long)    \
    X(new_buffer_no_copy, "newBufferWithBytesNoCopy:length:options:deallocator:", object, void *,  \
                          unsigned long, unsigned long, object)                                    \
    X(new_library,        "newLibraryWithSource:options:error:", object, object, object, object *) \
    X(new_pipeline,       "newComputePipelineStateWithFunction:error:", object, object, object *)  \
    /* MTLCompileOptions */                                                                        \
    X(set_language,       "setLanguageVersion:", void, unsigned long)                              \
    X(set_optimization,   "setOptimizationLevel:", void, long)                                     \
    X(set_invariance,     "setPreserveInvariance:", void, bool)                                    \
    X(set_fast_math,      "setFastMathEnabled:", void, bool)                                       \
    X(set_math_mode,      "setMathMode:", void, long)                                              \
    X(set_math_functions, "setMathFloatingPointFunctions:", void, long)                            \
    /* MTLLibrary, MTLComputePipelineState, MTLBuffer and MTLCommandQueue */                       \
    X(new_function,       "newFunctionWithName:", object, object)                                  \
    X(max_threads,        "maxTotalThreadsPerThreadgroup", unsigned long)                          \
    X(simd_width,         "threadExecutionWidth", unsigned long)                                   \
    X(contents,           "contents", void *)                                                      \
    X(length,             "length", unsigned long)                                                 \
    X(storage_mode,       "storageMode", unsigned long)                                            \
    X(hazard_mode,        "hazardTrackingMode", unsigned long)                                     \
    X(device,             "device", object)                                                        \
    X(commands,           "commandBuffer", object)                                                 \
    /* MTLCommandBuffer */                                                                         \
    X(encoder,            "computeCommandEncoderWithDispatchType:", object, unsigned long)         \
    X(commit,             "commit", void)                                                          \
    X(wait,               "waitUntilCompleted", void)                                              \
    X(status,             "status", unsigned long)                                                 \
    X(error,              "error", object)                                                         \
    X(end_time,           "GPUEndTime", double)                                                    \
    /* MTLComputeCommandEncoder */                                                                 \
    X(set_pipeline,       "setComputePipelineState:", void, object)                                \
    X(set_buffer,         "setBuffer:offset:atIndex:", void, object, unsigned long, unsigned long) \
    X(set_bytes,          "setBytes:length:atIndex:", void, const void *, unsigned long,           \
                          unsigned long)                                                           \
    X(dispatch,           "dispatchThreadgroups:threadsPerThreadgroup:", void, struct metal_size,  \
                          struct metal_size)                                                       \
    X(barrier,            "memoryBarrierWithScope:", void, unsigned long)                          \
    X(end_encoding,       "endEncoding", void)
/* clang-format on */

struct metal_api {
    object (*copy_all_devices)(void);
    object (*create_default_device)(void);
    void *(*push_pool)(void);
    void (*pop_pool)(void *pool);
    object string_class, options_class, process_class;

#define METHOD(name, spelling, result, ...)                                                        \
    struct {                                                                                       \
        result (*send)(object, struct objc_selector *, ##__VA_ARGS__);                             \
        struct objc_selector *selector;                                                            \
    } name;
    METAL_METHODS(METHOD)
#undef METHOD
};

/* The library that $TILEC_METAL_LIBRARY puts in the frameworks' place, or NULL. */
const char *metal_substitute(void);

/* TILEC_NO_DEVICE, with the reason, on a system without Metal. */
tilec_status metal_api_load(struct metal_api *api);

/* The cores of Apple's GPU, which only IOKit tells; or 0. It needs an autorelease pool. */
int metal_count_cores(const struct metal_api *api);

/* A message to NULL does nothing, and gives zero. */
#define SEND(api, receiver, name, ...)                                                             \
    (api)->name.send(receiver, (api)->name.selector, ##__VA_ARGS__)
#define RESPONDS(api, receiver, name) SEND(api, receiver, responds, (api)->name.selector)

/* Opens an autorelease pool, which closes at the end of the enclosing block. The host's threads may
 * have none, so each way into the driver needs one. */
#define AUTORELEASE(api)                                                                           \
    __attribute__((cleanup(metal_close_pool), unused))                                             \
    const struct metal_pool autorelease = {api, (api)->push_pool()}

struct metal_pool {
    const struct metal_api *api;
    void *token;
};

static inline void metal_close_pool(const struct metal_pool *pool) {
    pool->api->pop_pool(pool->token);
}

/* Apple's words for an NSError, which may be NULL. They last as long as it and the pool do. */
const char *metal_error_text(const struct metal_api *api, object error);
