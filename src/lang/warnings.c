/* Code that has a meaning, but hardly the one that its author had in mind. */
#include "lang/generator.h"

#include <inttypes.h>

/* ---- Names and results that go unused ---- */

/* Of several names, one may be there only to reach another. */
void warn_of_declaration(struct generator *g, const struct stmt *stmt) {
    const struct local *locals = g->frame->function->locals.items, *own = locals + stmt->slot;
    bool used = false;
    for (int i = 0; i < stmt->slot_count; i++) used |= own[i].uses || *own[i].symbol->text == '_';
    for (int i = 0; i < stmt->slot_count; i++) {
        const struct local *hidden = own[i].hides_var ? &locals[own[i].hidden] : NULL;
        if (!hidden || (own[i].uses && hidden->is_assigned)) continue;
        const char *name = own[i].symbol->text;
        job_warn(g->job, &own[i].place,
                 "this is a new '%s', which ends with its block; to change the 'var' on line %d, "
                 "write '%s = ...'",
                 name, hidden->place.line, name);
        return;
    }
    if (!used) job_warn(g->job, &own->place, "'%s' is never used", own->symbol->text);
}

void warn_of_dropped_result(struct generator *g, struct value result) {
    if (value_is_data(result) || (result.kind == VALUE_RESULTS && result.results.count))
        job_warn(g->job, result.place, "this call changes nothing, and its result is never used");
}

/* A store in code that was ruled out at compile time may be meant for another variant. */
void warn_of_idle_outputs(struct generator *g) {
    const struct kernel_syntax *syntax = g->signature->syntax;
    for (int i = 0; i < g->signature->count; i++) {
        const struct local *local = &syntax->function.locals.items[parameter_slot(syntax, i)];
        if (g->signature->parameters[i].kind != TILEC_PARAM_OUT || g->stored >> i & 1) continue;
        if (!local->uses || (!g->skips && g->binding->call.arguments[i].present))
            job_warn(g->job, &local->place, "nothing is ever stored in the output '%s'",
                     local->symbol->text);
    }
}

/* ---- Literals ---- */

void warn_of_truncation(struct generator *g, const struct literal *literal) {
    if (literal->truncated)
        job_warn(g->job, literal->truncated,
                 "this divides integers and drops the remainder, though the result is used as a "
                 "float; write one side as a float, such as 2.0");
}

/* Patterns of bits, such as 1 << 31 or ~0 >> 1, are meant to depend on the type. */
static bool has_wrapped(const struct literal *literal, tilec_type type) {
    if (elem_bytes(type) != 4 || !literal_has(literal, TILEC_I64)) return false;
    int64_t exact = (int64_t)literal->bits[TILEC_I64];
    return exact < 0 ? exact < -(INT64_C(1) << 32) : (uint64_t)exact != literal->bits[type];
}

void warn_of_conversion(struct generator *g, struct value value, tilec_type type, uint64_t bits) {
    const struct literal *literal = value.literal;
    const char *name = tilec_type_name(type);
    char text[2][NUMBER_TEXT_BYTES];
    if (elem_is_float(type)) {
        warn_of_truncation(g, literal);
        if (literal->real && number_to_real(type, bits) == 0 &&
            number_to_real(TILEC_F64, literal->bits[TILEC_F64]) != 0)
            job_warn(g->job, value.place, "%s rounds to 0 in %s", literal_format(text[0], literal),
                     name);
    } else if (has_wrapped(literal, elem_widened(type))) {
        job_warn(g->job, value.place, "this overflows %s, and is %s there instead of %s", name,
                 number_format(text[0], type, bits), literal_format(text[1], literal));
    }
}

/* ---- Accesses ---- */

/* Only a literal counts, since unrolled code may well step outside on purpose. */
void warn_of_index(struct generator *g, const struct tensor *array, int axis, struct value index,
                   int size) {
    const struct node *extent = array->extents[axis];
    if (index.kind == VALUE_NODE && index.node == extent && index.stage == STAGE_EXTENTS)
        job_warn(g->job, index.place, "this index is always outside: it is the extent of its axis");
    if (index.kind != VALUE_LITERAL || !literal_has(index.literal, TILEC_I64)) return;
    int64_t start = (int64_t)index.literal->bits[TILEC_I64];
    if (start <= -size)
        job_warn(g->job, index.place,
                 "the index %" PRId64 " is always outside; indices do not count from the end",
                 start);
    else if (extent->op == OP_CONST && start >= (int64_t)extent->at.imm)
        job_warn(g->job, index.place,
                 "the index %" PRId64 " is always outside, as its axis has extent %" PRIu64, start,
                 extent->at.imm);
}

void warn_of_race(struct generator *g, const struct place *place, const char *tensor) {
    bool threads = g->kernel->group_size > 1;
    if (!g->kernel->plan->grid_axes && !threads) return;
    for (const struct node *owner = g->b.block->owner; owner; owner = owner->block->owner)
        if (owner->op == OP_IF) return;
    job_warn(g->job, place,
             "every %s updates the same part of '%s', so updates can be lost; use an atomic, such "
             "as atomic_add",
             threads ? "thread" : "program", tensor);
}
