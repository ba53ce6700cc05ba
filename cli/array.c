#include "array.h"

#include <math.h>
#include <stdlib.h>

#include "report.h"

void array_lay_out(struct array *array, const char *origin) {
    const int64_t most = PTRDIFF_MAX / sizeof(uint64_t); /* so that any conversion fits too */
    tilec_tensor *view = &array->view;
    int64_t stride = 1;
    bool empty = false;
    for (int i = 0; i < view->rank; i++) {
        int axis = array->column_major ? i : view->rank - 1 - i;
        int64_t extent = view->extents[axis];
        view->strides[axis] = stride;
        if (extent > most / stride) fail("%s: the shape is too large for any memory", origin);
        if (extent == 0)
            empty = true;
        else
            stride *= extent;
    }
    array->count = empty ? 0 : (size_t)stride;
}

size_t array_bytes(const struct array *array) {
    return array->count * tilec_type_size(array->view.type);
}

void array_fill_zeros(struct array *array) {
    free(array->data);
    array->data = allocate(array->count, tilec_type_size(array->view.type));
}

/* SplitMix64. */
static uint64_t next_random(uint64_t *state) {
    uint64_t bits = *state += 0x9e3779b97f4a7c15;
    bits = (bits ^ (bits >> 30)) * 0xbf58476d1ce4e5b9;
    bits = (bits ^ (bits >> 27)) * 0x94d049bb133111eb;
    return bits ^ (bits >> 31);
}

void array_fill_random(struct array *array, const char *seed) {
    uint64_t state = 0;
    for (const char *c = seed; *c; c++) state = next_random(&state) ^ (unsigned char)*c;

    array_fill_zeros(array);
    float *values = array->data;
    for (size_t i = 0; i < array->count; i += 2) { /* Box and Muller's method gives pairs */
        uint64_t bits = next_random(&state);
        double radius = sqrt(-2 * log(((double)(bits >> 32) + 0.5) * 0x1p-32));
        double angle = 2 * M_PI * (uint32_t)bits * 0x1p-32;
        values[i] = (float)(radius * cos(angle));
        if (i + 1 < array->count) values[i + 1] = (float)(radius * sin(angle));
    }
}

void array_convert(struct array *array, tilec_type type) {
    if (array->data && type != array->view.type) {
        void *converted = allocate(array->count, tilec_type_size(type));
        must(tilec_convert(type, converted, array->view.type, array->data, array->count));
        free(array->data);
        array->data = converted;
    }
    array->view.type = type;
}
