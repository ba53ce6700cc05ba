/* Which function plans which of ggml's operations. */
#include "ops/ops.h"

/* clang-format off */
static void (*const planners[GGML_OP_COUNT])(struct plan *, const node *) = {
    [GGML_OP_UNARY] = plan_unary,
    [GGML_OP_SQR] = plan_unary,
    [GGML_OP_SQRT] = plan_unary,
    [GGML_OP_LOG] = plan_unary,
    [GGML_OP_SIN] = plan_unary,
    [GGML_OP_COS] = plan_unary,
    [GGML_OP_SCALE] = plan_unary,
    [GGML_OP_CLAMP] = plan_unary,
    [GGML_OP_LEAKY_RELU] = plan_unary,
    [GGML_OP_ADD] = plan_binary,
    [GGML_OP_SUB] = plan_binary,
    [GGML_OP_MUL] = plan_binary,
    [GGML_OP_DIV] = plan_binary,
    [GGML_OP_GLU] = plan_glu,
    [GGML_OP_ADD_ID] = plan_add_id,
    [GGML_OP_FILL] = plan_ramp,
    [GGML_OP_ARANGE] = plan_ramp,
    [GGML_OP_TRI] = plan_band,
    [GGML_OP_DIAG] = plan_band,
    [GGML_OP_TIMESTEP_EMBEDDING] = plan_timestep_embedding,
    [GGML_OP_DUP] = plan_copy,
    [GGML_OP_CPY] = plan_copy,
    [GGML_OP_CONT] = plan_copy,
    [GGML_OP_REPEAT] = plan_repeat,
    [GGML_OP_CONCAT] = plan_concat,
    [GGML_OP_SET] = plan_set,
    [GGML_OP_ACC] = plan_set,
    [GGML_OP_PAD] = plan_shift,
    [GGML_OP_PAD_REFLECT_1D] = plan_shift,
    [GGML_OP_ROLL] = plan_shift,
    [GGML_OP_GET_ROWS] = plan_get_rows,
    [GGML_OP_SET_ROWS] = plan_set_rows,
    [GGML_OP_SUM] = plan_sum,
    [GGML_OP_SUM_ROWS] = plan_sum,
    [GGML_OP_MEAN] = plan_sum,
    [GGML_OP_NORM] = plan_norm,
    [GGML_OP_RMS_NORM] = plan_norm,
    [GGML_OP_GROUP_NORM] = plan_group_norm,
    [GGML_OP_SOFT_MAX] = plan_softmax,
    [GGML_OP_L2_NORM] = plan_along_rows,
    [GGML_OP_CUMSUM] = plan_along_rows,
    [GGML_OP_ARGMAX] = plan_along_rows,
    [GGML_OP_COUNT_EQUAL] = plan_count_equal,
    [GGML_OP_ARGSORT] = plan_sort,
    [GGML_OP_TOP_K] = plan_sort,
    [GGML_OP_MUL_MAT] = plan_mul_mat,
    [GGML_OP_MUL_MAT_ID] = plan_mul_mat_id,
    [GGML_OP_OUT_PROD] = plan_out_prod,
    [GGML_OP_ROPE] = plan_rope,
    [GGML_OP_ROPE_BACK] = plan_rope,
    [GGML_OP_FLASH_ATTN_EXT] = plan_attention,
    [GGML_OP_SSM_CONV] = plan_ssm_conv,
    [GGML_OP_SSM_SCAN] = plan_ssm_scan,
    [GGML_OP_GATED_DELTA_NET] = plan_gated_delta_net,
    [GGML_OP_RWKV_WKV6] = plan_linear_attention,
    [GGML_OP_RWKV_WKV7] = plan_linear_attention,
    [GGML_OP_GATED_LINEAR_ATTN] = plan_linear_attention,
    [GGML_OP_SOLVE_TRI] = plan_solve_tri,
    [GGML_OP_CONV_2D] = plan_convolution,
    [GGML_OP_CONV_3D] = plan_convolution,
    [GGML_OP_CONV_TRANSPOSE_1D] = plan_convolution,
    [GGML_OP_CONV_TRANSPOSE_2D] = plan_convolution,
    [GGML_OP_CONV_2D_DW] = plan_depthwise,
    [GGML_OP_IM2COL] = plan_im2col,
    [GGML_OP_IM2COL_3D] = plan_im2col,
    [GGML_OP_POOL_1D] = plan_pool,
    [GGML_OP_POOL_2D] = plan_pool,
    [GGML_OP_UPSCALE] = plan_upscale,
};

/* These are missing from some versions of ggml that are still in use, so they go by their names. */
static const struct {
    const char *name;
    void (*plan)(struct plan *, const node *);
} recent[] = {
    {"COL2IM_1D", plan_col2im},
    {"DSV4_HC_COMB", plan_hyper_connection},
    {"DSV4_HC_PRE", plan_hyper_connection},
    {"DSV4_HC_POST", plan_hyper_connection},
    {"LIGHTNING_INDEXER", plan_indexer},
    {"TOP_K_MASK", plan_top_k_mask},
};
/* clang-format on */

bool computes(const node *op) { return !ggml_op_is_empty(op->op) && !ggml_is_empty(op); }

void plan_node(struct plan *plan, const node *op) {
    void (*planner)(struct plan *, const node *) = planners[op->op];
    for (size_t i = 0; !planner && i < COUNT_OF(recent); i++)
        if (strcmp(recent[i].name, ggml_op_name(op->op)) == 0) planner = recent[i].plan;
    if (planner)
        planner(plan, op);
    else
        refuse(plan, "an operation is not supported");
}
