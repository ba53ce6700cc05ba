/* The calls that build a bundle. */
#include "bundle/bundle.h"
#include "compile/table.h"
#include "driver/cpu/cpu.h"
#include "ops/core/operation.h"

#include <stdlib.h>

struct tilec_bundle {
    struct bundle bundle;
    struct lock lock;
};

static tilec_status work_on(tilec_bundle *builder, void (*work)(struct job *, void *), void *data) {
    struct job *job = &builder->bundle.module->job;
    tilec_status status = job_run(job, work, data);
    arena_free(&job->scratch);
    return status;
}

/* ---- Beginning and ending ---- */

static void keep_tuning(struct job *job, void *data) {
    struct bundle *bundle = data;
    sheet_parse(job, &(struct source){"<tuning>", bundle->tuning, strlen(bundle->tuning)});
    bundle->tuning = arena_printf(&job->kept, "%s", bundle->tuning);
}

tilec_status tilec_bundle_create(const tilec_bundle_options *options, tilec_bundle **bundle) {
    NEED(bundle);
    *bundle = NULL;
    tilec_bundle_options chosen;
    TRY(READ_SIZED(tilec_bundle_options, &chosen, options));
    tilec_bundle *made = calloc(1, sizeof *made);
    if (!made) return out_of_memory();
    lock_create(&made->lock);
    made->bundle.tuning = chosen.tuning;
    tilec_status status = bundle_begin(&made->bundle, "<bundle>");
    if (status == TILEC_OK && chosen.tuning) status = work_on(made, keep_tuning, &made->bundle);
    if (status == TILEC_OK)
        *bundle = made;
    else
        tilec_bundle_release(made);
    return status;
}

void tilec_bundle_release(tilec_bundle *bundle) {
    if (!bundle) return;
    tilec_module_release(bundle->bundle.module);
    lock_destroy(&bundle->lock);
    free(bundle);
}

struct saving {
    const struct bundle *bundle;
    void *bytes;
    size_t size;
};

static void save(struct job *job, void *data) {
    struct saving *saving = data;
    struct binary file = bundle_write(saving->bundle);
    saving->bytes = malloc(file.size);
    if (!saving->bytes) job_exit(job, out_of_memory());
    memcpy(saving->bytes, file.bytes, saving->size = file.size);
}

tilec_status tilec_bundle_bytes(tilec_bundle *bundle, void **bytes, size_t *size) {
    NEED(bytes);
    *bytes = NULL;
    NEED(size);
    *size = 0;
    NEED(bundle);
    struct saving saving = {.bundle = &bundle->bundle};
    lock_take(&bundle->lock);
    tilec_status status = work_on(bundle, save, &saving);
    lock_give(&bundle->lock);
    *bytes = saving.bytes, *size = saving.size;
    return status;
}

/* ---- The bundle's own copy of a kernel ---- */

static bool same_files(const struct builtin_file *a, const struct builtin_file *b) {
    for (; a->path && b->path; a++, b++)
        if (strcmp(a->path, b->path) != 0 || strcmp(a->text, b->text) != 0 ||
            memcmp(a->imports, b->imports, (size_t)a->import_count * sizeof *a->imports) != 0)
            return false;
    return !a->path && !b->path;
}

static tilec_module *part_for(const struct bundle *bundle, const struct builtin_file *files) {
    for (int i = 0; i < bundle->module->parts.count; i++) {
        tilec_module *part = bundle->module->parts.items[i];
        if (same_files(part->kernels->signature->files, files)) return part;
    }
    return bundle_add_source(bundle, files);
}

static tilec_kernel *copy_of(const struct bundle *bundle, const struct signature *signature) {
    tilec_kernel *copy = NULL;
    if (signature->files)
        bundle_check(bundle,
                     module_find(part_for(bundle, signature->files), signature->name, &copy));
    else if (module_find(bundle->module, signature->name, &copy) != TILEC_OK ||
             copy->signature->files)
        copy = bundle_add_operation(bundle, signature->name);
    bundle_offer(bundle, copy);
    return copy;
}

/* ---- Machine code ---- */

struct addition {
    const struct bundle *bundle;
    const struct signature *signature;
    const tilec_arg *args;
    size_t count;
    tilec_compile_options options;
    struct target target;
    struct tool tool;
    bool has_tool;
    uint64_t machine_bytes;

    /* Of the variant in hand. */
    struct prebuilt prebuilt;
};

