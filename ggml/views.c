#include "views.h"

#include <string.h>

#define PASS_ON(v)                                                                                 \
    if (is_absent(v) || is_invalid(v)) return v

tilec_type element_type(enum ggml_type type) {
    switch (type) {
    case GGML_TYPE_F32: return TILEC_F32;
    case GGML_TYPE_F16: return TILEC_F16;
    case GGML_TYPE_BF16: return TILEC_BF16;
    case GGML_TYPE_F64: return TILEC_F64;
    case GGML_TYPE_I8: return TILEC_I8;
    case GGML_TYPE_I16: return TILEC_I16;
    case GGML_TYPE_I32: return TILEC_I32;
    case GGML_TYPE_I64: return TILEC_I64;
    default: return strcmp(ggml_type_name(type), "f8_e4m3") ? TILEC_NO_TYPE : TILEC_F8E4M3;
    }
}

/* Where a block or an element is several of the type, they join the last axis. */
static view view_as(const node *tensor, tilec_type type) {
    size_t size = tilec_type_size(type), block = ggml_type_size(tensor->type);
    view v = {.offset = tensor->view_offs, .type = type, .rank = 4};
    if (tensor_device(tensor)) {
        v.buffer = tensor_buffer(tensor);
        v.offset = tensor_offset(tensor);
    }
    for (int axis = 0; axis < 4; axis++) {
        v.extents[axis] = tensor->ne[3 - axis];
        v.strides[axis] = (int64_t)(tensor->nb[3 - axis] / size);
        if (v.extents[axis] > 1 && tensor->nb[3 - axis] % size) return invalid_view();
    }
    if (block == size) return v;
    v.extents[3] = (int64_t)(ggml_row_size(tensor->type, tensor->ne[0]) / size);
    v.strides[3] = 1;
    return tensor->nb[0] == block || tensor->ne[0] == ggml_blck_size(tensor->type) ? v
                                                                                   : invalid_view();
}

view view_of(const node *tensor) {
    if (!tensor) return (view){0};
    tilec_type type = element_type(tensor->type);
    return view_as(tensor, type ? type : TILEC_U8);
}

view bits_of(const node *tensor) {
    size_t size = ggml_type_size(tensor->type);
    return view_as(tensor, size % 4 == 0 ? TILEC_U32 : size % 2 == 0 ? TILEC_U16 : TILEC_U8);
}

view lower_halves(view v) {
    if (v.type != TILEC_I64) return v;
    v.type = TILEC_I32;
    for (int axis = 0; axis < v.rank; axis++) v.strides[axis] *= 2;
    return v;
}

/* ---- Axes ---- */

static view remove_axis(view v, int axis) {
    for (v.rank--; axis < v.rank; axis++) {
        v.extents[axis] = v.extents[axis + 1];
        v.strides[axis] = v.strides[axis + 1];
    }
    return v;
}

static view insert_axis(view v, int axis, int64_t extent, int64_t stride) {
    if (v.rank == TILEC_MAX_RANK) return invalid_view();
    for (int at = v.rank++; at > axis; at--) {
        v.extents[at] = v.extents[at - 1];
        v.strides[at] = v.strides[at - 1];
    }
    v.extents[axis] = extent;
    v.strides[axis] = stride;
    return v;
}

view last_axes(view v, int rank) {
    while (v.rank > rank) v = v.extents[0] == 1 ? remove_axis(v, 0) : invalid_view();
    return v;
}

view slice(view v, int axis, int64_t start, int64_t count) {
    PASS_ON(v);
    if (start < 0 || count < 0 || start + count > v.extents[axis]) return invalid_view();
    v.offset += (uint64_t)(start * v.strides[axis]) * tilec_type_size(v.type);
    v.extents[axis] = count;
    return v;
}

view pick(view v, int axis, int64_t index) {
    v = slice(v, axis, index, 1);
    PASS_ON(v);
    return remove_axis(v, axis);
}

view swap(view v, int a, int b) {
    PASS_ON(v);
    view swapped = v;
    swapped.extents[a] = v.extents[b], swapped.strides[a] = v.strides[b];
    swapped.extents[b] = v.extents[a], swapped.strides[b] = v.strides[a];
    return swapped;
}

