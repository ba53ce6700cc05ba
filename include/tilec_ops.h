/* The library of operations.
 *
 * Each function queues one operation, as tilec_launch does for the kernel of the same name in the
 * NULL module. Its options go by name in `more`, which may be NULL when `count` is 0:
 *
 *     tilec_arg causal = tilec_integer_arg("causal", 1);
 *     tilec_attention(stream, &q, &k, &v, &o, &causal, 1);
 *
 * Tensors may have any strides, alignment and size, and "..." stands for any batch axes. The types
 * I and J are i32 or i64. Other letters are f32, f16 or bf16 unless more is said, and sums are kept
 * in f32. The output of a norm, a softmax, rope or an elementwise operation may be the same view as
 * an input. tilec_kernel_output gives the shape of a result beforehand, and tilec_kernel_scratch
 * the scratch memory that it takes.
 */
#ifndef TILEC_OPS_H
#define TILEC_OPS_H

#include "tilec.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef enum tilec_activation {
    TILEC_NO_ACTIVATION = 0,
    TILEC_RELU = 1,
    TILEC_SILU = 2,
    TILEC_GELU = 3,
    TILEC_GELU_TANH = 4
} tilec_activation;

/* What a loss gives for its rows. */
typedef enum tilec_reduction { TILEC_MEAN, TILEC_SUM, TILEC_NO_REDUCTION } tilec_reduction;

/* The block formats of GGUF files. These are not the numbers that the files use. */
typedef enum tilec_format {
    TILEC_NO_FORMAT = 0,
    TILEC_Q8_0 = 1,
    TILEC_Q4_0 = 2,
    TILEC_Q4_K = 3,
    TILEC_Q5_K = 4,
    TILEC_Q6_K = 5,
    TILEC_Q4_1 = 6,
    TILEC_Q5_0 = 7,
    TILEC_Q5_1 = 8,
    TILEC_Q2_K = 9,
    TILEC_Q3_K = 10,
    TILEC_Q1_0 = 11,
    TILEC_Q2_0 = 12,
    TILEC_TQ1_0 = 13,
    TILEC_TQ2_0 = 14,
    TILEC_MXFP4 = 15,
    TILEC_NVFP4 = 16,
    TILEC_IQ4_NL = 17,
    TILEC_IQ4_XS = 18,
    TILEC_IQ3_S = 19,
    TILEC_IQ3_XXS = 20,
    TILEC_IQ2_S = 21,
    TILEC_IQ2_XS = 22,
    TILEC_IQ2_XXS = 23,
    TILEC_IQ1_M = 24,
    TILEC_IQ1_S = 25
} tilec_format;

typedef enum tilec_metric {
    TILEC_L2 = 0,                /* the Euclidean distance */
    TILEC_SQL2 = 1,              /* its square */
    TILEC_COSINE = 2,            /* 1 - the cosine; that of a zero vector is 0 */
    TILEC_DOT = 3,               /* the largest ranks first */
    TILEC_COSINE_SIMILARITY = 4, /* the cosine; the largest ranks first */
    TILEC_HAMMING = 5            /* the bits that differ between vectors of u8 */
} tilec_metric;

/* tools/operations.py writes this part from the declarations in src/ops/. */

/* `o = softmax(q k' scale) v`. G divides H, and D and V are at most 576. With `causal`, query i
 * sees the keys up to i + S - L. A query that sees none gives zeros. The manual's page on
 * attention defines the other options.
 * Parameters: q: T[..., H, L, D], k: X[..., G, S, D], v: Y[..., G, S, V], o: U[..., H, L, V]
 * Options: scale = 1 / sqrt(D), causal = false, mask: E[..., H, L, S], window = 0, softcap = 0,
 * kv_len: I[...], block_table: J[..., N], lse: f32[..., H, L], sinks: f32[H], slopes: f32[H],
 * mask_scale: f32[H], q_starts: I[A], k_starts: I[A], k_format = TILEC_NO_FORMAT,
 * v_format = TILEC_NO_FORMAT, allow_rounding = false, dropout = 0, seed: W[...],
 * repeatable = false */
TILEC_API tilec_status tilec_attention(tilec_stream *stream, const tilec_tensor *q,
                                       const tilec_tensor *k, const tilec_tensor *v,
                                       const tilec_tensor *o, const tilec_arg *more, size_t count);

