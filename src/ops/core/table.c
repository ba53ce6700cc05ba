/* The table of operations. The C functions, the command and tilec_kernel_param all go by it. */
#include "ops/matmul/products.h"
#include "ops/rows/rows.h"
#include "ops/search/search.h"

/* clang-format off */

#define AXES(letters) .axes = (letters), .length = sizeof(letters) - 1

#define IN(name, letter, axes)           {name, TILEC_PARAM_IN,  letter, AXES(axes)}
#define OUT(name, letter, axes)          {name, TILEC_PARAM_OUT, letter, AXES(axes)}
#define OPTIONAL_IN(name, letter, axes)  {name, TILEC_PARAM_IN,  letter, AXES(axes), .optional = true}
#define OPTIONAL_OUT(name, letter, axes) {name, TILEC_PARAM_OUT, letter, AXES(axes), .optional = true}
#define INPUT(name, letter, axes, ...)   {name, TILEC_PARAM_IN,  letter, AXES(axes), .types = __VA_ARGS__}
#define INDICES(name, axes)              {name, TILEC_PARAM_IN,  'I', AXES(axes), .types = INDEX_TYPES}
#define IDS(name, axes)                  {name, TILEC_PARAM_OUT, .type = TILEC_I64, AXES(axes)}
#define SCORES(name, axes)               {name, TILEC_PARAM_OUT, .type = TILEC_F32, AXES(axes)}
#define FIXED(name, its_type, axes, ...) {name, TILEC_PARAM_IN,  .type = (its_type), AXES(axes), __VA_ARGS__}
#define REAL(name)                       {name, TILEC_PARAM_SCALAR, .type = TILEC_F32, .optional = true}
#define INTEGER(name)                    {name, TILEC_PARAM_SCALAR, .type = TILEC_I32, .optional = true}
#define CHOICE(name, names)              {name, TILEC_PARAM_CONST, .type = TILEC_I32, .optional = true, .choices = (names)}
#define FLAG(name)                       {name, TILEC_PARAM_CONST, .type = TILEC_BOOL, .optional = true}

enum {
    FLOATS = 1 << TILEC_F16 | 1 << TILEC_BF16 | 1 << TILEC_F32,
    BYTES = 1 << TILEC_I8 | 1 << TILEC_F8E4M3 | 1 << TILEC_F8E5M2,
    VECTORS = FLOATS | 1 << TILEC_I8 | 1 << TILEC_U8,
    INDEX_TYPES = 1 << TILEC_I32 | 1 << TILEC_I64,
    INTEGERS = (2 << TILEC_U64) - (1 << TILEC_I8),
    ALL_TYPES = (2 << TILEC_F64) - (1 << TILEC_BOOL),
};

#define ELEMENTWISE .batch_axes = 4, .in_place = true, .file = "elementwise", .route = elementwise_route
#define SEARCH      .batch_axes = 1, .file = "knn", .prepare = search_prepare
#define ARITHMETIC  {IN("a", 'T', "..."), IN("b", 'T', "..."), OUT("y", 'T', "...")}, FLOATS | INTEGERS, .broadcasts = true, ELEMENTWISE
#define ACTIVATION  {IN("x", 'T', "..."), OUT("y", 'T', "...")}, FLOATS, ELEMENTWISE
#define GATED       {IN("gate", 'T', "..."), IN("up", 'T', "..."), OUT("y", 'T', "...")}, FLOATS, ELEMENTWISE

/* In the order of the enums of tilec_ops.h. */
static const char *const activations[] = {"none", "relu", "silu", "gelu", "gelu_tanh", NULL};

