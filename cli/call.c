#include "call.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "claims.h"
#include "files.h"
#include "report.h"
#include "values.h"

tilec_status subject_open(struct subject *subject, const char *text) {
    *subject = (struct subject){0};
    if (text[name_length(text)] == '\0') {
        subject->kernel_name = text;
        return TILEC_OK;
    }
    subject->path = allocate_text("%s", text);
    char *colon = strrchr(subject->path, ':');
    if (colon && colon[1] && colon[1 + name_length(colon + 1)] == '\0' && !file_exists(text)) {
        *colon = '\0';
        subject->kernel_name = colon + 1;
    }
    tilec_status status = tilec_module_load(subject->path, NULL, &subject->module);
    claim_input(subject->path, "the kernel's source");
    const char *import;
    for (size_t i = 0; (import = tilec_module_import(subject->module, i)); i++)
        claim_input(import, "imported by the kernel's source");
    return status;
}

void subject_close(struct subject *subject) {
    tilec_module_release(subject->module);
    free(subject->path);
}

/* A pipe cannot be read a second time for the check. */
void load_tuning(tilec_module *module, const char *path) {
    if (!path) return;
    struct stat file;
    must(tilec_module_load_tuning(module, path));
    if (stat(path, &file) == 0 && S_ISREG(file.st_mode) &&
        tilec_module_check_tuning(module, path) != TILEC_OK)
        fprintf(stderr, "tilec: warning: a tuning row has no effect:\n%s\n", tilec_error());
}

void call_open(struct call *call, const struct request *request) {
    *call = (struct call){0};
    must(subject_open(&call->subject, request->subjects[0]));
    load_tuning(call->subject.module, request->tuning);
    must(tilec_module_kernel(call->subject.module, call->subject.kernel_name, &call->kernel));
}

const char *call_kernel_name(const struct call *call) {
    const struct subject *subject = &call->subject;
    return subject->kernel_name ? subject->kernel_name
                                : tilec_module_kernel_name(subject->module, 0);
}

tilec_param_info param_at(const tilec_kernel *kernel, size_t index) {
    tilec_param_info param = {.size = sizeof param};
    must(tilec_kernel_param(kernel, index, &param));
    return param;
}

/* All zeros for a type, an extent or a `tune`, which only the library knows by name. */
static tilec_param_info param_named(const tilec_kernel *kernel, const char *name) {
    for (size_t i = 0; i < tilec_kernel_param_count(kernel); i++) {
        tilec_param_info param = param_at(kernel, i);
        if (strcmp(param.name, name) == 0) return param;
    }
    return (tilec_param_info){0};
}

bool is_tensor(tilec_param_kind kind) {
    return kind == TILEC_PARAM_IN || kind == TILEC_PARAM_OUT || kind == TILEC_PARAM_INOUT;
}

static _Noreturn void fail_value(const tilec_kernel *kernel, const struct setting *setting,
                                 const tilec_param_info *param) {
    const char *name = setting->name, *value = setting->value;
    if (param->type == TILEC_BOOL) fail_usage("%s=%s: expected true or false", name, value);
    if (param->type)
        fail_usage("%s=%s: expected a number of type %s", name, value,
                   tilec_type_name(param->type));
    if (param->name) fail_usage("%s=%s: expected a number", name, value);

    char *tensors = allocate_text("%s", "");
    for (size_t i = 0; i < tilec_kernel_param_count(kernel); i++) {
        tilec_param_info other = param_at(kernel, i);
        if (!is_tensor(other.kind)) continue;
        char *longer = allocate_text("%s%s%s", tensors, *tensors ? ", " : "", other.name);
        free(tensors);
        tensors = longer;
    }
    fail_usage("%s=%s: the value is no number, bool or type, and '%s' is not one of the kernel's "
               "tensors (%s)",
               name, value, name, tensors);
}

static tilec_arg read_choice(const tilec_param_info *param, const char *value) {
    char *names = allocate_text("%s", "");
    for (int i = 0; param->choices[i]; i++) {
        if (strcmp(param->choices[i], value) == 0) {
            free(names);
            return tilec_integer_arg(param->name, i);
        }
        char *longer = allocate_text("%s%s%s", names, i ? ", " : "", param->choices[i]);
        free(names);
        names = longer;
    }
    fail_usage("%s=%s: expected one of %s", param->name, value, names);
}

