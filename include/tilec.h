/* tilec: write a compute kernel once, and run it on GPUs and CPUs.
 *
 * Errors     A call that can fail returns a status, and tilec_error() then has the message. The
 *            library never prints, exits or aborts. A handle that could not be made is NULL, and
 *            tensors that the call was to write are undefined. Every object can still be used,
 *            unless the driver has lost the device.
 * Ownership  What a call creates or opens, the caller releases; releasing NULL does nothing.
 *            Objects may be released in any order: each lives until nothing uses it, queued work
 *            included. Strings, arrays and options that are passed in are not kept after the call.
 * Threads    Any call may come from any thread, beside any other, also on the same objects. The one
 *            exception is a release, which must come after the caller's other calls on that object.
 *            Calls on one stream take turns, so one that waits holds up the others.
 *            These rules hold for each call below, unless it says more.
 * Growth     A struct with a `size` member may gain members. Set it to the struct's sizeof. Zero
 *            means the default in every other member, and NULL options mean all defaults. An enum
 *            may gain values, also one that the library returns. The other structs never change.
 */
#ifndef TILEC_H
#define TILEC_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#if defined(__GNUC__)
#define TILEC_API __attribute__((visibility("default")))
#else
#define TILEC_API
#endif

#define TILEC_VERSION "0.1.0"

/* The version of the library that is running, in the form of TILEC_VERSION. */
TILEC_API const char *tilec_version(void);

/* ---- Errors ---- */

typedef enum tilec_status {
    TILEC_OK = 0,
    TILEC_INVALID_ARGUMENT = 1, /* the call's arguments do not suit it, or a `require` is false */
    TILEC_COMPILE_ERROR = 2,    /* the source is wrong */
    TILEC_UNSUPPORTED = 3,      /* the device lacks a type or a feature */
    TILEC_TOO_LARGE = 4,        /* the kernel's tiles do not fit the device */
    TILEC_OUT_OF_MEMORY = 5,
    TILEC_NO_DEVICE = 6,
    TILEC_DEVICE_ERROR = 7, /* the driver failed, or the simulator found a fault */
    TILEC_FILE_ERROR = 8,
    TILEC_ASSERTION_FAILED = 9, /* a kernel's `assert` */
    TILEC_INTERNAL_ERROR = 10,  /* a fault in tilec; please report it */
    TILEC_CANCELLED = 11        /* by a callback of the caller's, or by Ctrl-C in a compiler */
} tilec_status;

/* The message of this thread's last failed call. It stays valid until the thread's next call. */
TILEC_API const char *tilec_error(void);

/* ---- Element types ---- */

typedef enum tilec_type {
    TILEC_NO_TYPE = 0,
    TILEC_BOOL = 1, /* one byte; anything but 0 is true */
    TILEC_I8 = 2,
    TILEC_U8 = 3,
    TILEC_I16 = 4,
    TILEC_U16 = 5,
    TILEC_I32 = 6,
    TILEC_U32 = 7,
    TILEC_I64 = 8,
    TILEC_U64 = 9,
    TILEC_F8E4M3 = 10,
    TILEC_F8E5M2 = 11,
    TILEC_F16 = 12,
    TILEC_BF16 = 13,
    TILEC_F32 = 14,
    TILEC_F64 = 15
} tilec_type;

/* The name in the kernel language, and the bytes of one element; NULL and 0 for no type. */
TILEC_API const char *tilec_type_name(tilec_type type);
TILEC_API size_t tilec_type_size(tilec_type type);

/* Converts `count` elements in host memory, as a kernel's cast does. */
TILEC_API tilec_status tilec_convert(tilec_type to_type, void *to, tilec_type from_type,
                                     const void *from, size_t count);

/* ---- Devices ---- */

typedef struct tilec_device tilec_device;

/* Opens "auto", "cpu[:ARCH]", "cuda[:N[:ARCH]]", "metal[:N[:ARCH]]", "vulkan[:N[:ARCH]]", "ref" or
 * "sim:ARCH". NULL means $TILEC_DEVICE, or else "auto". An ARCH after a real device runs the code
 * made for that older architecture. */
