/* The two interpreters. Both work on tensors in host memory, run the call's part of the grid to its
 * end, and may be called from several threads at once. */
#pragma once

#include "ir/ir.h"

enum { SIM_MAX_SUBGROUPS = 64 }; /* in a group, for the search for races */

/* Runs tile IR. What it gives is what every other device is held to. */
tilec_status reference_run(const struct kernel *kernel, const struct call *call);

/* The same many times sooner, and only as exact as any device must be. It runs the programs whose
 * row-major numbers `next` gives, until that gives -1. */
tilec_status quick_run(const struct kernel *kernel, const struct call *call,
                       int32_t (*next)(void *queue), void *queue);

/* Thread IR, made ready for the simulator. It lies in the job's kept arena. */
struct sim_code;
const struct sim_code *sim_decode(struct job *job, const struct kernel *kernel);

/* Runs it as the kernel's target would. A race, a deadlock or anything else that the hardware
 * leaves undefined is a TILEC_DEVICE_ERROR that names its place in the source. */
tilec_status sim_run(const struct sim_code *code, const struct call *call);
