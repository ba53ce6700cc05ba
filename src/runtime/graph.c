/* Graphs: launches that are recorded once, and replayed.
 *
 * A step is one of the caller's launches. It keeps the arguments, so that it can be made again with
 * some of them changed, and the dispatches that came of them. Making one is an ordinary launch on
 * the recorder, which hands its dispatches here and not to the driver. So a changed step is checked
 * like any launch, and may take another variant or another route. */
#include "plan/views.h"
#include "runtime/runtime.h"

#include <stdlib.h>
#include <string.h>

struct recorded {
    struct recorded *next;
    tilec_buffer *scratch,
        *parts; /* the recorder's at the time, which it may since have outgrown */
    struct dispatch dispatch;
};

struct step {
    tilec_kernel *kernel;
    tilec_compile_options options;
    struct recorded *first, **end;
    size_t count;
    tilec_tensor *tensors; /* one for each argument; these and the names follow `args` */
    tilec_arg args[];
};

struct tilec_graph {
    struct lock lock; /* taken before any stream's */
    tilec_stream *recorder;
    struct step **steps, *making;
    size_t count, kept, capacity; /* those from `count` to `kept` are from before a rewind */

    struct replay replay; /* of the first `count` steps, unless it is stale */
    bool stale, logs;
    void *opened; /* the driver's own form of it, or NULL */
};

/* ---- Steps ---- */

static bool has_tensor(const tilec_arg *arg) {
    return arg->kind == TILEC_ARG_TENSOR && arg->value.tensor;
}

/* Copies the arguments, with their names and tensors. */
static struct step *step_create(const tilec_arg *args, size_t count) {
    size_t bytes = sizeof(struct step) + count * (sizeof *args + sizeof(tilec_tensor));
    for (size_t i = 0; i < count; i++) bytes += args[i].name ? strlen(args[i].name) + 1 : 0;
    struct step *step = calloc(1, bytes);
    if (!step) return NULL;
    step->end = &step->first;
    step->count = count;
    step->tensors = (tilec_tensor *)(step->args + count);

    char *names = (char *)(step->tensors + count);
    for (size_t i = 0; i < count; i++) {
        step->args[i] = args[i];
        if (args[i].name) {
            step->args[i].name = names;
            names = stpcpy(names, args[i].name) + 1;
        }
        if (!has_tensor(&args[i])) continue;
        step->tensors[i] = *args[i].value.tensor;
        step->args[i].value.tensor = &step->tensors[i];
    }
    return step;
}

/* Only a launch that succeeded has shown that its buffers are real, and only those in use. */
static void step_hold(struct step *step, tilec_kernel *kernel) {
    step->kernel = kernel_retain(kernel);
    for (tilec_tensor *tensor = step->tensors; tensor < step->tensors + step->count; tensor++)
        tensor->buffer = view_is_empty(tensor) ? NULL : buffer_retain(tensor->buffer);
}

static void step_free(struct step *step) {
    for (struct recorded *recorded = step->first, *next; recorded; recorded = next) {
        next = recorded->next;
        tilec_buffer_release(recorded->scratch);
        tilec_buffer_release(recorded->parts);
        free(recorded);
    }
    for (size_t i = 0; step->kernel && i < step->count; i++)
        tilec_buffer_release(step->tensors[i].buffer);
    if (step->kernel) kernel_release(step->kernel);
    free(step);
}

static bool same_argument(const struct argument *a, const struct argument *b) {
    size_t bytes = (size_t)a->view.rank * sizeof *a->view.extents;
    return a->bits == b->bits && a->address == b->address && a->memory == b->memory &&
           memcmp(a->view.extents, b->view.extents, bytes) == 0 &&
           memcmp(a->view.strides, b->view.strides, bytes) == 0;
}

/* All else in a call follows from its arguments. */
static bool same_dispatch(const struct dispatch *a, const struct dispatch *b) {
    if (a->program != b->program ||
        memcmp(a->call.grid_start, b->call.grid_start, sizeof a->call.grid_start) != 0)
        return false;
    for (int i = 0; i < a->call.count; i++)
        if (!same_argument(&a->call.arguments[i], &b->call.arguments[i])) return false;
    return true;
}

/* What has not changed keeps its stamp, and the driver then leaves it alone. */
static void inherit_stamps(struct step *step, const struct step *old) {
    const struct recorded *before = old->first;
    for (struct recorded *now = step->first; now && before; now = now->next, before = before->next)
        if (now->parts == before->parts && same_dispatch(&now->dispatch, &before->dispatch))
            now->dispatch.stamp = before->dispatch.stamp;
}