TILEC_API tilec_status tilec_device_open(const char *name, tilec_device **device);

/* The device closes when its last stream, event, buffer and graph have gone too. That waits for its
 * work, and may call the allocator's `release`. */
TILEC_API void tilec_device_release(tilec_device *device);

/* Memory as the device's own interface names it. */
typedef struct tilec_memory {
    void *object;     /* a VkBuffer or an id<MTLBuffer>; NULL on other devices */
    uint64_t address; /* the offset in that object; or else a host address or a CUdeviceptr */
} tilec_memory;

/* A Vulkan device of the caller's, which must outlive tilec's. tilec uses the queue only while it
 * opens the device and in calls that take a stream, and the caller must not use it then. */
typedef struct tilec_vulkan_device {
    size_t size;
    void *instance, *physical_device, *device;
    uint32_t api_version;    /* that the instance was created with */
    const void *create_info; /* the device's VkDeviceCreateInfo, which tells what is enabled */
    uint32_t queue_family, queue_index;
} tilec_vulkan_device;

typedef struct tilec_device_options {
    size_t size;
    /* The most bytes of released buffers that a GPU keeps for new ones. The default is an eighth of
     * its memory, or none if there is an allocator. */
    uint64_t pool_limit;
    /* The caller's allocator, for buffers and scratch. Its memory is aligned to 16 bytes, and comes
     * back only after the work on it has ended. Any thread may call these, also several at once,
     * until the device closes. They must not use this device. */
    tilec_status (*allocate)(void *user, uint64_t bytes, tilec_memory *memory);
    void (*release)(void *user, uint64_t bytes, tilec_memory memory);
    void *user;
    const tilec_vulkan_device *vulkan; /* the name is then NULL, "vulkan" or "vulkan:0:ARCH" */
    /* The rest is for "cpu", and other devices ignore it. How many threads run a launch, the
     * caller's included. The default is $TILEC_THREADS, or else the cores in the affinity mask, as
     * far as the process's cgroup quotas cover them. */
    int64_t threads;
    /* Is called on the launching thread, about every 50 ms while kernels run, and must not call
     * tilec. Anything but 0 ends the launch with TILEC_CANCELLED, and its outputs unfinished. */
    int (*interrupted)(void *user);
    /* Lends a launch the caller's own threads, such as OpenMP's, so that two pools do not compete.
     * It calls `work(task)` on the calling thread and on any others, of which `threads` in all are
     * of use, and returns 1 when all are done. Or it returns 0 at once, to leave the launch to
     * tilec's. */
    int (*parallel)(void *user, void (*work)(void *task), void *task, int64_t threads);
} tilec_device_options;

/* tilec_device_open with options. It keeps the callbacks and `user`, and the Vulkan handles. */
TILEC_API tilec_status tilec_device_create(const char *name, const tilec_device_options *options,
                                           tilec_device **device);

/* Waits for the work on released buffers, and gives all their memory back. */
TILEC_API void tilec_device_trim(tilec_device *device);

/* Writes the name of this machine's index-th device, best first; TILEC_NO_DEVICE past the last. */
TILEC_API tilec_status tilec_device_list(size_t index, char *name, size_t capacity);

typedef struct tilec_device_info {
    size_t size;
    const char *name;        /* "cuda:0"; the strings live as long as the device */
    const char *description; /* "NVIDIA H100 80GB HBM3" */
    const char *target;      /* "sm_90a" */
    uint64_t memory_bytes;
    uint32_t cores;
    /* It is a CPU, and there is no C compiler, or a launch has found that `cc` does not work. Only
     * the library's operations, as baseline builds, and bundles can run. */
    int32_t baseline_only;
} tilec_device_info;

TILEC_API tilec_status tilec_device_describe(const tilec_device *device, tilec_device_info *info);

/* What a device has done since it was opened. */
typedef struct tilec_statistics {
    size_t size;
    uint64_t compilations; /* variants that were compiled from source */
    uint64_t loads;        /* variants that came ready, from the disk cache or a bundle */
    uint64_t used_bytes;   /* by buffers that are not borrowed, and by scratch */
    uint64_t kept_bytes;   /* from released buffers, in the pool */
    uint64_t interpreted;  /* variants for which a CPU with no C compiler had no machine code */
} tilec_statistics;

