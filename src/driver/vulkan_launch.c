/* Launches. One that would outlast a batch runs in slices of its grid, with no barrier between
 * them. Where the pace is unknown the slices start small, and each is timed to size the next. */
#include "driver/vulkan.h"
#include "emit/spirv.h"

#include <math.h>
#include <time.h>

enum { MAX_GROWTH = 64 }; /* from one timed slice to the next, as later programs may be slower */

struct launch {
    struct vulkan *vulkan;
    struct stream *stream;
    const struct plan *plan;
    struct code *code;
    const struct call *call;
    int programs, done;
    int range_count;
    struct range ranges[MAX_ARGUMENTS];
};

/* In whole words, which is how narrow elements may be reached. */
static struct range range_of(const struct argument *argument, bool written) {
    const tilec_tensor *view = &argument->view;
    uint64_t elements = 1;
    for (int axis = 0; axis < view->rank; axis++)
        elements += (uint64_t)(view->extents[axis] - 1) * (uint64_t)view->strides[axis];
    uint64_t end = argument->address + elements * (uint64_t)elem_bytes(view->type);
    return (struct range){argument->address / 4 * 4, (end + 3) / 4 * 4, written};
}

/* Fewer programs than there are cores take no less time than that many. */
static int weight_of(const struct launch *launch, int programs) {
    return max_int(programs, launch->vulkan->base.target.cores);
}

/* ---- One dispatch ---- */

static tilec_status find_room(const struct launch *launch, double seconds, struct batch **batch) {
    int spill = launch->code->spilled ? launch->code->argument_bytes : 0;
    for (;;) {
        TRY(queue_batch(launch->vulkan, batch));
        bool too_long = (*batch)->seconds > 0 && (*batch)->seconds + seconds > BATCH_SECONDS;
        if (!too_long && (*batch)->spilled_bytes + spill <= BATCH_SPILL_BYTES) return TILEC_OK;
        TRY(queue_submit(launch->vulkan));
    }
}

static void pass_arguments(const struct launch *launch, const struct call *call,
                           struct batch *batch) {
    const struct vulkan *vulkan = launch->vulkan;
    uint64_t pushed[MAX_PUSH_BYTES / 8];
    uint32_t bytes = (uint32_t)launch->code->argument_bytes;
    if (launch->code->spilled) {
        const struct slab *spills = &vulkan->queue.spills;
        uint64_t offset = batch->serial % BATCHES * BATCH_SPILL_BYTES + batch->spilled_bytes;
        spirv_write_arguments(launch->plan, call, (char *)spills->mapped + offset);
        batch->spilled_bytes += launch->code->argument_bytes;
        pushed[0] = spills->address + offset;
        bytes = sizeof *pushed;
    } else {
        spirv_write_arguments(launch->plan, call, pushed);
    }
    if (bytes)
        vulkan->api.vkCmdPushConstants(batch->commands, vulkan->layout, VK_SHADER_STAGE_COMPUTE_BIT,
                                       0, bytes, pushed);
}

static tilec_status dispatch(struct launch *launch, const struct call *call, int programs,
                             double seconds_each) {
    struct vulkan *vulkan = launch->vulkan;
    struct batch *batch;
    double seconds = weight_of(launch, programs) * seconds_each;
    TRY(find_room(launch, seconds, &batch));
    if (!launch->done) queue_order(vulkan, launch->ranges, launch->range_count);
    queue_touch(vulkan, launch->ranges, launch->range_count);
    vulkan->api.vkCmdBindPipeline(batch->commands, VK_PIPELINE_BIND_POINT_COMPUTE,
                                  launch->code->pipeline);
    pass_arguments(launch, call, batch);
    vulkan->api.vkCmdDispatch(batch->commands, (uint32_t)programs, 1, 1);

    launch->done += programs;
    batch->seconds += seconds;
    launch->stream->last_use = launch->code->last_use = batch->serial;
    for (int i = 0; i < launch->plan->tensors.count; i++) {
        const struct piece *piece = call->arguments[launch->plan->tensors.items[i]].memory;
        if (piece) piece->slab->last_use = batch->serial;
    }
    return TILEC_OK;
}

