/* Kernels, each with its compile options and what a launch needs to know of its parameters. */
#include "core.h"

#include <stdlib.h>

int to_kernel(PyObject *capsule, void *kernel) {
    return (*(struct kernel **)kernel = PyCapsule_GetPointer(capsule, "tilec_kernel")) != NULL;
}

static void release_kernel(PyObject *capsule) {
    struct kernel *kernel = PyCapsule_GetPointer(capsule, "tilec_kernel");
    Py_DECREF(kernel->kept);
    free(kernel);
}

static bool read_parameters(struct kernel *kernel) {
    for (size_t i = 0; i < kernel->count; i++) {
        struct parameter *parameter = &kernel->parameters[i];
        parameter->info.size = sizeof parameter->info;
        if (!succeeded(tilec_kernel_param(kernel->handle, i, &parameter->info))) return false;
        parameter->key = PyUnicode_InternFromString(parameter->info.name);
        bool kept = parameter->key && PyList_Append(kernel->kept, parameter->key) == 0;
        Py_XDECREF(parameter->key);
        if (!kept) return false;
        kernel->is_operation |= parameter->info.rank < 0; /* only those have batch axes */
    }
    return true;
}

/* Other libraries give an operation's later positions other meanings, as in softmax(x, -1). So its
 * positions end at its first option other than k, and its outputs have none. */
static void withhold_positions(struct kernel *kernel) {
    bool ended = false;
    for (struct parameter *it = kernel->parameters; it < kernel->parameters + kernel->count; it++) {
        ended |= !is_tensor_parameter(it) && strcmp(it->info.name, "k") != 0;
        it->by_name = ended || it->info.kind == TILEC_PARAM_OUT;
    }
}

FUNCTION(kernel_find) {
    tilec_module *module;
    struct kernel head = {.options.size = sizeof head.options};
    int optimization;
    PARSE("O&s(iiIi)", to_module_or_null, &module, &head.name, &head.options.threads,
          &head.options.stages, &head.options.flags, &optimization);
    if (!succeeded(tilec_module_kernel(module, head.name, &head.handle))) return NULL;
    head.options.optimization = optimization;
    head.is_operation = head.is_of_library = !module;
    head.count = tilec_kernel_param_count(head.handle);

    struct kernel *kernel = calloc(1, sizeof head + head.count * sizeof *head.parameters);
    if (!kernel) return PyErr_NoMemory();
    *kernel = head;
    kernel->kept = PySequence_List(args); /* with the module and the name */
    if (kernel->kept && read_parameters(kernel)) {
        if (kernel->is_operation) withhold_positions(kernel);
        kernel->capsule = PyCapsule_New(kernel, "tilec_kernel", release_kernel);
        if (kernel->capsule) return kernel->capsule;
    }
    Py_XDECREF(kernel->kept);
    free(kernel);
    return NULL;
}

PyObject *tuple_of_strings(const char *const *strings) {
    Py_ssize_t count = 0;
    while (strings && strings[count]) count++;
    PyObject *tuple = PyTuple_New(count);
    for (Py_ssize_t i = 0; tuple && i < count; i++) {
        PyObject *item = PyUnicode_FromString(strings[i]);
        if (!item || PyTuple_SetItem(tuple, i, item)) Py_CLEAR(tuple);
    }
    return tuple;
}

static PyObject *default_value(const struct kernel *kernel, size_t index) {
    tilec_arg arg = tilec_kernel_default(kernel->handle, index);
    if (arg.kind == TILEC_ARG_REAL) return PyFloat_FromDouble(arg.value.real);
    if (arg.kind == TILEC_ARG_INTEGER) return PyLong_FromLongLong(arg.value.integer);
    if (arg.kind == TILEC_ARG_UNSIGNED)
        return PyLong_FromUnsignedLongLong(arg.value.unsigned_integer);
    Py_RETURN_NONE;
}

FUNCTION(kernel_parameters) {
    const struct kernel *kernel;
    PARSE("O&", to_kernel, &kernel);
    PyObject *list = PyList_New(0);
    for (size_t i = 0; list && i < kernel->count; i++) {
        const tilec_param_info *info = &kernel->parameters[i].info;
        append(&list,
               Py_BuildValue("sii(NNNNN)", info->name, info->kind, info->type,
                             tuple_of_strings(info->extents), PyBool_FromLong(info->optional),
                             tuple_of_strings(info->choices), default_value(kernel, i),
                             PyBool_FromLong(kernel->parameters[i].by_name)));
    }
    return list;
}

FUNCTION(kernel_name) {
    const struct kernel *kernel;
    PARSE("O&", to_kernel, &kernel);
    return PyUnicode_FromString(kernel->name);
}

const tilec_param_info *find_parameter(const struct kernel *kernel, const char *name) {
    for (size_t i = 0; i < kernel->count; i++)
        if (strcmp(kernel->parameters[i].info.name, name) == 0) return &kernel->parameters[i].info;
    return NULL;
}

PyMethodDef kernel_functions[] = {
    EXPORT(kernel_find),
    EXPORT(kernel_parameters),
    EXPORT(kernel_name),
    {0},
};
