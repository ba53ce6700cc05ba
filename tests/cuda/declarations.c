/* Compiles only if tilec's declarations of CUDA's driver interface agree with NVIDIA's. */
#include "driver/cuda_api.h"
#include "emit/ptx.h"

#include <cuda.h>

#define CONSTANT(name, value) _Static_assert((name) == (value), #name);
CUDA_CONSTANTS(CONSTANT)

#define FUNCTION(name, always, ...)                                                                \
    _Static_assert(_Generic(&(name), unsigned (*)(__VA_ARGS__) : 1, default : 0), #name);
CUDA_FUNCTIONS(FUNCTION)

_Static_assert(sizeof(CUtensorMap) == CUDA_TENSOR_MAP_BYTES, "a tensor map's size on the host");
_Static_assert(sizeof(CUtensorMap) == PTX_TENSOR_MAP_BYTES, "a tensor map's size in a kernel");
_Static_assert(CUDA_TENSOR_MAP_ALIGNMENT % _Alignof(CUtensorMap) == 0, "a tensor map's alignment");
