#include "timing.h"

#include <stdlib.h>

#include "report.h"

enum { FEWEST_LAUNCHES = 3, MOST_LAUNCHES = 501 };

static const double warm_up_seconds = 0.05, timed_seconds = 0.25;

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

struct timing time_call(const struct call *call, const struct request *request) {
    time_launches(call, request, 1); /* compiles */
    struct timing timing = time_launches(call, request, 1);
    if (timing.median < warm_up_seconds)
        timing = time_launches(call, request, launches_within(warm_up_seconds, timing));
    int launches = launches_within(timed_seconds, timing);
    return time_launches(call, request, launches < FEWEST_LAUNCHES ? FEWEST_LAUNCHES : launches);
}
