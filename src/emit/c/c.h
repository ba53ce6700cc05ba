/* What the parts of the C emitter share. */
#pragma once

#include "ir/uses.h"

struct emitter {
    const struct kernel *kernel;
    struct arena *arena;
    const struct uses *uses;
    int lanes;
    const char **terms;          /* by id: a name, a constant, or an expression in parentheses */
    int names, functions, lines; /* so far */
    int line;                    /* of the source */
    struct text helpers, outlined, *out;
    int depth;
    bool uses_amx;
};

#define FORMAT(e, ...) arena_printf((e)->arena, __VA_ARGS__)

/* ---- c.c ---- */

const char *c_term(struct emitter *e, struct node *node);

/* Has the macro of the prelude that defines some helpers called for these arguments, once. */
void c_need(struct emitter *e, const char *macro, const char *arguments);

/* ---- arithmetic.c ---- */

const char *c_type(struct emitter *e, struct type type);
const char *c_constant(struct emitter *e, tilec_type elem, uint64_t bits);

/* The expression for a node that has no blocks, and is neither a variable nor a leaf. */
const char *c_expression(struct emitter *e, const struct node *node);
