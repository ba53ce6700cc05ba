/* Ctrl-C during a launch on the CPU, which asks now and then whether to stop.
 *
 * The launch holds its stream's lock, so no Python code may run then, not even a signal's handler.
 * It stops only if the handler is Python's own, which is sure to raise, and that runs afterwards.
 */
#include "core.h"

#include <signal.h>

static _Thread_local const struct call *watched;

const struct call *watch_for_interrupts(const struct call *call) {
    const struct call *before = watched;
    watched = call;
    return before;
}

static const tilec_tensor *tensor_of(const tilec_arg *arg) {
    return arg->kind == TILEC_ARG_TENSOR ? arg->value.tensor : NULL;
}

/* Two buffers may show the same memory. */
static bool may_be_same(const tilec_tensor *a, const tilec_tensor *b) {
    return b && a != b && a->rank == b->rank &&
           memcmp(a->extents, b->extents, (size_t)a->rank * sizeof *a->extents) == 0 &&
           (a->buffer != b->buffer || a->offset == b->offset);
}

/* Such a launch must finish, or the array would be left with some old values and some new. */
static bool may_work_in_place(const struct call *call) {
    const tilec_arg *end = call->args + call->given;
    for (const tilec_arg *arg = call->args; arg < end; arg++) {
        const tilec_param_info *parameter = find_parameter(call->kernel, arg->name);
        if (!tensor_of(arg) || !parameter || parameter->kind == TILEC_PARAM_IN) continue;
        if (parameter->kind == TILEC_PARAM_INOUT) return true;
        for (const tilec_arg *other = call->args; other < end; other++)
            if (may_be_same(tensor_of(arg), tensor_of(other))) return true;
    }
    return false;
}

/* `_signal` is the part of `signal` that is written in C. */
static bool has_default_handler(void) {
    PyObject *module = PyDict_GetItemString(PyImport_GetModuleDict(), "_signal");
    PyObject *usual = module ? PyObject_GetAttrString(module, "default_int_handler") : NULL;
    PyObject *handler = usual ? PyObject_CallMethod(module, "getsignal", "i", SIGINT) : NULL;
    bool is_default = handler && handler == usual;
    Py_XDECREF(handler);
    Py_XDECREF(usual);
    PyErr_Clear();
    return is_default;
}

int was_interrupted(void *main_thread) {
    if (!watched || PyThread_get_thread_ident() != (uintptr_t)main_thread ||
        may_work_in_place(watched))
        return 0;
    PyGILState_STATE state = PyGILState_Ensure();
    bool interrupted = has_default_handler() && PyOS_InterruptOccurred();
    if (interrupted) PyErr_SetInterrupt(); /* which asking has cleared */
    PyGILState_Release(state);
    return interrupted;
}
