/* Finds NVIDIA's driver and its cards, and chooses a card's target. */
#include "driver/cuda/device.h"
#include "driver/fork.h"

#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>

/* A call that needs no context. */
#define CALL(api, call) cuda_status(api, #call, (api)->call)

static unsigned make_current(const struct cuda_device *cuda, bool *pushed) {
    struct CUctx_st *current = NULL;
    cuda->api.cuCtxGetCurrent(&current);
    unsigned result =
        current == cuda->context ? CUDA_SUCCESS : cuda->api.cuCtxPushCurrent_v2(cuda->context);
    *pushed = current != cuda->context && result == CUDA_SUCCESS;
    return result;
}

tilec_status cuda_enter(struct device *device, bool *pushed) {
    struct cuda_device *cuda = cuda_of(device);
    return cuda_status(&cuda->api, "cuCtxPushCurrent", make_current(cuda, pushed));
}

tilec_status cuda_leave(struct device *device, bool pushed, tilec_status status) {
    struct CUctx_st *left;
    if (pushed) cuda_of(device)->api.cuCtxPopCurrent_v2(&left);
    return status;
}

/* What the thread was like before the one call that it is making. If the context cannot be made
 * current, the driver is shutting down, and that call will say so. */
static _Thread_local struct {
    bool pushed;
    unsigned capture_mode;
} before;

void cuda_begin_call(struct device *device) {
    make_current(cuda_of(device), &before.pushed);
    before.capture_mode = CU_STREAM_CAPTURE_MODE_RELAXED;
    cuda_of(device)->api.cuThreadExchangeStreamCaptureMode(&before.capture_mode);
}

unsigned cuda_end_call(struct device *device, unsigned result) {
    cuda_of(device)->api.cuThreadExchangeStreamCaptureMode(&before.capture_mode);
    cuda_leave(device, before.pushed, TILEC_OK);
    return result;
}

tilec_status cuda_status(const struct cuda_api *api, const char *call, unsigned result) {
    if (result == CUDA_SUCCESS) return TILEC_OK;
    int length = (int)strcspn(call, "_(");
    const char *name, *text;
    if (api->cuGetErrorName(result, &name) || api->cuGetErrorString(result, &text))
        return error_set(TILEC_DEVICE_ERROR, "%.*s failed with CUDA error %u", length, call,
                         result);
    return error_set(result == CUDA_ERROR_OUT_OF_MEMORY ? TILEC_OUT_OF_MEMORY : TILEC_DEVICE_ERROR,
                     "%.*s failed with %s: %s", length, call, name, text);
}

/* ---- The driver ---- */

static const struct {
    const char *name;
    bool always;
    size_t offset;
} symbols[] = {
#define FUNCTION(name, always, ...) {#name, always, offsetof(struct cuda_api, name)},
    CUDA_FUNCTIONS(FUNCTION)
#undef FUNCTION
};

/* The library is never closed, since it starts threads of its own. */
static tilec_status start_driver(struct cuda_api *api, int *count) {
    *count = 0;
    void *library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
    if (!library) return error_set(TILEC_NO_DEVICE, "no NVIDIA driver: %s", dlerror());
    for (int i = 0; i < COUNT_OF(symbols); i++) {
        void *function = dlsym(library, symbols[i].name);
        if (!function && symbols[i].always)
            return error_set(TILEC_NO_DEVICE, "the NVIDIA driver is too old: it has no %s",
                             symbols[i].name);
        memcpy((char *)api + symbols[i].offset, &function, sizeof function);
    }
    static _Atomic pid_t starter;
    if (CALL(api, cuInit(0)) != TILEC_OK || CALL(api, cuDeviceGetCount(count)) != TILEC_OK)
        return explain_fork(error_set(TILEC_NO_DEVICE, "no NVIDIA card: %s", tilec_error()),
                            starter);
    starter = getpid();
    return *count ? TILEC_OK : error_set(TILEC_NO_DEVICE, "no NVIDIA card: the driver finds none");
}

tilec_status cuda_count(int *count) {
    struct cuda_api api;
    return start_driver(&api, count);
}

