/* A module is a file and all that it imports. Each file is parsed once, however it is reached, and
 * sees the definitions of the files that it imports, directly or not. The first file's kernels
 * are the module's, and for the library's operations those of the others too. */
#include "base/file.h"
#include "lang/generator.h"
#include "lang/parser.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>

/* A file is known by one of these two; text that is no file has neither. */
struct identity {
    const char *real_path;
    const struct builtin_file *builtin;
};

struct unit {
    struct identity identity;
    struct parser parser;
    const struct source *source;
    int *imports; /* the index of each */
};

struct loader {
    struct job *job;
    struct symbols *symbols;
    const struct builtin_file *builtins;
    struct unit *units[MAX_FILES];
    int count;
};

static const char *real_path(struct loader *loader, const char *path) {
    char real[PATH_MAX];
    return realpath(path, real) ? arena_printf(&loader->job->scratch, "%s", real) : NULL;
}

static const struct builtin_file *find_builtin(const struct loader *loader, const char *path) {
    for (const struct builtin_file *file = loader->builtins; file && file->path; file++)
        if (strcmp(file->path, path) == 0) return file;
    return NULL;
}

static bool same_file(struct identity a, struct identity b) {
    if (a.real_path && b.real_path) return strcmp(a.real_path, b.real_path) == 0;
    return a.builtin && a.builtin == b.builtin;
}

static void add_unit(struct loader *loader, struct identity identity, struct lexer lexer) {
    struct file *file = NEW(&loader->job->kept, struct file);
    file->index = loader->count;
    struct unit *unit = NEW(&loader->job->scratch, struct unit);
    *unit = (struct unit){identity, parse_begin(lexer, file), .source = lexer.source};
    loader->units[loader->count++] = unit;
    parse_file(&unit->parser);
}

struct reading {
    struct symbols *symbols;
    const char *path;
    char *bytes;
    size_t length;
    struct lexer lexer;
};

static void begin_reading(struct job *job, void *data) {
    (void)job;
    struct reading *reading = data;
    reading->lexer = lex_begin(reading->symbols, reading->path, reading->bytes, reading->length);
}

static struct lexer read_file(struct loader *loader, const char *path, const struct place *place) {
    struct reading reading = {.symbols = loader->symbols, .path = path};
    tilec_status status = file_read(path, MAX_SOURCE_BYTES, &reading.bytes, &reading.length);
    if (status != TILEC_OK) fail(loader->job, status, place, "%s", tilec_error());
    status = job_run(loader->job, begin_reading, &reading);
    free(reading.bytes);
    if (status != TILEC_OK) job_exit(loader->job, status);
    return reading.lexer;
}

static const char *path_beside(struct loader *loader, const char *importer, const char *path) {
    const char *slash = strrchr(importer, '/');
    int folder = slash && path[0] != '/' ? (int)(slash + 1 - importer) : 0;
    return arena_printf(&loader->job->scratch, "%.*s%s", folder, importer, path);
}

static const struct builtin_file *find_imported(const struct loader *loader,
                                                const struct unit *importer, int index) {
    const struct builtin_file *own = importer->identity.builtin;
    if (!own || !own->imports)
        return find_builtin(loader, importer->parser.imports.items[index].path);
    return index < own->import_count ? &loader->builtins[own->imports[index]] : NULL;
}

/* Returns the imported file's index. A built-in file imports only built-in ones, so that nothing in
 * the working folder can change the library. */
static int load(struct loader *loader, const struct unit *importer, int index) {
    const struct import *import = &importer->parser.imports.items[index];
    const char *path = path_beside(loader, import->place.source->path, import->path);
    struct identity identity = {0};
    if (!importer->identity.builtin) identity.real_path = real_path(loader, path);
    if (!identity.real_path) identity.builtin = find_imported(loader, importer, index);
    if (!identity.real_path && !identity.builtin)
        fail(loader->job, TILEC_COMPILE_ERROR, &import->place, "cannot find the file '%s'", path);

    for (int i = 0; i < loader->count; i++)
        if (same_file(loader->units[i]->identity, identity)) return i;
    if (loader->count == MAX_FILES)
        fail(loader->job, TILEC_COMPILE_ERROR, &import->place, "the limit is %d files in a module",
             MAX_FILES);

    const struct builtin_file *builtin = identity.builtin;
    add_unit(loader, identity,
             builtin
                 ? lex_begin(loader->symbols, builtin->path, builtin->text, strlen(builtin->text))
                 : read_file(loader, path, &import->place));
    return loader->count - 1;
}

