/* Sums of products of small integers, four at a time (dp4a).
 *
 * Four codes that a decoder cut from one word are masked out together. If they have a constant
 * added, it multiplies the sum of the other operand instead, which all rows of weights share. */
#include "gpu/lower/lower.h"
#include "ir/range.h"
#include "passes/fields.h"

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
    struct node *indices, *halves[2];
    const struct constants *table = find_entries(b, x, &indices);
    if (!table || !target_has(b->kernel->target, HAS_BYTE_PICKS)) return NULL;

    struct node *both = ir_binary(b, OP_OR, indices, ir_binary_imm(b, OP_SHR, indices, 4));
    struct node *nibbles = pick_bytes(b, (struct node *[]){both, both}, 0x2020);
    for (int half = 0; half < 2; half++)
        halves[half] = pick_at_run_time(b, four_entries(b, table, 8 * half),
                                        four_entries(b, table, 8 * half + 4),
                                        ir_binary_imm(b, OP_AND, nibbles, 0x7777));
    struct node *upper = ir_binary_imm(b, OP_AND, ir_binary_imm(b, OP_SHR, nibbles, 1), 0x4444);
    return pick_at_run_time(b, halves[0], halves[1], ir_binary_imm(b, OP_OR, upper, 0x3210));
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
