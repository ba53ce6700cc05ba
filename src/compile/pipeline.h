/* The passes, in order, from the front end's IR to a target's code. */
#pragma once

#include "ir/ir.h"

/* Fails with the names of the target's passes, unless it has this one. */
tilec_status check_pass_name(const struct target *target, const char *name);

/* Those after which the kernel's cost can be read from its tiles. */
void run_early_passes(struct kernel *kernel);

/* All of them, and the emitter. `whole` is for a GPU that keeps tiles whole. If a pass is `shown`,
 * its IR is given as the code, but the rest must run too, to tell whether the tiles fit. */
void run_passes(struct kernel *kernel, bool whole, const char *shown, struct text *code);