/* The gradients of `attention`, from its `o` and `lse` and with the options that it had. Unless
 * it is `repeatable`, the rounding of grad_q can differ between runs on a GPU.
 * Parameters: q: T[..., H, L, D], k: X[..., G, S, D], v: Y[..., G, S, V], o: U[..., H, L, V],
 * lse: f32[..., H, L], grad_o: U[..., H, L, V], grad_q: T[..., H, L, D],
 * grad_k: X[..., G, S, D], grad_v: Y[..., G, S, V]
 * Options: scale = 1 / sqrt(D), causal = false, mask: E[..., H, L, S], window = 0, softcap = 0,
 * kv_len: I[...], slopes: f32[H], mask_scale: f32[H], q_starts: I[A], k_starts: I[A],
 * dropout = 0, seed: W[...], repeatable = false, grad_lse: f32[..., H, L],
 * grad_scores: f32[..., H, L, S] */
TILEC_API tilec_status tilec_attention_backward(
    tilec_stream *stream, const tilec_tensor *q, const tilec_tensor *k, const tilec_tensor *v,
    const tilec_tensor *o, const tilec_tensor *lse, const tilec_tensor *grad_o,
    const tilec_tensor *grad_q, const tilec_tensor *grad_k, const tilec_tensor *grad_v,
    const tilec_arg *more, size_t count);

/* Rotary position embedding. Pair k of each vector turns through its position times
 * `frequencies[k]`, which is base^(-2k / dims) by default. The pair is elements k and k + dims /
 * 2, or with `interleaved` 2k and 2k + 1. Elements from `dims` on are copied, and the others are
 * multiplied by `scale`. In place of `positions`, pair k may follow `coordinates[..., axes[k]]`,
 * or `cosines` and `sines` may give the factors of each of the first P elements.
 * Parameters: x: T[..., H, L, D], positions: I[..., L] = NULL, y: T[..., H, L, D]
 * Options: base = 10000, interleaved = false, dims = D, frequencies: f32[F], scale = 1,
 * coordinates: I[..., L, A], axes: J[F], cosines: C[..., L, P], sines: C[..., L, P] */
TILEC_API tilec_status tilec_rope(tilec_stream *stream, const tilec_tensor *x,
                                  const tilec_tensor *positions, const tilec_tensor *y,
                                  const tilec_arg *more, size_t count);

/* The gradient of `rope`, which turns each pair back.
 * Parameters: grad_y: T[..., H, L, D], positions: I[..., L] = NULL, grad_x: T[..., H, L, D]
 * Options: base = 10000, interleaved = false, dims = D, frequencies: f32[F], scale = 1,
 * coordinates: I[..., L, A], axes: J[F], cosines: C[..., L, P], sines: C[..., L, P] */
TILEC_API tilec_status tilec_rope_backward(tilec_stream *stream, const tilec_tensor *grad_y,
                                           const tilec_tensor *positions,
                                           const tilec_tensor *grad_x, const tilec_arg *more,
                                           size_t count);

/* Convolution along one axis, as PyTorch's. The channels form C / F groups.
 * Parameters: x: T[..., C, W], filters: T[O, F, S], y: U[..., O, Q]
 * Options: bias: V[O], stride = 1, padding = 0, dilation = 1 */
TILEC_API tilec_status tilec_conv1d(tilec_stream *stream, const tilec_tensor *x,
                                    const tilec_tensor *filters, const tilec_tensor *y,
                                    const tilec_arg *more, size_t count);

/* Convolution along two axes, as PyTorch's. The channels form C / F groups. The options that end
 * in _x give the last axis values of its own.
 * Parameters: x: T[..., C, H, W], filters: T[O, F, R, S], y: U[..., O, P, Q]
 * Options: bias: V[O], stride = 1, padding = 0, dilation = 1, stride_x = stride,
 * padding_x = padding, dilation_x = dilation */
TILEC_API tilec_status tilec_conv2d(tilec_stream *stream, const tilec_tensor *x,
                                    const tilec_tensor *filters, const tilec_tensor *y,
                                    const tilec_arg *more, size_t count);

/* `y = U(x)`. It converts any type to any other, as a kernel's cast does.
 * Parameters: x: T[...], y: U[...] */
TILEC_API tilec_status tilec_copy(tilec_stream *stream, const tilec_tensor *x,
                                  const tilec_tensor *y, const tilec_arg *more, size_t count);

/* `y = a + b`. The inputs broadcast. They may be integers, which wrap.
 * Parameters: a: T[...], b: V[...], y: U[...] */
TILEC_API tilec_status tilec_add(tilec_stream *stream, const tilec_tensor *a, const tilec_tensor *b,
                                 const tilec_tensor *y, const tilec_arg *more, size_t count);

/* `y = a - b`. The inputs broadcast. They may be integers, which wrap.
 * Parameters: a: T[...], b: V[...], y: U[...] */
TILEC_API tilec_status tilec_sub(tilec_stream *stream, const tilec_tensor *a, const tilec_tensor *b,
                                 const tilec_tensor *y, const tilec_arg *more, size_t count);

