/* A CPU's part of the model of time. */
#pragma once

#include "ir/ir.h"

/* For one pass through the block's own nodes, without the blocks in them. */
struct pass_cycles cpu_block_cycles(struct kernel *kernel, const struct block *block);

/* Adds what each program and the launch cost besides. */
void cpu_finish_estimate(struct estimate *estimate);
