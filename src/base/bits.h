/* Small integer helpers. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#define COUNT_OF(array) ((int)(sizeof(array) / sizeof *(array)))

static inline int min_int(int a, int b) { return a < b ? a : b; }
static inline int max_int(int a, int b) { return a > b ? a : b; }
static inline int round_up(int n, int step) { return (n + step - 1) / step * step; }
static inline bool is_power_of_two(uint64_t n) { return n && !(n & (n - 1)); }
static inline int count_ones(uint64_t n) { return __builtin_popcountll(n); }

/* Rounds down; n is not 0. */
static inline int log2_of(uint64_t n) { return 63 - __builtin_clzll(n); }

/* 64 for 0. */
static inline int trailing_zeros(uint64_t n) { return n ? __builtin_ctzll(n) : 64; }
static inline double larger(double a, double b) { return a > b ? a : b; }
