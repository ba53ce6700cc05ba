/* The table of operations. The C functions, the command and tilec_kernel_param all go by it. */
#include "ops/operation.h"

#include <inttypes.h>
#include <math.h>

enum { LARGEST_HEAD = 256 };

static tilec_status prepare_attention(struct invocation *in) {
    if (invocation_knows(in, 'H') && invocation_knows(in, 'G')) {
        int64_t heads = invocation_value(in, 'H');
        int64_t groups = invocation_value(in, 'G');
        if (groups ? heads % groups : heads)
            return invocation_refuse(
                in, "G = %" PRId64 " heads of keys must divide H = %" PRId64 ": %s, and %s", groups,
                heads, invocation_origin(in, 'G').text, invocation_origin(in, 'H').text);
    }
    int64_t size = invocation_knows(in, 'D') ? invocation_value(in, 'D') : 0;
    if (size > LARGEST_HEAD)
        return invocation_refuse(in, "the head size D is at most %d, but %s", LARGEST_HEAD,
                                 invocation_origin(in, 'D').text);
    if (invocation_has(in, "scale")) return TILEC_OK;
    return invocation_pass(in, tilec_real_arg("scale", size ? 1 / sqrt((double)size) : 1));
}

/* clang-format off */

#define AXES(letters) .axes = (letters), .length = sizeof(letters) - 1

#define IN(name, letter, axes)           {name, TILEC_PARAM_IN,  letter, AXES(axes)}
#define OUT(name, letter, axes)          {name, TILEC_PARAM_OUT, letter, AXES(axes)}
#define OPTIONAL_IN(name, letter, axes)  {name, TILEC_PARAM_IN,  letter, AXES(axes), .optional = true}
#define OPTIONAL_OUT(name, letter, axes) {name, TILEC_PARAM_OUT, letter, AXES(axes), .optional = true}
#define INDICES(name, axes)              {name, TILEC_PARAM_IN,  'I', AXES(axes), .types = INDEX_TYPES}
#define IDS(name, axes)                  {name, TILEC_PARAM_OUT, .type = TILEC_I64, AXES(axes)}
#define REAL(name)                       {name, TILEC_PARAM_SCALAR, .type = TILEC_F32, .optional = true}
#define INTEGER(name)                    {name, TILEC_PARAM_SCALAR, .type = TILEC_I32, .optional = true}
#define FLAG(name)                       {name, TILEC_PARAM_CONST, .type = TILEC_BOOL, .optional = true}

enum {
    FLOATS = 1 << TILEC_F16 | 1 << TILEC_BF16 | 1 << TILEC_F32,
    INDEX_TYPES = 1 << TILEC_I32 | 1 << TILEC_I64,
};

const struct operation operations[] = {
    {"matmul",
     {IN("a", 'T', "...MK"), IN("b", 'T', "...KN"), OUT("c", 'U', "...MN")},
     FLOATS, .batch_axes = 2, .broadcasts = true, .joins_batch = 'M'},
    {"attention",
     {IN("q", 'T', "...HLD"), IN("k", 'T', "...GSD"), IN("v", 'T', "...GSD"),
      OUT("o", 'T', "...HLD"), REAL("scale"), FLAG("causal")},
     FLOATS, .batch_axes = 1, .prepare = prepare_attention},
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
