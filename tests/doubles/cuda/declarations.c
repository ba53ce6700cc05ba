/* Compiles only if tilec's declarations of CUDA's driver interface agree with NVIDIA's. */
#include "driver/cuda/api.h"
#include "emit/ptx/ptx.h"

/* This has the header declare each version of a function under its own name. */
#define __CUDA_API_VERSION_INTERNAL /* NOLINT(bugprone-reserved-identifier) */
#include <cuda.h>

#define CONSTANT(name, value) _Static_assert((name) == (value), #name);
CUDA_CONSTANTS(CONSTANT)

#define FUNCTION(name, always, ...)                                                                \
    _Static_assert(_Generic(&(name), unsigned (*)(__VA_ARGS__) : 1, default : 0), #name);
CUDA_FUNCTIONS(FUNCTION)

/* C cannot compare pointers at compile time, but can without their cast. */
#define CUstream int
_Static_assert(CU_STREAM_PER_THREAD == CUDA_STREAM_PER_THREAD, "the per-thread stream");
#undef CUstream

#define DECLARE(type, name) type name;
struct ours {
    CUDA_KERNEL_NODE_MEMBERS(DECLARE)
};
#define MEMBER(type, name)                                                                         \
    _Static_assert(_Generic((CUDA_KERNEL_NODE_PARAMS_v2){0}.name, type : 1, default : 0) &&        \
                       offsetof(CUDA_KERNEL_NODE_PARAMS_v2, name) == offsetof(struct ours, name),  \
                   #name);
CUDA_KERNEL_NODE_MEMBERS(MEMBER)
_Static_assert(sizeof(CUDA_KERNEL_NODE_PARAMS_v2) == sizeof(struct ours), "a kernel node's size");

_Static_assert(sizeof(CUtensorMap) == CUDA_TENSOR_MAP_BYTES, "a tensor map's size on the host");
_Static_assert(sizeof(CUtensorMap) == PTX_TENSOR_MAP_BYTES, "a tensor map's size in a kernel");
_Static_assert(CUDA_TENSOR_MAP_ALIGNMENT % _Alignof(CUtensorMap) == 0, "a tensor map's alignment");

#define SAME_PLACE(theirs, mine, name)                                                             \
    _Static_assert(offsetof(theirs, name) == offsetof(struct mine, name), #name);
struct launch {
    CUDA_LAUNCH_MEMBERS(DECLARE)
};
#define IN_A_LAUNCH(type, name) SAME_PLACE(CUlaunchConfig, launch, name)
CUDA_LAUNCH_MEMBERS(IN_A_LAUNCH)
struct edge {
    CUDA_EDGE_MEMBERS(DECLARE)
};
#define IN_AN_EDGE(type, name) SAME_PLACE(CUgraphEdgeData, edge, name)
CUDA_EDGE_MEMBERS(IN_AN_EDGE)
_Static_assert(sizeof(CUlaunchConfig) == sizeof(struct launch) &&
                   sizeof(CUgraphEdgeData) == CUDA_EDGE_BYTES,
               "sizes");
_Static_assert(sizeof(CUlaunchAttribute) == CUDA_ATTRIBUTE_BYTES &&
                   offsetof(CUlaunchAttribute, value) == CUDA_ATTRIBUTE_VALUE_OFFSET,
               "an attribute");
_Static_assert(CU_GRAPH_KERNEL_NODE_PORT_PROGRAMMATIC == CUDA_PROGRAMMATIC_PORT, "the port");
