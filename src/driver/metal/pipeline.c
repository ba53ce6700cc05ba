/* From MSL text to a pipeline.
 *
 * A library has one kernel, so one cache serves for both. It spares the compiler when variants come
 * out as the same text, or a module is made again. Between processes, Metal has a cache of its own.
 */
#include "driver/metal/metal.h"
#include "emit/msl/msl.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* ---- Compiling ---- */

/* Fast math is Metal's default. macOS 15 split its switch in two. */
static object new_options(struct device *device, const tilec_compile_options *wanted) {
    const struct metal_api *api = api_of(device);
    object options = SEND(api, api->options_class, create);
    bool fast = wanted->flags & TILEC_FAST_MATH;
    bool small = wanted->optimization == TILEC_OPTIMIZE_SIZE;
    SEND(api, options, set_language, msl_language_version(&device->target));
    SEND(api, options, set_optimization, small ? MTL_OPTIMIZE_SIZE : MTL_OPTIMIZE_DEFAULT);
    SEND(api, options, set_invariance, !fast);
    if (RESPONDS(api, options, set_math_mode) && RESPONDS(api, options, set_math_functions)) {
        SEND(api, options, set_math_mode, fast ? MTL_MATH_FAST : MTL_MATH_SAFE);
        SEND(api, options, set_math_functions, fast ? MTL_FUNCTIONS_FAST : MTL_FUNCTIONS_PRECISE);
    } else {
        SEND(api, options, set_fast_math, fast);
    }
    return options;
}

/* A warning sets the error too, so only the library tells. */
static tilec_status new_library(struct device *device, const struct metal_source *source,
                                object *library) {
    const struct metal_api *api = api_of(device);
    object text = SEND(api, api->string_class, string, source->text), error = NULL;
    object options = new_options(device, &source->options);
    *library = text && options
                   ? SEND(api, metal_of(device)->gpu, new_library, text, options, &error)
                   : NULL;
    SEND(api, options, release);
    if (*library) return TILEC_OK;
    return error_set(TILEC_DEVICE_ERROR, "Metal cannot compile '%s': %s", source->name,
                     metal_error_text(api, error));
}

static tilec_status name_entry(const struct metal_api *api, const char *kernel, object *name) {
    char *entry;
    if (asprintf(&entry, MSL_ENTRY_PREFIX "%s", kernel) < 0)
        return error_set(TILEC_OUT_OF_MEMORY, "out of memory");
    *name = SEND(api, api->string_class, string, entry);
    free(entry);
    return TILEC_OK;
}

static tilec_status new_pipeline(struct device *device, const struct metal_source *source,
                                 object *pipeline) {
    const struct metal_api *api = api_of(device);
    object library, name = NULL, error = NULL;
    TRY(name_entry(api, source->name, &name));
    TRY(new_library(device, source, &library));
    object function = name ? SEND(api, library, new_function, name) : NULL;
    *pipeline = function ? SEND(api, metal_of(device)->gpu, new_pipeline, function, &error) : NULL;
    SEND(api, function, release);
    SEND(api, library, release);
    if (*pipeline) return TILEC_OK;
    return error_set(TILEC_DEVICE_ERROR, "Metal cannot make a pipeline for '%s': %s", source->name,
                     function ? metal_error_text(api, error) : "its function is missing");
}

/* ---- The cache. Compiling is done outside its lock. ---- */

static void make_key(const struct metal_source *source, uint8_t key[SHA256_BYTES]) {
    uint32_t options[] = {source->options.flags & TILEC_FAST_MATH, source->options.optimization};
    struct sha256 hash = sha256_begin();
    sha256_add(&hash, options, sizeof options);
    sha256_add(&hash, source->text, strlen(source->text));
    sha256_end(&hash, key);
}

static void put_first(struct metal_device *metal, struct metal_cached entry, int in_place_of) {
    memmove(metal->cache + 1, metal->cache, (size_t)in_place_of * sizeof entry);
    metal->cache[0] = entry;
}

static object recall(struct metal_device *metal, const uint8_t key[SHA256_BYTES]) {
    object found = NULL;
    pthread_mutex_lock(&metal->cache_lock);
    for (int i = 0; i < METAL_CACHED_PIPELINES && !found; i++) {
        if (memcmp(metal->cache[i].key, key, SHA256_BYTES) != 0) continue;
        found = SEND(&metal->api, metal->cache[i].pipeline, retain);
        put_first(metal, metal->cache[i], i);
    }
    pthread_mutex_unlock(&metal->cache_lock);
    return found;
}

static void remember(struct metal_device *metal, struct metal_cached entry) {
    enum { LAST = METAL_CACHED_PIPELINES - 1 };
    SEND(&metal->api, entry.pipeline, retain);
    pthread_mutex_lock(&metal->cache_lock);
    SEND(&metal->api, metal->cache[LAST].pipeline, release);
    put_first(metal, entry, LAST);
    pthread_mutex_unlock(&metal->cache_lock);
}

/* ---- Limits ---- */

/* The more registers a kernel takes, the fewer threads its pipeline allows. */
static tilec_status check_limits(struct device *device, const struct metal_source *source,
                                 object pipeline) {
    unsigned long width = SEND(api_of(device), pipeline, simd_width);
    unsigned long most = SEND(api_of(device), pipeline, max_threads);
    if (width != (unsigned long)device->target.subgroup)
        return error_set(TILEC_UNSUPPORTED, "'%s' needs SIMD-groups of %d threads, not %lu",
                         source->name, device->target.subgroup, width);
    if (most < (unsigned long)source->threads)
        return error_set(TILEC_TOO_LARGE, "'%s' needs %d threads in a group, and Metal allows %lu",
                         source->name, source->threads, most);
    return TILEC_OK;
}

tilec_status metal_pipeline(struct device *device, const struct metal_source *source,
                            object *pipeline) {
    struct metal_cached entry;
    make_key(source, entry.key);
    entry.pipeline = recall(metal_of(device), entry.key);
    if (!entry.pipeline) {
        TRY(new_pipeline(device, source, &entry.pipeline));
        remember(metal_of(device), entry);
    }
    tilec_status status = check_limits(device, source, entry.pipeline);
    if (status == TILEC_OK)
        *pipeline = entry.pipeline;
    else
        SEND(api_of(device), entry.pipeline, release);
    return status;
}
