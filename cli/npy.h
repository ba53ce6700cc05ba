/* NumPy's .npy files. A file that cannot be read is a failure that names it and the cause. */
#pragma once

#include "array.h"

/* Reads format versions 1 to 3 in either byte order. Fortran order gives a column-major array. */
struct array npy_read(const char *path, bool with_data);

/* For a caller who maps the file: view.offset is where the elements start, and `data` is NULL.
 * Those that cannot be used where they lie are read, as by npy_read. `formats` lists all that the
 * caller reads, for the message about a file of another. */
struct array npy_locate(const char *path, const char *formats);

/* Writes a draft (see files.h) in version 1. An array of a type that NumPy lacks is first converted
 * to f32. */
void npy_write(const char *path, struct array *array);
