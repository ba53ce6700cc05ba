/* An operation is kernels of kernels/ behind a signature that takes any number of batch axes.
 * declare.h says how to write one.
 *
 * A call is checked here against the caller's own tensors, so that errors speak of those. Then the
 * batch axes are rearranged into the few that the kernels have, and a route (see route.h) launches
 * those with the same argument names. Names that the operation does not know go to them too. */
#pragma once

#include "runtime/runtime.h"

#include <string.h>

enum { MAX_OPERANDS = 26, LETTERS = 26 };

/* Sets of types, with a bit for each. */
enum {
    FLOATS = 1 << TILEC_F16 | 1 << TILEC_BF16 | 1 << TILEC_F32,
    VECTOR_TYPES = FLOATS | 1 << TILEC_I8 | 1 << TILEC_U8,
    INDEX_TYPES = 1 << TILEC_I32 | 1 << TILEC_I64,
    INTEGERS = (2 << TILEC_U64) - (1 << TILEC_I8),
    ALL_TYPES = (2 << TILEC_F64) - (1 << TILEC_BOOL),
};

/* Types and extents are named by single capital letters, the same ones as in the kernel. The types
 * I and J are i32 or i64. */
struct operand {
    const char *name;
    tilec_param_kind kind;
    char type_letter; /* or 0 for this: */
    tilec_type type;
    /* A letter for each, after "..." if batch axes come first. NULL for a scalar. */
    const char *axes;
    int length; /* of `axes` */
    bool optional, has_default;
    bool is_usual; /* it is optional, but a sample of a call has it */
    double default_value;
    unsigned types;             /* what its type letter may be, if not the operation's `types` */
    const char *const *choices; /* the names of an integer's values from 0 up, and then NULL */
};

struct route;
struct invocation;

struct operation {
    const char *name;
    struct operand operands[MAX_OPERANDS];
    unsigned types;    /* that a type letter may be, if not FLOATS; one left open is as T is */
    int batch_axes;    /* that the kernels have */
    bool broadcasts;   /* the inputs' batch axes need not be equal */
    bool in_place;     /* an output may be the same view as an input */
    bool calls_others; /* its route uses route_call */
    char joins_batch;  /* an axis that is as good as a batch axis for the tensors that have it */

    bool is_uncommon; /* so the CPU's baseline has only its plain variants in f32 */

    const char *file;  /* FILE.tile and its imports have its kernels; by default NAME.tile */
    bool names_kernel; /* that file has one, which takes the operation's name */

    /* Optional: names the tensors to which the declared shapes do not apply in this call. */
    void (*set_aside)(struct invocation *in);
    /* Optional: checks what the shapes cannot say, and adds letters and arguments. */
    tilec_status (*prepare)(struct invocation *in);
    /* Optional: makes the launches. By default there is one, of the kernel NAME. */
    tilec_status (*route)(struct route *route);
};

/* All that are declared, and then NULL. The build writes the list. */
extern const struct operation *const operations[];

/* The kernels that an operation launches. Each operation has a module of its own. */
tilec_status library_module(const char *name, tilec_module **module);

/* The operation once more, with a module of its own for the caller to release. */
tilec_status library_copy(const char *name, tilec_module **module, tilec_kernel **kernel);

/* Literals with the same text mostly have the same address. */
static inline bool same_name(const char *a, const char *b) {
    return a == b || (a[0] == b[0] && strcmp(a, b) == 0);
}

static inline bool operand_is_batched(const struct operand *operand) {
    return operand->axes && operand->axes[0] == '.';
}

/* The letters of the axes that follow the batch axes, and how many there are. */
static inline const char *operand_axes(const struct operand *operand) {
    return operand->axes + (operand_is_batched(operand) ? strlen("...") : 0);
}
static inline int operand_rank(const struct operand *operand) {
    return operand->length - (int)(operand_axes(operand) - operand->axes);
}

/* ---- One call of an operation ---- */

struct invocation {
    const struct operation *operation;
    const struct signature *signature;
    bool is_sample;   /* what is missing will be made up */
    struct call call; /* `present` for each operand, and the tensors' views */

    uint32_t known; /* a bit for each letter that has a value */
    struct letter {
        int64_t value;
        int operand; /* which gave it, or -1 if it was given by name */
    } letters[LETTERS];

