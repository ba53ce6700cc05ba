/* The library of operations.
 *
 * Each function queues one operation, as tilec_launch does for the kernel of the same name in the
 * NULL module. The tensors that it always needs are positional. The others, shown in brackets with
 * their defaults, go by name in `more`, which may be NULL when `count` is 0:
 *
 *     tilec_arg causal = tilec_integer_arg("causal", 1);
 *     tilec_attention(stream, &q, &k, &v, &o, &causal, 1);
 *
 * Tensors are f32, f16 or bf16 unless more is said, with any strides, alignment and size; "..."
 * stands for any batch axes. Sums are kept in f32. tilec_kernel_output gives the shape of a result
 * beforehand, and tilec_kernel_scratch the scratch memory that it takes.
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

/* c[..., M, N] = activation(a[..., M, K] times b[..., K, N] + bias[N]). The batch axes of a and b
 * broadcast. They may also be 8-bit floats; or i8, with c and bias of i32 and no activation.
 * [bias, activation = TILEC_NO_ACTIVATION] */
TILEC_API tilec_status tilec_matmul(tilec_stream *stream, const tilec_tensor *a,
                                    const tilec_tensor *b, const tilec_tensor *c,
                                    const tilec_arg *more, size_t count);

/* The block formats of GGUF files. These are not the numbers that the files use. */
typedef enum tilec_format {
    TILEC_NO_FORMAT = 0,
    TILEC_Q8_0 = 1,
    TILEC_Q4_0 = 2,
    TILEC_Q4_K = 3,
    TILEC_Q5_K = 4,
    TILEC_Q6_K = 5
} tilec_format;

/* c[..., M, N] = a[..., M, K] times the transpose of N rows of K weights, which w, of u8, holds as
 * a GGUF file does. Each row is contiguous, and starts at a multiple of 2 bytes; 4 for q4_k and
 * q5_k. */
TILEC_API tilec_status tilec_matmul_quant(tilec_stream *stream, const tilec_tensor *a,
                                          const tilec_tensor *w, const tilec_tensor *c,
                                          tilec_format format, const tilec_arg *more, size_t count);

/* o = softmax(q k' scale) v, for q and o [..., H, L, D] and k and v [..., G, S, D], where G divides
 * H and D is at most 256. With `causal`, query i sees the keys up to i + S - L. A query that sees
 * none gives zeros. The manual's page on operations defines the rest.
 * [scale = 1 / sqrt(D), causal = false, mask, window = 0, softcap = 0, kv_len, block_table, lse] */
TILEC_API tilec_status tilec_attention(tilec_stream *stream, const tilec_tensor *q,
                                       const tilec_tensor *k, const tilec_tensor *v,
                                       const tilec_tensor *o, const tilec_arg *more, size_t count);

/* ---- Along the last axis. An output may be the same view as an input of its shape. ---- */

/* y = t / sqrt(mean(t * t) + eps) * weight[N], where t = x + residual is also written to `total`.
 * [eps = 1e-6, residual, total] */
TILEC_API tilec_status tilec_rms_norm(tilec_stream *stream, const tilec_tensor *x,
                                      const tilec_tensor *weight, const tilec_tensor *y,
                                      const tilec_arg *more, size_t count);

/* y = (x - mean(x)) / sqrt(variance(x) + eps) * weight[N] + bias[N].  [bias, eps = 1e-5] */
TILEC_API tilec_status tilec_layer_norm(tilec_stream *stream, const tilec_tensor *x,
                                        const tilec_tensor *weight, const tilec_tensor *y,
                                        const tilec_arg *more, size_t count);

/* y = x / |x|, however tiny or huge the row. A row of zeros stays zeros. */
TILEC_API tilec_status tilec_l2_normalize(tilec_stream *stream, const tilec_tensor *x,
                                          const tilec_tensor *y, const tilec_arg *more,
                                          size_t count);

/* y = softmax(x * scale), and its logarithm. A row of nothing but -inf gives zeros, and -inf.
 * [scale = 1] */
