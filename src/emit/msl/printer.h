/* What the files of the MSL emitter share.
 *
 * A value is a name that is written once, or an expression that its one user takes in. Overflow of
 * signed integers is undefined in MSL, so arithmetic is unsigned, and an integer keeps whichever
 * signedness it was made with until an operation needs the other. 8-bit floats are `uchar`. */
#pragma once

#include "emit/shader.h"
#include "ir/uses.h"

/* How tightly an expression holds together. BITWISE is placed so that it gets the parentheses
 * that a reader wants. */
enum grip { CHOICE, BITWISE, LOGICAL, COMPARISON, SUM, PRODUCT, UNARY, PRIMARY };

struct expression {
    const char *text;
    enum grip grip;
    tilec_type elem; /* as spelled */
    bool matrix;     /* a simdgroup_matrix, and not a vector */
};

struct value {
    struct expression expression;

    /* Set by msl_plan_values. */
    enum keeping {
        NAMED,
        FOLDED,   /* into its user, unless that gets too long */
        IN_PLACE, /* a `get` that may go by its variable's name */
        SUMMED,   /* a step of a butterfly that is printed as one call */
    } keeping;
    const struct node *summand; /* of the last step of such a butterfly */
};

/* The parts of the text before the kernel, each printed only if it is used. */
enum helper {
    HELPER_AT_CONST = 1 << 0,
    HELPER_AT_DEVICE = 1 << 1,
    HELPER_AT_THREADGROUP = 1 << 2,
    HELPER_WIDE = 1 << 3,
    HELPER_STEP_INT = 1 << 4,
    HELPER_STEP_LONG = 1 << 5,
    HELPER_SWAP_DEVICE = 1 << 6,
    HELPER_SWAP_THREADGROUP = 1 << 7,
    HELPER_MATRIX_OF = 1 << 8,
    HELPER_MATMUL2D = 1 << 9,
    HELPER_PUNNED = 1 << 10,
};

struct printer {
    const struct kernel *kernel;
    struct arena *arena;
    const struct uses *uses;
    struct value *values; /* by node id */

    struct text body;
    int depth, names;
    const struct place *place; /* of the node being printed */
    const char *quoted_line;   /* the start of the source line in the last comment */
    const char *barrier;

    unsigned helpers;
    bool uses_subgroup, *uses_array;
};

#define FORMAT(p, ...) arena_printf((p)->arena, __VA_ARGS__)

/* ---- folding.c ---- */

/* Decides how each value is kept. */
void msl_plan_values(struct printer *p);

/* ---- values.c ---- */

PRINTF_LIKE(2, 3) void msl_line(struct printer *p, const char *format, ...);
const char *msl_new_name(struct printer *p, char letter);

const char *msl_elem_name(tilec_type elem);
const char *msl_type_name(struct printer *p, struct type type, bool matrix);

/* Metal takes two slots never to overlap, so all the tensors in one place go through the pointer of
 * the first of them. Gives that one's argument. */
int msl_pointer_of(const struct printer *p, int argument);
const char *msl_tensor_name(const struct printer *p, int argument);
const char *msl_param_name(const struct printer *p, const struct param *param);

/* A node's value: as it was made; with this element type; and as text that holds this tightly. */
struct expression msl_value(struct printer *p, const struct node *node);
struct expression msl_value_as(struct printer *p, const struct node *node, tilec_type elem);
const char *msl_text(const struct printer *p, struct expression expression, enum grip grip);

/* With the node's own type, for a call or an assignment. */
const char *msl_operand(struct printer *p, const struct node *node);

/* Gives a node its value, which gets a name unless it is folded. Declaring always gives one. */
void msl_define(struct printer *p, const struct node *node, struct expression expression);
const char *msl_declare(struct printer *p, const struct node *node, struct expression expression);

static inline struct expression msl_primary(const char *text, tilec_type elem) {
    return (struct expression){text, PRIMARY, elem, false};
}

/* ---- arithmetic.c ---- */

/* An EACH operation. */
struct expression msl_arithmetic(struct printer *p, const struct node *node);
struct expression msl_literal(struct printer *p, tilec_type elem, uint64_t bits);
struct expression msl_shuffle(struct printer *p, const struct node *node);

/* ---- vectors.c ---- */

static inline bool msl_holds_matrix(const struct node *node) {
    return node->at.unit && node->at.unit->row_alignment;
}

struct expression msl_vector(struct printer *p, const struct node *node);
struct expression msl_element(struct printer *p, const struct node *vector, int index);

/* A vector's value as a simdgroup_matrix, or as a plain vector, whichever it was made as. */
const char *msl_vector_as(struct printer *p, const struct node *vector, bool matrix);
void msl_mma(struct printer *p, const struct node *node);

/* ---- memory.c ---- */

void msl_load(struct printer *p, const struct node *node);
void msl_store(struct printer *p, const struct node *node);
void msl_atomic(struct printer *p, const struct node *node);
void msl_move_fragment(struct printer *p, const struct node *node);

/* The call that each of the kernel's barriers is. */
const char *msl_barrier(const struct printer *p);

/* ---- helpers.c ---- */

void msl_print_helpers(const struct printer *p, struct text *out);
