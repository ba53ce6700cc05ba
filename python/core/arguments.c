/* From Python's values to tilec_args. */
#include "core.h"

/* ---- Positions ---- */

/* A tilec.Type is an int too. */
static bool is_plain(PyObject *value) { return PyLong_Check(value) || PyFloat_Check(value); }

static bool is_tensor_or_none(const struct package *package, PyObject *value) {
    if (value == Py_None) return true;
    if (is_plain(value)) return false;
    return PyObject_HasAttr((PyObject *)Py_TYPE(value), package->dlpack_name);
}

bool name_positions(const struct package *package, const struct kernel *kernel,
                    PyObject *positional, PyObject *named) {
    Py_ssize_t given = PyTuple_Size(positional), taken = 0;
    for (size_t i = 0; i < kernel->count && taken < given; i++) {
        const struct parameter *parameter = &kernel->parameters[i];
        PyObject *value = PyTuple_GetItem(positional, taken);
        if (parameter->info.kind == TILEC_PARAM_OUT &&
            (kernel->outputs_by_name || !is_tensor_or_none(package, value)))
            continue;
        if (PyDict_GetItem(named, parameter->key))
            return refuse("%s: '%s' is given twice", kernel->name, parameter->info.name);
        if (PyDict_SetItem(named, parameter->key, value)) return false;
        taken++;
    }
    if (taken == given) return true;
    return refuse("%s: too many arguments: only %zd of the %zd have a place%s", kernel->name, taken,
                  given, kernel->outputs_by_name ? "; outputs go by name" : "");
}

/* ---- Values ---- */

static bool read_integer(PyObject *value, tilec_arg *arg) {
    int overflow;
    *arg = tilec_integer_arg(arg->name, PyLong_AsLongLongAndOverflow(value, &overflow));
    if (!overflow) return true;
    arg->kind = TILEC_ARG_UNSIGNED;
    arg->value.unsigned_integer = PyLong_AsUnsignedLongLong(value);
    if (!PyErr_Occurred()) return true;
    PyErr_Clear();
    return refuse("'%s' does not fit 64 bits", arg->name);
}

static bool read_plain(const struct package *package, PyObject *value, tilec_arg *arg) {
    if ((PyObject *)Py_TYPE(value) == package->type_class)
        *arg = tilec_type_arg(arg->name, (tilec_type)PyLong_AsLong(value));
    else if (PyFloat_Check(value))
        *arg = tilec_real_arg(arg->name, PyFloat_AsDouble(value));
    else
        return read_integer(value, arg);
    return true;
}

/* A choice's name, another library's scalar or type, or an array that must go the long way. */
static bool read_other(struct call *call, PyObject *value, tilec_arg *arg) {
    const tilec_param_info *info = find_parameter(call->kernel, arg->name);
    PyObject *plain = PyObject_CallFunction(call->package->plain_value, "sON", arg->name, value,
                                            tuple_of_strings(info ? info->choices : NULL));
    if (!plain) return false;
    call->long_way |= plain == Py_NotImplemented;
    bool read = plain == Py_NotImplemented || read_plain(call->package, plain, arg);
    Py_DECREF(plain);
    return read;
}

static bool read_own(const struct package *package, struct operand *operand) {
    const struct view *view;
    PyObject *capsule = PyObject_GetAttr(operand->object, package->view_name);
    operand->own = capsule && to_view(capsule, &view);
    if (operand->own) operand->guest = (struct guest){*view, PLACE_UNKNOWN};
    Py_XDECREF(capsule);
    return operand->own;
}

/* An ndarray's memory stays where it is while the array lives, so its capsule can go at once. */
static bool read_numpy(const struct package *package, struct operand *operand) {
    PyObject *method = PyObject_GetAttr(operand->object, package->dlpack_name);
    PyObject *none = PyTuple_New(0);
    PyObject *capsule =
        method && none ? PyObject_Call(method, none, package->dlpack_keywords) : NULL;
    bool read = capsule && guest_from_capsule(capsule, &operand->guest);
    Py_XDECREF(capsule);
    Py_XDECREF(none);
    Py_XDECREF(method);
    if (!read) return false;

    const tilec_tensor *tensor = &operand->guest.view.tensor;
    for (int axis = 0; axis < tensor->rank; axis++)
        if (tensor->strides[axis] < 0) return false;
    return tensor->offset % tilec_type_size(tensor->type) == 0;
}

