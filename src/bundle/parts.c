#include "bundle/bundle.h"
#include "ops/core/operation.h"

#include <stdlib.h>

struct naming {
    tilec_module *module;
    const char *path;
};

static void name_module(struct job *job, void *data) {
    const struct naming *naming = data;
    naming->module->path = arena_printf(&job->kept, "%s", naming->path);
}

tilec_status bundle_begin(struct bundle *bundle, const char *path) {
    bundle->module = calloc(1, sizeof *bundle->module);
    if (!bundle->module) return out_of_memory();
    bundle->module->needs_no_compiler = true;
    return job_run(&bundle->module->job, name_module, &(struct naming){bundle->module, path});
}

void bundle_check(const struct bundle *bundle, tilec_status status) {
    if (status != TILEC_OK) job_exit(&bundle->module->job, status);
}

/* The room comes first, so that a part, once made, always has its owner. */
static tilec_module **room_for_part(const struct bundle *bundle) {
    tilec_module *module = bundle->module;
    if (module->parts.count == MAX_BUNDLE_PARTS)
        fail(&module->job, TILEC_INVALID_ARGUMENT, NULL,
             "the limit is %d files and operations in a bundle", MAX_BUNDLE_PARTS);
    LIST_PUSH(&module->job.kept, module->parts, NULL);
    return &module->parts.items[--module->parts.count];
}

static tilec_status adopt(const struct bundle *bundle, tilec_module *part) {
    bundle->module->parts.count++;
    for (int i = 0; i < part->count; i++) part->kernels[i].module = bundle->module;
    if (!bundle->tuning) return TILEC_OK;
    struct source tuning = {"<tuning>", bundle->tuning, strlen(bundle->tuning)};
    return modules_read_table(&part, 1, tuning);
}

tilec_module *bundle_add_source(const struct bundle *bundle, const struct builtin_file *files) {
    tilec_module **part = room_for_part(bundle);
    struct source first = {files->path, files->text, strlen(files->text)};
    bundle_check(bundle, module_parse(first, files, part));
    bundle_check(bundle, adopt(bundle, *part));
    return *part;
}

tilec_kernel *bundle_add_operation(const struct bundle *bundle, const char *name) {
    tilec_module **part = room_for_part(bundle);
    tilec_kernel *kernel = NULL;
    bundle_check(bundle, library_copy(name, part, &kernel));
    bundle_check(bundle, adopt(bundle, *part));
    kernel->module = bundle->module;
    return kernel;
}

void bundle_offer(const struct bundle *bundle, tilec_kernel *kernel) {
    tilec_module *module = bundle->module;
    const char *name = kernel->signature->name;
    for (int i = 0; i < module->offered.count; i++) {
        if (module->offered.items[i] == kernel) return;
        if (strcmp(module->offered.items[i]->signature->name, name) == 0)
            fail(&module->job, TILEC_INVALID_ARGUMENT, NULL,
                 "a bundle cannot have two kernels named '%s'", name);
    }
    LIST_PUSH(&module->job.kept, module->offered, kernel);
}