TILEC_API tilec_status tilec_device_statistics(tilec_device *device, tilec_statistics *statistics);

/* The bytes that new buffers could still take. CUDA counts what other programs use. On the other
 * devices this is memory_bytes less the device's own buffers. */
TILEC_API tilec_status tilec_device_free_memory(tilec_device *device, uint64_t *bytes);

/* ---- Streams: queues of work that run in order ---- */

typedef struct tilec_stream tilec_stream;

typedef struct tilec_stream_options {
    size_t size;
    /* Points to the caller's own CUstream, which must outlive this one, or id<MTLCommandQueue>.
     * Each call has then sent its work to that queue by the time that it returns. */
    const void *borrowed;
    /* Gets each line of a kernel's `print`, on the thread that calls tilec_stream_wait, and may use
     * the stream. The line lasts for that call. Without it they are lost. */
    void (*print)(void *user, const char *line);
    void *print_user;
    /* The most scratch memory that the stream may hold for the library's operations, in bytes.
     * An operation that would need more takes a slower way, or fails with TILEC_OUT_OF_MEMORY. */
    uint64_t scratch_limit;
} tilec_stream_options;

/* A stream keeps its device and its callback. Releasing it drops no work, and waits for none except
 * on Metal; but failures and lines that no wait has delivered are lost. */
TILEC_API tilec_status tilec_stream_create(tilec_device *device,
                                           const tilec_stream_options *options,
                                           tilec_stream **stream);
TILEC_API void tilec_stream_release(tilec_stream *stream);

/* Waits for all queued work, and reports what went wrong in it. */
TILEC_API tilec_status tilec_stream_wait(tilec_stream *stream);

/* An event marks the moment at which a stream reaches it. */
typedef struct tilec_event tilec_event;

/* An event keeps its device, and may be recorded on any stream of that, any number of times. */
TILEC_API tilec_status tilec_event_create(tilec_device *device, tilec_event **event);
TILEC_API void tilec_event_release(tilec_event *event);
TILEC_API tilec_status tilec_event_record(tilec_stream *stream, tilec_event *event);

/* These go by the event's latest recording, and hold up no stream. One that was never recorded
 * counts as reached. */
TILEC_API tilec_status tilec_event_wait(tilec_event *event);
TILEC_API tilec_status tilec_event_query(tilec_event *event, int32_t *reached);

/* Makes the stream's later work wait for the event, which may be another device's. The host does
 * not wait if both are CUDA's, or both are of one Vulkan device. */
TILEC_API tilec_status tilec_stream_follow(tilec_stream *stream, tilec_event *event);

/* Waits for both events, and gives the device's time from the first to the second. */
TILEC_API tilec_status tilec_event_seconds(tilec_event *start, tilec_event *end, double *seconds);

/* ---- Buffers and tensors ---- */

typedef struct tilec_buffer tilec_buffer;

typedef struct tilec_buffer_options {
    size_t size;
    /* The caller's own memory, which must outlive the buffer and the work that uses it. For Metal
     * it is in a shared MTLBuffer, or at a host address that starts a page. */
    const tilec_memory *borrowed;
} tilec_buffer_options;

/* The contents of a new buffer are undefined. It keeps its device. Releasing it waits for nothing:
 * the memory stays until the work that is queued has ended. Borrowed memory stays the caller's. */
TILEC_API tilec_status tilec_buffer_create(tilec_device *device, uint64_t bytes,
                                           const tilec_buffer_options *options,
                                           tilec_buffer **buffer);
TILEC_API void tilec_buffer_release(tilec_buffer *buffer);

/* Makes a buffer that spans all addresses, so that a tensor's offset is the address of the caller's
 * own memory. It costs nothing for each array, and nothing checks that the memory is there. For
 * CUDA and the devices that run on the host. */
TILEC_API tilec_status tilec_buffer_of_addresses(tilec_device *device, tilec_buffer **buffer);

