/* From a Python call to tilec_launch.
 *
 * This is the short way, for arrays that the device can use where they are: the package's own,
 * NumPy's, and those of a class with DLPack's table of C functions, as PyTorch's is. For any other,
 * a function gives NotImplemented, and the package comes back with arrays of its own. */
#include "core.h"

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
static PyObject *describe_leader(const struct operand *leader, void *native) {
    if (!leader) Py_RETURN_NONE;
    if (leader->own) return Py_NewRef(leader->object);
    return Py_BuildValue("iK", leader->guest.place, (unsigned long long)(uintptr_t)native);
}

/* These two are the usual way through the package's `choose_stream`, with no Python code to run. */
static bool is_none_entered(const struct package *package) {
    PyObject *entered = PyObject_CallNoArgs(package->entered);
    bool none = entered && PyTuple_Size(entered) == 0;
    Py_XDECREF(entered);
    return none;
}

static PyObject *borrow_stream(const struct package *package, int place, void *native) {
    PyObject *number = PyLong_FromLong(place), *handle = PyLong_FromVoidPtr(native);
    PyObject *stream = number && handle ? PyObject_CallFunctionObjArgs(package->borrow, number,
                                                                       handle, Py_None, NULL)
                                        : NULL;
    Py_XDECREF(number);
    Py_XDECREF(handle);
    return stream;
}

static PyObject *choose_stream(const struct call *call, PyObject *device, PyObject *stream) {
    const struct package *package = call->package;
    const struct operand *first = find_leader(call);
    void *native = NULL;
    if (first && !first->own && first->exchange &&
        first->exchange->current_work_stream(DL_CUDA, first->guest.place, &native))
        return NULL;
    if (first && !first->own && device == Py_None && stream == Py_None && is_none_entered(package))
        return borrow_stream(package, first->guest.place, native);

    PyObject *leader = describe_leader(first, native);
    if (!leader) return NULL;
    PyObject *chosen =
        PyObject_CallFunctionObjArgs(package->choose_stream, leader, device, stream, NULL);
    Py_DECREF(leader);
    return chosen;
}

static bool read_lane(const struct package *package, PyObject *stream, struct lane *lane) {
    PyObject *tuple = PyObject_GetAttr(stream, package->lane_name);
    lane->kept = tuple ? PyTuple_GetItem(tuple, 3) : NULL;
    bool read = lane->kept && to_stream(PyTuple_GetItem(tuple, 0), &lane->stream) &&
                to_buffer_or_null(PyTuple_GetItem(tuple, 1), &lane->addresses);
    if (read) lane->place = (int)PyLong_AsLong(PyTuple_GetItem(tuple, 2));
    Py_XDECREF(tuple);
    return read;
}

/* Whether all the arrays can be used where they are. A graph must hold on to the memory of another
 * library's, which the long way does. */
