/* Where long rows are too few to fill the device, several programs share each, and leave their
 * partial results for a second launch. kernels/lib/rows.tile has the other half. */
#pragma once

#include "ops/core/route.h"

/* Into how many parts to cut each row of x[B, M, N], if each part leaves `words` of scratch. */
int64_t count_parts(const struct route *route, int words);

/* Scratch of the shape [B, M, parts]. */
tilec_tensor for_each_part(struct route *route, tilec_type type, int64_t parts);

/* The argument `crossed`: x is dense along M, and has the rows for tall tiles to fill the device.
 */
tilec_arg crossed_rows(const struct route *route);
