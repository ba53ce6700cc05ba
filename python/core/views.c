/* Views of memory, and their way in and out by DLPack. */
#include "core.h"

#include <stdlib.h>

static const uint8_t codes[] = {
    [TILEC_BOOL] = DL_BOOL,
    [TILEC_I8] = DL_INT,
    [TILEC_U8] = DL_UINT,
    [TILEC_I16] = DL_INT,
    [TILEC_U16] = DL_UINT,
    [TILEC_I32] = DL_INT,
    [TILEC_U32] = DL_UINT,
    [TILEC_I64] = DL_INT,
    [TILEC_U64] = DL_UINT,
    [TILEC_F8E4M3] = DL_FLOAT8_E4M3FN,
    [TILEC_F8E5M2] = DL_FLOAT8_E5M2,
    [TILEC_F16] = DL_FLOAT,
    [TILEC_BF16] = DL_BFLOAT,
    [TILEC_F32] = DL_FLOAT,
    [TILEC_F64] = DL_FLOAT,
};

PyObject *tuple_of_integers(const int64_t *integers, int count) {
    PyObject *tuple = PyTuple_New(count);
    for (int i = 0; tuple && i < count; i++) {
        PyObject *item = PyLong_FromLongLong(integers[i]);
        if (!item || PyTuple_SetItem(tuple, i, item)) Py_CLEAR(tuple);
    }
    return tuple;
}

static bool check_rank(Py_ssize_t rank) {
    if (0 <= rank && rank <= TILEC_MAX_RANK) return true;
    return refuse("an array has at most %d axes, but this one has %zd", TILEC_MAX_RANK, rank);
}

/* ---- The package's own arrays ---- */

int to_view(PyObject *capsule, void *view) {
    return (*(struct view **)view = PyCapsule_GetPointer(capsule, "tilec_view")) != NULL;
}

static void release_view(PyObject *capsule) { free(PyCapsule_GetPointer(capsule, "tilec_view")); }

static bool read_integers(PyObject *tuple, int64_t *integers, int count) {
    for (int i = 0; i < count; i++) {
        PyObject *item = PyTuple_GetItem(tuple, i);
        if (item) integers[i] = PyLong_AsLongLong(item);
        if (PyErr_Occurred()) return false;
    }
    return true;
}

FUNCTION(view_create) {
    tilec_tensor tensor = {0};
    unsigned long long offset, lent_address = 0;
    int type, read_only;
    PyObject *shape, *strides, *lender = NULL;
    PARSE("O&iKO!O!p|OK", to_buffer_or_null, &tensor.buffer, &type, &offset, &PyTuple_Type, &shape,
          &PyTuple_Type, &strides, &read_only, &lender, &lent_address);
    if (!check_rank(PyTuple_Size(shape))) return NULL;
    tensor.offset = offset;
    tensor.type = type;
    tensor.rank = (int32_t)PyTuple_Size(shape);
    if (!read_integers(shape, tensor.extents, tensor.rank)) return NULL;
    if (!read_integers(strides, tensor.strides, tensor.rank)) return NULL;

    struct view *view = malloc(sizeof *view);
    if (!view) return PyErr_NoMemory();
    *view = (struct view){tensor, read_only, lender, lent_address};
    PyObject *capsule = PyCapsule_New(view, "tilec_view", release_view);
    if (!capsule) free(view);
    return capsule;
}

/* ---- In ---- */

static int place_of(struct dl_device device) {
    if (device.device_type == DL_CPU || device.device_type == DL_CUDA_HOST) return PLACE_HOST;
    if (device.device_type == DL_CUDA || device.device_type == DL_CUDA_MANAGED)
        return device.device_id;
    return PLACE_UNKNOWN;
}

static tilec_type type_of(struct dl_type dtype) {
    for (tilec_type type = TILEC_F64; type && dtype.lanes == 1; type--)
        if (codes[type] == dtype.code && 8 * tilec_type_size(type) == dtype.bits) return type;
    return TILEC_NO_TYPE;
}

bool guest_from_tensor(const struct dl_tensor *from, struct guest *guest) {
    tilec_tensor *tensor = &guest->view.tensor;
    if (!check_rank(from->ndim)) return false;
    *guest = (struct guest){.place = place_of(from->device)};
    tensor->offset = (uintptr_t)from->data + from->byte_offset;
    tensor->type = type_of(from->dtype);
    tensor->rank = from->ndim;
    uint64_t dense = 1;
    for (int axis = from->ndim - 1; axis >= 0; axis--) {
        tensor->extents[axis] = from->shape[axis];
        tensor->strides[axis] = from->strides ? from->strides[axis] : (int64_t)dense;
        dense *= (uint64_t)from->shape[axis];
    }
    if (tensor->type) return true;
    return refuse("tilec has no type for these elements, of %d bits and DLPack's code %d",
                  from->dtype.bits * from->dtype.lanes, from->dtype.code);
}

