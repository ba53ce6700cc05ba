/* The MSL that goes before a kernel. */
#include "emit/msl/printer.h"

#define AT(space, offset)                                                                          \
    "template <typename T> inline " space " T *at(" space " void *base, " offset " bytes) {\n"     \
    "    return (" space " T *)((" space " char *)base + bytes);\n"                                \
    "}\n"

#define STEP(type)                                                                                 \
    "// A loop's counter stops at its end, where one more step might overflow.\n"                  \
    "inline " type " step_to(" type " end, " type " counter, " type " by) {\n"                     \
    "    return u" type "(end) - u" type "(counter) > u" type "(by) ? counter + by : end;\n"       \
    "}\n"

#define COMPARE_AND_SWAP(space)                                                                    \
    "// Metal has only the weak form, which may fail although it finds what is expected.\n"        \
    "template <typename T>\n"                                                                      \
    "inline T compare_and_swap(" space " atomic<T> *cell, T expected, T next) {\n"                 \
    "    T found = expected;\n"                                                                    \
    "    while (!atomic_compare_exchange_weak_explicit(\n"                                         \
    "        cell, &found, next, memory_order_relaxed, memory_order_relaxed))\n"                   \
    "        if (found != expected) break;\n"                                                      \
    "    return found;\n"                                                                          \
    "}\n"

static const struct {
    enum helper helper;
    const char *text;
} helper_texts[] = {
    {HELPER_AT_CONST, AT("device const", "long")},
    {HELPER_AT_DEVICE, AT("device", "long")},
    {HELPER_AT_THREADGROUP, AT("threadgroup", "int")},
    {HELPER_STEP_INT, STEP("int")},
    {HELPER_STEP_LONG, STEP("long")},
    {HELPER_WIDE, "template <typename T, int N> struct alignas(N * sizeof(T)) wide {\n"
                  "    T items[N];\n"
                  "};\n"},
    {HELPER_PUNNED, "template <typename T> struct __attribute__((may_alias)) punned {\n"
                    "    T value;\n"
                    "};\n"},
    {HELPER_SWAP_DEVICE, COMPARE_AND_SWAP("device")},
    {HELPER_SWAP_THREADGROUP, COMPARE_AND_SWAP("threadgroup")},
    {HELPER_MATRIX_OF,
     "template <typename T> inline simdgroup_matrix<T, 8, 8> matrix_of(T first, T second) {\n"
     "    simdgroup_matrix<T, 8, 8> made;\n"
     "    made.thread_elements()[0] = first;\n"
     "    made.thread_elements()[1] = second;\n"
     "    return made;\n"
     "}\n"},
    {HELPER_MATMUL2D,
     "// c[16, 32] + a[16, 16] * b[16, 32], held by the lanes of a SIMD-group.\n"
     "template <typename T>\n"
     "inline wide<float, 16> multiply_add(wide<T, 8> a, wide<T, 16> b, wide<float, 16> c) {\n"
     "    using namespace mpp::tensor_ops;\n"
     "    constexpr auto shape = matmul2d_descriptor(16, 32, 16, false, false, true,\n"
     "        matmul2d_descriptor::mode::multiply_accumulate);\n"
     "    matmul2d<shape, execution_simdgroup> product;\n"
     "    auto left = product.template get_left_input_cooperative_tensor<T, T, float>();\n"
     "    auto right = product.template get_right_input_cooperative_tensor<T, T, float>();\n"
     "    auto sums = product.template get_destination_cooperative_tensor<\n"
     "        remove_addrspace_t<decltype(left)>, remove_addrspace_t<decltype(right)>, float>();\n"
     "#pragma clang loop unroll(full)\n"
     "    for (short i = 0; i < 16; i++) {\n"
     "        if (i < 8) left[i] = a.items[i];\n"
     "        right[i] = b.items[i];\n"
     "        sums[i] = c.items[i];\n"
     "    }\n"
     "    product.run(left, right, sums);\n"
     "#pragma clang loop unroll(full)\n"
     "    for (short i = 0; i < 16; i++) c.items[i] = sums[i];\n"
     "    return c;\n"
     "}\n"},
};

/* Even without fast math, Metal may fuse a product into any sum. The pragma keeps that within an
 * expression, where a product with several uses never is. */
void msl_print_helpers(const struct printer *p, struct text *out) {
    text_puts(out, "#include <metal_stdlib>\n");
    if (p->helpers & HELPER_MATMUL2D)
        text_puts(out, "#include <MetalPerformancePrimitives/MetalPerformancePrimitives.h>\n");
    if (!(p->kernel->options.flags & TILEC_FAST_MATH))
        text_puts(out, "#pragma clang fp contract(on)\n");
    text_puts(out, "using namespace metal;\n\n");
    for (int i = 0; i < COUNT_OF(helper_texts); i++)
        if (p->helpers & helper_texts[i].helper) text_printf(out, "%s\n", helper_texts[i].text);
}
