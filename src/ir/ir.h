/* The IR: values in SSA form, in nested blocks. ops.def says what each operation means, and the
 * verifier what is well formed. Only a builder (build.h) makes nodes. */
#pragma once

#include "base/bits.h"
#include "base/text.h"
#include "ir/plan.h"
#include "target/target.h"

/* ---- Types ---- */

enum {
    MAX_RANK = 5,
    MAX_TILE_BITS = 20,          /* a tile has at most 2^20 elements */
    MAX_ODD_EXTENT = UINT16_MAX, /* that is no power of two */
    MAX_STAGES = 8,
    MAX_NODES = 1 << 20, /* over all passes; it bounds a compilation's time and memory */
};

/* A scalar (rank 0) or a tile. A node with no value has TILEC_NO_TYPE.
 *
 * An axis's extent is a power of two. Until the pass `cut`, less than half of it may be padding,
 * which holds any value and takes no part in reductions, products or accesses. The rest is its
 * length. */
struct type {
    uint8_t elem; /* a tilec_type */
    uint8_t rank;
    uint8_t bits[MAX_RANK]; /* log2 of each extent; 0 past the rank */
    uint16_t padding[MAX_RANK];
};

static inline struct type scalar_type(tilec_type elem) { return (struct type){.elem = elem}; }
static inline struct type vector_type(tilec_type elem, int count) {
    return (struct type){elem, 1, .bits = {(uint8_t)log2_of((uint64_t)count)}};
}
static inline struct type type_with(struct type type, tilec_type elem) {
    type.elem = elem;
    return type;
}
static inline int type_extent(struct type type, int axis) { return 1 << type.bits[axis]; }

/* In an element's row-major index, the coordinate on `axis` starts at this bit. */
static inline int type_shift(struct type type, int axis) {
    int shift = 0;
    while (++axis < type.rank) shift += type.bits[axis];
    return shift;
}
static inline int type_bits(struct type type) { return type_shift(type, -1); }
static inline int type_count(struct type type) { return 1 << type_bits(type); }
static inline int type_bytes(struct type type) { return type_count(type) * elem_bytes(type.elem); }

static inline int type_length(struct type type, int axis) {
    return type_extent(type, axis) - type.padding[axis];
}
static inline struct type type_padded(struct type type) {
    for (int axis = 0; axis < MAX_RANK; axis++) type.padding[axis] = 0;
    return type;
}
bool type_has_padding(struct type type);
int type_elements(struct type type); /* without the padding */
struct type type_resized(struct type type, int axis, int length);
struct type type_transposed(struct type type); /* on its last two axes */

/* A shape of that rank in which the type's axes stand just before `end`. Its others have extent 1.
 */
struct type type_placed(struct type type, int end, int rank);

bool same_shape(struct type a, struct type b);
static inline bool same_type(struct type a, struct type b) {
    return a.elem == b.elem && same_shape(a, b);
}

/* "f32" or "f16[128, 64]". */
const char *type_text(struct arena *arena, struct type type);

/* ---- Operations ---- */

enum op {
#define OP(id, text, operands, rule, flags) OP_##id,
#include "ir/ops.def"
#undef OP
};

enum op_flag {
    PURE = 1 << 0,
    READS = 1 << 1,
    EACH = 1 << 2,
    COMMUTES = 1 << 3,
    CONTROL = 1 << 4,
    TILES = 1 << 5,
    THREADS = 1 << 6,
    IN_TENSOR = 1 << 7,
    IN_ARRAY = 1 << 8,
    VECTORS = 1 << 9,
};

/* For a GPU's emitter, whose switch names every operation. */
/* clang-format off */
#define CASE_CPU_OPERATIONS                                                                        \
    case OP_PACK: case OP_DOT_RUNS: case OP_ROWS: case OP_PICK: case OP_DECODED: case OP_ADDRESS:  \
    case OP_SCRATCH: case OP_NEXT_PROGRAM: case OP_APART: case OP_READ: case OP_WRITE:             \
    case OP_WRITE_THROUGH: case OP_READ_STRIDED: case OP_WRITE_STRIDED: case OP_READ_EDGE:         \
    case OP_WRITE_EDGE: case OP_GATHER: case OP_SCATTER: case OP_PREFETCH: case OP_READ_ATOMIC:    \
    case OP_UPDATE: case OP_PERMUTE: case OP_JOIN: case OP_LESSER: case OP_GREATER:                \
    case OP_DOT_HALVES: case OP_DOT_PAIRS: case OP_SHUFFLE_BYTES: case OP_AMX_ZERO:                \
    case OP_AMX_LOAD: case OP_AMX_STORE: case OP_AMX_DOT: case OP_DOT_SQUARE
