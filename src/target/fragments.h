/* Which thread holds which element of a cooperative matrix, on the GPUs whose drivers are open. A
 * real device is probed instead. These maps serve the simulator, and compilers without a GPU. */
#pragma once

#include "target/target.h"

enum fragment_maps { UNKNOWN_MAPS, RDNA3_MAPS, RDNA4_MAPS, INTEL_MAPS };

/* Gives an opaque unit those maps. False if such a GPU has no unit of its shape. */
bool unit_take_maps(struct matrix_unit *unit, int subgroup, enum fragment_maps maps);

/* A thread of AMD's or Intel's holds a column of the sums, so it has a part in many rows, and keeps
 * the softmax's state for each. Seen transposed, the same instruction gives each thread a row, in
 * the place where the next product's left operand has it. This takes that view of such a unit. */
void unit_prefer_rows(struct matrix_unit *unit);
