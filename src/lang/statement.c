/* Statements, apart from those that branch.c, loop.c and jump.c have. A `var` needs no memory: its
 * slot holds the node that was last assigned to it. */
#include "lang/generator.h"

static const struct local *local_in(const struct generator *g, int slot) {
    return &g->frame->function->locals.items[slot];
}

/* A `const` keeps a literal as it is, to take the type that it meets at each use. */
static void declare(struct generator *g, int slot, struct value value) {
    enum local_kind kind = local_in(g, slot)->kind;
    if (kind == LOCAL_CONST)
        value = gen_constant(g, value, "a 'const'");
    else if (kind == LOCAL_VAR)
        value = value_of_node(value_node(g, value, "a 'var'"), STAGE_RUN);
    else if (value.kind == VALUE_LITERAL)
        value = value_of_node(value_node(g, value, "a 'let'"), STAGE_COMPILE);
    g->frame->slots[slot] = value;
}

static void declaration(struct generator *g, const struct stmt *stmt) {
    struct value value = gen_values(g, stmt);
    bool several = value.kind == VALUE_RESULTS;
    if (several && value.results.count && stmt->slot_count == 1 &&
        local_in(g, stmt->slot)->kind == LOCAL_LET)
        several = false; /* the name stands for them all */
    int count = several ? value.results.count : 1;
    if (count != stmt->slot_count)
        gen_fail(g, value.place, "this gives %d value%s, for %d name%s", count,
                 count == 1 ? "" : "s", stmt->slot_count, stmt->slot_count == 1 ? "" : "s");
    for (int i = 0; i < count; i++)
        declare(g, stmt->slot + i, several ? value.results.items[i] : value);
    warn_of_declaration(g, stmt);
}

static void call(struct generator *g, const struct stmt *stmt) {
    int effects = g->effects, skips = g->skips;
    struct value result = gen_results(g, stmt->value);
    if (g->effects == effects && g->skips == skips) warn_of_dropped_result(g, result);
}

static void check_assignable(struct generator *g, const struct expr *name) {
    static const char *const kinds[] = {
        [LOCAL_PARAMETER] = "a parameter",
        [LOCAL_LET] = "a 'let'",
        [LOCAL_CONST] = "a 'const'",
        [LOCAL_COUNTER] = "a counter",
    };
    const char *text = name->symbol->text;
    if (name->slot < 0 && gen_definition(g, name->symbol, &name->place))
        gen_fail(g, &name->place, "'%s' belongs to a file, and only a 'var' can be assigned", text);
    if (name->slot < 0) gen_fail(g, &name->place, "unknown name '%s'; declare it with 'var'", text);
    enum local_kind kind = local_in(g, name->slot)->kind;
    if (g->frame->slots[name->slot].kind == VALUE_TENSOR)
        gen_fail(g, &name->place, "'%s' is a tensor; store to a part of it, as %s[...]", text,
                 text);
    if (kind != LOCAL_VAR)
        gen_fail(g, &name->place, "'%s' is %s, and only a 'var' can be assigned", text,
                 kinds[kind]);
}

static void assignment(struct generator *g, const struct stmt *stmt) {
    const struct expr *name = stmt->target;
    check_assignable(g, name);
    struct value old = gen_expression(g, name), value = gen_expression(g, stmt->value);
    if (stmt->update != TOKEN_ASSIGN) value = gen_update(g, stmt, old, value);

    g->b.place = &stmt->place;
    struct type type = old.node->type;
    const char *what = arena_printf(gen_arena(g), "a value for '%s'", name->symbol->text);
    struct node *node = value_as(g, value, type.elem, what);
    if (value.kind == VALUE_LITERAL) node = ir_broadcast(&g->b, node, type);
    if (!same_shape(shape_trimmed(node->type, 0), shape_trimmed(type, 0)))
        gen_fail(g, value.place, "'%s' is %s and keeps its shape, but is assigned %s",
                 name->symbol->text, value_text(g, old), value_text(g, value));
    g->frame->slots[name->slot].node = ir_reshape(&g->b, node, type);
}

static void statement(struct generator *g, const struct stmt *stmt) {
    g->b.place = &stmt->place;
    switch (stmt->kind) {
    case STMT_LET: declaration(g, stmt); break;
    case STMT_ASSIGN: (stmt->target->kind == EXPR_NAME ? assignment : gen_store)(g, stmt); break;
    case STMT_CALL: call(g, stmt); break;
    case STMT_IF: gen_if(g, stmt); break;
    case STMT_FOR: gen_for(g, stmt); break;
    case STMT_FOR_CONST: gen_for_const(g, stmt); break;
    case STMT_WHILE: gen_while(g, stmt); break;
    case STMT_GRID: gen_grid(g, stmt); break;
    case STMT_SHARED: gen_shared(g, stmt); break;
    case STMT_REQUIRE: gen_require(g, stmt); break;
    case STMT_JUMP: gen_jump(g, stmt); break;
    }
}

/* What follows a jump is not generated, or if the jump is not certain, stands under a guard. */
void gen_statements(struct generator *g, const struct stmt *owner, const struct stmt *first) {
    LIST(struct branch *) guards = {0};
    for (const struct stmt *stmt = first, *last = first; stmt && flow_may(g, GOES_ON);
         last = stmt, stmt = stmt->next) {
        struct branch *guard = gen_begin_guard(g, owner, &last->place);
        if (guard) LIST_PUSH(gen_arena(g), guards, guard);
        gen_descend(g, &stmt->place);
        statement(g, stmt);
        g->nesting--;
    }
    while (guards.count) gen_end_guard(g, guards.items[--guards.count]);
}