tilec_status graph_add_dispatch(tilec_graph *graph, const struct loaded *loaded,
                                const struct call *call) {
    struct recorded *recorded = malloc(sizeof *recorded);
    if (!recorded) return out_of_memory();
    recorded->next = NULL;
    recorded->scratch = buffer_retain(graph->recorder->scratch.held);
    recorded->parts = buffer_retain(graph->recorder->parts.held);
    recorded->dispatch.program = &loaded->program;
    recorded->dispatch.code = loaded->code;
    recorded->dispatch.stamp = ++graph->replay.stamp;
    call_copy(loaded->program.plan, call, &recorded->dispatch.call);
    *graph->making->end = recorded;
    graph->making->end = &recorded->next;
    return TILEC_OK;
}

static void close_driver_graph(tilec_graph *graph) {
    const tilec_device *device = graph->recorder->device;
    if (graph->opened) device->driver->graph_destroy(device->opened, graph->opened);
    graph->opened = NULL;
}

/* The driver's form names the old step's code, so it must go before a module that may. */
static void retire(tilec_graph *graph, struct step *old, const tilec_kernel *successor) {
    const tilec_module *module = old->kernel->module;
    if (module && !(successor && successor->module == module)) close_driver_graph(graph);
    step_free(old);
}

/* The graph is as it was if this fails. */
static tilec_status make_step(tilec_graph *graph, size_t index, tilec_kernel *kernel,
                              const tilec_arg *args, size_t count, tilec_compile_options options) {
    struct step *step = graph->making = step_create(args, count);
    if (!step) return out_of_memory();
    step->options = options;
    step->options.warn = NULL; /* the callback lasts only for this call */
    tilec_status status = memo_launch(graph->recorder, kernel, step->args, count, &options);
    if (status != TILEC_OK) {
        step_free(step);
        return status;
    }
    step_hold(step, kernel);
    if (index < graph->kept) {
        inherit_stamps(step, graph->steps[index]);
        retire(graph, graph->steps[index], kernel);
    } else {
        graph->kept++;
    }
    graph->steps[index] = step;
    graph->stale = true;
    return TILEC_OK;
}

static void drop_steps_from(tilec_graph *graph, size_t index) {
    while (graph->kept > index) retire(graph, graph->steps[--graph->kept], NULL);
}

/* ---- Recording ---- */

tilec_status tilec_graph_create(tilec_stream *like, tilec_graph **graph) {
    NEED(graph);
    *graph = NULL;
    NEED(like);
    tilec_graph *made = calloc(1, sizeof *made);
    if (!made) return out_of_memory();
    tilec_status status = recorder_create(like, made, &made->recorder);
    if (status != TILEC_OK) {
        free(made);
        return status;
    }
    lock_create(&made->lock);
    *graph = made;
    return TILEC_OK;
}

void tilec_graph_release(tilec_graph *graph) {
    if (!graph) return;
    close_driver_graph(graph);
    drop_steps_from(graph, 0);
    stream_destroy(graph->recorder);
    lock_destroy(&graph->lock);
    free(graph->steps);
    free(graph->replay.dispatches);
    free(graph);
}

tilec_stream *tilec_graph_recorder(tilec_graph *graph) { return graph ? graph->recorder : NULL; }

size_t tilec_graph_count(tilec_graph *graph) {
    if (!graph) return 0;
    lock_take(&graph->lock);
    size_t count = graph->count;
    lock_give(&graph->lock);
    return count;
}

void tilec_graph_rewind(tilec_graph *graph) {
    if (!graph) return;
    lock_take(&graph->lock);
    graph->count = 0;
    graph->stale = true;
    lock_give(&graph->lock);
}

static tilec_status make_room(tilec_graph *graph) {
    if (graph->count < graph->capacity) return TILEC_OK;
    size_t capacity = 2 * graph->capacity + 16;
    struct step **steps = realloc(graph->steps, capacity * sizeof(struct step *));
    if (!steps) return out_of_memory();
    graph->steps = steps;
    graph->capacity = capacity;
    return TILEC_OK;
}

tilec_status graph_record(tilec_graph *graph, tilec_kernel *kernel, const tilec_arg *args,
                          size_t count, const tilec_compile_options *options) {
    lock_take(&graph->lock);
    tilec_status status = make_room(graph);
    if (status == TILEC_OK) status = make_step(graph, graph->count, kernel, args, count, *options);
    if (status == TILEC_OK) graph->count++;
    lock_give(&graph->lock);
    return status;
}

/* ---- Changing ---- */

static const char *name_of(const struct step *step, const tilec_arg *args, size_t index) {
    if (args[index].name) return args[index].name;
    return step->kernel->signature->parameters[index].name;
}

