#include "base/text.h"

#include <stdio.h>
#include <string.h>

static void reserve(struct text *text, size_t more) {
    if (text->length + more < text->capacity) return;
    text->capacity = 2 * (text->length + more) + 64;
    char *larger = arena_alloc(text->arena, text->capacity, 1);
    if (text->length) memcpy(larger, text->data, text->length);
    text->data = larger;
}

void text_append(struct text *text, const char *bytes, size_t length) {
    reserve(text, length);
    if (length) memcpy(text->data + text->length, bytes, length);
    text->length += length;
    text->data[text->length] = '\0';
}

void text_puts(struct text *text, const char *string) { text_append(text, string, strlen(string)); }

void text_vprintf(struct text *text, const char *format, va_list args) {
    for (size_t length = 0;;) {
        reserve(text, length);
        size_t room = text->capacity - text->length;
        va_list copy;
        va_copy(copy, args);
        length = (size_t)vsnprintf(text->data + text->length, room, format, copy);
        va_end(copy);
        if (length < room) {
            text->length += length;
            return;
        }
    }
}

void text_printf(struct text *text, const char *format, ...) {
    va_list args;
    va_start(args, format);
    text_vprintf(text, format, args);
    va_end(args);
}
