/* Writes the C of the baseline: general variants of the library's kernels, which the build links in
 * for machines with no C compiler. See docs/cpu.md.
 *
 *     baseline ARCHITECTURE FOLDER FILES
 *
 * It makes up calls from the table of operations, the commonest first, and passes over those that
 * an operation refuses. Each operation gets variants until its allowance is spent, which bounds the
 * library's size and the build's time. The choice decides only what is fast: a launch looks for its
 * own code by its hash, and is interpreted if that is not there. */
#include "base/file.h"
#include "base/text.h"
#include "driver/cpu/cpu.h"
#include "ops/core/operation.h"
#include "plan/formula.h"

#include <stdio.h>
#include <stdlib.h>

const struct baseline baseline = {.target = ""};

static const char kernel_mark[] = "/* ---- The kernel ---- */"; /* after the prelude */

enum { ALLOWANCE = 800 << 10 };              /* bytes of C; 100 KiB take a second to compile */
enum { TRAINING_ALLOWANCE = ALLOWANCE / 6 }; /* few machines that train lack a compiler */

/* ---- Variants ---- */

struct variant {
    const struct signature *signature;
    struct binding binding;
    struct program program;
};

struct collection {
    struct job job;
    struct target target;
    LIST(struct variant *) tried; /* only to save compiling one again */
    LIST(const struct program *) distinct;
    size_t allowance; /* that the operation has left */
    int served;       /* its variants so far, with those that it shares */
};

static bool suits(const struct variant *variant, const struct request *request) {
    const struct binding *own = &variant->binding, *wanted = request->binding;
    if (variant->signature != request->signature ||
        memcmp(own->types, wanted->types, sizeof own->types) != 0)
        return false;
    for (int i = 0; i < request->signature->count; i++) {
        const struct argument *a = &own->call.arguments[i], *b = &wanted->call.arguments[i];
        bool is_const = request->signature->parameters[i].kind == TILEC_PARAM_CONST;
        if (a->present != b->present || (is_const && a->bits != b->bits)) return false;
    }
    return guards_hold(variant->program.plan, &wanted->call);
}

/* Tells whether the baseline has the program now. */
static bool keep(struct collection *all, const struct program *program) {
    for (int i = 0; i < all->distinct.count; i++)
        if (strcmp(all->distinct.items[i]->code, program->code) == 0) return true;
    size_t bytes = strlen(strstr(program->code, kernel_mark));
    if (bytes > all->allowance) return false;
    all->allowance -= bytes;
    LIST_PUSH(&all->job.kept, all->distinct, program);
    return true;
}

static tilec_status collect(struct request request, void *data) {
    struct collection *all = data;
    struct arena *arena = &all->job.kept;
    for (int i = 0; i < all->tried.count; i++)
        if (suits(all->tried.items[i], &request)) return TILEC_OK;

    struct variant *variant = NEW(arena, struct variant);
    *variant = (struct variant){request.signature, .binding = *request.binding};
    request.target = &all->target;
    request.general = true;
    tilec_status status = compile(&request, &variant->program);
    arena_free(&variant->program.job.scratch);
    if (status != TILEC_OK) {
        job_free(&variant->program.job);
        return status;
    }
    LIST_PUSH(arena, all->tried, variant);
    all->served += keep(all, &variant->program);
    return TILEC_OK;
}

/* ---- Calls ---- */

enum { USUAL = 128, LONG = 1 << 16, FEW = 8, BATCH = '.' };

/* A call with the first operand's type, at most one unusual extent, and at most one option. */
struct sample {
    tilec_type type;
    char letter;
    int64_t extent;
    const struct operand *option;
    int64_t value; /* if that is a scalar */

    /* As for one token or one query: the batch is 1, and so is the first operand's axis before its
     * last. A second operand of that type is transposed, as a model's weights are. */
    bool single;
};

static tilec_tensor tensor_of(const struct sample *sample, const struct operation *operation,
                              const struct operand *operand) {
    const struct operand *first = operation->operands;
    const char *rows = first->length > 1 ? &first->axes[first->length - 2] : "";
    tilec_tensor tensor = {.type = operand->type ? operand->type : sample->type};
    if (operand == first && first->type_letter == 'I') tensor.type = TILEC_I64;
    for (const char *axis = operand->axes; *axis; axis++) {
        if (*axis == axis[1]) continue; /* the three dots are one axis */
        bool one = sample->single && (*axis == BATCH || *axis == *rows);
        tensor.extents[tensor.rank++] = *axis == sample->letter ? sample->extent : one ? 1 : USUAL;
    }
    view_make_dense(&tensor, NULL);
    if (sample->single && operand == first + 1 && tensor.rank >= 2) {
        tensor.strides[tensor.rank - 1] = tensor.extents[tensor.rank - 2];
        tensor.strides[tensor.rank - 2] = 1;
    }
    return tensor;
}

