/* The devices `sim:ARCH`: the simulator of a GPU, on host memory. */
#include "driver/host.h"
#include "interp/interp.h"
#include "target/vulkan.h"

#include <stdlib.h>

struct loaded {
    struct job job;
    const struct kernel *kernel;
    const struct sim_code *code;
};

static tilec_status sim_open(int index, const char *arch, struct device **opened) {
    (void)index;
    if (!arch)
        return error_set(TILEC_INVALID_ARGUMENT,
                         "the simulator needs an architecture, as in 'sim:sm_90a'");
    struct target target;
    TRY(target_find(arch, &target));
    if (target.kind != TARGET_GPU)
        return error_set(TILEC_INVALID_ARGUMENT, "the simulator runs GPUs, and '%s' is not one",
                         arch);
    target.vulkan.features &= ~(unsigned)VULKAN_MATRIX_2; /* it runs threads, not whole tiles */
    target.max_threads = min_int(target.max_threads, SIM_MAX_SUBGROUPS * target.subgroup);
    return host_open(&target, "GPU simulator", opened);
}

static void decode(struct job *job, void *data) {
    struct loaded *loaded = data;
    loaded->code = sim_decode(job, loaded->kernel);
    arena_free(&job->scratch);
}

static void sim_unload(struct device *device, void *code) {
    (void)device;
    job_free(&((struct loaded *)code)->job);
    free(code);
}

static tilec_status sim_load(struct device *device, struct program *program, void **code) {
    struct loaded *loaded = calloc(1, sizeof *loaded);
    if (!loaded) return error_set(TILEC_OUT_OF_MEMORY, "out of memory");
    loaded->kernel = program->kernel;
    tilec_status status = job_run(&loaded->job, decode, loaded);
    if (status == TILEC_OK)
        *code = loaded;
    else
        sim_unload(device, loaded);
    return status;
}

static tilec_status sim_launch(struct device *device, void *stream, const struct program *program,
                               void *code, const struct call *call) {
    (void)device, (void)stream, (void)program;
    return sim_run(((const struct loaded *)code)->code, call);
}

const struct driver sim_driver = {
    .name = "sim",
    .runs_ir = true,
    HOST_DRIVER_FUNCTIONS,
    .open = sim_open,
    .close = host_close,
    .load = sim_load,
    .unload = sim_unload,
    .launch = sim_launch,
};
