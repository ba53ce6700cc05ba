/* What the GPU's passes ask about products, windows and shared memory. */
#pragma once

#include "gpu/layout.h"
#include "ir/rewrite.h"
#include "ir/uses.h"

/* PARAM_GRID_COUNT or PARAM_GRID_START, as a u32. */
static inline struct node *grid_param(struct builder *b, enum param_kind kind, int axis) {
    return ir_cast(b, TILEC_U32, ir_param(b, (struct param){kind, TILEC_I32, 0, axis}));
}

/* How many of the kernel's own loops the node stands in. */
static inline int own_loop_depth(const struct kernel *kernel, const struct node *node) {
    return ir_loop_depth(node) - kernel->plan->persistent;
}

bool should_persist(const struct kernel *kernel);

/* ---- Products ---- */

static inline bool is_warpgroup_product(const struct node *node) {
    return node->op == OP_DOT && node->at.unit && node->at.unit->subgroups > 1;
}

/* A producer serves warpgroups, and the products whose other operand it copies anyway. */
static inline bool may_be_fed_by_tma(const struct node *node) {
    return is_warpgroup_product(node) || (node->op == OP_DOT && node->at.unit && node->at.computed);
}

/* Whether a pass may have transposed it, so that its sums are wanted the other way round. */
static inline bool is_turned(const struct node *dot) {
    return dot->at.computed || dot->at.transposed;
}

/* The last product of the batch that this one is in. */
static inline struct node *batch_end(struct node *dot) {
    while (dot->op != OP_DOT || dot->at.joins) dot = dot->next;
    return dot;
}

/* The last of the products in its batch that add to this one's result, or itself. */
static inline struct node *chain_end(struct node *dot) {
    for (struct node *next = dot, *end = batch_end(dot); next != end;)
        if ((next = next->next)->op == OP_DOT && next->args[2] == dot) dot = next;
    return dot;
}

/* The first of the target's units for operands of that type which suits the product, or NULL. */
const struct matrix_unit *best_unit(const struct kernel *kernel, const struct node *dot,
                                    tilec_type input, int threads);
void report_unit(const struct kernel *kernel, const struct node *dot); /* in a note, or a warning */

/* The fewest columns that a warpgroup's product can have with this operand on its right. */
int least_warpgroup_columns(const struct kernel *kernel, const struct node *dot, int side);

/* Whether the operand is a window whose rows run along k. It keeps that direction in shared memory.
 */
bool lies_along_k(const struct kernel *kernel, const struct node *dot, int side);

/* An operand, less its transposes: in shared memory those cost nothing. */
static inline struct node *untransposed(struct node *operand) {
    while (operand->op == OP_TRANSPOSE) operand = operand->args[0];
    return operand;
}

static inline bool is_in_shared(struct node *operand) {
    enum op op = untransposed(operand)->op;
    return op == OP_STAGE || op == OP_SLOT;
}

/* For each node's id: whether it is made from a product's result, element by element. None counts
 * where products stay loops, since a loop cannot step through registers. */
const bool *find_products_results(const struct kernel *kernel);

/* Whether an operand of a product, 0 or 1, is read from shared memory. */
bool operand_needs_shared(const struct node *dot, int side, const bool *from_product);

/* Whether the tile's only uses are as such operands, whether some are warpgroups', and whether
 * some or all may be fed by TMA. */
struct consumers {
    bool only_products, some_warpgroups, some_for_tma, only_for_tma;
};
struct consumers find_consumers(const struct uses *uses, const struct node *tile);

/* ---- Windows ---- */

/* The tile's axis that runs along the tensor's unit axis, or -1. */
int window_fast_axis(const struct kernel *kernel, const struct node *access);

/* log2 of how many elements along that axis, up to 16 bytes, are sure to start aligned and lie
 * side by side. They may still straddle the limit. */
int window_vector_bits(const struct kernel *kernel, const struct node *access);

static inline int full_vector_bits(tilec_type elem) {
    return log2_of((uint64_t)(16 / elem_bytes(elem)));
}

/* Whether `size` elements from `start` lie between 0 and the limit. */
struct node *span_is_inside(struct builder *b, struct node *start, int size, struct node *limit);

/* ---- Shared memory ---- */

/* Adds an array for `slots` tiles, one after the other. */
int add_tile_array(struct kernel *kernel, struct type tile, int fast_axis, int slots, bool ordered);
struct node *slot_offset(struct builder *b, int index, struct node *slot);

/* About what one of those takes. */
int tile_bytes(const struct kernel *kernel, struct type tile);

/* Puts a tile in an array of its own. `asynchronous`: a warpgroup or a TMA copy will read it. */
struct node *stage_tile(struct builder *b, struct node *tile, int fast_axis, bool asynchronous);

/* What is left when every operand has room for one copy. It may be negative. */
int64_t spare_shared_bytes(const struct kernel *kernel);

/* How many stages of that size to have. */
int choose_stages(const struct kernel *kernel, int stage_bytes, int preferred);

/* The slot after this one in a pipeline. */
struct node *next_slot(struct builder *b, struct node *slot, int slots);

void workers_barrier(struct builder *b);

/* ---- TMA copies ---- */

enum { LEAST_TMA_STAGES = 4 }; /* that `specialise` takes at least, if there is room */

int preferred_tma_stages(int stage_bytes, bool for_products);

enum { MAX_BOX_AXES = 5, MAX_BOX_SIDE = 256 };

/* Whether the caller's choice of threads, if any, is whole warpgroups, and not all that there may
 * be. */
static inline bool leaves_room_for_producer(const struct kernel *kernel) {
    const struct target *target = kernel->target;
    int threads = kernel->options.threads;
    return !threads || (threads >= target->units[0].subgroups * target->subgroup &&
                        threads < target->max_threads);
}

/* What keeps the access from being a TMA copy, or NULL. */
const char *obstacle_to_tma(const struct kernel *kernel, const struct node *access);

/* The box's index in the plan, to which it is added if it is new. */
int find_box(struct kernel *kernel, const struct box *box);

/* As ir_spread gives it: 1 for what the producer cannot compute or follow. */
const uint8_t *find_what_needs_workers(const struct kernel *kernel);
const char *obstacle_to_producer(const struct kernel *kernel, const uint8_t *needs_workers,
                                 const struct node *load);

bool producer_awaits_mail(const struct kernel *kernel); /* see mail.h */

/* The shared memory that the pass `specialise` will take for each stage, and `tma_stores` for the
 * stores that stand in so many loops or more. */
int tma_stage_bytes(const struct kernel *kernel);
int tma_store_bytes(const struct kernel *kernel, int least_depth);

/* Emits the copies between an old access's window and the tile at `offset` in at.array.
 * `mbarrier` is the offset of a load's mbarrier, and NULL for a store. */
void copy_boxes(struct rewriter *r, const struct node *access, struct attrs at, struct node *offset,
                struct node *mbarrier);
