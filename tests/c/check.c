#include "check.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

static struct {
    const char *name;
    void (*run)(void);
} tests[256];
static size_t test_count;

void add_test(const char *name, void (*run)(void)) {
    assert_true(test_count < sizeof tests / sizeof *tests);
    tests[test_count].name = name;
    tests[test_count++].run = run;
}

void fail_test(const char *file, int line, const char *format, ...) {
    va_list args;
    va_start(args, format);
    fprintf(stderr, "%s:%d: ", file, line);
    vfprintf(stderr, format, args);
    fputc('\n', stderr);
    va_end(args);
    _Exit(1);
}

void check_range(intmax_t value, intmax_t least, intmax_t most, const char *file, int line) {
    if (value < least || value > most)
        fail_test(file, line, "%jd is not from %jd to %jd", value, least, most);
}

void check_integer(intmax_t actual, intmax_t expected, const char *file, int line) {
    if (actual != expected) fail_test(file, line, "%jd is not %jd", actual, expected);
}

void check_string(const char *actual, const char *expected, const char *file, int line) {
    if (strcmp(actual, expected) != 0)
        fail_test(file, line, "\"%s\" is not \"%s\"", actual, expected);
}

int main(int argc, char **argv) {
    for (size_t i = 0; i < test_count; i++) {
        if (argc != 2 || strcmp(argv[1], tests[i].name) != 0) continue;
        tests[i].run();
        return 0;
    }
    fprintf(stderr, "Name one of these cases:\n");
    for (size_t i = 0; i < test_count; i++) fprintf(stderr, "  %s\n", tests[i].name);
    return 2;
}
