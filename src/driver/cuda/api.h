/* The part of CUDA's driver interface that tilec uses, as lists, so that a test can set each entry
 * against the official header. Enumerations are `unsigned`, a device is an `int`, an address is an
 * `unsigned long long`, and every function returns a result code. */
#pragma once

#include <stddef.h>
#include <stdint.h>

struct CUctx_st;
struct CUevent_st;
struct CUfunc_st;
struct CUgraph_st;
struct CUgraphExec_st;
struct CUgraphNode_st;
struct CUkern_st;
struct CUmod_st;
struct CUstream_st;
struct CUtensorMap_st;
struct CUuserObject_st;

/* clang-format off */
#define CUDA_KERNEL_NODE_MEMBERS(X)                                                                \
    X(struct CUfunc_st *, func)                                                                    \
    X(unsigned, gridDimX) X(unsigned, gridDimY) X(unsigned, gridDimZ)                              \
    X(unsigned, blockDimX) X(unsigned, blockDimY) X(unsigned, blockDimZ)                           \
    X(unsigned, sharedMemBytes)                                                                    \
    X(void **, kernelParams) X(void **, extra) X(struct CUkern_st *, kern) X(struct CUctx_st *, ctx)

#define CUDA_LAUNCH_MEMBERS(X)                                                                     \
    X(unsigned, gridDimX) X(unsigned, gridDimY) X(unsigned, gridDimZ)                              \
    X(unsigned, blockDimX) X(unsigned, blockDimY) X(unsigned, blockDimZ)                           \
    X(unsigned, sharedMemBytes) X(struct CUstream_st *, hStream)                                   \
    X(struct CUlaunchAttribute_st *, attrs) X(unsigned, numAttrs)

#define CUDA_EDGE_MEMBERS(X) X(unsigned char, from_port) X(unsigned char, to_port) X(unsigned char, type)
/* clang-format on */
struct CUDA_KERNEL_NODE_PARAMS_v2_st;
struct CUlaunchConfig_st;
struct CUlaunchAttribute_st;
struct CUgraphEdgeData_st;

enum { CUDA_ATTRIBUTE_VALUE_OFFSET = 8, CUDA_ATTRIBUTE_BYTES = 72, CUDA_EDGE_BYTES = 8 };

enum { CUDA_TENSOR_MAP_BYTES = 128, CUDA_TENSOR_MAP_ALIGNMENT = 128 };

enum { CUDA_PROGRAMMATIC_PORT = 1 }; /* of a kernel node */

enum { CUDA_STREAM_PER_THREAD = 2 }; /* a stream's handle */

