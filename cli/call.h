/* From the command line to a kernel and its arguments, and from there onto a device. */
#pragma once

#include "array.h"
#include "commands.h"

/* What FILE.tile, FILE.tile:KERNEL or the name of a library operation stands for. */
struct subject {
    char *path;              /* NULL for the library */
    const char *kernel_name; /* NULL if none was named */
    tilec_module *module;
};

/* The subject must be closed even if opening it fails. */
tilec_status subject_open(struct subject *subject, const char *text);
void subject_close(struct subject *subject);

/* Gives a module, or the library, its rows of a tuning file, and warns of one that looks mistyped.
 * The path may be NULL. */
void load_tuning(tilec_module *module, const char *path);

tilec_param_info param_at(const tilec_kernel *kernel, size_t index);
bool is_tensor(tilec_param_kind kind);

struct operand {
    const char *name;
    tilec_param_kind kind;
    struct array array;
};

struct call {
    struct subject subject;
    tilec_kernel *kernel;
    tilec_arg *args;
    size_t arg_count;
    struct operand *operands; /* the tensors among the arguments */
    size_t operand_count;
    tilec_device *device;
    tilec_stream *stream;
};

/* Opens the request's one subject, with its tuning file, and finds its kernel. */
void call_open(struct call *call, const struct request *request);
const char *call_kernel_name(const struct call *call);

/* Reads the settings as arguments of call->kernel. Without data, tensors get only their shapes. */
void call_read_arguments(struct call *call, const struct request *request, bool with_data);

/* Adds the `out` tensors that the settings do not mention. */
void call_add_outputs(struct call *call, bool optional_too);

/* Opens the device and a stream, and moves the tensors there, with zeros in the `out` ones. */
void call_move_to_device(struct call *call, const char *device,
                         const tilec_stream_options *options);

/* Queues the kernel. */
void call_launch(const struct call *call, const struct request *request);

void call_close(struct call *call);
