/* The grammar of expressions. */
#include "lang/parser.h"

#include <math.h>
#include <string.h>

typedef LIST(struct expr *) expr_list;

OUT_OF_LINE
static struct expr *new_expr(struct parser *p, enum expr_kind kind, const struct place *place,
                             int count, struct expr *const *parts) {
    struct expr *expr = NEW(&p->job->kept, struct expr);
    expr->kind = kind;
    expr->place = *place;
    expr->count = count;
    if (count) expr->parts = NEW_ARRAY(&p->job->kept, struct expr *, count);
    for (int i = 0; parts && i < count; i++) expr->parts[i] = parts[i];
    return expr;
}

/* For the next token, which it takes. The caller fills in the parts. */
OUT_OF_LINE static struct expr *take_expr(struct parser *p, enum expr_kind kind, int count) {
    struct token token = parse_take(p);
    struct expr *expr = new_expr(p, kind, &token.place, count, NULL);
    expr->token = token.kind;
    return expr;
}

static struct expr *take_leaf(struct parser *p, enum expr_kind kind) {
    return take_expr(p, kind, 0);
}

static struct expr *take_literal(struct parser *p, struct literal literal) {
    struct expr *expr = take_leaf(p, EXPR_LITERAL);
    expr->literal = arena_copy(&p->job->kept, &literal, 1, sizeof literal);
    return expr;
}

/* name = NAME ["." WORD]
 * A dotted name is a member of an enum, or is built in, as `device.cores` is. */
static struct expr *name(struct parser *p) {
    struct symbol *symbol = p->token.symbol;
    struct expr *expr = take_leaf(p, EXPR_NAME);
    if (parse_accept(p, TOKEN_DOT)) {
        const struct symbol *owner = symbol;
        const char *member = parse_member(p).symbol->text;
        const char *whole = arena_printf(&p->job->scratch, "%s.%s", symbol->text, member);
        symbol = symbol_intern(p->lexer.symbols, whole, strlen(whole));
        symbol->owner = owner;
    }
    expr->symbol = symbol;
    expr->slot = symbol->slot;
    if (expr->slot >= 0) p->function->locals.items[expr->slot].uses++;
    expr->length = p->taken.offset - expr->place.offset;
    return expr;
}

/* leaf = INTEGER | REAL | "inf" | "nan" | "true" | "false" | "none" | TYPE | STRING | name */
OUT_OF_LINE static struct expr *leaf(struct parser *p) {
    struct token token = p->token;
    struct expr *expr;
    switch (token.kind) {
    case TOKEN_INTEGER: return take_literal(p, literal_integer(false, token.integer));
    case TOKEN_REAL: return take_literal(p, literal_real(token.real.wide, token.real.narrow));
    case TOKEN_INF: return take_literal(p, literal_real(INFINITY, INFINITY));
    case TOKEN_NAN: return take_literal(p, literal_real(NAN, NAN));
    case TOKEN_NONE: return take_leaf(p, EXPR_NONE);
    case TOKEN_NAME: return name(p);
    case TOKEN_TRUE:
    case TOKEN_FALSE:
        expr = take_leaf(p, EXPR_BOOL);
        expr->truth = token.kind == TOKEN_TRUE;
        return expr;
    case TOKEN_TYPE:
        expr = take_leaf(p, EXPR_TYPE);
        expr->type = token.symbol->type;
        return expr;
    case TOKEN_TEXT:
        expr = take_leaf(p, EXPR_TEXT);
        expr->text = token.text;
        return expr;
    case TOKEN_OPEN_BRACKET:
        parse_fail(p, &token.place,
                   "a table starts with its type, as in i32[1, 2, 3]; the extents of a shape are "
                   "arguments of their own, as in zeros(f32, 4, 8)");
    default: parse_expected(p, "an expression");
    }
}

/* primary = "(" expression ")" | leaf */
static struct expr *primary(struct parser *p) {
    if (!parse_accept(p, TOKEN_OPEN_PAREN)) return leaf(p);
    struct expr *expr = parse_expression(p);
    parse_expect(p, TOKEN_CLOSE_PAREN);
    return expr;
}

/* row = "[" list(row | expression) "]" */
OUT_OF_LINE static struct expr *row(struct parser *p) {
    parse_descend(p);
    struct expr *expr = take_leaf(p, EXPR_ROW);
    expr_list parts = {0};
    while (parse_more(p, parts.count, TOKEN_CLOSE_BRACKET))
        LIST_PUSH(&p->job->scratch, parts,
                  p->token.kind == TOKEN_OPEN_BRACKET ? row(p) : parse_expression(p));
    p->depth--;
    return new_expr(p, EXPR_ROW, &expr->place, parts.count, parts.items);
}

