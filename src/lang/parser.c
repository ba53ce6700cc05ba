/* The parser's means: tokens, lists, depth and scopes. */
#include "lang/parser.h"

#include "lang/hints.h"

#include <string.h>

struct parser parse_begin(struct lexer lexer, struct file *file) {
    struct parser p = {.job = lexer.job, .lexer = lexer, .file = file};
    p.token = lex_next(&p.lexer);
    p.next = lex_next(&p.lexer);
    return p;
}

struct token parse_take(struct parser *p) {
    struct token token = p->previous = p->token;
    p->taken = place_after(token.place, token.place.offset + (size_t)token.length);
    p->token = p->next;
    p->next = lex_next(&p->lexer);
    return token;
}

bool parse_accept(struct parser *p, enum token_kind kind) {
    if (p->token.kind != kind) return false;
    parse_take(p);
    return true;
}

static const char *token_description(struct parser *p) {
    if (p->token.kind == TOKEN_END) return "the end of the file";
    if (p->token.kind == TOKEN_TEXT) return "a string";
    return arena_printf(&p->job->scratch, "'%.*s'", min_int(p->token.length, MAX_NAME_BYTES),
                        p->lexer.source->text + p->token.place.offset);
}

void parse_expected(struct parser *p, const char *what) {
    parse_fail(p, &p->token.place, "expected %s, but found %s%s", what, token_description(p),
               hint_for_syntax(p));
}

void parse_expect(struct parser *p, enum token_kind kind) {
    if (parse_accept(p, kind)) return;
    /* A semicolon is missed where it should be, which may be lines before the next token. */
    if (kind == TOKEN_SEMICOLON)
        parse_fail(p, &p->taken, "expected ';' before %s%s", token_description(p),
                   hint_for_syntax(p));
    parse_expected(p, arena_printf(&p->job->scratch, "'%s'", token_table[kind].text));
}

static bool is_reserved(enum token_kind kind) {
    return kind == TOKEN_TYPE || (kind >= TOKEN_KERNEL && kind <= TOKEN_NONE);
}

struct token parse_member(struct parser *p) {
    return is_reserved(p->token.kind) ? parse_take(p) : parse_name(p);
}

struct token parse_name(struct parser *p) {
    enum token_kind kind = p->token.kind;
    if (is_reserved(kind))
        parse_fail(p, &p->token.place, "expected a name, but '%s' is a reserved word",
                   p->token.symbol->text);
    if (kind != TOKEN_NAME) parse_expected(p, "a name");
    return parse_take(p);
}

bool parse_sees_word(const struct parser *p, const char *word) {
    return p->token.kind == TOKEN_NAME && strcmp(p->token.symbol->text, word) == 0;
}

bool parse_accept_word(struct parser *p, const char *word) {
    return parse_sees_word(p, word) && parse_accept(p, TOKEN_NAME);
}

bool parse_more(struct parser *p, int count, enum token_kind close) {
    if (count && p->token.kind != close && !parse_accept(p, TOKEN_COMMA))
        parse_expected(p, arena_printf(&p->job->scratch, "',' or '%s'", token_table[close].text));
    return !parse_accept(p, close);
}

void parse_descend(struct parser *p) {
    if (++p->depth > MAX_NESTING)
        parse_fail(p, &p->token.place, "the nesting is deeper than the limit of %d", MAX_NESTING);
}

int parse_declare(struct parser *p, struct token name, enum local_kind kind) {
    LIST_PUSH(&p->job->scratch, p->scope, (struct shadowed){name.symbol, name.symbol->slot});
    struct local local = {name.symbol, name.place, kind, p->depth, .hidden = name.symbol->slot};
    const struct local *hidden = local.hidden < 0 ? NULL : &p->function->locals.items[local.hidden];
    local.hides_var = hidden && hidden->kind == LOCAL_VAR && hidden->depth < p->depth;
    LIST_PUSH(&p->job->kept, p->function->locals, local);
    return name.symbol->slot = p->function->locals.count - 1;
}

void parse_declare_parameter(struct parser *p, struct token name) {
    if (name.symbol->slot >= 0)
        parse_fail(p, &name.place, "'%s' is declared twice", name.symbol->text);
    parse_declare(p, name, LOCAL_PARAMETER);
}

void parse_leave_scope(struct parser *p, int count) {
    while (p->scope.count > count) {
        struct shadowed *last = &p->scope.items[--p->scope.count];
        last->symbol->slot = last->slot;
    }
}
