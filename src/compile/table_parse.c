/* Reads a file of tuned choices. Words have blanks between them, and `#` starts a comment.
 *
 *   sheet     = heading {row | heading}, each on a line of its own
 *   heading   = "tilec" "tuning" "1"
 *   row       = KERNEL ARCHITECTURE {condition} "->" {NAME=VALUE | .SETTING=VALUE} BASIS
 *   condition = NAME ("=" | less | ">" | ">=") VALUE | VALUE less NAME less VALUE, as one word
 *   less      = "<" | "<=" */
#include "compile/table.h"

#include <errno.h>
#include <stdlib.h>

enum { MAX_THREADS = 1024, MAX_PADDING = 256, MAX_TERMS = 512 };

struct reader {
    struct job *job;
    const struct source *source;
    size_t at;
    struct place last;        /* of the latest word */
    LIST(const char *) names; /* that the row has set equal to something */
};

#define REFUSE(r, word, ...) fail((r)->job, TILEC_INVALID_ARGUMENT, &(word).place, __VA_ARGS__)

/* ---- Words ---- */

static const char signs[] = "<=>";

static bool is(struct word word, const char *text) { return strcmp(word.text, text) == 0; }

static bool is_name(const char *text) {
    static const char letters[] = "0123456789_abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ";
    return *text > '9' && !text[strspn(text, letters)];
}

/* The bytes of the blank that the text starts with, or 0. Editors also leave no-break spaces, byte
 * order marks and the end mark of DOS, none of which shows. */
static size_t blank_length(const char *text) {
    if (*text && strchr(" \t\f\v\x1a", *text)) return 1;
    if (strncmp(text, "\xc2\xa0", 2) == 0) return 2;
    return strncmp(text, "\xef\xbb\xbf", 3) == 0 ? 3 : 0;
}

static struct word part_of(struct reader *r, struct word word, size_t start, size_t length) {
    char *text = NEW_ARRAY(&r->job->scratch, char, length + 1);
    memcpy(text, word.text + start, length);
    return (struct word){text, place_after(word.place, word.place.offset + start)};
}

/* Empty at the end of a line. */
static struct word next_word(struct reader *r) {
    const char *text = r->source->text;
    while (blank_length(text + r->at)) r->at += blank_length(text + r->at);
    if (text[r->at] == '#') r->at += strcspn(text + r->at, "\r\n");
    size_t start = r->at;
    while (!strchr("\r\n#", text[r->at]) && !blank_length(text + r->at)) r->at++;
    r->last = place_after(r->last, start);
    struct word word = part_of(r, (struct word){text + start, r->last}, 0, r->at - start);
    if (!text[r->at] && r->at < r->source->length) REFUSE(r, word, "the text has a NUL byte");
    return word;
}

/* The first word of the next line that has any; empty at the end of the text. */
static struct word next_line(struct reader *r) {
    struct word word = next_word(r);
    if (*word.text) REFUSE(r, word, "expected the end of the line, but found '%s'", word.text);
    while (!*word.text && r->at < r->source->length) {
        r->at += strspn(r->source->text + r->at, "\r\n");
        word = next_word(r);
    }
    return word;
}

/* ---- Terms ---- */

/* A word cut at its first sign. */
struct cut {
    struct word left, sign, right;
};

static struct cut cut_word(struct reader *r, struct word word) {
    size_t left = strcspn(word.text, signs), sign = strspn(word.text + left, signs);
    struct cut cut = {part_of(r, word, 0, left), part_of(r, word, left, sign),
                      part_of(r, word, left + sign, strlen(word.text) - left - sign)};
    if (!left || !*cut.right.text) REFUSE(r, word, "expected NAME=VALUE, with no blanks");
    return cut;
}

static int64_t integer_of(struct reader *r, struct word word, const char *others) {
    if (is(word, "true") || is(word, "false")) return is(word, "true");
    const char *digits = word.text + (*word.text == '-');
    errno = 0;
    int64_t value = strtoll(word.text, NULL, 10);
    if (errno || !*digits || digits[strspn(digits, "0123456789")])
        REFUSE(r, word, "expected %san integer of 64 bits, true or false, but found '%s'", others,
               word.text);
    return value;
}

static void note_name(struct reader *r, struct word name) {
    for (int i = 0; i < r->names.count; i++)
        if (is(name, r->names.items[i])) REFUSE(r, name, "'%s' is given twice", name.text);
    LIST_PUSH(&r->job->scratch, r->names, name.text);
}

/* Sets one end of the term's range, from a sign that is <, <=, > or >=. */
static void read_bound(struct reader *r, struct word sign, struct word value, bool upper,
                       struct term *term) {
    int64_t bound = integer_of(r, value, "");
    bool strict = !sign.text[1];
    if (*sign.text == '=' || (!strict && strcmp(sign.text + 1, "=") != 0))
        REFUSE(r, sign, "expected =, <, <=, > or >=");
    int step = !strict ? 0 : upper ? -1 : 1;
    if (__builtin_add_overflow(bound, step, upper ? &term->most : &term->least) ||
        term->least > term->most)
        REFUSE(r, value, "no value of %s meets this", term->name.text);
}

static void read_equality(struct reader *r, struct term *term) {
    note_name(r, term->name);
    for (tilec_type type = TILEC_BOOL; type <= TILEC_F64; type++)
        if (is(term->value, tilec_type_name(type))) term->type = type;
    if (!term->type) term->least = term->most = integer_of(r, term->value, "a type, ");
}

