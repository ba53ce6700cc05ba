/* What every kernel begins with, after LANES, the 32-bit elements in a register. A vector of any
 * type has that many elements, unless its name gives another number. Plain C stands in for
 * instructions that the compiler's flags leave out. Instructions are written as assembly, since
 * their built-in names differ between compilers, and the headers that hide that take longer to read
 * than a kernel takes to compile. */

#if defined(__clang__)
#pragma STDC FP_CONTRACT OFF
#endif
#pragma GCC diagnostic ignored "-Wpsabi"

#define INLINE static inline __attribute__((always_inline, unused))
#if defined(__clang__)
#define OUTLINE static __attribute__((noinline, unused))
#define UNOPTIMISED __attribute__((optnone, noinline))
#else /* GCC would also look at what its callers pass. */
#define OUTLINE static __attribute__((noipa, unused))
#define UNOPTIMISED __attribute__((optimize("O0")))
#endif
#define LIKELY(x) __builtin_expect(!!(x), 1)
#define UNLIKELY(x) __builtin_expect(!!(x), 0)
#define UNROLLED _Pragma("GCC unroll 16")

/* ---- Types. A narrow float is its bits, and a bool is a mask: 0 or -1. ---- */

#define DEFINE_TYPE(T, base)                                                                       \
    typedef base T;                                                                                \
    typedef base T##v __attribute__((vector_size(LANES * sizeof(base))));
#define DEFINE_VECTOR(T, count)                                                                    \
    typedef T T##x##count __attribute__((vector_size((count) * sizeof(T))));
DEFINE_TYPE(i8, signed char)
DEFINE_TYPE(u8, unsigned char)
DEFINE_TYPE(i16, short)
DEFINE_TYPE(u16, unsigned short)
DEFINE_TYPE(i32, int)
DEFINE_TYPE(u32, unsigned)
DEFINE_TYPE(i64, __INT64_TYPE__)
DEFINE_TYPE(u64, __UINT64_TYPE__)
DEFINE_TYPE(f32, float)
DEFINE_TYPE(f64, double)
DEFINE_TYPE(f8e4m3, u8)
DEFINE_TYPE(f8e5m2, u8)
DEFINE_TYPE(f16, u16)
DEFINE_TYPE(bf16, u16)
DEFINE_TYPE(mask, i32)

/* clang-format off */

/* The T at an address of any alignment, whatever lay there before. */
#define AT(T, address) (((struct __attribute__((packed, may_alias)) { T it; } *)(address))->it)

#define BITCAST(To, From, x) ((union { From from; To to; }){x}.to)

#define FOUR_LANES(l, f, ...) \
    f(l, __VA_ARGS__), f(l + 1, __VA_ARGS__), f(l + 2, __VA_ARGS__), f(l + 3, __VA_ARGS__)
#define EIGHT_LANES(l, ...) FOUR_LANES(l, __VA_ARGS__), FOUR_LANES(l + 4, __VA_ARGS__)

/* clang-format on */

/* ---- Lanes. EACH_LANE(f, ...) is the list f(0, ...), f(1, ...) and so on. ---- */

#if LANES == 4
#define EACH_LANE(...) FOUR_LANES(0, __VA_ARGS__)
#elif LANES == 8
#define EACH_LANE(...) EIGHT_LANES(0, __VA_ARGS__)
#else
#define EACH_LANE(...) EIGHT_LANES(0, __VA_ARGS__), EIGHT_LANES(8, __VA_ARGS__)
#endif

#define LANE_SAME(l, x) (x)
#define LANE_NUMBER(l, unused) (l)
#define LANE_CALL(l, f, x) f((x)[l])
#define LANE_STRIDED(l, T, address, pitch) AT(T, (address) + (l) * (pitch))
#define LANE_INDEXED(l, table, index) (table)[(index)[l]]

#define SPLAT(T, x) ((T##v){EACH_LANE(LANE_SAME, x)})
#define MAP(T, f, x) ((T##v){EACH_LANE(LANE_CALL, f, x)})
#define LOAD_STRIDED(T, address, pitch) ((T##v){EACH_LANE(LANE_STRIDED, T, address, pitch)})
#define STORE_STRIDED(T, address, pitch, x)                                                        \
    for (u64 lane = 0; lane < LANES; lane++) AT(T, (address) + lane * (pitch)) = (x)[lane]
