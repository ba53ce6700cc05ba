#include "ops/core/route.h"

#include <math.h>

enum { PROGRAMS_FOR_A_CORE = 2, MOST_SPLITS = 128 };

const tilec_tensor *route_tensor(const struct route *route, const char *name) {
    const struct argument *argument = invocation_argument(route->in, name);
    return argument->present ? &argument->view : NULL;
}

uint64_t route_room(const struct route *route) {
    return route->used < route->limit ? route->limit - route->used : 0;
}

tilec_tensor route_scratch(struct route *route, tilec_type type, int rank, const int64_t *extents) {
    tilec_tensor tensor = {.offset = route->used, .type = type, .rank = rank};
    if (route->stream) tensor.buffer = &route->stream->scratch.buffer;
    memcpy(tensor.extents, extents, (size_t)rank * sizeof *extents);

    uint64_t bytes;
    if (view_make_dense(&tensor, &bytes) != TILEC_OK) bytes = INT64_MAX;
    bytes += -bytes % SCRATCH_ALIGNMENT;
    if (__builtin_add_overflow(route->used, bytes, &route->used)) route->used = UINT64_MAX;
    return tensor;
}

tilec_status route_choice(const struct route *route, const char *name, int most, int64_t *choice) {
    for (const tilec_arg *arg = route->in->args; arg < route->in->args + route->in->count; arg++) {
        if (strcmp(arg->name, name) != 0) continue;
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

static bool is_among(const char *name, const tilec_arg *args, size_t count) {
    for (size_t i = 0; i < count; i++)
        if (strcmp(args[i].name, name) == 0) return true;
    return false;
}

static tilec_status hold_scratch(struct route *route) {
    tilec_status status = scratch_take(&route->stream->scratch, route->used);
    if (status == TILEC_OK) return TILEC_OK;
    return error_set(status, "%s: %s", route->in->operation->name, tilec_error());
}

tilec_status route_launch(struct route *route, const char *name, const tilec_arg *more,
                          size_t count) {
    const struct invocation *in = route->in;
    bool first = route->launches++ == 0;
    if (!route->stream && !(route->request && (first || route->request->visit))) return TILEC_OK;

    tilec_kernel *kernel;
    TRY(module_find(route->module, name, &kernel));
    tilec_arg args[COUNT_OF(in->args) + MAX_ARGUMENTS];
    size_t total = 0;
    for (; total < count; total++) args[total] = more[total];
    for (int i = 0; i < in->count; i++)
        if (lang_has_name(kernel->signature, in->args[i].name) &&
            !is_among(in->args[i].name, more, count))
            args[total++] = in->args[i];

    if (!route->stream)
        return kernel->functions->compile(kernel, args, total, *route->request, route->program);
    if (first && route->used) TRY(hold_scratch(route));
    return kernel->functions->launch(route->stream, kernel, args, total, route->options);
}

tilec_status route_follow(struct route *route) {
    const struct operation *operation = route->in->operation;
    route->used = 0;
    route->launches = 0;
    return operation->route ? operation->route(route)
                            : route_launch(route, operation->name, NULL, 0);
}
