/* Measures the way from source to PTX text for the library's attention (bf16, head size 128,
 * sm_90a). Each round is a new process, so the time includes parsing the library and first touching
 * every page, and the memory is the peak of that whole process. To show how both grow, a plainer
 * attention is then written out for one head and for ten. */
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <tilec.h>
#include <time.h>
#include <unistd.h>

enum { ROUNDS = 9 };

static const struct workload {
    const char *name;
    bool causal;
    int heads; /* that are written out, or 0 for the library's kernel */
} workloads[] = {
    {"attention", false, 0},
    {"attention_causal", true, 0},
    {"one_head", true, 1},
    {"ten_heads", true, 10},
};

static const char start_of_kernel[] =
    "kernel heads(q: in bf16[B, H, L, D], k: in bf16[B, H, L, D], v: in bf16[B, H, L, D],\n"
    "             o: out bf16[B, H, L, D], const causal: bool) {\n"
    "    grid b in 0..B, i in 0..L by 128;\n";

static const char rest_of_head[] =
    "    let query = q[b, h, i +: 128, 0 +: 128];\n"
    "    var row_max = full(f32, -inf, 128, 1);\n"
    "    var row_sum = zeros(f32, 128, 1);\n"
    "    var sums = zeros(f32, 128, 128);\n"
    "    for j in 0..(causal ? i + 128 : L) by 64 {\n"
    "        let seen = !causal || j + iota(64) <= reshape(i + iota(128), 128, 1);\n"
    "        let s = seen ? dot(query, transpose(k[b, h, j +: 64, 0 +: 128])) : -inf;\n"
    "        let next = max(row_max, amax(s, 1));\n"
    "        let p = exp(s - next);\n"
    "        row_sum = row_sum * exp(row_max - next) + sum(p, 1);\n"
    "        sums = sums * exp(row_max - next) + dot(bf16(p), v[b, h, j +: 64, 0 +: 128]);\n"
    "        row_max = next;\n"
    "    }\n"
    "    o[b, h, i +: 128, 0 +: 128] = bf16(sums / row_sum);\n";

struct round {
    double seconds;
    long peak_kibibytes;
    size_t code_bytes;
};

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + (double)time.tv_nsec * 1e-9;
}

/* The process ends soon after, so nothing is released. */
static tilec_status find_kernel(int heads, tilec_kernel **kernel) {
    if (!heads) return tilec_module_kernel(NULL, "attention", kernel);
    char *source;
    size_t length;
    FILE *text = open_memstream(&source, &length);
    if (!text) return TILEC_OUT_OF_MEMORY;
    fputs(start_of_kernel, text);
    for (int h = 0; h < heads; h++) fprintf(text, "    const h = %d;\n%s", h, rest_of_head);
    fputs("}\n", text);
    if (fclose(text) != 0) return TILEC_OUT_OF_MEMORY;
    tilec_module *module;
    tilec_status status = tilec_module_create(source, NULL, &module);
    return status == TILEC_OK ? tilec_module_kernel(module, "heads", kernel) : status;
}

static bool compile(const struct workload *workload, struct round *round) {
    enum { B = 4, H = 16, L = 4096, D = 128 };
    const tilec_tensor tensor = {.type = TILEC_BF16,
                                 .rank = 4,
                                 .extents = {B, H, L, D},
                                 .strides = {(int64_t)H * L * D, (int64_t)L * D, D, 1}};
    const tilec_arg args[] = {tilec_tensor_arg("q", &tensor), tilec_tensor_arg("k", &tensor),
                              tilec_tensor_arg("v", &tensor),
                              tilec_integer_arg("causal", workload->causal)};
    tilec_kernel *kernel;
    char *code;
    double start = now();
    if (find_kernel(workload->heads, &kernel) != TILEC_OK ||
        tilec_emit(kernel, "sm_90a", args, sizeof args / sizeof *args, NULL, &code,
                   &round->code_bytes) != TILEC_OK) {
        fprintf(stderr, "%s\n", tilec_error());
        return false;
    }
    round->seconds = now() - start;
    tilec_free(code);
    return true;
}

/* `round` is in memory that the child shares. */
static bool compile_in_child(const struct workload *workload, struct round *round) {
    pid_t child = fork();
    if (child == 0) _exit(compile(workload, round) ? EXIT_SUCCESS : EXIT_FAILURE);
    int status;
    struct rusage usage;
    if (child < 0 || wait4(child, &status, 0, &usage) < 0) return false;
    round->peak_kibibytes = usage.ru_maxrss;
    return status == 0;
}

static int compare_rounds(const void *left, const void *right) {
    const struct round *a = left, *b = right;
    return (a->seconds > b->seconds) - (a->seconds < b->seconds);
}

int main(void) {
    struct round *rounds = mmap(NULL, ROUNDS * sizeof *rounds, PROT_READ | PROT_WRITE,
                                MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (rounds == MAP_FAILED) {
        perror("mmap");
        return EXIT_FAILURE;
    }
    for (size_t w = 0; w < sizeof workloads / sizeof *workloads; w++) {
        long peak = 0;
        for (int i = 0; i < ROUNDS; i++) {
            if (!compile_in_child(&workloads[w], &rounds[i])) {
                fputs("the compilation failed\n", stderr);
                return EXIT_FAILURE;
            }
            if (rounds[i].peak_kibibytes > peak) peak = rounds[i].peak_kibibytes;
        }
        qsort(rounds, ROUNDS, sizeof *rounds, compare_rounds);
        printf("%-16s %6.2f ms (median of %d, fastest %.2f), %.1f MB at peak, %zu bytes of PTX\n",
               workloads[w].name, rounds[ROUNDS / 2].seconds * 1e3, ROUNDS, rounds[0].seconds * 1e3,
               (double)peak * 1024e-6, rounds[0].code_bytes);
    }
    return EXIT_SUCCESS;
}
