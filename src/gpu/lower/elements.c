/* Arithmetic on each element. Beside the plain case, there is what makes decoding cheap:
 *   - f16 and bf16 are computed in pairs;
 *   - a few bits of a word become a float with no shift or conversion: they stay where they are,
 *     under the exponent that makes the lowest of them worth 1, and that power of two is taken off;
 *   - a constant table is converted once, and not each entry that is read;
 *   - a shift by a linear count is one for the thread, and then a constant one, which the last
 *     point absorbs. */
#include "gpu/lower/lower.h"
#include "ir/range.h"
#include "passes/fields.h"
#include "passes/linear.h"

/* ---- Fields ---- */

/* For a field that lies within a float's fraction: the bits to keep once the exponent is all ones,
 * and what to subtract then. False if the type does not hold that. */
static bool plant(struct field field, tilec_type type, int fraction, uint64_t *kept,
                  uint64_t *excess) {
    int64_t power = INT64_C(1) << (fraction - field.shift);
    *kept = number_from_integer(type, power) | (uint64_t)((1 << field.width) - 1) << field.shift;
    *excess = number_from_integer(type, power - field.addend);
    return number_to_real(type, *excess) == (double)(power - field.addend);
}

static struct node *under_exponent(struct builder *b, struct node *word, uint64_t exponents,
                                   uint64_t kept) {
    return ir_binary(b, OP_AND, ir_binary(b, OP_OR, word, ir_const(b, TILEC_U32, exponents)),
                     ir_const(b, TILEC_U32, kept));
}

static struct node *field_as_f32(struct builder *b, struct node *x) {
    enum { FRACTION = 23 };
    struct field field;
    uint64_t kept, excess;
    if (!find_field(b, x, false, &field)) return NULL;
    if (field.shift + field.width > FRACTION) shift_field(b, &field, 16);
    if (!plant(field, TILEC_F32, FRACTION, &kept, &excess)) return NULL;
    struct node *placed = ir_bitcast(b, TILEC_F32, under_exponent(b, field.word, 0x7f800000, kept));
    return ir_binary(b, OP_SUB, placed, ir_const(b, TILEC_F32, excess));
}

static struct node *as_pair(struct builder *b, tilec_type type, struct node *word) {
    return ir_node(b, OP_HALVES, vector_type(type, 2), NO_ATTRS, ARGS(word));
}

/* A bf16 has room for only seven bits of a signed byte. The sign bit lies just where it turns 128
 * into 256, so it goes into the number that is subtracted. */
static struct node *bytes_as_bf16(struct builder *b, struct node *const x[2]) {
    enum { ONE_TWENTY_EIGHT = 0x43004300 };
    struct node *words[2];
    uint64_t picks = 0;
    for (int i = 0; i < 2; i++) {
        struct field field;
        if (!find_field(b, x[i], true, &field) || field.width != 8 || field.addend != -128)
            return NULL;
        if (field.shift % 8) shift_field(b, &field, field.shift % 8);
        picks |= (uint64_t)(4 * i + field.shift / 8) * 0x11 << 8 * i;
        words[i] = field.word;
    }
    struct node *both = pick_bytes(b, words, picks);
    struct node *low = under_exponent(b, both, 0x7f807f80, ONE_TWENTY_EIGHT | 0x007f007f);
    struct node *sign = ir_binary_imm(b, OP_XOR, ir_binary_imm(b, OP_AND, both, 0x00800080),
                                      ONE_TWENTY_EIGHT | 0x00800080);
    return ir_binary(b, OP_SUB, as_pair(b, TILEC_BF16, low), as_pair(b, TILEC_BF16, sign));
}

