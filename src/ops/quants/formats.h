/* The host's side of the block formats: the checks of an operation that has a `format`. */
#pragma once

#include "ops/core/operation.h"
#include "tilec_ops.h"

/* What weights and caches may be stored as. u8 is for blocks. */
enum { STORED_TYPES = FLOATS | 1 << TILEC_F8E4M3 | 1 << TILEC_F8E5M2 | 1 << TILEC_U8 };

/* In the order of tilec_format, and then NULL. */
extern const char *const format_names[];

/* For a tensor that has plain numbers, or blocks if an option names a format. The first goes in an
 * operation's `set_aside`. The second goes in `prepare`, and learns the letter of the last axis. */
void quants_note(struct invocation *in, const char *name, const char *option);
tilec_status quants_settle(struct invocation *in, const char *name, const char *option,
                           char weights);

/* Relates two letters: the weights in a row of the tensor, and its bytes. The tensor gives both. If
 * it is left out, the weights give the bytes. */
tilec_status quants_learn(struct invocation *in, const char *name, char weights, char bytes);

/* Gives a format to a call that has neither one nor this input, as one of tilec_emit may. */
tilec_status quants_assume(struct invocation *in, const char *input, tilec_format format);

/* Checks that rows can be quantised to the call's `format`. */
tilec_status quants_check_writable(const struct invocation *in);
