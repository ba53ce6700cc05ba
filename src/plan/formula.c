/* A formula is a scalar's nodes, copied out of the IR as a list of steps that the host can run. */
#include "plan/formula.h"
#include "ir/ir.h"
#include "plan/estimate.h"

enum { MAX_STEPS = 512, GUESSED_DEPTH = 64 };

struct step {
    enum op op;
    tilec_type type, from;
    int operands[3]; /* earlier steps; unused ones are 0 */
    uint64_t bits;
    struct param param;
};

struct formula {
    LIST(struct step) steps;
};

struct copy {
    struct kernel *kernel;
    struct formula *formula;
    bool guesses; /* what the host cannot compute becomes a step with no operands */
    const struct node *sources[MAX_STEPS];
};

static _Noreturn void too_long(const struct kernel *kernel, const struct node *node) {
    fail(kernel->job, TILEC_COMPILE_ERROR, node->place,
         "an expression for the host has more than the limit of %d steps", MAX_STEPS);
}

/* Returns the node's step, or -1 if the host cannot compute it. */
static int copy_node(struct copy *copy, const struct node *node, int depth) {
    struct kernel *kernel = copy->kernel;
    struct formula *formula = copy->formula;
    for (int i = 0; i < formula->steps.count; i++)
        if (copy->sources[i] == node) return i;
    bool known = !node->type.rank && node->op != OP_LOOKUP &&
                 (node->op == OP_CONST || node->op == OP_PARAM || op_is(node->op, EACH));
    if (copy->guesses && (depth > GUESSED_DEPTH || formula->steps.count > MAX_STEPS / 2))
        known = false;
    if (!known && !copy->guesses) return -1;
    if (depth == MAX_STEPS) too_long(kernel, node);

    struct step step = {node->op, node->type.elem, .bits = node->at.imm};
    if (node->op == OP_PARAM) step.param = kernel->plan->params.items[node->at.imm];
    if (node->op == OP_PROGRAM)
        step.bits = node->at.axis;
    else if (!known)
        step.op = OP_LOAD;
    for (int i = 0; known && i < node->arg_count; i++) {
        step.from = node->args[i]->type.elem;
        step.operands[i] = copy_node(copy, node->args[i], depth + 1);
        if (step.operands[i] < 0) return -1;
    }
    if (formula->steps.count == MAX_STEPS) too_long(kernel, node);
    copy->sources[formula->steps.count] = node;
    LIST_PUSH(&kernel->job->kept, formula->steps, step);
    return formula->steps.count - 1;
}

const struct formula *formula_of(struct kernel *kernel, struct node *node) {
    struct copy copy = {kernel, .formula = NEW(&kernel->job->kept, struct formula)};
    return copy_node(&copy, node, 0) < 0 ? NULL : copy.formula;
}

const struct formula *formula_with_guesses(struct kernel *kernel, struct node *node) {
    struct copy copy = {kernel, NEW(&kernel->job->kept, struct formula), .guesses = true};
    copy_node(&copy, node, 0);
    return copy.formula;
}

const struct formula *formula_copy(struct arena *arena, const struct formula *formula) {
    struct formula *copy = arena_copy(arena, formula, 1, sizeof *formula);
    copy->steps.items =
        arena_copy(arena, formula->steps.items, (size_t)formula->steps.count, sizeof(struct step));
    return copy;
}

int formula_steps(const struct formula *formula) { return formula->steps.count; }

uint64_t param_value(const struct param *param, const struct call *call) {
    const struct argument *argument = &call->arguments[param->argument];
    switch (param->kind) {
    case PARAM_SCALAR: return argument->bits;
    case PARAM_EXTENT: return (uint32_t)argument->view.extents[param->axis];
    case PARAM_STRIDE: return (uint64_t)argument->view.strides[param->axis];
    case PARAM_GRID_START: return (uint32_t)call->grid_start[param->axis];
    case PARAM_GRID_COUNT: return (uint32_t)call->grid_count[param->axis];
    case PARAM_MISALIGNMENT: return argument->address % 4;
    case PARAM_SHARES: {
        const struct shares *it = &call->shares;
        return (uint32_t)(int32_t[]){it->cut, it->first, it->later, it->parts}[param->axis];
    }
    }
    return 0;
}

uint64_t formula_value(const struct formula *formula, const struct call *call) {
    uint64_t values[MAX_STEPS], value = 0;
    for (int i = 0; i < formula->steps.count; i++) {
        const struct step *step = &formula->steps.items[i];
        uint64_t operands[3] = {0};
        for (int j = 0; j < op_table[step->op].operands; j++)
            operands[j] = values[step->operands[j]];
        value = step->op == OP_CONST   ? step->bits
                : step->op == OP_PARAM ? param_value(&step->param, call)
                                       : ir_evaluate(step->op, step->type, step->from, operands);
        values[i] = value;
    }
    return value;
}

/* Integers are all i64 here, since made-up extents may not fit their own types together. */
int64_t formula_guess(const struct formula *formula, const struct guesses *guesses) {
    uint64_t values[MAX_STEPS], value = 0;
    for (int i = 0; i < formula->steps.count; i++) {
        const struct step *step = &formula->steps.items[i];
        tilec_type type = elem_is_integer(step->type) ? TILEC_I64 : step->type;
        uint64_t operands[3] = {0};
        for (int j = 0; j < op_table[step->op].operands; j++)
            operands[j] = values[step->operands[j]];
        if (step->op == OP_CONST)
            value = number_cast(type, step->type, step->bits);
        else if (step->op == OP_PROGRAM)
            value = (uint64_t)guesses->program[step->bits];
        else if (step->op == OP_PARAM && step->param.kind == PARAM_EXTENT)
            value = guesses->exact ? param_value(&step->param, guesses->call)
                                   : (uint64_t)guess_extent(guesses->call, step->param.argument,
                                                            step->param.axis);
        else if (step->op == OP_PARAM || step->op == OP_LOAD || step->op == OP_BITCAST)
            value = number_cast(type, TILEC_I64, (uint64_t)guesses->unknown);
        else
            value = ir_evaluate(step->op, type,
                                elem_is_integer(step->from) ? TILEC_I64 : step->from, operands);
        values[i] = value;
    }
    return (int64_t)value;
}

void formula_note_reads(const struct formula *formula, uint8_t axes[MAX_ARGUMENTS]) {
    for (int i = 0; i < formula->steps.count; i++) {
        const struct param *param = &formula->steps.items[i].param;
        if (param->kind == PARAM_EXTENT) axes[param->argument] |= (uint8_t)(1 << param->axis);
    }
}

void plan_note_reads(const struct plan *plan, uint8_t axes[MAX_ARGUMENTS]) {
    for (int i = 0; i < plan->guards.count; i++)
        formula_note_reads(plan->guards.items[i].formula, axes);
    for (int i = 0; i < plan->requirements.count; i++)
        formula_note_reads(plan->requirements.items[i].formula, axes);
    for (int axis = 0; axis < plan->grid_axes; axis++) formula_note_reads(plan->grid[axis], axes);
    for (int i = 0; plan->rivalry && i < MAX_ARGUMENTS; i++) axes[i] |= plan->rivalry->axes[i];
}

bool guards_hold(const struct plan *plan, const struct call *call) {
    for (int i = 0; i < plan->guards.count; i++)
        if (formula_value(plan->guards.items[i].formula, call) != plan->guards.items[i].value)
            return false;
    return !plan->rivalry || wins_rivalry(plan->rivalry, call);
}
