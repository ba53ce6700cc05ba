/* Threads that do all that the interface offers, at once, on one device: stress DEVICE...
 *
 * test_stress.py runs this under ThreadSanitizer. Results are checked, except on CUDA's mock. */
#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <tilec_ops.h>

#define CHECK(condition)                                                                           \
    do {                                                                                           \
        if (condition) break;                                                                      \
        fprintf(stderr, "line %d: not %s\n%s\n", __LINE__, #condition, tilec_error());             \
        exit(EXIT_FAILURE);                                                                        \
    } while (0)
#define OK(call) CHECK((call) == TILEC_OK)

enum { THREADS = 4, ROUNDS = 30, COUNT = 2048, WIDTH = 16 };

static const char source[] = "kernel fill(y: out f32[N], value: f32) {\n"
                             "    grid i in 0..N by 256;\n"
                             "    y[i +: 256] = value;\n"
                             "}\n"
                             "kernel speak(value: i32) { print(\"value\", value); }\n";

static struct {
    bool computes;
    tilec_device *device;
    tilec_stream *stream;
    tilec_module *module;
    tilec_event *event;
    tilec_graph *graph;
    tilec_tensor replayed;
    atomic_int lines;
} shared;

static void count_line(void *user, const char *line) {
    (void)user;
    shared.lines += strncmp(line, "value: ", strlen("value: ")) == 0;
}

static tilec_tensor vector(int64_t count) {
    tilec_tensor tensor;
    OK(tilec_tensor_create(shared.device, TILEC_F32, 1, &count, &tensor));
    return tensor;
}

static void fill(tilec_stream *stream, tilec_module *module, const tilec_tensor *y, float value) {
    tilec_kernel *kernel;
    OK(tilec_module_kernel(module, "fill", &kernel));
    OK(tilec_launch(stream, kernel,
                    (tilec_arg[]){tilec_tensor_arg("y", y), tilec_real_arg("value", value)}, 2,
                    NULL));
}

static void expect(tilec_stream *stream, const tilec_tensor *tensor, float value) {
    float first;
    OK(tilec_buffer_read(stream, tensor->buffer, 0, &first, sizeof first));
    CHECK(!shared.computes || first == value);
}

/* A product of all-`value` matrices in shares, which go through the stream's scratch. */
static void multiply(tilec_stream *stream, tilec_module *module, float value) {
    tilec_tensor a = vector(COUNT), c = vector(COUNT);
    fill(stream, module, &a, value);
    tilec_tensor square = {a.buffer, 0, TILEC_F32, 2, {WIDTH, WIDTH}, {WIDTH, 1}}, product = square;
    product.buffer = c.buffer;
    OK(tilec_matmul(stream, &square, &square, &product,
                    (tilec_arg[]){tilec_integer_arg("SPLITS", 2)}, 1));
    tilec_buffer_release(a.buffer);
    expect(stream, &c, WIDTH * value * value);
    tilec_buffer_release(c.buffer);
}

static void use_a_graph(tilec_stream *stream, float value) {
    tilec_graph *graph;
    tilec_tensor x = vector(COUNT), y = vector(COUNT);
    OK(tilec_graph_create(stream, &graph));
    fill(tilec_graph_recorder(graph), shared.module, &x, 0);
    OK(tilec_add(tilec_graph_recorder(graph), &x, &x, &y, NULL, 0));
    tilec_buffer_release(x.buffer);
    OK(tilec_graph_replay(stream, graph));
    OK(tilec_graph_update(graph, 0, (tilec_arg[]){tilec_real_arg("value", value)}, 1));
    OK(tilec_graph_replay(stream, graph));
    tilec_graph_release(graph);
    expect(stream, &y, 2 * value);
    tilec_buffer_release(y.buffer);

    OK(tilec_graph_update(shared.graph, 0, (tilec_arg[]){tilec_real_arg("value", value)}, 1));
    OK(tilec_graph_replay(shared.stream, shared.graph));
}

static void use_events(tilec_stream *stream) {
    int32_t reached;
    double seconds;
    OK(tilec_event_record(stream, shared.event));
    OK(tilec_stream_follow(shared.stream, shared.event));
    OK(tilec_event_query(shared.event, &reached));
    OK(tilec_event_wait(shared.event));
    if (shared.computes) OK(tilec_event_seconds(shared.event, shared.event, &seconds));
}

/* Only one thread's start succeeds, and that one stops it. */
static void profile(tilec_stream *stream, float value) {
    tilec_profile *made;
    char *trace;
    if (tilec_profile_start(shared.device) != TILEC_OK) return;
    multiply(stream, shared.module, value);
    OK(tilec_profile_stop(shared.device, &made));
    OK(tilec_profile_text(made, TILEC_PROFILE_TRACE, &trace));
    CHECK(strstr(trace, "fill"));
    tilec_free(trace);
    tilec_profile_release(made);
}

static void use_a_module(tilec_stream *stream, int round) {
    tilec_module *module;
    tilec_kernel *speak;
    OK(tilec_module_create(source, NULL, &module));
    multiply(stream, module, (float)round);
    tilec_module_release(module);
    OK(tilec_module_kernel(shared.module, "speak", &speak));
    OK(tilec_launch(shared.stream, speak, (tilec_arg[]){tilec_integer_arg(NULL, round)}, 1, NULL));
    OK(tilec_stream_wait(shared.stream));
}

static void *work(void *data) {
    int number = *(const int *)data;
    for (int round = 0; round < ROUNDS; round++) {
        tilec_stream *own, *stream;
        tilec_statistics statistics = {.size = sizeof statistics};
        float value = (float)(number + round % 3);
        OK(tilec_stream_create(shared.device, NULL, &own));
        stream = round % 2 ? own : shared.stream;
        multiply(stream, shared.module, value);
        switch ((round + number) % 5) {
        case 0: use_a_graph(stream, value); break;
        case 1: use_events(stream); break;
        case 2: profile(stream, value); break;
        case 3: use_a_module(stream, round); break;
        default: tilec_device_trim(shared.device); break;
        }
        OK(tilec_device_statistics(shared.device, &statistics));
        tilec_stream_release(own);
    }
    return NULL;
}

static void stress(const char *name) {
    shared.computes = strncmp(name, "cuda", strlen("cuda")) != 0 || !getenv("STRESS_ON_A_MOCK");
    shared.lines = 0;
    OK(tilec_device_open(name, &shared.device));
    tilec_stream_options options = {sizeof options, .print = count_line};
    OK(tilec_stream_create(shared.device, &options, &shared.stream));
    OK(tilec_module_create(source, NULL, &shared.module));
    OK(tilec_event_create(shared.device, &shared.event));
    OK(tilec_graph_create(shared.stream, &shared.graph));
    shared.replayed = vector(COUNT);
    fill(tilec_graph_recorder(shared.graph), shared.module, &shared.replayed, 0);

    pthread_t threads[THREADS];
    int numbers[THREADS];
    for (int i = 0; i < THREADS; i++) {
        numbers[i] = i;
        CHECK(pthread_create(&threads[i], NULL, work, &numbers[i]) == 0);
    }
    for (int i = 0; i < THREADS; i++) pthread_join(threads[i], NULL);
    CHECK(!shared.computes || shared.lines == THREADS * ROUNDS / 5);

    tilec_device_release(shared.device);
    tilec_module_release(shared.module);
    tilec_buffer_release(shared.replayed.buffer);
    tilec_stream_release(shared.stream);
    tilec_event_release(shared.event);
    tilec_graph_release(shared.graph);
}

int main(int argc, char **argv) {
    for (int i = 1; i < argc; i++) stress(argv[i]);
    return argc > 1 ? EXIT_SUCCESS : EXIT_FAILURE;
}