/* `y = a b`. The inputs broadcast. They may be integers, which wrap.
 * Parameters: a: T[...], b: V[...], y: U[...] */
TILEC_API tilec_status tilec_mul(tilec_stream *stream, const tilec_tensor *a, const tilec_tensor *b,
                                 const tilec_tensor *y, const tilec_arg *more, size_t count);

/* `y = a / b`. The inputs broadcast. They may be integers, whose quotient truncates.
 * Parameters: a: T[...], b: V[...], y: U[...] */
TILEC_API tilec_status tilec_div(tilec_stream *stream, const tilec_tensor *a, const tilec_tensor *b,
                                 const tilec_tensor *y, const tilec_arg *more, size_t count);

/* `y = max(x, 0)`.
 * Parameters: x: T[...], y: U[...] */
TILEC_API tilec_status tilec_relu(tilec_stream *stream, const tilec_tensor *x,
                                  const tilec_tensor *y, const tilec_arg *more, size_t count);

/* `y = x sigmoid(x)`.
 * Parameters: x: T[...], y: U[...] */
TILEC_API tilec_status tilec_silu(tilec_stream *stream, const tilec_tensor *x,
                                  const tilec_tensor *y, const tilec_arg *more, size_t count);

/* GELU in its exact form, with erf.
 * Parameters: x: T[...], y: U[...] */
TILEC_API tilec_status tilec_gelu(tilec_stream *stream, const tilec_tensor *x,
                                  const tilec_tensor *y, const tilec_arg *more, size_t count);

/* GELU in its approximation by tanh.
 * Parameters: x: T[...], y: U[...] */
TILEC_API tilec_status tilec_gelu_tanh(tilec_stream *stream, const tilec_tensor *x,
                                       const tilec_tensor *y, const tilec_arg *more, size_t count);

/* `y = silu(gate) up`.
 * Parameters: gate: T[...], up: V[...], y: U[...] */
TILEC_API tilec_status tilec_swiglu(tilec_stream *stream, const tilec_tensor *gate,
                                    const tilec_tensor *up, const tilec_tensor *y,
                                    const tilec_arg *more, size_t count);

/* `y = gelu(gate) up`.
 * Parameters: gate: T[...], up: V[...], y: U[...] */
TILEC_API tilec_status tilec_geglu(tilec_stream *stream, const tilec_tensor *gate,
                                   const tilec_tensor *up, const tilec_tensor *y,
                                   const tilec_arg *more, size_t count);

/* `y = gelu_tanh(gate) up`.
 * Parameters: gate: T[...], up: V[...], y: U[...] */
TILEC_API tilec_status tilec_geglu_tanh(tilec_stream *stream, const tilec_tensor *gate,
                                        const tilec_tensor *up, const tilec_tensor *y,
                                        const tilec_arg *more, size_t count);

/* The gradient of `relu`, `silu`, `gelu` or `gelu_tanh`.
 * Parameters: x: T[...], grad_y: U[...], grad_x: T[...], activation */
TILEC_API tilec_status tilec_activation_backward(tilec_stream *stream, const tilec_tensor *x,
                                                 const tilec_tensor *grad_y,
                                                 const tilec_tensor *grad_x,
                                                 tilec_activation activation, const tilec_arg *more,
                                                 size_t count);

/* The gradients of `activation(gate) up`, which is `swiglu`, `geglu` or `geglu_tanh`.
 * Parameters: gate: T[...], up: V[...], grad_y: U[...], grad_gate: T[...], grad_up: V[...],
 * activation */
TILEC_API tilec_status tilec_gate_backward(tilec_stream *stream, const tilec_tensor *gate,
                                           const tilec_tensor *up, const tilec_tensor *grad_y,
                                           const tilec_tensor *grad_gate,
                                           const tilec_tensor *grad_up, tilec_activation activation,
                                           const tilec_arg *more, size_t count);

/* The mean of `-log(softmax(logits)[label])`, over the rows whose label is not `ignore_index`.
 * The loss has no axes unless `reduction` is none. A label that names no class gives NaN.
 * Parameters: logits: T[..., N], labels: I[...], loss: f32[...]
 * Options: reduction = TILEC_MEAN, ignore_index = -100, label_smoothing = 0, softcap = 0 */
TILEC_API tilec_status tilec_cross_entropy(tilec_stream *stream, const tilec_tensor *logits,
                                           const tilec_tensor *labels, const tilec_tensor *loss,
                                           const tilec_arg *more, size_t count);

/* The gradient of `cross_entropy`. If `grad_loss` is left out, it is 1.
 * Parameters: logits: T[..., N], labels: I[...], grad_logits: T[..., N]
 * Options: grad_loss: f32[...], reduction = TILEC_MEAN, ignore_index = -100,
 * label_smoothing = 0, softcap = 0 */
