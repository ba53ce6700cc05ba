/* Calls: what is called, which argument goes where, and inlining. */
#include "lang/generator.h"
#include "lang/hints.h"

#include <string.h>

const struct builtin *builtin_named(const char *name) {
    static const struct builtin *const tables[] = {
        tile_builtins,  shape_builtins,  access_builtins,      host_builtins,
        debug_builtins, select_builtins, reinterpret_builtins, thread_builtins};
    for (int i = 0; i < COUNT_OF(tables); i++)
        for (const struct builtin *builtin = tables[i]; builtin->name; builtin++)
            if (strcmp(builtin->name, name) == 0) return builtin;
    return NULL;
}

static bool is_callable(struct value value) {
    return value.kind == VALUE_FUNCTION || value.kind == VALUE_TYPE;
}

/* So `let max = max(a, b)` hides no function. */
struct value gen_callee(struct generator *g, const struct expr *expr) {
    if (expr->kind != EXPR_NAME || (expr->slot >= 0 && is_callable(g->frame->slots[expr->slot])))
        return gen_expression(g, expr);
    struct value callee = gen_global(g, expr);
    if (!is_callable(callee) && expr->slot >= 0) return gen_expression(g, expr);
    if (callee.kind == VALUE_UNBOUND)
        gen_fail(g, &expr->place, "unknown function '%s'%s", expr->symbol->text,
                 hint_for_name(gen_arena(g), expr->symbol->text));
    callee.place = &expr->place;
    return callee;
}

/* ---- Arguments ---- */

static const char *plural(int count) { return count == 1 ? "" : "s"; }

static const struct expr *without_name(const struct expr *argument) {
    return argument->kind == EXPR_NAMED ? argument->parts[0] : argument;
}

/* A function of the source may be given several values as one argument, and take them apart. */
static struct value one_or_several(struct generator *g, const struct expr *expr) {
    struct value value = gen_results(g, expr);
    if (value.kind == VALUE_RESULTS && !value.results.count)
        gen_fail(g, &expr->place, "a value is needed here, but this call gives 0");
    return value;
}

/* Puts an argument in its place. An index of -1 is for a name that the callee does not have. */
static void place_argument(struct generator *g, struct invocation *call,
                           const struct expr *argument, int index,
                           struct value (*evaluate)(struct generator *, const struct expr *)) {
    if (index < 0)
        gen_fail(g, &argument->place, "'%s' has no parameter '%s'%s", call->name,
                 argument->symbol->text, hint_for_argument(call->name, argument->symbol->text));
    if (call->syntax[index])
        gen_fail(g, &argument->place, "'%s' is given twice", argument->symbol->text);
    call->syntax[index] = without_name(argument);
    if (evaluate) call->args[index] = evaluate(g, call->syntax[index]);
    g->b.place = call->place;
}

static void make_room(struct generator *g, struct invocation *call, int count) {
    call->syntax = NEW_ARRAY(gen_arena(g), const struct expr *, count);
    call->args = NEW_ARRAY(gen_arena(g), struct value, count);
}

/* For casts and elementwise functions, whose arguments have no names. */
static void take_operands(struct generator *g, struct invocation *call, int count) {
    if (call->count != count)
        gen_fail(g, call->place, "'%s' takes %d argument%s, but is given %d%s", call->name, count,
                 plural(count), call->count, hint_for_argument(call->name, "axis"));
    if (!call->expr) return;
    make_room(g, call, count);
    for (int i = 0; i < count; i++) {
        const struct expr *argument = call->expr->parts[i + 1];
        place_argument(g, call, argument, argument->kind == EXPR_NAMED ? -1 : i, gen_expression);
    }
}

/* ---- Built-in functions ---- */

/* The place of a word in a list such as "x, ids, axis", or -1. */
static int place_in_usage(const char *usage, const char *word) {
    for (int index = 0; *usage; index++) {
        size_t length = strcspn(usage, ",");
        if (length == strlen(word) && strncmp(usage, word, length) == 0) return index;
        usage += length + strspn(usage + length, ", ");
    }
    return -1;
}

static bool is_option(const struct builtin *builtin, const struct expr *argument) {
    return builtin->option && argument->kind == EXPR_NAMED &&
           strcmp(argument->symbol->text, builtin->option) == 0;
}

static _Noreturn void refuse_usage(struct generator *g, const struct invocation *call,
                                   const struct builtin *builtin) {
    gen_fail(g, call->place, "'%s' is called as %s(%s), but is given %d argument%s", call->name,
             call->name, builtin->usage, call->count, plural(call->count));
}

