/* Modules, and what can be asked of their kernels without any arguments. */
#include "runtime/runtime.h"

#include <stdlib.h>
#include <string.h>

struct parsing {
    tilec_module *module;
    struct source source;
    const struct builtin_file *builtins;
    enum kernels_of whose;
};

static void parse(struct job *job, void *data) {
    const struct parsing *parsing = data;
    const struct source *source = &parsing->source;
    const struct module *parsed = lang_parse(job, source->path, source->text, source->length,
                                             parsing->builtins, parsing->whose);

    tilec_module *module = parsing->module;
    module->path = arena_printf(&job->kept, "%s", source->path);
    module->parsed = parsed;
    module->kernels = NEW_ARRAY(&job->kept, tilec_kernel, parsed->count);
    module->count = parsed->count;
    for (int i = 0; i < parsed->count; i++) {
        module->kernels[i] = (tilec_kernel){&source_kernel_functions,
                                            .signature = &parsed->kernels[i], .module = module};
        LIST_PUSH(&job->kept, module->offered, &module->kernels[i]);
    }
}

static tilec_status make_module(struct parsing parsing, tilec_module **module) {
    tilec_module *made = calloc(1, sizeof *made);
    if (!made) return out_of_memory();
    parsing.module = made;
    tilec_status status = job_run(&made->job, parse, &parsing);
    arena_free(&made->job.scratch);
    if (status == TILEC_OK)
        *module = made;
    else
        tilec_module_release(made);
    return status;
}

tilec_status module_parse(struct source source, const struct builtin_file *builtins,
                          tilec_module **module) {
    return make_module((struct parsing){NULL, source, builtins, OF_FIRST_FILE}, module);
}

tilec_status module_of_library(const char *name, tilec_module **module) {
    size_t length = strlen(name);
    for (const struct builtin_file *file = library_files; file->path; file++) {
        if (strncmp(file->path, name, length) != 0 || strcmp(file->path + length, ".tile") != 0)
            continue;
        struct source source = {file->path, file->text, strlen(file->text)};
        TRY(make_module((struct parsing){NULL, source, library_files, OF_ALL_FILES}, module));
        (*module)->needs_no_compiler = true;
        return TILEC_OK;
    }
    return error_set(TILEC_INTERNAL_ERROR, "the library was built without %s.tile", name);
}

tilec_status tilec_module_create(const char *source, const tilec_module_options *options,
                                 tilec_module **module) {
    NEED(module);
    *module = NULL;
    NEED(source);
    tilec_module_options chosen;
    TRY(READ_SIZED(tilec_module_options, &chosen, options));
    const char *path = chosen.path ? chosen.path : "<source>";
    return module_parse((struct source){path, source, strlen(source)}, library_files, module);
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
    for (int i = 0; i < module->parts.count; i++) tilec_module_release(module->parts.items[i]);
    job_free(&module->job);
    free(module);
}

tilec_status module_find(tilec_module *module, const char *name, tilec_kernel **kernel) {
    tilec_kernel **kernels = module->offered.items;
    int count = module->offered.count;
    for (int i = 0; i < count; i++) {
        if (name ? strcmp(kernels[i]->signature->name, name) != 0 : count > 1) continue;
        *kernel = kernels[i];
        return TILEC_OK;
    }
    tilec_status status = TILEC_INVALID_ARGUMENT;
    if (!count) return error_set(status, "%s has no kernels", module->path);
    if (name)
        error_set(status, "%s has no kernel '%s'; the choices are", module->path, name);
    else
        error_set(status, "%s has %d kernels, so name one of", module->path, count);
    for (int i = 0; i < count; i++)
        error_set(status, "%s%s %s", tilec_error(), i ? "," : "", kernels[i]->signature->name);
    return status;
}

const char *tilec_module_import(const tilec_module *module, size_t index) {
    const struct module *parsed = module ? module->parsed : NULL;
    return parsed && index < (size_t)parsed->imports.count ? parsed->imports.items[index] : NULL;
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

tilec_arg tilec_kernel_default(const tilec_kernel *kernel, size_t index) {
    if (index >= tilec_kernel_param_count(kernel)) return (tilec_arg){0};
    const struct parameter *parameter = &kernel->signature->parameters[index];
    bool has_one = kernel->functions == &source_kernel_functions && parameter->optional &&
                   !parameter_is_tensor(parameter);
    return has_one ? lang_default(kernel->signature, (int)index) : (tilec_arg){0};
}
