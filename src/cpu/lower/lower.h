/* The parts of the pass `vectorise`. It is a rewrite in which scalars are copied, and each step of
 * the schedule becomes a sweep. */
#pragma once

#include "cpu/schedule/schedule.h"
#include "ir/rewrite.h"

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

/* What is to be prefetched: `rows` of `bytes`, which are `pitch` apart. All are u64. */
struct fetch {
    struct node *first, *rows, *bytes, *pitch;
};

/* What remains to be prefetched of the next rows of weights, by the steps of this block. */
struct backlog {
    const struct block *block;
    struct node *first;
    int bytes;
};

struct lowering {
    struct rewriter r;
    struct builder *b;
    struct kernel *kernel;
    const struct schedule *sched;
    struct arena *arena;
    int lanes;
    int sites, epoch;     /* the last ones handed out */
    size_t scratch_bytes; /* with what the lowering has added */
    struct node *programs[MAX_GRID_AXES];
    struct backlog backlog;

    /* By an old node's id. */
    struct state {
        struct node *value; /* of a fused tile, in that epoch and view */
        int epoch;
        struct view view;
        struct node *turn, *is_first, *is_last; /* of a `for`'s present iteration */
        struct walk *walk;                      /* of a predicted load */
    } * states;

    /* By a buffer's id. */
    struct site {
        struct node *address; /* which in a ring is that of this iteration's tile */
        size_t labels;        /* of its panel caches, in scratch memory */
        struct node *which, *label, *room, *packs;
    } * buffers;
};

static inline struct state *state_of(const struct lowering *l, const struct node *old) {
    return &l->states[old->id];
}

static inline struct node *scalar_of(struct lowering *l, const struct node *old) {
    return old->block ? l->r.map[old->id] : (struct node *)old;
}

/* ---- memory.c: addresses and sizes, which are u64 and wrap ---- */

struct node *size_of(struct builder *b, int64_t value);
struct node *as_size(struct builder *b, struct node *integer);
struct node *plus(struct builder *b, struct node *x, struct node *y);
struct node *plus_imm(struct builder *b, struct node *x, int64_t value);
struct node *times(struct builder *b, struct node *x, int64_t factor);

/* Opens a loop, and gives its counter. */
struct node *begin_count(struct builder *b, struct node *low, struct node *high, int64_t step);
void begin_branch(struct builder *b, struct node *condition, enum odds odds);

/* Opens an `apart`, and replaces the operands with its args. */
struct node_table begin_apart(struct builder *b, int count, struct node **operands);
void end_apart(struct builder *b, struct node_table outer);

/* Reads that have one site may be shared. A site of 0 is a new one, and stays where it is. */
struct node *read_memory(struct lowering *l, struct type type, struct node *address, int site);
struct node *read_strided(struct lowering *l, struct type type, struct node *address, int pitch,
                          int site);
void write_memory(struct builder *b, struct node *address, struct node *value);
void prefetch(struct builder *b, struct node *address, int level);

/* Takes more scratch memory, and gives its offset. */
size_t reserve_scratch(struct lowering *l, size_t bytes);
struct node *in_scratch(struct builder *b, size_t offset);

struct node *tensor_address(struct builder *b, int tensor);
struct node *tensor_pitch(struct builder *b, const struct tensor *tensor, int axis); /* in bytes */
struct node *grid_size(struct builder *b, int axis);

/* How many of an axis's `extent` coordinates are within the bound. */
struct node *count_within(struct lowering *l, struct bound bound, int extent);

static inline struct type lanes_of(const struct lowering *l, tilec_type elem) {
    return vector_type(elem, l->lanes);
}

static inline struct node *in_all_lanes(struct lowering *l, struct node *x) {
    return x->type.rank ? x : ir_broadcast(l->b, x, lanes_of(l, x->type.elem));
}

/* ---- sweep.c ---- */

/* Coordinates in a tensor, each of which must be below its limit. */
struct places {
    int count;
    struct node *places[MAX_AXES], *limits[MAX_AXES];
};

/* A condition for a row's lanes to need no guards. If the other places are inside, that holds from
 * `start` up to the limit; or with a `span`, for the whole row if so many places are inside. */
struct row_guard {
    struct places others;
    struct node *start, *limit;
    int span;
};

/* A nest of loops over a shape, in which the builder hoists what a loop does not change.
 *
 * The innermost loop steps by whole vectors. Its body is first built to be surveyed, and thrown
 * away. If it touches a tensor it is then built twice: with no guards as far as every window is
 * inside, and with guards from there on. */
