/* Which thread holds which element of a cooperative matrix, on the GPUs whose drivers are open. A
 * real device is probed instead. These maps serve the simulator, and compilers without a GPU. */
#pragma once

#include "target/target.h"

enum fragment_maps { UNKNOWN_MAPS, RDNA3_MAPS, RDNA4_MAPS, INTEL_MAPS };

/* Gives an opaque unit those maps. False if such a GPU has no unit of its shape. */
bool unit_take_maps(struct matrix_unit *unit, int subgroup, enum fragment_maps maps);
