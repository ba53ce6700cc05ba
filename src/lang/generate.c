/* The generator's start and end: a binding becomes the kernel's first locals, and the finished IR
 * is held against what the target has. */
#include "lang/generator.h"
#include "passes/passes.h"

static void add_types_to_message(const struct generator *g, tilec_status status) {
    const struct kernel_syntax *syntax = g->signature->syntax;
    int shown = 0;
    for (int i = 0; i < syntax->type_count; i++)
        if (g->binding->types[i])
            error_set(status, "%s%s%s = %s", tilec_error(), shown++ ? ", " : "\nwith ",
                      slot_name(&syntax->function, i), tilec_type_name(g->binding->types[i]));
}

void gen_exit(struct generator *g, tilec_status status) {
    for (const struct frame *frame = g->frame; frame->caller; frame = frame->caller)
        error_set(status, "%s\nin '%s', %s at %s:%d:%d", tilec_error(), frame->function->name,
                  frame->is_constant ? "used" : "called", frame->call->source->path,
                  frame->call->line, frame->call->column);
    if (g->signature) add_types_to_message(g, status);
    job_exit(g->job, status);
}

void gen_fail(struct generator *g, const struct place *place, const char *format, ...) {
    va_list args;
    va_start(args, format);
    error_vat(TILEC_COMPILE_ERROR, place, format, args);
    va_end(args);
    gen_exit(g, TILEC_COMPILE_ERROR);
}

void gen_grow(struct generator *g, const struct place *place, int size) {
    g->size += size;
    if (g->tuning) g->tuning->size = g->size;
    if (g->size > MAX_INLINED_SIZE)
        gen_fail(g, place, "inlined and unrolled, the kernel passes the limit of %d expressions",
                 MAX_INLINED_SIZE);
}

void gen_descend(struct generator *g, const struct place *place) {
    gen_grow(g, place, 1);
    if (++g->nesting > MAX_NESTING)
        gen_fail(g, place, "with calls inlined, the nesting is deeper than the limit of %d",
                 MAX_NESTING);
}

void gen_effect(struct generator *g, const struct place *place, const char *what) {
    if (!g->binding) gen_fail(g, place, "%s cannot be part of a signature", what);
    if (g->speculating)
        gen_fail(g, place, "%s cannot stand inside '%s', which evaluates both sides; use 'if'",
                 what, g->speculating);
    if (!g->first_effect) g->first_effect = place;
    g->effects++;
    g->b.place = place;
}

struct generator gen_begin(struct job *job, const struct target *target,
                           const struct function *function) {
    struct kernel *kernel = ir_new_kernel(job, target, function->name, &function->place);
    return (struct generator){.job = job, .b = ir_begin_body(kernel), .kernel = kernel, .log = -1};
}

/* ---- The signature ---- */

static struct node *extent_of(struct generator *g, int argument, int axis) {
    const struct kernel_syntax *syntax = g->signature->syntax;
    const struct extent_syntax *extent = &syntax->details.items[argument].extents[axis];
    if (extent->expr->kind == EXPR_LITERAL)
        return ir_const(&g->b, TILEC_I32, extent->expr->literal->bits[TILEC_I32]);
    struct param param = {PARAM_EXTENT, TILEC_I32, argument, axis};
    if (extent->name < 0) return ir_param(&g->b, param);

    struct value *named = &g->frame->slots[extent_slot(syntax, extent->name)];
    if (named->kind == VALUE_UNBOUND) *named = value_of_node(ir_param(&g->b, param), STAGE_EXTENTS);
    return named->node;
}

static struct value parameter_value(struct generator *g, int index) {
    const struct parameter *parameter = &g->signature->parameters[index];
    const struct argument *argument = &g->binding->call.arguments[index];
    tilec_type type = argument->view.type;
    g->kernel->argument_names[index] = parameter->name;
    g->kernel->argument_count = g->signature->count;
    const struct definition *enumeration = g->signature->syntax->details.items[index].enumeration;
    if (enumeration) return value_of_member(enumeration, (int)argument->bits);
    if (parameter->kind == TILEC_PARAM_CONST)
        return value_of_node(ir_const(&g->b, type, argument->bits), STAGE_COMPILE);
    if (parameter->kind == TILEC_PARAM_SCALAR)
        return value_of_node(ir_param(&g->b, (struct param){PARAM_SCALAR, type, index, 0}),
                             STAGE_LAUNCH);
    if (!argument->present) return (struct value){VALUE_NONE, .text = parameter->name};

