/* Nothing here asks <ctype.h> or reads a decimal point with the C library, as both follow the
 * host's locale. */
#include "lang/lex.h"

#include "base/bits.h"
#include "lang/hints.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

const struct token_info token_table[TOKEN_COUNT] = {
#define WORD(id, text) [TOKEN_##id] = {text, 0},
#define MARK(id, text, precedence) [TOKEN_##id] = {text, precedence},
#include "lang/tokens.def"
#undef WORD
#undef MARK
};

static bool is_digit(char c) { return c >= '0' && c <= '9'; }
static bool is_letter(char c) {
    return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || c == '_';
}
static bool is_space(char c) { return c == ' ' || (c >= '\t' && c <= '\r'); }
static bool ends_line(char c) { return c == '\n' || c == '\r' || c == '\0'; }
static bool starts_with(const char *text, const char *start) {
    return strncmp(text, start, strlen(start)) == 0;
}

/* ---- Symbols ---- */

struct symbol *symbol_intern(struct symbols *symbols, const char *text, size_t length) {
    uint32_t hash = 2166136261u;
    for (size_t i = 0; i < length; i++) hash = (hash ^ (unsigned char)text[i]) * 16777619u;
    struct symbol **bucket = &symbols->buckets[hash % COUNT_OF(symbols->buckets)];
    for (struct symbol *symbol = *bucket; symbol; symbol = symbol->next)
        if (strncmp(symbol->text, text, length) == 0 && !symbol->text[length]) return symbol;

    struct arena *kept = &symbols->job->kept;
    struct symbol *symbol = NEW(kept, struct symbol);
    *symbol = (struct symbol){.text = arena_printf(kept, "%.*s", (int)length, text),
                              .kind = TOKEN_NAME,
                              .slot = -1,
                              .next = *bucket};
    return *bucket = symbol;
}

static struct symbol *reserve(struct symbols *symbols, const char *word, enum token_kind kind) {
    struct symbol *symbol = symbol_intern(symbols, word, strlen(word));
    symbol->kind = kind;
    return symbol;
}

struct symbols *symbols_new(struct job *job) {
    struct symbols *symbols = NEW(&job->scratch, struct symbols);
    symbols->job = job;
    for (enum token_kind kind = 0; kind < TOKEN_COUNT; kind++)
        if (token_table[kind].text && is_letter(token_table[kind].text[0]))
            reserve(symbols, token_table[kind].text, kind);
    for (tilec_type type = TILEC_BOOL; type <= TILEC_F64; type++)
        reserve(symbols, tilec_type_name(type), TOKEN_TYPE)->type = type;
    return symbols;
}

/* ---- The text ---- */

static struct place place_of(const struct lexer *lexer, const char *at) {
    return place_after(lexer->last, (size_t)(at - lexer->source->text));
}

PRINTF_LIKE(3, 4)
static _Noreturn void refuse(const struct lexer *lexer, const char *at, const char *format, ...) {
    struct place place = place_of(lexer, at);
    va_list args;
    va_start(args, format);
    error_vat(TILEC_COMPILE_ERROR, &place, format, args);
    va_end(args);
    job_exit(lexer->job, TILEC_COMPILE_ERROR);
}

/* Returns the character's length, or 0 where the bytes are not UTF-8. */
static int decode_character(const char *text, uint32_t *code) {
    static const uint32_t lowest[] = {0, 0, 0x80, 0x800, 0x10000};
    uint32_t first = (unsigned char)*text;
    *code = first;
    if (first < 0x80) return 1;
    if (first < 0xc0 || first >= 0xf8) return 0;
    int length = first < 0xe0 ? 2 : first < 0xf0 ? 3 : 4;
    *code &= 0x7fu >> length;
    for (int i = 1; i < length; i++) {
        if (((unsigned char)text[i] & 0xc0) != 0x80) return 0;
        *code = *code << 6 | ((unsigned char)text[i] & 0x3f);
    }
    bool surrogate = *code >= 0xd800 && *code < 0xe000;
    return *code < lowest[length] || *code > 0x10ffff || surrogate ? 0 : length;
}

