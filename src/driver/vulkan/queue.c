/* The queue, which all of a device's streams share. A barrier stands only between launches of which
 * one writes what the other touches, so the rest overlap, whatever their streams.
 *
 * A submission is costly, so work gathers in an open batch. That goes to the device when somebody
 * waits for it or it is full; and otherwise a thread sends it a moment after it was opened.
 *
 * The caller's own queue has no such thread, since the runtime flushes it in each call. Their work
 * comes between our batches, so each of those begins and ends with a barrier against everything. */
#include "driver/vulkan/vulkan.h"

#include "base/clock.h"

#include <signal.h>
#include <stdlib.h>
#include <time.h>

enum { LINGER_NANOSECONDS = 250000 };
static const double SPIN_SECONDS = 0.02;

/* ---- Order ---- */

/* Each is a stage of Vulkan's, with the ways in which it reads and writes. */
struct stage {
    VkPipelineStageFlags stage;
    VkAccessFlags reads, writes;
};

static const struct stage launches = {VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT,
                                      VK_ACCESS_SHADER_READ_BIT, VK_ACCESS_SHADER_WRITE_BIT};
static const struct stage copies = {VK_PIPELINE_STAGE_TRANSFER_BIT, VK_ACCESS_TRANSFER_READ_BIT,
                                    VK_ACCESS_TRANSFER_WRITE_BIT};
static const struct stage host = {VK_PIPELINE_STAGE_HOST_BIT, VK_ACCESS_HOST_READ_BIT, 0};
static const struct stage anything = {VK_PIPELINE_STAGE_ALL_COMMANDS_BIT, VK_ACCESS_MEMORY_READ_BIT,
                                      VK_ACCESS_MEMORY_WRITE_BIT};

static struct stage either(struct stage x, struct stage y) {
    return (struct stage){x.stage | y.stage, x.reads | y.reads, x.writes | y.writes};
}

static void barrier(struct vulkan *vulkan, struct writer *writer, struct stage before,
                    struct stage after) {
    VkMemoryBarrier memory = {VK_STRUCTURE_TYPE_MEMORY_BARRIER, NULL, before.writes,
                              after.reads | after.writes};
    vulkan->api.vkCmdPipelineBarrier(writer->commands, before.stage, after.stage, 0, 1, &memory, 0,
                                     NULL, 0, NULL);
    writer->touched.count = 0;
}

void writer_order(struct vulkan *vulkan, struct writer *writer, const struct footprint *launch) {
    if (footprints_clash(&writer->touched, launch)) barrier(vulkan, writer, launches, launches);
}

void writer_touch(struct vulkan *vulkan, struct writer *writer, const struct footprint *launch) {
    while (!add_footprint(&writer->touched, launch)) barrier(vulkan, writer, launches, launches);
}

static void before_copy(struct vulkan *vulkan) {
    barrier(vulkan, &vulkan->queue.writer, launches, either(launches, copies));
}

static void after_copy(struct vulkan *vulkan) {
    barrier(vulkan, &vulkan->queue.writer, copies, either(either(launches, copies), host));
}

void queue_copy(struct vulkan *vulkan, VkBuffer from, VkBuffer to, const VkBufferCopy *region) {
    before_copy(vulkan);
    vulkan->api.vkCmdCopyBuffer(vulkan->queue.writer.commands, from, to, 1, region);
    after_copy(vulkan);
}

void queue_update(struct vulkan *vulkan, VkBuffer to, uint64_t offset, const void *from,
                  size_t bytes) {
    before_copy(vulkan);
    vulkan->api.vkCmdUpdateBuffer(vulkan->queue.writer.commands, to, offset, bytes, from);
    after_copy(vulkan);
}

/* ---- Batches ---- */

static tilec_status queue_status(const struct queue *queue) {
    if (!queue->failed_call) return TILEC_OK;
    tilec_status status = vulkan_status(queue->failed_call, queue->failure);
    if (queue->failure == VK_ERROR_DEVICE_LOST) return status;
    return error_set(status, "the device's queue has stopped, so it must be opened again: %s",
                     tilec_error());
}

