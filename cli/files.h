/* Reading files, and writing them safely. Each function fails with the path and the system's
 * reason. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

bool file_exists(const char *path);

/* The name that a chain of links ends at, whether or not there is such a file. The caller frees it.
 */
char *follow_links(const char *path);

/* The descriptor that a path such as /dev/stdout stands for, or -1. */
int inherited_descriptor(const char *path);

/* The contents of a file or a pipe, and a NUL that *size does not count. The caller frees them. */
char *read_file(const char *path, size_t *size);

/* Makes the folder and its missing parents. */
void make_folder(const char *path);

/* Writes the head and then the body, to a path that has been claimed (see claims.h). A regular file
 * stays as it was until the drafts so far are published, so that a full disk spoils no file, and
 * mixes no new ones with old. */
void draft_file(const char *path, const void *head, size_t head_bytes, const void *body,
                size_t body_bytes);
void publish_drafts(void);
