#include "base/number.h"

#include "base/bits.h"
#include "base/error.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const struct format {
    const char *name;
    int bytes;
    /* Of the narrow floats. The last three are bit patterns without the sign. */
    int fraction_bits, bias;
    uint32_t largest, overflow, nan;
} formats[ELEM_COUNT] = {
    [TILEC_BOOL] = {"bool", .bytes = 1},
    [TILEC_I8] = {"i8", .bytes = 1},
    [TILEC_U8] = {"u8", .bytes = 1},
    [TILEC_I16] = {"i16", .bytes = 2},
    [TILEC_U16] = {"u16", .bytes = 2},
    [TILEC_I32] = {"i32", .bytes = 4},
    [TILEC_U32] = {"u32", .bytes = 4},
    [TILEC_I64] = {"i64", .bytes = 8},
    [TILEC_U64] = {"u64", .bytes = 8},
    [TILEC_F8E4M3] = {"f8e4m3", 1, 3, 7, 0x7e, 0x7e, 0x7f},
    [TILEC_F8E5M2] = {"f8e5m2", 1, 2, 15, 0x7b, 0x7c, 0x7e},
    [TILEC_F16] = {"f16", 2, 10, 15, 0x7bff, 0x7c00, 0x7e00},
    [TILEC_BF16] = {"bf16", 2, 7, 127, 0x7f7f, 0x7f80, 0x7fc0},
    [TILEC_F32] = {"f32", .bytes = 4},
    [TILEC_F64] = {"f64", .bytes = 8},
};

static bool is_type(tilec_type type) { return type >= TILEC_BOOL && type <= TILEC_F64; }

const char *tilec_type_name(tilec_type type) { return is_type(type) ? formats[type].name : NULL; }
size_t tilec_type_size(tilec_type type) { return is_type(type) ? (size_t)formats[type].bytes : 0; }

static int width_of(tilec_type type) { return 8 * formats[type].bytes; }
static uint64_t all_ones(tilec_type type) { return UINT64_MAX >> (64 - width_of(type)); }

/* ---- Narrow floats ---- */

static uint64_t shift_to_nearest_even(uint64_t n, int shift) {
    if (shift > 63) return 0;
    return (n + (UINT64_C(1) << (shift - 1)) - 1 + (n >> shift & 1)) >> shift;
}

static uint64_t narrow_from_real(tilec_type type, double value) {
    const struct format *format = &formats[type];
    uint64_t bits = f64_bits(value), sign = bits >> 63 << (width_of(type) - 1);
    if (isnan(value)) return sign | format->nan;

    /* The leading one, and a carry out of the fraction, both add to the exponent. */
    uint64_t leading_one = UINT64_C(1) << 52;
    uint64_t significand = (bits & (leading_one - 1)) | leading_one;
    int exponent = (int)(bits >> 52 & 0x7ff) - 1023 + format->bias;
    int dropped = 52 - format->fraction_bits + max_int(1 - exponent, 0);
    uint64_t magnitude = ((uint64_t)max_int(exponent - 1, 0) << format->fraction_bits) +
                         shift_to_nearest_even(significand, dropped);
    return sign | (magnitude > format->largest ? format->overflow : magnitude);
}

static double narrow_to_real(tilec_type type, uint64_t bits) {
    const struct format *format = &formats[type];
    uint64_t magnitude = bits & all_ones(type) >> 1;
    double value;
    if (magnitude > format->largest) {
        value = magnitude == format->overflow ? INFINITY : NAN;
    } else {
        int exponent = max_int((int)(magnitude >> format->fraction_bits), 1);
        uint64_t significand = magnitude - ((uint64_t)(exponent - 1) << format->fraction_bits);
        int scale = exponent - format->bias - format->fraction_bits;
        value = (double)significand * f64_value((uint64_t)(scale + 1023) << 52);
    }
    return bits == magnitude ? value : -value;
}

/* ---- Casts ---- */

/* Keeps the top 53 bits, and sets the last if any were lost. Rounding that to a narrower float
 * gives what rounding n itself would. */
static double round_to_odd(uint64_t n) {
    if (n >> 53 == 0) return (double)n;
    uint64_t last = UINT64_C(1) << (log2_of(n) - 52), lost = n & (last - 1);
    return (double)(lost ? (n - lost) | last : n);
}

static uint64_t float_from_magnitude(tilec_type type, bool negative, uint64_t magnitude) {
    double value = type == TILEC_F64 ? (double)magnitude : round_to_odd(magnitude);
    return number_from_real(type, negative ? -value : value);
}

static uint64_t integer_from_real(tilec_type type, double value) {
    uint64_t largest = elem_is_signed(type) ? all_ones(type) >> 1 : all_ones(type);
    double limit = 2 * (double)((largest >> 1) + 1);
    if (isnan(value)) return 0;
    if (value >= limit) return largest;
    if (!elem_is_signed(type)) return value > 0 ? (uint64_t)value : 0;
    return value <= -limit ? largest + 1 : (uint64_t)(int64_t)value & all_ones(type);
}