static bool give_buffers(struct call *call, const struct lane *lane) {
    for (struct operand *it = call->operands; it < call->operands + call->operand_count; it++) {
        if (it->own) continue;
        if (it->guest.place != lane->place || lane->kept != Py_None) return false;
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
    for (size_t i = 0; i < call->kernel->count && !call->long_way; i++) {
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
        call->fresh |= UINT64_C(1) << i;
    }
    return true;
}

/* The long way must know which outputs are new, so it gets requests for them again. */
static PyObject *leave_to_long_way(const struct call *call, PyObject *named) {
    for (uint64_t left = call->fresh; left; left &= left - 1)
        if (PyDict_SetItem(named, call->kernel->parameters[__builtin_ctzll(left)].key, Py_True))
            return NULL;
    Py_RETURN_NOTIMPLEMENTED;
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
    if (!begin_own_call(&call, core, kernel, named)) return NULL;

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
static tilec_status run(const struct call *call, const struct lane *lane, bool waits,
                        struct warning **warnings) {
    tilec_compile_options options = options_that_warn(call->kernel, warnings);
    options.zeroed = call->fresh;
    tilec_status status =
        tilec_launch(lane->stream, call->kernel->handle, call->args, call->count, &options);
    return status == TILEC_OK && waits ? tilec_stream_wait(lane->stream) : status;
}

static bool keep_for_graph(const struct call *call, const struct lane *lane, PyObject *named) {
    PyObject *entry = Py_BuildValue("OO", call->kernel->capsule, named);
    bool kept = entry && PyList_Append(lane->kept, entry) == 0;
    Py_XDECREF(entry);
    return kept;
}

/* `fresh` has the new outputs that the package has allocated itself. It is NULL for a plain call.
 */
static PyObject *launch_on(struct call *call, PyObject *stream, PyObject *named,
                           const uint64_t *fresh) {
    struct lane lane;
    if (!read_lane(call->package, stream, &lane)) return NULL;
    if (!give_buffers(call, &lane)) Py_RETURN_NOTIMPLEMENTED;
    const struct pytorch *pytorch = &call->package->pytorch;
    bool watched = pytorch_is_watching(call);
    if (!fresh && pytorch_takes_over(call, watched)) Py_RETURN_NOTIMPLEMENTED;
    if (watched && !pytorch_tell(call, pytorch->before)) return NULL;

    size_t given = call->operand_count;
    if (!allocate_outputs(call, stream, named)) return NULL;
    if (call->long_way || !give_buffers(call, &lane)) return leave_to_long_way(call, named);
    if (fresh) call->fresh |= *fresh;

    bool records = lane.kept != Py_None;
    tilec_status status;
    struct warning *warnings;
    INTERRUPTIBLY(call, status = run(call, &lane, lane.place == PLACE_HOST && !records, &warnings));
    bool wrote = !records && status != TILEC_INVALID_ARGUMENT; /* one that fails may have begun */
    bool well = (!wrote || pytorch_count_writes(call, given)) && succeeded(status) &&
                (!watched || pytorch_tell(call, pytorch->after)) &&
                (!records || keep_for_graph(call, &lane, named));
    return issue_warnings(warnings, well) ? collect_outputs(call->kernel, named) : NULL;
}

FUNCTION(name_arguments) {
    const struct kernel *kernel;
    PyObject *positional, *named;
    PARSE("O&O!O!", to_kernel, &kernel, &PyTuple_Type, &positional, &PyDict_Type, &named);
    if (!name_positions(PyModule_GetState(core), kernel, positional, named)) return NULL;
    Py_RETURN_NONE;
}

/* This and read_lane do without PyArg_ParseTuple, for speed. */
static PyObject *launch(PyObject *core, PyObject *const *args, Py_ssize_t count) {
    if (count != 6 || !PyTuple_Check(args[1]) || !PyDict_Check(args[2])) {
        PyErr_BadArgument();
        return NULL;
    }
    const struct kernel *kernel;
    PyObject *positional = args[1], *named = args[2], *device = args[3], *stream = args[4];
    struct call call;
    uint64_t fresh = 0;
    if (!to_kernel(args[0], &kernel) || (args[5] != Py_None && !to_count(args[5], &fresh)))
        return NULL;
    if (!name_positions(PyModule_GetState(core), kernel, positional, named)) return NULL;
    if (!begin_call(&call, core, kernel, named)) return NULL;
    if (call.long_way) Py_RETURN_NOTIMPLEMENTED;

    PyObject *chosen = choose_stream(&call, device, stream);
    PyObject *result =
        chosen ? launch_on(&call, chosen, named, args[5] == Py_None ? NULL : &fresh) : NULL;
    Py_XDECREF(chosen);
    return result;
}

PyMethodDef launch_functions[] = {
    EXPORT(name_arguments),
    EXPORT(kernel_outputs),
    {"launch", (PyCFunction)(void (*)(void))launch, METH_FASTCALL, NULL},
    {0},
};
