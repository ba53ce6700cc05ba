#include "plan.h"

#include "embedded.h"

#include <dlfcn.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

/* ---- Kernels ---- */

static tilec_module *source_module, *bundle;

tilec_status kernels_load(void) {
    tilec_module_options options = {sizeof options, KERNELS_PATH};
    TRY(tilec_module_create(kernel_source, &options, &source_module));
    return tilec_module_add_tuning(source_module, kernel_tuning);
}

/* bundle/write.c makes it, beside the plug-in. */
static void open_bundle(void) {
    Dl_info own;
    char path[PATH_MAX];
    if (!dladdr(kernel_source, &own)) return;
    snprintf(path, sizeof path, "%s.bundle", own.dli_fname);
    if (tilec_module_load(path, NULL, &bundle) != TILEC_OK)
        GGML_LOG_WARN("tilec: %s\n", tilec_error());
}

/* The bundle's code is for an old architecture, so a device with a compiler does without it. */
static tilec_kernel *find_kernel(const struct device *device, const char *name) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    if (device->lacks_compiler) pthread_once(&once, open_bundle);
    tilec_module *module = device->lacks_compiler && bundle ? bundle : source_module, *home = NULL;
    const char *own;
    for (size_t i = 0; !home && (own = tilec_module_kernel_name(module, i)); i++)
        if (strcmp(own, name) == 0) home = module;
    tilec_kernel *kernel;
    return tilec_module_kernel(home, name, &kernel) == TILEC_OK ? kernel : NULL;
}

static int find_member(const tilec_kernel *kernel, const char *name, const char *member) {
    tilec_param_info info = {sizeof info};
    for (size_t i = 0; i < tilec_kernel_param_count(kernel); i++) {
        if (tilec_kernel_param(kernel, i, &info) != TILEC_OK || strcmp(info.name, name) != 0)
            continue;
        for (int at = 0; info.choices && info.choices[at]; at++)
            if (strcasecmp(info.choices[at], member) == 0) return at;
    }
    return -1;
}

struct argument format_of(const char *name, const node *tensor) {
    return choice(name, element_type(tensor->type) ? "none" : ggml_type_name(tensor->type));
}

/* ---- Memory ---- */

void plan_clear(struct plan *plan) {
    *plan = (struct plan){plan->device,
                          plan->launches,
                          plan->args,
                          plan->views,
                          .launch_room = plan->launch_room,
                          .arg_room = plan->arg_room};
}

void plan_free(struct plan *plan) {
    free(plan->launches);
    free(plan->args);
    free(plan->views);
}

static bool resize(struct plan *plan, void *array, int count, size_t size) {
    void *moved = realloc(*(void **)array, (size_t)count * size);
    if (moved) *(void **)array = moved;
    if (!moved) refuse(plan, "out of memory");
    plan->lacks_memory |= !moved;
    return moved;
}

static bool make_room(struct plan *plan, int arguments) {
    int launches = 2 * plan->launch_count + 2, args = 2 * plan->arg_count + arguments;
    if (plan->launch_count == plan->launch_room) {
        if (!resize(plan, &plan->launches, launches, sizeof *plan->launches)) return false;
        plan->launch_room = launches;
    }
    if (plan->arg_count + arguments > plan->arg_room) {
        if (!resize(plan, &plan->args, args, sizeof *plan->args) ||
            !resize(plan, &plan->views, args, sizeof *plan->views))
            return false;
        plan->arg_room = args;
    }
    return true;
}

/* Stands for the buffer of temporaries, whose size is known only when the plan is whole. */
static char unplaced;

/* The lowest place at which so many bytes are free. */
static uint64_t find_gap(const struct plan *plan, uint64_t bytes) {
    uint64_t start = 0;
    for (int i = 0; i < plan->live_count; i++) {
        if (plan->live[i].end <= start || plan->live[i].start >= start + bytes) continue;
        start = plan->live[i].end;
        i = -1;
    }
    return start;
}

view temporary(struct plan *plan, tilec_type type, int rank, const int64_t *extents) {
    if (rank < 0 || !type || plan->live_count == MOST_TEMPORARIES) return invalid_view();
    view v = {(tilec_buffer *)&unplaced, 0, type, rank};
    int64_t count = 1;
    for (int axis = rank - 1; axis >= 0; count *= extents[axis--]) {
        v.extents[axis] = extents[axis];
        v.strides[axis] = count;
    }
    uint64_t bytes = GGML_PAD((uint64_t)count * tilec_type_size(type), 256);
    v.offset = find_gap(plan, bytes);
    plan->live[plan->live_count++] = (struct stretch){v.offset, v.offset + bytes, plan->at};
    plan->temporary_bytes = MAX(plan->temporary_bytes, v.offset + bytes);
    return v;
}

