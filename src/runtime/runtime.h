/* The objects behind the public handles.
 *
 * Streams, events and buffers each hold a reference to their device, so the user may release them
 * in any order. A variant belongs to both a kernel and a device, and goes with the first to go. */
#pragma once

#include "base/sha256.h"
#include "runtime/memory.h"

/* ---- Checking a public call's arguments ---- */

/* Returns from a public function that was given NULL for this parameter. */
#define NEED(parameter)                                                                            \
    do {                                                                                           \
        if (!(parameter))                                                                          \
            return error_set(TILEC_INVALID_ARGUMENT, "%s: '%s' is NULL", __func__, #parameter);    \
    } while (0)

/* The same for a stream, which must not be a graph's recorder either. */
#define NEED_TO_RUN(stream)                                                                        \
    do {                                                                                           \
        NEED(stream);                                                                              \
        if ((stream)->graph)                                                                       \
            return error_set(TILEC_INVALID_ARGUMENT, "%s: a graph's recorder takes only launches", \
                             __func__);                                                            \
    } while (0)

static inline tilec_status out_of_memory(void) {
    error_set(TILEC_OUT_OF_MEMORY, "out of memory");
    return TILEC_OUT_OF_MEMORY;
}

/* These copy a struct that begins with its `size` from and to a caller who may have been built
 * with an older or a newer header. Members that one side lacks are zero. `theirs` may be NULL when
 * it is read. */
tilec_status sized_read(const char *type_name, void *ours, size_t size, const void *theirs);
tilec_status sized_write(const char *type_name, const void *ours, size_t size, void *theirs);

#define READ_SIZED(T, ours, theirs) sized_read(#T, ours, sizeof(T), theirs)
#define WRITE_SIZED(T, ours, theirs) sized_write(#T, ours, sizeof(T), theirs)

/* ---- Devices ---- */

struct tilec_device {
    atomic_long references;
    const struct driver *driver;
    struct device *opened;
    struct variant *variants;
    atomic_ullong compilations, loads, interpreted; /* as in tilec_statistics */
    atomic_int streams_made;
    bool borrowed; /* it is the caller's own, and so are all its streams */
    struct memory_pool pool;
    struct lock profile_lock;         /* held to change the profile, or to take it away */
    _Atomic(tilec_profile *) profile; /* that is being gathered, or NULL */
    char name[32 + MAX_TARGET_NAME];
};

tilec_device *device_retain(tilec_device *device);

/* Fails if the last reference has gone, and the device is closing. */
bool device_try_retain(tilec_device *device);

/* The error for an object that is used with another device's. */
tilec_status wrong_device(const char *what, const tilec_device *its, const tilec_device *wanted);

/* ---- Buffers and views ---- */

struct tilec_buffer {
    tilec_device *device;
    struct memory memory;
    uint64_t bytes;
    struct pool_block *block; /* NULL if it is borrowed */
    atomic_long references;   /* the user's, and those of graphs */
};

/* Takes NULL too. */
tilec_buffer *buffer_retain(tilec_buffer *buffer);

/* Checks a tensor's type, rank and extents, which the functions below rely on. */
tilec_status view_check_form(const char *name, const tilec_tensor *view);

/* Gives row-major strides to a tensor that has its type and extents. `bytes` may be NULL. */
tilec_status view_make_dense(tilec_tensor *view, uint64_t *bytes);

/* "f32[2, 3]", for a message. */
struct view_text {
    char text[16 + 24 * TILEC_MAX_RANK];
};
struct view_text view_text(const tilec_tensor *view);

/* The bytes from the start of a view that is not empty to its end. */
uint64_t view_span(const tilec_tensor *view);

static inline bool spans_meet(uint64_t a, uint64_t a_bytes, uint64_t b, uint64_t b_bytes) {
    return b - a < a_bytes || a - b < b_bytes;
}

/* For views that are not empty, and whose strides have been checked. */
enum overlap { OVERLAP_NONE, OVERLAP_CERTAIN, OVERLAP_UNKNOWN };
enum overlap arguments_overlap(const struct argument *a, const struct argument *b);
enum overlap view_overlaps_itself(const tilec_tensor *view);

/* Checks that a bound call's tensors lie in the device's buffers and overlap only as they may. Sets
 * their memory, addresses and facts, and zeroes the strides that no element depends on. With a NULL
 * device, a tensor needs no buffer. */
tilec_status views_resolve(const tilec_device *device, const struct signature *signature,
                           struct call *call);

/* ---- Streams ---- */

struct scratch {
    tilec_stream *stream;
    tilec_buffer *held;  /* or NULL */
    tilec_buffer buffer; /* what was last taken, which tensors can name before that */
    uint64_t capture;    /* for which it was taken, or 0 if it is `held` */
    uint64_t limit, most_taken;
    bool new_held, new_lent; /* set with new memory, for an owner who must prepare it */
};

/* Fails if that is more than the stream allows. */
tilec_status scratch_check(const struct scratch *scratch, uint64_t bytes);

/* Makes the buffer this large at least, for the launch that holds the stream's lock. */
tilec_status scratch_take(struct scratch *scratch, uint64_t bytes);

struct tilec_stream {
    tilec_device *device;
    void *opened;
    struct lock lock; /* held for a whole launch, for each call to the driver, and for the log */
    void (*print)(void *user, const char *line);
    void *print_user;
    struct log *log; /* made for the first kernel that prints or asserts */
    struct scratch scratch;
    struct scratch arrivals, parts; /* for stream-K */
    struct memo *memo;              /* made for the first launch */
    struct relaunches *relaunches;
    tilec_graph *graph; /* whose recorder this is, with nothing opened; or NULL */
    int number;
    bool borrowed;
    tilec_stream *next;   /* in the pool's list */
    atomic_bool unfenced; /* it has work that the pool knows nothing of */

    /* On the tuner's own stream: may put another kernel in the place of each that is launched. */
    tilec_status (*detour)(void *data, tilec_kernel **kernel, const struct binding *binding);
    void *detour_data;
};

/* After any work that uses buffers has been queued. */
static inline void stream_note_work(tilec_stream *stream) {
    atomic_store_explicit(&stream->unfenced, true, memory_order_release);
}

/* Gives up the lock after a driver's call that waited for the stream, and returns its status. */
tilec_status stream_end_wait(tilec_stream *stream, tilec_status status);

/* The same after a public call has queued work, which goes to the caller's own queue at once. */
tilec_status stream_end_work(tilec_stream *stream, tilec_status status);

/* The number of the graph that the caller is capturing on their own stream, or 0. */
uint64_t stream_capture(const tilec_stream *stream);
tilec_status stream_check_uncaptured(const tilec_stream *stream, const char *what);

tilec_status recorder_create(const tilec_stream *like, tilec_graph *graph, tilec_stream **recorder);
void stream_destroy(tilec_stream *stream);

/* Queues one box of a grid, under the stream's lock. It leaves the call as it was. */
tilec_status stream_dispatch(tilec_stream *stream, const struct program *program, void *code,
                             struct call *call);

/* Queues the filling of a stretch of a buffer, which has been checked, under the stream's lock. */
tilec_status bytes_fill(tilec_stream *stream, tilec_buffer *buffer, uint64_t offset, uint8_t value,
                        uint64_t bytes);

/* Queues what clears those of a resolved call's outputs that it may not fill. */
tilec_status zero_outputs(tilec_stream *stream, const struct signature *signature,
                          const struct plan *plan, const struct call *call, uint64_t zeroed);

/* Chooses a dispatch's shares, and gives it the hidden arguments that stream-K needs. Before it
 * runs, the owner's arrivals must be cleared on the stream that runs it. */
tilec_status parts_attach(tilec_stream *owner, const struct plan *plan, struct call *call);
tilec_status parts_clear_arrivals(tilec_stream *stream, tilec_stream *owner);

/* Copies only the part of a call that is in use. */
void call_copy(const struct plan *plan, const struct call *from, struct call *to);

/* These go before and after the launch of a kernel with log sites, under the stream's lock. The
 * first sets the hidden argument; the second waits for the kernel and keeps what it said. */
tilec_status log_attach(tilec_stream *stream, struct call *call);
tilec_status log_collect(tilec_stream *stream, const struct plan *plan);

/* Prints the lines kept so far, and returns the first failure. Takes the lock itself. */
tilec_status log_report(tilec_stream *stream);
void log_free(struct log *log);

/* ---- Modules and kernels ---- */

/* What differs between a kernel of a module and an operation of the library. */
struct kernel_functions {
    tilec_status (*launch)(tilec_stream *stream, tilec_kernel *kernel, const tilec_arg *args,
                           size_t count, const tilec_compile_options *options);
    tilec_status (*output)(tilec_kernel *kernel, const tilec_arg *args, size_t count, int parameter,
                           tilec_tensor *tensor);
    tilec_status (*scratch)(const tilec_stream *stream, tilec_kernel *kernel, const tilec_arg *args,
                            size_t count, uint64_t *bytes);
    /* The request lacks its signature and binding. */
    tilec_status (*compile)(tilec_kernel *kernel, const tilec_arg *args, size_t count,
                            struct request request, struct program *program);
};

extern const struct kernel_functions source_kernel_functions;

struct tilec_kernel {
    const struct kernel_functions *functions;
    const struct signature *signature;
    _Atomic(const struct table *) table; /* of tuned choices, or NULL */
    struct variant *variants;
    tilec_module *module; /* NULL for the library's operations, which last for ever */
};

/* These keep the kernel's module alive, for a graph. */
tilec_kernel *kernel_retain(tilec_kernel *kernel);
void kernel_release(tilec_kernel *kernel);

/* Hands `request.visit` a whole request for each launch that these arguments may lead to, on any
 * device with the target. Each has a target of its own, which the visitor should replace. */
tilec_status kernel_visit_launches(tilec_kernel *kernel, const tilec_arg *args, size_t count,
                                   struct request request);

/* Machine code in a bundle. It is empty where only a driver can make it. */
struct prebuilt {
    const char *target;
    uint8_t digest[SHA256_BYTES]; /* of the code that it was made from */
    struct binary binary;
};

struct tilec_module {
    atomic_long holders; /* other than the one who made it */
    struct job job;
    const char *path;
    const struct module *parsed; /* NULL for a bundle */
    int count;
    tilec_kernel *kernels;
    LIST(tilec_kernel *) offered; /* what can be found by name */
    bool needs_no_compiler;       /* see load.c */

    /* A bundle has no kernels of its own. It offers those of its parts, and is their `module`. */
    LIST(tilec_module *) parts;
    LIST(struct prebuilt) prebuilt;
};

/* The files of kernels/, which the build embeds and any module may import. The last has no path. */
extern const struct builtin_file library_files[];
extern const struct source library_table; /* tuning.txt */

tilec_status module_parse(struct source source, const struct builtin_file *builtins,
                          tilec_module **module);

/* Of NAME.tile among the library's files, with the kernels of the files that it imports. */
tilec_status module_of_library(const char *name, tilec_module **module);

/* Each kernel puts its rows of a tuning file in front of those that it has, and may be in use. */
struct sheet;
tilec_status modules_read_table(tilec_module *const *modules, int count, struct source source);
tilec_status kernel_add_table(tilec_kernel *kernel, const struct sheet *sheet);
void tables_drop_for_kernel(tilec_kernel *kernel);

/* Changes whenever any kernel in the process gets a table, or goes. */
uint64_t kernels_epoch(void);

tilec_status module_find(tilec_module *module, const char *name, tilec_kernel **kernel);

/* ---- Variants: a kernel compiled and loaded for a device and a class of arguments ---- */

struct loaded {
    struct program program;
    void *code;           /* the driver's own */
    struct target target; /* the program's, if that is not the device's */
};

/* Compiles, and gives the driver the best machine code to be had. */
tilec_status variant_load(const tilec_device *device, const tilec_module *module,
                          struct request request, struct loaded *loaded);

/* With a NULL digest, any for that target. */
const struct prebuilt *prebuilt_find(const tilec_module *module, const char *target,
                                     const uint8_t digest[SHA256_BYTES]);

/* A variant that is only to be checked is not given to the driver, and has nothing but its plan. */
enum purpose { TO_RUN, TO_CHECK };

/* Finds or compiles the variant that suits a binding whose views are resolved. The result lives as
 * long as both the kernel and the device. */
tilec_status variant_get(tilec_device *device, tilec_kernel *kernel, const struct binding *binding,
                         const tilec_compile_options *options, enum purpose purpose,
                         const struct loaded **loaded);

void variants_drop_for_kernel(tilec_kernel *kernel);
void variants_drop_for_device(tilec_device *device);

/* Where a launch puts each box of its grid: in the graph that is being recorded, or on the queue.
 */
tilec_status stream_take(tilec_stream *stream, const struct loaded *loaded, struct call *call);

/* Checks a resolved call's requirements, adds its derived views, and gives its grid. */
tilec_status call_complete(const struct signature *signature, const struct plan *plan,
                           struct call *call, int32_t grid[MAX_GRID_AXES]);

/* Runs a grid in boxes that the device can take. Nearly always one does. */
tilec_status call_dispatch(tilec_stream *stream, const struct loaded *loaded, struct call *call,
                           const int32_t grid[MAX_GRID_AXES]);

/* ---- The launches of an operation's route ---- */

enum { MOST_ROUTE_ARGUMENTS = 2 * MAX_ARGUMENTS + MAX_TUNES };

/* The kernel gets the first `own` arguments, and those of the others whose names it has and the
 * first have not. Names are told apart by their addresses, so they must last as the module does. */
struct route_step {
    tilec_module *module;
    const char *kernel;
    const tilec_arg *args;
    size_t own, count;
    const tilec_compile_options *options;
};

/* Gives those arguments, and how many they are. */
size_t route_step_arguments(const struct route_step *step, const struct signature *signature,
                            tilec_arg args[MOST_ROUTE_ARGUMENTS]);

/* Launches it, under the stream's lock. */
tilec_status relaunch(tilec_stream *stream, const struct route_step *step);
void relaunches_free(struct relaunches *all);

/* ---- The memo of a stream's launches ---- */

/* The kernel's own launch, or what that did the last time. It needs the stream to itself. */
tilec_status memo_launch(tilec_stream *stream, tilec_kernel *kernel, const tilec_arg *args,
                         size_t count, const tilec_compile_options *options);
void memo_note(tilec_stream *stream, const struct loaded *loaded, const struct call *call);
void memo_free(struct memo *memo);

/* ---- Graphs ---- */

/* A launch on a recorder is handed to the first, which gets its dispatches back by the second. */
tilec_status graph_record(tilec_graph *graph, tilec_kernel *kernel, const tilec_arg *args,
                          size_t count, const tilec_compile_options *options);
tilec_status graph_add_dispatch(tilec_graph *graph, const struct loaded *loaded,
                                const struct call *call);

/* ---- Profiles ---- */

/* The driver's launch, between two events. */
tilec_status profile_launch(tilec_stream *stream, const struct program *program, void *code,
                            const struct call *call);

/* For a device that closes while it is being profiled. */
void profile_abandon(tilec_device *device);
