/* The projections of a single token, each with the norm before it and the gate or the sum after it.
 * The normalised row is never written, so the launch must be its only user. */
#include "fuse/fuse.h"

enum {
    LONGEST_ROW = 16384,        /* that a program can hold */
    LEAST_PLAIN_BYTES = 2 << 20 /* of weights that are plain numbers, for streaming to pay */
};

/* How many rows of weights make a multiple of 16 bytes, or 0 if they cannot be streamed. */
static int64_t phases_of(const struct device *device, const node *w) {
    int64_t phases = 1;
    while (w->nb[1] * (size_t)phases % 16) phases *= 2;
    return device->streams_rows && ggml_is_contiguous(w) && w->ne[1] % phases == 0 ? phases : 0;
}

static bool rounds_to_bytes(const node *product) {
    return is_quantised(product) && may_round(product);
}

static bool is_by_experts(const node *op) {
    return op->op == GGML_OP_MUL_MAT_ID && op->ne[2] == 1 && op->src[0]->op == GGML_OP_NONE &&
           op->src[1]->type == GGML_TYPE_F32 && ggml_is_contiguous(op->src[1]) && !op->view_src;
}

bool projects_token(const struct device *device, const node *op) {
    if (!op || !(is_by_experts(op) || (is_projection(op) && ggml_nrows(op) == 1))) return false;
    const node *w = op->src[0];
    if (w->ne[0] > LONGEST_ROW || !device->has_byte_dots) return false;
    if (rounds_to_bytes(op)) return true;
    if (device->cuda_capability != 90) return false;
    if (is_quantised(op)) return phases_of(device, w);
    return phases_of(device, w) == 1 && ggml_type_size(w->type) == 2 &&
           ggml_nbytes(w) >= LEAST_PLAIN_BYTES;
}

/* The products of one launch, and the nodes that make their row, if it takes those in. */
struct group {
    const node *norm, *scaling, *products[3];
};

static bool is_in_group(const node *user, int operand, const void *data) {
    const node *const *products = ((const struct group *)data)->products;
    return operand == 1 && (user == products[0] || user == products[1] || user == products[2]);
}

static bool can_take_norm(const struct plan *plan, const struct group *group) {
    return !group->norm || last_user(plan, group->scaling, is_in_group, group);
}

static bool go_together(const struct plan *plan, const node *first, const node *other) {
    return projects_token(plan->device, other) && other->op == first->op &&
           other->src[1] == first->src[1] && other->src[2] == first->src[2] &&
           is_quantised(other) == is_quantised(first) && may_round(other) == may_round(first);
}

/* The phases that suit all its matrices, or 0. */
static int64_t common_phases(const struct plan *plan, const struct group *group) {
    int64_t most = 0;
    for (int i = 0; i < 3 && group->products[i]; i++)
        most = MAX(most, phases_of(plan->device, group->products[i]->src[0]));
    for (int i = 0; most && i < 3 && group->products[i]; i++) {
        const node *w = group->products[i]->src[0];
        if (!phases_of(plan->device, w) || w->ne[1] % most) return 0;
    }
    return most;
}

static view in_phases(const struct plan *plan, const struct group *group, view rows) {
    return split(rows, 1, MAX(common_phases(plan, group), 1));
}

static view weights_of(const struct plan *plan, const struct group *group, int index) {
    view w = view_of(group->products[index]->src[0]);
    return join(split(w, 2, MAX(common_phases(plan, group), 1)), 3);
}

/* `y` is the first result, on which ggml may have placed the row. */
static void launch_group(struct plan *plan, const char *kernel, const struct group *group, view y,
                         const struct argument *more, size_t count) {
    const node *first = group->products[0], *norm = group->norm;
    view x = as_rows(view_of(norm ? norm->src[0] : first->src[1]));
    for (int i = 0; i < 3; i++) absorb(plan, group->products[i]);
    absorb(plan, group->scaling);
    launch_with(plan, kernel,
                ARGUMENTS(tensor("x", views_meet(x, y) ? private_copy(plan, x) : x),
                          integer("rounds", rounds_to_bytes(first)),
                          integer("streamed", common_phases(plan, group) > 0),
                          tensor("norm", norm ? source(group->scaling, 1, 1) : (view){0}),
                          real("eps", norm ? real_of(norm, 0) : 0),
                          tensor("ids", source(first, 2, 1)),
                          tensor("w0", weights_of(plan, group, 0))),
                more, count);
}

