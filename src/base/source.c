#include "base/source.h"

#include <stdbool.h>

enum { SHOWN_BYTES = 120 }; /* of a long line, on each side of the caret */

static bool starts_character(char byte) { return ((unsigned char)byte & 0xc0) != 0x80; }
static bool ends_line(char byte) { return byte == '\n' || byte == '\r' || byte == '\0'; }

static const char *line_start(const struct place *place) {
    const char *at = place->source->text + place->offset;
    while (at > place->source->text && !ends_line(at[-1])) at--;
    return at;
}

int place_line(const struct place *place) {
    const char *text = place->source->text;
    int line = 1;
    for (uint32_t i = 0; i < place->offset; i++)
        line += text[i] == '\n' || (text[i] == '\r' && text[i + 1] != '\n');
    return line;
}

int place_column(const struct place *place) {
    const char *end = place->source->text + place->offset;
    int column = 1;
    for (const char *at = line_start(place); at < end; at++) column += starts_character(*at);
    return column;
}

tilec_status error_vat(tilec_status status, const struct place *place, const char *format,
                       va_list args) {
    error_vset(status, format, args);
    if (!place) return status;

    const char *caret = place->source->text + place->offset;
    const char *start = line_start(place), *end = caret;
    if (caret - start > SHOWN_BYTES) start = caret - SHOWN_BYTES;
    while (start < caret && !starts_character(*start)) start++;
    while (!ends_line(*end) && (end - caret < SHOWN_BYTES || !starts_character(*end))) end++;

    char indent[SHOWN_BYTES + 1];
    int width = 0;
    for (const char *at = start; at < caret; at++)
        if (starts_character(*at)) indent[width++] = *at == '\t' ? '\t' : ' ';
    return error_set(status, "%s:%d:%d: %s\n%.*s\n%.*s^", place->source->path, place_line(place),
                     place_column(place), tilec_error(), (int)(end - start), start, width, indent);
}

tilec_status error_at(tilec_status status, const struct place *place, const char *format, ...) {
    va_list args;
    va_start(args, format);
    error_vat(status, place, format, args);
    va_end(args);
    return status;
}
