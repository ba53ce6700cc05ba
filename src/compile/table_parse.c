/* Reads a table of tuned choices. Words have blanks between them, and `#` starts a comment.
 *
 *   table = "tilec" "tuning" "1" {row}, each on a line of its own
 *   row   = KERNEL ARCHITECTURE {NAME=VALUE} "->" {NAME=VALUE | .SETTING=VALUE} BASIS */
#include "compile/table.h"

#include <errno.h>
#include <stdlib.h>

enum { MAX_THREADS = 1024, MAX_PADDING = 256, MAX_PAIRS = 128 };

struct word {
    const char *text; /* empty at the end of a line */
    struct place place;
};

struct reader {
    struct job *job;
    const struct source *source;
    size_t at;
    const struct signature *signature; /* of the row being read; NULL for another kernel's */
    LIST(const char *) names;          /* that it has had */
};

#define REFUSE(r, word, ...) fail((r)->job, TILEC_INVALID_ARGUMENT, &(word).place, __VA_ARGS__)

/* ---- Words ---- */

static bool is(struct word word, const char *text) { return strcmp(word.text, text) == 0; }

static struct word next_word(struct reader *r) {
    const char *text = r->source->text;
    r->at += strspn(text + r->at, " \t");
    if (text[r->at] == '#') r->at += strcspn(text + r->at, "\r\n");
    size_t length = strcspn(text + r->at, " \t\r\n#");
    struct word word = {arena_printf(&r->job->scratch, "%.*s", (int)length, text + r->at),
                        {r->source, (uint32_t)r->at}};
    r->at += length;
    if (!text[r->at] && r->at < r->source->length) REFUSE(r, word, "the text has a NUL byte");
    return word;
}

/* The first word of the next line that has any; empty at the end of the text. */
static struct word next_line(struct reader *r) {
    struct word word = next_word(r);
    if (*word.text) REFUSE(r, word, "expected the end of the line, but found '%s'", word.text);
    while (!*word.text && r->at < r->source->length) r->at++, word = next_word(r);
    return word;
}

/* Cuts NAME=VALUE down to the name, and returns the value. */
static struct word split_pair(struct reader *r, struct word *word) {
    size_t length = strcspn(word->text, "=");
    struct word value = {word->text + length + 1, word->place};
    value.place.offset += (uint32_t)length + 1;
    word->text = arena_printf(&r->job->scratch, "%.*s", (int)length, word->text);
    if (!length || !*value.text) REFUSE(r, *word, "expected NAME=VALUE, with no blanks");
    if (r->names.count == MAX_PAIRS) REFUSE(r, *word, "the limit is %d names in a row", MAX_PAIRS);
    for (int i = 0; i < r->names.count; i++)
        if (is(*word, r->names.items[i])) REFUSE(r, *word, "'%s' is given twice", word->text);
    LIST_PUSH(&r->job->scratch, r->names, word->text);
    return value;
}

/* ---- Values ---- */

static int64_t integer_of(struct reader *r, struct word word) {
    if (is(word, "true") || is(word, "false")) return is(word, "true");
    const char *digits = word.text + (*word.text == '-');
    errno = 0;
    int64_t value = strtoll(word.text, NULL, 10);
    if (errno || !*digits || digits[strspn(digits, "0123456789")])
        REFUSE(r, word, "expected an integer of 64 bits, true or false, but found '%s'", word.text);
    return value;
}

static int count_of(struct reader *r, struct word name, struct word word, int most) {
    int64_t value = integer_of(r, word);
    if (value < 1 || value > most) REFUSE(r, word, "%s is from 1 to %d", name.text, most);
    return (int)value;
}

static tilec_type type_of(struct reader *r, struct word word) {
    for (tilec_type type = TILEC_BOOL; type <= TILEC_F64; type++)
        if (is(word, tilec_type_name(type))) return type;
    REFUSE(r, word, "expected a type, but found '%s'", word.text);
}

/* ---- Rows ---- */