view split(view v, int axis, int64_t inner) {
    PASS_ON(v);
    if (inner <= 0 || v.extents[axis] % inner) return invalid_view();
    int64_t outer = v.extents[axis] / inner;
    v.extents[axis] = inner;
    return insert_axis(v, axis, outer, v.strides[axis] * inner);
}

view join(view v, int axis) {
    PASS_ON(v);
    if (v.extents[axis + 1] == 1) return remove_axis(v, axis + 1);
    if (v.extents[axis] != 1 && v.strides[axis] != v.strides[axis + 1] * v.extents[axis + 1])
        return invalid_view();
    v.extents[axis + 1] *= v.extents[axis];
    return remove_axis(v, axis);
}

view repeat(view v, int axis, int64_t extent) {
    PASS_ON(v);
    return insert_axis(v, axis, extent, 0);
}

view stretch(view v, view like) {
    PASS_ON(v);
    if (v.rank != like.rank) return invalid_view();
    for (int axis = 0; axis < v.rank; axis++) {
        if (v.extents[axis] == like.extents[axis]) continue;
        if (v.extents[axis] != 1) return invalid_view();
        v.extents[axis] = like.extents[axis];
        v.strides[axis] = 0;
    }
    return v;
}

/* ---- Whole shapes ---- */

static int64_t element_count(view v) {
    int64_t count = 1;
    for (int axis = 0; axis < v.rank; axis++) count *= v.extents[axis];
    return count;
}

bool is_dense(view v) {
    int64_t stride = 1;
    for (int axis = v.rank - 1; axis >= 0; stride *= v.extents[axis--])
        if (v.extents[axis] != 1 && v.strides[axis] != stride) return false;
    return !is_invalid(v);
}

view dense_part(view v, int64_t start, int rank, const int64_t *extents) {
    PASS_ON(v);
    view part = {v.buffer, v.offset + (uint64_t)start * tilec_type_size(v.type), v.type, rank};
    int64_t count = 1;
    for (int axis = rank - 1; axis >= 0; count *= extents[axis--]) {
        part.extents[axis] = extents[axis];
        part.strides[axis] = count;
    }
    return is_dense(v) && start + count <= element_count(v) ? part : invalid_view();
}

/* A kernel with more elements along one axis would need wider arithmetic for its addresses. */
#define LONGEST_AXIS (INT64_C(1) << 28)

static bool can_join(view *const *views, int count, int axis) {
    for (int i = 0; i < count; i++)
        if (is_invalid(join(*views[i], axis))) return false;
    return views[0]->extents[axis] * views[0]->extents[axis + 1] < LONGEST_AXIS;
}

void flatten(view *const *views, int count) {
    int rank = views[0]->rank;
    for (int axis = rank - 2; axis >= 0; axis--)
        if (can_join(views, count, axis))
            for (int i = 0; i < count; i++) *views[i] = join(*views[i], axis);
    for (int i = 0; i < count; i++)
        while (views[i]->rank > 0 && views[i]->rank < rank) *views[i] = repeat(*views[i], 0, 1);
}

static uint64_t end_of(view v) {
    int64_t last = 0;
    for (int axis = 0; axis < v.rank; axis++) last += (v.extents[axis] - 1) * v.strides[axis];
    return v.offset + (element_count(v) ? (uint64_t)(last + 1) * tilec_type_size(v.type) : 0);
}

bool views_meet(view a, view b) {
    return a.buffer && a.buffer == b.buffer && a.offset < end_of(b) && b.offset < end_of(a);
}

bool same_shape(view a, view b) {
    return a.rank >= 0 && a.rank == b.rank &&
           !memcmp(a.extents, b.extents, (size_t)a.rank * sizeof *a.extents);
}

bool same_view(view a, view b) {
    if (!a.buffer || a.buffer != b.buffer || a.offset != b.offset || a.type != b.type ||
        a.rank != b.rank)
        return false;
    for (int axis = 0; axis < a.rank; axis++)
        if (a.extents[axis] != b.extents[axis] ||
            (a.extents[axis] > 1 && a.strides[axis] != b.strides[axis]))
            return false;
    return true;
}