/* Tells where a buffer is, for the caller's own work on it, which must end before it is released.
 * The pool then gives that memory back, and does not use it again. */
TILEC_API tilec_status tilec_buffer_expose(tilec_buffer *buffer, tilec_memory *memory);

/* Both copy after the stream's earlier work, and return when the copy is complete, so the host's
 * memory is the caller's again. */
TILEC_API tilec_status tilec_buffer_write(tilec_stream *stream, tilec_buffer *buffer,
                                          uint64_t offset, const void *from, size_t bytes);
TILEC_API tilec_status tilec_buffer_read(tilec_stream *stream, tilec_buffer *buffer,
                                         uint64_t offset, void *to, size_t bytes);

/* The same, but they may return before the copy is complete. Until the stream has been waited for,
 * the host's memory must stay as it is, and `to` holds nothing yet. CUDA returns early for memory
 * from tilec_host_allocate, and Vulkan from a write of up to 64 KiB in whole words. */
TILEC_API tilec_status tilec_buffer_write_async(tilec_stream *stream, tilec_buffer *buffer,
                                                uint64_t offset, const void *from, size_t bytes);
TILEC_API tilec_status tilec_buffer_read_async(tilec_stream *stream, tilec_buffer *buffer,
                                               uint64_t offset, void *to, size_t bytes);

/* Host memory that the device copies from and to fastest (pinned memory), aligned to 256 bytes. It
 * must be freed before the device is released, and after the copies that use it have ended. */
TILEC_API tilec_status tilec_host_allocate(tilec_device *device, size_t bytes, void **memory);
TILEC_API void tilec_host_free(tilec_device *device, void *memory);

/* Queues the setting of bytes to one value. */
TILEC_API tilec_status tilec_buffer_fill(tilec_stream *stream, tilec_buffer *buffer,
                                         uint64_t offset, uint8_t value, uint64_t bytes);

/* Queues a copy between stretches that do not overlap. `from` may be another device's. The copy
 * then goes through the host, after the stream's earlier work, and is complete when the call
 * returns. */
TILEC_API tilec_status tilec_buffer_copy(tilec_stream *stream, tilec_buffer *to, uint64_t to_offset,
                                         tilec_buffer *from, uint64_t from_offset, uint64_t bytes);

#define TILEC_MAX_RANK 8

/* A view of a buffer. It owns nothing, and may be copied and changed freely. */
typedef struct tilec_tensor {
    tilec_buffer *buffer;
    uint64_t offset; /* in bytes */
    tilec_type type;
    int32_t rank;
    int64_t extents[TILEC_MAX_RANK];
    int64_t strides[TILEC_MAX_RANK]; /* in elements */
} tilec_tensor;

/* Makes a row-major tensor in a new buffer. The caller releases tensor->buffer. */
TILEC_API tilec_status tilec_tensor_create(tilec_device *device, tilec_type type, int32_t rank,
                                           const int64_t *extents, tilec_tensor *tensor);

/* ---- Modules and kernels ---- */

typedef struct tilec_module tilec_module;
typedef struct tilec_kernel tilec_kernel;

typedef struct tilec_module_options {
    size_t size;
    /* Names the source in messages, and is the place from which its imports are found. */
    const char *path;
} tilec_module_options;

/* A module is parsed source. It belongs to no device: a kernel is compiled when it is launched.
 * The file to load may also be a bundle. */
TILEC_API tilec_status tilec_module_create(const char *source, const tilec_module_options *options,
                                           tilec_module **module);
TILEC_API tilec_status tilec_module_load(const char *path, const tilec_module_options *options,
                                         tilec_module **module);

/* Unloads its kernels, once no graph has them. That waits for the work of their devices. */
TILEC_API void tilec_module_release(tilec_module *module);

/* A kernel lives as long as its module. A NULL module is the built-in library of operations, and
 * a NULL name asks for a module's only kernel. */
TILEC_API tilec_status tilec_module_kernel(tilec_module *module, const char *name,
                                           tilec_kernel **kernel);

/* The name of the module's index-th kernel, or NULL past the last. */
TILEC_API const char *tilec_module_kernel_name(const tilec_module *module, size_t index);

