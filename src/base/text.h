/* A string that grows in an arena. */
#pragma once

#include "base/job.h"

/* Starts as {.arena = ...}. After any write, `data` ends with a NUL. */
struct text {
    struct arena *arena;
    char *data;
    size_t length, capacity;
};

void text_append(struct text *text, const char *bytes, size_t length);
void text_puts(struct text *text, const char *string);

/* Not for floats, whose form would depend on the host's locale: see number_format. */
PRINTF_LIKE(2, 3) void text_printf(struct text *text, const char *format, ...);
PRINTF_LIKE(2, 0) void text_vprintf(struct text *text, const char *format, va_list args);
