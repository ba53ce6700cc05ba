// Of Metal 4's tensor operations, only matmul2d of 16 x 32 x 16 in a SIMD-group's registers.
#pragma once

#if __METAL_VERSION__ < 400
#error "tensor operations need Metal 4.0"
#endif

namespace metal {
struct execution_simdgroup {};
} // namespace metal

namespace shader {
template <typename T, int N> struct cooperative_tensor {
    typedef T element;
    thread T &operator[](int i) thread {
        if (i < 0 || i >= N) __builtin_trap();
        return items[i];
    }
    T items[N];
};
} // namespace shader

namespace mpp::tensor_ops {
// C++17 takes no class as a template's argument, so it turns into whether we know the form.
struct matmul2d_descriptor {
    enum class mode { multiply, multiply_accumulate };
    constexpr matmul2d_descriptor(int m, int n, int k, bool transpose_left, bool transpose_right,
                                  bool relaxed_precision, mode how)
        : known(m == 16 && n == 32 && k == 16 && !transpose_left && !transpose_right &&
                relaxed_precision && how == mode::multiply_accumulate) {}
    constexpr operator bool() const { return known; }
    bool known;
};

template <bool Known, typename Scope> struct matmul2d {
    static_assert(Known && shader::same<Scope, metal::execution_simdgroup>,
                  "the stand-in lacks this form of matmul2d");

    template <typename A, typename B, typename C>
    shader::cooperative_tensor<A, 8> get_left_input_cooperative_tensor() {
        return {};
    }
    template <typename A, typename B, typename C>
    shader::cooperative_tensor<B, 16> get_right_input_cooperative_tensor() {
        return {};
    }
    template <typename Left, typename Right, typename C, typename = typename Left::element,
              typename = typename Right::element>
    shader::cooperative_tensor<C, 16> get_destination_cooperative_tensor() {
        return {};
    }

    template <typename A, typename B, typename C>
    void run(thread shader::cooperative_tensor<A, 8> &a,
             thread shader::cooperative_tensor<B, 16> &b,
             thread shader::cooperative_tensor<C, 16> &c, SHADER_SITE) {
        float elements[8 + 16 + 16];
        for (int i = 0; i < 8; i++) elements[i] = a.items[i];
        for (int i = 0; i < 16; i++) elements[8 + i] = b.items[i], elements[24 + i] = c.items[i];
        shader_multiply_16x32x16(site, ulong(&elements[0]));
        for (int i = 0; i < 16; i++) c.items[i] = C(elements[24 + i]);
    }
};
} // namespace mpp::tensor_ops
