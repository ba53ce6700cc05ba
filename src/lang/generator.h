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

struct constant_table {
    struct tensor array;    /* its type and its extents, which are constants */
    LIST(uint64_t) entries; /* their bits, in row-major order */
};

struct value {
    enum value_kind {
        VALUE_NODE, /* a scalar or a tile */
        VALUE_LITERAL,
        VALUE_TYPE,
        VALUE_TENSOR,
        VALUE_SHARED,
        VALUE_TABLE,
        VALUE_NONE,    /* an optional tensor that was left out */
        VALUE_UNBOUND, /* a type or an extent that only such tensors have */
        VALUE_TEXT,
        VALUE_MEMBER, /* of an enum */
        VALUE_FUNCTION,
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
        const struct constant_table *table;
        const char *text; /* also the name of what was left out */
        struct {
            int count;
            const struct value *items;
        } results;
        struct {
            const struct definition *of;
            int index;
        } member;
        struct {
            const char *name;
            const struct function *function; /* NULL for a built-in one */
        } callee;
    };
};

/* How control may have reached a point: see jump.c. */
struct flow {
    unsigned ways; /* bit w: the last jump may have been of way w, or for GOES_ON there was none */
    struct node *taken[WAY_COUNT]; /* for flow_taken, where the ways leave it open */
};

/* What the first walk of a kernel learns about a loop or a call, for the second: see jump.c. */
struct foresight {
    bool stops;         /* the loop has a `break` or a `return` that is compiled */
    bool merges;        /* it is decided at run time which `return` ends the call */
    int count;          /* of the call's results */
    struct type *types; /* and theirs, if it merges */
};

/* A kernel's or an inlined function's locals. */
struct frame {
    const struct function *function;
    struct value *slots;
    struct frame *caller;
    const struct place *call;
    bool is_constant; /* it is that of a file's constant, and `call` a use of its name */
    int depth;

    struct flow flow;
    int control_depth;           /* at its start */
    struct foresight *foresight; /* or NULL, if it has no early `return` */
    LIST(struct value) returned; /* what each `return` has given */
    int merged_count;
    struct node **merged; /* the results so far, as if they were `var`s */
};

struct generator {
    struct job *job;
    struct builder b;
    struct kernel *kernel;
    const struct signature *signature;
    const struct binding *binding;
    struct frame *frame;
    LIST(const struct value *) constants; /* by a definition's index; NULL until it is used */

    LIST(struct foresight *) foresights; /* in the order in which a walk meets them */
    int foresights_met;
    bool second_walk, needs_second_walk;

    struct tuning *tuning;
    bool reports_drops;
    const struct expr *tune_sites[MAX_TUNES]; /* of the tuning's choices */

    int size, nesting, control_depth; /* so far, for the limits */
    const struct place *first_effect; /* or the first load that one could change */
    const char *speculating;          /* the operator whose side runs whatever its condition is */
    struct requirement *requirement;  /* being evaluated, in the frame `requirer` */
    const struct frame *requirer;
    struct known_view *views;

