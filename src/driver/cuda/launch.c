/* Launches, alone and as the nodes of a graph. A graph is one chain, for which the driver has its
 * quickest launch, and a node that changes is set in place. */
#include "driver/cuda/device.h"
#include "emit/ptx/ptx.h"
#include "plan/formula.h"

#include <stdlib.h>

/* ---- A kernel's parameters ---- */

struct tensor_map {
    _Alignas(CUDA_TENSOR_MAP_ALIGNMENT) char bytes[CUDA_TENSOR_MAP_BYTES];
};

/* Only a scalar argument can take fewer than 4 bytes. */
enum { MAX_VALUES = PTX_PARAMETER_BYTES / 4 + MAX_ARGUMENTS };

struct packed {
    struct tensor_map maps[PTX_PARAMETER_BYTES / PTX_TENSOR_MAP_BYTES];
    uint64_t values[MAX_VALUES];
    void *parameters[MAX_VALUES];
    struct CUDA_KERNEL_NODE_PARAMS_v2_st launch;
    bool early; /* it may start before the previous kernel has ended */
};

/* Unless a copy adds, it only moves bits, so the size is all that matters of a type. */
static unsigned map_type(const struct box *box) {
    int bytes = box->element_bytes;
    if (box->adds) return CU_TENSOR_MAP_DATA_TYPE_FLOAT32;
    return bytes == 1   ? CU_TENSOR_MAP_DATA_TYPE_UINT8
           : bytes == 2 ? CU_TENSOR_MAP_DATA_TYPE_UINT16
           : bytes == 4 ? CU_TENSOR_MAP_DATA_TYPE_UINT32
                        : CU_TENSOR_MAP_DATA_TYPE_UINT64;
}

static unsigned map_swizzle(int bytes) {
    return bytes == 128  ? CU_TENSOR_MAP_SWIZZLE_128B
           : bytes == 64 ? CU_TENSOR_MAP_SWIZZLE_64B
           : bytes == 32 ? CU_TENSOR_MAP_SWIZZLE_32B
                         : CU_TENSOR_MAP_SWIZZLE_NONE;
}

/* The unit axis has no stride here. That of an axis of extent 1 may be anything in a view, but CUDA
 * checks it all the same. */
static tilec_status encode_map(struct device *device, const struct box *box,
                               const struct call *call, struct tensor_map *map) {
    const struct argument *argument = &call->arguments[box->argument];
    const tilec_tensor *view = &argument->view;
    int bytes = elem_bytes(view->type);
    uint64_t extents[COUNT_OF(box->axes)] = {0}, strides[COUNT_OF(box->axes)] = {0};
    uint32_t sizes[COUNT_OF(box->axes)] = {0}, steps[COUNT_OF(box->axes)] = {0};
    for (int i = 0; i < box->rank; i++) {
        extents[i] = (uint64_t)view->extents[box->axes[i]];
        strides[i] = extents[i] == 1 ? 0 : (uint64_t)(view->strides[box->axes[i]] * bytes);
        sizes[i] = (uint32_t)box->sizes[i];
        steps[i] = 1;
    }
    extents[0] /= (uint64_t)(box->element_bytes / bytes);
    return CUDA_INSIDE(device,
                       cuTensorMapEncodeTiled(
                           (struct CUtensorMap_st *)map, map_type(box), (uint32_t)box->rank,
                           (void *)(uintptr_t)argument->address, extents, strides + 1, sizes, steps,
                           CU_TENSOR_MAP_INTERLEAVE_NONE, map_swizzle(box->swizzle),
                           CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE));
}

/* Graphs, and the capture of a stream, know of programmatic dependent launch from CUDA 12.3 on. */
static bool can_launch_early(struct device *device) {
    return target_has(&device->target, HAS_EARLY_LAUNCH) && cuda_of(device)->version >= CUDA_12_3;
}

/* Groups that start early take any place that is free, so some multiprocessors get more than their
 * share. That matters where a few waves of long, small groups would otherwise be spread evenly. */
