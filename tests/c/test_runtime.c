/* What the runtime asks of a driver, and when: variants, facts, grids, lifetimes, threads, forks.
 */
#include "fixture.h"
#include "tilec_ops.h"

#include "runtime/runtime.h"

#include <sched.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

/* ---- A driver that watches another ---- */

static struct {
    struct driver driver;
    const struct driver *real;
    atomic_int loads, unloads, launches, closes, allocations;
    atomic_bool hold_a_launch, holding;
    bool copies_calls, is_full;
    struct call call;
} spy;

static tilec_status spy_load(struct device *device, struct program *program, void **code) {
    spy.loads++;
    return spy.real->load(device, program, code);
}

static void spy_unload(struct device *device, void *code) {
    spy.unloads++;
    spy.real->unload(device, code);
}

static void spy_close(struct device *device) {
    spy.closes++;
    spy.real->close(device);
}

static tilec_status spy_allocate(struct device *device, uint64_t bytes, struct memory *memory) {
    spy.allocations++;
    if (spy.is_full) return out_of_memory();
    return spy.real->allocate(device, bytes, memory);
}

static tilec_status spy_launch(struct device *device, void *stream, const struct program *program,
                               void *code, const struct call *call) {
    spy.launches++;
    if (spy.copies_calls) spy.call = *call;
    if (atomic_exchange(&spy.hold_a_launch, false))
        for (spy.holding = true; spy.holding;) sched_yield();
    return spy.real->launch(device, stream, program, code, call);
}

static struct fixture watch(const char *device) {
    struct fixture fixture = fixture_open(device);
    memset(&spy, 0, sizeof spy);
    spy.real = fixture.device->driver;
    spy.driver = *spy.real;
    spy.driver.load = spy_load;
    spy.driver.unload = spy_unload;
    spy.driver.allocate = spy_allocate;
    spy.driver.launch = spy_launch;
    spy.driver.close = spy_close;
    fixture.device->driver = &spy.driver;
    return fixture;
}

static tilec_tensor view_of(tilec_tensor whole, int64_t start, int64_t rows, int64_t columns,
                            int64_t row_stride, int64_t column_stride) {
    return (tilec_tensor){whole.buffer,    4 * (uint64_t)start,        TILEC_F32, 2,
                          {rows, columns}, {row_stride, column_stride}};
}

/* ---- Variants ---- */

TEST(new_sizes_and_scalars_compile_nothing) {
    struct fixture f = watch("cpu");
    tilec_kernel *kernel = fixture_kernel(&f, scale_source);
    tilec_tensor xs = fixture_ramp(&f, 0, 1, SHAPE(400)), ys = fixture_ramp(&f, 0, 0, SHAPE(400));
    for (int n = 1; n <= 10; n++) {
        tilec_tensor x = view_of(xs, 0, n, 4L * n, 4L * n, 1), y = x;
        y.buffer = ys.buffer;
        OK(launch_scale(f.stream, kernel, &x, &y, n));
        assert_true(holds_ramp(f.stream, &y, 0, (float)n));
    }
    assert_int_equal(spy.loads, 1);
    fixture_close(&f);
}

