/* Graphs. Each run of a few launches is a secondary command buffer, which a replay calls from the
 * open batch. Recording one costs what its launches would, so a run is launched plainly when it has
 * just changed, and recorded only when it comes again as it was. One that is too long for a batch,
 * or whose pace is unknown, is launched plainly. */
#include "driver/vulkan/vulkan.h"

#include <stdlib.h>

enum { RUN_LENGTH = 32 };

struct run {
    uint64_t stamps[RUN_LENGTH]; /* 0 past its end */
    bool recorded;
    uint64_t refusals; /* to record it */
    VkCommandBuffer commands;
    struct slab spills;
    double seconds;
    uint64_t last_use;
};

struct graph {
    uint64_t stamp;
    size_t count;
    struct run *runs;
};

/* The part of a replay that one run stands for. */
struct part {
    struct dispatch *const *dispatches;
    size_t count;
};

/* ---- A run, under the queue's lock ---- */

static bool has_changed(struct run *run, struct part part) {
    bool changed = false;
    for (size_t i = 0; i < RUN_LENGTH; i++) {
        uint64_t stamp = i < part.count ? part.dispatches[i]->stamp : 0;
        changed |= run->stamps[i] != stamp;
        run->stamps[i] = stamp;
    }
    return changed;
}

static bool fits_a_batch(const struct vulkan *vulkan, struct run *run, struct part part) {
    run->seconds = 0;
    for (size_t i = 0; i < part.count; i++) {
        const struct call *call = &part.dispatches[i]->call;
        const struct code *code = part.dispatches[i]->code;
        int weight = weight_of(&vulkan->base.target, programs_in(call));
        double seconds_each;
        if (pace_is_unknown(&code->pace, call, weight, run->seconds, &seconds_each)) return false;
        run->seconds += weight * seconds_each;
    }
    return run->seconds <= BATCH_SECONDS;
}

/* A single bad timing must not keep a run from ever being recorded. So its kernels are timed again,
 * at intervals that double, which costs a run that is truly long next to nothing. */
static bool may_record(const struct vulkan *vulkan, struct run *run, struct part part) {
    if (fits_a_batch(vulkan, run, part)) return true;
    bool doubts = is_power_of_two(++run->refusals);
    for (size_t i = 0; doubts && i < part.count; i++)
        pace_doubt(&((struct code *)part.dispatches[i]->code)->pace);
    return false;
}

static tilec_status equip(struct vulkan *vulkan, struct run *run, struct part part) {
    uint64_t bytes = 0;
    for (size_t i = 0; i < part.count; i++) bytes += spill_of(part.dispatches[i]->code);
    if (bytes > run->spills.bytes) {
        slab_destroy(vulkan, &run->spills);
        run->spills = (struct slab){0};
        TRY(slab_create(vulkan, bytes, FOR_ARGUMENTS, &run->spills));
    }
    if (run->commands) return TILEC_OK;
    VkCommandBufferAllocateInfo info = {VK_STRUCTURE_TYPE_COMMAND_BUFFER_ALLOCATE_INFO, NULL,
                                        vulkan->queue.pool, VK_COMMAND_BUFFER_LEVEL_SECONDARY, 1};
    return VULKAN_CALL(vulkan, vkAllocateCommandBuffers(vulkan->handle, &info, &run->commands));
}

static tilec_status record(struct vulkan *vulkan, struct run *run, struct part part) {
    TRY(equip(vulkan, run, part));
    VkCommandBufferInheritanceInfo nothing = {
        .sType = VK_STRUCTURE_TYPE_COMMAND_BUFFER_INHERITANCE_INFO};
    VkCommandBufferBeginInfo info = {VK_STRUCTURE_TYPE_COMMAND_BUFFER_BEGIN_INFO, NULL,
                                     VK_COMMAND_BUFFER_USAGE_SIMULTANEOUS_USE_BIT, &nothing};
    TRY(VULKAN_CALL(vulkan, vkBeginCommandBuffer(run->commands, &info)));

    struct writer writer = {.commands = run->commands};
    uint64_t spilled = 0;
    for (size_t i = 0; i < part.count; i++) {
        const struct dispatch *dispatch = part.dispatches[i];
        const struct plan *plan = dispatch->program->plan;
        const struct code *code = dispatch->code;
        struct footprint footprint;
        find_footprint(plan, code->written, &dispatch->call, &footprint);
        writer_order(vulkan, &writer, &footprint);
        writer_touch(vulkan, &writer, &footprint);
        write_dispatch(vulkan, run->commands, plan, code, &dispatch->call, &run->spills, spilled);
        spilled += spill_of(code);
    }
    TRY(VULKAN_CALL(vulkan, vkEndCommandBuffer(run->commands)));
    run->recorded = true;
    return TILEC_OK;
}