/* Whether it gives the best k, which are usually few. */
static bool takes_k(const struct operation *operation) {
    for (const struct operand *operand = operation->operands; operand->name; operand++)
        if (!operand->axes && strcmp(operand->name, "k") == 0) return true;
    return false;
}

static void try_call(struct collection *all, const struct operation *operation,
                     struct sample sample) {
    const struct operand *first = operation->operands, *option = sample.option;
    bool is_quantised = first->type == TILEC_U8; /* its extents follow from its format */
    bool alike = first[1].kind == TILEC_PARAM_IN && first[1].type_letter == first->type_letter;
    const struct operand *given[] = {is_quantised ? NULL : first, alike ? first + 1 : NULL, option};
    tilec_tensor tensors[COUNT_OF(given)];
    tilec_arg args[COUNT_OF(given) + 2];
    size_t count = 0;
    for (int i = 0; i < COUNT_OF(given); i++) {
        if (given[i] && given[i]->axes) {
            tensors[i] = tensor_of(&sample, operation, given[i]);
            args[count++] = tilec_tensor_arg(given[i]->name, &tensors[i]);
        } else if (given[i]) {
            args[count++] = tilec_integer_arg(given[i]->name, sample.value);
        }
    }
    const char letter[] = {sample.letter, '\0'};
    if (*letter) args[count++] = tilec_integer_arg(letter, sample.extent);
    if (takes_k(operation)) args[count++] = tilec_integer_arg("k", FEW);

    tilec_kernel *kernel;
    if (tilec_module_kernel(NULL, operation->name, &kernel) != TILEC_OK)
        job_exit(&all->job, TILEC_INTERNAL_ERROR);
    struct request request = {.target = &all->target, .visit = collect, .visitor = all};
    kernel_visit_launches(kernel, args, count, request);
}

/* Each axis of the required inputs in turn has that extent. The later inputs go first, since they
 * are the ones that are large: the weights, the keys, the base. */
static void try_extent(struct collection *all, const struct operation *operation,
                       struct sample sample, int64_t extent) {
    sample.extent = extent;
    for (int i = MAX_OPERANDS - 1; i >= 0; i--) {
        const struct operand *operand = &operation->operands[i];
        if (!operand->axes || operand->optional || operand->kind == TILEC_PARAM_OUT) continue;
        for (const char *axis = operand_axes(operand); (sample.letter = *axis); axis++)
            try_call(all, operation, sample);
    }
}

static void try_common_extents(struct collection *all, const struct operation *operation,
                               struct sample sample) {
    static const int64_t extents[] = {LONG, USUAL, USUAL / 2};
    for (int i = 0; i < 2 * COUNT_OF(extents); i++) {
        sample.single = i % 2;
        try_extent(all, operation, sample, extents[i / 2]);
    }
    try_call(all, operation, sample); /* it may have no axes but the batch */
}

/* Each flag and each of a list of choices, or else each optional tensor. */
static void try_options(struct collection *all, const struct operation *operation, bool tensors) {
    for (const struct operand *option = operation->operands; option->name; option++) {
        struct sample sample = {TILEC_F32, .option = option};
        int values = option->axes                             ? tensors && option->optional
                     : !tensors && option->type == TILEC_BOOL ? 2
                                                              : 0;
        while (!tensors && option->choices && option->choices[values]) values++;
        for (; sample.value < values; sample.value++) try_common_extents(all, operation, sample);
    }
}

static void try_operation(struct collection *all, const struct operation *operation) {
    const struct sample plain = {.type = TILEC_F32};
    bool trains = strstr(operation->name, "_backward") || strstr(operation->name, "cross_entropy");
    all->allowance = trains ? TRAINING_ALLOWANCE : ALLOWANCE;
    all->served = 0;
    try_common_extents(all, operation, plain);
    if (operation->is_uncommon) return;
    try_call(all, operation, (struct sample){.type = TILEC_BF16});
    try_call(all, operation, (struct sample){.type = TILEC_F16});
    try_options(all, operation, false);
    try_common_extents(all, operation, (struct sample){.type = TILEC_BF16});
    try_common_extents(all, operation, (struct sample){.type = TILEC_F16});
    try_extent(all, operation, plain, 1);
    try_extent(all, operation, plain, 2 * (int64_t)USUAL);
    try_options(all, operation, true);
}

/* ---- The C. Kernels share files, and in each the prelude and the helpers that it defines. ---- */