#define GATHER(T, addresses, active, other)                                                        \
    __extension__({                                                                                \
        T##v gathered = SPLAT(T, other);                                                           \
        for (int lane = 0; lane < LANES; lane++)                                                   \
            if ((active)[lane]) gathered[lane] = AT(T, (addresses)[lane]);                         \
        gathered;                                                                                  \
    })
#define SCATTER(T, addresses, active, x)                                                           \
    for (int lane = 0; lane < LANES; lane++)                                                       \
        if ((active)[lane]) AT(T, (addresses)[lane]) = (x)[lane]
#define COMPARE_AND_SWAP(T, address, x, expected)                                                  \
    __extension__({                                                                                \
        T seen = expected;                                                                         \
        __atomic_compare_exchange_n((T *)(address), &seen, x, 0, __ATOMIC_RELAXED,                 \
                                    __ATOMIC_RELAXED);                                             \
        seen;                                                                                      \
    })

#define CONVERT(T, x) __builtin_convertvector(x, T)
#define MASK_LIKE(x) __typeof__((x) < (x))
#define SELECT(m, x, y)                                                                            \
    ((__typeof__(x))((CONVERT(MASK_LIKE(x), m) & (MASK_LIKE(x))(x)) |                              \
                     (~CONVERT(MASK_LIKE(x), m) & (MASK_LIKE(x))(y))))

#if defined(__clang__) || __GNUC__ >= 12
#define PERMUTE __builtin_shufflevector
#else
#define PERMUTE(x, y, ...) __builtin_shuffle(x, y, (i32v){__VA_ARGS__})
#endif

/* A vector of 8-byte elements takes two registers, and GCC would compare it a lane at a time. */
#define LANE_EVEN(l, unused) (2 * (l))
#define DEFINE_WIDE_COMPARISON(name, relation, T)                                                  \
    INLINE maskv name##_##T##v(T##v x, T##v y) {                                                   \
        typedef T half __attribute__((vector_size(sizeof x / 2)));                                 \
        const union {                                                                              \
            T##v whole;                                                                            \
            half halves[2];                                                                        \
        } a = {x}, b = {y};                                                                        \
        const maskv low = (maskv)(a.halves[0] relation b.halves[0]);                               \
        const maskv high = (maskv)(a.halves[1] relation b.halves[1]);                              \
        return PERMUTE(low, high, EACH_LANE(LANE_EVEN, 0));                                        \
    }
#define DEFINE_WIDE_COMPARISONS(T)                                                                 \
    DEFINE_WIDE_COMPARISON(eq, ==, T)                                                              \
    DEFINE_WIDE_COMPARISON(lt, <, T)                                                               \
    DEFINE_WIDE_COMPARISON(le, <=, T)
DEFINE_WIDE_COMPARISONS(i64)
DEFINE_WIDE_COMPARISONS(u64)
DEFINE_WIDE_COMPARISONS(f64)

/* ---- The edges of tensors. An element lies at `row` + `place` * `pitch`, and is inside if
 * `place` is below `limit`. Places are unsigned, so a negative one is huge. ---- */

INLINE int is_past(u64 place, u64 limit) { return place + LANES - 1 >= limit + LANES - 1; }
INLINE int is_whole(u64 place, u64 limit) { return place < limit && limit - place >= LANES; }

/* A vector that an edge cuts is within a few places of the inside, so 32 bits tell them apart. */
INLINE maskv lanes_inside(u64 place, u64 limit) {
    return (u32v){EACH_LANE(LANE_NUMBER, 0)} + (u32)place < (u32)limit;
}

