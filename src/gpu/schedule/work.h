/* Estimates of how long a GPU's core takes over tile IR whose products have their units. */
#pragma once

#include "ir/ir.h"

struct work {
    double matrix, lanes; /* cycles of the tensor cores, and of all other arithmetic */
    double bytes;         /* that are loaded */
    double fresh;         /* of those, what no other program is likely to load */
};

/* Adds what one node asks for, but not the blocks in it. */
void work_add(const struct kernel *kernel, const struct node *node, struct work *work);

/* Cycles, if loads run ahead and memory is not the limit. */
double work_cycles(const struct target *target, const struct work *work);
