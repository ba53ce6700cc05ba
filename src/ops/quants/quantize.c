/* Whole tensors, to and from the block formats. */
#include "ops/core/declare.h"
#include "ops/quants/formats.h"

static tilec_status quantize_prepare(struct invocation *in) {
    TRY(quants_assume(in, "x", TILEC_Q8_0));
    TRY(quants_check_writable(in));
    return quants_learn(in, "w", 'N', 'R');
}

/* Each row of `x` in a block format, with the bytes that ggml gives. The manual's page on quantised
 * weights lists the formats that can be written. */
OPERATION(quantize_rows,
          (IN(x, 'T', "...N"), OUT(w, TILEC_U8, "...R"),
           CHOSEN(format, tilec_format, format_names)),
          (), .batch_axes = 2, .file = "quantize", .prepare = quantize_prepare)

static tilec_status dequantize_prepare(struct invocation *in) {
    TRY(quants_assume(in, "w", TILEC_Q8_0));
    if (!invocation_knows(in, 'T')) TRY(invocation_learn(in, 'T', TILEC_F32, "w"));
    return quants_learn(in, "w", 'N', 'R');
}

/* The weights that each row of `w` holds in a block format. They are f32 by default. */
OPERATION(dequantize_rows,
          (IN(w, TILEC_U8, "...R"), OUT(y, 'T', "...N"),
           CHOSEN(format, tilec_format, format_names)),
          (), .batch_axes = 2, .file = "quantize", .prepare = dequantize_prepare)
