/* What the host decides: constants, requirements, tuning and the device's properties. */
#include "lang/generator.h"
#include "plan/formula.h"

#include <inttypes.h>

const struct formula *gen_formula(struct generator *g, struct node *node) {
    const struct formula *formula = formula_of(g->kernel, node);
    gen_grow(g, g->b.place, formula_steps(formula));
    return formula;
}

static uint64_t value_now(struct generator *g, const struct formula *formula) {
    return formula_value(formula, &g->binding->call);
}

static void need_launch(struct generator *g, const struct place *place, const char *what) {
    if (!g->binding)
        gen_fail(g, place, "a signature is the same for every launch, so it cannot use '%s'", what);
}

/* The guard is on the finished value, so pow2(N) is compiled once for 513 to 1024. */
struct value gen_constant(struct generator *g, struct value value, const char *what) {
    value_require_stage(g, value, STAGE_EXTENTS, what);
    if (value.stage == STAGE_COMPILE) return value;
    struct guard guard = {.formula = gen_formula(g, value.node)};
    guard.value = value_now(g, guard.formula);
    LIST_PUSH(&g->job->kept, g->kernel->plan->guards, guard);
    value.node = ir_const(&g->b, value.node->type.elem, guard.value);
    value.stage = STAGE_COMPILE;
    return value;
}

/* ---- Requirements ---- */

enum { MAX_MENTIONS = 12 };

void gen_mention(struct generator *g, const char *name, struct value value) {
    struct requirement *requirement = g->requirement;
    if (!requirement || g->frame != g->requirer) return;
    if (value.kind == VALUE_MEMBER) value = gen_cast(g, TILEC_I32, value);
    if (!value_is_data(value) || value.stage == STAGE_RUN) return;
    if (requirement->mentions.count == MAX_MENTIONS) return;
    for (int i = 0; i < requirement->mentions.count; i++)
        if (requirement->mentions.items[i].name == name) return;
    if (value.kind == VALUE_LITERAL) value = gen_cast(g, literal_widest(value.literal), value);
    struct mention mention = {name, value.node->type.elem, gen_formula(g, value.node)};
    LIST_PUSH(&g->job->kept, requirement->mentions, mention);
}

static tilec_status check_requirement(const struct signature *signature,
                                      const struct requirement *requirement,
                                      const struct call *call) {
    const tilec_status status = TILEC_INVALID_ARGUMENT;
    if (formula_value(requirement->formula, call)) return TILEC_OK;
    error_set(status, "%s: this 'require' is false", signature->name);
    for (int i = 0; i < requirement->mentions.count; i++) {
        const struct mention *mention = &requirement->mentions.items[i];
        char text[NUMBER_TEXT_BYTES];
        error_set(status, "%s%s%s = %s", tilec_error(), i ? ", " : " for ", mention->name,
                  number_format(text, mention->type, formula_value(mention->formula, call)));
    }
    return error_at(status, requirement->place, "%s", tilec_error());
}

tilec_status lang_check_requirements(const struct signature *signature, const struct plan *plan,
                                     const struct call *call) {
    for (int i = 0; i < plan->requirements.count; i++)
        TRY(check_requirement(signature, &plan->requirements.items[i], call));
    return TILEC_OK;
}