/* All four fields of a word are masked together, and then need only an exponent beside each. */
static struct node *bytes_as_pair(struct builder *b, tilec_type type,
                                  const struct field fields[2]) {
    int fraction = narrow_fraction_bits(type), place = fields[0].shift % 8;
    struct field field = {fields[0].word, 0, fields[0].width, fields[0].addend};
    uint64_t kept, excess;
    if (fields[1].word != field.word || fields[1].width != field.width ||
        fields[1].addend != field.addend || fields[1].shift % 8 != place ||
        place + field.width > 8 || !plant(field, type, fraction, &kept, &excess))
        return NULL;
    struct node *words[] = {
        mask_bytes(b, field.word, place, field.width),
        ir_const(b, TILEC_U32, number_from_integer(type, INT64_C(1) << fraction))};
    uint64_t picks = 0x5050 + (uint64_t)(fields[0].shift / 8 | fields[1].shift / 8 << 8);
    struct node *each = ir_const(b, type, excess);
    return ir_binary(b, OP_SUB, as_pair(b, type, pick_bytes(b, words, picks)),
                     ir_vector(b, ARGS(each, each)));
}

/* The byte in which each field starts goes to the bottom of its half. */
static struct node *fields_as_pair(struct builder *b, tilec_type type, struct node *const x[2],
                                   bool in_fours) {
    int fraction = narrow_fraction_bits(type);
    struct field fields[2];
    struct node *words[2], *excesses[2];
    uint64_t kept = 0, picks = 0;
    for (int i = 0; i < 2; i++) {
        if (!find_field(b, x[i], true, &fields[i])) return NULL;
        if (fields[i].width > fraction) return bytes_as_bf16(b, x);
    }
    struct node *pair = in_fours ? bytes_as_pair(b, type, fields) : NULL;
    if (pair) return pair;

    /* Fields that lie alike, but too high in their bytes, are shifted together. */
    int place = fields[0].shift % 8, top = place + max_int(fields[0].width, fields[1].width);
    int together = place == fields[1].shift % 8 && top > fraction && top <= 8 ? place : 0;
    for (int i = 0; i < 2; i++) {
        struct field field = fields[i];
        uint64_t own, excess;
        if (!together && field.shift % 8 + field.width > min_int(8, fraction))
            shift_field(b, &field, field.shift % 8);
        picks |= (uint64_t)(4 * i + field.shift / 8) * 0x11 << 8 * i;
        field.shift = field.shift % 8 - together;
        if (!plant(field, type, fraction, &own, &excess)) return NULL;
        kept |= own << 16 * i;
        words[i] = field.word, excesses[i] = ir_const(b, type, excess);
    }
    struct node *both = ir_binary_imm(b, OP_SHR, pick_bytes(b, words, picks), together);
    both = under_exponent(b, both, (uint64_t)(0x7fff >> fraction << fraction) * 0x10001, kept);
    return ir_binary(b, OP_SUB, as_pair(b, type, both), ir_vector(b, 2, excesses));
}

/* Each lane keeps one entry of a short table, and a shuffle reads it with no address. An index that
 * lies within a byte is masked along with those in the word's other bytes. */
static struct node *look_up(struct builder *b, int count, const uint64_t *entries,
                            struct node *index) {
    struct field field;
    if (count > b->kernel->target->subgroup || b->kernel->group_size ||
        target_has(b->kernel->target, HAS_SLOW_COMPILER))
        return ir_lookup(b, TILEC_U32, count, entries, index);
    if (target_has(b->kernel->target, HAS_BYTE_PICKS) && find_field(b, index, false, &field) &&
        !field.addend && field.shift % 8 + field.width <= 8) {
        struct node *words[] = {mask_bytes(b, field.word, field.shift % 8, field.width),
                                ir_const(b, TILEC_U32, 0)};
        index = ir_cast(b, TILEC_I32, pick_bytes(b, words, 0x4440 + (uint64_t)field.shift / 8));
    }
    struct node *lane = ir_binary_imm(b, OP_AND, thread_number(b, OP_THREAD), count - 1);
    return ir_shuffle(b, ir_lookup(b, TILEC_U32, count, entries, lane), index, 0);
}

/* A table of integers that are only wanted as floats is a table of those floats. */
static struct node *entry_as(struct builder *b, tilec_type type, struct node *x) {
    while (x->op == OP_CAST && elem_is_integer(x->args[0]->type.elem) &&
           elem_bytes(x->args[0]->type.elem) <= 4) {
        struct range own = ir_range(x), inner = ir_range(x->args[0]);
        if (own.low != inner.low || own.high != inner.high) return NULL;
        x = x->args[0];
    }
    if (x->op != OP_LOOKUP) return NULL;
    const struct constants *table = x->at.table;
    uint64_t *entries = NEW_ARRAY(&b->kernel->job->scratch, uint64_t, table->count);
    for (int i = 0; i < table->count; i++)
        entries[i] = number_cast(type, x->type.elem, table->words[i]);
    return look_up(b, table->count, entries, x->args[0]);
}

