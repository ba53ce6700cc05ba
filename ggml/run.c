/* Runs plans. A graph's first run is launched as it is planned. If it comes again it is recorded,
 * and from then on one call replays it, with no planning while it is the same. */
#include "plan.h"

#include <stddef.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_RECORDINGS = 256, MOST_BUFFERS = 64 };

/* ---- Hashes ---- */

static uint64_t mix(uint64_t hash, uint64_t word) {
    hash = (hash ^ word) * UINT64_C(0x9e3779b97f4a7c15);
    return hash ^ hash >> 29;
}

/* Names are literals, so their addresses will do. With `placed` false, the hash is the same for the
 * launches of all layers. */
static uint64_t hash_launch(const struct plan *plan, const struct launch *launch, bool placed) {
    uint64_t hash = mix(0, (uintptr_t)launch->kernel);
    for (int i = launch->first; i < launch->first + launch->count; i++) {
        const view *v = &plan->views[i];
        hash = mix(hash, (uintptr_t)plan->args[i].name);
        if (plan->args[i].kind != TILEC_ARG_TENSOR) {
            hash = mix(hash, plan->args[i].value.unsigned_integer);
            continue;
        }
        hash = placed ? mix(mix(hash, (uintptr_t)v->buffer), v->offset) : mix(hash, v->offset % 16);
        for (int j = launch->first; !placed && j < i; j++) /* working in place takes a variant */
            hash += plan->args[j].kind == TILEC_ARG_TENSOR && same_view(*v, plan->views[j]);
        hash = mix(hash, (uint64_t)v->type << 8 | (uint64_t)v->rank);
        for (int axis = 0; axis < v->rank; axis++)
            hash = mix(mix(hash, (uint64_t)v->extents[axis]), (uint64_t)v->strides[axis]);
    }
    return hash;
}

static uint64_t hash_tensor(uint64_t hash, const node *tensor) {
    uint64_t words[offsetof(node, name) / sizeof(uint64_t)];
    memcpy(words, tensor, sizeof words);
    for (size_t i = 0; i < sizeof words / sizeof *words; i++) hash = mix(hash, words[i]);
    return hash;
}

/* ggml's scheduler numbers its graphs. Any other is known by all that a plan is made from. */
static uint64_t identify(const struct ggml_cgraph *graph) {
    if (graph->uid) return graph->uid;
    uint64_t hash = fusion_is_on();
    for (int i = 0; i < graph->n_nodes; i++) {
        const node *op = graph->nodes[i];
        hash = hash_tensor(mix(hash, (uintptr_t)op), op);
        if (graph->use_counts) hash = mix(hash, (uint64_t)ggml_node_get_use_count(graph, i));
        for (int operand = 0; operand < GGML_MAX_SRC; operand++)
            if (op->src[operand]) hash = hash_tensor(hash, op->src[operand]);
    }
    return hash | UINT64_C(1) << 63;
}

/* ---- What a device remembers of each launch, in the low bits of its hash ---- */

enum verdict { UNKNOWN, FAILS, WORKS, PREPARED, VERDICT_BITS = 3 };

static atomic_ullong *place_of(struct device *device, uint64_t hash) {
    return &device->known[(hash >> 32) % KNOWN_LAUNCHES];
}

static enum verdict recall(struct device *device, uint64_t hash) {
    uint64_t known = *place_of(device, hash);
    return (known ^ hash) <= VERDICT_BITS ? known & VERDICT_BITS : UNKNOWN;
}

static void remember(struct device *device, uint64_t hash, enum verdict verdict) {
    *place_of(device, hash) = (hash & ~(uint64_t)VERDICT_BITS) | verdict;
}

static tilec_status check(struct device *device, const struct plan *plan,
                          const struct launch *launch) {
    tilec_arg args[MOST_ARGUMENTS];
    view views[MOST_ARGUMENTS];
    for (int i = 0; i < launch->count; i++) {
        args[i] = plan->args[launch->first + i];
        if (args[i].kind != TILEC_ARG_TENSOR) continue;
        views[i] = plan->views[launch->first + i];
        views[i].buffer = NULL;
        args[i].value.tensor = &views[i];
    }
    return tilec_launch_check(device->transfers, launch->kernel, args, (size_t)launch->count, NULL);
}

