/* The NULL module: each operation as a tilec_kernel. */
#include "ops/core/route.h"
#include "plan/views.h"

#include <stdlib.h>

struct entry {
    tilec_kernel kernel; /* the handle that users get */
    const struct operation *operation;
    struct signature signature;
    struct parameter parameters[MAX_OPERANDS];
    tilec_module *module;
    struct entry *next;
};

/* ---- What an operation does as a kernel ---- */

/* The entry's own copy of a name, or NULL. Of the kernels' names, a caller may give the tunes and
 * extents, which are in capitals. */
static const char *own_name(const struct entry *entry, const char *name) {
    for (int i = 0; i < entry->signature.count; i++)
        if (same_name(entry->parameters[i].name, name)) return entry->parameters[i].name;
    for (int i = 0; *name >= 'A' && *name <= 'Z' && i < entry->module->count; i++) {
        const struct signature *signature = entry->module->kernels[i].signature;
        struct meaning meaning = lang_find_name(signature, name);
        if (meaning.kind) return lang_name(signature, meaning);
    }
    return NULL;
}

static tilec_status refuse_name(const struct invocation *in, const char *name) {
    tilec_status status = invocation_refuse(in, "there is no argument '%s'; the names are", name);
    for (int i = 0; i < in->signature->count; i++)
        error_set(status, "%s%s %s", tilec_error(), i ? "," : "", in->operation->operands[i].name);
    return status;
}

static tilec_status bind(const tilec_kernel *kernel, const tilec_arg *args, size_t count,
                         enum bind_mode mode, struct invocation *in) {
    const struct entry *entry = (const struct entry *)kernel;
    in->operation = entry->operation;
    in->signature = kernel->signature;
    TRY(invocation_bind(in, args, count, mode));
    for (int i = 0; in->passes_on && i < in->count; i++) {
        const char *name = own_name(entry, in->args[i].name);
        if (!name) return refuse_name(in, in->args[i].name);
        in->args[i].name = name;
    }
    return TILEC_OK;
}

/* The arguments point at the views, so they follow the loop over the batch. */
static tilec_status pass_resolved(struct invocation *in, struct batch_loop *loop) {
    batch_begin(in, loop);
    for (int i = 0; i < in->call.count; i++) {
        const struct operand *operand = &in->operation->operands[i];
        if (operand->axes && in->call.arguments[i].present)
            TRY(invocation_pass(in, tilec_tensor_arg(operand->name, &in->call.arguments[i].view)));
    }
    return TILEC_OK;
}

static tilec_status pass_tensors(const tilec_device *device, struct invocation *in,
                                 struct batch_loop *loop) {
    TRY(views_resolve(device, in->signature, &in->call));
    return pass_resolved(in, loop);
}

static bool writes_nothing(const struct invocation *in) {
    for (int i = 0; i < in->call.count; i++) {
        const struct operand *operand = &in->operation->operands[i];
        const struct argument *argument = &in->call.arguments[i];
        if (operand->axes && operand->kind != TILEC_PARAM_IN && argument->present &&
            !view_is_empty(&argument->view))
            return false;
    }
    return true;
}

static struct route route_on(const tilec_stream *stream, const tilec_kernel *kernel,
                             const struct invocation *in) {
    return (struct route){in, &stream->device->opened->target, stream->device->opened->memory_bytes,
                          .module = ((const struct entry *)kernel)->module,
                          .limit = stream->scratch.limit};
}

/* Each turn of the loop over the batch takes scratch anew, unless a route has called this one. */
static tilec_status follow_batch(struct route *route, struct invocation *in,
                                 struct batch_loop *loop) {
    bool is_called = route->launches;
    route->turns = 1;
    for (int axis = 0; axis < loop->rank; axis++) route->turns *= loop->axes[axis].extent;
    route->turn = 0;
    do {
        if (!is_called) route->launches = 0;
        TRY(route_follow(route));
        route->turn++;
    } while (route->stream && batch_next(in, loop));
    return TILEC_OK;
}

static tilec_status operation_launch(tilec_stream *stream, tilec_kernel *kernel,
                                     const tilec_arg *args, size_t count,
                                     const tilec_compile_options *options) {
    struct invocation in;
    struct batch_loop loop;
    TRY(bind(kernel, args, count, BIND_LAUNCH, &in));
    TRY(pass_tensors(stream->device, &in, &loop));
    if (writes_nothing(&in)) return TILEC_OK;

    struct route route = route_on(stream, kernel, &in);
    route.stream = stream;
    route.options = options;
    return follow_batch(&route, &in, &loop);
}

static tilec_status operation_output(tilec_kernel *kernel, const tilec_arg *args, size_t count,
                                     int parameter, tilec_tensor *tensor) {
    struct invocation in;
    TRY(bind(kernel, args, count, BIND_SHAPES, &in));
    return invocation_output(&in, parameter, in.implied, tensor);
}

