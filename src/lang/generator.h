/* What the generator's files share. It walks a kernel's syntax once, with the types and constants
 * of one binding, and checks and builds as it goes. Calls are inlined, and code that a compile-time
 * condition rules out is never looked at. */
#pragma once

#include "ir/build.h"
#include "lang/syntax.h"

/* When a value is known, earliest first. It follows from the source alone, and not from what the
 * builder manages to fold, so that better folding never changes which programs are accepted. */
enum stage {
    STAGE_COMPILE,
    STAGE_EXTENTS, /* to the host, from extents: a `const` can make it compile-time */
    STAGE_LAUNCH,  /* to the host, from scalar parameters too */
    STAGE_RUN,
};

struct value {
    enum value_kind {
        VALUE_NODE, /* a scalar or a tile */
        VALUE_LITERAL,
        VALUE_TYPE,
        VALUE_TENSOR,
        VALUE_SHARED,
        VALUE_NONE,    /* an optional tensor that was left out */
        VALUE_UNBOUND, /* a type or an extent that only such tensors have */
        VALUE_TEXT,
        VALUE_RESULTS, /* of a call that returns none or several */
    } kind;
    enum stage stage;
    const struct place *place; /* of the expression that gave it */
    union {
        struct node *node;
        const struct literal *literal;
        tilec_type type;
        int tensor;                  /* an index in kernel->tensors */
        const struct tensor *shared; /* whose `argument` is an index in kernel->arrays */
        const char *text;            /* also the name of what was left out */
        struct {
            int count;
            const struct value *items;
        } results;
    };
};

/* A kernel's or an inlined function's locals. */
struct frame {
    const struct function *function;
    struct value *slots;
    const struct frame *caller;
    const struct place *call;
    int depth;
};

struct generator {
    struct job *job;
    struct builder b;
    struct kernel *kernel;
    const struct signature *signature;
    const struct binding *binding;
    const struct frame *frame;

    struct tuning *tuning;
    bool reports_drops;
    const struct expr *tune_sites[MAX_TUNES]; /* of the tuning's choices */

    int size, nesting, control_depth; /* so far, for the limits */
    const struct place *first_effect; /* or the first load that one could change */
    const char *speculating;          /* the operator whose side runs whatever its condition is */
    struct requirement *requirement;  /* being evaluated, in the frame `requirer` */
    const struct frame *requirer;
    struct known_view *views;
    int log; /* the log's index in kernel->tensors, or -1 */
};

static inline struct arena *gen_arena(const struct generator *g) { return &g->job->scratch; }

/* ---- generate.c ---- */

/* Both add the calls that led there, and the type parameters, to the message. gen_fail's status is
 * TILEC_COMPILE_ERROR. */
PRINTF_LIKE(3, 4)
_Noreturn void gen_fail(struct generator *g, const struct place *place, const char *format, ...);
_Noreturn void gen_exit(struct generator *g, tilec_status status);

/* Counts towards MAX_INLINED_SIZE. */
void gen_grow(struct generator *g, const struct place *place, int size);

/* Goes one level deeper, within MAX_NESTING. The caller lowers g->nesting again. */
void gen_descend(struct generator *g, const struct place *place);

/* Notes a store, an atomic or a report, and fails where there may be none. */
void gen_effect(struct generator *g, const struct place *place, const char *what);

/* Evaluates a scalar parameter's default; `type` is TILEC_NO_TYPE for a type parameter. */
void gen_default(struct job *job, tilec_type type, struct parameter_syntax *detail);

/* ---- value.c. The `what` of a check names the value's role, for the message. ---- */

static inline struct value value_of_node(struct node *node, enum stage stage) {
    return (struct value){VALUE_NODE, stage, .node = node};
}
static inline struct value value_of_type(tilec_type type) {
    return (struct value){VALUE_TYPE, .type = type};
}
static inline struct value no_value(void) { return (struct value){.kind = VALUE_RESULTS}; }
static inline enum stage later_stage(enum stage a, enum stage b) { return a > b ? a : b; }
static inline bool value_is_data(struct value value) {
    return value.kind == VALUE_NODE || value.kind == VALUE_LITERAL;
}
struct value value_of_literal(struct generator *g, struct literal literal);
struct value value_of_bool(struct generator *g, bool truth);

/* "f16[64, 32]", "the literal 1.5", "the tensor 'x'" and so on. */
const char *value_text(struct generator *g, struct value value);
const char *shape_text(struct generator *g, struct type shape);

/* Fails with "WHAT must be WANTED, but is ...". */
_Noreturn void value_refuse(struct generator *g, struct value value, const char *what,
                            const char *wanted);

/* A scalar or a tile; a literal becomes an i32 or an f32. */
struct node *value_node(struct generator *g, struct value value, const char *what);

/* The same, converted to an element type, which must lose nothing. */
struct node *value_as(struct generator *g, struct value value, tilec_type type, const char *what);

/* A tile of one element becomes a scalar, and a larger one fails. */
struct value value_scalar(struct generator *g, struct value value, const char *what);

struct node *value_tile(struct generator *g, struct value value, const char *what);
tilec_type value_type(struct generator *g, struct value value, const char *what);

/* Fails, saying why, if the value is known later than this. */
void value_require_stage(struct generator *g, struct value value, enum stage stage,
                         const char *what);

/* Of compile-time values. */
bool value_truth(struct value value);
int64_t value_integer(struct generator *g, struct value value, const char *what);
int value_axis(struct generator *g, struct value value, struct type tile);

