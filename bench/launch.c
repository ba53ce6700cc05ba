/* What launches cost the host: build/bench/launch [DEVICE [LAUNCHES]]
 *
 * On CUDA the peer is cuLaunchKernel itself. It gets the very functions and parameters that tilec
 * gave it, read back from a capture, so its tensor maps are ready made. Both sides launch in turns,
 * in bursts that the driver's queue can hold, and each figure is the median burst. */
#include <dlfcn.h>
#include <math.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <tilec_ops.h>
#include <time.h>

enum { BURST = 100, ROUNDS = 101, GRAPH_LAUNCHES = 400, MAX_KERNELS = 8, WIDTH = 128, KEYS = 4096 };

static void must(int failure) {
    if (!failure) return;
    fprintf(stderr, "launch: a call failed with %d; %s\n", failure, tilec_error());
    exit(EXIT_FAILURE);
}

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return 1e6 * (double)time.tv_sec + 1e-3 * (double)time.tv_nsec;
}

static int compare(const void *left, const void *right) {
    double a = *(const double *)left, b = *(const double *)right;
    return (a > b) - (a < b);
}

static double median(double *times) {
    qsort(times, ROUNDS, sizeof *times, compare);
    return times[ROUNDS / 2];
}

/* ---- The work ---- */

struct bench {
    tilec_device *device;
    tilec_stream *stream;
    tilec_kernel *scale;
    tilec_tensor row, weight, result, square, product, query, keys, attended;
    tilec_graph *graph;
};

static const char scale_source[] =
    "kernel scale(x: in f16[M, N], y: out f16[M, N], by_what: f32) {\n"
    "    grid i in 0..M, j in 0..N by 256;\n"
    "    y[i, j +: 256] = f16(f32(x[i, j +: 256]) * by_what);\n"
    "}\n";

static tilec_status scale_by(struct bench *b, tilec_stream *stream, double factor) {
    tilec_arg args[] = {tilec_tensor_arg("x", &b->row), tilec_tensor_arg("y", &b->result),
                        tilec_real_arg("by_what", factor)};
    return tilec_launch(stream, b->scale, args, 3, NULL);
}
static tilec_status scale(struct bench *b, tilec_stream *stream) { return scale_by(b, stream, 3); }
static tilec_status scale_anew(struct bench *b, tilec_stream *stream) {
    static double nudge;
    return scale_by(b, stream, 3 + (nudge += 1e-12));
}
static tilec_status add(struct bench *b, tilec_stream *stream) {
    return tilec_add(stream, &b->row, &b->row, &b->result, NULL, 0);
}
static tilec_status rms_norm(struct bench *b, tilec_stream *stream) {
    tilec_arg eps = tilec_real_arg("eps", 1e-6);
    return tilec_rms_norm(stream, &b->row, &b->weight, &b->result, &eps, 1);
}
static tilec_status row_product(struct bench *b, tilec_stream *stream) {
    return tilec_matmul(stream, &b->row, &b->square, &b->result, NULL, 0);
}
static tilec_status product(struct bench *b, tilec_stream *stream) {
    return tilec_matmul(stream, &b->square, &b->square, &b->product, NULL, 0);
}
static tilec_status attention(struct bench *b, tilec_stream *stream) {
    return tilec_attention(stream, &b->query, &b->keys, &b->keys, &b->attended, NULL, 0);
}

static tilec_status attention_anew(struct bench *b, tilec_stream *stream) {
    static int64_t turn;
    tilec_tensor keys = b->keys;
    keys.extents[2] = KEYS - turn++ % (KEYS / 2);
    return tilec_attention(stream, &b->query, &keys, &keys, &b->attended, NULL, 0);
}

/* Every input is all ones, so an output is all one number. */
static const struct workload {
    const char *name;
    tilec_status (*launch)(struct bench *b, tilec_stream *stream);
    size_t output;
    float expected;
} workloads[] = {
    {"a user's kernel", scale, offsetof(struct bench, result), 3},
    {"add", add, offsetof(struct bench, result), 2},
    {"rms_norm", rms_norm, offsetof(struct bench, result), 1},
    {"matmul, one row", row_product, offsetof(struct bench, result), WIDTH},
    {"matmul, square", product, offsetof(struct bench, product), WIDTH},
    {"attention, decode", attention, offsetof(struct bench, attended), 1},
    {"ever new scalars", scale_anew, offsetof(struct bench, result), 3},
    {"ever new lengths", attention_anew, offsetof(struct bench, attended), 1},
};

static tilec_tensor ones(const struct bench *b, int32_t rank, const int64_t *extents) {
    tilec_tensor tensor;
    must(tilec_tensor_create(b->device, TILEC_F16, rank, extents, &tensor));
    size_t count = (size_t)(extents[0] * tensor.strides[0]);
    uint16_t *values = malloc(count * sizeof *values);
    must(!values);
    for (size_t i = 0; i < count; i++) values[i] = 0x3c00;
    must(tilec_buffer_write(b->stream, tensor.buffer, 0, values, count * sizeof *values));
    free(values);
    return tensor;
}

