/* Settles what a kernel's signature takes from constants and enums. Afterwards it is made of
 * literals and its own names alone, so a launch binds it with no help from the generator. */
#include "lang/generator.h"

#include <inttypes.h>

static void settle_type(struct generator *g, const struct kernel_syntax *kernel,
                        struct parameter *parameter, struct parameter_syntax *detail) {
    const struct token *name = &detail->type_name;
    if (parameter->type || detail->type_parameter >= 0) return;
    const struct definition *definition = gen_definition(g, name->symbol, &name->place);
    if (!definition || definition->kind != DEFINES_ENUM)
        gen_fail(g, &name->place, "unknown type '%s'; a type parameter is declared as %s<%s>",
                 name->symbol->text, kernel->function.name, name->symbol->text);
    if (parameter->kind != TILEC_PARAM_CONST)
        gen_fail(g, parameter->place, "a parameter of an enum is written 'const %s: %s'",
                 parameter->name, name->symbol->text);
    detail->enumeration = definition;
    parameter->type = TILEC_I32;
    parameter->choices = definition->members.items;
}

static void settle_default(struct generator *g, const struct parameter *parameter,
                           struct parameter_syntax *detail) {
    const char *what = "the default";
    struct value value = gen_expression(g, detail->fallback);
    value_require_stage(g, value, STAGE_COMPILE, what);
    if (detail->enumeration)
        detail->fallback_bits = (uint64_t)value_member(g, value, detail->enumeration, what);
    else if (parameter->type)
        ir_is_constant(value_as(g, value, parameter->type, what), &detail->fallback_bits);
    else if (value.kind == VALUE_LITERAL)
        detail->fallback_literal = *value.literal;
    else
        value_refuse(g, value, "the default for a type parameter's scalar", "a literal");
}

/* ---- Extents. Callers read their text, so there too a constant gives way to its value. ---- */

struct respelling {
    const struct extent_syntax *extent;
    struct text text;
    uint32_t copied; /* bytes of the old text */
};

static int64_t constant_in_extent(struct generator *g, const struct expr *name) {
    if (!name->symbol->owner && !gen_definition(g, name->symbol, &name->place))
        gen_fail(g, &name->place,
                 "nothing binds '%s': it must be a constant, an integer parameter, or by itself "
                 "the extent of some tensor",
                 name->symbol->text);
    struct value value = gen_expression(g, name);
    if (value.kind == VALUE_MEMBER) return value.member.index;
    if (value.kind == VALUE_NODE && value.node->type.elem == TILEC_BOOL) return value_truth(value);
    return value_integer(g, value, "a constant in an extent");
}

static void replace_constants(struct generator *g, struct respelling *r, struct expr *expr) {
    for (int i = expr->kind == EXPR_CALL; i < expr->count; i++)
        replace_constants(g, r, expr->parts[i]);
    if (expr->kind != EXPR_NAME || expr->slot >= 0) return;
    int64_t value = constant_in_extent(g, expr);
    uint32_t start = expr->place.offset - r->extent->start;
    text_printf(&r->text, "%.*s%" PRId64, (int)(start - r->copied), r->extent->text + r->copied,
                value);
    r->copied = start + expr->length;

    struct literal literal =
        literal_integer(value < 0, value < 0 ? -(uint64_t)value : (uint64_t)value);
    expr->kind = EXPR_LITERAL;
    expr->literal = arena_copy(&g->job->kept, &literal, 1, sizeof literal);
}

static void settle_extent(struct generator *g, struct extent_syntax *extent) {
    struct expr *expr = extent->expr;
    if (extent->name >= 0 && is_own_constant(g->frame->function->file, expr->symbol))
        gen_fail(g, &expr->place, "the constant '%s' must be defined before this kernel",
                 expr->symbol->text);
    struct respelling r = {extent, .text = {.arena = &g->job->kept}};
    replace_constants(g, &r, expr);
    if (r.copied) {
        text_puts(&r.text, extent->text + r.copied);
        extent->text = r.text.data;
    }
    if (expr->kind == EXPR_LITERAL && expr->literal->bits[TILEC_I64] > INT32_MAX)
        gen_fail(g, &expr->place, "an extent is from 0 to 2^31 - 1, but this is %s", extent->text);
}

void settle_signature(struct job *job, struct kernel_syntax *kernel) {
    static const struct target no_device = {.kind = TARGET_REFERENCE};
    struct generator g = gen_begin(job, &no_device, &kernel->function);
    g.frame = &(struct frame){.function = &kernel->function};
    for (int i = 0; i < kernel->parameters.count; i++) {
        struct parameter *parameter = &kernel->parameters.items[i];
        struct parameter_syntax *detail = &kernel->details.items[i];
        settle_type(&g, kernel, parameter, detail);
        if (detail->fallback) settle_default(&g, parameter, detail);
        for (int axis = 0; axis < parameter->rank; axis++) {
            settle_extent(&g, &detail->extents[axis]);
            parameter->extents[axis] = detail->extents[axis].text;
        }
    }
}
