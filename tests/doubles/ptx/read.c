/* From PTX text to instructions. A name such as tensor0 becomes its parameter's number, and a label
 * the number of the instruction after it. */
#include "ptx.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

struct reader {
    const char *code;
    int bank_starts[4];
    struct label {
        const char *text;
        int place;
    } * labels;
    int label_count;
    const uint32_t *tables[64];
};

static const char bank_letters[] = "phrd";
static const int bank_bits[] = {1, 16, 32, 64};

bool ptx_has(const struct instruction *in, const char *modifier) {
    return strstr(in->name, modifier) != NULL;
}

static bool starts(const char *text, const char *prefix) {
    return strncmp(text, prefix, strlen(prefix)) == 0;
}

static bool read_type(const char *word, struct type *type) {
    static const struct {
        const char *name;
        struct type type;
    } named[] = {{"pred", {'p', 1, 0}},  {"e4m3", {'f', 8, 3}},  {"e5m2", {'f', 8, 2}},
                 {"f16", {'f', 16, 10}}, {"bf16", {'f', 16, 7}}, {"f32", {'f', 32, 23}},
                 {"f64", {'f', 64, 52}}, {"tf32", {'f', 32, 23}}};
    for (size_t i = 0; i < sizeof named / sizeof *named; i++)
        if (starts(word, named[i].name)) return *type = named[i].type, true;
    *type = (struct type){*word, (int)strtol(word + 1, NULL, 10), 0};
    return strchr("bus", *word) && type->bits;
}

static uint64_t label_place(const struct reader *r, const char *word) {
    for (const struct label *label = r->labels; label < r->labels + r->label_count; label++)
        if (starts(label->text, word) && label->text[strlen(word)] == ':')
            return (uint64_t)label->place;
    abort();
}

static uint64_t parameter_number(const struct reader *r, const char *word) {
    uint64_t number = 0;
    for (const char *at = r->code; (at = strstr(at, "    .param ")); number++) {
        at += strcspn(at, ",)[");
        if (starts(at - strlen(word), word)) return number;
    }
    abort();
}

static struct operand read_operand(const struct reader *r, const char *word) {
    static const char *const special[] = {"_", "%tid.x", "%laneid", "%ctaid.x", "%nctaid.x"};
    for (int i = 0; i < FIRST_REGISTER; i++)
        if (strcmp(word, special[i]) == 0) return (struct operand){i, 32, 0};
    if (*word == '%') {
        ptrdiff_t bank = strchr(bank_letters, word[1]) - bank_letters;
        char *rest;
        int reg = r->bank_starts[bank] + (int)strtol(word + 2, &rest, 10);
        return (struct operand){reg, bank_bits[bank], *rest ? strtoull(rest + 1, NULL, 10) : 0};
    }
    struct operand literal = {0, 64, 0};
    if (*word == '$')
        literal.constant = label_place(r, word);
    else if (strcmp(word, "shared_memory") == 0)
        literal.constant = SHARED_START;
    else if (starts(word, "table"))
        literal.constant = (uintptr_t)r->tables[strtol(word + strlen("table"), NULL, 10)];
    else if (*word >= 'a')
        literal.constant = parameter_number(r, word);
    else if (starts(word, "0f") || starts(word, "0d"))
        literal.constant = strtoull(word + 2, NULL, 16);
    else
        literal.constant = strtoull(word, NULL, 0);
    return literal;
}

static bool find_row(struct instruction *in, const struct row *row) {
    while (row->prefix && !starts(in->name + 1, row->prefix)) row++;
    in->run = row->run, in->variant = row->variant;
    return row->prefix != NULL;
}

static bool read_instruction(const struct reader *r, char *line, struct instruction *in) {
    static const char gaps[] = " ,;{}[]|";
    in->operands = calloc(strlen(line) / 2 + 1, sizeof *in->operands);
    char *rest, *word = strtok_r(line, gaps, &rest);
    in->guard.constant = 1;
    if (*word == '@') {
        in->guard_negated = word[1] == '!';
        in->guard = read_operand(r, word + 1 + in->guard_negated);
        word = strtok_r(NULL, gaps, &rest);
    }
    snprintf(in->name, sizeof in->name, ".%s.", word);
    struct type type, *next = in->types;
    for (const char *dot = strchr(word, '.'); dot; dot = strchr(dot + 1, '.'))
        if (read_type(dot + 1, &type)) *next++ = type;
    while ((word = strtok_r(NULL, gaps, &rest))) in->operands[in->count++] = read_operand(r, word);

    in->for_warp = find_row(in, ptx_warp_rows);
    if (in->for_warp || find_row(in, ptx_thread_rows)) return true;
    fprintf(stderr, "the mock has no instruction %s\n", in->name);
    return false;
}

/* Takes the registers and the labels, and counts the instructions. */
static void survey(struct reader *r, const char *line, struct program *program) {
    for (; *(line += strspn(line, " \n")) != '}'; line += strcspn(line, "\n")) {
        if (*line == '$') {
            r->labels = realloc(r->labels, (size_t)(r->label_count + 1) * sizeof *r->labels);
            r->labels[r->label_count++] = (struct label){line, program->count};
        } else if (*line == '.') {
            const char *name = strchr(line, '%');
            r->bank_starts[strchr(bank_letters, name[1]) - bank_letters] = program->registers;
            program->registers += (int)strtol(name + 3, NULL, 10);
        } else {
            program->count++;
        }
    }
}

static void read_tables(struct reader *r, struct program *program) {
    const uint32_t **table = r->tables;
    program->tables = calloc(strlen(r->code), sizeof *program->tables);
    for (char *at = (char *)r->code; (at = strstr(at, "\n.global "));) {
        *table++ = program->tables + program->table_words;
        for (at = strchr(at, '{'); *at != '}';)
            program->tables[program->table_words++] = (uint32_t)strtoul(at + 1, &at, 0);
    }
}

bool ptx_read(const char *code, struct program *program) {
    struct reader r = {.code = code};
    char *body = strdup(strstr(code, "\n{\n") + 3), *rest;
    *program = (struct program){.registers = FIRST_REGISTER, .has_wgmma = strstr(body, "wgmma")};
    read_tables(&r, program);
    survey(&r, strstr(code, "\n{\n") + 3, program);

    struct instruction *in = calloc((size_t)program->count, sizeof *in);
    program->instructions = in;
    bool known = true;
    for (char *line = strtok_r(body, "\n", &rest); line; line = strtok_r(NULL, "\n", &rest))
        if (!strchr("$.}", line[strspn(line, " ")])) known &= read_instruction(&r, line, in++);
    free(r.labels);
    free(body);
    return known;
}

void ptx_free(struct program *program) {
    for (int i = 0; i < program->count; i++) free(program->instructions[i].operands);
    free(program->instructions);
    free(program->tables);
}
