/* The arithmetic of the kernel language, on single elements. */
#include "ir/ir.h"

#include <math.h>

static bool is_less(tilec_type type, uint64_t x, uint64_t y) {
    if (elem_is_float(type)) return number_to_real(type, x) < number_to_real(type, y);
    return elem_is_signed(type) ? number_to_integer(type, x) < number_to_integer(type, y) : x < y;
}

static bool is_equal(tilec_type type, uint64_t x, uint64_t y) {
    return elem_is_float(type) ? number_to_real(type, x) == number_to_real(type, y) : x == y;
}

static uint64_t quotient(tilec_type type, uint64_t x, uint64_t y) {
    if (y == 0) return 0;
    if (!elem_is_signed(type)) return x / y;
    int64_t divisor = number_to_integer(type, y);
    return divisor == -1 ? -x : (uint64_t)(number_to_integer(type, x) / divisor);
}

/* For bools too. Bits past the type's width are for the caller to drop. */
static uint64_t evaluate_integer(enum op op, tilec_type type, uint64_t x, uint64_t y) {
    uint64_t count = y % (8 * tilec_type_size(type));
    uint64_t extended = (uint64_t)number_to_integer(type, x);
    bool negative = is_less(type, x, 0);
    switch (op) {
    case OP_ADD: return x + y;
    case OP_SUB: return x - y;
    case OP_MUL: return x * y;
    case OP_DIV: return quotient(type, x, y);
    case OP_REM: return x - quotient(type, x, y) * y;
    case OP_MIN: return is_less(type, y, x) ? y : x;
    case OP_MAX: return is_less(type, x, y) ? y : x;
    case OP_NEG: return -x;
    case OP_ABS: return negative ? -x : x;
    case OP_AND: return x & y;
    case OP_OR: return x | y;
    case OP_XOR: return x ^ y;
    case OP_NOT: return type == TILEC_BOOL ? !x : ~x;
    case OP_SHL: return x << count;
    case OP_SHR: return negative ? ~(~extended >> count) : x >> count;
    case OP_POPCOUNT: return (uint64_t)count_ones(x);
    default: return 0;
    }
}

/* Skips NaN, signalling ones too, which libm need not do; and puts -0 below 0. */
static double smaller(double x, double y) {
    return isnan(x) || y < x || (y == x && signbit(y)) ? y : x;
}

/* A double has over twice the digits of an f32, so rounding its sum, product, quotient or root
 * gives what the operation in f32 would. That is not so of `fma`. */
static double evaluate_real(enum op op, tilec_type type, double x, double y, double z) {
    switch (op) {
    case OP_ADD: return x + y;
    case OP_SUB: return x - y;
    case OP_MUL: return x * y;
    case OP_DIV: return x / y;
    case OP_REM: return fmod(x, y);
    case OP_MIN: return smaller(x, y);
    case OP_MAX: return -smaller(-x, -y);
    case OP_NEG: return -x;
    case OP_ABS: return fabs(x);
    case OP_FMA: return type == TILEC_F64 ? fma(x, y, z) : fmaf((float)x, (float)y, (float)z);
    case OP_SQRT: return sqrt(x);
    case OP_FLOOR: return floor(x);
    case OP_CEIL: return ceil(x);
    case OP_ROUND: return nearbyint(x);
    case OP_RSQRT: return 1 / sqrt(x);
    case OP_EXP: return exp(x);
    case OP_EXP2: return exp2(x);
    case OP_LOG: return log(x);
    case OP_LOG2: return log2(x);
    case OP_SIN: return sin(x);
    case OP_COS: return cos(x);
    case OP_TANH: return tanh(x);
    case OP_ERF: return erf(x);
    case OP_POW: return pow(x, y);
    default: return NAN;
    }
}

uint64_t ir_evaluate(enum op op, tilec_type type, tilec_type from, const uint64_t operands[3]) {
    int count = op_table[op].operands;
    uint64_t x = operands[0], y = count > 1 ? operands[1] : 0, z = count > 2 ? operands[2] : 0;
    switch (op) {
    case OP_EQ: return is_equal(from, x, y);
    case OP_NE: return !is_equal(from, x, y);
    case OP_LT: return is_less(from, x, y);
    case OP_LE: return is_less(from, x, y) || is_equal(from, x, y);
    case OP_SELECT: return x ? y : z;
    case OP_CAST: return number_cast(type, from, x);
    case OP_BITCAST: return x;
    default: break;
    }
    if (!elem_is_float(type))
        return number_from_integer(type, (int64_t)evaluate_integer(op, type, x, y));
    return number_from_real(type, evaluate_real(op, type, number_to_real(type, x),
                                                number_to_real(type, y), number_to_real(type, z)));
}
