/* The report of tilec_explain on one compiled kernel. */
#pragma once

#include "compile/planner.h"

/* "BM=128 BN=64" */
const char *offers_text(struct arena *arena, const struct signature *signature,
                        const struct offer offers[MAX_TUNES]);

/* The choices that were taken, what they were weighed against, and the tuning rows' part in it. */
void explain_choices(const struct request *request, const struct offer offers[MAX_TUNES],
                     const struct ranking *ranking, int rank, struct text *out);

/* The resources, the bounds on its time, and the passes' notes in the order of the source. */
void explain_kernel(const struct request *request, const struct tuning *tuning,
                    const struct kernel *kernel, struct text *out);
