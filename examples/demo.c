/* Runs matmul, attention, rms_norm and a search on the best device, checks samples of each result
 * against a plain computation in double precision, and prints the speeds. Usage: demo [DEVICE] */
#include <math.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <tilec_ops.h>

/* What suits a kind of device. */
struct scale {
    tilec_type type;
    double tolerance;
    int64_t side;                     /* of the matrices */
    int64_t heads, length, head_size; /* of attention */
    int64_t rows, width;              /* of rms_norm */
    int64_t queries, vectors;         /* of the search */
};

enum { DIMENSION = 128, NEIGHBOURS = 10 };

static const struct scale on_gpu = {TILEC_BF16, 1e-2,  4096, 32,   4096,
                                    128,        16384, 4096, 1024, 1000000};
static const struct scale on_cpu = {TILEC_F32, 1e-4, 2048, 8, 2048, 64, 4096, 4096, 256, 100000};
static const struct scale on_interpreter = {TILEC_F32, 1e-4, 96, 2, 80, 32, 16, 512, 4, 300};

struct demo {
    tilec_device *device;
    tilec_stream *stream;
    const struct scale *scale;
    uint64_t random;
};

/* A dense tensor, and the same elements in host memory. */
struct operand {
    tilec_tensor tensor;
    int64_t count;
    char *host;
};

struct workload {
    char title[64];
    struct operand in[3], out, ids;
    tilec_status (*launch)(tilec_stream *stream, const struct workload *w);
    double (*expected)(const struct workload *w, int64_t at); /* one element of the output */
    double work;
    const char *unit;
};

static void must(tilec_status status) {
    if (status == TILEC_OK) return;
    fprintf(stderr, "demo: %s\n", tilec_error());
    exit(EXIT_FAILURE);
}

/* ---- Data ---- */

/* In [0, 1). */
static double next_random(struct demo *demo) {
    demo->random = demo->random * 6364136223846793005u + 1442695040888963407u;
    return (double)(demo->random >> 11) * 0x1p-53;
}

static size_t bytes_of(const struct operand *operand, int64_t elements) {
    return (size_t)elements * tilec_type_size(operand->tensor.type);
}

/* Outputs start as noise too, so an element that is never written fails the check. */
static struct operand noise(struct demo *demo, tilec_type type, int32_t rank,
                            const int64_t *extents) {
    enum { CHUNK = 1024 };
    struct operand operand;
    must(tilec_tensor_create(demo->device, type, rank, extents, &operand.tensor));
    operand.count = extents[0] * operand.tensor.strides[0];
    size_t bytes = bytes_of(&operand, operand.count);
    operand.host = malloc(bytes);
    if (!operand.host) {
        fprintf(stderr, "demo: out of memory\n");
        exit(EXIT_FAILURE);
    }
    for (int64_t at = 0; at < operand.count; at += CHUNK) {
        float values[CHUNK];
        size_t count = (size_t)(operand.count - at < CHUNK ? operand.count - at : CHUNK);
        for (size_t i = 0; i < count; i++) values[i] = (float)(4 * next_random(demo) - 2);
        must(tilec_convert(type, operand.host + bytes_of(&operand, at), TILEC_F32, values, count));
    }
    must(tilec_buffer_write(demo->stream, operand.tensor.buffer, 0, operand.host, bytes));
    return operand;
}

static struct operand random_operand(struct demo *demo, int32_t rank, const int64_t *extents) {
    return noise(demo, demo->scale->type, rank, extents);
}

static void download(const struct demo *demo, const struct operand *operand) {
    must(tilec_buffer_read(demo->stream, operand->tensor.buffer, 0, operand->host,
                           bytes_of(operand, operand->count)));
}

static void release_operand(struct operand *operand) {
    tilec_buffer_release(operand->tensor.buffer);
    free(operand->host);
}

static double element(const struct operand *operand, int64_t at) {
    double value;
    const char *from = operand->host + bytes_of(operand, at);
    must(tilec_convert(TILEC_F64, &value, operand->tensor.type, from, 1));
    return value;
}

/* ---- The workloads ---- */

static tilec_status launch_matmul(tilec_stream *stream, const struct workload *w) {
    return tilec_matmul(stream, &w->in[0].tensor, &w->in[1].tensor, &w->out.tensor, NULL, 0);
}

static double expected_matmul(const struct workload *w, int64_t at) {
    int64_t side = w->out.tensor.extents[1], row = at / side, column = at % side;
    double sum = 0;
    for (int64_t k = 0; k < side; k++)
        sum += element(&w->in[0], row * side + k) * element(&w->in[1], k * side + column);
    return sum;
}

static struct workload matmul(struct demo *demo) {
    const int64_t side = demo->scale->side, shape[] = {side, side};
    struct workload w = {.launch = launch_matmul, .expected = expected_matmul, .unit = "FLOP/s"};
    snprintf(w.title, sizeof w.title, "matmul %d^3", (int)side);
    for (int i = 0; i < 2; i++) w.in[i] = random_operand(demo, 2, shape);
    w.out = random_operand(demo, 2, shape);
    w.work = 2.0 * (double)w.out.count * (double)side;
    return w;
}

