#include "lang/hints.h"

#include "lang/generator.h"

#include <string.h>

/* The words are separated by spaces. A list ends with NULL. */
struct hint {
    const char *words, *advice;
};

static const struct hint keywords[] = {
    {"and or not", "; write &&, || and !"},
    {"elif", "; write 'else if'"},
    {"def", "; write 'kernel', or 'fn' for a helper"},
    {0},
};

static const struct hint names[] = {
    {"where select", "; write 'condition ? a : b'"},
    {"arange", "; iota(n) is the tile 0, 1, ... n - 1"},
    {"range", "; a range is written 'low..high by step'"},
    {"static_range", "; write 'for const i in low..high'"},
    {"program_id num_programs", "; name the program's place with 'grid i in 0..N by B;'"},
    {"load store make_block_ptr", "; index the tensor, as in x[i +: B], which needs no mask"},
    {"maximum minimum", "; max(a, b) and min(a, b) are elementwise, and amax and amin reduce"},
    {"to astype cast", "; a type converts, as in f16(x)"},
    {"shape size len", "; write extent(x, axis)"},
    {"dtype", "; write type_of(x)"},
    {"T trans", "; write transpose(x)"},
    {"matmul", "; write dot(a, b)"},
    {"expand_dims unsqueeze newaxis", "; add an axis as in x[:, none]"},
    {"ones zeros_like", "; write full(TYPE, value, extents...) or zeros(TYPE, extents...)"},
    {"cat concatenate", "; write concat(a, b, axis)"},
    {"gather", "; write take(x, ids, axis), or index a tensor with a tile"},
    {"clip", "; write clamp(x, low, high)"},
    {"umulhi", "; write mulhi(a, b)"},
    {"next_power_of_2", "; write pow2(n)"},
    {"associative_scan", "; write scan(f, axis, tiles...)"},
    {"static_assert", "; write 'require CONDITION;'"},
    {"device_print device_assert", "; write print(\"label\", x) or assert(condition, \"text\")"},
    {"rand randn uniform normal", "; import \"random.tile\" has uniform and normal"},
    {"True False None", "; write true, false and none"},
    {"float half double float16 bfloat16 float32 float64", "; the floats are f16 bf16 f32 f64"},
    {"int long int8 uint8 int16 uint16 int32 uint32 int64 uint64",
     "; the integers are i8 u8 i16 u16 i32 u32 i64 u64"},
    {0},
};

static const struct hint arguments[] = {
    {"dim", "; it is called 'axis'"},
    {"keepdim keepdims keep_dims", "; a reduction always keeps its axis"},
    {"dtype out_dtype", "; the type comes first, or converts, as in f16(x)"},
    {0},
};

static const char *advice_on(const struct hint *hints, const char *word) {
    for (; hints->words; hints++)
        for (const char *at = hints->words; *at;) {
            size_t length = strcspn(at, " ");
            if (length == strlen(word) && strncmp(at, word, length) == 0) return hints->advice;
            at += length + (at[length] == ' ');
        }
    return "";
}

const char *hint_for_name(struct arena *arena, const char *name) {
    const char *dot = strchr(name, '.'), *word = dot ? dot + 1 : name;
    if (!dot && strcmp(word, "T") == 0) return "; a type parameter is declared as kernel<T>";
    const char *advice = advice_on(names, word);
    if (*advice || !dot) return *advice ? advice : advice_on(keywords, word);
    if (strcmp(word, "max") == 0 || strcmp(word, "min") == 0)
        return hint_for_argument(word, "axis");
    if (!builtin_named(word) && !operation_named(word)) return "";
    return arena_printf(arena, "; call it as %s(...), with nothing before the name", word);
}

const char *hint_for_argument(const char *callee, const char *name) {
    bool reduces = strcmp(name, "axis") == 0 || strcmp(name, "dim") == 0;
    if (reduces && (strcmp(callee, "max") == 0 || strcmp(callee, "min") == 0))
        return "; max and min are elementwise, and amax(x, axis) and amin(x, axis) reduce";
    return advice_on(arguments, name);
}

const char *hint_for_character(char character) {
    switch (character) {
    case '#': return "; a comment starts with //";
    case '@': return "; a matrix product is dot(a, b), and a kernel needs no decorator";
    case '\'': return "; a string stands in double quotes";
    default: return "";
    }
}

/* A comment that follows the last token, and ends as code does. */
static bool may_mean_division(const char *after) {
    after += strspn(after, " \t");
    if (strncmp(after, "//", 2) != 0) return false;
    return strcspn(after, ";{)],") < strcspn(after, "\r\n");
}

const char *hint_for_syntax(const struct parser *p) {
    const struct token *previous = &p->previous, *token = &p->token;
    if (!previous->place.source) previous = token; /* at the file's start */
    bool ends_operand = previous->kind != TOKEN_SEMICOLON && previous->kind != TOKEN_OPEN_BRACE &&
                        previous->kind != TOKEN_CLOSE_BRACE && previous != token;
    if (ends_operand && may_mean_division(p->lexer.source->text + p->taken.offset))
        return "; '//' starts a comment, and '/' divides integers";
    if (token->kind == TOKEN_STAR && previous->kind == TOKEN_STAR)
        return "; a power is pow(x, y), or x * x";
    if (token->kind == TOKEN_IF && ends_operand && token->place.line == previous->place.line)
        return advice_on(names, "where");
    if (token->kind == TOKEN_COLON && token->place.line < p->next.place.line)
        return "; a block stands in braces";
    if (token->kind == TOKEN_DOT && p->next.kind == TOKEN_NAME) {
        const char *advice = advice_on(names, p->next.symbol->text);
        return *advice ? advice : "; there are no methods, only functions";
    }
    const char *advice = token->kind == TOKEN_NAME ? advice_on(keywords, token->symbol->text) : "";
    if (*advice || previous->kind != TOKEN_NAME) return advice;
    return advice_on(keywords, previous->symbol->text);
}