/* Whatever else may still be running ends first, so that nothing need wait again. */
static bool succeeds(struct vulkan *vulkan, const char *call, VkResult result) {
    struct queue *queue = &vulkan->queue;
    if (result < 0 && !queue->failed_call) {
        queue->failed_call = call;
        queue->failure = result;
        vulkan->api.vkQueueWaitIdle(queue->handle);
    }
    return !queue->failed_call;
}
#define SUCCEEDS(vulkan, call) succeeds(vulkan, #call, (vulkan)->api.call)

static void submit(struct vulkan *vulkan) {
    struct queue *queue = &vulkan->queue;
    struct batch *batch = queue->open;
    queue->open = NULL;
    if (batch && vulkan->adopted) barrier(vulkan, &queue->writer, anything, either(anything, host));
    if (!batch || !SUCCEEDS(vulkan, vkEndCommandBuffer(batch->commands))) return;
    VkTimelineSemaphoreSubmitInfo signal = {VK_STRUCTURE_TYPE_TIMELINE_SEMAPHORE_SUBMIT_INFO,
                                            .signalSemaphoreValueCount = 1,
                                            .pSignalSemaphoreValues = &batch->serial};
    VkSubmitInfo info = {VK_STRUCTURE_TYPE_SUBMIT_INFO, &signal,
                         .commandBufferCount = 1,       .pCommandBuffers = &batch->commands,
                         .signalSemaphoreCount = 1,     .pSignalSemaphores = &queue->timeline};
    if (SUCCEEDS(vulkan, vkQueueSubmit(queue->handle, 1, &info, NULL))) queue->submitted++;
}

tilec_status queue_submit(struct vulkan *vulkan) {
    submit(vulkan);
    return queue_status(&vulkan->queue);
}

static uint32_t first_timestamp(const struct batch *batch) {
    return batch->serial % BATCHES * BATCH_EVENTS;
}

static void retire(struct vulkan *vulkan, const struct batch *batch) {
    uint64_t ticks[BATCH_EVENTS];
    if (!batch->event_count ||
        !SUCCEEDS(vulkan, vkGetQueryPoolResults(
                              vulkan->handle, vulkan->queue.timestamps, first_timestamp(batch),
                              (uint32_t)batch->event_count, sizeof ticks, ticks, sizeof *ticks,
                              VK_QUERY_RESULT_64_BIT | VK_QUERY_RESULT_WAIT_BIT)))
        return;
    for (int i = 0; i < batch->event_count; i++)
        if (batch->events[i]) batch->events[i]->ticks = ticks[i];
}

static void retire_up_to(struct vulkan *vulkan, uint64_t serial) {
    struct queue *queue = &vulkan->queue;
    while (queue->retired < serial) retire(vulkan, &queue->batches[++queue->retired % BATCHES]);
}

/* The serial number of the last batch to have ended. A lost device may end a wait as if all were
 * well, and show its loss only here: as an error, or by counting past every batch. */
static uint64_t count_ended(struct vulkan *vulkan) {
    struct queue *queue = &vulkan->queue;
    uint64_t reached = 0;
    VkResult result =
        vulkan->api.vkGetSemaphoreCounterValue(vulkan->handle, queue->timeline, &reached);
    if (result == VK_SUCCESS && reached > queue->submitted) result = VK_ERROR_DEVICE_LOST;
    return succeeds(vulkan, "vkGetSemaphoreCounterValue", result) ? reached : 0;
}

/* A thread that sleeps takes a tenth of a millisecond to wake. Only beside a discrete GPU is its
 * spinning no loss to the device, whose power or cores it would share. */
static VkResult spin_and_wait(const struct vulkan *vulkan, const VkSemaphoreWaitInfo *info) {
    bool spins = vulkan->card->properties.deviceType == VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU;
    VkResult result = VK_TIMEOUT;
    for (double end = seconds_now() + SPIN_SECONDS;
         spins && result == VK_TIMEOUT && seconds_now() < end;)
        result = vulkan->api.vkWaitSemaphores(vulkan->handle, info, 0);
    return result == VK_TIMEOUT ? vulkan->api.vkWaitSemaphores(vulkan->handle, info, UINT64_MAX)
                                : result;
}

