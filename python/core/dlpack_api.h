/* The part of DLPack 1.3 that tilec uses. tests/python/dlpack_declarations.c checks it against the
 * official header. */
#pragma once

#include <stdint.h>

enum {
    DL_MAJOR_VERSION = 1,
    DL_MINOR_VERSION = 3,
};

enum { DL_READ_ONLY = 1, DL_IS_COPIED = 2 }; /* flags */

enum { DL_CPU = 1, DL_CUDA = 2, DL_CUDA_HOST = 3, DL_CUDA_MANAGED = 13 };

enum {
    DL_INT = 0,
    DL_UINT = 1,
    DL_FLOAT = 2,
    DL_BFLOAT = 4,
    DL_BOOL = 6,
    DL_FLOAT8_E4M3FN = 10,
    DL_FLOAT8_E5M2 = 12,
};

struct dl_version {
    uint32_t major, minor;
};

struct dl_device {
    int32_t device_type, device_id;
};

struct dl_type {
    uint8_t code, bits;
    uint16_t lanes;
};

struct dl_tensor {
    void *data;
    struct dl_device device;
    int32_t ndim;
    struct dl_type dtype;
    int64_t *shape;
    int64_t *strides; /* in elements; NULL for row-major */
    uint64_t byte_offset;
};

/* In a capsule named "dltensor". */
struct dl_managed {
    struct dl_tensor dl_tensor;
    void *manager_ctx;
    void (*deleter)(struct dl_managed *self);
};

/* In a capsule named "dltensor_versioned". */
struct dl_versioned {
    struct dl_version version;
    void *manager_ctx;
    void (*deleter)(struct dl_versioned *self);
    uint64_t flags;
    struct dl_tensor dl_tensor;
};

struct dl_exchange_header {
    struct dl_version version;
    struct dl_exchange_header *prev_api;
};

/* In a capsule named "dlpack_exchange_api", which is a class's __dlpack_c_exchange_api__. */
struct dl_exchange {
    struct dl_exchange_header header;
    void (*allocator)(void);
    int (*managed_tensor_from_py_object_no_sync)(void *object, struct dl_versioned **managed);
    void (*unused)(void);
    int (*dltensor_from_py_object_no_sync)(void *object, struct dl_tensor *tensor); /* or NULL */
    int (*current_work_stream)(int32_t device_type, int32_t device_id, void **stream);
};
