/* The f32 functions, from exp2, multiply-adds and bit operations. None branches, so they serve
 * tiles as well as scalars. The polynomials are minimax fits, lowest power first. */
#include "passes/expand.h"

#include <float.h>
#include <math.h>

#define POLYNOMIAL(b, x, terms) polynomial(b, x, COUNT_OF(terms), terms)

static struct node *f32(struct builder *b, double value) { return ir_real(b, TILEC_F32, value); }

static struct node *bits_of(struct builder *b, struct node *x) {
    return ir_bitcast(b, TILEC_I32, x);
}

static struct node *polynomial(struct builder *b, struct node *x, int count, const float *terms) {
    struct node *sum = f32(b, terms[--count]);
    while (count) sum = ir_fma(b, sum, x, f32(b, terms[--count]));
    return sum;
}

/* x + x^3 * p(x^2) */
static struct node *odd_series(struct builder *b, struct node *x, int count, const float *terms) {
    struct node *square = ir_binary(b, OP_MUL, x, x);
    return ir_fma(b, ir_binary(b, OP_MUL, x, square), polynomial(b, square, count, terms), x);
}

/* The product's rounding costs at most 4e-6 of the result. */
struct node *expand_exp(struct builder *b, struct node *x) {
    return ir_unary(b, OP_EXP2, binary_real(b, OP_MUL, x, M_LOG2E));
}

/* With x = 2^e * (1 + f) and 1 + f within a factor of sqrt(2) of 1, the sum e + log2(1 + f) never
 * cancels. So the error is relative, as pow needs. */
struct node *expand_log2(struct builder *b, struct node *x) {
    static const float log2_over_f[] = {1.442695f,    -0.7213472f,  0.48091027f,
                                        -0.36071625f, 0.2879391f,   -0.2386757f,
                                        0.21521229f,  -0.20893373f, 0.12926409f};
    enum { SQRT_HALF = 0x3f3504f3 };

    struct node *tiny = binary_real(b, OP_LT, x, FLT_MIN);
    struct node *bits = bits_of(b, ir_select(b, tiny, binary_real(b, OP_MUL, x, 0x1p24), x));
    struct node *e = ir_binary_imm(b, OP_SUB, bits, SQRT_HALF);
    e = ir_binary_imm(b, OP_SHR, e, F32_FRACTION_BITS);
    bits = ir_binary(b, OP_SUB, bits, ir_binary_imm(b, OP_SHL, e, F32_FRACTION_BITS));
    struct node *f = binary_real(b, OP_SUB, ir_bitcast(b, TILEC_F32, bits), 1);
    e = ir_binary(b, OP_SUB, e, ir_select(b, tiny, ir_i32(b, 24), ir_i32(b, 0)));

    struct node *y = ir_fma(b, f, POLYNOMIAL(b, f, log2_over_f), ir_cast(b, TILEC_F32, e));
    y = ir_select(b, binary_real(b, OP_LT, x, INFINITY), y, x);
    y = ir_select(b, at_least(b, x, 0), y, f32(b, NAN));
    return ir_select(b, binary_real(b, OP_EQ, x, 0), f32(b, -INFINITY), y);
}

struct node *expand_log(struct builder *b, struct node *x) {
    return binary_real(b, OP_MUL, expand_log2(b, x), M_LN2);
}

/* sin(x + phase * pi) for x >= 0, from the distance to the nearest zero. The first two parts of pi
 * are so short that their products are exact up to x = 2^20, fused or not. Further out the distance
 * loses its meaning by degrees, and the clamp keeps the result in range. */
static struct node *wave(struct builder *b, struct node *x, double phase) {
    static const float pi_parts[] = {3.125f, 0.0166015625f, -8.9089102e-6f};
    static const float sine[] = {-0.16666667f, 0.00833333f, -0.0001984067f, 2.7515443e-6f,
                                 -2.371897e-8f}; /* up to 1.7 */
    const double rounder = 0x1.8p23; /* adding it leaves the nearest integer in the lowest bits */