TILEC_API tilec_status tilec_cross_entropy_backward(tilec_stream *stream,
                                                    const tilec_tensor *logits,
                                                    const tilec_tensor *labels,
                                                    const tilec_tensor *grad_logits,
                                                    const tilec_arg *more, size_t count);

/* `cross_entropy(x weight' + bias, labels)`, which holds the logits of only a chunk of rows.
 * Parameters: x: T[..., K], weight: V[N, K], labels: I[...], loss: f32[...]
 * Options: bias: W[N], reduction = TILEC_MEAN, ignore_index = -100, label_smoothing = 0,
 * softcap = 0 */
TILEC_API tilec_status tilec_linear_cross_entropy(tilec_stream *stream, const tilec_tensor *x,
                                                  const tilec_tensor *weight,
                                                  const tilec_tensor *labels,
                                                  const tilec_tensor *loss, const tilec_arg *more,
                                                  size_t count);

/* The loss of `linear_cross_entropy` and those of its gradients that are asked for, in one pass.
 * If `grad_loss` is left out, it is 1.
 * Parameters: x: T[..., K], weight: V[N, K], labels: I[...], loss: f32[...]
 * Options: bias: W[N], grad_loss: f32[...], grad_x: T[..., K], grad_weight: V[N, K],
 * grad_bias: W[N], reduction = TILEC_MEAN, ignore_index = -100, label_smoothing = 0, softcap = 0 */
TILEC_API tilec_status tilec_linear_cross_entropy_backward(
    tilec_stream *stream, const tilec_tensor *x, const tilec_tensor *weight,
    const tilec_tensor *labels, const tilec_tensor *loss, const tilec_arg *more, size_t count);

/* The gradients of `matmul`. Each product of the batch has gradients of its own, so rows that
 * share b and the bias should be given as one matrix. Any of the three may be left out.
 * Parameters: a: T[..., M, K], b: V[..., K, N], grad_c: U[..., M, N],
 * grad_a: T[..., M, K] = NULL, grad_b: V[..., K, N] = NULL
 * Options: bias: W[N], grad_bias: W[..., N], activation = TILEC_NO_ACTIVATION,
 * allow_rounding = false */
TILEC_API tilec_status tilec_matmul_backward(tilec_stream *stream, const tilec_tensor *a,
                                             const tilec_tensor *b, const tilec_tensor *grad_c,
                                             const tilec_tensor *grad_a, const tilec_tensor *grad_b,
                                             const tilec_arg *more, size_t count);

/* The gradients of `matmul_experts`, for weights that are not quantised. Either may be left out.
 * Parameters: a: T[M, X, K], w: V[E, N, K], ids: I[M, S], grad_c: U[M, S, N],
 * grad_a: T[M, X, K] = NULL, grad_w: V[E, N, K] = NULL
 * Options: allow_rounding = false */
TILEC_API tilec_status tilec_matmul_experts_backward(tilec_stream *stream, const tilec_tensor *a,
                                                     const tilec_tensor *w, const tilec_tensor *ids,
                                                     const tilec_tensor *grad_c,
                                                     const tilec_tensor *grad_a,
                                                     const tilec_tensor *grad_w,
                                                     const tilec_arg *more, size_t count);

/* `c[m, s] = a[m, s] w[ids[m, s]]'`, as in a mixture of experts. If X is 1, a token's experts
 * share its row of a. With a `format`, the rows of w are quantised. An id that names no expert
 * gives zeros.
 * Parameters: a: T[M, X, K], w: V[E, N, K], ids: I[M, S], c: U[M, S, N]
 * Options: format = TILEC_NO_FORMAT, allow_rounding = false, allow_int8 = false */
TILEC_API tilec_status tilec_matmul_experts(tilec_stream *stream, const tilec_tensor *a,
                                            const tilec_tensor *w, const tilec_tensor *ids,
                                            const tilec_tensor *c, const tilec_arg *more,
                                            size_t count);

/* `c = activation(a b + bias)`. The batch axes of a and b broadcast, and either may be a vector.
 * They may differ in type. They may also both be 8-bit floats; or i8, with c and bias of i32 and
 * no activation.
 * Parameters: a: T[..., M, K], b: V[..., K, N], c: U[..., M, N]
 * Options: bias: W[N], activation = TILEC_NO_ACTIVATION, allow_rounding = false */
TILEC_API tilec_status tilec_matmul(tilec_stream *stream, const tilec_tensor *a,
                                    const tilec_tensor *b, const tilec_tensor *c,
                                    const tilec_arg *more, size_t count);

/* `c = activation(a w' + bias)`, with `w` decoded as `format` says. Each row of w is K weights
 * as a GGUF file holds them. The batch axes of a and w broadcast.
 * Parameters: a: T[..., M, K], w: u8[..., N, R], c: U[..., M, N], format
 * Options: allow_rounding = false, allow_int8 = false, bias: W[N],
 * activation = TILEC_NO_ACTIVATION */
