/* The facts of a tensor, and the tensors that a kernel's `view`s make of its arguments. */
#include "plan/views.h"
#include "base/bits.h"
#include "plan/formula.h"

#include <inttypes.h>

enum { VECTOR_BYTES = 16 };
#define SMALL_EXTENT (INT64_C(1) << 28)
#define SMALL_STRIDE (INT64_C(1) << 36)

bool view_is_empty(const tilec_tensor *view) {
    for (int axis = 0; axis < view->rank; axis++)
        if (view->extents[axis] == 0) return true;
    return false;
}

/* Any stride suits an axis of extent 1, so one can stand in where no longer axis has stride 1. */
static int find_unit_axis(const tilec_tensor *view) {
    int single = -1;
    for (int axis = view->rank - 1; axis >= 0; axis--) {
        if (view->extents[axis] > 1 && view->strides[axis] == 1) return axis;
        if (view->extents[axis] == 1 && single < 0) single = axis;
    }
    return single;
}

/* Strides that no element depends on get fixed values first, so that they spoil no fact. */
void argument_find_facts(struct argument *argument) {
    tilec_tensor *view = &argument->view;
    bool empty = view_is_empty(view);
    int unit = empty ? -1 : find_unit_axis(view);
    uint64_t bytes = (uint64_t)elem_bytes(view->type), distances = argument->address;
    bool small = true;
    for (int axis = 0; axis < view->rank; axis++) {
        if (empty || view->extents[axis] == 1) view->strides[axis] = axis == unit;
        if (axis != unit) distances |= (uint64_t)view->strides[axis] * bytes;
        small &= view->extents[axis] < SMALL_EXTENT && view->strides[axis] < SMALL_STRIDE;
    }
    bool aligned = !empty && distances % VECTOR_BYTES == 0;
    bool whole = aligned && unit >= 0 && (uint64_t)view->extents[unit] * bytes % VECTOR_BYTES == 0;
    argument->facts = (struct facts){(int8_t)unit, aligned, whole, small, .aliased = false};
}

static tilec_status bad_view(const struct derived_view *view, const char *what) {
    return error_at(TILEC_INVALID_ARGUMENT, view->place, "a view of '%s' as %s needs %s",
                    view->name, tilec_type_name(view->type), what);
}

/* The new axes must have exactly the bytes of the old one. */
static tilec_status shape_last_axis(const struct derived_view *view, const struct call *call,
                                    tilec_tensor *to) {
    const tilec_tensor *from = &call->arguments[view->base].view;
    int last = from->rank - 1;
    int64_t elements = 1, bytes = from->extents[last] * elem_bytes(from->type);
    to->rank = last + view->count;
    for (int i = view->count - 1; i >= 0; i--) {
        int64_t extent = (int64_t)formula_value(view->extents[i], call);
        if (extent < 0 || extent > INT32_MAX) return bad_view(view, "extents from 0 to 2^31 - 1");
        to->extents[last + i] = extent;
        to->strides[last + i] = elements;
        if (__builtin_mul_overflow(elements, extent, &elements)) elements = INT64_MAX;
    }
    int size = elem_bytes(view->type);
    if (bytes % size == 0 && bytes / size == elements) return TILEC_OK;
    return error_at(TILEC_INVALID_ARGUMENT, view->place,
                    "this view has %" PRId64 " elements of %s, but the last axis of '%s' has "
                    "%" PRId64 " bytes",
                    elements, tilec_type_name(view->type), view->name, bytes);
}

tilec_status view_derive(const struct derived_view *view, const struct call *call,
                         struct argument *derived) {
    const struct argument *base = &call->arguments[view->base];
    const tilec_tensor *from = &base->view;
    *derived = *base;
    derived->view.type = view->type;
    tilec_status status = shape_last_axis(view, call, &derived->view);

    int last = from->rank - 1, size = elem_bytes(view->type);
    uint64_t distances = base->address;
    for (int axis = 0; axis < last; axis++) {
        int64_t bytes = from->extents[axis] > 1 ? from->strides[axis] * elem_bytes(from->type) : 0;
        derived->view.strides[axis] = bytes / size;
        distances |= (uint64_t)bytes;
    }
    argument_find_facts(derived);
    if (status != TILEC_OK || view_is_empty(from)) return status;
    if (from->extents[last] > 1 && from->strides[last] != 1)
        return bad_view(view, "a last axis with stride 1");
    if (distances % (uint64_t)size)
        return bad_view(view, "a start and strides that are multiples of that type's size");
    return TILEC_OK;
}
