/* Matrix products. */
#include "ops/ops.h"

/* The fourth parameter is the least precision that a model asks of the activations, or 0. ggml's
 * own back ends round them to 8 bits by blocks, or to the type of the weights. */
bool may_round(const node *product) {
    enum { AS_F32 = 10, AS_BF16 = 15 };
    int32_t least = integer_of(product, 3);
    return least != AS_F32 && !(least == AS_BF16 && product->src[0]->type != GGML_TYPE_BF16);
}

void multiply(struct plan *plan, const node *product, view x, view w, view c,
              struct argument splits) {
    struct argument rounds = integer("allow_rounding", may_round(product));
    if (!element_type(product->src[1]->type)) refuse(plan, "activations cannot be blocks");
    if (element_type(product->src[0]->type))
        LAUNCH(plan, "matmul", tensor("a", x), tensor("b", swap(w, w.rank - 2, w.rank - 1)),
               tensor("c", c), rounds, splits);
    else
        LAUNCH(plan, "matmul_quant", tensor("a", x), tensor("w", w), tensor("c", c),
               format_of("format", product->src[0]), rounds,
               integer("allow_int8", may_round(product)), splits);
}

/* On each batch axis, one matrix of the first operand serves several neighbours in the second. */
static void share_matrices(const node *op, view *few, view *many, view *result) {
    for (int axis = 1; axis >= 0; axis--) {
        int64_t each = op->ne[3 - axis] / op->src[0]->ne[3 - axis];
        *few = repeat(*few, axis + 1, 1);
        *many = split(*many, axis, each);
        *result = split(*result, axis, each);
    }
}

PLANNER(plan_mul_mat) {
    view w = view_of(op->src[0]), x = view_of(op->src[1]), c = view_of(op);
    share_matrices(op, &w, &x, &c);
    multiply(plan, op, x, w, c, nothing());
}

/* The rows of activations may be fewer than a token's experts, and then repeat. */
PLANNER(plan_mul_mat_id) {
    view x = source(op, 1, 3);
    int64_t rows = op->src[1]->ne[1], slots = op->ne[1];
    if (rows != 1 && rows != slots) {
        x = densely(plan, repeat(x, 1, slots / rows));
        x = join(x, 1);
    }
    LAUNCH(plan, "matmul_experts", tensor("a", x), tensor("w", source(op, 0, 3)),
           tensor("ids", source(op, 2, 2)), tensor("c", last_axes(view_of(op), 3)),
           format_of("format", op->src[0]), integer("allow_rounding", may_round(op)),
           integer("allow_int8", may_round(op)));
}

PLANNER(plan_out_prod) {
    const node *right = op->src[0];
    view b = view_of(right), a = swap(view_of(op->src[1]), 2, 3), c = view_of(op);
    if (!element_type(right->type)) {
        b = TEMPORARY(plan, TILEC_F32, right->ne[3], right->ne[2], right->ne[1], right->ne[0]);
        LAUNCH(plan, "dequantize_rows", tensor("w", view_of(right)), tensor("y", b),
               format_of("format", right));
    }
    share_matrices(op, &b, &a, &c);
    LAUNCH(plan, "matmul", tensor("a", a), tensor("b", b), tensor("c", c));
}
