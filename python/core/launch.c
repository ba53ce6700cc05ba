/* From a Python call to tilec_launch.
 *
 * This is the short way, for arrays that the device can use where they are: the package's own,
 * NumPy's, and those of a class with DLPack's table of C functions, as PyTorch's is. For any other,
 * a function gives NotImplemented, and the package comes back with arrays of its own. */
#include "core.h"

#include <stdlib.h>

enum { MAX_ARGUMENTS = 128 };

/* ---- Kernels ---- */

struct parameter {
    tilec_param_info info;
    PyObject *key; /* the name, borrowed from the kernel's `kept` */
};

struct kernel {
    tilec_kernel *handle;
    tilec_compile_options options;
    const char *name;
    bool outputs_by_name;
    PyObject *capsule; /* that holds this */
    PyObject *kept;
    size_t count;
    struct parameter parameters[];
};

static int to_kernel(PyObject *capsule, void *kernel) {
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
    }
    return true;
}

FUNCTION(kernel_find) {
    tilec_module *module;
    struct kernel head = {.options.size = sizeof head.options};
    int optimization;
    PARSE("O&s(iiIi)", to_module_or_null, &module, &head.name, &head.options.threads,
          &head.options.stages, &head.options.flags, &optimization);
    if (!succeeded(tilec_module_kernel(module, head.name, &head.handle))) return NULL;
    head.options.optimization = optimization;
    head.outputs_by_name = !module;
    head.count = tilec_kernel_param_count(head.handle);

    struct kernel *kernel = calloc(1, sizeof head + head.count * sizeof *head.parameters);
    if (!kernel) return PyErr_NoMemory();
    *kernel = head;
    kernel->kept = PySequence_List(args); /* with the module and the name */
    if (kernel->kept && read_parameters(kernel))
        kernel->capsule = PyCapsule_New(kernel, "tilec_kernel", release_kernel);
    if (kernel->capsule) return kernel->capsule;
    Py_XDECREF(kernel->kept);
    free(kernel);
    return NULL;
}

static PyObject *tuple_of_strings(const char *const *strings) {
    Py_ssize_t count = 0;
    while (strings && strings[count]) count++;
    PyObject *tuple = PyTuple_New(count);
    for (Py_ssize_t i = 0; tuple && i < count; i++) {
        PyObject *item = PyUnicode_FromString(strings[i]);
        if (!item || PyTuple_SetItem(tuple, i, item)) Py_CLEAR(tuple);
    }
    return tuple;
}

FUNCTION(kernel_parameter) {
    const struct kernel *kernel;
    Py_ssize_t index;
    PARSE("O&n", to_kernel, &kernel, &index);
    if ((size_t)index >= kernel->count) Py_RETURN_NONE;
    const tilec_param_info *info = &kernel->parameters[index].info;
    return Py_BuildValue("siiiiN", info->name, info->kind, info->type, info->rank, info->optional,
                         tuple_of_strings(info->choices));
}

static const tilec_param_info *find_parameter(const struct kernel *kernel, const char *name) {
    for (size_t i = 0; i < kernel->count; i++)
        if (strcmp(kernel->parameters[i].info.name, name) == 0) return &kernel->parameters[i].info;
    return NULL;
}

/* ---- Positions ---- */

/* A tilec.Type is an int too. */
static bool is_plain(PyObject *value) { return PyLong_Check(value) || PyFloat_Check(value); }

static bool is_tensor_or_none(const struct package *package, PyObject *value) {
    if (value == Py_None) return true;
    if (is_plain(value)) return false;
    return PyObject_HasAttr((PyObject *)Py_TYPE(value), package->dlpack_name);
}