/* clang-format on */

/* All but the last two: the operands and the result have one type, of that class. */
enum op_rule { RULE_NUMBER, RULE_BITS, RULE_INTEGER, RULE_FLOAT, RULE_F32, RULE_COMPARE, RULE_OWN };

struct op_info {
    const char *text;
    int operands;
    enum op_rule rule;
    unsigned flags;
};

extern const struct op_info op_table[];

static inline bool op_is(enum op op, unsigned flags) { return op_table[op].flags & flags; }

/* Min and max of floats skip NaN. A compare-and-swap compares bits. */
enum atomic { ATOMIC_ADD, ATOMIC_MIN, ATOMIC_MAX, ATOMIC_SWAP, ATOMIC_CAS };

/* A multiply-add may be two operations where that is faster. One that accumulates also keeps its
 * result in the register of its addend. */
enum fusing { ALWAYS_FUSED, FUSED_IF_FAST, ACCUMULATING };

enum { ROWS_PIECE = 16 }; /* the bytes of each row that OP_ROWS turns at once */

/* What is known of a branch's condition. */
enum odds { EVEN_ODDS, LIKELY, UNLIKELY };

/* What the words of a product's operands hold. Of mixed bytes, the left ones are unsigned. They may
 * be multiplied a nibble at a time, so that pairs of products fit 16 bits. */
enum word_kind { UNPACKED, MIXED_BYTES, MIXED_NIBBLES, SIGNED_BYTES, I16_HALVES, BF16_HALVES };

/* Where a warpgroup's product finds its operands in shared memory. An operand is rows of `swizzle`
 * bytes (32, 64 or 128; see swizzle_offset), and its offset is that of its first element.
 *   - A row runs along k, and each 8 rows are `block_bytes` after the last; or,
 *   - `transposed`, a row runs along m or n and goes on `panel_bytes` later, and each 8 values of k
 *     are `block_bytes` after the last. */
struct product {
    int n;
    struct shared_operand {
        int array; /* -1: in registers */
        int swizzle, block_bytes, panel_bytes;
        bool transposed;
    } a, b;
};

/* When a warpgroup's product in a loop is waited for. One that only feeds the next iteration is
 * deferred: it runs on until another has started, or the loop has ended. An overlapped one may also
 * start after the next iteration's first, and runs on until a `wgmma_wait` for all. */
enum start { START_AND_WAIT, START_DEFERRED, START_OVERLAPPED };

/* Constants in the code, which a kernel indexes at run time. Their count is a power of two. */
struct constants {
    int number, count;
    const uint32_t *words;
};

/* What an operation knows at compile time. ops.def names the ones that each uses. */
struct attrs {
    uint64_t imm;
    const struct matrix_unit *unit;
    const struct product *product;
    const int32_t *steps;
    const struct constants *table;
    int site;
    int16_t array, mbarriers;
    int16_t first, count;
    int printed; /* of a store to the log: 1 + the site whose elements it writes, or 0 */
    uint8_t tensor, axis;
    uint8_t combine; /* an enum op */
    uint8_t atomic;  /* an enum atomic */
    bool transposed;
    bool held, computed, continues, joins;
    bool divergent, fenced, from_zero;
    uint8_t start; /* an enum start */
    uint8_t split[2];
    int8_t along[MAX_AXES];
};

/* ---- Nodes and blocks ---- */

struct node {
    enum op op;
    int id; /* below kernel->node_count, for passes to index their own tables with */
    struct type type;
    int arg_count;
    struct node **args;
    struct attrs at;
    struct control *control; /* of a CONTROL operation */
    struct block *block;     /* NULL for constants and params */
    struct node *prev, *next;
    const struct place *place; /* or NULL */
};

