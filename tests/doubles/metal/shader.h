/* The half of the Metal stand-in that compiles MSL text with clang and runs it on the host. It is
 * the files tests/doubles/metal/shader*.c, which need -ldl, -lm, -pthread and SHADER_INCLUDE
 * defined as the path of tests/doubles/metal/include, and SHADER_CACHE as that of a folder for
 * compiled text.
 *
 * Any call may come from any thread. A call that fails sets *error to a text for free().
 *
 *   $TILEC_METAL_ORDER   the order in which threads and threadgroups run: "forward" (the default),
 *                        "reverse", or "random:SEED". It is read at each dispatch.
 *   $TILEC_METAL_LANES   "transposed" gives simdgroup_matrix another map of lanes than Apple's, for
 *                        testing a driver's probe. It is read at each dispatch. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#pragma GCC visibility push(default)

enum {
    SHADER_SLOTS = 31,
    SHADER_SIMD_WIDTH = 32,
    SHADER_MAX_THREADS = 1024,
    SHADER_MAX_THREADGROUP_BYTES = 32768,
};

struct shader_options {
    uint32_t language_version; /* an MTLLanguageVersion */
    bool fast_math;            /* only defines __FAST_MATH__: the arithmetic stays exact */
};

/* Lives as long as its library. */
struct shader_function {
    const char *name;
    int max_threads;       /* from its attribute, or else SHADER_MAX_THREADS */
    int threadgroup_bytes; /* that it declares; a pipeline must refuse too many */
    uint32_t slots;        /* a bit for each buffer that it takes */
};

struct shader_library;

struct shader_library *shader_compile(const char *text, struct shader_options options,
                                      char **error);
void shader_release(struct shader_library *library);

/* NULL if there is no such kernel. */
const struct shader_function *shader_find(const struct shader_library *library, const char *name);

struct shader_dispatch {
    /* The whole of each buffer, or the copy that setBytes made, and where in it the slot starts. */
    struct shader_binding {
        void *memory; /* NULL for a slot with nothing in it */
        size_t bytes, offset;
    } slots[SHADER_SLOTS];
    size_t threadgroup_lengths[SHADER_SLOTS]; /* for [[threadgroup(n)]] arguments */
    size_t groups[3], threads[3];             /* threadgroups, and the threads in each */
};

/* Runs to the end, or to the first fault: an empty slot, an access outside the buffers or not
 * aligned, undefined arithmetic, a race between a threadgroup's threads, or a barrier or SIMD-group
 * function that only some of its threads reach. */
bool shader_run(const struct shader_function *function, const struct shader_dispatch *dispatch,
                char **error);

#pragma GCC visibility pop
