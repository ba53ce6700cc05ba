/* What the build puts into the library. */
#pragma once

#include <ggml.h>

/* All of kernels/, as one module. No file can lie beside its path, so its imports are the library's
 * in any working folder. */
extern const char kernel_source[], kernel_tuning[];
#define KERNELS_PATH "/dev/null/ggml.tile"

/* The ggml whose headers were compiled: its version, and its enums. The last member has no name. */
struct member {
    int value;
    const char *name;
};
extern const char built_version[];
extern const struct member built_ops[], built_unary_ops[], built_glu_ops[], built_types[];
