#include "driver/cache.h"

#include "base/file.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum { MAX_ENTRY_BYTES = 1 << 30 };

/* Code is loaded only from where nobody else can have put it. */
static bool is_private(const char *path, mode_t kind) {
    struct stat file;
    return stat(path, &file) == 0 && (file.st_mode & S_IFMT) == kind && file.st_uid == geteuid() &&
           !(file.st_mode & (S_IWGRP | S_IWOTH));
}

static bool find_folder(const char *driver, char folder[PATH_MAX]) {
    static const char *const roots[][2] = {
        {"TILEC_CACHE", ""}, {"XDG_CACHE_HOME", "/tilec"}, {"HOME", "/.cache/tilec"}, {NULL, NULL}};
    for (int i = 0; roots[i][0]; i++) {
        char path[PATH_MAX];
        const char *root = getenv(roots[i][0]);
        if (!root || !*root) continue;
        if (snprintf(path, PATH_MAX, "%s%s/%s/", root, roots[i][1], driver) >= PATH_MAX) break;
        for (char *slash = path; (slash = strchr(slash + 1, '/'));) {
            *slash = '\0';
            mkdir(path, 0700);
            *slash = '/';
        }
        return realpath(path, folder) && is_private(folder, S_IFDIR);
    }
    return false;
}

bool cache_locate(struct cache_entry *entry, const char *driver, struct sha256 *key,
                  const char *suffix) {
    uint8_t digest[SHA256_BYTES];
    sha256_end(key, digest);
    char *end = entry->name;
    for (int i = 0; i < SHA256_BYTES; i++) end += snprintf(end, 3, "%02x", digest[i]);
    snprintf(end, sizeof entry->name - (size_t)(end - entry->name), "%s", suffix);

    bool found =
        find_folder(driver, entry->folder) && path_join(entry->path, entry->folder, entry->name);
    if (!found) *entry->path = '\0';
    return found;
}

static void make_seal(const struct cache_entry *entry, const char *contents, size_t bytes,
                      uint8_t seal[SHA256_BYTES]) {
    struct sha256 hash = sha256_begin();
    sha256_add(&hash, entry->name, strlen(entry->name) + 1);
    sha256_add(&hash, contents, bytes);
    sha256_end(&hash, seal);
}

void *cache_read(const struct cache_entry *entry, size_t *bytes) {
    char *contents;
    size_t length;
    uint8_t seal[SHA256_BYTES];
    *bytes = 0;
    if (!is_private(entry->path, S_IFREG) ||
        file_read(entry->path, MAX_ENTRY_BYTES, &contents, &length) != TILEC_OK)
        return NULL;
    if (length > sizeof seal) {
        length -= sizeof seal;
        make_seal(entry, contents, length, seal);
        if (memcmp(seal, contents + length, sizeof seal) == 0) {
            *bytes = length;
            return contents;
        }
    }
    free(contents);
    return NULL;
}

void cache_write(const struct cache_entry *entry, const void *contents, size_t bytes) {
    char path[PATH_MAX];
    if (!*entry->path || !path_join(path, entry->folder, "tilec-XXXXXX")) return;
    int file = mkstemp(path);
    if (file < 0) return;
    close(file);
    uint8_t seal[SHA256_BYTES];
    make_seal(entry, contents, bytes, seal);
    if (!file_append(path, contents, bytes) || !file_append(path, seal, sizeof seal) ||
        rename(path, entry->path) != 0)
        unlink(path);
}

void cache_copy(const struct cache_entry *entry, const char *path) {
    char *contents;
    size_t bytes;
    if (file_read(path, MAX_ENTRY_BYTES, &contents, &bytes) != TILEC_OK) return;
    cache_write(entry, contents, bytes);
    free(contents);
}