/* To the launches round it, a run writes all memory. */
static tilec_status call_run(struct vulkan *vulkan, struct stream *stream, struct run *run) {
    const struct footprint everything = {1, {{0, UINT64_MAX, true}}};
    struct batch *batch;
    TRY(queue_room(vulkan, run->seconds, 0, &batch));
    writer_order(vulkan, &vulkan->queue.writer, &everything);
    writer_touch(vulkan, &vulkan->queue.writer, &everything);
    vulkan->api.vkCmdExecuteCommands(batch->commands, 1, &run->commands);
    batch->seconds += run->seconds;
    stream->last_use = run->last_use = batch->serial;
    return TILEC_OK;
}

static tilec_status replay_run(struct vulkan *vulkan, struct stream *stream, struct run *run,
                               struct part part, bool may_have_changed) {
    if (may_have_changed && has_changed(run, part))
        run->recorded = false;
    else if (!run->recorded && queue_is_past(vulkan, run->last_use) &&
             may_record(vulkan, run, part))
        TRY(record(vulkan, run, part));
    if (run->recorded) return call_run(vulkan, stream, run);

    for (size_t i = 0; i < part.count; i++) {
        const struct dispatch *dispatch = part.dispatches[i];
        TRY(queue_launch(vulkan, stream, dispatch->program->plan, dispatch->code, &dispatch->call));
    }
    return TILEC_OK;
}

/* ---- A graph ---- */

static tilec_status make_runs(struct graph *graph, size_t count) {
    if (count <= graph->count) return TILEC_OK;
    struct run *runs = realloc(graph->runs, count * sizeof *runs);
    if (!runs) return vulkan_out_of_memory();
    graph->runs = runs;
    while (graph->count < count) runs[graph->count++] = (struct run){0};
    return TILEC_OK;
}

tilec_status vulkan_replay(struct device *device, void *stream, const struct replay *replay,
                           void **opened) {
    struct vulkan *vulkan = vulkan_of(device);
    if (!*opened) *opened = calloc(1, sizeof(struct graph));
    struct graph *graph = *opened;
    if (!graph) return vulkan_out_of_memory();
    TRY(make_runs(graph, (replay->count + RUN_LENGTH - 1) / RUN_LENGTH));

    tilec_status status = TILEC_OK;
    pthread_mutex_lock(&vulkan->queue.lock);
    for (size_t first = 0; status == TILEC_OK && first < replay->count; first += RUN_LENGTH) {
        size_t left = replay->count - first;
        struct part part = {replay->dispatches + first, left < RUN_LENGTH ? left : RUN_LENGTH};
        status = replay_run(vulkan, stream, &graph->runs[first / RUN_LENGTH], part,
                            graph->stamp != replay->stamp);
    }
    pthread_mutex_unlock(&vulkan->queue.lock);
    if (status == TILEC_OK) graph->stamp = replay->stamp;
    return status;
}

void vulkan_graph_destroy(struct device *device, void *opened) {
    struct vulkan *vulkan = vulkan_of(device);
    struct graph *graph = opened;
    for (struct run *run = graph->runs; run && run < graph->runs + graph->count; run++) {
        queue_outlive(vulkan, &run->last_use);
        pthread_mutex_lock(&vulkan->queue.lock);
        vulkan->api.vkFreeCommandBuffers(vulkan->handle, vulkan->queue.pool, 1, &run->commands);
        pthread_mutex_unlock(&vulkan->queue.lock);
        slab_destroy(vulkan, &run->spills);
    }
    free(graph->runs);
    free(graph);
}
