/* Finds the facts about a call's tensors, and derives the tensors of its `view`s. */
#pragma once

#include "ir/plan.h"

bool view_is_empty(const tilec_tensor *view);

/* From its view and address. It leaves `aliased` false. */
void argument_find_facts(struct argument *argument);

/* Sets the facts even if it fails. */
tilec_status view_derive(const struct derived_view *view, const struct call *call,
                         struct argument *derived);
