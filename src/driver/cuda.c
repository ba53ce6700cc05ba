/* The device `cuda`: memory, streams, events and launches, through NVIDIA's driver alone. */
#include "driver/cuda_device.h"
#include "driver/tool.h"
#include "emit/ptx.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static tilec_status out_of_memory(void) { return error_set(TILEC_OUT_OF_MEMORY, "out of memory"); }

/* ---- Memory ---- */

static tilec_status allocate(struct device *device, uint64_t bytes, struct memory *memory) {
    unsigned long long address = 0;
    tilec_status status = CUDA_CALL(device, cuMemAlloc_v2(&address, bytes ? bytes : 1));
    if (status != TILEC_OK)
        return error_set(status, "no buffer of %" PRIu64 " bytes: %s", bytes, tilec_error());
    *memory = (struct memory){.address = address};
    return TILEC_OK;
}

/* A kernel that is given a bad address ruins the context for the whole process. */
static tilec_status check_range(struct device *device, uint64_t address, uint64_t bytes) {
    int index = 0;
    unsigned long long start = 0;
    size_t size = 0;
    TRY(CUDA_CALL(device,
                  cuPointerGetAttribute(&index, CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, address)));
    TRY(CUDA_CALL(device,
                  cuPointerGetAttribute(&start, CU_POINTER_ATTRIBUTE_RANGE_START_ADDR, address)));
    TRY(CUDA_CALL(device, cuPointerGetAttribute(&size, CU_POINTER_ATTRIBUTE_RANGE_SIZE, address)));
    if (index != cuda_of(device)->index)
        return error_set(TILEC_INVALID_ARGUMENT, "they are on cuda:%d", index);
    uint64_t left = start + size - address;
    if (bytes > left)
        return error_set(TILEC_INVALID_ARGUMENT, "their allocation ends after %" PRIu64, left);
    return TILEC_OK;
}

static tilec_status borrow(struct device *device, const void *native, uint64_t bytes,
                           struct memory *memory) {
    uint64_t address;
    memcpy(&address, native, sizeof address);
    if (bytes && check_range(device, address, bytes) != TILEC_OK)
        return error_set(TILEC_INVALID_ARGUMENT,
                         "cuda:%d cannot borrow %" PRIu64 " bytes at address 0x%" PRIx64 ": %s",
                         cuda_of(device)->index, bytes, address, tilec_error());
    *memory = (struct memory){.address = address};
    return TILEC_OK;
}

static void release(struct device *device, struct memory memory) {
    CUDA_QUIETLY(device, cuCtxSynchronize());
    CUDA_QUIETLY(device, cuMemFree_v2(memory.address));
}

/* ---- Streams ---- */

struct stream {
    struct CUstream_st *handle; /* NULL is the legacy default stream */
    bool borrowed;
};

static struct CUstream_st *handle_of(void *stream) { return ((struct stream *)stream)->handle; }

static tilec_status stream_create(struct device *device, const void *borrowed, void **created) {
    struct stream *stream = malloc(sizeof *stream);
    if (!stream) return out_of_memory();
    tilec_status status = TILEC_OK;
    stream->borrowed = borrowed;
    if (borrowed)
        stream->handle = *(struct CUstream_st *const *)borrowed;
    else
        status = CUDA_CALL(device, cuStreamCreate(&stream->handle, CU_STREAM_NON_BLOCKING));
    if (status == TILEC_OK)
        *created = stream;
    else
        free(stream);
    return status;
}

static void stream_destroy(struct device *device, void *stream) {
    if (!((struct stream *)stream)->borrowed)
        CUDA_QUIETLY(device, cuStreamDestroy_v2(handle_of(stream)));
    free(stream);
}

static tilec_status stream_wait(struct device *device, void *stream) {
    return CUDA_CALL(device, cuStreamSynchronize(handle_of(stream)));
}

static tilec_status stream_write(struct device *device, void *stream, struct memory to,
                                 uint64_t offset, const void *from, size_t bytes) {
    if (bytes)
        TRY(CUDA_CALL(device,
                      cuMemcpyHtoDAsync_v2(to.address + offset, from, bytes, handle_of(stream))));
    return stream_wait(device, stream);
}

static tilec_status stream_read(struct device *device, void *stream, struct memory from,
                                uint64_t offset, void *to, size_t bytes) {
    if (bytes)
        TRY(CUDA_CALL(device,
                      cuMemcpyDtoHAsync_v2(to, from.address + offset, bytes, handle_of(stream))));
    return stream_wait(device, stream);
}

/* ---- Events ---- */

