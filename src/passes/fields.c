#include "passes/fields.h"

#include "ir/range.h"

#include <stdlib.h>

static bool is_word(const struct node *x) {
    return x->type.elem == TILEC_I32 || x->type.elem == TILEC_U32;
}

struct node *without_word_casts(struct node *x) {
    while (x->op == OP_CAST && is_word(x) && is_word(x->args[0])) x = x->args[0];
    return x;
}

static bool has_constant(const struct node *x, enum op op) {
    return x->op == op && ir_is_constant(x->args[1], &(uint64_t){0});
}

static uint64_t constant_of(const struct node *x) {
    uint64_t bits = 0;
    ir_is_constant(x->args[1], &bits);
    return bits;
}

/* Looks through the shifts and masks that bring a field down whole. */
static struct node *source_of(struct node *x, bool is_signed, struct field *field) {
    for (;; x = x->args[0]) {
        x = without_word_casts(x);
        uint64_t all = (uint64_t)(1 << field->width) - 1;
        uint64_t kept = has_constant(x, OP_AND) ? constant_of(x) >> field->shift & all : 0;
        if (has_constant(x, OP_SHR) &&
            constant_of(x) <= (uint64_t)(32 - field->width - field->shift))
            field->shift += (int)constant_of(x);
        else if (kept == all || (kept && is_power_of_two(kept + 1) && !is_signed))
            field->width = log2_of(kept + 1);
        else
            return x;
    }
}

bool find_field(struct builder *b, struct node *x, bool any_byte, struct field *field) {
    *field = (struct field){0};
    if (x->type.elem == TILEC_I32 && (has_constant(x, OP_ADD) || has_constant(x, OP_SUB))) {
        field->addend = (int32_t)constant_of(x) * (int64_t)(x->op == OP_ADD ? 1 : -1);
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
    } else if (is_word(x) && has_constant(x, OP_AND) && constant_of(x) - 1 < UINT8_MAX &&
               is_power_of_two(constant_of(x) + 1)) {
        field->width = log2_of(constant_of(x) + 1);
        x = x->args[0];
    } else {
        return false;
    }

    x = source_of(x, is_signed, field);
    field->word = ir_cast(b, TILEC_U32, x);
    while (!is_signed && field->width > 1 &&
           !(ir_possible_bits(x) >> (field->shift + field->width - 1) & 1))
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

/* A shift by whole bytes, whose count is not known until the kernel runs, goes into the picks. */
static struct node *pick_by_instruction(struct builder *b, struct node *const words[2],
                                        uint64_t picks) {
    struct node *x = without_word_casts(words[0]), *y = without_word_casts(words[1]);
    struct node *args[] = {words[0], words[1], ir_const(b, TILEC_U32, picks)};
    if (x->op == OP_SHR && y->op == OP_SHR && x->args[1] == y->args[1]) {
        uint32_t counts = ir_possible_bits(x->args[1]);
        if (!(counts & ~24U) && !(((picks & 0x3333) + (uint64_t)counts / 8 * 0x1111) & 0x4444)) {
            struct node *bytes = ir_binary_imm(b, OP_SHR, ir_cast(b, TILEC_U32, x->args[1]), 3);
            args[0] = ir_cast(b, TILEC_U32, x->args[0]),
            args[1] = ir_cast(b, TILEC_U32, y->args[0]);
            args[2] = ir_binary(b, OP_ADD, ir_binary_imm(b, OP_MUL, bytes, 0x1111), args[2]);
        }
    }
    return ir_node(b, OP_PICK_BYTES, scalar_type(TILEC_U32), NO_ATTRS, 3, args);
}

struct node *pick_bytes(struct builder *b, struct node *const words[2], uint64_t picks) {
    if (picks == 0x3210) return words[0];
    if (target_has(b->kernel->target, HAS_BYTE_PICKS)) return pick_by_instruction(b, words, picks);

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
            uint32_t kept = distance < 0 ? UINT32_MAX >> -8 * distance : UINT32_MAX << 8 * distance;
            picked = ir_binary(b, OP_OR, picked,
                               mask == kept ? moved : ir_binary_imm(b, OP_AND, moved, mask));
        }
    }
    return picked;
}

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

