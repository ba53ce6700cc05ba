/* Arithmetic on each element. Beside the plain case, there is what makes decoding cheap:
 *   - f16 and bf16 are computed in pairs;
 *   - a few bits of a word become a float with no shift or conversion: they stay where they are,
 *     under the exponent that makes the lowest of them worth 1, and that power of two is
 * subtracted;
 *   - a shift by a linear count is one for the thread, and then a constant one, which the last
 *     point absorbs. */
#include "gpu/linear.h"
#include "gpu/lower/lower.h"

/* ---- Fields ---- */

/* An integer that is (word >> shift & the mask of `width` bits) + addend. */
struct field {
    struct node *word; /* a u32 */
    int shift, width;
    int64_t addend;
};

static bool is_word(const struct node *x) {
    return x->type.elem == TILEC_I32 || x->type.elem == TILEC_U32;
}

static struct node *without_word_casts(struct node *x) {
    while (x->op == OP_CAST && is_word(x) && is_word(x->args[0])) x = x->args[0];
    return x;
}

static bool has_constant(const struct node *x, enum op op) {
    return x->op == op && x->args[1]->op == OP_CONST;
}

/* A byte that no word was cut down to costs an instruction to widen, so it counts only if asked. */
static bool find_field(struct builder *b, struct node *x, bool any_byte, struct field *field) {
    *field = (struct field){0};
    if (x->type.elem == TILEC_I32 && (has_constant(x, OP_ADD) || has_constant(x, OP_SUB))) {
        field->addend = (int32_t)x->args[1]->at.imm * (int64_t)(x->op == OP_ADD ? 1 : -1);
        x = x->args[0];
    }
    bool has_sign = x->type.elem != TILEC_U32;
    x = without_word_casts(x);
    if (x->op == OP_CAST && is_word(x)) x = x->args[0];
    bool is_signed = x->type.elem == TILEC_I8;
    if ((is_signed && has_sign) || x->type.elem == TILEC_U8) {
        bool cut = x->op == OP_CAST && is_word(x->args[0]);
        if (!cut && !any_byte) return false;
        x = cut ? x->args[0] : ir_cast(b, TILEC_U32, ir_bitcast(b, TILEC_U8, x));
        field->width = 8;
    } else if (is_word(x) && has_constant(x, OP_AND) && x->args[1]->at.imm - 1 < UINT8_MAX &&
               is_power_of_two(x->args[1]->at.imm + 1)) {
        field->width = log2_of(x->args[1]->at.imm + 1);
        x = x->args[0];
    } else {
        return false;
    }

    x = without_word_casts(x);
    if (has_constant(x, OP_SHR) && x->args[1]->at.imm <= (uint64_t)(32 - field->width))
        field->shift = (int)x->args[1]->at.imm, x = x->args[0];
    field->word = ir_cast(b, TILEC_U32, x);
    if (is_signed) {
        field->word = ir_binary_imm(b, OP_XOR, field->word, 0x80808080U << field->shift % 8);
        field->addend -= 128;
    }
    return field->addend > -INT16_MAX && field->addend < INT16_MAX;
}

static void shift_field(struct builder *b, struct field *field, int count) {
    field->word = ir_binary_imm(b, OP_SHR, field->word, count);
    field->shift -= count;
}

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

/* The byte in which each field starts goes to the bottom of its half. */
static struct node *fields_as_pair(struct builder *b, tilec_type type, struct node *const x[2]) {
    int fraction = narrow_fraction_bits(type);
    struct node *words[2], *excesses[2];
    uint64_t kept = 0, picks = 0;
    for (int i = 0; i < 2; i++) {
        struct field field;
        uint64_t own, excess;
        if (!find_field(b, x[i], true, &field) || field.width > fraction) return NULL;
        if (field.shift % 8 + field.width > min_int(8, fraction))
            shift_field(b, &field, field.shift % 8);
        picks |= (uint64_t)(4 * i + field.shift / 8) * 0x11 << 8 * i;
        field.shift %= 8;
        if (!plant(field, type, fraction, &own, &excess)) return NULL;
        kept |= own << 16 * i;
        words[i] = field.word, excesses[i] = ir_const(b, type, excess);
    }
    struct node *both =
        ir_node(b, OP_PICK_BYTES, scalar_type(TILEC_U32), (struct attrs){.imm = picks}, 2, words);
    both = under_exponent(b, both, (uint64_t)(0x7fff >> fraction << fraction) * 0x10001, kept);
    struct node *pair = ir_node(b, OP_HALVES, vector_type(type, 2), NO_ATTRS, ARGS(both));
    return ir_binary(b, OP_SUB, pair, ir_vector(b, 2, excesses));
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
    if (old->op == OP_CAST && elem_is_integer(old->args[0]->type.elem))
        return fields_as_pair(
            l->b, type, (struct node *[]){operands->registers[reg], operands->registers[second]});
    if (op_table[old->op].rule == RULE_OWN) return NULL;
    for (int i = 0; i < 2; i++)
        args[i] = ir_vector(l->b, ARGS(operands[i].registers[reg], operands[i].registers[second]));
    return ir_binary(l->b, old->op, args[0], args[1]);
}

static struct node *make_one(struct lowering *l, const struct node *old,
                             const struct tile *operands, int reg) {
    struct node *args[3] = {0}, *made = NULL;
    for (int i = 0; i < old->arg_count; i++) args[i] = operands[i].registers[reg];
    if (old->op == OP_CAST && old->type.elem == TILEC_F32 &&
        elem_is_integer(old->args[0]->type.elem))
        made = field_as_f32(l->b, args[0]);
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
