#include "fuzz.h"

#include "base/file.h"

#include <ftw.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

void fuzz_stop(const char *file, int line, const char *condition) {
    printf("%s:%d: false: %s\nThe last error was: %s\n", file, line, condition, tilec_error());
    fflush(stdout);
    abort();
}

bool accepted(tilec_status status) {
    CHECK(status != TILEC_INTERNAL_ERROR && status != TILEC_OUT_OF_MEMORY);
    CHECK(status == TILEC_OK || *tilec_error());
    return status == TILEC_OK;
}

void try_kernel(tilec_kernel *kernel, const char *target, const tilec_arg *args, size_t count,
                uint32_t flags) {
    tilec_compile_options compile = {sizeof compile, .flags = flags};
    tilec_emit_options options = {sizeof options, .compile = &compile};
    char *code;
    setenv("TILEC_VERIFY", "1", true);
    if (accepted(tilec_emit(kernel, target, args, count, &options, &code, NULL))) tilec_free(code);
}

char *copy_of(const void *data, size_t size) {
    char *copy = calloc(size + 1, 1);
    CHECK(copy);
    return memcpy(copy, data, size);
}

static char folder[PATH_MAX];

static int remove_one(const char *path, const struct stat *file, int kind, struct FTW *walk) {
    (void)file, (void)kind, (void)walk;
    return remove(path);
}

static void remove_folder(void) { nftw(folder, remove_one, 4, FTW_DEPTH | FTW_PHYS); }

const char *scratch_path(const char *name) {
    static char path[PATH_MAX];
    const char *parent = getenv("TMPDIR");
    if (!*folder)
        CHECK(path_join(folder, parent ? parent : "/tmp", "tilec-XXXXXX") && mkdtemp(folder) &&
              atexit(remove_folder) == 0);
    CHECK(path_join(path, folder, name));
    return path;
}

void write_file(const char *path, const void *data, size_t size) {
    unlink(path);
    CHECK(file_append(path, data, size));
}
