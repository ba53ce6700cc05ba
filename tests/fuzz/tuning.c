/* Tuning files. The rows go to a small product, which is compiled if one of them is for it. Then a
 * row is merged into the text, as by the tuner, and must be the one that is taken. */
#include "fuzz.h"
#include "runtime/runtime.h"
#include "tune/save.h"

#include <stdlib.h>

static const char product[] =
    "kernel matmul<T>(a: in T[M, K], b: in T[K, N], bias: in T[L] = none, c: out f32[M, N],\n"
    "                 const relu: bool = false, const scale: f32 = 1) {\n"
    "    const BM = tune(16, 64);\n"
    "    const BN = tune(16, 128);\n"
    "    require BM <= 32 || BN <= 32;\n"
    "    var sums = zeros(f32, BM, BN);\n"
    "    for k in 0..K by 16 { sums += dot(a[0 +: BM, k +: 16], b[k +: 16, 0 +: BN]); }\n"
    "    c[0 +: BM, 0 +: BN] = sums;\n"
    "}\n";

static const char *const targets[] = {"sm_80", "apple8", "apple10+tensor_ops"};

struct merging {
    struct source table;
    struct finding finding;
};

static void merge(struct job *job, void *data) {
    struct merging *merging = data;
    struct finding *finding = &merging->finding;
    finding->row =
        row_for_call(&job->scratch, finding->signature, finding->target, finding->binding);
    finding->row.choices = (struct choices){.tunes = {{true, 64}}, .threads = 128};
    struct source merged = findings_merge(job, merging->table, finding, 1);

    struct table table =
        table_of_sheet(&job->scratch, sheet_parse(job, &merged), finding->signature);
    const struct row *taken = table_find(&table, finding->target, finding->binding);
    CHECK(taken && taken->digest == choices_digest(&finding->row.choices));
}

static void use_rows(tilec_kernel *kernel, const char *architecture, struct source table) {
    const tilec_arg type = tilec_type_arg("T", TILEC_F16);
    struct target target;
    struct binding binding;
    CHECK(target_find(architecture, &target) == TILEC_OK);
    CHECK(lang_bind(kernel->signature, &type, 1, BIND_SAMPLE, &binding) == TILEC_OK);
    if (table_find(kernel->table, &target, &binding)) try_kernel(kernel, architecture, &type, 1, 0);

    struct job job = {0};
    struct merging merging = {table, {kernel->signature, &target, &binding, .comment = "1 ms"}};
    CHECK(job_run(&job, merge, &merging) == TILEC_OK);
    job_free(&job);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    char *text = copy_of(data, size);
    struct source table = {"tuning.txt", text, size};
    tilec_module *module;
    CHECK(tilec_module_create(product, NULL, &module) == TILEC_OK);
    if (accepted(modules_read_table(&module, 1, table)))
        use_rows(module->kernels, targets[size % COUNT_OF(targets)], table);
    tilec_module_release(module);
    free(text);
    return 0;
}
