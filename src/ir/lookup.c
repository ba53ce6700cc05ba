/* Constant tables. The back ends know only tables of words, read at an index that is inside. */
#include "ir/build.h"
#include "ir/range.h"

#include <string.h>

const struct constants *ir_table(struct kernel *kernel, int count, const uint32_t *words) {
    for (int i = 0; i < kernel->tables.count; i++) {
        const struct constants *table = kernel->tables.items[i];
        if (table->count == count && !memcmp(table->words, words, (size_t)count * sizeof *words))
            return table;
    }
    struct constants *table = NEW(&kernel->job->scratch, struct constants);
    *table = (struct constants){kernel->tables.count, count, words};
    LIST_PUSH(&kernel->job->scratch, kernel->tables, table);
    return table;
}

static struct node *read_word(struct builder *b, tilec_type type, const struct constants *table,
                              struct node *index) {
    struct attrs at = {.imm = (uint64_t)table->number, .table = table};
    return ir_node(b, OP_LOOKUP, type_with(index->type, type), at, ARGS(index));
}

/* An entry of 64 bits is two words, the low one first. */
static struct node *read_entry(struct builder *b, tilec_type wide, const struct constants *table,
                               struct node *index) {
    if (elem_bytes(wide) == 4) return read_word(b, wide, table, index);
    struct node *halves[2];
    for (int i = 0; i < 2; i++) {
        struct node *place = ir_binary_imm(b, OP_ADD, ir_binary_imm(b, OP_MUL, index, 2), i);
        halves[i] = ir_cast(b, TILEC_U64, read_word(b, TILEC_U32, table, place));
    }
    struct node *high = ir_binary_imm(b, OP_SHL, halves[1], 32);
    return ir_bitcast(b, wide, ir_binary(b, OP_OR, halves[0], high));
}

struct node *ir_lookup(struct builder *b, tilec_type type, int count, const uint64_t *entries,
                       struct node *index) {
    tilec_type wide = type == TILEC_BOOL ? TILEC_U32 : elem_widened(type);
    int each = elem_bytes(wide) / 4, padded = 1;
    while (padded < count) padded *= 2;
    uint32_t *words = NEW_ARRAY(&b->kernel->job->scratch, uint32_t, padded * each);
    for (int i = 0; i < count * each; i++)
        words[i] = (uint32_t)(number_cast(wide, type, entries[i / each]) >> 32 * (i % each));
    const struct constants *table = ir_table(b->kernel, padded * each, words);

    struct range range = ir_range(index);
    if (range.low >= 0 && range.high < padded)
        return ir_cast(b, type, read_entry(b, wide, table, index));
    struct node *wrapped = ir_binary_imm(b, OP_AND, index, padded - 1);
    return ir_cast(b, type,
                   ir_select(b, ir_binary(b, OP_EQ, wrapped, index),
                             read_entry(b, wide, table, wrapped), ir_const(b, wide, 0)));
}
