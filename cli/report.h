/* How the command speaks and stops. Most failures end the process where they are found. */
#pragma once

#include <stddef.h>
#include <tilec.h>

#define PRINTF_LIKE __attribute__((format(printf, 1, 2)))

enum { EXIT_USAGE = 2 };

/* Both write "tilec: " and the message to standard error, and exit with 1 or EXIT_USAGE. */
PRINTF_LIKE _Noreturn void fail(const char *format, ...);
PRINTF_LIKE _Noreturn void fail_usage(const char *format, ...);

/* Writes the message of the library call that has just returned this status. */
void report(tilec_status status);

/* A `warn` callback. Several variants may have one warning, which is shown once. */
void report_warning(void *unused, const char *message);

/* Reports and exits unless the status is TILEC_OK. */
void must(tilec_status status);

/* Shows a line of progress if standard error is a terminal, in place of the last. "" wipes it. */
void show_progress(const char *line);

/* Zeroed memory for the caller to free. Never NULL. */
void *allocate(size_t count, size_t size);
PRINTF_LIKE char *allocate_text(const char *format, ...);

/* "1.250 ms" */
struct duration {
    char text[32];
};
struct duration duration_text(double seconds);

void print_json_string(const char *text);
