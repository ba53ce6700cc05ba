/* tilec selftest: sets each library operation on a device against the reference interpreter. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/utsname.h>

#include "commands.h"
#include "report.h"
#include "speed.h"
#include "trial.h"

static const tilec_type float_types[] = {TILEC_F32, TILEC_F16, TILEC_BF16};

/* The operations, their parameters and their outputs come from the library, which cannot say what
 * extents suit each other. An operation with no rows of its own takes those with no name. Each has
 * a ragged case, and an aligned one with whole tiles for the fast paths. See trial.h for the words.
 */
static const struct row {
    const char *operation;
    const char *inputs;
    tilec_type only; /* where not every float type is needed */
} rows[] = {
    {NULL, .inputs = "*=3x5x77 ?=3x5x77"},
    {NULL, .inputs = "*=16x512"},
    {NULL, .inputs = "*=2x20000", TILEC_F16},
    {"matmul", .inputs = "a=2x67x45 b=45x35"},
    {"matmul", .inputs = "a=256x192 b=192x128"},
    {"matmul", .inputs = "a=128x256 b=256x128'", TILEC_BF16},
    {"matmul", .inputs = "a=1x512 b=512x96'", TILEC_F16},
    {"matmul", .inputs = "a=3x1100 b=1100x40 bias=40 activation=2", TILEC_BF16},
    /* Bytes below 48 make scales that are finite and small. */
    {"matmul_quant", .inputs = "a=1x96 w=19x102:u8<47 format=1", TILEC_F32},
    {"matmul_quant", .inputs = "a=20x128 w=35x72:u8<47 format=2", TILEC_F16},
    {"matmul_quant", .inputs = "a=2x512 w=16x288:u8<47 format=3", TILEC_BF16},
    {"matmul_quant", .inputs = "a=16x256 w=32x176:u8<47 format=4", TILEC_F32},
    {"matmul_quant", .inputs = "a=1x256 w=9x210:u8<47 format=5", TILEC_F32},
    {"matmul_quant", .inputs = "a=9x256 w=9x136:u8<47 format=18", TILEC_F16},
    {"matmul_experts", .inputs = "a=2x1x70 w=5x19x70 ids=2x2:i32<6", TILEC_F32},
    {"matmul_experts", .inputs = "a=40x2x256 w=3x32x144:u8<47 ids=40x2:i32<3 format=3", TILEC_F32},
    {"matmul_experts", .inputs = "a=40x2x128 w=3x32x128 ids=40x2:i32<3", TILEC_F16},
    {"conv1d", .inputs = "x=2x6x50 filters=4x3x5 stride=2 padding=1"},
    {"conv2d", .inputs = "x=1x8x12x13 filters=20x8x3x3 bias=20 padding=1"},
    {"quantize_rows", .inputs = "x=3x96 format=1"},
    {"dequantize_rows", .inputs = "w=3x164:u8<47 format=21", TILEC_F32},
    {"dequantize_rows", .inputs = "w=5x288:u8<47 format=3", TILEC_F32},
    {"dequantize_rows", .inputs = "w=2x210:u8<47 format=5", TILEC_F32},
    {"attention", .inputs = "q=1x4x19x40 k=1x2x75x40 v=1x2x75x40"},
    {"attention", .inputs = "q=1x1x128x128 k=1x1x256x128 v=1x1x256x128 causal=true"},
    {"attention", .inputs = "q=1x4x1x64 k=1x1x700x64 v=1x1x700x64", TILEC_F16},
    {"attention", .inputs = "q=2x2x3x32 k=9x1x16x32 v=9x1x16x32 block_table=2x4:i32<9 mask=3x64",
     TILEC_BF16},
    {"attention_backward", .inputs = "q=2x19x40 k=1x35x40 v=1x35x40 lse=2x19<5 *=2x19x40"},
    {"attention_backward", .inputs = "lse=1x128<5 *=1x128x64 causal=true", TILEC_BF16},
    {"matmul_backward", .inputs = "a=2x19x45 b=45x35 grad_c=2x19x35 bias=35 activation=2"},
    {"matmul_experts_backward", .inputs = "a=9x1x40 w=3x19x40 ids=9x2:i32<4 grad_c=9x2x19"},
    {"activation_backward", .inputs = "*=3x5x77 activation=3"},
    {"gate_backward", .inputs = "*=16x512 activation=2"},
    {"rms_norm_backward", .inputs = "*=3x5x77 ?=3x5x77"},
    {"layer_norm_backward", .inputs = "*=16x512 ?=512"},
    {"l2_normalize_backward", .inputs = "*=3x5x77"},
    {"softmax_backward", .inputs = "*=3x5x77"},
    {"log_softmax_backward", .inputs = "*=16x512"},
    {"cross_entropy", .inputs = "logits=3x5x77 labels=3x5:i32<77"},
    {"cross_entropy_backward", .inputs = "logits=16x512 labels=16:i32<512 reduction=1"},
    {"linear_cross_entropy", .inputs = "x=19x40 weight=77x40 labels=19:i32<77"},
    {"linear_cross_entropy_backward",
     .inputs = "x=19x8<2 weight=77x8 labels=19:i32<77 reduction=1"},
    {"rope_backward", .inputs = "grad_y=1x2x16x128 positions=1x16:i32<50"},
    {"gather_rows_backward", .inputs = "ids=3x5:i32<11 grad_y=3x5x77 grad_table=9x77"},
    {"topk", .inputs = "x=16x8 k=2"},
    {"topk", .inputs = "x=2x1100 k=20 largest=false"},
    /* Whole numbers have exact scores, so rounding cannot swap two neighbours. */
    {"distances", .inputs = "queries=2x45 base=70x45 metric=2"},
    {"distances", .inputs = "queries=20x64 base=256x64"},
    {"knn", .inputs = "queries=1x45<23 base=700x45<29 k=5 metric=3", TILEC_F32},
    {"knn", .inputs = "queries=20x64<23 base=1024x64<251 k=3 metric=1"},
    {"knn", .inputs = "queries=3x8:u8<251 base=90x8:u8<241 k=7 metric=5", TILEC_F32},
    {"knn_merge", .inputs = "shard_ids=2x3x100<9973 shard_scores=2x3x100 k=20"},
    {"rerank", .inputs = "queries=3x45<23 base=90x45<29 candidates=3x70:i32<47 k=5 metric=1"},
    {"range_search", .inputs = "queries=5x45<23 base=300x45<29 radius=5000 metric=1 ids=900:i64<9"},
    {"quantize_i8", .inputs = "x=9x77<101 limit=381"},
    {"quantize_bits", .inputs = "x=9x77"},
    {"kmeans", .inputs = "x=50x3<23 k=4 iterations=0", TILEC_F16},
    {"kmeans", .inputs = "x=50x3<23 k=1 iterations=1"},
    {"ivf_lists", .inputs = "labels=300:i32<11 lists=9", TILEC_F32},
    {"ivf_lists", .inputs = "labels=2048:i64<3 lists=3", TILEC_F32},
    {"ivf_lists", .inputs = "labels=999:i32<2003 lists=2000", TILEC_F32},
    {"ivf_encode", .inputs = "base=40x1<13 centroids=1x1:f32<5 starts=2:i32<41 members=40:i32<40"},
    {"ivf_search", .inputs = "queries=5x9<23 vectors=200x9<29 centroids=1x9:f32<5 starts=2:i32<199 "
                             "members=200:i32<211 k=3 metric=1"},
    {"ivf_search_codes",
     .inputs = "queries=2x9<23 base=60x9<29 centroids=1x9:f32<5 starts=2:i32<59 members=60:i32<61 "
               "codes=1x2x128:u32<9973 rotation=32x9:f32<3 anchors=1x32:f32<3 k=3 metric=1"},
    {"rope", .inputs = "x=2x3x5x22 positions=2x5:i32<50 dims=12 interleaved=true"},
    {"rope", .inputs = "x=1x2x16x128 positions=1x16:i32<50"},
    {"gather_rows", .inputs = "table=20x77 ids=3x5:i64<25"},
    {"gather_rows", .inputs = "table=20x512 ids=16:i32<20"},
    {"gather_rows", .inputs = "table=9x288:u8<47 ids=5:i32<11 format=3", TILEC_F32},
    {"scatter_rows", .inputs = "table=20x77 ids=3x5:i64<25 x=3x5x77"},
    {"scatter_rows", .inputs = "table=20x512 ids=16:i32<20 x=16x512"},
};

