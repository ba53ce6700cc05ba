/* Each of these plans one of ggml's nodes. nodes.c says which takes which operation. */
#pragma once

#include "plan.h"

#define PLANNER(name) void name(struct plan *plan, const node *op)

PLANNER(plan_unary);
PLANNER(plan_binary);
PLANNER(plan_glu);
PLANNER(plan_add_id);
PLANNER(plan_ramp);
PLANNER(plan_band);
PLANNER(plan_timestep_embedding);

PLANNER(plan_copy);
PLANNER(plan_repeat);
PLANNER(plan_concat);
PLANNER(plan_set);
PLANNER(plan_shift);
PLANNER(plan_get_rows);
PLANNER(plan_set_rows);

PLANNER(plan_sum);
PLANNER(plan_norm);
PLANNER(plan_group_norm);
PLANNER(plan_softmax);
PLANNER(plan_along_rows);
PLANNER(plan_count_equal);
PLANNER(plan_sort);

PLANNER(plan_mul_mat);
PLANNER(plan_mul_mat_id);
PLANNER(plan_out_prod);

PLANNER(plan_rope);
PLANNER(plan_attention);

PLANNER(plan_ssm_conv);
PLANNER(plan_ssm_scan);
PLANNER(plan_gated_delta_net);
PLANNER(plan_linear_attention);
PLANNER(plan_solve_tri);

PLANNER(plan_hyper_connection);
PLANNER(plan_indexer);
PLANNER(plan_top_k_mask);

PLANNER(plan_convolution);
PLANNER(plan_depthwise);
PLANNER(plan_im2col);
PLANNER(plan_col2im);
PLANNER(plan_pool);
PLANNER(plan_upscale);

static inline int32_t integer_of(const node *op, int index) { return op->op_params[index]; }
static inline float real_of(const node *op, int index) {
    return ggml_get_op_params_f32(op, (uint32_t)index);
}

/* An operand's view, with so many axes. */
static inline view source(const node *op, int index, int rank) {
    return last_axes(view_of(op->src[index]), rank);
}

/* A view with four axes as [rows, columns]. */
static inline view as_rows(view v) { return join(join(v, 0), 0); }

/* ---- What fuse/ shares with the plain nodes ---- */

/* Whether a product lets its activations be rounded. */
bool may_round(const node *product);

/* c = x w', where w is a view of the product's weights, or of several like them. */
void multiply(struct plan *plan, const node *product, view x, view w, view c,
              struct argument splits);

/* The operands are [parts, rows, columns], and the result [rows, columns]. */
void launch_glu(struct plan *plan, const node *op, view gate, view up, view y);

/* Launches the kernel `heads` with a node's rotation, and these other arguments. */
void launch_heads(struct plan *plan, const node *rope, const struct argument *more, size_t count);

void launch_attention(struct plan *plan, const node *op, view q, view o);
