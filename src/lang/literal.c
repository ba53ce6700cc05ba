#include "lang/literal.h"

#include <math.h>

static bool integer_fits(tilec_type type, bool negative, uint64_t magnitude) {
    uint64_t largest = UINT64_MAX >> (64 - 8 * elem_bytes(type) + elem_is_signed(type));
    if (!negative || !magnitude) return magnitude <= largest;
    return elem_is_signed(type) && magnitude - 1 <= largest;
}

/* Rounding is fine, but not overflow. f8e4m3 has no infinity to show it, and saturates. */
static bool real_fits(tilec_type type, double value) {
    if (!isfinite(value)) return true;
    if (type == TILEC_F8E4M3) return fabs(value) <= 464;
    return isfinite(number_to_real(type, number_from_real(type, value)));
}

struct literal literal_integer(bool negative, uint64_t magnitude) {
    struct literal literal = {0};
    uint64_t bits = negative ? -magnitude : magnitude;
    for (tilec_type type = TILEC_I32; type <= TILEC_U64; type++)
        if (integer_fits(type, negative, magnitude))
            literal_set(&literal, type, number_cast(type, TILEC_U64, bits));
    return literal;
}

struct literal literal_real(double wide, float narrow) {
    struct literal literal = {.real = true};
    literal_set(&literal, TILEC_F64, number_from_real(TILEC_F64, wide));
    if (isfinite(narrow) || !isfinite(wide))
        literal_set(&literal, TILEC_F32, number_from_real(TILEC_F32, narrow));
    return literal;
}

struct literal literal_as_real(const struct literal *literal) {
    if (literal->real) return *literal;
    struct literal real = {.real = true};
    tilec_type from = literal_widest(literal);
    for (tilec_type type = TILEC_F32; type <= TILEC_F64; type++)
        literal_set(&real, type, number_cast(type, from, literal->bits[from]));
    return real;
}

tilec_type literal_narrowest(const struct literal *literal) {
    tilec_type usual = literal->real ? TILEC_F32 : TILEC_I32;
    return literal_has(literal, usual) ? usual : literal_widest(literal);
}

tilec_type literal_widest(const struct literal *literal) {
    if (literal->real) return TILEC_F64;
    return literal_has(literal, TILEC_I64) ? TILEC_I64 : TILEC_U64;
}

static bool convert_to_float(const struct literal *literal, tilec_type type, uint64_t *bits) {
    if (literal_has(literal, type)) {
        *bits = literal->bits[type];
        return true;
    }
    tilec_type from = literal_widest(literal);
    *bits = number_cast(type, from, literal->bits[from]);
    if (literal->real && type == TILEC_F32) return false;
    return real_fits(type, number_to_real(from, literal->bits[from]));
}

bool literal_convert(const struct literal *literal, tilec_type type, uint64_t *bits) {
    if (elem_is_float(type)) return convert_to_float(literal, type, bits);
    tilec_type wide = elem_widened(type);
    if (!literal_has(literal, wide)) return false;
    *bits = number_cast(type, wide, literal->bits[wide]);
    return number_cast(wide, type, *bits) == literal->bits[wide];
}

const char *literal_format(char text[NUMBER_TEXT_BYTES], const struct literal *literal) {
    tilec_type type = literal_widest(literal);
    return number_format(text, type, literal->bits[type]);
}
