/* Views of buffers. The checks here are what keeps a kernel inside its arguments' memory. */
#include "plan/views.h"
#include "runtime/runtime.h"

#include <inttypes.h>
#include <stdio.h>

struct view_text view_text(const tilec_tensor *view) {
    struct view_text out;
    char *at = out.text, *end = out.text + sizeof out.text;
    at += snprintf(at, (size_t)(end - at), "%s[", tilec_type_name(view->type));
    for (int axis = 0; axis < view->rank; axis++)
        at += snprintf(at, (size_t)(end - at), "%s%" PRId64, axis ? ", " : "", view->extents[axis]);
    snprintf(at, (size_t)(end - at), "]");
    return out;
}

tilec_status view_check_form(const char *name, const tilec_tensor *view) {
    if (!tilec_type_size(view->type))
        return error_set(TILEC_INVALID_ARGUMENT, "'%s' has no valid element type (%d)", name,
                         (int)view->type);
    if (view->rank < 0 || view->rank > TILEC_MAX_RANK)
        return error_set(TILEC_INVALID_ARGUMENT, "'%s' has rank %d, and a rank is from 0 to %d",
                         name, view->rank, TILEC_MAX_RANK);
    for (int axis = 0; axis < view->rank; axis++)
        if (view->extents[axis] < 0)
            return error_set(TILEC_INVALID_ARGUMENT, "'%s' is %s, which has a negative extent",
                             name, view_text(view).text);
    return TILEC_OK;
}

tilec_status view_make_dense(tilec_tensor *view, uint64_t *bytes) {
    int64_t elements = 1, size;
    bool overflow = false;
    for (int axis = view->rank - 1; axis >= 0; axis--) {
        view->strides[axis] = overflow ? 0 : elements;
        overflow |= __builtin_mul_overflow(elements, view->extents[axis], &elements);
    }
    overflow |= __builtin_mul_overflow(elements, elem_bytes(view->type), &size);
    if (overflow && !view_is_empty(view))
        return error_set(TILEC_OUT_OF_MEMORY, "a tensor of %s is larger than any memory",
                         view_text(view).text);
    if (bytes) *bytes = overflow ? 0 : (uint64_t)size;
    return TILEC_OK;
}

/* ---- One argument ---- */

PRINTF_LIKE(3, 4)
static tilec_status bad_view(const struct parameter *parameter, const tilec_tensor *view,
                             const char *format, ...) {
    va_list args;
    va_start(args, format);
    error_vset(TILEC_INVALID_ARGUMENT, format, args);
    va_end(args);
    return error_set(TILEC_INVALID_ARGUMENT, "'%s' (%s) %s", parameter->name, view_text(view).text,
                     tilec_error());
}

/* Gives the offset in the buffer just past the view's last element. */
static tilec_status check_strides(const struct parameter *parameter, const tilec_tensor *view,
                                  uint64_t *end) {
    uint64_t elements = 1, step;
    bool overflow = false;
    for (int axis = 0; axis < view->rank; axis++) {
        int64_t steps = view->extents[axis] - 1, stride = view->strides[axis];
        if (!steps) continue;
        if (stride < 0)
            return bad_view(parameter, view, "has the negative stride %" PRId64 " on axis %d",
                            stride, axis);
        if (stride == 0 && parameter->kind != TILEC_PARAM_IN)
            return bad_view(parameter, view, "is written, so its stride on axis %d cannot be 0",
                            axis);
        overflow |= __builtin_mul_overflow(steps, stride, &step);
        overflow |= __builtin_add_overflow(elements, step, &elements);
    }
    overflow |= __builtin_mul_overflow(elements, elem_bytes(view->type), end);
    overflow |= __builtin_add_overflow(*end, view->offset, end);
    if (!overflow) return TILEC_OK;
    return bad_view(parameter, view, "has an offset and strides that pass the end of any buffer");
}

static const char *const overlap_words[] = {
    [OVERLAP_CERTAIN] = "share memory",
    [OVERLAP_UNKNOWN] = "may share memory, by strides too irregular to tell"};

