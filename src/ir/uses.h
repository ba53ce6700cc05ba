/* Who uses each node. The table describes the IR as it was when the table was made. */
#pragma once

#include "ir/ir.h"

/* One entry for each operand that is the node, in program order. */
struct uses {
    LIST(struct node *) users;
};

/* Indexed by a node's id. */
const struct uses *ir_find_uses(const struct kernel *kernel);
