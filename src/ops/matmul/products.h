/* What the table calls for the operations that are made of products. */
#pragma once

#include "ops/core/route.h"
#include "tilec_ops.h"

tilec_status matmul_prepare(struct invocation *in);
tilec_status matmul_route(struct route *route);

/* In the order of tilec_format, and then NULL. */
extern const char *const format_names[];

/* Checks that a u8 matrix has rows of the call's `format`, and gives how many weights each holds.
 */
tilec_status quants_count(const struct invocation *in, const char *name, int64_t *weights);

tilec_status matmul_quant_prepare(struct invocation *in);
tilec_status matmul_quant_route(struct route *route);

void attention_set_aside(struct invocation *in);
tilec_status attention_prepare(struct invocation *in);
tilec_status attention_route(struct route *route);
