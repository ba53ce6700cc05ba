/* The module itself, and its link to the rest of the package. */
#include "core.h"

#include <stdlib.h>

/* Takes the reference to the message. */
static bool fail(tilec_status status, PyObject *message) {
    PyObject *errors = message ? PyImport_ImportModule("tilec._errors") : NULL;
    if (errors) Py_XDECREF(PyObject_CallMethod(errors, "fail", "iO", (int)status, message));
    Py_XDECREF(errors);
    Py_XDECREF(message);
    return false;
}

/* A path in the message need not be UTF-8. */
bool succeeded(tilec_status status) {
    if (status == TILEC_OK) return true;
    if (status == TILEC_CANCELLED && PyErr_CheckSignals()) return false;
    const char *text = tilec_error();
    return fail(status, PyUnicode_DecodeUTF8(text, (Py_ssize_t)strlen(text), "backslashreplace"));
}

bool refuse(const char *format, ...) {
    va_list args;
    va_start(args, format);
    PyObject *message = PyUnicode_FromFormatV(format, args);
    va_end(args);
    return fail(TILEC_INVALID_ARGUMENT, message);
}

static PyObject *connect_package(PyObject *module, PyObject *args) {
    struct package *p = PyModule_GetState(module);
    if (!PyArg_ParseTuple(args, "OOOOOOO(OO)", &p->array_class, &p->type_class, &p->ndarray_class,
                          &p->plain_value, &p->choose_stream, &p->allocate, &p->exchanges,
                          &p->entered, &p->borrow))
        return NULL;
    PyObject *constants =
        Py_BuildValue("NNN{s(ii)}O", p->view_name = PyUnicode_InternFromString("_view"),
                      p->lane_name = PyUnicode_InternFromString("_lane"),
                      p->dlpack_name = PyUnicode_InternFromString("__dlpack__"), "max_version",
                      DL_MAJOR_VERSION, DL_MINOR_VERSION, args);
    if (!constants) return NULL;
    p->dlpack_keywords = PyTuple_GetItem(constants, 3);

    /* The state only borrows its objects, from this attribute. */
    int failed = PyModule_AddObjectRef(module, "_connected", constants);
    Py_DECREF(constants);
    return failed ? NULL : Py_NewRef(Py_None);
}

/* os.environ takes a microsecond to find that a variable is not set. */
static PyObject *default_device(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(nothing)) {
    const char *name = getenv("TILEC_DEVICE");
    return name ? PyUnicode_DecodeFSDefault(name) : Py_NewRef(Py_None);
}

static int fill_module(PyObject *module) {
    bool failed = PyModule_AddFunctions(module, handle_functions) ||
                  PyModule_AddFunctions(module, view_functions) ||
                  PyModule_AddFunctions(module, kernel_functions) ||
                  PyModule_AddFunctions(module, launch_functions) ||
                  PyModule_AddFunctions(module, pytorch_functions) ||
                  PyModule_AddFunctions(module, openmp_functions) ||
                  PyModule_AddFunctions(module, job_functions) ||
                  PyModule_AddStringConstant(module, "VERSION", tilec_version()) ||
                  PyModule_AddIntConstant(module, "HOST", PLACE_HOST) ||
                  PyModule_AddIntConstant(module, "UNKNOWN", PLACE_UNKNOWN);
    return failed ? -1 : 0;
}

static struct PyModuleDef definition = {
    PyModuleDef_HEAD_INIT,
    .m_name = "tilec._core",
    .m_size = sizeof(struct package),
    .m_methods = (PyMethodDef[]){{"connect", connect_package, METH_VARARGS, NULL},
                                 {"default_device", default_device, METH_NOARGS, NULL},
                                 {0}},
    .m_slots = (PyModuleDef_Slot[]){{Py_mod_exec, (void *)fill_module}, {0}},
};

PyMODINIT_FUNC PyInit__core(void);
PyMODINIT_FUNC PyInit__core(void) { return PyModuleDef_Init(&definition); }