static void wait_for(struct vulkan *vulkan, uint64_t serial) {
    struct queue *queue = &vulkan->queue;
    if (serial > queue->submitted) submit(vulkan);
    if (serial <= queue->retired || queue->failed_call) return;

    VkSemaphoreWaitInfo info = {VK_STRUCTURE_TYPE_SEMAPHORE_WAIT_INFO, .semaphoreCount = 1,
                                .pSemaphores = &queue->timeline, .pValues = &serial};
    pthread_mutex_unlock(&queue->lock);
    VkResult result = spin_and_wait(vulkan, &info);
    pthread_mutex_lock(&queue->lock);
    if (succeeds(vulkan, "vkWaitSemaphores", result)) count_ended(vulkan);
    if (!queue->failed_call) retire_up_to(vulkan, serial);
}

bool queue_is_past(struct vulkan *vulkan, uint64_t serial) {
    struct queue *queue = &vulkan->queue;
    if (serial > queue->retired && serial <= queue->submitted)
        retire_up_to(vulkan, count_ended(vulkan));
    return serial <= queue->retired;
}

tilec_status queue_wait(struct vulkan *vulkan, uint64_t serial) {
    wait_for(vulkan, serial);
    return queue_status(&vulkan->queue);
}

void queue_outlive(struct vulkan *vulkan, const uint64_t *last_use) {
    pthread_mutex_lock(&vulkan->queue.lock);
    wait_for(vulkan, *last_use);
    pthread_mutex_unlock(&vulkan->queue.lock);
}

tilec_status queue_batch(struct vulkan *vulkan, struct batch **batch) {
    struct queue *queue = &vulkan->queue;
    TRY(queue_status(queue));
    while (!queue->open && queue->submitted - queue->retired == BATCHES)
        TRY(queue_wait(vulkan, queue->retired + 1));
    if (!queue->open) {
        struct batch *next = &queue->batches[(queue->submitted + 1) % BATCHES];
        VkCommandBufferBeginInfo info = {VK_STRUCTURE_TYPE_COMMAND_BUFFER_BEGIN_INFO,
                                         .flags = VK_COMMAND_BUFFER_USAGE_ONE_TIME_SUBMIT_BIT};
        TRY(VULKAN_CALL(vulkan, vkBeginCommandBuffer(next->commands, &info)));
        *next = (struct batch){.commands = next->commands, .serial = queue->submitted + 1};
        queue->open = next;
        queue->writer.commands = next->commands;
        if (vulkan->adopted) barrier(vulkan, &queue->writer, anything, anything);
        pthread_cond_signal(&queue->opened);
    }
    *batch = queue->open;
    return TILEC_OK;
}

tilec_status queue_room(struct vulkan *vulkan, double seconds, int spill, struct batch **batch) {
    for (;;) {
        TRY(queue_batch(vulkan, batch));
        bool too_long = (*batch)->seconds > 0 && (*batch)->seconds + seconds > BATCH_SECONDS;
        if (!too_long && (*batch)->spilled_bytes + spill <= BATCH_SPILL_BYTES) return TILEC_OK;
        TRY(queue_submit(vulkan));
    }
}

static tilec_status lock_and_wait(struct vulkan *vulkan, const uint64_t *serial) {
    pthread_mutex_lock(&vulkan->queue.lock);
    tilec_status status = queue_wait(vulkan, *serial);
    pthread_mutex_unlock(&vulkan->queue.lock);
    return status;
}

tilec_status vulkan_wait(struct device *device, void *stream) {
    return lock_and_wait(vulkan_of(device), &((struct stream *)stream)->last_use);
}

tilec_status vulkan_flush(struct device *device, void *stream) {
    (void)stream;
    struct vulkan *vulkan = vulkan_of(device);
    pthread_mutex_lock(&vulkan->queue.lock);
    tilec_status status = queue_submit(vulkan);
    pthread_mutex_unlock(&vulkan->queue.lock);
    return status;
}

