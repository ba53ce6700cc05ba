/* Compiling without a device: a kernel's code, and the reasons for it. */
#include "runtime/runtime.h"

#include <stdlib.h>
#include <string.h>

static void print_ir(struct job *job, void *data) {
    struct program *program = data;
    struct text text = {.arena = &job->kept};
    ir_print(program->kernel, &text);
    program->code = text.data;
    program->code_bytes = text.length;
}

/* What runs on a target with no code format is the IR itself. */
static tilec_status copy_code(struct program *program, char **code, size_t *bytes) {
    if (!program->code) TRY(job_run(&program->job, print_ir, program));
    *code = malloc(program->code_bytes + 1);
    if (!*code) return out_of_memory();
    memcpy(*code, program->code, program->code_bytes + 1);
    if (bytes) *bytes = program->code_bytes;
    return TILEC_OK;
}

tilec_status tilec_emit(tilec_kernel *kernel, const char *target, const tilec_arg *args,
                        size_t count, const tilec_emit_options *options, char **code,
                        size_t *bytes) {
    NEED(code);
    *code = NULL;
    if (bytes) *bytes = 0;
    NEED(kernel);
    NEED(target);
    if (count) NEED(args);

    struct target described;
    tilec_emit_options chosen;
    TRY(target_find(target, &described));
    TRY(READ_SIZED(tilec_emit_options, &chosen, options));
    struct request request = {.target = &described, .ir_after = chosen.ir_after};
    TRY(READ_SIZED(tilec_compile_options, &request.options, chosen.compile));

    struct program program = {0};
    tilec_status status = kernel->functions->compile(kernel, args, count, request, &program);
    if (status == TILEC_OK) program_warn(&program, &request.options);
    if (status == TILEC_OK) status = copy_code(&program, code, bytes);
    job_free(&program.job);
    return status;
}

static tilec_status explain_launch(struct request request, void *data) {
    char **text = data;
    struct program program = {0};
    tilec_status status = compile(&request, &program);
    size_t length = *text ? strlen(*text) : 0;
    char *longer = status == TILEC_OK ? realloc(*text, length + program.code_bytes + 1) : NULL;
    if (longer) {
        memcpy(longer + length, program.code, program.code_bytes + 1);
        *text = longer;
        program_warn(&program, &request.options);
    }
    job_free(&program.job);
    return status == TILEC_OK && !longer ? out_of_memory() : status;
}

tilec_status tilec_explain(tilec_kernel *kernel, const char *target, const tilec_arg *args,
                           size_t count, const tilec_compile_options *options, char **text) {
    NEED(text);
    *text = NULL;
    NEED(kernel);
    NEED(target);
    if (count) NEED(args);

    struct target described;
    TRY(target_find(target, &described));
    struct request request = {
        .target = &described, .explains = true, .visit = explain_launch, .visitor = (void *)text};
    TRY(READ_SIZED(tilec_compile_options, &request.options, options));
    tilec_status status = kernel->functions->compile(kernel, args, count, request, NULL);
    if (status != TILEC_OK) free(*text), *text = NULL;
    return status;
}

void tilec_free(void *memory) { free(memory); }
