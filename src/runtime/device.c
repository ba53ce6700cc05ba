/* Devices: from a name to a driver. */
#include "driver/cpu/cpu.h"
#include "runtime/runtime.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Best first. A name is DRIVER[:N][:ARCH], with the parts that its row allows. A GPU that is only
 * software on the CPU comes after `cpu`, or with no row for that is opened only by name. */
static const struct kind {
    const struct driver *driver;
    bool numbered;
    enum { NO_ARCH, OPTIONAL_ARCH, NEEDS_ARCH } arch;
    bool software;
} kinds[] = {
    {&cuda_driver, .numbered = true, OPTIONAL_ARCH},
    {&metal_driver, .numbered = true, OPTIONAL_ARCH},
    {&vulkan_driver, .numbered = true, OPTIONAL_ARCH},
    {&cpu_driver, .arch = OPTIONAL_ARCH},
    {&vulkan_driver, .numbered = true, OPTIONAL_ARCH, .software = true},
    {&ref_driver, .arch = NO_ARCH},
    {&sim_driver, .arch = NEEDS_ARCH},
};

struct choice {
    const struct kind *kind;
    int index;
    const char *arch; /* or NULL */
};

const char *tilec_version(void) { return TILEC_VERSION; }

/* ---- Names ---- */

static bool parse_name(const char *name, struct choice *choice) {
    *choice = (struct choice){0};
    size_t length = strcspn(name, ":");
    for (const struct kind *kind = kinds; kind < kinds + COUNT_OF(kinds); kind++)
        if (strlen(kind->driver->name) == length && !memcmp(kind->driver->name, name, length))
            choice->kind = kind;
    if (!choice->kind) return false;

    const char *at = name + length;
    if (*at && choice->kind->numbered) {
        size_t digits = strspn(++at, "0123456789");
        if (digits == 0 || digits > 6) return false;
        for (; digits; digits--) choice->index = 10 * choice->index + (*at++ - '0');
    }
    if (!*at) return choice->kind->arch != NEEDS_ARCH;
    choice->arch = at + 1;
    return *at == ':' && *choice->arch && choice->kind->arch != NO_ARCH;
}

/* Returns the length of the whole name, as snprintf does. */
static size_t write_name(struct choice choice, char *name, size_t capacity) {
    char number[16] = "";
    if (choice.kind->numbered) snprintf(number, sizeof number, ":%d", choice.index);
    return (size_t)snprintf(name, capacity, "%s%s%s%s", choice.kind->driver->name, number,
                            choice.arch ? ":" : "", choice.arch ? choice.arch : "");
}

/* The machine's index-th device. A simulator is none of them, since it needs an architecture. */
static bool find_listed(size_t index, struct choice *choice) {
    for (const struct kind *kind = kinds; kind < kinds + COUNT_OF(kinds); kind++) {
        int count;
        if (kind->arch == NEEDS_ARCH || kind->driver->count(&count) != TILEC_OK) continue;
        for (int i = 0; i < count; i++) {
            bool software = kind->driver->is_software && kind->driver->is_software(i);
            *choice = (struct choice){kind, i, NULL};
            if (software == kind->software && index-- == 0) return true;
        }
    }
    return false;
}

tilec_status tilec_device_list(size_t index, char *name, size_t capacity) {
    NEED(name);
    struct choice choice;
    if (!find_listed(index, &choice))
        return error_set(TILEC_NO_DEVICE, "this machine has no device number %zu", index);
    size_t length = write_name(choice, name, capacity);
    if (length < capacity) return TILEC_OK;
    return error_set(TILEC_INVALID_ARGUMENT,
                     "the device's name needs %zu bytes, and the capacity is %zu", length + 1,
                     capacity);
}

/* ---- Opening and closing ---- */

static tilec_status open_driver(struct choice choice, const tilec_device_options *options,
                                struct device **opened) {
    const struct driver *driver = choice.kind->driver;
    if (options->vulkan) {
        tilec_vulkan_device theirs;
        TRY(READ_SIZED(tilec_vulkan_device, &theirs, options->vulkan));
        if (driver->adopt && choice.index == 0) return driver->adopt(&theirs, choice.arch, opened);
        return error_set(TILEC_INVALID_ARGUMENT,
                         "the name of the caller's own Vulkan device is vulkan[:0[:ARCH]]");
    }
    int count;
    TRY(driver->count(&count));
    if (choice.index >= count)
        return error_set(TILEC_NO_DEVICE, "there is no device %s:%d; the last is %s:%d",
                         driver->name, choice.index, driver->name, count - 1);
    TRY(driver->open(choice.index, choice.arch, opened));
    tilec_status status = driver->configure ? driver->configure(*opened, options) : TILEC_OK;
    if (status != TILEC_OK) driver->close(*opened);
    return status;
}

