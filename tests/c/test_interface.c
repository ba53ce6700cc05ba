/* The public calls one by one: what each gives, and each misuse with its status and message. */
#include "fixture.h"
#include "tilec_ops.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* ---- Devices ---- */

static void expect_device(const char *asked, const char *name) {
    tilec_device *device;
    tilec_device_info info = {.size = sizeof info};
    OK(tilec_device_open(asked, &device));
    OK(tilec_device_describe(device, &info));
    assert_string_equal(info.name, name);
    assert_true(*info.description && *info.target && info.cores > 0 && info.memory_bytes > 0);
    tilec_device_release(device);
}

TEST(listed_devices_open_and_the_first_is_auto) {
    char name[32], last[32] = "";
    size_t count = 0;
    for (; tilec_device_list(count, name, sizeof name) == TILEC_OK; count++) {
        expect_device(name, name);
        if (count == 0) expect_device("auto", name);
        memcpy(last, name, sizeof name);
    }
    assert_true(count >= 2);
    assert_string_equal(last, "ref");
    FAILS(TILEC_NO_DEVICE, "no device number", tilec_device_list(count, name, sizeof name));
    REFUSED("needs 4 bytes", tilec_device_list(count - 1, name, 3));
    expect_device("sim:vulkan1.2+subgroup8", "sim:vulkan1.2+subgroup8");
}

TEST(a_named_device_has_no_fallback) {
    static const char *const unknown[] = {
        "",       "gpu",     "CPU",     "cpu:",    "cpux",  "ref:0",           "sim",
        "auto:0", "cuda:-1", "cuda:1x", "cuda:0:", "cuda:", "cuda:4294967296", "cuda:sm_80"};
    tilec_device *device;
    for (size_t i = 0; i < sizeof unknown / sizeof *unknown; i++)
        REFUSED("unknown device", tilec_device_open(unknown[i], &device));
    REFUSED("sm_1", tilec_device_open("sim:sm_1", &device));
    FAILS(TILEC_NO_DEVICE, "", tilec_device_open("cuda:999", &device));
    assert_null(device);
}

TEST(the_environment_names_the_default_device) {
    char best[32];
    tilec_device *device;
    OK(tilec_device_list(0, best, sizeof best));
    setenv("TILEC_DEVICE", "ref", 1);
    expect_device(NULL, "ref");
    expect_device("auto", best);
    setenv("TILEC_DEVICE", "abacus", 1);
    REFUSED("'abacus' in TILEC_DEVICE", tilec_device_open(NULL, &device));
    setenv("TILEC_DEVICE", "", 1);
    expect_device(NULL, best);
    unsetenv("TILEC_DEVICE");
}

/* ---- Any call ---- */

TEST_ON_REF(null_arguments_are_errors) {
    tilec_kernel *kernel = fixture_kernel(f, scale_source), *found;
    tilec_tensor x = fixture_ramp(f, 0, 1, SHAPE(2, 2)), made;
    tilec_stream *stream;
    tilec_buffer *buffer;
    tilec_module *module;
    tilec_event *event;
    char *code;
    double seconds;
    REFUSED("tilec_device_open: 'device' is NULL", tilec_device_open("ref", NULL));
    REFUSED("'name' is NULL", tilec_device_list(0, NULL, 8));
    REFUSED("'info' is NULL", tilec_device_describe(f->device, NULL));
    REFUSED("'device' is NULL", tilec_stream_create(NULL, NULL, &stream));
    REFUSED("'stream' is NULL", tilec_stream_wait(NULL));
    REFUSED("'device' is NULL", tilec_event_create(NULL, &event));
    REFUSED("'event' is NULL", tilec_event_record(f->stream, NULL));
    REFUSED("'start' is NULL", tilec_event_seconds(NULL, NULL, &seconds));
    REFUSED("'device' is NULL", tilec_buffer_create(NULL, 4, NULL, &buffer));
    REFUSED("'from' is NULL", tilec_buffer_write(f->stream, x.buffer, 0, NULL, 4));
    REFUSED("'to' is NULL", tilec_buffer_read(f->stream, x.buffer, 0, NULL, 4));
    REFUSED("'buffer' is NULL", tilec_buffer_read(f->stream, NULL, 0, &seconds, 4));
    REFUSED("'extents' is NULL", tilec_tensor_create(f->device, TILEC_F32, 1, NULL, &made));
    REFUSED("'source' is NULL", tilec_module_create(NULL, NULL, &module));
    REFUSED("'path' is NULL", tilec_module_load(NULL, NULL, &module));
    REFUSED("'kernel' is NULL", tilec_module_kernel(NULL, "matmul", NULL));
    REFUSED("name one of ", tilec_module_kernel(NULL, NULL, &found));
    REFUSED("'info' is NULL", tilec_kernel_param(kernel, 0, NULL));
    REFUSED("'stream' is NULL", tilec_launch(NULL, kernel, NULL, 0, NULL));
    REFUSED("'kernel' is NULL", tilec_launch(f->stream, NULL, NULL, 0, NULL));
    REFUSED("'args' is NULL", tilec_launch(f->stream, kernel, NULL, 2, NULL));
    REFUSED("'name' is NULL", tilec_kernel_output(kernel, NULL, 0, NULL, &made));
    REFUSED("'target' is NULL", tilec_emit(kernel, NULL, NULL, 0, NULL, &code, NULL));
    REFUSED("tilec_softmax: 'more' is NULL", tilec_softmax(f->stream, &x, &x, NULL, 1));
    REFUSED("'y' is missing", tilec_softmax(f->stream, &x, NULL, NULL, 0));
    assert_true(!stream && !buffer && !module && !event && !found && !code);
    assert_int_equal(tilec_kernel_param_count(NULL), 0);

    tilec_device_release(NULL);
    tilec_stream_release(NULL);
    tilec_event_release(NULL);
    tilec_buffer_release(NULL);
    tilec_module_release(NULL);
    tilec_free(NULL);
}

