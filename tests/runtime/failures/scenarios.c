#include "scenarios.h"

#include "injection.h"

#include <string.h>

#define TRY(call)                                                                                  \
    do {                                                                                           \
        tilec_status tried = (call);                                                               \
        if (tried != TILEC_OK) return tried;                                                       \
    } while (0)
#define MAKE(handle, call) TRY((handle) ? TILEC_OK : (call))
#define ARGS(...) (tilec_arg[]){__VA_ARGS__}, sizeof((tilec_arg[]){__VA_ARGS__}) / sizeof(tilec_arg)

enum { SIDE = 16, COUNT = SIDE * SIDE };

static const char source[] = "kernel scale(x: inout f32[M, N], by: f32 = 2.0) {\n"
                             "    const B = tune(16, 8);\n"
                             "    grid i in 0..M, j in 0..N by B;\n"
                             "    x[i, j +: B] = x[i, j +: B] * by;\n"
                             "}\n"
                             "kernel speak(value: i32) { print(\"value\", value); }\n";
static const char table[] = "tilec tuning 1\nscale * -> B=8 inferred # the user's own\n";

static bool is_on(const struct world *w, const char *driver) {
    return strstr(w->name, driver) == w->name;
}

/* CUDA's mock runs nothing. */
static bool computes(const struct world *w) { return !is_on(w, "cuda"); }

static void save(const char *path, const char *text) {
    FILE *file = fopen(path, "w");
    CHECK(file && fputs(text, file) >= 0 && fclose(file) == 0);
}

/* The first run, in which nothing fails, shows what all others must make. */
static void check_same_as_ever(const void *bytes, size_t size) {
    static uint64_t first;
    uint64_t hash = 1;
    for (size_t i = 0; i < size; i++) hash = hash * 1099511628211U + ((const uint8_t *)bytes)[i];
    if (!first) first = hash;
    CHECK(hash == first);
}

/* ---- The world ---- */

static void count_line(void *user, const char *line) {
    ((struct world *)user)->lines += strcmp(line, "value: 7") == 0;
}

static tilec_status make_square(struct world *w, tilec_tensor *tensor) {
    MAKE(tensor->buffer,
         tilec_tensor_create(w->device, TILEC_F32, 2, (int64_t[]){SIDE, SIDE}, tensor));
    return TILEC_OK;
}

tilec_status world_open(struct world *w) {
    tilec_stream_options options = {sizeof options, .print = count_line, .print_user = w};
    MAKE(w->device, tilec_device_open(w->name, &w->device));
    MAKE(w->stream, tilec_stream_create(w->device, &options, &w->stream));
    MAKE(w->module, tilec_module_create(source, NULL, &w->module));
    TRY(tilec_module_kernel(w->module, "scale", &w->scale));
    TRY(make_square(w, &w->x));
    return make_square(w, &w->y);
}

/* Code and memory go first, while work may still be queued. */
void world_close(struct world *w) {
    tilec_graph_release(w->graph);
    tilec_module_release(w->module);
    tilec_module_release(w->loaded);
    tilec_buffer_release(w->x.buffer);
    tilec_buffer_release(w->y.buffer);
    tilec_buffer_release(w->ids.buffer);
    tilec_buffer_release(w->base.buffer);
    tilec_device_trim(w->device);
    tilec_event_release(w->start);
    tilec_event_release(w->end);
    tilec_profile_release(w->profile);
    tilec_bundle_release(w->bundle);
    tilec_stream_release(w->side);
    tilec_stream_release(w->stream);
    tilec_device_release(w->device);
    tilec_device_release(w->host);
}

static tilec_status fill(struct world *w, const tilec_tensor *tensor, float value) {
    float values[COUNT];
    for (int i = 0; i < COUNT; i++) values[i] = value;
    return tilec_buffer_write(w->stream, tensor->buffer, 0, values, sizeof values);
}

static tilec_status expect(struct world *w, const tilec_tensor *tensor, float value) {
    float values[COUNT];
    TRY(tilec_buffer_read(w->stream, tensor->buffer, 0, values, sizeof values));
    for (int i = 0; computes(w) && i < COUNT; i++) CHECK(values[i] == value);
    return TILEC_OK;
}

static tilec_status double_x(struct world *w, tilec_stream *stream, tilec_kernel *scale) {
    return tilec_launch(stream, scale, ARGS(tilec_tensor_arg("x", &w->x)), NULL);
}

