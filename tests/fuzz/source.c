/* Source, from its characters to a target's code. The last three bytes, which in a seed end a
 * comment, choose the target, the first type parameter and the flags. */
#include "fuzz.h"
#include "runtime/runtime.h"

#include <ctype.h>
#include <stdlib.h>

enum { MOST_KERNELS = 4, ALL_FLAGS = 2 * TILEC_TF32 - 1 };

static const char *const targets[] = {
    "ref",
    "x86-64-v3",
    "aarch64",
    "sm_75",
    "sm_80",
    "sm_90a",
    "apple8",
    "apple10+tensor_ops",
    "vulkan1.1",
    "vulkan1.3+i64+f64+subgroup32",
    "vulkan1.3+i64+storage16+subgroup32+matrix_f16_16x16x16+matrix2",
};

static void try_kernels(const tilec_module *module, const uint8_t settings[3]) {
    const char *target = targets[settings[0] % COUNT_OF(targets)];
    tilec_type type = (tilec_type)(TILEC_BOOL + settings[1] % TILEC_F64);
    for (int i = 0; i < module->count && i < MOST_KERNELS; i++) {
        tilec_kernel *kernel = &module->kernels[i];
        tilec_arg arg = tilec_type_arg("T", type);
        try_kernel(kernel, target, &arg, tilec_kernel_name_kind(kernel, "T") == TILEC_NAME_TYPE,
                   settings[2] & ALL_FLAGS);
    }
}

/* As one more file of the library, the input can import from there and not from the disk. */
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    char *text = copy_of(data, size);
    struct builtin_file files[MAX_FILES] = {{.path = "input.tile", .text = text}};
    for (int i = 0; library_files[i].path; i++) files[i + 1] = library_files[i];
    tilec_module *module;
    if (accepted(module_parse((struct source){files->path, text, size}, files, &module))) {
        if (module->count) try_kernels(module, data + size - 3);
        tilec_module_release(module);
    }
    free(text);
    return 0;
}

/* ---- Mutations that the grammar survives, which few of libFuzzer's own are ---- */

__attribute__((weak)) size_t LLVMFuzzerMutate(uint8_t *data, size_t size, size_t capacity);
size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t capacity, unsigned seed);

struct span {
    size_t start, end;
};

static bool in_word(int byte) { return isalnum(byte) || byte == '_'; }
static bool in_number(int byte) { return isdigit(byte); }
static bool in_operator(int byte) { return byte && strchr("+-*/%<>=!&|^", byte); }
static bool in_operand(int byte) { return !strchr("()[]{},;=\n", byte); }
static bool in_line(int byte) { return byte != '\n'; }

/* The first run of such bytes from a random place on. It is empty if there is none. */
static struct span pick(const uint8_t *data, size_t size, bool (*belongs)(int), unsigned *seed) {
    size_t start = (size_t)rand_r(seed) % size;
    while (start < size && !belongs(data[start])) start++;
    size_t end = start;
    while (start && end < size && belongs(data[start - 1])) start--;
    while (end < size && belongs(data[end])) end++;
    return (struct span){start, end};
}

/* Puts a copy of one piece of the text in the place of another of its kind, or a line after one. */
size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t capacity, unsigned seed) {
    static bool (*const kinds[])(int) = {in_word, in_number, in_operator, in_operand, in_line};
    if (!size || rand_r(&seed) % 3 == 0) return LLVMFuzzerMutate(data, size, capacity);
    bool (*belongs)(int) = kinds[rand_r(&seed) % COUNT_OF(kinds)];
    struct span from = pick(data, size, belongs, &seed), to = pick(data, size, belongs, &seed);
    if (belongs == in_line && rand_r(&seed) % 2) to.start = to.end;

    size_t length = from.end - from.start, new_size = size - (to.end - to.start) + length;
    if (new_size > capacity) return size;
    char *piece = copy_of(data + from.start, length);
    memmove(data + to.start + length, data + to.end, size - to.end);
    memcpy(data + to.start, piece, length);
    free(piece);
    return new_size;
}
