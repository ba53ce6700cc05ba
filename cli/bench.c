/* tilec bench: times warm launches with the device's own clock. */
#include <stdio.h>
#include <stdlib.h>

#include "call.h"
#include "profile.h"
#include "report.h"
#include "timing.h"

/* Apart from those that are timed, which a profile would slow down. */
static void profile_launches(const struct call *call, const struct request *request, int launches) {
    profile_start(request, call->device);
    for (int i = 0; i < launches; i++) call_launch(call, request);
    profile_finish(request, call->device);
}

int command_bench(const struct request *request) {
    struct call call;
    call_open(&call, request);
    call_read_arguments(&call, request, true);
    call_add_outputs(&call, false);
    call_move_to_device(&call, request->device, NULL);
    profile_claim(request);
    struct timing timing = time_call(&call, request);

    tilec_device_info device = {.size = sizeof device};
    must(tilec_device_describe(call.device, &device));
    const char *kernel = call_kernel_name(&call);
    if (request->json) {
        fputs("{\"kernel\": ", stdout);
        print_json_string(kernel);
        fputs(", \"device\": ", stdout);
        print_json_string(device.name);
        printf(", \"seconds\": %.6g, \"fastest_seconds\": %.6g, \"launches\": %d}\n", timing.median,
               timing.fastest, timing.launches);
    } else {
        printf("%s on %s (%s): %s, the median of %d launches; fastest %s\n", kernel, device.name,
               device.description, duration_text(timing.median).text, timing.launches,
               duration_text(timing.fastest).text);
    }
    if (request->profile || request->trace) profile_launches(&call, request, timing.launches);
    call_close(&call);
    return EXIT_SUCCESS;
}
