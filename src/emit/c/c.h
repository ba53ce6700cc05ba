/* What the parts of the C emitter share. They write lines without indenting them. */
#pragma once

#include "cpu/cpu.h"

/* A value in the C code: a name or a constant, so that using it twice costs nothing. */
struct term {
    const char *text;
    tilec_type elem;
    bool vector;
    int level; /* how many of the sweep's loops it stands in */
};

/* Extents are powers of two, so a rearranged tile is a rearrangement of the bits of an element's
 * row-major index. For each bit of a node's index, a view gives the bit of the sweep's index that
 * it equals, or its constant value. */
struct view {
    int8_t bits[MAX_TILE_BITS];
};
enum { ALWAYS_0 = -1, ALWAYS_1 = -2 };

/* A number that depends on the sweep's place: a constant, and a weight for each bit that is set. */
struct index {
    int constant;
    int weights[MAX_TILE_BITS];
};

struct emitter {
    struct kernel *kernel;
    const struct lowering *l;
    struct arena *arena;
    int lanes;
    struct text functions, body;
    int name_count, sweep_count;
    struct known {
        struct term term; /* of a scalar for good; of a tile, in that sweep and view */
        int sweep;
        struct view view;
    } * known;
    const char **tensor_names;
    struct node *(*strides)[MAX_AXES];
    bool has_edges[ELEM_COUNT];
    int strip_bytes;
};

/* A nest of loops over a shape. Each statement goes into the outermost loop where it can stand.
 * The innermost loop steps by whole vectors, and is printed twice if it touches a tensor: with no
 * guards as far as every window is inside, and with guards from there on. */
struct sweep {
    struct emitter *e;
    int number;
    struct type shape;
    int lane_axis;   /* -1: one element at a time */
    bool short_rows; /* the innermost loop has so few turns that it is unrolled */
    bool guarded;    /* it touches a tensor */
    int depth, axes[MAX_RANK];
    struct text levels[MAX_RANK + 1], edge;
    struct text after[MAX_RANK]; /* for each level: what follows the loop that stands in it */
    const char *ends[MAX_RANK];  /* for each axis: where its loop may stop, or NULL */
    const char *interior;        /* where the guards begin, or NULL */
    const char *whole; /* a test, before all loops, which implies that each row is all interior */
};

/* ---- arithmetic.c ---- */

const char *c_type(struct emitter *e, tilec_type elem, bool vector);
struct term c_constant(struct emitter *e, tilec_type elem, uint64_t bits);

/* An EACH operation whose result has the type `elem`. The operands are all vectors or all scalars,
 * except that a select's condition may be a scalar. */
const char *c_operation(struct emitter *e, enum op op, tilec_type elem, const struct term *args);

/* ---- sweep.c ---- */

#define FORMAT(e, ...) arena_printf((e)->arena, __VA_ARGS__)

/* Lanes go along `grain` if that is long enough, and else along the last axis that is. */
int c_lane_axis(const struct emitter *e, struct type shape, int grain);

/* `second` is an axis to put next to the innermost, or -1. */
void sweep_begin(struct sweep *s, struct emitter *e, struct type shape, int lane_axis, int second);

/* Lets the loop on an axis stop at the bound. Returns how many places are before it, or NULL. */
const char *sweep_clip(struct sweep *s, int axis, struct bound bound);

/* Ends the interior before `start` plus the innermost counter reaches `limit`. */
void sweep_narrow_interior(struct sweep *s, const char *start, const char *limit);

void sweep_end(struct sweep *s);

PRINTF_LIKE(3, 4) void sweep_line(struct sweep *s, int level, const char *format, ...);
struct term sweep_name(struct sweep *s, tilec_type elem, bool vector, int level);
struct term sweep_let(struct sweep *s, tilec_type elem, bool vector, int level, const char *value);
struct term sweep_vector(struct sweep *s, struct term term);

struct view view_of_whole(struct type shape);
struct index index_on_axis(struct view view, struct type type, int axis);
struct index index_in_buffer(struct view view, const struct buffer *buffer);

/* How far the index moves from each lane to the next, or -1 if that is uneven. */
int sweep_lane_step(const struct sweep *s, const struct index *index);
/* If the index moves in step with the innermost counter, takes that out and returns true. */
bool sweep_drop_counter(const struct sweep *s, struct index *index);
/* In the first lane, as an expression of type u64. */
struct term sweep_first_lane(struct sweep *s, const struct index *index);
/* In every lane, as an i32. */
struct term sweep_index(struct sweep *s, const struct index *index);

void sweep_write(struct sweep *s, const struct buffer *buffer, struct view view, struct term term);

/* The node's elements; and the same, even if it is stored, from its operands. */
struct term sweep_value(struct sweep *s, struct node *node, struct view view);
struct term sweep_compute(struct sweep *s, struct node *node, struct view view);

/* sum + node, in one instruction if that is a product which nothing else uses. */
struct term sweep_add(struct sweep *s, struct term sum, struct node *node, struct view view);

/* ---- access.c ---- */

/* For a predicted load: works out `ahead<id>`, the bytes from its window to the next. */
void c_predict(struct emitter *e, const struct node *load);
/* That window is fetched by a step's sweep, or described as a `struct fetch` for a product. */
void c_prefetch(struct sweep *s, const struct node *step, struct view view);
const char *c_next_window(struct emitter *e, const struct node *load);

struct term c_load(struct sweep *s, struct node *load, struct view view);
void c_store(struct emitter *e, struct node *store);
void c_atomic(struct emitter *e, struct node *atomic);

/* ---- tiles.c: the steps that fill a buffer ---- */

/* How far a tile has to be made on an axis. */
struct bound c_fill_bound(const struct emitter *e, const struct node *node, int axis);

void c_compute(struct emitter *e, const struct buffer *to, struct node *node);
void c_move(struct emitter *e, const struct buffer *to, struct node *from);
void c_take(struct emitter *e, struct node *node);
void c_cumsum(struct emitter *e, struct node *node);

/* ---- reduce.c ---- */

void c_reduce(struct emitter *e, struct node *node);

/* ---- product.c ---- */

void c_dot(struct emitter *e, struct node *dot);

/* Go around a `for` whose iterations are counted in `turn<id>`, and around filling any buffer. */
void c_before_loop(struct emitter *e, const struct node *loop);
void c_after_loop(struct emitter *e, const struct node *loop);
void c_before_filling(struct emitter *e, const struct buffer *buffer);
void c_after_filling(struct emitter *e, const struct buffer *buffer);

/* ---- c.c ---- */

PRINTF_LIKE(2, 3) void c_line(struct emitter *e, const char *format, ...);
struct term c_scalar(struct emitter *e, const struct node *node);

/* How many of an axis's `extent` coordinates are within the bound, as a u64. */
const char *c_count_within(struct emitter *e, struct bound bound, int extent);

/* What a load or a store of a thread kernel's array touches. */
const char *c_array_element(struct emitter *e, const struct node *access);
