/* Modules, and what can be asked of their kernels without any arguments. */
#include "base/file.h"
#include "runtime/runtime.h"

#include <stdlib.h>
#include <string.h>

enum { LARGEST_FILE = 64 << 20 }; /* only to stop an endless file: the parser's limit is lower */

struct parsing {
    tilec_module *module;
    struct source source;
};

static void parse(struct job *job, void *data) {
    const struct parsing *parsing = data;
    const struct source *source = &parsing->source;
    const struct module *parsed =
        lang_parse(job, source->path, source->text, source->length, library_files);

    tilec_module *module = parsing->module;
    module->path = arena_printf(&job->kept, "%s", source->path);
    module->kernels = NEW_ARRAY(&job->kept, tilec_kernel, parsed->count);
    module->count = parsed->count;
    for (int i = 0; i < parsed->count; i++)
        module->kernels[i] = (tilec_kernel){&source_kernel_functions,
                                            .signature = &parsed->kernels[i], .module = module};
}

tilec_status module_parse(const char *path, const char *text, size_t length,
                          tilec_module **module) {
    tilec_module *made = calloc(1, sizeof *made);
    if (!made) return out_of_memory();
    struct parsing parsing = {made, {path, text, length}};
    tilec_status status = job_run(&made->job, parse, &parsing);
    arena_free(&made->job.scratch);
    if (status == TILEC_OK)
        *module = made;
    else
        tilec_module_release(made);
    return status;
}

tilec_status tilec_module_create(const char *source, const tilec_module_options *options,
                                 tilec_module **module) {
    NEED(module);
    *module = NULL;
    NEED(source);
    tilec_module_options chosen;
    TRY(READ_SIZED(tilec_module_options, &chosen, options));
    const char *path = chosen.path ? chosen.path : "<source>";
    return module_parse(path, source, strlen(source), module);
}

tilec_status tilec_module_load(const char *path, const tilec_module_options *options,
                               tilec_module **module) {
    NEED(module);
    *module = NULL;
    NEED(path);
    tilec_module_options chosen;
    TRY(READ_SIZED(tilec_module_options, &chosen, options));

    char *text;
    size_t length;
    TRY(file_read(path, LARGEST_FILE, &text, &length));
    tilec_status status = module_parse(chosen.path ? chosen.path : path, text, length, module);
    free(text);
    return status;
}

tilec_kernel *kernel_retain(tilec_kernel *kernel) {
    if (kernel->module) atomic_fetch_add(&kernel->module->holders, 1);
    return kernel;
}

void kernel_release(tilec_kernel *kernel) { tilec_module_release(kernel->module); }

void tilec_module_release(tilec_module *module) {
    if (!module || atomic_fetch_sub(&module->holders, 1) > 0) return;
    for (int i = 0; i < module->count; i++) {
        variants_drop_for_kernel(&module->kernels[i]);
        tables_drop_for_kernel(&module->kernels[i]);
    }
    job_free(&module->job);
    free(module);
}

tilec_status module_find(tilec_module *module, const char *name, tilec_kernel **kernel) {
    for (int i = 0; i < module->count; i++) {
        if (name ? strcmp(module->kernels[i].signature->name, name) != 0 : module->count > 1)
            continue;
        *kernel = &module->kernels[i];
        return TILEC_OK;
    }
    tilec_status status = TILEC_INVALID_ARGUMENT;
    if (!module->count) return error_set(status, "%s has no kernels", module->path);
    if (name)
        error_set(status, "%s has no kernel '%s'; the choices are", module->path, name);
    else
        error_set(status, "%s has %d kernels, so name one of", module->path, module->count);
    for (int i = 0; i < module->count; i++)
        error_set(status, "%s%s %s", tilec_error(), i ? "," : "",
                  module->kernels[i].signature->name);
    return status;
}

size_t tilec_kernel_param_count(const tilec_kernel *kernel) {
    return kernel ? (size_t)kernel->signature->count : 0;
}

tilec_status tilec_kernel_param(const tilec_kernel *kernel, size_t index, tilec_param_info *info) {
    NEED(kernel);
    NEED(info);
    const struct signature *signature = kernel->signature;
    if (index >= (size_t)signature->count)
        return error_set(TILEC_INVALID_ARGUMENT, "%s has %d parameters, so none has the index %zu",
                         signature->name, signature->count, index);
    const struct parameter *parameter = &signature->parameters[index];
    tilec_param_info ours = {.name = parameter->name,
                             .kind = parameter->kind,
                             .type = parameter->type,
                             .rank = parameter->rank,
                             .optional = parameter->optional,
                             .choices = parameter->choices};
    memcpy(ours.extents, parameter->extents, sizeof ours.extents);
    return WRITE_SIZED(tilec_param_info, &ours, info);
}