/* A CPU's code is of no use without its compiler. A GPU's driver can stand in for any. */
static tilec_status find_tool(struct addition *addition) {
    const struct target *target = &addition->target;
    if (target->format == CODE_NONE)
        return error_set(TILEC_INVALID_ARGUMENT, "'%s' is interpreted, and has no code to build",
                         target->name);
    tilec_status status = TILEC_UNSUPPORTED;
    if (target->format == CODE_PTX) status = find_ptx_assembler(target->name, &addition->tool);
    if (target->format == CODE_C)
        status = find_c_compiler(cpu_architecture_named(target->name), &addition->tool);
    addition->has_tool = status == TILEC_OK;
    return status == TILEC_UNSUPPORTED && target->kind == TARGET_GPU ? TILEC_OK : status;
}

static void keep_code(struct job *job, void *data) {
    const struct addition *addition = data;
    struct prebuilt prebuilt = addition->prebuilt;
    prebuilt.target = arena_printf(&job->kept, "%s", addition->target.name);
    prebuilt.binary.bytes = arena_copy(&job->kept, prebuilt.binary.bytes, prebuilt.binary.size, 1);
    LIST_PUSH(&job->kept, addition->bundle->module->prebuilt, prebuilt);
}

static tilec_status add_code(struct addition *addition, const struct program *program) {
    tilec_module *module = addition->bundle->module;
    sha256_of(program->code, program->code_bytes, addition->prebuilt.digest);
    if (prebuilt_find(module, addition->target.name, addition->prebuilt.digest)) return TILEC_OK;

    struct machine_code made = {0};
    if (addition->has_tool) TRY(tool_make(&addition->tool, program, &made));
    addition->prebuilt.binary = (struct binary){made.bytes, made.size};
    addition->machine_bytes += made.size;
    tilec_status status = job_run(&module->job, keep_code, addition);
    free(made.bytes);
    return status;
}

static tilec_status add_variant(struct addition *addition, const struct request *request) {
    struct program program = {0};
    tilec_status status = compile(request, &program);
    if (status == TILEC_OK) status = add_code(addition, &program);
    job_free(&program.job);
    return status;
}

/* A `require` may rule out the general variant's tiles, and the kernel then does without it. */
static tilec_status add_launch(struct request request, void *data) {
    struct addition *addition = data;
    request.target = &addition->target;
    request.for_all_sizes = true;
    TRY(add_variant(addition, &request));
    if (request.target->kind != TARGET_CPU) return TILEC_OK;
    request.general = true;
    tilec_status status = add_variant(addition, &request);
    return status == TILEC_INVALID_ARGUMENT || status == TILEC_COMPILE_ERROR ? TILEC_OK : status;
}

static void add(struct job *job, void *data) {
    (void)job;
    struct addition *addition = data;
    tilec_kernel *kernel = copy_of(addition->bundle, addition->signature);
    if (!addition->target.name[0]) return;
    struct request request = {.target = &addition->target,
                              .options = addition->options,
                              .visit = add_launch,
                              .visitor = addition};
    bundle_check(addition->bundle,
                 kernel_visit_launches(kernel, addition->args, addition->count, request));
}

tilec_status tilec_bundle_add(tilec_bundle *bundle, const tilec_kernel *kernel, const char *target,
                              const tilec_arg *args, size_t count,
                              const tilec_compile_options *options, uint64_t *machine_bytes) {
    if (machine_bytes) *machine_bytes = 0;
    NEED(bundle);
    NEED(kernel);
    if (count) NEED(args);
    struct addition addition = {&bundle->bundle, kernel->signature, args, .count = count};
    TRY(READ_SIZED(tilec_compile_options, &addition.options, options));
    if (target) {
        TRY(target_find(target, &addition.target));
        TRY(find_tool(&addition));
    }

    tilec_module *module = bundle->bundle.module;
    lock_take(&bundle->lock);
    int offered = module->offered.count, prebuilt = module->prebuilt.count;
    int parts = module->parts.count;
    tilec_status status = work_on(bundle, add, &addition);
    if (status != TILEC_OK) {
        module->offered.count = offered, module->prebuilt.count = prebuilt;
        while (module->parts.count > parts)
            tilec_module_release(module->parts.items[--module->parts.count]);
    }
    lock_give(&bundle->lock);
    if (machine_bytes && status == TILEC_OK) *machine_bytes = addition.machine_bytes;
    return status;
}
