/* What the rows of a table mean: for a kernel, and for a call of it. */
#include "compile/table.h"

#include "base/sha256.h"
#include "base/text.h"
#include "lang/syntax.h"

/* ---- Choices ---- */

uint64_t choices_digest(const struct choices *choices) {
    int64_t words[4 + 2 * MAX_TUNES] = {choices->threads, choices->stages, choices->hints.padding,
                                        choices->hints.operands};
    for (int i = 0; i < MAX_TUNES; i++) {
        words[4 + 2 * i] = choices->tunes[i].given;
        words[5 + 2 * i] = choices->tunes[i].value;
    }
    if (memcmp(words, (int64_t[COUNT_OF(words)]){0}, sizeof words) == 0) return 0;

    uint8_t digest[SHA256_BYTES];
    sha256_of(words, sizeof words, digest);
    return number_load(TILEC_U64, digest);
}

struct request choices_applied(const struct choices *choices, struct request request,
                               struct binding *binding) {
    *binding = *request.binding;
    request.binding = binding;
    for (int i = 0; i < MAX_TUNES; i++)
        if (!binding->tunes[i].given) binding->tunes[i] = choices->tunes[i];
    if (!request.options.threads) request.options.threads = choices->threads;
    if (!request.options.stages) request.options.stages = choices->stages;
    if (!request.hints.padding) request.hints.padding = choices->hints.padding;
    if (!request.hints.operands) request.hints.operands = choices->hints.operands;
    return request;
}

/* ---- From a sheet to a kernel's rows ---- */

#define REFUSE(arena, word, ...)                                                                   \
    fail((arena)->job, TILEC_INVALID_ARGUMENT, &(word).place, __VA_ARGS__)

static bool is_constant(const struct signature *signature, struct meaning meaning) {
    return meaning.kind == NAME_PARAMETER &&
           signature->parameters[meaning.index].kind == TILEC_PARAM_CONST;
}

/* Stored rows may name these parameters, which the library's kernels have lost. They followed from
 * the types and extents, so a row means the same without them. */
static bool is_retired(const struct signature *signature, const struct term *term) {
    static const char *const retired[][2] = {{"matmul", "rows"},
                                             {"matmul", "columns"},
                                             {"matmul", "uncast"},
                                             {"matmul_quant", "rows"},
                                             {"attention", "TALL"}};
    for (int i = 0; signature->of_library && i < COUNT_OF(retired); i++)
        if (strcmp(signature->name, retired[i][0]) == 0 &&
            strcmp(term->name.text, retired[i][1]) == 0)
            return true;
    return false;
}

bool line_is_for(const struct line *line, const struct signature *signature) {
    if (strcmp(line->kernel.text, signature->name) != 0) return false;
    if (!signature->of_library) return true;
    for (int i = 0; i < line->conditions.count; i++) {
        const struct term *term = &line->conditions.items[i];
        struct meaning meaning = lang_find_name(signature, term->name.text);
        bool is_integer = meaning.kind == NAME_EXTENT || is_constant(signature, meaning);
        if (is_retired(signature, term)) continue;
        if (term->type ? meaning.kind != NAME_TYPE : !is_integer) return false;
    }
    for (int i = 0; i < line->tunes.count; i++)
        if (lang_find_name(signature, line->tunes.items[i].name.text).kind != NAME_TUNE)
            return false;
    return true;
}

/* In the first tensor that every call has, or else in the first that may be left out. */
static struct condition locate_extent(const struct signature *signature, int name) {
    const struct kernel_syntax *syntax = signature->syntax;
    struct condition found = {slot_name(&syntax->function, extent_slot(syntax, name)), .axis = -1};
    for (int i = 0; i < signature->count; i++)
        for (int axis = 0; axis < signature->parameters[i].rank; axis++) {
            if (syntax->details.items[i].extents[axis].name != name) continue;
            bool required = !signature->parameters[i].optional;
            if (required || found.axis < 0) found.parameter = i, found.axis = axis;
            if (required) return found;
        }
    return found;
}

static void add_condition(struct arena *arena, const struct term *term,
                          const struct signature *signature, struct row *row) {
    struct meaning meaning = lang_find_name(signature, term->name.text);
    struct condition condition = {.parameter = meaning.index, .axis = -1};
    if (meaning.kind == NAME_TYPE) {
        if (!term->type) REFUSE(arena, term->value, "%s is a type", term->name.text);
        row->types[meaning.index] = term->type;
        return;
    }
    if (meaning.kind == NAME_EXTENT)
        condition = locate_extent(signature, meaning.index);
    else if (is_constant(signature, meaning))
        condition.name = signature->parameters[meaning.index].name;
    else
        REFUSE(arena, term->name, "%s has no type, extent or const parameter '%s'", signature->name,
               term->name.text);
    if (term->type) REFUSE(arena, term->value, "%s is no type", term->name.text);
    condition.least = term->least;
    condition.most = term->most;
    LIST_PUSH(arena, row->conditions, condition);
}

