/* The device `cuda`: memory, streams, events and code, through NVIDIA's driver alone. */
#include "driver/cuda/device.h"
#include "driver/tool.h"
#include "emit/ptx/ptx.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static tilec_status out_of_memory(void) { return error_set(TILEC_OUT_OF_MEMORY, "out of memory"); }

/* ---- Memory ---- */

static tilec_status allocate(struct device *device, uint64_t bytes, struct memory *memory) {
    unsigned long long address = 0;
    tilec_status status = CUDA_CALL(device, cuMemAlloc_v2(&address, bytes));
    if (status != TILEC_OK)
        return error_set(status, "no buffer of %" PRIu64 " bytes: %s", bytes, tilec_error());
    *memory = (struct memory){.address = address, .native.address = address};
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

static tilec_status borrow(struct device *device, tilec_memory native, uint64_t bytes,
                           struct memory *memory) {
    uint64_t address = native.address;
    if (native.object)
        return error_set(TILEC_INVALID_ARGUMENT, "a CUDA device borrows addresses, not objects");
    if (bytes && check_range(device, address, bytes) != TILEC_OK)
        return error_set(TILEC_INVALID_ARGUMENT,
                         "cuda:%d cannot borrow %" PRIu64 " bytes at address 0x%" PRIx64 ": %s",
                         cuda_of(device)->index, bytes, address, tilec_error());
    *memory = (struct memory){.address = address, .native.address = address};
    return TILEC_OK;
}

static void release(struct device *device, struct memory memory) {
    CUDA_QUIETLY(device, cuMemFree_v2(memory.address));
}

static tilec_status free_memory(struct device *device, uint64_t *bytes) {
    size_t left = 0, total;
    TRY(CUDA_CALL(device, cuMemGetInfo_v2(&left, &total)));
    *bytes = left;
    return TILEC_OK;
}

static tilec_status pin(struct device *device, size_t bytes, void **memory) {
    return CUDA_CALL(device, cuMemHostAlloc(memory, bytes, CU_MEMHOSTALLOC_PORTABLE));
}

static void unpin(struct device *device, void *memory) {
    CUDA_QUIETLY(device, cuMemFreeHost(memory));
}

/* ---- Streams ---- */

/* Any thread may have to mark a stream's progress, as when it releases a buffer. */
static tilec_status stream_create(struct device *device, const void *borrowed, void **created) {
    struct CUstream_st *theirs = borrowed ? *(struct CUstream_st *const *)borrowed : NULL;
    if ((uintptr_t)theirs == CUDA_STREAM_PER_THREAD)
        return error_set(TILEC_INVALID_ARGUMENT,
                         "the per-thread default stream is another stream in each thread, so it "
                         "cannot be borrowed; the legacy default stream is in order with it");
    struct cuda_stream *stream = malloc(sizeof *stream);
    if (!stream) return out_of_memory();
    tilec_status status = TILEC_OK;
    *stream = (struct cuda_stream){theirs, borrowed};
    if (!borrowed)
        status = CUDA_CALL(device, cuStreamCreate(&stream->handle, CU_STREAM_NON_BLOCKING));
    if (status == TILEC_OK)
        *created = stream;
    else
        free(stream);
    return status;
}

static void stream_destroy(struct device *device, void *stream) {
    if (!((struct cuda_stream *)stream)->borrowed)
        CUDA_QUIETLY(device, cuStreamDestroy_v2(cuda_stream_of(stream)));
    free(stream);
}

static tilec_status stream_wait(struct device *device, void *stream) {
    return CUDA_CALL(device, cuStreamSynchronize(cuda_stream_of(stream)));
}

static tilec_status stream_write(struct device *device, void *stream, struct memory to,
                                 uint64_t offset, const void *from, size_t bytes) {
    return CUDA_CALL(
        device, cuMemcpyHtoDAsync_v2(to.address + offset, from, bytes, cuda_stream_of(stream)));
}

static tilec_status stream_read(struct device *device, void *stream, struct memory from,
                                uint64_t offset, void *to, size_t bytes) {
    return CUDA_CALL(
        device, cuMemcpyDtoHAsync_v2(to, from.address + offset, bytes, cuda_stream_of(stream)));
}

/* The default stream gives an error while another is capturing, and cannot be used then either. */
static uint64_t capture(struct device *device, void *stream) {
    unsigned status = CU_STREAM_CAPTURE_STATUS_NONE;
    uint64_t id = 0;
    bool pushed;
    if (cuda_enter(device, &pushed) != TILEC_OK) return 0;
    unsigned result = cuda_of(device)->api.cuStreamGetCaptureInfo_v2(
        cuda_stream_of(stream), &status, &id, NULL, NULL, NULL);
    cuda_leave(device, pushed, TILEC_OK);
    if (result == CUDA_ERROR_STREAM_CAPTURE_IMPLICIT) return UINT64_MAX;
    return status == CU_STREAM_CAPTURE_STATUS_NONE ? 0 : id + 1;
}

static tilec_status capture_hold(struct device *device, void *stream, void (*done)(void *),
                                 void *data) {
    struct CUuserObject_st *object;
    tilec_status status = CUDA_CALL(
        device, cuUserObjectCreate(&object, data, done, 1, CU_USER_OBJECT_NO_DESTRUCTOR_SYNC));
    if (status != TILEC_OK) {
        done(data);
        return status;
    }
    unsigned capturing;
    struct CUgraph_st *graph = NULL;
    status = CUDA_CALL(device, cuStreamGetCaptureInfo_v2(cuda_stream_of(stream), &capturing, NULL,
                                                         &graph, NULL, NULL));
    if (status == TILEC_OK)
        status =
            CUDA_CALL(device, cuGraphRetainUserObject(graph, object, 1, CU_GRAPH_USER_OBJECT_MOVE));
    if (status != TILEC_OK) CUDA_QUIETLY(device, cuUserObjectRelease(object, 1));
    return status;
}

/* ---- Events ---- */

static tilec_status event_create(struct device *device, bool timed, void **event) {
    struct CUevent_st *handle = NULL;
    TRY(CUDA_CALL(device,
                  cuEventCreate(&handle, timed ? CU_EVENT_DEFAULT : CU_EVENT_DISABLE_TIMING)));
    *event = handle;
    return TILEC_OK;
}

static void event_destroy(struct device *device, void *event) {
    CUDA_QUIETLY(device, cuEventDestroy_v2(event));
}

static tilec_status event_record(struct device *device, void *stream, void *event) {
    return CUDA_CALL(device, cuEventRecord(event, cuda_stream_of(stream)));
}

static tilec_status event_wait(struct device *device, void *event) {
    return CUDA_CALL(device, cuEventSynchronize(event));
}

static tilec_status event_query(struct device *device, void *event, bool *done) {
    unsigned result = CUDA_RESULT(device, cuEventQuery(event));
    *done = result == CUDA_SUCCESS;
    if (result == CUDA_ERROR_NOT_READY) return TILEC_OK;
    return cuda_status(&cuda_of(device)->api, "cuEventQuery", result);
}

static tilec_status follow(struct device *device, void *stream, struct device *its, void *event) {
    (void)its;
    return CUDA_CALL(device, cuStreamWaitEvent(cuda_stream_of(stream), event, 0));
}

static tilec_status event_seconds(struct device *device, void *start, void *end, double *seconds) {
    float milliseconds = 0;
    TRY(event_wait(device, start));
    TRY(event_wait(device, end));
    TRY(CUDA_CALL(device, cuEventElapsedTime(&milliseconds, start, end)));
    *seconds = 1e-3 * milliseconds;
    return TILEC_OK;
}

/* ---- Code ---- */

static tilec_status load_image(struct device *device, const struct plan *plan, const void *image,
                               struct cuda_code *code) {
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
                           struct program *program, struct cuda_code *code) {
    struct machine_code made;
    if (tool_make(assembler, program, &made) != TILEC_OK) return false;
    bool loaded = load_image(device, program->plan, made.bytes, code) == TILEC_OK;
    program->reused = loaded && made.reused;
    free(made.bytes);
    return loaded;
}

/* The driver assembles PTX too, but keeps the result to itself: what its linker hands out is
 * relocatable, and slower. It is left with whatever ptxas and it cannot agree on. */
static tilec_status load_module(struct device *device, struct program *program,
                                struct cuda_code *code) {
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

static tilec_status find_entry(struct device *device, const struct plan *plan,
                               struct cuda_code *code) {
    char *name;
    if (asprintf(&name, PTX_ENTRY_PREFIX "%s", plan->name) < 0) return out_of_memory();
    tilec_status status =
        CUDA_CALL(device, cuModuleGetFunction(&code->function, code->module, name));
    free(name);
    TRY(status);
    return CUDA_CALL(device, cuFuncSetAttribute(
                                 code->function, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
                                 max_int(plan->shared_bytes,
                                         plan->boxes.count ? cuda_lone_shared_bytes(device) : 0)));
}

static tilec_status load(struct device *device, struct program *program, void **loaded) {
    struct cuda_code *code = calloc(1, sizeof *code);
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
    CUDA_QUIETLY(device, cuModuleUnload(((struct cuda_code *)code)->module));
    free(code);
}

const struct driver cuda_driver = {
    .name = "cuda",
    .queues_copies = true,
    .bare_addresses = true,
    .count = cuda_count,
    .open = cuda_open,
    .close = cuda_close,
    .allocate = allocate,
    .borrow = borrow,
    .release = release,
    .free_memory = free_memory,
    .pin = pin,
    .unpin = unpin,
    .stream_create = stream_create,
    .stream_destroy = stream_destroy,
    .wait = stream_wait,
    .write = stream_write,
    .read = stream_read,
    .capture = capture,
    .capture_hold = capture_hold,
    .event_create = event_create,
    .event_destroy = event_destroy,
    .event_record = event_record,
    .event_seconds = event_seconds,
    .event_wait = event_wait,
    .event_query = event_query,
    .follow = follow,
    .load = load,
    .unload = unload,
    .launch = cuda_launch,
    .replay = cuda_replay,
    .graph_destroy = cuda_graph_destroy,
};