static struct value call_builtin(struct generator *g, struct invocation *call,
                                 const struct builtin *builtin) {
    int given = call->count, option = max_int(given, MANY); /* the place where that waits */
    make_room(g, call, builtin->option ? option + 1 : given);
    for (int i = 0; i < given; i++) {
        const struct expr *argument = call->expr->parts[i + 1];
        if (is_option(builtin, argument)) call->count--;
    }
    for (int i = 0; i < given; i++) {
        const struct expr *argument = call->expr->parts[i + 1];
        if (is_option(builtin, argument)) {
            place_argument(g, call, argument, option, gen_expression);
            call->option = call->args[option];
            continue;
        }
        int index = i;
        if (argument->kind == EXPR_NAMED)
            index = place_in_usage(builtin->usage, argument->symbol->text);
        if (index >= call->count) refuse_usage(g, call, builtin);
        place_argument(g, call, argument, index, builtin->takes_syntax ? NULL : gen_expression);
    }
    if (call->count < builtin->least || call->count > builtin->most) refuse_usage(g, call, builtin);
    call->variant = builtin->variant;
    g->b.place = call->place;
    return builtin->generate(g, call);
}

/* ---- Functions of the source ---- */

static int parameter_named(const struct function *function, const struct symbol *name) {
    for (int i = 0; i < function->parameter_count; i++)
        if (function->locals.items[i].symbol == name) return i;
    return -1;
}

static bool is_given(const struct invocation *call, int index) {
    return call->expr ? call->syntax[index] != NULL : index < call->count;
}

static void take_arguments(struct generator *g, struct invocation *call,
                           const struct function *function) {
    int count = function->parameter_count;
    if (call->count > count)
        gen_fail(g, call->place, "'%s' takes %d argument%s, but is given %d", call->name, count,
                 plural(count), call->count);
    if (call->expr) make_room(g, call, count);
    for (int i = 0; call->expr && i < call->count; i++) {
        const struct expr *argument = call->expr->parts[i + 1];
        bool named = argument->kind == EXPR_NAMED;
        place_argument(g, call, argument, named ? parameter_named(function, argument->symbol) : i,
                       one_or_several);
    }
    for (int i = 0; i < count; i++)
        if (!is_given(call, i) && !function->defaults.items[i])
            gen_fail(g, call->place, "'%s' is given no value for '%s'", call->name,
                     slot_name(function, i));
}

/* A function may be on the way to itself if it is given other functions, as `twice` is where the
 * function that it is given uses `twice` too. */
static bool repeats(const struct frame *outer, const struct frame *inner) {
    if (outer->function != inner->function) return false;
    for (int i = 0; i < inner->function->parameter_count; i++) {
        const struct value *x = &outer->slots[i], *y = &inner->slots[i];
        if (x->kind == VALUE_FUNCTION && y->kind == VALUE_FUNCTION &&
            x->callee.name != y->callee.name)
            return false;
    }
    return true;
}

static struct value inline_function(struct generator *g, struct invocation *call,
                                    const struct function *function) {
    take_arguments(g, call, function);
    if (g->frame->depth == MAX_INLINE_DEPTH)
        gen_fail(g, call->place, "calls are nested deeper than the limit of %d", MAX_INLINE_DEPTH);
    gen_grow(g, call->place, function->locals.count);

    struct frame *frame = NEW(gen_arena(g), struct frame);
    *frame = (struct frame){function, NEW_ARRAY(gen_arena(g), struct value, function->locals.count),
                            g->frame, call->place, .depth = g->frame->depth + 1};
    g->frame = frame;
    for (int i = 0; i < function->parameter_count; i++)
        frame->slots[i] =
            is_given(call, i) ? call->args[i] : gen_expression(g, function->defaults.items[i]);
    for (const struct frame *outer = frame->caller; outer; outer = outer->caller)
        if (repeats(outer, frame)) {
            g->frame = frame->caller;
            gen_fail(g, call->place, "'%s' is recursive, and a function may not be", call->name);
        }
    struct value results = gen_body(g);
    g->frame = frame->caller;
    return results;
}

/* ---- Calls ---- */

static struct value invoke(struct generator *g, struct value callee, struct invocation *call) {
    if (callee.kind == VALUE_TYPE) {
        call->name = tilec_type_name(callee.type);
        take_operands(g, call, 1);
        return gen_cast(g, callee.type, call->args[0]);
    }
    if (callee.kind != VALUE_FUNCTION)
        value_refuse(g, callee, "what is called", "a function or a type");
    call->name = callee.callee.name;
    if (callee.callee.function) return inline_function(g, call, callee.callee.function);
    const struct operation *operation = operation_named(call->name);
    if (!operation && call->expr) return call_builtin(g, call, builtin_named(call->name));
    if (!operation) value_refuse(g, callee, "a built-in function here", "an elementwise one");
    take_operands(g, call, operation_arity(operation));
    return gen_operation(g, operation, call->place, call->args);
}

struct value gen_apply(struct generator *g, struct value callee, int count, struct value *args) {
    return invoke(g, callee,
                  &(struct invocation){.place = callee.place, .count = count, .args = args});
}

struct value gen_call(struct generator *g, const struct expr *expr) {
    struct invocation call = {.expr = expr,
                              .place = &expr->place,
                              .count = expr->count - 1,
                              .option = {.kind = VALUE_NONE}};
    return invoke(g, gen_callee(g, expr->parts[0]), &call);
}
