/* tilec bench: times warm launches with the device's own clock. */
#include <stdio.h>
#include <stdlib.h>

#include "call.h"
#include "profile.h"
#include "report.h"

enum { FEWEST_LAUNCHES = 3, MOST_LAUNCHES = 501 };

static const double warm_up_seconds = 0.05, timed_seconds = 0.25;

struct timing {
    int launches;
    double median, fastest;
};

static int compare_seconds(const void *left, const void *right) {
    double a = *(const double *)left, b = *(const double *)right;
    return (a > b) - (a < b);
}

/* Everything is queued before the first wait, so that a GPU does not stand idle between launches.
 */
static struct timing time_launches(const struct call *call, const struct request *request,
                                   int launches) {
    tilec_event *events[MOST_LAUNCHES + 1];
    double seconds[MOST_LAUNCHES];
    for (int i = 0; i <= launches; i++) must(tilec_event_create(call->device, &events[i]));
    for (int i = 0; i <= launches; i++) {
        if (i) call_launch(call, request);
        must(tilec_event_record(call->stream, events[i]));
    }
    must(tilec_stream_wait(call->stream));
    for (int i = 0; i < launches; i++)
        must(tilec_event_seconds(events[i], events[i + 1], &seconds[i]));
    for (int i = 0; i <= launches; i++) tilec_event_release(events[i]);

    qsort(seconds, (size_t)launches, sizeof *seconds, compare_seconds);
    return (struct timing){launches, seconds[launches / 2], seconds[0]};
}

/* Odd, so that the median is one of the measurements. */
static int launches_within(double seconds, struct timing so_far) {
    if (so_far.median * MOST_LAUNCHES <= seconds) return MOST_LAUNCHES;
    return (int)(seconds / so_far.median) | 1;
}

static struct timing measure(const struct call *call, const struct request *request) {
    time_launches(call, request, 1); /* compiles */
    struct timing timing = time_launches(call, request, 1);
    if (timing.median < warm_up_seconds)
        timing = time_launches(call, request, launches_within(warm_up_seconds, timing));
    int launches = launches_within(timed_seconds, timing);
    return time_launches(call, request, launches < FEWEST_LAUNCHES ? FEWEST_LAUNCHES : launches);
}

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
    struct timing timing = measure(&call, request);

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
