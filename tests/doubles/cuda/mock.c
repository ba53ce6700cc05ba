/* A libcuda with two cards. It refuses what NVIDIA's reference says that the real one refuses, and
 * describes each launch. mocked.py reads and sets the variables named mock_*. Work is as late as it
 * may be: it ends only when someone waits for it.
 *
 * The cards run nothing, unless this is built with MOCK_RUNS and the interpreter in ../ptx. Then
 * each launch that is in no graph runs at once. */
#include "../ptx/ptx.h"

#include <cuda.h>
#include <inttypes.h>
#include <pthread.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Newer headers rename these, and drivers keep both names. */
#undef cuEventElapsedTime
CUresult cuEventElapsedTime(float *milliseconds, CUevent start, CUevent end);
CUresult cuStreamGetCaptureInfo_v2(CUstream stream, CUstreamCaptureStatus *status, cuuint64_t *id,
                                   CUgraph *graph, const CUgraphNode **last, size_t *count);

int mock_cards = 2, mock_capability = 90, mock_shared_bytes = 227 * 1024, mock_memory_mib = 8192;
int mock_version = 13000;
int mock_fail_after = -1; /* this many calls from now, one that may fail does */
int mock_objects;         /* made and not yet destroyed */
int mock_misuses;         /* calls that were refused for a fault of the caller's */
int mock_refuses_changes; /* to the nodes of a graph */
char mock_launch[8192];   /* the last one, as JSON */

/* How many there have been. */
int mock_launches, mock_graph_launches, mock_instantiations, mock_node_changes, mock_allocations,
    mock_frees, mock_waits, mock_stream_waits;

enum { MAX_STREAMS = 4096, MAX_ALLOCATIONS = 4096, MAX_NODES = 1024 };

/* A stream's struct lasts for ever, since its work may outlive it. */
struct CUstream_st {
    unsigned flags;
    int card;
    uint64_t queued, ended;
    CUgraph capture;
};
struct moment {
    CUstream stream;
    uint64_t queued;
};
struct CUctx_st {
    int users;
    struct CUstream_st default_stream;
};
struct CUevent_st {
    unsigned flags;
    float milliseconds;
    struct moment moment;
};
struct CUfunc_st {
    char *code;
    int shared_limit, card;
    struct moment use;
};
struct CUmod_st {
    struct CUfunc_st entry;
};
struct CUuserObject_st {
    CUhostFn destroy;
    void *data;
    CUuserObject next;
};
struct CUgraph_st {
    int count;
    CUuserObject objects;
    struct CUgraphNode_st {
        CUfunction function;
        char *parameters; /* as JSON */
        unsigned groups, shared_bytes;
    } nodes[MAX_NODES];
    int edges;
};
struct CUgraphExec_st {
    CUgraph source;
    struct CUgraph_st copy;
};

static struct CUctx_st contexts[2] = {[1].default_stream.card = 1};
static struct CUstream_st streams[MAX_STREAMS];
static int stream_count, captures;
static _Thread_local CUcontext stack[8];
static _Thread_local int depth;
static _Thread_local CUstreamCaptureMode capture_mode;

static struct allocation {
    CUdeviceptr start;
    size_t bytes;
    int card;
    struct moment use; /* by the last launch that was given an address in it */
} allocations[MAX_ALLOCATIONS];
static int allocation_count;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static void unlock(const int *taken) { (void)taken, pthread_mutex_unlock(&lock); }
#define LOCK() __attribute__((cleanup(unlock), unused)) const int taken = pthread_mutex_lock(&lock)

