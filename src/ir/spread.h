/* Spreads a small number through the IR, along data and along control, until nothing rises. */
#pragma once

#include "ir/ir.h"

/* Gives a node's level from the highest among its operands. It must not fall when theirs rises. */
typedef int level_rule(const struct kernel *kernel, const struct node *node, const uint8_t *levels,
                       int inherited);

/* Indexed by a node's id. A loop or a branch has the level of what steers it, and passes that on to
 * its counter, its carried values and its results. */
const uint8_t *ir_spread(const struct kernel *kernel, level_rule *rule);

/* The highest level of the loops and branches around the node. */
int ir_control_level(const uint8_t *levels, const struct node *node);