static tilec_status event_create(struct device *device, void **event) {
    struct CUevent_st *handle = NULL;
    TRY(CUDA_CALL(device, cuEventCreate(&handle, CU_EVENT_DEFAULT)));
    *event = handle;
    return TILEC_OK;
}

static void event_destroy(struct device *device, void *event) {
    CUDA_QUIETLY(device, cuEventDestroy_v2(event));
}

static tilec_status event_record(struct device *device, void *stream, void *event) {
    return CUDA_CALL(device, cuEventRecord(event, handle_of(stream)));
}

static tilec_status event_seconds(struct device *device, void *start, void *end, double *seconds) {
    float milliseconds = 0;
    TRY(CUDA_CALL(device, cuEventSynchronize(start)));
    TRY(CUDA_CALL(device, cuEventSynchronize(end)));
    TRY(CUDA_CALL(device, cuEventElapsedTime(&milliseconds, start, end)));
    *seconds = 1e-3 * milliseconds;
    return TILEC_OK;
}

/* ---- Code ---- */

struct code {
    struct CUmod_st *module;
    struct CUfunc_st *function;
};

static tilec_status load_image(struct device *device, const struct plan *plan, const void *image,
                               struct code *code) {
    char log[2048] = "";
    unsigned options[] = {CU_JIT_ERROR_LOG_BUFFER, CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES};
    void *values[] = {log, (void *)(sizeof log - 1)};
    tilec_status status = CUDA_CALL(
        device, cuModuleLoadDataEx(&code->module, image, COUNT_OF(options), options, values));
    if (status == TILEC_OK) return TILEC_OK;
    return error_set(status, "cannot load '%s': %s%s%s", plan->name, tilec_error(),
                     *log ? "\n" : "", log);
}

static bool load_assembled(struct device *device, const struct tool *assembler,
                           struct program *program, struct code *code) {
    struct machine_code made;
    if (tool_make(assembler, program, &made) != TILEC_OK) return false;
    bool loaded = load_image(device, program->plan, made.bytes, code) == TILEC_OK;
    program->reused = loaded && made.reused;
    free(made.bytes);
    return loaded;
}

/* The driver assembles PTX too, but keeps the result to itself: what its linker hands out is
 * relocatable, and slower. It is left with whatever ptxas and it cannot agree on. */
static tilec_status load_module(struct device *device, struct program *program, struct code *code) {
    program->reused = program->binary.size &&
                      load_image(device, program->plan, program->binary.bytes, code) == TILEC_OK;
    if (program->reused) return TILEC_OK;

    char card[16];
    const char *suffix = strchr(device->target.name, 'a'); /* its instructions are for one card */
    snprintf(card, sizeof card, "sm_%d%s", cuda_of(device)->capability, suffix ? "a" : "");
    struct tool assembler;
    tilec_status status = find_ptx_assembler(card, &assembler);
    if (status == TILEC_OK && load_assembled(device, &assembler, program, code)) return TILEC_OK;
    if (status != TILEC_OK && status != TILEC_UNSUPPORTED) return status;
    return load_image(device, program->plan, program->code, code);
}

static tilec_status find_entry(struct device *device, const struct plan *plan, struct code *code) {
    char *name;
    if (asprintf(&name, PTX_ENTRY_PREFIX "%s", plan->name) < 0) return out_of_memory();
    tilec_status status =
        CUDA_CALL(device, cuModuleGetFunction(&code->function, code->module, name));
    free(name);
    TRY(status);
    return CUDA_CALL(device, cuFuncSetAttribute(code->function,
                                                CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
                                                plan->shared_bytes));
}

static tilec_status load(struct device *device, struct program *program, void **loaded) {
    if (program->plan->boxes.count && !cuda_of(device)->api.cuTensorMapEncodeTiled)
        return error_set(TILEC_UNSUPPORTED,
                         "code for %s needs an NVIDIA driver for CUDA 12 or later",
                         device->target.name);
    struct code *code = calloc(1, sizeof *code);
    if (!code) return out_of_memory();
    tilec_status status = load_module(device, program, code);
    if (status == TILEC_OK) {
        status = find_entry(device, program->plan, code);
        if (status != TILEC_OK) CUDA_QUIETLY(device, cuModuleUnload(code->module));
    }
    if (status == TILEC_OK)
        *loaded = code;
    else
        free(code);
    return status;
}

static void unload(struct device *device, void *code) {
    CUDA_QUIETLY(device, cuCtxSynchronize());
    CUDA_QUIETLY(device, cuModuleUnload(((struct code *)code)->module));
    free(code);
}

/* ---- Launches ---- */

