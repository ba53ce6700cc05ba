/* The option `zeroed`: outputs get zeros first, unless the kernel is sure to write all of them. */
#include "plan/formula.h"
#include "runtime/runtime.h"

/* ---- Whether a launch fills a tensor ---- */

static int64_t count_of(const struct progression *term, const struct call *call) {
    if (!term->end) return term->count;
    uint64_t bits = formula_value(term->end, call);
    int64_t end = term->type == TILEC_I32 ? (int32_t)bits : (int64_t)bits;
    int64_t count = end > 0 ? (end - 1) / term->step + 1 : 0;
    return count < INT32_MAX ? count : INT32_MAX;
}

/* On each axis the indices from 0 to below `filled` are reached. A term whose stride is no longer
 * than that leaves no gap. */
static bool fills(const struct cover *cover, const struct call *call) {
    const tilec_tensor *view = &call->arguments[cover->argument].view;
    int64_t filled[MAX_AXES] = {1, 1, 1, 1, 1, 1};
    for (const struct progression *term = cover->terms; term < cover->terms + cover->count;
         term++) {
        int64_t count = count_of(term, call);
        int axis = term->axis;
        if (!count) return false;
        if (axis >= 0 && filled[axis] < view->extents[axis] && term->stride <= filled[axis])
            filled[axis] += term->stride * (count - 1);
    }
    for (int axis = 0; axis < view->rank; axis++)
        if (filled[axis] < view->extents[axis]) return false;
    return true;
}

static bool is_filled(const struct plan *plan, const struct call *call, int argument) {
    for (int i = 0; i < plan->covers.count; i++)
        if (plan->covers.items[i].argument == argument && fills(&plan->covers.items[i], call))
            return true;
    return false;
}

/* ---- Clearing ---- */

/* Its elements do not overlap, so they leave no gaps if there is room for no more. */
static bool is_dense(const tilec_tensor *view) {
    uint64_t bytes = (uint64_t)elem_bytes(view->type);
    for (int axis = 0; axis < view->rank; axis++) bytes *= (uint64_t)view->extents[axis];
    return bytes == view_span(view);
}

static tilec_status check(const struct signature *signature, const struct call *call, int index) {
    if (index >= signature->count || signature->parameters[index].kind != TILEC_PARAM_OUT)
        return error_set(TILEC_INVALID_ARGUMENT,
                         "%s: 'zeroed' has bit %d, but that parameter is no out tensor",
                         signature->name, index);
    const struct argument *argument = &call->arguments[index];
    if (!argument->address || (is_dense(&argument->view) && !argument->facts.aliased))
        return TILEC_OK;
    return error_set(TILEC_INVALID_ARGUMENT,
                     "%s: '%s' is to be zeroed, so it must have no gaps and no alias",
                     signature->name, signature->parameters[index].name);
}

tilec_status zero_outputs(tilec_stream *stream, const struct signature *signature,
                          const struct plan *plan, const struct call *call, uint64_t zeroed) {
    for (uint64_t left = zeroed; left; left &= left - 1)
        TRY(check(signature, call, __builtin_ctzll(left)));
    for (; zeroed; zeroed &= zeroed - 1) {
        int index = __builtin_ctzll(zeroed);
        const tilec_tensor *view = &call->arguments[index].view;
        if (call->arguments[index].address && !is_filled(plan, call, index))
            TRY(bytes_fill(stream, view->buffer, view->offset, 0, view_span(view)));
    }
    return TILEC_OK;
}
