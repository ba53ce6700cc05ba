/* A stream's side of `print` and `assert` (see ir/log.h).
 *
 * Only a kernel's own plan can decode its log, and the kernel may be gone by the time the user
 * waits. So such a launch waits for its kernel at once, and the text is kept for tilec_stream_wait.
 */
#include "ir/log.h"
#include "runtime/runtime.h"

#include <stdlib.h>
#include <string.h>

struct line {
    struct line *next;
    char text[];
};

/* What kernels have said since the last wait. */
struct report {
    struct line *first, *last;
    tilec_status status;
    char *message; /* NULL if memory ran out */
};

struct log {
    tilec_buffer *buffer;
    struct report report;
    uint32_t words[LOG_WORDS];
};

static tilec_status make_log(tilec_stream *stream) {
    struct log *log = calloc(1, sizeof *log);
    if (!log) return out_of_memory();
    tilec_status status =
        tilec_buffer_create(stream->device, sizeof log->words, NULL, &log->buffer);
    if (status == TILEC_OK)
        stream->log = log;
    else
        free(log);
    return status;
}

tilec_status log_attach(tilec_stream *stream, struct call *call) {
    static const uint32_t header[LOG_HEADER];
    if (!stream->log) TRY(make_log(stream));
    tilec_buffer *buffer = stream->log->buffer;
    call->arguments[call->count] = (struct argument){
        .present = true,
        .view = {buffer, .type = TILEC_U32, .rank = 1, .extents = {LOG_WORDS}, .strides = {1}},
        .memory = buffer->memory.handle,
        .address = buffer->memory.address,
        .facts = {.unit_axis = 0, .aligned = true, .whole = true, .small = true},
    };
    const tilec_device *device = stream->device;
    return device->driver->write(device->opened, stream->opened, buffer->memory, 0, header,
                                 sizeof header);
}

static void keep_failure(struct report *report, tilec_status status) {
    if (report->status != TILEC_OK) return;
    report->status = status;
    report->message = strdup(tilec_error());
}

static void keep_line(void *data, const char *text) {
    struct report *report = data;
    size_t bytes = strlen(text) + 1;
    struct line *line = calloc(1, sizeof *line + bytes);
    if (!line) {
        keep_failure(report, out_of_memory());
        return;
    }
    memcpy(line->text, text, bytes);
    *(report->last ? &report->last->next : &report->first) = line;
    report->last = line;
}

static tilec_status read_words(tilec_stream *stream, size_t count) {
    const tilec_device *device = stream->device;
    struct log *log = stream->log;
    return device->driver->read(device->opened, stream->opened, log->buffer->memory, 0, log->words,
                                count * sizeof *log->words);
}

tilec_status log_collect(tilec_stream *stream, const struct plan *plan) {
    struct log *log = stream->log;
    TRY(read_words(stream, LOG_HEADER));
    if (log->words[LOG_PRINTS]) TRY(read_words(stream, LOG_WORDS));
    tilec_status status =
        log_decode(plan, log->words, stream->print ? keep_line : NULL, &log->report);
    if (status != TILEC_OK) keep_failure(&log->report, status);
    return TILEC_OK;
}

static void free_report(struct report report) {
    while (report.first) {
        struct line *next = report.first->next;
        free(report.first);
        report.first = next;
    }
    free(report.message);
}

/* The callback runs outside the lock, so that it may use the stream. */
tilec_status log_report(tilec_stream *stream) {
    struct report report = {0};
    lock_take(&stream->lock);
    if (stream->log) {
        report = stream->log->report;
        stream->log->report = (struct report){0};
    }
    lock_give(&stream->lock);

    for (const struct line *line = report.first; line; line = line->next)
        stream->print(stream->print_user, line->text);
    if (report.status != TILEC_OK)
        error_set(report.status, "%s", report.message ? report.message : "out of memory");
    free_report(report);
    return report.status;
}

void log_free(struct log *log) {
    if (!log) return;
    free_report(log->report);
    tilec_buffer_release(log->buffer);
    free(log);
}
