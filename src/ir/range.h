/* The values that an integer can take, from how it is made. */
#pragma once

#include "ir/ir.h"

struct range {
    int64_t low, high; /* both included */
};

/* Of an integer of up to 32 bits, or of all the elements of a tile of them. */
struct range ir_range(struct node *node);
