/* The device `cpu`: C code, built by the system's compiler, on a pool of threads. */
#include "driver/cpu.h"

#include "driver/host.h"

#include <stdlib.h>
#include <string.h>

/* Each tensor has an extent and a stride for each axis, and a misalignment. */
enum { MAX_PARAMS = MAX_ARGUMENTS * (2 * MAX_AXES + 1) + 2 * MAX_GRID_AXES };

struct cpu_device {
    struct device device;
    const struct architecture *architecture;
    struct pool pool;
};

static tilec_status cpu_open(int index, const char *arch, struct device **opened) {
    (void)index;
    const struct architecture *architecture;
    struct target target;
    TRY(cpu_find_architecture(arch, &architecture));
    TRY(target_find(architecture->name, &target));

    struct cpu_device *cpu = calloc(1, sizeof *cpu);
    if (!cpu) return error_set(TILEC_OUT_OF_MEMORY, "out of memory");
    cpu->architecture = architecture;
    cpu->pool.size = target.cores = cpu_count_cores();
    cpu->device.target = target;
    cpu->device.memory_bytes = host_memory_bytes();
    cpu_describe(cpu->device.description, sizeof cpu->device.description);
    *opened = &cpu->device;
    return TILEC_OK;
}

static void cpu_close(struct device *device) {
    pool_close(&((struct cpu_device *)device)->pool);
    free(device);
}

static void cpu_unload(struct device *device, void *code) {
    (void)device;
    library_close(code);
    free(code);
}

static tilec_status find_machine_code(const struct cpu_device *cpu, struct program *program,
                                      struct library *library) {
    program->reused = true;
    if (program->binary.size) return library_from_binary(program->binary, library);
    struct tool compiler;
    TRY(find_c_compiler(cpu->architecture, &compiler));
    return library_from_code(&compiler, program, library);
}

static tilec_status cpu_load(struct device *device, struct program *program, void **code) {
    struct library *library = malloc(sizeof *library);
    if (!library) return error_set(TILEC_OUT_OF_MEMORY, "out of memory");
    *library = (struct library){.file = -1};
    tilec_status status = find_machine_code((struct cpu_device *)device, program, library);
    if (status == TILEC_OK)
        *code = library;
    else
        cpu_unload(device, library);
    return status;
}

static tilec_status cpu_launch(struct device *device, void *stream, const struct program *program,
                               void *code, const struct call *call) {
    (void)stream;
    const struct plan *plan = program->plan;
    void *tensors[MAX_ARGUMENTS];
    uint64_t params[MAX_PARAMS];
    for (int i = 0; i < plan->tensors.count; i++)
        tensors[i] = (void *)(uintptr_t)call->arguments[plan->tensors.items[i]].address;
    for (int i = 0; i < plan->params.count; i++)
        params[i] = param_value(&plan->params.items[i], call);

    struct task task = {((struct library *)code)->entry, tensors, params, plan->scratch_bytes, 1};
    for (int axis = 0; axis < plan->grid_axes; axis++) task.programs *= call->grid_count[axis];
    return pool_run(&((struct cpu_device *)device)->pool, &task);
}

const struct driver cpu_driver = {
    .name = "cpu",
    HOST_DRIVER_FUNCTIONS,
    .open = cpu_open,
    .close = cpu_close,
    .load = cpu_load,
    .unload = cpu_unload,
    .launch = cpu_launch,
};