TEST(options_may_be_older_or_newer) {
    tilec_module *module;
    size_t oldest = sizeof oldest;
    OK(tilec_module_create("", (const void *)&oldest, &module));
    tilec_module_release(module);

    struct {
        tilec_module_options known;
        size_t unknown;
    } newer = {{sizeof newer, "named.tile"}, 0};
    FAILS(TILEC_COMPILE_ERROR, "named.tile:1:1", tilec_module_create("?", &newer.known, &module));
    newer.unknown = 1;
    FAILS(TILEC_UNSUPPORTED, "does not have", tilec_module_create("", &newer.known, &module));

    static const size_t wrong[] = {0, 3, 12, SIZE_MAX};
    for (size_t i = 0; i < sizeof wrong / sizeof *wrong; i++) {
        newer.known.size = wrong[i];
        REFUSED("sizeof(tilec_module_options)", tilec_module_create("", &newer.known, &module));
    }
}

TEST_ON_REF(answers_may_be_older_or_newer) {
    tilec_device_info older = {offsetof(tilec_device_info, description), .description = "mine"};
    OK(tilec_device_describe(f->device, &older));
    assert_string_equal(older.name, "ref");
    assert_string_equal(older.description, "mine");

    struct {
        tilec_device_info known;
        size_t unknown;
    } newer = {{.size = sizeof newer}, 7};
    OK(tilec_device_describe(f->device, &newer.known));
    assert_int_equal(newer.known.size, sizeof newer);
    assert_int_equal(newer.unknown, 0);
}

TEST_ON_REF(objects_of_two_devices_do_not_mix) {
    struct fixture other = fixture_open("cpu"), twin = fixture_open("ref");
    tilec_tensor x = fixture_ramp(f, 0, 1, SHAPE(2, 2));
    tilec_kernel *kernel = fixture_kernel(f, scale_source);
    tilec_event *event;
    float value;
    OK(tilec_event_create(f->device, &event));
    REFUSED("ref, not cpu", tilec_event_record(other.stream, event));
    REFUSED("ref, not cpu", tilec_buffer_read(other.stream, x.buffer, 0, &value, 4));
    REFUSED("'x' (f32[2, 2]) has a buffer that belongs to another device",
            launch_scale(other.stream, kernel, &x, &x, 2));
    REFUSED("each opening of ref", launch_scale(twin.stream, kernel, &x, &x, 2));
    tilec_event_release(event);
    fixture_close(&other);
    fixture_close(&twin);
}

/* ---- Buffers, streams and events ---- */