static tilec_status check_doubling(struct world *w, tilec_kernel *scale) {
    TRY(fill(w, &w->x, 3));
    TRY(double_x(w, w->stream, scale));
    return expect(w, &w->x, 6);
}

/* In two shares, which go through the stream's scratch. */
static tilec_status square_x(struct world *w, tilec_stream *stream) {
    return tilec_matmul(stream, &w->x, &w->x, &w->y, ARGS(tilec_integer_arg("SPLITS", 2)));
}

/* ---- Devices and launches ---- */

static tilec_status open_a_device(struct world *w) {
    tilec_device_info info = {.size = sizeof info};
    TRY(world_open(w));
    TRY(tilec_device_describe(w->device, &info));
    CHECK(is_on(w, info.name) || strstr(info.name, w->name));
    if (!is_on(w, "vulkan") && !is_on(w, "metal"))
        MAKE(w->base.buffer, tilec_buffer_of_addresses(w->device, &w->base.buffer));
    TRY(tilec_buffer_expose(w->y.buffer, &(tilec_memory){0}));
    TRY(fill(w, &w->x, 1));
    return expect(w, &w->x, 1);
}

/* The third launch comes from the stream's memo, and the last is not waited for. */
static tilec_status launch(struct world *w) {
    TRY(fill(w, &w->x, 1));
    for (int i = 0; i < 3; i++) TRY(double_x(w, w->stream, w->scale));
    TRY(expect(w, &w->x, 8));
    return double_x(w, w->stream, w->scale);
}

static tilec_status print(struct world *w) {
    tilec_kernel *speak;
    TRY(tilec_module_kernel(w->module, "speak", &speak));
    w->lines = 0;
    TRY(tilec_launch(w->stream, speak, ARGS(tilec_integer_arg(NULL, 7)), NULL));
    TRY(tilec_stream_wait(w->stream));
    CHECK(w->lines == computes(w));
    return TILEC_OK;
}

/* The kernel is made and stored, and then must be found whole or made again. */
static tilec_status fill_the_cache(struct world *w) {
    static int runs;
    char folder[32];
    snprintf(folder, sizeof folder, "cache/%d", runs++);
    setenv("TILEC_CACHE", folder, true);
    TRY(check_doubling(w, w->scale));

    tilec_kernel *again;
    MAKE(w->loaded, tilec_module_create(source, NULL, &w->loaded));
    TRY(tilec_module_kernel(w->loaded, "scale", &again));
    return check_doubling(w, again);
}

static tilec_status emit(struct world *w) {
    save("half.tile", "fn half(x) { return x * 0.5; }\n");
    save("product.tile",
         "import \"half.tile\";\n"
         "kernel product(a: in f16[M, K], b: in f16[K, N], c: out f32[M, N]) {\n"
         "    grid i in 0..M by 64, j in 0..N by 16;\n"
         "    var sums = zeros(f32, 64, 16);\n"
         "    for k in 0..K by 16 { sums += dot(a[i +: 64, k +: 16], b[k +: 16, j +: 16]); }\n"
         "    c[i +: 64, j +: 16] = half(sums);\n"
         "}\n");
    tilec_kernel *kernel;
    char *code;
    size_t bytes;
    MAKE(w->loaded, tilec_module_load("product.tile", NULL, &w->loaded));
    TRY(tilec_module_kernel(w->loaded, NULL, &kernel));
    TRY(tilec_emit(kernel, w->name, NULL, 0, NULL, &code, &bytes));
    check_same_as_ever(code, bytes);
    tilec_free(code);
    return TILEC_OK;
}

/* ---- The library ---- */

static tilec_status multiply(struct world *w) {
    tilec_kernel *matmul;
    tilec_tensor c;
    uint64_t scratch;
    tilec_arg args[] = {tilec_tensor_arg("a", &w->x), tilec_tensor_arg("b", &w->x),
                        tilec_integer_arg("SPLITS", 2)};
    TRY(tilec_module_kernel(NULL, "matmul", &matmul));
    TRY(tilec_kernel_output(matmul, args, 3, "c", &c));
    TRY(tilec_kernel_scratch(w->stream, matmul, args, 3, &scratch));
    CHECK(c.extents[1] == SIDE && scratch > 0);
    TRY(fill(w, &w->x, 3));
    TRY(square_x(w, w->stream));
    return expect(w, &w->y, 9 * SIDE);
}