static bool gives_the_right_result(struct bench *b, const struct workload *workload) {
    const tilec_tensor *output = (const tilec_tensor *)((const char *)b + workload->output);
    uint16_t bits[WIDTH] = {0};
    float values[WIDTH];
    must(tilec_buffer_write(b->stream, output->buffer, 0, bits, sizeof bits));
    must(workload->launch(b, b->stream));
    must(tilec_buffer_read(b->stream, output->buffer, 0, bits, sizeof bits));
    must(tilec_convert(TILEC_F32, values, TILEC_F16, bits, WIDTH));
    for (int i = 0; i < WIDTH; i++)
        if (!(fabsf(values[i] - workload->expected) < 1e-3F)) return false;
    return true;
}

/* ---- The peer ---- */

struct kernel_node {
    void *function;
    unsigned grid[3], group[3], shared_bytes;
    void **parameters, **extra, *kernel, *context;
};

static struct {
    void *library, *context, *stream;
    int (*launch)(void *, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned,
                  void *, void **, void **);
} cuda;

static void (*symbol(const char *name))(void) {
    void (*function)(void), *found = dlsym(cuda.library, name);
    must(!found);
    memcpy(&function, &found, sizeof found);
    return function;
}
#define CUDA(name, types, ...) must(((int(*) types)symbol(#name))(__VA_ARGS__))

static void open_cuda(int card) {
    cuda.library = dlopen("libcuda.so.1", RTLD_NOW);
    cuda.launch = (__typeof__(cuda.launch))symbol("cuLaunchKernel");
    CUDA(cuDevicePrimaryCtxRetain, (void **, int), &cuda.context, card);
    CUDA(cuCtxPushCurrent_v2, (void *), cuda.context);
    CUDA(cuStreamCreate, (void **, unsigned), &cuda.stream, 1);
}

/* The graph is never destroyed, since the parameters lie in it. */
static size_t capture(struct bench *b, const struct workload *workload,
                      struct kernel_node *kernels) {
    void *graph, *nodes[MAX_KERNELS];
    size_t count = MAX_KERNELS;
    CUDA(cuStreamBeginCapture_v2, (void *, int), cuda.stream, 0);
    must(workload->launch(b, b->stream));
    CUDA(cuStreamEndCapture, (void *, void **), cuda.stream, &graph);
    CUDA(cuGraphGetNodes, (void *, void **, size_t *), graph, nodes, &count);
    for (size_t i = 0; i < count; i++)
        CUDA(cuGraphKernelNodeGetParams_v2, (void *, struct kernel_node *), nodes[i], &kernels[i]);
    return count;
}

static double time_bare(struct bench *b, const struct kernel_node *kernels, size_t count) {
    must(tilec_stream_wait(b->stream));
    double start = now();
    for (int i = 0; i < BURST; i++)
        for (const struct kernel_node *k = kernels; k < kernels + count; k++)
            must(cuda.launch(k->function, k->grid[0], k->grid[1], k->grid[2], k->group[0],
                             k->group[1], k->group[2], k->shared_bytes, cuda.stream, k->parameters,
                             NULL));
    return (now() - start) / BURST;
}

/* ---- Measurements, in microseconds ---- */

static double time_ours(struct bench *b, const struct workload *workload) {
    must(tilec_stream_wait(b->stream));
    double start = now();
    for (int i = 0; i < BURST; i++) must(workload->launch(b, b->stream));
    return (now() - start) / BURST;
}

static void compare_launches(struct bench *b, const struct workload *workload) {
    struct kernel_node kernels[MAX_KERNELS];
    size_t count = capture(b, workload, kernels);
    double bare[ROUNDS], ours[ROUNDS], without_context[ROUNDS];
    for (int round = 0; round < ROUNDS; round++) {
        bare[round] = time_bare(b, kernels, count);
        ours[round] = time_ours(b, workload);
        CUDA(cuCtxPopCurrent_v2, (void **), &cuda.context);
        without_context[round] = time_ours(b, workload);
        CUDA(cuCtxPushCurrent_v2, (void *), cuda.context);
    }
    printf("%-20s%8zu%10.2f%10.2f%+10.2f%+20.2f\n", workload->name, count, median(bare),
           median(ours), median(ours) - median(bare), median(without_context) - median(bare));
}

static void launch_all(struct bench *b, tilec_stream *stream) {
    for (int i = 0; i < GRAPH_LAUNCHES; i++) must(workloads[i % 4].launch(b, stream));
}

static void plainly(struct bench *b, int round) { (void)round, launch_all(b, b->stream); }

static void unchanged(struct bench *b, int round) {
    (void)round, must(tilec_graph_replay(b->stream, b->graph));
}

static void one_in_twenty(struct bench *b, int round) {
    tilec_arg factor = tilec_real_arg("by_what", round);
    for (size_t i = 0; i < GRAPH_LAUNCHES; i += 20)
        must(tilec_graph_update(b->graph, i, &factor, 1));
    unchanged(b, round);
}

