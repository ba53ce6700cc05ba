/* The extension tilec._core: the C library's calls, DLPack, and the path of a launch.
 *
 * It defines no classes. Each handle is a capsule that releases it, and the package's classes hold
 * those. _core.pyi describes the functions. A function here that returns a bool or an object has
 * set an exception if it gives false or NULL. */
#pragma once

#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include "dlpack_api.h"

#include <stdbool.h>
#include <tilec.h>

/* A function of the module, the reading of its arguments, and its row in a table. */
#define FUNCTION(name) static PyObject *name(PyObject *core __attribute__((unused)), PyObject *args)
#define PARSE(...)                                                                                 \
    if (!PyArg_ParseTuple(args, __VA_ARGS__)) return NULL
#define EXPORT(name)                                                                               \
    { #name, name, METH_VARARGS, NULL }

/* Makes a call that may wait or compile, and lets other threads run meanwhile. */
#define WITHOUT_GIL(statement)                                                                     \
    do {                                                                                           \
        PyThreadState *saved_thread = PyEval_SaveThread();                                         \
        statement;                                                                                 \
        PyEval_RestoreThread(saved_thread);                                                        \
    } while (0)

/* ---- module.c ---- */

/* What a launch needs of the package, which gives it to `connect`. */
struct package {
    PyObject *array_class, *type_class, *ndarray_class;
    PyObject *plain_value, *choose_stream, *allocate;
    PyObject *view_name, *lane_name, *exchange_name; /* of attributes */
    PyObject *dlpack_name, *dlpack_keywords;
};

/* Raises the exception for a status, with tilec_error() as its message. */
bool succeeded(tilec_status status);

/* Raises ArgumentError, and gives false. The format is that of PyUnicode_FromFormat. */
bool refuse(const char *format, ...);

/* ---- handles.c ---- */

extern PyMethodDef handle_functions[];

/* Converters for "O&", from a capsule to its handle. Some take None for NULL. */
int to_buffer_or_null(PyObject *capsule, void *buffer);
int to_module_or_null(PyObject *capsule, void *module);
int to_stream(PyObject *capsule, void *stream);
int to_graph(PyObject *capsule, void *graph);

/* ---- views.c ---- */

extern PyMethodDef view_functions[];

/* Where memory is: one of these, or the number of a CUDA device. */
enum { PLACE_HOST = -1, PLACE_UNKNOWN = -2 };

struct view {
    tilec_tensor tensor;
    bool read_only;
};

/* Another library's array. Its tensor has no buffer, and its address is the offset. */
struct guest {
    struct view view;
    int place;
};

int to_view(PyObject *capsule, void *view);
PyObject *tuple_of_integers(const int64_t *integers, int count);

bool guest_from_tensor(const struct dl_tensor *tensor, struct guest *guest);

/* The memory stays valid while the capsule lives, as it is not consumed. */
bool guest_from_capsule(PyObject *capsule, struct guest *guest);

/* ---- launch.c ---- */

extern PyMethodDef launch_functions[];
