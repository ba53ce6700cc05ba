/* From the projections of queries, keys and values to attention: their biases, norms and rotations,
 * and the writes to the cache, are one launch. */
#include "fuse/fuse.h"

/* Steps back to the node that made an operand, if that has this operation and no other user. */
static const node *step_back(const struct plan *plan, const node **user, enum ggml_op op) {
    const node *operand = (*user)->src[0], *made = base_of(operand);
    bool is_whole = !operand->view_offs && ggml_nelements(operand) == ggml_nelements(made) &&
                    (ggml_is_contiguous(operand) || (*user)->op == GGML_OP_FLASH_ATTN_EXT);
    if (made->op != op || !is_whole || !only_feeds(plan, made, *user)) return NULL;
    return *user = made;
}

static bool is_vector_of(const node *tensor, int64_t length) {
    return tensor->op == GGML_OP_NONE && tensor->type == GGML_TYPE_F32 && tensor->ne[0] == length &&
           ggml_is_vector(tensor);
}

static bool trace(const struct plan *plan, const node *user, struct branch *branch) {
    *branch = (struct branch){.write = user->op == GGML_OP_SET_ROWS ? user : NULL};
    branch->rope = step_back(plan, &user, GGML_OP_ROPE);
    if (branch->rope && (branch->scaling = step_back(plan, &user, GGML_OP_MUL))) {
        branch->norm = step_back(plan, &user, GGML_OP_RMS_NORM);
        if (!branch->norm || !ggml_are_same_shape(branch->norm, branch->rope) ||
            !is_vector_of(branch->scaling->src[1], branch->rope->ne[0]))
            return false;
    }
    branch->bias = step_back(plan, &user, GGML_OP_ADD);
    branch->product = step_back(plan, &user, GGML_OP_MUL_MAT);
    if (!branch->product || !is_projection(branch->product)) return false;
    return !branch->bias || is_vector_of(branch->bias->src[1], branch->product->ne[0]);
}

static bool has_node(const struct branch *branch, const node *op) {
    return op == branch->product || op == branch->bias || op == branch->norm ||
           op == branch->scaling || op == branch->rope || op == branch->write;
}

static bool writes_whole_rows(const struct branch *branch) {
    const node *write = branch->write;
    return element_type(write->type) && ggml_is_matrix(write) &&
           write->ne[0] == branch->product->ne[0] && ggml_is_vector(write->src[1]) &&
           write->src[1]->op == GGML_OP_NONE;
}

static bool go_together(const struct branch *q, const struct branch *k, const struct branch *v) {
    return q->rope && k->rope && !v->rope && q->rope->ne[0] == k->rope->ne[0] &&
           q->rope->ne[3] == 1 && q->rope->ne[2] == ggml_nrows(q->product) &&
           k->rope->ne[2] == q->rope->ne[2] && q->rope->src[1] == k->rope->src[1] &&
           q->rope->src[2] == k->rope->src[2] &&
           !memcmp(q->rope->op_params, k->rope->op_params, sizeof q->rope->op_params) &&
           (!q->norm || !k->norm || real_of(q->norm, 0) == real_of(k->norm, 0)) &&
           q->product->src[1] == k->product->src[1] && q->product->src[1] == v->product->src[1] &&
           k->product->ne[0] == v->product->ne[0] && writes_whole_rows(k) && writes_whole_rows(v);
}

bool match_heads(const struct plan *plan, const node *first, struct heads *heads) {
    *heads = (struct heads){first};
    struct branch *branches = heads->branches;
    const node *op = is_projection(first) ? first : NULL;
    for (int writes = 0; op && op->op != GGML_OP_FLASH_ATTN_EXT; op = following(plan, op)) {
        if (op->op != GGML_OP_SET_ROWS) continue;
        struct branch branch;
        if (++writes > 2 || !trace(plan, op, &branch)) return false;
        branches[branch.rope ? 1 : 2] = branch;
    }
    heads->attention = op;
    if (!op || !branches[1].write || !branches[2].write || !trace(plan, op, &branches[0]) ||
        !go_together(&branches[0], &branches[1], &branches[2]))
        return false;
    for (op = first; op != heads->attention; op = following(plan, op))
        if (!has_node(&branches[0], op) && !has_node(&branches[1], op) &&
            !has_node(&branches[2], op))
            return false;
    return true;
}

static view operand_of(const node *op) { return op ? source(op, 1, 1) : (view){0}; }

void finish_heads(struct plan *plan, const struct heads *heads, const view parts[3]) {
    const struct branch *q = heads->branches, *k = q + 1, *v = q + 2;
    int64_t size = q->rope->ne[0];
    bool rounds = !plan->device->is_cpu && tilec_type_size(element_type(k->write->type)) == 2;
    view queries = TEMPORARY(plan, rounds ? element_type(k->write->type) : TILEC_F32, 1,
                             q->rope->ne[2], q->rope->ne[1], size);
    const node *norm = q->norm ? q->norm : k->norm;
    launch_heads(plan, q->rope,
                 ARGUMENTS(integer("in_parts", true), real("eps", norm ? real_of(norm, 0) : 0),
                           tensor("q", split(parts[0], 2, size)),
                           tensor("q_bias", split(operand_of(q->bias), 0, size)),
                           tensor("q_weight", operand_of(q->scaling)), tensor("q_out", queries),
                           tensor("k", split(parts[1], 2, size)),
                           tensor("k_bias", split(operand_of(k->bias), 0, size)),
                           tensor("k_weight", operand_of(k->scaling)),
                           tensor("k_rows", lower_halves(operand_of(k->write))),
                           tensor("k_cache", split(last_axes(view_of(k->write), 2), 1, size)),
                           tensor("v", split(parts[2], 2, size)),
                           tensor("v_bias", split(operand_of(v->bias), 0, size)),
                           tensor("v_rows", lower_halves(operand_of(v->write))),
                           tensor("v_cache", split(last_axes(view_of(v->write), 2), 1, size))));
    hold(plan, q->rope, repeat(as_rows(queries), 0, 1), index_of(plan, heads->attention));
    for (const node *op = heads->first; op != heads->attention; op = following(plan, op))
        absorb(plan, op);
}

bool fuse_heads(struct plan *plan, const node *op) {
    struct heads heads;
    if (!match_heads(plan, op, &heads)) return false;
    view parts[3];
    project(plan, heads.branches[0].product, NULL, TILEC_F32, parts);
    project(plan, heads.branches[1].product, heads.branches[2].product, TILEC_F32, parts + 1);
    finish_heads(plan, &heads, parts);
    return true;
}

bool fuse_attention(struct plan *plan, const node *op) {
    launch_attention(plan, op, held_view(plan, op->src[0]), place_for_activations(plan, op));
    return true;
}
