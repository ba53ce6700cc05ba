/* Prints an array as nested, aligned lists. One walk measures the columns and a second writes. */
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "array.h"
#include "report.h"

enum {
    MOST_IN_FULL = 1000, /* elements of an array that is printed whole */
    EDGE = 3,            /* indices shown at each end of an elided axis */
    LINE_WIDTH = 100,
};

struct printer {
    const struct array *array;
    bool measuring;
    int width; /* of the widest element */
};

int format_real(char *text, double value, bool is_double) {
    if (isnan(value)) return snprintf(text, NUMBER_CAPACITY, "nan");
    for (int digits = is_double ? 15 : 6;; digits++) {
        int length = snprintf(text, NUMBER_CAPACITY, "%.*g", digits, value);
        if (digits >= 17 || (is_double ? strtod(text, NULL) : strtof(text, NULL)) == value)
            return length;
    }
}

static int format_element(char *text, const struct array *array, int64_t at) {
    tilec_type type = array->view.type;
    const char *element = (const char *)array->data + (size_t)at * tilec_type_size(type);
    if (type == TILEC_BOOL) return snprintf(text, NUMBER_CAPACITY, *element ? "true" : "false");
    if (is_float_type(type)) {
        double real;
        must(tilec_convert(TILEC_F64, &real, type, element, 1));
        return format_real(text, real, type == TILEC_F64);
    }
    int64_t integer;
    must(tilec_convert(TILEC_I64, &integer, type, element, 1));
    if (type == TILEC_U64) return snprintf(text, NUMBER_CAPACITY, "%" PRIu64, (uint64_t)integer);
    return snprintf(text, NUMBER_CAPACITY, "%" PRId64, integer);
}

static void put(const struct printer *p, const char *text, int width) {
    if (!p->measuring) printf("%*s", width, text);
}

/* Goes between two items of an axis, after `shown` of them. A row that is elided never wraps. */
static void separate(const struct printer *p, int axis, int shown) {
    int inner_axes = p->array->view.rank - 1 - axis;
    int per_line = (LINE_WIDTH - axis - 1) / (p->width + 2);
    if (inner_axes == 0 && (shown % per_line != 0 || p->array->count > MOST_IN_FULL)) {
        put(p, ", ", 0);
        return;
    }
    put(p, inner_axes > 1 ? ",\n\n" : ",\n", 0);
    put(p, "", axis + 1);
}

static void walk(struct printer *p, int axis, int64_t at) {
    const tilec_tensor *view = &p->array->view;
    if (axis == view->rank) {
        char text[NUMBER_CAPACITY];
        int length = format_element(text, p->array, at);
        if (length > p->width) p->width = length;
        put(p, text, p->width);
        return;
    }
    int64_t extent = view->extents[axis];
    bool elided = p->array->count > MOST_IN_FULL && extent - EDGE > EDGE;
    int shown = 0;
    put(p, "[", 0);
    for (int64_t i = 0; i < extent; i++, shown++) {
        if (shown) separate(p, axis, shown);
        if (elided && i == EDGE) {
            put(p, "...", 0);
            i = extent - EDGE - 1;
        } else {
            walk(p, axis + 1, at + i * view->strides[axis]);
        }
    }
    put(p, "]", 0);
}

void array_print(const struct array *array, const char *name) {
    printf("%s: %s[", name, tilec_type_name(array->view.type));
    for (int axis = 0; axis < array->view.rank; axis++)
        printf("%s%" PRId64, axis ? ", " : "", array->view.extents[axis]);
    puts("]");
    if (array->count == 0) {
        puts("[]");
        return;
    }
    struct printer printer = {.array = array, .measuring = true};
    walk(&printer, 0, 0);
    printer.measuring = false;
    walk(&printer, 0, 0);
    putchar('\n');
}