INLINE void load_words_at_edge(void *to, u64 row, u64 place, u64 limit) {
    const maskv inside = lanes_inside(place, limit);
    u32v loaded = {0};
#if LANES == 8 && defined(__AVX2__)
    __asm__("vmaskmovps (%1), %2, %0"
            : "=x"(loaded)
            : "r"(row + 4 * place), "x"(inside)
            : "memory");
#elif LANES == 16 && defined(__AVX512BW__)
    __asm__("vpmovd2m %2, %%k1; vmovups (%1), %0%{%%k1%}%{z%}"
            : "=v"(loaded)
            : "r"(row + 4 * place), "v"(inside)
            : "k1", "memory");
#else
    for (int lane = 0; lane < LANES; lane++)
        if (inside[lane]) loaded[lane] = AT(u32, row + 4 * (place + lane));
#endif
    AT(u32v, to) = SELECT(inside, loaded, AT(u32v, to));
}

#define DEFINE_EDGES(T)                                                                            \
    OUTLINE T##v load_edge_##T(u64 row, u64 pitch, u64 place, u64 limit, T other) {                \
        if (is_past(place, limit)) return SPLAT(T, other);                                         \
        if (pitch == sizeof(T) && is_whole(place, limit)) return AT(T##v, row + place * pitch);    \
        if (is_whole(place, limit)) return LOAD_STRIDED(T, row + place * pitch, pitch);            \
        T##v x = SPLAT(T, other);                                                                  \
        if (sizeof(T) == 4 && pitch == 4)                                                          \
            load_words_at_edge(&x, row, place, limit);                                             \
        else                                                                                       \
            for (int lane = 0; lane < LANES; lane++, place++)                                      \
                if (place < limit) x[lane] = AT(T, row + place * pitch);                           \
        return x;                                                                                  \
    }                                                                                              \
    OUTLINE void store_edge_##T(u64 row, u64 pitch, u64 place, u64 limit, T##v x) {                \
        if (pitch == sizeof(T) && is_whole(place, limit)) {                                        \
            AT(T##v, row + place * pitch) = x;                                                     \
            return;                                                                                \
        }                                                                                          \
        if (is_past(place, limit)) return;                                                         \
        for (int lane = 0; lane < LANES; lane++, place++)                                          \
            if (place < limit) AT(T, row + place * pitch) = x[lane];                               \
    }

/* ---- Instructions. `greater` and `lesser` give their second operand if either is NaN, and `mad`
 * is a multiply-add that need not be fused. ---- */

#if (LANES == 8 && defined(__AVX2__) && defined(__FMA__) && defined(__F16C__)) ||                  \
    (LANES == 16 && defined(__AVX512BW__))
#define HAS_AVX 1
#elif LANES == 4 && defined(__aarch64__)
#define HAS_NEON 1
#elif LANES == 4 && defined(__SSE2__)
#define HAS_SSE 1
#endif

#if defined(HAS_NEON)
#define REGISTER "w"
#else
#define REGISTER "v"
#endif

#define UNARY(To, name, From, text)                                                                \
    INLINE To name(From x) {                                                                       \
        To y;                                                                                      \
        __asm__(text : "=" REGISTER(y) : REGISTER(x));                                             \
        return y;                                                                                  \
    }
#define TERNARY(name, text)                                                                        \
    INLINE f32v name(f32v x, f32v y, f32v z) {                                                     \
        __asm__(text : "+" REGISTER(z) : REGISTER(x), REGISTER(y));                                \
        return z;                                                                                  \
    }

#if defined(HAS_AVX)
#if LANES == 16
#define ROUNDING(mode) "vrndscaleps $" #mode ", %1, %0"
#else
#define ROUNDING(mode) "vroundps $" #mode ", %1, %0"
#endif
#define BINARY(name, text)                                                                         \
    INLINE f32v name(f32v x, f32v y) {                                                             \
        f32v z;                                                                                    \
        __asm__(text " %2, %1, %0" : "=v"(z) : "v"(x), "v"(y));                                    \
        return z;                                                                                  \
    }
UNARY(f32v, sqrt_f32v, f32v, "vsqrtps %1, %0")
UNARY(f32v, round_f32v, f32v, ROUNDING(8))
UNARY(f32v, floor_f32v, f32v, ROUNDING(9))
UNARY(f32v, ceil_f32v, f32v, ROUNDING(10))
UNARY(f32v, f32v_of_f16v, f16v, "vcvtph2ps %1, %0")
UNARY(f16v, f16v_of_f32v, f32v, "vcvtps2ph $8, %1, %0")
BINARY(greater_f32v, "vmaxps")
BINARY(lesser_f32v, "vminps")
TERNARY(accumulate_f32v, "vfmadd231ps %2, %1, %0")
#if defined(__clang__)
#define fma_f32v accumulate_f32v
#elif LANES == 16 /* GCC's own can overwrite any operand, and take one from memory */
#define fma_f32v(x, y, z) __builtin_ia32_vfmaddps512_mask(x, y, z, -1, 4)
#else
#define fma_f32v __builtin_ia32_vfmaddps256
#endif
#define mad_f32v fma_f32v

