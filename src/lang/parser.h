/* What the parser's files share. It descends recursively with one token of lookahead, and each
 * function has its rule of the grammar above it. In the rules, list(x) is any number of x with
 * commas between them and perhaps one after. */
#pragma once

#include "lang/syntax.h"

struct import {
    const char *path;
    struct place place;
};

struct shadowed {
    struct symbol *symbol;
    int slot;
};

struct parser {
    struct job *job;
    struct lexer lexer;
    struct token previous, token, next;
    struct place taken; /* just after the last token that was taken */
    int depth;

    /* The file, and what has been found in it. */
    struct file *file;
    LIST(struct import) imports;
    LIST(struct kernel_syntax *) kernels;

    /* The function or kernel that is being read. */
    struct function *function;
    struct kernel_syntax *kernel;
    LIST(struct shadowed) scope; /* the locals in scope, with what their names meant before */
    LIST(int) assignments;       /* the slot of each assignment to a `var` so far */
    int loops, jumps;            /* the loops around this point, and the jumps before it */
};

#define parse_fail(p, place, ...) fail((p)->job, TILEC_COMPILE_ERROR, place, __VA_ARGS__)

/* ---- parser.c ---- */

struct parser parse_begin(struct lexer lexer, struct file *file);
struct token parse_take(struct parser *p);
bool parse_accept(struct parser *p, enum token_kind kind);
void parse_expect(struct parser *p, enum token_kind kind);
struct token parse_name(struct parser *p);
struct token parse_member(struct parser *p); /* any word, since it only ever follows a dot */
_Noreturn void parse_expected(struct parser *p, const char *what);

/* For a word that is not reserved. */
bool parse_sees_word(const struct parser *p, const char *word);
bool parse_accept_word(struct parser *p, const char *word);

/* Loops over a list whose opening mark has been taken: whether an item follows the `count` so far.
 */
bool parse_more(struct parser *p, int count, enum token_kind close);

/* Goes one level deeper, within MAX_NESTING. The caller lowers p->depth again. */
void parse_descend(struct parser *p);

/* Gives the name a new slot, until the scope is cut back to an earlier p->scope.count. */
int parse_declare(struct parser *p, struct token name, enum local_kind kind);
void parse_declare_parameter(struct parser *p, struct token name);
void parse_leave_scope(struct parser *p, int count);

/* ---- The grammar, from the bottom up ---- */

struct expr *parse_expression(struct parser *p);
void parse_body(struct parser *p);
void parse_signature(struct parser *p);
void parse_file(struct parser *p);
