/* The parts of the device `vulkan`. */
#pragma once

#include "driver/driver.h"
#include "driver/fork.h"
#include "driver/hazards.h"
#include "driver/pace.h"
#include "driver/vulkan/api.h"

#include <pthread.h>

struct vulkan;

/* ---- loader.c ---- */

#define FUNCTION(name) PFN_##name name;

enum { MAX_CARDS = 32, NEWEST_MINOR = 4, MAX_PUSH_BYTES = 4096 };

/* The process's one instance. Its cards are Vulkan's physical devices, best first. */
struct instance {
    VULKAN_LOADER_FUNCTIONS(FUNCTION)
    VULKAN_INSTANCE_FUNCTIONS(FUNCTION)
    VkInstance handle;
    pid_t starter; /* 0 for the caller's instance */
    int card_count;
    struct card {
        VkPhysicalDevice handle;
        VkPhysicalDeviceProperties properties;
    } cards[MAX_CARDS];
};

struct device_functions {
    VULKAN_DEVICE_FUNCTIONS(FUNCTION)
};

#undef FUNCTION

tilec_status vulkan_instance(const struct instance **instance);

/* Describes the caller's own instance, with their card as its only one. */
tilec_status vulkan_adopt_instance(const tilec_vulkan_device *theirs, struct instance *instance);

tilec_status vulkan_find_functions(struct vulkan *vulkan);

/* Makes a call on the device, and gives a status: VULKAN_CALL(vulkan, vkFoo(x, y)). */
#define VULKAN_CALL(vulkan, call) vulkan_status(#call, (vulkan)->api.call)
tilec_status vulkan_status(const char *call, VkResult result);