static void load_imports(struct loader *loader) {
    for (int i = 0; i < loader->count; i++) {
        struct unit *unit = loader->units[i];
        unit->imports = NEW_ARRAY(&loader->job->kept, int, unit->parser.imports.count);
        for (int j = 0; j < unit->parser.imports.count; j++) {
            unit->imports[j] = load(loader, unit, j);
            unit->parser.file->sees |= 1ull << unit->imports[j];
        }
    }
    for (int through = 0; through < loader->count; through++)
        for (int i = 0; i < loader->count; i++) {
            struct file *file = loader->units[i]->parser.file;
            if (file->sees >> through & 1) file->sees |= loader->units[through]->parser.file->sees;
        }
}

const struct definition *find_definition(const struct file *file, const struct symbol *name,
                                         const struct definition **rival) {
    const struct definition *found = *rival = NULL;
    for (const struct definition *each = name->definitions; each; each = each->namesake) {
        const struct file *home = each->function.file;
        if (home != file && !(file->sees >> home->index & 1)) continue;
        *rival = home == file ? NULL : found;
        found = each;
        if (home == file) break;
    }
    return found;
}

static struct identity identify_first(struct loader *loader, const char *path, const char *text,
                                      size_t length) {
    const struct builtin_file *builtin = find_builtin(loader, path);
    if (builtin && strlen(builtin->text) == length && memcmp(builtin->text, text, length) == 0)
        return (struct identity){.builtin = builtin};
    return (struct identity){.real_path = real_path(loader, path)};
}

/* The folders are left out, since they say nothing on another machine. */
static const struct builtin_file *list_files(const struct loader *loader) {
    struct builtin_file *files =
        NEW_ARRAY(&loader->job->kept, struct builtin_file, loader->count + 1);
    for (int i = 0; i < loader->count; i++) {
        const struct unit *unit = loader->units[i];
        const char *slash = strrchr(unit->source->path, '/');
        files[i] = (struct builtin_file){slash ? slash + 1 : unit->source->path, unit->source->text,
                                         unit->imports, unit->parser.imports.count};
    }
    return files;
}

const struct module *lang_parse(struct job *job, const char *path, const char *text, size_t length,
                                const struct builtin_file *builtins, enum kernels_of whose) {
    struct loader loader = {.job = job, .symbols = symbols_new(job), .builtins = builtins};
    struct identity identity = identify_first(&loader, path, text, length);
    add_unit(&loader, identity, lex_begin(loader.symbols, path, text, length));
    load_imports(&loader);

    const struct builtin_file *files = list_files(&loader);
    LIST(struct signature) kernels = {0};
    int units = whose == OF_ALL_FILES ? loader.count : 1;
    for (int unit = 0; unit < units; unit++) {
        const struct parser *parser = &loader.units[unit]->parser;
        for (int i = 0; i < parser->kernels.count; i++) {
            struct kernel_syntax *syntax = parser->kernels.items[i];
            settle_signature(job, syntax);
            LIST_PUSH(&job->kept, kernels,
                      (struct signature){syntax->function.name, &syntax->function.place,
                                         syntax->parameters.count, syntax->parameters.items, syntax,
                                         .files = files});
        }
    }
    struct module *module = NEW(&job->kept, struct module);
    *module = (struct module){kernels.count, .kernels = kernels.items};
    for (int i = 1; i < loader.count; i++) {
        const char *real = loader.units[i]->identity.real_path;
        if (real) LIST_PUSH(&job->kept, module->imports, arena_printf(&job->kept, "%s", real));
    }
    return module;
}
