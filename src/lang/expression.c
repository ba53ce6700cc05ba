/* Walks an expression, in the order in which it is written. */
#include "lang/generator.h"
#include "lang/hints.h"

static struct value name(struct generator *g, const struct expr *expr) {
    struct value value = expr->slot < 0 ? gen_global(g, expr) : g->frame->slots[expr->slot];
    if (value.kind == VALUE_UNBOUND && expr->slot < 0)
        gen_fail(g, &expr->place, "unknown name '%s'%s", expr->symbol->text,
                 hint_for_name(gen_arena(g), expr->symbol->text));
    if (value.kind == VALUE_UNBOUND)
        gen_fail(g, &expr->place, "'%s' has no value, as the tensors that have it are left out",
                 expr->symbol->text);
    if (!expr->symbol->owner) gen_mention(g, expr->symbol->text, value);
    return value;
}

static struct value condition(struct generator *g, struct value value, const char *what) {
    if (value.kind != VALUE_NODE || value.node->type.elem != TILEC_BOOL)
        value_refuse(g, value, what, "bool");
    return value;
}

/* A side that is evaluated whether or not its value is used. */
static struct value speculate(struct generator *g, const char *mark, const struct expr *expr) {
    const char *outer = g->speculating;
    g->speculating = mark;
    struct value value = gen_expression(g, expr);
    g->speculating = outer;
    return value;
}

static struct value logical(struct generator *g, struct value left, const struct expr *step) {
    bool is_or = step->token == TOKEN_OR;
    const char *what = is_or ? "a side of '||'" : "a side of '&&'";
    if (condition(g, left, what).stage == STAGE_COMPILE)
        return value_truth(left) == is_or ? left
                                          : condition(g, gen_expression(g, step->parts[0]), what);
    struct value right = speculate(g, token_table[step->token].text, step->parts[0]);
    bool decides = condition(g, right, what).stage == STAGE_COMPILE && value_truth(right) == is_or;
    if (decides && !left.node->type.rank) return right;
    return gen_binary(g, step->token, &step->place, left, right);
}

static struct value chain(struct generator *g, const struct expr *expr) {
    struct value value = gen_expression(g, expr->parts[0]);
    for (int i = 1; i < expr->count; i++) {
        const struct expr *step = expr->parts[i];
        if (step->token == TOKEN_AND || step->token == TOKEN_OR)
            value = logical(g, value, step);
        else
            value =
                gen_binary(g, step->token, &step->place, value, gen_expression(g, step->parts[0]));
        value.place = &expr->place;
    }
    return value;
}

static struct value choice(struct generator *g, const struct expr *expr) {
    struct value test = condition(g, gen_expression(g, expr->parts[0]), "the condition of '?:'");
    g->skips += test.stage == STAGE_COMPILE;
    if (test.stage == STAGE_COMPILE) return gen_results(g, expr->parts[value_truth(test) ? 1 : 2]);
    struct value x = speculate(g, "?:", expr->parts[1]);
    struct value y = speculate(g, "?:", expr->parts[2]);
    if (!value_is_data(x) && !value_is_data(y))
        value_require_stage(g, test, STAGE_COMPILE, "a choice between types, tensors or functions");
    return gen_select(g, &expr->place, test, x, y);
}

static struct value subscripted(struct generator *g, const struct expr *expr) {
    struct value whole = gen_expression(g, expr->parts[0]);
    if (whole.kind == VALUE_TYPE) return gen_table(g, whole.type, expr);
    return whole.kind == VALUE_NODE && whole.node->type.rank ? gen_slice(g, whole, expr)
                                                             : gen_load(g, whole, expr);
}

static struct value evaluate(struct generator *g, const struct expr *expr) {
    switch (expr->kind) {
    case EXPR_LITERAL: return (struct value){VALUE_LITERAL, .literal = expr->literal};
    case EXPR_BOOL: return value_of_bool(g, expr->truth);
    case EXPR_TYPE: return value_of_type(expr->type);
    case EXPR_TEXT: return (struct value){VALUE_TEXT, .text = expr->text};
    case EXPR_NONE: return (struct value){.kind = VALUE_NONE};
    case EXPR_NAME: return name(g, expr);
    case EXPR_UNARY:
        return gen_unary(g, expr->token, &expr->place, gen_expression(g, expr->parts[0]));
    case EXPR_CHAIN: return chain(g, expr);
    case EXPR_CHOICE: return choice(g, expr);
    case EXPR_CALL: return gen_call(g, expr);
    case EXPR_INDEX: return subscripted(g, expr);
    case EXPR_WHOLE:
        gen_fail(g, &expr->place,
                 "':' is for tiles and tables; a part of a tensor is written 'start +: size'");
    case EXPR_ROW: gen_fail(g, &expr->place, "a table starts with its type, as in i32[1, 2, 3]");
    case EXPR_STEP:
    case EXPR_NAMED:
    case EXPR_WINDOW: break; /* their parents take them apart */
    }
    return no_value();
}

struct value gen_results(struct generator *g, const struct expr *expr) {
    gen_descend(g, &expr->place);
    struct value value = evaluate(g, expr);
    g->nesting--;
    value.place = &expr->place;
    if (g->kernel->group_size && value.kind == VALUE_NODE && value.node->type.rank)
        value_refuse(g, value, "a thread kernel's value", "a scalar");
    return value;
}

struct value gen_expression(struct generator *g, const struct expr *expr) {
    struct value value = gen_results(g, expr);
    if (value.kind == VALUE_RESULTS)
        gen_fail(g, &expr->place, "one value is needed here, but this %s %d",
                 expr->kind == EXPR_NAME ? "name stands for" : "call gives", value.results.count);
    return value;
}