/* Adds the positional arguments to the named. A scalar passes over the `out` tensors before it. */
static bool name_positions(const struct package *package, const struct kernel *kernel,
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

FUNCTION(name_arguments) {
    const struct kernel *kernel;
    PyObject *positional, *named;
    PARSE("O&O!O!", to_kernel, &kernel, &PyTuple_Type, &positional, &PyDict_Type, &named);
    if (!name_positions(PyModule_GetState(core), kernel, positional, named)) return NULL;
    Py_RETURN_NONE;
}

/* ---- Values ---- */

/* Every object here is borrowed from the dictionary of arguments. */
struct operand {
    PyObject *object;
    struct guest guest;
    bool own; /* a tilec.Array, which has its buffer and no place */
    const struct dl_exchange *exchange;
};

struct call {
    const struct package *package;
    const struct kernel *kernel;
    bool long_way; /* an argument needs it */
    size_t count, operand_count;
    tilec_arg args[MAX_ARGUMENTS];
    struct operand operands[MAX_ARGUMENTS];
};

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

static bool read_by_exchange(const struct package *package, struct operand *operand) {
    PyObject *capsule =
        PyObject_GetAttr((PyObject *)Py_TYPE(operand->object), package->exchange_name);
    const struct dl_exchange_header *header =
        capsule ? PyCapsule_GetPointer(capsule, "dlpack_exchange_api") : NULL;
    Py_XDECREF(capsule);
    while (header && header->version.major != DL_MAJOR_VERSION) header = header->prev_api;
    const struct dl_exchange *exchange = operand->exchange = (const struct dl_exchange *)header;

    struct dl_tensor tensor;
    return exchange && exchange->dltensor_from_py_object_no_sync &&
           exchange->dltensor_from_py_object_no_sync(operand->object, &tensor) == 0 &&
           guest_from_tensor(&tensor, &operand->guest) && operand->guest.place != PLACE_UNKNOWN;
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

static bool add_argument(struct call *call, PyObject *key, PyObject *value) {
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

static bool begin_call(struct call *call, PyObject *core, const struct kernel *kernel,
                       PyObject *named) {
    call->package = PyModule_GetState(core);
    call->kernel = kernel;
    call->long_way = false;
    call->count = call->operand_count = 0;
    PyObject *key, *value;
    for (Py_ssize_t at = 0; PyDict_Next(named, &at, &key, &value);)
        if (!add_argument(call, key, value)) return false;
    return true;
}

/* ---- Streams ---- */

/* A tilec.Stream's `_lane`. */
struct lane {
    tilec_stream *stream;
    tilec_buffer *addresses;
    int place;      /* of the arrays that it can use by their addresses */
    PyObject *kept; /* the list in which a graph keeps each kernel and its arguments, or None */
};

/* The array that decides the device: the first on a GPU, or else the first of our own. */
static const struct operand *find_leader(const struct call *call) {
    const struct operand *leader = NULL;
    for (const struct operand *it = call->operands; it < call->operands + call->operand_count;
         it++) {
        if (it->guest.place >= 0) return it;
        if (it->own && !leader) leader = it;
    }
    return leader;
}

/* What decides for the package: a tilec.Array, a GPU's number with its current stream, or None. */
static PyObject *describe_leader(const struct operand *leader) {
    if (!leader) Py_RETURN_NONE;
    if (leader->own) return Py_NewRef(leader->object);
    void *native = NULL;
    if (leader->exchange &&
        leader->exchange->current_work_stream(DL_CUDA, leader->guest.place, &native))
        return NULL;
    return Py_BuildValue("iK", leader->guest.place, (unsigned long long)(uintptr_t)native);
}

static PyObject *choose_stream(const struct call *call, PyObject *device, PyObject *stream) {
    PyObject *leader = describe_leader(find_leader(call));
    if (!leader) return NULL;
    PyObject *chosen =
        PyObject_CallFunctionObjArgs(call->package->choose_stream, leader, device, stream, NULL);
    Py_DECREF(leader);
    return chosen;
}

static bool read_lane(const struct package *package, PyObject *stream, struct lane *lane) {
    PyObject *tuple = PyObject_GetAttr(stream, package->lane_name);
    bool read =
        tuple && PyArg_ParseTuple(tuple, "O&O&iO", to_stream, &lane->stream, to_buffer_or_null,
                                  &lane->addresses, &lane->place, &lane->kept);
    Py_XDECREF(tuple);
    return read;
}

/* Whether all the arrays can be used where they are. */
static bool give_buffers(struct call *call, const struct lane *lane) {
    for (struct operand *it = call->operands; it < call->operands + call->operand_count; it++) {
        if (it->own) continue;
        if (it->guest.place != lane->place) return false;
        it->guest.view.tensor.buffer = lane->addresses;
    }
    return true;
}

/* ---- Outputs ---- */

static bool is_wanted(const struct parameter *parameter, PyObject *named) {
    if (parameter->info.kind != TILEC_PARAM_OUT) return false;
    PyObject *value = PyDict_GetItem(named, parameter->key);
    if (value == Py_True) return true;
    return !parameter->info.optional && (!value || value == Py_None || value == Py_False);
}

static bool find_output(const struct call *call, const struct parameter *parameter,
                        tilec_tensor *tensor) {
    return succeeded(tilec_kernel_output(call->kernel->handle, call->args, call->count,
                                         parameter->info.name, tensor));
}

/* The array whose kind the outputs take: that of the earliest parameter. */
static PyObject *find_model(const struct call *call, PyObject *named) {
    for (size_t i = 0; i < call->kernel->count; i++) {
        PyObject *value = PyDict_GetItem(named, call->kernel->parameters[i].key);
        for (size_t j = 0; j < call->operand_count; j++)
            if (call->operands[j].object == value) return value;
    }
    return Py_None;
}

static bool allocate_outputs(struct call *call, PyObject *stream, PyObject *named) {
    PyObject *model = NULL;
    for (size_t i = 0; i < call->kernel->count; i++) {
        const struct parameter *parameter = &call->kernel->parameters[i];
        tilec_tensor tensor;
        if (!is_wanted(parameter, named)) continue;
        if (!find_output(call, parameter, &tensor)) return false;
        if (!model) model = find_model(call, named);
        PyObject *array =
            PyObject_CallFunction(call->package->allocate, "OOiN", model, stream, tensor.type,
                                  tuple_of_integers(tensor.extents, tensor.rank));
        bool added = array && PyDict_SetItem(named, parameter->key, array) == 0 &&
                     add_argument(call, parameter->key, array);
        Py_XDECREF(array);
        if (!added) return false;
    }
    return true;
}

static PyObject *collect_outputs(const struct kernel *kernel, PyObject *named) {
    PyObject *outputs[MAX_ARGUMENTS];
    Py_ssize_t count = 0;
    for (size_t i = 0; i < kernel->count; i++) {
        if (kernel->parameters[i].info.kind != TILEC_PARAM_OUT) continue;
        PyObject *value = PyDict_GetItem(named, kernel->parameters[i].key);
        if (value && value != Py_None && value != Py_False) outputs[count++] = value;
    }
    if (count < 2) return Py_NewRef(count ? outputs[0] : Py_None);
    PyObject *tuple = PyTuple_New(count);
    for (Py_ssize_t i = 0; tuple && i < count; i++)
        PyTuple_SetItem(tuple, i, Py_NewRef(outputs[i]));
    return tuple;
}

FUNCTION(kernel_outputs) {
    const struct kernel *kernel;
    PyObject *named;
    struct call call;
    PARSE("O&O!", to_kernel, &kernel, &PyDict_Type, &named);
    if (!begin_call(&call, core, kernel, named)) return NULL;
    if (call.long_way) Py_RETURN_NOTIMPLEMENTED;

    PyObject *forms = PyDict_New();
    for (size_t i = 0; forms && i < kernel->count; i++) {
        const struct parameter *parameter = &kernel->parameters[i];
        tilec_tensor tensor;
        if (!is_wanted(parameter, named)) continue;
        PyObject *form = NULL;
        if (find_output(&call, parameter, &tensor))
            form = Py_BuildValue("iN", tensor.type, tuple_of_integers(tensor.extents, tensor.rank));
        if (!form || PyDict_SetItem(forms, parameter->key, form)) Py_CLEAR(forms);
        Py_XDECREF(form);
    }
    return forms;
}

/* ---- The launch ---- */

/* On the host the work is done at once, and waiting only delivers its prints and failures. */
static tilec_status run(const struct call *call, const struct lane *lane, bool waits) {
    const struct kernel *kernel = call->kernel;
    tilec_status status =
        tilec_launch(lane->stream, kernel->handle, call->args, call->count, &kernel->options);
    return status == TILEC_OK && waits ? tilec_stream_wait(lane->stream) : status;
}

static PyObject *launch_on(struct call *call, PyObject *stream, PyObject *named) {
    struct lane lane;
    if (!read_lane(call->package, stream, &lane)) return NULL;
    if (!give_buffers(call, &lane)) Py_RETURN_NOTIMPLEMENTED;
    if (!allocate_outputs(call, stream, named)) return NULL;
    if (call->long_way || !give_buffers(call, &lane)) Py_RETURN_NOTIMPLEMENTED;

    bool records = lane.kept != Py_None;
    tilec_status status;
    WITHOUT_GIL(status = run(call, &lane, lane.place == PLACE_HOST && !records));
    if (!succeeded(status)) return NULL;
    if (records) {
        PyObject *entry = Py_BuildValue("OO", call->kernel->capsule, named);
        bool kept = entry && PyList_Append(lane.kept, entry) == 0;
        Py_XDECREF(entry);
        if (!kept) return NULL;
    }
    return collect_outputs(call->kernel, named);
}

FUNCTION(launch) {
    const struct kernel *kernel;
    PyObject *positional, *named, *device, *stream;
    struct call call;
    PARSE("O&O!O!OO", to_kernel, &kernel, &PyTuple_Type, &positional, &PyDict_Type, &named, &device,
          &stream);
    if (!name_positions(PyModule_GetState(core), kernel, positional, named)) return NULL;
    if (!begin_call(&call, core, kernel, named)) return NULL;
    if (call.long_way) Py_RETURN_NOTIMPLEMENTED;

    PyObject *chosen = choose_stream(&call, device, stream);
    PyObject *result = chosen ? launch_on(&call, chosen, named) : NULL;
    Py_XDECREF(chosen);
    return result;
}

FUNCTION(graph_update) {
    tilec_graph *graph;
    Py_ssize_t index;
    const struct kernel *kernel;
    PyObject *named;
    struct call call;
    tilec_status status;
    PARSE("O&nO&O!", to_graph, &graph, &index, to_kernel, &kernel, &PyDict_Type, &named);
    if (!begin_call(&call, core, kernel, named)) return NULL;
    if (call.long_way) Py_RETURN_NOTIMPLEMENTED;
    WITHOUT_GIL(status = tilec_graph_update(graph, (size_t)index, call.args, call.count));
    return succeeded(status) ? Py_NewRef(Py_None) : NULL;
}

PyMethodDef launch_functions[] = {
    EXPORT(kernel_find),
    EXPORT(kernel_parameter),
    EXPORT(name_arguments),
    EXPORT(kernel_outputs),
    EXPORT(launch),
    EXPORT(graph_update),
    {0},
};
