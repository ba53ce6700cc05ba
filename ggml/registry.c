/* The way in: the devices that ggml sees, and what it asks of them. */
#include "plan.h"

#include <stdlib.h>
#include <string.h>

enum { MOST_DEVICES = 16 };

static struct device devices[MOST_DEVICES];
static size_t device_count;

/* ---- Opening a device ---- */

bool device_note(struct device *device, const char *doing, tilec_status status) {
    if (status == TILEC_OK) return true;
    GGML_LOG_ERROR("%s: cannot %s: %s\n", device->name, doing, tilec_error());
    device->failed = true;
    return false;
}

/* ggml plans its own memory, so what it releases goes straight back to the system. */
static tilec_status open_locked(struct device *device) {
    tilec_device_options options = {sizeof options, .pool_limit = 1};
    if (!device->opened) TRY(tilec_device_create(device->tilec_name, &options, &device->opened));
    if (!device->transfers) TRY(tilec_stream_create(device->opened, NULL, &device->transfers));
    if (!device->written) TRY(tilec_event_create(device->opened, &device->written));

    tilec_device_info info = {sizeof info};
    TRY(tilec_device_describe(device->opened, &info));
    snprintf(device->description, sizeof device->description, "%s (tilec %s)", info.description,
             info.name);
    device->memory_bytes = info.memory_bytes;
    device->cores = (int)info.cores;
    device->cuda_capability =
        strncmp(info.target, "sm_", 3) ? 0 : (int)strtol(info.target + 3, NULL, 10);
    device->has_byte_dots = device->cuda_capability || strstr(info.target, "+byte_dots");
    device->streams_rows = device->cuda_capability || strstr(info.target, "+shared_layout");
    device->multiplies_bf16 = device->cuda_capability >= 80 || strstr(info.target, "+matrix_bf16");
    device->lacks_compiler = info.baseline_only;
    device->is_cpu = strncmp(info.name, "cpu", 3) == 0 || strcmp(info.name, "ref") == 0;
    return tilec_host_allocate(device->opened, STAGING_BYTES, (void **)&device->staging);
}

tilec_status device_open(struct device *device) {
    pthread_mutex_lock(&device->lock);
    tilec_status status = device->staging ? TILEC_OK : open_locked(device);
    pthread_mutex_unlock(&device->lock);
    return status;
}

static struct device *opened(ggml_backend_dev_t base) {
    struct device *device = device_of(base);
    return device_note(device, "open the device", device_open(device)) ? device : NULL;
}

/* ---- What ggml asks of a device ---- */

static const char *get_name(ggml_backend_dev_t base) { return device_of(base)->name; }

static const char *get_description(ggml_backend_dev_t base) {
    return opened(base) ? device_of(base)->description : device_of(base)->tilec_name;
}

static void get_memory(ggml_backend_dev_t base, size_t *free, size_t *total) {
    struct device *device = opened(base);
    uint64_t bytes = 0;
    if (device)
        device_note(device, "measure memory", tilec_device_free_memory(device->opened, &bytes));
    *free = bytes;
    *total = device ? device->memory_bytes : 0;
}

/* llama.cpp puts a model's layers only on GPUs, so a CPU that was asked for is one too. */
static enum ggml_backend_dev_type get_type(ggml_backend_dev_t base) {
    (void)base;
    return GGML_BACKEND_DEVICE_TYPE_GPU;
}

static void get_props(ggml_backend_dev_t base, struct ggml_backend_dev_props *props) {
    props->name = get_name(base);
    props->description = get_description(base);
    props->type = get_type(base);
    get_memory(base, &props->memory_free, &props->memory_total);
    memset(&props->caps, true, sizeof props->caps); /* whichever this ggml has */
    props->caps.buffer_from_host_ptr = strncmp(device_of(base)->tilec_name, "metal", 5) == 0;
}

static ggml_backend_buffer_type_t get_buffer_type(ggml_backend_dev_t base) {
    return &device_of(base)->buffer_type;
}

static ggml_backend_buffer_type_t get_host_buffer_type(ggml_backend_dev_t base) {
    return &device_of(base)->host_buffer_type;
}

static bool supports_buft(ggml_backend_dev_t base, ggml_backend_buffer_type_t type) {
    return type == get_buffer_type(base);
}

static bool supports_op(ggml_backend_dev_t base, const node *op) {
    if (!computes(op)) return true;
    struct device *device = opened(base);
    if (!device) return false;
    struct plan plan = {device};
    plan_node(&plan, op);
    bool works = !plan.failure && launches_work(device, &plan, 0);
    plan_free(&plan);
    return works;
}

