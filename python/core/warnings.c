/* The compiler's warnings. They come while no Python code may run, so they wait for the call's end.
 */
#include "core.h"

#include <stdlib.h>

struct warning {
    struct warning *next;
    char text[];
};

static void keep(void *list, const char *message) {
    struct warning **link = list;
    while (*link) link = &(*link)->next;
    size_t bytes = strlen(message) + 1;
    *link = calloc(1, sizeof **link + bytes);
    if (*link) memcpy((*link)->text, message, bytes);
}

tilec_compile_options options_that_warn(const struct kernel *kernel, struct warning **list) {
    tilec_compile_options options = kernel->options;
    options.warn = keep;
    options.warn_user = list;
    *list = NULL;
    return options;
}

static bool issue(const char *text) {
    PyObject *errors = PyImport_ImportModule("tilec._errors");
    PyObject *result = errors ? PyObject_CallMethod(errors, "warn", "y", text) : NULL;
    Py_XDECREF(errors);
    Py_XDECREF(result);
    return result;
}

bool issue_warnings(struct warning *list, bool well) {
    for (struct warning *next; list; list = next) {
        next = list->next;
        well = well && issue(list->text);
        free(list);
    }
    return well;
}
