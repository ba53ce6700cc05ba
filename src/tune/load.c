/* The calls that give a module, or the library, the rows of a tuning file, or check them. */
#include "base/file.h"
#include "compile/table.h"
#include "ops/core/operation.h"
#include "tune/check.h"

#include <stdlib.h>

typedef tilec_status reader(tilec_module *const *modules, int count, struct source source);

static tilec_status read_for_library(reader *read, struct source source) {
    int count = 1;
    while (operations[count]) count++;
    tilec_module **modules = calloc((size_t)count, sizeof(tilec_module *));
    if (!modules) return out_of_memory();
    tilec_status status = TILEC_OK;
    for (int i = 0; i < count && status == TILEC_OK; i++)
        status = library_module(operations[i]->name, &modules[i]);
    if (status == TILEC_OK) status = read(modules, count, source);
    free((void *)modules);
    return status;
}

static tilec_status read_text(reader *read, tilec_module *module, struct source source) {
    if (!module) return read_for_library(read, source);
    if (!module->parts.count) return read(&module, 1, source);
    return read(module->parts.items, module->parts.count, source);
}

static tilec_status read_file(reader *read, tilec_module *module, const char *path) {
    char *text;
    size_t length;
    TRY(file_read(path, MAX_SHEET_BYTES, &text, &length));
    tilec_status status = read_text(read, module, (struct source){path, text, length});
    free(text);
    return status;
}

tilec_status tilec_module_add_tuning(tilec_module *module, const char *text) {
    NEED(text);
    size_t length = strlen(text);
    if (length > MAX_SHEET_BYTES)
        return error_set(TILEC_INVALID_ARGUMENT, "a table has at most %d bytes", MAX_SHEET_BYTES);
    return read_text(modules_read_table, module, (struct source){"<tuning>", text, length});
}

tilec_status tilec_module_load_tuning(tilec_module *module, const char *path) {
    NEED(path);
    return read_file(modules_read_table, module, path);
}

tilec_status tilec_module_check_tuning(tilec_module *module, const char *path) {
    NEED(path);
    return read_file(check_rows, module, path);
}
