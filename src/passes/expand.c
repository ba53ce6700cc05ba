/* The pass `expand`: passes.h says what it leaves. It runs last among the passes that make
 * arithmetic, since the operations that it removes are the easier ones to reason about. */
#include "passes/expand.h"

#include "ir/rewrite.h"
#include "passes/passes.h"

/* ptxas does a full division even by a constant. A negative x is raised first, so that the shift
 * rounds it towards zero. */
static struct node *divide_by_shift(struct builder *b, enum op op, struct node *x, int count) {
    int64_t mask = (int64_t)((UINT64_C(1) << count) - 1);
    struct node *raised = x;
    if (elem_is_signed(x->type.elem)) {
        struct node *sign = ir_binary_imm(b, OP_SHR, x, 8 * elem_bytes(x->type.elem) - 1);
        raised = ir_binary(b, OP_ADD, x, ir_binary_imm(b, OP_AND, sign, mask));
    }
    if (op == OP_DIV) return ir_binary_imm(b, OP_SHR, raised, count);
    if (raised == x) return ir_binary_imm(b, OP_AND, x, mask);
    return ir_binary(b, OP_SUB, x, ir_binary_imm(b, OP_AND, raised, ~mask));
}

/* Dividing by 1 instead gives the right answer for the minimum over -1, and traps nowhere. */
static struct node *expand_division(struct builder *b, enum op op, struct node *x, struct node *y) {
    tilec_type type = x->type.elem;
    uint64_t divisor;
    bool may_overflow = elem_is_signed(type);
    if (ir_is_constant(y, &divisor) && divisor) {
        bool negative = may_overflow && number_to_integer(type, divisor) < 0;
        if (!negative && is_power_of_two(divisor))
            return divide_by_shift(b, op, x, log2_of(divisor));
        if (!negative || !ir_equals(y, -1)) return ir_binary(b, op, x, y);
    }

    struct node *by_zero = ir_binary_imm(b, OP_EQ, y, 0), *harmful = by_zero;
    if (may_overflow) {
        struct node *least = ir_binary_imm(b, OP_EQ, x, type == TILEC_I32 ? INT32_MIN : INT64_MIN);
        struct node *overflows = ir_binary(b, OP_AND, least, ir_binary_imm(b, OP_EQ, y, -1));
        harmful = ir_binary(b, OP_OR, by_zero, overflows);
    }
    struct node *result = ir_binary(b, op, x, ir_select(b, harmful, ir_integer(b, type, 1), y));
    return ir_select(b, by_zero, op == OP_DIV ? ir_integer(b, type, 0) : x, result);
}

static struct node *expand_shift(struct builder *b, enum op op, struct node *x,
                                 struct node *count) {
    return ir_binary(b, op, x, ir_binary_imm(b, OP_AND, count, 8 * elem_bytes(x->type.elem) - 1));
}

/* NULL for a node that stays as it is. */
static struct node *expand_node(struct rewriter *r, const struct node *old) {
    struct builder *b = &r->b;
    if (old->op == OP_GLOBAL_ATOMIC) return expand_atomic(b, old, rewritten_args(r, old, 0));
    if (!op_is(old->op, EACH)) return NULL;

    struct node *x = rewritten(r, old->args[0]), *y = rewritten(r, old->args[old->arg_count - 1]);
    bool real = elem_is_float(old->type.elem);
    switch (old->op) {
    case OP_DIV: return real ? NULL : expand_division(b, OP_DIV, x, y);
    case OP_REM: return real ? expand_fmod(b, x, y) : expand_division(b, OP_REM, x, y);
    case OP_SHL:
    case OP_SHR: return expand_shift(b, old->op, x, y);
    case OP_EXP: return expand_exp(b, x);
    case OP_LOG: return expand_log(b, x);
    case OP_LOG2: return expand_log2(b, x);
    case OP_SIN: return expand_sin(b, x);
    case OP_COS: return expand_cos(b, x);
    case OP_TANH: return expand_tanh(b, x);
    case OP_ERF: return expand_erf(b, x);
    case OP_POW: return expand_pow(b, x, y);
    case OP_CAST: return expand_cast(b, old->type.elem, x);
    default: return NULL;
    }
}

static bool rule(struct rewriter *r, struct node *old) {
    struct node *value = expand_node(r, old);
    return value && rewrite_as(r, old, value);
}

void pass_expand(struct kernel *kernel) { ir_rewrite(kernel, rule, NULL); }
