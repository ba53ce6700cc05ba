/* Plans a graph with fewer launches than it has nodes.
 *
 * ggml has placed the tensors as if each node ran by itself, so an input may be overwritten as soon
 * as its node is past. A fused launch therefore runs at the place of its first node, and takes in
 * only the nodes that directly follow. A result that is wanted in another form than ggml's is
 * *held* in a temporary instead, if all its users are known to look there:
 *
 *  - a product's result is held as the partial sums of split-K, which its user adds up;
 *  - a product's activations are held in the 16-bit type that the tensor cores take.
 *
 * A function that fuses gives false, and has planned nothing, if its pattern is not there. */
#pragma once

#include "ops/ops.h"

enum { WINDOW = 64 }; /* of nodes, within which users are looked for */

/* ---- graph.c ---- */

static inline const node *node_at(const struct plan *plan, int index) {
    return index < plan->graph->n_nodes && index - plan->at < WINDOW ? plan->graph->nodes[index]
                                                                     : NULL;
}

/* The place of a node that is yet to be planned, or -1. */
int index_of(const struct plan *plan, const node *op);

/* The next node after this one that does any work, or NULL. */
const node *following(const struct plan *plan, const node *op);

/* Marks a node as planned. It takes NULL too. */
void absorb(struct plan *plan, const node *op);

/* If nothing reads a node's result, directly or through views, but nodes that pass the test, this
 * gives the place of the last of them. Otherwise it gives 0. The test gets the operand's number. */
typedef bool user_test(const node *user, int operand, const void *data);
int last_user(const struct plan *plan, const node *op, user_test *test, const void *data);

bool only_feeds(const struct plan *plan, const node *op, const node *user);

/* What a tensor is a view of, or else the tensor itself. */
static inline const node *base_of(const node *tensor) {
    return tensor->view_src ? tensor->view_src : tensor;
}

/* Holds a result as [parts, rows, columns], in a temporary that was made for the present node. */
void hold(struct plan *plan, const node *op, view parts, int until);
bool is_held(const struct plan *plan, const node *tensor);

/* A tensor, wherever it is: with four axes if it is in one part, or as [parts, rows, columns]. */
view held_view(const struct plan *plan, const node *tensor);
view parts_of(const struct plan *plan, const node *tensor);

/* ---- products.c ---- */

/* A product of rows with one matrix of a model's weights. */
bool is_projection(const node *op);

static inline bool is_quantised(const node *product) {
    return !element_type(product->src[0]->type);
}

/* A gate whose two operands are tensors of their own. */
bool is_split_glu(const node *op);

/* Where a node should write its result, with four axes: to its own memory, or to be held. */
view place_for_activations(struct plan *plan, const node *op);

/* Launches one projection, or two of the same activations together where their weights allow. Each
 * of `parts` gets partial sums of this type, in a temporary. `second` may be NULL. */
void project(struct plan *plan, const node *first, const node *second, tilec_type type,
             view parts[2]);

bool fuse_product(struct plan *plan, const node *op);
bool fuse_glu(struct plan *plan, const node *op);

/* ---- heads.c ---- */

/* The nodes that lead to the queries, and to each of the caches. Of a branch, only the product is
 * sure to be there. */
struct heads {
    const node *first, *attention;
    struct branch {
        const node *product, *bias, *norm, *scaling, *rope, *write;
    } branches[3];
};

/* Whether all the work from a projection to an attention is in three such branches. */
bool match_heads(const struct plan *plan, const node *first, struct heads *heads);

/* Plans all of that but the products, given their partial sums. */
void finish_heads(struct plan *plan, const struct heads *heads, const view parts[3]);

bool fuse_heads(struct plan *plan, const node *op);
bool fuse_attention(struct plan *plan, const node *op);

/* ---- The other patterns, each in its own file ---- */

/* The product that scales an RMS norm by a row of weights, or NULL. */
const node *scaling_of(const struct plan *plan, const node *norm);
bool sums_parts(const node *add, int operand);

/* The residual or the bias that the node `add` adds to a result that nothing else reads, or NULL.
 */
const node *addend_of(const struct plan *plan, const node *op, const node *add);
bool fuse_norm(struct plan *plan, const node *op);

/* Whether fuse_token takes a product, which then wants its activations in f32. It takes NULL too.
 */
bool projects_token(const struct device *device, const node *op);
bool fuse_token(struct plan *plan, const node *op);

bool fuse_routing(struct plan *plan, const node *op);
bool fuse_mixture(struct plan *plan, const node *op);
