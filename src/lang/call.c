/* Calls. A callee's name means, in this order: a local that is a type, a function of the calling
 * file, an imported function, a built-in one. So `let max = max(a, b)` hides no function, and a new
 * built-in function breaks no program. */
#include "lang/generator.h"

#include <string.h>

static const struct builtin *find_builtin(const char *name) {
    static const struct builtin *const tables[] = {
        tile_builtins,   access_builtins,      host_builtins,  debug_builtins,
        select_builtins, reinterpret_builtins, thread_builtins};
    for (int i = 0; i < COUNT_OF(tables); i++)
        for (const struct builtin *builtin = tables[i]; builtin->name; builtin++)
            if (strcmp(builtin->name, name) == 0) return builtin;
    return NULL;
}

static const struct function *find_function(struct generator *g, const struct expr *name) {
    const struct file *file = g->frame->function->file;
    const struct function *found = NULL, *rival = NULL;
    for (const struct function *f = name->symbol->functions; f; f = f->namesake) {
        if (f->file == file) return f;
        if (!(file->sees >> f->file->index & 1)) continue;
        rival = found;
        found = f;
    }
    if (rival)
        gen_fail(g, &name->place, "'%s' is ambiguous: both %s and %s define it", found->name,
                 found->place.source->path, rival->place.source->path);
    return found;
}

static struct invocation invocation_of(struct generator *g, const struct expr *expr,
                                       const char *name) {
    return (struct invocation){.name = name,
                               .expr = expr,
                               .place = &expr->place,
                               .count = expr->count - 1,
                               .syntax = expr->parts + 1,
                               .args = NEW_ARRAY(gen_arena(g), struct value, expr->count - 1)};
}

static void evaluate_arguments(struct generator *g, struct invocation *call) {
    for (int i = 0; i < call->count; i++) call->args[i] = gen_expression(g, call->syntax[i]);
    g->b.place = call->place;
}

static void take_arguments(struct generator *g, struct invocation *call, int count) {
    if (call->count != count)
        gen_fail(g, call->place, "'%s' takes %d argument%s, but is given %d", call->name, count,
                 count == 1 ? "" : "s", call->count);
    if (call->syntax) evaluate_arguments(g, call);
}

static struct value call_type(struct generator *g, const struct expr *expr, struct value callee) {
    tilec_type type = value_type(g, callee, "what is called, unless it is a function,");
    struct invocation call = invocation_of(g, expr, tilec_type_name(type));
    take_arguments(g, &call, 1);
    return gen_cast(g, type, call.args[0]);
}

static struct value call_builtin(struct generator *g, struct invocation *call,
                                 const struct builtin *builtin) {
    if (builtin->least < 0)
        gen_fail(g, call->place, "'%s' is a value, not a function", builtin->name);
    if (call->count < builtin->least || call->count > builtin->most)
        gen_fail(g, call->place, "'%s' is called as %s(%s), but is given %d argument%s",
                 builtin->name, builtin->name, builtin->usage, call->count,
                 call->count == 1 ? "" : "s");
    call->variant = builtin->variant;
    if (!builtin->takes_syntax) evaluate_arguments(g, call);
    return builtin->generate(g, call);
}

static struct value function_results(struct generator *g, const struct function *function) {
    int count = function->results.count;
    if (count == 1) return gen_results(g, function->results.items[0]);
    struct value *items = NEW_ARRAY(gen_arena(g), struct value, count);
    for (int i = 0; i < count; i++) items[i] = gen_expression(g, function->results.items[i]);
    return (struct value){VALUE_RESULTS, .results = {count, items}};
}

static struct value inline_function(struct generator *g, struct invocation *call,
                                    const struct function *function) {
    for (const struct frame *frame = g->frame; frame->caller; frame = frame->caller)
        if (frame->function == function)
            gen_fail(g, call->place, "'%s' is recursive, and a function may not be", call->name);
    if (g->frame->depth == MAX_INLINE_DEPTH)
        gen_fail(g, call->place, "calls are nested deeper than the limit of %d", MAX_INLINE_DEPTH);
    take_arguments(g, call, function->parameter_count);
    gen_grow(g, call->place, function->locals.count);

    struct frame frame = {function, NEW_ARRAY(gen_arena(g), struct value, function->locals.count),
                          g->frame, call->place, g->frame->depth + 1};
    for (int i = 0; i < call->count; i++) frame.slots[i] = call->args[i];
    g->frame = &frame;
    gen_statements(g, function->body);
    struct value results = function_results(g, function);
    g->frame = frame.caller;
    return results;
}

/* Returns false if the name is of neither a function nor an elementwise built-in one. */
static bool apply(struct generator *g, const struct expr *callee, struct invocation *call,
                  struct value *result) {
    const struct function *function = find_function(g, callee);
    const struct operation *operation = operation_named(call->name);
    if (function) {
        *result = inline_function(g, call, function);
    } else if (operation) {
        take_arguments(g, call, operation_arity(operation));
        *result = gen_operation(g, operation, call->place, call->args);
    }
    return function || operation;
}

struct value gen_apply(struct generator *g, const struct expr *name, int count,
                       struct value *args) {
    struct value result;
    struct invocation call = {.expr = name, .place = &name->place, .count = count, .args = args};
    if (name->kind == EXPR_NAME) call.name = name->symbol->text;
    if (call.name && apply(g, name, &call, &result)) return result;
    gen_fail(g, call.place, "this must be the name of a function");
}

struct value gen_call(struct generator *g, const struct expr *expr) {
    const struct expr *callee = expr->parts[0];
    if (callee->kind != EXPR_NAME ||
        (callee->slot >= 0 && g->frame->slots[callee->slot].kind == VALUE_TYPE))
        return call_type(g, expr, gen_expression(g, callee));

    struct value result;
    struct invocation call = invocation_of(g, expr, callee->symbol->text);
    if (apply(g, callee, &call, &result)) return result;
    const struct builtin *builtin = find_builtin(call.name);
    if (builtin) return call_builtin(g, &call, builtin);
    if (callee->slot >= 0) return call_type(g, expr, gen_expression(g, callee));
    gen_fail(g, call.place, "unknown function '%s'", call.name);
}

struct value gen_global(struct generator *g, const struct expr *name) {
    const char *text = name->symbol->text;
    const struct builtin *builtin = find_builtin(text);
    if (builtin && builtin->least < 0)
        return builtin->generate(
            g, &(struct invocation){text, name, &name->place, .variant = builtin->variant});
    if (builtin || operation_named(text) || find_function(g, name))
        gen_fail(g, &name->place, "'%s' is a function here, and can only be called", text);
    gen_fail(g, &name->place, "unknown name '%s'", text);
}
