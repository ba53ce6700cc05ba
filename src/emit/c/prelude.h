/* What every kernel begins with, after LANES, the 32-bit elements in a register. A vector of any
 * type has that many elements. Plain C stands in for instructions that the compiler's flags leave
 * out. Instructions are written as assembly, since their built-in names differ between compilers,
 * and the headers that hide that take longer to read than a kernel takes to compile. */

#if defined(__clang__)
#pragma STDC FP_CONTRACT OFF
#endif
#pragma GCC diagnostic ignored "-Wpsabi"

#define INLINE static inline __attribute__((always_inline, unused))
#if defined(__clang__)
#define OUTLINE static __attribute__((noinline, unused))
#else /* Once it knows that the depth is a constant, GCC spills the sums of a microkernel. */
#define OUTLINE static __attribute__((noipa, unused))
#endif

/* ---- Types. A narrow float is its bits, and a bool is a mask: 0 or -1. ---- */

#define DEFINE_TYPE(T, base)                                                                       \
    typedef base T;                                                                                \
    typedef base T##v __attribute__((vector_size(LANES * sizeof(base))));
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
#define LANE_CALL(l, f, x) f((x)[l])
#define LANE_STRIDED(l, T, address, stride) AT(T, (address) + (l) * (stride))
#define LANE_GATHERED(l, T, address, offsets) AT(T, (address) + (offsets)[l])
#define LANE_SWAPPED(l, distance) ((l) ^ (distance))

#define SPLAT(T, x) ((T##v){EACH_LANE(LANE_SAME, x)})
#define MAP(T, f, x) ((T##v){EACH_LANE(LANE_CALL, f, x)})
#define LOAD_STRIDED(T, address, stride) ((T##v){EACH_LANE(LANE_STRIDED, T, address, stride)})
#define GATHER(T, address, offsets) ((T##v){EACH_LANE(LANE_GATHERED, T, address, offsets)})
#define STORE_STRIDED(T, address, stride, x)                                                       \
    for (u64 lane = 0; lane < LANES; lane++) AT(T, (address) + lane * (stride)) = (x)[lane]

#define CONVERT(T, x) __builtin_convertvector(x, T)
#define MASK_LIKE(x) __typeof__((x) < (x))
#define SELECT(m, x, y)                                                                            \
    ((__typeof__(x))((CONVERT(MASK_LIKE(x), m) & (MASK_LIKE(x))(x)) |                              \
                     (~CONVERT(MASK_LIKE(x), m) & (MASK_LIKE(x))(y))))

#if defined(__clang__) || __GNUC__ >= 12
#define SHUFFLE(x, y, ...) __builtin_shufflevector(x, y, EACH_LANE(__VA_ARGS__))
#else
#define SHUFFLE(x, y, ...)                                                                         \
    __builtin_shuffle(x, y, CONVERT(MASK_LIKE(x), ((i32v){EACH_LANE(__VA_ARGS__)})))
#endif
#define SWAP_LANES(x, distance) SHUFFLE(x, x, LANE_SWAPPED, distance)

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
        return SHUFFLE(low, high, LANE_EVEN, 0);                                                   \
    }
#define DEFINE_WIDE_COMPARISONS(T)                                                                 \
    DEFINE_WIDE_COMPARISON(eq, ==, T)                                                              \
    DEFINE_WIDE_COMPARISON(lt, <, T)                                                               \
    DEFINE_WIDE_COMPARISON(le, <=, T)
DEFINE_WIDE_COMPARISONS(i64)
DEFINE_WIDE_COMPARISONS(u64)
DEFINE_WIDE_COMPARISONS(f64)

/* ---- The edges of tensors. An element lies at `row` + `place` * `stride`, and is inside if
 * `place` is below `limit`. Places are unsigned, so a negative one is huge. ---- */

/* The lesser of `count` and how many places from `start` on are inside, in whole vectors. */
INLINE u64 interior(u64 count, u64 start, u64 limit) {
    const u64 room = start < limit ? limit - start : 0;
    return (room < count ? room : count) & -(u64)LANES;
}

INLINE int spans(u64 start, u64 count, u64 limit) {
    return (start < limit) & (count <= limit - start);
}

/* How many of `count` places from `start` on come before `limit`; all, if an i32 would wrap. */
INLINE u64 count_within(i64 start, i64 limit, i64 count) {
    if (start + count > __INT32_MAX__) return count;
    return start >= limit ? 0 : limit - start < count ? limit - start : count;
}

