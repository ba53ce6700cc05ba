/* What the passes `addresses` and `hoist` agree on. */
#pragma once

#include "ir/ir.h"

/* A loop of fixed length is a product's, or the like, and counts as a part of the one around it. */
static inline bool runs_for_long(const struct node *node) {
    return node->op == OP_WHILE ||
           (node->op == OP_FOR && (node->args[0]->op != OP_CONST || node->args[1]->op != OP_CONST));
}

/* Its operand 0 is an offset. */
static inline bool is_plain_access(const struct node *node) {
    return node->op == OP_GLOBAL_LOAD || node->op == OP_GLOBAL_STORE ||
           node->op == OP_SHARED_LOAD || node->op == OP_SHARED_STORE ||
           node->op == OP_FRAGMENT_LOAD || node->op == OP_FRAGMENT_STORE;
}