static bool launches_early(struct device *device, const struct plan *plan, int64_t groups) {
    enum { THREADS_IN_MANY_WAVES = 8192 }; /* for each multiprocessor */
    int64_t cores = device->target.cores;
    bool few_fit = plan->boxes.count || plan->shared_bytes > device->target.shared_bytes / 3;
    return can_launch_early(device) && (!plan->has_loops || few_fit || groups <= cores / 4 ||
                                        groups * plan->threads >= cores * THREADS_IN_MANY_WAVES);
}

/* Where each group can have a multiprocessor, a pipelined kernel leaves no room for a second. */
static int shared_bytes_for(struct device *device, const struct plan *plan, int64_t groups) {
    bool spreads = plan->boxes.count && groups <= device->target.cores && can_launch_early(device);
    return max_int(plan->shared_bytes, spreads ? cuda_lone_shared_bytes(device) : 0);
}

/* The driver copies as many bytes of each value as the entry declares, which are its low ones. */
static tilec_status pack(struct device *device, const struct plan *plan,
                         const struct cuda_code *code, const struct call *call,
                         struct packed *packed) {
    int count = 0;
    for (int i = 0; i < plan->tensors.count; i++)
        packed->values[count++] = call->arguments[plan->tensors.items[i]].address;
    for (int i = 0; i < plan->params.count; i++)
        packed->values[count++] = param_value(&plan->params.items[i], call);
    for (int i = 0; i < count; i++) packed->parameters[i] = &packed->values[i];
    for (int i = 0; i < plan->boxes.count; i++) {
        TRY(encode_map(device, &plan->boxes.items[i], call, &packed->maps[i]));
        packed->parameters[count++] = &packed->maps[i];
    }

    int64_t groups = plan_groups(plan, call, device->target.cores);
    packed->early = launches_early(device, plan, groups);
    packed->launch = (struct CUDA_KERNEL_NODE_PARAMS_v2_st){
        .func = code->function,
        .gridDimX = (unsigned)groups,
        .gridDimY = 1,
        .gridDimZ = 1,
        .blockDimX = (unsigned)plan->threads,
        .blockDimY = 1,
        .blockDimZ = 1,
        .sharedMemBytes = (unsigned)shared_bytes_for(device, plan, groups),
        .kernelParams = count ? packed->parameters : NULL,
    };
    return TILEC_OK;
}

/* ---- Launches, in the device's context ---- */

static tilec_status launch(struct device *device, void *stream, const struct plan *plan,
                           const struct cuda_code *code, const struct call *call) {
    struct packed packed;
    TRY(pack(device, plan, code, call, &packed));
    if (packed.early) {
        struct CUlaunchAttribute_st early = {CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION,
                                             {1}};
        struct CUlaunchConfig_st config = {packed.launch.gridDimX,
                                           1,
                                           1,
                                           packed.launch.blockDimX,
                                           1,
                                           1,
                                           packed.launch.sharedMemBytes,
                                           cuda_stream_of(stream),
                                           &early,
                                           1};
        return CUDA_INSIDE(
            device, cuLaunchKernelEx(&config, code->function, packed.launch.kernelParams, NULL));
    }
    return CUDA_INSIDE(device,
                       cuLaunchKernel(code->function, packed.launch.gridDimX, 1, 1,
                                      packed.launch.blockDimX, 1, 1, packed.launch.sharedMemBytes,
                                      cuda_stream_of(stream), packed.launch.kernelParams, NULL));
}

/* ---- Graphs, likewise ---- */

struct graph {
    struct CUgraph_st *source; /* whose nodes name those of the executable */
    struct CUgraphExec_st *executable;
    uint64_t stamp;
    size_t count;
    struct node_state {
        struct CUgraphNode_st *node;
        uint64_t stamp;
    } nodes[];
};

/* An executable that is still running is freed when it ends. */
void cuda_graph_destroy(struct device *device, void *opened) {
    struct graph *graph = opened;
    if (graph->executable) CUDA_QUIETLY(device, cuGraphExecDestroy(graph->executable));
    if (graph->source) CUDA_QUIETLY(device, cuGraphDestroy(graph->source));
    free(graph);
}