const struct operation operations[] = {
    {"matmul",
     {INPUT("a", 'T', "...MK", FLOATS | BYTES), INPUT("b", 'T', "...KN", FLOATS | BYTES),
      OUT("c", 'U', "...MN"), OPTIONAL_IN("bias", 'W', "N"), CHOICE("activation", activations)},
     FLOATS | 1 << TILEC_I32, .batch_axes = 2, .broadcasts = true, .joins_batch = 'M',
     .prepare = matmul_prepare, .route = matmul_route},
    {"matmul_quant",
     {IN("a", 'T', "...MK"), {"w", TILEC_PARAM_IN, .type = TILEC_U8, AXES("NR")},
      OUT("c", 'U', "...MN"),
      {"format", TILEC_PARAM_CONST, .type = TILEC_I32, .choices = format_names}},
     FLOATS, .batch_axes = 1, .joins_batch = 'M',
     .prepare = matmul_quant_prepare, .route = matmul_quant_route},
    {"attention",
     {IN("q", 'T', "...HLD"), IN("k", 'T', "...GSD"), IN("v", 'T', "...GSD"),
      OUT("o", 'T', "...HLD"), REAL("scale"), FLAG("causal"),
      INPUT("mask", 'E', "...HLS", FLOATS | 1 << TILEC_BOOL, .optional = true),
      INTEGER("window"), REAL("softcap"),
      INPUT("kv_len", 'I', "...", INDEX_TYPES, .optional = true),
      INPUT("block_table", 'J', "...N", INDEX_TYPES, .optional = true),
      {"lse", TILEC_PARAM_OUT, .type = TILEC_F32, AXES("...HL"), .optional = true}},
     FLOATS, .batch_axes = 1,
     .set_aside = attention_set_aside, .prepare = attention_prepare, .route = attention_route},
    {"rms_norm",
     {IN("x", 'T', "...N"), IN("weight", 'W', "N"), OUT("y", 'T', "...N"), REAL("eps"),
      OPTIONAL_IN("residual", 'T', "...N"), OPTIONAL_OUT("total", 'T', "...N")},
     FLOATS, .batch_axes = 2, .in_place = true},
    {"layer_norm",
     {IN("x", 'T', "...N"), IN("weight", 'W', "N"), OUT("y", 'T', "...N"),
      OPTIONAL_IN("bias", 'W', "N"), REAL("eps")},
     FLOATS, .batch_axes = 2, .in_place = true},
    {"l2_normalize",
     {IN("x", 'T', "...N"), OUT("y", 'T', "...N")},
     FLOATS, .batch_axes = 2, .in_place = true},
    {"softmax",
     {IN("x", 'T', "...N"), OUT("y", 'T', "...N"), REAL("scale")},
     FLOATS, .batch_axes = 2, .in_place = true, .route = softmax_route},
    {"log_softmax",
     {IN("x", 'T', "...N"), OUT("y", 'T', "...N"), REAL("scale")},
     FLOATS, .batch_axes = 2, .in_place = true, .file = "softmax", .route = log_softmax_route},
    {"sum",
     {IN("x", 'T', "...N"), OUT("y", 'U', "...")},
     FLOATS, .batch_axes = 2, .route = sum_route},
    {"argmin",
     {IN("x", 'T', "...N"), IDS("ids", "...")},
     FLOATS, .batch_axes = 2, .file = "argmax", .route = argmin_route},
    {"argmax",
     {IN("x", 'T', "...N"), IDS("ids", "...")},
     FLOATS, .batch_axes = 2, .route = argmax_route},
    {"topk",
     {IN("x", 'T', "...N"), OUT("values", 'T', "...K"), IDS("ids", "...K"), INTEGER("k"),
      FLAG("largest")},
     FLOATS, .batch_axes = 2, .prepare = topk_prepare, .route = topk_route},
    {"distances",
     {IN("queries", 'T', "...D"), IN("base", 'T', "ND"), SCORES("scores", "...N"),
      CHOICE("metric", metric_names)},
     VECTORS, SEARCH, .route = distances_route},
    {"knn",
     {IN("queries", 'T', "...D"), IN("base", 'T', "ND"), IDS("ids", "...K"),
      SCORES("scores", "...K"), INTEGER("k"), CHOICE("metric", metric_names),
      FIXED("allow", TILEC_BOOL, "N", .optional = true),
      FIXED("norms", TILEC_F32, "N", .optional = true)},
     VECTORS, SEARCH, .route = knn_route},
    {"knn_merge",
     {FIXED("shard_ids", TILEC_I64, "...PL", .optional = false),
      FIXED("shard_scores", TILEC_F32, "...PL", .optional = false), IDS("ids", "...K"),
      SCORES("scores", "...K"), INTEGER("k"), CHOICE("metric", metric_names),
      FIXED("offsets", TILEC_I64, "P", .optional = true)},
     SEARCH, .route = knn_merge_route},
    {"squared_norms",
     {IN("x", 'T', "...D"), SCORES("y", "...")},
     VECTORS, .batch_axes = 1, .file = "knn"},
    {"rope",
     {IN("x", 'T', "...HLD"), INDICES("positions", "...L"), OUT("y", 'T', "...HLD"), REAL("base"),
      FLAG("interleaved"), INTEGER("dims"),
      {"frequencies", TILEC_PARAM_IN, .type = TILEC_F32, AXES("F"), .optional = true}},
     FLOATS, .batch_axes = 1, .broadcasts = true, .in_place = true,
     .prepare = rope_prepare, .route = rope_route},
    {"gather_rows",
     {IN("table", 'T', "RC"), INDICES("ids", "..."), OUT("y", 'U', "...N"),
      CHOICE("format", format_names)},
     ALL_TYPES, .batch_axes = 2, .file = "table_rows", .prepare = gather_rows_prepare},
    {"scatter_rows",
     {{"table", TILEC_PARAM_INOUT, 'T', AXES("RN")}, INDICES("ids", "..."), IN("x", 'U', "...N")},
     ALL_TYPES, .batch_axes = 2, .file = "table_rows"},
    {"copy", {IN("x", 'T', "..."), OUT("y", 'U', "...")}, ALL_TYPES, ELEMENTWISE},
    {"add", ARITHMETIC},
    {"sub", ARITHMETIC},
    {"mul", ARITHMETIC},
    {"div", ARITHMETIC},
    {"relu", ACTIVATION},
    {"silu", ACTIVATION},
    {"gelu", ACTIVATION},
    {"gelu_tanh", ACTIVATION},
    {"swiglu", GATED},
    {"geglu", GATED},
    {0},
};

/* clang-format on */
