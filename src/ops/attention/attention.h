/* attention.c has the declaration and the checks, and route.c the launches. */
#pragma once

#include "ops/core/route.h"

tilec_status attention_route(struct route *route);