static struct node *entries_as_pair(struct builder *b, tilec_type type, struct node *const x[2]) {
    struct node *words[] = {entry_as(b, type, x[0]), entry_as(b, type, x[1])};
    return words[0] && words[1] ? as_pair(b, type, pick_bytes(b, words, 0x5410)) : NULL;
}

/* ---- Tiles ---- */

static bool shift_linearly(struct lowering *l, const struct node *old, const struct tile *tile) {
    const struct layout *layout = &tile->layout;
    struct linear count;
    if (old->op != OP_SHR || !linear_form(old->args[1], &count) || count.scalar ||
        count.constant < 0 || count.constant + linear_reach(count.steps) >= 32)
        return false;
    struct tile x = tile_in(l, old->args[0], layout);
    struct node *own =
        ir_cast(l->b, old->type.elem, linear_thread_offset(l->b, count.steps, layout));
    for (int reg = 0; reg < layout_count(layout); reg++)
        tile->registers[reg] =
            ir_binary_imm(l->b, OP_SHR, ir_binary(l->b, OP_SHR, x.registers[reg], own),
                          count.constant + linear_offset(count.steps, layout_element(layout, reg)));
    return true;
}

/* Two registers from `reg` on, or NULL if they are better made one by one. */
static struct node *make_pair(struct lowering *l, const struct node *old,
                              const struct tile *operands, int reg, int second) {
    tilec_type type = old->type.elem;
    struct node *args[2];
    if (!target_has_pairs(l->kernel->target, type)) return NULL;
    if (old->arg_count == 1 && old->op == OP_CAST && elem_is_integer(old->args[0]->type.elem)) {
        struct node *integers[] = {operands->registers[reg], operands->registers[second]};
        struct node *pair = entries_as_pair(l->b, type, integers);
        bool in_fours = (layout_register_mask(&operands->layout) & 3) == 3 &&
                        target_has(l->kernel->target, HAS_BYTE_PICKS);
        return pair ? pair : fields_as_pair(l->b, type, integers, in_fours);
    }
    if (old->arg_count != 2 || op_table[old->op].rule == RULE_OWN) return NULL;
    for (int i = 0; i < 2; i++)
        args[i] = ir_vector(l->b, ARGS(operands[i].registers[reg], operands[i].registers[second]));
    return ir_binary(l->b, old->op, args[0], args[1]);
}

static struct node *make_one(struct lowering *l, const struct node *old,
                             const struct tile *operands, int reg) {
    struct node *args[3] = {0}, *made = NULL;
    for (int i = 0; i < old->arg_count; i++) args[i] = operands[i].registers[reg];
    if (old->op == OP_CAST && elem_is_float(old->type.elem) && elem_bytes(old->type.elem) <= 4 &&
        elem_is_integer(old->args[0]->type.elem)) {
        made = entry_as(l->b, TILEC_F32, args[0]);
        made = made ? ir_bitcast(l->b, TILEC_F32, made) : field_as_f32(l->b, args[0]);
        if (made) made = ir_cast(l->b, old->type.elem, made);
    }
    return made
               ? made
               : ir_node(l->b, old->op, scalar_type(old->type.elem), old->at, old->arg_count, args);
}

struct tile lower_elementwise(struct lowering *l, const struct node *old,
                              const struct layout *layout) {
    struct tile operands[3], tile = new_tile(l, layout);
    if (shift_linearly(l, old, &tile)) return tile;
    for (int i = 0; i < old->arg_count; i++) operands[i] = tile_in(l, old->args[i], layout);
    for (int reg = 0, count = layout_count(layout); reg < count; reg += 2) {
        int second = min_int(reg + 1, count - 1);
        struct node *pair = make_pair(l, old, operands, reg, second);
        for (int i = reg; i <= second; i++)
            tile.registers[i] =
                pair ? ir_extract(l->b, pair, i - reg) : make_one(l, old, operands, i);
    }
    return tile;
}