struct sweep {
    struct lowering *l;
    struct builder *b;
    int site;
    struct type shape;
    int lane_axis;   /* -1: one element at a time */
    bool short_rows; /* the innermost loop has so few turns that it is unrolled */
    bool decoding;   /* it makes an OP_DECODED, for which nothing is stored */
    int depth, open, axes[MAX_RANK];
    struct node *counters[MAX_RANK]; /* for each axis whose loop is open */
    struct node *ends[MAX_RANK];     /* for each axis: where its loop may stop, or NULL */
    enum { SURVEY, INTERIOR, EDGE } part;

    /* What the survey found. */
    bool guarded;
    LIST(struct row_guard) guards;
    struct node *whole; /* a test, before all loops, which implies that every row is all interior */
    LIST(struct node *) row_prefetches;
    LIST(bool) has_interior; /* for each run of a tensor's elements, in their order */
    int runs;                /* of those, how many this body has had */
};

/* Lanes go along `grain` if that is long enough, and else along the last axis that is. */
int choose_lane_axis(const struct lowering *l, struct type shape, int grain);

/* `second` is an axis to put next to the innermost, or -1. */
void sweep_begin(struct sweep *s, struct lowering *l, struct type shape, int lane_axis, int second);

/* Lets the loop on an axis stop at the bound, and tells whether it can. */
bool sweep_clip(struct sweep *s, int axis, struct bound bound);

/* Opens or closes loops, until so many are open. */
void sweep_move(struct sweep *s, int open);

/* Builds the innermost loop, and leaves all the others open. */
typedef void sweep_body(struct sweep *s, void *data);
void sweep_innermost(struct sweep *s, sweep_body *body, void *data);
void sweep_end(struct sweep *s);

/* Whether a new node is made outside all the sweep's loops. */
bool sweep_is_steady(const struct sweep *s, const struct node *node);

struct node *spans(struct builder *b, struct node *start, struct node *count, struct node *limit);

/* The limit if all the places are inside, and else 0. It is made just here, as guards should cost
 * nothing where they are not needed. */
struct node *limit_if_inside(struct builder *b, const struct places *others, struct node *limit);

/* ---- views.c ---- */

struct view view_of_whole(struct type shape);

/* The view of an operand of a broadcast, transpose, slice or concatenation. */
struct view operand_view(const struct node *node, struct view view);

/* Of a tile that has the sweep's shape, but for axes on which the sweep has fewer bits. On those,
 * the highest bits are the constant coordinate given. */
struct view view_of_part(const struct sweep *s, struct type type, const int parts[MAX_RANK]);

/* For a tile that has `count` more bits from `first` on, which are these. */
struct view view_with_bits(struct view view, int first, int count, int value);

void index_add_bit(struct index *index, int source, int weight);
struct index index_on_axis(struct view view, struct type type, int axis);
struct index index_in_buffer(struct view view, const struct buffer *buffer);

/* How far the index moves from each lane to the next, or -1 if that is uneven. */
int lane_step(const struct sweep *s, const struct index *index);
/* If the index moves in step with the innermost counter, takes that out and returns true. */
bool drop_counter(const struct sweep *s, struct index *index);
/* A size plus a multiple of the index, in the first lane. */
struct node *first_lane(struct sweep *s, struct node *base, const struct index *index, int factor);
/* In every lane, as an i32. */
struct node *each_lane(struct sweep *s, const struct index *index);

struct node *buffer_address(struct sweep *s, const struct buffer *buffer,
                            const struct index *index);
struct node *read_buffer(struct sweep *s, const struct buffer *buffer, const struct index *index,
                         int site);
void write_buffer(struct sweep *s, const struct buffer *buffer, struct view view,
                  struct node *value);

/* ---- fused.c ---- */

/* An old tile's elements, as a scalar if they are the same in all lanes; and the same, even if it
 * is stored, from its operands. */
struct node *sweep_value(struct sweep *s, struct node *node, struct view view);
struct node *sweep_compute(struct sweep *s, struct node *node, struct view view);
void sweep_remember(struct sweep *s, const struct node *node, struct view view, struct node *value);

/* sum + node, in one instruction if that is a product which nothing else uses. */
struct node *sweep_add(struct sweep *s, struct node *sum, struct node *node, struct view view);

/* ---- words.c ---- */

struct node *lower_pack(struct sweep *s, struct node *pack, struct view view);