TILEC_API tilec_status tilec_softmax(tilec_stream *stream, const tilec_tensor *x,
                                     const tilec_tensor *y, const tilec_arg *more, size_t count);
TILEC_API tilec_status tilec_log_softmax(tilec_stream *stream, const tilec_tensor *x,
                                         const tilec_tensor *y, const tilec_arg *more,
                                         size_t count);

/* y[...] is the sum of x[..., N], and may have another type. */
TILEC_API tilec_status tilec_sum(tilec_stream *stream, const tilec_tensor *x, const tilec_tensor *y,
                                 const tilec_arg *more, size_t count);

/* ids[...], of type i64, is the place of the first smallest or largest element of x[..., N]. NaN is
 * skipped, and a row with nothing else gives 0. */
TILEC_API tilec_status tilec_argmin(tilec_stream *stream, const tilec_tensor *x,
                                    const tilec_tensor *ids, const tilec_arg *more, size_t count);
TILEC_API tilec_status tilec_argmax(tilec_stream *stream, const tilec_tensor *x,
                                    const tilec_tensor *ids, const tilec_arg *more, size_t count);

/* values[..., K] are the K largest or smallest elements of x[..., N], best first, and ids[..., K],
 * of type i64, their places. Ties go by place, and NaN is worst.  [k = K, largest = true] */
TILEC_API tilec_status tilec_topk(tilec_stream *stream, const tilec_tensor *x,
                                  const tilec_tensor *values, const tilec_tensor *ids,
                                  const tilec_arg *more, size_t count);

/* Turns pair k of each x[..., H, L, D] through positions[..., L] * frequencies[k]. The pair is
 * elements k and k + dims / 2, or with `interleaved` 2k and 2k + 1; elements from `dims` on are
 * copied. Positions are i32 or i64.
 * [base = 10000, interleaved = false, dims = D, frequencies = f32 base^(-2k / dims)] */
TILEC_API tilec_status tilec_rope(tilec_stream *stream, const tilec_tensor *x,
                                  const tilec_tensor *positions, const tilec_tensor *y,
                                  const tilec_arg *more, size_t count);

/* ---- Vector search. Vectors may also be of i8 or u8. Scores are f32, and ids are i64. ---- */

typedef enum tilec_metric {
    TILEC_L2 = 0,                /* the Euclidean distance */
    TILEC_SQL2 = 1,              /* its square */
    TILEC_COSINE = 2,            /* 1 - the cosine; that of a zero vector is 0 */
    TILEC_DOT = 3,               /* the largest ranks first */
    TILEC_COSINE_SIMILARITY = 4, /* the cosine; the largest ranks first */
    TILEC_HAMMING = 5            /* the bits that differ between vectors of u8 */
} tilec_metric;

/* scores[..., N] of each of queries[..., D] for each row of base[N, D].  [metric = TILEC_L2] */
TILEC_API tilec_status tilec_distances(tilec_stream *stream, const tilec_tensor *queries,
                                       const tilec_tensor *base, const tilec_tensor *scores,
                                       const tilec_arg *more, size_t count);

/* ids[..., K] and scores[..., K] of the best rows for each query, best first. Ties go to the lower
 * id, NaN is never chosen, and a missing place has the id -1 and the worst infinity. Only rows for
 * which allow[N], of bool, is true take part. norms[N], from tilec_squared_norms, saves a reading
 * of the base.  [k = K, metric = TILEC_L2, allow, norms] */
TILEC_API tilec_status tilec_knn(tilec_stream *stream, const tilec_tensor *queries,
                                 const tilec_tensor *base, const tilec_tensor *ids,
                                 const tilec_tensor *scores, const tilec_arg *more, size_t count);

/* The same from the results for P shards, shard_ids[..., P, L] and shard_scores[..., P, L], in any
 * order. offsets[P], of i64, is added to each shard's ids.  [k = K, metric = TILEC_L2, offsets] */
TILEC_API tilec_status tilec_knn_merge(tilec_stream *stream, const tilec_tensor *shard_ids,
                                       const tilec_tensor *shard_scores, const tilec_tensor *ids,
                                       const tilec_tensor *scores, const tilec_arg *more,
                                       size_t count);