#elif defined(HAS_NEON)
UNARY(f32v, sqrt_f32v, f32v, "fsqrt %0.4s, %1.4s")
UNARY(f32v, round_f32v, f32v, "frintn %0.4s, %1.4s")
UNARY(f32v, floor_f32v, f32v, "frintm %0.4s, %1.4s")
UNARY(f32v, ceil_f32v, f32v, "frintp %0.4s, %1.4s")
UNARY(f32v, f32v_of_f16v, f16v, "fcvtl %0.4s, %1.4h")
UNARY(f16v, f16v_of_f32v, f32v, "fcvtn %0.4h, %1.4s")
TERNARY(fma_f32v, "fmla %0.4s, %1.4s, %2.4s")
#define mad_f32v fma_f32v
#endif

#if !defined(HAS_AVX)
#define accumulate_f32v mad_f32v
#endif

#if defined(HAS_SSE)
#define sqrt_f32v __builtin_ia32_sqrtps
#define greater_f32v __builtin_ia32_maxps
#define lesser_f32v __builtin_ia32_minps
#elif !defined(HAS_AVX)
INLINE f32v greater_f32v(f32v x, f32v y) { return SELECT(x > y, x, y); }
INLINE f32v lesser_f32v(f32v x, f32v y) { return SELECT(x < y, x, y); }
#endif

#if defined(HAS_AVX) || defined(HAS_NEON)
#define mad_f32 __builtin_fmaf
#else
INLINE f32 mad_f32(f32 x, f32 y, f32 z) { return x * y + z; }
#endif

/* ---- Narrow floats, one at a time ---- */

INLINE f32 f32_of_f16(f16 x) {
    const u32 size = x & 0x7fffU, sign = (u32)(x & 0x8000) << 16;
    const u32 bits = size >= 0x7c00  ? size << 13 | 0x7f800000
                     : size >= 0x400 ? (size << 13) + (112U << 23)
                                     : BITCAST(u32, f32, (f32)size * 0x1p-24f);
    return BITCAST(f32, u32, bits | sign);
}

/* Adding 0.5 rounds a subnormal result into the low bits. */
INLINE f16 f16_of_f32(f32 x) {
    const u32 bits = BITCAST(u32, f32, x), size = bits & 0x7fffffff;
    const u32 half = size > 0x7f800000    ? 0x7e00
                     : size >= 0x47800000 ? 0x7c00
                     : size >= 0x38800000 ? (size - (112U << 23) + 0xfff + (size >> 13 & 1)) >> 13
                                          : BITCAST(u32, f32, __builtin_fabsf(x) + 0.5f) & 0xffff;
    return (f16)(half | (bits >> 16 & 0x8000));
}

INLINE f32 f32_of_bf16(bf16 x) { return BITCAST(f32, u32, (u32)x << 16); }

INLINE bf16 bf16_of_f32(f32 x) {
    const u32 bits = BITCAST(u32, f32, x);
    return x != x ? 0x7fc0 : (bf16)((bits + 0x7fff + (bits >> 16 & 1)) >> 16);
}

/* ---- Narrow integers. GCC converts a lane at a time unless the size only doubles or halves. ----
 */

#if defined(HAS_AVX) && !defined(__clang__)
#define WIDENING(From, text)                                                                       \
    INLINE i32v i32v_of_##From(From x) {                                                           \
        i32v y;                                                                                    \
        __asm__(text " %1, %0" : "=v"(y) : "vm"(x));                                               \
        return y;                                                                                  \
    }
