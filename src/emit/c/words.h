
/* ---- Words of narrow numbers. This follows prelude.h. A target has only some of these. ---- */

#if defined(HAS_AVX) && LANES == 16
#define INSERT_HALF "vinserti64x4 $1, %2, %g1, %0"
#elif defined(HAS_AVX)
#define INSERT_HALF "vinserti128 $1, %2, %t1, %0"
#endif

/* clang-format off */
#define JOINED(To, ...) ((union { __typeof__(FIRST(__VA_ARGS__, 0)) parts[sizeof(To) / sizeof(FIRST(__VA_ARGS__, 0))]; To whole; }){{__VA_ARGS__}}.whole)
#define FIRST(x, ...) x
/* clang-format on */

#if defined(HAS_AVX)
typedef u32 half_words __attribute__((vector_size(2 * LANES)));

INLINE u32v join_halves(half_words low, half_words high) {
    u32v whole;
    __asm__(INSERT_HALF : "=v"(whole) : "v"(low), "vm"(high));
    return whole;
}
#define JOIN2(a, b) join_halves((half_words)(a), (half_words)(b))
#else
#define JOIN2(a, b) JOINED(u32v, a, b)
#endif

#if defined(HAS_AVX) && LANES == 16
typedef u32 quarter_words __attribute__((vector_size(LANES)));

INLINE u32v join_quarters(quarter_words a, quarter_words b, quarter_words c, quarter_words d) {
    u32v whole;
    __asm__("vinserti32x4 $1, %2, %g1, %0" : "=v"(whole) : "v"(a), "vm"(b));
    __asm__("vinserti32x4 $2, %1, %0, %0" : "+v"(whole) : "vm"(c));
    __asm__("vinserti32x4 $3, %1, %0, %0" : "+v"(whole) : "vm"(d));
    return whole;
}
#define JOIN4(a, b, c, d)                                                                          \
    join_quarters((quarter_words)(a), (quarter_words)(b), (quarter_words)(c), (quarter_words)(d))
#else
#define JOIN4(a, b, c, d) JOINED(u32v, a, b, c, d)
#endif

#define DOT(name, Sum, text)                                                                       \
    INLINE Sum name(u32v a, u32v b, Sum c) {                                                       \
        __asm__(text : "+" REGISTER(c) : REGISTER(a), REGISTER(b));                                \
        return c;                                                                                  \
    }

INLINE u32v byte_table(const u32 *table) {
    u32v bytes;
    UNROLLED for (int i = 0; i < LANES; i++) {
        const u32 *four = table + i % 4 * 4;
        bytes[i] = four[0] | four[1] << 8 | four[2] << 16 | four[3] << 24;
    }
    return bytes;
}

#if defined(HAS_AVX)
typedef u16 halves __attribute__((vector_size(4 * LANES)));

#define ON_WORDS(name, text)                                                                       \
    INLINE u32v name(u32v a, u32v b) {                                                             \
        u32v c;                                                                                    \
        __asm__(text " %2, %1, %0" : "=v"(c) : "v"(a), "v"(b));                                    \
        return c;                                                                                  \
    }
ON_WORDS(pair_products, "vpmaddubsw")
ON_WORDS(half_products, "vpmaddwd")
ON_WORDS(pick_from, "vpshufb")

/* The empty statement keeps a compiler from putting off the additions, which spills the products.
 */
#define SETTLED(x) __asm__("" : "+v"(x))

INLINE u32v dot_pairs(u32v a, u32v b, u32v c) {
    c = (u32v)((halves)c + (halves)pair_products(a, b));
    SETTLED(c);
    return c;
}

#if HAS_BYTE_DOTS && LANES == 16
DOT(dot_bytes, i32v, "vpdpbusd %2, %1, %0")
DOT(dot_i16, i32v, "vpdpwssd %2, %1, %0")
#elif HAS_BYTE_DOTS
DOT(dot_bytes, i32v, "%{vex%} vpdpbusd %2, %1, %0")
DOT(dot_i16, i32v, "%{vex%} vpdpwssd %2, %1, %0")
#else
INLINE i32v dot_i16(u32v a, u32v b, i32v c) {
    u32v sum = (u32v)c + half_products(a, b);
    SETTLED(sum);
    return (i32v)sum;
}
#endif
DOT(dot_bf16, f32v, "vdpbf16ps %2, %1, %0")

#elif defined(HAS_NEON)
DOT(dot_bytes, i32v, "sdot %0.4s, %1.16b, %2.16b")
DOT(dot_square, i32v, "smmla %0.4s, %1.16b, %2.16b")
DOT(dot_bf16, f32v, "bfdot %0.4s, %1.8h, %2.8h")

INLINE u32v pick_from(u32v table, u32v indices) {
    u32v picked;
    __asm__("tbl %0.16b, {%1.16b}, %2.16b" : "=w"(picked) : "w"(table), "w"(indices));
    return picked;
}
#endif

#define shuffle_bytes(table, indices) pick_from(byte_table(table), indices)

/* ---- AMX. Every matrix has 16 rows of 64 bytes. ---- */

#if defined(HAS_AVX)
#define AMX_ZERO(n) __asm__ volatile("tilezero %%tmm" #n ::)
#define AMX_LOAD(n, address, pitch)                                                                \
    __asm__ volatile("tileloadd (%0,%1,1), %%tmm" #n ::"r"(address), "r"(pitch) : "memory")
#define AMX_STORE(n, address, pitch)                                                               \
    __asm__ volatile("tilestored %%tmm" #n ", (%0,%1,1)" ::"r"(address), "r"(pitch) : "memory")
#define AMX_DOT(kind, c, a, b)                                                                     \
    __asm__ volatile("tdp" #kind " %%tmm" #b ", %%tmm" #a ", %%tmm" #c ::)

struct amx_shapes {
    u8 palette, reserved[15];
    u16 bytes[16];
    u8 rows[16];
};

/* A library such as ggml sets a thread's shapes only once, so the caller's are put back. Where it
 * had none they are zeros, which release the registers. */
#define begin_amx()                                                                                \
    static const struct amx_shapes own_shapes = {                                                  \
        1, {0}, {64, 64, 64, 64, 64, 64, 64, 64}, {16, 16, 16, 16, 16, 16, 16, 16}};               \
    struct amx_shapes callers_shapes;                                                              \
    __asm__ volatile("sttilecfg %0" : "=m"(callers_shapes));                                       \
    __asm__ volatile("ldtilecfg %0" ::"m"(own_shapes))
#define end_amx() __asm__ volatile("ldtilecfg %0" ::"m"(callers_shapes))
#endif