TILEC_API tilec_status tilec_matmul_quant(tilec_stream *stream, const tilec_tensor *a,
                                          const tilec_tensor *w, const tilec_tensor *c,
                                          tilec_format format, const tilec_arg *more, size_t count);

/* Each row of `x` in a block format, with the bytes that ggml gives. The manual's page on
 * quantised weights lists the formats that can be written.
 * Parameters: x: T[..., N], w: u8[..., R], format */
TILEC_API tilec_status tilec_quantize_rows(tilec_stream *stream, const tilec_tensor *x,
                                           const tilec_tensor *w, tilec_format format,
                                           const tilec_arg *more, size_t count);

/* The weights that each row of `w` holds in a block format. They are f32 by default.
 * Parameters: w: u8[..., R], y: T[..., N], format */
TILEC_API tilec_status tilec_dequantize_rows(tilec_stream *stream, const tilec_tensor *w,
                                             const tilec_tensor *y, tilec_format format,
                                             const tilec_arg *more, size_t count);

/* `y = x / sqrt(mean(x x) + eps) weight`. With `residual`, x + residual takes the place of x,
 * and is also written to `total`. The weight may be left out.
 * Parameters: x: T[..., N], weight: W[N] = NULL, y: U[..., N]
 * Options: eps = 1e-6, residual: T[..., N], total: T[..., N] */
TILEC_API tilec_status tilec_rms_norm(tilec_stream *stream, const tilec_tensor *x,
                                      const tilec_tensor *weight, const tilec_tensor *y,
                                      const tilec_arg *more, size_t count);

/* `y = (x - mean(x)) / sqrt(variance(x) + eps) weight + bias`. The weight may be left out.
 * Parameters: x: T[..., N], weight: W[N] = NULL, y: U[..., N]
 * Options: bias: W[N], eps = 1e-5 */
TILEC_API tilec_status tilec_layer_norm(tilec_stream *stream, const tilec_tensor *x,
                                        const tilec_tensor *weight, const tilec_tensor *y,
                                        const tilec_arg *more, size_t count);

/* `y = x / sqrt(sum(x x))`. It is right however tiny or huge the row is, and a row of zeros
 * stays zeros.
 * Parameters: x: T[..., N], y: T[..., N] */
TILEC_API tilec_status tilec_l2_normalize(tilec_stream *stream, const tilec_tensor *x,
                                          const tilec_tensor *y, const tilec_arg *more,
                                          size_t count);

/* The gradients of `rms_norm`. grad_x is also that of `residual`, and includes `grad_total`.
 * Parameters: x: T[..., N], weight: W[N] = NULL, grad_y: U[..., N], grad_x: T[..., N],
 * grad_weight: W[N] = NULL
 * Options: eps = 1e-6, residual: T[..., N], grad_total: T[..., N] */
TILEC_API tilec_status tilec_rms_norm_backward(tilec_stream *stream, const tilec_tensor *x,
                                               const tilec_tensor *weight,
                                               const tilec_tensor *grad_y,
                                               const tilec_tensor *grad_x,
                                               const tilec_tensor *grad_weight,
                                               const tilec_arg *more, size_t count);

/* The gradients of `layer_norm`.
 * Parameters: x: T[..., N], weight: W[N] = NULL, grad_y: U[..., N], grad_x: T[..., N],
 * grad_weight: W[N] = NULL
 * Options: grad_bias: W[N], eps = 1e-5 */
TILEC_API tilec_status tilec_layer_norm_backward(tilec_stream *stream, const tilec_tensor *x,
                                                 const tilec_tensor *weight,
                                                 const tilec_tensor *grad_y,
                                                 const tilec_tensor *grad_x,
                                                 const tilec_tensor *grad_weight,
                                                 const tilec_arg *more, size_t count);

/* The gradient of `l2_normalize`. That of a row of zeros is zeros.
 * Parameters: x: T[..., N], grad_y: T[..., N], grad_x: T[..., N] */
TILEC_API tilec_status tilec_l2_normalize_backward(tilec_stream *stream, const tilec_tensor *x,
                                                   const tilec_tensor *grad_y,
                                                   const tilec_tensor *grad_x,
                                                   const tilec_arg *more, size_t count);

/* The sum of each row.
 * Parameters: x: T[..., N], y: U[...] */
TILEC_API tilec_status tilec_sum(tilec_stream *stream, const tilec_tensor *x, const tilec_tensor *y,
                                 const tilec_arg *more, size_t count);

/* `y = sum(x x)`.
 * Parameters: x: T[..., D], y: f32[...] */