TEST(all_that_code_depends_on_makes_a_variant) {
    struct fixture f = watch("ref");
    tilec_kernel *kernel =
        fixture_kernel(&f, "kernel k<T>(x: in f32[N], y: out f32[N] may_alias x,"
                           "            bias: in f32[N] = none, const K: i32 = 1) {"
                           "    const B = pow2(N); const C = tune(1, 2); const D = tune(1, 2);"
                           "    y[0 +: B] = x[0 +: B]; }");
    tilec_tensor x = fixture_ramp(&f, 0, 1, SHAPE(8)), y = fixture_ramp(&f, 0, 0, SHAPE(8));
    tilec_tensor large = fixture_ramp(&f, 0, 1, SHAPE(16)), shifted = large;
    shifted.offset = 4;
    shifted.extents[0] = 8;
    tilec_arg xs = tilec_tensor_arg(NULL, &x), ys = tilec_tensor_arg(NULL, &y);
    tilec_arg larges = tilec_tensor_arg(NULL, &large), f32 = tilec_type_arg("T", TILEC_F32);
    tilec_compile_options threads = {sizeof threads, .threads = 2};
    tilec_compile_options stages = {sizeof stages, .stages = 2};
    const struct {
        const tilec_arg *args;
        size_t count;
        const tilec_compile_options *options;
    } calls[] = {
        {ARGS(xs, ys, f32), NULL},
        {ARGS(xs, ys, f32), &threads},
        {ARGS(xs, ys, f32), &stages},
        {ARGS(xs, xs, f32), NULL},
        {ARGS(larges, larges, f32), NULL},
        {ARGS(tilec_tensor_arg(NULL, &shifted), ys, f32), NULL},
        {ARGS(xs, ys, xs, f32), NULL},
        {ARGS(xs, ys, tilec_type_arg("T", TILEC_F16)), NULL},
        {ARGS(xs, ys, f32, tilec_integer_arg("K", 2)), NULL},
        {ARGS(xs, ys, f32, tilec_integer_arg("C", 1)), NULL},
        {ARGS(xs, ys, f32, tilec_integer_arg("C", 2)), NULL},
        {ARGS(xs, ys, f32, tilec_integer_arg("D", 2)), NULL},
    };
    for (int turn = 0; turn < 2 * COUNT_OF(calls); turn++) {
        int i = turn % COUNT_OF(calls);
        OK(tilec_launch(f.stream, kernel, calls[i].args, calls[i].count, calls[i].options));
        assert_int_equal(spy.loads, min_int(turn + 1, COUNT_OF(calls)));
    }
    fixture_close(&f);
}

TEST(operations_need_few_variants) {
    struct fixture f = watch("ref");
    tilec_tensor rows = fixture_ramp(&f, 0, 0, SHAPE(1000));
    for (int n = 2; n <= 500; n += 7) {
        tilec_tensor x = view_of(rows, 0, 2, n, n, 1);
        OK(tilec_softmax(f.stream, &x, &x, NULL, 0));
    }
    assert_in_range(spy.loads, 7, 14); /* seven widths, with rows aligned or not */

    spy.loads = 0;
    tilec_tensor q = fixture_ramp(&f, 0, 0, SHAPE(1, 140, 4)),
                 o = fixture_ramp(&f, 0, 0, SHAPE(560));
    for (int length = 1; length <= 140; length += 13) {
        tilec_tensor part = q, result;
        part.extents[1] = length;
        result = part;
        result.buffer = o.buffer;
        OK(tilec_attention(f.stream, &part, &part, &part, &result, NULL, 0));
    }
    assert_in_range(spy.loads, 1, 3);
    fixture_close(&f);
}

TEST(facts_describe_the_view) {
    static const struct {
        int64_t start, extents[2], strides[2];
        int unit_axis;
        bool aligned, whole, small;
    } cases[] = {
        {0, {3, 8}, {8, 1}, 1, true, true, true},
        {1, {3, 8}, {8, 1}, 1, false, false, true},
        {4, {3, 7}, {8, 1}, 1, true, false, true},
        {0, {3, 8}, {9, 1}, 1, false, false, true},
        {0, {8, 3}, {1, 8}, 0, true, true, true},
        {0, {1, 8}, {5, 1}, 1, true, true, true},
        {0, {8, 1}, {1, 1}, 0, true, true, true},
        {0, {3, 1}, {4, 7}, 1, true, false, true},
        {0, {3, 8}, {16, 2}, -1, false, false, true},
        {0, {0, 8}, {8, 1}, -1, false, false, true},
        {0, {(1 << 28) - 1, 8}, {0, 1}, 1, true, true, true},
        {0, {1 << 28, 8}, {0, 1}, 1, true, true, false},
    };
    struct fixture f = watch("ref");
    spy.copies_calls = true;
    tilec_kernel *kernel = fixture_kernel(&f, "kernel k(x: in f32[M, N]) {}");
    tilec_tensor whole = fixture_ramp(&f, 0, 0, SHAPE(64));
    for (int i = 0; i < COUNT_OF(cases); i++) {
        tilec_tensor x = view_of(whole, cases[i].start, cases[i].extents[0], cases[i].extents[1],
                                 cases[i].strides[0], cases[i].strides[1]);
        OK(tilec_launch(f.stream, kernel, ARGS(tilec_tensor_arg("x", &x)), NULL));
        const struct argument *seen = &spy.call.arguments[0];
        assert_int_equal(seen->facts.unit_axis, cases[i].unit_axis);
        assert_int_equal(seen->facts.aligned, cases[i].aligned);
        assert_int_equal(seen->facts.whole, cases[i].whole);
        assert_int_equal(seen->facts.small, cases[i].small);
        if (cases[i].unit_axis >= 0) assert_int_equal(seen->view.strides[cases[i].unit_axis], 1);
    }
    fixture_close(&f);
}

