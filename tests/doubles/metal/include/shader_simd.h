// Barriers, the functions of a SIMD-group, and simdgroup_matrix.
#pragma once

#define SHADER_SITE                                                                                \
    int site =                                                                                     \
        __builtin_LINE() << SHADER_COLUMN_BITS | __builtin_COLUMN() % (1 << SHADER_COLUMN_BITS)

namespace shader {
// SIMD-group functions take no bool, no bfloat and nothing of 64 bits.
template <typename T>
constexpr bool crosses_lanes =
    !__is_class(T) && !same<T, bool> && !same<T, long> && !same<T, ulong>;

template <typename T> T shuffle(int site, T value, uint lane) {
    static_assert(crosses_lanes<T>, "no SIMD-group function takes this type");
    shader_shuffle(site, ulong(&value), sizeof value, lane);
    return value;
}
inline uint lane() { return shader_attribute(SHADER_thread_index_in_simdgroup, 0); }
} // namespace shader

namespace metal {
enum class mem_flags {
    mem_none,
    mem_device = SHADER_FENCE_DEVICE,
    mem_threadgroup = SHADER_FENCE_THREADGROUP
};
constexpr mem_flags operator|(mem_flags x, mem_flags y) { return mem_flags(int(x) | int(y)); }

inline void threadgroup_barrier(mem_flags flags, SHADER_SITE) {
    shader_barrier(site, 1, int(flags));
}
inline void simdgroup_barrier(mem_flags flags, SHADER_SITE) { shader_barrier(site, 0, int(flags)); }

template <typename T> T simd_shuffle(T value, ushort lane, SHADER_SITE) {
    return shader::shuffle(site, value, lane);
}
template <typename T> T simd_shuffle_xor(T value, ushort mask, SHADER_SITE) {
    return shader::shuffle(site, value, shader::lane() ^ mask);
}
template <typename T> T simd_shuffle_down(T value, ushort delta, SHADER_SITE) {
    uint lane = shader::lane();
    return shader::shuffle(site, value, lane + delta < 32 ? lane + delta : lane);
}

// In the order of the lanes, which is not that of a butterfly.
#define SHADER_REDUCTION(name, next)                                                               \
    template <typename T> T name(T value, SHADER_SITE) {                                           \
        static_assert(shader::crosses_lanes<T>, "no SIMD-group function takes this type");         \
        T all[32];                                                                                 \
        int lanes = shader_gather(site, ulong(&value), sizeof value, ulong(&all[0]));              \
        value = all[0];                                                                            \
        for (int i = 1; i < lanes; i++) value = next;                                              \
        return value;                                                                              \
    }
SHADER_REDUCTION(simd_sum, value + all[i])
SHADER_REDUCTION(simd_min, min(value, all[i]))
SHADER_REDUCTION(simd_max, max(value, all[i]))

template <typename T, int Columns, int Rows = Columns> struct simdgroup_matrix {
    static_assert(Columns == 8 && Rows == 8, "a simdgroup_matrix is 8 x 8");
    static_assert(shader::same<T, float> || shader::same<T, half> || __is_class(T),
                  "a simdgroup_matrix holds half, bfloat or float");
    thread vec<T, 2> &thread_elements() thread { return shader_pair; }
    vec<T, 2> shader_pair;
};
typedef simdgroup_matrix<half, 8> simdgroup_half8x8;
typedef simdgroup_matrix<float, 8> simdgroup_float8x8;
#if __METAL_VERSION__ >= 310
typedef simdgroup_matrix<bfloat, 8> simdgroup_bfloat8x8;
#endif

template <typename T, int Columns, int Rows = Columns, typename U>
simdgroup_matrix<T, Columns, Rows> make_filled_simdgroup_matrix(U value) {
    T element = value;
    return {{element, element}};
}

#define SHADER_MATRIX_MOVES(space)                                                                 \
    template <typename T>                                                                          \
    void simdgroup_load(thread simdgroup_matrix<T, 8> &matrix, const space T *from,                \
                        ulong pitch = 8, ulong2 origin = 0, bool transposed = false,               \
                        SHADER_SITE) {                                                             \
        shader_move_matrix(site, ulong(&matrix), sizeof(T),                                        \
                           ulong(from + origin.y * pitch + origin.x), pitch, transposed, false);   \
    }                                                                                              \
    template <typename T>                                                                          \
    void simdgroup_store(simdgroup_matrix<T, 8> matrix, space T *to, ulong pitch = 8,              \
                         ulong2 origin = 0, bool transposed = false, SHADER_SITE) {                \
        shader_move_matrix(site, ulong(&matrix), sizeof(T),                                        \
                           ulong(to + origin.y * pitch + origin.x), pitch, transposed, true);      \
    }
SHADER_MATRIX_MOVES(device)
SHADER_MATRIX_MOVES(threadgroup)

template <typename D, typename A, typename B, typename C>
__attribute__((no_sanitize("thread"))) void
simdgroup_multiply_accumulate(thread simdgroup_matrix<D, 8> &d, simdgroup_matrix<A, 8> a,
                              simdgroup_matrix<B, 8> b, simdgroup_matrix<C, 8> c, SHADER_SITE) {
    float elements[] = {a.shader_pair[0], a.shader_pair[1], b.shader_pair[0],
                        b.shader_pair[1], c.shader_pair[0], c.shader_pair[1]};
    shader_multiply_8x8x8(site, ulong(&elements[0]));
    d.shader_pair = {D(elements[4]), D(elements[5])};
}
} // namespace metal
