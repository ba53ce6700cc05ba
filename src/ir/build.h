/* Makes IR, always at the end of the innermost open block. Pure nodes are folded and shared as they
 * are made, so a call may return an earlier node, or one with another operation. */
#pragma once

#include "ir/ir.h"

struct builder {
    struct kernel *kernel;
    struct block *block;
    const struct place *place; /* given to new nodes */
    struct node_table shared;

    /* An open block, or NULL. A pure node then goes to the outermost block up to that one which has
     * all its operands, and so out of the loops that do not change it. */
    struct block *ceiling;
};

/* Gives the kernel a new, empty body; and ends it. */
struct builder ir_begin_body(struct kernel *kernel);
void ir_end_body(struct builder *b);

/* Any operation but a leaf, a yield or a CONTROL one. The operands are copied. */
struct node *ir_node(struct builder *b, enum op op, struct type type, struct attrs at, int count,
                     struct node *const *args);

/* Operands for the calls here that end in a count and an array: ir_node(..., ARGS(x, y)). */
#define ARGS(...)                                                                                  \
    (int)(sizeof((struct node *[]){__VA_ARGS__}) / sizeof(struct node *)),                         \
        ((struct node *[]){__VA_ARGS__})
#define NO_ARGS 0, NULL
#define NO_ATTRS ((struct attrs){0})

/* An operation with no value. */
void ir_effect(struct builder *b, enum op op, struct attrs at, int count, struct node *const *args);

/* ---- Leaves ---- */

struct node *ir_const(struct builder *b, tilec_type type, uint64_t bits);
struct node *ir_integer(struct builder *b, tilec_type type, int64_t value); /* cast to the type */
struct node *ir_real(struct builder *b, tilec_type type, double value);
static inline struct node *ir_i32(struct builder *b, int32_t value) {
    return ir_integer(b, TILEC_I32, value);
}
static inline struct node *ir_bool(struct builder *b, bool value) {
    return ir_const(b, TILEC_BOOL, value);
}

/* The value that changes no other in a reduction. Since min and max skip NaN, theirs is NaN. */
struct node *ir_identity(struct builder *b, enum op op, tilec_type elem);

struct node *ir_param(struct builder *b, struct param param);

/* In elements, as an i64: the constant 1 on the unit axis. */
struct node *ir_stride(struct builder *b, const struct tensor *tensor, int axis);

/* ---- Arithmetic. Operands are of one shape, except that a scalar is broadcast. ---- */

struct node *ir_unary(struct builder *b, enum op op, struct node *x);
struct node *ir_binary(struct builder *b, enum op op, struct node *x, struct node *y);
struct node *ir_fma(struct builder *b, struct node *x, struct node *y, struct node *z);
struct node *ir_select(struct builder *b, struct node *condition, struct node *x, struct node *y);
struct node *ir_cast(struct builder *b, tilec_type type, struct node *x);
struct node *ir_bitcast(struct builder *b, tilec_type type, struct node *x);
struct node *ir_truncate_to_bf16(struct builder *b, struct node *x); /* of an f32 */

/* x op value, with the value in x's type. */
struct node *ir_binary_imm(struct builder *b, enum op op, struct node *x, int64_t value);

/* A table of a power of two of words. Equal ones are made once. */
const struct constants *ir_table(struct kernel *kernel, int count, const uint32_t *words);

/* Entries of a constant table, given as their bits, at an i32 or a tile of them; 0 outside. */
struct node *ir_lookup(struct builder *b, tilec_type type, int count, const uint64_t *entries,
                       struct node *index);

/* ---- Shapes. The element type of `shape` does not matter. ---- */

/* As NumPy does: missing leading axes are added. */
struct node *ir_broadcast(struct builder *b, struct node *x, struct type shape);
struct node *ir_reshape(struct builder *b, struct node *x, struct type shape);
struct node *ir_slice(struct builder *b, struct node *x, int axis, int start, int size);
struct node *ir_transpose(struct builder *b, struct node *x);

/* Each element's coordinate on an axis. */
struct node *ir_coordinates(struct builder *b, struct type shape, int axis);

/* ---- Control. Each begin opens a block, and returns the owner; ir_end closes it. ---- */

struct node *ir_begin_for(struct builder *b, struct node *low, struct node *high, struct node *step,
                          int count, struct node *const *initial);
struct node *ir_begin_while(struct builder *b, int count, struct node *const *initial);
struct node *ir_begin_if(struct builder *b, struct node *condition);
struct node *ir_begin_divergent_if(struct builder *b, struct node *condition);
struct node *ir_begin_apart(struct builder *b, int count, struct node *const *operands);
struct node *ir_begin_role(struct builder *b, struct attrs at);

/* Closes an if's first block and opens its second. It may be left out if nothing is yielded. */
void ir_else(struct builder *b, int count, struct node *const *yields);

/* Returns the owner's results. */
struct node **ir_end(struct builder *b, int count, struct node *const *yields);

/* Closes the open block, and takes its owner out of the code again. */
void ir_discard(struct builder *b);

/* ---- Threads ---- */

/* OP_GROUP, OP_GROUPS, OP_SUBGROUP or OP_THREAD. */
static inline struct node *thread_number(struct builder *b, enum op op) {
    return ir_node(b, op, scalar_type(TILEC_I32), NO_ATTRS, NO_ARGS);
}

/* OP_SHUFFLE from a lane, or with a NULL lane OP_SHUFFLE_XOR, for a scalar of any type. */
struct node *ir_shuffle(struct builder *b, struct node *x, struct node *lane, int flip);

/* A single element stays a scalar, and a scalar is its own element 0. */
struct node *ir_vector(struct builder *b, int count, struct node *const *elements);
struct node *ir_extract(struct builder *b, struct node *vector, int index);

struct node *ir_variable(struct builder *b, struct node *initial);
struct node *ir_get(struct builder *b, struct node *variable);
void ir_set(struct builder *b, struct node *variable, struct node *value);