/* A block sees its own args and earlier nodes, and what its owner sees. */
struct block {
    struct node *owner; /* NULL for a kernel's body */
    struct node *first, *last;
    int arg_count;
    struct node **args;
    bool open; /* a builder is still adding to it */
};

struct control {
    int block_count, result_count;
    struct block *blocks[2];
    struct node **results;
};

#define EACH_NODE(name, in) for (struct node *name = (in)->first; name; name = name->next)

/* Calls `visit` for each node of the block and the blocks in it, owners before their contents. */
void ir_walk(const struct block *block, void (*visit)(struct node *, void *), void *data);

/* Whether the node stands in the block, at any depth. */
bool ir_is_inside(const struct node *node, const struct block *block);

static inline bool ir_is_loop(const struct node *node) {
    return node->op == OP_FOR || node->op == OP_WHILE;
}

/* The node, or the owner around it, that stands directly in the block; NULL if there is none. */
struct node *ir_ancestor_in(struct node *node, const struct block *block);

/* How many loops the node stands in. */
int ir_loop_depth(const struct node *node);

/* A loop's carried values: the i-th one's initial value, its value in the block, and its next. */
static inline struct node *loop_initial(const struct node *loop, int i) {
    return loop->args[i + (loop->op == OP_FOR ? 3 : 0)];
}
static inline struct node *loop_carried(const struct node *loop, int i) {
    return loop->control->blocks[0]->args[i + (loop->op == OP_FOR)];
}
static inline struct node *loop_next(const struct node *loop, int i) {
    return loop->control->blocks[0]->last->args[i];
}

/* The scalar of which every element of the node is a copy, or NULL. */
struct node *ir_splat_of(struct node *node);

/* Whether every element is one constant; the second asks for a given integer, bool or float. */
bool ir_is_constant(struct node *node, uint64_t *bits);
bool ir_equals(struct node *node, int64_t value);

/* ---- Kernels ---- */

struct tensor {
    const char *name;
    int argument;
    tilec_type elem;
    int rank;
    tilec_param_kind access; /* in, out or inout */
    struct facts facts;
    struct node *extents[MAX_AXES]; /* params or constants; axes of one name share a node */
};

/* A piece of a group's shared memory. */
struct array {
    tilec_type elem; /* of every access to it */
    int bytes, alignment;
    int offset; /* set by the pass `pack` */

    /* For whole tiles: their type, and the axis along which neighbours lie side by side. */
    struct type tile;
    int fast_axis;
    int pitch; /* the elements from one row to the next; 0 for swizzled panels */

    bool ordered;   /* whoever made it also made the barriers and waits that order its accesses */
    bool untyped;   /* it holds bytes, which accesses of any type may read */
    bool mbarriers; /* it holds mbarriers */
    bool lasting;   /* it is used in the background at any time, so nothing else may lie there */
};

enum level {
    LEVEL_TILES,     /* no threads: what the front end makes and `ref` runs */
    LEVEL_SCHEDULED, /* tiles, with a GPU's copies, roles and waits spelled out */
    LEVEL_THREADS,   /* one thread's code: what emitters print and `sim` runs */
    LEVEL_VECTORS,   /* the same for a CPU: loops over vectors, and addresses */
};

struct node_table {
    struct node **slots;
    uint32_t *hashes; /* 0 for an empty slot; they spare a search most visits to nodes */
    int count, capacity;
};

/* Choices in a GPU's schedule that a table of tuned results may make. 0 leaves one open. */
struct hints {
    int padding; /* elements after each row of a tile in shared memory, where rows are padded */
    /* A left operand that a loop does not change: its fragments stay in registers, or are read from
     * shared memory in each iteration. */
    enum { OPERANDS_HELD = 1, OPERANDS_RELOADED } operands;
};

struct remark {
    const struct place *place;
    const char *text;
};

