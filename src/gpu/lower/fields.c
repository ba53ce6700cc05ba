#include "gpu/lower/fields.h"

#include <stdlib.h>

static bool is_word(const struct node *x) {
    return x->type.elem == TILEC_I32 || x->type.elem == TILEC_U32;
}

struct node *without_word_casts(struct node *x) {
    while (x->op == OP_CAST && is_word(x) && is_word(x->args[0])) x = x->args[0];
    return x;
}

static bool has_constant(const struct node *x, enum op op) {
    return x->op == op && x->args[1]->op == OP_CONST;
}

/* The bits of a word that may be set. */
static uint32_t possible_bits(const struct kernel *kernel, struct node *x, int depth) {
    x = without_word_casts(x);
    if (x->op == OP_CONST) return (uint32_t)x->at.imm;
    if (!depth || !is_word(x)) return UINT32_MAX;
    if (x->op == OP_AND)
        return possible_bits(kernel, x->args[0], depth - 1) &
               possible_bits(kernel, x->args[1], depth - 1);
    if (x->op == OP_OR)
        return possible_bits(kernel, x->args[0], depth - 1) |
               possible_bits(kernel, x->args[1], depth - 1);
    if (x->op == OP_SHR && x->type.elem == TILEC_U32 && ir_known_zeros(kernel, x->args[1]) >= 3) {
        uint32_t bits = possible_bits(kernel, x->args[0], depth - 1);
        return bits | bits >> 8 | bits >> 16 | bits >> 24;
    }
    return has_constant(x, OP_SHL)
               ? possible_bits(kernel, x->args[0], depth - 1) << x->args[1]->at.imm % 32
               : UINT32_MAX;
}

bool find_field(struct builder *b, struct node *x, bool any_byte, struct field *field) {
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
    while (!is_signed && field->width > 1 &&
           !(possible_bits(b->kernel, x, 5) >> (field->shift + field->width - 1) & 1))
        field->width--;
    if (is_signed) {
        field->word = ir_binary_imm(b, OP_XOR, field->word, 0x80808080U << field->shift % 8);
        field->addend -= 128;
    }
    return field->addend > -INT16_MAX && field->addend < INT16_MAX;
}

void shift_field(struct builder *b, struct field *field, int count) {
    field->word = ir_binary_imm(b, OP_SHR, field->word, count);
    field->shift -= count;
}

struct node *pick_bytes(struct builder *b, struct node *const words[2], uint64_t picks) {
    if (picks == 0x3210) return words[0];
    if (target_has(b->kernel->target, HAS_BYTE_PICKS))
        return ir_node(b, OP_PICK_BYTES, scalar_type(TILEC_U32), NO_ATTRS,
                       ARGS(words[0], words[1], ir_const(b, TILEC_U32, picks)));

    /* Bytes that travel the same distance from one word go together. */
    struct node *picked = ir_const(b, TILEC_U32, 0);
    for (int word = 0; word < 2; word++) {
        for (int distance = -3; distance <= 3; distance++) {
            uint32_t mask = 0;
            for (int to = 0; to < 4; to++) {
                int from = (int)(picks >> 4 * to & 7);
                if (from / 4 == word && to - from % 4 == distance) mask |= 0xffU << 8 * to;
            }
            if (!mask) continue;
            struct node *moved = ir_binary_imm(b, distance < 0 ? OP_SHR : OP_SHL, words[word],
                                               INT64_C(8) * abs(distance));
            picked = ir_binary(b, OP_OR, picked, ir_binary_imm(b, OP_AND, moved, mask));
        }
    }
    return picked;
}