static void check_encoding(const struct lexer *lexer, char *text, size_t length) {
    bool utf16 =
        starts_with(text, "\xff\xfe") || starts_with(text, "\xfe\xff") ||
        (length >= 4 && !text[0] != !text[1] && !text[0] == !text[2] && !text[1] == !text[3]);
    if (utf16) {
        text[0] = '\0';
        refuse(lexer, text, "the source is UTF-16; save it as UTF-8");
    }
    for (char *at = text; at < text + length;) {
        uint32_t code;
        int bytes = decode_character(at, &code);
        if (!bytes || (code < ' ' && !is_space(*at)) || code == 0x7f) {
            unsigned byte = (unsigned char)*at;
            *at = '\0'; /* the message quotes this line, and must itself be text */
            refuse(lexer, at, "the source is not UTF-8 text: here is the byte 0x%02x", byte);
        }
        at += bytes;
    }
}

struct lexer lex_begin(struct symbols *symbols, const char *path, const char *text, size_t length) {
    struct job *job = symbols->job;
    if (length > MAX_SOURCE_BYTES)
        fail(job, TILEC_COMPILE_ERROR, NULL, "%s: the source has %zu bytes, and the limit is %d",
             path, length, MAX_SOURCE_BYTES);
    if (length >= 3 && memcmp(text, "\xef\xbb\xbf", 3) == 0) text += 3, length -= 3;

    char *copy = NEW_ARRAY(&job->kept, char, length + 1);
    if (length) memcpy(copy, text, length);
    struct source *source = NEW(&job->kept, struct source);
    *source = (struct source){arena_printf(&job->kept, "%s", path), copy, length};
    struct lexer lexer = {job, symbols, source, copy, place_first(source)};
    check_encoding(&lexer, copy, length);
    return lexer;
}

/* ---- Tokens ---- */

static void skip_blanks(struct lexer *lexer) {
    for (;;) {
        if (is_space(*lexer->at)) {
            lexer->at++;
        } else if (starts_with(lexer->at, "//")) {
            while (!ends_line(*lexer->at)) lexer->at++;
        } else if (starts_with(lexer->at, "/*")) {
            const char *end = lexer->at + 2;
            while (*end && !starts_with(end, "*/")) end++;
            if (!*end) refuse(lexer, lexer->at, "this comment is never closed");
            lexer->at = end + 2;
        } else {
            return;
        }
    }
}

static void lex_word(struct lexer *lexer, struct token *token) {
    const char *start = lexer->at;
    while (is_letter(*lexer->at) || is_digit(*lexer->at)) lexer->at++;
    if (lexer->at - start > MAX_NAME_BYTES)
        refuse(lexer, start, "this name is longer than the limit of %d characters", MAX_NAME_BYTES);
    token->symbol = symbol_intern(lexer->symbols, start, (size_t)(lexer->at - start));
    token->kind = token->symbol->kind;
}

static unsigned digit_value(char c) {
    if (is_digit(c)) return (unsigned)(c - '0');
    return (c | 0x20) >= 'a' && (c | 0x20) <= 'f' ? (unsigned)((c | 0x20) - 'a' + 10) : 16;
}

static void lex_integer(struct lexer *lexer, struct token *token) {
    const char *start = lexer->at;
    unsigned base =
        start[0] == '0' && (start[1] | 0x20) == 'x' && digit_value(start[2]) < 16 ? 16 : 10;
    if (base == 16) lexer->at += 2;
    if (start[0] == '0' && is_digit(start[1]))
        refuse(lexer, start, "an integer may not start with 0: there are no octal numbers");
    token->kind = TOKEN_INTEGER;
    for (unsigned digit; (digit = digit_value(*lexer->at)) < base; lexer->at++) {
        if (token->integer > (UINT64_MAX - digit) / base)
            refuse(lexer, start, "this integer does not fit 64 bits");
        token->integer = token->integer * base + digit;
    }
}

static bool starts_exponent(const char *at) {
    return (*at | 0x20) == 'e' && is_digit(at[1 + (at[1] == '+' || at[1] == '-')]);
}

