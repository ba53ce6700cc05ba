/* The grammar of a kernel's signature, and the rules for what may stand in it. An extent may name a
 * later parameter, so names get their slots only once the whole list has been read. The names
 * of constants and enums wait longer, until the imports have been read too. */
#include "lang/generator.h"
#include "lang/parser.h"

#include <string.h>

static struct token name_token(struct parser *p, const char *text, struct place place) {
    return (struct token){.symbol = symbol_intern(p->lexer.symbols, text, strlen(text)),
                          .place = place};
}

/* ---- The grammar ---- */

/* element = TYPE | NAME */
static void element(struct parser *p, struct parameter *parameter,
                    struct parameter_syntax *detail) {
    if (p->token.kind != TOKEN_TYPE && p->token.kind != TOKEN_NAME) parse_expected(p, "a type");
    const struct symbol *name = (detail->type_name = parse_take(p)).symbol;
    parameter->type = name->type;
    detail->type_parameter = name->slot < p->kernel->type_count ? name->slot : -1;
}

/* extents = "[" list(expression) "]" */
static void extents(struct parser *p, struct parameter *parameter,
                    struct parameter_syntax *detail) {
    parse_expect(p, TOKEN_OPEN_BRACKET);
    while (parse_more(p, parameter->rank, TOKEN_CLOSE_BRACKET)) {
        if (parameter->rank == MAX_AXES)
            parse_fail(p, &p->token.place, "a tensor has at most %d axes", MAX_AXES);
        struct extent_syntax *extent = &detail->extents[parameter->rank++];
        uint32_t start = extent->start = p->token.place.offset;
        extent->expr = parse_expression(p);
        extent->text = arena_printf(&p->job->kept, "%.*s", (int)(p->taken.offset - start),
                                    p->lexer.source->text + start);
    }
}

/* alias = "may_alias" (NAME | "(" list(NAME) ")") */
static void alias(struct parser *p, struct parameter_syntax *detail) {
    if (detail->aliases.count || !parse_accept_word(p, "may_alias")) return;
    bool several = parse_accept(p, TOKEN_OPEN_PAREN);
    do LIST_PUSH(&p->job->kept, detail->aliases, parse_name(p));
    while (several && parse_more(p, detail->aliases.count, TOKEN_CLOSE_PAREN));
}

/* tensor = ("in" | "out" | "inout") element extents [alias] ["=" "none"] [alias] */
static void tensor(struct parser *p, struct parameter *parameter, struct parameter_syntax *detail) {
    if (parameter->kind == TILEC_PARAM_CONST)
        parse_fail(p, parameter->place, "a 'const' parameter is a scalar, not a tensor");
    parameter->kind = parse_sees_word(p, "in")    ? TILEC_PARAM_IN
                      : parse_sees_word(p, "out") ? TILEC_PARAM_OUT
                                                  : TILEC_PARAM_INOUT;
    parse_take(p);
    element(p, parameter, detail);
    extents(p, parameter, detail);
    alias(p, detail);
    parameter->optional = parse_accept(p, TOKEN_ASSIGN);
    if (parameter->optional) parse_expect(p, TOKEN_NONE);
    alias(p, detail);
}

/* scalar = element ["=" expression] */
static void scalar(struct parser *p, struct parameter *parameter, struct parameter_syntax *detail) {
    if (p->next.kind == TOKEN_OPEN_BRACKET)
        parse_fail(p, &p->token.place, "a tensor needs 'in', 'out' or 'inout' before its type");
    element(p, parameter, detail);
    parameter->optional = parse_accept(p, TOKEN_ASSIGN);
    if (parameter->optional) detail->fallback = parse_expression(p);
}

/* parameter = ["const"] NAME ":" (tensor | scalar) */
static void parameter(struct parser *p) {
    struct arena *kept = &p->job->kept;
    if (p->kernel->parameters.count == MAX_PARAMETERS)
        parse_fail(p, &p->token.place, "the limit is %d parameters", MAX_PARAMETERS);
    bool constant = parse_accept(p, TOKEN_CONST);
    struct token name = parse_name(p);
    parse_declare_parameter(p, name);
    parse_expect(p, TOKEN_COLON);

    struct parameter parameter = {.name = name.symbol->text,
                                  .place = arena_copy(kept, &name.place, 1, sizeof name.place),
                                  .kind = constant ? TILEC_PARAM_CONST : TILEC_PARAM_SCALAR};
    struct parameter_syntax detail = {0};
    bool access =
        parse_sees_word(p, "in") || parse_sees_word(p, "out") || parse_sees_word(p, "inout");
    bool typed = p->next.kind == TOKEN_TYPE || p->next.kind == TOKEN_NAME;
    (access && typed ? tensor : scalar)(p, &parameter, &detail);
    LIST_PUSH(kept, p->kernel->parameters, parameter);
    LIST_PUSH(kept, p->kernel->details, detail);
}

/* ---- The rules ---- */

/* The parameter that has this slot, or NULL. */
static const struct parameter *parameter_in(const struct kernel_syntax *kernel, int slot) {
    int index = slot - parameter_slot(kernel, 0);
    return index >= 0 && index < kernel->parameters.count ? &kernel->parameters.items[index] : NULL;
}