struct tensor_map {
    _Alignas(CUDA_TENSOR_MAP_ALIGNMENT) char bytes[CUDA_TENSOR_MAP_BYTES];
};

/* Copies only move bits, and fill with zeros, so the size is all that matters of a type. */
static unsigned map_type(int bytes) {
    return bytes == 1   ? CU_TENSOR_MAP_DATA_TYPE_UINT8
           : bytes == 2 ? CU_TENSOR_MAP_DATA_TYPE_UINT16
           : bytes == 4 ? CU_TENSOR_MAP_DATA_TYPE_UINT32
                        : CU_TENSOR_MAP_DATA_TYPE_UINT64;
}

static unsigned map_swizzle(int bytes) {
    return bytes == 128  ? CU_TENSOR_MAP_SWIZZLE_128B
           : bytes == 64 ? CU_TENSOR_MAP_SWIZZLE_64B
           : bytes == 32 ? CU_TENSOR_MAP_SWIZZLE_32B
                         : CU_TENSOR_MAP_SWIZZLE_NONE;
}

/* The unit axis has no stride here. That of an axis of extent 1 may be anything in a view, but CUDA
 * checks it all the same. */
static tilec_status encode_map(struct device *device, const struct box *box,
                               const struct call *call, struct tensor_map *map) {
    const struct argument *argument = &call->arguments[box->argument];
    const tilec_tensor *view = &argument->view;
    int bytes = elem_bytes(view->type);
    uint64_t extents[COUNT_OF(box->axes)] = {0}, strides[COUNT_OF(box->axes)] = {0};
    uint32_t sizes[COUNT_OF(box->axes)] = {0}, steps[COUNT_OF(box->axes)] = {0};
    for (int i = 0; i < box->rank; i++) {
        extents[i] = (uint64_t)view->extents[box->axes[i]];
        strides[i] = extents[i] == 1 ? 0 : (uint64_t)(view->strides[box->axes[i]] * bytes);
        sizes[i] = (uint32_t)box->sizes[i];
        steps[i] = 1;
    }
    return CUDA_CALL(device,
                     cuTensorMapEncodeTiled(
                         (struct CUtensorMap_st *)map, map_type(bytes), (uint32_t)box->rank,
                         (void *)(uintptr_t)argument->address, extents, strides + 1, sizes, steps,
                         CU_TENSOR_MAP_INTERLEAVE_NONE, map_swizzle(box->swizzle),
                         CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE));
}

/* The driver copies as many bytes of each value as the entry declares, which are its low ones. */
static tilec_status launch(struct device *device, void *stream, const struct program *program,
                           void *code, const struct call *call) {
    /* Only a scalar argument can take fewer than 4 bytes. */
    enum { MAX_VALUES = PTX_PARAMETER_BYTES / 4 + MAX_ARGUMENTS };
    const struct plan *plan = program->plan;
    uint64_t values[MAX_VALUES];
    struct tensor_map maps[PTX_PARAMETER_BYTES / PTX_TENSOR_MAP_BYTES];
    void *parameters[MAX_VALUES];

    int count = 0;
    for (int i = 0; i < plan->tensors.count; i++)
        values[count++] = call->arguments[plan->tensors.items[i]].address;
    for (int i = 0; i < plan->params.count; i++)
        values[count++] = param_value(&plan->params.items[i], call);
    for (int i = 0; i < count; i++) parameters[i] = &values[i];
    for (int i = 0; i < plan->boxes.count; i++) {
        TRY(encode_map(device, &plan->boxes.items[i], call, &maps[i]));
        parameters[count++] = &maps[i];
    }

    unsigned groups = 1;
    for (int i = 0; i < MAX_GRID_AXES; i++) groups *= (unsigned)call->grid_count[i];
    return CUDA_CALL(device,
                     cuLaunchKernel(((struct code *)code)->function, groups, 1, 1,
                                    (unsigned)plan->threads, 1, 1, (unsigned)plan->shared_bytes,
                                    handle_of(stream), count ? parameters : NULL, NULL));
}

const struct driver cuda_driver = {
    .name = "cuda",
    .bare_addresses = true,
    .count = cuda_count,
    .open = cuda_open,
    .close = cuda_close,
    .allocate = allocate,
    .borrow = borrow,
    .release = release,
    .stream_create = stream_create,
    .stream_destroy = stream_destroy,
    .wait = stream_wait,
    .write = stream_write,
    .read = stream_read,
    .event_create = event_create,
    .event_destroy = event_destroy,
    .event_record = event_record,
    .event_seconds = event_seconds,
    .load = load,
    .unload = unload,
    .launch = launch,
};