uint64_t number_from_integer(tilec_type type, int64_t value) {
    uint64_t bits = (uint64_t)value;
    if (type == TILEC_BOOL) return value != 0;
    if (elem_is_float(type)) return float_from_magnitude(type, value < 0, value < 0 ? -bits : bits);
    return bits & all_ones(type);
}

uint64_t number_from_real(tilec_type type, double value) {
    if (type == TILEC_F32) return f32_bits((float)value);
    if (type == TILEC_F64) return f64_bits(value);
    if (type == TILEC_BOOL) return value != 0;
    return elem_is_float(type) ? narrow_from_real(type, value) : integer_from_real(type, value);
}

int64_t number_to_integer(tilec_type type, uint64_t bits) {
    if (elem_is_float(type))
        return (int64_t)integer_from_real(TILEC_I64, number_to_real(type, bits));
    uint64_t sign = elem_is_signed(type) ? UINT64_C(1) << (width_of(type) - 1) : 0;
    return (int64_t)((bits ^ sign) - sign);
}

double number_to_real(tilec_type type, uint64_t bits) {
    if (type == TILEC_F32) return f32_value(bits);
    if (type == TILEC_F64) return f64_value(bits);
    if (type == TILEC_U64) return (double)bits;
    return elem_is_float(type) ? narrow_to_real(type, bits) : (double)number_to_integer(type, bits);
}

uint64_t number_cast(tilec_type to, tilec_type from, uint64_t bits) {
    if (to == from) return bits;
    if (elem_is_float(from)) return number_from_real(to, number_to_real(from, bits));
    if (from == TILEC_U64 && elem_is_float(to)) return float_from_magnitude(to, false, bits);
    return number_from_integer(to, number_to_integer(from, bits));
}

/* ---- Memory, which is little-endian on every host ---- */

uint64_t number_load(tilec_type type, const void *memory) {
    uint64_t bits = 0;
    switch (formats[type].bytes) {
    case 1: memcpy(&bits, memory, 1); break;
    case 2: memcpy(&bits, memory, 2); break;
    case 4: memcpy(&bits, memory, 4); break;
    case 8: memcpy(&bits, memory, 8); break;
    }
    return type == TILEC_BOOL ? bits != 0 : bits;
}

void number_store(tilec_type type, void *memory, uint64_t bits) {
    switch (formats[type].bytes) {
    case 1: memcpy(memory, &bits, 1); break;
    case 2: memcpy(memory, &bits, 2); break;
    case 4: memcpy(memory, &bits, 4); break;
    case 8: memcpy(memory, &bits, 8); break;
    }
}

/* ---- Arrays. The common casts have forms of their own, which compilers turn into SIMD. ---- */

static uint32_t bf16_to_f32(uint16_t bits) { return (uint32_t)bits << 16; }

static uint16_t f32_to_bf16(uint32_t bits) {
    uint32_t rounded = bits + 0x7fff + (bits >> 16 & 1), nan = (bits & 0x80000000) | 0x7fc00000;
    return (uint16_t)(((bits & 0x7fffffff) > 0x7f800000 ? nan : rounded) >> 16);
}

/* With `?:`, a compiler moves float arithmetic under a branch, and then keeps the loop scalar. */
static uint32_t blend(bool condition, uint32_t x, uint32_t y) {
    uint32_t mask = -(uint32_t)condition;
    return (x & mask) | (y & ~mask);
}

static uint32_t f16_to_f32(uint16_t bits) {
    uint32_t magnitude = bits & 0x7fff;
    uint32_t normal = (magnitude << 13) + ((magnitude < 0x7c00 ? 112u : 224u) << 23);
    uint32_t subnormal = f32_bits((float)(int32_t)magnitude * 0x1p-24f);
    return (bits & 0x8000u) << 16 | blend(magnitude < 0x400, subnormal, normal);
}

static uint16_t f32_to_f16(uint32_t bits) {
    uint32_t magnitude = bits & 0x7fffffff;
    uint32_t normal = (magnitude - (112u << 23) + 0xfff + (magnitude >> 13 & 1)) >> 13;
    /* Next to one half, an f32's last place is that of a subnormal f16. */
    uint32_t subnormal = f32_bits(f32_value(magnitude) + 0.5f) - f32_bits(0.5f);
    uint32_t result = blend(magnitude < f32_bits(0x1p-14f), subnormal, normal);
    result = blend(magnitude<f32_bits(0x1p16f), result, magnitude> 0x7f800000 ? 0x7e00 : 0x7c00);
    return (uint16_t)((bits >> 16 & 0x8000) | result);
}

