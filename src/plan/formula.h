/* Makes a plan's formulas, and works out its guards and params for a call. */
#pragma once

#include "ir/plan.h"

struct kernel;
struct node;

/* The formula for a scalar made of constants, params and EACH operations; else NULL. */
const struct formula *formula_of(struct kernel *kernel, struct node *node);

int formula_steps(const struct formula *formula);
uint64_t formula_value(const struct formula *formula, const struct call *call);
uint64_t param_value(const struct param *param, const struct call *call);
bool guards_hold(const struct plan *plan, const struct call *call);

/* Sets a bit for each axis of each argument whose extent the guards, requirements or grid read. */
void plan_note_reads(const struct plan *plan, uint8_t axes[MAX_ARGUMENTS]);
