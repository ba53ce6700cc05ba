/* The names that are not locals. One means, in this order: a definition of the present file, an
 * imported one, something built in. So a new built-in function breaks no program. */
#include "lang/generator.h"

#include <string.h>

const struct definition *gen_definition(struct generator *g, const struct symbol *name,
                                        const struct place *place) {
    const struct definition *rival, *found;
    found = find_definition(g->frame->function->file, name, &rival);
    if (rival)
        gen_fail(g, place, "'%s' is ambiguous: both %s and %s define it", name->text,
                 found->function.place.source->path, rival->function.place.source->path);
    return found;
}

/* It is evaluated where it is first used. Its value is a leaf of the IR, which every block sees. */
static struct value constant(struct generator *g, const struct definition *definition,
                             const struct place *use) {
    const struct function *home = &definition->function;
    while (g->constants.count <= definition->index) LIST_PUSH(gen_arena(g), g->constants, NULL);
    if (g->constants.items[definition->index]) return *g->constants.items[definition->index];
    int depth = g->frame->depth;
    for (const struct frame *frame = g->frame; frame; frame = frame->caller)
        if (frame->function == home) gen_fail(g, use, "'%s' is defined by itself", home->name);

    struct frame *frame = NEW(gen_arena(g), struct frame);
    *frame = (struct frame){home, NULL, g->frame, use, true, .depth = depth};
    g->frame = frame;
    struct value value = gen_constant(g, gen_expression(g, definition->value), "a 'const'");
    g->frame = frame->caller;
    g->constants.items[definition->index] = arena_copy(gen_arena(g), &value, 1, sizeof value);
    return value;
}

static struct value member(struct generator *g, const struct definition *enumeration,
                           const struct expr *name) {
    const char *wanted = strchr(name->symbol->text, '.') + 1;
    struct text members = {.arena = gen_arena(g)};
    for (int i = 0; i < enumeration->members.count; i++)
        if (strcmp(enumeration->members.items[i], wanted) == 0)
            return value_of_member(enumeration, i);
    for (int i = 0; i < enumeration->members.count; i++)
        text_printf(&members, "%s%s", i ? ", " : "", enumeration->members.items[i]);
    gen_fail(g, &name->place, "%s has no member '%s'; its members are %s",
             enumeration->function.name, wanted, members.data);
}

static struct value defined(struct generator *g, const struct definition *definition,
                            const struct expr *name) {
    const char *text = name->symbol->text;
    if (definition->kind == DEFINES_CONSTANT) return constant(g, definition, &name->place);
    if (definition->kind == DEFINES_ENUM)
        gen_fail(g, &name->place, "'%s' is an enum; name one of its members, such as %s", text,
                 value_text(g, value_of_member(definition, 0)));
    return (struct value){VALUE_FUNCTION, .callee = {text, &definition->function}};
}

struct value gen_global(struct generator *g, const struct expr *name) {
    const struct symbol *symbol = name->symbol, *owner = symbol->owner;
    const struct definition *definition = gen_definition(g, owner ? owner : symbol, &name->place);
    if (definition && !owner) return defined(g, definition, name);
    if (definition && definition->kind == DEFINES_ENUM) return member(g, definition, name);

    const struct builtin *builtin = builtin_named(symbol->text);
    if (builtin && builtin->least < 0)
        return builtin->generate(
            g, &(struct invocation){symbol->text, name, &name->place, .variant = builtin->variant});
    if (builtin || operation_named(symbol->text))
        return (struct value){VALUE_FUNCTION, .callee = {symbol->text, NULL}};
    return (struct value){.kind = VALUE_UNBOUND};
}
