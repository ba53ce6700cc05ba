/* Source text, and places in it. */
#pragma once

#include "base/error.h"

struct source {
    const char *path;
    const char *text; /* ends with a NUL */
    size_t length;
};

struct place {
    const struct source *source;
    uint32_t offset, line_start; /* in bytes */
    int line, column;            /* both count from 1, and a column counts characters */
};

static inline struct place place_first(const struct source *source) {
    return (struct place){source, .line = 1, .column = 1};
}

/* Takes time for the bytes between the two, so a reader goes on from its last place. */
struct place place_after(struct place earlier, size_t offset);

/* Like error_set, with "path:line:column: " in front, and below it the line with a caret. A NULL
 * place adds nothing. */
PRINTF_LIKE(3, 4)
tilec_status error_at(tilec_status status, const struct place *place, const char *format, ...);
PRINTF_LIKE(3, 0)
tilec_status error_vat(tilec_status status, const struct place *place, const char *format,
                       va_list args);
