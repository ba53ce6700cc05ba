/* The steps before and after the products of a mixture of experts. */
#include "fuse/fuse.h"

enum { MOST_EXPERTS = 1024 };

/* The node after `last`, if it has this operation and works on that one's whole result. */
static const node *next_step(const struct plan *plan, const node *last, enum ggml_op op) {
    const node *next = following(plan, last);
    if (!next || next->op != op || base_of(next->src[0]) != last) return NULL;
    return ggml_is_contiguous(next->src[0]) && ggml_nelements(next->src[0]) == ggml_nelements(last)
               ? next
               : NULL;
}

static bool is_one_of(const node *user, int operand, const void *nodes) {
    (void)operand;
    const node *const *two = nodes;
    return user == two[0] || user == two[1];
}

/* The chosen experts' scores are divided by their sum, which has a lower limit. */
static const node *normalising(const struct plan *plan, const node *chosen, float *least) {
    const node *sum = next_step(plan, chosen, GGML_OP_SUM_ROWS);
    const node *limit = sum ? next_step(plan, sum, GGML_OP_CLAMP) : NULL,
               *div = limit ? following(plan, limit) : NULL;
    if (!div || div->op != GGML_OP_DIV || div->src[0] != sum->src[0] || div->src[1] != limit ||
        div->ne[0] != chosen->ne[1] || real_of(limit, 1) != INFINITY ||
        !only_feeds(plan, sum, limit) || !only_feeds(plan, limit, div) ||
        !last_user(plan, chosen, is_one_of, (const node *[2]){sum, div}))
        return NULL;
    *least = real_of(limit, 0);
    return div;
}

static const char *scoring_of(const node *op) {
    if (op->op == GGML_OP_UNARY)
        return ggml_get_unary_op(op) == GGML_UNARY_OP_SIGMOID ? "sigmoid" : NULL;
    return !op->src[1] && !op->src[2] && real_of(op, 0) == 1 ? "softmax" : NULL;
}

/* Scores, a sort, a look-up of the first few, and perhaps their normalisation. */
bool fuse_routing(struct plan *plan, const node *op) {
    if (!scoring_of(op) || !ggml_is_matrix(op) || op->ne[0] > MOST_EXPERTS) return false;
    const node *order = next_step(plan, op, GGML_OP_ARGSORT),
               *chosen = order ? following(plan, order) : NULL;
    if (!chosen || chosen->op != GGML_OP_GET_ROWS || order->src[0] != op ||
        integer_of(order, 0) != GGML_SORT_ORDER_DESC || base_of(chosen->src[0]) != op ||
        !ggml_is_contiguous(chosen->src[0]) || chosen->ne[0] != 1 ||
        chosen->src[0]->ne[1] != op->ne[0] || base_of(chosen->src[1]) != order ||
        chosen->src[1]->view_offs || chosen->src[1]->nb[1] != order->nb[1] ||
        chosen->ne[2] != op->ne[1] ||
        !last_user(plan, op, is_one_of, (const node *[2]){order, chosen}))
        return false;

    float least = 0;
    const node *div = normalising(plan, chosen, &least), *last = div ? div : chosen;
    view logits = source(op, 0, 2), weights = RESHAPE(view_of(last), op->ne[1], chosen->ne[1]);
    view ids = last_axes(view_of(order), 2);
    if (same_view(logits, weights)) logits = private_copy(plan, logits);
    LAUNCH(plan, "route", tensor("logits", logits), tensor("order", ids),
           tensor("weights", weights), choice("scoring", scoring_of(op)),
           integer("normalised", div != NULL), real("least", least));
    for (; op != last; op = following(plan, op)) absorb(plan, op);
    absorb(plan, last);
    return true;
}

static bool is_slot(const node *tensor, const node *weighted, int slot) {
    return tensor->view_src == weighted && tensor->view_offs == (size_t)slot * weighted->nb[1] &&
           ggml_is_matrix(tensor) && tensor->ne[0] == weighted->ne[0] &&
           tensor->ne[1] == weighted->ne[2] && tensor->nb[1] == weighted->nb[2];
}

struct span {
    const struct plan *plan;
    int last;
};

static bool is_within(const node *user, int operand, const void *data) {
    (void)operand;
    const struct span *span = data;
    return index_of(span->plan, user) <= span->last;
}

/* Each expert's result is multiplied by its weight, and a chain of additions sums them. A single
 * token takes the residual too, since its next product takes the norm. */
bool fuse_mixture(struct plan *plan, const node *op) {
    const node *weights = op->src[1], *sum = op;
    if (op->ne[1] < 2 || op->ne[3] != 1 || weights->ne[0] != 1 || weights->ne[1] != op->ne[1] ||
        weights->ne[2] != op->ne[2] || weights->type != GGML_TYPE_F32 ||
        op->src[0]->type != GGML_TYPE_F32)
        return false;
    for (int slot = 1; slot < op->ne[1]; slot++) {
        const node *next = following(plan, sum);
        if (!next || next->op != GGML_OP_ADD || !is_slot(next->src[1], op, slot) ||
            !(slot == 1 ? is_slot(next->src[0], op, 0)
                        : next->src[0] == sum && only_feeds(plan, sum, next)))
            return false;
        sum = next;
    }
    if (!last_user(plan, op, is_within, &(struct span){plan, index_of(plan, sum)})) return false;

    const node *add = following(plan, sum);
    const node *addend = op->ne[2] == 1 ? addend_of(plan, sum, add) : NULL;
    view x = source(op, 0, 3);
    LAUNCH(plan, "weighted_sum", tensor("x", x), tensor("weights", stretch(source(op, 1, 3), x)),
           tensor("addend", as_rows(view_of(addend))),
           tensor("y", last_axes(view_of(addend ? add : sum), 2)));
    if (addend) absorb(plan, add);
    for (; op != sum; op = following(plan, op)) absorb(plan, op);
    absorb(plan, sum);
    return true;
}