void gen_require(struct generator *g, const struct stmt *stmt) {
    const char *what = "the condition of 'require'";
    if (g->control_depth || g->speculating)
        gen_fail(g, &stmt->place,
                 "the host checks 'require', so it cannot be under a run-time loop or condition, "
                 "nor after a 'return' that is");
    need_launch(g, &stmt->place, "require");

    struct requirement requirement = {.place = &stmt->place}, *outer = g->requirement;
    const struct frame *outer_frame = g->requirer;
    g->requirement = &requirement;
    g->requirer = g->frame;
    struct value condition = gen_expression(g, stmt->value);
    g->requirement = outer;
    g->requirer = outer_frame;

    struct node *node = value_as(g, condition, TILEC_BOOL, what);
    value_require_stage(g, condition, STAGE_LAUNCH, what);
    if (ir_equals(node, true)) return;
    requirement.formula = gen_formula(g, node);
    LIST_PUSH(&g->job->kept, g->kernel->plan->requirements, requirement);

    /* Checked now as well, since what follows may only compile because of it. */
    const struct binding *binding = g->binding;
    if (binding->sampled_constants || (binding->sampled_values && condition.stage != STAGE_COMPILE))
        return;
    tilec_status status = check_requirement(g->signature, &requirement, &binding->call);
    if (status != TILEC_OK) gen_exit(g, status);
}

/* ---- Tuning ---- */

/* False for a choice that a caller has no way to name. */
static bool choice_number(struct generator *g, struct value choice, int64_t *number) {
    if (choice.kind == VALUE_LITERAL) choice = gen_cast(g, literal_widest(choice.literal), choice);
    if (choice.kind == VALUE_MEMBER) choice = gen_cast(g, TILEC_I32, choice);
    if (choice.kind != VALUE_NODE || elem_is_float(choice.node->type.elem)) return false;
    uint64_t bits = value_now(g, gen_formula(g, choice.node));
    *number = (int64_t)number_cast(TILEC_I64, choice.node->type.elem, bits);
    return true;
}

static int choice_of_caller(struct generator *g, const struct invocation *call) {
    int64_t wanted = g->binding->tunes[call->expr->tune].value, number;
    struct text choices = {.arena = gen_arena(g)};
    for (int i = 0; i < call->count; i++) {
        text_puts(&choices, i ? ", " : "");
        if (!choice_number(g, call->args[i], &number))
            text_puts(&choices, value_text(g, call->args[i]));
        else if (number != wanted)
            text_printf(&choices, "%" PRId64, number);
        else
            return i;
    }
    gen_exit(g,
             error_at(TILEC_INVALID_ARGUMENT, call->place,
                      "%s: %s is given as %" PRId64 ", but the choices are %s", g->signature->name,
                      g->signature->syntax->tunes.items[call->expr->tune]->text, wanted,
                      choices.data));
}

/* The least literal from 64 up, or else the largest: a tile of that side wastes little on a small
 * tensor, and is not yet all overhead on a large one. -1 if no choice is a whole literal. */
static int general_choice(struct generator *g, const struct invocation *call) {
    enum { AMPLE = 64 };
    int best = -1;
    int64_t size = 0, number;
    for (int i = 0; i < call->count; i++) {
        if (call->args[i].kind != VALUE_LITERAL || !choice_number(g, call->args[i], &number))
            continue;
        if (best < 0 || (size < AMPLE ? number > size : number >= AMPLE && number < size))
            best = i, size = number;
    }
    return best;
}

static int count_ranked(struct generator *g, const struct invocation *call) {
    if (call->option.kind == VALUE_NONE) return call->expr->plain ? call->count : 1;
    int64_t count = value_integer(g, gen_constant(g, call->option, "'ranked'"), "'ranked'");
    if (call->expr->tune < 0 || count < 1 || count > call->count)
        gen_fail(g, call->option.place,
                 "'ranked' is for a kernel's 'const NAME = tune(...)', and counts from 1 to its %d "
                 "choices",
                 call->count);
    return g->tuning->for_one_call ? (int)count : 1;
}

/* A `tune` in a function is one choice, however often that is called. */
static int choice_of_tuning(struct generator *g, const struct invocation *call) {
    struct tuning *tuning = g->tuning;
    int general = tuning->general ? general_choice(g, call) : -1;
    if (general >= 0) return general;
    int site = 0;
    while (site < tuning->count && g->tune_sites[site] != call->expr) site++;
    if (site == MAX_TUNES)
        gen_fail(g, call->place, "the limit is %d uses of 'tune' in a kernel", MAX_TUNES);
    if (site == tuning->count) {
        g->tune_sites[tuning->count++] = call->expr;
        tuning->choices[site] = call->count;
        tuning->ranked[site] = count_ranked(g, call);
    }
    return min_int(tuning->picked[site], call->count - 1);
}

