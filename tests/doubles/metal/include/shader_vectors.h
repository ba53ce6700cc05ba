// bfloat, and the vector types with their constructors.
#pragma once

namespace shader {
template <typename A, typename B> constexpr bool same = __is_same(A, B);
template <typename T> struct plain { typedef T type; };
template <typename T> struct plain<thread T> { typedef T type; };
template <typename T> using plain_t = typename plain<T>::type;
template <bool> struct only_if {};
template <> struct only_if<true> { typedef int type; };
template <typename T, int N> struct vector { typedef T type __attribute__((ext_vector_type(N))); };
} // namespace shader

#if __METAL_VERSION__ >= 310
// A class, since MSL widens it without a cast and narrows to it only with one.
struct bfloat {
    bfloat() = default;
    explicit bfloat(float value) {
        uint word = as_type<uint>(value);
        bool is_nan = (word & 0x7fffffff) > 0x7f800000;
        shader_bits = is_nan ? word >> 16 | 0x40 : (word + 0x7fff + (word >> 16 & 1)) >> 16;
    }
    template <typename = void> bfloat(constant bfloat &from) : shader_bits(from.shader_bits) {}
    operator float() const { return as_type<float>(uint(shader_bits) << 16); }
    operator float() const constant { return as_type<float>(uint(shader_bits) << 16); }
    ushort shader_bits;
};

#define SHADER_OPERATOR(op)                                                                        \
    inline bfloat operator op(bfloat x, bfloat y) { return bfloat(float(x) op float(y)); }         \
    template <typename T, typename shader::only_if<shader::same<T, int>>::type = 0>                \
    bfloat operator op(T x, bfloat y) {                                                            \
        return bfloat(x) op y;                                                                     \
    }
SHADER_OPERATOR(+)
SHADER_OPERATOR(-)
SHADER_OPERATOR(*)
SHADER_OPERATOR(/)

template <int N> struct alignas(2 * N) shader_bfloats {
    bfloat &operator[](int i) { return shader_items[i]; }
    bfloat operator[](int i) const { return shader_items[i]; }
    bfloat shader_items[N];
};
template <int N> struct shader::vector<bfloat, N> { typedef shader_bfloats<N> type; };
typedef shader_bfloats<2> bfloat2;
typedef shader_bfloats<4> bfloat4;
#endif

namespace metal {
template <typename T, int N> using vec = typename shader::vector<T, N>::type;
template <typename T> using remove_addrspace_t = shader::plain_t<T>;
} // namespace metal

#define SHADER_VECTORS(T)                                                                          \
    typedef metal::vec<T, 2> T##2;                                                                 \
    typedef metal::vec<T, 3> T##3;                                                                 \
    typedef metal::vec<T, 4> T##4;
SHADER_VECTORS(char)
SHADER_VECTORS(uchar)
SHADER_VECTORS(short)
SHADER_VECTORS(ushort)
SHADER_VECTORS(int)
SHADER_VECTORS(uint)
SHADER_VECTORS(long)
SHADER_VECTORS(ulong)
SHADER_VECTORS(half)
SHADER_VECTORS(float)

// OpenCL has no constructors for vectors. These take each element, one for all, or a vector.
namespace shader {
template <typename T, int N, typename... Elements> metal::vec<T, N> make(Elements... elements) {
    static_assert(sizeof...(Elements) == N, "a vector needs one value, or one for each element");
    return {T(elements)...};
}
template <typename T, int N, typename From>
auto make_from(From from, int) -> decltype(from[0], metal::vec<T, N>()) {
    static_assert(sizeof(From) / sizeof(from[0]) == (N == 3 ? 4 : N),
                  "the vectors differ in length");
    metal::vec<T, N> made;
    for (int i = 0; i < N; i++) made[i] = T(from[i]);
    return made;
}
template <typename T, int N, typename From> metal::vec<T, N> make_from(From from, long) {
    metal::vec<T, N> made;
    for (int i = 0; i < N; i++) made[i] = T(from);
    return made;
}
template <typename T, int N, typename From> metal::vec<T, N> make(From from) {
    return make_from<T, N>(from, 0);
}
} // namespace shader

#define char2(...) (shader::make<char, 2>(__VA_ARGS__))
#define char3(...) (shader::make<char, 3>(__VA_ARGS__))
#define char4(...) (shader::make<char, 4>(__VA_ARGS__))
#define uchar2(...) (shader::make<uchar, 2>(__VA_ARGS__))
#define uchar3(...) (shader::make<uchar, 3>(__VA_ARGS__))
#define uchar4(...) (shader::make<uchar, 4>(__VA_ARGS__))
#define short2(...) (shader::make<short, 2>(__VA_ARGS__))
#define short3(...) (shader::make<short, 3>(__VA_ARGS__))
#define short4(...) (shader::make<short, 4>(__VA_ARGS__))
#define ushort2(...) (shader::make<ushort, 2>(__VA_ARGS__))
#define ushort3(...) (shader::make<ushort, 3>(__VA_ARGS__))
#define ushort4(...) (shader::make<ushort, 4>(__VA_ARGS__))
#define int2(...) (shader::make<int, 2>(__VA_ARGS__))
#define int3(...) (shader::make<int, 3>(__VA_ARGS__))
#define int4(...) (shader::make<int, 4>(__VA_ARGS__))
#define uint2(...) (shader::make<uint, 2>(__VA_ARGS__))
#define uint3(...) (shader::make<uint, 3>(__VA_ARGS__))
#define uint4(...) (shader::make<uint, 4>(__VA_ARGS__))
#define long2(...) (shader::make<long, 2>(__VA_ARGS__))
#define long3(...) (shader::make<long, 3>(__VA_ARGS__))
#define long4(...) (shader::make<long, 4>(__VA_ARGS__))
#define ulong2(...) (shader::make<ulong, 2>(__VA_ARGS__))
#define ulong3(...) (shader::make<ulong, 3>(__VA_ARGS__))
#define ulong4(...) (shader::make<ulong, 4>(__VA_ARGS__))
#define half2(...) (shader::make<half, 2>(__VA_ARGS__))
#define half3(...) (shader::make<half, 3>(__VA_ARGS__))
#define half4(...) (shader::make<half, 4>(__VA_ARGS__))
#define bfloat2(...) (shader::make<bfloat, 2>(__VA_ARGS__))
#define bfloat4(...) (shader::make<bfloat, 4>(__VA_ARGS__))
#define float2(...) (shader::make<float, 2>(__VA_ARGS__))
#define float3(...) (shader::make<float, 3>(__VA_ARGS__))
#define float4(...) (shader::make<float, 4>(__VA_ARGS__))
