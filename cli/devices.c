/* tilec devices: lists this machine's devices, best first. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "commands.h"
#include "report.h"

static void print_object(const tilec_device_info *info) {
    fputs("{\"name\": ", stdout);
    print_json_string(info->name);
    fputs(", \"target\": ", stdout);
    print_json_string(info->target);
    printf(", \"cores\": %" PRIu32 ", \"memory_bytes\": %" PRIu64 ", \"description\": ",
           info->cores, info->memory_bytes);
    print_json_string(info->description);
    printf(", \"baseline_only\": %s}", info->baseline_only ? "true" : "false");
}

static void print_row(const tilec_device_info *info) {
    printf("%-14s %-10s %5" PRIu32 " %7.1f GiB  %s%s\n", info->name, info->target, info->cores,
           (double)info->memory_bytes / (1 << 30), info->description,
           info->baseline_only ? " (no C compiler: the library's baseline builds and bundles only)"
                               : "");
}

/* A device learns that `cc` does not work when it first runs it. */
static void try_compiler(tilec_device *device) {
    tilec_module *module;
    tilec_kernel *kernel;
    tilec_stream *stream;
    must(tilec_module_create("kernel nothing() {}", NULL, &module));
    must(tilec_module_kernel(module, NULL, &kernel));
    must(tilec_stream_create(device, NULL, &stream));
    (void)tilec_launch(stream, kernel, NULL, 0, NULL);
    tilec_stream_release(stream);
    tilec_module_release(module);
}

int command_devices(const struct request *request) {
    if (request->json)
        putchar('[');
    else
        printf("%-14s %-10s %5s %11s  %s\n", "NAME", "TARGET", "CORES", "MEMORY", "DESCRIPTION");

    size_t shown = 0;
    for (size_t index = 0;; index++) {
        char name[128];
        tilec_status status = tilec_device_list(index, name, sizeof name);
        if (status == TILEC_NO_DEVICE) break;
        must(status);

        tilec_device *device;
        status = tilec_device_open(name, &device);
        if (status != TILEC_OK) { /* one broken card should not hide the other devices */
            report(status);
            continue;
        }
        if (strcmp(name, "cpu") == 0) try_compiler(device);
        tilec_device_info info = {.size = sizeof info};
        must(tilec_device_describe(device, &info));
        if (request->json) {
            fputs(shown++ ? ",\n  " : "\n  ", stdout);
            print_object(&info);
        } else {
            print_row(&info);
        }
        tilec_device_release(device);
    }
    if (request->json) puts("\n]");
    return EXIT_SUCCESS;
}