#define CONVERTER(cast, To, From)                                                                  \
    static void convert_##cast(char *to, const char *from, size_t count) {                         \
        for (size_t i = 0; i < count; i++) {                                                       \
            From bits;                                                                             \
            memcpy(&bits, from + i * sizeof bits, sizeof bits);                                    \
            To result = cast(bits);                                                                \
            memcpy(to + i * sizeof result, &result, sizeof result);                                \
        }                                                                                          \
    }
CONVERTER(bf16_to_f32, uint32_t, uint16_t)
CONVERTER(f32_to_bf16, uint16_t, uint32_t)
CONVERTER(f16_to_f32, uint32_t, uint16_t)
CONVERTER(f32_to_f16, uint16_t, uint32_t)

static void convert_any(tilec_type to_type, char *to, tilec_type from_type, const char *from,
                        size_t count) {
    for (size_t i = 0; i < count; i++) {
        uint64_t bits = number_load(from_type, from + i * tilec_type_size(from_type));
        number_store(to_type, to + i * tilec_type_size(to_type),
                     number_cast(to_type, from_type, bits));
    }
}

tilec_status tilec_convert(tilec_type to_type, void *to, tilec_type from_type, const void *from,
                           size_t count) {
    if (!is_type(to_type) || !is_type(from_type))
        return error_set(TILEC_INVALID_ARGUMENT, "tilec_convert: %d is not an element type",
                         (int)(is_type(to_type) ? from_type : to_type));
    if (count == 0) return TILEC_OK;
    if (!to || !from)
        return error_set(TILEC_INVALID_ARGUMENT, "tilec_convert: '%s' is NULL", to ? "from" : "to");

    if (to_type == from_type && to_type != TILEC_BOOL)
        memmove(to, from, count * tilec_type_size(to_type));
    else if (to_type == TILEC_F32 && from_type == TILEC_BF16)
        convert_bf16_to_f32(to, from, count);
    else if (to_type == TILEC_BF16 && from_type == TILEC_F32)
        convert_f32_to_bf16(to, from, count);
    else if (to_type == TILEC_F32 && from_type == TILEC_F16)
        convert_f16_to_f32(to, from, count);
    else if (to_type == TILEC_F16 && from_type == TILEC_F32)
        convert_f32_to_f16(to, from, count);
    else
        convert_any(to_type, to, from_type, from, count);
    return TILEC_OK;
}

/* ---- Text ---- */

/* Finds the fewest digits that read back as `value`, which is positive, and returns the power of
 * ten of the first. printf and strtod agree on the locale's decimal point, which is then dropped.
 */
static int shortest_digits(char digits[18], tilec_type type, double value) {
    char printed[64];
    for (int precision = 0; precision <= 16; precision++) {
        snprintf(printed, sizeof printed, "%.*e", precision, value);
        if (number_from_real(type, strtod(printed, NULL)) == number_from_real(type, value)) break;
    }
    const char *exponent = strrchr(printed, 'e');
    for (const char *at = printed; at < exponent; at++)
        if (*at >= '0' && *at <= '9') *digits++ = *at;
    *digits = '\0';
    return (int)strtol(exponent + 1, NULL, 10);
}

static void format_magnitude(char *text, size_t room, tilec_type type, double value) {
    if (value <= 0x1p24 && value == floor(value)) {
        snprintf(text, room, "%d.0", (int)value);
        return;
    }
    char digits[18];
    int power = shortest_digits(digits, type, value), count = (int)strlen(digits);
    if (power >= 0 && power + 1 < count)
        snprintf(text, room, "%.*s.%s", power + 1, digits, digits + power + 1);
    else if (power >= -4 && power < 0)
        snprintf(text, room, "0.%.*s%s", -power - 1, "000", digits);
    else
        snprintf(text, room, "%c%s%se%d", digits[0], count > 1 ? "." : "", digits + 1,
                 power % 1000);
}

const char *number_format(char text[NUMBER_TEXT_BYTES], tilec_type type, uint64_t bits) {
    double value = number_to_real(type, bits);
    if (type == TILEC_BOOL) {
        snprintf(text, NUMBER_TEXT_BYTES, "%s", bits ? "true" : "false");
    } else if (elem_is_signed(type)) {
        snprintf(text, NUMBER_TEXT_BYTES, "%" PRId64, number_to_integer(type, bits));
    } else if (elem_is_integer(type)) {
        snprintf(text, NUMBER_TEXT_BYTES, "%" PRIu64, bits);
    } else if (!isfinite(value)) {
        snprintf(text, NUMBER_TEXT_BYTES, "%s", isnan(value) ? "nan" : value < 0 ? "-inf" : "inf");
    } else {
        text[0] = '-';
        format_magnitude(signbit(value) ? text + 1 : text, NUMBER_TEXT_BYTES - 1, type,
                         fabs(value));
    }
    return text;
}
