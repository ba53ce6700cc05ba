/* Tables of tuned choices: their format, and which row a compilation gets. */
#include "check.h"
#include "compile/table.h"
#include "plan/formula.h"

#include <stddef.h>
#include <stdio.h>

#define HEADING "tilec tuning 1\n"

static const char kernel_source[] =
    "kernel copy<T>(x: in T[N], y: out T[N], offset: i32 = 0, const wide: bool = false) {\n"
    "    const BLOCK = tune(256, 512, 1048576);\n"
    "    grid i in 0..N by BLOCK;\n"
    "    y[i +: BLOCK] = x[i + offset +: BLOCK];\n"
    "}\n";

struct trial {
    const char *text;
    size_t length; /* if the text has a NUL in it */
    const char *target;
    tilec_type type;
    bool wide;
    int block, threads; /* the caller's; and afterwards, what the kernel was compiled with */
    struct hints hints;
    int stages;

    const struct signature *signature;
    struct table table;
};

static void parse(struct job *job, void *data) {
    struct trial *t = data;
    struct source source = {"table.txt", t->text, t->length ? t->length : strlen(t->text)};
    t->signature =
        lang_parse(job, "copy.tile", kernel_source, strlen(kernel_source), NULL, OF_FIRST_FILE)
            ->kernels;
    t->table = table_of_sheet(&job->kept, sheet_parse(job, &source), t->signature);
}

static void compile_trial(struct trial *t) {
    const tilec_arg args[] = {tilec_type_arg("T", t->type ? t->type : TILEC_F32),
                              tilec_integer_arg("N", 1 << 20), tilec_integer_arg("wide", t->wide),
                              tilec_integer_arg("BLOCK", t->block)};
    struct binding binding = {0};
    struct target target;
    struct program program = {0};
    assert_int_equal(lang_bind(t->signature, args, t->block ? 4 : 3, BIND_SAMPLE, &binding), 0);
    assert_int_equal(target_find(t->target ? t->target : "apple8", &target), TILEC_OK);
    struct request request = {
        t->signature, &binding, &target, {.threads = t->threads}, .table = &t->table};
    assert_int_equal(compile(&request, &program), TILEC_OK);
    t->block = (1 << 20) / (int)formula_value(program.plan->grid[0], &binding.call);
    t->threads = program.plan->threads;
    t->stages = program.kernel->options.stages;
    t->hints = program.kernel->hints;
    job_free(&program.job);
}

static struct trial tried(struct trial t) {
    struct job job = {0};
    assert_int_equal(job_run(&job, parse, &t), TILEC_OK);
    compile_trial(&t);
    job_free(&job);
    return t;
}

#define TRIED(...) tried((struct trial){.text = __VA_ARGS__})

TEST(test_a_row_fills_in_what_the_caller_leaves_open) {
    const char *text =
        HEADING "copy * -> BLOCK=512 .threads=64 .stages=3 .padding=4 .operands=reloaded measured";
    struct trial t = TRIED(text);
    assert_true(t.block == 512 && t.threads == 64 && t.stages == 3);
    assert_true(t.hints.padding == 4 && t.hints.operands == OPERANDS_RELOADED);
    t = TRIED(text, .block = 256);
    assert_true(t.block == 256 && t.threads == 64);
    t = TRIED(text, .threads = 32);
    assert_true(t.block == 512 && t.threads == 32);
}

