#include "emit/shader.h"

struct traffic {
    const struct kernel *kernel;
    const struct node *first[MAX_ARGUMENTS]; /* the first access to each tensor */
    bool *ordered;
};

/* No barrier is there for a constant tensor, nor for an output that one store of tiles writes. */
static void note_access(struct node *node, void *data) {
    struct traffic *traffic = data;
    if (!op_is(node->op, IN_TENSOR)) return;
    const struct tensor *tensor = access_tensor(traffic->kernel, node);
    const struct node **first = &traffic->first[node->at.tensor];
    if (!*first) *first = node;
    bool written_once = tensor->access == TILEC_PARAM_OUT && !tensor->facts.aliased &&
                        (*first)->at.site == node->at.site && !traffic->kernel->group_size;
    traffic->ordered[node->at.tensor] |= !tensor_is_constant(tensor) && !written_once;
}

const bool *shader_find_ordered(const struct kernel *kernel) {
    struct traffic traffic = {
        kernel, .ordered = NEW_ARRAY(&kernel->job->scratch, bool, kernel->tensors.count)};
    ir_walk(kernel->body, note_access, &traffic);
    return traffic.ordered;
}

bool shader_is_fill(const struct node *vector) {
    bool same = vector->op == OP_VECTOR;
    for (int i = 1; i < vector->arg_count; i++) same &= vector->args[i] == vector->args[0];
    return same;
}

/* An opaque fragment is never made of unequal elements. */
bool shader_fills_matrix(const struct node *vector, bool opaque) {
    return shader_is_fill(vector) && (opaque || vector->args[0]->op == OP_CONST);
}
