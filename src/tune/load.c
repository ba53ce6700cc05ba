/* The calls that give a module, or the library, the rows of a tuning file. */
#include "base/file.h"
#include "compile/table.h"
#include "ops/core/operation.h"

#include <stdlib.h>

static tilec_status add_to_library(struct source source) {
    int count = 1;
    while (operations[count]) count++;
    tilec_module **modules = calloc((size_t)count, sizeof(tilec_module *));
    if (!modules) return out_of_memory();
    tilec_status status = TILEC_OK;
    for (int i = 0; i < count && status == TILEC_OK; i++)
        status = library_module(operations[i]->name, &modules[i]);
    if (status == TILEC_OK) status = modules_read_table(modules, count, source);
    free((void *)modules);
    return status;
}

static tilec_status add(tilec_module *module, struct source source) {
    if (!module) return add_to_library(source);
    if (!module->parts.count) return modules_read_table(&module, 1, source);
    return modules_read_table(module->parts.items, module->parts.count, source);
}

tilec_status tilec_module_add_tuning(tilec_module *module, const char *text) {
    NEED(text);
    size_t length = strlen(text);
    if (length > MAX_SHEET_BYTES)
        return error_set(TILEC_INVALID_ARGUMENT, "a table has at most %d bytes", MAX_SHEET_BYTES);
    return add(module, (struct source){"<tuning>", text, length});
}

tilec_status tilec_module_load_tuning(tilec_module *module, const char *path) {
    NEED(path);
    char *text;
    size_t length;
    TRY(file_read(path, MAX_SHEET_BYTES, &text, &length));
    tilec_status status = add(module, (struct source){path, text, length});
    free(text);
    return status;
}
