/* Casts, from the few that hardware has. Narrow floats go through f32; where that would round
 * twice, the first step rounds to odd, which keeps what the second needs to see. No step depends on
 * whether the device flushes f32 subnormals, unless the value is one. */
#include "passes/expand.h"

#include <math.h>

/* The last three are bit patterns without the sign. */
struct format {
    int fraction_bits, bias;
    int first_special; /* infinity, or else NaN */
    int overflow;      /* what a value that is too large becomes */
    int nan;
    unsigned feature; /* with which the target has the casts */
};

static const struct format formats[] = {
    [TILEC_F8E4M3] = {3, 7, 0x7f, 0x7e, 0x7f, HAS_F8_CASTS},
    [TILEC_F8E5M2] = {2, 15, 0x7c, 0x7c, 0x7e, HAS_F8_CASTS},
    [TILEC_F16] = {10, 15, 0x7c00, 0x7c00, 0x7e00, HAS_F16_CASTS},
    [TILEC_BF16] = {7, F32_BIAS, 0x7f80, 0x7f80, 0x7fc0, HAS_BF16_CASTS},
};

static int width_of(tilec_type type) { return 8 * elem_bytes(type); }
static bool is_narrow_float(tilec_type type) { return elem_is_float(type) && width_of(type) < 32; }

/* What to add to the bits of a normal number, in f32's places, for the change of bias. */
static int rebias(const struct format *format) {
    return (F32_BIAS - format->bias) << F32_FRACTION_BITS;
}

static double smallest_subnormal(const struct format *format) {
    return ldexp(1, 1 - format->bias - format->fraction_bits);
}

/* ---- Between narrow floats and f32 ---- */

static struct node *widen_by_bits(struct builder *b, struct node *x) {
    const struct format *format = &formats[x->type.elem];
    int width = width_of(x->type.elem);
    struct node *bits = ir_cast(b, TILEC_I32, ir_bitcast(b, elem_unsigned(width / 8), x));
    struct node *at_top = ir_binary_imm(b, OP_SHL, bits, 32 - width);
    if (format->bias == F32_BIAS) return ir_bitcast(b, TILEC_F32, at_top);

    struct node *size = ir_binary_imm(b, OP_AND, bits, (1 << (width - 1)) - 1);
    struct node *placed = ir_binary_imm(b, OP_SHL, size, F32_FRACTION_BITS - format->fraction_bits);
    struct node *normal = ir_select(b, ir_binary_imm(b, OP_LT, size, format->first_special),
                                    ir_binary_imm(b, OP_ADD, placed, rebias(format)),
                                    ir_binary_imm(b, OP_OR, placed, F32_INFINITY));
    struct node *subnormal =
        binary_real(b, OP_MUL, ir_cast(b, TILEC_F32, size), smallest_subnormal(format));
    struct node *is_subnormal = ir_binary_imm(b, OP_LT, size, 1 << format->fraction_bits);
    return flip_sign(b, ir_select(b, is_subnormal, subnormal, ir_bitcast(b, TILEC_F32, normal)),
                     at_top);
}

/* The bits of the narrow number nearest to the f32 with these bits, which has no sign. */
static struct node *round_size(struct builder *b, const struct format *format, struct node *size) {
    int dropped = F32_FRACTION_BITS - format->fraction_bits;
    struct node *odd = ir_binary_imm(b, OP_AND, ir_binary_imm(b, OP_SHR, size, dropped), 1);
    struct node *normal = ir_binary_imm(b, OP_ADD, size, (1 << (dropped - 1)) - 1 - rebias(format));
    normal = ir_binary_imm(b, OP_SHR, ir_binary(b, OP_ADD, normal, odd), dropped);
    if (format->bias == F32_BIAS) return normal;

    /* The last place of this number is worth the smallest subnormal, so adding to it rounds. */
    struct node *rounder = ir_real(b, TILEC_F32, 0x1p23 * smallest_subnormal(format));
    struct node *sum = ir_binary(b, OP_ADD, ir_bitcast(b, TILEC_F32, size), rounder);
    struct node *subnormal =
        ir_binary(b, OP_SUB, ir_bitcast(b, TILEC_I32, sum), ir_bitcast(b, TILEC_I32, rounder));
    int smallest_normal = rebias(format) + (1 << F32_FRACTION_BITS);
    return ir_select(b, ir_binary_imm(b, OP_LT, size, smallest_normal), subnormal,
                     ir_binary_imm(b, OP_MIN, normal, format->overflow));
}

static struct node *narrow_by_bits(struct builder *b, tilec_type to, struct node *x) {
    const struct format *format = &formats[to];
    int width = width_of(to);
    struct node *bits = ir_bitcast(b, TILEC_I32, x);
    struct node *size = ir_binary_imm(b, OP_AND, bits, F32_MAGNITUDE);
    size = ir_select(b, ir_binary_imm(b, OP_LE, size, F32_INFINITY), round_size(b, format, size),
                     ir_i32(b, format->nan));
    struct node *sign = ir_binary_imm(b, OP_SHR, bits, 32 - width);
    bits = ir_binary(b, OP_OR, size, ir_binary_imm(b, OP_AND, sign, 1 << (width - 1)));
    return ir_bitcast(b, to, ir_cast(b, elem_unsigned(width / 8), bits));
}

