/* Looks up a compilation's row in a table. */
#include "compile/table.h"

/* Whether the name has the suffix that the text starts with. */
static bool has_suffix(const char *name, const char *suffix) {
    size_t length = strcspn(suffix + 1, "+");
    for (const char *own = strchr(name, '+'); own; own = strchr(own + 1, '+'))
        if (strcspn(own + 1, "+") == length && strncmp(own + 1, suffix + 1, length) == 0)
            return true;
    return false;
}

static bool fits_pattern(const char *name, const char *pattern) {
    size_t length = strcspn(pattern, "*+");
    if (strncmp(name, pattern, length) != 0) return false;
    if (pattern[length] != '*' && strcspn(name, "+") != length) return false;
    for (const char *suffix = strchr(pattern, '+'); suffix; suffix = strchr(suffix + 1, '+'))
        if (!has_suffix(name, suffix)) return false;
    return true;
}

static bool matches(const struct row *row, const struct request *request) {
    const struct binding *binding = request->binding;
    for (int i = 0; i < MAX_TYPE_PARAMS; i++)
        if (row->types[i] && row->types[i] != binding->types[i]) return false;
    for (int i = 0; i < row->conditions.count; i++) {
        struct condition condition = row->conditions.items[i];
        const struct argument *argument = &binding->call.arguments[condition.parameter];
        if (elem_is_float(argument->view.type) ||
            number_to_integer(argument->view.type, argument->bits) != condition.value)
            return false;
    }
    return fits_pattern(request->target->name, row->architecture);
}

const struct row *table_find(const struct request *request) {
    const struct table *table = request->table;
    for (int i = 0; table && i < table->rows.count; i++)
        if (matches(&table->rows.items[i], request)) return &table->rows.items[i];
    return NULL;
}

struct request row_applied(const struct row *row, struct request request, struct binding *binding) {
    *binding = *request.binding;
    request.binding = binding;
    for (int i = 0; i < MAX_TUNES; i++)
        if (!binding->tunes[i].given) binding->tunes[i] = row->tunes[i];
    if (!request.options.threads) request.options.threads = row->threads;
    if (!request.options.stages) request.options.stages = row->stages;
    if (!request.hints.padding) request.hints.padding = row->hints.padding;
    if (!request.hints.operands) request.hints.operands = row->hints.operands;
    return request;
}