static tilec_status locate(const tilec_device *device, const struct parameter *parameter,
                           struct argument *argument) {
    const tilec_tensor *view = &argument->view;
    const tilec_buffer *buffer = view->buffer;
    uint64_t end = 0;
    TRY(check_strides(parameter, view, &end));
    if (device && !buffer) return bad_view(parameter, view, "has no buffer");
    if (device && buffer->device != device) {
        wrong_device("has a buffer that", buffer->device, device);
        return bad_view(parameter, view, "%s", tilec_error());
    }
    if (buffer && end > buffer->bytes)
        return bad_view(parameter, view,
                        "passes the end of its buffer: it reaches to byte %" PRIu64 " of %" PRIu64,
                        end, buffer->bytes);

    argument->memory = buffer ? buffer->memory.handle : NULL;
    argument->address = (buffer ? buffer->memory.address : 0) + view->offset;
    if (buffer && !argument->address) return bad_view(parameter, view, "has the address 0");
    int bytes = elem_bytes(view->type);
    if (argument->address & (uint64_t)(bytes - 1))
        return bad_view(parameter, view, "is not aligned: its address is no multiple of %d bytes",
                        bytes);
    enum overlap own =
        parameter->kind == TILEC_PARAM_IN ? OVERLAP_NONE : view_overlaps_itself(view);
    if (own)
        return bad_view(parameter, view, "is written, but its elements %s", overlap_words[own]);
    return TILEC_OK;
}

/* ---- Pairs of arguments ---- */

static bool same_layout(const tilec_tensor *a, const tilec_tensor *b) {
    if (a->type != b->type || a->rank != b->rank) return false;
    for (int axis = 0; axis < a->rank; axis++)
        if (a->extents[axis] != b->extents[axis] || a->strides[axis] != b->strides[axis])
            return false;
    return true;
}

static tilec_status check_pair(const struct signature *signature, struct call *call, int i, int j) {
    const struct parameter *first = &signature->parameters[i], *second = &signature->parameters[j];
    if (first->kind == TILEC_PARAM_IN && second->kind == TILEC_PARAM_IN) return TILEC_OK;

    struct argument *a = &call->arguments[i], *b = &call->arguments[j];
    bool allowed = (first->may_alias >> j | second->may_alias >> i) & 1;
    if (allowed && a->address == b->address && same_layout(&a->view, &b->view)) {
        int twins = max_int(a->facts.twins, b->facts.twins);
        a->facts.aliased = b->facts.aliased = true;
        a->facts.twins = b->facts.twins = (uint8_t)(twins ? twins : 1 + i);
        return TILEC_OK;
    }
    enum overlap overlap = arguments_overlap(a, b);
    if (!overlap) return TILEC_OK;
    return error_set(TILEC_INVALID_ARGUMENT, "'%s' (%s) and '%s' (%s) %s, %s; pass a copy of one",
                     first->name, view_text(&a->view).text, second->name, view_text(&b->view).text,
                     overlap_words[overlap],
                     allowed ? "but may alias only with the same start, type, extents and strides"
                             : "but one is written, and may not alias the other");
}

static tilec_status resolve_all(const tilec_device *device, const struct signature *signature,
                                struct call *call) {
    for (int i = 0; i < signature->count; i++) {
        const struct parameter *parameter = &signature->parameters[i];
        struct argument *argument = &call->arguments[i];
        argument->memory = NULL;
        argument->address = 0;
        if (!parameter_is_tensor(parameter) || !argument->present) continue;

        if (!view_is_empty(&argument->view)) TRY(locate(device, parameter, argument));
        argument_find_facts(argument);
        if (!argument->address || !argument->view.buffer) continue;
        for (int j = 0; j < i; j++)
            if (call->arguments[j].address && call->arguments[j].view.buffer)
                TRY(check_pair(signature, call, j, i));
    }
    return TILEC_OK;
}

tilec_status views_resolve(const tilec_device *device, const struct signature *signature,
                           struct call *call) {
    tilec_status status = resolve_all(device, signature, call);
    if (status == TILEC_OK) return TILEC_OK;
    return error_set(status, "%s: %s", signature->name, tilec_error());
}