    struct node *zeros = ir_fma(b, x, f32(b, M_1_PI), f32(b, phase));
    zeros = binary_real(b, OP_ADD, zeros, rounder);
    struct node *turns = binary_real(b, OP_SUB, zeros, rounder), *distance = x;
    if (phase != 0) turns = binary_real(b, OP_SUB, turns, phase);
    for (int i = 0; i < COUNT_OF(pi_parts); i++)
        distance = ir_fma(b, turns, f32(b, -pi_parts[i]), distance);

    struct node *y = clamp_real(b, odd_series(b, distance, COUNT_OF(sine), sine), -1, 1);
    y = flip_sign(b, y, ir_binary_imm(b, OP_SHL, bits_of(b, zeros), 31));
    return ir_select(b, binary_real(b, OP_LT, x, INFINITY), y, f32(b, NAN));
}

struct node *expand_sin(struct builder *b, struct node *x) {
    return flip_sign(b, wave(b, ir_unary(b, OP_ABS, x), 0), bits_of(b, x));
}

struct node *expand_cos(struct builder *b, struct node *x) {
    return wave(b, ir_unary(b, OP_ABS, x), 0.5);
}

/* 1 - 2 / (e^2x + 1), which gives 1 when the power overflows. Near 0 that cancels, but there x
 * itself is as close: both are within 3e-5 of the result. */
struct node *expand_tanh(struct builder *b, struct node *x) {
    struct node *power = ir_unary(b, OP_EXP2, binary_real(b, OP_MUL, x, 2 * M_LOG2E));
    struct node *sum = binary_real(b, OP_ADD, power, 1),
                *one = ir_broadcast(b, f32(b, 1), sum->type);
    struct node *part = ir_node(b, OP_DIV, sum->type, (struct attrs){.imm = 1}, ARGS(one, sum));
    struct node *far = ir_fma(b, part, f32(b, -2), f32(b, 1));
    return ir_select(b, binary_real(b, OP_LT, ir_unary(b, OP_ABS, x), 0x1p-7), x, far);
}

/* From 4 on, erf rounds to 1. */
struct node *expand_erf(struct builder *b, struct node *x) {
    static const float erf_over_x[] = {1.1283791f,    -0.37612355f,  0.112804115f,
                                       -0.026717708f, 0.0049247895f, -0.0005660156f};
    static const float log2_erfc[] = {-0.0045466963f, -1.6096084f,  -0.94781715f,
                                      -0.12535845f,   0.020457586f, -0.0015437354f};

    struct node *size = ir_unary(b, OP_ABS, x);
    struct node *power = POLYNOMIAL(b, binary_real(b, OP_MIN, size, 4), log2_erfc);
    struct node *far = ir_binary(b, OP_SUB, f32(b, 1), ir_unary(b, OP_EXP2, power));
    struct node *near = POLYNOMIAL(b, ir_binary(b, OP_MUL, x, x), erf_over_x);
    return ir_select(b, at_least(b, size, 1), flip_sign(b, far, bits_of(b, x)),
                     ir_binary(b, OP_MUL, x, near));
}

static struct node *is_whole(struct builder *b, struct node *x) {
    return ir_binary(b, OP_EQ, ir_unary(b, OP_FLOOR, x), x);
}

/* The infinities of log2 and exp2 give most of C's special cases. What is left is 0 times infinity,
 * and the sign. */
struct node *expand_pow(struct builder *b, struct node *x, struct node *y) {
    struct node *size = ir_unary(b, OP_ABS, x);
    struct node *power = ir_unary(b, OP_EXP2, ir_binary(b, OP_MUL, y, expand_log2(b, size)));
    struct node *is_one =
        ir_binary(b, OP_OR, binary_real(b, OP_EQ, y, 0), binary_real(b, OP_EQ, size, 1));
    power = ir_select(b, is_one, f32(b, 1), power);