bool launches_work(struct device *device, const struct plan *plan, int first) {
    for (const struct launch *at = plan->launches + first; at < plan->launches + plan->launch_count;
         at++) {
        uint64_t hash = hash_launch(plan, at, false);
        enum verdict verdict = recall(device, hash);
        if (verdict == UNKNOWN) {
            tilec_status status = check(device, plan, at);
            verdict = status == TILEC_OK ? WORKS : FAILS;
            if (status != TILEC_OUT_OF_MEMORY) remember(device, hash, verdict);
            if (status != TILEC_OK) GGML_LOG_DEBUG("%s: %s\n", device->name, tilec_error());
        }
        if (verdict == FAILS) return false;
    }
    return true;
}

/* ---- Compiling and launching ---- */

static tilec_call call_of(const struct plan *plan, const struct launch *launch) {
    return (tilec_call){launch->kernel, plan->args + launch->first, (size_t)launch->count, NULL};
}

static tilec_status prepare_placed(struct stream *stream, const struct plan *plan) {
    tilec_call *calls = calloc((size_t)plan->launch_count + 1, sizeof *calls);
    size_t count = 0;
    for (int i = 0; calls && i < plan->launch_count; i++) {
        uint64_t hash = hash_launch(plan, &plan->launches[i], false);
        if (recall(stream->device, hash) == PREPARED) continue;
        remember(stream->device, hash, PREPARED); /* if that fails, so will its launch */
        calls[count++] = call_of(plan, &plan->launches[i]);
    }
    tilec_status status = tilec_prepare(stream->opened, calls, count);
    free(calls);
    return status;
}

tilec_status prepare_plan(struct stream *stream, struct plan *plan) {
    plan_place(plan, NULL);
    return prepare_placed(stream, plan);
}

static tilec_status launch_all(tilec_stream *on, const struct plan *plan) {
    for (int i = 0; i < plan->launch_count; i++) {
        tilec_call call = call_of(plan, &plan->launches[i]);
        TRY(tilec_launch(on, call.kernel, call.args, call.count, call.options));
    }
    return TILEC_OK;
}

static tilec_status make_plan(struct stream *stream, const struct ggml_cgraph *graph) {
    struct plan *plan = stream->plan;
    plan_graph(plan, graph);
    if (plan->failure) return plan->lacks_memory ? TILEC_OUT_OF_MEMORY : TILEC_UNSUPPORTED;
    if (plan->temporary_bytes > stream->temporary_bytes) {
        forget_recordings(stream->device, NULL, stream->temporaries);
        tilec_buffer_release(stream->temporaries);
        stream->temporary_bytes = 0;
        TRY(tilec_buffer_create(stream->device->opened, plan->temporary_bytes, NULL,
                                &stream->temporaries));
        stream->temporary_bytes = plan->temporary_bytes;
    }
    plan_place(plan, stream->temporaries);
    return TILEC_OK;
}

/* ---- Recordings ---- */

/* A stream has one for each sequence of kernels, so that a longer cache changes its launches in
 * place. It is off the device's list while it is in use. */
struct recording {
    struct recording *next;
    const struct stream *stream;
    uint64_t outline;  /* the hash of its kernels, and of where its first node is */
    uint64_t seen;     /* that of the last plan with this outline */
    uint64_t recorded; /* that of the plan in `graph`, or 0 */
    uint64_t uid;      /* of the ggml graph that it holds, or 0 */
    tilec_graph *graph;
    const tilec_buffer *buffers[MOST_BUFFERS];
    int buffer_count; /* may be more than fit */
};

static void recording_free(struct recording *recording) {
    tilec_graph_release(recording->graph);
    free(recording);
}

static bool holds(const struct recording *recording, const tilec_buffer *buffer) {
    for (int i = 0; i < MIN(recording->buffer_count, MOST_BUFFERS); i++)
        if (recording->buffers[i] == buffer) return true;
    return recording->buffer_count > MOST_BUFFERS;
}

