/* What the operations on quantised weights share. */
#pragma once

#include "ops/core/route.h"
#include "tilec_ops.h"

/* In the order of tilec_format, and then NULL. */
extern const char *const format_names[];

/* Checks that a u8 matrix has rows of the call's `format`, and gives how many weights each holds.
 */
tilec_status quants_count(const struct invocation *in, const char *name, int64_t *weights);

tilec_status matmul_quant_prepare(struct invocation *in);
tilec_status matmul_quant_route(struct route *route);