TILEC_API tilec_status tilec_squared_norms(tilec_stream *stream, const tilec_tensor *x,
                                           const tilec_tensor *y, const tilec_arg *more,
                                           size_t count);

/* The place of each row's first smallest element. NaN is skipped, and a row with nothing else
 * gives 0.
 * Parameters: x: T[..., N], ids: I[...] */
TILEC_API tilec_status tilec_argmin(tilec_stream *stream, const tilec_tensor *x,
                                    const tilec_tensor *ids, const tilec_arg *more, size_t count);

/* The place of each row's first largest element. NaN is skipped, and a row with nothing else
 * gives 0.
 * Parameters: x: T[..., N], ids: I[...] */
TILEC_API tilec_status tilec_argmax(tilec_stream *stream, const tilec_tensor *x,
                                    const tilec_tensor *ids, const tilec_arg *more, size_t count);

/* `y = softmax(x scale + mask)`. The mask broadcasts, and may be bools that say which elements
 * count. A row of nothing but -inf gives zeros.
 * Parameters: x: T[..., N], y: T[..., N]
 * Options: scale = 1, mask: E[..., N] */
TILEC_API tilec_status tilec_softmax(tilec_stream *stream, const tilec_tensor *x,
                                     const tilec_tensor *y, const tilec_arg *more, size_t count);

/* `y = log(softmax(x scale + mask))`. A row of nothing but -inf stays so.
 * Parameters: x: T[..., N], y: T[..., N]
 * Options: scale = 1, mask: E[..., N] */
TILEC_API tilec_status tilec_log_softmax(tilec_stream *stream, const tilec_tensor *x,
                                         const tilec_tensor *y, const tilec_arg *more,
                                         size_t count);

/* The gradient of `softmax`, from its result.
 * Parameters: y: T[..., N], grad_y: T[..., N], grad_x: T[..., N]
 * Options: scale = 1 */
TILEC_API tilec_status tilec_softmax_backward(tilec_stream *stream, const tilec_tensor *y,
                                              const tilec_tensor *grad_y,
                                              const tilec_tensor *grad_x, const tilec_arg *more,
                                              size_t count);

/* The gradient of `log_softmax`, from its result.
 * Parameters: y: T[..., N], grad_y: T[..., N], grad_x: T[..., N]
 * Options: scale = 1 */
TILEC_API tilec_status tilec_log_softmax_backward(tilec_stream *stream, const tilec_tensor *y,
                                                  const tilec_tensor *grad_y,
                                                  const tilec_tensor *grad_x, const tilec_arg *more,
                                                  size_t count);

/* `y = table[ids]`. An id outside the table gives zeros, and any type converts to any other.
 * With a `format`, the table is like the weights of matmul_quant, and its rows are decoded.
 * Parameters: table: T[R, C], ids: I[...], y: U[..., N]
 * Options: format = TILEC_NO_FORMAT */
TILEC_API tilec_status tilec_gather_rows(tilec_stream *stream, const tilec_tensor *table,
                                         const tilec_tensor *ids, const tilec_tensor *y,
                                         const tilec_arg *more, size_t count);

/* `table[ids] = x`. An id outside the table is skipped, and any type converts to any other. With
 * a `format`, the rows are quantised as by quantize_rows.
 * Parameters: table: T[R, C], ids: I[...], x: U[..., N]
 * Options: format = TILEC_NO_FORMAT */
TILEC_API tilec_status tilec_scatter_rows(tilec_stream *stream, const tilec_tensor *table,
                                          const tilec_tensor *ids, const tilec_tensor *x,
                                          const tilec_arg *more, size_t count);

/* The gradient of `gather_rows`. It adds by atomics, so the rounding for an id that comes three
 * times or more can differ between runs.
 * Parameters: grad_y: T[..., N], ids: I[...], grad_table: f32[R, N] */
TILEC_API tilec_status tilec_gather_rows_backward(tilec_stream *stream, const tilec_tensor *grad_y,
                                                  const tilec_tensor *ids,
                                                  const tilec_tensor *grad_table,
                                                  const tilec_arg *more, size_t count);

/* The K best elements of each row, and their places. The best comes first. Ties go by place, and
 * NaN is worst.
 * Parameters: x: T[..., N], values: T[..., K], ids: i64[..., K]
 * Options: k = K, largest = true */
TILEC_API tilec_status tilec_topk(tilec_stream *stream, const tilec_tensor *x,
                                  const tilec_tensor *values, const tilec_tensor *ids,
                                  const tilec_arg *more, size_t count);

/* Each query's score for each row of the base. Vectors may also be of i8 or u8.
 * Parameters: queries: T[..., D], base: U[N, D], scores: f32[..., N]
 * Options: metric = TILEC_L2 */
