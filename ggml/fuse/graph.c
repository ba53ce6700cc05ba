/* Walks a graph, and keeps track of the results that are held in temporaries. */
#include "fuse/fuse.h"

#include <stdlib.h>

/* ---- Neighbours and users ---- */

static bool is_wanted(const node *op) {
    return computes(op) && op->flags & GGML_TENSOR_FLAG_COMPUTE;
}

int index_of(const struct plan *plan, const node *op) {
    for (int index = plan->at; node_at(plan, index); index++)
        if (node_at(plan, index) == op) return index;
    return -1;
}

const node *following(const struct plan *plan, const node *op) {
    int index = index_of(plan, op);
    if (index < 0) return NULL;
    while ((op = node_at(plan, ++index)) && !is_wanted(op)) {
    }
    return op && index_of(plan, op) == index ? op : NULL; /* a graph may repeat a node */
}

void absorb(struct plan *plan, const node *op) {
    if (op) plan->absorbed |= UINT64_C(1) << (index_of(plan, op) - plan->at);
}

static int last_user_from(const struct plan *plan, int index, user_test *test, const void *data) {
    const node *op = node_at(plan, index), *user;
    int left = plan->graph->use_counts ? ggml_node_get_use_count(plan->graph, index) : 0, last = 0;
    if (op->flags & GGML_TENSOR_FLAG_OUTPUT) return 0;
    while (left > 0 && (user = node_at(plan, ++index))) {
        for (int operand = 0; operand < GGML_MAX_SRC; operand++) {
            if (user->src[operand] != op) continue;
            int reach = ggml_op_is_empty(user->op)  ? last_user_from(plan, index, test, data)
                        : test(user, operand, data) ? index
                                                    : 0;
            if (!reach || node_at(plan, index + 1) == user) return 0;
            last = MAX(last, reach);
            left--;
        }
    }
    return left ? 0 : last;
}

int last_user(const struct plan *plan, const node *op, user_test *test, const void *data) {
    int index = index_of(plan, op);
    return index < 0 || op->view_src || op->type != GGML_TYPE_F32
               ? 0
               : last_user_from(plan, index, test, data);
}

static bool is_that(const node *user, int operand, const void *that) {
    (void)operand;
    return user == that;
}

bool only_feeds(const struct plan *plan, const node *op, const node *user) {
    return last_user(plan, op, is_that, user);
}

/* ---- Held results ---- */

void hold(struct plan *plan, const node *op, view parts, int until) {
    if (is_invalid(parts) || plan->live_count == MOST_TEMPORARIES) {
        refuse(plan, "it needs too many temporaries");
        return;
    }
    for (struct stretch *it = plan->live; it < plan->live + plan->live_count; it++) {
        if (parts.offset < it->start || parts.offset >= it->end) continue;
        plan->live[plan->live_count++] = (struct stretch){it->start, it->end, until, op, parts};
        return;
    }
}

static const struct stretch *holder_of(const struct plan *plan, const node *tensor) {
    for (const struct stretch *it = plan->live; it < plan->live + plan->live_count; it++)
        if (it->value == base_of(tensor)) return it;
    return NULL;
}

bool is_held(const struct plan *plan, const node *tensor) { return holder_of(plan, tensor); }

view held_view(const struct plan *plan, const node *tensor) {
    const struct stretch *holder = holder_of(plan, tensor);
    view v = view_of(tensor);
    if (!holder) return v;
    v.buffer = holder->parts.buffer;
    v.type = holder->parts.type;
    v.offset = holder->parts.offset + tensor->view_offs / sizeof(float) * tilec_type_size(v.type);
    return v;
}

view parts_of(const struct plan *plan, const node *tensor) {
    const struct stretch *holder = holder_of(plan, tensor);
    view parts = repeat(as_rows(held_view(plan, tensor)), 0, holder ? holder->parts.extents[0] : 1);
    if (holder) parts.strides[0] = holder->parts.strides[0];
    return parts;
}

/* ---- The walk ---- */

static void drop_spent_temporaries(struct plan *plan) {
    int kept = 0;
    for (int i = 0; i < plan->live_count; i++)
        if (plan->live[i].until > plan->at) plan->live[kept++] = plan->live[i];
    plan->live_count = kept;
}

static bool fuse(struct plan *plan, const node *op) {
    if (fuse_token(plan, op)) return true;
    switch (op->op) {
    case GGML_OP_MUL_MAT: return fuse_heads(plan, op) || fuse_product(plan, op);
    case GGML_OP_ADD:
    case GGML_OP_RMS_NORM: return fuse_norm(plan, op);
    case GGML_OP_GLU: return fuse_glu(plan, op);
    case GGML_OP_FLASH_ATTN_EXT: return fuse_attention(plan, op);
    case GGML_OP_SOFT_MAX:
    case GGML_OP_UNARY: return fuse_routing(plan, op);
    case GGML_OP_MUL: return fuse_mixture(plan, op);
    default: return false;
    }
}

bool fusion_is_on(void) { return !getenv("GGML_TILEC_NO_FUSION"); }

void plan_graph(struct plan *plan, const struct ggml_cgraph *graph) {
    bool fuses = fusion_is_on();
    plan->graph = graph;
    for (plan->at = 0; plan->at < graph->n_nodes; plan->at++, plan->absorbed >>= 1) {
        const node *op = graph->nodes[plan->at];
        if (!(plan->absorbed & 1) && is_wanted(op) && !(fuses && fuse(plan, op)))
            plan_node(plan, op);
        drop_spent_temporaries(plan);
    }
}