/* The absolute path of the index-th file that the module's imports read, at any depth, or NULL past
 * the last. It lives as long as the module. Built-in files, and those in a bundle, do not count. */
TILEC_API const char *tilec_module_import(const tilec_module *module, size_t index);

typedef enum tilec_param_kind {
    TILEC_PARAM_IN = 1,
    TILEC_PARAM_OUT = 2,
    TILEC_PARAM_INOUT = 3,
    TILEC_PARAM_SCALAR = 4,
    TILEC_PARAM_CONST = 5
} tilec_param_kind;

typedef struct tilec_param_info {
    size_t size;
    const char *name; /* lives as long as the kernel */
    tilec_param_kind kind;
    tilec_type type;  /* TILEC_NO_TYPE where the arguments decide it */
    int32_t rank;     /* of a tensor; -1 where the arguments decide it */
    int32_t optional; /* it has a default, or may be left out */
    /* NULL, or the names of an integer's values from 0 up, and then NULL. */
    const char *const *choices;
    /* The extent of each axis as the signature writes it, such as "N" or "cdiv(N, 2)", and then
     * NULL. An operation's first may be "...", which stands for its batch axes. */
    const char *extents[TILEC_MAX_RANK + 1];
} tilec_param_info;

TILEC_API size_t tilec_kernel_param_count(const tilec_kernel *kernel);
TILEC_API tilec_status tilec_kernel_param(const tilec_kernel *kernel, size_t index,
                                          tilec_param_info *info);

typedef enum tilec_name_kind {
    TILEC_NAME_UNKNOWN = 0,
    TILEC_NAME_PARAM = 1,
    TILEC_NAME_TYPE = 2,
    TILEC_NAME_EXTENT = 3,
    TILEC_NAME_TUNE = 4
} tilec_name_kind;

/* What an argument of this name would be to the kernel. */
TILEC_API tilec_name_kind tilec_kernel_name_kind(const tilec_kernel *kernel, const char *name);

/* ---- Launches ---- */

typedef enum tilec_arg_kind {
    TILEC_ARG_TENSOR = 1,   /* a NULL tensor leaves an optional one out */
    TILEC_ARG_INTEGER = 2,  /* also a bool, an extent or the choice for a `tune` */
    TILEC_ARG_UNSIGNED = 3, /* for a u64 above INT64_MAX */
    TILEC_ARG_REAL = 4,
    TILEC_ARG_TYPE = 5
} tilec_arg_kind;

/* Arguments with a NULL name come first, and fill the kernel's parameters in order. */
typedef struct tilec_arg {
    const char *name;
    tilec_arg_kind kind;
    union {
        const tilec_tensor *tensor;
        int64_t integer;
        uint64_t unsigned_integer;
        double real;
        tilec_type type;
    } value;
} tilec_arg;

static inline tilec_arg tilec_tensor_arg(const char *name, const tilec_tensor *tensor) {
    tilec_arg arg = {name, TILEC_ARG_TENSOR, {tensor}};
    return arg;
}
static inline tilec_arg tilec_integer_arg(const char *name, int64_t integer) {
    tilec_arg arg = {name, TILEC_ARG_INTEGER, {NULL}};
    arg.value.integer = integer;
    return arg;
}
static inline tilec_arg tilec_real_arg(const char *name, double real) {
    tilec_arg arg = {name, TILEC_ARG_REAL, {NULL}};
    arg.value.real = real;
    return arg;
}
static inline tilec_arg tilec_type_arg(const char *name, tilec_type type) {
    tilec_arg arg = {name, TILEC_ARG_TYPE, {NULL}};
    arg.value.type = type;
    return arg;
}

/* The argument that stands for the index-th parameter's default. Its kind is 0 if the signature
 * gives none, as for a tensor, and for an operation's option, which may depend on the call. */
TILEC_API tilec_arg tilec_kernel_default(const tilec_kernel *kernel, size_t index);

