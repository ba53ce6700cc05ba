/* tilec emit, explain and check, which compile for an architecture and need no device. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "call.h"
#include "files.h"
#include "report.h"

static tilec_status compile(struct call *call, const struct request *request, char **code,
                            size_t *bytes) {
    tilec_emit_options options = {
        .size = sizeof options, .compile = &request->compile, .ir_after = request->ir_after};
    call_read_arguments(call, request, false);
    return tilec_emit(call->kernel, request->target ? request->target : "ref", call->args,
                      call->arg_count, &options, code, bytes);
}

int command_emit(const struct request *request) {
    if (!request->target) fail_usage("emit needs --target ARCH");
    struct call call;
    char *code;
    size_t bytes;
    call_open(&call, request);
    must(compile(&call, request, &code, &bytes));
    if (request->out_file) {
        draft_file(request->out_file, NULL, 0, code, bytes);
        publish_drafts();
    } else if (memchr(code, 0, bytes) && isatty(STDOUT_FILENO)) {
        fail("the code for %s is binary; give -o FILE, or a pipe", request->target);
    } else {
        fwrite(code, 1, bytes, stdout);
    }
    tilec_free(code);
    call_close(&call);
    return EXIT_SUCCESS;
}

int command_explain(const struct request *request) {
    if (!request->target) fail_usage("explain needs --target ARCH");
    struct call call;
    char *text;
    call_open(&call, request);
    call_read_arguments(&call, request, false);
    must(tilec_explain(call.kernel, request->target, call.args, call.arg_count, &request->compile,
                       &text));
    fputs(text, stdout);
    tilec_free(text);
    call_close(&call);
    return EXIT_SUCCESS;
}

static bool check_kernel(tilec_module *module, const char *name, const struct request *request) {
    struct call call = {0};
    char *code = NULL;
    size_t bytes;
    tilec_status status = tilec_module_kernel(module, name, &call.kernel);
    if (status == TILEC_OK) status = compile(&call, request, &code, &bytes);
    if (status != TILEC_OK) report(status);
    tilec_free(code);
    call_close(&call);
    return status == TILEC_OK;
}

/* Of several kernels, each gets the settings that it has names for. One that none has is an error.
 */
static bool check_module(tilec_module *module, const struct request *request) {
    bool passed = true, *known = allocate(request->setting_count + 1, sizeof *known);
    struct request own = *request;
    own.settings = allocate(request->setting_count + 1, sizeof *own.settings);
    const char *name;
    tilec_kernel *kernel;
    for (int checks = 0; checks < 2; checks++) {
        for (size_t i = 0; (name = tilec_module_kernel_name(module, i)); i++) {
            must(tilec_module_kernel(module, name, &kernel));
            own.setting_count = 0;
            for (size_t j = 0; j < request->setting_count; j++) {
                bool has =
                    tilec_kernel_name_kind(kernel, request->settings[j].name) != TILEC_NAME_UNKNOWN;
                known[j] |= has;
                if (has || !known[j]) own.settings[own.setting_count++] = request->settings[j];
            }
            if (checks && !check_kernel(module, name, &own)) passed = false;
        }
    }
    free(own.settings);
    free(known);
    return passed;
}

static bool check_subject(const char *text, const struct request *request) {
    struct subject subject;
    tilec_status status = subject_open(&subject, text);
    bool passed = false;
    if (status != TILEC_OK)
        report(status);
    else if (subject.kernel_name)
        passed = check_kernel(subject.module, subject.kernel_name, request);
    else
        passed = check_module(subject.module, request);
    subject_close(&subject);
    return passed;
}

/* Goes on after a failure, to show the first error of every kernel. */
int command_check(const struct request *request) {
    bool passed = request->subject_count > 0 || check_module(NULL, request);
    for (size_t i = 0; i < request->subject_count; i++)
        if (!check_subject(request->subjects[i], request)) passed = false;
    return passed ? EXIT_SUCCESS : EXIT_FAILURE;
}
