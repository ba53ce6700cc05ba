/* The element types, and their values. Outside memory, a value of any type is its bit pattern,
 * zero-extended to a uint64_t; a bool is 0 or 1. */
#pragma once

#include "tilec.h"

#include <stdbool.h>
#include <string.h>

enum { ELEM_COUNT = TILEC_F64 + 1 };

static inline int elem_bytes(tilec_type type) { return (int)tilec_type_size(type); }
static inline bool elem_is_float(tilec_type type) { return type >= TILEC_F8E4M3; }
static inline bool elem_is_integer(tilec_type type) {
    return type >= TILEC_I8 && type <= TILEC_U64;
}
static inline bool elem_is_signed(tilec_type type) {
    return type == TILEC_I8 || type == TILEC_I16 || type == TILEC_I32 || type == TILEC_I64;
}

/* The type in which arithmetic on this one is done: i32 and f32 for the narrow types. */
static inline tilec_type elem_widened(tilec_type type) {
    if (type == TILEC_BOOL || elem_bytes(type) >= 4) return type;
    return elem_is_float(type) ? TILEC_F32 : TILEC_I32;
}

/* The unsigned integer type of 1, 2, 4 or 8 bytes. */
static inline tilec_type elem_unsigned(int bytes) {
    return bytes == 1 ? TILEC_U8 : bytes == 2 ? TILEC_U16 : bytes == 4 ? TILEC_U32 : TILEC_U64;
}

/* A float's bits, and the float that has them. */
static inline uint32_t f32_bits(float value) {
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}
static inline uint64_t f64_bits(double value) {
    uint64_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}
static inline float f32_value(uint64_t bits) {
    uint32_t word = (uint32_t)bits;
    float value;
    memcpy(&value, &word, sizeof value);
    return value;
}
static inline double f64_value(uint64_t bits) {
    double value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

/* The language's cast, with one rounding. Anything but zero becomes a true bool. */
uint64_t number_cast(tilec_type to, tilec_type from, uint64_t bits);

uint64_t number_from_integer(tilec_type type, int64_t value);
uint64_t number_from_real(tilec_type type, double value);
int64_t number_to_integer(tilec_type type, uint64_t bits);
double number_to_real(tilec_type type, uint64_t bits);

/* To and from host memory of any alignment. */
uint64_t number_load(tilec_type type, const void *memory);
void number_store(tilec_type type, void *memory, uint64_t bits);

/* Writes a short text that reads back as the same value, whatever the locale, and returns it. */
enum { NUMBER_TEXT_BYTES = 32 };
const char *number_format(char text[NUMBER_TEXT_BYTES], tilec_type type, uint64_t bits);
