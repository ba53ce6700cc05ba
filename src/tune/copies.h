/* A call's arguments, with copies in place of the tensors that it writes, and the results that each
 * candidate must give. Tensors that overlap stay so in the copy, and all keep their alignment. */
#pragma once

#include "runtime/runtime.h"

/* A stretch of device memory with a written tensor in it. */
struct region {
    tilec_buffer *buffer;
    uint64_t bytes;
    char *before, *expected, *found; /* on the host */
};

/* Starts as {0}, must not move, and is freed also after a failure. */
struct copies {
    const struct signature *signature;
    tilec_arg *args;
    size_t count;
    bool reread; /* the call reads memory that it writes */
    int region_count;
    struct region regions[MAX_ARGUMENTS];
    struct copy {
        tilec_tensor view;
        struct region *region; /* NULL for the caller's own */
    } tensors[MAX_ARGUMENTS];
};

/* Checks the arguments, and reads the tensors after the stream's earlier work. */
tilec_status copies_make(struct copies *copies, tilec_stream *stream, tilec_kernel *kernel,
                         const tilec_arg *args, size_t count);
void copies_free(struct copies *copies);

/* Gives the copies the caller's contents again, but NaN or -1 where they are only written. */
tilec_status copies_restore(const struct copies *copies, tilec_stream *stream);

/* The first keeps what the copies hold now. The second fails with TILEC_ASSERTION_FAILED if they
 * differ from that. The tolerance is as in tilec_tune_options. */
tilec_status copies_expect(const struct copies *copies, tilec_stream *stream);
tilec_status copies_check(const struct copies *copies, tilec_stream *stream, double tolerance);
