/* From text to a loaded library. clang compiles the text as C++ for OpenCL, where `threadgroup`
 * variables become static ones. Its instrumentation for ThreadSanitizer reports each access to us,
 * and its checks for undefined behaviour end the dispatch. */
#include "shader_parts.h"

#include <dlfcn.h>
#include <elf.h>
#include <errno.h>
#include <fcntl.h>
#include <glob.h>
#include <inttypes.h>
#include <link.h>
#include <spawn.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#define UNDEFINED "alignment,signed-integer-overflow,integer-divide-by-zero,float-cast-overflow"

/* clang-format off */
static const char *const flags[] = {
    "clang", "-x", "clcpp", "-cl-std=clc++", "-cl-no-stdinc", "-nostdinc", "-I", SHADER_INCLUDE,
    "-Xclang", "-cl-ext=-cl_khr_fp64,-__opencl_c_fp64", "-cl-single-precision-constant",
    "-O0", "-fPIC", "-mf16c", "-ffp-contract=off", "-fno-asynchronous-unwind-tables",
    "-Werror", "-Wno-unknown-attributes", "-Wno-pass-failed", "-Wno-parentheses-equality",
    "-ferror-limit=5",
    ("-fsanitize=thread," UNDEFINED), ("-fsanitize-trap=" UNDEFINED),
    "-ftrap-function=shader_undefined",
    "-fno-sanitize-thread-func-entry-exit", "-fno-sanitize-link-runtime",
    "-shared", "-nostdlib", "-Wl,-Bsymbolic,--wrap=memcpy,--wrap=memmove,--wrap=memset",
};
/* clang-format on */

void *checked(void *allocation) {
    if (!allocation) abort();
    return allocation;
}

char *format_text(const char *format, ...) {
    char *text;
    va_list args;
    va_start(args, format);
    int length = vasprintf(&text, format, args);
    va_end(args);
    return checked(length < 0 ? NULL : text);
}

/* Ends with a NUL. A file that cannot be read is empty. */
static struct span read_file(const char *path) {
    struct stat status;
    FILE *file = stat(path, &status) == 0 ? fopen(path, "rbe") : NULL;
    struct span contents = {checked(calloc(file ? (size_t)status.st_size + 1 : 1, 1)), 0};
    if (!file) return contents;
    contents.bytes = fread(contents.start, 1, (size_t)status.st_size, file);
    fclose(file);
    return contents;
}

/* ---- The cache ---- */

/* Compiled text calls the library that this code is in. */
static const char *own_path(void) {
    Dl_info info;
    return dladdr(flags, &info) ? info.dli_fname : "";
}

/* FNV-1a. */
static uint64_t mix(uint64_t hash, const char *text) {
    do hash = (hash ^ (unsigned char)*text) * 0x100000001b3;
    while (*text++);
    return hash;
}

static char *cached_path(const char *source) {
    uint64_t hash = mix(mix(0xcbf29ce484222325, source), own_path());
    for (int i = 0; i < COUNT_OF(flags); i++) hash = mix(hash, flags[i]);
    glob_t headers;
    glob(SHADER_INCLUDE "/{*,*/*}", GLOB_BRACE, NULL, &headers);
    for (size_t i = 0; i < headers.gl_pathc; i++) {
        struct span header = read_file(headers.gl_pathv[i]);
        hash = mix(hash, header.start);
        free(header.start);
    }
    globfree(&headers);
    return format_text("%s/%016" PRIx64 ".so", SHADER_CACHE, hash);
}

/* ---- Running clang ---- */

static char *run_clang(const char *input, const char *output, const char *log) {
    const char *own[] = {input, "-x", "none", own_path(), "-o", output, NULL};
    const char *arguments[COUNT_OF(flags) + COUNT_OF(own)];
    memcpy((void *)arguments, (const void *)flags, sizeof flags);
    memcpy((void *)(arguments + COUNT_OF(flags)), (const void *)own, sizeof own);

    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_addopen(&actions, STDERR_FILENO, log, O_WRONLY | O_CREAT, 0600);
    pid_t child;
    int status = posix_spawnp(&child, flags[0], &actions, NULL, (char **)arguments, environ);
    posix_spawn_file_actions_destroy(&actions);
    if (status) return format_text("the stand-in cannot run clang: %s", strerror(status));
    while (waitpid(child, &status, 0) < 0 && errno == EINTR) continue;
    return status ? read_file(log).start : NULL;
}

/* In a folder of its own, since other processes may be making the same file. */
static char *build(const char *source, const char *path) {
    char folder[] = SHADER_CACHE "/XXXXXX";
    mkdir(SHADER_CACHE, 0700);
    if (!mkdtemp(folder)) return format_text("cannot make %s: %s", folder, strerror(errno));
    char *files[] = {format_text("%s/text", folder), format_text("%s/library", folder),
                     format_text("%s/log", folder)};
    FILE *input = checked(fopen(files[0], "we"));
    fputs(source, input);
    fclose(input);

    char *error = run_clang(files[0], files[1], files[2]);
    if (!error) rename(files[1], path);
    for (int i = 0; i < COUNT_OF(files); i++) {
        unlink(files[i]);
        free(files[i]);
    }
    rmdir(folder);
    return error;
}

