/* How both interpreters reach tensors. */
#pragma once

#include "ir/ir.h"

static inline char *argument_start(const struct argument *argument) {
    return (char *)(uintptr_t)argument->address; /* NOLINT(performance-no-int-to-ptr) */
}

/* Returns the old value. It is atomic on the host too, as other streams may be running. */
uint64_t apply_atomic(enum atomic atomic, tilec_type type, void *element, uint64_t value,
                      uint64_t expected);
