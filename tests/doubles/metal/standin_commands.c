/* Command queues, command buffers and compute encoders. */
#include "shader.h"
#include "standin.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#pragma GCC diagnostic ignored "-Wunused-parameter" /* every method gets its selector */

enum { MAX_UNFINISHED = 64, MAX_SET_BYTES = 4096, WATCHDOG_MICROSECONDS = 640000 };
enum status { NOT_ENQUEUED = 0, COMMITTED = 2, COMPLETED = 4, FAILED = 5 };
enum { TIMEOUT = 2, PAGE_FAULT = 3 };

/* What an encoder has been told, with a reference to each object. */
struct state {
    struct pipeline *pipeline;
    struct slot {
        struct buffer *buffer;
        size_t offset;
        bool is_copy; /* made by setBytes */
    } slots[SHADER_SLOTS];
};

struct size {
    unsigned long x, y, z;
};

struct dispatch {
    struct dispatch *next;
    struct state state;
    struct size groups, threads;
};

struct queue {
    struct objc_object object;
    pthread_mutex_t lock;
    struct commands *committed; /* and not yet run, oldest first, with a reference to each */
    atomic_int unfinished;
    int gpu;
};

struct commands {
    struct objc_object object;
    struct queue *queue;
    struct commands *next;
    struct dispatch *dispatches, **end;
    bool encoding;
    _Atomic enum status status;
    id error;
    double end_time;
};

struct encoder {
    struct objc_object object;
    struct commands *commands; /* NULL once it has ended */
    struct state state;
    struct dispatch **overlapping; /* where those since the last barrier start; NULL if serial */
};

static void for_each_object(const struct state *state, void (*change)(void *)) {
    change(state->pipeline);
    for (int i = 0; i < SHADER_SLOTS; i++) change(state->slots[i].buffer);
}

static void hold(void *object) { retain(object); }

/* ---- Running ---- */

/* The fourth byte has an exponent of any float type, and is part of any integer. */
static void spoil(const struct dispatch *dispatch) {
    const struct state *state = &dispatch->state;
    for (int i = SHADER_SLOTS - 1; i >= 0; i--) {
        struct slot slot = state->slots[i];
        if (!(state->pipeline->function->slots >> i & 1) || slot.is_copy) continue;
        if (slot.offset + 3 < slot.buffer->bytes) slot.buffer->memory[slot.offset + 3] ^= 0x40;
        return;
    }
}

static id run_dispatch(const struct dispatch *dispatch) {
    const struct shader_function *function = dispatch->state.pipeline->function;
    struct size groups = dispatch->groups, threads = dispatch->threads;
    struct shader_dispatch work = {.groups = {groups.x, groups.y, groups.z},
                                   .threads = {threads.x, threads.y, threads.z}};
    for (int i = 0; i < SHADER_SLOTS; i++) {
        struct slot slot = dispatch->state.slots[i];
        if (function->slots >> i & 1)
            work.slots[i] =
                (struct shader_binding){slot.buffer->memory, slot.buffer->bytes, slot.offset};
    }
    char *message;
    if (shader_run(function, &work, &message)) {
        if (is_set_to("TILEC_METAL_SPOIL", function->name)) spoil(dispatch);
        return NULL;
    }
    id error = new_error(PAGE_FAULT, message);
    free(message);
    return error;
}

static void drop_dispatches(struct commands *commands) {
    while (commands->dispatches) {
        struct dispatch *first = commands->dispatches;
        commands->dispatches = first->next;
        for_each_object(&first->state, release);
        free(first);
    }
}

static void take_time(struct commands *commands) {
    unsigned long microseconds = 0, each = (unsigned long)setting("TILEC_METAL_GROUP_US", 0);
    for (const struct dispatch *at = commands->dispatches; at; at = at->next)
        microseconds += at->groups.x * at->groups.y * at->groups.z * each;
    if (microseconds > WATCHDOG_MICROSECONDS)
        commands->error = new_error(TIMEOUT, "the work kept the display waiting");
    else if (microseconds)
        usleep((useconds_t)microseconds);
}

