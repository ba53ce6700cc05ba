/* The values that an integer can take, from how it is made. */
#pragma once

#include "ir/ir.h"

struct range {
    int64_t low, high; /* both included */
};

/* Of an integer of up to 32 bits, or of all the elements of a tile of them. */
struct range ir_range(struct node *node);

/* The bits that may be set in one, once it is widened to 32. */
uint32_t ir_possible_bits(struct node *node);
