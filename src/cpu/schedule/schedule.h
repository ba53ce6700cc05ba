/* The schedule decides how one of a CPU's threads runs a program, and the lowering builds that.
 *
 * A tile is either stored, in a buffer in the thread's scratch memory, or fused: computed again
 * inside each sweep that needs it. A sweep is one nest of loops over a tile's shape. */
#pragma once

#include "ir/ir.h"

/* The steps of a program have even times, in the order of the code. A value may be overwritten from
 * the time `free_at` on: that of the last step to read it if this reads each element just before it
 * writes the same one, and else the odd time after. */
enum {
    STEP = 2,
    PACK_TIME = STEP, /* a node has two steps: its own, then packing it as a right operand */
    NODE_TIME = 2 * STEP,
};

enum {
    GROUP_COLUMNS = 4, /* the most neighbours on the grid's last axis that run side by side */
    FEW_PROGRAMS = 8,  /* for each thread; with fewer, a packed operand is hardly reused */
    MAX_KEYS = 8,
    MAX_LANES = 16,
    LINE_BYTES = 64, /* of a cache */
};

/* Keeps the tiles that a loop packs, for the thread's later programs. A panel cache holds those of
 * one run of the loop, and is good for any run with the same keys. */
struct panel_caches {
    int count;    /* 1, or GROUP_COLUMNS: then the place on the grid's last axis picks one */
    int capacity; /* tiles on each */
    int cached;   /* of those, how many to keep where each would serve only a few programs */
    int axis;     /* they pay if the grid has several programs on this axis; -1: always */
    LIST(struct node *) keys; /* integer scalars from before the loop */
};

struct buffer {
    int id;
    struct type type;
    int panel_width; /* 0: row-major. Else panels of this many columns, each row-major. */
    size_t offset;
    int from, until; /* its lifetime */
    int free_at;     /* of the last value that was put in it */

    /* For a product's operand that `loop` makes: iterations take turns in a ring of tiles, which
     * the panel caches follow. */
    const struct node *loop;
    struct panel_caches *caches;

    /* A load that has the very bytes of the tile, in one stretch. Where that is inside its tensor,
     * it is read there, and the buffer is not filled. */
    struct node *window;
};

/* On an axis of a tile, the coordinates c for which start + c < limit. Both are i32 scalars. A NULL
 * start is 0, and a NULL limit takes in the whole axis. */
struct bound {
    const struct node *start, *limit;
};

static inline bool same_bound(struct bound a, struct bound b) {
    return a.start == b.start && a.limit == b.limit;
}

struct value {
    int time, free_at;
    int reads; /* how many operands it is */
    bool stored;
    int work;  /* roughly the operations for a vector of it, those of fused operands included */
    int grain; /* the axis along which what it is computed from lies side by side, or -1 */
    struct buffer *buffer;
    struct buffer *panels; /* of a product's right operand */
    struct buffer
        *spare; /* of a carried tile whose next value cannot be written straight over it */

    /* Of a tile of rank 2: past these bounds, no element has any effect. */
    bool is_needed;
    struct bound needed[2];
    bool multiplied; /* but a product works on them, and is slow if they are stray subnormals */

    /* Of a step: loads of earlier steps, whose next windows it prefetches. */
    LIST(const struct node *) prefetched;
    const struct node *sources[2]; /* the same for a product: a load behind each operand, or NULL */
    bool predicted;                /* of such a load */

    /* A tile that the next step reduces is made in that step's sweep. Each names the other. */
    struct node *partner;

    /* Of a control operation. */
    int end;
    int batch; /* how many iterations' deferred products run as one */
    LIST(const struct node *) deferred;
    LIST(struct buffer *) rings;
};

struct schedule {
    struct kernel *kernel;
    struct arena *arena;
    struct value *values; /* by node id */
    LIST(struct buffer *) buffers;
    bool grouped; /* programs should run in strips of a few columns of the grid */
    size_t scratch_bytes;
};

const struct schedule *cpu_schedule(struct kernel *kernel);

static inline struct value *value_of(const struct schedule *sched, const struct node *node) {
    return &sched->values[node->id];
}

/* The axis along which a stored tile's elements are neighbours, or -1 if it has only one. */
static inline int dense_axis(struct type type) {
    int axis = type.rank - 1;
    while (axis >= 0 && !type.bits[axis]) axis--;
    return axis;
}

/* Where an axis is after the last two are swapped. */
static inline int transposed_axis(struct type type, int axis) {
    return axis < type.rank - 2 ? axis : 2 * type.rank - 3 - axis;
}

/* The axis of `to` whose neighbours are those on an axis of `from`, or -1. */
static inline int reshaped_axis(struct type from, int axis, struct type to) {
    for (int found = 0; found < to.rank; found++)
        if (to.bits[found] && type_shift(to, found) == type_shift(from, axis)) return found;
    return -1;
}

/* The axis of an access's tile along which its elements are neighbours in memory, or -1. */
int cpu_unit_axis(const struct kernel *kernel, const struct node *access);

/* Where an axis of a load's or a store's tile leaves the tensor. */
struct bound cpu_window_bound(const struct kernel *kernel, const struct node *access, int axis);

/* Of a mask of the form `start + iota < limit`. */
struct bound cpu_mask_bound(struct node *mask, int axis);

/* Past this bound every element of the tile is +0. */
struct bound cpu_zeros_bound(const struct kernel *kernel, struct node *tile, int axis);

/* The grain of a node for those who read it. */
int cpu_grain(const struct schedule *sched, const struct node *node);

/* The work that a node adds to a sweep that reads it. */
static inline int cpu_work(const struct schedule *sched, const struct node *node) {
    return node->type.rank && !value_of(sched, node)->stored ? value_of(sched, node)->work : 0;
}

/* In scratch memory a bool is a mask of 4 bytes. */
static inline int stored_bytes(tilec_type elem) {
    return elem == TILEC_BOOL ? 4 : elem_bytes(elem);
}

/* A product's result is made in blocks that fill the registers. Extents are powers of two, so the
 * last `short_blocks` blocks have fewer rows. */
struct blocking {
    int lanes, vectors; /* in a row of a block */
    int rows, short_rows, short_blocks;
};

struct blocking cpu_blocking(const struct target *target, struct type result);

/* For a product of words. */
enum { AMX_SIDE = 16 };
static inline bool suits_amx(const struct target *target, int m, int n, int k) {
    return target_has(target, HAS_AMX) && m >= AMX_SIDE && n >= 2 * AMX_SIDE && k >= AMX_SIDE;
}

bool cpu_is_deferred(const struct schedule *sched, const struct node *dot);

/* ---- The stages of cpu_schedule, in order ---- */

void cpu_fuse(struct schedule *sched);
void cpu_plan_products(struct schedule *sched);
void cpu_join_reductions(struct schedule *sched);
void cpu_find_needs(struct schedule *sched);
void cpu_plan_prefetches(struct schedule *sched);

struct buffer *cpu_new_buffer(struct schedule *sched, struct type type, int from, int until);
