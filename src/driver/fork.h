/* A GPU's driver does not survive a fork, and fails in the child without saying why. */
#pragma once

#include "base/error.h"

#include <unistd.h>

/* Adds that cause to a failure's message. `starter` is the process that started the driver, or 0.
 */
static inline tilec_status explain_fork(tilec_status status, pid_t starter) {
    if (status == TILEC_OK || !starter || starter == getpid()) return status;
    return error_set(status, "%s (this process was forked from one that had started the driver)",
                     tilec_error());
}
