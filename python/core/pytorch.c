/* What a launch owes to PyTorch, which does not see it.
 *
 * Every launch counts its writes in the tensors' versions. The rest is needed only while autograd,
 * a tracer or a mode is watching, and is left to _autograd.py. All this is asked through PyTorch's
 * Python interface, so each question here is on the bill of every launch. */
#include "core.h"

/* Takes the reference to the answer. A failure counts as a yes, whose slower path will meet it. */
static bool is_yes(PyObject *answer) {
    bool yes = !answer || PyObject_IsTrue(answer);
    if (!answer) PyErr_Clear();
    Py_XDECREF(answer);
    return yes;
}

static PyObject *ask(PyObject *method, PyObject *tensor) {
    return PyObject_CallFunctionObjArgs(method, tensor, NULL);
}

/* Takes the reference to the integer. */
static bool equals(PyObject *integer, uint64_t value) {
    bool equal = integer && PyLong_AsUnsignedLongLong(integer) == value;
    Py_XDECREF(integer);
    PyErr_Clear();
    return equal;
}

/* A view of a storage with no memory has its offset for an address, and so a low one. */
static bool lacks_memory(const struct pytorch *pytorch, const struct operand *operand) {
    const tilec_tensor *tensor = &operand->guest.view.tensor;
    if (tensor->offset >> 40) return false;
    return equals(ask(pytorch->storage_offset, operand->object),
                  tensor->offset / tilec_type_size(tensor->type));
}

/* The table's quicker function gives no flags, of which PyTorch sets none. */
bool pytorch_read(const struct pytorch *pytorch, struct operand *operand) {
    struct dl_tensor tensor;
    operand->tensor = operand->object;
    int (*describe)(void *, struct dl_tensor *) =
        operand->exchange->dltensor_from_py_object_no_sync;
    return describe && describe(operand->object, &tensor) == 0 &&
           guest_from_tensor(&tensor, &operand->guest) && !lacks_memory(pytorch, operand) &&
           !is_yes(ask(pytorch->is_neg, operand->object));
}

bool pytorch_has_moved(const struct pytorch *pytorch, const struct view *view) {
    return !equals(ask(pytorch->data_ptr, view->lender), view->lent_address);
}

static bool is_given(const struct operand *operand) { return operand->tensor && !operand->own; }

static bool needs_gradient(const struct call *call) {
    const struct pytorch *pytorch = &call->package->pytorch;
    if (!is_yes(PyObject_CallNoArgs(pytorch->is_grad_enabled))) return false;
    for (const struct operand *it = call->operands; it < call->operands + call->operand_count; it++)
        if (is_given(it) && is_yes(PyObject_GetAttr(it->tensor, pytorch->requires_grad_name)))
            return true;
    return false;
}

bool pytorch_is_watching(const struct call *call) {
    const struct pytorch *pytorch = &call->package->pytorch;
    size_t first = 0;
    while (first < call->operand_count && !is_given(&call->operands[first])) first++;
    if (first == call->operand_count) return false;

    for (size_t i = 0; i < sizeof pytorch->alarms / sizeof *pytorch->alarms; i++)
        if (is_yes(PyObject_CallNoArgs(pytorch->alarms[i]))) return true;
    PyObject *level = PyDict_GetItem(pytorch->forward_ad, pytorch->level_name);
    return !level || PyLong_AsLong(level) >= 0 || needs_gradient(call);
}

bool pytorch_takes_over(const struct call *call, bool watched) {
    if (!call->kernel->is_of_library || !call->operand_count || !is_given(call->operands))
        return false;
    if (!watched && !is_yes(PyObject_CallNoArgs(call->package->pytorch.is_autocasting)))
        return false;
    for (const struct operand *it = call->operands; it < call->operands + call->operand_count; it++)
        if (!is_given(it) || is_written(call, it->name)) return false;
    return true;
}

bool pytorch_tell(const struct call *call, PyObject *function) {
    PyObject *read = PyList_New(0), *written = PyList_New(0);
    for (size_t i = 0; read && written && i < call->operand_count; i++) {
        const struct operand *it = &call->operands[i];
        if (is_given(it))
            append(is_written(call, it->name) ? &written : &read, Py_NewRef(it->tensor));
    }
    PyObject *result = PyObject_CallFunction(function, "sNN", call->kernel->name, read, written);
    Py_XDECREF(result);
    return result != NULL;
}

bool pytorch_count_writes(const struct call *call, size_t operand_count) {
    for (const struct operand *it = call->operands; it < call->operands + operand_count; it++) {
        if (!it->tensor || !is_written(call, it->name)) continue;
        PyObject *tensors = PyTuple_Pack(1, it->tensor);
        PyObject *result = tensors ? ask(call->package->pytorch.count_write, tensors) : NULL;
        Py_XDECREF(tensors);
        if (!result) return false;
        Py_DECREF(result);
    }
    return true;
}

FUNCTION(connect_pytorch) {
    struct pytorch *p = &((struct package *)PyModule_GetState(core))->pytorch;
    /* The state only borrows its objects, from this attribute. */
    if (PyModule_AddObjectRef(core, "_pytorch", args)) return NULL;
    PARSE("O(OOO)(OOO)(OU)(OU)OO(OO)", &p->tensor_class, &p->is_neg, &p->storage_offset,
          &p->data_ptr, &p->alarms[0], &p->alarms[1], &p->alarms[2], &p->forward_ad, &p->level_name,
          &p->is_grad_enabled, &p->requires_grad_name, &p->is_autocasting, &p->count_write,
          &p->before, &p->after);
    Py_RETURN_NONE;
}

PyMethodDef pytorch_functions[] = {EXPORT(connect_pytorch), {0}};