static tilec_status launch_attention(tilec_stream *stream, const struct workload *w) {
    tilec_arg causal = tilec_integer_arg("causal", 1);
    return tilec_attention(stream, &w->in[0].tensor, &w->in[1].tensor, &w->in[2].tensor,
                           &w->out.tensor, &causal, 1);
}

/* Rows are counted through all heads. The scores are small enough for exp as they are. */
static double expected_attention(const struct workload *w, int64_t at) {
    int64_t length = w->out.tensor.extents[2], size = w->out.tensor.extents[3], query = at / size;
    double weights = 0, sum = 0;
    for (int64_t key = query - query % length; key <= query; key++) {
        double score = 0;
        for (int64_t d = 0; d < size; d++)
            score += element(&w->in[0], query * size + d) * element(&w->in[1], key * size + d);
        double weight = exp(score / sqrt((double)size));
        weights += weight;
        sum += weight * element(&w->in[2], key * size + at % size);
    }
    return sum / weights;
}

static struct workload attention(struct demo *demo) {
    const struct scale *s = demo->scale;
    const int64_t shape[] = {1, s->heads, s->length, s->head_size};
    struct workload w = {
        .launch = launch_attention, .expected = expected_attention, .unit = "FLOP/s"};
    snprintf(w.title, sizeof w.title, "causal attention [1, %d, %d, %d]", (int)s->heads,
             (int)s->length, (int)s->head_size);
    for (int i = 0; i < 3; i++) w.in[i] = random_operand(demo, 4, shape);
    w.out = random_operand(demo, 4, shape);
    w.work = 2.0 * (double)w.out.count * (double)s->length; /* two products, half of each masked */
    return w;
}

static tilec_status launch_rms_norm(tilec_stream *stream, const struct workload *w) {
    return tilec_rms_norm(stream, &w->in[0].tensor, &w->in[1].tensor, &w->out.tensor, NULL, 0);
}

static double expected_rms_norm(const struct workload *w, int64_t at) {
    int64_t width = w->out.tensor.extents[1], column = at % width;
    double squares = 0;
    for (int64_t j = 0; j < width; j++) squares += pow(element(&w->in[0], at - column + j), 2);
    return element(&w->in[0], at) / sqrt(squares / (double)width + 1e-6) *
           element(&w->in[1], column);
}

static struct workload rms_norm(struct demo *demo) {
    const int64_t shape[] = {demo->scale->rows, demo->scale->width};
    struct workload w = {.launch = launch_rms_norm, .expected = expected_rms_norm, .unit = "B/s"};
    snprintf(w.title, sizeof w.title, "rms_norm %d x %d", (int)shape[0], (int)shape[1]);
    w.in[0] = random_operand(demo, 2, shape);
    w.in[1] = random_operand(demo, 1, &shape[1]);
    w.out = random_operand(demo, 2, shape);
    w.work = 2.0 * (double)bytes_of(&w.out, w.out.count);
    return w;
}

static tilec_status launch_search(tilec_stream *stream, const struct workload *w) {
    return tilec_knn(stream, &w->in[0].tensor, &w->in[1].tensor, &w->ids.tensor, &w->out.tensor,
                     NULL, 0);
}

static struct workload search(struct demo *demo) {
    const int64_t queries = demo->scale->queries, vectors = demo->scale->vectors;
    struct workload w = {.launch = launch_search, .unit = "FLOP/s"};
    snprintf(w.title, sizeof w.title, "knn %d queries in %d x %d", (int)queries, (int)vectors,
             DIMENSION);
    w.in[0] = random_operand(demo, 2, (int64_t[]){queries, DIMENSION});
    w.in[1] = random_operand(demo, 2, (int64_t[]){vectors, DIMENSION});
    w.ids = noise(demo, TILEC_I64, 2, (int64_t[]){queries, NEIGHBOURS});
    w.out = noise(demo, TILEC_F32, 2, (int64_t[]){queries, NEIGHBOURS});
    w.work = 2.0 * (double)queries * (double)w.in[1].count;
    return w;
}

/* ---- Checking and timing ---- */

static void read_vector(const struct operand *operand, int64_t row, double *vector) {
    const char *from = operand->host + bytes_of(operand, row * DIMENSION);
    must(tilec_convert(TILEC_F64, vector, operand->tensor.type, from, DIMENSION));
}

static double distance_to(const double *query, const struct operand *base, int64_t row) {
    double vector[DIMENSION], squares = 0;
    read_vector(base, row, vector);
    for (int d = 0; d < DIMENSION; d++) squares += (query[d] - vector[d]) * (query[d] - vector[d]);
    return sqrt(squares);
}

