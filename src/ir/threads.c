#include "ir/threads.h"

#include "ir/spread.h"

/* Threads that read one place in shared memory agree, or else the kernel has a race. A tensor that
 * is written may change under them, by another program's doing. */
static int divergence_of(const struct kernel *kernel, const struct node *node,
                         const uint8_t *levels, int inherited) {
    switch (node->op) {
    case OP_THREAD:
    case OP_ATOMIC:
    case OP_SHARED_ATOMIC: return DIVERGENT;
    case OP_SUBGROUP: return SAME_IN_SUBGROUP;
    case OP_LOAD: return tensor_is_constant(access_tensor(kernel, node)) ? inherited : DIVERGENT;
    case OP_SHUFFLE:
        return min_int(levels[node->args[0]->id],
                       max_int(SAME_IN_SUBGROUP, levels[node->args[1]->id]));
    default: return inherited;
    }
}

const uint8_t *ir_find_divergence(const struct kernel *kernel) {
    return ir_spread(kernel, divergence_of);
}

struct node *ir_is_member(struct builder *b) {
    int size = b->kernel->group_size;
    if (size % b->kernel->target->subgroup == 0) return ir_bool(b, true);
    return ir_binary_imm(b, OP_LT, thread_number(b, OP_THREAD), size);
}

struct node *ir_combine_atomic(struct builder *b, enum atomic atomic, struct node *old,
                               struct node *value) {
    if (atomic == ATOMIC_SWAP) return value;
    enum op op = atomic == ATOMIC_ADD ? OP_ADD : atomic == ATOMIC_MIN ? OP_MIN : OP_MAX;
    tilec_type type = old->type.elem, wide = elem_widened(type);
    return ir_cast(b, type, ir_binary(b, op, ir_cast(b, wide, old), ir_cast(b, wide, value)));
}
