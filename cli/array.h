/* Dense tensors in the command's own memory. */
#pragma once

#include <stdbool.h>
#include <tilec.h>

struct array {
    tilec_tensor view; /* its buffer is NULL until the array is copied to a device */
    bool column_major;
    size_t count;
    void *data; /* NULL while only the type and shape are known; the owner frees it */
};

/* Sets the strides and the count from the extents. Fails, naming `origin`, if they overflow. */
void array_lay_out(struct array *array, const char *origin);

size_t array_bytes(const struct array *array);
void array_fill_zeros(struct array *array);

/* Fills an f32 array with normal values that depend on the seed and on nothing else. */
void array_fill_random(struct array *array, const char *seed);

/* Changes the type, and the data if there is any. */
void array_convert(struct array *array, tilec_type type);

/* Writes the name, type, shape and values to standard output, eliding the middle of large arrays.
 */
void array_print(const struct array *array, const char *name);

enum { NUMBER_CAPACITY = 32 };

/* Uses just enough digits to give the value back, and returns the length. Narrow floats count as
 * f32, as they do in files. */
int format_real(char *text, double value, bool is_double);

static inline bool is_float_type(tilec_type type) {
    return type == TILEC_F8E4M3 || type == TILEC_F8E5M2 || type == TILEC_F16 ||
           type == TILEC_BF16 || type == TILEC_F32 || type == TILEC_F64;
}
