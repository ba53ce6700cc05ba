/* Loops that give what ir_evaluate would, to the language's accuracy, for the commonest operations
 * and types. The C compiler makes vector code of most. */
#include "interp/ref/reference.h"

#include <math.h>

#define EACH_ELEMENT(value)                                                                        \
    for (int i = 0; i < s.count; i++) s.result[i] = (value);                                       \
    return true

#define X f32_value(s.x[i])
#define Y f32_value(s.y[i])
#define EACH_REAL(value) EACH_ELEMENT(f32_bits(value))

/* Of two zeros the negative one is less, and NaN is skipped. */
static inline uint32_t extreme(float x, float y, bool largest) {
    uint32_t a = f32_bits(x), b = f32_bits(y), either = largest ? a & b : a | b;
    uint32_t better = (largest ? y > x : y < x) | isnan(x) ? b : a;
    return x == y ? either : better;
}

static bool each_real(enum op op, struct span s) {
    switch (op) {
    case OP_ADD: EACH_REAL(X + Y);
    case OP_SUB: EACH_REAL(X - Y);
    case OP_MUL: EACH_REAL(X * Y);
    case OP_DIV: EACH_REAL(X / Y);
    case OP_MIN: EACH_ELEMENT(extreme(X, Y, false));
    case OP_MAX: EACH_ELEMENT(extreme(X, Y, true));
    case OP_NEG: EACH_REAL(-X);
    case OP_ABS: EACH_REAL(fabsf(X));
    case OP_FMA: EACH_REAL(fmaf(X, Y, f32_value(s.z[i])));
    case OP_SQRT: EACH_REAL(sqrtf(X));
    case OP_EXP: EACH_REAL(expf(X));
    case OP_EXP2: EACH_REAL(exp2f(X));
    case OP_TANH: EACH_REAL(tanhf(X));
    case OP_ERF: EACH_REAL(erff(X));
    case OP_EQ: EACH_ELEMENT(X == Y);
    case OP_NE: EACH_ELEMENT(X != Y);
    case OP_LT: EACH_ELEMENT(X < Y);
    case OP_LE: EACH_ELEMENT(X <= Y);
    default: return false;
    }
}

static uint64_t all_bits(tilec_type type) { return UINT64_MAX >> (64 - 8 * elem_bytes(type)); }

/* With this bit flipped, signed numbers compare as unsigned ones do; taken off again, it extends
 * their sign. */
static uint64_t sign_bit(tilec_type type) {
    return elem_is_signed(type) ? all_bits(type) / 2 + 1 : 0;
}

static bool each_integer(enum op op, tilec_type type, struct span s) {
    const uint64_t all = all_bits(type), sign = sign_bit(type);
    const uint64_t places = 8 * (uint64_t)elem_bytes(type) - 1;
    const uint64_t *x = s.x, *y = s.y;
    switch (op) {
    case OP_ADD: EACH_ELEMENT((x[i] + y[i]) & all);
    case OP_SUB: EACH_ELEMENT((x[i] - y[i]) & all);
    case OP_MUL: EACH_ELEMENT(x[i] * y[i] & all);
    case OP_NEG: EACH_ELEMENT(-x[i] & all);
    case OP_MIN: EACH_ELEMENT((y[i] ^ sign) < (x[i] ^ sign) ? y[i] : x[i]);
    case OP_MAX: EACH_ELEMENT((y[i] ^ sign) > (x[i] ^ sign) ? y[i] : x[i]);
    case OP_AND: EACH_ELEMENT(x[i] & y[i]);
    case OP_OR: EACH_ELEMENT(x[i] | y[i]);
    case OP_XOR: EACH_ELEMENT(x[i] ^ y[i]);
    case OP_NOT: EACH_ELEMENT(x[i] ^ (type == TILEC_BOOL ? 1 : all));
    case OP_SHL: EACH_ELEMENT(x[i] << (y[i] & places) & all);
    case OP_SHR:
        EACH_ELEMENT((((x[i] ^ sign) >> (y[i] & places)) - (sign >> (y[i] & places))) & all);
    case OP_POPCOUNT: EACH_ELEMENT((uint64_t)count_ones(x[i]));
    case OP_EQ: EACH_ELEMENT(x[i] == y[i]);
    case OP_NE: EACH_ELEMENT(x[i] != y[i]);
    case OP_LT: EACH_ELEMENT((x[i] ^ sign) < (y[i] ^ sign));
    case OP_LE: EACH_ELEMENT((x[i] ^ sign) <= (y[i] ^ sign));
    default: return false;
    }
}

/* ---- Casts ---- */

static inline uint32_t f32_from_f16(uint32_t half) {
    uint32_t size = half & 0x7fff, tiny = f32_bits((float)(int32_t)size * 0x1p-24F);
    uint32_t usual = (size << 13) + (size >= 0x7c00 ? 0x70000000 : 0x38000000);
    return (half ^ size) << 16 | (size < 0x400 ? tiny : usual);
}

/* Adding a half leaves a subnormal result, rounded, in the last bits. */
static inline uint32_t f16_from_f32(uint32_t bits) {
    uint32_t size = bits & 0x7fffffff, tiny = f32_bits(f32_value(size) + 0.5F) & 0xffff;
    uint32_t usual = (size - 0x38000000 + 0xfff + (size >> 13 & 1)) >> 13;
    uint32_t huge = size > 0x7f800000 ? 0x7e00 : 0x7c00;
    return (bits ^ size) >> 16 | (size < 0x38800000 ? tiny : size < 0x47800000 ? usual : huge);
}

static inline uint32_t bf16_from_f32(uint32_t bits) {
    bool nan = (bits & 0x7fffffff) > 0x7f800000;
    return (nan ? bits | 0x400000 : bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

static bool each_cast(tilec_type to, tilec_type from, struct span s) {
    const uint64_t all = all_bits(to), sign = sign_bit(from), *x = s.x;
    if (elem_is_integer(to) && !elem_is_float(from)) {
        EACH_ELEMENT(((x[i] ^ sign) - sign) & all);
    } else if (to == TILEC_F32 && from <= TILEC_I32) {
        EACH_REAL((float)(int32_t)((x[i] ^ sign) - sign));
    } else if (to == TILEC_F32 && from == TILEC_BF16) {
        EACH_ELEMENT(x[i] << 16);
    } else if (to == TILEC_F32 && from == TILEC_F16) {
        EACH_ELEMENT(f32_from_f16((uint32_t)x[i]));
    } else if (to == TILEC_BF16 && from == TILEC_F32) {
        EACH_ELEMENT(bf16_from_f32((uint32_t)x[i]));
    } else if (to == TILEC_F16 && from == TILEC_F32) {
        EACH_ELEMENT(f16_from_f32((uint32_t)x[i]));
    }
    return false;
}

static bool each_common(enum op op, tilec_type type, tilec_type from, struct span s) {
    switch (op) {
    case OP_SELECT: EACH_ELEMENT(s.z[i] ^ ((s.y[i] ^ s.z[i]) & -s.x[i]));
    case OP_BITCAST: EACH_ELEMENT(s.x[i]);
    case OP_CAST: return each_cast(type, from, s);
    default:
        return elem_is_float(from) ? from == TILEC_F32 && each_real(op, s)
                                   : each_integer(op, from, s);
    }
}

void quick_each(enum op op, tilec_type type, tilec_type from, struct span s) {
    if (each_common(op, type, from, s)) return;
    for (int i = 0; i < s.count; i++)
        s.result[i] = ir_evaluate(op, type, from, (uint64_t[]){s.x[i], s.y[i], s.z[i]});
}
