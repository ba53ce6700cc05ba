/* From SPIR-V to a pipeline. Each has a pipeline cache of its own, which is one entry on disk, so
 * processes never have to merge theirs. */
#include "driver/cache.h"
#include "driver/vulkan/vulkan.h"
#include "emit/spirv/spirv.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

struct sha256 vulkan_begin_key(const struct vulkan *vulkan) {
    const VkPhysicalDeviceProperties *card = &vulkan->card->properties;
    uint32_t numbers[] = {card->vendorID, card->deviceID, card->driverVersion, card->apiVersion};
    struct sha256 key = sha256_begin();
    sha256_add(&key, numbers, sizeof numbers);
    sha256_add(&key, card->pipelineCacheUUID, sizeof card->pipelineCacheUUID);
    sha256_add(&key, card->deviceName, strlen(card->deviceName) + 1);
    return key;
}

/* A driver with nothing to keep gives only the header. */
static void save_cache(struct vulkan *vulkan, VkPipelineCache cache,
                       const struct cache_entry *entry) {
    size_t bytes;
    if (vulkan->api.vkGetPipelineCacheData(vulkan->handle, cache, &bytes, NULL) != VK_SUCCESS ||
        bytes <= sizeof(VkPipelineCacheHeaderVersionOne))
        return;
    void *data = malloc(bytes);
    if (data &&
        vulkan->api.vkGetPipelineCacheData(vulkan->handle, cache, &bytes, data) == VK_SUCCESS)
        cache_write(entry, data, bytes);
    free(data);
}

static tilec_status create_cached(struct vulkan *vulkan, struct program *program,
                                  const VkComputePipelineCreateInfo *info, VkPipeline *pipeline) {
    struct cache_entry entry;
    struct sha256 key = vulkan_begin_key(vulkan);
    sha256_add(&key, vulkan->base.target.name, strlen(vulkan->base.target.name) + 1);
    sha256_add(&key, program->code, program->code_bytes);
    cache_locate(&entry, &key, ".pipeline");

    size_t bytes;
    void *data = cache_read(&entry, &bytes);
    program->reused = data;
    VkPipelineCacheCreateInfo contents = {VK_STRUCTURE_TYPE_PIPELINE_CACHE_CREATE_INFO,
                                          .initialDataSize = bytes, .pInitialData = data};
    VkPipelineCache cache;
    VULKAN_CREATE(vulkan, vkCreatePipelineCache, &contents, &cache); /* it can be done without */
    tilec_status status = VULKAN_CALL(
        vulkan, vkCreateComputePipelines(vulkan->handle, cache, 1, info, NULL, pipeline));
    if (status == TILEC_OK && cache && !data) save_cache(vulkan, cache, &entry);
    vulkan->api.vkDestroyPipelineCache(vulkan->handle, cache, NULL);
    free(data);
    return status;
}

static tilec_status create_pipeline(struct vulkan *vulkan, struct program *program,
                                    VkPipeline *pipeline) {
    char entry[256];
    snprintf(entry, sizeof entry, SPIRV_ENTRY_PREFIX "%s", program->plan->name);
    uint32_t subgroup = (uint32_t)vulkan->base.target.subgroup;
    VkPipelineShaderStageRequiredSubgroupSizeCreateInfo size = {
        VK_STRUCTURE_TYPE_PIPELINE_SHADER_STAGE_REQUIRED_SUBGROUP_SIZE_CREATE_INFO, NULL, subgroup};
    VkComputePipelineCreateInfo info = {
        VK_STRUCTURE_TYPE_COMPUTE_PIPELINE_CREATE_INFO,
        .stage = {VK_STRUCTURE_TYPE_PIPELINE_SHADER_STAGE_CREATE_INFO,
                  .stage = VK_SHADER_STAGE_COMPUTE_BIT, .pName = entry},
        .layout = vulkan->layout,
    };
    if (subgroup > 1) {
        info.stage.flags = VK_PIPELINE_SHADER_STAGE_CREATE_REQUIRE_FULL_SUBGROUPS_BIT;
        info.stage.pNext = vulkan->asks_subgroup_size ? &size : NULL;
    }
    VkShaderModuleCreateInfo module = {VK_STRUCTURE_TYPE_SHADER_MODULE_CREATE_INFO,
                                       .codeSize = program->code_bytes,
                                       .pCode = (const void *)program->code};
    TRY(VULKAN_CREATE(vulkan, vkCreateShaderModule, &module, &info.stage.module));
    tilec_status status = create_cached(vulkan, program, &info, pipeline);
    vulkan->api.vkDestroyShaderModule(vulkan->handle, info.stage.module, NULL);
    return status;
}

/* Made with the first kernel that needs it, so that no launch has to. */
static tilec_status reserve_spills(struct vulkan *vulkan, int bytes) {
    struct queue *queue = &vulkan->queue;
    if (bytes > BATCH_SPILL_BYTES)
        return error_set(TILEC_TOO_LARGE, "its arguments take %d bytes, and the limit is %d", bytes,
                         BATCH_SPILL_BYTES);
    tilec_status status = TILEC_OK;
    pthread_mutex_lock(&queue->lock);
    if (!queue->spills.buffer)
        status = slab_create(vulkan, (uint64_t)BATCHES * BATCH_SPILL_BYTES, FOR_ARGUMENTS,
                             &queue->spills);
    pthread_mutex_unlock(&queue->lock);
    return status;
}

static tilec_status prepare(struct vulkan *vulkan, struct program *program, struct code *code) {
    const struct kernel *kernel = program->kernel;
    struct spirv_arguments arguments = spirv_lay_out(program->plan, &vulkan->base.target, NULL);
    code->argument_bytes = arguments.bytes;
    code->spilled = arguments.spilled;
    code->written = written_tensors(kernel);
    if (code->spilled) TRY(reserve_spills(vulkan, arguments.bytes));
    TRY(pace_start(kernel, &code->pace));
    return create_pipeline(vulkan, program, &code->pipeline);
}

tilec_status vulkan_load(struct device *device, struct program *program, void **loaded) {
    struct code *code = calloc(1, sizeof *code);
    if (!code) return vulkan_out_of_memory();
    tilec_status status = prepare(vulkan_of(device), program, code);
    if (status == TILEC_OK) {
        *loaded = code;
        return TILEC_OK;
    }
    free(code);
    const struct plan *plan = program->plan;
    return error_set(status, "cannot load '%s' (%d threads, %d bytes of shared memory): %s",
                     plan->name, plan->threads, plan->shared_bytes, tilec_error());
}

void vulkan_unload(struct device *device, void *loaded) {
    struct vulkan *vulkan = vulkan_of(device);
    struct code *code = loaded;
    vulkan->api.vkDestroyPipeline(vulkan->handle, code->pipeline, NULL);
    free(code);
}
