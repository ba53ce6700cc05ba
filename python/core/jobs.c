/* The other calls that take a kernel's arguments. Their arrays are all the package's own. */
#include "core.h"

#include <tilec_ops.h>

FUNCTION(graph_update) {
    tilec_graph *graph;
    Py_ssize_t index;
    const struct kernel *kernel;
    PyObject *named;
    struct call call;
    tilec_status status;
    PARSE("O&nO&O!", to_graph, &graph, &index, to_kernel, &kernel, &PyDict_Type, &named);
    if (!begin_own_call(&call, core, kernel, named)) return NULL;
    WITHOUT_GIL(status = tilec_graph_update(graph, (size_t)index, call.args, call.count));
    return nothing(status);
}

FUNCTION(emit) {
    const struct kernel *kernel;
    PyObject *named;
    const char *target;
    struct call call;
    PARSE("O&O!s", to_kernel, &kernel, &PyDict_Type, &named, &target);
    if (!begin_own_call(&call, core, kernel, named)) return NULL;

    struct warning *warnings;
    tilec_compile_options compile = options_that_warn(kernel, &warnings);
    tilec_emit_options options = {.size = sizeof options, .compile = &compile};
    char *code;
    size_t size;
    tilec_status status;
    WITHOUT_GIL(
        status = tilec_emit(kernel->handle, target, call.args, call.count, &options, &code, &size));
    PyObject *bytes = issue_warnings(warnings, succeeded(status))
                          ? PyBytes_FromStringAndSize(code, (Py_ssize_t)size)
                          : NULL;
    tilec_free(code);
    return bytes;
}

FUNCTION(explain) {
    const struct kernel *kernel;
    PyObject *named;
    const char *target;
    struct call call;
    PARSE("O&O!s", to_kernel, &kernel, &PyDict_Type, &named, &target);
    if (!begin_own_call(&call, core, kernel, named)) return NULL;

    struct warning *warnings;
    tilec_compile_options options = options_that_warn(kernel, &warnings);
    char *text;
    tilec_status status;
    WITHOUT_GIL(status =
                    tilec_explain(kernel->handle, target, call.args, call.count, &options, &text));
    PyObject *report =
        issue_warnings(warnings, succeeded(status)) ? PyUnicode_DecodeFSDefault(text) : NULL;
    tilec_free(text);
    return report;
}

/* ---- Long jobs, which Ctrl-C or an exception from their progress function cancels ---- */

static int report(PyObject *progress, const char *format, ...) {
    PyGILState_STATE state = PyGILState_Ensure();
    const struct call *watched = watch_for_interrupts(NULL); /* `progress` may launch too */
    if (!PyErr_CheckSignals() && progress != Py_None) {
        va_list list;
        va_start(list, format);
        PyObject *args = Py_VaBuildValue(format, list);
        va_end(list);
        if (args) Py_XDECREF(PyObject_CallObject(progress, args));
        Py_XDECREF(args);
    }
    int cancel = PyErr_Occurred() != NULL;
    watch_for_interrupts(watched);
    PyGILState_Release(state);
    return cancel;
}

static int report_trial(void *progress, const tilec_trial *trial) {
    return report(progress, "sszd", trial->kernel, trial->choices, trial->reason, trial->seconds);
}

FUNCTION(tune) {
    const struct kernel *kernel;
    PyObject *named;
    tilec_stream *stream;
    tilec_tune_options options = {.size = sizeof options, .progress = report_trial};
    struct call call;
    PARSE("O&O!O&O&ddO", to_kernel, &kernel, &PyDict_Type, &named, to_stream, &stream,
          to_path_or_null, &options.path, &options.seconds, &options.tolerance,
          &options.progress_user);
    if (!begin_own_call(&call, core, kernel, named)) return NULL;

    options.compile = &kernel->options;
    tilec_tune_result result = {.size = sizeof result};
    tilec_status status;
    WITHOUT_GIL(status =
                    tilec_tune(stream, kernel->handle, call.args, call.count, &options, &result));
    PyObject *tuple = NULL;
    if (!PyErr_Occurred() && succeeded(status))
        tuple = Py_BuildValue("ddNs", result.seconds_before, result.seconds_after,
                              PyBool_FromLong(result.complete), result.table ? result.table : "");
    tilec_free(result.table);
    return tuple;
}

static int report_rows(void *progress, int64_t done, int64_t rows) {
    return report(progress, "LL", (long long)done, (long long)rows);
}

FUNCTION(knn_streamed) {
    const struct kernel *kernel;
    PyObject *named;
    tilec_stream *stream;
    const struct view *queries, *base, *ids, *scores;
    tilec_streamed_options options = {.size = sizeof options, .progress = report_rows};
    struct call call;
    PARSE("O&O!O&(O&O&O&O&)O&O", to_kernel, &kernel, &PyDict_Type, &named, to_stream, &stream,
          to_view, &queries, to_view, &base, to_view, &ids, to_view, &scores, to_count,
          &options.chunk_bytes, &options.progress_user);
    if (!begin_own_call(&call, core, kernel, named)) return NULL;
    if (ids->read_only || scores->read_only) {
        refuse("knn: 'ids' and 'scores' are written, but an array of theirs is read-only");
        return NULL;
    }

    tilec_status status;
    INTERRUPTIBLY(&call,
                  status = tilec_knn_streamed(stream, &queries->tensor, &base->tensor, &ids->tensor,
                                              &scores->tensor, call.args, call.count, &options));
    return PyErr_Occurred() ? NULL : nothing(status);
}

PyMethodDef job_functions[] = {
    EXPORT(graph_update), EXPORT(emit), EXPORT(explain), EXPORT(tune), EXPORT(knn_streamed), {0},
};
