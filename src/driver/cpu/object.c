/* Shared objects: how the C compiler is asked for one, and how one is opened. */
#include "base/file.h"
#include "driver/cpu/cpu.h"
#include "driver/temporary.h"

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

/* ---- Making ---- */

/* The code is vectorised already, and its results must not depend on what the compiler fuses.
 * cmake/baseline.cmake has those flags too. Unswitching takes the choice of a streaming store out
 * of its loop. */
#define COMMON_FLAGS                                                                               \
    "-std=c11 -O2 -fno-tree-vectorize -fno-math-errno -ffp-contract=off -fPIC -shared -pipe -w "   \
    "-funswitch-loops -Wno-psabi -lm"

tilec_status find_c_compiler(const struct architecture *architecture, struct tool *tool) {
    *tool = (struct tool){"the C compiler", "kernel.c", .suffix = ".so"};
    snprintf(tool->flags, sizeof tool->flags, "%s " COMMON_FLAGS, architecture->flags);
    const struct family *family = architecture->family;
    if (family == cpu_family()) return tool_find(tool, COMPILER_VARIABLE, "cc");
    return tool_find(tool, family->variable, family->cross_compiler);
}

/* The program needs the assembler, the linker and libm, as a kernel does. */
bool c_compiler_is_broken(const struct tool *compiler) {
    static const char source[] = "double probe(double x) { return __builtin_exp(x); }\n";
    char message[2048];
    snprintf(message, sizeof message, "%s", tilec_error());
    struct machine_code made = {0};
    tilec_status status = tool_run(compiler, source, strlen(source), &made);
    free(made.bytes);
    error_set(status, "%s", message);
    return status == TILEC_DEVICE_ERROR || status == TILEC_FILE_ERROR;
}

/* ---- Opening. The loader takes only files, and ignores a cache entry's seal. ---- */

static bool open_path(const char *path, struct shared_object *object) {
    object->handle = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    if (!object->handle) error_set(TILEC_DEVICE_ERROR, "%s", dlerror());
    return object->handle;
}

struct opening {
    struct binary binary;
    struct shared_object *object;
};

static tilec_status open_through_folder(const char *folder, void *data) {
    const struct opening *opening = data;
    char path[PATH_MAX];
    if (!path_join(path, folder, "kernel.so")) return cannot_write_in(folder);
    tilec_status status = TILEC_OK;
    if (!file_append(path, opening->binary.bytes, opening->binary.size))
        status = cannot_write_in(folder);
    else if (!open_path(path, opening->object))
        status = TILEC_DEVICE_ERROR;
    unlink(path);
    return status;
}

/* For a machine with nowhere to write code. The loader knows a library by its path, so the file
 * stays open, and no other gets its number. */
static bool open_through_memory(struct binary binary, struct shared_object *object) {
#if defined(MFD_CLOEXEC)
    object->file = memfd_create("tilec", MFD_CLOEXEC);
    char path[32];
    snprintf(path, sizeof path, "/proc/self/fd/%d", object->file);
    return object->file >= 0 && file_append(path, binary.bytes, binary.size) &&
           open_path(path, object);
#else
    (void)binary, (void)object;
    return false;
#endif
}

static tilec_status find_entry(struct shared_object *object) {
    void *symbol = dlsym(object->handle, CPU_ENTRY_NAME);
    memcpy(&object->entry, &symbol, sizeof symbol);
    return symbol ? TILEC_OK : error_set(TILEC_DEVICE_ERROR, "it has no " CPU_ENTRY_NAME);
}

tilec_status object_from_binary(struct binary binary, struct shared_object *object) {
    if (in_temporary_folder(open_through_folder, &(struct opening){binary, object}) == TILEC_OK ||
        open_through_memory(binary, object))
        return find_entry(object);
    return TILEC_DEVICE_ERROR;
}

tilec_status object_from_code(const struct tool *compiler, struct program *program,
                              struct shared_object *object) {
    struct machine_code made;
    TRY(tool_make(compiler, program, &made));
    program->reused = made.reused;
    tilec_status status = made.cached && open_path(made.entry.path, object)
                              ? find_entry(object)
                              : object_from_binary((struct binary){made.bytes, made.size}, object);
    free(made.bytes);
    if (status == TILEC_OK) return TILEC_OK;
    cache_remove(&made.entry);
    return error_set(status, "cannot load what the C compiler '%s' made: %s", compiler->path,
                     tilec_error());
}

void object_close(struct shared_object *object) {
    if (object->handle) dlclose(object->handle);
    if (object->file >= 0) close(object->file);
}
