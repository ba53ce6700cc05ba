/* The host's side of the block formats: the checks of an operation that has a `format`. */
#pragma once

#include "ops/core/operation.h"
#include "tilec_ops.h"

/* In the order of tilec_format, and then NULL. */
extern const char *const format_names[];

/* Checks that a u8 tensor has rows of the call's `format`, and gives how many weights each holds.
 */
tilec_status quants_count(const struct invocation *in, const char *name, int64_t *weights);

/* Relates two letters: the weights in a row of the tensor, and its bytes. The tensor gives both. If
 * it is left out, the weights give the bytes. */
tilec_status quants_learn(struct invocation *in, const char *name, char weights, char bytes);

/* Gives a format to a call that has neither one nor this input, as one of tilec_emit may. */
tilec_status quants_assume(struct invocation *in, const char *input, tilec_format format);

/* Checks that rows can be quantised to the call's `format`. */
tilec_status quants_check_writable(const struct invocation *in);
