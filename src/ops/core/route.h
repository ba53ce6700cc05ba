/* A route is the launches that carry out one call of an operation, and the scratch tensors that
 * they share. An operation's route function chooses among routes by the sizes, the target and the
 * room that there is for scratch.
 *
 * The same function answers tilec_kernel_scratch, for which nothing is launched, and tilec_emit,
 * for which its first kernel is compiled. It sees every required tensor, with the batch axes that
 * its declaration promises it, and is not called when the outputs are empty.
 *
 * Graphs and the stream's memo repeat its launches without it. So it does nothing but launch, and
 * goes by no more of an address than runtime/memo.c says. */
#pragma once

#include "ops/core/operation.h"
#include "ops/core/slices.h"

struct route {
    const struct invocation *in;
    const struct target *target;
    uint64_t memory_bytes; /* the device's, or 0 */
    int64_t turn, turns; /* of the host's loop over a batch with more axes than the kernels have */

    /* The rest is for route.c and library.c. */
    tilec_module *module;
    uint64_t used, limit; /* bytes of scratch */
    uint64_t base, peak;  /* where its own scratch starts; the most in use with route_call */
    int launches;

    tilec_stream *stream; /* to launch on, or NULL */
    const tilec_compile_options *options;

    const struct request *request; /* to compile, or NULL */
    struct program *program;
};

/* An operand's view, or NULL if it was left out. */
const tilec_tensor *route_tensor(const struct route *route, const char *name);

/* How many more bytes of scratch the stream allows. */
uint64_t route_room(const struct route *route);

/* A row-major tensor with undefined contents, which takes its bytes rounded up to
 * SCRATCH_ALIGNMENT. All must be taken before the first launch, which fails if there is no room. */
tilec_tensor route_scratch(struct route *route, tilec_type type, int rank, const int64_t *extents);

enum { SCRATCH_ALIGNMENT = 256 };

/* Whether the scratch that was taken since there were `before` bytes is a small share of the
 * device's memory, and all of it is within the limit. If not, a route takes more launches. */
bool route_has_fitted(const struct route *route, uint64_t before);

/* Replaces a route's own choice with that of a caller who is tuning, from 1 to `most`. */
tilec_status route_choice(const struct route *route, const char *name, int most, int64_t *choice);

/* Into how many shares, from 1 to `most`, to cut the loop of each of so many programs, so that all
 * cores have work. Each share of them all needs `words` of 4 bytes, in up to three scratch tensors.
 * A caller who is tuning may ask for a number, as SPLITS. */
tilec_status route_splits(const struct route *route, double programs, int64_t most, double words,
                          int64_t *splits);

/* The number of a member of the enum that one of a kernel's parameters has. */
int route_member(const struct route *route, const char *kernel, const char *parameter,
                 const char *member);

/* Launches a kernel of the operation's file, or of one that it imports. It gets `more`, and those
 * of the call's arguments whose names it has and `more` has not. All these names must be string
 * literals. */
tilec_status route_launch(struct route *route, const char *name, const tilec_arg *more,
                          size_t count);

/* Carries out another operation, whose scratch follows all that this route has taken. The
 * declaration must say `calls_others`. */
tilec_status route_call(struct route *route, const char *name, const tilec_arg *args, size_t count);

/* One of the call's own tensors, flags or choices, to pass on under its name. */
tilec_arg route_option(const struct route *route, const char *name);

/* tilec_emit gives the first kernel, so for it a route leaves out those that only prepare. */
static inline bool route_wants_main_kernel(const struct route *route) {
    return route->request && !route->request->visit;
}

#define ROUTE_SCRATCH(route, type, ...)                                                            \
    route_scratch(route, type, COUNT_OF(((int64_t[]){__VA_ARGS__})), (int64_t[]){__VA_ARGS__})
#define ROUTE_LAUNCH(route, kernel, ...)                                                           \
    route_launch(route, kernel, (tilec_arg[]){__VA_ARGS__}, COUNT_OF(((tilec_arg[]){__VA_ARGS__})))
#define ROUTE_CALL(route, name, ...)                                                               \
    route_call(route, name, (tilec_arg[]){__VA_ARGS__}, COUNT_OF(((tilec_arg[]){__VA_ARGS__})))

/* Of scratch, so far. */
static inline uint64_t route_bytes(const struct route *route) {
    return route->base + route->used > route->peak ? route->base + route->used : route->peak;
}

static inline tilec_arg slice_arg(const char *name, const tilec_tensor *tensor, int64_t from,
                                  int64_t count, tilec_tensor *room) {
    if (tensor) *room = view_slice(*tensor, 0, from, count);
    return tilec_tensor_arg(name, tensor ? room : NULL);
}

/* Part of a tensor's first axis, if there is a tensor. The argument lives as long as its block. */
#define SLICE_ARG(name, tensor, from, count)                                                       \
    slice_arg(name, tensor, from, count, &(tilec_tensor){0})

/* Follows the operation's route for the views that the invocation has now. */
tilec_status route_follow(struct route *route);
