/* Reading files, and writing them safely. Each function fails with the path and the system's
 * reason. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

bool file_exists(const char *path);

/* Whether both paths lead to one regular file, by whatever names and links. */
bool is_same_file(const char *first, const char *second);

/* The contents of a file or a pipe, and a NUL that *size does not count. The caller frees them. */
char *read_file(const char *path, size_t *size);

/* Makes the folder and its missing parents. */
void make_folder(const char *path);

/* Writes the head and then the body. A regular file stays as it was until the drafts so far are
 * published, so that a full disk spoils no file, and mixes no new ones with old. */
void draft_file(const char *path, const void *head, size_t head_bytes, const void *body,
                size_t body_bytes);
void publish_drafts(void);
