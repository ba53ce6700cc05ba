/* Compiles only if tilec's declarations of DLPack agree with the official header. */
#include "../../python/core/dlpack_api.h"

#include <dlpack/dlpack.h>
#include <stddef.h>

#define SAME(ours, theirs) _Static_assert((long)(ours) == (long)(theirs), #ours)

SAME(DL_MAJOR_VERSION, DLPACK_MAJOR_VERSION);
SAME(DL_MINOR_VERSION <= DLPACK_MINOR_VERSION, 1);
SAME(DL_READ_ONLY, DLPACK_FLAG_BITMASK_READ_ONLY);
SAME(DL_IS_COPIED, DLPACK_FLAG_BITMASK_IS_COPIED);
SAME(DL_CPU, kDLCPU);
SAME(DL_CUDA, kDLCUDA);
SAME(DL_CUDA_HOST, kDLCUDAHost);
SAME(DL_CUDA_MANAGED, kDLCUDAManaged);
SAME(DL_INT, kDLInt);
SAME(DL_UINT, kDLUInt);
SAME(DL_FLOAT, kDLFloat);
SAME(DL_BFLOAT, kDLBfloat);
SAME(DL_BOOL, kDLBool);
SAME(DL_FLOAT8_E4M3FN, kDLFloat8_e4m3fn);
SAME(DL_FLOAT8_E5M2, kDLFloat8_e5m2);

#define MEMBER(ours, theirs, name)                                                                 \
    SAME(sizeof(struct ours), sizeof(theirs));                                                     \
    SAME(offsetof(struct ours, name), offsetof(theirs, name));                                     \
    SAME(sizeof((struct ours *)0)->name, sizeof((theirs *)0)->name)

MEMBER(dl_version, DLPackVersion, major);
MEMBER(dl_version, DLPackVersion, minor);
MEMBER(dl_device, DLDevice, device_type);
MEMBER(dl_device, DLDevice, device_id);
MEMBER(dl_type, DLDataType, code);
MEMBER(dl_type, DLDataType, bits);
MEMBER(dl_type, DLDataType, lanes);
MEMBER(dl_tensor, DLTensor, data);
MEMBER(dl_tensor, DLTensor, device);
MEMBER(dl_tensor, DLTensor, ndim);
MEMBER(dl_tensor, DLTensor, dtype);
MEMBER(dl_tensor, DLTensor, shape);
MEMBER(dl_tensor, DLTensor, strides);
MEMBER(dl_tensor, DLTensor, byte_offset);
MEMBER(dl_managed, DLManagedTensor, dl_tensor);
MEMBER(dl_managed, DLManagedTensor, manager_ctx);
MEMBER(dl_managed, DLManagedTensor, deleter);
MEMBER(dl_versioned, DLManagedTensorVersioned, version);
MEMBER(dl_versioned, DLManagedTensorVersioned, manager_ctx);
MEMBER(dl_versioned, DLManagedTensorVersioned, deleter);
MEMBER(dl_versioned, DLManagedTensorVersioned, flags);
MEMBER(dl_versioned, DLManagedTensorVersioned, dl_tensor);
MEMBER(dl_exchange_header, DLPackExchangeAPIHeader, version);
MEMBER(dl_exchange_header, DLPackExchangeAPIHeader, prev_api);
MEMBER(dl_exchange, DLPackExchangeAPI, header);
MEMBER(dl_exchange, DLPackExchangeAPI, managed_tensor_from_py_object_no_sync);
MEMBER(dl_exchange, DLPackExchangeAPI, dltensor_from_py_object_no_sync);
MEMBER(dl_exchange, DLPackExchangeAPI, current_work_stream);

#define HAS_TYPE(theirs, type) _Static_assert(_Generic((theirs)0, type : 1, default : 0), #theirs)

HAS_TYPE(DLPackManagedTensorFromPyObjectNoSync, int (*)(void *, DLManagedTensorVersioned **));
HAS_TYPE(DLPackDLTensorFromPyObjectNoSync, int (*)(void *, DLTensor *));
HAS_TYPE(DLPackCurrentWorkStream, int (*)(DLDeviceType, int32_t, void **));