enum { ROW_COUNT = sizeof rows / sizeof *rows };

static struct site open_site(const char *name) {
    struct site site;
    must(tilec_device_open(name, &site.device));
    must(tilec_stream_create(site.device, NULL, &site.stream));
    return site;
}

static void close_site(struct site site) {
    tilec_stream_release(site.stream);
    tilec_device_release(site.device);
}

static void print_heading(const tilec_device_info *info) {
    struct utsname system = {0};
    uname(&system);
    printf("version  tilec %s\n", tilec_version());
    printf("system   %s %s %s\n", system.sysname, system.release, system.machine);
    printf("device   %s, %s\n", info->name, info->description);
    printf("target   %s\n\n", info->target);
}

static bool is_for(const struct row *row, const char *operation) {
    if (row->operation) return strcmp(row->operation, operation) == 0;
    for (const struct row *other = rows; other < rows + ROW_COUNT; other++)
        if (other->operation && strcmp(other->operation, operation) == 0) return false;
    return true;
}

/* The name is shown first, so that a crash or a hang has one. Only the first fault is spelled out.
 */
static bool test_operation(const char *name, struct site tested, struct site reference) {
    printf("%-29s ", name);
    fflush(stdout);
    struct trial trial;
    must(tilec_module_kernel(NULL, name, &trial.operation));

    int cases = 0, faults = 0;
    char *first = NULL;
    for (const struct row *row = rows; row < rows + ROW_COUNT; row++) {
        for (size_t i = 0; i < sizeof float_types / sizeof *float_types && is_for(row, name); i++) {
            trial.inputs = row->inputs;
            trial.type = float_types[i];
            if (row->only && row->only != trial.type) continue;
            char *fault = trial_run(&trial, tested, reference);
            cases++;
            if (fault && faults++ == 0)
                first = allocate_text("%s %s: %s", tilec_type_name(trial.type), row->inputs, fault);
            free(fault);
        }
    }
    if (faults)
        printf("FAILED %d of %d cases\n  %s\n", faults, cases, first);
    else
        printf("ok, %d cases\n", cases);
    free(first);
    return !faults;
}

