/* Words of narrow numbers: how they are packed, and multiplied. */
#include "cpu/lower/lower.h"
#include "passes/fields.h"

/* ---- Packing ---- */

/* Narrow vectors that lie side by side in memory are read as one. */
static struct node *join(struct sweep *s, int count, struct node **parts) {
    struct lowering *l = s->l;
    const struct node *first = parts[0];
    bool adjoin = first->op == OP_READ;
    for (int i = 1; adjoin && i < count; i++)
        adjoin = parts[i]->op == OP_READ && parts[i]->args[0] == first->args[0] &&
                 parts[i]->at.imm == first->at.imm + (uint64_t)i * type_bytes(first->type);
    if (adjoin)
        return read_memory(l, lanes_of(l, TILEC_U32),
                           plus_imm(s->b, first->args[0], (int64_t)first->at.imm), 0);
    return ir_node(s->b, OP_JOIN, lanes_of(l, TILEC_U32), NO_ATTRS, count, parts);
}

/* Whether the sweep's lanes are the index bits from `first` on. */
static bool lanes_lie_at(const struct sweep *s, struct view view, int first, int bits) {
    if (s->lane_axis < 0 || 1 << bits < s->l->lanes) return false;
    for (int bit = 0; 1 << bit < s->l->lanes; bit++)
        if (view.bits[first + bit] != type_shift(s->shape, s->lane_axis) + bit) return false;
    return true;
}

static struct node *as_word(struct builder *b, struct node *x) {
    if (!elem_is_integer(x->type.elem))
        x = ir_bitcast(b, elem_unsigned(elem_bytes(x->type.elem)), x);
    bool was_cut = x->op == OP_CAST && elem_is_integer(x->args[0]->type.elem) &&
                   elem_bytes(x->args[0]->type.elem) == 4;
    return was_cut ? x->args[0] : ir_cast(b, TILEC_U32, x);
}

static struct node *shuffled_entries(struct builder *b, struct node *const x[4]) {
    struct node *bare[4], *indices;
    uint64_t addend = 0;
    for (int i = 0; i < 4; i++)
        bare[i] =
            x[i]->op == OP_ADD && ir_is_constant(x[i]->args[1], &addend) ? x[i]->args[0] : x[i];
    const struct constants *table = find_entries(b, bare, &indices);
    if (!table || !target_has(b->kernel->target, HAS_BYTE_SHUFFLES)) return NULL;
    uint32_t *entries = NEW_ARRAY(&b->kernel->job->scratch, uint32_t, table->count);
    for (int i = 0; i < table->count; i++) entries[i] = (uint8_t)(table->words[i] + addend);
    table = ir_table(b->kernel, table->count, entries);
    return ir_node(b, OP_SHUFFLE_BYTES, indices->type,
                   (struct attrs){.imm = (uint64_t)table->number, .table = table}, ARGS(indices));
}

static struct node *four_bytes(struct builder *b, struct node *const x[4]) {
    struct quad quad;
    struct node *entries = shuffled_entries(b, x);
    if (entries) return entries;
    if (!pack_fields(b, x, &quad) || quad.addend > 0) return pack_low_bytes(b, x);
    if (!quad.addend) return quad.word;

    /* With its highest bit set, no byte borrows from the next. */
    struct node *raised = ir_binary_imm(b, OP_OR, quad.word, 0x80808080);
    struct node *lowered = ir_binary_imm(b, OP_ADD, raised, (int64_t)quad.addend * EACH_BYTE);
    return ir_binary(b, OP_XOR, lowered,
                     ir_binary_imm(b, OP_AND, ir_unary(b, OP_NOT, quad.word), 0x80808080));
}

