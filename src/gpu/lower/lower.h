/* The parts of the pass `lower`. It is a rewrite in which scalars are copied, and each tile becomes
 * the scalars that one thread holds of it. */
#pragma once

#include "gpu/lower/assign.h"
#include "gpu/schedule/schedule.h"

/* A tile, or the part of one that its layout covers, in registers. */
struct tile {
    struct layout layout;
    struct node **registers;
};

/* A tile in shared memory. An element lies at base + (twist ^ the offset of its index); with a
 * pitch, the XORs are additions. */
struct shared_tile {
    int array;
    struct index_map offsets;
    struct node *base;
    struct node *twist;  /* or NULL */
    uint32_t twist_mask; /* the bits that it may have */
    int pitch;           /* in bytes, or 0 */
};

struct wgmma {
    const struct node *dot;
    const struct product *product;
    struct node *args[4];
};

struct lowering {
    struct rewriter r;
    struct builder *b;
    struct kernel *kernel;
    const struct home *homes;
    const struct uses *uses;
    struct tile *sums; /* a warpgroup's variables, by the id of a product or a carried value */
    LIST(struct wgmma) batch;    /* that is being gathered */
    struct shared_tile **staged; /* by a take's id: its source, once that is in shared memory */
    struct version **versions;   /* by an old node's id: the layouts in which it has been made */
    struct cargo **cargoes;      /* by a bring's id: the thread's part of its region */
    LIST(const struct node *) brought;
};

/* ---- lower.c ---- */

/* An old node's value in any layout, whole or in part. A scalar is a tile of one element. */
struct tile tile_in(struct lowering *l, struct node *old, const struct layout *layout);

/* Its value in whichever layout is at hand. */
struct tile tile_of(struct lowering *l, struct node *old);

/* Records a value of an old node. */
void define(struct lowering *l, const struct node *old, struct tile tile);

struct tile new_tile(struct lowering *l, const struct layout *layout);

/* The layout that was assigned to an old node. */
struct layout home_layout(const struct lowering *l, const struct node *old);

/* A tile of variables, to carry one in and out of blocks. The value must be in their layout. */
struct tile make_variables(struct lowering *l, tilec_type elem, const struct layout *layout);
void set_variables(struct lowering *l, const struct tile *variables, struct tile value);
struct tile get_variables(struct lowering *l, const struct tile *variables);

static inline struct node *tile_element(const struct tile *tile, uint32_t index) {
    return tile->registers[layout_register(&tile->layout, index)];
}

/* The type that ir_vector gives. */
static inline struct type packed_type(tilec_type elem, int count) {
    return count > 1 ? vector_type(elem, count) : scalar_type(elem);
}

/* The opposite of ir_vector. */
static inline void unpack_vector(struct builder *b, struct node *vector, struct node **elements) {
    for (int i = 0; i < type_count(vector->type); i++) elements[i] = ir_extract(b, vector, i);
}

/* ---- opaque.c ---- */

/* Between an opaque layout and the same bases in plain registers. */
struct tile open_fragments(struct lowering *l, struct type type, const struct tile *tile);
struct tile close_fragments(struct lowering *l, struct type type, const struct tile *tile,
                            const struct layout *layout);

/* ---- move.c ---- */

/* The XOR of the bases for the bits that are set in an i32, at run time. */
struct node *combine_at_run_time(struct builder *b, struct node *number, const uint32_t *bases,
                                 int count);

/* The bits of `mask` in the index of this thread's elements, as far as its number decides them. */
struct node *thread_index(struct lowering *l, const struct layout *layout, uint32_t mask);

/* The sum of the steps (passes/linear.h) for those bits. */
struct node *linear_thread_offset(struct builder *b, const int32_t *steps,
                                  const struct layout *layout);

/* Whether this thread is the first of those that hold the same elements. */
struct node *is_owner(struct lowering *l, const struct layout *layout);

/* The same elements in another layout, by the cheapest way. */
struct tile move_tile(struct lowering *l, const struct tile *tile, const struct layout *layout);

/* The same through shared memory, which looks only at the owners' registers. */
struct tile exchange_tile(struct lowering *l, const struct tile *tile, const struct layout *layout);

/* Makes lanes whose elements lie rows apart fall in different banks, as far as there are banks. */
void spread_over_banks(struct index_map *offsets, const struct layout *layout, int lanes);

/* ---- shared.c ---- */

/* The tile of an old OP_STAGE or OP_SLOT, or a transpose of one. */
struct shared_tile shared_tile_of(struct lowering *l, struct node *old);
struct shared_tile shared_tile_at(struct lowering *l, int array, struct node *base);

/* An element's offset from the base: that of a constant index, and that of the one whose bits are
 * the bases that `number` picks. `mask` gains the bits that the second may have. */
uint32_t element_offset(const struct shared_tile *shared, uint32_t index);
struct node *offset_at_run_time(struct builder *b, const struct shared_tile *shared,
                                struct node *number, const uint32_t *bases, int count,
                                uint32_t *mask);

/* The offset of an element for each thread, with the constant part in at->imm. */
struct node *shared_offset(struct lowering *l, const struct shared_tile *shared,
                           const struct layout *layout, uint32_t index, struct attrs *at);

struct tile read_shared(struct lowering *l, const struct shared_tile *shared,
                        const struct layout *layout);
void write_shared(struct lowering *l, const struct shared_tile *shared, const struct tile *tile,
                  struct node *active);

struct tile lower_peek(struct lowering *l, const struct node *peek, const struct layout *layout);

/* ---- share.c ---- */

bool is_worth_sharing(const struct lowering *l, const struct node *old,
                      const struct layout *layout);
struct tile make_by_sharing(struct lowering *l, const struct node *old,
                            const struct layout *layout);

/* ---- take.c ---- */

/* Puts the tiles from outside an old loop that are only read in it in shared memory, once. */
void stage_taken_tiles(struct lowering *l, const struct node *loop);
struct tile lower_take(struct lowering *l, struct node *take);

/* ---- bytes.c ---- */

/* Given a reduction's operand, sums its registers along the axis if they are products of bytes. */
void sum_byte_products(struct lowering *l, const struct node *reduce, struct tile *tile);

/* ---- bring.c, elements.c, global.c, park.c, products.c, axes.c ---- */

void prepare_to_bring(struct lowering *l, const struct node *loop);
void lower_bring(struct lowering *l, const struct node *bring);
struct tile lower_elementwise(struct lowering *l, const struct node *old,
                              const struct layout *layout);
struct tile lower_load(struct lowering *l, struct node *load);
struct tile lower_atomic(struct lowering *l, struct node *atomic);
void lower_store(struct lowering *l, struct node *store);
void lower_fetch(struct lowering *l, struct node *fetch);
void lower_patch(struct lowering *l, struct node *patch);
void lower_park(struct lowering *l, struct node *park);
struct tile lower_unpark(struct lowering *l, struct node *unpark);
void lower_dot(struct lowering *l, struct node *dot);
struct tile make_warpgroup_variables(struct lowering *l, const struct node *dot);
struct tile lower_reduce(struct lowering *l, struct node *reduce);
struct tile lower_cumsum(struct lowering *l, struct node *cumsum);