static tilec_status add_node(struct device *device, struct graph *graph, size_t index,
                             const struct packed *packed) {
    struct CUgraphNode_st **node = &graph->nodes[index].node,
                          **before = index ? &graph->nodes[index - 1].node : NULL;
    bool early = before && packed->early;
    TRY(CUDA_INSIDE(device, cuGraphAddKernelNode_v2(node, graph->source, early ? NULL : before,
                                                    before && !early, &packed->launch)));
    struct CUgraphEdgeData_st edge = {CUDA_PROGRAMMATIC_PORT,
                                      .type = CU_GRAPH_DEPENDENCY_TYPE_PROGRAMMATIC};
    return early ? CUDA_INSIDE(device,
                               cuGraphAddDependencies_v2(graph->source, before, node, &edge, 1))
                 : TILEC_OK;
}

static tilec_status set_node(struct device *device, struct graph *graph, size_t index,
                             const struct dispatch *dispatch) {
    struct node_state *state = &graph->nodes[index];
    struct packed packed;
    TRY(pack(device, dispatch->program->plan, dispatch->code, &dispatch->call, &packed));
    if (graph->executable)
        TRY(CUDA_INSIDE(device, cuGraphExecKernelNodeSetParams_v2(graph->executable, state->node,
                                                                  &packed.launch)));
    else
        TRY(add_node(device, graph, index, &packed));
    state->stamp = dispatch->stamp;
    return TILEC_OK;
}

static tilec_status set_nodes(struct device *device, struct graph *graph,
                              const struct replay *replay) {
    for (size_t i = 0; graph->stamp != replay->stamp && i < replay->count; i++)
        if (graph->nodes[i].stamp != replay->dispatches[i]->stamp)
            TRY(set_node(device, graph, i, replay->dispatches[i]));
    graph->stamp = replay->stamp;
    return TILEC_OK;
}

static tilec_status build(struct device *device, struct graph *graph, const struct replay *replay) {
    TRY(CUDA_INSIDE(device, cuGraphCreate(&graph->source, 0)));
    TRY(set_nodes(device, graph, replay));
    TRY(CUDA_CALL(device, cuGraphInstantiateWithFlags(&graph->executable, graph->source, 0)));
    graph->count = replay->count;
    return TILEC_OK;
}

/* The driver refuses some changes in place, and then the graph is made anew. */
static tilec_status replay_graph(struct device *device, void *stream, const struct replay *replay,
                                 void **opened) {
    struct graph *graph = *opened;
    if (!graph || graph->count != replay->count || set_nodes(device, graph, replay) != TILEC_OK) {
        if (graph) cuda_graph_destroy(device, graph);
        *opened = graph = calloc(1, sizeof *graph + replay->count * sizeof *graph->nodes);
        if (!graph) return error_set(TILEC_OUT_OF_MEMORY, "out of memory");
        TRY(build(device, graph, replay));
    }
    return CUDA_INSIDE(device, cuGraphLaunch(graph->executable, cuda_stream_of(stream)));
}

static tilec_status replay_list(struct device *device, void *stream, const struct replay *replay) {
    for (size_t i = 0; i < replay->count; i++) {
        const struct dispatch *dispatch = replay->dispatches[i];
        TRY(launch(device, stream, dispatch->program->plan, dispatch->code, &dispatch->call));
    }
    return TILEC_OK;
}

/* ---- The ways in ---- */

tilec_status cuda_launch(struct device *device, void *stream, const struct program *program,
                         void *code, const struct call *call) {
    bool pushed;
    TRY(cuda_enter(device, &pushed));
    return cuda_leave(device, pushed, launch(device, stream, program->plan, code, call));
}

tilec_status cuda_replay(struct device *device, void *stream, const struct replay *replay,
                         void **graph) {
    bool pushed;
    TRY(cuda_enter(device, &pushed));
    return cuda_leave(device, pushed,
                      cuda_of(device)->version >= CUDA_12
                          ? replay_graph(device, stream, replay, graph)
                          : replay_list(device, stream, replay));
}