/* Creates an object. Its handle is left NULL after a failure, which Vulkan does not promise. */
#define VULKAN_CREATE(vulkan, function, info, made)                                                \
    vulkan_created(#function, (vulkan)->api.function((vulkan)->handle, info, NULL, made), made)
tilec_status vulkan_created(const char *call, VkResult result, void *handle);

/* Of its version of Vulkan. */
static inline int card_minor(const struct card *card) {
    return (int)(card->properties.apiVersion >> 12) - (1 << 10);
}

static inline bool card_is_software(const struct card *card) {
    return card->properties.deviceType == VK_PHYSICAL_DEVICE_TYPE_CPU;
}

/* ---- features.c ---- */

/* Describes the card, and makes a logical device with the features of its target and no more.
 * With the caller's own device, the target has only what that enables. */
tilec_status vulkan_create_device(struct vulkan *vulkan, const tilec_vulkan_device *theirs,
                                  const char *arch);

/* ---- vendors.c ---- */

/* What Vulkan does not tell about a GPU. A zero stands for what is not known. */
struct vendor {
    const char *pattern; /* for the card's name */
    const char *word;    /* in the target's name */
    int cores;
    int thread_registers, group_registers;

    /* A subgroup has the same registers at any size, so its threads have the most at the least. */
    bool narrow_subgroups;
    bool widest_subgroups; /* whatever range the driver reports, kernels get its largest size */
};

const struct vendor *vulkan_find_vendor(const char *card_name);

/* ---- enabled.c ---- */

/* The feature is the member of this name, at this offset in the struct with this tag. */
bool vulkan_is_enabled(const VkDeviceCreateInfo *info, VkStructureType tag, size_t offset,
                       const char *name);
bool vulkan_has_enabled_extension(const VkDeviceCreateInfo *info, const char *name);
bool vulkan_has_queue(const tilec_vulkan_device *theirs);

/* ---- matrices.c ---- */

struct shape {
    tilec_type input;
    uint32_t m, n, k;
};

/* The shapes of a card's cooperative matrices, best first. Returns how many. */
int vulkan_list_shapes(const struct vulkan *vulkan, struct shape *shapes, int capacity);

/* Whether the matrices of a whole group come in the sizes that +matrix2 promises. */
bool vulkan_has_group_shapes(const struct vulkan *vulkan, const struct target *target);

/* Gives each unit the maps of its fragments that can be found. Fails only if the device does. */
tilec_status vulkan_probe_units(struct vulkan *vulkan);

/* ---- memory.c ---- */

/* An allocation of Vulkan's, with a buffer over all of it. */
struct slab {
    VkDeviceMemory memory;
    VkBuffer buffer;
    uint64_t bytes, address;
    void *mapped; /* NULL unless it is for the host */
};

struct heap {
    pthread_mutex_t lock;
    struct chunk *chunks;
    uint64_t max_bytes; /* of one allocation */

    pthread_mutex_t staging_lock;
    struct slab staging;
};

enum placement { ON_DEVICE, FOR_COPIES, FOR_ARGUMENTS };

tilec_status slab_create(struct vulkan *vulkan, uint64_t bytes, enum placement placement,
                         struct slab *slab);
void slab_destroy(struct vulkan *vulkan, struct slab *slab);
void heap_close(struct vulkan *vulkan);

tilec_status vulkan_allocate(struct device *device, uint64_t bytes, struct memory *memory);
void vulkan_release(struct device *device, struct memory memory);
tilec_status vulkan_borrow(struct device *device, tilec_memory native, uint64_t bytes,
                           struct memory *memory);
tilec_status vulkan_write(struct device *device, void *stream, struct memory to, uint64_t offset,
                          const void *from, size_t bytes);
tilec_status vulkan_read(struct device *device, void *stream, struct memory from, uint64_t offset,
                         void *to, size_t bytes);

/* ---- queue.c ---- */

enum { BATCHES = 32, BATCH_EVENTS = 64, BATCH_SPILL_BYTES = 16384 };

struct stream {
    uint64_t last_use; /* the serial number of the batch with its last work */
};

struct event {
    bool timed;
    uint64_t serial, ticks;
};

/* One submission. */
struct batch {
    VkCommandBuffer commands;
    uint64_t serial;
    double seconds; /* an estimate */
    int spilled_bytes;
    int event_count;
    struct event *events[BATCH_EVENTS]; /* NULL for one that is gone */
};

/* A command buffer that is being recorded, with what it has touched since its last barrier. */
struct writer {
    VkCommandBuffer commands;
    struct footprint touched;
};

struct queue {
    uint32_t family, index, timestamp_bits;
    VkQueue handle;
    VkCommandPool pool;
    VkSemaphore timeline; /* reaches each batch's serial number when that is done */
    VkQueryPool timestamps;
    pthread_t submitter;
    bool has_submitter;

    pthread_mutex_t lock; /* guards the rest, and the pool and the handle */
    pthread_cond_t opened;
    bool closing;
    struct batch batches[BATCHES], *open;
    uint64_t submitted, retired;
    struct writer writer;    /* of the open batch; its ranges carry over to the next */
    struct slab spills;      /* each batch's arguments that push constants cannot hold */
    const char *failed_call; /* after which work has been lost, and no more is taken */
    VkResult failure;
};

tilec_status queue_open(struct vulkan *vulkan);
void queue_close(struct vulkan *vulkan);

/* These need the lock. The first three let go of it while they wait. */
tilec_status queue_wait(struct vulkan *vulkan, uint64_t serial);
tilec_status queue_batch(struct vulkan *vulkan, struct batch **batch);
tilec_status queue_room(struct vulkan *vulkan, double seconds, int spill, struct batch **batch);
tilec_status queue_submit(struct vulkan *vulkan);
bool queue_is_past(struct vulkan *vulkan, uint64_t serial);

/* For a launch: puts a barrier before it if it needs one; and tells later ones what it touches. */
void writer_order(struct vulkan *vulkan, struct writer *writer, const struct footprint *launch);
void writer_touch(struct vulkan *vulkan, struct writer *writer, const struct footprint *launch);

/* A copy in the open batch, after all earlier work and before all later work. */
void queue_copy(struct vulkan *vulkan, VkBuffer from, VkBuffer to, const VkBufferCopy *region);

/* The same for a few whole words, which the batch itself holds. */
void queue_update(struct vulkan *vulkan, VkBuffer to, uint64_t offset, const void *from,
                  size_t bytes);

/* For cleaning up: takes the lock, waits for the batch with that number, and sets no message. */
void queue_outlive(struct vulkan *vulkan, const uint64_t *last_use);

tilec_status vulkan_wait(struct device *device, void *stream);
tilec_status vulkan_flush(struct device *device, void *stream);
tilec_status vulkan_event_create(struct device *device, bool timed, void **created);
void vulkan_event_destroy(struct device *device, void *event);
tilec_status vulkan_event_record(struct device *device, void *stream, void *event);
tilec_status vulkan_event_seconds(struct device *device, void *start, void *end, double *seconds);
tilec_status vulkan_event_wait(struct device *device, void *event);
tilec_status vulkan_event_query(struct device *device, void *event, bool *done);
tilec_status vulkan_follow(struct device *device, void *stream, struct device *its, void *event);

/* ---- pipeline.c ---- */

struct code {
    VkPipeline pipeline;
    int argument_bytes;
    bool spilled;
    uint64_t written; /* a bit for each of the plan's tensors */

    /* Under the queue's lock */
    struct pace pace;
};

/* Starts a key for the cache on disk with all that tells this card and driver from others. */
struct sha256 vulkan_begin_key(const struct vulkan *vulkan);

tilec_status vulkan_load(struct device *device, struct program *program, void **loaded);
void vulkan_unload(struct device *device, void *loaded);

/* ---- launch.c ---- */

tilec_status vulkan_launch(struct device *device, void *stream, const struct program *program,
                           void *code, const struct call *call);

/* The same, under the queue's lock. */
tilec_status queue_launch(struct vulkan *vulkan, struct stream *stream, const struct plan *plan,
                          struct code *code, const struct call *call);

static inline int spill_of(const struct code *code) {
    return code->spilled ? code->argument_bytes : 0;
}

/* Arguments that push constants cannot hold go to that offset in `spills`. */
void write_dispatch(const struct vulkan *vulkan, VkCommandBuffer commands, const struct plan *plan,
                    const struct code *code, const struct call *call, const struct slab *spills,
                    uint64_t offset);

/* ---- graph.c ---- */

tilec_status vulkan_replay(struct device *device, void *stream, const struct replay *replay,
                           void **opened);
void vulkan_graph_destroy(struct device *device, void *opened);

/* ---- An open device ---- */

struct vulkan {
    struct device base;
    const struct instance *instance;
    struct instance *adopted; /* that same instance, if it and the device are the caller's */
    const struct card *card;
    VkPhysicalDeviceMemoryProperties memory_types;
    bool asks_subgroup_size; /* false where the card has only one, and takes no request */
    bool probes, maps_operands;

    VkDevice handle;
    struct device_functions api;
    VkPipelineLayout layout;
    struct heap heap;
    struct queue queue;
};

static inline struct vulkan *vulkan_of(struct device *device) { return (struct vulkan *)device; }

static inline tilec_status vulkan_out_of_memory(void) {
    error_set(TILEC_OUT_OF_MEMORY, "out of memory");
    return TILEC_OUT_OF_MEMORY;
}
