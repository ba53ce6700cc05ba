/* Launches. One that would outlast a batch runs in slices of its grid, with no barrier between
 * them. Where the pace is unknown the slices start small, and each is timed to size the next. */
#include "driver/vulkan/vulkan.h"
#include "emit/spirv/spirv.h"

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

int find_ranges(const struct plan *plan, const struct code *code, const struct call *call,
                struct range ranges[MAX_ARGUMENTS]) {
    int count = 0;
    for (int i = 0; i < plan->tensors.count; i++) {
        const struct argument *argument = &call->arguments[plan->tensors.items[i]];
        if (argument->address) ranges[count++] = range_of(argument, code->written >> i & 1);
    }
    return count;
}

int programs_in(const struct call *call) {
    int programs = 1;
    for (int axis = 0; axis < MAX_GRID_AXES; axis++) programs *= call->grid_count[axis];
    return programs;
}

int weight_of(const struct vulkan *vulkan, int programs) {
    return max_int(programs, vulkan->base.target.cores);
}

/* ---- One dispatch ---- */

void write_dispatch(const struct vulkan *vulkan, VkCommandBuffer commands, const struct plan *plan,
                    const struct code *code, const struct call *call, const struct slab *spills,
                    uint64_t offset) {
    uint64_t pushed[MAX_PUSH_BYTES / 8];
    uint32_t bytes = (uint32_t)code->argument_bytes;
    if (code->spilled) {
        spirv_write_arguments(plan, call, (char *)spills->mapped + offset);
        pushed[0] = spills->address + offset;
        bytes = sizeof *pushed;
    } else {
        spirv_write_arguments(plan, call, pushed);
    }
    vulkan->api.vkCmdBindPipeline(commands, VK_PIPELINE_BIND_POINT_COMPUTE, code->pipeline);
    if (bytes)
        vulkan->api.vkCmdPushConstants(commands, vulkan->layout, VK_SHADER_STAGE_COMPUTE_BIT, 0,
                                       bytes, pushed);
    vulkan->api.vkCmdDispatch(commands, (uint32_t)programs_in(call), 1, 1);
}

static tilec_status dispatch(struct launch *launch, const struct call *call, double seconds_each) {
    struct vulkan *vulkan = launch->vulkan;
    struct queue *queue = &vulkan->queue;
    struct batch *batch;
    double seconds = weight_of(vulkan, programs_in(call)) * seconds_each;
    TRY(queue_room(vulkan, seconds, spill_of(launch->code), &batch));
    if (!launch->done) writer_order(vulkan, &queue->writer, launch->ranges, launch->range_count);
    writer_touch(vulkan, &queue->writer, launch->ranges, launch->range_count);
    write_dispatch(vulkan, batch->commands, launch->plan, launch->code, call, &queue->spills,
                   batch->serial % BATCHES * BATCH_SPILL_BYTES + (uint64_t)batch->spilled_bytes);

    launch->done += programs_in(call);
    batch->spilled_bytes += spill_of(launch->code);
    batch->seconds += seconds;
    launch->stream->last_use = batch->serial;
    return TILEC_OK;
}

/* ---- Slices ---- */

/* Makes `box` the largest part of the grid that starts at the next program, in row-major order, and
 * has no more than `most`. */
static void next_box(const struct launch *launch, int most, struct call *box) {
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
}

static tilec_status run_slice(struct launch *launch, int programs, double seconds_each) {
    if (programs == launch->programs) return dispatch(launch, launch->call, seconds_each);
    struct call box = *launch->call;
    for (int end = launch->done + programs; launch->done < end;) {
        next_box(launch, end - launch->done, &box);
        TRY(dispatch(launch, &box, seconds_each));
    }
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
    pace_learn(&launch->code->pace, launch->call, weight_of(vulkan, launch->programs),
               total / weight_of(vulkan, counted));
    return TILEC_OK;
}

tilec_status queue_launch(struct vulkan *vulkan, struct stream *stream, const struct plan *plan,
                          struct code *code, const struct call *call) {
    struct launch launch = {vulkan, stream, plan, code, call, .programs = programs_in(call)};
    launch.range_count = find_ranges(plan, code, call, launch.ranges);
    double queued = vulkan->queue.open ? vulkan->queue.open->seconds : 0, seconds_each = 0;
    bool unknown = pace_is_unknown(&code->pace, call, weight_of(vulkan, launch.programs), queued,
                                   &seconds_each);
    return unknown ? run_timed(&launch) : run_paced(&launch, seconds_each);
}

tilec_status vulkan_launch(struct device *device, void *stream, const struct program *program,
                           void *code, const struct call *call) {
    struct vulkan *vulkan = vulkan_of(device);
    pthread_mutex_lock(&vulkan->queue.lock);
    tilec_status status = queue_launch(vulkan, stream, program->plan, code, call);
    pthread_mutex_unlock(&vulkan->queue.lock);
    return status;
}
