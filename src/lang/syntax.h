/* The syntax tree. The parser has already tied each local name to a slot in its function's frame;
 * types, and what the other names mean, wait for a kernel's arguments. */
#pragma once

#include "lang/lang.h"
#include "lang/lex.h"
#include "lang/literal.h"

/* ---- Expressions ---- */

/* The comments list the parts. */
enum expr_kind {
    EXPR_LITERAL,
    EXPR_BOOL,
    EXPR_TYPE,
    EXPR_TEXT,
    EXPR_NONE,
    EXPR_NAME,
    EXPR_UNARY,  /* operand */
    EXPR_CHAIN,  /* operand, steps...: binary operators applied in turn, so that no length nests */
    EXPR_STEP,   /* right operand */
    EXPR_CHOICE, /* condition, if true, if false */
    EXPR_CALL,   /* callee, arguments... */
    EXPR_INDEX,  /* tensor, tile or table, subscripts...; or a type, entries... */
    EXPR_WINDOW, /* start, size, step, end: only as a subscript */
    EXPR_WHOLE,  /* `:`, which is only a subscript too */
    EXPR_ROW,    /* entries...: in brackets, as an entry of a table */
    EXPR_NAMED,  /* value: only as an argument, written `symbol = value` */
};

enum { WINDOW_STEP = 2, WINDOW_END }; /* these parts may be NULL */

struct expr {
    enum expr_kind kind;
    int count;
    struct expr **parts;
    struct place place;
    union {
        const struct literal *literal;
        bool truth;
        tilec_type type;
        const char *text;
        struct {
            const struct symbol *symbol;
            int slot;        /* -1 unless it is a local */
            uint32_t length; /* of the name in the source */
        };
        enum token_kind token; /* of a unary operator or a step */
        struct {
            int tune;   /* of a call: its index in kernel_syntax.tunes, or -1 */
            bool plain; /* it has one, and its choices are all written as numbers */
        };
    };
};

/* ---- Statements ---- */

enum stmt_kind {
    STMT_LET, /* also `var` and `const`, which the locals tell apart */
    STMT_ASSIGN,
    STMT_CALL,
    STMT_IF,
    STMT_FOR,
    STMT_FOR_CONST,
    STMT_WHILE,
    STMT_GRID,
    STMT_REQUIRE,
    STMT_SHARED,
    STMT_JUMP,
};

/* The ways in which a statement can end. Each leaves more behind than the one before. */
enum way { GOES_ON, CONTINUES, BREAKS, RETURNS, WAY_COUNT };

struct loop_range {
    int slot;
    struct expr *low, *high, *step; /* the step may be NULL */
};

struct arm {
    struct expr *condition; /* NULL for a last `else` */
    struct stmt *body;
};

/* An `if` with more arms than this is not nested all the way: see gen_if. */
enum { NESTED_ARMS = 8 };

struct stmt {
    enum stmt_kind kind;
    struct place place;
    struct stmt *next;

    struct expr *target;    /* of an assignment */
    enum token_kind update; /* its operator, or TOKEN_ASSIGN */
    struct expr *value;     /* or the condition */
    int slot, slot_count;   /* the locals that it declares */

    LIST(struct loop_range) ranges;
    LIST(struct arm) arms;
    struct stmt *body;
    LIST(int) assigned; /* the outer `var`s that a loop or an `if` assigns */
    bool has_jumps;     /* a loop or an `if` has a `continue`, a `break` or a `return` in it */

    enum way way;                /* of a jump */
    LIST(struct expr *) results; /* of a `return` */
};

/* ---- Functions and kernels ---- */

struct local {
    const struct symbol *symbol;
    struct place place;
    enum local_kind { LOCAL_PARAMETER, LOCAL_LET, LOCAL_VAR, LOCAL_CONST, LOCAL_COUNTER } kind;

    /* For warnings. */
    int depth;
    int uses; /* to be assigned is not one */
    bool is_assigned;
    bool hides_var; /* of an outer block, in the slot `hidden` */
    int hidden;
};

struct file {
    int index;
    uint64_t sees; /* bit i: file i is imported, directly or not */
};

struct function {
    const char *name;
    struct place place;
    const struct file *file;
    int parameter_count; /* they have the first slots */
    LIST(struct local) locals;
    LIST(struct expr *) defaults; /* for each parameter, or NULL; a kernel has its own kind */
    struct stmt *body;
    bool returns_early; /* a `return` stands in one of its loops or branches */
};

/* What a file offers by name, to itself and to the files that import it. */
struct definition {
    enum definition_kind { DEFINES_FUNCTION, DEFINES_CONSTANT, DEFINES_ENUM } kind;
    int index;                   /* in the module */
    struct function function;    /* the other kinds have only its name, place and file */
    const struct expr *value;    /* of a constant */
    LIST(const char *) members;  /* of an enum, with a NULL after the last */
    struct definition *namesake; /* in another file */
};

/* The definition of a name that a file sees: its own, or else an imported one, or NULL. If two
 * imports have one, the second goes to *rival. */
const struct definition *find_definition(const struct file *file, const struct symbol *name,
                                         const struct definition **rival);

static inline bool is_own_constant(const struct file *file, const struct symbol *name) {
    const struct definition *rival, *found = find_definition(file, name, &rival);
    return found && found->kind == DEFINES_CONSTANT && found->function.file == file;
}

struct parameter_syntax {
    int type_parameter;                   /* or -1 */
    struct token type_name;               /* as it is written */
    const struct definition *enumeration; /* which that names, or NULL */
    struct extent_syntax {
        struct expr *expr;
        const char *text;
        uint32_t start; /* of the text, in the source */
        int name;       /* the index of the extent's name, or -1 for an expression */
    } extents[MAX_AXES];
    LIST(struct token) aliases;

    /* A scalar's default: bits where its type is fixed, and otherwise a literal. */
    struct expr *fallback;
    uint64_t fallback_bits;
    struct literal fallback_literal;
};

enum { MAX_EXTENT_NAMES = MAX_PARAMETERS * MAX_AXES };

/* The slots start with the type parameters, then the parameters, then the names of extents. */
struct kernel_syntax {
    struct function function;
    int type_count, extent_count;
    const struct expr *threads; /* or NULL */
    LIST(struct parameter) parameters;
    LIST(struct parameter_syntax) details;
    LIST(const struct symbol *) tunes; /* each NAME of a `const NAME = tune(...)` */
    bool has_ranked_tunes;
};

static inline int parameter_slot(const struct kernel_syntax *kernel, int index) {
    return kernel->type_count + index;
}
static inline int extent_slot(const struct kernel_syntax *kernel, int name) {
    return kernel->type_count + kernel->parameters.count + name;
}
static inline const char *slot_name(const struct function *function, int slot) {
    return function->locals.items[slot].symbol->text;
}
/* The functions that an extent's expression may call; EXTENT_FUNCTIONS for any other name. */
enum extent_function { EXTENT_MIN, EXTENT_MAX, EXTENT_CDIV, EXTENT_POW2, EXTENT_FUNCTIONS };
enum extent_function extent_function(const struct expr *callee);
