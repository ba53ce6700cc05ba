/* Finds the Mac's GPUs, and chooses a GPU's target. */
#include "driver/metal/metal.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    OLDEST_FAMILY = 7, /* the first with simdgroup_matrix */
    NEWEST_TARGET = 10,
    LAST_FAMILY = 99, /* that is asked about */
    PLACEHOLDER_BYTES = 16,
};

/* Returns how many GPUs there are, and retains the index-th if there is one. A session with no
 * display may list none, and still have a default. */
static int find_gpu(const struct metal_api *api, int index, object *gpu) {
    object all = api->copy_all_devices();
    int count = (int)SEND(api, all, count);
    *gpu = index < count ? SEND(api, SEND(api, all, item, (unsigned long)index), retain) : NULL;
    SEND(api, all, release);
    if (count || index) return count;
    *gpu = api->create_default_device();
    return *gpu != NULL;
}

tilec_status metal_count(int *count) {
    struct metal_api api;
    object first;
    *count = 0;
    TRY(metal_api_load(&api));
    AUTORELEASE(&api);
    *count = find_gpu(&api, 0, &first);
    SEND(&api, first, release);
    return *count ? TILEC_OK : error_set(TILEC_NO_DEVICE, "Metal finds no GPU");
}

tilec_status metal_check_owner(struct device *device, object theirs, const char *what) {
    const struct metal_api *api = api_of(device);
    if (SEND(api, SEND(api, theirs, device), registry_id) ==
        SEND(api, metal_of(device)->gpu, registry_id))
        return TILEC_OK;
    return error_set(TILEC_INVALID_ARGUMENT, "the %s to borrow is not of this GPU", what);
}

/* ---- The target ---- */

/* Each family includes those before it. 0 for a GPU that is not Apple's. */
static int find_family(const struct metal_device *metal) {
    int family = 0;
    while (family < LAST_FAMILY &&
           SEND(&metal->api, metal->gpu, supports_family, MTL_FAMILY_APPLE + family + 1))
        family++;
    return family;
}

/* Metal 4 came with macOS 26.0, but Apple's own MLX uses matmul2d only from 26.2. */
static bool has_tensor_ops(const struct metal_device *metal) {
    const struct metal_api *api = &metal->api;
    struct metal_size version = {26, 2, 0};
    return SEND(api, metal->gpu, supports_family, MTL_FAMILY_METAL_4) &&
           SEND(api, SEND(api, api->process_class, process_info), is_system_at_least, version);
}

static tilec_status choose_target(struct metal_device *metal, const char *name, int family,
                                  const char *arch) {
    const struct metal_api *api = &metal->api;
    struct target *target = &metal->base.target;
    if (family < OLDEST_FAMILY)
        return error_set(TILEC_NO_DEVICE,
                         "the %s is not in the GPU family apple%d (M1) or a later one", name,
                         OLDEST_FAMILY);
    /* This method came with version 3.1 of the language. */
    if (!RESPONDS(api, metal->gpu, architecture))
        return error_set(TILEC_NO_DEVICE, "tilec needs macOS 14 or later to use the %s", name);

    char own[16];
    snprintf(own, sizeof own, "apple%d", min_int(family, NEWEST_TARGET));
    TRY(target_find(arch ? arch : own, target));
    if (!target->apple.family || target->apple.family > family)
        return error_set(TILEC_INVALID_ARGUMENT,
                         "the %s is in the family apple%d, and cannot run code for '%s'", name,
                         family, target->name);
    if (target->apple.tensor_ops && !has_tensor_ops(metal))
        return error_set(TILEC_UNSUPPORTED, "'%s' needs Metal 4, and macOS 26.2 or later",
                         target->name);
    return TILEC_OK;
}

/* matmul2d has no opaque form, and its map of lanes is built on the one that was not found. */
static tilec_status make_opaque(struct target *target) {
    if (target->apple.tensor_ops)
        return error_set(TILEC_UNSUPPORTED,
                         "'%s' needs the usual map of lanes, which the probe did not find",
                         target->name);
    char name[sizeof target->name + sizeof "+opaque"];
    snprintf(name, sizeof name, "%s+opaque", target->name);
    return target_find(name, target);
}

/* ---- Opening and closing ---- */

static tilec_status attach(struct metal_device *metal, int index, const char *arch) {
    const struct metal_api *api = &metal->api;
    struct device *device = &metal->base;
    AUTORELEASE(api);
    find_gpu(api, index, &metal->gpu);
    if (!metal->gpu) return error_set(TILEC_NO_DEVICE, "there is no metal:%d", index);

    const char *name = SEND(api, SEND(api, metal->gpu, name), text);
    if (!name) name = "GPU";
    int family = find_family(metal);
    TRY(choose_target(metal, name, family, arch));
    device->memory_bytes = SEND(api, metal->gpu, working_set);
    metal->placeholder = SEND(api, metal->gpu, new_buffer, PLACEHOLDER_BYTES, MTL_STORAGE_SHARED);
    if (!metal->placeholder) return error_set(TILEC_OUT_OF_MEMORY, "the %s has no memory", name);

    static const char *const outcomes[] = {[PROBE_PASSED] = "passed",
                                           [PROBE_FAILED] = "failed",
                                           [PROBE_BROKEN] = "could not run",
                                           [PROBE_NEEDLESS] = "not needed"};
    enum probe_outcome outcome = device->target.apple.opaque ? PROBE_NEEDLESS : metal_probe(device);
    snprintf(device->description, sizeof device->description, "%.80s (family %d, lane probe %s)",
             name, family, outcomes[outcome]);
    bool doubted = outcome == PROBE_FAILED || outcome == PROBE_BROKEN;
    if (doubted) TRY(make_opaque(&device->target));

    int cores = metal_count_cores(api);
    if (cores > 0 && !strstr(device->target.name, "+cores")) device->target.cores = cores;
    return TILEC_OK;
}

static void detach(struct metal_device *metal) {
    const struct metal_api *api = &metal->api;
    AUTORELEASE(api);
    for (int i = 0; i < METAL_CACHED_PIPELINES; i++) SEND(api, metal->cache[i].pipeline, release);
    SEND(api, metal->placeholder, release);
    SEND(api, metal->gpu, release);
}

tilec_status metal_open(int index, const char *arch, struct device **device) {
    struct metal_api api;
    TRY(metal_api_load(&api));
    struct metal_device *metal = calloc(1, sizeof *metal);
    if (!metal) return error_set(TILEC_OUT_OF_MEMORY, "out of memory");
    metal->api = api;
    pthread_mutex_init(&metal->cache_lock, NULL);
    tilec_status status = attach(metal, index, arch);
    if (status == TILEC_OK)
        *device = &metal->base;
    else
        metal_close(&metal->base);
    return status;
}

void metal_close(struct device *device) {
    detach(metal_of(device));
    pthread_mutex_destroy(&metal_of(device)->cache_lock);
    free(device);
}
