/* Profiles: an event on each side of every dispatch, and what is made of their times. */
#include "base/text.h"
#include "runtime/runtime.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_PENDING = 4096 }; /* spans that hold events; past it, a launch waits for the oldest */

struct span {
    void *events[2]; /* the driver's, until the times are known */
    int kernel, stream;
    double start, seconds;
};

struct tilec_profile {
    struct job job;
    const char *driver;
    LIST(tilec_kernel_time) kernels;
    LIST(struct span) spans;

    /* A driver's differences have few digits, so each start is taken from the one before it. */
    int timed; /* so many spans have their times; the last of them still has its first event */
};

/* ---- Gathering ---- */

static void drop_event(const tilec_device *device, void **event) {
    if (*event) device->driver->event_destroy(device->opened, *event);
    *event = NULL;
}

static tilec_status mark(tilec_stream *stream, void **event) {
    const tilec_device *device = stream->device;
    TRY(device->driver->event_create(device->opened, true, event));
    return device->driver->event_record(device->opened, stream->opened, *event);
}

static tilec_status time_next_span(const tilec_device *device, tilec_profile *profile) {
    struct span *span = &profile->spans.items[profile->timed];
    struct span *last = profile->timed ? span - 1 : span;
    double later;
    TRY(device->driver->event_seconds(device->opened, last->events[0], span->events[0], &later));
    TRY(device->driver->event_seconds(device->opened, span->events[0], span->events[1],
                                      &span->seconds));
    span->start = last->start + later;
    drop_event(device, &span->events[1]);
    if (profile->timed++) drop_event(device, &last->events[0]);

    tilec_kernel_time *kernel = &profile->kernels.items[span->kernel];
    kernel->least_seconds =
        kernel->launches++ ? fmin(kernel->least_seconds, span->seconds) : span->seconds;
    kernel->most_seconds = fmax(kernel->most_seconds, span->seconds);
    kernel->seconds += span->seconds;
    return TILEC_OK;
}

struct addition {
    tilec_profile *profile;
    const char *name;
    struct span span;
};

static void add_span(struct job *job, void *data) {
    struct addition *addition = data;
    tilec_profile *profile = addition->profile;
    int *kernel = &addition->span.kernel;
    while (*kernel < profile->kernels.count &&
           strcmp(profile->kernels.items[*kernel].name, addition->name) != 0)
        ++*kernel;
    if (*kernel == profile->kernels.count)
        LIST_PUSH(&job->kept, profile->kernels,
                  (tilec_kernel_time){.name = arena_printf(&job->kept, "%s", addition->name)});
    LIST_PUSH(&job->kept, profile->spans, addition->span);
    addition->span = (struct span){0};
}

/* The profile may have been stopped while the kernel was being launched. */
static tilec_status keep_span(const tilec_device *device, struct addition *addition) {
    tilec_profile *profile = addition->profile = device->profile;
    if (!profile) return TILEC_OK;
    TRY(job_run(&profile->job, add_span, addition));
    return profile->spans.count - profile->timed > MOST_PENDING ? time_next_span(device, profile)
                                                                : TILEC_OK;
}

tilec_status profile_launch(tilec_stream *stream, const struct program *program, void *code,
                            const struct call *call) {
    tilec_device *device = stream->device;
    struct addition addition = {.name = program->plan->name, .span.stream = stream->number};
    tilec_status status = mark(stream, &addition.span.events[0]);
    if (status == TILEC_OK)
        status = device->driver->launch(device->opened, stream->opened, program, code, call);
    if (status == TILEC_OK) status = mark(stream, &addition.span.events[1]);
    if (status == TILEC_OK) {
        lock_take(&device->profile_lock);
        status = keep_span(device, &addition);
        lock_give(&device->profile_lock);
    }
    drop_event(device, &addition.span.events[0]);
    drop_event(device, &addition.span.events[1]);
    return status;
}

tilec_status tilec_profile_start(tilec_device *device) {
    NEED(device);
    tilec_profile *profile = calloc(1, sizeof *profile), *none = NULL;
    if (!profile) return out_of_memory();
    profile->driver = device->driver->name;
    if (atomic_compare_exchange_strong(&device->profile, &none, profile)) return TILEC_OK;
    free(profile);
    return error_set(TILEC_INVALID_ARGUMENT, "%s is being profiled already", device->name);
}

static void drop_events(const tilec_device *device, tilec_profile *profile) {
    for (int i = 0; i < profile->spans.count; i++)
        for (int side = 0; side < 2; side++)
            drop_event(device, &profile->spans.items[i].events[side]);
}

void profile_abandon(tilec_device *device) {
    if (device->profile) drop_events(device, device->profile);
    tilec_profile_release(device->profile);
}

tilec_status tilec_profile_stop(tilec_device *device, tilec_profile **profile) {
    NEED(profile);
    *profile = NULL;
    NEED(device);
    lock_take(&device->profile_lock);
    tilec_profile *taken = atomic_exchange(&device->profile, NULL);
    lock_give(&device->profile_lock);
    if (!taken) return error_set(TILEC_INVALID_ARGUMENT, "%s is not being profiled", device->name);

    tilec_status status = TILEC_OK;
    while (status == TILEC_OK && taken->timed < taken->spans.count)
        status = time_next_span(device, taken);
    drop_events(device, taken);
    if (status == TILEC_OK)
        *profile = taken;
    else
        tilec_profile_release(taken);
    return status;
}

void tilec_profile_release(tilec_profile *profile) {
    if (!profile) return;
    job_free(&profile->job);
    free(profile);
}

