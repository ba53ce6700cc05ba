/* Sums of products of small integers, four at a time (dp4a).
 *
 * Four codes that a decoder cut from one word are masked out together. If they have a constant
 * added, it multiplies the sum of the other operand instead, which all rows of weights share. */
#include "gpu/lower/fields.h"
#include "gpu/lower/lower.h"
#include "ir/range.h"

enum { EACH_BYTE = 0x01010101 };

/* Four integers, each of which is a byte of the word plus the addend. */
struct quad {
    struct node *word;
    bool is_signed;
    int addend;
};

/* Byte places[i] of words[i] becomes byte i. */
static struct node *gather_bytes(struct builder *b, struct node *const words[4],
                                 const int places[4]) {
    struct node *two[2] = {words[0], words[0]};
    uint64_t picks = 0;
    bool fits = true;
    for (int i = 0; i < 4; i++) {
        if (two[1] == two[0]) two[1] = words[i];
        fits &= words[i] == two[0] || words[i] == two[1];
        picks |= (uint64_t)(places[i] + (words[i] == two[0] ? 0 : 4)) << 4 * i;
    }
    if (fits) return pick_bytes(b, two, picks);
    for (int i = 0; i < 4; i += 2)
        two[i / 2] = pick_bytes(b, words + i, (uint64_t)(places[i] | (4 + places[i + 1]) << 4));
    return pick_bytes(b, two, 0x5410);
}

static bool pack_fields(struct builder *b, struct node *const x[4], struct quad *quad) {
    struct field first, field;
    struct node *words[4];
    int places[4];
    int64_t flips = 0; /* done after the gathering, where two may cancel */
    for (int i = 0; i < 4; i++) {
        if (!find_field(b, x[i], false, &field)) return false;
        if (field.shift % 8 + field.width > 8) shift_field(b, &field, field.shift % 8);
        if (!i) first = field;
        if (field.width != first.width || field.addend != first.addend ||
            field.shift % 8 != first.shift % 8)
            return false;
        words[i] = without_word_casts(field.word), places[i] = field.shift / 8;
        if (words[i]->op == OP_XOR && words[i]->args[1]->op == OP_CONST) {
            flips |= (int64_t)(words[i]->args[1]->at.imm >> 8 * places[i] & 0xff) << 8 * i;
            words[i] = words[i]->args[0];
        }
        words[i] = ir_cast(b, TILEC_U32, words[i]);
    }
    if (first.addend < INT8_MIN || first.addend > INT8_MAX) return false;
    struct node *word = ir_binary_imm(b, OP_XOR, gather_bytes(b, words, places), flips);
    word = ir_binary_imm(b, OP_SHR, word, first.shift % 8);
    word = ir_binary_imm(b, OP_AND, word, ((INT64_C(1) << first.width) - 1) * EACH_BYTE);
    *quad = first.width == 8 && first.addend == INT8_MIN
                ? (struct quad){ir_binary_imm(b, OP_XOR, word, 0x80808080), .is_signed = true}
                : (struct quad){word, .addend = (int)first.addend};
    return true;
}

static struct node *pick_at_run_time(struct builder *b, struct node *low, struct node *high,
                                     struct node *picks) {
    return ir_node(b, OP_PICK_BYTES, scalar_type(TILEC_U32), NO_ATTRS, ARGS(low, high, picks));
}

static struct node *four_entries(struct builder *b, const struct constants *table, int first) {
    uint64_t word = 0;
    for (int i = 0; i < 4; i++) word |= (uint64_t)(uint8_t)table->words[first + i] << 8 * i;
    return ir_const(b, TILEC_U32, word);
}

/* The low bytes of a table of 16 are four constants, from which the indices pick directly. */
static struct node *pack_entries(struct builder *b, struct node *const x[4]) {
    const struct constants *table = NULL;
    struct node *indices[4], *halves[2];
    struct quad quad;
    for (int i = 0; i < 4; i++) {
        const struct node *entry = x[i];
        while (entry->op == OP_CAST && elem_is_integer(entry->args[0]->type.elem))
            entry = entry->args[0];
        if (entry->op != OP_LOOKUP || (table && entry->at.table != table)) return NULL;
        table = entry->at.table, indices[i] = entry->args[0];
    }
    if (!target_has(b->kernel->target, HAS_BYTE_PICKS) || table->count != 16 ||
        !pack_fields(b, indices, &quad) || quad.addend || quad.is_signed)
        return NULL;

