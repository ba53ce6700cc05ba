/* The device `cpu`: C code, built by the system's compiler, on a pool of threads. */
#include "driver/cpu/cpu.h"

#include "driver/host.h"
#include "interp/interp.h"
#include "plan/formula.h"

#include <stdlib.h>
#include <string.h>

/* Each tensor has an extent and a stride for each axis, and a misalignment. */
enum { MAX_PARAMS = MAX_ARGUMENTS * (2 * MAX_AXES + 1) + 2 * MAX_GRID_AXES };

struct cpu_device {
    struct device device;
    const struct architecture *architecture;
    atomic_bool cc_is_broken;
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
    cpu->device.target = target;
    cpu->device.memory_bytes = host_memory_bytes();
    cpu_describe(cpu->device.description, sizeof cpu->device.description);
    *opened = &cpu->device;
    return TILEC_OK;
}

static tilec_status cpu_configure(struct device *device, const tilec_device_options *options) {
    TRY(cpu_choose_threads(options->threads, &device->target.cores));
    ((struct cpu_device *)device)->pool = (struct pool){device->target.cores, options->interrupted,
                                                        options->parallel, .user = options->user};
    return TILEC_OK;
}

static void cpu_close(struct device *device) {
    pool_close(&((struct cpu_device *)device)->pool);
    free(device);
}

static void cpu_unload(struct device *device, void *code) {
    (void)device;
    object_close(code);
    free(code);
}

bool cpu_lacks_compiler(const struct device *device) {
    const struct cpu_device *cpu = (const struct cpu_device *)device;
    return cpu->cc_is_broken ||
           find_c_compiler(cpu->architecture, &(struct tool){0}) == TILEC_UNSUPPORTED;
}

cpu_entry *find_in_baseline(const struct program *program) {
    uint8_t digest[SHA256_BYTES];
    sha256_of(program->code, program->code_bytes, digest);
    for (int i = 0; i < baseline.count; i++)
        if (memcmp(baseline.kernels[i].digest, digest, sizeof digest) == 0)
            return baseline.kernels[i].entry;
    return NULL;
}

/* A `cc` that compiles nothing, as on a Mac with no developer tools, counts as none. That is tested
 * only after a failure, so a sound one costs nothing. A compiler that the user named is wanted. */
static tilec_status run_compiler(struct cpu_device *cpu, const struct tool *compiler,
                                 struct program *program, struct shared_object *object) {
    tilec_status status = object_from_code(compiler, program, object);
    if (status == TILEC_OK && !program->reused) cpu->cc_is_broken = false;
    if (status != TILEC_DEVICE_ERROR && status != TILEC_FILE_ERROR) return status;
    if (compiler->named || !c_compiler_is_broken(compiler)) return status;
    cpu->cc_is_broken = true;
    return error_set(TILEC_UNSUPPORTED,
                     "this kernel needs the C compiler, and 'cc' does not work; repair it, or set "
                     "%s: %s",
                     COMPILER_VARIABLE, tilec_error());
}

static tilec_status find_machine_code(struct cpu_device *cpu, struct program *program,
                                      struct shared_object *object) {
    if (!program->code) return TILEC_OK;
    program->reused = true;
    if (program->binary.size) return object_from_binary(program->binary, object);
    if (cpu_lacks_compiler(&cpu->device) && (object->entry = find_in_baseline(program)))
        return TILEC_OK;
    struct tool compiler;
    TRY(find_c_compiler(cpu->architecture, &compiler));
    return run_compiler(cpu, &compiler, program, object);
}

static tilec_status cpu_load(struct device *device, struct program *program, void **code) {
    struct shared_object *object = malloc(sizeof *object);
    if (!object) return error_set(TILEC_OUT_OF_MEMORY, "out of memory");
    *object = (struct shared_object){.file = -1};
    tilec_status status = find_machine_code((struct cpu_device *)device, program, object);
    if (status == TILEC_OK)
        *code = object;
    else
        cpu_unload(device, object);
    return status;
}

/* What the interpreter's threads get in place of tensors. */
struct interpretation {
    const struct kernel *kernel;
    const struct call *call;
    _Atomic tilec_status status;
};

static void interpret(void *const *tensors, const uint64_t *params, char *scratch, int32_t threads,
                      int32_t (*next)(void *queue), void *queue) {
    (void)params, (void)scratch, (void)threads;
    struct interpretation *whole = *tensors;
    tilec_status status = quick_run(whole->kernel, whole->call, next, queue);
    if (status != TILEC_OK) whole->status = status;
}

/* A failure's own message may be another thread's. */
static tilec_status launch_interpreter(struct pool *pool, struct task task,
                                       struct interpretation *whole) {
    task.entry = interpret;
    task.tensors = (void *[]){whole};
    task.is_followed = false; /* it may fail */
    TRY(pool_run(pool, &task));
    if (whole->status == TILEC_OK) return TILEC_OK;
    return error_set(whole->status, "'%s' could not be interpreted: %s", whole->kernel->plan->name,
                     whole->status == TILEC_OUT_OF_MEMORY ? "out of memory" : "a fault in tilec");
}

static tilec_status run_call(struct device *device, const struct program *program, void *code,
                             const struct call *call, bool is_followed) {
    const struct plan *plan = program->plan;
    void *tensors[MAX_ARGUMENTS];
    uint64_t params[MAX_PARAMS];
    for (int i = 0; i < plan->tensors.count; i++)
        tensors[i] = (void *)(uintptr_t)call->arguments[plan->tensors.items[i]].address;
    for (int i = 0; i < plan->params.count; i++)
        params[i] = param_value(&plan->params.items[i], call);

    struct task task = {((struct shared_object *)code)->entry,
                        tensors,
                        params,
                        plan->scratch_bytes,
                        .programs = 1,
                        .is_followed = is_followed};
    for (int axis = 0; axis < plan->grid_axes; axis++) task.programs *= call->grid_count[axis];
    struct pool *pool = &((struct cpu_device *)device)->pool;
    if (task.entry) return pool_run(pool, &task);
    return launch_interpreter(pool, task,
                              &(struct interpretation){program->kernel, call, TILEC_OK});
}

static tilec_status cpu_launch(struct device *device, void *stream, const struct program *program,
                               void *code, const struct call *call) {
    (void)stream;
    return run_call(device, program, code, call, false);
}

static tilec_status cpu_replay(struct device *device, void *stream, const struct replay *replay,
                               void **graph) {
    (void)stream, (void)graph;
    for (size_t i = 0; i < replay->count; i++) {
        const struct dispatch *it = replay->dispatches[i];
        TRY(run_call(device, it->program, it->code, &it->call, i + 1 < replay->count));
    }
    return TILEC_OK;
}

const struct driver cpu_driver = {
    .name = "cpu",
    HOST_DRIVER_FUNCTIONS,
    .open = cpu_open,
    .configure = cpu_configure,
    .close = cpu_close,
    .load = cpu_load,
    .unload = cpu_unload,
    .launch = cpu_launch,
    .replay = cpu_replay,
};
