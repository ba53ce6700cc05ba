/* The device `metal`: memory and launches. Every buffer is shared with the host, so a copy is a
 * wait and a memmove, and a buffer's address is the host's. */
#include "driver/metal/metal.h"

#include "emit/msl/msl.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* ---- Memory ---- */

/* Rounds up to whole units, since Metal has no empty buffers. */
static tilec_status find_length(struct device *device, uint64_t bytes, unsigned long unit,
                                unsigned long *length) {
    unsigned long most = SEND(api_of(device), metal_of(device)->gpu, max_buffer) / unit * unit;
    *length = bytes ? (bytes + unit - 1) / unit * unit : unit;
    if (bytes <= most) return TILEC_OK;
    return error_set(TILEC_OUT_OF_MEMORY,
                     "no buffer of %" PRIu64 " bytes: the largest that Metal allows has %lu", bytes,
                     most);
}

static struct memory describe(struct device *device, object buffer, uint64_t offset) {
    uint64_t start = (uintptr_t)SEND(api_of(device), buffer, contents);
    return (struct memory){buffer, start + offset, {buffer, offset}};
}

static tilec_status allocate(struct device *device, uint64_t bytes, struct memory *memory) {
    const struct metal_api *api = api_of(device);
    unsigned long length;
    AUTORELEASE(api);
    TRY(find_length(device, bytes, sizeof(uint32_t), &length));
    object buffer = SEND(api, metal_of(device)->gpu, new_buffer, length, MTL_STORAGE_SHARED);
    *memory = describe(device, buffer, 0);
    if (buffer) return TILEC_OK;
    return error_set(TILEC_OUT_OF_MEMORY, "out of memory for a buffer of %" PRIu64 " bytes", bytes);
}

static tilec_status borrow_buffer(struct device *device, tilec_memory native, uint64_t bytes,
                                  struct memory *memory) {
    const struct metal_api *api = api_of(device);
    AUTORELEASE(api);
    TRY(metal_check_owner(device, native.object, "MTLBuffer"));
    if (SEND(api, native.object, storage_mode) != MTL_STORAGE_SHARED)
        return error_set(TILEC_UNSUPPORTED, "a borrowed MTLBuffer must have shared storage");
    if (SEND(api, native.object, hazard_mode) == MTL_HAZARDS_UNTRACKED)
        return error_set(TILEC_UNSUPPORTED, "a borrowed MTLBuffer must have its hazards tracked, "
                                            "or Metal would not keep launches in order");
    unsigned long length = SEND(api, native.object, length);
    if (native.address > length || bytes > length - native.address)
        return error_set(TILEC_INVALID_ARGUMENT,
                         "cannot borrow %" PRIu64 " bytes of an MTLBuffer of %lu", bytes, length);
    *memory = describe(device, SEND(api, native.object, retain), native.address);
    return TILEC_OK;
}

/* Metal maps whole pages. The rest of the last one is there, whoever owns it. */
static tilec_status borrow(struct device *device, tilec_memory native, uint64_t bytes,
                           struct memory *memory) {
    if (native.object) return borrow_buffer(device, native, bytes, memory);
    if (!bytes) return allocate(device, 0, memory);
    const struct metal_api *api = api_of(device);
    void *start = (void *)(uintptr_t)native.address;
    unsigned long page = (unsigned long)sysconf(_SC_PAGESIZE), length;
    if (!start || (uintptr_t)start % page)
        return error_set(TILEC_INVALID_ARGUMENT,
                         "cannot borrow memory at address 0x%" PRIxPTR
                         ": for Metal it must start a page of %lu bytes",
                         (uintptr_t)start, page);
    AUTORELEASE(api);
    TRY(find_length(device, bytes, page, &length));
    object buffer = SEND(api, metal_of(device)->gpu, new_buffer_no_copy, start, length,
                         MTL_STORAGE_SHARED, NULL);
    *memory = describe(device, buffer, 0);
    if (buffer) return TILEC_OK;
    return error_set(TILEC_INVALID_ARGUMENT,
                     "Metal cannot map %" PRIu64 " bytes at address 0x%" PRIxPTR, bytes,
                     (uintptr_t)start);
}

/* For buffers and pipelines alike. Queued work has references of its own, so nothing waits. */
static void let_go(struct device *device, void *handle) {
    AUTORELEASE(api_of(device));
    SEND(api_of(device), handle, release);
}

static void release(struct device *device, struct memory memory) { let_go(device, memory.handle); }

static tilec_status stream_write(struct device *device, void *stream, struct memory to,
                                 uint64_t offset, const void *from, size_t bytes) {
    TRY(metal_wait(device, stream));
    if (bytes) memmove((void *)(uintptr_t)(to.address + offset), from, bytes);
    return TILEC_OK;
}

