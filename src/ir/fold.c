/* The builder's algebra. Every rule here gives exactly the value that running the node would. */
#include "ir/fold.h"

/* Arithmetic on copies of scalars is done once, and on constants at once. */
static struct node *fold_uniform(struct builder *b, const struct node *node) {
    struct node *scalars[3];
    uint64_t bits[3] = {0};
    bool constant = true;
    for (int i = 0; i < node->arg_count; i++) {
        scalars[i] = ir_splat_of(node->args[i]);
        if (!scalars[i]) return NULL;
        constant = constant && ir_is_constant(scalars[i], &bits[i]);
    }
    tilec_type elem = node->type.elem;
    if (node->type.rank) {
        struct node *one =
            ir_node(b, node->op, scalar_type(elem), node->at, node->arg_count, scalars);
        return ir_broadcast(b, one, node->type);
    }
    return constant ? ir_const(b, elem, ir_evaluate_node(node, bits)) : NULL;
}

/* Constants go to the right, and otherwise older nodes to the left. */
static void order_operands(struct node **args) {
    uint64_t bits;
    if (ir_is_constant(args[1], &bits)) return;
    if (!ir_is_constant(args[0], &bits) && args[0]->id < args[1]->id) return;
    struct node *first = args[0];
    args[0] = args[1];
    args[1] = first;
}

static struct node *fold_integer(struct builder *b, enum op op, struct node *x, struct node *y) {
    uint64_t bits;
    bool zero = ir_equals(y, 0), ones = ir_equals(y, -1);
    if (zero && (op == OP_MUL || op == OP_AND)) return y;
    if (zero && (op == OP_ADD || op == OP_SUB || op == OP_OR || op == OP_XOR)) return x;
    if (zero && (op == OP_SHL || op == OP_SHR)) return x;
    if (ones && (op == OP_AND || op == OP_OR)) return op == OP_AND ? x : y;
    if (ir_equals(y, 1) && (op == OP_MUL || op == OP_DIV)) return x;
    if (x == y && (op == OP_AND || op == OP_OR || op == OP_MIN || op == OP_MAX)) return x;
    if (op == OP_ADD && x->op == OP_SUB && x->args[1] == y) return x->args[0];
    if (x == y && op == OP_XOR && !x->type.rank) return ir_const(b, x->type.elem, 0);

    /* (x op c) op d is x op (c op d). */
    if (op_is(op, COMMUTES) && x->op == op && ir_is_constant(y, &bits) &&
        ir_is_constant(x->args[1], &bits))
        return ir_binary(b, op, x->args[0], ir_binary(b, op, x->args[1], y));
    return NULL;
}

static struct node *fold_comparison(struct builder *b, const struct node *node) {
    const struct node *x = node->args[0];
    if (x != node->args[1] || x->type.rank || elem_is_float(x->type.elem)) return NULL;
    return ir_const(b, TILEC_BOOL, node->op == OP_EQ || node->op == OP_LE);
}

static struct node *fold_cast(const struct node *node) {
    struct node *x = node->args[0];
    if (x->type.elem == node->type.elem) return x;
    if (x->op != node->op || x->args[0]->type.elem != node->type.elem) return NULL;
    bool lossless = node->op == OP_BITCAST || x->type.elem == elem_widened(node->type.elem);
    return lossless ? x->args[0] : NULL;
}

static struct node *fold_elementwise(struct builder *b, struct node *node) {
    struct node **args = node->args;
    struct node *uniform = fold_uniform(b, node);
    if (uniform) return uniform;
    if (op_is(node->op, COMMUTES)) order_operands(args);

    uint64_t bits;
    if (node->op == OP_CAST || node->op == OP_BITCAST) return fold_cast(node);
    if (node->op == OP_NOT) return args[0]->op == OP_NOT ? args[0]->args[0] : NULL;
    if (node->op == OP_SELECT) {
        if (ir_is_constant(args[0], &bits)) return args[bits ? 1 : 2];
        return args[1] == args[2] ? args[1] : NULL;
    }
    if (op_table[node->op].rule == RULE_COMPARE) return fold_comparison(b, node);
    if (node->arg_count != 2) return NULL;
    if (!elem_is_float(node->type.elem)) return fold_integer(b, node->op, args[0], args[1]);
    return node->op == OP_MUL && ir_equals(args[1], 1) ? args[0] : NULL;
}

static struct node *fold_view(struct builder *b, const struct node *node) {
    struct node *x = node->args[0], *scalar = ir_splat_of(x);
    if (node->op != OP_TRANSPOSE && same_shape(x->type, node->type)) return x;
    if (node->op == OP_BROADCAST && x->op != OP_BROADCAST) return NULL;
    if (scalar) return ir_broadcast(b, scalar, node->type);
    if (x->op != node->op || node->op == OP_SLICE) return NULL;
    if (node->op == OP_TRANSPOSE) return x->args[0];
    return ir_node(b, node->op, node->type, NO_ATTRS, ARGS(x->args[0]));
}

/* A vector of another's elements, all in their places. */
static struct node *fold_vector(const struct node *node) {
    for (int i = 0; i < node->arg_count; i++) {
        const struct node *element = node->args[i];
        if (element->op != OP_EXTRACT || element->at.imm != (uint64_t)i) return NULL;
        if (element->args[0] != node->args[0]->args[0]) return NULL;
    }
    struct node *whole = node->args[0]->args[0];
    return same_type(whole->type, node->type) ? whole : NULL;
}

struct node *ir_fold(struct builder *b, struct node *wanted) {
    struct node **args = wanted->args;
    if (op_is(wanted->op, EACH)) return fold_elementwise(b, wanted);
    switch (wanted->op) {
    case OP_BROADCAST:
    case OP_RESHAPE:
    case OP_TRANSPOSE:
    case OP_SLICE: return fold_view(b, wanted);
    case OP_REDUCE:
    case OP_CUMSUM: return args[0]->type.bits[wanted->at.axis] ? NULL : args[0];
    case OP_IOTA: return wanted->type.bits[0] ? NULL : ir_broadcast(b, ir_i32(b, 0), wanted->type);
    case OP_VECTOR: return fold_vector(wanted);
    case OP_EXTRACT:
        return args[0]->op == OP_VECTOR ? args[0]->args[wanted->at.imm] : ir_splat_of(args[0]);
    default: return NULL;
    }
}
