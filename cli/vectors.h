/* Files of vectors, mapped into memory: .fvecs and its kin, .fbin and its kin, FILE.safetensors or
 * FILE.safetensors:NAME, and under any other name .npy. A file that cannot be read is a failure
 * that names it and the cause. */
#pragma once

#include "array.h"

struct vectors {
    char *path;        /* of the file itself */
    tilec_tensor view; /* [count, dimension] in `memory`, with no buffer */
    char *memory;
    size_t bytes;
    bool mapped;     /* and else it had to be read: a pipe, another byte order, or no alignment */
    bool prefixed;   /* each vector comes after its dimension, as an i32 */
    int64_t checked; /* how many of those have been looked at */
};

/* With `may_be_one`, an array of one axis is a single vector. */
struct vectors vectors_open(const char *path, bool may_be_one);
void vectors_close(struct vectors *vectors);

/* Writes `count` vectors, dense and converted to the type. */
void vectors_copy(const struct vectors *vectors, int64_t first, int64_t count, tilec_type type,
                  void *to);

/* Says that the first `count` vectors have been used. They are checked now, while they are at hand,
 * and the memory that holds them goes back to the system. They may still be read again. */
void vectors_pass(struct vectors *vectors, int64_t count);
