/* The C tests' cases and assertions. A program runs the one case that its argument names, so an
 * assertion that fails just ends the process, on whichever thread it is. */
#pragma once

#include <stddef.h>
#include <stdint.h>
#include <string.h>

/* TEST(name) { ... } at the start of a line defines a case, and test_c.py finds it there. */
#define TEST(name)                                                                                 \
    static void name(void);                                                                        \
    __attribute__((constructor)) static void add_##name(void) { add_test(#name, name); }           \
    static void name(void)

void add_test(const char *name, void (*run)(void));

__attribute__((format(printf, 3, 4))) _Noreturn void fail_test(const char *file, int line,
                                                               const char *format, ...);
void check_range(intmax_t value, intmax_t least, intmax_t most, const char *file, int line);
void check_integer(intmax_t actual, intmax_t expected, const char *file, int line);
void check_string(const char *actual, const char *expected, const char *file, int line);

#define fail_msg(...) fail_test(__FILE__, __LINE__, __VA_ARGS__)
#define assert_true(condition) ((condition) ? (void)0 : fail_msg("%s is false", #condition))
#define assert_null(pointer) assert_true((pointer) == NULL)
#define assert_non_null(pointer) assert_true((pointer) != NULL)
#define assert_int_equal(a, b) check_integer((intmax_t)(a), (intmax_t)(b), __FILE__, __LINE__)
#define assert_int_not_equal(a, b) assert_true((a) != (b))
#define assert_in_range(value, least, most) check_range(value, least, most, __FILE__, __LINE__)
#define assert_string_equal(a, b) check_string(a, b, __FILE__, __LINE__)
#define assert_memory_equal(a, b, size) assert_true(memcmp(a, b, size) == 0)
