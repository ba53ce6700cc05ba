/* Writes the back end's bundle, which serves a CPU that has no C compiler.
 *
 *     write FILE ARCHITECTURE
 *
 * It has the source of all the back end's kernels, and machine code for the launches of the common
 * decoders in F16, Q8_0 and Q4_K_M. These calls are samples of what fuse/ and ops/ plan: a launch
 * that is unlike all of them is interpreted. */
#include "embedded.h"

#include <stdio.h>
#include <stdlib.h>
#include <tilec.h>
#include <tilec_ops.h>

#define COUNT(array) (sizeof(array) / sizeof *(array))
#define EACH(name, ...) for (const int64_t *name = (int64_t[]){__VA_ARGS__, -1}; *name >= 0; name++)

enum { HEADS = 8, GROUPS = 2, KEYS = 256, MANY_KEYS = 8192, COLUMNS = 4096 };

static tilec_module *module;
static tilec_bundle *bundle;
static const char *architecture;

static void check(tilec_status status) {
    if (status == TILEC_OK) return;
    fprintf(stderr, "%s\n", tilec_error());
    exit(EXIT_FAILURE);
}

static void add(const char *name, const tilec_arg *args, size_t count) {
    tilec_kernel *kernel;
    if (tilec_module_kernel(module, name, &kernel) != TILEC_OK)
        check(tilec_module_kernel(NULL, name, &kernel));
    check(tilec_bundle_add(bundle, kernel, count ? architecture : NULL, args, count, NULL, NULL));
}

/* The last axis is dense, or else the one before it. */
static const tilec_tensor *lay_out(tilec_tensor *tensor, int transposed) {
    int64_t stride = 1;
    while (tensor->rank < TILEC_MAX_RANK && tensor->extents[tensor->rank]) tensor->rank++;
    for (int i = 0; i < tensor->rank; i++) {
        int axis = tensor->rank - 1 - (transposed && i < 2 ? 1 - i : i);
        tensor->strides[axis] = stride;
        stride *= tensor->extents[axis];
    }
    return tensor;
}