/* Row i of the base is all i, and comes from the host in two chunks. */
static tilec_status search(struct world *w) {
    static float rows[SIDE][SIDE];
    for (int i = 0; i < COUNT; i++) rows[i / SIDE][i % SIDE] = (float)(int)(i / SIDE);
    tilec_memory memory = {.address = (uintptr_t)rows};
    tilec_buffer_options borrow = {sizeof borrow, &memory};
    w->base = (tilec_tensor){w->base.buffer, 0, TILEC_F32, 2, {SIDE, SIDE}, {SIDE, 1}};
    MAKE(w->host, tilec_device_open("cpu", &w->host));
    MAKE(w->base.buffer, tilec_buffer_create(w->host, sizeof rows, &borrow, &w->base.buffer));
    MAKE(w->ids.buffer, tilec_tensor_create(w->device, TILEC_I64, 1, (int64_t[]){1}, &w->ids));

    int64_t id;
    tilec_tensor query = {w->x.buffer, 0, TILEC_F32, 1, {SIDE}, {1}};
    tilec_tensor score = {w->y.buffer, 0, TILEC_F32, 1, {1}, {1}};
    tilec_streamed_options options = {sizeof options, .chunk_bytes = sizeof rows / 2};
    TRY(fill(w, &w->x, 11));
    TRY(tilec_knn_streamed(w->stream, &query, &w->base, &w->ids, &score, NULL, 0, &options));
    TRY(tilec_buffer_read(w->stream, w->ids.buffer, 0, &id, sizeof id));
    CHECK(!computes(w) || id == 11);
    return TILEC_OK;
}

/* ---- Graphs, events and profiles ---- */

static tilec_status replay(struct world *w) {
    MAKE(w->graph, tilec_graph_create(w->stream, &w->graph));
    while (tilec_graph_count(w->graph) < 2)
        TRY(double_x(w, tilec_graph_recorder(w->graph), w->scale));
    for (int by = 2; by < 4; by++) {
        TRY(tilec_graph_update(w->graph, 1, ARGS(tilec_real_arg("by", by))));
        TRY(fill(w, &w->x, 1));
        TRY(tilec_graph_replay(w->stream, w->graph));
        TRY(expect(w, &w->x, (float)(2 * by)));
    }
    tilec_graph_rewind(w->graph);
    TRY(double_x(w, tilec_graph_recorder(w->graph), w->scale));
    TRY(tilec_graph_replay(w->stream, w->graph));
    TRY(expect(w, &w->x, 12));
    return tilec_graph_replay(w->stream, w->graph);
}

static void call_cuda(const char *name, void *first, void *second) {
    int (*function)(void *, void *);
    void *symbol = injection_symbol("libcuda.so.1", name);
    memcpy(&function, &symbol, sizeof symbol);
    injection_pause();
    CHECK(function && function(first, second) == 0);
    injection_resume();
}

/* The caller captures a CUDA graph, to which the scratch memory is lent. */
static tilec_status be_captured(struct world *w) {
    void *context, *own, *graph;
    call_cuda("cuDevicePrimaryCtxRetain", &context, 0);
    call_cuda("cuCtxPushCurrent_v2", context, NULL);
    call_cuda("cuStreamCreate", &own, 0);
    call_cuda("cuStreamBeginCapture_v2", own, 0);

    tilec_stream *stream;
    tilec_stream_options options = {sizeof options, .borrowed = &own};
    tilec_status status = tilec_stream_create(w->device, &options, &stream);
    if (status == TILEC_OK) status = square_x(w, stream);

    call_cuda("cuStreamEndCapture", own, &graph);
    tilec_stream_release(stream);
    call_cuda("cuGraphDestroy", graph, NULL);
    call_cuda("cuStreamDestroy_v2", own, NULL);
    call_cuda("cuCtxPopCurrent_v2", &context, NULL);
    call_cuda("cuDevicePrimaryCtxRelease_v2", 0, NULL);
    return status;
}

static tilec_status use_events(struct world *w) {
    double seconds;
    int32_t reached;
    MAKE(w->side, tilec_stream_create(w->device, NULL, &w->side));
    MAKE(w->start, tilec_event_create(w->device, &w->start));
    MAKE(w->end, tilec_event_create(w->device, &w->end));
    TRY(fill(w, &w->x, 1));
    TRY(tilec_event_record(w->side, w->start));
    TRY(double_x(w, w->side, w->scale));
    TRY(tilec_event_record(w->side, w->end));
    TRY(tilec_stream_follow(w->stream, w->end));
    TRY(tilec_event_wait(w->end));
    TRY(tilec_event_query(w->end, &reached));
    TRY(tilec_event_seconds(w->start, w->end, &seconds));
    TRY(tilec_stream_wait(w->side));
    CHECK(reached && seconds >= 0);
    return expect(w, &w->x, 2);
}