/* Where a byte of x comes from. False if it is 0. */
static bool trace_byte(struct node *x, int place, struct node **word, int *from) {
    x = without_word_casts(x);
    if (place < 0 || place > 3) return false;
    uint64_t mask = has_constant(x, OP_AND) ? constant_of(x) >> 8 * place & UINT8_MAX : 1;
    if (mask == 0 || mask == UINT8_MAX) return mask && trace_byte(x->args[0], place, word, from);
    if (x->type.elem == TILEC_U32 && (has_constant(x, OP_SHL) || has_constant(x, OP_SHR)) &&
        constant_of(x) % 8 == 0)
        return trace_byte(x->args[0], place + (int)constant_of(x) / (x->op == OP_SHL ? -8 : 8),
                          word, from);
    for (int side = 0; x->op == OP_OR && side < 2; side++)
        if (!(ir_possible_bits(x->args[!side]) >> 8 * place & UINT8_MAX))
            return trace_byte(x->args[side], place, word, from);
    *word = x, *from = place;
    return true;
}

struct node *join_bytes(struct builder *b, struct node *x, struct node *y) {
    struct node *words[4];
    int places[4];
    for (int i = 0; i < 4; i++)
        if (trace_byte(x, i, &words[i], &places[i]) == trace_byte(y, i, &words[i], &places[i]))
            return NULL;
    for (int i = 0; i < 4; i++) words[i] = ir_cast(b, TILEC_U32, words[i]);
    return gather_bytes(b, words, places);
}

struct node *mask_bytes(struct builder *b, struct node *word, int place, int width) {
    uint32_t mask = ((1U << width) - 1) * EACH_BYTE;
    word = ir_binary_imm(b, OP_SHR, word, place);
    return ir_possible_bits(word) & ~mask ? ir_binary_imm(b, OP_AND, word, mask) : word;
}

bool pack_fields(struct builder *b, struct node *const x[4], struct quad *quad) {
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
        if (has_constant(words[i], OP_XOR)) {
            flips |= (int64_t)(constant_of(words[i]) >> 8 * places[i] & 0xff) << 8 * i;
            words[i] = words[i]->args[0];
        }
        words[i] = ir_cast(b, TILEC_U32, words[i]);
    }
    if (first.addend < INT8_MIN || first.addend > INT8_MAX) return false;
    struct node *word = ir_binary_imm(b, OP_XOR, gather_bytes(b, words, places), flips);
    word = mask_bytes(b, word, first.shift % 8, first.width);
    *quad = first.width == 8 && first.addend == INT8_MIN
                ? (struct quad){ir_binary_imm(b, OP_XOR, word, 0x80808080), .is_signed = true}
                : (struct quad){word, .addend = (int)first.addend};
    return true;
}

struct node *pack_low_bytes(struct builder *b, struct node *const x[4]) {
    struct node *words[4];
    for (int i = 0; i < 4; i++) words[i] = ir_cast(b, TILEC_U32, x[i]);
    return gather_bytes(b, words, (int[4]){0});
}

const struct constants *find_entries(struct builder *b, struct node *const x[4],
                                     struct node **indices) {
    const struct constants *table = NULL;
    struct node *each[4];
    struct quad quad;
    for (int i = 0; i < 4; i++) {
        const struct node *entry = x[i];
        while (entry->op == OP_CAST && elem_is_integer(entry->args[0]->type.elem))
            entry = entry->args[0];
        if (entry->op != OP_LOOKUP || (table && entry->at.table != table)) return NULL;
        table = entry->at.table, each[i] = entry->args[0];
    }
    if (table->count != 16 || !pack_fields(b, each, &quad) || quad.addend || quad.is_signed)
        return NULL;
    *indices = quad.word;
    return table;
}
