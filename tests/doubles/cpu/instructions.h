/* Plain C for the instructions of src/emit/c/words.h, as Intel's manual defines them. It comes
 * before the prelude, so vectors are handled through their addresses. */
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

enum kind { KIND_busd, KIND_bssd, KIND_wssd, KIND_bf16ps };

/* These instructions take subnormal numbers as 0. */
static float flushed(uint32_t bits) {
    float x;
    if (!(bits & 0x7f800000)) bits &= 0x80000000;
    memcpy(&x, &bits, sizeof x);
    return x;
}

static uint32_t add_products(enum kind kind, uint32_t a, uint32_t b, uint32_t sum) {
    for (int shift = 0; (kind == KIND_busd || kind == KIND_bssd) && shift < 32; shift += 8) {
        int left = kind == KIND_busd ? (uint8_t)(a >> shift) : (int8_t)(a >> shift);
        sum += (uint32_t)(left * (int8_t)(b >> shift));
    }
    for (int shift = 0; kind == KIND_wssd && shift < 32; shift += 16)
        sum += (uint32_t)((int16_t)(a >> shift) * (int16_t)(b >> shift));
    for (int shift = 16; kind == KIND_bf16ps && shift >= 0; shift -= 16) {
        float total = flushed(sum) + flushed(a >> shift << 16) * flushed(b >> shift << 16);
        memcpy(&sum, &total, sizeof sum);
    }
    return sum;
}

/* vpmaddubsw saturates, and the addition after it wraps. */
static uint32_t add_pairs(uint32_t a, uint32_t b, uint32_t sums) {
    uint32_t result = 0;
    for (int shift = 0; shift < 32; shift += 16) {
        int pair = (int)add_products(KIND_busd, a >> shift & 0xffff, b >> shift, 0);
        pair = pair > INT16_MAX ? INT16_MAX : pair < INT16_MIN ? INT16_MIN : pair;
        result |= ((sums >> shift) + (uint32_t)pair) << 16 >> (16 - shift);
    }
    return result;
}

#define BY_LANES(c, expression)                                                                    \
    __extension__({                                                                                \
        u32v result;                                                                               \
        for (int i = 0; i < LANES; i++) result[i] = (expression);                                  \
        (__typeof__(c))result;                                                                     \
    })
#define dot_bytes(a, b, c) BY_LANES(c, add_products(KIND_busd, (a)[i], (b)[i], (c)[i]))
#define dot_i16(a, b, c) BY_LANES(c, add_products(KIND_wssd, (a)[i], (b)[i], (c)[i]))
#define dot_bf16(a, b, c) BY_LANES(c, add_products(KIND_bf16ps, (a)[i], (b)[i], ((u32v)(c))[i]))
#define dot_pairs(a, b, c) BY_LANES(c, add_pairs((a)[i], (b)[i], (c)[i]))

/* Each 16 bytes of the table serve the 16 indices in their place. */
static uint32_t pick_four(const uint8_t *table, uint32_t indices) {
    uint32_t picked = 0;
    for (int shift = 0; shift < 32; shift += 8)
        if (!(indices >> shift & 0x80)) picked |= (uint32_t)table[indices >> shift & 15] << shift;
    return picked;
}

#define pick_from(table, indices)                                                                  \
    __extension__({                                                                                \
        const u32v whole = table;                                                                  \
        BY_LANES(indices, pick_four((const uint8_t *)&whole + i / 4 * 16, (indices)[i]));          \
    })

/* ---- AMX ---- */

enum { SIDE = 16 };

static _Thread_local struct {
    int is_configured;
    uint32_t matrices[8][SIDE][SIDE];
} amx;

static uint32_t *amx_row(int matrix, int row) {
    if (!amx.is_configured) abort();
    return amx.matrices[matrix][row];
}

static void amx_dot(enum kind kind, int c, int a, int b) {
    for (int m = 0; m < SIDE; m++)
        for (int k = 0; k < SIDE; k++)
            for (int n = 0; n < SIDE; n++)
                amx_row(c, m)[n] =
                    add_products(kind, amx_row(a, m)[k], amx_row(b, k)[n], amx_row(c, m)[n]);
}

#define EACH_ROW for (uint64_t row = 0; row < SIDE; row++)
#define AMX_ZERO(n) EACH_ROW memset(amx_row(n, row), 0, 4 * SIDE)
#define AMX_LOAD(n, address, pitch)                                                                \
    EACH_ROW memcpy(amx_row(n, row), (void *)((address) + row * (pitch)), 4 * SIDE)
#define AMX_STORE(n, address, pitch)                                                               \
    EACH_ROW memcpy((void *)((address) + row * (pitch)), amx_row(n, row), 4 * SIDE)
#define AMX_DOT(kind, c, a, b) amx_dot(KIND_##kind, c, a, b)
#define begin_amx() (amx.is_configured = 1)
#define end_amx() (amx.is_configured = 0)
