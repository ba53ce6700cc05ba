/* What the parts of the SPIR-V emitter share.
 *
 * A scalar's plain form is a bool, an f32, an f64 or an unsigned integer; signs belong to
 * instructions. Types of less than 32 bits are their bits in a word, with zeros above, and without
 * Int64 an i64 is a pair of words. So a type needs a capability only where the device computes with
 * it. A vector is the words that it fills in memory, unless it is a cooperative matrix. */
#pragma once

#include "emit/shader.h"
#include "emit/spirv/module.h"
#include "ir/uses.h"
#include "target/vulkan.h"

/* A scalar keeps the form in which it was made, and each use converts that to the one it needs. */
struct scalar {
    tilec_type type;
    spv id;
    enum {
        FORM_PLAIN,
        FORM_CONSTANT, /* no id yet; `bits` has the value */
        FORM_PACKED,   /* a narrow element, from bit number `bits` of the word `id` */
        FORM_NATIVE,   /* a narrow element, in SPIR-V's own type for it */
    } form;
    uint64_t bits;
};

struct matrix {
    spv type, id;
};

/* Function variables that hold a scalar, a vector's words or a matrix. */
struct variable {
    const struct node *model; /* has its type, and its unit if any */
    spv type;
    int count;
    spv *ids;
};

/* What is known of a node. A VECTOR has no words: each use packs its operands. */
struct value {
    struct scalar scalar;
    const spv *words;
    struct matrix matrices[3]; /* by their use: a, b and the accumulator */
    tilec_type component;      /* if the value was made as a matrix */
    bool from_matrix;          /* a whole tile that depends on one */
    struct variable variable;
};

enum { USE_A, USE_B, USE_ACCUMULATOR };

/* A piece of shared memory that is accessed in units of one width. */
struct stretch {
    int start, end, width;
};

struct emitter {
    struct spirv_module *m;
    struct kernel *kernel;
    const struct target *target;
    struct value *values;
    const struct uses *uses;
    struct words variables, prologue; /* the entry's first block */
    spv entry, loop_exit;
    unsigned float_types; /* a bit for each tilec_type that has been computed with */
    bool uses_lanes;      /* which thread is in which subgroup matters */

    spv arguments; /* a pointer to their block */
    int *argument_offsets;

    struct stretch stretches[4]; /* without HAS_SHARED_ALIASING: by log2 of an element's bytes */
    const bool *ordered;         /* for each tensor: barriers order the accesses to it */
    LIST(spv) shared_views;

    const struct place *place; /* that debuggers have last been told of */
    spv marked_label, debug_scope;
};

enum memo_kind {
    MEMO_ARGUMENT = SPIRV_FIRST_FREE_MEMO,
    MEMO_INPUT,
    MEMO_BUILT_IN,
    MEMO_TENSOR_VIEW,
    MEMO_SHARED_VIEW,
    MEMO_TABLE,
    MEMO_SOURCE,
    MEMO_INDEXING_64,
};

static inline struct value *value_of(const struct emitter *e, const struct node *node) {
    return &e->values[node->id];
}
static inline bool is_narrow(tilec_type type) { return type != TILEC_BOOL && elem_bytes(type) < 4; }
static inline bool is_pair(const struct emitter *e, tilec_type type) {
    return elem_is_integer(type) && elem_bytes(type) == 8 && !target_has(e->target, HAS_I64);
}
static inline int word_count(struct type type) { return max_int(1, type_bytes(type) / 4); }

/* ---- spirv.c ---- */

/* Code that runs only where a condition is true. */
struct guarded {
    spv before, inside, after; /* labels; `after` is 0 if the condition is always true */
};
struct guarded spirv_begin_guarded(struct emitter *e, const struct node *condition);
void spirv_end_guarded(struct emitter *e, struct guarded *guarded);

/* Directly after the end: the value from inside, or `otherwise`. */
spv spirv_merge(struct emitter *e, const struct guarded *guarded, spv type, spv inside,
                spv otherwise);

/* ---- values.c ---- */

spv spirv_plain_type(struct emitter *e, tilec_type type);
spv spirv_native_type(struct emitter *e, tilec_type type);
spv spirv_constant(struct emitter *e, tilec_type type, uint64_t bits);

struct scalar spirv_scalar(struct emitter *e, const struct node *node);
spv spirv_plain(struct emitter *e, struct scalar x);
spv spirv_native(struct emitter *e, struct scalar x);
spv spirv_operand(struct emitter *e, const struct node *node, int index); /* plain */

struct scalar spirv_element(struct emitter *e, const struct node *vector, int index);
struct scalar spirv_unpack(struct emitter *e, tilec_type type, const spv *words, int index);