/* PyTorch may only mark a tensor as negated, which DLPack cannot say. Such a one is the imaginary
 * part of a conjugate, so an array with two adjacent elements need not be asked. */
static bool is_negated(const struct operand *operand) {
    const tilec_tensor *tensor = &operand->guest.view.tensor;
    for (int axis = 0; axis < tensor->rank; axis++)
        if (tensor->strides[axis] == 1 && tensor->extents[axis] > 1) return false;
    PyObject *answer = PyObject_CallMethod(operand->object, "is_neg", NULL);
    bool negated = answer == Py_True;
    Py_XDECREF(answer);
    PyErr_Clear();
    return negated;
}

/* The table's quicker function gives no flags, and so would hide that an array is read-only. The
 * memory of one that is no copy lasts as long as the array, so its loan can end at once. */
static bool read_by_exchange(const struct package *package, struct operand *operand) {
    PyObject *capsule =
        PyObject_GetAttr((PyObject *)Py_TYPE(operand->object), package->exchange_name);
    const struct dl_exchange_header *header =
        capsule ? PyCapsule_GetPointer(capsule, "dlpack_exchange_api") : NULL;
    Py_XDECREF(capsule);
    while (header && header->version.major != DL_MAJOR_VERSION) header = header->prev_api;
    const struct dl_exchange *exchange = operand->exchange = (const struct dl_exchange *)header;

    struct dl_versioned *managed;
    if (!exchange || exchange->managed_tensor_from_py_object_no_sync(operand->object, &managed))
        return false;
    bool read = !(managed->flags & DL_IS_COPIED) && guest_from_versioned(managed, &operand->guest);
    if (managed->deleter) managed->deleter(managed);
    return read && operand->guest.place != PLACE_UNKNOWN && !is_negated(operand);
}

/* What is wrong with an array that cannot be read here, the long way finds and says. */
static bool read_array(const struct package *package, PyObject *value, struct operand *operand) {
    PyObject *class = (PyObject *)Py_TYPE(value);
    operand->object = value;
    operand->own = false;
    operand->exchange = NULL;
    bool read = class == package->array_class     ? read_own(package, operand)
                : class == package->ndarray_class ? read_numpy(package, operand)
                                                  : read_by_exchange(package, operand);
    if (!read) PyErr_Clear();
    return read;
}

static bool check_writable(const struct call *call, const char *name) {
    const tilec_param_info *info = find_parameter(call->kernel, name);
    if (!info || (info->kind != TILEC_PARAM_OUT && info->kind != TILEC_PARAM_INOUT)) return true;
    return refuse("%s: '%s' is written, but its array is read-only", call->kernel->name, name);
}

/* True asks for an output, and None or False leaves it out. */
static bool is_request(const struct call *call, const char *name, PyObject *value) {
    if (value != Py_True && value != Py_False) return value == Py_None;
    const tilec_param_info *info = find_parameter(call->kernel, name);
    return info && info->kind == TILEC_PARAM_OUT;
}

bool add_argument(struct call *call, PyObject *key, PyObject *value) {
    const char *name = PyUnicode_AsUTF8AndSize(key, NULL);
    if (!name) return false;
    if (is_request(call, name, value)) return true;
    if (call->count == MAX_ARGUMENTS) return refuse("too many arguments");
    tilec_arg *arg = &call->args[call->count++];
    arg->name = name;
    if (is_plain(value)) return read_plain(call->package, value, arg);

    struct operand *operand = &call->operands[call->operand_count];
    if (PyUnicode_Check(value) || !read_array(call->package, value, operand))
        return read_other(call, value, arg);
    call->operand_count++;
    *arg = tilec_tensor_arg(name, &operand->guest.view.tensor);
    return !operand->guest.view.read_only || check_writable(call, name);
}

bool begin_call(struct call *call, PyObject *core, const struct kernel *kernel, PyObject *named) {
    call->package = PyModule_GetState(core);
    call->kernel = kernel;
    call->long_way = false;
    call->count = call->operand_count = 0;
    PyObject *key, *value;
    for (Py_ssize_t at = 0; PyDict_Next(named, &at, &key, &value);)
        if (!add_argument(call, key, value)) return false;
    call->given = call->count;
    return true;
}

bool begin_own_call(struct call *call, PyObject *core, const struct kernel *kernel,
                    PyObject *named) {
    if (!begin_call(call, core, kernel, named)) return false;
    return !call->long_way || refuse("%s: each tensor must be a tilec.Array here", kernel->name);
}