/* To the type in which arithmetic is done. For bf16 a shift is the best that any hardware has. */
static struct node *widen(struct builder *b, struct node *x) {
    tilec_type from = x->type.elem;
    if (width_of(from) == 8 && target_has(b->kernel->target, HAS_F8_WIDENING))
        return ir_cast(b, elem_widened(from), x);
    if (is_narrow_float(from) &&
        (from == TILEC_BF16 || !target_has(b->kernel->target, formats[from].feature)))
        return widen_by_bits(b, x);
    return ir_cast(b, elem_widened(from), x);
}

/* Hardware saturates on the way to f8e5m2, where the language overflows. */
static struct node *narrow(struct builder *b, tilec_type to, struct node *x) {
    if (to == TILEC_F8E5M2 || !target_has(b->kernel->target, formats[to].feature))
        return narrow_by_bits(b, to, x);
    return ir_cast(b, to, x);
}

/* ---- To f32, on the way to a narrow float ---- */

static struct node *f64_to_odd(struct builder *b, struct node *x) {
    struct node *nearest = ir_cast(b, TILEC_F32, x), *back = ir_cast(b, TILEC_F64, nearest);
    struct node *bits = ir_bitcast(b, TILEC_I32, nearest);
    struct node *grew = ir_binary(b, OP_LT, ir_unary(b, OP_ABS, x), ir_unary(b, OP_ABS, back));
    struct node *truncated = ir_select(b, grew, ir_binary_imm(b, OP_SUB, bits, 1), bits);
    struct node *odd = ir_bitcast(b, TILEC_F32, ir_binary_imm(b, OP_OR, truncated, 1));
    return ir_select(b, ir_binary(b, OP_EQ, back, x), nearest, odd);
}

/* For bf16, the only narrow float whose range goes past the integers that f32 holds exactly. An
 * integer from 2^top to 2^(top + 14) that is rounded to odd at bit top - 10 still has a bit below
 * the one that decides bf16's rounding, and no more bits than f32 has. */
static struct node *integer_to_odd(struct builder *b, struct node *x) {
    tilec_type type = x->type.elem;
    struct node *size = ir_unary(b, OP_ABS, ir_cast(b, TILEC_F32, x));
    struct node *mask = ir_integer(b, type, 0);
    for (int top = 24; top < width_of(type); top += 14) {
        struct node *wider = ir_integer(b, type, (INT64_C(1) << (top - 10)) - 1);
        mask = ir_select(b, at_least(b, size, ldexp(1, top)), wider, mask);
    }
    struct node *sticky = ir_binary(b, OP_ADD, ir_binary(b, OP_AND, x, mask), mask);
    x = ir_binary(b, OP_AND, ir_binary(b, OP_OR, x, sticky), ir_unary(b, OP_NOT, mask));
    return ir_cast(b, TILEC_F32, x);
}

/* ---- From f32 or f64 to integers ---- */

static struct node *saturate(struct builder *b, tilec_type to, struct node *x) {
    tilec_type from = x->type.elem;
    int value_bits = width_of(to) - elem_is_signed(to);
    int precision = from == TILEC_F32 ? 24 : 53;
    double end = ldexp(1, value_bits), highest = end - ldexp(1, max_int(value_bits - precision, 0));

    struct node *number = ir_select(b, ir_binary(b, OP_EQ, x, x), x, ir_real(b, from, 0));
    number = clamp_real(b, number, elem_is_signed(to) ? -end : 0, highest);
    struct node *result = ir_cast(b, to, ir_cast(b, elem_widened(to), number));
    if (value_bits <= precision) return result;
    struct node *maximum = ir_const(b, to, UINT64_MAX >> (64 - value_bits));
    return ir_select(b, at_least(b, x, end), maximum, result);
}

struct node *expand_cast(struct builder *b, tilec_type to, struct node *x) {
    tilec_type from = x->type.elem;
    if (from == to) return x;
    if (from == TILEC_BOOL) return ir_select(b, x, ir_integer(b, to, 1), ir_integer(b, to, 0));
    if (elem_is_integer(from) && elem_is_integer(to)) return ir_cast(b, to, x);

    x = widen(b, x);
    if (to == TILEC_BOOL) return ir_binary_imm(b, OP_NE, x, 0);
    if (elem_is_integer(to)) return saturate(b, to, x);
    if (!is_narrow_float(to)) return ir_cast(b, to, x);

    if (from == TILEC_F64) return narrow(b, to, f64_to_odd(b, x));
    if (to == TILEC_BF16 && elem_is_integer(from) && width_of(from) >= 32)
        return narrow(b, to, integer_to_odd(b, x));
    return narrow(b, to, ir_cast(b, TILEC_F32, x));
}
