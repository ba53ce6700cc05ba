/* The option `zeroed`: outputs get zeros first, unless the kernel is sure to write all of them. */
#include "runtime/runtime.h"

#include <string.h>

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

/* It is kept for ever, like the library's operations. Of two threads that make it, the first wins.
 */
static tilec_status find_zero(tilec_kernel **kernel) {
    static _Atomic(tilec_module *) kept;
    tilec_module *module = atomic_load(&kept), *made = NULL;
    if (!module) {
        const struct builtin_file *file = library_files;
        while (strcmp(file->path, "zero.tile") != 0) file++;
        TRY(module_parse((struct source){file->path, file->text, strlen(file->text)}, library_files,
                         &made));
        made->needs_no_compiler = true;
        if (atomic_compare_exchange_strong(&kept, &module, made))
            module = made;
        else
            tilec_module_release(made);
    }
    *kernel = &module->kernels[0];
    return TILEC_OK;
}

static tilec_status clear(tilec_stream *stream, const tilec_tensor *view) {
    enum { MOST_BYTES = 1 << 27 }; /* so that every piece is "small" */
    tilec_kernel *zero = NULL;
    TRY(find_zero(&zero));
    for (uint64_t done = 0, bytes = view_span(view); done < bytes; done += MOST_BYTES) {
        int64_t size = bytes - done < MOST_BYTES ? (int64_t)(bytes - done) : MOST_BYTES;
        tilec_tensor piece = {view->buffer, view->offset + done, TILEC_U8, 1, {size}, {1}};
        tilec_arg arg = tilec_tensor_arg(NULL, &piece);
        TRY(zero->functions->launch(stream, zero, &arg, 1, &(tilec_compile_options){0}));
    }
    return TILEC_OK;
}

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
        if (call->arguments[index].address && !is_filled(plan, call, index))
            TRY(clear(stream, &call->arguments[index].view));
    }
    return TILEC_OK;
}