    uint32_t aside;  /* a bit for each tensor that has no batch, and whose shape `prepare` checks */
    uint32_t packed; /* and for each whose last axis counts bytes, which `prepare` checks too */
    uint32_t implied; /* a bit for each letter whose axis the caller's tensors lack */

    int batch_rank;
    int64_t batch[TILEC_MAX_RANK];

    /* The kernels' arguments. The tensors are added last, once their batch axes are fitted. */
    int count;
    bool passes_on; /* some of them have names that the operation does not know */
    tilec_arg args[MAX_ARGUMENTS + MAX_TUNES];
};

/* Sorts and checks the arguments, with the meaning that `mode` has for lang_bind. Required tensors
 * that it lets be missing get dense views with no buffer. */
tilec_status invocation_bind(struct invocation *in, const tilec_arg *args, size_t count,
                             enum bind_mode mode);

/* The dense view that a bound invocation implies for a tensor, without the axes of the letters
 * that have a bit in `left_out`. */
tilec_status invocation_output(const struct invocation *in, int index, uint32_t left_out,
                               tilec_tensor *tensor);

static inline bool invocation_knows(const struct invocation *in, char letter) {
    return in->known >> (letter - 'A') & 1;
}
static inline int64_t invocation_value(const struct invocation *in, char letter) {
    return in->letters[letter - 'A'].value;
}

/* Gives a letter a value, which must agree with any that it has. `operand` is the one to blame. */
tilec_status invocation_learn(struct invocation *in, char letter, int64_t value,
                              const char *operand);

/* Gives a letter this value if it has none. */
static inline void invocation_assume(struct invocation *in, char letter, int64_t value) {
    if (invocation_knows(in, letter)) return;
    in->known |= 1u << (letter - 'A');
    in->letters[letter - 'A'] = (struct letter){value, -1};
}

/* Gives a tensor that was set aside the extents of `shape`, as NumPy would, and takes it back. */
tilec_status invocation_broadcast(struct invocation *in, const char *name,
                                  const tilec_tensor *shape);

int invocation_index(const struct invocation *in, const char *name);
const struct argument *invocation_argument(const struct invocation *in, const char *name);

static inline bool invocation_has(const struct invocation *in, const char *name) {
    return invocation_argument(in, name)->present;
}

static inline void invocation_set_aside(struct invocation *in, const char *name) {
    if (invocation_has(in, name)) in->aside |= 1u << invocation_index(in, name);
}

/* Gives a tensor an axis of extent 1 for this letter, before its last `later` axes. */
void invocation_imply_axis(struct invocation *in, const char *name, char letter, int later);

/* Whether the caller gave this operand, and it has the batch axes. */
static inline bool invocation_is_batched(const struct invocation *in, int index) {
    return operand_is_batched(&in->operation->operands[index]) &&
           in->call.arguments[index].present && !(in->aside >> index & 1);
}

/* The value of a scalar that was given, or that has a default. */
double invocation_real(const struct invocation *in, const char *name);

/* The same for an integer or a bool, with `fallback` for one that was not given. */
static inline int64_t invocation_integer(const struct invocation *in, const char *name,
                                         int64_t fallback) {
    const struct argument *argument = invocation_argument(in, name);
    return argument->present ? (int64_t)argument->bits : fallback;
}

tilec_status invocation_pass(struct invocation *in, tilec_arg arg);

/* "'a' is f32[2, 3]", or "K is given as 3": where a letter got its value. */
struct origin {
    char text[64 + sizeof(struct view_text)];
};
struct origin invocation_origin(const struct invocation *in, char letter);

PRINTF_LIKE(2, 3)
tilec_status invocation_refuse(const struct invocation *in, const char *format, ...);

/* ---- Batch axes ---- */

/* What is left of the batch for the host to loop over. */
struct batch_loop {
    int rank;
    struct batch_axis {
        int64_t extent;
        int64_t strides[MAX_OPERANDS];
    } axes[TILEC_MAX_RANK];
    int64_t at[TILEC_MAX_RANK];
};

/* Changes an invocation's resolved views into the kernel's, at the start of the loop. */
void batch_begin(struct invocation *in, struct batch_loop *loop);

/* Moves the views on, and returns false after the last turn. */
bool batch_next(struct invocation *in, struct batch_loop *loop);