static tilec_status stream_read(struct device *device, void *stream, struct memory from,
                                uint64_t offset, void *to, size_t bytes) {
    TRY(metal_wait(device, stream));
    if (bytes) memmove(to, (const void *)(uintptr_t)(from.address + offset), bytes);
    return TILEC_OK;
}

/* ---- Code ---- */

struct code {
    object pipeline;
    uint64_t written;     /* a bit for each of the plan's tensors */
    pthread_mutex_t lock; /* guards the pace */
    struct pace pace;
};

static void unload(struct device *device, void *loaded) {
    struct code *code = loaded;
    let_go(device, code->pipeline);
    pthread_mutex_destroy(&code->lock);
    free(code);
}

static tilec_status load(struct device *device, struct program *program, void **loaded) {
    struct metal_source source = {program->code, program->plan->name, program->plan->threads,
                                  program->kernel->options};
    struct code *code = calloc(1, sizeof *code);
    if (!code) return error_set(TILEC_OUT_OF_MEMORY, "out of memory");
    pthread_mutex_init(&code->lock, NULL);
    code->written = written_tensors(program->kernel);
    AUTORELEASE(api_of(device));
    tilec_status status = pace_start(program->kernel, &code->pace);
    if (status == TILEC_OK) status = metal_pipeline(device, &source, &code->pipeline);
    if (status == TILEC_OK)
        *loaded = code;
    else
        unload(device, code);
    return status;
}

/* ---- Launches ---- */

struct launch {
    struct paced_launch paced;
    struct device *device;
    void *stream;
    const struct plan *plan;
    const struct code *code;
};

static void bind_arguments(struct device *device, object encoder, const struct plan *plan,
                           const struct call *call) {
    const struct metal_api *api = api_of(device);
    for (int slot = 0; slot < plan->tensors.count; slot++) {
        const struct argument *tensor = &call->arguments[plan->tensors.items[slot]];
        object buffer = tensor->memory ? tensor->memory : metal_of(device)->placeholder;
        unsigned long offset = tensor->address - (uintptr_t)SEND(api, buffer, contents);
        SEND(api, encoder, set_buffer, buffer, tensor->memory ? offset : 0, (unsigned long)slot);
    }
    char params[MSL_MAX_PARAM_BYTES];
    unsigned long bytes = (unsigned long)msl_lay_out(plan, call, params);
    if (bytes) SEND(api, encoder, set_bytes, params, bytes, (unsigned long)msl_param_slot(plan));
}

static tilec_status dispatch(struct paced_launch *paced, const struct call *part, double seconds) {
    const struct launch *launch = (struct launch *)paced;
    object encoder;
    struct footprint footprint;
    find_footprint(launch->plan, launch->code->written, part, &footprint);
    TRY(metal_begin_dispatch(launch->device, launch->stream, launch->code->pipeline, seconds,
                             &footprint, &encoder));
    bind_arguments(launch->device, encoder, launch->plan, part);
    metal_end_dispatch(launch->device, launch->stream, (unsigned long)programs_in(part),
                       launch->plan->threads);
    return TILEC_OK;
}

static tilec_status drain(struct paced_launch *paced) {
    const struct launch *launch = (struct launch *)paced;
    metal_drain(launch->device, launch->stream);
    return TILEC_OK;
}

static tilec_status launch(struct device *device, void *stream, const struct program *program,
                           void *loaded, const struct call *call) {
    struct code *code = loaded;
    struct launch launch = {{&device->target, &code->pace, call, dispatch, .drain = drain},
                            device,
                            stream,
                            program->plan,
                            code};
    AUTORELEASE(api_of(device));
    pthread_mutex_lock(&code->lock);
    tilec_status status = pace_launch(&launch.paced, metal_queued_seconds(stream));
    pthread_mutex_unlock(&code->lock);
    return status;
}

static bool is_software(int index) {
    (void)index;
    return metal_substitute() != NULL;
}

const struct driver metal_driver = {
    .name = "metal",
    .count = metal_count,
    .is_software = is_software,
    .open = metal_open,
    .close = metal_close,
    .allocate = allocate,
    .borrow = borrow,
    .release = release,
    .unborrow = release,
    .stream_create = metal_stream_create,
    .stream_destroy = metal_stream_destroy,
    .wait = metal_wait,
    .write = stream_write,
    .read = stream_read,
    .flush = metal_flush,
    .event_create = metal_event_create,
    .event_destroy = metal_event_destroy,
    .event_record = metal_event_record,
    .event_seconds = metal_event_seconds,
    .event_wait = metal_event_wait,
    .event_query = metal_event_query,
    .load = load,
    .unload = unload,
    .launch = launch,
};