/* Weights that stay on the host are worth copying for a batch of this many tokens. */
static bool offload_op(ggml_backend_dev_t base, const node *op) {
    enum { LEAST_BATCH = 32 };
    (void)base;
    if (op->op == GGML_OP_GET_ROWS) return false;
    return op->ne[op->op == GGML_OP_MUL_MAT_ID || op->op == GGML_OP_ROPE ? 2 : 1] >= LEAST_BATCH;
}

static ggml_backend_event_t event_new(ggml_backend_dev_t base) {
    struct device *device = opened(base);
    ggml_backend_event_t event = device ? malloc(sizeof *event) : NULL;
    tilec_event *made = NULL;
    if (event && tilec_event_create(device->opened, &made) == TILEC_OK) {
        *event = (struct ggml_backend_event){base, made};
        return event;
    }
    free(event);
    return NULL;
}

static void event_free(ggml_backend_dev_t base, ggml_backend_event_t event) {
    (void)base;
    tilec_event_release(event->context);
    free(event);
}

static void event_synchronize(ggml_backend_dev_t base, ggml_backend_event_t event) {
    device_note(device_of(base), "wait for an event", tilec_event_wait(event->context));
}

static const struct ggml_backend_device_i device_functions = {
    .get_name = get_name,
    .get_description = get_description,
    .get_memory = get_memory,
    .get_type = get_type,
    .get_props = get_props,
    .init_backend = stream_create,
    .get_buffer_type = get_buffer_type,
    .get_host_buffer_type = get_host_buffer_type,
    .buffer_from_host_ptr = buffer_map,
    .supports_op = supports_op,
    .supports_buft = supports_buft,
    .offload_op = offload_op,
    .event_new = event_new,
    .event_free = event_free,
    .event_synchronize = event_synchronize,
};

/* ---- The list of devices ---- */

static const char *registry_name(ggml_backend_reg_t registry) {
    (void)registry;
    return "TILEC";
}

static size_t get_device_count(ggml_backend_reg_t registry) {
    (void)registry;
    return device_count;
}

static ggml_backend_dev_t get_device(ggml_backend_reg_t registry, size_t index) {
    (void)registry;
    return &devices[index].base;
}

static struct ggml_backend_reg registry = {
    GGML_BACKEND_API_VERSION,
    {.get_name = registry_name, .get_device_count = get_device_count, .get_device = get_device},
};

static struct device *add_device(const char *name, size_t length) {
    struct device *device = &devices[device_count];
    device->base = (struct ggml_backend_device){device_functions, &registry};
    snprintf(device->name, sizeof device->name, "TILEC%u", (unsigned)device_count++);
    snprintf(device->tilec_name, sizeof device->tilec_name, "%.*s", (int)length, name);
    pthread_mutex_init(&device->lock, NULL);
    buffer_types_init(device);
    return device;
}

static bool add_named(const char *names) {
    while (*names && device_count < MOST_DEVICES) {
        size_t length = strcspn(names, ",");
        if (!opened(&add_device(names, length)->base)) return false;
        names += length + (names[length] == ',');
    }
    return true;
}

/* The list has the best first. One card may be there for several drivers, so only the first driver
 * counts. */
static void add_gpus(void) {
    char name[sizeof devices->tilec_name];
    while (device_count < MOST_DEVICES &&
           tilec_device_list(device_count, name, sizeof name) == TILEC_OK) {
        size_t driver = strcspn(name, ":");
        if (strncmp(name, "cpu", driver) == 0) break;
        if (device_count && strncmp(name, devices->tilec_name, driver) != 0) break;
        add_device(name, strlen(name));
    }
    if (!device_count)
        GGML_LOG_WARN("tilec: there is no GPU. Set TILEC_DEVICE=cpu to run on the CPU.\n");
}

static bool ready;

static void start(void) {
    if (!host_matches_build()) return;
    if (kernels_load() != TILEC_OK) {
        GGML_LOG_ERROR("tilec: %s\n", tilec_error());
        return;
    }
    const char *names = getenv("GGML_TILEC_DEVICES");
    if (!names || !*names) names = getenv("TILEC_DEVICE");
    ready = true;
    if (names && *names && strcmp(names, "auto") != 0)
        ready = add_named(names);
    else
        add_gpus();
}

TILEC_API ggml_backend_reg_t ggml_backend_init(void);

ggml_backend_reg_t ggml_backend_init(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, start);
    return ready ? &registry : NULL;
}