/* The relative L2 error of the last query's scores; infinite if an id is not a brute force's. */
static double search_error(const struct demo *demo, const struct workload *w) {
    const int64_t last = demo->scale->queries - 1;
    struct neighbour {
        double distance;
        int64_t id;
    } best[NEIGHBOURS + 1] = {0};
    double query[DIMENSION], difference = 0, size = 0;
    read_vector(&w->in[0], last, query);
    for (int64_t row = 0; row < demo->scale->vectors; row++) {
        struct neighbour next = {distance_to(query, &w->in[1], row), row};
        int64_t at = row < NEIGHBOURS ? row : NEIGHBOURS;
        for (; at > 0 && next.distance < best[at - 1].distance; at--) best[at] = best[at - 1];
        best[at] = next;
    }
    download(demo, &w->ids);
    download(demo, &w->out);
    for (int i = 0; i < NEIGHBOURS; i++) {
        if (element(&w->ids, last * NEIGHBOURS + i) != (double)best[i].id) return INFINITY;
        difference += pow(element(&w->out, last * NEIGHBOURS + i) - best[i].distance, 2);
        size += pow(best[i].distance, 2);
    }
    return sqrt(difference / size);
}

/* The relative L2 error over random elements of the output and its last one. */
static double sampled_error(struct demo *demo, const struct workload *w) {
    enum { SAMPLES = 64 };
    const struct operand *out = &w->out;
    download(demo, out);
    double difference = 0, size = 0;
    for (int i = 0; i < SAMPLES; i++) {
        int64_t at = i ? (int64_t)(next_random(demo) * (double)out->count) : out->count - 1;
        double expected = w->expected(w, at);
        difference += pow(element(out, at) - expected, 2);
        size += pow(expected, 2);
    }
    return sqrt(difference / size);
}

static double seconds_per_launch(const struct demo *demo, const struct workload *w, int launches) {
    tilec_event *start, *end;
    double seconds;
    must(tilec_event_create(demo->device, &start));
    must(tilec_event_create(demo->device, &end));
    must(tilec_event_record(demo->stream, start));
    for (int i = 0; i < launches; i++) must(w->launch(demo->stream, w));
    must(tilec_event_record(demo->stream, end));
    must(tilec_stream_wait(demo->stream));
    must(tilec_event_seconds(start, end, &seconds));
    tilec_event_release(start);
    tilec_event_release(end);
    return seconds / launches;
}

/* The best of a few bursts of about 10 ms, which hide the time that a launch takes to start. */
static double best_seconds(const struct demo *demo, const struct workload *w) {
    seconds_per_launch(demo, w, 1); /* compiles */
    double best = seconds_per_launch(demo, w, 1);
    for (int burst = 0; burst < 3; burst++)
        best = fmin(best, seconds_per_launch(demo, w, (int)fmin(100, ceil(0.01 / best))));
    return best;
}

static bool run(struct demo *demo, struct workload w) {
    double seconds = best_seconds(demo, &w);
    double error = w.expected ? sampled_error(demo, &w) : search_error(demo, &w);
    bool right = error <= demo->scale->tolerance;
    double rate = w.work / seconds / 1e6;
    const char *prefix = "MGT";
    for (; rate >= 1000 && prefix[1]; prefix++) rate /= 1000;
    printf("%-36s %9.3f ms %7.4g %c%-6s %9.1e  %s\n", w.title, seconds * 1e3, rate, *prefix, w.unit,
           error, right ? "ok" : "WRONG");
    fflush(stdout);

    for (size_t i = 0; i < sizeof w.in / sizeof *w.in; i++) release_operand(&w.in[i]);
    release_operand(&w.out);
    release_operand(&w.ids);
    return right;
}

static const struct scale *scale_for(const char *device) {
    if (strncmp(device, "cpu", 3) == 0) return &on_cpu;
    if (strncmp(device, "ref", 3) == 0 || strncmp(device, "sim", 3) == 0) return &on_interpreter;
    return &on_gpu;
}

int main(int argc, char **argv) {
    struct demo demo = {.random = 1};
    tilec_device_info info = {.size = sizeof info};
    must(tilec_device_open(argc > 1 ? argv[1] : NULL, &demo.device));
    must(tilec_device_describe(demo.device, &info));
    must(tilec_stream_create(demo.device, NULL, &demo.stream));
    demo.scale = scale_for(info.name);

    printf("tilec %s on %s (%s, %s), in %s\n\n", tilec_version(), info.name, info.description,
           info.target, tilec_type_name(demo.scale->type));
    printf("%-36s %12s %7s %-7s %9s  %s\n", "operation", "time", "speed", "", "error", "check");
    bool right = run(&demo, matmul(&demo));
    right &= run(&demo, attention(&demo));
    right &= run(&demo, rms_norm(&demo));
    right &= run(&demo, search(&demo));

    tilec_stream_release(demo.stream);
    tilec_device_release(demo.device);
    return right ? EXIT_SUCCESS : EXIT_FAILURE;
}
