#include "report.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

static void complain(const char *format, va_list args) {
    fflush(stdout);
    fputs("tilec: ", stderr);
    vfprintf(stderr, format, args);
    fputc('\n', stderr);
}

/* Failures leave through _Exit: what the command still holds is no leak, and a driver that has
 * just failed may not survive its own exit handlers. */
void fail(const char *format, ...) {
    va_list args;
    va_start(args, format);
    complain(format, args);
    va_end(args);
    _Exit(EXIT_FAILURE);
}

void fail_usage(const char *format, ...) {
    va_list args;
    va_start(args, format);
    complain(format, args);
    va_end(args);
    fputs("Run 'tilec --help' for the commands and their options.\n", stderr);
    _Exit(EXIT_USAGE);
}

void report(tilec_status status) {
    /* Editors look for a compile error's file:line:column at the start of the line. */
    fflush(stdout);
    fprintf(stderr, "%s%s\n", status == TILEC_COMPILE_ERROR ? "" : "tilec: ", tilec_error());
}

void report_warning(void *unused, const char *message) {
    static char *shown[256];
    (void)unused;
    size_t at = 0, last = sizeof shown / sizeof *shown - 1;
    for (; at < last && shown[at]; at++)
        if (strcmp(shown[at], message) == 0) return;
    if (at < last) shown[at] = allocate_text("%s", message);
    fflush(stdout);
    fprintf(stderr, "%s\n", message);
}

void must(tilec_status status) {
    if (status == TILEC_OK) return;
    report(status);
    _Exit(EXIT_FAILURE);
}

/* The cursor goes back to the start of the line, where any message that follows belongs. */
void show_progress(const char *line) {
    struct winsize size;
    if (!isatty(STDERR_FILENO)) return;
    int width =
        ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 1 ? size.ws_col - 1 : 79;
    fprintf(stderr, "%-*.*s\r", width, width, line);
}

void *allocate(size_t count, size_t size) {
    void *memory = calloc(count ? count : 1, size);
    if (!memory) fail("out of memory for %.0f bytes", (double)count * (double)size);
    return memory;
}

char *allocate_text(const char *format, ...) {
    va_list args, again;
    va_start(args, format);
    va_copy(again, args);
    int length = vsnprintf(NULL, 0, format, args);
    if (length < 0) fail("out of memory");
    char *text = allocate((size_t)length + 1, 1);
    vsnprintf(text, (size_t)length + 1, format, again);
    va_end(again);
    va_end(args);
    return text;
}

struct duration duration_text(double seconds) {
    struct duration out;
    if (seconds >= 1)
        snprintf(out.text, sizeof out.text, "%.3f s", seconds);
    else if (seconds >= 1e-3)
        snprintf(out.text, sizeof out.text, "%.3f ms", seconds * 1e3);
    else
        snprintf(out.text, sizeof out.text, "%.1f us", seconds * 1e6);
    return out;
}

void print_json_string(const char *text) {
    putchar('"');
    for (const unsigned char *c = (const unsigned char *)text; *c; c++) {
        if (*c == '"' || *c == '\\')
            printf("\\%c", *c);
        else if (*c < ' ')
            printf("\\u%04x", *c);
        else
            putchar(*c);
    }
    putchar('"');
}
