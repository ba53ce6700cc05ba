#pragma once

#include "ir/build.h"

/* A simpler value that equals the node about to be made, or NULL. It may reorder the operands. */
struct node *ir_fold(struct builder *b, struct node *wanted);