static void read_condition(struct reader *r, struct word name, struct row *row) {
    struct word value = split_pair(r, &name);
    if (!r->signature) return;
    struct meaning meaning = lang_find_name(r->signature, name.text);
    if (meaning.kind == NAME_TYPE)
        row->types[meaning.index] = type_of(r, value);
    else if (meaning.kind == NAME_PARAMETER &&
             r->signature->parameters[meaning.index].kind == TILEC_PARAM_CONST)
        LIST_PUSH(&r->job->kept, row->conditions,
                  (struct condition){meaning.index, integer_of(r, value)});
    else
        REFUSE(r, name, "%s has no type parameter or const parameter '%s'", r->signature->name,
               name.text);
}

static void read_setting(struct reader *r, struct word name, struct word value, struct row *row) {
    if (is(name, ".threads")) {
        row->threads = count_of(r, name, value, MAX_THREADS);
        if (!is_power_of_two((uint64_t)row->threads))
            REFUSE(r, value, ".threads is a power of two");
    } else if (is(name, ".stages")) {
        row->stages = count_of(r, name, value, MAX_STAGES);
    } else if (is(name, ".padding")) {
        row->hints.padding = count_of(r, name, value, MAX_PADDING);
    } else if (is(name, ".operands")) {
        if (!is(value, "held") && !is(value, "reloaded"))
            REFUSE(r, value, ".operands is held or reloaded");
        row->hints.operands = is(value, "held") ? OPERANDS_HELD : OPERANDS_RELOADED;
    } else {
        REFUSE(r, name, "unknown setting '%s'; the choices are .threads .stages .padding .operands",
               name.text);
    }
}

static void read_choice(struct reader *r, struct word name, struct row *row) {
    struct word value = split_pair(r, &name);
    if (*name.text == '.') {
        read_setting(r, name, value, row);
        return;
    }
    struct chosen chosen = {true, integer_of(r, value)};
    if (!r->signature) return;
    struct meaning meaning = lang_find_name(r->signature, name.text);
    if (meaning.kind != NAME_TUNE)
        REFUSE(r, name, "%s has no 'const %s = tune(...)'", r->signature->name, name.text);
    row->tunes[meaning.index] = chosen;
}

static const char *read_architecture(struct reader *r) {
    struct word word = next_word(r);
    const char *star = strchr(word.text, '*');
    if (!*word.text || is(word, "->") || strchr(word.text, '='))
        REFUSE(r, word, "expected an architecture, or * for any");
    if (star && (star + 1 != word.text + strcspn(word.text, "+") || strchr(star + 1, '*')))
        REFUSE(r, word, "a * may only end an architecture's name");
    return arena_printf(&r->job->kept, "%s", word.text);
}

static struct row read_row(struct reader *r) {
    struct row row = {.architecture = read_architecture(r)};
    struct word word = next_word(r);
    r->names.count = 0;
    for (; strchr(word.text, '='); word = next_word(r)) read_condition(r, word, &row);
    if (!is(word, "->")) REFUSE(r, word, "expected NAME=VALUE, or -> with blanks around it");
    for (word = next_word(r); strchr(word.text, '='); word = next_word(r))
        read_choice(r, word, &row);
    if (!is(word, "measured") && !is(word, "published") && !is(word, "inferred"))
        REFUSE(r, word, "expected NAME=VALUE, or the row's basis: measured, published or inferred");
    return row;
}

static void read_heading(struct reader *r) {
    static const char byte_order_mark[] = "\xef\xbb\xbf";
    if (strncmp(r->source->text, byte_order_mark, strlen(byte_order_mark)) == 0)
        r->at = strlen(byte_order_mark);
    struct word word = next_word(r);
    if (!*word.text) word = next_line(r);
    if (!is(word, "tilec") || !is(next_word(r), "tuning"))
        REFUSE(r, word, "a table starts with 'tilec tuning 1'");
    word = next_word(r);
    if (!is(word, "1"))
        REFUSE(r, word, "the table's version is '%s', and tilec " TILEC_VERSION " reads version 1",
               word.text);
}

const struct table *table_parse(struct job *job, const struct source *source,
                                const struct signature *signature) {
    struct reader r = {.job = job, .source = source};
    struct table *table = NEW(&job->kept, struct table);
    read_heading(&r);
    for (struct word kernel = next_line(&r); *kernel.text; kernel = next_line(&r)) {
        r.signature = is(kernel, signature->name) ? signature : NULL;
        struct row row = read_row(&r);
        if (r.signature) LIST_PUSH(&job->kept, table->rows, row);
    }
    return table;
}
