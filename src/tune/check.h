/* Mistakes in a tuning file that are no reason to refuse it. */
#pragma once

#include "runtime/runtime.h"

/* Does for these modules together what tilec_module_check_tuning describes. */
tilec_status check_rows(tilec_module *const *modules, int count, struct source source);
