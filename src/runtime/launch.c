/* The calls that take a kernel and its arguments: launching, asking for an output, and emitting. */
#include "plan/formula.h"
#include "plan/views.h"
#include "runtime/runtime.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

/* ---- Grids ---- */

static tilec_status find_grid(const struct signature *signature, const struct plan *plan,
                              const struct call *call, int32_t grid[MAX_GRID_AXES]) {
    for (int axis = 0; axis < MAX_GRID_AXES; axis++) {
        uint64_t programs = axis < plan->grid_axes ? formula_value(plan->grid[axis], call) : 1;
        if (programs > INT32_MAX)
            return error_at(TILEC_INVALID_ARGUMENT, signature->place,
                            "axis %d of the grid has %" PRIu64 " programs, and the limit is %d",
                            axis, programs, INT32_MAX);
        grid[axis] = (int32_t)programs;
    }
    return TILEC_OK;
}

/* Moves the call to the next box of the grid, in row-major order. */
static bool next_box(struct call *call, const int32_t *grid, const int32_t *box) {
    for (int axis = MAX_GRID_AXES - 1; axis >= 0; axis--) {
        int32_t *start = &call->grid_start[axis];
        *start += call->grid_count[axis];
        if (*start == grid[axis]) *start = 0;
        call->grid_count[axis] = min_int(box[axis], grid[axis] - *start);
        if (*start) return true;
    }
    return false;
}

tilec_status call_dispatch(tilec_stream *stream, const struct loaded *loaded, struct call *call,
                           const int32_t grid[MAX_GRID_AXES]) {
    const tilec_device *device = stream->device;
    int32_t box[MAX_GRID_AXES], room = device->opened->target.max_programs;
    for (int axis = MAX_GRID_AXES - 1; axis >= 0; axis--) {
        if (grid[axis] == 0) return TILEC_OK;
        call->grid_start[axis] = 0;
        call->grid_count[axis] = box[axis] = min_int(grid[axis], room);
        room /= box[axis];
    }

    do {
        memo_note(stream, loaded, call);
        TRY(stream_take(stream, loaded, call));
    } while (next_box(call, grid, box));
    return TILEC_OK;
}

void call_copy(const struct plan *plan, const struct call *from, struct call *to) {
    to->count = from->count;
    memcpy(to->arguments, from->arguments, (size_t)from->count * sizeof *from->arguments);
    for (int i = 0; i < plan->views.count; i++) {
        int derived = plan->views.items[i].argument;
        to->arguments[derived] = from->arguments[derived];
    }
    if (plan->stream_k.steps) {
        to->arguments[plan->stream_k.arrivals] = from->arguments[plan->stream_k.arrivals];
        to->arguments[plan->stream_k.parts] = from->arguments[plan->stream_k.parts];
        to->shares = from->shares;
    }
    memcpy(to->grid_start, from->grid_start, sizeof to->grid_start);
    memcpy(to->grid_count, from->grid_count, sizeof to->grid_count);
}

/* ---- A kernel of a module ---- */

static tilec_status add_views(const struct plan *plan, struct call *call) {
    for (int i = 0; i < plan->views.count; i++) {
        const struct derived_view *view = &plan->views.items[i];
        TRY(view_derive(view, call, &call->arguments[view->argument]));
    }
    return TILEC_OK;
}

tilec_status call_complete(const struct signature *signature, const struct plan *plan,
                           struct call *call, int32_t grid[MAX_GRID_AXES]) {
    TRY(lang_check_requirements(signature, plan, call));
    TRY(add_views(plan, call));
    return find_grid(signature, plan, call, grid);
}

static tilec_status source_launch(tilec_stream *stream, tilec_kernel *kernel, const tilec_arg *args,
                                  size_t count, const tilec_compile_options *options) {
    const struct signature *signature = kernel->signature;
    struct binding binding; /* too large to clear at every launch */
    const struct loaded *loaded;
    int32_t grid[MAX_GRID_AXES] = {0};
    TRY(lang_bind(signature, args, count, BIND_LAUNCH, &binding));
    TRY(views_resolve(stream->device, signature, &binding.call));
    if (stream->detour) TRY(stream->detour(stream->detour_data, &kernel, &binding));
    TRY(variant_get(stream->device, kernel, &binding, options, TO_RUN, &loaded));
    TRY(call_complete(signature, loaded->program.plan, &binding.call, grid));
    if (options->zeroed)
        TRY(zero_outputs(stream, signature, loaded->program.plan, &binding.call, options->zeroed));
    return call_dispatch(stream, loaded, &binding.call, grid);
}

