/* Private folders, for files that last only as long as a call. */
#pragma once

#include "base/error.h"

/* Calls `work` with a new folder, which it must leave empty. The folder is in $TMPDIR,
 * or else in the cache, or else in /tmp: after a failure the work is done again in the next place,
 * since a full disk shows in too many ways to be told from other causes. */
tilec_status in_temporary_folder(tilec_status (*work)(const char *folder, void *data), void *data);

/* The error whose cause is in errno. */
tilec_status cannot_write_in(const char *folder);
