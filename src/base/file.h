/* Whole files. */
#pragma once

#include "tilec.h"

#include <limits.h>
#include <stdbool.h>
#include <sys/stat.h>

/* Reads a file, or a pipe, of at most `limit` bytes. The caller frees *bytes, which ends with a NUL
 * that *length does not count. */
tilec_status file_read(const char *path, size_t limit, char **bytes, size_t *length);

/* When the file last changed, in nanoseconds. */
int64_t file_modified(const struct stat *file);

/* These leave the cause of a failure in errno. The first writes at the end of an open file. */
bool file_extend(int file, const void *bytes, size_t length);
bool file_append(const char *path, const void *bytes, size_t length);
bool path_join(char path[PATH_MAX], const char *folder, const char *name);
