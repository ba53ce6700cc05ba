/* The header of a safetensors file: its length as a u64, and then JSON that describes each tensor.
 */
#pragma once

#include "array.h"

/* The view of the tensor with that name, or without a name of the file's only tensor. Its offset
 * counts from the file's start. Fails with the path and the cause. */
tilec_tensor safetensors_locate(const char *path, const char *memory, size_t bytes,
                                const char *name);
