/* The message that goes with a failed status. Each thread has its own. */
#pragma once

#include "tilec.h"

#include <stdarg.h>

#define PRINTF_LIKE(string, first) __attribute__((format(printf, string, first)))

/* Replaces the message and returns `status`. The arguments may point into the old message. */
PRINTF_LIKE(2, 3) tilec_status error_set(tilec_status status, const char *format, ...);
PRINTF_LIKE(2, 0) tilec_status error_vset(tilec_status status, const char *format, va_list args);

/* Returns from the calling function when `call` fails. */
#define TRY(call)                                                                                  \
    do {                                                                                           \
        tilec_status tried = (call);                                                               \
        if (tried != TILEC_OK) return tried;                                                       \
    } while (0)
