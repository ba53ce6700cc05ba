/* The host's side of stream-K: whether to cut the last wave's programs, and into what shares. */
#pragma once

#include "ir/plan.h"
#include "target/target.h"

enum { MOST_PARTS = 8 };

/* Gives the shares that are likely to end soonest, and the cycles of all the programs' loops. They
 * depend on nothing but these arguments, and so neither do the bits of a result. */
double choose_shares(const struct target *target, const struct stream_k *loop, int64_t programs,
                     int64_t steps, struct shares *shares);