static const char *operation_at(const struct request *request, size_t index) {
    if (!request->subject_count) return tilec_module_kernel_name(NULL, index);
    return index < request->subject_count ? request->subjects[index] : NULL;
}

static bool test_operations(const struct request *request, struct site tested) {
    struct site reference = open_site("ref");
    size_t count = 0, passed = 0;
    for (const char *name; (name = operation_at(request, count)); count++)
        passed += test_operation(name, tested, reference);
    printf("\n%zu passed, %zu failed\n", passed, count - passed);
    close_site(reference);
    return passed == count;
}

int command_selftest(const struct request *request) {
    if (request->setting_count) fail_usage("selftest does not take NAME=VALUE");
    bool only_speed = request->subject_count == 1 && strcmp(request->subjects[0], "speed") == 0;
    for (size_t i = only_speed; i < request->subject_count; i++) {
        tilec_kernel *operation;
        must(tilec_module_kernel(NULL, request->subjects[i], &operation));
    }
    struct site tested = open_site(request->device);
    tilec_device_info info = {.size = sizeof info};
    must(tilec_device_describe(tested.device, &info));
    print_heading(&info);

    bool passed = only_speed || test_operations(request, tested);
    if (only_speed || (passed && !request->subject_count && is_real_gpu(info.name))) {
        if (!only_speed) putchar('\n');
        print_speeds(info.name);
    }
    close_site(tested);
    return passed ? EXIT_SUCCESS : EXIT_FAILURE;
}