TEST(test_the_first_row_that_matches_is_taken) {
    const char *text = HEADING "other * U=i8            -> SIDE=2 .padding=1 measured\n"
                               "copy apple1             -> .padding=2 measured\n"
                               "copy apple10+tensor_ops -> .padding=3 measured\n"
                               "copy apple8 T=f16 wide=true -> .padding=4 published\n"
                               "copy apple8 T=f16       -> .padding=5 inferred\n"
                               "copy apple*+opaque      -> .padding=6 inferred\n"
                               "copy apple*             -> .padding=7 inferred\n";
    assert_int_equal(TRIED(text, .target = "apple10+opaque+tensor_ops").hints.padding, 3);
    assert_int_equal(TRIED(text, .type = TILEC_F16, .wide = true).hints.padding, 4);
    assert_int_equal(TRIED(text, .target = "apple8+opaque", .type = TILEC_F16).hints.padding, 5);
    assert_int_equal(TRIED(text, .target = "apple9+opaque").hints.padding, 6);
    assert_int_equal(TRIED(text, .target = "apple10", .type = TILEC_F16).hints.padding, 7);
    assert_int_equal(TRIED(text, .wide = true).hints.padding, 7);
    assert_int_equal(TRIED(text, .target = "sm_80").hints.padding, 0);
}

TEST(test_conditions_compare_extents) {
    static const char *const met[] = {"N=1048576",          "N<=1048576",    "N>=1048576",
                                      "N<1048577",          "N>1048575",     "1048575<N<=1048576",
                                      "1048576<=N<1048577", "N>0 N<2000000", "wide<1"};
    static const char *const unmet[] = {
        "N=1048575",         "N<1048576",   "N>1048576", "N>=1048577",
        "1048576<N<2000000", "0<N<1048576", "N>0 N<9",   "wide>0"};
    char text[100];
    for (int i = 0; i < COUNT_OF(met) + COUNT_OF(unmet); i++) {
        bool meets = i < COUNT_OF(met);
        snprintf(text, sizeof text, HEADING "copy * %s -> BLOCK=512 measured",
                 meets ? met[i] : unmet[i - COUNT_OF(met)]);
        assert_int_equal(TRIED(text).block, meets ? 512 : 256);
    }
}

TEST(test_a_row_that_cannot_be_compiled_is_left_out) {
    assert_int_equal(TRIED(HEADING "copy * -> BLOCK=1048576 .threads=32 measured").block, 256);
    assert_int_equal(TRIED(HEADING "copy * -> BLOCK=100 measured").block, 256);
}

TEST(test_any_editors_text_is_read) {
    const char *text = "\xef\xbb\xbf# caf\xc3\xa9\r\n\r\n  tilec\ttuning 1 # new\r\n\t\r"
                       "copy\t*\t->\tBLOCK=512\tmeasured#no blank, and no end of line";
    assert_int_equal(TRIED(text).block, 512);
    assert_int_equal(TRIED("tilec tuning 1").block, 256);
    text = HEADING "\xef\xbb\xbf" HEADING "copy\xc2\xa0* -> BLOCK=512 measured\r\n\x1a";
    assert_int_equal(TRIED(text).block, 512);
}

TEST(test_a_new_row_matches_its_call_and_its_device) {
    static const int64_t cases[][3] = {
        {0, 0, 0}, {1, 1, 1},         {2, 2, 2},
        {3, 3, 4}, {1024, 513, 1024}, {INT32_MAX, (1 << 30) + 1, INT64_C(1) << 31}};
    struct job job = {0};
    struct trial t = {.text = HEADING};
    struct target target;
    struct binding binding;
    assert_int_equal(job_run(&job, parse, &t), TILEC_OK);
    assert_int_equal(target_find("vulkan1.3+i64+storage16+shared_layout+subgroup32+shared49152"
                                 "+matrix_f16_16x16x16+matrix2",
                                 &target),
                     TILEC_OK);
    for (int i = 0; i < COUNT_OF(cases); i++) {
        tilec_arg length = tilec_integer_arg("N", cases[i][0]);
        assert_int_equal(lang_bind(t.signature, &length, 1, BIND_SAMPLE, &binding), TILEC_OK);
        struct row row = row_for_call(&job.kept, t.signature, &target, &binding);
        assert_string_equal(row.architecture,
                            "vulkan1.3+subgroup32+shared49152+matrix_f16_16x16x16+matrix2");
        assert_true(row_matches(&row, &target, &binding));
        assert_int_equal(row.conditions.items[1].least, cases[i][1]);
        assert_int_equal(row.conditions.items[1].most, cases[i][2]);
    }
    job_free(&job);
}

