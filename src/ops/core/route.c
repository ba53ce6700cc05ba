#include "ops/core/route.h"

#include <math.h>

enum { PROGRAMS_FOR_A_CORE = 2, MOST_SPLITS = 128 };
enum { LEAST_GPU_SCRATCH = 192 << 20, MOST_GPU_SCRATCH = 1 << 30, CPU_SCRATCH = 64 << 20 };

const tilec_tensor *route_tensor(const struct route *route, const char *name) {
    const struct argument *argument = invocation_argument(route->in, name);
    return argument->present ? &argument->view : NULL;
}

tilec_arg route_option(const struct route *route, const char *name) {
    const struct invocation *in = route->in;
    bool is_tensor = in->operation->operands[invocation_index(in, name)].axes;
    return is_tensor ? tilec_tensor_arg(name, route_tensor(route, name))
                     : tilec_integer_arg(name, invocation_integer(in, name, 0));
}

uint64_t route_room(const struct route *route) {
    return route->used < route->limit ? route->limit - route->used : 0;
}

tilec_tensor route_scratch(struct route *route, tilec_type type, int rank, const int64_t *extents) {
    tilec_tensor tensor = {.offset = route->base + route->used, .type = type, .rank = rank};
    if (route->stream) tensor.buffer = &route->stream->scratch.buffer;
    memcpy(tensor.extents, extents, (size_t)rank * sizeof *extents);

    uint64_t bytes;
    if (view_make_dense(&tensor, &bytes) != TILEC_OK) bytes = INT64_MAX;
    bytes += -bytes % SCRATCH_ALIGNMENT;
    if (__builtin_add_overflow(route->used, bytes, &route->used)) route->used = UINT64_MAX;
    return tensor;
}

bool route_has_fitted(const struct route *route, uint64_t before) {
    double usual =
        fmax(LEAST_GPU_SCRATCH, fmin((double)route->memory_bytes / 64, MOST_GPU_SCRATCH));
    if (route->target->kind != TARGET_GPU) usual = CPU_SCRATCH;
    return route->used <= route->limit && route->used - before <= (uint64_t)usual;
}

tilec_status route_choice(const struct route *route, const char *name, int most, int64_t *choice) {
    for (const tilec_arg *arg = route->in->args; arg < route->in->args + route->in->count; arg++) {
        if (!same_name(arg->name, name)) continue;
        if (arg->kind != TILEC_ARG_INTEGER || arg->value.integer < 1 || arg->value.integer > most)
            return invocation_refuse(route->in, "'%s' must be from 1 to %d", name, most);
        *choice = arg->value.integer;
    }
    return TILEC_OK;
}

tilec_status route_splits(const struct route *route, double programs, int64_t most, double words,
                          int64_t *splits) {
    int64_t wanted =
        (int64_t)fmin(PROGRAMS_FOR_A_CORE * route->target->cores / programs, (double)most);
    TRY(route_choice(route, "SPLITS", MOST_SPLITS, &wanted));
    double fitting = ((double)route_room(route) - 3 * SCRATCH_ALIGNMENT) / (4 * words);
    *splits = (int64_t)fmax(1, fmin(fmin((double)wanted, fitting), MOST_SPLITS));
    return TILEC_OK;
}

int route_member(const struct route *route, const char *kernel, const char *parameter,
                 const char *member) {
    tilec_kernel *found;
    if (module_find(route->module, kernel, &found) != TILEC_OK) return -1;
    const struct signature *signature = found->signature;
    const char *const *members =
        signature->parameters[lang_find_name(signature, parameter).index].choices;
    for (int i = 0; members[i]; i++)
        if (same_name(members[i], member)) return i;
    return -1;
}

static tilec_status hold_scratch(struct route *route) {
    tilec_status status = scratch_take(&route->stream->scratch, route_bytes(route));
    if (status == TILEC_OK) return TILEC_OK;
    return error_set(status, "%s: %s", route->in->operation->name, tilec_error());
}

/* For tilec_emit, and for the tuner, which may put another kernel in this one's place. */
static tilec_status bind_by_name(struct route *route, const struct route_step *step) {
    tilec_kernel *kernel;
    tilec_arg args[MOST_ROUTE_ARGUMENTS];
    TRY(module_find(step->module, step->kernel, &kernel));
    size_t count = route_step_arguments(step, kernel->signature, args);
    if (route->stream)
        return kernel->functions->launch(route->stream, kernel, args, count, route->options);
    return kernel->functions->compile(kernel, args, count, *route->request, route->program);
}

tilec_status route_launch(struct route *route, const char *name, const tilec_arg *more,
                          size_t count) {
    const struct invocation *in = route->in;
    bool first = route->launches++ == 0;
    if (!route->stream && !(route->request && (first || route->request->visit))) return TILEC_OK;

    tilec_arg args[MOST_ROUTE_ARGUMENTS];
    for (size_t i = 0; i < count; i++) args[i] = more[i];
    memcpy(args + count, in->args, (size_t)in->count * sizeof *args);
    struct route_step step = {route->module, name, args, count, count + (size_t)in->count,
                              route->options};
    if (!route->stream) return bind_by_name(route, &step);
    if (first && route_bytes(route)) TRY(hold_scratch(route));
    return route->stream->detour ? bind_by_name(route, &step) : relaunch(route->stream, &step);
}

/* Scratch may move when it grows, so a route that calls others is first followed to measure it. */
tilec_status route_follow(struct route *route) {
    const struct operation *operation = route->in->operation;
    route->used = 0;
    if (operation->calls_others && route->stream) {
        struct route trial = *route;
        trial.stream = NULL;
        TRY(operation->route(&trial));
        route->peak = route_bytes(&trial);
    }
    return operation->route ? operation->route(route)
                            : route_launch(route, operation->name, NULL, 0);
}