static void *submit_stragglers(void *data) {
    struct vulkan *vulkan = data;
    struct queue *queue = &vulkan->queue;
    pthread_mutex_lock(&queue->lock);
    while (!queue->closing) {
        if (!queue->open) {
            pthread_cond_wait(&queue->opened, &queue->lock);
            continue;
        }
        uint64_t serial = queue->open->serial;
        pthread_mutex_unlock(&queue->lock);
        nanosleep(&(struct timespec){.tv_nsec = LINGER_NANOSECONDS}, NULL);
        pthread_mutex_lock(&queue->lock);
        if (queue->submitted < serial) submit(vulkan);
    }
    pthread_mutex_unlock(&queue->lock);
    return NULL;
}

/* ---- Events ---- */

tilec_status vulkan_event_create(struct device *device, bool timed, void **created) {
    struct event *event = *created = calloc(1, sizeof *event);
    if (!event) return vulkan_out_of_memory();
    event->timed = timed && vulkan_of(device)->queue.timestamp_bits;
    return TILEC_OK;
}

void vulkan_event_destroy(struct device *device, void *event) {
    struct queue *queue = &vulkan_of(device)->queue;
    pthread_mutex_lock(&queue->lock);
    for (struct batch *batch = queue->batches; batch < queue->batches + BATCHES; batch++)
        for (int i = 0; i < batch->event_count; i++)
            if (batch->events[i] == event) batch->events[i] = NULL;
    pthread_mutex_unlock(&queue->lock);
    free(event);
}

/* The barrier keeps later launches from starting before the moment that the event marks. */
static tilec_status record(struct vulkan *vulkan, struct stream *stream, struct event *event) {
    struct queue *queue = &vulkan->queue;
    struct batch *batch;
    event->serial = stream->last_use;
    if (!event->timed) return TILEC_OK;
    TRY(queue_batch(vulkan, &batch));
    uint32_t first = first_timestamp(batch);
    if (!batch->event_count)
        vulkan->api.vkCmdResetQueryPool(batch->commands, queue->timestamps, first, BATCH_EVENTS);
    if (queue->writer.touched.count) barrier(vulkan, &queue->writer, launches, launches);
    vulkan->api.vkCmdWriteTimestamp(batch->commands, VK_PIPELINE_STAGE_BOTTOM_OF_PIPE_BIT,
                                    queue->timestamps, first + (uint32_t)batch->event_count);
    batch->events[batch->event_count++] = event;
    stream->last_use = event->serial = batch->serial;
    return batch->event_count == BATCH_EVENTS ? queue_submit(vulkan) : TILEC_OK;
}

tilec_status vulkan_event_record(struct device *device, void *stream, void *event) {
    struct queue *queue = &vulkan_of(device)->queue;
    pthread_mutex_lock(&queue->lock);
    tilec_status status = record(vulkan_of(device), stream, event);
    pthread_mutex_unlock(&queue->lock);
    return status;
}

tilec_status vulkan_event_wait(struct device *device, void *event) {
    return lock_and_wait(vulkan_of(device), &((struct event *)event)->serial);
}

tilec_status vulkan_event_query(struct device *device, void *event, bool *done) {
    struct vulkan *vulkan = vulkan_of(device);
    pthread_mutex_lock(&vulkan->queue.lock);
    *done = queue_is_past(vulkan, ((struct event *)event)->serial);
    tilec_status status = queue_status(&vulkan->queue);
    pthread_mutex_unlock(&vulkan->queue.lock);
    return status;
}

/* The queue orders all of a device's work already, so only a wait for the stream has to change. */
tilec_status vulkan_follow(struct device *device, void *stream, struct device *its, void *event) {
    if (its != device) return vulkan_event_wait(its, event);
    pthread_mutex_lock(&vulkan_of(device)->queue.lock);
    uint64_t serial = ((struct event *)event)->serial,
             *last_use = &((struct stream *)stream)->last_use;
    if (serial > *last_use) *last_use = serial;
    pthread_mutex_unlock(&vulkan_of(device)->queue.lock);
    return TILEC_OK;
}

