/* Numbers that have no type yet. An expression of literals takes the type that it meets later, and
 * must then have the value that a run in that type would give. So a literal carries its value in
 * each type that has arithmetic, and every operation is done in all of them. */
#pragma once

#include "base/number.h"
#include "base/source.h"

struct literal {
    bool real;                     /* it can only become a float */
    unsigned types;                /* bit t: every number in the expression fits type t */
    uint64_t bits[ELEM_COUNT];     /* the value in each of those types */
    const struct place *truncated; /* of a division in it that dropped a remainder, or NULL */
};

static inline bool literal_has(const struct literal *literal, tilec_type type) {
    return literal->types >> type & 1;
}
static inline void literal_set(struct literal *literal, tilec_type type, uint64_t bits) {
    literal->types |= 1u << type;
    literal->bits[type] = bits;
}

struct literal literal_integer(bool negative, uint64_t magnitude);

/* Takes both roundings of the written number, since rounding twice may give another f32. */
struct literal literal_real(double wide, float narrow);

/* The same number, as one that can only become a float. */
struct literal literal_as_real(const struct literal *literal);

/* Of the types that it has, the one that is used where it meets none, and the roomiest. */
tilec_type literal_narrowest(const struct literal *literal);
tilec_type literal_widest(const struct literal *literal);

/* Gives its value in any type; false if it does not fit, or the type is of the wrong kind. */
bool literal_convert(const struct literal *literal, tilec_type type, uint64_t *bits);

const char *literal_format(char text[NUMBER_TEXT_BYTES], const struct literal *literal);