TILEC_API tilec_status tilec_distances(tilec_stream *stream, const tilec_tensor *queries,
                                       const tilec_tensor *base, const tilec_tensor *scores,
                                       const tilec_arg *more, size_t count);

/* Sorts rows into lists by their labels. List n has the rows from members[starts[n]] to just
 * before members[starts[n + 1]], in ascending order. Rows whose labels name no list come after
 * the last.
 * Parameters: labels: I[N], starts: i32[S], members: i32[N]
 * Options: lists = S - 1 */
TILEC_API tilec_status tilec_ivf_lists(tilec_stream *stream, const tilec_tensor *labels,
                                       const tilec_tensor *starts, const tilec_tensor *members,
                                       const tilec_arg *more, size_t count);

/* Short codes for the rows in the lists of ivf_lists, for ivf_search_codes. Each has a bit for
 * each of E dimensions, which is D rounded up to a multiple of 32, and one more word, so W is E
 * / 32 + 1. They lie in G blocks of B = 128 rows. `rotation` is random, and `anchors` are the
 * rotated centroids.
 * Parameters: base: T[N, D], centroids: f32[L, D], starts: i32[S], members: i32[N],
 * codes: u32[G, W, B], rotation: f32[E, D], anchors: f32[L, E]
 * Options: metric = TILEC_L2, seed = 0 */
TILEC_API tilec_status tilec_ivf_encode(tilec_stream *stream, const tilec_tensor *base,
                                        const tilec_tensor *centroids, const tilec_tensor *starts,
                                        const tilec_tensor *members, const tilec_tensor *codes,
                                        const tilec_tensor *rotation, const tilec_tensor *anchors,
                                        const tilec_arg *more, size_t count);

/* Each query's K best rows in the `probes` lists whose centroids are best for it. `starts` and
 * `members` come from ivf_lists, and `vectors` are the base's rows in the order of `members`.
 * The results and the filters are as for knn, and go by the ids in `members`. `norms` are those
 * of `vectors`.
 * Parameters: queries: T[..., D], vectors: U[N, D], centroids: f32[L, D], starts: i32[S],
 * members: i32[N], ids: i64[..., K], scores: f32[..., K]
 * Options: k = K, probes = 16, metric = TILEC_L2, allow: A[..., F], exclude: I[...],
 * norms: f32[N] */
TILEC_API tilec_status tilec_ivf_search(tilec_stream *stream, const tilec_tensor *queries,
                                        const tilec_tensor *vectors, const tilec_tensor *centroids,
                                        const tilec_tensor *starts, const tilec_tensor *members,
                                        const tilec_tensor *ids, const tilec_tensor *scores,
                                        const tilec_arg *more, size_t count);

/* As ivf_search, but the lists are scanned by what ivf_encode made for the same metric. The best
 * `candidates` by those estimates are then scored exactly, from the base in its own order.
 * Parameters: queries: T[..., D], base: U[N, D], centroids: f32[L, D], starts: i32[S],
 * members: i32[N], codes: u32[G, W, B], rotation: f32[E, D], anchors: f32[L, E],
 * ids: i64[..., K], scores: f32[..., K]
 * Options: k = K, probes = 16, metric = TILEC_L2, allow: A[..., F], exclude: I[...],
 * candidates = max(10 K, 64) */
TILEC_API tilec_status tilec_ivf_search_codes(
    tilec_stream *stream, const tilec_tensor *queries, const tilec_tensor *base,
    const tilec_tensor *centroids, const tilec_tensor *starts, const tilec_tensor *members,
    const tilec_tensor *codes, const tilec_tensor *rotation, const tilec_tensor *anchors,
    const tilec_tensor *ids, const tilec_tensor *scores, const tilec_arg *more, size_t count);

/* K centroids for the rows of x, and each row's nearest. The iterations see a random `sample` of
 * the rows. The same seed gives the same bits on the same device. No cluster is empty, and a row
 * that is not finite gets the label -1. With a cosine as the metric, the centroids have length
 * 1.
 * Parameters: x: T[N, D], centroids: f32[K, D], labels: i64[N]
 * Options: k = K, metric = TILEC_L2, iterations = 20, seed = 0, sample = max(256 K, 65536) */
TILEC_API tilec_status tilec_kmeans(tilec_stream *stream, const tilec_tensor *x,
                                    const tilec_tensor *centroids, const tilec_tensor *labels,
                                    const tilec_arg *more, size_t count);

/* Each query's K best rows, exactly. The best comes first. Ties go to the lower id, NaN is never
 * chosen, and a missing place has the id -1 and the worst infinity. Only rows that `allow` has
 * take part: it is N bools, or their bits in u8 with the lowest first, for all queries or for
 * each. A query's row `exclude` is left out too. `norms`, from squared_norms, saves a reading of
 * the base.
 * Parameters: queries: T[..., D], base: U[N, D], ids: i64[..., K], scores: f32[..., K]
 * Options: k = K, metric = TILEC_L2, allow: A[..., F], norms: f32[N], exclude: I[...] */