/* ---- Reading ---- */

size_t tilec_profile_count(const tilec_profile *profile) {
    return profile ? (size_t)profile->kernels.count : 0;
}

tilec_status tilec_profile_kernel(const tilec_profile *profile, size_t index,
                                  tilec_kernel_time *time) {
    NEED(profile);
    NEED(time);
    if (index >= (size_t)profile->kernels.count)
        return error_set(TILEC_INVALID_ARGUMENT,
                         "the profile has %d kernels, so none has the index %zu",
                         profile->kernels.count, index);
    return WRITE_SIZED(tilec_kernel_time, &profile->kernels.items[index], time);
}

/* With so many digits after the point, whatever the locale. The value is not negative. */
static void write_fixed(struct text *text, int width, int digits, double value) {
    int64_t unit = llround(pow(10, digits)), scaled = llround(fmax(value, 0) * (double)unit);
    text_printf(text, "%*" PRId64 ".%0*" PRId64, max_int(width - digits - 1, 0), scaled / unit,
                digits, scaled % unit);
}

static int longest_first(const void *left, const void *right) {
    const tilec_kernel_time *a = left, *b = right;
    return (a->seconds < b->seconds) - (a->seconds > b->seconds);
}

static void write_table(const tilec_profile *profile, struct text *text) {
    int count = profile->kernels.count, width = (int)strlen("kernel");
    tilec_kernel_time *rows = NEW_ARRAY(text->arena, tilec_kernel_time, count + 1);
    double total = 0;
    for (int i = 0; i < count; i++) {
        rows[i] = profile->kernels.items[i];
        width = max_int(width, (int)strlen(rows[i].name));
        total += rows[i].seconds;
    }
    qsort(rows, (size_t)count, sizeof *rows, longest_first);

    text_printf(text, "%-*s%10s%13s%8s%13s%13s%13s\n", width, "kernel", "launches", "total ms",
                "share", "mean us", "least us", "most us");
    for (const tilec_kernel_time *row = rows; row < rows + count; row++) {
        text_printf(text, "%-*s%10" PRIu64, width, row->name, row->launches);
        write_fixed(text, 13, 3, 1e3 * row->seconds);
        write_fixed(text, 7, 1, total > 0 ? 100 * row->seconds / total : 0);
        text_puts(text, "%");
        write_fixed(text, 13, 1, 1e6 * row->seconds / (double)row->launches);
        write_fixed(text, 13, 1, 1e6 * row->least_seconds);
        write_fixed(text, 13, 1, 1e6 * row->most_seconds);
        text_puts(text, "\n");
    }
}

/* Names are identifiers, so they need no escapes. Perfetto wants a track's spans to nest or be
 * apart, so one that rounding would start before the end of the last is held back. */
static void write_trace(const tilec_profile *profile, struct text *text) {
    const struct span *spans = profile->spans.items;
    double origin = 0;
    int streams = 0;
    for (int i = 0; i < profile->spans.count; i++) {
        origin = fmin(origin, spans[i].start);
        streams = max_int(streams, spans[i].stream + 1);
    }
    double *ends = NEW_ARRAY(text->arena, double, streams + 1); /* in whole nanoseconds, plus 1 */

    text_printf(text,
                "{\"displayTimeUnit\": \"ns\", \"traceEvents\": [\n{\"ph\": \"M\", \"pid\": 1, "
                "\"name\": \"process_name\", \"args\": {\"name\": \"tilec %s\"}}",
                profile->driver);
    for (int i = 0; i < profile->spans.count; i++) {
        const struct span *span = &spans[i];
        double *end = &ends[span->stream], length = round(1e9 * fmax(span->seconds, 0));
        if (*end == 0)
            text_printf(text,
                        ",\n{\"ph\": \"M\", \"pid\": 1, \"tid\": %d, \"name\": \"thread_name\", "
                        "\"args\": {\"name\": \"stream %d\"}}",
                        span->stream, span->stream);
        double start = fmax(round(1e9 * (span->start - origin)), *end);
        *end = start + length + 1;
        text_printf(text, ",\n{\"ph\": \"X\", \"pid\": 1, \"tid\": %d, \"name\": \"%s\", \"ts\": ",
                    span->stream, profile->kernels.items[span->kernel].name);
        write_fixed(text, 0, 3, 1e-3 * start);
        text_puts(text, ", \"dur\": ");
        write_fixed(text, 0, 3, 1e-3 * length);
        text_puts(text, "}");
    }
    text_puts(text, "\n]}\n");
}

struct writing {
    const tilec_profile *profile;
    tilec_profile_format format;
    struct text text;
};

static void write_text(struct job *job, void *data) {
    struct writing *writing = data;
    writing->text.arena = &job->scratch;
    if (writing->format == TILEC_PROFILE_TABLE)
        write_table(writing->profile, &writing->text);
    else
        write_trace(writing->profile, &writing->text);
}

tilec_status tilec_profile_text(const tilec_profile *profile, tilec_profile_format format,
                                char **text) {
    NEED(text);
    *text = NULL;
    NEED(profile);
    if (format != TILEC_PROFILE_TABLE && format != TILEC_PROFILE_TRACE)
        return error_set(TILEC_INVALID_ARGUMENT, "a profile has no format %d", (int)format);
    struct job job = {0};
    struct writing writing = {profile, format, {0}};
    tilec_status status = job_run(&job, write_text, &writing);
    if (status == TILEC_OK && !(*text = strdup(writing.text.data))) status = out_of_memory();
    job_free(&job);
    return status;
}
