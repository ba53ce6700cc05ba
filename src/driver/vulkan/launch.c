/* Launches. There is no barrier between the slices of one. */
#include "driver/vulkan/vulkan.h"
#include "emit/spirv/spirv.h"

struct launch {
    struct paced_launch paced;
    struct vulkan *vulkan;
    struct stream *stream;
    const struct plan *plan;
    struct code *code;
    const struct footprint *footprint;
};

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

static tilec_status dispatch(struct paced_launch *paced, const struct call *call, double seconds) {
    struct launch *launch = (struct launch *)paced;
    struct vulkan *vulkan = launch->vulkan;
    struct queue *queue = &vulkan->queue;
    struct batch *batch;
    TRY(queue_room(vulkan, seconds, spill_of(launch->code), &batch));
    if (!paced->done) writer_order(vulkan, &queue->writer, launch->footprint);
    writer_touch(vulkan, &queue->writer, launch->footprint);
    write_dispatch(vulkan, batch->commands, launch->plan, launch->code, call, &queue->spills,
                   batch->serial % BATCHES * BATCH_SPILL_BYTES + (uint64_t)batch->spilled_bytes);

    batch->spilled_bytes += spill_of(launch->code);
    batch->seconds += seconds;
    launch->stream->last_use = batch->serial;
    return TILEC_OK;
}

/* ---- A launch ---- */

static tilec_status drain(struct paced_launch *paced) {
    struct vulkan *vulkan = ((struct launch *)paced)->vulkan;
    TRY(queue_submit(vulkan));
    return queue_wait(vulkan, vulkan->queue.submitted);
}

tilec_status queue_launch(struct vulkan *vulkan, struct stream *stream, const struct plan *plan,
                          struct code *code, const struct call *call) {
    struct footprint footprint;
    find_footprint(plan, code->written, call, &footprint);
    struct launch launch = {{&vulkan->base.target, &code->pace, call, dispatch, .drain = drain},
                            vulkan,
                            stream,
                            plan,
                            code,
                            &footprint};
    return pace_launch(&launch.paced, vulkan->queue.open ? vulkan->queue.open->seconds : 0);
}

tilec_status vulkan_launch(struct device *device, void *stream, const struct program *program,
                           void *code, const struct call *call) {
    struct vulkan *vulkan = vulkan_of(device);
    pthread_mutex_lock(&vulkan->queue.lock);
    tilec_status status = queue_launch(vulkan, stream, program->plan, code, call);
    pthread_mutex_unlock(&vulkan->queue.lock);
    return status;
}