TILEC_API tilec_status tilec_knn(tilec_stream *stream, const tilec_tensor *queries,
                                 const tilec_tensor *base, const tilec_tensor *ids,
                                 const tilec_tensor *scores, const tilec_arg *more, size_t count);

/* The best K of P shards' results. These may be in any order, and each shard's offset is added
 * to its ids.
 * Parameters: shard_ids: i64[..., P, L], shard_scores: f32[..., P, L], ids: i64[..., K],
 * scores: f32[..., K]
 * Options: k = K, metric = TILEC_L2, offsets: i64[P] */
TILEC_API tilec_status tilec_knn_merge(tilec_stream *stream, const tilec_tensor *shard_ids,
                                       const tilec_tensor *shard_scores, const tilec_tensor *ids,
                                       const tilec_tensor *scores, const tilec_arg *more,
                                       size_t count);

/* `y = round(x / step)`, from -127 to 127, where `step` is `limit / 127`. Larger elements
 * saturate, and NaN gives 0.
 * Parameters: x: T[N, D], y: i8[N, D], step: f32[]
 * Options: limit = max(abs(x)) */
TILEC_API tilec_status tilec_quantize_i8(tilec_stream *stream, const tilec_tensor *x,
                                         const tilec_tensor *y, const tilec_tensor *step,
                                         const tilec_arg *more, size_t count);

/* A bit for each element that is above its threshold, or above 0, for the metric hamming. They
 * are packed as by numpy.packbits, so B is D / 8, rounded up.
 * Parameters: x: T[..., D], y: u8[..., B]
 * Options: thresholds: f32[D] */
TILEC_API tilec_status tilec_quantize_bits(tilec_stream *stream, const tilec_tensor *x,
                                           const tilec_tensor *y, const tilec_arg *more,
                                           size_t count);

/* All rows whose scores are at least as good as `radius`. Those of query q are at the places
 * from starts[q] to starts[q + 1], in the order of their ids, so S is Q + 1. `starts` is always
 * complete: if its last element is more than R, the rest were left out, and a second call can
 * make room. The other options are those of knn.
 * Parameters: queries: T[Q, D], base: U[N, D], starts: i64[S], ids: i64[R], scores: f32[R]
 * Options: radius = required, metric = TILEC_L2, allow: A[Q, F], norms: f32[N], exclude: I[Q] */
TILEC_API tilec_status tilec_range_search(tilec_stream *stream, const tilec_tensor *queries,
                                          const tilec_tensor *base, const tilec_tensor *starts,
                                          const tilec_tensor *ids, const tilec_tensor *scores,
                                          const tilec_arg *more, size_t count);

/* The exact K best of each query's own candidates, as knn gives them. An id that is no row of
 * the base, such as -1, is no candidate, and a repeated id counts once.
 * Parameters: queries: T[..., D], base: U[N, D], candidates: I[..., C], ids: i64[..., K],
 * scores: f32[..., K]
 * Options: k = K, metric = TILEC_L2 */
TILEC_API tilec_status tilec_rerank(tilec_stream *stream, const tilec_tensor *queries,
                                    const tilec_tensor *base, const tilec_tensor *candidates,
                                    const tilec_tensor *ids, const tilec_tensor *scores,
                                    const tilec_arg *more, size_t count);

/* The written part ends here. */

typedef struct tilec_streamed_options {
    size_t size;
    uint64_t chunk_bytes;  /* of the base; by default 64 MiB, or less on a small device */
    tilec_type convert_to; /* the type to which each chunk of the base is cast, if any */
    /* Is called on the caller's thread after each chunk, and within one that many queries make
     * slow, whose rows then count in proportion. Anything but 0 cancels the search, and leaves the
     * outputs undefined. */
    int (*progress)(void *user, int64_t rows_done, int64_t rows);
    void *progress_user;
} tilec_streamed_options;

/* tilec_knn for a base of any size, a chunk at a time. base, allow and norms may each be on a cpu
 * device, such as in a buffer that borrows the caller's memory or a mapped file; what is on the
 * stream's own device is read in place. Returns when the search is done, and cannot be recorded. */
TILEC_API tilec_status tilec_knn_streamed(tilec_stream *stream, const tilec_tensor *queries,
                                          const tilec_tensor *base, const tilec_tensor *ids,
                                          const tilec_tensor *scores, const tilec_arg *more,
                                          size_t count, const tilec_streamed_options *options);

#ifdef __cplusplus
}
#endif
#endif
