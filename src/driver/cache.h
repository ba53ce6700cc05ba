/* The cache on disk, in which each driver has a folder. An entry's name is its key, a hash of all
 * that it depends on. It ends with a seal, a hash of the name and the contents, which is checked
 * before use. Entries are renamed into place, so racing processes need no lock. Trouble with the
 * cache is never an error. */
#pragma once

#include "base/sha256.h"

#include <limits.h>
#include <stdbool.h>

struct cache_entry {
    char name[128];
    char folder[PATH_MAX], path[PATH_MAX];
};

/* Ends the hash, and makes the folder. Where there is no cache it returns false, with only the name
 * set and an empty path, for which the others do nothing. */
bool cache_locate(struct cache_entry *entry, const char *driver, struct sha256 *key,
                  const char *suffix);

/* The contents, which the caller frees; NULL unless the entry is there and sound. */
void *cache_read(const struct cache_entry *entry, size_t *bytes);
void cache_write(const struct cache_entry *entry, const void *contents, size_t bytes);

/* Writes the contents of a file. That is left as it is, since it may be loaded, and macOS ends a
 * process whose code changes on disk. */
void cache_copy(const struct cache_entry *entry, const char *path);