TEST_ON_REF(copies_stay_inside_the_buffer) {
    tilec_buffer *buffer = fixture_ramp(f, 0, 1, SHAPE(4)).buffer;
    float value = 0;
    OK(tilec_buffer_read(f->stream, buffer, 12, &value, 4));
    assert_true(value == 3);
    OK(tilec_buffer_write(f->stream, buffer, 16, NULL, 0));
    REFUSED("4 bytes at offset 13", tilec_buffer_read(f->stream, buffer, 13, &value, 4));
    REFUSED("of 16 bytes", tilec_buffer_write(f->stream, buffer, UINT64_MAX - 1, &value, 4));
}

TEST_ON_REF(impossible_tensors_are_refused) {
    tilec_device *device = f->device;
    tilec_tensor t;
    REFUSED("element type", tilec_tensor_create(device, (tilec_type)99, SHAPE(2), &t));
    REFUSED("f32[2, -1]", tilec_tensor_create(device, TILEC_F32, SHAPE(2, -1), &t));
    REFUSED("rank 9", tilec_tensor_create(device, TILEC_U8, SHAPE(1, 1, 1, 1, 1, 1, 1, 1, 1), &t));
    FAILS(TILEC_OUT_OF_MEMORY, "larger than any memory",
          tilec_tensor_create(device, TILEC_F32, SHAPE(1 << 30, 1 << 30, 16), &t));
    FAILS(TILEC_OUT_OF_MEMORY, "1152921504606846976 bytes",
          tilec_tensor_create(device, TILEC_U8, SHAPE(1 << 30, 1 << 30), &t));
    OK(tilec_tensor_create(device, TILEC_F32, SHAPE(0, 1 << 30, 1 << 30, 1 << 30), &t));
    tilec_buffer_release(t.buffer);
}

TEST_ON_REF(a_buffer_can_be_the_callers_memory) {
    float values[3] = {1, 2, 3};
    tilec_memory memory = {.address = (uintptr_t)values};
    tilec_buffer_options options = {sizeof options, .borrowed = &memory};
    tilec_tensor x = {.type = TILEC_F32, .rank = 2, .extents = {1, 3}, .strides = {3, 1}};
    tilec_kernel *kernel = fixture_kernel(f, scale_source);
    OK(tilec_buffer_create(f->device, sizeof values, &options, &x.buffer));
    OK(launch_scale(f->stream, kernel, &x, &x, 10));
    tilec_buffer_release(x.buffer);
    assert_true(values[0] == 10 && values[1] == 20 && values[2] == 30);

    memory.address++;
    x.extents[1] = 2;
    OK(tilec_buffer_create(f->device, 8, &options, &x.buffer));
    REFUSED("not aligned", launch_scale(f->stream, kernel, &x, &x, 10));
    tilec_buffer_release(x.buffer);

    memory.address = 0;
    REFUSED("cannot borrow", tilec_buffer_create(f->device, 8, &options, &x.buffer));
    tilec_stream *stream;
    tilec_stream_options borrowing = {sizeof borrowing, .borrowed = &(void *){NULL}};
    REFUSED("no streams to borrow", tilec_stream_create(f->device, &borrowing, &stream));
}

TEST_ON_REF(events_need_recording) {
    tilec_event *start, *end;
    double forwards, backwards;
    OK(tilec_event_create(f->device, &start));
    OK(tilec_event_create(f->device, &end));
    OK(tilec_event_record(f->stream, start));
    REFUSED("end event was never recorded", tilec_event_seconds(start, end, &forwards));
    fixture_ramp(f, 0, 1, SHAPE(1000));
    OK(tilec_event_record(f->stream, end));
    OK(tilec_event_seconds(start, end, &forwards));
    OK(tilec_event_seconds(end, start, &backwards));
    assert_true(forwards > 0 && backwards < 0);
    tilec_event_release(start);
    tilec_event_release(end);
}

static void append_line(void *user, const char *line) {
    size_t length = strlen(user);
    snprintf((char *)user + length, 64 - length, "%s;", line);
}

TEST_ON_REF(a_wait_reports_what_kernels_said) {
    char said[64] = "";
    tilec_stream_options options = {sizeof options, .print = append_line, .print_user = said};
    tilec_stream *stream;
    tilec_module *module;
    tilec_kernel *kernel;
    OK(tilec_stream_create(f->device, &options, &stream));
    OK(tilec_module_create("kernel k(n: i32) { print(\"n\", n); assert(n != 2, \"not two\"); }",
                           NULL, &module));
    OK(tilec_module_kernel(module, "k", &kernel));
    for (int n = 1; n <= 3; n++)
        OK(tilec_launch(stream, kernel, ARGS(tilec_integer_arg("n", n)), NULL));
    OK(tilec_launch(f->stream, kernel, ARGS(tilec_integer_arg("n", 2)), NULL));
    tilec_module_release(module);

    assert_string_equal(said, "");
    FAILS(TILEC_ASSERTION_FAILED, "not two", tilec_stream_wait(stream));
    OK(tilec_stream_wait(stream));
    assert_string_equal(said, "n: 1;n: 2;n: 3;");
    tilec_stream_release(stream);
}