/* A device that has no use for one of these ignores it. */
enum tilec_compile_flag {
    TILEC_DEBUG_INFO = 1,    /* the code carries names and source lines, for the GPU's own tools */
    TILEC_FAST_MATH = 2,     /* arithmetic may be reordered or coarser, and taken to be finite */
    TILEC_TRUNCATE_BF16 = 4, /* a cast to bf16 that is only stored may truncate, which is biased */
    TILEC_REPORT_DROPPED_STORES = 8, /* a store or an atomic outside its tensor prints a line */
    TILEC_TF32 = 16 /* a dot of f32 may keep only 11 bits of each operand, for tensor cores */
};

typedef enum tilec_optimization {
    TILEC_OPTIMIZE_SPEED = 0,
    TILEC_OPTIMIZE_SIZE = 1 /* the driver does less, and is ready sooner */
} tilec_optimization;

typedef struct tilec_compile_options {
    size_t size;
    int32_t threads; /* GPU threads that share a program's tiles: a power of two */
    int32_t stages;  /* how many iterations' operands a GPU loop holds in shared memory */
    uint32_t flags;  /* tilec_compile_flag values, ORed */
    tilec_optimization optimization;
    /* For a launch with new outputs: bit i asks for zeros in the elements that the kernel does not
     * write of its i-th parameter, an `out` tensor with no gaps. That costs nothing where the
     * compiler can tell that it writes them all. */
    uint64_t zeroed;
    /* Gets each warning, in the form of a compile error, if the call compiles a variant or emits
     * code. It must not call tilec. Without it the warnings are lost. */
    void (*warn)(void *user, const char *message);
    void *warn_user;
} tilec_compile_options;

/* Queues the kernel, first compiling it if no earlier launch has made a variant that suits these
 * arguments. A device that runs on the host finishes the work before the call returns. The tensors
 * are copied, and their buffers and the module may be released at once. Work on different streams
 * is not ordered, so it is for the caller to keep their writes apart. */
TILEC_API tilec_status tilec_launch(tilec_stream *stream, tilec_kernel *kernel,
                                    const tilec_arg *args, size_t count,
                                    const tilec_compile_options *options);

/* Gives the type, extents and row-major strides that the arguments imply for the `out` tensor of
 * that name, with a NULL buffer. The arguments need no `out` tensors and no buffers. */
TILEC_API tilec_status tilec_kernel_output(tilec_kernel *kernel, const tilec_arg *args,
                                           size_t count, const char *name, tilec_tensor *tensor);

/* Gives the bytes of scratch memory that this launch would need on the stream, which is above its
 * scratch_limit only if the launch would fail. A stream keeps its scratch until it is released, so
 * a launch allocates only if it needs more than all before it. The arguments are as above. */
TILEC_API tilec_status tilec_kernel_scratch(const tilec_stream *stream, tilec_kernel *kernel,
                                            const tilec_arg *args, size_t count, uint64_t *bytes);

/* Would this launch work? It gives the error that the launch would, short of the driver's own, and
 * queues nothing. The tensors need no buffers: their offsets then say how they are aligned. */
TILEC_API tilec_status tilec_launch_check(tilec_stream *stream, tilec_kernel *kernel,
                                          const tilec_arg *args, size_t count,
                                          const tilec_compile_options *options);

/* The arguments of tilec_launch, but for the stream. */
typedef struct tilec_call {
    tilec_kernel *kernel;
    const tilec_arg *args;
    size_t count;
    const tilec_compile_options *options;
} tilec_call;

/* Compiles and loads all that these launches will need, on as many threads as there are cores, and
 * queues nothing. The tensors are as for tilec_launch_check. It gives the first failure's error. */
TILEC_API tilec_status tilec_prepare(tilec_stream *stream, const tilec_call *calls, size_t count);

/* ---- Graphs: launches that are recorded once, and replayed ---- */

typedef struct tilec_graph tilec_graph;

/* Makes an empty graph with the device and the scratch_limit of a stream, which it does not keep.
 * A graph keeps the buffers and modules of its launches, and has scratch memory of its own. Calls
 * on it take turns. It may be changed or released while replays are queued, which are not affected.
 */
TILEC_API tilec_status tilec_graph_create(tilec_stream *like, tilec_graph **graph);
TILEC_API void tilec_graph_release(tilec_graph *graph);

