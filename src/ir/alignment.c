/* The alignment of integers, from how they are made: `i` of `by 64` is a multiple of 64. */
#include "ir/ir.h"

enum { MAX_DEPTH = 10, ALL_ZERO = 64 };

static int zeros_of(const struct kernel *kernel, struct node *node, int depth);

static int extent_zeros(const struct kernel *kernel, const struct node *node) {
    int zeros = 0;
    for (int i = 0; i < kernel->tensors.count; i++) {
        const struct tensor *tensor = &kernel->tensors.items[i];
        const struct facts *facts = &tensor->facts;
        if (facts->whole && facts->unit_axis >= 0 && tensor->extents[facts->unit_axis] == node)
            zeros = max_int(zeros, log2_of((uint64_t)(16 / elem_bytes(tensor->elem))));
    }
    return zeros;
}

static int fewer_zeros(const struct kernel *kernel, struct node *x, struct node *y, int depth) {
    int zeros = zeros_of(kernel, x, depth);
    return zeros ? min_int(zeros, zeros_of(kernel, y, depth)) : 0;
}

/* A loop's counter, or a carried value that only steps. */
static int induction_zeros(const struct kernel *kernel, const struct node *node, int depth) {
    const struct node *loop = node->block->owner;
    int index = (int)node->at.imm - (loop->op == OP_FOR);
    if (index < 0) return fewer_zeros(kernel, loop->args[0], loop->args[2], depth);
    if (node->block->open) return 0;
    struct node *next = loop_next(loop, index);
    bool steps = (next->op == OP_ADD || next->op == OP_SUB) && next->args[0] == node;
    return steps ? fewer_zeros(kernel, loop_initial(loop, index), next->args[1], depth) : 0;
}

static int zeros_of(const struct kernel *kernel, struct node *node, int depth) {
    struct node **args = node->args;
    uint64_t count;
    if (!elem_is_integer(node->type.elem) || depth++ == MAX_DEPTH) return 0;
    switch (node->op) {
    case OP_CONST: return trailing_zeros(node->at.imm);
    case OP_PARAM: return extent_zeros(kernel, node);
    case OP_BLOCK_ARG: return induction_zeros(kernel, node, depth);
    case OP_BROADCAST:
    case OP_NEG:
    case OP_CAST: return zeros_of(kernel, args[0], depth);
    case OP_ADD:
    case OP_SUB:
    case OP_OR:
    case OP_MIN:
    case OP_MAX: return fewer_zeros(kernel, args[0], args[1], depth);
    case OP_SELECT: return fewer_zeros(kernel, args[1], args[2], depth);
    case OP_AND: return max_int(zeros_of(kernel, args[0], depth), zeros_of(kernel, args[1], depth));
    case OP_MUL:
        return min_int(ALL_ZERO,
                       zeros_of(kernel, args[0], depth) + zeros_of(kernel, args[1], depth));
    case OP_SHL:
        if (!ir_is_constant(args[1], &count) || count >= 32) count = 0;
        return min_int(ALL_ZERO, zeros_of(kernel, args[0], depth) + (int)count);
    case OP_DIV:
        if (!ir_is_constant(args[1], &count) || !is_power_of_two(count)) return 0;
        return max_int(0, min_int(31, zeros_of(kernel, args[0], depth)) - log2_of(count));
    default: return 0;
    }
}

int ir_known_zeros(const struct kernel *kernel, struct node *node) {
    return zeros_of(kernel, node, 0);
}
