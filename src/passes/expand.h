/* The parts of the pass `expand`. Each builds, from new operands, what stands for one operation,
 * and uses only operations that the pass leaves. */
#pragma once

#include "ir/build.h"

/* An exp, log, log2, sin, cos, tanh, erf, pow or rem of f32 scalars or tiles. */
struct node *expand_exp(struct builder *b, struct node *x);
struct node *expand_log(struct builder *b, struct node *x);
struct node *expand_log2(struct builder *b, struct node *x);
struct node *expand_sin(struct builder *b, struct node *x);
struct node *expand_cos(struct builder *b, struct node *x);
struct node *expand_tanh(struct builder *b, struct node *x);
struct node *expand_erf(struct builder *b, struct node *x);
struct node *expand_pow(struct builder *b, struct node *x, struct node *y);
struct node *expand_fmod(struct builder *b, struct node *x, struct node *y);

struct node *expand_cast(struct builder *b, tilec_type to, struct node *x);

/* `args` are the new operands of the global_atomic `old`. */
struct node *expand_atomic(struct builder *b, const struct node *old, struct node **args);

/* ---- Shorthands for formulas ---- */

enum {
    F32_FRACTION_BITS = 23,
    F32_BIAS = 127,
    F32_INFINITY = 0x7f800000,
    F32_MAGNITUDE = 0x7fffffff,
};

/* x op value, with the value in x's float type. */
static inline struct node *binary_real(struct builder *b, enum op op, struct node *x,
                                       double value) {
    return ir_binary(b, op, x, ir_real(b, x->type.elem, value));
}

/* Whether value <= x, which is false for NaN. */
static inline struct node *at_least(struct builder *b, struct node *x, double value) {
    return ir_binary(b, OP_LE, ir_real(b, x->type.elem, value), x);
}

/* NaN becomes `low`. */
static inline struct node *clamp_real(struct builder *b, struct node *x, double low, double high) {
    return binary_real(b, OP_MIN, binary_real(b, OP_MAX, x, low), high);
}

/* The f32 x, negated where the highest bit of the i32 `sign` is set. */
static inline struct node *flip_sign(struct builder *b, struct node *x, struct node *sign) {
    sign = ir_binary_imm(b, OP_AND, sign, INT32_MIN);
    return ir_bitcast(b, TILEC_F32, ir_binary(b, OP_XOR, ir_bitcast(b, TILEC_I32, x), sign));
}