/* ---- Modules and kernels ---- */

TEST(files_that_cannot_be_read) {
    tilec_module *module;
    FAILS(TILEC_FILE_ERROR, "'no.tile': there is no such file",
          tilec_module_load("no.tile", NULL, &module));
    FAILS(TILEC_FILE_ERROR, "it is a folder", tilec_module_load(".", NULL, &module));
    FAILS(TILEC_FILE_ERROR, "larger than", tilec_module_load("/dev/zero", NULL, &module));
}

TEST(kernels_are_found_by_name) {
    tilec_module *module;
    tilec_kernel *kernel;
    OK(tilec_module_create("kernel one() {} kernel two(n: u8 = 1) {}", NULL, &module));
    assert_string_equal(tilec_module_kernel_name(module, 1), "two");
    assert_null(tilec_module_kernel_name(module, 2));
    REFUSED("name one of one, two", tilec_module_kernel(module, NULL, &kernel));
    REFUSED("no kernel 'six'", tilec_module_kernel(module, "six", &kernel));
    REFUSED("no operation 'six'", tilec_module_kernel(NULL, "six", &kernel));
    assert_null(tilec_module_kernel_name(NULL, SIZE_MAX));

    tilec_param_info info = {.size = sizeof info};
    OK(tilec_module_kernel(module, "two", &kernel));
    OK(tilec_kernel_param(kernel, 0, &info));
    assert_string_equal(info.name, "n");
    assert_true(info.kind == TILEC_PARAM_SCALAR && info.type == TILEC_U8 && info.optional);
    REFUSED("index 1", tilec_kernel_param(kernel, 1, &info));
    tilec_module_release(module);
}

TEST_ON_REF(outputs_are_dense_and_have_no_buffer) {
    tilec_kernel *kernel = fixture_kernel(f, scale_source);
    tilec_tensor x = {.type = TILEC_F16, .rank = 2, .extents = {3, 5}, .strides = {1, 3}}, y;
    OK(tilec_kernel_output(kernel, ARGS(tilec_tensor_arg("x", &x)), "y", &y));
    tilec_tensor expected = {.type = TILEC_F16, .rank = 2, .extents = {3, 5}, .strides = {5, 1}};
    assert_memory_equal(&y, &expected, sizeof y);
    REFUSED("no out tensor 'x'", tilec_kernel_output(kernel, NULL, 0, "x", &y));

    kernel = fixture_kernel(f, "kernel k(y: out f32[N] = none) {}");
    REFUSED("shape of 'y'", tilec_kernel_output(kernel, NULL, 0, "y", &y));
}

TEST_ON_REF(emitting_needs_no_device_and_no_buffers) {
    tilec_kernel *kernel = fixture_kernel(f, scale_source);
    char *code;
    size_t bytes;
    OK(tilec_emit(kernel, "sm_80", ARGS(tilec_type_arg("T", TILEC_F16)), NULL, &code, &bytes));
    assert_non_null(strstr(code, ".target sm_80"));
    assert_int_equal(strlen(code), bytes);
    tilec_free(code);
    OK(tilec_emit(kernel, "ref", NULL, 0, NULL, &code, &bytes));
    assert_non_null(strstr(code, "store"));
    tilec_free(code);
    REFUSED("unknown architecture", tilec_emit(kernel, "sm_1", NULL, 0, NULL, &code, &bytes));
}

/* ---- Launches ---- */