    /* For warnings. */
    int effects;
    int skips;       /* choices at compile time, which may have ruled out some code */
    uint64_t stored; /* bit i: there is a store to the i-th parameter */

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

/* A generator for a new, empty kernel. It has no signature, binding or frame yet. */
struct generator gen_begin(struct job *job, const struct target *target,
                           const struct function *function);

/* ---- signature.c ---- */

/* For once all of a module's files have been read. */
void settle_signature(struct job *job, struct kernel_syntax *kernel);

/* ---- value.c. The `what` of a check names the value's role, for the message. ---- */

static inline struct value value_of_node(struct node *node, enum stage stage) {
    return (struct value){VALUE_NODE, stage, .node = node};
}
static inline struct value tile_value(struct node *node) { return value_of_node(node, STAGE_RUN); }
static inline struct value value_of_type(tilec_type type) {
    return (struct value){VALUE_TYPE, .type = type};
}
static inline struct value value_of_member(const struct definition *enumeration, int index) {
    return (struct value){VALUE_MEMBER, .member = {enumeration, index}};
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
int value_member(struct generator *g, struct value value, const struct definition *enumeration,
                 const char *what);

/* The tensor, the shared array or the table, or NULL for any other value. */
const struct tensor *value_array(const struct generator *g, struct value value);

/* Fails, saying why, if the value is known later than this. */
void value_require_stage(struct generator *g, struct value value, enum stage stage,
                         const char *what);

/* Of compile-time values. */
bool value_truth(struct value value);
int64_t value_integer(struct generator *g, struct value value, const char *what);
int value_axis(struct generator *g, struct value value, struct type tile);

/* These keep a shape within the limits on rank and size. */
void shape_add_axis(struct generator *g, struct type *shape, int64_t length,
                    const struct place *place);
struct type shape_resized(struct generator *g, struct type shape, int axis, int64_t length,
                          const struct place *place);
void shape_add_extent(struct generator *g, struct type *shape, struct value extent);
void shape_check_size(struct generator *g, struct type shape, const struct place *place);

/* NumPy's broadcasting: false if there is no shape for both; and whether one stretches to another.
 */
bool shape_join(struct type a, struct type b, struct type *joined);
bool shape_stretches(struct type from, struct type to);

/* Drops leading axes of extent 1, until the shape has this rank. */
struct type shape_trimmed(struct type shape, int rank);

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
/* The new value of `old OP= x`, in the type of the old one. */
struct value gen_update(struct generator *g, const struct stmt *assignment, struct value old,
                        struct value x);
struct value gen_select(struct generator *g, const struct place *place, struct value condition,
                        struct value x, struct value y);
struct value gen_cast(struct generator *g, tilec_type type, struct value x);

/* The element type to which all of the values convert, and the shape to which they broadcast. */
tilec_type gen_common_type(struct generator *g, const char *name, const struct place *place,
                           int count, const struct value *values);
struct type gen_common_shape(struct generator *g, const char *name, const struct place *place,
                             int count, const struct value *values);

/* ---- expression.c ---- */

/* gen_results lets a call give none or several. */
struct value gen_expression(struct generator *g, const struct expr *expr);
struct value gen_results(struct generator *g, const struct expr *expr);

/* ---- call.c, and the files of the built-in functions ---- */

struct invocation {
    const char *name;
    const struct expr *expr; /* NULL if the arguments come as values */
    const struct place *place;
    int variant; /* from the function's table */
    int count;
    const struct expr **syntax; /* the arguments, in the order of the parameters */
    struct value *args;         /* and their values */
    struct value option;        /* VALUE_NONE unless it is given */
};

/* A table ends with a NULL name. */
struct builtin {
    const char *name;
    const char *usage; /* its arguments; those that are plain words here may be given by name */
    int least, most;   /* how many; a property has -1, and is not called */
    struct value (*generate)(struct generator *g, const struct invocation *call);
    int variant;
    bool takes_syntax;  /* it evaluates its own arguments, as x[...] there is a place, not a load */
    const char *option; /* one more argument, which is optional and goes only by name */
};

enum { MANY = MAX_PARAMETERS };

extern const struct builtin tile_builtins[], shape_builtins[], access_builtins[], host_builtins[],
    debug_builtins[], select_builtins[], reinterpret_builtins[], thread_builtins[];

struct value gen_call(struct generator *g, const struct expr *expr);

/* NULL if no built-in function or property has that name. */
const struct builtin *builtin_named(const char *name);

/* What an expression means where a function is wanted: there, only a local that is a function or a
 * type hides another function. */
struct value gen_callee(struct generator *g, const struct expr *expr);

/* Calls a function of the source, or an elementwise built-in one. */
struct value gen_apply(struct generator *g, struct value callee, int count, struct value *args);

/* ---- global.c: the names that are not locals ---- */

/* What the present file means by a name, or NULL. */
const struct definition *gen_definition(struct generator *g, const struct symbol *name,
                                        const struct place *place);

/* VALUE_UNBOUND if nothing has that name. */
struct value gen_global(struct generator *g, const struct expr *name);

/* ---- tile.c, shape.c, select.c, access.c ---- */

/* "the first argument of 'dot'", and that argument if it is a tile. */
const char *gen_role(struct generator *g, const struct invocation *call, int index);
struct node *gen_tile_argument(struct generator *g, const struct invocation *call, int index);

/* The shape that the arguments from `first` on spell out. */
struct type gen_shape_of(struct generator *g, const struct invocation *call, int first);

/* The same elements in row-major order, without regard to padding. */
struct node *gen_reshape(struct generator *g, struct node *x, struct type shape);

/* An index of any integer type, as an i32 that is outside whatever the original is outside of. */
struct node *gen_index(struct generator *g, struct value value, const char *what);

/* x's elements at the i32 coordinates on an axis, and 0 outside. The other axes are alike. */
struct node *gen_take(struct generator *g, struct node *x, struct node *ids, int axis);

/* The same for coordinates that are inside, in the padding too. */
struct node *gen_take_within(struct builder *b, struct node *x, struct node *ids, int axis);

/* The running sum from the axis's end, of a type that has arithmetic. */
struct node *gen_sum_backwards(struct generator *g, struct node *x, int axis);

/* The option `reverse`. */
bool gen_is_reversed(struct generator *g, const struct invocation *call);

struct node *gen_reduce(struct generator *g, enum op combine, struct node *x, int axis);
struct value gen_slice(struct generator *g, struct value tile, const struct expr *index);
struct value gen_load(struct generator *g, struct value tensor, const struct expr *index);
void gen_store(struct generator *g, const struct stmt *assignment);

/* ---- table.c ---- */

/* Of TYPE[entries...], and of view(table, TYPE, extents...). */
struct value gen_table(struct generator *g, tilec_type elem, const struct expr *index);
struct value gen_table_view(struct generator *g, const struct invocation *call, tilec_type elem);

/* The entries at these i32 places in row-major order, and 0 outside. A constant gives a constant.
 */
struct node *gen_lookup(struct generator *g, const struct constant_table *table,
                        struct node *index);
const char *table_text(struct generator *g, const struct constant_table *table);

/* ---- reinterpret.c ---- */

/* The parameter that a tensor is, or is a view of. */
int gen_parameter_of(const struct generator *g, int tensor);

/* As an i32. One that the source gives as a compile-time value is such a value here too. */
struct value gen_tensor_extent(struct generator *g, int index, int axis);

/* ---- debug.c ---- */

/* Prints how many elements of a store to the tensor are `outside` it, unless none is. */
void gen_report_drops(struct generator *g, const struct place *place, const char *tensor,
                      struct node *outside);

/* ---- warnings.c ---- */

void warn_of_declaration(struct generator *g, const struct stmt *stmt);
void warn_of_dropped_result(struct generator *g, struct value result);
void warn_of_idle_outputs(struct generator *g);

/* For a literal that is used as a float; and one that has taken these bits with no cast. */
void warn_of_truncation(struct generator *g, const struct literal *literal);
void warn_of_conversion(struct generator *g, struct value value, tilec_type type, uint64_t bits);

/* For the first of `size` indices on an axis. */
void warn_of_index(struct generator *g, const struct tensor *array, int axis, struct value index,
                   int size);

/* For a load and a store at indices that are the same in every program. */
void warn_of_race(struct generator *g, const struct place *place, const char *tensor);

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

/* ---- statement.c ---- */

/* A block of a loop or an `if`, or with no owner a function's body. */
void gen_statements(struct generator *g, const struct stmt *owner, const struct stmt *first);

/* ---- loop.c ---- */

struct node *gen_program(struct generator *g, int axis);
void gen_grid(struct generator *g, const struct stmt *stmt);
void gen_for(struct generator *g, const struct stmt *stmt);
void gen_for_const(struct generator *g, const struct stmt *stmt);
void gen_while(struct generator *g, const struct stmt *stmt);

/* ---- branch.c ---- */

/* All that the blocks of a loop or an `if` can change: the `var`s that it assigns, and if it has
 * jumps, the frame's merged results and flow. A NULL statement stands for a function's body. */
struct state {
    unsigned ways;
    int count;
    struct node **nodes;
};

struct state state_read(struct generator *g, const struct stmt *stmt);
void state_write(struct generator *g, const struct stmt *stmt, struct state state);

/* Goes one run-time loop or branch deeper. The caller lowers g->control_depth again. */
void gen_enter_control(struct generator *g, const struct place *place);
struct value gen_condition(struct generator *g, const struct expr *expr, const char *what);
void gen_if(struct generator *g, const struct stmt *stmt);

/* What is generated between these two is skipped where a jump has been taken. The first gives NULL
 * if none can have been. */
struct branch *gen_begin_guard(struct generator *g, const struct stmt *owner,
                               const struct place *place);
void gen_end_guard(struct generator *g, struct branch *guard);

/* ---- jump.c ---- */

/* Of a `return` or a declaration: one value, or any number as VALUE_RESULTS. */
struct value gen_values(struct generator *g, const struct stmt *stmt);

static inline bool flow_may(const struct generator *g, enum way way) {
    return g->frame->flow.ways >> way & 1;
}

static inline void flow_set(struct generator *g, unsigned ways) { g->frame->flow.ways = ways; }

/* A bool: whether a jump of this way has been taken, or one that leaves more. */
struct node *flow_taken(struct generator *g, enum way way);

/* Jumps of this way have arrived, and go on from here. */
void flow_land(struct generator *g, enum way way);

/* The next one of this walk. It is all zeros in the first. */
struct foresight *gen_foresight(struct generator *g);

void gen_jump(struct generator *g, const struct stmt *stmt);

/* Generates the present frame's function, and gives its results. */
struct value gen_body(struct generator *g);