static tilec_status source_output(tilec_kernel *kernel, const tilec_arg *args, size_t count,
                                  int parameter, tilec_tensor *tensor) {
    struct binding binding;
    TRY(lang_bind(kernel->signature, args, count, BIND_SHAPES, &binding));
    *tensor = binding.call.arguments[parameter].view;
    if (binding.call.arguments[parameter].present) return TILEC_OK;
    return error_set(TILEC_INVALID_ARGUMENT, "%s: the arguments do not decide the shape of '%s'",
                     kernel->signature->name, kernel->signature->parameters[parameter].name);
}

static tilec_status source_scratch(const tilec_stream *stream, tilec_kernel *kernel,
                                   const tilec_arg *args, size_t count, uint64_t *bytes) {
    (void)stream;
    struct binding binding;
    *bytes = 0;
    return lang_bind(kernel->signature, args, count, BIND_SHAPES, &binding);
}

static tilec_status source_compile(tilec_kernel *kernel, const tilec_arg *args, size_t count,
                                   struct request request, struct program *program) {
    struct binding binding;
    TRY(lang_bind(kernel->signature, args, count, request.stream ? BIND_LAUNCH : BIND_SAMPLE,
                  &binding));
    TRY(views_resolve(NULL, kernel->signature, &binding.call));
    request.signature = kernel->signature;
    request.binding = &binding;
    request.table = kernel->table;
    request.kernel = kernel;
    return request.visit ? request.visit(request, request.visitor) : compile(&request, program);
}

const struct kernel_functions source_kernel_functions = {source_launch, source_output,
                                                         source_scratch, source_compile};

/* An operation's launches depend on how many cores there are to fill, and a CPU has any number. */
tilec_status kernel_visit_launches(tilec_kernel *kernel, const tilec_arg *args, size_t count,
                                   struct request request) {
    enum { STEP = 16, MOST_CORES = 256 };
    struct target target = *request.target;
    request.target = &target;
    do TRY(kernel->functions->compile(kernel, args, count, request, NULL));
    while (target.kind == TARGET_CPU && (target.cores *= STEP) <= MOST_CORES);
    return TILEC_OK;
}

/* ---- The public calls ---- */

tilec_status tilec_launch(tilec_stream *stream, tilec_kernel *kernel, const tilec_arg *args,
                          size_t count, const tilec_compile_options *options) {
    NEED(stream);
    NEED(kernel);
    if (count) NEED(args);
    tilec_compile_options chosen;
    TRY(READ_SIZED(tilec_compile_options, &chosen, options));
    if (kernel->functions != &source_kernel_functions) chosen.zeroed = 0; /* it writes them all */
    if (stream->graph) return graph_record(stream->graph, kernel, args, count, &chosen);
    lock_take(&stream->lock);
    return stream_end_work(stream, memo_launch(stream, kernel, args, count, &chosen));
}

tilec_status tilec_kernel_output(tilec_kernel *kernel, const tilec_arg *args, size_t count,
                                 const char *name, tilec_tensor *tensor) {
    NEED(kernel);
    if (count) NEED(args);
    NEED(name);
    NEED(tensor);
    const struct signature *signature = kernel->signature;
    for (int i = 0; i < signature->count; i++) {
        const struct parameter *parameter = &signature->parameters[i];
        if (parameter->kind != TILEC_PARAM_OUT || strcmp(parameter->name, name) != 0) continue;

        tilec_tensor bound;
        TRY(kernel->functions->output(kernel, args, count, i, &bound));
        *tensor = (tilec_tensor){.type = bound.type, .rank = bound.rank};
        memcpy(tensor->extents, bound.extents, (size_t)bound.rank * sizeof *bound.extents);
        return view_make_dense(tensor, NULL);
    }
    return error_set(TILEC_INVALID_ARGUMENT, "%s has no out tensor '%s'", signature->name, name);
}

tilec_status tilec_kernel_scratch(const tilec_stream *stream, tilec_kernel *kernel,
                                  const tilec_arg *args, size_t count, uint64_t *bytes) {
    NEED(bytes);
    *bytes = 0;
    NEED(stream);
    NEED(kernel);
    if (count) NEED(args);
    return kernel->functions->scratch(stream, kernel, args, count, bytes);
}