/* ---- Grids and batches ---- */

TEST(a_large_grid_is_cut_into_boxes) {
    static const struct {
        int limit, boxes;
    } cases[] = {{1, 120}, {3, 48}, {5, 24}, {19, 12}, {40, 4}, {119, 2}, {120, 1}};
    struct fixture f = watch("ref");
    tilec_kernel *kernel = fixture_kernel(&f, "kernel k(x: inout f32[A, B, C, D]) {"
                                              "    grid a in 0..A, b in 0..B, c in 0..C, d in 0..D;"
                                              "    x[a, b, c, d] = x[a, b, c, d] + 1.0; }");
    for (int i = 0; i < COUNT_OF(cases); i++) {
        tilec_tensor x = fixture_ramp(&f, 0, 1, SHAPE(2, 3, 4, 5));
        f.device->opened->target.max_programs = cases[i].limit;
        tilec_stream_release(f.stream); /* which remembers the last limit's boxes */
        OK(tilec_stream_create(f.device, NULL, &f.stream));
        spy.launches = 0;
        OK(tilec_launch(f.stream, kernel, ARGS(tilec_tensor_arg("x", &x)), NULL));
        assert_true(holds_ramp(f.stream, &x, 1, 1));
        assert_int_equal(spy.launches, cases[i].boxes);
    }
    fixture_close(&f);
}

TEST(batch_axes_merge_where_strides_allow) {
    struct fixture f = watch("ref");
    spy.copies_calls = true;
    const int64_t *extents = spy.call.arguments[0].view.extents;
    tilec_tensor x = fixture_ramp(&f, 0, 0, SHAPE(3, 3, 3, 4, 5)), permuted = x;
    permuted.strides[0] = x.strides[2];
    permuted.strides[2] = x.strides[0];
    OK(tilec_swiglu(f.stream, &permuted, &permuted, &permuted, NULL, 0));
    assert_int_equal(extents[3], 3 * 3 * 3 * 4 * 5);

    tilec_tensor w = fixture_ramp(&f, 0, 0, SHAPE(5, 2));
    tilec_tensor c = fixture_ramp(&f, 0, 0, SHAPE(3, 3, 3, 4, 2));
    OK(tilec_matmul(f.stream, &x, &w, &c, NULL, 0));
    assert_int_equal(extents[2], 3 * 3 * 3 * 4);
    assert_int_equal(spy.launches, 2);

    spy.launches = 0;
    tilec_tensor apart = {x.buffer, 0, TILEC_F32, 4, {3, 2, 3, 5}, {180, 60, 5, 1}};
    OK(tilec_softmax(f.stream, &apart, &apart, NULL, 0));
    assert_int_equal(spy.launches, 2); /* the host takes the shortest axis */
    fixture_close(&f);
}

/* ---- Scratch memory ---- */

enum { LONG_ROW = 20000 };

/* Sums rows of one value, which takes scratch on a device with enough cores. */
static tilec_status sum_rows(tilec_stream *stream, tilec_tensor x, tilec_tensor y, int rows) {
    x.extents[0] = y.extents[0] = rows;
    x.strides[0] = 0;
    return tilec_sum(stream, &x, &y, NULL, 0);
}