/* ---- Loading ---- */

/* A kernel's own variables are mangled as _ZZ, its name's length, and its name. */
static struct kernel *owner_of(const struct shader_library *library, const char *symbol) {
    char *name = NULL;
    size_t length = strncmp(symbol, "_ZZ", 3) == 0 ? strtoul(symbol + 3, &name, 10) : 0;
    for (int i = 0; length && i < library->count; i++)
        if (strlen(library->kernels[i].name) == length &&
            strncmp(library->kernels[i].name, name, length) == 0)
            return &library->kernels[i];
    return NULL;
}

static char *take_variable(struct shader_library *library, const char *name, struct span variable) {
    struct kernel *kernel = owner_of(library, name);
    if (!kernel) return format_text("error: the variable %s must be in the constant space\n", name);
    if (kernel->variable_count == MAX_VARIABLES)
        return format_text("error: too many threadgroup variables for the stand-in\n");
    kernel->variables[kernel->variable_count++] = variable;
    kernel->function.threadgroup_bytes += (int)variable.bytes;
    return NULL;
}

/* Everything that can be written must be a kernel's threadgroup memory. */
static char *find_variables(struct shader_library *library, const char *file, char *base) {
    const Elf64_Ehdr *header = (const void *)file;
    const Elf64_Shdr *sections = (const void *)(file + header->e_shoff), *table = sections;
    const char *section_names = file + sections[header->e_shstrndx].sh_offset;
    size_t constant_bytes = 0;
    for (const Elf64_Shdr *section = sections; section < sections + header->e_shnum; section++) {
        if (section->sh_type == SHT_SYMTAB) table = section;
        if (strcmp(section_names + section->sh_name, ".rodata") == 0)
            constant_bytes = section->sh_addr + section->sh_size;
    }
    for (int i = 0; i < library->count; i++)
        library->kernels[i].constants = (struct span){base, constant_bytes};

    const Elf64_Sym *symbols = (const void *)(file + table->sh_offset);
    char *error = NULL;
    for (size_t i = 0; !error && i < table->sh_size / sizeof *symbols; i++) {
        const Elf64_Sym *symbol = &symbols[i];
        if (ELF64_ST_TYPE(symbol->st_info) == STT_OBJECT && symbol->st_size &&
            sections[symbol->st_shndx].sh_flags & SHF_WRITE)
            error =
                take_variable(library, file + sections[table->sh_link].sh_offset + symbol->st_name,
                              (struct span){base + symbol->st_value, symbol->st_size});
    }
    return error;
}

static char *load(struct shader_library *library, const char *path) {
    struct link_map *map;
    library->handle = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    if (!library->handle || dlinfo(library->handle, RTLD_DI_LINKMAP, (void *)&map) != 0)
        return format_text("error: %s\n", dlerror());
    for (int i = 0; i < library->count; i++) {
        struct kernel *kernel = &library->kernels[i];
        char *entry = format_text("shader_entry_%s", kernel->name);
        kernel->entry = (void (*)(void))dlsym(library->handle, entry);
        kernel->function.name = kernel->name;
        free(entry);
    }
    struct span file = read_file(path);
    char *error = find_variables(library, file.start, (char *)map->l_addr);
    free(file.start);
    return error;
}

struct shader_library *shader_compile(const char *text, struct shader_options options,
                                      char **error) {
    struct shader_library *library = checked(calloc(1, sizeof *library));
    char *source = NULL;
    size_t bytes = 0;
    FILE *out = checked(open_memstream(&source, &bytes));
    fprintf(out, "#define __METAL_VERSION__ %u%u0\n%s", options.language_version >> 16,
            options.language_version & 0xffff,
            options.fast_math ? "#define __FAST_MATH__ 1\n" : "");
    *error = translate(text, library, out);
    fclose(out);

    char *path = cached_path(source);
    if (!*error && access(path, R_OK) != 0) *error = build(source, path);
    if (!*error) *error = load(library, path);
    free(path);
    free(source);
    if (!*error) return library;
    shader_release(library);
    return NULL;
}

void shader_release(struct shader_library *library) {
    if (!library) return;
    if (library->handle) dlclose(library->handle);
    free(library->kernels);
    free(library);
}

const struct shader_function *shader_find(const struct shader_library *library, const char *name) {
    for (int i = 0; i < library->count; i++)
        if (library->kernels[i].entry && strcmp(library->kernels[i].name, name) == 0)
            return &library->kernels[i].function;
    return NULL;
}
