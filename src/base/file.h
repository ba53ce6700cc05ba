/* Whole files. */
#pragma once

#include "tilec.h"

/* Reads a file, or a pipe, of at most `limit` bytes. The caller frees *bytes, which ends with a NUL
 * that *length does not count. */
tilec_status file_read(const char *path, size_t limit, char **bytes, size_t *length);