/* The clock wraps at its own width, and the end may have come first. */
tilec_status vulkan_event_seconds(struct device *device, void *start, void *end, double *seconds) {
    struct vulkan *vulkan = vulkan_of(device);
    const struct event *first = start, *last = end;
    if (!first->timed)
        return error_set(TILEC_UNSUPPORTED, "%s has no timestamps", device->description);
    pthread_mutex_lock(&vulkan->queue.lock);
    tilec_status status =
        queue_wait(vulkan, first->serial > last->serial ? first->serial : last->serial);
    uint32_t unused = 64 - vulkan->queue.timestamp_bits;
    int64_t ticks = (int64_t)((last->ticks - first->ticks) << unused) >> unused;
    pthread_mutex_unlock(&vulkan->queue.lock);
    *seconds = 1e-9 * (double)ticks * vulkan->card->properties.limits.timestampPeriod;
    return status;
}

/* ---- Opening and closing ---- */

static tilec_status create_batches(struct vulkan *vulkan) {
    struct queue *queue = &vulkan->queue;
    VkCommandPoolCreateInfo pool = {VK_STRUCTURE_TYPE_COMMAND_POOL_CREATE_INFO, NULL,
                                    VK_COMMAND_POOL_CREATE_RESET_COMMAND_BUFFER_BIT, queue->family};
    TRY(VULKAN_CREATE(vulkan, vkCreateCommandPool, &pool, &queue->pool));
    VkCommandBufferAllocateInfo info = {VK_STRUCTURE_TYPE_COMMAND_BUFFER_ALLOCATE_INFO, NULL,
                                        queue->pool, VK_COMMAND_BUFFER_LEVEL_PRIMARY, BATCHES};
    VkCommandBuffer commands[BATCHES];
    TRY(VULKAN_CALL(vulkan, vkAllocateCommandBuffers(vulkan->handle, &info, commands)));
    for (int i = 0; i < BATCHES; i++) queue->batches[i].commands = commands[i];

    VkSemaphoreTypeCreateInfo type = {VK_STRUCTURE_TYPE_SEMAPHORE_TYPE_CREATE_INFO,
                                      .semaphoreType = VK_SEMAPHORE_TYPE_TIMELINE};
    VkSemaphoreCreateInfo semaphore = {VK_STRUCTURE_TYPE_SEMAPHORE_CREATE_INFO, &type, 0};
    TRY(VULKAN_CREATE(vulkan, vkCreateSemaphore, &semaphore, &queue->timeline));
    VkQueryPoolCreateInfo queries = {VK_STRUCTURE_TYPE_QUERY_POOL_CREATE_INFO,
                                     .queryType = VK_QUERY_TYPE_TIMESTAMP,
                                     .queryCount = BATCHES * BATCH_EVENTS};
    if (!queue->timestamp_bits) return TILEC_OK;
    return VULKAN_CREATE(vulkan, vkCreateQueryPool, &queries, &queue->timestamps);
}

tilec_status queue_open(struct vulkan *vulkan) {
    struct queue *queue = &vulkan->queue;
    vulkan->api.vkGetDeviceQueue(vulkan->handle, queue->family, queue->index, &queue->handle);
    TRY(create_batches(vulkan));
    if (vulkan->adopted) return TILEC_OK;

    sigset_t all, old; /* the thread takes none of the host's signals */
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &old);
    queue->has_submitter = pthread_create(&queue->submitter, NULL, submit_stragglers, vulkan) == 0;
    pthread_sigmask(SIG_SETMASK, &old, NULL);
    return queue->has_submitter ? TILEC_OK
                                : error_set(TILEC_OUT_OF_MEMORY, "cannot start a thread");
}

void queue_close(struct vulkan *vulkan) {
    struct queue *queue = &vulkan->queue;
    pthread_mutex_lock(&queue->lock);
    submit(vulkan);
    wait_for(vulkan, queue->submitted);
    queue->closing = true;
    pthread_cond_signal(&queue->opened);
    pthread_mutex_unlock(&queue->lock);
    if (queue->has_submitter) pthread_join(queue->submitter, NULL);

    vulkan->api.vkDestroyCommandPool(vulkan->handle, queue->pool, NULL);
    vulkan->api.vkDestroyQueryPool(vulkan->handle, queue->timestamps, NULL);
    vulkan->api.vkDestroySemaphore(vulkan->handle, queue->timeline, NULL);
    slab_destroy(vulkan, &queue->spills);
}