/* A stream on which a launch is checked, compiled and added to the graph, but not run. It takes
 * nothing but launches. It belongs to the graph: releasing it does nothing. */
TILEC_API tilec_stream *tilec_graph_recorder(tilec_graph *graph);

/* How many launches have been recorded, which is the index that the next will have. */
TILEC_API size_t tilec_graph_count(tilec_graph *graph);

/* Replaces or adds named arguments of the index-th launch, for the replays that follow. Any may
 * change: scalars, extents, even buffers. An output that is replaced is no longer `zeroed`. After
 * a failure the launch is as it was. */
TILEC_API tilec_status tilec_graph_update(tilec_graph *graph, size_t index, const tilec_arg *args,
                                          size_t count);

/* Starts the recording again. The driver is told only of what then differs, and the old launches
 * are let go as they are replaced, or at the next replay. */
TILEC_API void tilec_graph_rewind(tilec_graph *graph);

/* Queues the launches in order. Replays on different streams must not overlap. */
TILEC_API tilec_status tilec_graph_replay(tilec_stream *stream, tilec_graph *graph);

/* ---- Tuning ---- */

/* Give a module's kernels, or the library's for NULL, their rows of a tuning file. These win over
 * earlier rows in all later launches, and are kept as long as the module. After a failure in the
 * text, no kernel has any of them. */
TILEC_API tilec_status tilec_module_load_tuning(tilec_module *module, const char *path);
TILEC_API tilec_status tilec_module_add_tuning(tilec_module *module, const char *text);

/* Loading passes over rows that may be another release's or another module's. This fails for the
 * first that looks like a mistake: it names what its kernel lacks, an unknown architecture, or
 * nearly one of the module's kernels. It changes nothing, and reads the file again. */
TILEC_API tilec_status tilec_module_check_tuning(tilec_module *module, const char *path);

typedef enum tilec_trial_outcome {
    TILEC_TRIAL_PASSED = 0,
    TILEC_TRIAL_UNFIT = 1, /* the choices do not suit the device or the arguments */
    TILEC_TRIAL_FAILED = 2 /* they gave other results, or an error */
} tilec_trial_outcome;

/* A candidate that the tuner has just tried. It and its strings last only for the callback. */
typedef struct tilec_trial {
    size_t size;
    const char *kernel;  /* an operation may launch several */
    const char *choices; /* "BM=64 BN=128 .threads=256" */
    tilec_trial_outcome outcome;
    const char *reason;  /* NULL if it passed */
    double seconds;      /* of the whole launch; 0 if it was not timed */
    double best_seconds; /* so far */
} tilec_trial;

typedef struct tilec_tune_options {
    size_t size;
    const tilec_compile_options *compile; /* threads and stages that it gives are not searched */
    const char *path;                     /* a tuning file to make, or to merge the new rows into */
    double seconds;                       /* after which no candidate is begun; the default is 30 */
    /* How far a result may be from the first launch's, as a share of the largest around it. The
     * default goes by the types, and is exact for integers. INFINITY checks nothing. */
    double tolerance;
    /* Is called on the caller's thread, and cancels the tuning if it returns anything but 0. */
    int (*progress)(void *user, const tilec_trial *trial);
    void *progress_user;
} tilec_tune_options;

typedef struct tilec_tune_result {
    size_t size;
    double seconds_before, seconds_after; /* of a launch; 0 on "ref" and "sim", which only check */
    int32_t complete;                     /* there was time for every candidate */
    char *table; /* the new rows as the text of a tuning file, for tilec_free; or NULL if none */
} tilec_tune_result;

/* Searches for the fastest `tune` choices, threads and stages for this launch, and gives them to
 * the kernel as rows. It waits for the stream and then works on copies, so no tensor changes; the
 * inputs must stay as they are until it returns. `result` may be NULL. */
TILEC_API tilec_status tilec_tune(tilec_stream *stream, tilec_kernel *kernel, const tilec_arg *args,
                                  size_t count, const tilec_tune_options *options,
                                  tilec_tune_result *result);

/* ---- Profiles: the device's time in each kernel ---- */

