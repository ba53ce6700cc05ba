/* Where a variant's machine code comes from.
 *
 * A kernel's code is always generated afresh, which is quick, and machine code that was made
 * earlier is known by the hash of the code that it was made from. So it cannot be stale, and
 * nothing but the code need be agreed on with whoever made it.
 *
 * On a CPU with no C compiler, the kernels of a bundle and of the library still run: as a general
 * variant that the bundle or the baseline has, or else in an interpreter. Other kernels do so only
 * for a user who has declined the compiler, and so expects no better. */
#include "driver/cpu/cpu.h"
#include "runtime/runtime.h"

#include <string.h>

const struct prebuilt *prebuilt_find(const tilec_module *module, const char *target,
                                     const uint8_t digest[SHA256_BYTES]) {
    for (int i = 0; i < module->prebuilt.count; i++) {
        const struct prebuilt *prebuilt = &module->prebuilt.items[i];
        if (strcmp(prebuilt->target, target) == 0 &&
            (!digest || memcmp(prebuilt->digest, digest, SHA256_BYTES) == 0))
            return prebuilt;
    }
    return NULL;
}

static tilec_status compile_and_look_up(const tilec_module *module, const struct request *request,
                                        struct program *program) {
    program->binary = (struct binary){0};
    TRY(compile(request, program));
    if (!program->code || !module->prebuilt.count) return TILEC_OK;
    uint8_t digest[SHA256_BYTES];
    sha256_of(program->code, program->code_bytes, digest);
    const struct prebuilt *found = prebuilt_find(module, request->target->name, digest);
    if (found) program->binary = found->binary;
    return TILEC_OK;
}

/* Only a GPU's own compiler knows how many registers the code takes, and so how many threads fit.
 */
static tilec_status compile_and_load(const tilec_device *device, const tilec_module *module,
                                     struct request request, struct loaded *loaded) {
    for (;;) {
        TRY(compile_and_look_up(module, &request, &loaded->program));
        tilec_status status = device->driver->load(device->opened, &loaded->program, &loaded->code);
        int threads = min_int(loaded->program.plan->threads,
                              request.options.threads ? request.options.threads : INT32_MAX);
        if (status != TILEC_TOO_LARGE || threads <= request.target->subgroup) return status;
        request.options.threads = 1 << log2_of((uint64_t)threads - 1);
    }
}

/* The architecture is as whoever built ahead of time saw it: without this
 * machine's number of cores. Only general variants can be in the baseline. */
static tilec_status load_for(const char *architecture, const tilec_device *device,
                             const tilec_module *module, struct request request,
                             struct loaded *loaded) {
    struct program *program = &loaded->program;
    bool in_baseline = request.general && strcmp(architecture, baseline.target) == 0;
    if (!in_baseline && !prebuilt_find(module, architecture, NULL)) return TILEC_UNSUPPORTED;
    request.target = &loaded->target;
    TRY(target_find(architecture, &loaded->target));
    TRY(compile_and_look_up(module, &request, program));
    if (!program->binary.size && !(in_baseline && find_in_baseline(program)))
        return TILEC_UNSUPPORTED;
    return device->driver->load(device->opened, program, &loaded->code);
}

/* Tries each architecture that the CPU runs, and gives TILEC_UNSUPPORTED if none will do. A lack of
 * memory may pass, so it must not settle the kernel on slower code. */
static tilec_status load_prebuilt(const tilec_device *device, const tilec_module *module,
                                  struct request request, struct loaded *loaded) {
    const struct architecture *architecture = cpu_architecture_named(request.target->name);
    for (; architecture; architecture = cpu_architecture_before(architecture)) {
        tilec_status status = load_for(architecture->name, device, module, request, loaded);
        if (status == TILEC_OK || status == TILEC_OUT_OF_MEMORY) return status;
    }
    return TILEC_UNSUPPORTED;
}

tilec_status variant_load(const tilec_device *device, const tilec_module *module,
                          struct request request, struct loaded *loaded) {
    if (request.target->kind != TARGET_CPU ||
        !(module->needs_no_compiler || tool_is_declined(COMPILER_VARIABLE)))
        return compile_and_load(device, module, request, loaded);
    tilec_status status = load_prebuilt(device, module, request, loaded);
    if (status != TILEC_UNSUPPORTED) return status;

    struct program *program = &loaded->program;
    if (!cpu_lacks_compiler(device->opened)) {
        program->binary = (struct binary){0};
        TRY(compile(&request, program));
        status = device->driver->load(device->opened, program, &loaded->code);
        if (status != TILEC_UNSUPPORTED) return status; /* or else `cc` does not work */
    }
    request.general = true;
    status = load_prebuilt(device, module, request, loaded);
    if (status != TILEC_UNSUPPORTED) return status;

    request.general = false;
    request.target = &loaded->target;
    TRY(target_find("ref", &loaded->target));
    return compile_and_load(device, module, request, loaded);
}