INLINE int is_past(u64 place, u64 limit) { return place + LANES - 1 >= limit + LANES - 1; }

#define DEFINE_EDGES(T)                                                                            \
    OUTLINE T##v load_edge_##T(const T *tensor, u64 row, u64 place, u64 stride, u64 limit,         \
                               T other) {                                                          \
        if (is_past(place, limit)) return SPLAT(T, other);                                         \
        if (stride == 1 && interior(LANES, place, limit)) return AT(T##v, tensor + (row + place)); \
        if (interior(LANES, place, limit))                                                         \
            return LOAD_STRIDED(T, tensor + (row + place * stride), stride);                       \
        T##v x = SPLAT(T, other);                                                                  \
        for (int lane = 0; lane < LANES; lane++, place++)                                          \
            if (place < limit) x[lane] = AT(T, tensor + (row + place * stride));                   \
        return x;                                                                                  \
    }                                                                                              \
    OUTLINE void store_edge_##T(T *tensor, u64 row, u64 place, u64 stride, u64 limit, T##v x) {    \
        if (stride == 1 && interior(LANES, place, limit)) {                                        \
            AT(T##v, tensor + (row + place)) = x;                                                  \
            return;                                                                                \
        }                                                                                          \
        if (is_past(place, limit)) return;                                                         \
        for (int lane = 0; lane < LANES; lane++, place++)                                          \
            if (place < limit) AT(T, tensor + (row + place * stride)) = x[lane];                   \
    }

/* ---- Transposing a square of 4-byte elements: within each 4 x 4 block, and then the blocks ----
 */

#define LANE_ZIPPED(l, half) (((l) & ~3) + ((l)&3) / 2 + (half) + ((l)&1) * LANES)
#define LANE_LOWER(l, size) ((l) & (size) ? (l) - (size) + LANES : (l))
#define LANE_UPPER(l, size) ((l) & (size) ? (l) + LANES : (l) + (size))
#define UNROLLED _Pragma("GCC unroll 16")
#define SWAP_BLOCKS(rows, size)                                                                    \
    UNROLLED for (int i = 0; i < LANES; i++) {                                                     \
        if (i & (size)) continue;                                                                  \
        const u32v x = rows[i], y = rows[i + (size)];                                              \
        rows[i] = SHUFFLE(x, y, LANE_LOWER, size);                                                 \
        rows[i + (size)] = SHUFFLE(x, y, LANE_UPPER, size);                                        \
    }

/* From LANES dense rows of `length` elements, to `length` rows that are `pitch` elements apart. */
OUTLINE void transpose_strip(void *to, u64 pitch, const void *from, u64 length) {
    for (u64 at = 0; at < length; at += LANES) {
        u32v rows[LANES];
        UNROLLED for (int i = 0; i < LANES; i += 4) {
            const u32 *row = (const u32 *)from + i * length + at;
            const u32v a = AT(u32v, row), b = AT(u32v, row + length);
            const u32v c = AT(u32v, row + 2 * length), d = AT(u32v, row + 3 * length);
            const u32v ac0 = SHUFFLE(a, c, LANE_ZIPPED, 0), ac2 = SHUFFLE(a, c, LANE_ZIPPED, 2);
            const u32v bd0 = SHUFFLE(b, d, LANE_ZIPPED, 0), bd2 = SHUFFLE(b, d, LANE_ZIPPED, 2);
            rows[i] = SHUFFLE(ac0, bd0, LANE_ZIPPED, 0);
            rows[i + 1] = SHUFFLE(ac0, bd0, LANE_ZIPPED, 2);
            rows[i + 2] = SHUFFLE(ac2, bd2, LANE_ZIPPED, 0);
            rows[i + 3] = SHUFFLE(ac2, bd2, LANE_ZIPPED, 2);
        }
#if LANES > 4
        SWAP_BLOCKS(rows, 4)
#endif
#if LANES > 8
        SWAP_BLOCKS(rows, 8)
#endif
        UNROLLED for (int i = 0; i < LANES; i++) AT(u32v, (u32 *)to + (at + i) * pitch) = rows[i];
    }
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
INLINE f32v nan_where(maskv m, f32v x) { return SELECT(m, SPLAT(f32, __builtin_nanf("")), x); }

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
    return GATHER(u32, table, index);
}

/* ---- Loops ---- */

INLINE u64 cdiv(u64 x, u64 y) { return (x + y - 1) / y; }

/* A counter stops at the end rather than step past it, where it could wrap. */
INLINE i64 advance(i64 counter, i64 step, i64 end) {
    return (u64)end - (u64)counter > (u64)step ? counter + step : end;
}

/* The packed tiles of a loop's first `filled` iterations, when it ran with these keys. */
struct panel_cache {
    u64 filled, keys[MAX_KEYS];
};

/* A panel cache is emptied when one of its keys changes. */
INLINE void label_cache(struct panel_cache *cache, int which, u64 key) {
    if (cache->keys[which] != key) cache->filled = 0;
    cache->keys[which] = key;
}

/* ---- Prefetching. Addresses are integers here, since they may lie outside every object. ---- */

/* Into the second-level cache. */
INLINE void prefetch(u64 address) { __builtin_prefetch((const void *)address, 0, 2); }

/* How far ahead to fetch: this many rows, unless they lie so close together that it is too late. */
INLINE u64 rows_ahead(u64 pitch, u64 rows) { return pitch * rows < 4096 ? 4096 : pitch * rows; }

/* Where a load read last, and how far it moved to get there: from one iteration of its loop to the
 * next, and from the start of one run of that loop to the next. */
struct walk {
    u64 corner, step, start, jump;
};

/* The bytes to the next window, if the load goes on as before. */
INLINE u64 predict(struct walk *walk, u64 corner, int first, int last) {
    if (first)
        walk->jump = corner - walk->start, walk->start = corner;
    else
        walk->step = corner - walk->corner;
    walk->corner = corner;
    return last ? walk->start + walk->jump - corner : walk->step;
}

INLINE void prefetch_rows(const void *first, int rows, u64 pitch, u64 bytes) {
    UNROLLED for (int row = 0; row < rows; row++) {
        for (u64 at = 0; at < bytes; at += LINE_BYTES)
            __builtin_prefetch((const void *)((u64)first + row * pitch + at));
    }
}

/* What a product fetches as it goes: `rows` of `bytes`, of which the first is left from `at` to
 * `end`. It takes in the end too, as a row need not start a line. */
struct fetch {
    u64 at, end, rows, bytes, pitch;
    u64 share; /* the lines to fetch at a time */
};

INLINE struct fetch rows_to_fetch(u64 first, u64 rows, u64 bytes, u64 pitch) {
    return (struct fetch){first, first + bytes, rows, bytes, pitch};
}

INLINE struct fetch in_parts(struct fetch fetch, u64 parts) {
    fetch.share = cdiv(fetch.rows * (fetch.bytes / LINE_BYTES + 1), parts ? parts : 1);
    return fetch;
}

INLINE void fetch_part(struct fetch *fetch) {
    u64 at = fetch->at;
    for (u64 left = fetch->share; left; left--, at += LINE_BYTES) {
        if (__builtin_expect(at > fetch->end, 0)) {
            if (!--fetch->rows) {
                fetch->share = 0;
                return;
            }
            fetch->end += fetch->pitch;
            at = fetch->end - fetch->bytes;
        }
        prefetch(at);
    }
    fetch->at = at;
}

/* ---- Streaming: stores that go past the caches, for a tensor that would not stay in them ---- */

#if defined(HAS_AVX) || defined(HAS_SSE)
typedef f32 stream_unit __attribute__((vector_size(16)));

INLINE int should_stream(u64 bytes, u64 row) {
    return bytes >= 32 << 20 && row % sizeof(stream_unit) == 0;
}

#if defined(__clang__)
#define STREAM_UNIT(address, x) __builtin_nontemporal_store(x, (stream_unit *)(address))
#else
#define STREAM_UNIT(address, x) __builtin_ia32_movntps((f32 *)(address), x)
#endif
#define STREAM(T, address, x, streams)                                                             \
    if (streams) {                                                                                 \
        const union {                                                                              \
            T whole;                                                                               \
            stream_unit units[sizeof(T) / sizeof(stream_unit)];                                    \
        } parts = {x};                                                                             \
        UNROLLED for (u64 unit = 0; unit < sizeof(T) / sizeof(stream_unit); unit++)                \
            STREAM_UNIT((stream_unit *)(address) + unit, parts.units[unit]);                       \
    } else                                                                                         \
        AT(T, address) = x
#define end_streams __builtin_ia32_sfence
#else
#define should_stream(bytes, row) 0
#define STREAM(T, address, x, streams) AT(T, address) = x
#define end_streams()
#endif
