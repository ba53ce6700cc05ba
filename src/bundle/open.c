/* The calls that make a module of bytes that may be a bundle. */
#include "base/file.h"
#include "bundle/bundle.h"

#include <stdlib.h>

struct opening {
    struct bundle bundle;
    struct binary file;
};

static void read_bundle(struct job *job, void *data) {
    (void)job;
    struct opening *opening = data;
    bundle_read(&opening->bundle, opening->file);
}

static tilec_status open_bundle(const char *path, struct binary file, tilec_module **module) {
    struct opening opening = {.file = file};
    tilec_status status = bundle_begin(&opening.bundle, path);
    tilec_module *made = opening.bundle.module;
    if (status == TILEC_OK) status = job_run(&made->job, read_bundle, &opening);
    if (status != TILEC_OK) {
        tilec_module_release(made);
        return error_set(status, "%s: %s", path, tilec_error());
    }
    arena_free(&made->job.scratch);
    *module = made;
    return TILEC_OK;
}

tilec_status tilec_module_from_bundle(const void *bytes, size_t size,
                                      const tilec_module_options *options, tilec_module **module) {
    NEED(module);
    *module = NULL;
    NEED(bytes);
    tilec_module_options chosen;
    TRY(READ_SIZED(tilec_module_options, &chosen, options));
    return open_bundle(chosen.path ? chosen.path : "<bundle>", (struct binary){bytes, size},
                       module);
}

tilec_status tilec_module_load(const char *path, const tilec_module_options *options,
                               tilec_module **module) {
    NEED(module);
    *module = NULL;
    NEED(path);
    tilec_module_options chosen;
    TRY(READ_SIZED(tilec_module_options, &chosen, options));
    const char *name = chosen.path ? chosen.path : path;

    char *bytes;
    size_t size;
    TRY(file_read(path, MAX_BUNDLE_BYTES, &bytes, &size));
    tilec_status status =
        looks_like_bundle(bytes, size)
            ? open_bundle(name, (struct binary){bytes, size}, module)
            : module_parse((struct source){name, bytes, size}, library_files, module);
    free(bytes);
    return status;
}
