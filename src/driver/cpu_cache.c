/* Shared objects, built in a folder of their own and cached on disk by their code, flags and
 * compiler. The loader ignores an entry's seal. */
#include "base/file.h"
#include "driver/cache.h"
#include "driver/cpu.h"

#include <dlfcn.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

struct build {
    struct compiler compiler;
    const char *code;
    size_t bytes;
    struct cache_entry entry;
};

static bool locate_entry(struct build *build) {
    const struct compiler *compiler = &build->compiler;
    struct sha256 key = sha256_begin();
    sha256_add(&key, compiler->identity, sizeof compiler->identity);
    sha256_add(&key, compiler->path, strlen(compiler->path) + 1);
    for (const char *const *flag = compiler->flags; *flag; flag++)
        sha256_add(&key, *flag, strlen(*flag) + 1);
    sha256_add(&key, build->code, build->bytes);
    return cache_locate(&build->entry, "cpu", &key, ".so");
}

static void *open_entry(const struct cache_entry *entry) {
    size_t bytes;
    free(cache_read(entry, &bytes));
    return bytes ? dlopen(entry->path, RTLD_NOW | RTLD_LOCAL) : NULL;
}

struct workshop {
    char folder[PATH_MAX], source[PATH_MAX], object[PATH_MAX], log[PATH_MAX];
};

static tilec_status cannot_write(const char *folder) {
    return error_set(TILEC_FILE_ERROR, "cannot write a kernel's files in '%s': %s", folder,
                     strerror(errno));
}

static tilec_status build_in(const struct build *build, struct workshop *shop, void **library) {
    if (!path_join(shop->source, shop->folder, "kernel.c") ||
        !path_join(shop->log, shop->folder, "log") ||
        !path_join(shop->object, shop->folder, build->entry.name) ||
        !file_append(shop->source, build->code, build->bytes))
        return cannot_write(shop->folder);
    TRY(compiler_run(&build->compiler, shop->source, shop->object, shop->log));
    *library = dlopen(shop->object, RTLD_NOW | RTLD_LOCAL);
    if (*library) return TILEC_OK;
    return error_set(TILEC_DEVICE_ERROR, "cannot load what the C compiler '%s' made: %s",
                     build->compiler.path, dlerror());
}

/* Leaves nothing in `parent` but the object, as the entry if it is to be kept. */
static tilec_status build_under(const struct build *build, const char *parent, bool keep,
                                void **library) {
    struct workshop shop = {0};
    if (!path_join(shop.folder, parent, "tilec-XXXXXX") || !mkdtemp(shop.folder))
        return cannot_write(parent);
    tilec_status status = build_in(build, &shop, library);
    if (status == TILEC_OK && keep) cache_copy(&build->entry, shop.object);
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
    if (locate_entry(&build)) {
        *library = open_entry(&build.entry);
        if (*library || build_under(&build, build.entry.folder, true, library) == TILEC_OK)
            return TILEC_OK;
    }
    char folder[PATH_MAX];
    bool has_own = getenv("TMPDIR") && realpath(getenv("TMPDIR"), folder);
    return build_under(&build, has_own ? folder : "/tmp", false, library);
}