/* Lies in its job's scratch arena, with all of its nodes. */
struct kernel {
    struct job *job;
    const struct target *target;
    const struct place *place;
    struct plan *plan;
    tilec_compile_options options;
    struct hints hints;
    bool of_library; /* so its user cannot act on advice */
    bool backed_off; /* better choices of tiles did not fit */
    bool lenient;    /* no choice of tiles fits well, so put up with spills and short pipelines */
    bool may_add_threads, wants_threads; /* twice as many, in another attempt, to fit registers */
    bool may_spill;                      /* since all other choices would spill more */
    bool uneven; /* programs take longer or shorter along the grid's last axis */
    enum level level;
    int group_size;       /* of a thread kernel, and else 0: see threads.h */
    int workers;          /* on a GPU: the group's first threads, which share the tiles */
    int registers;        /* for each of them */
    int live_registers;   /* about the most that they need during a product */
    int spare_registers;  /* at all times, by the count of the pass `liveness` */
    int wanted_registers; /* if it failed for lack of them, and its target spills readily; or 0 */
    int argument_count;
    const char *argument_names[MAX_ARGUMENTS]; /* the source's; NULL for the log and views */
    LIST(struct tensor) tensors;               /* in the order of plan->tensors */
    LIST(struct array) arrays;
    LIST(const struct constants *) tables;
    LIST(struct remark) * notes; /* NULL unless they are wanted: see notes.h */
    struct block *body;
    int node_count;
    struct node_table leaves; /* constants and params, each made once */
};

/* Makes a kernel with an empty plan and no body. `name` may be any text. */
struct kernel *ir_new_kernel(struct job *job, const struct target *target, const char *name,
                             const struct place *place);

/* Both return the new one's index. */
int ir_add_tensor(struct kernel *kernel, struct tensor tensor);
int ir_add_array(struct kernel *kernel, struct array array);

/* A zeroed table with an entry for each node so far. */
#define NODE_TABLE(kernel, T) NEW_ARRAY(&(kernel)->job->scratch, T, (kernel)->node_count)

/* The parts of a tile's access to a tensor: a load, store, atomic, fetch or patch. */
static inline const struct tensor *access_tensor(const struct kernel *kernel,
                                                 const struct node *access) {
    return &kernel->tensors.items[access->at.tensor];
}
static inline struct node *access_index(const struct node *access, int axis) {
    return access->args[axis];
}
static inline struct node *access_limit(const struct kernel *kernel, const struct node *access,
                                        int axis) {
    return access->args[access_tensor(kernel, access)->rank + axis];
}
static inline struct node *access_value(const struct kernel *kernel, const struct node *access,
                                        int which) {
    return access->args[2 * access_tensor(kernel, access)->rank + which];
}

/* The type of the tile that it moves. */
struct type access_type(const struct kernel *kernel, const struct node *access);

/* How many low bits of an integer, or of each element, are sure to be zero. */
int ir_known_zeros(const struct kernel *kernel, struct node *node);

/* Whether nothing changes the tensor while the kernel runs. */
static inline bool tensor_is_constant(const struct tensor *tensor) {
    return tensor->access == TILEC_PARAM_IN && !tensor->facts.aliased;
}

void ir_print(const struct kernel *kernel, struct text *out);
void ir_print_param(const struct kernel *kernel, const struct param *param, struct text *out);
void ir_print_table(const struct constants *table, struct text *out); /* as a list in C or PTX */
void ir_print_node(const struct kernel *kernel, const struct node *node, struct text *out);

/* Fails with TILEC_INTERNAL_ERROR, naming the node and the pass, unless the kernel is well formed.
 */
void ir_verify(const struct kernel *kernel, const char *pass);

/* One element of an EACH operation other than a lookup. `from` is the type of its last operand.
 * This is the one place that defines arithmetic: folding, formulas and both interpreters use it. */
uint64_t ir_evaluate(enum op op, tilec_type type, tilec_type from, const uint64_t operands[3]);

/* The same for any such node. */
static inline uint64_t ir_evaluate_node(const struct node *node, const uint64_t operands[3]) {
    const struct constants *table = node->at.table;
    if (table) return table->words[operands[0] & (uint64_t)(table->count - 1)];
    return ir_evaluate(node->op, node->type.elem, node->args[node->arg_count - 1]->type.elem,
                       operands);
}