/* Adds an axis to a shape, within the limits on rank and size. */
void shape_add_bits(struct generator *g, struct type *shape, int bits, const struct place *place);
void shape_add_extent(struct generator *g, struct type *shape, struct value extent);
void shape_check_size(struct generator *g, struct type shape, const struct place *place);

/* NumPy's broadcasting: false if there is no shape for both; and whether one stretches to another.
 */
bool shape_join(struct type a, struct type b, struct type *joined);
bool shape_stretches(struct type from, struct type to);

/* Whether every value of one type is also one of the other, and the smallest type that so holds
 * two others (TILEC_NO_TYPE if none does). */
bool elem_holds(tilec_type wide, tilec_type narrow);
tilec_type elem_join(tilec_type a, tilec_type b);

/* ---- operation.c: elementwise operators and functions ---- */

struct operation;

/* NULL if no function has that name. */
const struct operation *operation_named(const char *name);
int operation_arity(const struct operation *operation);
struct value gen_operation(struct generator *g, const struct operation *operation,
                           const struct place *place, const struct value *operands);

struct value gen_unary(struct generator *g, enum token_kind token, const struct place *place,
                       struct value x);
struct value gen_binary(struct generator *g, enum token_kind token, const struct place *place,
                        struct value x, struct value y);
struct value gen_select(struct generator *g, const struct place *place, struct value condition,
                        struct value x, struct value y);
struct value gen_cast(struct generator *g, tilec_type type, struct value x);

/* The element type to which all of the values convert. */
tilec_type gen_common_type(struct generator *g, const char *name, const struct place *place,
                           int count, const struct value *values);

/* ---- expression.c ---- */

/* gen_results lets a call give none or several. */
struct value gen_expression(struct generator *g, const struct expr *expr);
struct value gen_results(struct generator *g, const struct expr *expr);

/* ---- call.c, and the files of the built-in functions ---- */

struct invocation {
    const char *name;
    const struct expr *expr;
    const struct place *place;
    int variant; /* from the function's table */
    int count;
    struct expr *const *syntax; /* the arguments, or NULL if they come as values */
    struct value *args;         /* and their values */
};

/* A table ends with a NULL name. */
struct builtin {
    const char *name;
    const char *usage; /* its arguments */
    int least, most;   /* how many; a property has -1, and is not called */
    struct value (*generate)(struct generator *g, const struct invocation *call);
    int variant;
    bool takes_syntax; /* it evaluates its own arguments, as x[...] there is a place, not a load */
};

enum { MANY = MAX_PARAMETERS };

extern const struct builtin tile_builtins[], access_builtins[], host_builtins[], debug_builtins[],
    select_builtins[], reinterpret_builtins[], thread_builtins[];

struct value gen_call(struct generator *g, const struct expr *expr);

/* Calls the function or the elementwise built-in one that an expression names. */
struct value gen_apply(struct generator *g, const struct expr *name, int count, struct value *args);

/* A name that is no local. */
struct value gen_global(struct generator *g, const struct expr *name);

/* ---- tile.c, select.c, access.c ---- */

/* Each element's coordinate on an axis. */
struct node *gen_coordinates(struct generator *g, struct type shape, int axis);

/* An index of any integer type, as an i32 that is outside whatever the original is outside of. */
struct node *gen_index(struct generator *g, struct value value, const char *what);

struct node *gen_reduce(struct generator *g, enum op combine, struct node *x, int axis);
struct value gen_slice(struct generator *g, struct value tile, const struct expr *index);
struct value gen_load(struct generator *g, struct value tensor, const struct expr *index);
void gen_store(struct generator *g, const struct stmt *assignment);

/* ---- debug.c ---- */

/* Prints how many elements of a store to the tensor are `outside` it, unless none is. */
void gen_report_drops(struct generator *g, const struct place *place, const char *tensor,
                      struct node *outside);

/* ---- threads.c ---- */

/* The second refuses barriers and shuffles that only some threads would reach. */
void gen_begin_threads(struct generator *g, const struct expr *size);
void gen_end_threads(struct generator *g);

void gen_shared(struct generator *g, const struct stmt *stmt);

/* What OP_LOAD, OP_STORE or OP_ATOMIC with those values is, for a shared array. */
struct node *gen_shared_access(struct generator *g, enum op op, const struct tensor *array,
                               enum atomic atomic, struct node *const *indices, int count,
                               struct node *const *values);

/* ---- host.c: what the host works out ---- */

/* For a value that is known by STAGE_LAUNCH. Each step counts as an expression. */
const struct formula *gen_formula(struct generator *g, struct node *node);

/* Makes a value that depends on extents a compile-time one, under a guard. */
struct value gen_constant(struct generator *g, struct value value, const char *what);
void gen_require(struct generator *g, const struct stmt *stmt);
void gen_mention(struct generator *g, const char *name, struct value value);

/* ---- statement.c, control.c ---- */

void gen_statements(struct generator *g, const struct stmt *first);
struct node *gen_program(struct generator *g, int axis);
void gen_grid(struct generator *g, const struct stmt *stmt);
void gen_for(struct generator *g, const struct stmt *stmt);
void gen_for_const(struct generator *g, const struct stmt *stmt);
void gen_while(struct generator *g, const struct stmt *stmt);
void gen_if(struct generator *g, const struct stmt *stmt);