static void assert_refused(struct trial t, const char *words) {
    struct job job = {0};
    assert_int_equal(job_run(&job, parse, &t), TILEC_INVALID_ARGUMENT);
    job_free(&job);
    if (!strstr(tilec_error(), words)) fail_msg("'%s' is not in: %s", words, tilec_error());
}

TEST(test_mistakes_are_named_and_placed) {
    static const char *const cases[][2] = {
        {"", "1:1: a table starts with"},
        {"copy * -> measured", "1:1: a table starts with"},
        {"tilec tuning 2\n", "1:14: the table's version is '2'"},
        {"tilec tuning 1 copy", "1:16: expected the end of the line"},
        {HEADING "copy\n", "2:5: expected an architecture"},
        {HEADING "copy T=f16 -> measured", "2:6: expected an architecture"},
        {HEADING "copy sm_*a -> measured", "2:6: a * may only end"},
        {HEADING "copy * measured", "2:8: expected NAME=VALUE, or ->"},
        {HEADING "copy * T = f16 -> measured", "2:8: expected NAME=VALUE"},
        {HEADING "copy * T= -> measured", "2:8: expected NAME=VALUE, with no blanks"},
        {HEADING "copy * T=f17 -> measured", "2:10: expected a type"},
        {HEADING "copy * T<8 -> measured", "2:10: T is a type"},
        {HEADING "copy * N=f16 -> measured", "2:10: N is no type"},
        {HEADING "copy * M=8 -> measured", "2:8: copy has no type, extent or const"},
        {HEADING "copy * offset=8 -> measured", "2:8: copy has no type, extent or const"},
        {HEADING "copy * N==8 -> measured", "2:9: expected =, <, <=, > or >="},
        {HEADING "copy * N<>8 -> measured", "2:9: expected =, <, <=, > or >="},
        {HEADING "copy * 8>N>4 -> measured", "2:8: a range is written as"},
        {HEADING "copy * 8<N<9 -> measured", "2:12: no value of N meets this"},
        {HEADING "copy * N>9223372036854775807 -> measured", "2:10: no value of N meets this"},
        {HEADING "copy * -> BLOCK<512 measured", "2:16: a choice is NAME=VALUE"},
        {HEADING "copy, * -> measured", "2:1: expected the name of a kernel"},
        {HEADING "copy SM_80 -> measured", "2:6: expected an architecture"},
        {"\xff\xfet", "table.txt is UTF-16"},
        {HEADING "copy * -> SIDE=8 measured", "2:11: copy has no 'const SIDE = tune"},
        {HEADING "copy * -> BLOCK=1 BLOCK=2 measured", "2:19: 'BLOCK' is given twice"},
        {HEADING "copy * -> BLOCK=1.5 measured", "2:17: expected an integer"},
        {HEADING "copy * -> BLOCK=9223372036854775808 measured", "2:17: expected an integer"},
        {HEADING "copy * -> .threads=48 measured", "2:20: .threads is a power of two"},
        {HEADING "copy * -> .stages=0 measured", "2:19: .stages is from 1 to 8"},
        {HEADING "copy * -> .operands=kept measured", "2:21: .operands is held or reloaded"},
        {HEADING "other * -> .warps=4 measured", "2:12: unknown setting '.warps'"},
        {HEADING "copy * -> BLOCK=256\r\n", "2:20: expected NAME=VALUE, or the row's basis"},
        {HEADING "copy * -> measured today", "2:20: expected the end of the line"},
    };
    for (int i = 0; i < COUNT_OF(cases); i++)
        assert_refused((struct trial){.text = cases[i][0]}, cases[i][1]);
    assert_refused((struct trial){.text = HEADING "#\0 ", .length = sizeof HEADING + 2}, "NUL");
}
