/* The host's side of stream-K: whether to cut the last wave's programs, and into what shares. */
#pragma once

#include "ir/plan.h"
#include "target/target.h"

enum { MOST_PARTS = 8 };

/* The shares that are likely to end soonest. They depend on nothing but the target and the call's
 * shapes, and so neither do the bits of a result. */
struct shares choose_shares(const struct target *target, const struct stream_k *loop,
                            const struct call *call, int64_t programs, int64_t steps);
