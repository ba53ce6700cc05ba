/* Makes a plan's formulas, and works out its guards and params for a call. */
#pragma once

#include "ir/plan.h"

struct kernel;
struct node;

/* The formula for a scalar made of constants, params and EACH operations; else NULL. */
const struct formula *formula_of(struct kernel *kernel, struct node *node);

/* The same for any integer scalar, to be worked out by formula_guess alone. */
const struct formula *formula_with_guesses(struct kernel *kernel, struct node *node);

struct guesses {
    const struct call *call; /* as for guess_extent */
    bool exact;              /* its extents are taken as they are */
    int64_t program[MAX_GRID_AXES];
    int64_t unknown; /* for scalar arguments, and all that only the device can compute */
};
int64_t formula_guess(const struct formula *formula, const struct guesses *guesses);

const struct formula *formula_copy(struct arena *arena, const struct formula *formula);
void formula_note_reads(const struct formula *formula, uint8_t axes[MAX_ARGUMENTS]);
int formula_steps(const struct formula *formula);
uint64_t formula_value(const struct formula *formula, const struct call *call);
uint64_t param_value(const struct param *param, const struct call *call);
bool guards_hold(const struct plan *plan, const struct call *call);

/* Sets a bit for each axis of each argument whose extent the guards, requirements or grid read. */
void plan_note_reads(const struct plan *plan, uint8_t axes[MAX_ARGUMENTS]);