/* ---- Slices ---- */

/* Makes `box` the largest part of the grid that starts at the next program, in row-major order, and
 * has no more than `most`. Returns how many it has. */
static int next_box(const struct launch *launch, int most, struct call *box) {
    int programs = 1, position = launch->done;
    for (int axis = MAX_GRID_AXES - 1; axis >= 0; axis--) {
        int extent = launch->call->grid_count[axis], start = position % extent;
        int count = min_int(extent - start, most / programs);
        box->grid_start[axis] = launch->call->grid_start[axis] + start;
        box->grid_count[axis] = count;
        programs *= count;
        position /= extent;
        if (count < extent) most = programs;
    }
    return programs;
}

static tilec_status run_slice(struct launch *launch, int programs, double seconds_each) {
    if (programs == launch->programs) return dispatch(launch, launch->call, programs, seconds_each);
    struct call box = *launch->call;
    for (int end = launch->done + programs; launch->done < end;)
        TRY(dispatch(launch, &box, next_box(launch, end - launch->done, &box), seconds_each));
    return TILEC_OK;
}

/* No slice leaves a core idle. */
static int slice_size(const struct launch *launch, double wanted) {
    int least = launch->vulkan->base.target.cores, left = launch->programs - launch->done;
    wanted = fmax(wanted, least);
    return wanted + least > left ? left : (int)wanted;
}

static tilec_status run_paced(struct launch *launch, double seconds_each) {
    while (launch->done < launch->programs)
        TRY(run_slice(launch, slice_size(launch, BATCH_SECONDS / seconds_each), seconds_each));
    return TILEC_OK;
}

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + 1e-9 * (double)time.tv_nsec;
}

/* The first slice bears the costs of starting, so it counts only if it is the only one. */
static tilec_status run_timed(struct launch *launch) {
    struct vulkan *vulkan = launch->vulkan;
    TRY(queue_submit(vulkan));
    TRY(queue_wait(vulkan, vulkan->queue.submitted));

    int first = slice_size(launch, 0);
    double total = 0;
    for (int programs = first; programs;) {
        double start = now();
        TRY(run_slice(launch, programs, 0));
        TRY(queue_wait(vulkan, launch->stream->last_use));
        double seconds = fmax(now() - start, 1e-6);
        total = launch->done - programs == first ? seconds : total + seconds;
        programs = slice_size(launch, programs * fmin(BATCH_SECONDS / seconds, MAX_GROWTH));
    }
    int counted = first < launch->programs ? launch->programs - first : first;
    pace_learn(&launch->code->pace, launch->call, weight_of(launch, launch->programs),
               total / weight_of(launch, counted));
    return TILEC_OK;
}

tilec_status vulkan_launch(struct device *device, void *stream, const struct program *program,
                           void *code, const struct call *call) {
    struct launch launch = {vulkan_of(device), stream, program->plan, code, call, .programs = 1};
    for (int axis = 0; axis < MAX_GRID_AXES; axis++) launch.programs *= call->grid_count[axis];
    for (int i = 0; i < launch.plan->tensors.count; i++) {
        const struct argument *argument = &call->arguments[launch.plan->tensors.items[i]];
        if (argument->memory)
            launch.ranges[launch.range_count++] = range_of(argument, launch.code->written >> i & 1);
    }

    struct queue *queue = &launch.vulkan->queue;
    pthread_mutex_lock(&queue->lock);
    double queued = queue->open ? queue->open->seconds : 0, seconds_each = 0;
    bool unknown = pace_is_unknown(&launch.code->pace, call, weight_of(&launch, launch.programs),
                                   queued, &seconds_each);
    tilec_status status = unknown ? run_timed(&launch) : run_paced(&launch, seconds_each);
    pthread_mutex_unlock(&queue->lock);
    return status;
}
