/* What ggml calls a backend: a queue of graphs, copies and events. */
#include "plan.h"

#include <stdlib.h>
#include <string.h>

static struct stream *stream_of(ggml_backend_t base) { return (struct stream *)base; }

static const char *get_name(ggml_backend_t base) { return stream_of(base)->device->name; }

/* Goes before any work, which must see the tensors that ggml has written. */
static tilec_status begin_work(struct stream *stream) {
    uint64_t writes = stream->device->writes;
    stream->busy = true;
    if (writes == stream->writes_seen) return TILEC_OK;
    stream->writes_seen = writes;
    return tilec_stream_follow(stream->opened, stream->device->written);
}

static void synchronize(ggml_backend_t base) {
    struct stream *stream = stream_of(base);
    if (stream->busy) device_note(stream->device, "finish", tilec_stream_wait(stream->opened));
    stream->busy = false;
}

/* ---- Copies and events ---- */

static void set_tensor_async(ggml_backend_t base, node *tensor, const void *data, size_t offset,
                             size_t size) {
    struct stream *stream = stream_of(base);
    tilec_status status = begin_work(stream);
    if (status == TILEC_OK)
        status = tilec_buffer_write_async(stream->opened, tensor_buffer(tensor),
                                          tensor_offset(tensor) + offset, data, size);
    device_note(stream->device, "write a tensor", status);
}

static void get_tensor_async(ggml_backend_t base, const node *tensor, void *data, size_t offset,
                             size_t size) {
    struct stream *stream = stream_of(base);
    tilec_status status = begin_work(stream);
    if (status == TILEC_OK)
        status = tilec_buffer_read_async(stream->opened, tensor_buffer(tensor),
                                         tensor_offset(tensor) + offset, data, size);
    if (!device_note(stream->device, "read a tensor", status)) memset(data, 0xff, size);
}

static tilec_status follow(struct stream *later, struct stream *earlier) {
    if (later == earlier) return TILEC_OK;
    TRY(tilec_event_record(earlier->opened, earlier->copied));
    return tilec_stream_follow(later->opened, earlier->copied);
}

/* The source's stream goes on only after the copy, since its next work may overwrite the source. */
static tilec_status copy_between(struct stream *source, struct stream *target, const node *from,
                                 const node *to) {
    TRY(begin_work(source));
    TRY(begin_work(target));
    TRY(follow(target, source));
    TRY(tilec_buffer_copy(target->opened, tensor_buffer(to), tensor_offset(to), tensor_buffer(from),
                          tensor_offset(from), ggml_nbytes(from)));
    return follow(source, target);
}

static bool cpy_tensor_async(ggml_backend_t source, ggml_backend_t target, const node *from,
                             node *to) {
    if (source->iface.get_name != get_name || tensor_device(from) != stream_of(source)->device ||
        tensor_device(to) != stream_of(target)->device)
        return false;
    device_note(stream_of(target)->device, "copy a tensor",
                copy_between(stream_of(source), stream_of(target), from, to));
    return true;
}

static void event_record(ggml_backend_t base, ggml_backend_event_t event) {
    struct stream *stream = stream_of(base);
    device_note(stream->device, "record an event",
                tilec_event_record(stream->opened, event->context));
}

static void event_wait(ggml_backend_t base, ggml_backend_event_t event) {
    struct stream *stream = stream_of(base);
    stream->busy = true;
    device_note(stream->device, "follow an event",
                tilec_stream_follow(stream->opened, event->context));
}

/* ---- Graphs ---- */

static enum ggml_status graph_compute(ggml_backend_t base, struct ggml_cgraph *graph) {
    struct stream *stream = stream_of(base);
    if (atomic_exchange(&stream->device->failed, false)) return GGML_STATUS_FAILED;
    tilec_status status = begin_work(stream);
    stream->has_run = true;
    if (status == TILEC_OK) status = run_graph(stream, graph);
    if (status == TILEC_OK) return GGML_STATUS_SUCCESS;
    GGML_LOG_ERROR("%s: cannot compute a graph: %s\n", get_name(base),
                   stream->plan->failure ? stream->plan->failure : tilec_error());
    return status == TILEC_OUT_OF_MEMORY ? GGML_STATUS_ALLOC_FAILED : GGML_STATUS_FAILED;
}

