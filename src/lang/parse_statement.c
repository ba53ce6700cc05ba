/* The grammar of statements and blocks. */
#include "lang/hints.h"
#include "lang/parser.h"

#include <stdlib.h>
#include <string.h>

static struct stmt *block(struct parser *p);

static bool is_call_of(const struct expr *expr, const char *name) {
    return expr->kind == EXPR_CALL && expr->parts[0]->kind == EXPR_NAME &&
           strcmp(expr->parts[0]->symbol->text, name) == 0;
}

/* Lets the caller choose the value of a kernel's `const NAME = tune(...)` by that name. */
static void name_tune(struct parser *p, struct token name, struct expr *call) {
    struct kernel_syntax *kernel = p->kernel;
    call->plain = true;
    for (int i = 1; i < call->count; i++) call->plain &= call->parts[i]->kind == EXPR_LITERAL;
    kernel->has_ranked_tunes |= call->plain || call->parts[call->count - 1]->kind == EXPR_NAMED;
    for (call->tune = 0; call->tune < kernel->tunes.count; call->tune++)
        if (kernel->tunes.items[call->tune] == name.symbol) return;
    if (kernel->tunes.count == MAX_TUNES)
        parse_fail(p, &call->place, "the limit is %d uses of 'tune' in a kernel", MAX_TUNES);
    LIST_PUSH(&p->job->kept, kernel->tunes, name.symbol);
}

/* declaration = ("let" | "var" | "const") NAME {"," NAME} "=" expression ";" */
static void declaration(struct parser *p, struct stmt *stmt, enum local_kind kind) {
    parse_take(p);
    LIST(struct token) names = {0};
    do LIST_PUSH(&p->job->scratch, names, parse_name(p));
    while (parse_accept(p, TOKEN_COMMA));
    if (p->token.kind == TOKEN_COLON)
        parse_fail(p, &p->token.place, "a name gets its type from its value, as in 'x = f32(0)'");
    parse_expect(p, TOKEN_ASSIGN);
    stmt->kind = STMT_LET;
    do LIST_PUSH(&p->job->kept, stmt->results, parse_expression(p));
    while (parse_accept(p, TOKEN_COMMA));
    parse_expect(p, TOKEN_SEMICOLON);

    stmt->slot = p->function->locals.count;
    stmt->slot_count = names.count;
    for (int i = 0; i < names.count; i++)
        if (names.items[i].symbol->slot >= stmt->slot)
            parse_fail(p, &names.items[i].place, "'%s' is declared twice",
                       names.items[i].symbol->text);
        else
            parse_declare(p, names.items[i], kind);
    for (int i = 0;
         p->kernel && kind == LOCAL_CONST && i < min_int(names.count, stmt->results.count); i++)
        if (is_call_of(stmt->results.items[i], "tune"))
            name_tune(p, names.items[i], stmt->results.items[i]);
}

/* range = NAME "in" expression ".." expression ["by" expression] */
static void range(struct parser *p, struct stmt *stmt) {
    struct token name = parse_name(p);
    if (!parse_accept_word(p, "in")) parse_expected(p, "'in'");
    struct loop_range range = {.low = parse_expression(p)};
    if (p->token.kind != TOKEN_RANGE && range.low->kind == EXPR_CALL)
        parse_fail(p, &range.low->place, "a range is written 'low..high', or 'low..high by step'");
    parse_expect(p, TOKEN_RANGE);
    range.high = parse_expression(p);
    if (parse_accept_word(p, "by")) range.step = parse_expression(p);
    range.slot = parse_declare(p, name, LOCAL_COUNTER);
    LIST_PUSH(&p->job->kept, stmt->ranges, range);
}

/* grid = "grid" range {"," range} ";" */
static void grid(struct parser *p, struct stmt *stmt) {
    if (!p->kernel || p->depth > 0)
        parse_fail(p, &stmt->place, "'grid' must stand directly in a kernel's body");
    parse_take(p);
    stmt->kind = STMT_GRID;
    do {
        if (stmt->ranges.count == MAX_GRID_AXES)
            parse_fail(p, &p->token.place, "a grid has at most %d axes", MAX_GRID_AXES);
        range(p, stmt);
    } while (parse_accept(p, TOKEN_COMMA));
    parse_expect(p, TOKEN_SEMICOLON);
}

