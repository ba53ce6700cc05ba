/* attention.c has the declaration and the checks, and route.c and backward.c the launches. */
#pragma once

#include "ops/core/route.h"

tilec_status attention_route(struct route *route);
tilec_status attention_backward_route(struct route *route);

double attention_scale(const struct invocation *in);

/* NULL unless there is dropout. */
const tilec_tensor *attention_seed(const struct route *route);

/* Finds the squares of a mask that need no work, if there is room to note them. It takes the last
 * scratch, and makes the first launch. */
tilec_status attention_survey_mask(struct route *route, tilec_tensor *survey);