static struct node *two_halves(struct builder *b, struct node *const x[2]) {
    struct field fields[2];
    struct node *words[2];
    bool are_bytes = true;
    for (int i = 0; i < 2; i++) {
        are_bytes &= find_field(b, x[i], false, &fields[i]) && fields[i].width == 8 &&
                     !fields[i].addend && fields[i].shift % 8 == 0;
        words[i] = ir_cast(b, TILEC_U32, x[i]);
    }
    if (!are_bytes) return pick_bytes(b, words, 0x5410);
    for (int i = 0; i < 2; i++) {
        int distance = 16 * i - fields[i].shift;
        words[i] = ir_binary_imm(b, distance < 0 ? OP_SHR : OP_SHL, fields[i].word,
                                 distance < 0 ? -distance : distance);
        words[i] = ir_binary_imm(b, OP_AND, words[i], 0xff << 16 * i);
    }
    return ir_binary(b, OP_OR, words[0], words[1]);
}

/* Along the lanes, a vector of words is a few narrow vectors end to end. Across them, each gives
 * one part of every word. */
struct node *lower_pack(struct sweep *s, struct node *pack, struct view view) {
    struct node *x = pack->args[0], *parts[4] = {x, x, x, x};
    int count = 4 / elem_bytes(x->type.elem), first = type_shift(pack->type, pack->at.axis);
    bool along = lanes_lie_at(s, view, first, pack->type.bits[pack->at.axis]);
    for (int i = 0; i < count; i++) {
        struct view part =
            view_with_bits(view, first + (along ? log2_of((uint64_t)s->l->lanes) : 0),
                           log2_of((uint64_t)count), i);
        parts[i] = sweep_value(s, x, part);
        parts[i] = along ? in_all_lanes(s->l, parts[i]) : as_word(s->b, parts[i]);
    }
    return along        ? join(s, count, parts)
           : count == 4 ? four_bytes(s->b, parts)
                        : two_halves(s->b, parts);
}

/* ---- Products ---- */

struct node *dot_words(struct builder *b, enum word_kind packing, struct node *left,
                       struct node *right, struct node *c) {
    bool of_bytes = packing == MIXED_BYTES || packing == SIGNED_BYTES;
    return ir_node(b, of_bytes ? OP_DOT_BYTES : OP_DOT_HALVES, c->type,
                   (struct attrs){.imm = packing == SIGNED_BYTES}, ARGS(left, right, c));
}

int steps_of_run(const struct node *dot) {
    return type_extent(dot->args[0]->type, dot->at.axis) << (dot->at.imm == MIXED_NIBBLES);
}

/* With no dot product of bytes, a few words' products add up in 16 bits before they are widened. */
struct node *lower_dot_runs(struct sweep *s, struct node *dot, struct view view, int steps) {
    struct builder *b = s->b;
    struct lowering *l = s->l;
    int first = type_shift(dot->type, dot->at.axis), bits = dot->args[0]->type.bits[dot->at.axis];
    struct node *none = in_all_lanes(l, ir_const(b, TILEC_U32, 0)), *halves = none;
    struct node *sum = in_all_lanes(l, sweep_value(s, dot->args[2], view));
    for (int step = 0; step < steps; step++) {
        int at = step % (1 << bits), shift = 4 * (step >> bits);
        struct view word = view_with_bits(view, first, bits, at);
        struct node *left = in_all_lanes(l, sweep_value(s, dot->args[0], word));
        struct node *right = in_all_lanes(l, sweep_value(s, dot->args[1], word));
        if (!dot->at.count) {
            sum = dot_words(b, dot->at.imm, left, right, sum);
            continue;
        }
        if (dot->at.imm == MIXED_NIBBLES)
            left = ir_binary_imm(b, OP_AND, ir_binary_imm(b, OP_SHR, left, shift),
                                 INT64_C(15) * EACH_BYTE);
        halves = ir_node(b, OP_DOT_PAIRS, halves->type, NO_ATTRS, ARGS(left, right, halves));
        if ((at + 1) % dot->at.count && at + 1 < 1 << bits) continue;
        sum = dot_words(b, I16_HALVES, halves,
                        in_all_lanes(l, ir_const(b, TILEC_U32, 0x00010001U << shift)), sum);
        halves = none;
    }
    return sum;
}
