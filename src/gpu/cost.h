/* A GPU's part of the model of time, for a kernel whose work has been divided. */
#pragma once

#include "ir/ir.h"

/* For one pass through the block's own nodes, without the blocks in them. */
struct pass_cycles gpu_block_cycles(struct kernel *kernel, const struct block *block);

/* Adds how many programs share a core, and what each of them and the launch cost besides. */
void gpu_finish_estimate(struct kernel *kernel, struct estimate *estimate);
