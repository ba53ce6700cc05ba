// MSL's functions of numbers. There is an overload for each type and no template, so mixed
// arguments are ambiguous, as they are for Apple.
#pragma once

#define SHADER_EACH(V, N, expression)                                                              \
    {                                                                                              \
        V made;                                                                                    \
        for (int i = 0; i < N; i++) made[i] = expression;                                          \
        return made;                                                                               \
    }
#define SHADER_UNARY(name, expression)                                                             \
    inline float name(float x) { return expression; }                                              \
    inline half name(half x) { return half(name(float(x))); }                                      \
    inline float4 name(float4 x) SHADER_EACH(float4, 4, name(x[i]))
#define SHADER_BINARY(name, expression)                                                            \
    inline float name(float x, float y) { return expression; }                                     \
    inline half name(half x, half y) { return half(name(float(x), float(y))); }                    \
    inline float4 name(float4 x, float4 y) SHADER_EACH(float4, 4, name(x[i], y[i]))
#define SHADER_INTEGER(T)                                                                          \
    inline T min(T x, T y) { return x < y ? x : y; }                                               \
    inline T max(T x, T y) { return x > y ? x : y; }                                               \
    inline T abs(T x) { return x < 0 ? -x : x; }                                                   \
    inline T popcount(T x) { return T(__builtin_popcountl(ulong(x) << (64 - 8 * sizeof x))); }

namespace metal {
namespace precise {
SHADER_UNARY(sqrt, __builtin_sqrtf(x))
SHADER_UNARY(rsqrt, 1 / __builtin_sqrtf(x))
SHADER_UNARY(exp, __builtin_expf(x))
SHADER_UNARY(exp2, __builtin_exp2f(x))
SHADER_UNARY(log, __builtin_logf(x))
SHADER_UNARY(log2, __builtin_log2f(x))
SHADER_UNARY(sin, __builtin_sinf(x))
SHADER_UNARY(cos, __builtin_cosf(x))
SHADER_UNARY(tanh, __builtin_tanhf(x))
SHADER_BINARY(pow, __builtin_powf(x, y))
} // namespace precise

namespace fast = precise;
using precise::sin, precise::cos, precise::tanh, precise::pow;
using precise::sqrt, precise::rsqrt, precise::exp, precise::exp2, precise::log, precise::log2;

SHADER_UNARY(abs, __builtin_fabsf(x))
SHADER_UNARY(fabs, __builtin_fabsf(x))
SHADER_UNARY(floor, __builtin_floorf(x))
SHADER_UNARY(ceil, __builtin_ceilf(x))
SHADER_UNARY(rint, __builtin_rintf(x))
SHADER_UNARY(round, __builtin_roundf(x))
SHADER_UNARY(trunc, __builtin_truncf(x))
SHADER_BINARY(fmin, x != x || y < x ? y : x)
SHADER_BINARY(fmax, x != x || y > x ? y : x)
SHADER_BINARY(min, fmin(x, y))
SHADER_BINARY(max, fmax(x, y))
SHADER_INTEGER(short)
SHADER_INTEGER(ushort)
SHADER_INTEGER(int)
SHADER_INTEGER(uint)
SHADER_INTEGER(long)
SHADER_INTEGER(ulong)

inline float fma(float x, float y, float z) { return __builtin_fmaf(x, y, z); }
inline half fma(half x, half y, half z) { return half(fma(float(x), float(y), float(z))); }
inline float dot(float4 x, float4 y) { return x.x * y.x + x.y * y.y + x.z * y.z + x.w * y.w; }
template <typename T> T select(T if_false, T if_true, bool which) {
    return which ? if_true : if_false;
}
inline bool isnan(float x) { return x != x; }
} // namespace metal