/* clang-format off */
#define CUDA_CONSTANTS(X)                                                                          \
    X(CUDA_SUCCESS, 0)                                                                             \
    X(CUDA_ERROR_OUT_OF_MEMORY, 2)                                                                 \
    X(CUDA_ERROR_NOT_READY, 600)                                                                   \
    X(CUDA_ERROR_STREAM_CAPTURE_IMPLICIT, 906)                                                     \
    X(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, 16)                                                \
    X(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, 75)                                            \
    X(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, 76)                                            \
    X(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN, 97)                                   \
    X(CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, 9)                                                      \
    X(CU_POINTER_ATTRIBUTE_RANGE_START_ADDR, 11)                                                   \
    X(CU_POINTER_ATTRIBUTE_RANGE_SIZE, 12)                                                         \
    X(CU_MEMHOSTALLOC_PORTABLE, 1)                                                                 \
    X(CU_STREAM_NON_BLOCKING, 1)                                                                   \
    X(CU_EVENT_DEFAULT, 0)                                                                         \
    X(CU_EVENT_DISABLE_TIMING, 2)                                                                  \
    X(CU_STREAM_CAPTURE_STATUS_NONE, 0)                                                            \
    X(CU_STREAM_CAPTURE_MODE_RELAXED, 2)                                                           \
    X(CU_USER_OBJECT_NO_DESTRUCTOR_SYNC, 1)                                                        \
    X(CU_GRAPH_USER_OBJECT_MOVE, 1)                                                                \
    X(CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION, 6)                                    \
    X(CU_GRAPH_DEPENDENCY_TYPE_PROGRAMMATIC, 1)                                                    \
    X(CU_JIT_ERROR_LOG_BUFFER, 5)                                                                  \
    X(CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES, 6)                                                       \
    X(CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, 8)                                          \
    X(CU_TENSOR_MAP_DATA_TYPE_UINT8, 0)                                                            \
    X(CU_TENSOR_MAP_DATA_TYPE_UINT16, 1)                                                           \
    X(CU_TENSOR_MAP_DATA_TYPE_UINT32, 2)                                                           \
    X(CU_TENSOR_MAP_DATA_TYPE_FLOAT32, 7) \
    X(CU_TENSOR_MAP_DATA_TYPE_UINT64, 4)                                                           \
    X(CU_TENSOR_MAP_INTERLEAVE_NONE, 0)                                                            \
    X(CU_TENSOR_MAP_SWIZZLE_NONE, 0)                                                               \
    X(CU_TENSOR_MAP_SWIZZLE_32B, 1)                                                                \
    X(CU_TENSOR_MAP_SWIZZLE_64B, 2)                                                                \
    X(CU_TENSOR_MAP_SWIZZLE_128B, 3)                                                               \
    X(CU_TENSOR_MAP_L2_PROMOTION_L2_128B, 2)                                                       \
    X(CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE, 0)