#if GGML_BACKEND_API_VERSION >= 3
/* The first product by weights has a row for each token. */
static bool decodes_one_token(const struct ggml_cgraph *graph) {
    for (node **at = graph->nodes; at < graph->nodes + graph->n_nodes; at++)
        if ((*at)->op == GGML_OP_MUL_MAT && (*at)->src[0]->op == GGML_OP_NONE)
            return (*at)->ne[1] == 1;
    return false;
}

/* ggml calls this before it places a graph's tensors. llama.cpp passes its decoding graph through
 * here as it sets up, which is the time to compile that. */
static void graph_optimize(ggml_backend_t base, struct ggml_cgraph *graph,
                           struct ggml_backend_graph_optimize_params *params) {
    (void)params;
    struct stream *stream = stream_of(base);
    if (stream->has_run || !decodes_one_token(graph)) return;
    plan_clear(stream->plan);
    stream->plan->looks_ahead = true;
    plan_graph(stream->plan, graph);
    if (!stream->plan->failure) prepare_plan(stream, stream->plan); /* a launch will tell */
}
#endif

/* ---- Making one ---- */

/* With GGML_TILEC_PROFILE set, a device's first stream times the kernels for as long as it lives.
 */
static void report_profile(struct stream *stream) {
    tilec_profile *profile = NULL;
    tilec_statistics statistics = {sizeof statistics};
    char *table = NULL;
    if (tilec_profile_stop(stream->device->opened, &profile) == TILEC_OK &&
        tilec_profile_text(profile, TILEC_PROFILE_TABLE, &table) == TILEC_OK &&
        tilec_device_statistics(stream->device->opened, &statistics) == TILEC_OK)
        fprintf(stderr,
                "%s%s: %llu variants were compiled, %llu came from the cache, and %llu were "
                "interpreted\n",
                table, stream->device->name, (unsigned long long)statistics.compilations,
                (unsigned long long)statistics.loads, (unsigned long long)statistics.interpreted);
    tilec_free(table);
    tilec_profile_release(profile);
}

static void stream_free(ggml_backend_t base) {
    struct stream *stream = stream_of(base);
    synchronize(base);
    if (stream->profiles) report_profile(stream);
    forget_recordings(stream->device, stream, NULL);
    tilec_buffer_release(stream->temporaries);
    tilec_event_release(stream->copied);
    tilec_stream_release(stream->opened);
    if (stream->plan) plan_free(stream->plan);
    free(stream->plan);
    free(stream);
}

static const struct ggml_backend_i stream_functions = {
    .get_name = get_name,
    .free = stream_free,
    .set_tensor_async = set_tensor_async,
    .get_tensor_async = get_tensor_async,
    .cpy_tensor_async = cpy_tensor_async,
    .synchronize = synchronize,
    .graph_compute = graph_compute,
    .event_record = event_record,
    .event_wait = event_wait,
#if GGML_BACKEND_API_VERSION >= 3
    .graph_optimize = graph_optimize,
#endif
};

static tilec_status start(struct stream *stream) {
    struct device *device = stream->device;
    *stream->plan = (struct plan){device};
    TRY(device_open(device));
    TRY(tilec_stream_create(device->opened, NULL, &stream->opened));
    TRY(tilec_event_create(device->opened, &stream->copied));
    stream->profiles = getenv("GGML_TILEC_PROFILE") && !tilec_profile_start(device->opened);
    return TILEC_OK;
}

ggml_backend_t stream_create(ggml_backend_dev_t base, const char *params) {
    static ggml_guid guid = {0x9b, 0x3e, 0x51, 0xc7, 0x24, 0x8a, 0x4f, 0x06,
                             0xb1, 0x7d, 0xe2, 0x58, 0x0c, 0x93, 0x6f, 0xa4};
    (void)params;
    struct stream *stream = malloc(sizeof *stream);
    if (!stream) return NULL;
    *stream = (struct stream){
        {&guid, stream_functions, base}, device_of(base), .plan = malloc(sizeof *stream->plan)};
    if (stream->plan && start(stream) == TILEC_OK) return &stream->base;
    GGML_LOG_ERROR("%s: cannot make a stream: %s\n", stream->device->name,
                   stream->plan ? tilec_error() : "out of memory");
    stream_free(&stream->base);
    return NULL;
}