    struct node *even = is_whole(b, binary_real(b, OP_MUL, y, 0.5));
    struct node *if_whole = ir_select(b, even, power, flip_sign(b, power, bits_of(b, x)));
    struct node *no_root =
        ir_binary(b, OP_AND, binary_real(b, OP_LT, x, 0), binary_real(b, OP_NE, x, -INFINITY));
    return ir_select(b, is_whole(b, y), if_whole, ir_select(b, no_root, f32(b, NAN), power));
}

/* A finite float's size is significand * 2^(exponent - 150), both of them i32. */
struct parts {
    struct node *significand, *exponent;
};

static struct parts parts_of(struct builder *b, struct node *size) {
    struct node *bits = bits_of(b, size);
    struct node *exponent = ir_binary_imm(b, OP_SHR, bits, F32_FRACTION_BITS);
    exponent = ir_binary_imm(b, OP_MAX, exponent, 1);
    struct node *above = ir_binary_imm(b, OP_SUB, exponent, 1);
    above = ir_binary_imm(b, OP_SHL, above, F32_FRACTION_BITS);
    return (struct parts){ir_binary(b, OP_SUB, bits, above), exponent};
}

/* A number between -m and m that equals x * y modulo m, for |x| < m < 2^24 and |y| < 2^25. The
 * quotient in floats is off by less than 32, so what remains fits an i32 although the products
 * wrap. */
static struct node *multiply_modulo(struct builder *b, struct node *x, struct node *y,
                                    struct node *m) {
    struct node *product = ir_binary(b, OP_MUL, ir_cast(b, TILEC_F32, x), ir_cast(b, TILEC_F32, y));
    struct node *quotient = ir_binary(b, OP_DIV, product, ir_cast(b, TILEC_F32, m));
    struct node *multiple = ir_binary(b, OP_MUL, ir_cast(b, TILEC_I32, quotient), m);
    return ir_binary(b, OP_REM, ir_binary(b, OP_SUB, ir_binary(b, OP_MUL, x, y), multiple), m);
}

/* In units of y's last place, the remainder is x's significand * 2^gap modulo y's. The gap between
 * the exponents has 8 bits: a shift takes the upper four, and squaring the lower four. */
struct node *expand_fmod(struct builder *b, struct node *x, struct node *y) {
    struct node *x_size = ir_unary(b, OP_ABS, x), *y_size = ir_unary(b, OP_ABS, y);
    struct parts top = parts_of(b, x_size), bottom = parts_of(b, y_size);
    struct node *m = ir_binary_imm(b, OP_MAX, bottom.significand, 1);
    struct node *gap = ir_binary(b, OP_SUB, top.exponent, bottom.exponent);
    gap = ir_binary_imm(b, OP_MAX, gap, 0);

    struct node *rest = ir_binary(b, OP_SHL, ir_i32(b, 1), ir_binary_imm(b, OP_SHR, gap, 4));
    rest = ir_binary(b, OP_REM, rest, m);
    for (int i = 3; i >= 0; i--) {
        struct node *bit = ir_binary_imm(b, OP_AND, ir_binary_imm(b, OP_SHR, gap, i), 1);
        rest = multiply_modulo(b, rest, ir_binary(b, OP_SHL, rest, bit), m);
    }
    rest = multiply_modulo(b, rest, top.significand, m);
    rest = ir_select(b, ir_binary_imm(b, OP_LT, rest, 0), ir_binary(b, OP_ADD, rest, m), rest);

    struct node *scale = ir_binary_imm(b, OP_SHL, bottom.exponent, F32_FRACTION_BITS);
    struct node *size = binary_real(b, OP_MUL, ir_cast(b, TILEC_F32, rest), 0x1p-23);
    size = ir_binary(b, OP_MUL, size, ir_bitcast(b, TILEC_F32, scale));
    struct node *defined = ir_binary(b, OP_AND, binary_real(b, OP_LT, x_size, INFINITY),
                                     ir_binary(b, OP_LT, f32(b, 0), y_size));
    struct node *result = ir_select(b, defined, flip_sign(b, size, bits_of(b, x)), f32(b, NAN));
    return ir_select(b, ir_binary(b, OP_LT, x_size, y_size), x, result);
}