static bool fuse_three(struct plan *plan, struct group group) {
    struct heads heads;
    if (!match_heads(plan, group.products[0], &heads)) return false;
    const node **products = group.products;
    for (int i = 0; i < 3; i++) products[i] = heads.branches[i].product;
    for (int i = 0; i < 3; i++)
        if (!go_together(plan, products[0], products[i])) return false;
    if (!can_take_norm(plan, &group)) return false;

    view y[3];
    for (int i = 0; i < 3; i++) y[i] = TEMPORARY(plan, TILEC_F32, 1, products[i]->ne[0]);
    launch_group(
        plan, "project_token", &group, y[0],
        ARGUMENTS(
            format_of("format0", products[0]->src[0]), tensor("y0", in_phases(plan, &group, y[0])),
            tensor("w1", weights_of(plan, &group, 1)), format_of("format1", products[1]->src[0]),
            tensor("y1", in_phases(plan, &group, y[1])), tensor("w2", weights_of(plan, &group, 2)),
            format_of("format2", products[2]->src[0]),
            tensor("y2", in_phases(plan, &group, y[2]))));
    for (int i = 0; i < 3; i++) y[i] = repeat(y[i], 0, 1);
    finish_heads(plan, &heads, y);
    return true;
}

static bool fuse_gated(struct plan *plan, struct group group) {
    const node *first = group.products[0], *second = following(plan, first);
    const node *glu = second ? following(plan, second) : NULL;
    if (!glu || !is_split_glu(glu) || !go_together(plan, first, second) ||
        !((glu->src[0] == first && glu->src[1] == second) ||
          (glu->src[0] == second && glu->src[1] == first)) ||
        !only_feeds(plan, first, glu) || !only_feeds(plan, second, glu))
        return false;
    const node *gates = glu->src[0]->src[0], *ups = glu->src[1]->src[0];
    group.products[0] = glu->src[0], group.products[1] = glu->src[1];
    if (gates->type != ups->type || !can_take_norm(plan, &group)) return false;

    view y = as_rows(view_of(glu));
    launch_group(plan, "gate_token", &group, y,
                 ARGUMENTS(tensor("w1", weights_of(plan, &group, 1)), format_of("format", gates),
                           tensor("y", in_phases(plan, &group, y)),
                           choice("function", ggml_op_desc(glu)), real("alpha", real_of(glu, 2)),
                           real("limit", real_of(glu, 3))));
    absorb(plan, glu);
    return true;
}

static bool fuse_one(struct plan *plan, struct group group) {
    if (!can_take_norm(plan, &group)) return false;
    const node *product = group.products[0], *add = following(plan, product);
    view addend = as_rows(view_of(addend_of(plan, product, add)));
    view y = as_rows(view_of(is_absent(addend) ? product : add));
    launch_group(plan, "project_token", &group, y,
                 ARGUMENTS(format_of("format0", product->src[0]),
                           tensor("y0", in_phases(plan, &group, y)),
                           tensor("addend", in_phases(plan, &group, addend))));
    if (!is_absent(addend)) absorb(plan, add);
    return true;
}

bool fuse_token(struct plan *plan, const node *op) {
    const node *scaling = scaling_of(plan, op), *first = scaling ? following(plan, scaling) : op;
    if (!projects_token(plan->device, first)) return false;
    if (scaling && (first->src[1] != scaling || op->src[0]->type != GGML_TYPE_F32)) return false;
    struct group group = {scaling ? op : NULL, scaling, {first}};
    return fuse_three(plan, group) || fuse_gated(plan, group) || fuse_one(plan, group);
}