/* ---- A card ---- */

/* Newest first, with the capabilities that run each, and the first driver that reads its PTX. */
static const struct architecture {
    const char *name;
    int oldest, newest, version;
} architectures[] = {
    {"sm_90a", 90, 90, CUDA_12},
    {"sm_89", 89, INT32_MAX, CUDA_12 + 10},
    {"sm_80", 80, INT32_MAX, 0},
    {"sm_75", 75, INT32_MAX, 0},
};

static tilec_status choose_target(struct cuda_device *cuda, const char *arch) {
    struct device *device = &cuda->base;
    for (int i = 0; i < COUNT_OF(architectures); i++) {
        const struct architecture *it = &architectures[i];
        if (cuda->capability < it->oldest || cuda->capability > it->newest) continue;
        if (arch && strcmp(arch, it->name) != 0) continue;
        if (cuda->version >= it->version) return target_find(it->name, &device->target);
        if (arch)
            return error_set(TILEC_UNSUPPORTED,
                             "code for %s needs an NVIDIA driver for CUDA %d.%d or later", arch,
                             it->version / 1000, it->version % 1000 / 10);
    }
    int major = cuda->capability / 10, minor = cuda->capability % 10;
    if (arch)
        return error_set(TILEC_INVALID_ARGUMENT,
                         "the %s has compute capability %d.%d, and cannot run code for '%s'",
                         device->description, major, minor, arch);
    return error_set(TILEC_NO_DEVICE, "the %s has compute capability %d.%d, but tilec needs 7.5",
                     device->description, major, minor);
}

static tilec_status attribute(const struct cuda_device *cuda, unsigned which, int *value) {
    return CALL(&cuda->api, cuDeviceGetAttribute(value, which, cuda->card));
}

static tilec_status describe(struct cuda_device *cuda, const char *arch) {
    struct device *device = &cuda->base;
    size_t memory_bytes;
    TRY(CALL(&cuda->api,
             cuDeviceGetName(device->description, sizeof device->description - 1, cuda->card)));
    TRY(CALL(&cuda->api, cuDeviceTotalMem_v2(&memory_bytes, cuda->card)));
    device->memory_bytes = memory_bytes;

    int major, minor, shared_bytes;
    TRY(attribute(cuda, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, &major));
    TRY(attribute(cuda, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, &minor));
    cuda->capability = 10 * major + minor;
    TRY(CALL(&cuda->api, cuDriverGetVersion(&cuda->version)));
    TRY(choose_target(cuda, arch));

    /* A named architecture keeps its own limit, so that its code is what its cards would get. */
    struct target *target = &device->target;
    TRY(attribute(cuda, CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN, &shared_bytes));
    target->shared_bytes = arch ? min_int(target->shared_bytes, shared_bytes) : shared_bytes;
    return attribute(cuda, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, &target->cores);
}

static tilec_status attach(struct cuda_device *cuda, const char *arch) {
    int count;
    TRY(start_driver(&cuda->api, &count));
    if (cuda->index < 0 || cuda->index >= count)
        return error_set(TILEC_NO_DEVICE, "there is no cuda:%d; the last card is cuda:%d",
                         cuda->index, count - 1);
    TRY(CALL(&cuda->api, cuDeviceGet(&cuda->card, cuda->index)));
    TRY(describe(cuda, arch));
    return CALL(&cuda->api, cuDevicePrimaryCtxRetain(&cuda->context, cuda->card));
}

tilec_status cuda_open(int index, const char *arch, struct device **device) {
    struct cuda_device *cuda = calloc(1, sizeof *cuda);
    if (!cuda) return error_set(TILEC_OUT_OF_MEMORY, "out of memory");
    cuda->index = index;
    tilec_status status = attach(cuda, arch);
    if (status == TILEC_OK)
        *device = &cuda->base;
    else
        free(cuda);
    return status;
}

void cuda_close(struct device *device) {
    cuda_of(device)->api.cuDevicePrimaryCtxRelease_v2(cuda_of(device)->card);
    free(device);
}
