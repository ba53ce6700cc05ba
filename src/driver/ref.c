/* The device `ref`: the reference interpreter, on host memory. */
#include "driver/host.h"
#include "interp/interp.h"

static tilec_status ref_open(int index, const char *arch, struct device **opened) {
    (void)index;
    if (arch)
        return error_set(TILEC_INVALID_ARGUMENT, "the device 'ref' takes no architecture ('%s')",
                         arch);
    struct target target;
    TRY(target_find("ref", &target));
    return host_open(&target, "reference interpreter", opened);
}

static tilec_status ref_load(struct device *device, struct program *program, void **code) {
    (void)device, (void)program;
    *code = NULL;
    return TILEC_OK;
}

static void ref_unload(struct device *device, void *code) { (void)device, (void)code; }

static tilec_status ref_launch(struct device *device, void *stream, const struct program *program,
                               void *code, const struct call *call) {
    (void)device, (void)stream, (void)code;
    return reference_run(program->kernel, call);
}

const struct driver ref_driver = {
    .name = "ref",
    .runs_ir = true,
    HOST_DRIVER_FUNCTIONS,
    .open = ref_open,
    .close = host_close,
    .load = ref_load,
    .unload = ref_unload,
    .launch = ref_launch,
};
