/* The VALUE of NAME=VALUE. Text that is no value is wrong usage. The command never calls
 * setlocale, so numbers are read and written in the C locale whatever the user's is. */
#pragma once

#include "array.h"

/* The length of the name at the start of the text; 0 if there is none. */
size_t name_length(const char *text);

/* Reads a number, a bool or a type. `expected` is the parameter's type, where that is known.
 * Returns false if the text is none of these. */
bool parse_scalar(const char *name, const char *text, tilec_type expected, tilec_arg *arg);

/* Reads FILE.npy[:TYPE], which it claims as an input, or random:EXTENTS[:TYPE]. */
struct array parse_tensor(const char *name, const char *text, bool with_data);
