/* A libcuda with two cards that run nothing. It refuses what NVIDIA's reference says that the real
 * one refuses, and describes each launch. mocked.py reads and sets the variables named mock_*. */
#include <cuda.h>
#include <inttypes.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Newer headers rename it, and drivers keep both names. */
#undef cuEventElapsedTime
CUresult cuEventElapsedTime(float *milliseconds, CUevent start, CUevent end);

int mock_cards = 2, mock_capability = 90, mock_shared_bytes = 227 * 1024;
int mock_fail_after = -1; /* this many calls from now, one that may fail does */
int mock_objects;         /* made and not yet destroyed */
int mock_misuses;         /* calls that were refused for a fault of the caller's */
char mock_launch[8192];   /* the last one, as JSON */

struct CUctx_st {
    int users;
    bool busy;
};
struct CUstream_st {
    unsigned flags;
};
struct CUevent_st {
    float milliseconds;
};
struct CUfunc_st {
    char *code;
    int shared_limit;
};
struct CUmod_st {
    struct CUfunc_st entry;
};

static struct CUctx_st contexts[2];
static _Thread_local CUcontext stack[8];
static _Thread_local int depth;

static struct allocation {
    CUdeviceptr start;
    size_t bytes;
    int card;
} allocations[64];

#define REQUIRE(condition)                                                                         \
    if (!(condition))                                                                              \
    return mock_misuses++, fprintf(stderr, "%s needs %s\n", __func__, #condition),                 \
           CUDA_ERROR_INVALID_VALUE
#define IN_CONTEXT() REQUIRE(depth > 0 && stack[depth - 1]->users > 0)
#define MAY_FAIL()                                                                                 \
    if (mock_fail_after >= 0 && mock_fail_after-- == 0) return CUDA_ERROR_LAUNCH_FAILED
#define WORK()                                                                                     \
    IN_CONTEXT();                                                                                  \
    MAY_FAIL()

static void *make(size_t bytes) { return mock_objects++, calloc(1, bytes); }
static CUresult destroy(void *object) { return mock_objects--, free(object), CUDA_SUCCESS; }

/* ---- Cards and contexts ---- */

CUresult cuInit(unsigned flags) {
    REQUIRE(flags == 0);
    return mock_cards ? CUDA_SUCCESS : CUDA_ERROR_NO_DEVICE;
}

CUresult cuGetErrorName(CUresult error, const char **name) {
    *name = error == CUDA_ERROR_NO_DEVICE       ? "CUDA_ERROR_NO_DEVICE"
            : error == CUDA_ERROR_OUT_OF_MEMORY ? "CUDA_ERROR_OUT_OF_MEMORY"
            : error == CUDA_ERROR_LAUNCH_FAILED ? "CUDA_ERROR_LAUNCH_FAILED"
                                                : "CUDA_ERROR_INVALID_VALUE";
    return CUDA_SUCCESS;
}

CUresult cuGetErrorString(CUresult error, const char **text) {
    return *text = error ? "the mock says no" : "no error", CUDA_SUCCESS;
}

CUresult cuDeviceGetCount(int *count) { return *count = mock_cards, CUDA_SUCCESS; }

CUresult cuDeviceGet(CUdevice *device, int index) {
    REQUIRE(index >= 0 && index < mock_cards);
    return *device = index, CUDA_SUCCESS;
}

CUresult cuDeviceGetName(char *name, int capacity, CUdevice device) {
    return snprintf(name, (size_t)capacity, "Mock card %d", device), CUDA_SUCCESS;
}

CUresult cuDeviceTotalMem(size_t *bytes, CUdevice device) {
    return *bytes = (size_t)(device + 1) << 33, CUDA_SUCCESS;
}

CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute attribute, CUdevice device) {
    MAY_FAIL();
    switch (attribute) {
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR: *value = mock_capability / 10; break;
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR: *value = mock_capability % 10; break;
    case CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT: *value = 50 + device; break;
    case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN: *value = mock_shared_bytes; break;
    default: REQUIRE(!"an attribute that the mock has");
    }
    return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice device) {
    MAY_FAIL();
    *context = &contexts[device];
    return contexts[device].users++, mock_objects++, CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRelease(CUdevice device) {
    REQUIRE(contexts[device].users > 0);
    return contexts[device].users--, mock_objects--, CUDA_SUCCESS;
}

CUresult cuCtxPushCurrent(CUcontext context) {
    REQUIRE(context && depth < 8);
    return stack[depth++] = context, CUDA_SUCCESS;
}

CUresult cuCtxPopCurrent(CUcontext *context) {
    REQUIRE(depth > 0);
    return *context = stack[--depth], CUDA_SUCCESS;
}

CUresult cuCtxGetCurrent(CUcontext *context) {
    return *context = depth ? stack[depth - 1] : NULL, CUDA_SUCCESS;
}

CUresult cuCtxSynchronize(void) {
    IN_CONTEXT();
    return stack[depth - 1]->busy = false, CUDA_SUCCESS;
}

/* ---- Memory ---- */

static struct allocation *allocation_at(CUdeviceptr address, size_t bytes) {
    for (struct allocation *at = allocations; at < allocations + 64; at++)
        if (address >= at->start && address + bytes <= at->start + at->bytes) return at;
    return NULL;
}

CUresult cuMemAlloc(CUdeviceptr *address, size_t bytes) {
    WORK();
    REQUIRE(bytes > 0);
    struct allocation *unused = allocation_at(0, 0);
    if (!unused || bytes > 1 << 28) return CUDA_ERROR_OUT_OF_MEMORY;
    *address = (uintptr_t)aligned_alloc(256, (bytes + 255) / 256 * 256);
    *unused = (struct allocation){*address, bytes, (int)(stack[depth - 1] - contexts)};
    return mock_objects++, CUDA_SUCCESS;
}

CUresult cuMemFree(CUdeviceptr address) {
    IN_CONTEXT();
    struct allocation *allocation = allocation_at(address, 1);
    REQUIRE(allocation && allocation->start == address && !stack[depth - 1]->busy);
    *allocation = (struct allocation){0};
    return destroy((void *)address);
}

CUresult cuPointerGetAttribute(void *value, CUpointer_attribute attribute, CUdeviceptr address) {
    const struct allocation *allocation = allocation_at(address, 1);
    if (!allocation) return CUDA_ERROR_INVALID_VALUE;
    switch (attribute) {
    case CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL: *(int *)value = allocation->card; break;
    case CU_POINTER_ATTRIBUTE_RANGE_START_ADDR: *(CUdeviceptr *)value = allocation->start; break;
    case CU_POINTER_ATTRIBUTE_RANGE_SIZE: *(size_t *)value = allocation->bytes; break;
    default: REQUIRE(!"an attribute that the mock has");
    }
    return CUDA_SUCCESS;
}

CUresult cuMemcpyHtoDAsync(CUdeviceptr to, const void *from, size_t bytes, CUstream stream) {
    WORK();
    REQUIRE(allocation_at(to, bytes));
    return (void)stream, memcpy((void *)to, from, bytes), CUDA_SUCCESS;
}

CUresult cuMemcpyDtoHAsync(void *to, CUdeviceptr from, size_t bytes, CUstream stream) {
    WORK();
    REQUIRE(allocation_at(from, bytes));
    return (void)stream, memcpy(to, (void *)from, bytes), CUDA_SUCCESS;
}

/* ---- Streams and events ---- */

CUresult cuStreamCreate(CUstream *stream, unsigned flags) {
    WORK();
    *stream = make(sizeof **stream);
    return (*stream)->flags = flags, CUDA_SUCCESS;
}

CUresult cuStreamDestroy(CUstream stream) {
    REQUIRE(stream);
    return destroy(stream);
}

CUresult cuStreamSynchronize(CUstream stream) {
    WORK();
    return (void)stream, stack[depth - 1]->busy = false, CUDA_SUCCESS;
}

CUresult cuEventCreate(CUevent *event, unsigned flags) {
    WORK();
    REQUIRE(!(flags & CU_EVENT_DISABLE_TIMING));
    return *event = make(sizeof **event), CUDA_SUCCESS;
}

CUresult cuEventDestroy(CUevent event) { return destroy(event); }

/* Each event is 250 ms after the last. */
CUresult cuEventRecord(CUevent event, CUstream stream) {
    static float now;
    WORK();
    return (void)stream, event->milliseconds = now += 250, CUDA_SUCCESS;
}

CUresult cuEventSynchronize(CUevent event) {
    WORK();
    return (void)event, CUDA_SUCCESS;
}

CUresult cuEventElapsedTime(float *milliseconds, CUevent start, CUevent end) {
    WORK();
    return *milliseconds = end->milliseconds - start->milliseconds, CUDA_SUCCESS;
}

/* ---- Code ---- */

static long number_after(const char *text, const char *word) {
    return strtol(strstr(text, word) + strlen(word), NULL, 10);
}

CUresult cuModuleLoadDataEx(CUmodule *module, const void *code, unsigned count,
                            CUjit_option *options, void **values) {
    IN_CONTEXT();
    char *log = NULL;
    size_t capacity = 0;
    for (unsigned i = 0; i < count; i++) {
        if (options[i] == CU_JIT_ERROR_LOG_BUFFER) log = values[i];
        if (options[i] == CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES) capacity = (size_t)values[i];
    }
    snprintf(log, capacity, "the mock's log");
    MAY_FAIL();
    if (!strstr(code, ".target sm_")) return CUDA_ERROR_INVALID_IMAGE; /* a real cubin too */
    REQUIRE(number_after(code, ".target sm_") <= mock_capability);
    *module = make(sizeof **module);
    (*module)->entry = (struct CUfunc_st){strdup(code), 48 * 1024};
    return CUDA_SUCCESS;
}

CUresult cuModuleUnload(CUmodule module) {
    IN_CONTEXT();
    REQUIRE(!stack[depth - 1]->busy);
    free(module->entry.code);
    return destroy(module);
}

CUresult cuModuleGetFunction(CUfunction *function, CUmodule module, const char *name) {
    WORK();
    const char *entry = strstr(module->entry.code, ".entry ") + strlen(".entry ");
    REQUIRE(strlen(name) == strcspn(entry, "(") && strncmp(entry, name, strlen(name)) == 0);
    return *function = &module->entry, CUDA_SUCCESS;
}

CUresult cuFuncSetAttribute(CUfunction function, CUfunction_attribute attribute, int value) {
    WORK();
    REQUIRE(attribute == CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES);
    REQUIRE(value >= 0 && value <= mock_shared_bytes);
    return function->shared_limit = value, CUDA_SUCCESS;
}

/* The map is the address, and then a text about the rest. */
CUresult cuTensorMapEncodeTiled(CUtensorMap *map, CUtensorMapDataType type, cuuint32_t rank,
                                void *address, const cuuint64_t *extents, const cuuint64_t *strides,
                                const cuuint32_t *box, const cuuint32_t *steps,
                                CUtensorMapInterleave interleave, CUtensorMapSwizzle swizzle,
                                CUtensorMapL2promotion promotion, CUtensorMapFloatOOBfill fill) {
    static const unsigned sizes[] = {1, 2, 4, 4, 8, 8, 2, 4, 8, 2};
    WORK();
    REQUIRE((uintptr_t)map % 64 == 0 && (uintptr_t)address % 16 == 0 && rank >= 1 && rank <= 5);
    REQUIRE(interleave == CU_TENSOR_MAP_INTERLEAVE_NONE &&
            fill == CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
    REQUIRE(promotion <= CU_TENSOR_MAP_L2_PROMOTION_L2_256B && box[0] * sizes[type] % 16 == 0);
    REQUIRE(swizzle == CU_TENSOR_MAP_SWIZZLE_NONE || box[0] * sizes[type] == 16u << swizzle);

    char *text = (char *)&map->opaque[1], *end = (char *)(map + 1);
    map->opaque[0] = (uintptr_t)address;
    for (unsigned i = 0; i < rank; i++) {
        uint64_t stride = i ? strides[i - 1] : sizes[type];
        REQUIRE(extents[i] >= 1 && extents[i] <= UINT64_C(1) << 32 && steps[i] == 1);
        REQUIRE(box[i] >= 1 && box[i] <= 256 &&
                (i == 0 || (stride % 16 == 0 && stride >> 40 == 0)));
        text += snprintf(text, (size_t)(end - text), "%s[%" PRIu64 ", %" PRIu64 "]", i ? ", " : "",
                         extents[i], stride);
    }
    return CUDA_SUCCESS;
}

/* Reads each parameter in the size that the entry declares. */
static void describe_parameters(FILE *out, const char *code, void **parameters) {
    const char *end = strstr(code, ".maxntid"), *at = code;
    for (int i = 0; (at = strstr(at + 1, ".param .")) && at < end; i++) {
        const char *kind = at + strlen(".param .");
        const CUtensorMap *map = parameters[i];
        uint64_t value = 0;
        fputs(i ? ", " : "", out);
        if (*kind == 'u') {
            memcpy(&value, parameters[i], (size_t)number_after(kind, "u") / 8);
            fprintf(out, "%" PRIu64, value);
        } else {
            fprintf(out, "{\"address\": %" PRIu64 ", \"axes\": [%s]}", map->opaque[0],
                    (const char *)&map->opaque[1]);
        }
    }
}

CUresult cuLaunchKernel(CUfunction function, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                        unsigned group_x, unsigned group_y, unsigned group_z, unsigned shared_bytes,
                        CUstream stream, void **parameters, void **extra) {
    WORK();
    REQUIRE(grid_x >= 1 && grid_x <= INT32_MAX && grid_y == 1 && grid_z == 1 && !extra);
    REQUIRE(group_x == number_after(function->code, ".maxntid"));
    REQUIRE(group_y == 1 && group_z == 1 && (int)shared_bytes <= function->shared_limit);
    REQUIRE(shared_bytes > 0 || !strstr(function->code, ".extern .shared"));
    stack[depth - 1]->busy = true;

    FILE *out = fmemopen(mock_launch, sizeof mock_launch, "w");
    fprintf(out, "{\"groups\": %u, \"shared_bytes\": %u, \"stream\": %" PRIuPTR ", ", grid_x,
            shared_bytes, (uintptr_t)stream);
    fprintf(out, "\"non_blocking\": %d, \"parameters\": [",
            stream && stream->flags == CU_STREAM_NON_BLOCKING);
    describe_parameters(out, function->code, parameters);
    fputs("]}", out);
    fclose(out);
    return CUDA_SUCCESS;
}