struct row row_of_line(struct arena *arena, const struct line *line,
                       const struct signature *signature) {
    struct row row = {arena_printf(arena, "%s", line->architecture.text),
                      .choices = line->settings};
    for (int i = 0; i < line->conditions.count; i++)
        if (!is_retired(signature, &line->conditions.items[i]))
            add_condition(arena, &line->conditions.items[i], signature, &row);
    for (int i = 0; i < line->tunes.count; i++) {
        const struct term *term = &line->tunes.items[i];
        struct meaning meaning = lang_find_name(signature, term->name.text);
        if (meaning.kind != NAME_TUNE)
            REFUSE(arena, term->name, "%s has no 'const %s = tune(...)'", signature->name,
                   term->name.text);
        row.choices.tunes[meaning.index] = (struct chosen){true, term->least};
    }
    row.digest = choices_digest(&row.choices);
    row.origin =
        arena_printf(arena, "%s:%d", line->kernel.place.source->path, line->kernel.place.line);
    return row;
}

struct table table_of_sheet(struct arena *arena, const struct sheet *sheet,
                            const struct signature *signature) {
    struct table table = {0};
    for (int i = 0; i < sheet->lines.count; i++) {
        const struct line *line = &sheet->lines.items[i];
        if (line_is_for(line, signature))
            LIST_PUSH(arena, table.rows, row_of_line(arena, line, signature));
    }
    return table;
}

/* ---- From a call to its row ---- */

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

/* False if the call has no such integer. */
static bool find_value(const struct condition *condition, const struct call *call, int64_t *value) {
    const struct argument *argument = &call->arguments[condition->parameter];
    if (!argument->present || (condition->axis < 0 && elem_is_float(argument->view.type)))
        return false;
    *value = condition->axis < 0 ? number_to_integer(argument->view.type, argument->bits)
                                 : argument->view.extents[condition->axis];
    return true;
}

bool row_matches(const struct row *row, const struct target *target,
                 const struct binding *binding) {
    for (int i = 0; i < row->conditions.count; i++) {
        const struct condition *condition = &row->conditions.items[i];
        int64_t value;
        if (!find_value(condition, &binding->call, &value) || value < condition->least ||
            value > condition->most)
            return false;
    }
    for (int i = 0; i < MAX_TYPE_PARAMS; i++)
        if (row->types[i] && row->types[i] != binding->types[i]) return false;
    return fits_pattern(target->name, row->architecture);
}

const struct row *table_find(const struct table *table, const struct target *target,
                             const struct binding *binding) {
    for (; table; table = table->older)
        for (int i = 0; i < table->rows.count; i++)
            if (row_matches(&table->rows.items[i], target, binding)) return &table->rows.items[i];
    return NULL;
}

/* ---- From a call to a new row ---- */

/* A Vulkan device has dozens of suffixes. Those that size its tiles tell it from most others. */
static const char *architecture_of(struct arena *arena, const char *name) {
    static const char *const stems[] = {"+subgroup", "+shared", "+matrix_f", "+matrix",
                                        "+tensor_ops"};
    struct text text = {.arena = arena};
    text_append(&text, name, strcspn(name, "+"));
    for (int i = 0; i < COUNT_OF(stems); i++) {
        const char *suffix = strstr(name, stems[i]);
        size_t length = strlen(stems[i]);
        while (suffix && suffix[length] == '_') suffix = strstr(suffix + 1, stems[i]);
        if (suffix) text_append(&text, suffix, 1 + strcspn(suffix + 1, "+"));
    }
    return text.data;
}

struct row row_for_call(struct arena *arena, const struct signature *signature,
                        const struct target *target, const struct binding *binding) {
    struct row row = {.architecture = architecture_of(arena, target->name)};
    memcpy(row.types, binding->types, sizeof row.types);
    for (int i = 0; i < signature->count; i++) {
        struct condition condition = {signature->parameters[i].name, i, .axis = -1};
        if (signature->parameters[i].kind != TILEC_PARAM_CONST ||
            !find_value(&condition, &binding->call, &condition.least))
            continue;
        condition.most = condition.least;
        LIST_PUSH(arena, row.conditions, condition);
    }
    for (int i = 0; i < signature->syntax->extent_count; i++) {
        struct condition condition = locate_extent(signature, i);
        int64_t extent;
        if (!find_value(&condition, &binding->call, &extent)) continue;
        condition.most = extent <= 1 ? extent : INT64_C(2) << log2_of((uint64_t)extent - 1);
        condition.least = extent ? condition.most / 2 + 1 : 0;
        LIST_PUSH(arena, row.conditions, condition);
    }
    return row;
}