WIDENING(i8v, "vpmovsxbd")
WIDENING(u8v, "vpmovzxbd")
WIDENING(i16v, "vpmovsxwd")
WIDENING(u16v, "vpmovzxwd")
#else
INLINE i32v i32v_of_i16v(i16v x) { return CONVERT(i32v, x); }
INLINE i32v i32v_of_u16v(u16v x) { return CONVERT(i32v, x); }
INLINE i32v i32v_of_i8v(i8v x) { return CONVERT(i32v, CONVERT(i16v, x)); }
INLINE i32v i32v_of_u8v(u8v x) { return CONVERT(i32v, CONVERT(u16v, x)); }
#endif
INLINE u8v u8v_of_i32v(i32v x) { return CONVERT(u8v, CONVERT(u16v, x)); }

/* ---- Stand-ins for instructions ---- */

#if !defined(HAS_AVX) && !defined(HAS_NEON)
#if !defined(HAS_SSE)
INLINE f32v sqrt_f32v(f32v x) { return MAP(f32, __builtin_sqrtf, x); }
#endif

/* Adding 2^23 leaves no room for a fraction. */
INLINE f32v round_f32v(f32v x) {
    const f32v size = (f32v)((u32v)x & 0x7fffffff), rounded = size + 0x1p23f - 0x1p23f;
    return SELECT(size < 0x1p23f, (f32v)((u32v)rounded | ((u32v)x & 0x80000000)), x);
}
INLINE f32v floor_f32v(f32v x) {
    const f32v rounded = round_f32v(x);
    return rounded - (f32v)((rounded > x) & (i32v)SPLAT(f32, 1));
}
INLINE f32v ceil_f32v(f32v x) { return -floor_f32v(-x); }
INLINE f32v f32v_of_f16v(f16v x) { return MAP(f32, f32_of_f16, x); }
INLINE f16v f16v_of_f32v(f32v x) { return MAP(f16, f16_of_f32, x); }

/* The product of two floats is exact in a double. */
INLINE f32v fma_f32v(f32v x, f32v y, f32v z) {
    return CONVERT(f32v, CONVERT(f64v, x) * CONVERT(f64v, y) + CONVERT(f64v, z));
}
INLINE f32v mad_f32v(f32v x, f32v y, f32v z) { return x * y + z; }
#endif

/* ---- Arithmetic ---- */

/* GCC would spell a product with a constant out as shifts and sums, however many that takes. */
INLINE u32v hidden(u32v x) {
#if defined(HAS_AVX)
    __asm__("" : "+v"(x));
#endif
    return x;
}

/* min and max skip NaN. */
#define DEFINE_ORDER(T)                                                                            \
    INLINE T min_##T(T x, T y) { return y < x || x != x ? y : x; }                                 \
    INLINE T max_##T(T x, T y) { return y > x || x != x ? y : x; }
#define DEFINE_VECTOR_ORDER(T, y_is_less, y_is_greater)                                            \
    DEFINE_ORDER(T)                                                                                \
    INLINE T##v min_##T##v(T##v x, T##v y) { return SELECT(y_is_less, y, x); }                     \
    INLINE T##v max_##T##v(T##v x, T##v y) { return SELECT(y_is_greater, y, x); }
DEFINE_VECTOR_ORDER(i32, (y < x), (x < y))
DEFINE_VECTOR_ORDER(u32, (y < x), (x < y))
DEFINE_VECTOR_ORDER(i64, lt_i64v(y, x), lt_i64v(x, y))
DEFINE_VECTOR_ORDER(u64, lt_u64v(y, x), lt_u64v(x, y))
DEFINE_VECTOR_ORDER(f64, lt_f64v(y, x) | ~eq_f64v(x, x), lt_f64v(x, y) | ~eq_f64v(x, x))
DEFINE_ORDER(f32)
INLINE f32v min_f32v(f32v x, f32v y) { return SELECT(y != y, x, lesser_f32v(x, y)); }
INLINE f32v max_f32v(f32v x, f32v y) { return SELECT(y != y, x, greater_f32v(x, y)); }

/* 2^floor(x) is made in the exponent's bits, where -127 gives 0 and 128 infinity. The polynomial is
 * within 1e-7 of 2^f from 0 to 1, and exact at 0. NaN passes through. */
