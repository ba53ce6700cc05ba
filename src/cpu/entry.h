/* How the driver calls the code that emit_c prints. */
#pragma once

#include <stdint.h>

#define CPU_ENTRY_NAME "tilec_main"

/* Each of the launch's `threads` calls this once, with its own scratch memory, aligned to 64 bytes.
 * It runs the programs whose numbers `next` gives, until that gives -1. Programs with neighbouring
 * numbers share the most work. `tensors` and `params` are as the plan lists them. */
typedef void cpu_entry(void *const *tensors, const uint64_t *params, char *scratch, int32_t threads,
                       int32_t (*next)(void *queue), void *queue);
