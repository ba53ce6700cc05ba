/* The table of operations. The C functions, the command and tilec_kernel_param all go by it. */
#include "ops/products.h"

/* clang-format off */

#define AXES(letters) .axes = (letters), .length = sizeof(letters) - 1

#define IN(name, letter, axes)           {name, TILEC_PARAM_IN,  letter, AXES(axes)}
#define OUT(name, letter, axes)          {name, TILEC_PARAM_OUT, letter, AXES(axes)}
#define OPTIONAL_IN(name, letter, axes)  {name, TILEC_PARAM_IN,  letter, AXES(axes), .optional = true}
#define OPTIONAL_OUT(name, letter, axes) {name, TILEC_PARAM_OUT, letter, AXES(axes), .optional = true}
#define INPUT(name, letter, axes, ...)   {name, TILEC_PARAM_IN,  letter, AXES(axes), .types = __VA_ARGS__}
#define INDICES(name, axes)              {name, TILEC_PARAM_IN,  'I', AXES(axes), .types = INDEX_TYPES}
#define IDS(name, axes)                  {name, TILEC_PARAM_OUT, .type = TILEC_I64, AXES(axes)}
#define REAL(name)                       {name, TILEC_PARAM_SCALAR, .type = TILEC_F32, .optional = true}
#define INTEGER(name)                    {name, TILEC_PARAM_SCALAR, .type = TILEC_I32, .optional = true}
#define CHOICE(name, names)              {name, TILEC_PARAM_CONST, .type = TILEC_I32, .optional = true, .choices = (names)}
#define FLAG(name)                       {name, TILEC_PARAM_CONST, .type = TILEC_BOOL, .optional = true}

enum {
    FLOATS = 1 << TILEC_F16 | 1 << TILEC_BF16 | 1 << TILEC_F32,
    BYTES = 1 << TILEC_I8 | 1 << TILEC_F8E4M3 | 1 << TILEC_F8E5M2,
    INDEX_TYPES = 1 << TILEC_I32 | 1 << TILEC_I64,
};

/* In the order of the enums of tilec_ops.h. */
static const char *const activations[] = {"none", "relu", "silu", "gelu", "gelu_tanh", NULL};

const struct operation operations[] = {
    {"matmul",
     {INPUT("a", 'T', "...MK", FLOATS | BYTES), INPUT("b", 'T', "...KN", FLOATS | BYTES),
      OUT("c", 'U', "...MN"), OPTIONAL_IN("bias", 'W', "N"), CHOICE("activation", activations)},
     FLOATS | 1 << TILEC_I32, .batch_axes = 2, .broadcasts = true, .joins_batch = 'M',
     .prepare = matmul_prepare, .route = matmul_route},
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
    {"softmax",
     {IN("x", 'T', "...N"), OUT("y", 'T', "...N"), REAL("scale")},
     FLOATS, .batch_axes = 2, .in_place = true},
    {"l2_normalize",
     {IN("x", 'T', "...N"), OUT("y", 'T', "...N")},
     FLOATS, .batch_axes = 2, .in_place = true},
    {"argmax",
     {IN("x", 'T', "...N"), IDS("ids", "...")},
     FLOATS, .batch_axes = 2},
    {"swiglu",
     {IN("gate", 'T', "..."), IN("up", 'T', "..."), OUT("y", 'T', "...")},
     FLOATS, .batch_axes = 3, .in_place = true},
    {0},
};

/* clang-format on */