/* Puts the changes after those of the step's own arguments that they do not replace. */
static size_t merge_arguments(const struct step *step, const tilec_arg *changes, size_t count,
                              tilec_arg *merged) {
    size_t total = 0;
    for (size_t own = 0; own < step->count; own++) {
        const char *name = name_of(step, step->args, own);
        size_t change = 0;
        while (change < count && strcmp(changes[change].name, name) != 0) change++;
        if (change < count) continue;
        merged[total] = step->args[own];
        merged[total++].name = name;
    }
    for (size_t change = 0; change < count; change++) merged[total++] = changes[change];
    return total;
}

/* An output that the caller replaces is no longer a new one, so it keeps what is not written. */
static tilec_compile_options options_after(const struct step *step, const tilec_arg *changes,
                                           size_t count) {
    tilec_compile_options options = step->options;
    for (uint64_t left = options.zeroed; left; left &= left - 1) {
        int bit = __builtin_ctzll(left);
        for (size_t i = 0; i < count; i++)
            if (strcmp(changes[i].name, step->kernel->signature->parameters[bit].name) == 0)
                options.zeroed &= ~(UINT64_C(1) << bit);
    }
    return options;
}

static tilec_status update(tilec_graph *graph, size_t index, const tilec_arg *args, size_t count) {
    if (index >= graph->count)
        return error_set(TILEC_INVALID_ARGUMENT,
                         "the graph has %zu launches, so none has the index %zu", graph->count,
                         index);
    const struct step *step = graph->steps[index];
    tilec_arg *merged = calloc(step->count + count, sizeof *merged);
    if (!merged) return out_of_memory();
    size_t total = merge_arguments(step, args, count, merged);
    tilec_status status =
        make_step(graph, index, step->kernel, merged, total, options_after(step, args, count));
    free(merged);
    return status;
}

tilec_status tilec_graph_update(tilec_graph *graph, size_t index, const tilec_arg *args,
                                size_t count) {
    NEED(graph);
    if (!count) return TILEC_OK;
    NEED(args);
    for (size_t i = 0; i < count; i++)
        if (!args[i].name)
            return error_set(TILEC_INVALID_ARGUMENT, "%s: argument %zu has no name", __func__, i);
    lock_take(&graph->lock);
    tilec_status status = update(graph, index, args, count);
    lock_give(&graph->lock);
    return status;
}

/* ---- Replaying ---- */

static tilec_status list_dispatches(tilec_graph *graph) {
    drop_steps_from(graph, graph->count);
    size_t count = 1;
    for (size_t i = 0; i < graph->count; i++)
        for (const struct recorded *at = graph->steps[i]->first; at; at = at->next) count++;
    struct replay *replay = &graph->replay;
    struct dispatch **list = realloc(replay->dispatches, count * sizeof(struct dispatch *));
    if (!list) return out_of_memory();

    *replay = (struct replay){list, .stamp = replay->stamp + 1};
    graph->stale = graph->logs = false;
    for (size_t i = 0; i < graph->count; i++) {
        for (struct recorded *at = graph->steps[i]->first; at; at = at->next) {
            list[replay->count++] = &at->dispatch;
            graph->logs |= at->dispatch.program->plan->log_sites.count > 0;
        }
    }
    return TILEC_OK;
}

/* The driver's own form has no place for the host's work between kernels, and cannot be captured.
 */
static tilec_status replay_on(tilec_stream *stream, tilec_graph *graph) {
    const tilec_device *device = stream->device;
    const struct replay *replay = &graph->replay;
    TRY(parts_clear_arrivals(stream, graph->recorder));
    if (device->driver->replay && replay->count && !graph->logs && !device->profile &&
        !stream_capture(stream)) {
        tilec_status status =
            device->driver->replay(device->opened, stream->opened, replay, &graph->opened);
        stream_note_work(stream);
        return status;
    }
    for (size_t i = 0; i < replay->count; i++) {
        struct dispatch *dispatch = replay->dispatches[i];
        TRY(stream_dispatch(stream, dispatch->program, dispatch->code, &dispatch->call));
    }
    return TILEC_OK;
}

tilec_status tilec_graph_replay(tilec_stream *stream, tilec_graph *graph) {
    NEED_TO_RUN(stream);
    NEED(graph);
    if (graph->recorder->device != stream->device)
        return wrong_device("the graph", graph->recorder->device, stream->device);

    lock_take(&graph->lock);
    tilec_status status = graph->stale ? list_dispatches(graph) : TILEC_OK;
    lock_take(&stream->lock);
    if (status == TILEC_OK) status = replay_on(stream, graph);
    lock_give(&graph->lock);
    return stream_end_work(stream, status);
}