TEST(scratch_grows_only_when_it_must) {
    struct fixture f = watch("ref");
    f.device->opened->target.cores = 1000;
    tilec_tensor x = fixture_ramp(&f, 1, 0, SHAPE(1, LONG_ROW));
    tilec_tensor y = fixture_ramp(&f, 0, 0, SHAPE(64));
    static const struct {
        int rows, allocations;
    } steps[] = {{32, 1}, {32, 0}, {1, 0}, {33, 1}, {64, 0}};
    for (int i = 0; i < COUNT_OF(steps); i++) {
        spy.allocations = 0;
        OK(sum_rows(f.stream, x, y, steps[i].rows));
        assert_int_equal(spy.allocations, steps[i].allocations);
    }
    assert_true(holds_ramp(f.stream, &y, LONG_ROW, 0));
    fixture_close(&f);
}

TEST(a_stream_outlives_a_lack_of_scratch) {
    struct fixture f = watch("ref");
    tilec_tensor x = fixture_ramp(&f, 1, 0, SHAPE(1, LONG_ROW));
    tilec_tensor y = fixture_ramp(&f, 0, 0, SHAPE(1));
    spy.is_full = true;
    FAILS(TILEC_OUT_OF_MEMORY, "sum: out of memory", sum_rows(f.stream, x, y, 1));
    spy.is_full = false;
    OK(sum_rows(f.stream, x, y, 1));
    assert_true(holds_ramp(f.stream, &y, LONG_ROW, 0));
    fixture_close(&f);
}

/* ---- Lifetimes ---- */

TEST(objects_may_be_released_in_any_order) {
    enum { DEVICE, STREAM, BUFFER, EVENT, MODULE, OBJECTS, ORDERS = 120 };
    for (int order = 0; order < ORDERS; order++) {
        struct fixture f = watch("ref");
        tilec_event *event;
        tilec_tensor x = fixture_ramp(&f, 0, 1, SHAPE(2, 2));
        OK(tilec_event_create(f.device, &event));
        OK(launch_scale(f.stream, fixture_kernel(&f, scale_source), &x, &x, 2));
        OK(tilec_swiglu(f.stream, &x, &x, &x, NULL, 0));

        int left[OBJECTS] = {DEVICE, STREAM, BUFFER, EVENT, MODULE}, users = OBJECTS - 1;
        for (int count = OBJECTS, code = order; count; code /= count--) {
            int object = left[code % count];
            left[code % count] = left[count - 1];
            if (object == DEVICE) tilec_device_release(f.device);
            if (object == STREAM) tilec_stream_release(f.stream);
            if (object == BUFFER) tilec_buffer_release(x.buffer);
            if (object == EVENT) tilec_event_release(event);
            if (object == MODULE) tilec_module_release(f.modules[0]);
            users -= object != MODULE;
            assert_int_equal(spy.closes, users == 0);
            if (object == MODULE) assert_true(spy.unloads >= 1);
        }
        assert_int_equal(spy.unloads, 2);
    }
}

/* ---- Threads and forks ---- */

struct worker {
    pthread_t thread;
    tilec_stream *stream;
    tilec_kernel *kernel;
    tilec_tensor x, y;
    bool right;
};

static void *scale_many_times(void *data) {
    struct worker *w = data;
    w->right = true;
    for (int factor = 1; factor <= 50 && w->right; factor++)
        w->right = launch_scale(w->stream, w->kernel, &w->x, &w->y, factor) == TILEC_OK &&
                   tilec_stream_wait(w->stream) == TILEC_OK &&
                   holds_ramp(w->stream, &w->y, 0, (float)factor);
    return NULL;
}

static struct worker make_worker(struct fixture *f, tilec_kernel *kernel) {
    return (struct worker){.stream = f->stream,
                           .kernel = kernel,
                           .x = fixture_ramp(f, 0, 1, SHAPE(8, 40)),
                           .y = fixture_ramp(f, 0, 0, SHAPE(8, 40))};
}

