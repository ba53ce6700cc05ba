/* Compiles a kernel of one's own and runs it on the best device, or on $TILEC_DEVICE. */
#include <stdio.h>
#include <stdlib.h>
#include <tilec.h>

static const char source[] = "kernel center(x: in f32[M, N], y: out f32[M, N], gain: f32) {\n"
                             "    const B = pow2(N);\n"
                             "    grid i in 0..M;\n"
                             "    let row = x[i, 0 +: B];\n"
                             "    y[i, 0 +: B] = gain * (row - sum(row, 0) / f32(N));\n"
                             "}\n";

static void must(tilec_status status) {
    if (status == TILEC_OK) return;
    fprintf(stderr, "%s\n", tilec_error());
    exit(EXIT_FAILURE);
}

int main(void) {
    enum { M = 2, N = 5 };
    const float input[M][N] = {{1, 2, 3, 4, 5}, {10, 0, 0, 0, 0}};
    float output[M][N];

    tilec_module *module;
    tilec_kernel *kernel;
    must(tilec_module_create(source, NULL, &module));
    must(tilec_module_kernel(module, "center", &kernel));

    tilec_device *device;
    tilec_stream *stream;
    must(tilec_device_open(NULL, &device));
    must(tilec_stream_create(device, NULL, &stream));

    tilec_tensor x, y;
    must(tilec_tensor_create(device, TILEC_F32, 2, (int64_t[]){M, N}, &x));
    must(tilec_tensor_create(device, TILEC_F32, 2, (int64_t[]){M, N}, &y));
    must(tilec_buffer_write(stream, x.buffer, 0, input, sizeof input));

    /* The first launch compiles the kernel for this device. */
    tilec_arg args[] = {tilec_tensor_arg("x", &x), tilec_tensor_arg("y", &y),
                        tilec_real_arg("gain", 0.5)};
    must(tilec_launch(stream, kernel, args, sizeof args / sizeof *args, NULL));
    must(tilec_stream_wait(stream));
    must(tilec_buffer_read(stream, y.buffer, 0, output, sizeof output));

    for (int i = 0; i < M; i++)
        for (int j = 0; j < N; j++) printf("%5.2f%c", output[i][j], j + 1 < N ? ' ' : '\n');

    tilec_buffer_release(x.buffer);
    tilec_buffer_release(y.buffer);
    tilec_stream_release(stream);
    tilec_device_release(device);
    tilec_module_release(module);
    return EXIT_SUCCESS;
}