/* A scalar or a vector as it lies in memory. The words must outlive the emitter. */
const spv *spirv_words(struct emitter *e, const struct node *node);
void spirv_define_words(struct emitter *e, const struct node *node, const spv *words);

struct variable spirv_new_variable(struct emitter *e, const struct node *model);
void spirv_get(struct emitter *e, const struct variable *variable, const struct node *result);
void spirv_set(struct emitter *e, const struct variable *variable, const struct node *value);

/* ---- inputs.c: read once, at the entry ---- */

struct scalar spirv_param(struct emitter *e, int index);
spv spirv_tensor_address(struct emitter *e, int tensor); /* a plain i64 */
spv spirv_number(struct emitter *e, enum op op);         /* OP_GROUP, OP_SUBGROUP or OP_THREAD */
spv spirv_secret_zero(struct emitter *e);  /* a word that the driver's compiler cannot know */
spv spirv_varying_zero(struct emitter *e); /* nor know to be the same in every thread */

/* A word of a constant table, where the code has got to. */
spv spirv_lookup(struct emitter *e, const struct constants *table, spv index);

/* ---- arithmetic.c ---- */

/* One element of an EACH operation. */
struct scalar spirv_compute(struct emitter *e, const struct node *node, const struct scalar *x);

/* A sum with the product that may fuse into it, as one instruction; or 0. */
spv spirv_fuse(struct emitter *e, const struct node *sum);

/* The word for a sum, a difference or a product of two pairs of f16. */
spv spirv_compute_pair(struct emitter *e, const struct node *node);
spv spirv_dot_f16(struct emitter *e, const struct node *node);

spv spirv_add_i64(struct emitter *e, spv x, spv y);
spv spirv_low_word(struct emitter *e, spv i64);
spv spirv_widen_word(struct emitter *e, spv word, bool is_signed);

/* The entry's execution modes for all the arithmetic so far. */
void spirv_float_modes(struct emitter *e);

/* ---- memory.c ---- */

void spirv_survey_memory(struct emitter *e);
void spirv_load(struct emitter *e, const struct node *node);
void spirv_store(struct emitter *e, const struct node *node);
void spirv_atomic(struct emitter *e, const struct node *node);
void spirv_barrier(struct emitter *e);
void spirv_finish_memory(struct emitter *e);

/* A pointer to an element of an array of this type, which starts at the address in the tensor. */
spv spirv_tensor_array(struct emitter *e, int tensor, spv address, spv type, int width, spv index);

/* The operands with which a matrix is loaded from shared memory, or stored there. */
struct fragment_access {
    spv pointer, stride;
    uint32_t memory, scope;
};
struct fragment_access spirv_fragment_access(struct emitter *e, const struct node *node);

/* ---- matrix.c: cooperative matrices of a subgroup ---- */

spv spirv_matrix_type(struct emitter *e, tilec_type component, uint32_t scope, int rows,
                      int columns, int use);
spv spirv_fragment_type(struct emitter *e, const struct matrix_unit *unit, int use);
void spirv_define_fragment(struct emitter *e, const struct node *node,
                           const struct matrix_unit *unit, int use, spv id);
spv spirv_fragment(struct emitter *e, const struct node *vector, const struct matrix_unit *unit,
                   int use);
struct scalar spirv_fragment_element(struct emitter *e, const struct node *vector, int index);

/* Makes the matrices that a vector's users will ask for, here and not in their loops. */
void spirv_prepare_fragments(struct emitter *e, const struct node *vector);

void spirv_fragment_load(struct emitter *e, const struct node *node);
void spirv_fragment_store(struct emitter *e, const struct node *node);
void spirv_mma(struct emitter *e, const struct node *node);

/* ---- tiles.c: whole tiles, as cooperative matrices of a group ---- */

void spirv_tile_node(struct emitter *e, const struct node *node);
spv spirv_tile_type(struct emitter *e, const struct node *tile);
spv spirv_tile(struct emitter *e, const struct node *tile);
void spirv_define_tile(struct emitter *e, const struct node *tile, spv id);

/* ---- windows.c ---- */

spv spirv_load_window(struct emitter *e, const struct node *load, spv type, bool transposed);
void spirv_store_window(struct emitter *e, const struct node *store, spv matrix);

/* ---- debug.c. These do nothing without TILEC_DEBUG_INFO. ---- */

void spirv_name(struct emitter *e, spv id, const char *name);
void spirv_name_member(struct emitter *e, spv type, int member, const char *name);
void spirv_describe_entry(struct emitter *e);
void spirv_mark_place(struct emitter *e, const struct place *place);

/* For a store of these words, if it belongs to a `print`. */
void spirv_print(struct emitter *e, const struct node *store, const spv *words);