static tilec_status profile(struct world *w) {
    if (!w->profile) {
        TRY(tilec_profile_start(w->device));
        tilec_status status = launch(w), stopped = tilec_profile_stop(w->device, &w->profile);
        if (status != TILEC_OK) tilec_profile_release(w->profile), w->profile = NULL;
        TRY(status ? status : stopped);
    }
    tilec_kernel_time time = {.size = sizeof time};
    TRY(tilec_profile_kernel(w->profile, 0, &time));
    CHECK(time.launches == 4);
    for (int format = TILEC_PROFILE_TABLE; format <= TILEC_PROFILE_TRACE; format++) {
        char *text;
        TRY(tilec_profile_text(w->profile, format, &text));
        CHECK(strstr(text, "scale"));
        tilec_free(text);
    }
    return tilec_profile_start(w->device); /* which is still running when the device closes */
}

/* ---- Bundles and tuning ---- */

/* Only the bundle's general variant takes a transposed tensor. */
static tilec_status run_bundled(struct world *w) {
    tilec_kernel *scale;
    tilec_statistics statistics = {.size = sizeof statistics};
    TRY(tilec_module_kernel(w->loaded, "scale", &scale));
    w->x.strides[0] = 1, w->x.strides[1] = SIDE;
    setenv("TILEC_CC", "none", true);
    tilec_status status = check_doubling(w, scale);
    unsetenv("TILEC_CC");
    TRY(status);
    TRY(tilec_device_statistics(w->device, &statistics));
    CHECK(!statistics.interpreted);
    return TILEC_OK;
}

static tilec_status build_a_bundle(struct world *w) {
    tilec_device_info info = {.size = sizeof info};
    tilec_bundle_options options = {sizeof options, table};
    tilec_kernel *relu;
    TRY(tilec_device_describe(w->device, &info));
    const char *target = is_on(w, "ref") ? "sm_80" : info.target;
    TRY(tilec_module_kernel(NULL, "relu", &relu));
    MAKE(w->bundle, tilec_bundle_create(&options, &w->bundle));
    TRY(tilec_bundle_add(w->bundle, w->scale, target, NULL, 0, NULL, NULL));
    if (is_on(w, "ref")) TRY(tilec_bundle_add(w->bundle, relu, target, NULL, 0, NULL, NULL));

    void *bytes;
    size_t size;
    TRY(tilec_bundle_bytes(w->bundle, &bytes, &size));
    check_same_as_ever(bytes, size);
    tilec_status status =
        w->loaded ? TILEC_OK : tilec_module_from_bundle(bytes, size, NULL, &w->loaded);
    tilec_free(bytes);
    TRY(status);
    return run_bundled(w);
}

static void check_the_users_row(void) {
    char text[1024] = "";
    FILE *file = fopen("tuning.txt", "r");
    CHECK(file && fread(text, 1, sizeof text - 1, file) && fclose(file) == 0);
    CHECK(strstr(text, strchr(table, '\n')));
}

static tilec_status tune(struct world *w) {
    save("tuning.txt", table);
    TRY(tilec_module_add_tuning(w->module, table));
    TRY(tilec_module_load_tuning(w->module, "tuning.txt"));
    TRY(fill(w, &w->x, 5));

    tilec_compile_options compile = {sizeof compile, .threads = 32, .stages = 1};
    tilec_tune_options options = {sizeof options, &compile, .path = "tuning.txt"};
    tilec_tune_result result = {.size = sizeof result};
    tilec_status status =
        tilec_tune(w->stream, w->scale, ARGS(tilec_tensor_arg("x", &w->x)), &options, &result);
    tilec_free(result.table);
    check_the_users_row();
    TRY(status);
    TRY(expect(w, &w->x, 5));
    return tilec_module_load_tuning(w->module, "tuning.txt");
}

const struct scenario scenarios[] = {
    {"open", open_a_device, false},
    {"emit", emit, false},
    {"launch", launch, true},
    {"print", print, true},
    {"cache", fill_the_cache, true},
    {"matmul", multiply, true},
    {"search", search, true},
    {"graph", replay, true},
    {"capture", be_captured, true},
    {"events", use_events, true},
    {"profile", profile, true},
    {"bundle", build_a_bundle, true},
    {"tune", tune, true},
    {0},
};