void plan_place(struct plan *plan, tilec_buffer *temporaries) {
    for (int i = 0; i < plan->arg_count; i++) {
        if (plan->args[i].kind != TILEC_ARG_TENSOR) continue;
        if (plan->views[i].buffer == (tilec_buffer *)&unplaced) plan->views[i].buffer = temporaries;
        plan->args[i].value.tensor = &plan->views[i];
    }
}

/* ---- Launches ---- */

void refuse(struct plan *plan, const char *reason) {
    if (!plan->failure) plan->failure = reason;
}

static bool is_written(const tilec_kernel *kernel, const char *name) {
    tilec_param_info info = {sizeof info};
    for (size_t i = 0; i < tilec_kernel_param_count(kernel); i++)
        if (tilec_kernel_param(kernel, i, &info) == TILEC_OK && strcmp(info.name, name) == 0)
            return info.kind == TILEC_PARAM_OUT || info.kind == TILEC_PARAM_INOUT;
    return false;
}

view private_copy(struct plan *plan, view v) {
    view from = v;
    for (int axis = 0; axis < v.rank; axis++)
        if (!v.strides[axis]) from.extents[axis] = 1;
    view to = temporary(plan, v.type, v.rank, from.extents);
    LAUNCH(plan, "copy", tensor("x", from), tensor("y", to));
    return stretch(to, v);
}

static void part_overlaps(struct plan *plan, const tilec_kernel *kernel, struct argument *arguments,
                          size_t count) {
    for (struct argument *input = arguments; input < arguments + count; input++)
        for (const struct argument *output = arguments; output < arguments + count; output++)
            if (input->tensor.buffer && input->tensor.buffer == output->tensor.buffer &&
                views_meet(input->tensor, output->tensor) &&
                !same_view(input->tensor, output->tensor) && is_written(kernel, output->arg.name) &&
                !is_written(kernel, input->arg.name))
                input->tensor = private_copy(plan, input->tensor);
}

static void add_argument(struct plan *plan, struct launch *last, const struct argument *given) {
    tilec_arg arg = given->arg;
    if (arg.kind == TILEC_ARG_TENSOR) {
        if (is_absent(given->tensor)) return;
        if (is_invalid(given->tensor)) refuse(plan, "a tensor's strides do not suit its node");
        plan->views[plan->arg_count] = given->tensor;
    } else if (!arg.kind) {
        const char *member = (const void *)arg.value.tensor;
        if (!member) return;
        arg = tilec_integer_arg(arg.name, find_member(last->kernel, arg.name, member));
        if (arg.value.integer < 0) refuse(plan, "a type or a function is not supported");
    }
    plan->args[plan->arg_count++] = arg;
    last->count++;
}

void launch(struct plan *plan, const char *name, struct argument *arguments, size_t count) {
    tilec_kernel *kernel = find_kernel(plan->device, name);
    if (!kernel) refuse(plan, "a kernel is missing");
    if (!plan->failure) part_overlaps(plan, kernel, arguments, count);
    if (plan->failure || !make_room(plan, (int)count)) return;
    struct launch *last = &plan->launches[plan->launch_count++];
    *last = (struct launch){kernel, plan->arg_count, 0};
    for (size_t i = 0; i < count; i++) add_argument(plan, last, &arguments[i]);
}

void launch_with(struct plan *plan, const char *name, const struct argument *some, size_t count,
                 const struct argument *more, size_t more_count) {
    struct argument all[MOST_ARGUMENTS];
    memcpy(all, some, count * sizeof *some);
    memcpy(all + count, more, more_count * sizeof *more);
    launch(plan, name, all, count + more_count);
}

view densely(struct plan *plan, view v) {
    if (is_dense(v) || is_invalid(v)) return v;
    view dense = temporary(plan, v.type, v.rank, v.extents);
    LAUNCH(plan, "copy", tensor("x", v), tensor("y", dense));
    return dense;
}

void copy(struct plan *plan, view from, view to) {
    if (same_view(from, to)) return;
    if (is_dense(to) && !is_invalid(from))
        to = dense_part(to, 0, from.rank, from.extents);
    else if (!same_shape(from, to))
        from = dense_part(densely(plan, from), 0, to.rank, to.extents);
    LAUNCH(plan, "copy", tensor("x", from), tensor("y", to));
}
