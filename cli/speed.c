/* Each operation is set against what bounds it on this very device: a copy, or products of tiles
 * that need no memory at all. So the figures need no table of peak rates to be read. */
#include "speed.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "report.h"
#include "timing.h"

enum { MOST_SETTINGS = 8, SIDE = 64, TURNS = 64, PROGRAMS = 1024 };
enum { SMALLER_ELSEWHERE = 32 }; /* than on a GPU */

/* Each turn rounds the sums, so no compiler can fold the turns into one. */
static const char products[] = "kernel products<T>(x: in T[N, 64], y: out T[N, 64], turns: i32) {\n"
                               "    grid i in 0..N by 64;\n"
                               "    let tile = x[i +: 64, 0 +: 64];\n"
                               "    var sums = zeros(f32, 64, 64);\n"
                               "    for _turn in 0..turns { sums += dot(tile, transpose(tile)); }\n"
                               "    y[i +: 64, 0 +: 64] = T(sums);\n"
                               "}";

enum bound { COPY, PRODUCTS_F32, PRODUCTS_F16, BOUNDS };

/* In the arguments, # stands for `length`. `work` is bytes or operations for each unit of that. The
 * weights of a row exceed a GPU's cache. */
static const struct row {
    const char *label, *operation, *arguments;
    int length;
    double work;
    enum bound bound;
} rows[] = {
    {"copy", "copy", "x=#x4096", 8192, 2 * 4096 * 4, COPY},
    {"products of f32 tiles", NULL, "x=#x64 turns=64", SIDE *PROGRAMS, 2.0 * SIDE *SIDE *TURNS,
     PRODUCTS_F32},
    {"products of f16 tiles", NULL, "x=#x64:f16 turns=64", SIDE *PROGRAMS, 2.0 * SIDE *SIDE *TURNS,
     PRODUCTS_F16},
    {"rms_norm", "rms_norm", "x=#x4096 weight=4096", 8192, 2 * 4096 * 4, COPY},
    {"matmul_quant q4_k, 1 row", "matmul_quant", "a=1x4096 w=#x2304:u8 format=q4_k allow_int8=true",
     49152, 2304, COPY},
    {"attention f16, decoding", "attention", "q=32x1x128:f16 k=8x#x128:f16 v=8x#x128:f16", 32768,
     2 * 8 * 128 * 2, COPY},
    {"matmul f32", "matmul", "a=#x2048 b=2048x2048", 2048, 2.0 * 2048 * 2048, PRODUCTS_F32},
    {"matmul f16", "matmul", "a=#x2048:f16 b=2048x2048:f16", 2048, 2.0 * 2048 * 2048, PRODUCTS_F16},
    {"matmul_quant q4_k, 512 rows", "matmul_quant",
     "a=512x4096:f16 w=#x2304:u8 format=q4_k allow_rounding=true", 4096, 2.0 * 512 * 4096,
     PRODUCTS_F16},
    {"attention f16, prompt", "attention", "q=16x#x128:f16 k=4x2048x128:f16 v=4x2048x128:f16", 1024,
     4.0 * 16 * 2048 * 128, PRODUCTS_F16},
};

/* Cuts `words` up. The caller frees each value. */
static size_t read_settings(char *words, int length, struct setting settings[MOST_SETTINGS]) {
    size_t count = 0;
    for (char *rest, *word; (word = strtok_r(count ? NULL : words, " ", &rest));) {
        char *value = strchr(word, '='), *mark = strchr(word, '#');
        *value++ = '\0';
        if (mark) *mark++ = '\0';
        bool is_tensor = mark || strchr(value, 'x') || strcmp(word, "weight") == 0;
        settings[count++] =
            (struct setting){word, mark ? allocate_text("random:%s%d%s", value, length, mark)
                                        : allocate_text("%s%s", is_tensor ? "random:" : "", value)};
    }
    return count;
}

/* In bytes or operations a second. */
static double rate_of(const struct row *row, const char *device, int length) {
    struct setting settings[MOST_SETTINGS];
    char *words = allocate_text("%s", row->arguments);
    struct request request = {.settings = settings,
                              .setting_count = read_settings(words, length, settings),
                              .compile = {.size = sizeof request.compile}};
    struct call call = {0};
    if (!row->operation) must(tilec_module_create(products, NULL, &call.subject.module));
    must(tilec_module_kernel(call.subject.module, row->operation, &call.kernel));
    call_read_arguments(&call, &request, true);
    call_add_outputs(&call, false);
    call_move_to_device(&call, device, NULL);
    double seconds = time_call(&call, &request).median;
    call_close(&call);
    for (size_t i = 0; i < request.setting_count; i++) free((char *)settings[i].value);
    free(words);
    return row->work * length / seconds;
}

/* The list has the best first, and devices in software after the CPU. */
bool is_real_gpu(const char *device) {
    char name[64];
    for (size_t i = 0; tilec_device_list(i, name, sizeof name) == TILEC_OK; i++) {
        if (strncmp(name, "cpu", 3) == 0) break;
        size_t length = strlen(name);
        if (strncmp(device, name, length) == 0 && (!device[length] || device[length] == ':'))
            return true;
    }
    return false;
}

void print_speeds(const char *device) {
    int scale = is_real_gpu(device) ? 1 : SMALLER_ELSEWHERE;
    double peaks[BOUNDS] = {0};
    for (const struct row *row = rows; row < rows + sizeof rows / sizeof *rows; row++) {
        printf("%-29s ", row->label);
        fflush(stdout);
        double rate = rate_of(row, device, row->length / scale), *peak = &peaks[row->bound];
        printf("%8.1f %s", rate / 1e9, row->bound == COPY ? "GB/s" : "GFLOP/s");
        if (*peak)
            printf(", %.0f%% of %s", 100 * rate / *peak, rows[row->bound].label);
        else
            *peak = rate;
        putchar('\n');
    }
}
