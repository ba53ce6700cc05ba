// Atomics. Threads take turns, so these are plain accesses that the search for races does not see.
#pragma once

// OpenCL has types of these names.
#define atomic_int shader_atomic_int
#define atomic_uint shader_atomic_uint
#define atomic_float shader_atomic_float

namespace metal {
enum memory_order { memory_order_relaxed };

template <typename T> struct atomic {
    static_assert(shader::same<T, int> || shader::same<T, uint> || shader::same<T, float>,
                  "atomics are of int, uint or float");
    atomic() = default;
    atomic(const atomic &) = delete;
    atomic &operator=(const atomic &) = delete;
    T shader_value;
};
typedef atomic<int> atomic_int;
typedef atomic<uint> atomic_uint;
typedef atomic<float> atomic_float;

#define SHADER_UNSEEN __attribute__((no_sanitize("thread", "signed-integer-overflow")))
#define SHADER_UPDATE(space, name, takes_float, next)                                              \
    template <typename T, typename U>                                                              \
    SHADER_UNSEEN T atomic_##name##_explicit(volatile space atomic<T> *cell, U operand,            \
                                             memory_order) {                                       \
        static_assert(takes_float || !shader::same<T, float>, "this atomic takes no float");       \
        shader_atomic(ulong(cell));                                                                \
        T old = cell->shader_value, value = operand;                                               \
        cell->shader_value = next;                                                                 \
        return old;                                                                                \
    }
#define SHADER_ATOMICS(space, takes_float)                                                         \
    SHADER_UPDATE(space, exchange, takes_float, value)                                             \
    SHADER_UPDATE(space, store, takes_float, value)                                                \
    SHADER_UPDATE(space, fetch_add, takes_float, old + value)                                      \
    SHADER_UPDATE(space, fetch_min, false, value < old ? value : old)                              \
    SHADER_UPDATE(space, fetch_max, false, value > old ? value : old)                              \
    template <typename T>                                                                          \
    SHADER_UNSEEN T atomic_load_explicit(const volatile space atomic<T> *cell, memory_order) {     \
        shader_atomic(ulong(cell));                                                                \
        return cell->shader_value;                                                                 \
    }                                                                                              \
    template <typename T>                                                                          \
    SHADER_UNSEEN bool atomic_compare_exchange_weak_explicit(                                      \
        volatile space atomic<T> *cell, thread T *expected, T next, memory_order, memory_order) {  \
        bool swaps = !shader_atomic(ulong(cell)) && cell->shader_value == *expected;               \
        *expected = cell->shader_value;                                                            \
        if (swaps) cell->shader_value = next;                                                      \
        return swaps;                                                                              \
    }
SHADER_ATOMICS(device, true)
SHADER_ATOMICS(threadgroup, false)
} // namespace metal
