/* Other views of a tensor's elements, for a route to launch with. */
#pragma once

#include "runtime/runtime.h"

static inline tilec_tensor view_slice(tilec_tensor view, int axis, int64_t first, int64_t count) {
    view.offset += (uint64_t)first * (uint64_t)view.strides[axis] * tilec_type_size(view.type);
    view.extents[axis] = count;
    return view;
}

/* Whether memory runs across the rows, and not along them. */
static inline bool view_is_crossed(const tilec_tensor *view) {
    int last = view->rank - 1;
    return view->extents[last - 1] > 1 && view->strides[last - 1] == 1 && view->strides[last] > 1;
}

/* One index on an axis, which the result lacks. */
static inline tilec_tensor view_pick(tilec_tensor view, int axis, int64_t index) {
    view = view_slice(view, axis, index, 1);
    for (view.rank--; axis < view.rank; axis++) {
        view.extents[axis] = view.extents[axis + 1];
        view.strides[axis] = view.strides[axis + 1];
    }
    return view;
}

static inline tilec_tensor view_swapped(tilec_tensor view, int one, int other) {
    tilec_tensor swapped = view;
    swapped.extents[one] = view.extents[other], swapped.strides[one] = view.strides[other];
    swapped.extents[other] = view.extents[one], swapped.strides[other] = view.strides[one];
    return swapped;
}

static inline tilec_tensor view_transposed(tilec_tensor view) {
    return view_swapped(view, view.rank - 2, view.rank - 1);
}
