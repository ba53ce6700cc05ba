/* The front end: source text to signatures, arguments to calls, and calls to tile IR. */
#pragma once

#include "ir/ir.h"

/* The language's limits; docs/language.md lists them for users. */
enum {
    MAX_SOURCE_BYTES = 1 << 20, /* of one file */
    MAX_FILES = 64,             /* a file and all that it imports */
    MAX_NAME_BYTES = 200,
    MAX_PARAMETERS = MAX_ARGUMENTS - 1, /* the log takes the last place */
    MAX_TYPE_PARAMS = 8,
    MAX_TUNES = 16,
    MAX_MEMBERS = 256,         /* of an enum */
    MAX_NESTING = 256,         /* of expressions, blocks and inlined calls together */
    MAX_CONTROL_DEPTH = 64,    /* of run-time loops and branches */
    MAX_INLINE_DEPTH = 32,     /* of calls */
    MAX_INLINED_SIZE = 200000, /* expressions and statements in a kernel, after inlining */
    MAX_TABLE_BYTES = 1 << 16, /* of one constant table */
    MAX_PRINTED = 1 << 16,     /* elements in one `print` */
};

/* The parser and the generator recurse up to MAX_NESTING deep, and a thread may have a stack of
 * only 512 KiB. This keeps a function's locals out of the frames of its recursive caller. */
#define OUT_OF_LINE __attribute__((noinline))

struct parameter {
    const char *name;
    const struct place *place;
    tilec_param_kind kind;
    tilec_type type; /* TILEC_NO_TYPE for a type parameter */
    int rank;
    bool optional;
    uint64_t may_alias;         /* a bit for each parameter whose view this one may share */
    const char *const *choices; /* these two are as in tilec_param_info */
    const char *extents[TILEC_MAX_RANK + 1];
};

static inline bool parameter_is_tensor(const struct parameter *parameter) {
    return parameter->kind != TILEC_PARAM_SCALAR && parameter->kind != TILEC_PARAM_CONST;
}

/* Text that an `import` finds by its path when no file does. A list ends with a NULL path. */
struct builtin_file {
    const char *path, *text;

    /* If not NULL, its own imports are not looked for, but are at these places in the list. */
    const int *imports;
    int import_count;
};

struct signature {
    const char *name;
    const struct place *place;
    int count;
    const struct parameter *parameters;
    const struct kernel_syntax *syntax;

    /* Its file and all that it imports. The first parses to the same module with these as the
     * built-in ones, whatever is on the disk. */
    const struct builtin_file *files;

    bool of_library; /* its names may differ from one release to the next */
};

struct module {
    int count;
    const struct signature *kernels;
    LIST(const char *) imports; /* the real path of each file that was read from the disk */
};

enum kernels_of { OF_FIRST_FILE, OF_ALL_FILES };

/* Parses the text and its imports into the job's kept arena, copying what it needs. `builtins` may
 * be NULL. The result never changes, so any number of threads may use it. */
const struct module *lang_parse(struct job *job, const char *path, const char *text, size_t length,
                                const struct builtin_file *builtins, enum kernels_of whose);

/* A kernel's arguments, checked against its signature. */
struct binding {
    struct call call; /* lang_bind sets count, and each argument's present, bits and view */
    tilec_type types[MAX_TYPE_PARAMS]; /* TILEC_NO_TYPE where nothing binds one */
    struct chosen {
        bool given;
        int64_t value;
    } tunes[MAX_TUNES]; /* the caller's values for the kernel's `const NAME = tune(...)`s */

    /* What BIND_SAMPLE made up, and so cannot be blamed for a false `require`. */
    bool sampled_constants; /* types or `const` parameters */
    bool sampled_values;    /* extents or scalars */
    bool sampled_extents;
};

enum bind_mode {
    BIND_LAUNCH, /* everything must be there */
    BIND_SHAPES, /* `out` tensors may be missing, and get dense views with no buffer */
    BIND_SAMPLE, /* so may anything else: types, extents and scalars get ordinary values */
};

/* Allocates nothing, since every launch calls it. Views' buffers and strides are not looked at. */
tilec_status lang_bind(const struct signature *signature, const tilec_arg *args, size_t count,
                       enum bind_mode mode, struct binding *binding);

/* The argument that is the same as leaving out this optional scalar. */
tilec_arg lang_default(const struct signature *signature, int index);

/* What an argument of this name is to lang_bind, and which one of its kind. */
struct meaning {
    enum { NAME_UNKNOWN, NAME_TYPE, NAME_PARAMETER, NAME_EXTENT, NAME_TUNE } kind;
    int index;
};
struct meaning lang_find_name(const struct signature *signature, const char *name);

/* The reverse. */
const char *lang_name(const struct signature *signature, struct meaning meaning);

static inline bool lang_has_name(const struct signature *signature, const char *name) {
    return lang_find_name(signature, name).kind != NAME_UNKNOWN;
}

/* What a compilation met of a `const NAME = tune(...)`. */
struct offer {
    LIST(int64_t) values; /* in the job's scratch arena */
    struct chosen taken;
};

/* The open choices of `tune`, in the order in which a compilation meets them. */
struct tuning {
    int count;
    int choices[MAX_TUNES]; /* how many each has; set by lang_generate, even when it fails */
    int ranked[MAX_TUNES];  /* likewise: how many of the first are for the planner to rank */
    bool for_one_call;      /* so that the planner may overrule a choice that is computed */
    int picked[MAX_TUNES];  /* which to take */
    struct offer *offers;   /* NULL, or MAX_TUNES for lang_generate to set, even when it fails */
    int size;               /* towards MAX_INLINED_SIZE; set by lang_generate, even when it fails */
    bool general;           /* where it can, take one that does not depend on the extents */
};

/* Makes tile IR for the binding's types, constants and facts, with the plan's name, guards,
 * requirements, grid and log sites. The plan points into the module, which must outlive it. */
struct kernel *lang_generate(struct job *job, const struct signature *signature,
                             const struct binding *binding, const struct target *target,
                             uint32_t flags, struct tuning *tuning);

/* Checks the plan's `require`s against a call. The message for a false one gives the values of the
 * names in it. Allocates nothing. */
tilec_status lang_check_requirements(const struct signature *signature, const struct plan *plan,
                                     const struct call *call);