static void recorded_again(struct bench *b, int round) {
    tilec_graph_rewind(b->graph);
    launch_all(b, tilec_graph_recorder(b->graph));
    unchanged(b, round);
}

static void time_steps(struct bench *b, const char *name, void (*step)(struct bench *, int)) {
    double host[ROUNDS], whole[ROUNDS];
    for (int round = 0; round < ROUNDS; round++) {
        double start = now();
        step(b, round);
        host[round] = now() - start;
        must(tilec_stream_wait(b->stream));
        whole[round] = now() - start;
    }
    printf("%-34s%10.1f%14.1f\n", name, median(host), median(whole));
}

static void compare_graphs(struct bench *b) {
    must(tilec_graph_create(b->stream, &b->graph));
    launch_all(b, tilec_graph_recorder(b->graph));
    printf("\n%d launches, us%18s%10s%14s\n", GRAPH_LAUNCHES, "", "host", "until done");
    time_steps(b, "one by one", plainly);
    time_steps(b, "a replay", unchanged);
    time_steps(b, "a replay with 20 updated", one_in_twenty);
    time_steps(b, "recorded again, and replayed", recorded_again);
    tilec_graph_release(b->graph);
}

static void into_a_new_buffer(struct bench *b, const struct workload *workload) {
    struct bench own = *b;
    must(tilec_buffer_create(b->device, 2 * (uint64_t)WIDTH, NULL, &own.result.buffer));
    must(workload->launch(&own, b->stream));
    tilec_buffer_release(own.result.buffer);
}

/* In KiB: the most that the process has had, and what the device has now. */
static void weigh(struct bench *b, long weights[2]) {
    struct rusage usage;
    tilec_statistics statistics = {.size = sizeof statistics};
    must(tilec_stream_wait(b->stream) || getrusage(RUSAGE_SELF, &usage));
    must(tilec_device_statistics(b->device, &statistics));
    weights[0] = usage.ru_maxrss;
#ifdef __APPLE__
    weights[0] /= 1024;
#endif
    weights[1] = (long)((statistics.used_bytes + statistics.kept_bytes) / 1024);
}

/* A tenth as many come first, to fill the pool and the driver's queues. */
static void watch_memory(struct bench *b, long launches) {
    long before[2] = {0}, after[2];
    double start = 0;
    for (long i = -launches / 10; i < launches; i++) {
        if (i == 0) weigh(b, before), start = now();
        if (i % 5 == 0)
            into_a_new_buffer(b, &workloads[i & 3]);
        else
            must(workloads[i & 3].launch(b, b->stream));
    }
    weigh(b, after);
    printf("\n%ld launches, one in five into a new buffer: %.2f us each\n", launches,
           (now() - start) / (double)launches);
    printf("growth in KiB: %ld of the process's peak, %ld on the device\n", after[0] - before[0],
           after[1] - before[1]);
}

int main(int argc, char **argv) {
    static struct bench b;
    static tilec_module *module;
    tilec_device_info info = {.size = sizeof info};
    must(tilec_device_open(argc > 1 ? argv[1] : NULL, &b.device));
    must(tilec_device_describe(b.device, &info));
    bool on_cuda = strncmp(info.name, "cuda:", strlen("cuda:")) == 0;
    if (on_cuda) open_cuda((int)strtol(info.name + strlen("cuda:"), NULL, 10));
    tilec_stream_options options = {sizeof options, .borrowed = on_cuda ? &cuda.stream : NULL};
    must(tilec_stream_create(b.device, &options, &b.stream));
    must(tilec_module_create(scale_source, NULL, &module));
    must(tilec_module_kernel(module, NULL, &b.scale));
    b.row = ones(&b, 2, (int64_t[]){1, WIDTH}), b.result = ones(&b, 2, (int64_t[]){1, WIDTH});
    b.weight = ones(&b, 1, (int64_t[]){WIDTH});
    b.square = ones(&b, 2, (int64_t[]){WIDTH, WIDTH});
    b.product = ones(&b, 2, (int64_t[]){WIDTH, WIDTH});
    b.query = ones(&b, 4, (int64_t[]){1, 8, 1, WIDTH});
    b.attended = ones(&b, 4, (int64_t[]){1, 8, 1, WIDTH});
    b.keys = ones(&b, 4, (int64_t[]){1, 2, KEYS, WIDTH});

    printf("%s (%s)\n", info.name, info.description);
    if (on_cuda)
        printf("\n%-20s%8s%10s%10s%10s%20s\n", "a launch, us", "kernels", "bare", "tilec", "extra",
               "with no context");
    bool right = true;
    for (size_t i = 0; i < (on_cuda ? sizeof workloads / sizeof *workloads : 4); i++) {
        if (!gives_the_right_result(&b, &workloads[i]))
            right = false, fprintf(stderr, "launch: %s gives a wrong result\n", workloads[i].name);
        if (on_cuda) compare_launches(&b, &workloads[i]);
    }
    watch_memory(&b, argc > 2 ? strtol(argv[2], NULL, 10) : 1000000);
    compare_graphs(&b);
    return right ? EXIT_SUCCESS : EXIT_FAILURE;
}