void forget_recordings(struct device *device, const struct stream *stream,
                       const tilec_buffer *buffer) {
    pthread_mutex_lock(&device->lock);
    int kept = 0;
    for (struct recording **link = &device->recordings, *at; (at = *link);) {
        if (at->stream == stream || (buffer && holds(at, buffer)) || ++kept > MOST_RECORDINGS) {
            *link = at->next;
            recording_free(at);
        } else {
            link = &at->next;
        }
    }
    pthread_mutex_unlock(&device->lock);
}

/* Finds one by whichever of the two is not 0. */
static struct recording *take_recording(struct stream *stream, uint64_t uid, uint64_t outline) {
    pthread_mutex_lock(&stream->device->lock);
    struct recording **link = &stream->device->recordings, *at;
    while ((at = *link) &&
           !(at->stream == stream && (uid ? at->uid == uid : at->outline == outline)))
        link = &at->next;
    if (at) *link = at->next;
    pthread_mutex_unlock(&stream->device->lock);
    return at;
}

static tilec_status give_back(struct recording *recording, tilec_status status) {
    struct device *device = recording->stream->device;
    if (status != TILEC_OK) {
        recording_free(recording);
        return status;
    }
    pthread_mutex_lock(&device->lock);
    recording->next = device->recordings;
    device->recordings = recording;
    pthread_mutex_unlock(&device->lock);
    return TILEC_OK;
}

static tilec_status record(struct recording *recording, const struct plan *plan, uint64_t hash) {
    if (!recording->graph) TRY(tilec_graph_create(recording->stream->opened, &recording->graph));
    tilec_graph_rewind(recording->graph);
    TRY(launch_all(tilec_graph_recorder(recording->graph), plan));
    recording->recorded = hash;
    recording->buffer_count = 0;
    for (int i = 0; i < plan->arg_count; i++) {
        if (plan->args[i].kind != TILEC_ARG_TENSOR || holds(recording, plan->views[i].buffer))
            continue;
        if (recording->buffer_count++ < MOST_BUFFERS)
            recording->buffers[recording->buffer_count - 1] = plan->views[i].buffer;
    }
    return TILEC_OK;
}

static tilec_status run_plan(struct stream *stream, struct recording *recording, uint64_t uid) {
    const struct plan *plan = stream->plan;
    uint64_t hash = 0;
    for (int i = 0; i < plan->launch_count; i++)
        hash = mix(hash, hash_launch(plan, &plan->launches[i], true));
    bool repeats = recording->seen == hash;
    recording->seen = hash;
    if (recording->recorded != hash) {
        if (!repeats) {
            TRY(prepare_placed(stream, plan));
            return launch_all(stream->opened, plan);
        }
        TRY(record(recording, plan, hash));
    }
    recording->uid = uid;
    return tilec_graph_replay(stream->opened, recording->graph);
}

/* The splits of one graph may have the same kernels, so the place of the first node counts too. */
static uint64_t outline_of(const struct plan *plan, const struct ggml_cgraph *graph) {
    uint64_t hash = (uintptr_t)graph->nodes[0];
    for (int i = 0; i < plan->launch_count; i++)
        hash = mix(hash, (uintptr_t)plan->launches[i].kernel);
    return hash;
}

tilec_status run_graph(struct stream *stream, const struct ggml_cgraph *graph) {
    plan_clear(stream->plan);
    uint64_t uid = identify(graph);
    struct recording *recording = take_recording(stream, uid, 0);
    if (recording)
        return give_back(recording, tilec_graph_replay(stream->opened, recording->graph));

    TRY(make_plan(stream, graph));
    if (!stream->plan->launch_count) return TILEC_OK;
    uint64_t outline = outline_of(stream->plan, graph);
    recording = take_recording(stream, 0, outline);
    if (!recording) {
        forget_recordings(stream->device, NULL, NULL); /* those past the limit */
        recording = calloc(1, sizeof *recording);
        if (!recording) return launch_all(stream->opened, stream->plan);
        *recording = (struct recording){.stream = stream, .outline = outline};
    }
    return give_back(recording, run_plan(stream, recording, uid));
}