/* What is written to a copy would never reach the caller's array. */
bool guest_from_versioned(const struct dl_versioned *managed, struct guest *guest) {
    if (managed->version.major != DL_MAJOR_VERSION)
        return refuse("the array is in version %u of DLPack, and tilec knows version %d",
                      managed->version.major, DL_MAJOR_VERSION);
    if (!guest_from_tensor(&managed->dl_tensor, guest)) return false;
    guest->view.read_only = managed->flags & (DL_READ_ONLY | DL_IS_COPIED);
    return true;
}

bool guest_from_capsule(PyObject *capsule, struct guest *guest) {
    if (PyCapsule_IsValid(capsule, "dltensor")) {
        const struct dl_managed *old = PyCapsule_GetPointer(capsule, "dltensor");
        return guest_from_tensor(&old->dl_tensor, guest);
    }
    const struct dl_versioned *managed = PyCapsule_GetPointer(capsule, "dltensor_versioned");
    return managed && guest_from_versioned(managed, guest);
}

FUNCTION(dlpack_read) {
    PyObject *capsule;
    struct guest guest = {0};
    const tilec_tensor *tensor = &guest.view.tensor;
    PARSE("O", &capsule);
    if (!guest_from_capsule(capsule, &guest)) return NULL;
    return Py_BuildValue("iKiNNN", guest.place, (unsigned long long)tensor->offset, tensor->type,
                         tuple_of_integers(tensor->extents, tensor->rank),
                         tuple_of_integers(tensor->strides, tensor->rank),
                         PyBool_FromLong(guest.view.read_only));
}

/* ---- Out ---- */

/* What a consumer holds: it is given one of the two forms. */
struct loan {
    struct dl_managed old;
    struct dl_versioned versioned;
    tilec_tensor tensor; /* for its extents and strides */
    PyObject *owner;
};

/* A consumer may let go on any thread, and after Python has ended. */
static void end_loan(struct loan *loan) {
    if (Py_IsInitialized()) {
        PyGILState_STATE state = PyGILState_Ensure();
        Py_DECREF(loan->owner);
        PyGILState_Release(state);
    }
    free(loan);
}

static void delete_old(struct dl_managed *self) { end_loan(self->manager_ctx); }
static void delete_versioned(struct dl_versioned *self) { end_loan(self->manager_ctx); }

/* A consumer that takes the tensor renames the capsule. */
static void release_unused(PyObject *capsule) {
    if (PyCapsule_IsValid(capsule, "dltensor"))
        delete_old(PyCapsule_GetPointer(capsule, "dltensor"));
    else if (PyCapsule_IsValid(capsule, "dltensor_versioned"))
        delete_versioned(PyCapsule_GetPointer(capsule, "dltensor_versioned"));
}

FUNCTION(dlpack_write) {
    PyObject *owner;
    const struct view *view;
    unsigned long long address;
    struct dl_device device;
    int versioned, copied;
    PARSE("OO&K(ii)pp", &owner, to_view, &view, &address, &device.device_type, &device.device_id,
          &versioned, &copied);
    struct loan *loan = malloc(sizeof *loan);
    if (!loan) return PyErr_NoMemory();

    tilec_type type = view->tensor.type;
    struct dl_tensor tensor = {
        .data = (void *)(uintptr_t)address,
        .device = device,
        .ndim = view->tensor.rank,
        .dtype = {codes[type], (uint8_t)(8 * tilec_type_size(type)), 1},
        .shape = loan->tensor.extents,
        .strides = loan->tensor.strides,
    };
    *loan = (struct loan){
        .old = {tensor, loan, delete_old},
        .versioned = {{DL_MAJOR_VERSION, DL_MINOR_VERSION},
                      loan,
                      delete_versioned,
                      (view->read_only ? DL_READ_ONLY : 0) | (copied ? DL_IS_COPIED : 0),
                      tensor},
        .tensor = view->tensor,
        .owner = Py_NewRef(owner),
    };
    PyObject *capsule = versioned
                            ? PyCapsule_New(&loan->versioned, "dltensor_versioned", release_unused)
                            : PyCapsule_New(&loan->old, "dltensor", release_unused);
    if (!capsule) end_loan(loan);
    return capsule;
}

PyMethodDef view_functions[] = {
    EXPORT(view_create),
    EXPORT(dlpack_read),
    EXPORT(dlpack_write),
    {0},
};
