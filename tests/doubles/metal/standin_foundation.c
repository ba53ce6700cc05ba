/* Strings, arrays and errors. */
#include "standin.h"

#include <string.h>

#pragma GCC diagnostic ignored "-Wunused-parameter" /* every method gets its selector */

/* ---- NSString ---- */

struct string *new_string(const char *text) {
    size_t bytes = strlen(text) + 1;
    struct string *string = create(&string_class, sizeof *string + bytes);
    memcpy(string->text, text, bytes);
    return string;
}

static id string_with_text(id class, SEL selector, const char *text) {
    if (!text) refuse("a string is made from NULL");
    return must_fail(selector) ? NULL : autorelease(new_string(text));
}

static const char *string_text(struct string *self, SEL selector) { return self->text; }

static void destroy_string(void *self) {
    char *text = ((struct string *)self)->text;
    memset(text, '?', strlen(text));
}

const struct class string_metaclass = {
    "NSString",
    .methods =
        (const struct method[]){METHOD("stringWithUTF8String:", "@*", string_with_text), {0}},
};

const struct class string_class = {
    "NSString",
    (const struct method[]){METHOD("UTF8String", "*", string_text), {0}},
    destroy_string,
};

/* ---- NSArray ---- */

struct array {
    struct objc_object object;
    size_t count;
    id items[];
};

id new_array(const id *items, size_t count) {
    struct array *array = create(&array_class, sizeof *array + count * sizeof *items);
    array->count = count;
    memcpy(array->items, items, count * sizeof *items);
    return &array->object;
}

static unsigned long array_count(struct array *self, SEL selector) { return self->count; }

static id array_item(struct array *self, SEL selector, unsigned long index) {
    if (index >= self->count) refuse("an array of %zu has no index %lu", self->count, index);
    return self->items[index];
}

static void destroy_array(void *self) {
    struct array *array = self;
    for (size_t i = 0; i < array->count; i++) release(array->items[i]);
}

const struct class array_class = {
    "NSArray",
    (const struct method[]){
        METHOD("count", "Q", array_count),
        METHOD("objectAtIndex:", "@Q", array_item),
        {0},
    },
    destroy_array,
};

/* ---- NSError ---- */

struct error {
    struct objc_object object;
    long code;
    struct string *text;
};

id new_error(long code, const char *text) {
    struct error *error = create(&error_class, sizeof *error);
    error->code = code;
    error->text = new_string(text);
    return &error->object;
}

static long error_code(struct error *self, SEL selector) { return self->code; }
static id error_text(struct error *self, SEL selector) { return autorelease(retain(self->text)); }
static void destroy_error(void *self) { release(((struct error *)self)->text); }

const struct class error_class = {
    "NSError",
    (const struct method[]){
        METHOD("code", "q", error_code),
        METHOD("localizedDescription", "@", error_text),
        {0},
    },
    destroy_error,
};
