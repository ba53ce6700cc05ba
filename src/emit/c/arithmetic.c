/* The C for types, constants and elementwise operations, on scalars and on vectors alike. */
#include "emit/c/c.h"

#include <math.h>
#include <string.h>

const char *c_type(struct emitter *e, tilec_type elem, bool vector) {
    const char *name = elem == TILEC_BOOL ? "mask" : tilec_type_name(elem);
    return vector ? FORMAT(e, "%sv", name) : name;
}

static const char *real_text(struct emitter *e, tilec_type elem, uint64_t bits) {
    if (!isfinite(number_to_real(elem, bits)))
        return FORMAT(e, "BITCAST(%s, u%d, 0x%llx)", tilec_type_name(elem), 8 * elem_bytes(elem),
                      (unsigned long long)bits);
    char digits[NUMBER_TEXT_BYTES];
    number_format(digits, elem, bits);
    return FORMAT(e, digits[0] == '-' ? "(%s%s%s)" : "%s%s%s", digits,
                  strpbrk(digits, ".e") ? "" : ".0", elem == TILEC_F32 ? "f" : "");
}

static const char *constant_text(struct emitter *e, tilec_type elem, uint64_t bits) {
    if (elem == TILEC_BOOL) return bits ? "(-1)" : "0";
    if (elem == TILEC_F32 || elem == TILEC_F64) return real_text(e, elem, bits);
    if (elem == TILEC_I32 && bits <= INT32_MAX) return FORMAT(e, "%d", (int)bits);
    if (elem == TILEC_I32 && bits > 0x80000000) return FORMAT(e, "(%d)", (int32_t)bits);
    return FORMAT(e, bits < 256 ? "(%s)%llu" : "(%s)0x%llx", tilec_type_name(elem),
                  (unsigned long long)bits);
}

struct term c_constant(struct emitter *e, tilec_type elem, uint64_t bits) {
    return (struct term){constant_text(e, elem, bits), .elem = elem};
}

/* In a pattern, $0 to $2 are the operands, $T is the result's type, $F the last operand's and $U
 * the unsigned type of that size. Lower-case letters give the element types of those. */

/* Signed integers wrap by way of the unsigned type. */
static const char *integer_pattern(enum op op, tilec_type elem, bool vector) {
    bool wraps = !elem_is_signed(elem);
    switch (op) {
    case OP_ADD: return wraps ? "$0 + $1" : "($T)(($U)$0 + ($U)$1)";
    case OP_SUB: return wraps ? "$0 - $1" : "($T)(($U)$0 - ($U)$1)";
    case OP_MUL: return wraps ? "$0 * $1" : "($T)(($U)$0 * ($U)$1)";
    case OP_SHL: return wraps ? "$0 << $1" : "($T)(($U)$0 << ($U)$1)";
    case OP_NEG: return "($T)-($U)$0";
    case OP_ABS: return wraps ? "$0" : "max_$T($0, ($T)-($U)$0)";
    case OP_SHR: return "$0 >> $1";
    case OP_DIV: return "$0 / $1";
    case OP_REM: return "$0 % $1";
    case OP_MIN: return "min_$T($0, $1)";
    case OP_MAX: return "max_$T($0, $1)";
    case OP_AND: return "$0 & $1";
    case OP_OR: return "$0 | $1";
    case OP_XOR: return "$0 ^ $1";
    case OP_NOT: return "~$0";
    case OP_POPCOUNT:
        return vector ? "MAP($t, ($t)__builtin_popcountll, ($U)$0)"
                      : "__builtin_popcountll(($U)$0)";
    default: return NULL;
    }
}

static const char *real_pattern(enum op op, bool vector) {
    switch (op) {
    case OP_ADD: return "$0 + $1";
    case OP_SUB: return "$0 - $1";
    case OP_MUL: return "$0 * $1";
    case OP_DIV: return "$0 / $1";
    case OP_NEG: return "-$0";
    case OP_ABS: return vector ? "($T)(($U)$0 & ($u)-1 >> 1)" : "($T)__builtin_fabs($0)";
    case OP_MIN: return "min_$T($0, $1)";
    case OP_MAX: return "max_$T($0, $1)";
    case OP_FMA: return "fma_$T($0, $1, $2)";
    case OP_SQRT: return "sqrt_$T($0)";
    case OP_RSQRT: return "1.0f / sqrt_$T($0)";
    case OP_FLOOR: return "floor_$T($0)";
    case OP_CEIL: return "ceil_$T($0)";
    case OP_ROUND: return "round_$T($0)";
    case OP_EXP2: return "exp2_$T($0)";
    default: return NULL;
    }
}

static const char *cast_pattern(tilec_type to, tilec_type from, bool vector) {
    if (to == TILEC_F16 || from == TILEC_F16) return "$T_of_$F($0)";
    if (to == TILEC_BF16 || from == TILEC_BF16) return "$T_of_$F($0)"; /* in an atomic alone */
    if (!vector) return "($T)$0";
    if (elem_bytes(from) < 4 && elem_bytes(to) == 4) return "($T)i32v_of_$F($0)";
    if (elem_bytes(from) == 4 && elem_bytes(to) == 1) return "($T)u8v_of_i32v((i32v)$0)";
    return "CONVERT($T, $0)";
}

static const char *comparison_pattern(enum op op, struct term x) {
    bool wide = elem_bytes(x.elem) == 8;
    switch (op) {
    case OP_EQ: return !x.vector ? "-($0 == $1)" : wide ? "eq_$F($0, $1)" : "$0 == $1";
    case OP_NE: return !x.vector ? "-($0 != $1)" : wide ? "~eq_$F($0, $1)" : "$0 != $1";
    case OP_LT: return !x.vector ? "-($0 < $1)" : wide ? "lt_$F($0, $1)" : "$0 < $1";
    default: return !x.vector ? "-($0 <= $1)" : wide ? "le_$F($0, $1)" : "$0 <= $1";
    }
}

static const char *pattern_of(enum op op, tilec_type elem, struct term first, struct term last) {
    bool vector = last.vector;
    if (op_table[op].rule == RULE_COMPARE) return comparison_pattern(op, last);
    switch (op) {
    case OP_SELECT: return first.vector ? "SELECT($0, $1, $2)" : "$0 ? $1 : $2";
    case OP_CAST: return cast_pattern(elem, last.elem, vector);
    case OP_BITCAST: return vector ? "($T)$0" : "BITCAST($T, $F, $0)";
    default:
        return elem_is_float(elem) ? real_pattern(op, vector) : integer_pattern(op, elem, vector);
    }
}

const char *c_operation(struct emitter *e, enum op op, tilec_type elem, const struct term *args) {
    struct term last = args[op_table[op].operands - 1];
    const char *pattern = pattern_of(op, elem, args[0], last);
    if (!pattern)
        fail(e->kernel->job, TILEC_INTERNAL_ERROR, e->kernel->place, "no C for `%s` of %s",
             op_table[op].text, tilec_type_name(elem));

    struct text text = {.arena = e->arena};
    for (const char *at = pattern; *at; at++) {
        if (*at != '$') {
            text_append(&text, at, 1);
            continue;
        }
        char code = *++at;
        tilec_type type = code == 'T' || code == 't' ? elem
                          : code == 'F'              ? last.elem
                                                     : elem_unsigned(elem_bytes(last.elem));
        text_puts(&text, code <= '9' ? args[code - '0'].text
                                     : c_type(e, type, last.vector && code <= 'Z'));
    }
    return text.data;
}
