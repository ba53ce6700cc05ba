#include "base/error.h"

#include <stdio.h>
#include <string.h>

static _Thread_local char message[4096];

const char *tilec_error(void) { return message; }

tilec_status error_vset(tilec_status status, const char *format, va_list args) {
    char fresh[sizeof message];
    vsnprintf(fresh, sizeof fresh, format, args);
    memcpy(message, fresh, strlen(fresh) + 1);
    return status;
}

tilec_status error_set(tilec_status status, const char *format, ...) {
    va_list args;
    va_start(args, format);
    error_vset(status, format, args);
    va_end(args);
    return status;
}