static void run_oldest(struct queue *queue) {
    struct commands *commands = queue->committed;
    queue->committed = commands->next;
    if (!commands->error) take_time(commands);
    for (struct dispatch *at = commands->dispatches; at && !commands->error; at = at->next)
        commands->error = run_dispatch(at);
    drop_dispatches(commands);

    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    commands->end_time = (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
    commands->status = commands->error ? FAILED : COMPLETED;
    queue->unfinished--;
    release(commands);
}

/* ---- Queues ---- */

id new_queue(id device, SEL selector) {
    if (must_fail(selector)) return NULL;
    struct queue *queue = create(&queue_class, sizeof *queue);
    pthread_mutex_init(&queue->lock, NULL);
    queue->gpu = gpu_of(device);
    return &queue->object;
}

static id queue_commands(struct queue *self, SEL selector) {
    if (must_fail(selector)) return NULL;
    if (self->unfinished++ == MAX_UNFINISHED)
        refuse("a queue with %d unfinished command buffers would block", MAX_UNFINISHED);
    struct commands *commands = create(&commands_class, sizeof *commands);
    commands->queue = retain(self);
    commands->end = &commands->dispatches;
    return autorelease(commands);
}

static id queue_device(struct queue *self, SEL selector) { return device_with(self->gpu); }

const struct class queue_class = {
    "MTLCommandQueue",
    .methods = (const struct method[]){METHOD("commandBuffer", "@", queue_commands),
                                       METHOD("device", "@", queue_device),
                                       {0}},
};

/* ---- Command buffers ---- */

static void check_open(const struct commands *commands) {
    if (commands->status != NOT_ENQUEUED) refuse("the command buffer is already committed");
    if (commands->encoding) refuse("the command buffer has an encoder that has not ended");
}

static id commands_encoder(struct commands *self, SEL selector, unsigned long is_concurrent) {
    check_open(self);
    if (is_concurrent > 1) refuse("there is no dispatch type %lu", is_concurrent);
    if (must_fail(selector)) return NULL;
    struct encoder *encoder = create(&encoder_class, sizeof *encoder);
    encoder->commands = retain(self);
    encoder->overlapping = is_concurrent ? self->end : NULL;
    self->encoding = true;
    return autorelease(encoder);
}

static void commit(struct commands *self, SEL selector) {
    check_open(self);
    if (must_fail(selector)) self->error = new_error(TIMEOUT, "a planted timeout");
    pthread_mutex_lock(&self->queue->lock);
    struct commands **end = &self->queue->committed;
    while (*end) end = &(*end)->next;
    *end = retain(self);
    self->status = COMMITTED;
    pthread_mutex_unlock(&self->queue->lock);
}

static void wait_until_completed(struct commands *self, SEL selector) {
    if (self->status == NOT_ENQUEUED) refuse("a wait for uncommitted work would never end");
    pthread_mutex_lock(&self->queue->lock);
    while (self->status == COMMITTED) run_oldest(self->queue);
    pthread_mutex_unlock(&self->queue->lock);
}

static unsigned long commands_status(struct commands *self, SEL selector) { return self->status; }

static id commands_error(struct commands *self, SEL selector) {
    return self->status == FAILED ? autorelease(retain(self->error)) : NULL;
}

static double end_time(struct commands *self, SEL selector) {
    if (self->status < COMPLETED) refuse("unfinished work has no time");
    return self->end_time;
}

static void destroy_commands(void *self) {
    struct commands *commands = self;
    if (commands->status == NOT_ENQUEUED) commands->queue->unfinished--;
    drop_dispatches(commands);
    release(commands->error);
    release(commands->queue);
}

const struct class commands_class = {
    "MTLCommandBuffer",
    (const struct method[]){
        METHOD("computeCommandEncoderWithDispatchType:", "@Q", commands_encoder),
        METHOD("commit", "v", commit),
        METHOD("waitUntilCompleted", "v", wait_until_completed),
        METHOD("status", "Q", commands_status),
        METHOD("error", "@", commands_error),
        METHOD("GPUEndTime", "d", end_time),
        {0},
    },
    destroy_commands,
};

/* ---- Encoders ---- */

static struct state *state_of(struct encoder *encoder) {
    if (!encoder->commands) refuse("the encoder has already ended");
    return &encoder->state;
}

static void set_pipeline(struct encoder *self, SEL selector, id pipeline) {
    struct pipeline *old = state_of(self)->pipeline;
    self->state.pipeline = retain(expect(pipeline, &pipeline_class));
    release(old);
}

static void set_slot(struct encoder *encoder, unsigned long index, struct slot slot) {
    if (index >= SHADER_SLOTS) refuse("there is no buffer slot %lu", index);
    release(state_of(encoder)->slots[index].buffer);
    encoder->state.slots[index] = slot;
}

/* An offset must also suit the argument's type, which shader_run checks at each access. */
static void set_buffer(struct encoder *self, SEL selector, id buffer, unsigned long offset,
                       unsigned long index) {
    struct buffer *given = expect(buffer, &buffer_class);
    if (offset >= given->bytes)
        refuse("the offset %lu is outside a buffer of %zu bytes", offset, given->bytes);
    set_slot(self, index, (struct slot){retain(given), offset, .is_copy = false});
}

static void set_bytes(struct encoder *self, SEL selector, const void *bytes, unsigned long length,
                      unsigned long index) {
    if (!length || length > MAX_SET_BYTES) refuse("setBytes cannot take %lu bytes", length);
    struct buffer *copy = create(&buffer_class, sizeof *copy);
    copy->memory = copy->allocation = malloc(length);
    copy->bytes = length;
    if (!copy->memory) refuse("it has no memory for setBytes");
    memcpy(copy->memory, bytes, length);
    set_slot(self, index, (struct slot){copy, .is_copy = true});
}

static void dispatch_groups(struct encoder *self, SEL selector, struct size groups,
                            struct size threads) {
    const struct state *state = state_of(self);
    const struct pipeline *pipeline = state->pipeline;
    unsigned long in_group = threads.x * threads.y * threads.z;
    if (!pipeline) refuse("a dispatch has no pipeline");
    if (!in_group || !groups.x || !groups.y || !groups.z) refuse("a dispatch is empty");
    if (in_group > pipeline->max_threads)
        refuse("a group has %lu threads, and its pipeline allows %lu", in_group,
               pipeline->max_threads);
    if (groups.x > UINT32_MAX / threads.x) refuse("a dispatch has 2^32 threads or more in a row");
    for (int i = 0; i < SHADER_SLOTS; i++)
        if (pipeline->function->slots >> i & 1 && !state->slots[i].buffer)
            refuse("%s has no buffer in slot %d", pipeline->function->name, i);

    struct dispatch *dispatch = malloc(sizeof *dispatch);
    if (!dispatch) refuse("it has no memory for a dispatch");
    *dispatch = (struct dispatch){NULL, *state, groups, threads};
    for_each_object(state, hold);

    /* Those that may overlap run last first, so that a missing barrier shows. */
    struct dispatch **place = self->overlapping ? self->overlapping : self->commands->end;
    dispatch->next = *place;
    *place = dispatch;
    if (!dispatch->next) self->commands->end = &dispatch->next;
}

static void memory_barrier(struct encoder *self, SEL selector, unsigned long scope) {
    state_of(self);
    if (scope != 1) refuse("a barrier of scope %lu is not for buffers", scope);
    if (self->overlapping) self->overlapping = self->commands->end;
}

static void end_encoding(struct encoder *self, SEL selector) {
    for_each_object(state_of(self), release);
    self->commands->encoding = false;
    release(self->commands);
    self->commands = NULL;
}

static void destroy_encoder(void *self) {
    if (((struct encoder *)self)->commands) refuse("an encoder is released before it has ended");
}

const struct class encoder_class = {
    "MTLComputeCommandEncoder",
    (const struct method[]){
        METHOD("setComputePipelineState:", "v@", set_pipeline),
        METHOD("setBuffer:offset:atIndex:", "v@QQ", set_buffer),
        METHOD("setBytes:length:atIndex:", "v^QQ", set_bytes),
        METHOD("dispatchThreadgroups:threadsPerThreadgroup:", "vSS", dispatch_groups),
        METHOD("memoryBarrierWithScope:", "vQ", memory_barrier),
        METHOD("endEncoding", "v", end_encoding),
        {0},
    },
    destroy_encoder,
};
