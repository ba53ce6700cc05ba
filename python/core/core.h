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

/* What a launch needs of PyTorch, from when the package first meets a tensor. */
struct pytorch {
    PyObject *tensor_class, *is_neg, *storage_offset, *data_ptr;
    PyObject *alarms[3];               /* each says whether some tracer or mode is on */
    PyObject *forward_ad, *level_name; /* that module's dictionary, and a key of it */
    PyObject *is_grad_enabled, *requires_grad_name, *is_autocasting, *count_write;
    PyObject *before, *after; /* of _autograd.py */
};

/* What a launch needs of the package, which gives it to `connect`. */
struct package {
    PyObject *array_class, *type_class, *ndarray_class;
    PyObject *plain_value, *choose_stream, *allocate;
    PyObject *entered, *borrow; /* of _devices.py */
    PyObject *exchanges; /* DLPack's table of C functions, by the classes that may use theirs */
    PyObject *view_name, *lane_name; /* of attributes */
    PyObject *dlpack_name, *dlpack_keywords;
    struct pytorch pytorch;
};

/* Raises the exception for a status, with tilec_error() as its message. */
bool succeeded(tilec_status status);

/* Raises ArgumentError, and gives false. The format is that of PyUnicode_FromFormat. */
bool refuse(const char *format, ...);

/* ---- handles.c ---- */

extern PyMethodDef handle_functions[];

/* Takes the reference to the item. If that is NULL, or cannot be added, the list becomes NULL. */
void append(PyObject **list, PyObject *item);

/* None, or NULL for a failure. */
PyObject *nothing(tilec_status status);

/* Converters for "O&", from a capsule to its handle. Some take None for NULL. */
int to_buffer_or_null(PyObject *capsule, void *buffer);
int to_module_or_null(PyObject *capsule, void *module);
int to_stream(PyObject *capsule, void *handle);
int to_graph(PyObject *capsule, void *handle);

/* More of them: from an int to a uint64_t, and from bytes or None to a const char *. */
int to_count(PyObject *integer, void *count);
int to_path_or_null(PyObject *bytes, void *path);

/* ---- views.c ---- */

extern PyMethodDef view_functions[];

/* Where memory is: one of these, or the number of a CUDA device. */
enum { PLACE_HOST = -1, PLACE_UNKNOWN = -2 };

struct view {
    tilec_tensor tensor;
    bool read_only;
    PyObject *lender; /* NULL, or the PyTorch tensor whose memory this is; the Array keeps it */
    uint64_t lent_address; /* where that was */
};

/* Another library's array. Its tensor has no buffer, and its address is the offset. */
struct guest {
    struct view view;
    int place;
};

int to_view(PyObject *capsule, void *view);
PyObject *tuple_of_integers(const int64_t *integers, int count);

bool guest_from_tensor(const struct dl_tensor *from, struct guest *guest);
bool guest_from_versioned(const struct dl_versioned *managed, struct guest *guest);

/* The memory stays valid while the capsule lives, as it is not consumed. */
bool guest_from_capsule(PyObject *capsule, struct guest *guest);

/* ---- kernels.c ---- */

extern PyMethodDef kernel_functions[];

struct parameter {
    tilec_param_info info;
    PyObject *key; /* the name, borrowed from the kernel's `kept` */
    bool by_name;  /* it has no position */
};

static inline bool is_tensor_parameter(const struct parameter *parameter) {
    return parameter->info.kind != TILEC_PARAM_SCALAR && parameter->info.kind != TILEC_PARAM_CONST;
}

struct kernel {
    tilec_kernel *handle;
    tilec_compile_options options;
    const char *name;
    bool is_operation; /* of the library, or its copy in a bundle */
    bool is_of_library;
    PyObject *capsule; /* that holds this */
    PyObject *kept;
    size_t count;
    struct parameter parameters[];
};

int to_kernel(PyObject *capsule, void *kernel);
const tilec_param_info *find_parameter(const struct kernel *kernel, const char *name);

/* Takes a list that ends with NULL, or NULL. */
PyObject *tuple_of_strings(const char *const *strings);

/* ---- arguments.c ---- */

enum { MAX_ARGUMENTS = 128 };

/* Every object here is borrowed from the dictionary of arguments. */
struct operand {
    const char *name;
    PyObject *object;
    PyObject *tensor; /* of PyTorch: the object, or what lends it its memory, or NULL */
    struct guest guest;
    bool own; /* a tilec.Array, which has its buffer and no place */
    const struct dl_exchange *exchange;
};

struct call {
    const struct package *package;
    const struct kernel *kernel;
    bool long_way; /* an argument needs it */
    size_t count, operand_count;
    size_t given;   /* how many of the arguments are the caller's; new outputs follow them */
    uint64_t fresh; /* a bit for each parameter that is a new output */
    tilec_arg args[MAX_ARGUMENTS];
    struct operand operands[MAX_ARGUMENTS];
};

/* Adds the positional arguments to the named. A scalar passes over the `out` tensors before it, and
 * a tensor that could be meant to do so is refused. */
bool name_positions(const struct package *package, const struct kernel *kernel,
                    PyObject *positional, PyObject *named);

bool begin_call(struct call *call, PyObject *core, const struct kernel *kernel, PyObject *named);
bool add_argument(struct call *call, PyObject *key, PyObject *value);

/* As begin_call, where there is no long way. */
bool begin_own_call(struct call *call, PyObject *core, const struct kernel *kernel,
                    PyObject *named);

bool is_written(const struct call *call, const char *name);

/* ---- pytorch.c ---- */

extern PyMethodDef pytorch_functions[];

/* False, perhaps with no exception, unless the tensor's values are those in its memory. */
bool pytorch_read(const struct pytorch *pytorch, struct operand *operand);

/* These two set no exception. */
bool pytorch_has_moved(const struct pytorch *pytorch, const struct view *view);
bool pytorch_is_watching(const struct call *call);

/* Whether the package must make this call, for autograd, a tracer or autocast: see _calls.py. */
bool pytorch_takes_over(const struct call *call, bool watched);

/* Calls `before` or `after` with the call's tensors. */
bool pytorch_tell(const struct call *call, PyObject *function);

/* For the first operands, as those after them are new. */
bool pytorch_count_writes(const struct call *call, size_t operand_count);

/* ---- warnings.c ---- */

/* The kernel's options, with which the library adds its warnings to a list. */
struct warning;
tilec_compile_options options_that_warn(const struct kernel *kernel, struct warning **list);

/* Frees the list. If all is `well` so far it issues them, and a filter may make that an error. */
bool issue_warnings(struct warning *list, bool well);

/* ---- interrupts.c ---- */

/* Makes a call without the GIL, and lets Ctrl-C cancel its kernels on the CPU. */
#define INTERRUPTIBLY(call, statement)                                                             \
    WITHOUT_GIL(watch_for_interrupts(call); statement; watch_for_interrupts(NULL))

/* Names the launch that this thread is in, or none, and gives the one before. */
const struct call *watch_for_interrupts(const struct call *call);

/* A device's `interrupted`. Its `user` is the identifier of the main thread. */
int was_interrupted(void *main_thread);

/* ---- openmp.c ---- */

extern PyMethodDef openmp_functions[];

/* A device's `parallel`. */
int run_on_openmp(void *user, void (*work)(void *task), void *task, int64_t threads);

/* ---- launch.c and jobs.c ---- */

extern PyMethodDef launch_functions[], job_functions[];