static tilec_status operation_scratch(const tilec_stream *stream, tilec_kernel *kernel,
                                      const tilec_arg *args, size_t count, uint64_t *bytes) {
    struct invocation in;
    struct batch_loop loop;
    TRY(bind(kernel, args, count, BIND_SHAPES, &in));
    TRY(pass_tensors(NULL, &in, &loop));
    struct route route = route_on(stream, kernel, &in);
    if (!writes_nothing(&in)) TRY(follow_batch(&route, &in, &loop));
    *bytes = route_bytes(&route);
    return TILEC_OK;
}

static tilec_status operation_compile(tilec_kernel *kernel, const tilec_arg *args, size_t count,
                                      struct request request, struct program *program) {
    struct invocation in;
    struct batch_loop loop;
    TRY(bind(kernel, args, count, request.stream ? BIND_LAUNCH : BIND_SAMPLE, &in));
    TRY(pass_tensors(NULL, &in, &loop));
    if (writes_nothing(&in) && request.stream) return TILEC_OK;
    if (writes_nothing(&in))
        return invocation_refuse(&in, "the outputs are empty, so no kernel would run");
    struct route route = {&in, request.target, .module = ((struct entry *)kernel)->module,
                          .limit = UINT64_MAX};
    if (request.stream) route = route_on(request.stream, kernel, &in);
    route.options = &request.options;
    route.request = &request;
    route.program = program;
    return follow_batch(&route, &in, &loop);
}

static const struct kernel_functions operation_functions = {operation_launch, operation_output,
                                                            operation_scratch, operation_compile};

/* ---- Entries, each made when it is first asked for and then kept ---- */

static void name_extents(const struct operand *operand, const char **extents) {
    static const char letters[] = "A\0B\0C\0D\0E\0F\0G\0H\0I\0J\0K\0L\0M\0"
                                  "N\0O\0P\0Q\0R\0S\0T\0U\0V\0W\0X\0Y\0Z";
    if (operand_is_batched(operand)) *extents++ = "...";
    for (const char *axis = operand_axes(operand); *axis; axis++)
        *extents++ = memchr(letters, *axis, sizeof letters);
}

static void make_signature(struct entry *entry) {
    const struct operation *operation = entry->operation;
    uint64_t inputs = 0;
    int count = 0;
    for (; count < MAX_OPERANDS && operation->operands[count].name; count++)
        if (operation->operands[count].kind == TILEC_PARAM_IN) inputs |= UINT64_C(1) << count;

    for (int i = 0; i < count; i++) {
        const struct operand *operand = &operation->operands[i];
        int rank = operand->axes ? operand_rank(operand) : 0;
        entry->parameters[i] = (struct parameter){
            .name = operand->name,
            .kind = operand->kind,
            .type = operand->type,
            .rank = operand_is_batched(operand) ? -1 : rank,
            .optional = operand->optional,
            .choices = operand->choices,
            .may_alias = operation->in_place && operand->kind == TILEC_PARAM_OUT ? inputs : 0,
        };
        if (operand->axes) name_extents(operand, entry->parameters[i].extents);
    }
    entry->signature = (struct signature){
        .name = operation->name, .count = count, .parameters = entry->parameters};
    entry->kernel = (tilec_kernel){&operation_functions, .signature = &entry->signature};
}

static tilec_status parse_source(const struct operation *operation, tilec_module **module) {
    TRY(module_of_library(operation->file ? operation->file : operation->name, module));
    if (operation->names_kernel)
        ((struct signature *)(*module)->kernels[0].signature)->name = operation->name;
    TRY(modules_read_table(module, 1, library_table)); /* while a wrong name is an error */
    for (int i = 0; i < (*module)->count; i++)
        ((struct signature *)(*module)->kernels[i].signature)->of_library = true;
    return TILEC_OK;
}

static void allocate_entry(struct job *job, void *entry) {
    *(struct entry **)entry = NEW(&job->kept, struct entry);
}

/* It lies in its own module, and goes with that. */
static tilec_status make_entry(const struct operation *operation, struct entry **entry) {
    tilec_module *module = NULL;
    tilec_status status = parse_source(operation, &module);
    if (status == TILEC_OK) status = job_run(&module->job, allocate_entry, (void *)entry);
    if (status != TILEC_OK) {
        tilec_module_release(module);
        return status;
    }
    **entry = (struct entry){.operation = operation, .module = module};
    make_signature(*entry);
    return TILEC_OK;
}

static const struct operation *find_operation(const char *name) {
    for (int i = 0; name && operations[i]; i++)
        if (strcmp(operations[i]->name, name) == 0) return operations[i];
    return NULL;
}

static tilec_status unknown_operation(const char *name) {
    tilec_status status = TILEC_INVALID_ARGUMENT;
    if (name)
        error_set(status, "the library has no operation '%s'; the choices are", name);
    else
        error_set(status, "the library has several operations, so name one of");
    for (int i = 0; operations[i]; i++)
        error_set(status, "%s%s %s", tilec_error(), i ? "," : "", operations[i]->name);
    return status;
}