#define VIEW(of, transposed, ...)                                                                  \
    lay_out(&(tilec_tensor){.type = TILEC_##of, .extents = {__VA_ARGS__}}, transposed)
#define TENSOR(name, of, ...) tilec_tensor_arg(name, VIEW(of, 0, __VA_ARGS__))
#define ROW_IF(wanted, name, ...)                                                                  \
    tilec_tensor_arg(name, (wanted) ? VIEW(F32, 0, __VA_ARGS__) : NULL)
#define INTEGER tilec_integer_arg
#define ADD(name, ...) add(name, (tilec_arg[]){__VA_ARGS__}, COUNT(((tilec_arg[]){__VA_ARGS__})))

static void add_products(int64_t rows, int64_t depth) {
    static const struct {
        tilec_format format;
        int64_t weights, bytes;
    } blocks[] = {
        {TILEC_Q8_0, 32, 34}, {TILEC_Q5_0, 32, 22}, {TILEC_Q4_K, 256, 144}, {TILEC_Q6_K, 256, 210}};
    ADD("matmul", TENSOR("a", F32, rows, depth),
        tilec_tensor_arg("b", VIEW(F16, 1, depth, COLUMNS)), TENSOR("c", F32, rows, COLUMNS),
        INTEGER("allow_rounding", 1));
    for (size_t i = 0; i < COUNT(blocks); i++)
        if (depth % blocks[i].weights == 0)
            ADD("matmul_quant", TENSOR("a", F32, rows, depth),
                TENSOR("w", U8, COLUMNS, depth / blocks[i].weights * blocks[i].bytes),
                INTEGER("format", blocks[i].format), INTEGER("allow_rounding", 1),
                INTEGER("allow_int8", 1));
}

/* Llama's, with and without divisors of the frequencies; Qwen2's, with biases; Qwen3's, with norms.
 */
static void add_heads(int64_t rows, int64_t size) {
    enum { PLAIN, DIVIDED, BIASED, NORMED };
    for (int kind = PLAIN; kind <= NORMED; kind++)
        ADD("heads", TENSOR("positions", I32, 1, rows), INTEGER("mode", kind >= BIASED),
            INTEGER("in_parts", 1), ROW_IF(kind == DIVIDED, "divisors", size / 2),
            TENSOR("q", F32, 1, rows, HEADS, size), TENSOR("q_out", F32, 1, rows, HEADS, size),
            TENSOR("k", F32, 1, rows, GROUPS, size), TENSOR("k_rows", I32, rows),
            TENSOR("k_cache", F16, KEYS, GROUPS, size), TENSOR("v", F32, 1, rows, GROUPS, size),
            TENSOR("v_rows", I32, rows), TENSOR("v_cache", F16, KEYS, GROUPS, size),
            ROW_IF(kind == BIASED, "q_bias", HEADS, size),
            ROW_IF(kind == BIASED, "k_bias", GROUPS, size),
            ROW_IF(kind == BIASED, "v_bias", GROUPS, size),
            ROW_IF(kind == NORMED, "q_weight", size), ROW_IF(kind == NORMED, "k_weight", size));
}

static void add_attention(int64_t rows, int64_t size, int64_t keys) {
    ADD("attention", TENSOR("q", F32, 1, HEADS, rows, size),
        TENSOR("k", F16, 1, GROUPS, keys, size), TENSOR("v", F16, 1, GROUPS, keys, size),
        TENSOR("o", F32, 1, HEADS, rows, size), TENSOR("mask", F16, 1, 1, rows, keys),
        INTEGER("allow_rounding", 1));
}

static void add_norms(int64_t width) {
    enum { BOTH, TOTAL, ADDEND };
    ADD("rms_norm", TENSOR("x", F32, 2, width), TENSOR("weight", F32, width));
    for (int kind = BOTH; kind <= ADDEND; kind++)
        ADD("add_norm", TENSOR("a", F32, 1, 2, width), ROW_IF(kind != TOTAL, "b", 1, 2, width),
            ROW_IF(kind != ADDEND, "total", 2, width), TENSOR("weight", F32, width),
            TENSOR("normed", F32, 2, width));
}

static void add_samples(void) {
    enum { SWIGLU = 2 };
    EACH(rows, 1, 2, 512) EACH(depth, 576, 896, 4096) add_products(*rows, *depth);
    EACH(size, 64, 128) EACH(rows, 1, 512) add_heads(*rows, *size);
    EACH(size, 64, 128)
    EACH(rows, 1, 2, 8, 512) EACH(keys, KEYS, MANY_KEYS) add_attention(*rows, *size, *keys);
    EACH(width, 1024, 2048, 4096, 8192) add_norms(*width);
    EACH(rows, 1, 512) {
        ADD("glu", TENSOR("gate", F32, 1, *rows, COLUMNS), TENSOR("up", F32, 1, *rows, COLUMNS),
            TENSOR("y", F32, *rows, COLUMNS), INTEGER("function", SWIGLU));
        EACH(width, 576, COLUMNS)
        ADD("get_rows", TENSOR("table", F32, 1, 1, KEYS, *width), TENSOR("ids", I32, 1, 1, *rows),
            TENSOR("y", F32, 1, 1, *rows, *width));
    }
}

int main(int argc, char **argv) {
    if (argc != 3) return EXIT_FAILURE;
    architecture = argv[2];
    tilec_module_options options = {sizeof options, KERNELS_PATH};
    check(tilec_module_create(kernel_source, &options, &module));
    check(tilec_bundle_create(NULL, &bundle));
    const char *name;
    for (size_t i = 0; (name = tilec_module_kernel_name(module, i)); i++) add(name, NULL, 0);
    add_samples();

    void *bytes;
    size_t size;
    check(tilec_bundle_bytes(bundle, &bytes, &size));
    FILE *out = fopen(argv[1], "wb");
    bool written = out && fwrite(bytes, 1, size, out) == size;
    tilec_free(bytes);
    if (out && fclose(out) == 0 && written) return EXIT_SUCCESS;
    perror(argv[1]);
    return EXIT_FAILURE;
}
