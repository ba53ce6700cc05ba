/* Source text to tokens, one at a time. */
#pragma once

#include "base/job.h"
#include "base/number.h"

enum token_kind {
    TOKEN_END,
    TOKEN_NAME,
    TOKEN_TYPE,
    TOKEN_INTEGER,
    TOKEN_REAL,
    TOKEN_TEXT,
    TOKEN_UPDATE, /* `+=` and its like */
#define WORD(id, text) TOKEN_##id,
#define MARK(id, text, precedence) TOKEN_##id,
#include "lang/tokens.def"
#undef WORD
#undef MARK
    TOKEN_COUNT
};

struct token_info {
    const char *text; /* NULL where the spelling varies */
    int precedence;
};

extern const struct token_info token_table[TOKEN_COUNT];

/* A word. A module has one symbol for each spelling. */
struct symbol {
    const char *text;
    enum token_kind kind;
    tilec_type type;                /* which it names */
    struct definition *definitions; /* of this name, in any file */
    struct function *kernel;        /* the last of this name */
    const struct symbol *owner;     /* of a dotted name: what stands before the dot */
    int slot;                       /* while parsing: the local that it means here, or -1 */
    struct symbol *next;
};

struct symbols {
    struct job *job;
    int definition_count;
    struct symbol *buckets[2048];
};

/* The table lies in the job's scratch arena, and the symbols in its kept one. */
struct symbols *symbols_new(struct job *job);
struct symbol *symbol_intern(struct symbols *symbols, const char *text, size_t length);

struct token {
    enum token_kind kind;
    struct place place;
    int length;
    union {
        struct symbol *symbol; /* of any word */
        uint64_t integer;
        struct {
            double wide;
            float narrow;
        } real;
        const char *text;       /* without its quotes and escapes */
        enum token_kind update; /* the operator */
    };
};

struct lexer {
    struct job *job;
    struct symbols *symbols;
    const struct source *source;
    const char *at;
    struct place last; /* of the latest token */
};

/* Copies the text into the kept arena, without a byte-order mark. Fails unless it is UTF-8 text. */
struct lexer lex_begin(struct symbols *symbols, const char *path, const char *text, size_t length);
struct token lex_next(struct lexer *lexer);
