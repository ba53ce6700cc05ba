/* What the tests of the C interface share: a device with a stream, and short ways to check calls.
 */
#pragma once

#include "check.h"
#include "tilec.h"

#include <stdbool.h>

/* The call must succeed; or fail with this status, and with these words in its message. */
#define OK(call) check_status(call, TILEC_OK, "", __FILE__, __LINE__)
#define FAILS(status, words, call) check_status(call, status, words, __FILE__, __LINE__)
#define REFUSED(words, call) FAILS(TILEC_INVALID_ARGUMENT, words, call)

void check_status(tilec_status actual, tilec_status expected, const char *words, const char *file,
                  int line);

/* The two arguments for a list of tilec_args and its length, and likewise for a shape. */
#define ARGS(...) (tilec_arg[]){__VA_ARGS__}, sizeof((tilec_arg[]){__VA_ARGS__}) / sizeof(tilec_arg)
#define SHAPE(...)                                                                                 \
    (int32_t)(sizeof((int64_t[]){__VA_ARGS__}) / sizeof(int64_t)), (int64_t[]) { __VA_ARGS__ }

/* Owns the modules and tensors that are made through it. */
struct fixture {
    tilec_device *device;
    tilec_stream *stream;
    int module_count, buffer_count;
    tilec_module *modules[8];
    tilec_buffer *buffers[32];
};

struct fixture fixture_open(const char *device);
void fixture_close(struct fixture *fixture);

/* A case whose body has `f`, a fixture on the reference device. */
#define TEST_ON_REF(name)                                                                          \
    static void name##_on(struct fixture *f);                                                      \
    TEST(name) {                                                                                   \
        struct fixture fixture = fixture_open("ref");                                              \
        name##_on(&fixture);                                                                       \
        fixture_close(&fixture);                                                                   \
    }                                                                                              \
    static void name##_on(struct fixture *f)

/* The only kernel in the source. */
tilec_kernel *fixture_kernel(struct fixture *fixture, const char *source);

/* A row-major f32 tensor that holds first, first + step, and so on. */
tilec_tensor fixture_ramp(struct fixture *fixture, float first, float step, int32_t rank,
                          const int64_t *extents);

/* Whether a dense f32 tensor holds such a ramp. Any thread may ask. */
bool holds_ramp(tilec_stream *stream, const tilec_tensor *tensor, float first, float step);

/* y = x * factor, perhaps in place. */
extern const char scale_source[];
tilec_status launch_scale(tilec_stream *stream, tilec_kernel *kernel, const tilec_tensor *x,
                          const tilec_tensor *y, double factor);