static bool repeats(struct generator *g, const struct invocation *call, int picked) {
    int64_t own, first;
    return picked && choice_number(g, call->args[picked], &own) &&
           choice_number(g, call->args[0], &first) && own == first;
}

static struct value tune(struct generator *g, const struct invocation *call) {
    const char *what = "a choice of 'tune'";
    need_launch(g, call->place, call->name);
    for (int i = 0; i < call->count; i++)
        value_require_stage(g, call->args[i], STAGE_EXTENTS, what);
    int name = call->expr->tune;
    struct offer *offer = name >= 0 && g->tuning->offers ? &g->tuning->offers[name] : NULL;
    int64_t number;
    for (int i = 0; offer && i < call->count; i++)
        if (choice_number(g, call->args[i], &number))
            LIST_PUSH(gen_arena(g), offer->values, number);

    bool given = name >= 0 && g->binding->tunes[name].given;
    int picked = given ? choice_of_caller(g, call) : choice_of_tuning(g, call);
    if (g->tuning->for_one_call && repeats(g, call, picked))
        gen_exit(g, error_at(TILEC_TOO_LARGE, call->place, "this choice has been weighed"));
    struct value taken = call->args[picked];
    if (offer) offer->taken.given = choice_number(g, taken, &offer->taken.value);
    return gen_constant(g, taken, what);
}

/* ---- The device ---- */

enum property {
    IS_CPU,
    SUBGROUP,
    CORES,
    SHARED_BYTES,
    BYTE_DOTS,
    MATRIX,
    PAIRS,
    REGISTER_OPERANDS
};

static tilec_type type_asked(struct generator *g, const struct invocation *call) {
    return value_type(g, call->args[0],
                      arena_printf(&g->kernel->job->scratch, "the argument of '%s'", call->name));
}

static struct value property(struct generator *g, const struct invocation *call) {
    const struct target *target = g->kernel->target;
    int value = 0;
    need_launch(g, call->place, call->name);
    switch ((enum property)call->variant) {
    case IS_CPU: return value_of_bool(g, target->kind != TARGET_GPU);
    case SUBGROUP: value = max_int(target->subgroup, 1); break;
    case CORES: value = max_int(target->cores, 1); break;
    case SHARED_BYTES: value = target->shared_bytes; break;
    case BYTE_DOTS: return value_of_bool(g, target_sums_bytes(target));
    case MATRIX: value = target_matrix_support(target, type_asked(g, call)); break;
    case PAIRS: return value_of_bool(g, target_has_pairs(target, type_asked(g, call)));
    case REGISTER_OPERANDS:
        return value_of_bool(g, target_takes_computed(target, type_asked(g, call)));
    }
    return value_of_literal(g, literal_integer(false, (uint64_t)value));
}

const struct builtin host_builtins[] = {
    {"tune", "choices...", 1, MANY, .generate = tune, .option = "ranked"},
    {"device.cpu", NULL, -1, -1, property, .variant = IS_CPU},
    {"device.subgroup", NULL, -1, -1, property, .variant = SUBGROUP},
    {"device.cores", NULL, -1, -1, property, .variant = CORES},
    {"device.shared_bytes", NULL, -1, -1, property, .variant = SHARED_BYTES},
    {"device.byte_dots", NULL, -1, -1, property, .variant = BYTE_DOTS},
    {"device.matrix", "TYPE", 1, 1, property, .variant = MATRIX},
    {"device.pairs", "TYPE", 1, 1, property, .variant = PAIRS},
    {"device.register_operands", "TYPE", 1, 1, property, .variant = REGISTER_OPERANDS},
    {0},
};