/* require = "require" expression ";" */
static void require(struct parser *p, struct stmt *stmt) {
    parse_take(p);
    stmt->kind = STMT_REQUIRE;
    stmt->value = parse_expression(p);
    parse_expect(p, TOKEN_SEMICOLON);
}

static struct stmt *loop_body(struct parser *p) {
    p->loops++;
    struct stmt *body = block(p);
    p->loops--;
    return body;
}

/* for = "for" ["const"] range block */
static void for_loop(struct parser *p, struct stmt *stmt) {
    int scope = p->scope.count;
    stmt->kind = parse_accept(p, TOKEN_CONST) ? STMT_FOR_CONST : STMT_FOR;
    range(p, stmt);
    stmt->body = loop_body(p);
    parse_leave_scope(p, scope);
}

/* while = "while" expression block */
static void while_loop(struct parser *p, struct stmt *stmt) {
    stmt->kind = STMT_WHILE;
    stmt->value = parse_expression(p);
    stmt->body = loop_body(p);
}

/* if = "if" expression block {"else" "if" expression block} ["else" block] */
static void branches(struct parser *p, struct stmt *stmt) {
    stmt->kind = STMT_IF;
    for (bool tested = true;; tested = parse_accept(p, TOKEN_IF)) {
        struct arm arm = {.condition = tested ? parse_expression(p) : NULL};
        arm.body = block(p);
        LIST_PUSH(&p->job->kept, stmt->arms, arm);
        if (!tested || !parse_accept(p, TOKEN_ELSE)) break;
    }
    if (stmt->arms.count > NESTED_ARMS) { /* a nameless `var`, for gen_if */
        stmt->slot = p->function->locals.count;
        stmt->slot_count = 1;
        LIST_PUSH(&p->job->kept, p->function->locals, (struct local){.kind = LOCAL_VAR});
        LIST_PUSH(&p->job->kept, stmt->assigned, stmt->slot);
    }
}

static int compare_slots(const void *a, const void *b) { return *(const int *)a - *(const int *)b; }

/* control = for | while | if */
static void control(struct parser *p, struct stmt *stmt) {
    int outer_locals = p->function->locals.count, first = p->assignments.count, jumps = p->jumps;
    enum token_kind kind = parse_take(p).kind;
    (kind == TOKEN_FOR ? for_loop : kind == TOKEN_WHILE ? while_loop : branches)(p, stmt);
    stmt->has_jumps = p->jumps > jumps;

    int count = p->assignments.count - first;
    if (!count) return;
    int *slots = p->assignments.items + first;
    qsort(slots, (size_t)count, sizeof *slots, compare_slots);
    for (int i = 0; i < count && slots[i] < outer_locals; i++)
        if (i == 0 || slots[i] != slots[i - 1]) LIST_PUSH(&p->job->kept, stmt->assigned, slots[i]);
}

static void note_assignment(struct parser *p, int slot) {
    struct local *local = &p->function->locals.items[slot];
    local->uses--;
    local->is_assigned = true;
    if (local->kind == LOCAL_VAR) LIST_PUSH(&p->job->scratch, p->assignments, slot);
}

/* simple = expression [("=" | "+=" | "-=" | ...) expression] ";" */
static void simple(struct parser *p, struct stmt *stmt) {
    struct expr *first = parse_expression(p);
    if (p->token.kind != TOKEN_ASSIGN && p->token.kind != TOKEN_UPDATE) {
        if (first->kind != EXPR_CALL)
            parse_fail(p, &stmt->place, "expected a statement, such as an assignment or a call%s",
                       hint_for_syntax(p));
        stmt->kind = STMT_CALL;
        stmt->value = first;
    } else {
        if (first->kind != EXPR_NAME && first->kind != EXPR_INDEX)
            parse_fail(p, &stmt->place, "only a 'var' or a part of a tensor can be assigned");
        if (first->kind == EXPR_NAME && first->slot >= 0) note_assignment(p, first->slot);
        struct token mark = parse_take(p);
        stmt->kind = STMT_ASSIGN;
        stmt->place = mark.place;
        stmt->update = mark.kind == TOKEN_UPDATE ? mark.update : TOKEN_ASSIGN;
        stmt->target = first;
        stmt->value = parse_expression(p);
    }
    parse_expect(p, TOKEN_SEMICOLON);
}