static tilec_status open_choice(struct choice choice, const tilec_device_options *options,
                                tilec_device **device) {
    tilec_device *made = calloc(1, sizeof *made);
    if (!made) return out_of_memory();
    tilec_status status = open_driver(choice, options, &made->opened);
    if (status != TILEC_OK) {
        free(made);
        return status;
    }
    atomic_init(&made->references, 1);
    made->driver = choice.kind->driver;
    made->borrowed = options->vulkan != NULL;
    memory_open(made, options);
    lock_create(&made->profile_lock);
    write_name(choice, made->name, sizeof made->name);
    *device = made;
    return TILEC_OK;
}

/* A GPU that is too old to be supported is passed over, but one that fails is reported. */
static tilec_status open_best(const tilec_device_options *options, tilec_device **device) {
    struct choice choice;
    for (size_t index = 0; find_listed(index, &choice); index++) {
        tilec_status status = open_choice(choice, options, device);
        bool unusable = status == TILEC_NO_DEVICE || status == TILEC_UNSUPPORTED;
        if (!unusable || choice.kind->driver == &cpu_driver) return status;
    }
    return error_set(TILEC_NO_DEVICE, "this machine has no device");
}

tilec_status tilec_device_open(const char *name, tilec_device **device) {
    NEED(device);
    return tilec_device_create(name, NULL, device);
}

tilec_status tilec_device_create(const char *name, const tilec_device_options *options,
                                 tilec_device **device) {
    NEED(device);
    *device = NULL;
    tilec_device_options chosen;
    TRY(READ_SIZED(tilec_device_options, &chosen, options));
    if (!chosen.allocate != !chosen.release)
        return error_set(TILEC_INVALID_ARGUMENT, "an allocator needs both allocate and release");
    if (chosen.vulkan && (!name || strcmp(name, "auto") == 0)) name = "vulkan";
    const char *given = name ? name : getenv("TILEC_DEVICE");
    if (!name && !(given && *given)) given = "auto";
    if (strcmp(given, "auto") == 0) return open_best(&chosen, device);

    struct choice choice;
    if (parse_name(given, &choice)) return open_choice(choice, &chosen, device);
    return error_set(TILEC_INVALID_ARGUMENT,
                     "unknown device '%s'%s; the choices are auto, cpu[:ARCH], cuda[:N[:ARCH]], "
                     "metal[:N[:ARCH]], vulkan[:N[:ARCH]], ref and sim:ARCH",
                     given, name ? "" : " in TILEC_DEVICE");
}

tilec_device *device_retain(tilec_device *device) {
    atomic_fetch_add(&device->references, 1);
    return device;
}

bool device_try_retain(tilec_device *device) {
    long seen = atomic_load(&device->references);
    while (seen && !atomic_compare_exchange_weak(&device->references, &seen, seen + 1)) continue;
    return seen != 0;
}

void tilec_device_release(tilec_device *device) {
    if (!device || atomic_fetch_sub(&device->references, 1) > 1) return;
    variants_drop_for_device(device);
    profile_abandon(device);
    lock_destroy(&device->profile_lock);
    memory_close(device);
    device->driver->close(device->opened);
    free(device);
}

tilec_status tilec_device_describe(const tilec_device *device, tilec_device_info *info) {
    NEED(device);
    NEED(info);
    const struct device *opened = device->opened;
    tilec_device_info ours;
    memset(&ours, 0, sizeof ours); /* the padding too: a newer header may have a member there */
    ours.name = device->name;
    ours.description = opened->description;
    ours.target = opened->target.name;
    ours.memory_bytes = opened->memory_bytes;
    ours.cores = (uint32_t)opened->target.cores;
    ours.baseline_only = opened->target.kind == TARGET_CPU && cpu_lacks_compiler(opened);
    return WRITE_SIZED(tilec_device_info, &ours, info);
}

tilec_status tilec_device_statistics(tilec_device *device, tilec_statistics *statistics) {
    NEED(device);
    NEED(statistics);
    tilec_statistics ours = {.compilations = device->compilations,
                             .loads = device->loads,
                             .used_bytes = device->pool.used_bytes,
                             .kept_bytes = memory_kept_bytes(device),
                             .interpreted = device->interpreted};
    return WRITE_SIZED(tilec_statistics, &ours, statistics);
}

tilec_status wrong_device(const char *what, const tilec_device *its, const tilec_device *wanted) {
    if (strcmp(its->name, wanted->name) == 0)
        return error_set(TILEC_INVALID_ARGUMENT,
                         "%s belongs to another device: each opening of %s makes a new one", what,
                         its->name);
    return error_set(TILEC_INVALID_ARGUMENT, "%s belongs to another device: %s, not %s", what,
                     its->name, wanted->name);
}