/* y[...], of f32, is the sum of the squares of x[..., D]. */
TILEC_API tilec_status tilec_squared_norms(tilec_stream *stream, const tilec_tensor *x,
                                           const tilec_tensor *y, const tilec_arg *more,
                                           size_t count);

typedef struct tilec_streamed_options {
    size_t size;
    uint64_t chunk_bytes;  /* of the base; by default 64 MiB, or less on a small device */
    tilec_type convert_to; /* the type to which each chunk of the base is cast, if any */
    /* Is called on the caller's thread after each chunk. Anything but 0 cancels the search, and
     * leaves the outputs undefined. */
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

/* ---- Rows of a table[R, N], by ids[...] of i32 or i64. Any type converts to any other. ---- */

/* y[..., N] = table[ids]. An id outside the table gives zeros. With a tilec_format, the table is
 * as tilec_matmul_quant's w, and its rows are decoded.  [format = TILEC_NO_FORMAT] */
TILEC_API tilec_status tilec_gather_rows(tilec_stream *stream, const tilec_tensor *table,
                                         const tilec_tensor *ids, const tilec_tensor *y,
                                         const tilec_arg *more, size_t count);

/* table[ids] = x[..., N]. An id outside the table is skipped. */
TILEC_API tilec_status tilec_scatter_rows(tilec_stream *stream, const tilec_tensor *table,
                                          const tilec_tensor *ids, const tilec_tensor *x,
                                          const tilec_arg *more, size_t count);

/* ---- Elementwise. An output may be the same view as an input. ---- */

/* y = x, from any type to any other, as a kernel's cast does. */
TILEC_API tilec_status tilec_copy(tilec_stream *stream, const tilec_tensor *x,
                                  const tilec_tensor *y, const tilec_arg *more, size_t count);

/* y = a + b and so on, where a and b broadcast. Integers wrap, and their quotient truncates. */
TILEC_API tilec_status tilec_add(tilec_stream *stream, const tilec_tensor *a, const tilec_tensor *b,
                                 const tilec_tensor *y, const tilec_arg *more, size_t count);
TILEC_API tilec_status tilec_sub(tilec_stream *stream, const tilec_tensor *a, const tilec_tensor *b,
                                 const tilec_tensor *y, const tilec_arg *more, size_t count);
TILEC_API tilec_status tilec_mul(tilec_stream *stream, const tilec_tensor *a, const tilec_tensor *b,
                                 const tilec_tensor *y, const tilec_arg *more, size_t count);
TILEC_API tilec_status tilec_div(tilec_stream *stream, const tilec_tensor *a, const tilec_tensor *b,
                                 const tilec_tensor *y, const tilec_arg *more, size_t count);

/* gelu is the exact form, with erf, and gelu_tanh the approximation. */
TILEC_API tilec_status tilec_relu(tilec_stream *stream, const tilec_tensor *x,
                                  const tilec_tensor *y, const tilec_arg *more, size_t count);
TILEC_API tilec_status tilec_silu(tilec_stream *stream, const tilec_tensor *x,
                                  const tilec_tensor *y, const tilec_arg *more, size_t count);
TILEC_API tilec_status tilec_gelu(tilec_stream *stream, const tilec_tensor *x,
                                  const tilec_tensor *y, const tilec_arg *more, size_t count);
TILEC_API tilec_status tilec_gelu_tanh(tilec_stream *stream, const tilec_tensor *x,
                                       const tilec_tensor *y, const tilec_arg *more, size_t count);

/* y = silu(gate) * up, and y = gelu(gate) * up. */
TILEC_API tilec_status tilec_swiglu(tilec_stream *stream, const tilec_tensor *gate,
                                    const tilec_tensor *up, const tilec_tensor *y,
                                    const tilec_arg *more, size_t count);
TILEC_API tilec_status tilec_geglu(tilec_stream *stream, const tilec_tensor *gate,
                                   const tilec_tensor *up, const tilec_tensor *y,
                                   const tilec_arg *more, size_t count);

#ifdef __cplusplus
}
#endif
#endif
