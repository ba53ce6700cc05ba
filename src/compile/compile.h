/* From a kernel and its arguments to code for a target. */
#pragma once

#include "lang/lang.h"

struct request {
    const struct signature *signature;
    const struct binding *binding; /* with its facts set */
    const struct target *target;   /* which must outlive the result */
    tilec_compile_options options;
    const char *ir_after; /* give the IR after this pass as the code */
    struct hints hints;
    const struct table *table; /* of tuned choices, for what is left open; or NULL */
    struct offer *offers;      /* as in struct tuning */

    /* Make one variant serve as many calls as it can, at some cost in speed: it assumes nothing of
     * strides or aliases, and its tiles do not follow the extents where they need not. */
    bool general;
    bool for_all_sizes; /* the planner takes every extent to be large, as for a bundle */
    bool advised;       /* a row of the table has been applied */
    bool explains;      /* give the report of tilec_explain as the code */

    /* For the runtime: see kernel_visit_launches. */
    tilec_status (*visit)(struct request request, void *visitor);
    void *visitor;
    tilec_kernel *kernel;       /* that the signature is of */
    const tilec_stream *stream; /* of a launch that is rehearsed, or NULL for a sample */
};

struct binary {
    const void *bytes;
    size_t size;
};

/* Starts as {0}, must not move, and is freed with job_free(&program->job), also after a failure.
 * Whoever needs no IR may free job.scratch early. */
struct program {
    struct job job;
    const struct plan *plan;
    const struct kernel *kernel; /* after the last pass */
    const char *code;            /* ends with a NUL; NULL for a target with no code format */
    size_t code_bytes;

    /* For a driver's `load`, which may use the first and sets the second. */
    struct binary binary; /* machine code that was made from this code earlier, or nothing */
    bool reused;          /* the driver's own compiler did not have to run */
};

/* Takes the best choices of `tune` that fit the target (see planner.h). With $TILEC_VERIFY set, the
 * IR is verified after every pass. */
tilec_status compile(const struct request *request, struct program *program);

/* Hands a compiled program's warnings to the callback of these options. */
void program_warn(const struct program *program, const tilec_compile_options *options);
