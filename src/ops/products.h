/* What the table calls for the operations that are made of products. */
#pragma once

#include "ops/route.h"
#include "tilec_ops.h"

tilec_status matmul_prepare(struct invocation *in);
tilec_status matmul_route(struct route *route);

void attention_set_aside(struct invocation *in);
tilec_status attention_prepare(struct invocation *in);
tilec_status attention_route(struct route *route);
