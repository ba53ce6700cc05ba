/* The step between a model's sublayers: a residual is added, and the sum is normalised and scaled.
 */
#include "fuse/fuse.h"

enum { LONGEST_ROW = 16384 };

static bool is_dense_f32(const node *tensor) {
    return tensor->type == GGML_TYPE_F32 && ggml_is_contiguous(tensor);
}

static bool is_row_of(const node *row, const node *op) {
    return ggml_nelements(row) == op->ne[0] && row->ne[0] == op->ne[0];
}

bool sums_parts(const node *add, int operand) {
    return add->op == GGML_OP_ADD && add->ne[0] <= LONGEST_ROW && !add->view_src &&
           is_dense_f32(add) && is_dense_f32(add->src[0]) && is_dense_f32(add->src[1]) &&
           ggml_are_same_shape(add, add->src[operand]) &&
           (ggml_are_same_shape(add, add->src[1]) || is_row_of(add->src[1], add));
}

const node *addend_of(const struct plan *plan, const node *op, const node *add) {
    if (!add || !sums_parts(add, 0) || !sums_parts(add, 1) ||
        (add->src[0] == op) == (add->src[1] == op))
        return NULL;
    const node *other = add->src[add->src[0] == op];
    return only_feeds(plan, op, add) && !is_held(plan, other) ? other : NULL;
}

const node *scaling_of(const struct plan *plan, const node *norm) {
    const node *mul = following(plan, norm);
    if (norm->op != GGML_OP_RMS_NORM || !mul || mul->op != GGML_OP_MUL || mul->src[0] != norm)
        return NULL;
    return is_dense_f32(mul) && is_dense_f32(mul->src[1]) && is_row_of(mul->src[1], mul) &&
                   only_feeds(plan, norm, mul)
               ? mul
               : NULL;
}

static void launch_sum(struct plan *plan, view a, view b, view total, const node *norm,
                       const node *mul, view normed) {
    bool on_a = same_view(pick(a, 0, 0), total), on_b = same_view(pick(b, 0, 0), total);
    if (on_a && !on_b) {
        view other = b;
        b = a, a = other;
    }
    if (on_a && on_b) a = private_copy(plan, a);
    for (int in_place = on_a || on_b; in_place < 2; in_place++) {
        LAUNCH(plan, "add_norm", tensor("a", a), in_place ? nothing() : tensor("b", b),
               tensor("total", total), tensor("weight", mul ? source(mul, 1, 1) : (view){0}),
               tensor("normed", normed), real("eps", norm ? real_of(norm, 0) : 0));
        if (!plan->looks_ahead || is_absent(total)) return;
    }
}

/* ggml may have placed the normalised rows on an input of the sum. */
static view clear_of(struct plan *plan, view input, view normed) {
    return views_meet(input, normed) ? private_copy(plan, input) : input;
}

static bool fuse_sum(struct plan *plan, const node *add) {
    if (!sums_parts(add, 0)) return false;
    const node *norm = following(plan, add),
               *mul = norm && norm->src[0] == add ? scaling_of(plan, norm) : NULL;
    if (!mul && !is_held(plan, add->src[0]) && !is_held(plan, add->src[1])) return false;

    view a = parts_of(plan, add->src[0]), b = parts_of(plan, add->src[1]),
         total = as_rows(view_of(add)), normed = {0};
    if (b.extents[1] == 1) b.extents[1] = a.extents[1], b.strides[1] = 0;
    if (mul) {
        normed = as_rows(place_for_activations(plan, mul));
        if (only_feeds(plan, add, norm)) total = (view){0};
        absorb(plan, norm), absorb(plan, mul);
        a = clear_of(plan, a, normed), b = clear_of(plan, b, normed);
    }
    launch_sum(plan, a, b, total, mul ? norm : NULL, mul, normed);
    return true;
}

bool fuse_norm(struct plan *plan, const node *op) {
    if (op->op == GGML_OP_ADD) return fuse_sum(plan, op);
    const node *mul = scaling_of(plan, op);
    if (!mul) return false;
    LAUNCH(plan, "rms_norm", tensor("x", view_of(op->src[0])), tensor("weight", source(mul, 1, 1)),
           tensor("y", place_for_activations(plan, mul)), real("eps", real_of(op, 0)));
    absorb(plan, mul);
    return true;
}
