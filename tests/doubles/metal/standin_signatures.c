/* Spells the C types in the driver's table of methods as the stand-in spells its own. A cast with a
 * wrong type might work on this machine, and fail on a Mac. */
#include "driver/metal/api.h"
#include "standin.h"

/* clang-format off */
#define LETTER(type) _Generic((type *)0,                                                           \
    void *: 'v', id *: '@', SEL *: ':', bool *: 'B', long *: 'q', unsigned long *: 'Q',            \
    unsigned long long *: 'Q', double *: 'd', const char **: '*', void **: '^',                    \
    const void **: '^', id **: 'E', struct metal_size *: 'S')
/* clang-format on */

#define LETTERS_1(a) LETTER(a)
#define LETTERS_2(a, ...) LETTER(a), LETTERS_1(__VA_ARGS__)
#define LETTERS_3(a, ...) LETTER(a), LETTERS_2(__VA_ARGS__)
#define LETTERS_4(a, ...) LETTER(a), LETTERS_3(__VA_ARGS__)
#define LETTERS_5(a, ...) LETTER(a), LETTERS_4(__VA_ARGS__)
#define SIXTH(a, b, c, d, e, f, ...) f
#define LETTERS(...)                                                                               \
    SIXTH(__VA_ARGS__, LETTERS_5, LETTERS_4, LETTERS_3, LETTERS_2, LETTERS_1, )(__VA_ARGS__)

static const struct {
    const char *selector;
    char types[6];
} signatures[] = {
#define SIGNATURE(name, selector, ...) {selector, {LETTERS(__VA_ARGS__)}},
    METAL_METHODS(SIGNATURE)};

int standin_check_driver(void) {
    int count = sizeof signatures / sizeof *signatures;
    for (int i = 0; i < count; i++)
        standin_check_signature(signatures[i].selector, signatures[i].types);
    return count;
}
