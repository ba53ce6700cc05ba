#include "base/source.h"

#include <stdbool.h>

enum { SHOWN_BYTES = 120 }; /* of a long line, on each side of the caret */

static bool starts_character(char byte) { return ((unsigned char)byte & 0xc0) != 0x80; }
static bool ends_line(char byte) { return byte == '\n' || byte == '\r' || byte == '\0'; }

struct place place_after(struct place earlier, size_t offset) {
    struct place place = earlier;
    while (place.offset < offset) {
        const char *at = place.source->text + place.offset++;
        place.column += starts_character(*at);
        if (*at == '\n' || (*at == '\r' && at[1] != '\n'))
            place = (struct place){place.source, place.offset, place.offset, place.line + 1, 1};
    }
    return place;
}

tilec_status error_vat(tilec_status status, const struct place *place, const char *format,
                       va_list args) {
    error_vset(status, format, args);
    if (!place) return status;

    const char *caret = place->source->text + place->offset;
    const char *start = place->source->text + place->line_start, *end = caret;
    if (caret - start > SHOWN_BYTES) start = caret - SHOWN_BYTES;
    while (start < caret && !starts_character(*start)) start++;
    while (!ends_line(*end) && (end - caret < SHOWN_BYTES || !starts_character(*end))) end++;

    char indent[SHOWN_BYTES + 1];
    int width = 0;
    for (const char *at = start; at < caret; at++)
        if (starts_character(*at)) indent[width++] = *at == '\t' ? '\t' : ' ';
    return error_set(status, "%s:%d:%d: %s\n%.*s\n%.*s^", place->source->path, place->line,
                     place->column, tilec_error(), (int)(end - start), start, width, indent);
}

tilec_status error_at(tilec_status status, const struct place *place, const char *format, ...) {
    va_list args;
    va_start(args, format);
    error_vat(status, place, format, args);
    va_end(args);
    return status;
}
