/* All that a launch does short of running: checking it, and compiling for it ahead of time. */
#include "driver/cpu/cpu.h"
#include "runtime/runtime.h"

#include <pthread.h>
#include <stdlib.h>

static tilec_status visit_launch(struct request request, void *purpose) {
    const struct loaded *loaded;
    TRY(variant_get(request.stream->device, request.kernel, request.binding, &request.options,
                    *(enum purpose *)purpose, &loaded));
    struct call call = request.binding->call;
    int32_t grid[MAX_GRID_AXES];
    return call_complete(request.signature, loaded->program.plan, &call, grid);
}

static tilec_status rehearse(const tilec_stream *stream, const tilec_call *call,
                             enum purpose purpose) {
    tilec_kernel *kernel = call->kernel;
    struct request request = {.target = &stream->device->opened->target,
                              .visit = visit_launch,
                              .visitor = &purpose,
                              .stream = stream};
    uint64_t bytes;
    TRY(READ_SIZED(tilec_compile_options, &request.options, call->options));
    TRY(tilec_kernel_scratch(stream, kernel, call->args, call->count, &bytes));
    TRY(scratch_check(&stream->scratch, bytes));
    return kernel->functions->compile(kernel, call->args, call->count, request, NULL);
}

tilec_status tilec_launch_check(tilec_stream *stream, tilec_kernel *kernel, const tilec_arg *args,
                                size_t count, const tilec_compile_options *options) {
    NEED(stream);
    NEED(kernel);
    if (count) NEED(args);
    return rehearse(stream, &(tilec_call){kernel, args, count, options}, TO_CHECK);
}

/* ---- Many calls at once ---- */

enum { MOST_WORKERS = 32 };

struct errands {
    const tilec_stream *stream;
    const tilec_call *calls;
    size_t count;
    atomic_size_t next;
    atomic_bool *failed; /* for each call */
};

static void *run_errands(void *data) {
    struct errands *errands = data;
    for (size_t i; (i = errands->next++) < errands->count;)
        errands->failed[i] = rehearse(errands->stream, &errands->calls[i], TO_RUN) != TILEC_OK;
    return NULL;
}

/* An error's message belongs to its thread, so a call that failed is made again on this one. */
tilec_status tilec_prepare(tilec_stream *stream, const tilec_call *calls, size_t count) {
    NEED(stream);
    if (!count) return TILEC_OK;
    NEED(calls);
    struct errands errands = {stream, calls, count, .failed = calloc(count, sizeof(atomic_bool))};
    if (!errands.failed) return out_of_memory();

    pthread_t workers[MOST_WORKERS];
    size_t started = 0, wanted = (size_t)min_int(cpu_count_cores(), MOST_WORKERS);
    while (started + 1 < wanted && started + 1 < count &&
           pthread_create(&workers[started], NULL, run_errands, &errands) == 0)
        started++;
    run_errands(&errands);
    while (started) pthread_join(workers[--started], NULL);

    tilec_status status = TILEC_OK;
    for (size_t i = 0; i < count && status == TILEC_OK; i++)
        if (errands.failed[i]) status = rehearse(stream, &calls[i], TO_RUN);
    free(errands.failed);
    return status;
}
