/* The calls of tilec.h that need no more than their arguments converted. */
#include "core.h"

/* Defines to_KIND, and wrap_KIND, which gives a new handle to a capsule. */
#define HANDLE(linkage, kind)                                                                      \
    linkage int to_##kind(PyObject *capsule, void *handle) {                                       \
        return (*(tilec_##kind **)handle = PyCapsule_GetPointer(capsule, "tilec_" #kind)) != NULL; \
    }                                                                                              \
    static void release_##kind(PyObject *capsule) {                                                \
        tilec_##kind *handle = PyCapsule_GetPointer(capsule, "tilec_" #kind);                      \
        WITHOUT_GIL(tilec_##kind##_release(handle));                                               \
    }                                                                                              \
    static PyObject *wrap_##kind(tilec_status status, tilec_##kind *handle) {                      \
        if (!succeeded(status)) return NULL;                                                       \
        PyObject *capsule = PyCapsule_New(handle, "tilec_" #kind, release_##kind);                 \
        if (!capsule) tilec_##kind##_release(handle);                                              \
        return capsule;                                                                            \
    }

HANDLE(static, device)
HANDLE(static, event)
HANDLE(static, buffer)
HANDLE(static, module)
HANDLE(static, profile)
HANDLE(extern, stream)
HANDLE(extern, graph)

int to_buffer_or_null(PyObject *capsule, void *buffer) {
    *(tilec_buffer **)buffer = NULL;
    return capsule == Py_None || to_buffer(capsule, buffer);
}

int to_module_or_null(PyObject *capsule, void *module) {
    *(tilec_module **)module = NULL;
    return capsule == Py_None || to_module(capsule, module);
}

static int to_address(PyObject *integer, void *address) {
    *(void **)address = PyLong_AsVoidPtr(integer);
    return !PyErr_Occurred();
}

int to_path_or_null(PyObject *bytes, void *path) {
    *(const char **)path = NULL;
    return bytes == Py_None || PyArg_Parse(bytes, "y", path);
}

/* Unlike "K", this refuses what does not fit. */
int to_count(PyObject *integer, void *count) {
    *(uint64_t *)count = PyLong_AsUnsignedLongLong(integer);
    return !PyErr_Occurred();
}

void append(PyObject **list, PyObject *item) {
    if (!item || PyList_Append(*list, item)) Py_CLEAR(*list);
    Py_XDECREF(item);
}

PyObject *nothing(tilec_status status) { return succeeded(status) ? Py_NewRef(Py_None) : NULL; }

FUNCTION(convert) {
    int to_type, from_type;
    void *to, *from;
    Py_ssize_t count;
    tilec_status status;
    PARSE("iO&iO&n", &to_type, to_address, &to, &from_type, to_address, &from, &count);
    WITHOUT_GIL(status = tilec_convert(to_type, to, from_type, from, (size_t)count));
    return nothing(status);
}

/* ---- Devices ---- */

FUNCTION(device_list) {
    PARSE("");
    PyObject *list = PyList_New(0);
    for (size_t i = 0; list; i++) {
        char name[256];
        tilec_status status;
        WITHOUT_GIL(status = tilec_device_list(i, name, sizeof name));
        if (status == TILEC_NO_DEVICE) break;
        append(&list, succeeded(status) ? PyUnicode_FromString(name) : NULL);
    }
    return list;
}

FUNCTION(device_open) {
    const char *name;
    tilec_device *device;
    tilec_status status;
    long long threads;
    tilec_device_options options = {
        .size = sizeof options, .interrupted = was_interrupted, .parallel = run_on_openmp};
    PARSE("zLO&", &name, &threads, to_address, &options.user);
    options.threads = threads;
    WITHOUT_GIL(status = tilec_device_create(name, &options, &device));
    return wrap_device(status, device);
}

FUNCTION(device_describe) {
    tilec_device *device;
    tilec_device_info info = {.size = sizeof info};
    PARSE("O&", to_device, &device);
    if (!succeeded(tilec_device_describe(device, &info))) return NULL;
    return Py_BuildValue("sssKI", info.name, info.description, info.target,
                         (unsigned long long)info.memory_bytes, info.cores);
}

FUNCTION(device_statistics) {
    tilec_device *device;
    tilec_statistics counts = {.size = sizeof counts};
    PARSE("O&", to_device, &device);
    if (!succeeded(tilec_device_statistics(device, &counts))) return NULL;
    return Py_BuildValue("KKKK", (unsigned long long)counts.compilations,
                         (unsigned long long)counts.loads, (unsigned long long)counts.used_bytes,
                         (unsigned long long)counts.kept_bytes);
}

FUNCTION(device_trim) {
    tilec_device *device;
    PARSE("O&", to_device, &device);
    WITHOUT_GIL(tilec_device_trim(device));
    Py_RETURN_NONE;
}

/* ---- Profiles ---- */

FUNCTION(profile_start) {
    tilec_device *device;
    tilec_status status;
    PARSE("O&", to_device, &device);
    WITHOUT_GIL(status = tilec_profile_start(device));
    return nothing(status);
}

FUNCTION(profile_stop) {
    tilec_device *device;
    tilec_profile *profile;
    tilec_status status;
    PARSE("O&", to_device, &device);
    WITHOUT_GIL(status = tilec_profile_stop(device, &profile));
    return wrap_profile(status, profile);
}

FUNCTION(profile_kernels) {
    tilec_profile *profile;
    PARSE("O&", to_profile, &profile);
    PyObject *list = PyList_New(0);
    for (size_t i = 0; list && i < tilec_profile_count(profile); i++) {
        tilec_kernel_time time = {.size = sizeof time};
        bool found = succeeded(tilec_profile_kernel(profile, i, &time));
        append(&list, !found ? NULL
                             : Py_BuildValue("sKddd", time.name, (unsigned long long)time.launches,
                                             time.seconds, time.least_seconds, time.most_seconds));
    }
    return list;
}

FUNCTION(profile_text) {
    tilec_profile *profile;
    int format;
    char *text;
    PARSE("O&i", to_profile, &profile, &format);
    if (!succeeded(tilec_profile_text(profile, format, &text))) return NULL;
    PyObject *string = PyUnicode_FromString(text);
    tilec_free(text);
    return string;
}

/* ---- Streams and events ---- */

static void print_line(void *Py_UNUSED(user), const char *line) {
    PyGILState_STATE state = PyGILState_Ensure();
    PySys_FormatStdout("%s\n", line);
    PyGILState_Release(state);
}

FUNCTION(stream_create) {
    tilec_device *device;
    tilec_stream *stream;
    tilec_stream_options options = {.size = sizeof options, .print = print_line};
    PyObject *borrowed;
    void *native;
    tilec_status status;
    PARSE("O&OO&", to_device, &device, &borrowed, to_count, &options.scratch_limit);
    if (borrowed != Py_None) {
        if (!to_address(borrowed, &native)) return NULL;
        options.borrowed = &native;
    }
    WITHOUT_GIL(status = tilec_stream_create(device, &options, &stream));
    return wrap_stream(status, stream);
}

FUNCTION(stream_wait) {
    tilec_stream *stream;
    tilec_status status;
    PARSE("O&", to_stream, &stream);
    WITHOUT_GIL(status = tilec_stream_wait(stream));
    return nothing(status);
}

FUNCTION(event_create) {
    tilec_device *device;
    tilec_event *event;
    tilec_status status;
    PARSE("O&", to_device, &device);
    WITHOUT_GIL(status = tilec_event_create(device, &event));
    return wrap_event(status, event);
}

FUNCTION(event_record) {
    tilec_stream *stream;
    tilec_event *event;
    tilec_status status;
    PARSE("O&O&", to_stream, &stream, to_event, &event);
    WITHOUT_GIL(status = tilec_event_record(stream, event));
    return nothing(status);
}

FUNCTION(event_wait) {
    tilec_event *event;
    tilec_status status;
    PARSE("O&", to_event, &event);
    WITHOUT_GIL(status = tilec_event_wait(event));
    return nothing(status);
}

FUNCTION(event_query) {
    tilec_event *event;
    int32_t reached;
    tilec_status status;
    PARSE("O&", to_event, &event);
    WITHOUT_GIL(status = tilec_event_query(event, &reached));
    return succeeded(status) ? PyBool_FromLong(reached) : NULL;
}

FUNCTION(stream_follow) {
    tilec_stream *stream;
    tilec_event *event;
    tilec_status status;
    PARSE("O&O&", to_stream, &stream, to_event, &event);
    WITHOUT_GIL(status = tilec_stream_follow(stream, event));
    return nothing(status);
}

FUNCTION(event_seconds) {
    tilec_event *start, *end;
    double seconds;
    tilec_status status;
    PARSE("O&O&", to_event, &start, to_event, &end);
    WITHOUT_GIL(status = tilec_event_seconds(start, end, &seconds));
    return succeeded(status) ? PyFloat_FromDouble(seconds) : NULL;
}

/* ---- Buffers ---- */

FUNCTION(buffer_create) {
    tilec_device *device;
    tilec_buffer *buffer;
    uint64_t bytes;
    tilec_status status;
    PARSE("O&O&", to_device, &device, to_count, &bytes);
    WITHOUT_GIL(status = tilec_buffer_create(device, bytes, NULL, &buffer));
    return wrap_buffer(status, buffer);
}

FUNCTION(buffer_of_addresses) {
    tilec_device *device;
    tilec_buffer *buffer;
    PARSE("O&", to_device, &device);
    tilec_status status = tilec_buffer_of_addresses(device, &buffer);
    return wrap_buffer(status, buffer);
}

FUNCTION(buffer_expose) {
    tilec_buffer *buffer;
    tilec_memory memory;
    tilec_status status;
    PARSE("O&", to_buffer, &buffer);
    WITHOUT_GIL(status = tilec_buffer_expose(buffer, &memory));
    return succeeded(status) ? PyLong_FromUnsignedLongLong(memory.address) : NULL;
}

FUNCTION(buffer_copy) {
    tilec_stream *stream;
    tilec_buffer *buffer;
    uint64_t offset, bytes;
    void *host;
    int writes;
    tilec_status status;
    PARSE("O&O&O&O&O&p", to_stream, &stream, to_buffer, &buffer, to_count, &offset, to_address,
          &host, to_count, &bytes, &writes);
    WITHOUT_GIL(status = writes ? tilec_buffer_write(stream, buffer, offset, host, bytes)
                                : tilec_buffer_read(stream, buffer, offset, host, bytes));
    return nothing(status);
}

/* ---- Modules ---- */

FUNCTION(module_create) {
    const char *source;
    tilec_module *module;
    tilec_module_options options = {.size = sizeof options};
    tilec_status status;
    PARSE("sO&", &source, to_path_or_null, &options.path);
    WITHOUT_GIL(status = tilec_module_create(source, &options, &module));
    return wrap_module(status, module);
}

FUNCTION(module_load) {
    const char *path;
    tilec_module *module;
    tilec_status status;
    PARSE("y", &path);
    WITHOUT_GIL(status = tilec_module_load(path, NULL, &module));
    return wrap_module(status, module);
}

FUNCTION(module_from_bundle) {
    const char *bytes;
    Py_ssize_t size;
    tilec_module *module;
    tilec_status status;
    PARSE("y#", &bytes, &size);
    WITHOUT_GIL(status = tilec_module_from_bundle(bytes, (size_t)size, NULL, &module));
    return wrap_module(status, module);
}

FUNCTION(module_sources) {
    tilec_module *module;
    tilec_bundle *bundle;
    PARSE("O&", to_module, &module);
    tilec_status status = tilec_bundle_create(NULL, &bundle);
    const char *name;
    for (size_t i = 0; status == TILEC_OK && (name = tilec_module_kernel_name(module, i)); i++) {
        tilec_kernel *kernel;
        status = tilec_module_kernel(module, name, &kernel);
        if (status == TILEC_OK)
            status = tilec_bundle_add(bundle, kernel, NULL, NULL, 0, NULL, NULL);
    }
    void *bytes = NULL;
    size_t size = 0;
    if (status == TILEC_OK) status = tilec_bundle_bytes(bundle, &bytes, &size);
    PyObject *file = succeeded(status) ? PyBytes_FromStringAndSize(bytes, (Py_ssize_t)size) : NULL;
    tilec_free(bytes);
    tilec_bundle_release(bundle);
    return file;
}

FUNCTION(module_load_tuning) {
    tilec_module *module;
    const char *path;
    tilec_status status;
    PARSE("O&y", to_module_or_null, &module, &path);
    WITHOUT_GIL(status = tilec_module_load_tuning(module, path));
    return nothing(status);
}

FUNCTION(module_check_tuning) {
    tilec_module *module;
    const char *path;
    tilec_status status;
    PARSE("O&y", to_module_or_null, &module, &path);
    WITHOUT_GIL(status = tilec_module_check_tuning(module, path));
    return nothing(status);
}

FUNCTION(module_kernel_names) {
    tilec_module *module;
    const char *name;
    PARSE("O&", to_module_or_null, &module);
    PyObject *list = PyList_New(0);
    for (size_t i = 0; list && (name = tilec_module_kernel_name(module, i)); i++)
        append(&list, PyUnicode_FromString(name));
    return list;
}

/* ---- Graphs ---- */

FUNCTION(graph_create) {
    tilec_stream *like;
    tilec_graph *graph;
    tilec_status status;
    PARSE("O&", to_stream, &like);
    WITHOUT_GIL(status = tilec_graph_create(like, &graph));
    return wrap_graph(status, graph);
}

FUNCTION(graph_recorder) {
    tilec_graph *graph;
    PARSE("O&", to_graph, &graph);
    return PyCapsule_New(tilec_graph_recorder(graph), "tilec_stream", NULL);
}

FUNCTION(graph_rewind) {
    tilec_graph *graph;
    PARSE("O&", to_graph, &graph);
    WITHOUT_GIL(tilec_graph_rewind(graph));
    Py_RETURN_NONE;
}

FUNCTION(graph_replay) {
    tilec_stream *stream;
    tilec_graph *graph;
    tilec_status status;
    PARSE("O&O&", to_stream, &stream, to_graph, &graph);
    WITHOUT_GIL(status = tilec_graph_replay(stream, graph));
    return nothing(status);
}

PyMethodDef handle_functions[] = {
    EXPORT(convert),
    EXPORT(device_list),
    EXPORT(device_open),
    EXPORT(device_describe),
    EXPORT(device_statistics),
    EXPORT(device_trim),
    EXPORT(profile_start),
    EXPORT(profile_stop),
    EXPORT(profile_kernels),
    EXPORT(profile_text),
    EXPORT(stream_create),
    EXPORT(stream_wait),
    EXPORT(event_create),
    EXPORT(event_record),
    EXPORT(event_wait),
    EXPORT(event_query),
    EXPORT(stream_follow),
    EXPORT(event_seconds),
    EXPORT(buffer_create),
    EXPORT(buffer_of_addresses),
    EXPORT(buffer_expose),
    EXPORT(buffer_copy),
    EXPORT(module_create),
    EXPORT(module_load),
    EXPORT(module_from_bundle),
    EXPORT(module_sources),
    EXPORT(module_load_tuning),
    EXPORT(module_check_tuning),
    EXPORT(module_kernel_names),
    EXPORT(graph_create),
    EXPORT(graph_recorder),
    EXPORT(graph_rewind),
    EXPORT(graph_replay),
    {0},
};
