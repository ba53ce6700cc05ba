/* The cache. The input's first line is $TILEC_CACHE_LIMIT. The rest serves as an entry's file, and
 * then as its contents, which must come back whole or not at all. */
#include "driver/cache.h"
#include "base/file.h"
#include "fuzz.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static bool holds(const struct cache_entry *entry, const void *contents, size_t size) {
    size_t bytes;
    void *found = cache_read(entry, &bytes);
    bool is_there = found;
    CHECK(!is_there || (bytes == size && memcmp(found, contents, size) == 0));
    free(found);
    return is_there;
}

/* The contents choose where the sealed file is changed, and where it is cut. */
static void damage(const struct cache_entry *entry, const uint8_t *contents, size_t size) {
    char *file;
    size_t length;
    CHECK(file_read(entry->path, SIZE_MAX, &file, &length) == TILEC_OK);
    size_t at = (contents[0] | (size_t)contents[1] << 8) % length;
    write_file(entry->path, file, at);
    CHECK(!holds(entry, contents, size));
    file[at] ^= 1;
    write_file(entry->path, file, length);
    CHECK(!holds(entry, contents, size));
    free(file);
}

/* The contents start with their own digest. Otherwise libFuzzer would plant a seal among them, and
 * a cut just after it would leave a sound entry. */
static void write_and_damage(const struct cache_entry *entry, const uint8_t *data, size_t size) {
    uint8_t *contents = malloc(SHA256_BYTES + size);
    CHECK(contents);
    sha256_of(data, size, contents);
    memcpy(contents + SHA256_BYTES, data, size);
    size += SHA256_BYTES;
    if (cache_write(entry, contents, size) && access(entry->path, F_OK) == 0) {
        CHECK(holds(entry, contents, size));
        damage(entry, contents, size);
    }
    free(contents);
}

static void try_entry(const uint8_t *contents, size_t size) {
    struct cache_entry entry;
    struct sha256 key = sha256_begin();
    sha256_add(&key, contents, size > 0); /* so that there are up to 257 entries */
    cache_locate(&entry, &key, ".so");
    if (*entry.path) write_file(entry.path, contents, size);
    holds(&entry, contents, size - SHA256_BYTES); /* libFuzzer learns the seal from memcmp */
    write_and_damage(&entry, contents, size);
    if (size % 2) cache_remove(&entry);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    const uint8_t *newline = memchr(data, '\n', size);
    if (!newline) return 0;
    char *limit = copy_of(data, (size_t)(newline - data));
    umask(077);
    setenv("TILEC_CACHE", scratch_path("cache"), true);
    setenv("TILEC_CACHE_LIMIT", limit, true);
    try_entry(newline + 1, (size_t)(data + size - newline - 1));
    free(limit);
    return 0;
}