static struct operand *add_operand(struct call *call, const tilec_param_info *param) {
    struct operand *operand = &call->operands[call->operand_count++];
    *operand = (struct operand){.name = param->name, .kind = param->kind};
    call->args[call->arg_count++] = tilec_tensor_arg(param->name, &operand->array.view);
    return operand;
}

/* An `out` tensor takes only its type and shape from the value. */
static void read_tensor(struct operand *operand, const char *value, bool with_data) {
    const char *name = operand->name;
    bool is_output = operand->kind == TILEC_PARAM_OUT;
    if (is_output && !strchr(value, ':') && !file_exists(value))
        fail_usage("%s=%s: '%s' is an output; --out DIR saves it as DIR/%s.npy", name, value, name,
                   name);
    operand->array = parse_tensor(name, value, with_data && !is_output);
}

void call_read_arguments(struct call *call, const struct request *request, bool with_data) {
    size_t most = request->setting_count + tilec_kernel_param_count(call->kernel);
    call->args = allocate(most, sizeof *call->args);
    call->operands = allocate(most, sizeof *call->operands);

    for (size_t i = 0; i < request->setting_count; i++) {
        const char *name = request->settings[i].name, *value = request->settings[i].value;
        tilec_param_info param = param_named(call->kernel, name);
        if (param.choices) {
            call->args[call->arg_count++] = read_choice(&param, value);
        } else if (!is_tensor(param.kind)) {
            if (!parse_scalar(name, value, param.type, &call->args[call->arg_count++]))
                fail_value(call->kernel, &request->settings[i], &param);
        } else if (param.optional && strcmp(value, "none") == 0) {
            call->args[call->arg_count++] = tilec_tensor_arg(name, NULL);
        } else {
            read_tensor(add_operand(call, &param), value, with_data);
        }
    }
}

static bool is_mentioned(const struct call *call, const char *name) {
    for (size_t i = 0; i < call->arg_count; i++)
        if (strcmp(call->args[i].name, name) == 0) return true;
    return false;
}

void call_add_outputs(struct call *call, bool optional_too) {
    for (size_t i = 0; i < tilec_kernel_param_count(call->kernel); i++) {
        tilec_param_info param = param_at(call->kernel, i);
        if (param.kind != TILEC_PARAM_OUT || is_mentioned(call, param.name)) continue;
        if (param.optional && !optional_too) continue;
        struct array array = {0};
        must(tilec_kernel_output(call->kernel, call->args, call->arg_count, param.name,
                                 &array.view));
        array_lay_out(&array, param.name);
        add_operand(call, &param)->array = array;
    }
}

void call_move_to_device(struct call *call, const char *device,
                         const tilec_stream_options *options) {
    must(tilec_device_open(device, &call->device));
    must(tilec_stream_create(call->device, options, &call->stream));
    for (size_t i = 0; i < call->operand_count; i++) {
        struct array *array = &call->operands[i].array;
        size_t bytes = array_bytes(array);
        must(tilec_buffer_create(call->device, bytes, NULL, &array->view.buffer));
        if (!array->data) array_fill_zeros(array);
        must(tilec_buffer_write(call->stream, array->view.buffer, 0, array->data, bytes));
        free(array->data);
        array->data = NULL;
    }
}

void call_launch(const struct call *call, const struct request *request) {
    must(tilec_launch(call->stream, call->kernel, call->args, call->arg_count, &request->compile));
}

static void note_interpreting(tilec_device *device) {
    tilec_statistics counts = {.size = sizeof counts};
    must(tilec_device_statistics(device, &counts));
    if (counts.interpreted)
        fputs("tilec: with no C compiler, a kernel was interpreted, which is slow\n", stderr);
}

void call_close(struct call *call) {
    if (call->device) note_interpreting(call->device);
    for (size_t i = 0; i < call->operand_count; i++) {
        tilec_buffer_release(call->operands[i].array.view.buffer);
        free(call->operands[i].array.data);
    }
    free(call->operands);
    free(call->args);
    tilec_stream_release(call->stream);
    tilec_device_release(call->device);
    subject_close(&call->subject);
}
