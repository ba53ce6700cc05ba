/* Numbers as text. test_numbers.py checks the casts. */
#include "base/number.h"
#include "check.h"

#include <math.h>
#include <stddef.h>
#include <stdlib.h>

static void assert_text(tilec_type type, double value, const char *wanted) {
    char text[NUMBER_TEXT_BYTES];
    assert_string_equal(number_format(text, type, number_from_real(type, value)), wanted);
}

TEST(texts_are_short) {
    assert_text(TILEC_BOOL, 1, "true");
    assert_text(TILEC_I8, -128, "-128");
    assert_text(TILEC_U64, INFINITY, "18446744073709551615");
    assert_text(TILEC_F32, -0.0, "-0.0");
    assert_text(TILEC_F32, 0.1, "0.1");
    assert_text(TILEC_F32, -12.375, "-12.375");
    assert_text(TILEC_F32, 0.00025, "0.00025");
    assert_text(TILEC_F32, 1e-6, "1e-6");
    assert_text(TILEC_F32, 2.5e30, "2.5e30");
    assert_text(TILEC_F16, 65504, "65504.0");
    assert_text(TILEC_BF16, -INFINITY, "-inf");
    assert_text(TILEC_F64, NAN, "nan");
    assert_text(TILEC_F64, -2.2250738585072014e-308, "-2.2250738585072014e-308");
}

TEST(texts_read_back) {
    for (tilec_type type = TILEC_F8E4M3; type <= TILEC_F64; type++) {
        for (uint64_t i = 0; i < 4096; i++) {
            uint64_t bits = i * 0x9e3779b97f4a7c15 >> (64 - 8 * elem_bytes(type));
            char text[NUMBER_TEXT_BYTES];
            if (isnan(number_to_real(type, bits))) continue;
            assert_int_equal(number_from_real(type, strtod(number_format(text, type, bits), NULL)),
                             bits);
        }
    }
}