typedef struct tilec_profile tilec_profile;

/* Between these, every thread's kernels on the device are timed, which slows small ones down.
 * Stopping waits for them all. A profile keeps nothing else alive, and never changes. */
TILEC_API tilec_status tilec_profile_start(tilec_device *device);
TILEC_API tilec_status tilec_profile_stop(tilec_device *device, tilec_profile **profile);
TILEC_API void tilec_profile_release(tilec_profile *profile);

typedef struct tilec_kernel_time {
    size_t size;
    const char *name; /* lives as long as the profile */
    uint64_t launches;
    double seconds, least_seconds, most_seconds; /* of all of them, and of one */
} tilec_kernel_time;

/* One for each name of a kernel, in the order of their first launches. */
TILEC_API size_t tilec_profile_count(const tilec_profile *profile);
TILEC_API tilec_status tilec_profile_kernel(const tilec_profile *profile, size_t index,
                                            tilec_kernel_time *time);

typedef enum tilec_profile_format {
    TILEC_PROFILE_TABLE = 1, /* for people: its columns may change */
    TILEC_PROFILE_TRACE = 2  /* each launch, as JSON that Perfetto and chrome://tracing open */
} tilec_profile_format;

/* The caller passes *text to tilec_free. */
TILEC_API tilec_status tilec_profile_text(const tilec_profile *profile, tilec_profile_format format,
                                          char **text);

/* ---- Compiling without a device ---- */

typedef struct tilec_emit_options {
    size_t size;
    const tilec_compile_options *compile;
    /* Gives the IR after this pass in place of the code. The IR's form may change at any time. */
    const char *ir_after;
} tilec_emit_options;

/* Compiles for an architecture ("sm_90a"), and gives the code, followed by a NUL that `bytes` does
 * not count. Tensors that are left out are taken to be dense and aligned, and types and extents
 * that are left out get ordinary values. The caller passes *code to tilec_free. */
TILEC_API tilec_status tilec_emit(tilec_kernel *kernel, const char *target, const tilec_arg *args,
                                  size_t count, const tilec_emit_options *options, char **code,
                                  size_t *bytes);

/* Compiles likewise, and says for each kernel that a launch would run what was chosen and why. The
 * text is for people, and its form may change. The caller passes *text to tilec_free. */
TILEC_API tilec_status tilec_explain(tilec_kernel *kernel, const char *target,
                                     const tilec_arg *args, size_t count,
                                     const tilec_compile_options *options, char **text);
TILEC_API void tilec_free(void *memory);

/* ---- Bundles: kernels' source with their machine code, to ship ---- */

/* Opens a bundle that is in memory. It holds code that will run in this process, so it needs the
 * same trust as a shared library. */
TILEC_API tilec_status tilec_module_from_bundle(const void *bytes, size_t size,
                                                const tilec_module_options *options,
                                                tilec_module **module);

/* A bundle that is being built. Calls on one take turns. */
typedef struct tilec_bundle tilec_bundle;

typedef struct tilec_bundle_options {
    size_t size;
    const char *tuning; /* the text of a tuning file, which its kernels will have */
} tilec_bundle_options;

TILEC_API tilec_status tilec_bundle_create(const tilec_bundle_options *options,
                                           tilec_bundle **bundle);
TILEC_API void tilec_bundle_release(tilec_bundle *bundle);

/* Adds a copy of the kernel, which may be an operation of the library, and its variants for a
 * target and for arguments as tilec_emit takes them. `machine_bytes`, which may be NULL, gets the
 * size of the machine code that this adds. A NULL target adds the source alone. A failure leaves
 * the bundle as it was. */
TILEC_API tilec_status tilec_bundle_add(tilec_bundle *bundle, const tilec_kernel *kernel,
                                        const char *target, const tilec_arg *args, size_t count,
                                        const tilec_compile_options *options,
                                        uint64_t *machine_bytes);

/* Gives the bundle so far. The caller passes *bytes to tilec_free. */
TILEC_API tilec_status tilec_bundle_bytes(tilec_bundle *bundle, void **bytes, size_t *size);

#ifdef __cplusplus
}
#endif
#endif