/* The sum so far, after the first few steps of a run. */
int steps_of_run(const struct node *dot);
struct node *lower_dot_runs(struct sweep *s, struct node *dot, struct view view, int steps);

/* c plus the products of two vectors of words. */
struct node *dot_words(struct builder *b, enum word_kind packing, struct node *left,
                       struct node *right, struct node *c);

/* ---- turn.c ---- */

/* Turns a square of 4-byte elements in place: its blocks of 4 x 4 alone, or all of it. */
void turn_blocks(struct lowering *l, struct node *rows[4]);
void turn_square(struct lowering *l, struct node **rows);

void lower_rows(struct lowering *l, const struct node *rows);

/* A later step takes some of the backlog, and fetches it evenly over the turns of its loop, and
 * over the steps of that loop's body. */
struct backlog take_backlog(struct lowering *l, int parts, int of);
void fetch_backlog(struct builder *b, struct backlog backlog, struct node *turn, int turns,
                   int step, int steps);

struct node *lower_pick(struct sweep *s, const struct node *pick, struct view view);

/* ---- access.c ---- */

struct access {
    struct sweep *s;
    const struct node *node;
    const struct tensor *tensor;
    int rank; /* of the tensor */
    struct node *indices[MAX_AXES];
    struct index along[MAX_AXES];
};

struct access locate(struct sweep *s, const struct node *node, struct view view);

/* The address of each lane's element, and whether that is inside. */
struct node *locate_elements(const struct access *a, struct node **inside);

/* Of the first lane, inside the tensor or not. The indices must be scalars. */
struct node *first_address(const struct access *a);

/* A test for before the sweep's loops. It is false if the window moves. */
struct node *window_is_inside(const struct access *a);

struct node *lower_read(struct sweep *s, struct node *load, struct view view);
void lower_write(struct lowering *l, struct node *store);

/* ---- atomics.c ---- */

void lower_update(struct lowering *l, struct node *atomic);

/* ---- prefetch.c ---- */

/* A predicted load's memory of where it read is made before the loop over programs. At the load's
 * place, its next window is worked out. */
void begin_walk(struct lowering *l, const struct node *load);
void predict(struct lowering *l, const struct node *load);

/* That window is fetched by a step's sweep, or described for a product. */
void prefetch_windows(struct sweep *s, const struct node *step, struct view view);
struct fetch next_window(struct lowering *l, const struct node *load);

/* Fetches something in so many even parts, each where fetch_part is built. */
struct fetcher {
    struct fetch all;
    struct node *at, *end, *rows, *share; /* variables */
};
struct fetcher begin_fetching(struct builder *b, struct fetch fetch, struct node *parts);
void fetch_part(struct builder *b, const struct fetcher *fetcher);

/* ---- fill.c: the steps that fill a buffer ---- */

/* How far a tile has to be made on an axis. */
struct bound fill_bound(const struct lowering *l, const struct node *node, int axis);

void compute_tile(struct lowering *l, const struct buffer *to, struct node *node);
void borrow_tile(struct lowering *l, const struct buffer *to, struct node *node);
void copy_tile(struct lowering *l, const struct buffer *to, struct node *from);
void copy_buffer(struct lowering *l, const struct buffer *to, const struct buffer *from);
void lower_selection(struct lowering *l, struct node *take);
void lower_running_sum(struct lowering *l, struct node *cumsum);

/* ---- reduce.c, blocked.c ---- */

void lower_reduction(struct lowering *l, struct node *reduce);

/* For a sum of terms that have an OP_DOT_RUNS in them. False if that is not what it is. */
bool reduce_in_blocks(struct lowering *l, struct node *reduce);

/* ---- panels.c, microkernel.c ---- */

void begin_panel_caches(struct lowering *l, const struct buffer *buffer);
void choose_panel_caches(struct lowering *l, const struct node *loop);

/* Go around filling any buffer. */
void before_filling(struct lowering *l, const struct buffer *buffer);
void after_filling(struct lowering *l, const struct buffer *buffer);

void lower_product(struct lowering *l, struct node *dot);

/* Adds the products of `count` pairs of packed tiles to c. `pairs` is the address of their
 * addresses. Only so many rows and columns are needed, and past `depth` both operands are zeros. */
struct product_call {
    struct node *c, *pairs, *count, *rows, *columns, *depth;
    struct fetch ahead[2]; /* the next call's operands; without `first` if there are none */
};
void build_microkernel(struct lowering *l, const struct node *dot, struct product_call call);