/* A line that starts at the margin and has a parenthesis or a bracket is a function or a table,
 * whose name must be made this kernel's own; or else a macro, with no space before that, which
 * defines helpers. */
static void put_kernel(struct text *out, const char *code, int number) {
    struct text undo = {.arena = out->arena};
    text_puts(&undo, "");
    for (const char *line = strstr(code, kernel_mark), *end; (end = strchr(line, '\n'));
         line = end + 1) {
        const char *open = line + strcspn(line, "([\n"), *name = open;
        while (name > line && name[-1] != ' ') name--;
        int length = (int)(open - name);
        bool at_margin = *open != '\n' && !strchr(" /", *line);
        if (at_margin && name == line &&
            strstr(out->data, arena_printf(out->arena, "\n%.*s\n", (int)(end - line), line)))
            continue;
        if (at_margin && name > line) {
            text_printf(out, "#define %.*s baseline%d_%.*s\n", length, name, number, length, name);
            text_printf(&undo, "#undef %.*s\n", length, name);
        }
        text_append(out, line, (size_t)(end + 1 - line));
    }
    text_puts(out, undo.data);
}

/* A file that would not change keeps its date, and is not compiled again. */
static void write_file(const struct text *text, const char *path) {
    char *old;
    size_t length;
    bool same = file_read(path, SIZE_MAX, &old, &length) == TILEC_OK && !strcmp(old, text->data);
    free(old);
    if (same) return;
    remove(path);
    if (!file_append(path, text->data, text->length))
        fail(text->arena->job, TILEC_FILE_ERROR, NULL, "cannot write %s", path);
}

static void write_kernels(struct collection *all, const char *folder, int files) {
    struct arena *arena = &all->job.scratch;
    const char *prelude = strchr(all->distinct.items[0]->code, '\n');
    for (int file = 0; file < files; file++) {
        struct text out = {.arena = arena};
        text_append(&out, prelude, (size_t)(strstr(prelude, kernel_mark) - prelude));
        for (int i = file; i < all->distinct.count; i += files)
            put_kernel(&out, all->distinct.items[i]->code, i);
        write_file(&out, arena_printf(arena, "%s/kernels%d.c", folder, file + 1));
    }
}

static void write_index(struct collection *all, const char *folder, const char *summary) {
    struct text out = {.arena = &all->job.scratch};
    text_printf(&out, "%s\n#include \"driver/cpu/cpu.h\"\n\n", summary);
    for (int i = 0; i < all->distinct.count; i++)
        text_printf(&out, "cpu_entry baseline%d_" CPU_ENTRY_NAME ";\n", i);
    text_puts(&out, "\nstatic const struct baseline_kernel kernels[] = {\n");
    for (int i = 0; i < all->distinct.count; i++) {
        const struct program *program = all->distinct.items[i];
        uint8_t digest[SHA256_BYTES];
        sha256_of(program->code, program->code_bytes, digest);
        text_puts(&out, "    {{");
        for (int j = 0; j < SHA256_BYTES; j++) text_printf(&out, "%d,", digest[j]);
        text_printf(&out, "}, baseline%d_" CPU_ENTRY_NAME "}, /* %s */\n", i, program->plan->name);
    }
    text_printf(&out, "};\n\nconst struct baseline baseline = {\"%s\", %d, kernels};\n",
                all->target.name, all->distinct.count);
    write_file(&out, arena_printf(out.arena, "%s/index.c", folder));
}

struct order {
    struct collection *all;
    const char *folder;
    int files;
};

static void make_baseline(struct job *job, void *data) {
    const struct order *order = data;
    struct text summary = {.arena = &job->scratch};
    for (int i = 0; operations[i]; i++) {
        try_operation(order->all, operations[i]);
        text_printf(&summary, "/* %s: %d variants */\n", operations[i]->name, order->all->served);
    }
    write_kernels(order->all, order->folder, order->files);
    write_index(order->all, order->folder, summary.data);
}

int main(int argc, char **argv) {
    static struct collection all;
    struct order order = {&all, argc == 4 ? argv[2] : NULL, 0};
    if (order.folder) order.files = (int)strtol(argv[3], NULL, 10);
    if (order.files < 1 || !cpu_architecture_named(argv[1])) {
        fputs("usage: baseline CPU-ARCHITECTURE FOLDER FILES\n", stderr);
        return 2;
    }
    if (target_find(argv[1], &all.target) == TILEC_OK &&
        job_run(&all.job, make_baseline, &order) == TILEC_OK)
        return EXIT_SUCCESS;
    fprintf(stderr, "baseline: %s\n", tilec_error());
    return EXIT_FAILURE;
}
