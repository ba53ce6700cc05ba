#include "fixture.h"

#include <stdlib.h>
#include <string.h>

void check_status(tilec_status actual, tilec_status expected, const char *words, const char *file,
                  int line) {
    if (actual == expected && strstr(tilec_error(), words)) return;
    fail_test(file, line, "expected status %d and \"%s\", but got %d and \"%s\"", expected, words,
              actual, actual == TILEC_OK ? "" : tilec_error());
}

struct fixture fixture_open(const char *device) {
    struct fixture fixture = {0};
    OK(tilec_device_open(device, &fixture.device));
    OK(tilec_stream_create(fixture.device, NULL, &fixture.stream));
    return fixture;
}

void fixture_close(struct fixture *fixture) {
    while (fixture->module_count) tilec_module_release(fixture->modules[--fixture->module_count]);
    while (fixture->buffer_count) tilec_buffer_release(fixture->buffers[--fixture->buffer_count]);
    tilec_stream_release(fixture->stream);
    tilec_device_release(fixture->device);
}

tilec_kernel *fixture_kernel(struct fixture *fixture, const char *source) {
    assert_true((size_t)fixture->module_count < sizeof fixture->modules / sizeof(tilec_module *));
    tilec_module **module = &fixture->modules[fixture->module_count++];
    tilec_kernel *kernel;
    OK(tilec_module_create(source, NULL, module));
    OK(tilec_module_kernel(*module, NULL, &kernel));
    return kernel;
}

static size_t count_elements(const tilec_tensor *tensor) {
    size_t count = 1;
    for (int axis = 0; axis < tensor->rank; axis++) count *= (size_t)tensor->extents[axis];
    return count;
}

tilec_tensor fixture_ramp(struct fixture *fixture, float first, float step, int32_t rank,
                          const int64_t *extents) {
    assert_true((size_t)fixture->buffer_count < sizeof fixture->buffers / sizeof(tilec_buffer *));
    tilec_tensor tensor;
    OK(tilec_tensor_create(fixture->device, TILEC_F32, rank, extents, &tensor));
    fixture->buffers[fixture->buffer_count++] = tensor.buffer;
    for (size_t i = 0; i < count_elements(&tensor); i++) {
        float value = first + step * (float)i;
        OK(tilec_buffer_write(fixture->stream, tensor.buffer, i * sizeof value, &value,
                              sizeof value));
    }
    return tensor;
}

bool holds_ramp(tilec_stream *stream, const tilec_tensor *tensor, float first, float step) {
    size_t count = count_elements(tensor);
    float *values = calloc(count + 1, sizeof *values);
    bool holds = values && tilec_buffer_read(stream, tensor->buffer, tensor->offset, values,
                                             count * sizeof *values) == TILEC_OK;
    for (size_t i = 0; holds && i < count; i++) holds = values[i] == first + step * (float)i;
    free(values);
    return holds;
}

const char scale_source[] =
    "kernel scale<T>(x: in T[M, N], y: out T[M, N] may_alias x, factor: f32 = 2.0) {\n"
    "    const B = tune(16, 8);\n"
    "    grid i in 0..M, j in 0..N by B;\n"
    "    y[i, j +: B] = T(x[i, j +: B] * factor);\n"
    "}\n";

tilec_status launch_scale(tilec_stream *stream, tilec_kernel *kernel, const tilec_tensor *x,
                          const tilec_tensor *y, double factor) {
    tilec_arg args[] = {tilec_tensor_arg(NULL, x), tilec_tensor_arg(NULL, y),
                        tilec_real_arg(NULL, factor)};
    return tilec_launch(stream, kernel, args, 3, NULL);
}