    struct node *both = ir_binary(b, OP_OR, quad.word, ir_binary_imm(b, OP_SHR, quad.word, 4));
    struct node *nibbles = pick_bytes(b, (struct node *[]){both, both}, 0x2020);
    for (int half = 0; half < 2; half++)
        halves[half] = pick_at_run_time(b, four_entries(b, table, 8 * half),
                                        four_entries(b, table, 8 * half + 4),
                                        ir_binary_imm(b, OP_AND, nibbles, 0x7777));
    struct node *upper = ir_binary_imm(b, OP_AND, ir_binary_imm(b, OP_SHR, nibbles, 1), 0x4444);
    return pick_at_run_time(b, halves[0], halves[1], ir_binary_imm(b, OP_OR, upper, 0x3210));
}

/* The low bytes of any four integers. */
static struct node *pack_low_bytes(struct builder *b, struct node *const x[4]) {
    struct node *words[4];
    for (int i = 0; i < 4; i++) words[i] = ir_cast(b, TILEC_U32, x[i]);
    return gather_bytes(b, words, (int[4]){0});
}

static bool lies_within(struct range range, int low, int high) {
    return range.low >= low && range.high <= high;
}

static bool pack_left(struct builder *b, struct node *const x[4], struct range range,
                      struct quad *quad) {
    struct node *entries = pack_entries(b, x);
    if (!entries && pack_fields(b, x, quad)) return true;
    *quad = (struct quad){entries ? entries : pack_low_bytes(b, x), .is_signed = range.low < 0};
    return lies_within(range, INT8_MIN, quad->is_signed ? INT8_MAX : UINT8_MAX);
}

static struct node *pack_right(struct builder *b, struct node *const x[4]) {
    struct quad quad;
    return pack_fields(b, x, &quad) && !quad.addend ? quad.word : pack_low_bytes(b, x);
}

static struct node *dot_bytes(struct builder *b, struct quad left, struct node *right,
                              struct node *sum) {
    return ir_node(b, OP_DOT_BYTES, sum->type, (struct attrs){.imm = left.is_signed},
                   ARGS(left.word, right, sum));
}

/* The elements of `right` fit an i8. NULL unless those of `left`, in this range, are bytes too. */
static struct node *sum_of_products(struct builder *b, struct node **left, struct node **right,
                                    int count, struct range range) {
    struct quad *lefts = NEW_ARRAY(&b->kernel->job->scratch, struct quad, count / 4);
    struct node *sum = ir_i32(b, 0);
    for (int i = 0; i < count; i += 4) {
        if (!pack_left(b, left + i, range, &lefts[i / 4])) return NULL;
        struct node *addends =
            ir_const(b, TILEC_U32, (uint64_t)(uint8_t)lefts[i / 4].addend * EACH_BYTE);
        if (lefts[i / 4].addend)
            sum = dot_bytes(b, (struct quad){addends, .is_signed = true}, pack_right(b, right + i),
                            sum);
    }
    for (int i = 0; i < count; i += 4)
        sum = dot_bytes(b, lefts[i / 4], pack_right(b, right + i), sum);
    return sum;
}

void sum_byte_products(struct lowering *l, const struct node *reduce, struct tile *tile) {
    const struct node *product = reduce->args[0];
    uint32_t mask = axis_mask(product->type, reduce->at.axis) & layout_register_mask(&tile->layout);
    if (!target_has(l->kernel->target, HAS_BYTE_DOTS) || reduce->at.combine != OP_ADD ||
        product->op != OP_MUL || product->type.elem != TILEC_I32 || count_ones(mask) < 2)
        return;
    const struct range ranges[] = {ir_range(product->args[0]), ir_range(product->args[1])};
    int right = !lies_within(ranges[0], INT8_MIN, INT8_MAX) ||
                (lies_within(ranges[1], INT8_MIN, INT8_MAX) && ranges[1].low <= ranges[0].low);
    if (!lies_within(ranges[right], INT8_MIN, INT8_MAX)) return;

    /* Each sum's terms are neighbours in this order of the registers. */
    struct layout ordered = tile->layout, rest = layout_without(&tile->layout, mask);
    int count = 1;
    for (uint32_t bits = mask; bits; bits &= bits - 1, count *= 2)
        layout_lead_with(&ordered, log2_of((uint64_t)count), bits & -bits);
    struct tile lefts = tile_in(l, product->args[!right], &ordered);
    struct tile rights = tile_in(l, product->args[right], &ordered);
    struct tile sums = new_tile(l, &rest);
    for (int reg = 0; reg < layout_count(&rest); reg++) {
        int first = layout_register(&ordered, layout_element(&rest, reg));
        sums.registers[reg] = sum_of_products(l->b, lefts.registers + first,
                                              rights.registers + first, count, ranges[!right]);
        if (!sums.registers[reg]) return;
    }
    *tile = sums;
}