/* Two share a stream and two have their own. All race to compile the kernel. */
TEST(threads_share_kernels_and_streams) {
    struct fixture f = watch("cpu");
    tilec_kernel *kernel = fixture_kernel(&f, scale_source);
    struct worker workers[4];
    for (int i = 0; i < 4; i++) workers[i] = make_worker(&f, kernel);
    for (int i = 2; i < 4; i++) OK(tilec_stream_create(f.device, NULL, &workers[i].stream));
    for (int i = 0; i < 4; i++)
        assert_int_equal(pthread_create(&workers[i].thread, NULL, scale_many_times, &workers[i]),
                         0);
    for (int i = 0; i < 4; i++) pthread_join(workers[i].thread, NULL);
    for (int i = 0; i < 4; i++) assert_true(workers[i].right);
    for (int i = 2; i < 4; i++) tilec_stream_release(workers[i].stream);
    assert_int_equal(spy.loads - spy.unloads, 1);
    fixture_close(&f);
}

static void *sum_many_times(void *data) {
    struct worker *w = data;
    float each = 0;
    w->right = tilec_buffer_read(w->stream, w->x.buffer, 0, &each, sizeof each) == TILEC_OK;
    for (int turn = 0; turn < 300 && w->right; turn++)
        w->right = sum_rows(w->stream, w->x, w->y, 1) == TILEC_OK &&
                   holds_ramp(w->stream, &w->y, each * LONG_ROW, 0);
    return NULL;
}

TEST(threads_share_a_streams_scratch) {
    struct fixture f = watch("cpu");
    struct worker workers[4];
    for (int i = 0; i < 4; i++)
        workers[i] = (struct worker){.stream = f.stream,
                                     .x = fixture_ramp(&f, (float)i, 0, SHAPE(1, LONG_ROW)),
                                     .y = fixture_ramp(&f, 0, 0, SHAPE(1))};
    spy.allocations = 0;
    for (int i = 0; i < 4; i++)
        assert_int_equal(pthread_create(&workers[i].thread, NULL, sum_many_times, &workers[i]), 0);
    for (int i = 0; i < 4; i++) pthread_join(workers[i].thread, NULL);
    for (int i = 0; i < 4; i++) assert_true(workers[i].right);
    assert_int_equal(spy.allocations, 1);
    fixture_close(&f);
}

static void *release_module(void *module) {
    tilec_module_release(module);
    return NULL;
}

TEST(a_module_and_a_device_may_go_at_once) {
    for (int turn = 0; turn < 200; turn++) {
        struct fixture f = watch("ref");
        tilec_tensor x = fixture_ramp(&f, 0, 1, SHAPE(1, 1));
        OK(launch_scale(f.stream, fixture_kernel(&f, scale_source), &x, &x, 2));
        pthread_t thread;
        assert_int_equal(pthread_create(&thread, NULL, release_module, f.modules[0]), 0);
        f.module_count = 0;
        fixture_close(&f);
        pthread_join(thread, NULL);
        assert_true(spy.unloads == 1 && spy.closes == 1);
    }
}

/* The fork comes while another thread is inside a launch on the stream that the child uses. */
TEST(a_forked_child_can_use_the_cpu) {
    struct fixture f = watch("cpu");
    tilec_kernel *kernel = fixture_kernel(&f, scale_source);
    struct worker parent = make_worker(&f, kernel), child = make_worker(&f, kernel);
    OK(launch_scale(f.stream, kernel, &parent.x, &parent.y, 1));
    spy.hold_a_launch = true;
    assert_int_equal(pthread_create(&parent.thread, NULL, scale_many_times, &parent), 0);
    while (!spy.holding) sched_yield();

    pid_t id = fork();
    if (id == 0) {
        alarm(120);
        scale_many_times(&child);
        bool compiles = launch_scale(f.stream, kernel, &child.x, &child.x, 3) == TILEC_OK;
        _exit(!(child.right && compiles && holds_ramp(f.stream, &child.x, 0, 3)));
    }
    spy.holding = false;
    pthread_join(parent.thread, NULL);
    int status;
    assert_int_equal(waitpid(id, &status, 0), id);
    assert_int_equal(status, 0);
    assert_true(parent.right);
    fixture_close(&f);
}
