#include "passes/linear.h"

#include <stdlib.h>

enum { MOST_VISITS = 64, MOST_REACH = 1 << 24 };

int32_t linear_offset(const int32_t *steps, uint32_t index) {
    int32_t sum = 0;
    for (; index; index &= index - 1) sum += steps[trailing_zeros(index)];
    return sum;
}

/* ---- Finding the form ---- */

static bool small_constant(struct node *node, int32_t *value) {
    uint64_t bits;
    if (!ir_is_constant(node, &bits)) return false;
    *value = (int32_t)bits;
    return *value > -MOST_REACH && *value < MOST_REACH;
}

static bool scale(struct linear *form, int64_t factor) {
    if (form->scalar || (linear_reach(form->steps) + abs(form->constant)) * factor > MOST_REACH)
        return false;
    form->constant *= (int32_t)factor;
    for (int bit = 0; bit < MAX_TILE_BITS; bit++) form->steps[bit] *= (int32_t)factor;
    return true;
}

/* Masks and shifts work on each step alone where no sum carries. To a shift, only the carries out
 * of the bits that it drops matter. */
static bool pick_bits(struct linear *form, int32_t mask, int shift) {
    int32_t all = form->constant, matter = mask == -1 ? (int32_t)((1U << shift) - 1) : -1;
    if (form->scalar || all < 0) return false;
    for (int bit = 0; bit < MAX_TILE_BITS; bit++) {
        if (all & form->steps[bit] & matter) return false;
        all |= form->steps[bit];
        form->steps[bit] = (form->steps[bit] & mask) >> shift;
    }
    form->constant = (form->constant & mask) >> shift;
    return true;
}

static bool apply_constant(struct linear *form, enum op op, int32_t value) {
    if (value < 0) return false;
    bool power = is_power_of_two((uint64_t)value);
    switch (op) {
    case OP_MUL: return scale(form, value);
    case OP_SHL: return value < 24 && scale(form, 1 << value);
    case OP_AND: return pick_bits(form, value, 0);
    case OP_REM: return power && pick_bits(form, value - 1, 0);
    case OP_SHR: return value < 32 && pick_bits(form, -1, value);
    case OP_DIV: return power && pick_bits(form, -1, log2_of((uint64_t)value));
    default: return false;
    }
}

static bool add(struct linear *form, const struct linear *other) {
    if (form->scalar && other->scalar) return false;
    if (other->scalar) form->scalar = other->scalar;
    form->constant += other->constant;
    for (int bit = 0; bit < MAX_TILE_BITS; bit++) form->steps[bit] += other->steps[bit];
    return linear_reach(form->steps) + abs(form->constant) <= MOST_REACH;
}

static bool find_form(struct node *node, struct linear *form, int *visits) {
    *form = (struct linear){0};
    if (++*visits > MOST_VISITS || (node->type.elem != TILEC_I32 && node->type.elem != TILEC_U32))
        return false;
    if (small_constant(node, &form->constant)) return true;
    if (!node->type.rank) {
        bool displaced = node->op == OP_ADD && small_constant(node->args[1], &form->constant);
        if (!displaced) form->constant = 0;
        form->scalar = displaced ? node->args[0] : node;
        return true;
    }
    struct linear other;
    int32_t value;
    switch (node->op) {
    case OP_IOTA:
        for (int bit = 0; bit < node->type.bits[0]; bit++) form->steps[bit] = 1 << bit;
        return true;
    case OP_CAST: return find_form(node->args[0], form, visits) && !form->scalar;
    case OP_BROADCAST:
    case OP_RESHAPE:
    case OP_TRANSPOSE: {
        if (!find_form(node->args[0], &other, visits)) return false;
        struct index_map map = map_to_operand(node);
        *form = other;
        for (int bit = 0; bit < MAX_TILE_BITS; bit++)
            form->steps[bit] = linear_offset(other.steps, map.bits[bit]);
        return true;
    }
    case OP_ADD:
        return find_form(node->args[0], form, visits) && find_form(node->args[1], &other, visits) &&
               add(form, &other);
    default:
        return op_is(node->op, EACH) && node->arg_count == 2 &&
               small_constant(node->args[1], &value) && find_form(node->args[0], form, visits) &&
               apply_constant(form, node->op, value);
    }
}

bool linear_form(struct node *node, struct linear *form) {
    return find_form(node, form, &(int){0});
}