#define REQUIRE(condition)                                                                         \
    if (!(condition))                                                                              \
    return mock_misuses++, fprintf(stderr, "%s needs %s\n", __func__, #condition),                 \
           CUDA_ERROR_INVALID_VALUE
#define IN_CONTEXT()                                                                               \
    LOCK();                                                                                        \
    REQUIRE(depth > 0 && stack[depth - 1]->users > 0)
#define MAY_FAIL()                                                                                 \
    if (mock_fail_after >= 0 && mock_fail_after-- == 0) return CUDA_ERROR_LAUNCH_FAILED
#define WORK()                                                                                     \
    IN_CONTEXT();                                                                                  \
    MAY_FAIL()
#define UNSAFE_IN_A_CAPTURE() REQUIRE(!captures || capture_mode == CU_STREAM_CAPTURE_MODE_RELAXED)

static void *make(size_t bytes) { return mock_objects++, calloc(1, bytes); }
static CUresult destroy(void *object) { return mock_objects--, free(object), CUDA_SUCCESS; }

static int card(void) { return (int)(stack[depth - 1] - contexts); }
static CUstream real(CUstream stream) {
    return stream ? stream : &stack[depth - 1]->default_stream;
}
static bool has_come(struct moment at) { return !at.stream || at.stream->ended >= at.queued; }

/* ---- Cards and contexts ---- */

CUresult cuInit(unsigned flags) {
    REQUIRE(flags == 0);
    return mock_cards ? CUDA_SUCCESS : CUDA_ERROR_NO_DEVICE;
}

CUresult cuDriverGetVersion(int *version) { return *version = mock_version, CUDA_SUCCESS; }

CUresult cuGetErrorName(CUresult error, const char **name) {
    *name = error == CUDA_ERROR_NO_DEVICE       ? "CUDA_ERROR_NO_DEVICE"
            : error == CUDA_ERROR_OUT_OF_MEMORY ? "CUDA_ERROR_OUT_OF_MEMORY"
            : error == CUDA_ERROR_LAUNCH_FAILED ? "CUDA_ERROR_LAUNCH_FAILED"
                                                : "CUDA_ERROR_INVALID_VALUE";
    return CUDA_SUCCESS;
}

CUresult cuGetErrorString(CUresult error, const char **text) {
    return *text = error ? "the mock says no" : "no error", CUDA_SUCCESS;
}

CUresult cuDeviceGetCount(int *count) { return *count = mock_cards, CUDA_SUCCESS; }

CUresult cuDeviceGet(CUdevice *device, int index) {
    REQUIRE(index >= 0 && index < mock_cards);
    return *device = index, CUDA_SUCCESS;
}

CUresult cuDeviceGetName(char *name, int capacity, CUdevice device) {
    return snprintf(name, (size_t)capacity, "Mock card %d", device), CUDA_SUCCESS;
}

CUresult cuDeviceTotalMem(size_t *bytes, CUdevice device) {
    return *bytes = (size_t)(device + 1) * (size_t)mock_memory_mib << 20, CUDA_SUCCESS;
}

CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute attribute, CUdevice device) {
    LOCK();
    MAY_FAIL();
    switch (attribute) {
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR: *value = mock_capability / 10; break;
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR: *value = mock_capability % 10; break;
    case CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT: *value = 50 + device; break;
    case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN: *value = mock_shared_bytes; break;
    default: REQUIRE(!"an attribute that the mock has");
    }
    return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice device) {
    LOCK();
    MAY_FAIL();
    *context = &contexts[device];
    return contexts[device].users++, mock_objects++, CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRelease(CUdevice device) {
    LOCK();
    REQUIRE(contexts[device].users > 0);
    return contexts[device].users--, mock_objects--, CUDA_SUCCESS;
}

CUresult cuCtxPushCurrent(CUcontext context) {
    REQUIRE(context && depth < 8);
    return stack[depth++] = context, CUDA_SUCCESS;
}

CUresult cuCtxPopCurrent(CUcontext *context) {
    REQUIRE(depth > 0);
    return *context = stack[--depth], CUDA_SUCCESS;
}

CUresult cuCtxGetCurrent(CUcontext *context) {
    return *context = depth ? stack[depth - 1] : NULL, CUDA_SUCCESS;
}

CUresult cuCtxSynchronize(void) {
    IN_CONTEXT();
    REQUIRE(!captures);
    real(NULL)->ended = real(NULL)->queued;
    for (CUstream stream = streams; stream < streams + stream_count; stream++)
        if (stream->card == card()) stream->ended = stream->queued;
    return mock_waits++, CUDA_SUCCESS;
}

/* ---- Memory ---- */

static struct allocation *allocation_at(CUdeviceptr address, size_t bytes) {
    for (struct allocation *at = allocations; at < allocations + allocation_count; at++)
        if (address >= at->start && address - at->start + bytes <= at->bytes) return at;
    return NULL;
}

/* Whatever the cards claim, there is room for 1 GiB, in pieces of up to 256 MiB. */
CUresult cuMemAlloc(CUdeviceptr *address, size_t bytes) {
    WORK();
    UNSAFE_IN_A_CAPTURE();
    REQUIRE(bytes > 0);
    size_t total = bytes;
    for (int i = 0; i < allocation_count; i++) total += allocations[i].bytes;
    if (allocation_count == MAX_ALLOCATIONS || bytes > 1 << 28 || total > 1 << 30)
        return CUDA_ERROR_OUT_OF_MEMORY;
    *address = (uintptr_t)aligned_alloc(256, (bytes + 255) / 256 * 256);
    allocations[allocation_count++] = (struct allocation){*address, bytes, card(), {0}};
    return mock_objects++, mock_allocations++, CUDA_SUCCESS;
}

CUresult cuMemFree(CUdeviceptr address) {
    IN_CONTEXT();
    UNSAFE_IN_A_CAPTURE();
    struct allocation *allocation = allocation_at(address, 1);
    REQUIRE(allocation && allocation->start == address && has_come(allocation->use));
    *allocation = allocations[--allocation_count];
    return mock_frees++, destroy((void *)address);
}

CUresult cuPointerGetAttribute(void *value, CUpointer_attribute attribute, CUdeviceptr address) {
    LOCK();
    const struct allocation *allocation = allocation_at(address, 1);
    if (!allocation) return CUDA_ERROR_INVALID_VALUE;
    switch (attribute) {
    case CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL: *(int *)value = allocation->card; break;
    case CU_POINTER_ATTRIBUTE_RANGE_START_ADDR: *(CUdeviceptr *)value = allocation->start; break;
    case CU_POINTER_ATTRIBUTE_RANGE_SIZE: *(size_t *)value = allocation->bytes; break;
    default: REQUIRE(!"an attribute that the mock has");
    }
    return CUDA_SUCCESS;
}

CUresult cuMemGetInfo(size_t *left, size_t *total) {
    WORK();
    *left = *total = 1 << 30;
    for (int i = 0; i < allocation_count; i++) *left -= allocations[i].bytes;
    return CUDA_SUCCESS;
}

CUresult cuMemHostAlloc(void **memory, size_t bytes, unsigned flags) {
    WORK();
    REQUIRE(bytes > 0 && flags == CU_MEMHOSTALLOC_PORTABLE);
    *memory = aligned_alloc(256, (bytes + 255) / 256 * 256);
    return mock_objects++, CUDA_SUCCESS;
}

CUresult cuMemFreeHost(void *memory) {
    IN_CONTEXT();
    return destroy(memory);
}

CUresult cuMemcpyHtoDAsync(CUdeviceptr to, const void *from, size_t bytes, CUstream stream) {
    WORK();
    REQUIRE(allocation_at(to, bytes) && !real(stream)->capture);
    return memcpy((void *)to, from, bytes), CUDA_SUCCESS;
}

CUresult cuMemcpyDtoHAsync(void *to, CUdeviceptr from, size_t bytes, CUstream stream) {
    WORK();
    REQUIRE(allocation_at(from, bytes) && !real(stream)->capture);
    return memcpy(to, (void *)from, bytes), CUDA_SUCCESS;
}

/* ---- Streams and events ---- */

CUresult cuStreamCreate(CUstream *stream, unsigned flags) {
    WORK();
    REQUIRE(stream_count < MAX_STREAMS);
    *stream = &streams[stream_count++];
    **stream = (struct CUstream_st){.flags = flags, .card = card()};
    return mock_objects++, CUDA_SUCCESS;
}

CUresult cuStreamDestroy(CUstream stream) {
    LOCK();
    REQUIRE(stream);
    return mock_objects--, CUDA_SUCCESS;
}

CUresult cuStreamSynchronize(CUstream stream) {
    WORK();
    REQUIRE(!real(stream)->capture);
    return real(stream)->ended = real(stream)->queued, mock_waits++, CUDA_SUCCESS;
}

CUresult cuStreamWaitEvent(CUstream stream, CUevent event, unsigned flags) {
    WORK();
    REQUIRE(real(stream)->card == card() && !real(stream)->capture && event && !flags);
    return mock_stream_waits++, CUDA_SUCCESS;
}

CUresult cuEventCreate(CUevent *event, unsigned flags) {
    WORK();
    *event = make(sizeof **event);
    return (*event)->flags = flags, CUDA_SUCCESS;
}

CUresult cuEventDestroy(CUevent event) {
    LOCK();
    return destroy(event);
}

/* Each timed event is 250 ms after the last. tilec has no reason to put one in a capture. */
CUresult cuEventRecord(CUevent event, CUstream stream) {
    static float now;
    WORK();
    REQUIRE(real(stream)->card == card() && !real(stream)->capture);
    event->moment = (struct moment){real(stream), real(stream)->queued};
    if (!(event->flags & CU_EVENT_DISABLE_TIMING)) event->milliseconds = now += 250;
    return CUDA_SUCCESS;
}

CUresult cuEventQuery(CUevent event) {
    IN_CONTEXT();
    UNSAFE_IN_A_CAPTURE();
    return has_come(event->moment) ? CUDA_SUCCESS : CUDA_ERROR_NOT_READY;
}

CUresult cuEventSynchronize(CUevent event) {
    WORK();
    UNSAFE_IN_A_CAPTURE();
    if (!has_come(event->moment)) event->moment.stream->ended = event->moment.queued;
    return mock_waits++, CUDA_SUCCESS;
}

CUresult cuEventElapsedTime(float *milliseconds, CUevent start, CUevent end) {
    WORK();
    REQUIRE(!((start->flags | end->flags) & CU_EVENT_DISABLE_TIMING));
    REQUIRE(has_come(start->moment) && has_come(end->moment));
    return *milliseconds = end->milliseconds - start->milliseconds, CUDA_SUCCESS;
}

/* ---- Code ---- */

static long number_after(const char *text, const char *word) {
    return strtol(strstr(text, word) + strlen(word), NULL, 10);
}

CUresult cuModuleLoadDataEx(CUmodule *module, const void *code, unsigned count,
                            CUjit_option *options, void **values) {
    IN_CONTEXT();
    char *log = NULL;
    size_t capacity = 0;
    for (unsigned i = 0; i < count; i++) {
        if (options[i] == CU_JIT_ERROR_LOG_BUFFER) log = values[i];
        if (options[i] == CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES) capacity = (size_t)values[i];
    }
    snprintf(log, capacity, "the mock's log");
    MAY_FAIL();
    if (!strstr(code, ".target sm_")) return CUDA_ERROR_INVALID_IMAGE; /* a real cubin too */
    REQUIRE(number_after(code, ".target sm_") <= mock_capability);
    const char *version = strstr(code, ".version "); /* PTX 7.8 came with CUDA 11.8, and so on */
    REQUIRE(1000 * (number_after(version, " ") + 4) + 10 * number_after(version + 1, ".") <=
            mock_version);
    *module = make(sizeof **module);
    (*module)->entry = (struct CUfunc_st){strdup(code), 48 * 1024, card(), {0}};
    return CUDA_SUCCESS;
}

CUresult cuModuleUnload(CUmodule module) {
    IN_CONTEXT();
    REQUIRE(has_come(module->entry.use));
    free(module->entry.code);
    return module->entry.code = NULL, mock_objects--, CUDA_SUCCESS; /* so that a late use shows */
}

CUresult cuModuleGetFunction(CUfunction *function, CUmodule module, const char *name) {
    WORK();
    const char *entry = strstr(module->entry.code, ".entry ") + strlen(".entry ");
    REQUIRE(strlen(name) == strcspn(entry, "(") && strncmp(entry, name, strlen(name)) == 0);
    return *function = &module->entry, CUDA_SUCCESS;
}

CUresult cuFuncSetAttribute(CUfunction function, CUfunction_attribute attribute, int value) {
    WORK();
    REQUIRE(attribute == CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES);
    REQUIRE(value >= 0 && value <= mock_shared_bytes);
    return function->shared_limit = value, CUDA_SUCCESS;
}

CUresult cuTensorMapEncodeTiled(CUtensorMap *map, CUtensorMapDataType type, cuuint32_t rank,
                                void *address, const cuuint64_t *extents, const cuuint64_t *strides,
                                const cuuint32_t *box, const cuuint32_t *steps,
                                CUtensorMapInterleave interleave, CUtensorMapSwizzle swizzle,
                                CUtensorMapL2promotion promotion, CUtensorMapFloatOOBfill fill) {
    static const unsigned sizes[] = {1, 2, 4, 4, 8, 8, 2, 4, 8, 2};
    WORK();
    REQUIRE(mock_version >= 12000);
    REQUIRE((uintptr_t)map % 64 == 0 && (uintptr_t)address % 16 == 0 && rank >= 1 && rank <= 5);
    REQUIRE(interleave == CU_TENSOR_MAP_INTERLEAVE_NONE &&
            fill == CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
    REQUIRE(promotion <= CU_TENSOR_MAP_L2_PROMOTION_L2_256B && box[0] * sizes[type] % 16 == 0);
    REQUIRE(swizzle == CU_TENSOR_MAP_SWIZZLE_NONE || box[0] * sizes[type] == 16u << swizzle);

    struct tensor_map own = {(uintptr_t)address, .rank = rank,
                             .swizzle = swizzle ? box[0] * sizes[type] : 0};
    for (unsigned i = 0; i < rank; i++) {
        uint64_t stride = i ? strides[i - 1] : sizes[type];
        REQUIRE(extents[i] >= 1 && extents[i] <= UINT64_C(1) << 32 && steps[i] == 1);
        REQUIRE(box[i] >= 1 && box[i] <= 256 &&
                (i == 0 || (stride % 16 == 0 && stride >> 40 == 0)));
        own.extents[i] = (uint32_t)extents[i], own.strides[i] = stride, own.box[i] = box[i];
    }
    return memcpy(map, &own, sizeof own), CUDA_SUCCESS;
}

/* ---- Launches ---- */

/* Reads each parameter in the size that the entry declares. */
static void describe_parameters(FILE *out, const char *code, void **parameters) {
    const char *end = strstr(code, ".maxntid"), *at = code;
    for (int i = 0; (at = strstr(at + 1, ".param .")) && at < end; i++) {
        const char *kind = at + strlen(".param .");
        const struct tensor_map *map = parameters[i];
        uint64_t value = 0;
        fputs(i ? ", " : "", out);
        if (*kind == 'u') {
            memcpy(&value, parameters[i], (size_t)number_after(kind, "u") / 8);
            fprintf(out, "%" PRIu64, value);
        } else {
            fprintf(out, "{\"address\": %" PRIu64 ", \"axes\": [", map->address);
            for (unsigned j = 0; j < map->rank; j++)
                fprintf(out, "%s[%u, %" PRIu64 "]", j ? ", " : "", map->extents[j],
                        map->strides[j]);
            fputs("]}", out);
        }
    }
}

static CUresult fill_node(CUgraphNode node, const CUDA_KERNEL_NODE_PARAMS *launch) {
    CUfunction function = launch->func;
    REQUIRE(function->card == card() && !launch->extra && !launch->kern && !launch->ctx);
    REQUIRE(launch->gridDimX >= 1 && launch->gridDimX <= INT32_MAX);
    REQUIRE(launch->gridDimY == 1 && launch->gridDimZ == 1);
    REQUIRE(launch->blockDimX == number_after(function->code, ".maxntid"));
    REQUIRE(launch->blockDimY == 1 && launch->blockDimZ == 1);
    REQUIRE((int)launch->sharedMemBytes <= function->shared_limit);
    REQUIRE(launch->sharedMemBytes > 0 || !strstr(function->code, ".extern .shared"));

    size_t length;
    free(node->parameters);
    *node = (struct CUgraphNode_st){function, NULL, launch->gridDimX, launch->sharedMemBytes};
    FILE *out = open_memstream(&node->parameters, &length);
    describe_parameters(out, function->code, launch->kernelParams);
    fclose(out);
    return CUDA_SUCCESS;
}

static void run(const struct CUgraphNode_st *node, CUstream stream) {
    struct moment now = node->function->use = (struct moment){real(stream), ++real(stream)->queued};
    for (const char *at = node->parameters; at; at = strchr(at + 1, ' ')) {
        struct allocation *allocation = allocation_at(strtoull(at, NULL, 10), 1);
        if (allocation) allocation->use = now;
    }
    snprintf(mock_launch, sizeof mock_launch,
             "{\"groups\": %u, \"shared_bytes\": %u, \"stream\": %" PRIuPTR
             ", \"non_blocking\": %d, \"parameters\": [%s]}",
             node->groups, node->shared_bytes, (uintptr_t)stream,
             real(stream)->flags == CU_STREAM_NON_BLOCKING, node->parameters);
}

#ifdef MOCK_RUNS
static bool is_allocated(uint64_t address, size_t bytes) { return allocation_at(address, bytes); }

static CUresult execute(const CUDA_KERNEL_NODE_PARAMS *node) {
    struct launch launch = {node->gridDimX, node->blockDimX, node->sharedMemBytes,
                            node->kernelParams, is_allocated};
    return ptx_run(node->func->code, &launch) ? CUDA_SUCCESS : CUDA_ERROR_LAUNCH_FAILED;
}
#else
#define execute(node) CUDA_SUCCESS
#endif

CUresult cuLaunchKernel(CUfunction function, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                        unsigned group_x, unsigned group_y, unsigned group_z, unsigned shared_bytes,
                        CUstream stream, void **parameters, void **extra) {
    WORK();
    CUgraph capture = real(stream)->capture;
    REQUIRE(real(stream)->card == card() && (!capture || capture->count < MAX_NODES));
    CUDA_KERNEL_NODE_PARAMS launch = {function, grid_x,       grid_y,     grid_z, group_x, group_y,
                                      group_z,  shared_bytes, parameters, extra,  NULL,    NULL};
    if (capture) capture->edges = capture->count;
    if (capture) return fill_node(&capture->nodes[capture->count++], &launch);
    struct CUgraphNode_st node = {0};
    CUresult result = fill_node(&node, &launch);
    if (result == CUDA_SUCCESS) run(&node, stream), result = execute(&launch);
    return free(node.parameters), mock_launches++, result;
}

/* ---- Graphs, which must be chains ---- */

CUresult cuGraphCreate(CUgraph *graph, unsigned flags) {
    WORK();
    REQUIRE(!flags);
    return *graph = make(sizeof **graph), CUDA_SUCCESS;
}

/* A kernel that starts early must wait for the one before it. */
static bool can_start_early(CUfunction function) {
    return mock_version >= 12030 && strstr(function->code, "griddepcontrol.wait");
}

CUresult cuLaunchKernelEx(const CUlaunchConfig *c, CUfunction function, void **parameters,
                          void **extra) {
    REQUIRE(c->numAttrs == 1 &&
            c->attrs->id == CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION &&
            can_start_early(function));
    return cuLaunchKernel(function, c->gridDimX, c->gridDimY, c->gridDimZ, c->blockDimX,
                          c->blockDimY, c->blockDimZ, c->sharedMemBytes, c->hStream, parameters,
                          extra);
}

CUresult cuGraphAddDependencies(CUgraph graph, const CUgraphNode *from, const CUgraphNode *to,
                                const CUgraphEdgeData *edges, size_t count) {
    WORK();
    REQUIRE(count == 1 && *to == *from + 1 && can_start_early((*to)->function));
    REQUIRE(edges->from_port == CU_GRAPH_KERNEL_NODE_PORT_PROGRAMMATIC && !edges->to_port &&
            edges->type == CU_GRAPH_DEPENDENCY_TYPE_PROGRAMMATIC);
    graph->edges++;
    return CUDA_SUCCESS;
}

CUresult cuGraphAddKernelNode(CUgraphNode *node, CUgraph graph, const CUgraphNode *after,
                              size_t count, const CUDA_KERNEL_NODE_PARAMS *launch) {
    WORK();
    REQUIRE(mock_version >= 12000 && graph->count < MAX_NODES && count <= (graph->count > 0));
    graph->edges += (int)count;
    *node = &graph->nodes[graph->count++];
    REQUIRE(!count || *after == *node - 1);
    return fill_node(*node, launch);
}

static void clear(CUgraph graph) {
    for (int i = 0; i < graph->count; i++) free(graph->nodes[i].parameters);
    for (CUuserObject object = graph->objects, next; object; object = next) {
        next = object->next;
        object->destroy(object->data);
        destroy(object);
    }
}

CUresult cuGraphDestroy(CUgraph graph) {
    LOCK();
    return clear(graph), destroy(graph);
}

/* The executable takes over the user's objects, so it must be the last to go. */
CUresult cuGraphInstantiateWithFlags(CUgraphExec *made, CUgraph graph, unsigned long long flags) {
    WORK();
    REQUIRE(!flags && graph->edges >= graph->count - 1); /* one chain */
    *made = make(sizeof **made);
    **made = (struct CUgraphExec_st){graph, *graph};
    for (int i = 0; i < graph->count; i++)
        (*made)->copy.nodes[i].parameters = strdup(graph->nodes[i].parameters);
    return graph->objects = NULL, mock_instantiations++, CUDA_SUCCESS;
}

CUresult cuGraphExecKernelNodeSetParams(CUgraphExec executable, CUgraphNode node,
                                        const CUDA_KERNEL_NODE_PARAMS *launch) {
    WORK();
    ptrdiff_t index = node - executable->source->nodes;
    REQUIRE(index >= 0 && index < executable->copy.count);
    REQUIRE(executable->copy.nodes[index].function->code); /* still loaded */
    if (mock_refuses_changes) return CUDA_ERROR_INVALID_VALUE;
    return mock_node_changes++, fill_node(&executable->copy.nodes[index], launch);
}

CUresult cuGraphLaunch(CUgraphExec executable, CUstream stream) {
    WORK();
    REQUIRE(real(stream)->card == card() && !real(stream)->capture);
    for (int i = 0; i < executable->copy.count; i++) run(&executable->copy.nodes[i], stream);
    return mock_graph_launches++, CUDA_SUCCESS;
}

CUresult cuGraphExecDestroy(CUgraphExec executable) {
    LOCK();
    return clear(&executable->copy), destroy(executable);
}

/* ---- Captures, in the strictest mode ---- */

static uint64_t capture_id;

CUresult cuStreamBeginCapture(CUstream stream, CUstreamCaptureMode mode) {
    WORK();
    REQUIRE(stream && !captures && mode == CU_STREAM_CAPTURE_MODE_GLOBAL);
    return stream->capture = make(sizeof *stream->capture), captures++, CUDA_SUCCESS;
}

CUresult cuStreamEndCapture(CUstream stream, CUgraph *graph) {
    WORK();
    *graph = stream->capture;
    return stream->capture = NULL, captures--, capture_id++, CUDA_SUCCESS;
}

CUresult cuStreamGetCaptureInfo_v2(CUstream stream, CUstreamCaptureStatus *status, cuuint64_t *id,
                                   CUgraph *graph, const CUgraphNode **last, size_t *count) {
    IN_CONTEXT();
    REQUIRE(!last && !count);
    CUgraph capture = real(stream)->capture;
    *status = capture ? CU_STREAM_CAPTURE_STATUS_ACTIVE : CU_STREAM_CAPTURE_STATUS_NONE;
    if (capture && id) *id = capture_id;
    if (capture && graph) *graph = capture;
    return CUDA_SUCCESS;
}

CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode *mode) {
    CUstreamCaptureMode old = capture_mode;
    return capture_mode = *mode, *mode = old, CUDA_SUCCESS;
}

CUresult cuUserObjectCreate(CUuserObject *object, void *data, CUhostFn function,
                            unsigned references, unsigned flags) {
    WORK();
    REQUIRE(references == 1 && flags == CU_USER_OBJECT_NO_DESTRUCTOR_SYNC);
    *object = make(sizeof **object);
    return **object = (struct CUuserObject_st){function, data, NULL}, CUDA_SUCCESS;
}

CUresult cuUserObjectRelease(CUuserObject object, unsigned references) {
    LOCK();
    REQUIRE(references == 1);
    return object->destroy(object->data), destroy(object);
}

CUresult cuGraphRetainUserObject(CUgraph graph, CUuserObject object, unsigned references,
                                 unsigned flags) {
    WORK();
    REQUIRE(graph && references == 1 && flags == CU_GRAPH_USER_OBJECT_MOVE);
    return object->next = graph->objects, graph->objects = object, CUDA_SUCCESS;
}