TEST_ON_REF(views_must_lie_in_their_buffers) {
    tilec_kernel *kernel = fixture_kernel(f, scale_source);
    const tilec_tensor x = fixture_ramp(f, 0, 1, SHAPE(2, 3)),
                       y = fixture_ramp(f, 7, 0, SHAPE(2, 3));
    static const struct {
        uint64_t offset;
        int64_t strides[2];
        const char *words;
    } cases[] = {
        {4, {3, 1}, "'y' (f32[2, 3]) passes the end of its buffer: it reaches to byte 28 of 24"},
        {0, {4, 1}, "byte 28 of 24"},
        {2, {1, 1}, "no multiple of 4 bytes"},
        {12, {-3, 1}, "negative stride -3 on axis 0"},
        {0, {3, 0}, "stride on axis 1 cannot be 0"},
        {UINT64_MAX - 3, {3, 1}, "pass the end of any buffer"},
        {0, {INT64_C(1) << 62, 1}, "pass the end of any buffer"},
        {0, {INT64_MAX, INT64_MAX}, "pass the end of any buffer"},
    };
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        tilec_tensor bad = y;
        bad.offset = cases[i].offset;
        memcpy(bad.strides, cases[i].strides, sizeof cases[i].strides);
        REFUSED(cases[i].words, launch_scale(f->stream, kernel, &x, &bad, 2));
        REFUSED(cases[i].words, tilec_softmax(f->stream, &x, &bad, NULL, 0));
    }
    tilec_tensor bare = x;
    bare.buffer = NULL;
    REFUSED("scale: 'x' (f32[2, 3]) has no buffer", launch_scale(f->stream, kernel, &bare, &y, 2));
    assert_true(holds_ramp(f->stream, &y, 7, 0));
}

TEST_ON_REF(strides_that_no_element_depends_on_are_free) {
    tilec_kernel *kernel = fixture_kernel(f, scale_source);
    tilec_tensor x = fixture_ramp(f, 0, 1, SHAPE(1, 3)), y = x;
    x.strides[0] = INT64_MIN;
    y.strides[0] = 0;
    OK(launch_scale(f->stream, kernel, &x, &y, 2));
    assert_true(holds_ramp(f->stream, &y, 0, 2));

    tilec_tensor empty = {NULL, 1, TILEC_F32, 2, {5, 0}, {-1, 0}};
    OK(launch_scale(f->stream, kernel, &empty, &empty, 2));
    OK(tilec_softmax(f->stream, &empty, &empty, NULL, 0));
}

TEST_ON_REF(outputs_alias_only_as_declared) {
    tilec_kernel *scale = fixture_kernel(f, scale_source);
    tilec_kernel *add =
        fixture_kernel(f, "kernel add(a: in f32[2, 2], b: in f32[2, 2],"
                          "           c: out f32[2, 2] may_alias a) {"
                          "    c[0 +: 2, 0 +: 2] = a[0 +: 2, 0 +: 2] + b[0 +: 2, 0 +: 2];"
                          "}");
    tilec_tensor x = fixture_ramp(f, 0, 1, SHAPE(2, 2)), y = fixture_ramp(f, 0, 0, SHAPE(2, 2));
    tilec_arg xs = tilec_tensor_arg(NULL, &x), ys = tilec_tensor_arg(NULL, &y);
    OK(tilec_launch(f->stream, add, ARGS(xs, xs, ys), NULL));
    OK(tilec_launch(f->stream, add, ARGS(xs, ys, xs), NULL));
    assert_true(holds_ramp(f->stream, &x, 0, 3));
    REFUSED("'b' (f32[2, 2]) and 'c' (f32[2, 2]) share memory",
            tilec_launch(f->stream, add, ARGS(ys, xs, xs), NULL));
    REFUSED("'a' (f32[2, 2]) and 'c'", tilec_matmul(f->stream, &x, &y, &x, NULL, 0));

    tilec_tensor transposed = x;
    transposed.strides[0] = 1;
    transposed.strides[1] = 2;
    REFUSED("same start, type, extents and strides",
            launch_scale(f->stream, scale, &x, &transposed, 2));
}

TEST_ON_REF(requirements_and_options_are_checked_at_every_launch) {
    tilec_kernel *kernel = fixture_kernel(f, "kernel k(n: i32) { require n % 2 == 0; }");
    OK(tilec_launch(f->stream, kernel, ARGS(tilec_integer_arg("n", 4)), NULL));
    REFUSED("n % 2 == 0", tilec_launch(f->stream, kernel, ARGS(tilec_integer_arg("n", 5)), NULL));
    tilec_compile_options options = {sizeof options, .threads = 48};
    REFUSED("power of two",
            tilec_launch(f->stream, kernel, ARGS(tilec_integer_arg("n", 4)), &options));
}
