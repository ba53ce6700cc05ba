/* The cache on disk, for what the drivers' own compilers make. See docs/cache.md.
 *
 * An entry's name is its key, a hash of all that it depends on. It ends with a seal, a hash of the
 * name and the contents, which is checked before use. Entries are renamed into place, so racing
 * processes need no lock. Trouble with the cache is never an error. */
#pragma once

#include "base/sha256.h"

#include <limits.h>
#include <stdbool.h>

/* A hash of the sources that this library was built from. It is part of every key. */
extern const char build_identity[];

struct cache_entry {
    char name[128];
    char folder[PATH_MAX], path[PATH_MAX];
};

/* Makes the folder, and tells whether there is a cache. */
bool cache_find_folder(char folder[PATH_MAX]);

/* Ends the hash, and makes the folder. Where there is no cache it leaves the path empty, for which
 * the others do nothing. */
void cache_locate(struct cache_entry *entry, struct sha256 *key, const char *suffix);

/* The contents, which the caller frees; NULL unless the entry is there and sound. */
void *cache_read(const struct cache_entry *entry, size_t *bytes);

/* Tells whether it wrote. If the cache is then too large, the entries unused the longest go. */
bool cache_write(const struct cache_entry *entry, const void *contents, size_t bytes);

/* For a sound entry whose contents turn out to be of no use. */
void cache_remove(const struct cache_entry *entry);
