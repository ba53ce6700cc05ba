/* What the passes made of each `dot` and each access, and why, for tilec_explain. */
#pragma once

#include "ir/ir.h"

/* Goes on from the node as the subject of a sentence. It does nothing unless notes are wanted. */
PRINTF_LIKE(3, 4)
void ir_note(const struct kernel *kernel, const struct node *node, const char *format, ...);