INLINE f32v exp2_f32v(f32v x) {
    x = lesser_f32v(SPLAT(f32, 128), greater_f32v(SPLAT(f32, -127), x));
    const f32v whole = floor_f32v(x), f = x - whole;
    f32v sum = mad_f32v(f, SPLAT(f32, 0.00186713006f), SPLAT(f32, 0.00901703071f));
    sum = mad_f32v(f, sum, SPLAT(f32, 0.0557999127f));
    sum = mad_f32v(f, sum, SPLAT(f32, 0.240164444f));
    sum = mad_f32v(f, sum, SPLAT(f32, 0.693151295f));
    sum = mad_f32v(f, sum, SPLAT(f32, 1));
    return sum * (f32v)((u32v)(whole + (0x1p23f + 127)) << 23);
}
INLINE f32 exp2_f32(f32 x) { return exp2_f32v(SPLAT(f32, x))[0]; }

#define DEFINE_ROUNDING(T, suffix)                                                                 \
    INLINE T sqrt_##T(T x) { return __builtin_sqrt##suffix(x); }                                   \
    INLINE T round_##T(T x) { return __builtin_rint##suffix(x); }                                  \
    INLINE T floor_##T(T x) { return __builtin_floor##suffix(x); }                                 \
    INLINE T ceil_##T(T x) { return __builtin_ceil##suffix(x); }                                   \
    INLINE T fma_##T(T x, T y, T z) { return __builtin_fma##suffix(x, y, z); }
DEFINE_ROUNDING(f32, f)
DEFINE_ROUNDING(f64, )

#define LANE_FMA(l, x, y, z) fma_f64((x)[l], (y)[l], (z)[l])
INLINE f64v sqrt_f64v(f64v x) { return MAP(f64, sqrt_f64, x); }
INLINE f64v round_f64v(f64v x) { return MAP(f64, round_f64, x); }
INLINE f64v floor_f64v(f64v x) { return MAP(f64, floor_f64, x); }
INLINE f64v ceil_f64v(f64v x) { return MAP(f64, ceil_f64, x); }
INLINE f64v fma_f64v(f64v x, f64v y, f64v z) { return (f64v){EACH_LANE(LANE_FMA, x, y, z)}; }

/* ---- Constant tables, whose count is a power of two. A short one stays in registers. ---- */

INLINE u32 look_up_u32(const u32 *table, int count, i32 index) {
    return table[index & (count - 1)];
}

INLINE u32v look_up_u32v(const u32 *table, int count, i32v index) {
    index &= count - 1;
#if !defined(__clang__)
    if (count == LANES) return __builtin_shuffle(AT(u32v, table), index);
    if (count == 2 * LANES)
        return __builtin_shuffle(AT(u32v, table), AT(u32v, table + LANES), index);
#endif
    return (u32v){EACH_LANE(LANE_INDEXED, table, index)};
}

/* ---- Loops ---- */

/* A counter stops at the end rather than step past it, where it could wrap. */
INLINE i64 advance(i64 counter, i64 step, i64 end) {
    return (u64)end - (u64)counter > (u64)step ? counter + step : end;
}

/* ---- Streaming: stores that go past the caches, for a tensor that would not stay in them ---- */

#if defined(HAS_AVX) || defined(HAS_SSE)
typedef f32 stream_unit __attribute__((vector_size(16)));

#if defined(__clang__)
#define STREAM_UNIT(address, x) __builtin_nontemporal_store(x, (stream_unit *)(address))
#else
#define STREAM_UNIT(address, x) __builtin_ia32_movntps((f32 *)(address), x)
#endif
#define STREAM(T, address, x)                                                                      \
    do {                                                                                           \
        const union {                                                                              \
            T whole;                                                                               \
            stream_unit units[sizeof(T) / sizeof(stream_unit)];                                    \
        } parts = {x};                                                                             \
        UNROLLED for (u64 unit = 0; unit < sizeof(T) / sizeof(stream_unit); unit++)                \
            STREAM_UNIT((stream_unit *)(address) + unit, parts.units[unit]);                       \
    } while (0)
#define end_streams __builtin_ia32_sfence
#else
#define STREAM(T, address, x) AT(T, address) = x
#define end_streams()
#endif
