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

/* The input that the tensor at this position would be if the caller had left out the `out` tensor
 * at `index` and all later ones, or NULL if the arguments cannot be read so. */
static const struct parameter *find_rival(const struct package *package,
                                          const struct kernel *kernel, size_t index,
                                          PyObject *positional, Py_ssize_t position,
                                          PyObject *named) {
    const struct parameter *rival = NULL;
    for (size_t i = index + 1; i < kernel->count; i++) {
        const struct parameter *parameter = &kernel->parameters[i];
        if (parameter->info.kind == TILEC_PARAM_OUT) continue;
        PyObject *value = PyTuple_GetItem(positional, position++);
        bool suits = value == Py_None
                         ? rival && parameter->info.optional
                         : is_tensor_parameter(parameter) == is_tensor_or_none(package, value);
        if (!suits || PyDict_GetItem(named, parameter->key)) return NULL;
        if (!rival) rival = parameter;
        if (position == PyTuple_Size(positional)) return rival;
    }
    return NULL;
}

bool name_positions(const struct package *package, const struct kernel *kernel,
                    PyObject *positional, PyObject *named) {
    Py_ssize_t given = PyTuple_Size(positional), taken = 0;
    for (size_t i = 0; i < kernel->count && taken < given; i++) {
        const struct parameter *parameter = &kernel->parameters[i];
        const char *name = parameter->info.name;
        PyObject *value = PyTuple_GetItem(positional, taken);
        if (parameter->by_name) continue;
        if (parameter->info.kind == TILEC_PARAM_OUT) {
            if (!is_tensor_or_none(package, value)) continue;
            const struct parameter *rival =
                find_rival(package, kernel, i, positional, taken, named);
            if (rival)
                return refuse("%s: argument %zd is ambiguous: it could be the output '%s' or the "
                              "input '%s'; pass it by name",
                              kernel->name, taken + 1, name, rival->info.name);
        }
        if (PyDict_GetItem(named, parameter->key))
            return refuse("%s: '%s' is given twice", kernel->name, name);
        if (PyDict_SetItem(named, parameter->key, value)) return false;
        taken++;
    }
    return taken == given ||
           refuse("%s: too many arguments: only %zd of the %zd have a place%s", kernel->name, taken,
                  given, kernel->is_operation ? "; options and outputs go by name" : "");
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
    if (operand->own) {
        operand->guest = (struct guest){*view, PLACE_UNKNOWN};
        operand->tensor = view->lender;
    }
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

/* The table's quicker function gives no flags, and so would hide that an array is read-only. The
 * memory of one that is no copy lasts as long as the array, so its loan can end at once. */
static bool read_managed(struct operand *operand) {
    struct dl_versioned *managed;
    if (operand->exchange->managed_tensor_from_py_object_no_sync(operand->object, &managed))
        return false;
    bool read = !(managed->flags & DL_IS_COPIED) && guest_from_versioned(managed, &operand->guest);
    if (managed->deleter) managed->deleter(managed);
    return read;
}

static bool read_by_exchange(const struct package *package, struct operand *operand) {
    PyTypeObject *class = Py_TYPE(operand->object);
    PyObject *capsule = PyDict_GetItem(package->exchanges, (PyObject *)class);
    const struct dl_exchange_header *header =
        capsule ? PyCapsule_GetPointer(capsule, "dlpack_exchange_api") : NULL;
    while (header && header->version.major != DL_MAJOR_VERSION) header = header->prev_api;
    if (!header) return false;
    operand->exchange = (const struct dl_exchange *)header;

    const struct pytorch *pytorch = &package->pytorch;
    bool read =
        pytorch->tensor_class && PyType_IsSubtype(class, (PyTypeObject *)pytorch->tensor_class)
            ? pytorch_read(pytorch, operand)
            : read_managed(operand);
    return read && operand->guest.place != PLACE_UNKNOWN;
}

/* What is wrong with an array that cannot be read here, the long way finds and says. */
static bool read_array(const struct package *package, PyObject *value, struct operand *operand) {
    PyObject *class = (PyObject *)Py_TYPE(value);
    operand->object = value;
    operand->tensor = NULL;
    operand->own = false;
    operand->exchange = NULL;
    bool read = class == package->array_class     ? read_own(package, operand)
                : class == package->ndarray_class ? read_numpy(package, operand)
                                                  : read_by_exchange(package, operand);
    if (!read) PyErr_Clear();
    return read;
}

bool is_written(const struct call *call, const char *name) {
    const tilec_param_info *info = find_parameter(call->kernel, name);
    return info && (info->kind == TILEC_PARAM_OUT || info->kind == TILEC_PARAM_INOUT);
}

static bool check_view(const struct call *call, const char *name, const struct view *view) {
    if (view->read_only && is_written(call, name))
        return refuse("%s: '%s' is written, but its array is read-only", call->kernel->name, name);
    if (view->lender && pytorch_has_moved(&call->package->pytorch, view))
        return refuse("%s: '%s' shares a tensor's memory, which has since been resized or moved",
                      call->kernel->name, name);
    return true;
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
    operand->name = name;
    return check_view(call, name, &operand->guest.view);
}

bool begin_call(struct call *call, PyObject *core, const struct kernel *kernel, PyObject *named) {
    call->package = PyModule_GetState(core);
    call->kernel = kernel;
    call->long_way = false;
    call->count = call->operand_count = call->fresh = 0;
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