    struct tensor tensor = {.name = parameter->name,
                            .argument = index,
                            .elem = type,
                            .rank = parameter->rank,
                            .access = parameter->kind,
                            .facts = argument->facts};
    for (int axis = 0; axis < tensor.rank; axis++) tensor.extents[axis] = extent_of(g, index, axis);
    return (struct value){VALUE_TENSOR, .tensor = ir_add_tensor(g->kernel, tensor)};
}

static void enter_signature(struct generator *g) {
    const struct kernel_syntax *syntax = g->signature->syntax;
    struct value *slots = g->frame->slots;
    for (int slot = 0; slot < extent_slot(syntax, syntax->extent_count); slot++)
        slots[slot] = (struct value){.kind = VALUE_UNBOUND};
    for (int i = 0; i < syntax->type_count; i++)
        if (g->binding->types[i]) slots[i] = value_of_type(g->binding->types[i]);
    for (int i = 0; i < g->signature->count; i++)
        slots[parameter_slot(syntax, i)] = parameter_value(g, i);
}

/* ---- What the target lacks ---- */

static void check_type(struct kernel *kernel, tilec_type type, const struct place *place) {
    if (!type || elem_bytes(type) < 8) return;
    if (!target_has(kernel->target, type == TILEC_F64 ? HAS_F64 : HAS_I64))
        fail(kernel->job, TILEC_UNSUPPORTED, place, "the target %s has no %s", kernel->target->name,
             tilec_type_name(type));
}

static void check_node(struct node *node, void *kernel) {
    check_type(kernel, node->type.elem, node->place);
    for (int i = 0; i < node->arg_count; i++)
        check_type(kernel, node->args[i]->type.elem, node->place);
}

/* Only what the device computes counts. The host does the grid's and `require`'s 64-bit sums. */
static void check_types(struct generator *g) {
    struct kernel *kernel = g->kernel;
    if (target_has(kernel->target, HAS_F64 | HAS_I64)) return;
    for (int i = 0; i < g->signature->count; i++)
        if (g->signature->parameters[i].kind != TILEC_PARAM_CONST)
            check_type(kernel, g->binding->call.arguments[i].view.type,
                       g->signature->parameters[i].place);
    pass_prune(kernel);
    ir_walk(kernel->body, check_node, kernel);
}

static void walk(struct generator *g) {
    const struct kernel_syntax *syntax = g->signature->syntax;
    g->frame = NEW(gen_arena(g), struct frame);
    g->frame->function = &syntax->function;
    g->frame->slots = NEW_ARRAY(gen_arena(g), struct value, syntax->function.locals.count);
    g->tuning->count = 0;
    if (g->tuning->offers) memset(g->tuning->offers, 0, MAX_TUNES * sizeof *g->tuning->offers);

    enter_signature(g);
    if (syntax->threads) gen_begin_threads(g, syntax->threads);
    gen_body(g);
    ir_end_body(&g->b);
}

struct kernel *lang_generate(struct job *job, const struct signature *signature,
                             const struct binding *binding, const struct target *target,
                             uint32_t flags, struct tuning *tuning) {
    struct generator g = {0};
    do {
        struct generator first = g;
        g = gen_begin(job, target, &signature->syntax->function);
        g.signature = signature;
        g.binding = binding;
        g.tuning = tuning;
        g.reports_drops = flags & TILEC_REPORT_DROPPED_STORES;
        g.foresights = first.foresights;
        g.second_walk = first.needs_second_walk;
        walk(&g);
    } while (g.needs_second_walk && !g.second_walk);
    if (signature->syntax->threads) gen_end_threads(&g);
    check_types(&g);
    warn_of_idle_outputs(&g);
    return g.kernel;
}