/* X(symbol, whether CUDA 11.4 has it or only CUDA 12 and later, parameters...) */
#define CUDA_FUNCTIONS(X)                                                                          \
    X(cuInit, true, unsigned flags)                                                                \
    X(cuDriverGetVersion, true, int *version)                                                      \
    X(cuGetErrorName, true, unsigned result, const char **name)                                    \
    X(cuGetErrorString, true, unsigned result, const char **text)                                  \
    X(cuDeviceGetCount, true, int *count)                                                          \
    X(cuDeviceGet, true, int *device, int index)                                                   \
    X(cuDeviceGetName, true, char *name, int capacity, int device)                                 \
    X(cuDeviceGetAttribute, true, int *value, unsigned attribute, int device)                      \
    X(cuDeviceTotalMem_v2, true, size_t *bytes, int device)                                        \
    X(cuDevicePrimaryCtxRetain, true, struct CUctx_st **context, int device)                       \
    X(cuDevicePrimaryCtxRelease_v2, true, int device)                                              \
    X(cuCtxGetCurrent, true, struct CUctx_st **context)                                            \
    X(cuCtxPushCurrent_v2, true, struct CUctx_st *context)                                         \
    X(cuCtxPopCurrent_v2, true, struct CUctx_st **context)                                         \
    X(cuMemAlloc_v2, true, unsigned long long *address, size_t bytes)                              \
    X(cuMemFree_v2, true, unsigned long long address)                                              \
    X(cuMemGetInfo_v2, true, size_t *left, size_t *total)                                          \
    X(cuMemHostAlloc, true, void **memory, size_t bytes, unsigned flags)                           \
    X(cuMemFreeHost, true, void *memory)                                                           \
    X(cuPointerGetAttribute, true, void *value, unsigned attribute, unsigned long long address)    \
    X(cuMemcpyHtoDAsync_v2, true, unsigned long long to, const void *from, size_t bytes,           \
      struct CUstream_st *stream)                                                                  \
    X(cuMemcpyDtoHAsync_v2, true, void *to, unsigned long long from, size_t bytes,                 \
      struct CUstream_st *stream)                                                                  \
    X(cuStreamCreate, true, struct CUstream_st **stream, unsigned flags)                           \
    X(cuStreamDestroy_v2, true, struct CUstream_st *stream)                                        \
    X(cuStreamSynchronize, true, struct CUstream_st *stream)                                       \
    X(cuStreamWaitEvent, true, struct CUstream_st *stream, struct CUevent_st *event,               \
      unsigned flags)                                                                              \
    X(cuStreamGetCaptureInfo_v2, true, struct CUstream_st *stream, unsigned *status, uint64_t *id, \
      struct CUgraph_st **graph, struct CUgraphNode_st *const **last, size_t *count)               \
    X(cuThreadExchangeStreamCaptureMode, true, unsigned *mode)                                     \
    X(cuEventCreate, true, struct CUevent_st **event, unsigned flags)                              \
    X(cuEventDestroy_v2, true, struct CUevent_st *event)                                           \
    X(cuEventRecord, true, struct CUevent_st *event, struct CUstream_st *stream)                   \
    X(cuEventQuery, true, struct CUevent_st *event)                                                \
    X(cuEventSynchronize, true, struct CUevent_st *event)                                          \
    X(cuEventElapsedTime, true, float *milliseconds, struct CUevent_st *start,                     \
      struct CUevent_st *end)                                                                      \
    X(cuModuleLoadDataEx, true, struct CUmod_st **module, const void *code, unsigned count,        \
      unsigned *options, void **values)                                                            \
    X(cuModuleUnload, true, struct CUmod_st *module)                                               \
    X(cuModuleGetFunction, true, struct CUfunc_st **function, struct CUmod_st *module,             \
      const char *name)                                                                            \
    X(cuFuncSetAttribute, true, struct CUfunc_st *function, unsigned attribute, int value)         \
    X(cuLaunchKernel, true, struct CUfunc_st *function, unsigned grid_x, unsigned grid_y,          \
      unsigned grid_z, unsigned group_x, unsigned group_y, unsigned group_z,                       \
      unsigned shared_bytes, struct CUstream_st *stream, void **parameters, void **extra)          \
    X(cuUserObjectCreate, true, struct CUuserObject_st **object, void *data,                       \
      void (*destroy)(void *), unsigned references, unsigned flags)                                \
    X(cuUserObjectRelease, true, struct CUuserObject_st *object, unsigned references)              \
    X(cuGraphRetainUserObject, true, struct CUgraph_st *graph, struct CUuserObject_st *object,     \
      unsigned references, unsigned flags)                                                         \
    X(cuGraphCreate, true, struct CUgraph_st **graph, unsigned flags)                              \
    X(cuGraphDestroy, true, struct CUgraph_st *graph)                                              \
    X(cuGraphInstantiateWithFlags, true, struct CUgraphExec_st **executable,                       \
      struct CUgraph_st *graph, unsigned long long flags)                                          \
    X(cuGraphExecDestroy, true, struct CUgraphExec_st *executable)                                 \
    X(cuGraphLaunch, true, struct CUgraphExec_st *executable, struct CUstream_st *stream)          \
    X(cuGraphAddKernelNode_v2, false, struct CUgraphNode_st **node, struct CUgraph_st *graph,      \
      struct CUgraphNode_st *const *after, size_t count,                                           \
      const struct CUDA_KERNEL_NODE_PARAMS_v2_st *launch)                                          \
    X(cuGraphAddDependencies_v2, false, struct CUgraph_st *graph,                                  \
      struct CUgraphNode_st *const *from, struct CUgraphNode_st *const *to,                        \
      const struct CUgraphEdgeData_st *edges, size_t count)                                        \
    X(cuLaunchKernelEx, false, const struct CUlaunchConfig_st *launch,                             \
      struct CUfunc_st *function, void **parameters, void **extra)                                 \
    X(cuGraphExecKernelNodeSetParams_v2, false, struct CUgraphExec_st *executable,                 \
      struct CUgraphNode_st *node, const struct CUDA_KERNEL_NODE_PARAMS_v2_st *launch)             \
    X(cuTensorMapEncodeTiled, false, struct CUtensorMap_st *map, unsigned type, uint32_t rank,     \
      void *address, const uint64_t *extents, const uint64_t *stride_bytes, const uint32_t *box,   \
      const uint32_t *steps, unsigned interleave, unsigned swizzle, unsigned promotion,            \
      unsigned fill)
/* clang-format on */