static struct entry *find_entry(struct entry *entry, const struct operation *operation) {
    while (entry && entry->operation != operation) entry = entry->next;
    return entry;
}

/* The list only grows, so it needs no lock. Of two threads that make one entry, the first wins. */
static tilec_status library_find(const char *name, tilec_kernel **kernel) {
    static _Atomic(struct entry *) entries;
    const struct operation *operation = find_operation(name);
    if (!operation) return unknown_operation(name);

    struct entry *first = atomic_load(&entries), *found = find_entry(first, operation);
    if (!found) {
        struct entry *made = NULL;
        TRY(make_entry(operation, &made));
        while (!found) {
            made->next = first;
            bool added = atomic_compare_exchange_weak(&entries, &first, made);
            found = added ? made : find_entry(first, operation);
        }
        if (found != made) tilec_module_release(made->module);
    }
    *kernel = &found->kernel;
    return TILEC_OK;
}

tilec_status route_call(struct route *route, const char *name, const tilec_arg *args,
                        size_t count) {
    tilec_kernel *kernel;
    struct invocation in;
    struct batch_loop loop;
    TRY(library_find(name, &kernel));
    TRY(bind(kernel, args, count, BIND_LAUNCH, &in));
    for (struct argument *it = in.call.arguments; it < in.call.arguments + in.call.count; it++) {
        if (!it->present || !in.operation->operands[it - in.call.arguments].axes) continue;
        it->address = it->view.offset; /* scratch may have no memory yet */
        argument_find_facts(it);
    }
    TRY(pass_resolved(&in, &loop));
    if (writes_nothing(&in)) return TILEC_OK;

    struct route inner = *route;
    inner.in = &in;
    inner.module = ((struct entry *)kernel)->module;
    inner.base = route->base + route->used;
    if (route->limit != UINT64_MAX) inner.limit = route_room(route);
    TRY(follow_batch(&inner, &in, &loop));
    route->launches = inner.launches;
    route->peak = route_bytes(&inner);
    return TILEC_OK;
}

tilec_status library_copy(const char *name, tilec_module **module, tilec_kernel **kernel) {
    const struct operation *operation = find_operation(name);
    if (!operation) return unknown_operation(name);
    struct entry *entry = NULL;
    TRY(make_entry(operation, &entry));
    *module = entry->module;
    *kernel = &entry->kernel;
    return TILEC_OK;
}

tilec_status library_module(const char *name, tilec_module **module) {
    tilec_kernel *kernel = NULL;
    tilec_status status = library_find(name, &kernel);
    if (kernel) *module = ((struct entry *)kernel)->module;
    return status;
}

tilec_status tilec_module_kernel(tilec_module *module, const char *name, tilec_kernel **kernel) {
    NEED(kernel);
    *kernel = NULL;
    return module ? module_find(module, name, kernel) : library_find(name, kernel);
}

const char *tilec_module_kernel_name(const tilec_module *module, size_t index) {
    if (module)
        return index < (size_t)module->offered.count ? module->offered.items[index]->signature->name
                                                     : NULL;
    for (size_t i = 0; operations[i]; i++)
        if (i == index) return operations[i]->name;
    return NULL;
}

static tilec_name_kind kind_in_source(const struct signature *signature, const char *name) {
    static const tilec_name_kind kinds[] = {[NAME_TYPE] = TILEC_NAME_TYPE,
                                            [NAME_PARAMETER] = TILEC_NAME_PARAM,
                                            [NAME_EXTENT] = TILEC_NAME_EXTENT,
                                            [NAME_TUNE] = TILEC_NAME_TUNE};
    return kinds[lang_find_name(signature, name).kind];
}

tilec_name_kind tilec_kernel_name_kind(const tilec_kernel *kernel, const char *name) {
    if (!kernel || !name || !*name) return TILEC_NAME_UNKNOWN;
    if (kernel->functions != &operation_functions) return kind_in_source(kernel->signature, name);

    const struct entry *entry = (const struct entry *)kernel;
    bool is_letter = *name >= 'A' && *name <= 'Z' && !name[1];
    for (int i = 0; i < entry->signature.count; i++) {
        const struct operand *operand = &entry->operation->operands[i];
        if (strcmp(operand->name, name) == 0) return TILEC_NAME_PARAM;
        if (is_letter && operand->type_letter == *name) return TILEC_NAME_TYPE;
        if (is_letter && operand->axes && strchr(operand->axes, *name)) return TILEC_NAME_EXTENT;
    }
    for (int i = 0; i < entry->module->count; i++)
        if (kind_in_source(entry->module->kernels[i].signature, name) == TILEC_NAME_TUNE)
            return TILEC_NAME_TUNE;
    return TILEC_NAME_UNKNOWN;
}
