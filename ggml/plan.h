/* A plan is the launches that compute some of ggml's nodes. Making one touches no device, so the
 * same code answers whether a node is supported, says what to compile ahead, and runs a graph. */
#pragma once

#include "views.h"

struct launch {
    tilec_kernel *kernel;
    int first, count; /* of the plan's arguments */
};

enum { MOST_TEMPORARIES = 32, MOST_ARGUMENTS = 48 };

struct plan {
    struct device *device;
    struct launch *launches;
    tilec_arg *args;
    view *views; /* one for each argument, which points to it once the plan is placed */
    int launch_count, launch_room, arg_count, arg_room;

    /* Temporaries all lie in one buffer. Each lasts until some node has been planned. */
    struct stretch {
        uint64_t start, end;
        int until;
        const node *value; /* the node whose result it holds in place of ggml's memory, or NULL */
        view parts;        /* [parts, rows, columns], whose sum is that result */
    } live[MOST_TEMPORARIES];
    int live_count;
    uint64_t temporary_bytes;

    /* The graph, or NULL for a node by itself; and the node that is being planned. */
    const struct ggml_cgraph *graph;
    int at;
    uint64_t absorbed; /* bit i: the node at + i is part of a launch that is there already */

    const char *failure; /* why it cannot be run, or NULL */
    bool lacks_memory;

    /* ggml has yet to place the tensors, and the plan is only for compiling. It then also has the
     * launches that it would need with other addresses, or with a shorter cache. */
    bool looks_ahead;
};

void plan_clear(struct plan *plan);
void plan_free(struct plan *plan);

/* Whether a node does any work: it is no view, and is not empty. */
bool computes(const node *op);

void plan_node(struct plan *plan, const node *op);
void plan_graph(struct plan *plan, const struct ggml_cgraph *graph);
bool fusion_is_on(void);

/* Points the arguments at their views, and the temporaries at this buffer, which may be NULL. */
void plan_place(struct plan *plan, tilec_buffer *temporaries);

/* ---- Adding launches ---- */

void refuse(struct plan *plan, const char *reason);

view temporary(struct plan *plan, tilec_type type, int rank, const int64_t *extents);
#define TEMPORARY(plan, type, ...) temporary(plan, type, EXTENTS(__VA_ARGS__))

/* An argument whose view is held by value. */
struct argument {
    tilec_arg arg;
    view tensor;
};

static inline struct argument tensor(const char *name, view v) {
    return (struct argument){tilec_tensor_arg(name, NULL), v};
}
static inline struct argument integer(const char *name, int64_t value) {
    return (struct argument){.arg = tilec_integer_arg(name, value)};
}
static inline struct argument real(const char *name, double value) {
    return (struct argument){.arg = tilec_real_arg(name, value)};
}

/* The member of a kernel's enum with this name, in either case. */
static inline struct argument choice(const char *name, const char *member) {
    return (struct argument){.arg = {name, 0, {.tensor = (const void *)member}}};
}

/* An argument that is left out. */
static inline struct argument nothing(void) { return choice(NULL, NULL); }

/* The block format of a tensor, which is "none" for plain numbers. */
struct argument format_of(const char *name, const node *tensor);

/* The kernel is one of kernels/, or else an operation of the library. An input that
 * overlaps an output, without being the very same view, is copied first. */
void launch(struct plan *plan, const char *name, struct argument *arguments, size_t count);
#define ARGUMENTS(...)                                                                             \
    (struct argument[]){__VA_ARGS__}, COUNT_OF(((struct argument[]){__VA_ARGS__}))
#define LAUNCH(plan, kernel, ...) launch(plan, kernel, ARGUMENTS(__VA_ARGS__))

/* The same with two lists of arguments. */
void launch_with(struct plan *plan, const char *name, const struct argument *some, size_t count,
                 const struct argument *more, size_t more_count);

/* Copies the elements in their order, and converts them. The shapes may differ. */
void copy(struct plan *plan, view from, view to);

/* A copy in a temporary. An axis along which the elements only repeat is copied once. */
view private_copy(struct plan *plan, view v);

/* The view itself if it is dense, and otherwise a copy. */
view densely(struct plan *plan, view v);

tilec_status kernels_load(void);