static long lex_exponent(struct lexer *lexer) {
    bool negative = *++lexer->at == '-';
    if (!is_digit(*lexer->at)) lexer->at++;
    long exponent = 0;
    for (; is_digit(*lexer->at); lexer->at++) /* no number has digits enough to undo a larger one */
        if (exponent < 10L * MAX_SOURCE_BYTES) exponent = exponent * 10 + (*lexer->at - '0');
    return negative ? -exponent : exponent;
}

/* 2.5e3 goes to the C library as 25e2, which reads the same in every locale. */
static void lex_real(struct lexer *lexer, struct token *token) {
    const char *start = lexer->at;
    while (is_digit(*lexer->at)) lexer->at++;
    int whole = (int)(lexer->at - start);
    const char *fraction = lexer->at += *lexer->at == '.';
    while (is_digit(*lexer->at)) lexer->at++;
    int places = (int)(lexer->at - fraction);
    long exponent = starts_exponent(lexer->at) ? lex_exponent(lexer) : 0;

    const char *plain = arena_printf(&lexer->job->scratch, "%.*s%.*se%ld", whole, start, places,
                                     fraction, exponent - places);
    token->kind = TOKEN_REAL;
    token->real.wide = strtod(plain, NULL);
    token->real.narrow = strtof(plain, NULL);
    if (isinf(token->real.wide)) refuse(lexer, start, "this number does not fit f64");
}

static void lex_number(struct lexer *lexer, struct token *token) {
    const char *end = lexer->at;
    while (is_digit(*end)) end++;
    if (end[0] == '.' && end[1] != '.' && !is_digit(end[1]))
        refuse(lexer, end, "a float's point needs a digit after it");
    if ((end[0] == '.' && is_digit(end[1])) || starts_exponent(end))
        lex_real(lexer, token);
    else
        lex_integer(lexer, token);
    if (is_letter(*lexer->at))
        refuse(lexer, lexer->at, "a number takes no suffix; to give it a type, write f32(1)");
}

static void lex_text(struct lexer *lexer, struct token *token) {
    const char *start = lexer->at, *end = start + 1;
    for (; *end != '"'; end++) {
        if (ends_line(*end)) refuse(lexer, start, "this string is not closed on its line");
        if (*end != '\\') continue;
        if (end[1] != '"' && end[1] != '\\')
            refuse(lexer, end, "the only escapes in a string are \\\" and \\\\");
        end++;
    }
    char *text = NEW_ARRAY(&lexer->job->kept, char, end - start);
    token->kind = TOKEN_TEXT;
    token->text = text;
    for (const char *at = start + 1; at < end; at++) {
        at += *at == '\\';
        *text++ = *at;
    }
    lexer->at = end + 1;
}

static bool has_update(enum token_kind kind) {
    return kind == TOKEN_BAR || kind == TOKEN_CARET || kind == TOKEN_AMPERSAND ||
           token_table[kind].precedence >= token_table[TOKEN_SHIFT_LEFT].precedence;
}

static void lex_mark(struct lexer *lexer, struct token *token) {
    for (enum token_kind kind = 0; kind < TOKEN_COUNT; kind++) {
        const char *text = token_table[kind].text;
        if (!text || *text != *lexer->at || !starts_with(lexer->at, text)) continue;
        lexer->at += strlen(text);
        token->kind = kind;
        if (*lexer->at == '=' && has_update(kind)) {
            lexer->at++;
            token->kind = TOKEN_UPDATE;
            token->update = kind;
        }
        return;
    }
    uint32_t code;
    int bytes = decode_character(lexer->at, &code);
    refuse(lexer, lexer->at, "unexpected character '%.*s' (U+%04X)%s", bytes, lexer->at, code,
           hint_for_character(*lexer->at));
}

struct token lex_next(struct lexer *lexer) {
    skip_blanks(lexer);
    const char *start = lexer->at;
    lexer->last = place_of(lexer, start);
    struct token token = {.kind = TOKEN_END, .place = lexer->last, .integer = 0};
    if (is_letter(*start))
        lex_word(lexer, &token);
    else if (is_digit(start[*start == '.']))
        lex_number(lexer, &token);
    else if (*start == '"')
        lex_text(lexer, &token);
    else if (*start)
        lex_mark(lexer, &token);
    token.length = (int)(lexer->at - start);
    return token;
}
