/* How thread IR touches shared memory. */
#pragma once

#include "ir/ir.h"

/* Writes the arrays that a node reads or writes, and returns how many. */
static inline int arrays_touched(const struct node *node, int arrays[2]) {
    int count = 0;
    if (op_is(node->op, IN_ARRAY)) arrays[count++] = node->at.array;
    if (node->op != OP_WGMMA) return count;
    if (node->at.product->a.array >= 0) arrays[count++] = node->at.product->a.array;
    arrays[count++] = node->at.product->b.array;
    return count;
}

static inline bool arrays_overlap(const struct array *x, const struct array *y) {
    return x->offset < y->offset + y->bytes && y->offset < x->offset + x->bytes;
}
