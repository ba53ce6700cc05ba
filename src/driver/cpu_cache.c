/* Shared objects, cached on disk. An entry's name is its key: a hash of the code, the flags and the
 * compiler. It ends with a seal, a hash of the key and the object, which the loader ignores and
 * which is checked first. Entries are built in a folder of their own and renamed into place, so
 * racing processes need no lock. Trouble with the cache is never an error. */
#include "base/file.h"
#include "base/sha256.h"
#include "driver/cpu.h"

#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum { KEY_DIGITS = 2 * SHA256_BYTES, MAX_OBJECT_BYTES = 1 << 30 };

struct build {
    struct compiler compiler;
    const char *code;
    size_t bytes;
    char name[KEY_DIGITS + sizeof ".so"];
};

/* ---- Folders ---- */

static bool join(char path[PATH_MAX], const char *folder, const char *name) {
    errno = ENAMETOOLONG;
    return snprintf(path, PATH_MAX, "%s/%s", folder, name) < PATH_MAX;
}

static const char *setting(const char *name) {
    const char *value = getenv(name);
    return value && *value ? value : NULL;
}

/* Code is loaded only from where nobody else can have put it. */
static bool is_private(const char *path, mode_t kind) {
    struct stat file;
    return stat(path, &file) == 0 && (file.st_mode & S_IFMT) == kind && file.st_uid == geteuid() &&
           !(file.st_mode & (S_IWGRP | S_IWOTH));
}

static bool find_cache(char folder[PATH_MAX]) {
    char path[PATH_MAX];
    bool named = setting("TILEC_CACHE") ? join(path, setting("TILEC_CACHE"), "cpu/")
                 : setting("XDG_CACHE_HOME")
                     ? join(path, setting("XDG_CACHE_HOME"), "tilec/cpu/")
                     : setting("HOME") && join(path, setting("HOME"), ".cache/tilec/cpu/");
    if (!named) return false;
    for (char *slash = path; (slash = strchr(slash + 1, '/'));) {
        *slash = '\0';
        mkdir(path, 0700);
        *slash = '/';
    }
    return realpath(path, folder) && is_private(folder, S_IFDIR);
}

/* ---- Entries ---- */

static void name_entry(struct build *build) {
    const struct compiler *compiler = &build->compiler;
    struct sha256 hash = sha256_begin();
    sha256_add(&hash, compiler->identity, sizeof compiler->identity);
    sha256_add(&hash, compiler->path, strlen(compiler->path) + 1);
    for (const char *const *flag = compiler->flags; *flag; flag++)
        sha256_add(&hash, *flag, strlen(*flag) + 1);
    sha256_add(&hash, build->code, build->bytes);

    uint8_t key[SHA256_BYTES];
    sha256_end(&hash, key);
    char *end = build->name;
    for (int i = 0; i < SHA256_BYTES; i++) end += snprintf(end, 3, "%02x", key[i]);
    memcpy(end, ".so", sizeof ".so");
}

static void make_seal(const struct build *build, const char *object, size_t bytes,
                      uint8_t seal[SHA256_BYTES]) {
    struct sha256 hash = sha256_begin();
    sha256_add(&hash, build->name, sizeof build->name);
    sha256_add(&hash, object, bytes);
    sha256_end(&hash, seal);
}

/* NULL unless the entry is there and sound. */
static void *open_entry(const struct build *build, const char *path) {
    char *entry;
    size_t bytes;
    if (!is_private(path, S_IFREG) || file_read(path, MAX_OBJECT_BYTES, &entry, &bytes) != TILEC_OK)
        return NULL;
    uint8_t seal[SHA256_BYTES];
    bool sound = bytes > sizeof seal;
    if (sound) make_seal(build, entry, bytes - sizeof seal, seal);
    sound = sound && memcmp(seal, entry + bytes - sizeof seal, sizeof seal) == 0;
    free(entry);
    return sound ? dlopen(path, RTLD_NOW | RTLD_LOCAL) : NULL;
}

static bool append(const char *path, const void *bytes, size_t length) {
    FILE *file = fopen(path, "ae");
    if (!file) return false;
    bool written = fwrite(bytes, 1, length, file) == length;
    return fclose(file) == 0 && written;
}

static bool seal_object(const struct build *build, const char *path) {
    char *object;
    size_t bytes;
    if (file_read(path, MAX_OBJECT_BYTES, &object, &bytes) != TILEC_OK) return false;
    uint8_t seal[SHA256_BYTES];
    make_seal(build, object, bytes, seal);
    free(object);
    return append(path, seal, sizeof seal) && chmod(path, 0600) == 0;
}

/* ---- Building ---- */

struct workshop {
    char folder[PATH_MAX], source[PATH_MAX], object[PATH_MAX], log[PATH_MAX];
};

static tilec_status cannot_write(const char *folder) {
    return error_set(TILEC_FILE_ERROR, "cannot write a kernel's files in '%s': %s", folder,
                     strerror(errno));
}

static tilec_status build_in(const struct build *build, struct workshop *shop, void **library) {
    if (!join(shop->source, shop->folder, "kernel.c") || !join(shop->log, shop->folder, "log") ||
        !join(shop->object, shop->folder, build->name) ||
        !append(shop->source, build->code, build->bytes))
        return cannot_write(shop->folder);
    TRY(compiler_run(&build->compiler, shop->source, shop->object, shop->log));
    *library = dlopen(shop->object, RTLD_NOW | RTLD_LOCAL);
    if (*library) return TILEC_OK;
    return error_set(TILEC_DEVICE_ERROR, "cannot load what the C compiler '%s' made: %s",
                     build->compiler.path, dlerror());
}

/* Leaves nothing in `parent` but the object, at `entry` if that is not NULL. */
static tilec_status build_under(const struct build *build, const char *parent, const char *entry,
                                void **library) {
    struct workshop shop = {0};
    if (!join(shop.folder, parent, "tilec-XXXXXX") || !mkdtemp(shop.folder))
        return cannot_write(parent);
    tilec_status status = build_in(build, &shop, library);
    if (status == TILEC_OK && entry && seal_object(build, shop.object)) rename(shop.object, entry);
    unlink(shop.source);
    unlink(shop.object);
    unlink(shop.log);
    rmdir(shop.folder);
    return status;
}

tilec_status cpu_open_library(const struct architecture *architecture, const char *code,
                              size_t bytes, void **library) {
    struct build build = {.code = code, .bytes = bytes};
    TRY(compiler_find(architecture, &build.compiler));
    name_entry(&build);

    char folder[PATH_MAX], entry[PATH_MAX];
    if (find_cache(folder) && join(entry, folder, build.name)) {
        *library = open_entry(&build, entry);
        if (*library || build_under(&build, folder, entry, library) == TILEC_OK) return TILEC_OK;
    }
    bool has_own = setting("TMPDIR") && realpath(setting("TMPDIR"), folder);
    return build_under(&build, has_own ? folder : "/tmp", NULL, library);
}