/* A name by itself is no statement, so `break` and `continue` need not be reserved. */
static enum way way_ahead(const struct parser *p) {
    if (p->token.kind == TOKEN_RETURN) return RETURNS;
    if (p->next.kind != TOKEN_SEMICOLON) return GOES_ON;
    if (parse_sees_word(p, "break")) return BREAKS;
    return parse_sees_word(p, "continue") ? CONTINUES : GOES_ON;
}

/* jump = ("continue" | "break" | "return" list(expression)) ";" */
static void jump(struct parser *p, struct stmt *stmt) {
    stmt->kind = STMT_JUMP;
    stmt->way = way_ahead(p);
    p->jumps++;
    const char *word = parse_take(p).symbol->text;
    if (stmt->way != RETURNS && !p->loops)
        parse_fail(p, &stmt->place, "'%s' must stand in a loop", word);
    if (p->kernel && p->token.kind != TOKEN_SEMICOLON)
        parse_fail(p, &p->token.place, "a kernel returns no value; store it in an 'out' tensor");
    p->function->returns_early |= stmt->way == RETURNS && p->depth > 0;
    while (parse_more(p, stmt->results.count, TOKEN_SEMICOLON))
        LIST_PUSH(&p->job->kept, stmt->results, parse_expression(p));
}

/* shared = "shared" NAME ":" element "[" list(expression) "]" ";" */
static void shared(struct parser *p, struct stmt *stmt) {
    parse_take(p);
    struct token name = parse_name(p);
    parse_expect(p, TOKEN_COLON);
    stmt->kind = STMT_SHARED;
    stmt->value = parse_expression(p);
    if (stmt->value->kind != EXPR_INDEX)
        parse_fail(p, &stmt->value->place, "expected a type and extents, as in 'f32[256]'");
    parse_expect(p, TOKEN_SEMICOLON);
    stmt->slot = parse_declare(p, name, LOCAL_LET);
}

/* statement = declaration | shared | grid | require | control | jump | simple */
static struct stmt *statement(struct parser *p) {
    struct stmt *stmt = NEW(&p->job->kept, struct stmt);
    stmt->place = p->token.place;
    switch (p->token.kind) {
    case TOKEN_LET: declaration(p, stmt, LOCAL_LET); break;
    case TOKEN_VAR: declaration(p, stmt, LOCAL_VAR); break;
    case TOKEN_CONST: declaration(p, stmt, LOCAL_CONST); break;
    case TOKEN_GRID: grid(p, stmt); break;
    case TOKEN_REQUIRE: require(p, stmt); break;
    case TOKEN_FOR:
    case TOKEN_WHILE:
    case TOKEN_IF: control(p, stmt); break;
    case TOKEN_END:
    case TOKEN_FN:
    case TOKEN_KERNEL: parse_expected(p, "'}'");
    default:
        if (way_ahead(p) != GOES_ON)
            jump(p, stmt);
        else if (parse_sees_word(p, "shared") && p->next.kind == TOKEN_NAME)
            shared(p, stmt);
        else
            simple(p, stmt);
    }
    return stmt;
}

/* block = "{" {statement} "}" */
static struct stmt *statements(struct parser *p) {
    parse_expect(p, TOKEN_OPEN_BRACE);
    struct stmt *first = NULL;
    for (struct stmt **link = &first; !parse_accept(p, TOKEN_CLOSE_BRACE); link = &(*link)->next)
        *link = statement(p);
    return first;
}

static struct stmt *block(struct parser *p) {
    int scope = p->scope.count;
    parse_descend(p);
    struct stmt *first = statements(p);
    p->depth--;
    parse_leave_scope(p, scope);
    return first;
}

void parse_body(struct parser *p) {
    p->function->body = statements(p);
    parse_leave_scope(p, 0);
    p->assignments.count = 0;
}
