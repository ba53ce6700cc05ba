/* Ranks the combinations of a kernel's `tune` choices by their estimated time. */
#pragma once

#include "compile/compile.h"

/* A search gives up after so many combinations, or so much work. That is counted in nodes, of which
 * an expression is worth several, so that it ends alike on every machine. */
enum { MAX_ATTEMPTS = 256, MAX_WORK = 1 << 22, WORK_OF_EXPRESSION = 16 };

/* Starts as {0}, and is freed with job_free(&ranking->job). */
struct ranking {
    struct job job;
    LIST(struct candidate {
        struct tuning tuning;
        struct estimate estimate;
        double cycles;
        const char *choices; /* as text, if the request explains */
    })
    candidates; /* the quickest first */
    bool follows_extents;
};

/* The front end's IR for these choices, with the request's options. */
struct kernel *generate_with(struct job *job, const struct request *request, struct tuning *tuning);

/* Counts through the combinations, the last choice fastest. Returns false after the last. */
bool next_choices(struct tuning *tuning, bool only_ranked);

/* It varies each named `tune` that lists plain numbers, or says how many are `ranked`. Any other
 * has its author's own rule, and keeps its first choice. Combinations that do not compile are left
 * out. */
tilec_status rank_choices(const struct request *request, struct ranking *ranking);
