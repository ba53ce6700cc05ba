#include "driver/cache.h"

#include "base/file.h"

#include <dirent.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum { BLOCK_BYTES = 4096, USUAL_LIMIT = 512 << 20, MAX_ENTRY_BYTES = 1 << 30 };

static const char hex_digits[] = "0123456789abcdef";

/* ---- Where it is ---- */

/* Code is loaded only from where nobody else can have put it. */
static bool is_private(const char *path, mode_t kind) {
    struct stat file;
    return stat(path, &file) == 0 && (file.st_mode & S_IFMT) == kind && file.st_uid == geteuid() &&
           !(file.st_mode & (S_IWGRP | S_IWOTH));
}

/* Each user has a folder of their own, so several can name the same root. */
static bool find_folder(char folder[PATH_MAX]) {
    static const char *const roots[][2] = {
        {"TILEC_CACHE", ""}, {"XDG_CACHE_HOME", "/tilec"}, {"HOME", "/.cache/tilec"}, {NULL, NULL}};
    for (int i = 0; roots[i][0]; i++) {
        char path[PATH_MAX];
        const char *root = getenv(roots[i][0]);
        if (!root || !*root) continue;
        if (snprintf(path, PATH_MAX, "%s%s/user-%u/", root, roots[i][1], geteuid()) >= PATH_MAX)
            break;
        for (char *slash = path; (slash = strchr(slash + 1, '/'));) {
            *slash = '\0';
            mkdir(path, 0700);
            *slash = '/';
        }
        return realpath(path, folder) && is_private(folder, S_IFDIR);
    }
    return false;
}

/* In blocks. The variable is a number of bytes, perhaps with K, M or G after it. */
static uint64_t find_limit(void) {
    static const char units[] = "KMG";
    const char *text = getenv("TILEC_CACHE_LIMIT");
    size_t digits = text ? strspn(text, "0123456789") : 0;
    const char *unit = digits && text[digits] ? strchr(units, text[digits]) : NULL;
    if (!digits || text[digits + (unit != NULL)]) return USUAL_LIMIT / BLOCK_BYTES;
    int shift = unit ? 10 * (int)(unit - units + 1) : 0;
    uint64_t count = strtoull(text, NULL, 10);
    return (count > UINT64_MAX >> shift ? UINT64_MAX : count << shift) / BLOCK_BYTES;
}

bool cache_find_folder(char folder[PATH_MAX]) { return find_limit() && find_folder(folder); }

void cache_locate(struct cache_entry *entry, struct sha256 *key, const char *suffix) {
    uint8_t digest[SHA256_BYTES];
    sha256_add(key, TILEC_VERSION, sizeof TILEC_VERSION);
    sha256_add(key, build_identity, strlen(build_identity) + 1);
    sha256_end(key, digest);
    char *end = entry->name;
    for (int i = 0; i < SHA256_BYTES; i++) end += snprintf(end, 3, "%02x", digest[i]);
    snprintf(end, sizeof entry->name - (size_t)(end - entry->name), "%s", suffix);

    if (!cache_find_folder(entry->folder) || !path_join(entry->path, entry->folder, entry->name))
        *entry->path = '\0';
}

/* ---- Its size ---- */

struct holding {
    char name[sizeof((struct cache_entry){0}).name];
    int64_t last_use;
    uint64_t blocks;
};

static uint64_t blocks_for(uint64_t bytes) { return (bytes + BLOCK_BYTES - 1) / BLOCK_BYTES; }

/* A draft that a dying process left behind counts as an entry, and goes in its turn. */
static bool describe(DIR *folder, const char *name, struct holding *holding) {
    struct stat file;
    if (strspn(name, hex_digits) != 2 * (size_t)SHA256_BYTES ||
        snprintf(holding->name, sizeof holding->name, "%s", name) >= (int)sizeof holding->name ||
        fstatat(dirfd(folder), name, &file, AT_SYMLINK_NOFOLLOW) != 0)
        return false;
    holding->last_use = file_modified(&file);
    holding->blocks = blocks_for((uint64_t)file.st_size);
    return true;
}

static size_t list_holdings(DIR *folder, struct holding **holdings) {
    size_t count = 0, capacity = 0;
    for (const struct dirent *file; (file = readdir(folder));) {
        if (count == capacity) {
            capacity = 2 * capacity + 256;
            struct holding *larger = realloc(*holdings, capacity * sizeof *larger);
            if (!larger) break;
            *holdings = larger;
        }
        count += describe(folder, file->d_name, &(*holdings)[count]);
    }
    return count;
}

static int oldest_first(const void *left, const void *right) {
    const struct holding *a = left, *b = right;
    return (a->last_use > b->last_use) - (a->last_use < b->last_use);
}

/* Makes room for a good many entries, so that it is seldom needed. Returns the blocks left. */
static uint64_t trim(const char *path, uint64_t limit) {
    DIR *folder = opendir(path);
    if (!folder) return 0;
    struct holding *holdings = NULL;
    size_t count = list_holdings(folder, &holdings);
    if (count) qsort(holdings, count, sizeof *holdings, oldest_first);

    uint64_t blocks = 0;
    for (size_t i = 0; i < count; i++) blocks += holdings[i].blocks;
    for (size_t i = 0; i + 1 < count && blocks > limit - limit / 4; i++) {
        unlinkat(dirfd(folder), holdings[i].name, 0);
        blocks -= holdings[i].blocks;
    }
    free(holdings);
    closedir(folder);
    return blocks;
}

static void add_to_tally(int tally, uint64_t blocks) {
    const char marks[1024] = {0};
    for (size_t count; blocks; blocks -= count) {
        count = blocks < sizeof marks ? blocks : sizeof marks;
        if (!file_extend(tally, marks, count)) return;
    }
}

/* Listing the folder at each write would take long, so the file `tally` has a byte for each block
 * in use. Appending to it needs no lock, and a race can only make it too long. */
static void keep_within(const char *folder, uint64_t limit, uint64_t added) {
    char path[PATH_MAX];
    struct stat file;
    if (!path_join(path, folder, "tally")) return;
    int tally = open(path, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600);
    if (tally < 0) return;
    add_to_tally(tally, added);
    uint64_t blocks = fstat(tally, &file) == 0 ? (uint64_t)file.st_size : 0;
    bool is_new = blocks <= added;
    if ((is_new || blocks > limit) && ftruncate(tally, 0) == 0)
        add_to_tally(tally, trim(folder, limit));
    close(tally);
}

/* ---- Entries ---- */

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
            utimensat(AT_FDCWD, entry->path, NULL, 0);
            *bytes = length;
            return contents;
        }
    }
    free(contents);
    return NULL;
}

bool cache_write(const struct cache_entry *entry, const void *contents, size_t bytes) {
    char draft[PATH_MAX];
    uint8_t seal[SHA256_BYTES];
    uint64_t limit = find_limit(), blocks = blocks_for(bytes + sizeof seal);
    if (!*entry->path || blocks > limit ||
        snprintf(draft, sizeof draft, "%s.XXXXXX", entry->path) >= PATH_MAX)
        return false;
    int file = mkstemp(draft);
    if (file < 0) return false;
    close(file);
    make_seal(entry, contents, bytes, seal);
    bool written = file_append(draft, contents, bytes) && file_append(draft, seal, sizeof seal) &&
                   rename(draft, entry->path) == 0;
    if (written)
        keep_within(entry->folder, limit, blocks);
    else
        unlink(draft);
    return written;
}

void cache_remove(const struct cache_entry *entry) {
    if (*entry->path) unlink(entry->path);
}