/* subscript = ":" | row | expression ["+:" expression ["by" expression] ["until" expression]] */
static struct expr *subscript(struct parser *p) {
    if (p->token.kind == TOKEN_OPEN_BRACKET) return row(p);
    bool last = p->next.kind == TOKEN_COMMA || p->next.kind == TOKEN_CLOSE_BRACKET;
    if (p->token.kind == TOKEN_COLON && last) return take_leaf(p, EXPR_WHOLE);
    struct expr *parts[4] = {p->token.kind == TOKEN_COLON ? NULL : parse_expression(p)};
    if (p->token.kind == TOKEN_COLON || p->token.kind == TOKEN_RANGE)
        parse_fail(p, &p->token.place, "a window is written 'start +: size'");
    if (!parse_accept(p, TOKEN_WINDOW)) return parts[0];
    parts[1] = parse_expression(p);
    if (parse_accept_word(p, "by")) parts[WINDOW_STEP] = parse_expression(p);
    if (parse_accept_word(p, "until")) parts[WINDOW_END] = parse_expression(p);
    return new_expr(p, EXPR_WINDOW, &parts[0]->place, COUNT_OF(parts), parts);
}

/* argument = [NAME "="] expression */
static struct expr *argument(struct parser *p, const struct expr *previous) {
    if (p->token.kind != TOKEN_NAME || p->next.kind != TOKEN_ASSIGN) {
        if (previous->kind == EXPR_NAMED)
            parse_fail(p, &p->token.place, "an argument with no name follows one with a name");
        return parse_expression(p);
    }
    const struct symbol *symbol = p->token.symbol;
    struct expr *named = take_expr(p, EXPR_NAMED, 1);
    named->symbol = symbol;
    parse_expect(p, TOKEN_ASSIGN);
    named->parts[0] = parse_expression(p);
    return named;
}

/* postfix = primary {"(" list(argument) ")" | "[" list(subscript) "]"} */
static struct expr *postfix(struct parser *p) {
    int depth = p->depth;
    struct expr *expr = primary(p);
    while (p->token.kind == TOKEN_OPEN_PAREN || p->token.kind == TOKEN_OPEN_BRACKET) {
        if (expr->count) parse_descend(p);
        bool call = p->token.kind == TOKEN_OPEN_PAREN;
        parse_expect(p, p->token.kind);
        expr_list parts = {0};
        LIST_PUSH(&p->job->scratch, parts, expr);
        while (parse_more(p, parts.count - 1, call ? TOKEN_CLOSE_PAREN : TOKEN_CLOSE_BRACKET))
            LIST_PUSH(&p->job->scratch, parts,
                      call ? argument(p, parts.items[parts.count - 1]) : subscript(p));
        expr = new_expr(p, call ? EXPR_CALL : EXPR_INDEX, &expr->place, parts.count, parts.items);
        expr->tune = -1;
    }
    p->depth = depth;
    return expr;
}

/* The sign is a part of the number, or else -2147483648 would not fit i32. */
OUT_OF_LINE static struct expr *negative_integer(struct parser *p) {
    struct place sign = parse_take(p).place;
    struct literal literal = literal_integer(true, p->token.integer);
    if (!literal.types) parse_fail(p, &sign, "this integer does not fit 64 bits");
    struct expr *expr = take_literal(p, literal);
    expr->place = sign;
    return expr;
}

/* unary = ("-" | "+" | "!" | "~") unary | postfix */
static struct expr *unary(struct parser *p) {
    enum token_kind kind = p->token.kind;
    if (kind == TOKEN_MINUS && p->next.kind == TOKEN_INTEGER) return negative_integer(p);
    if (kind != TOKEN_MINUS && kind != TOKEN_PLUS && kind != TOKEN_NOT && kind != TOKEN_TILDE)
        return postfix(p);
    parse_descend(p);
    struct expr *expr = take_expr(p, EXPR_UNARY, 1);
    expr->parts[0] = unary(p);
    p->depth--;
    return expr;
}

/* chain = unary {OPERATOR chain}
 * It takes the operators of at least this precedence, and an inner chain only tighter ones. */
static struct expr *chain(struct parser *p, int precedence) {
    struct expr *first = unary(p);
    if (token_table[p->token.kind].precedence < precedence) return first;
    expr_list parts = {0};
    LIST_PUSH(&p->job->scratch, parts, first);
    parse_descend(p);
    while (token_table[p->token.kind].precedence >= precedence) {
        struct expr *step = take_expr(p, EXPR_STEP, 1);
        step->parts[0] = chain(p, token_table[step->token].precedence + 1);
        LIST_PUSH(&p->job->scratch, parts, step);
    }
    p->depth--;
    return new_expr(p, EXPR_CHAIN, &first->place, parts.count, parts.items);
}

/* expression = chain ["?" expression ":" expression] */
struct expr *parse_expression(struct parser *p) {
    parse_descend(p);
    struct expr *expr = chain(p, 1);
    if (p->token.kind == TOKEN_QUESTION) {
        struct expr *condition = expr;
        expr = take_expr(p, EXPR_CHOICE, 3);
        expr->parts[0] = condition;
        expr->parts[1] = parse_expression(p);
        parse_expect(p, TOKEN_COLON);
        expr->parts[2] = parse_expression(p);
    }
    p->depth--;
    return expr;
}