static struct term read_condition(struct reader *r, struct word word) {
    struct cut cut = cut_word(r, word);
    struct term term = {cut.left, cut.right, .least = INT64_MIN, .most = INT64_MAX};
    if (strpbrk(cut.right.text, signs)) {
        struct cut rest = cut_word(r, cut.right);
        term.name = rest.left;
        term.value = rest.right;
        if (*cut.sign.text != '<' || *rest.sign.text != '<')
            REFUSE(r, word, "a range is written as 512<M<=1024");
        read_bound(r, cut.sign, cut.left, false, &term);
        read_bound(r, rest.sign, rest.right, true, &term);
    } else if (is(cut.sign, "=")) {
        read_equality(r, &term);
    } else {
        read_bound(r, cut.sign, cut.right, *cut.sign.text == '<', &term);
    }
    return term;
}

static int count_of(struct reader *r, struct word name, struct word word, int most) {
    int64_t value = integer_of(r, word, "");
    if (value < 1 || value > most) REFUSE(r, word, "%s is from 1 to %d", name.text, most);
    return (int)value;
}

static void read_setting(struct reader *r, struct word name, struct word value,
                         struct choices *settings) {
    if (is(name, ".threads")) {
        settings->threads = count_of(r, name, value, MAX_THREADS);
        if (!is_power_of_two((uint64_t)settings->threads))
            REFUSE(r, value, ".threads is a power of two");
    } else if (is(name, ".stages")) {
        settings->stages = count_of(r, name, value, MAX_STAGES);
    } else if (is(name, ".padding")) {
        settings->hints.padding = count_of(r, name, value, MAX_PADDING);
    } else if (is(name, ".operands")) {
        if (!is(value, "held") && !is(value, "reloaded"))
            REFUSE(r, value, ".operands is held or reloaded");
        settings->hints.operands = is(value, "held") ? OPERANDS_HELD : OPERANDS_RELOADED;
    } else {
        REFUSE(r, name, "unknown setting '%s'; the choices are .threads .stages .padding .operands",
               name.text);
    }
}

static void read_choice(struct reader *r, struct word word, struct line *line) {
    struct cut cut = cut_word(r, word);
    if (!is(cut.sign, "=")) REFUSE(r, cut.sign, "a choice is NAME=VALUE");
    note_name(r, cut.left);
    if (*word.text == '.')
        read_setting(r, cut.left, cut.right, &line->settings);
    else
        LIST_PUSH(&r->job->scratch, line->tunes,
                  (struct term){cut.left, cut.right, .least = integer_of(r, cut.right, "")});
}

/* ---- Lines ---- */

static void check_architecture(struct reader *r, struct word word) {
    static const char letters[] = "abcdefghijklmnopqrstuvwxyz0123456789_-.+*";
    const char *star = strchr(word.text, '*');
    if (!*word.text || word.text[strspn(word.text, letters)])
        REFUSE(r, word, "expected an architecture, or * for any");
    if (star && (star + 1 != word.text + strcspn(word.text, "+") || strchr(star + 1, '*')))
        REFUSE(r, word, "a * may only end an architecture's name");
}

static bool is_term(struct reader *r, struct word word) {
    if (r->names.count > MAX_TERMS) REFUSE(r, word, "the limit is %d names in a row", MAX_TERMS);
    return strpbrk(word.text, signs) && !is(word, "->");
}

static struct line read_row(struct reader *r, struct word kernel, struct word architecture) {
    if (!is_name(kernel.text)) REFUSE(r, kernel, "expected the name of a kernel");
    check_architecture(r, architecture);
    struct line line = {.kernel = kernel, .architecture = architecture};
    struct word word;
    r->names.count = 0;
    while (is_term(r, word = next_word(r)))
        LIST_PUSH(&r->job->scratch, line.conditions, read_condition(r, word));
    if (!is(word, "->")) REFUSE(r, word, "expected NAME=VALUE, or -> with blanks around it");
    while (is_term(r, word = next_word(r))) read_choice(r, word, &line);
    if (!is(word, "measured") && !is(word, "published") && !is(word, "inferred"))
        REFUSE(r, word, "expected NAME=VALUE, or the row's basis: measured, published or inferred");
    return line;
}

/* Goes on from a line's first two words, if they are a heading's. */
static bool read_heading(struct reader *r, struct word first, struct word second) {
    if (!is(first, "tilec") || !is(second, "tuning")) return false;
    struct word word = next_word(r);
    if (!is(word, "1"))
        REFUSE(r, word, "the table's version is '%s', and tilec " TILEC_VERSION " reads version 1",
               word.text);
    return true;
}

static void check_encoding(struct job *job, const struct source *source) {
    const char *text = source->text;
    if (source->length >= 2 && (!text[0] != !text[1] || strncmp(text, "\xff\xfe", 2) == 0 ||
                                strncmp(text, "\xfe\xff", 2) == 0))
        fail(job, TILEC_INVALID_ARGUMENT, NULL, "%s is UTF-16; save it as UTF-8", source->path);
}

/* Headings may come again, so that files can be joined. */
const struct sheet *sheet_parse(struct job *job, const struct source *source) {
    check_encoding(job, source);
    struct reader r = {.job = job, .source = source, .last = place_first(source)};
    struct sheet *sheet = NEW(&job->scratch, struct sheet);
    struct word first = next_word(&r);
    if (!*first.text) first = next_line(&r);
    if (!read_heading(&r, first, next_word(&r)))
        REFUSE(&r, first, "a table starts with 'tilec tuning 1'");
    for (first = next_line(&r); *first.text; first = next_line(&r)) {
        struct word second = next_word(&r);
        if (!read_heading(&r, first, second))
            LIST_PUSH(&job->scratch, sheet->lines, read_row(&r, first, second));
    }
    return sheet;
}
