/* What the files of the PTX emitter share.
 *
 * Registers have no type but a width, and each is written once, except those of loop counters,
 * variables and what is coalesced with them. So an operation that only renames bits prints nothing.
 * An 8-bit value lies in 16 bits whose upper half means nothing. A vector's narrow elements are
 * packed, the first one lowest. */
#pragma once

#include "ir/uses.h"

enum bank { PREDICATES, HALVES, WORDS, DOUBLE_WORDS, BANK_COUNT };

/* Something worked out from a node, which serves wherever `block` can be seen. */
struct derived {
    const char *name;
    const struct block *block;
};

struct value {
    const char **parts;    /* a register or a literal for each of part_count(type) */
    const char **reserved; /* the registers that it will get, if they are shared with others */
    struct derived shared_address, descriptor;
    bool needed;
};

struct printer {
    const struct kernel *kernel;
    struct arena *arena;
    int architecture; /* 75 for sm_75 */

    struct text prologue; /* what depends on nothing, each when it is first needed */
    struct text body;
    const struct block *block;
    int depth;

    int registers[BANK_COUNT];
    struct value *values; /* by node id */
    const struct uses *uses;

    /* Registers that the prologue sets, or NULL. */
    const char **tensors, **boxes;
    bool has_loops;
    const char *evict_first; /* the cache policy, once it has been made */
    const char *subgroup, *shared_base, *shared_descriptor;
};

/* ---- values.c ---- */

/* An instruction, without its semicolon. */
PRINTF_LIKE(2, 3) void ptx_line(struct printer *p, const char *format, ...);
PRINTF_LIKE(2, 3) void ptx_prologue_line(struct printer *p, const char *format, ...);
void ptx_label(struct printer *p, const char *word, const struct node *node);

const char *ptx_register(struct printer *p, enum bank bank);
void ptx_declare_registers(const struct printer *p, struct text *out);

int ptx_part_count(struct type type);
const char *ptx_part_type(struct type type);  /* "pred", "b16", "b32" or "b64" */
const char *ptx_number_type(tilec_type type); /* "s32", "f16" */

/* Gives the node new registers, and returns the first. */
const char *ptx_define(struct printer *p, const struct node *node);
void ptx_rename(struct printer *p, const struct node *node, const char *name);

const char **ptx_parts(struct printer *p, const struct node *node);
static inline const char *ptx_operand(struct printer *p, const struct node *node, int index) {
    return ptx_parts(p, node->args[index])[0];
}
const char *ptx_list(struct printer *p, const struct node *node); /* "{%r1, %r2}" */

void ptx_move(struct printer *p, const struct node *to, const struct node *from);

/* Whether the register with this element of a VECTOR is converted as a pair, or is one of another
 * vector's. Either way it comes from the element's operand, and not from the element. */
bool ptx_is_made_whole(const struct printer *p, const struct node *vector, int index);
void ptx_vector(struct printer *p, const struct node *node);
void ptx_extract(struct printer *p, const struct node *node);

/* ---- coalesce.c ---- */

void ptx_coalesce(struct printer *p);

/* ---- arithmetic.c ---- */

/* Whether it is (x | constant) & constant, which is printed as one instruction on x. */
bool ptx_masks_twice(const struct node *node);

void ptx_on_bytes(struct printer *p, const struct node *node);
void ptx_arithmetic(struct printer *p, const struct node *node);
void ptx_compare(struct printer *p, const struct node *node);
void ptx_select(struct printer *p, const struct node *node);
void ptx_cast(struct printer *p, const struct node *node);

/* ---- memory.c ---- */

/* The offset without a constant that is added to it; NULL if it is all constant. */
const struct node *ptx_offset_base(const struct node *offset);

void ptx_global_load(struct printer *p, const struct node *node);
void ptx_atomic(struct printer *p, const struct node *node);
void ptx_lookup(struct printer *p, const struct node *node);
void ptx_shared_load(struct printer *p, const struct node *node);
void ptx_store(struct printer *p, const struct node *node);
void ptx_matrix_move(struct printer *p, const struct node *node);
void ptx_copy(struct printer *p, const struct node *node);
void ptx_mbarrier(struct printer *p, const struct node *node);
void ptx_tma_copy(struct printer *p, const struct node *node);
void ptx_mma(struct printer *p, const struct node *node);
void ptx_wgmma(struct printer *p, const struct node *node);
