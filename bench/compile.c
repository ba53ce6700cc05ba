/* Measures the way from source to PTX text for the library's attention (bf16, head size 128,
 * sm_90a). Each round is a new process, so the time includes parsing the library and first touching
 * every page, and the memory is the peak of that whole process. */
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

static bool compile(bool causal, struct round *round) {
    enum { B = 4, H = 16, L = 4096, D = 128 };
    const tilec_tensor tensor = {.type = TILEC_BF16,
                                 .rank = 4,
                                 .extents = {B, H, L, D},
                                 .strides = {(int64_t)H * L * D, (int64_t)L * D, D, 1}};
    const tilec_arg args[] = {tilec_tensor_arg("q", &tensor), tilec_tensor_arg("k", &tensor),
                              tilec_tensor_arg("v", &tensor), tilec_integer_arg("causal", causal)};
    tilec_kernel *kernel;
    char *code;
    double start = now();
    if (tilec_module_kernel(NULL, "attention", &kernel) != TILEC_OK ||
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
static bool compile_in_child(bool causal, struct round *round) {
    pid_t child = fork();
    if (child == 0) _exit(compile(causal, round) ? EXIT_SUCCESS : EXIT_FAILURE);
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
    for (int causal = 0; causal <= 1; causal++) {
        long peak = 0;
        for (int i = 0; i < ROUNDS; i++) {
            if (!compile_in_child(causal, &rounds[i])) {
                fputs("the compilation failed\n", stderr);
                return EXIT_FAILURE;
            }
            if (rounds[i].peak_kibibytes > peak) peak = rounds[i].peak_kibibytes;
        }
        qsort(rounds, ROUNDS, sizeof *rounds, compare_rounds);
        printf("%-16s %6.2f ms (median of %d, fastest %.2f), %.1f MB at peak, %zu bytes of PTX\n",
               causal ? "attention_causal" : "attention", rounds[ROUNDS / 2].seconds * 1e3, ROUNDS,
               rounds[0].seconds * 1e3, (double)peak * 1024e-6, rounds[0].code_bytes);
    }
    return EXIT_SUCCESS;
}