/* An extent that is a new name by itself declares that name. An imported constant does not count
 * here, so that a new one in another file cannot change a signature. */
static void name_extent(struct parser *p, struct extent_syntax *extent) {
    struct expr *expr = extent->expr;
    extent->name = -1;
    if (expr->kind != EXPR_NAME || expr->symbol->owner) return;
    if (expr->symbol->slot < 0) {
        if (is_own_constant(p->file, expr->symbol)) return;
        p->kernel->extent_count++;
        parse_declare(p, name_token(p, expr->symbol->text, expr->place), LOCAL_PARAMETER);
    }
    extent->name = max_int(expr->symbol->slot - extent_slot(p->kernel, 0), -1);
}

static void resolve_extent_name(struct parser *p, struct expr *name) {
    name->slot = name->symbol->slot;
    if (name->slot < 0 || name->slot >= extent_slot(p->kernel, 0)) return;
    const struct parameter *named = parameter_in(p->kernel, name->slot);
    if (!named || parameter_is_tensor(named) || elem_is_float(named->type) ||
        p->kernel->details.items[named - p->kernel->parameters.items].type_parameter >= 0)
        parse_fail(p, &name->place, "'%s' is not an integer, so it cannot be part of an extent",
                   name->symbol->text);
}

static void resolve_extent(struct parser *p, struct expr *expr) {
    bool allowed = expr->kind == EXPR_UNARY || expr->kind == EXPR_CHAIN ||
                   expr->kind == EXPR_STEP || expr->kind == EXPR_CHOICE;
    if (expr->kind == EXPR_NAME) {
        resolve_extent_name(p, expr);
        allowed = true;
    } else if (expr->kind == EXPR_LITERAL) {
        allowed = literal_has(expr->literal, TILEC_I64);
    } else if (expr->kind == EXPR_CALL) {
        enum extent_function function = extent_function(expr->parts[0]);
        allowed = function != EXTENT_FUNCTIONS && expr->count == (function == EXTENT_POW2 ? 2 : 3);
    }
    if (!allowed)
        parse_fail(p, &expr->place,
                   "an extent is made of integers, names, operators, min(a, b), max(a, b), "
                   "cdiv(a, b) and pow2(n)");
    for (int i = expr->kind == EXPR_CALL; i < expr->count; i++) resolve_extent(p, expr->parts[i]);
}

static void resolve_alias(struct parser *p, struct parameter *parameter, const struct token *name) {
    const struct parameter *other = parameter_in(p->kernel, name->symbol->slot);
    if (parameter->kind == TILEC_PARAM_IN)
        parse_fail(p, &name->place, "'may_alias' belongs on the tensor that is written");
    if (!other || other == parameter || !parameter_is_tensor(other))
        parse_fail(p, &name->place, "'may_alias' needs the name of another tensor, not '%s'",
                   name->symbol->text);
    parameter->may_alias |= 1ull << (other - p->kernel->parameters.items);
}

/* In a default, the name of an elementwise function always means the built-in one. */
static void check_default(struct parser *p, const struct expr *expr) {
    if (expr->kind == EXPR_NAME && expr->symbol->slot >= 0)
        parse_fail(p, &expr->place, "a default must be a constant, so it cannot use '%s'",
                   expr->symbol->text);
    struct expr *callee = expr->kind == EXPR_CALL ? expr->parts[0] : NULL;
    bool math = callee && callee->kind == EXPR_NAME && operation_named(callee->symbol->text);
    if (math) {
        struct symbol plain = {.text = callee->symbol->text, .slot = callee->slot = -1};
        callee->symbol = arena_copy(&p->job->kept, &plain, 1, sizeof plain);
    }
    for (int i = math; i < expr->count; i++)
        if (expr->parts[i]) check_default(p, expr->parts[i]);
}

static void resolve(struct parser *p) {
    struct parameter *parameters = p->kernel->parameters.items;
    struct parameter_syntax *details = p->kernel->details.items;
    for (int i = 0; i < p->kernel->parameters.count; i++)
        for (int axis = 0; axis < parameters[i].rank; axis++)
            name_extent(p, &details[i].extents[axis]);

    for (int i = 0; i < p->kernel->parameters.count; i++) {
        for (int axis = 0; axis < parameters[i].rank; axis++)
            resolve_extent(p, details[i].extents[axis].expr);
        for (int j = 0; j < details[i].aliases.count; j++)
            resolve_alias(p, &parameters[i], &details[i].aliases.items[j]);
        if (details[i].fallback) check_default(p, details[i].fallback);
    }
}

/* signature = ["<" list(NAME) ">"] "(" list(parameter) ")" */
void parse_signature(struct parser *p) {
    struct kernel_syntax *kernel = p->kernel;
    if (parse_accept(p, TOKEN_LESS))
        while (parse_more(p, kernel->type_count, TOKEN_GREATER)) {
            if (kernel->type_count++ == MAX_TYPE_PARAMS)
                parse_fail(p, &p->token.place, "the limit is %d type parameters", MAX_TYPE_PARAMS);
            parse_declare_parameter(p, parse_name(p));
        }
    parse_expect(p, TOKEN_OPEN_PAREN);
    while (parse_more(p, kernel->parameters.count, TOKEN_CLOSE_PAREN)) parameter(p);
    resolve(p);
}
