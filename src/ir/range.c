#include "ir/range.h"

enum { MOST_VISITS = 64 };

/* ---- Bits ---- */

static uint32_t shifted_bits(const struct node *node, uint32_t bits, uint32_t distances) {
    bool drags_sign = node->op == OP_SHR && elem_is_signed(node->type.elem) && bits >> 31;
    if (distances > 31 || drags_sign) return UINT32_MAX;
    uint32_t all = 0;
    uint64_t fixed;
    bool is_fixed = ir_is_constant(node->args[1], &fixed);
    for (uint32_t by = 0; by < 32; by++)
        if (is_fixed ? by == fixed : !(by & ~distances))
            all |= node->op == OP_SHL ? bits << by : bits >> by;
    return all;
}

static uint32_t bits_of(struct node *node, int *visits) {
    tilec_type elem = node->type.elem;
    uint64_t constant;
    if (!elem_is_integer(elem) || elem_bytes(elem) > 4 || ++*visits > MOST_VISITS)
        return UINT32_MAX;
    if (ir_is_constant(node, &constant)) return (uint32_t)number_to_integer(elem, constant);
    if (elem_bytes(elem) < 4)
        return elem_is_signed(elem) ? UINT32_MAX : (1U << 8 * elem_bytes(elem)) - 1;
    struct node **args = node->args;
    switch (node->op) {
    case OP_IOTA: return (uint32_t)type_count(node->type) - 1;
    case OP_CAST:
    case OP_BROADCAST:
    case OP_RESHAPE:
    case OP_TRANSPOSE:
    case OP_SLICE: return bits_of(args[0], visits);
    case OP_AND:
    case OP_OR:
    case OP_SHL:
    case OP_SHR: {
        uint32_t y = bits_of(args[1], visits), x = bits_of(args[0], visits);
        return node->op == OP_AND ? x & y : node->op == OP_OR ? x | y : shifted_bits(node, x, y);
    }
    case OP_SELECT: return bits_of(args[1], visits) | bits_of(args[2], visits);
    case OP_MUL:
        if (!ir_is_constant(args[1], &constant) || !is_power_of_two(constant)) return UINT32_MAX;
        return bits_of(args[0], visits) << log2_of(constant);
    default: return UINT32_MAX;
    }
}

uint32_t ir_possible_bits(struct node *node) { return bits_of(node, &(int){0}); }

/* ---- Ranges ---- */

static struct range range_of(struct node *node, int *visits);

static struct range spanning(struct range x, struct range y) {
    return (struct range){x.low < y.low ? x.low : y.low, x.high > y.high ? x.high : y.high};
}

static struct range range_of_table(const struct node *lookup) {
    const struct constants *table = lookup->at.table;
    struct range range = {INT64_MAX, INT64_MIN};
    for (int i = 0; i < table->count; i++) {
        int64_t entry = number_to_integer(lookup->type.elem, table->words[i]);
        range = spanning(range, (struct range){entry, entry});
    }
    return range;
}

/* As if nothing wrapped. */
static struct range combined(enum op op, struct range x, struct range y, struct range unknown) {
    if (op == OP_ADD) return (struct range){x.low + y.low, x.high + y.high};
    if (op == OP_SUB) return (struct range){x.low - y.high, x.high - y.low};
    if (op == OP_AND && y.low >= 0 && (x.low < 0 || y.high < x.high))
        return (struct range){0, y.high};
    if (op == OP_AND && x.low >= 0) return (struct range){0, x.high};
    if (x.low < 0 || y.low < 0) return unknown;
    switch (op) {
    case OP_OR:
    case OP_XOR:
        return (struct range){0, (INT64_C(2) << log2_of((uint64_t)(x.high | y.high | 1))) - 1};
    case OP_MUL: return y.high <= INT32_MAX ? (struct range){0, x.high * y.high} : unknown;
    case OP_DIV: return (struct range){0, y.low ? x.high / y.low : x.high};
    case OP_REM: return y.low ? (struct range){0, y.high - 1} : unknown;
    case OP_SHL: return y.high < 31 ? (struct range){0, x.high << y.high} : unknown;
    case OP_SHR: return (struct range){0, y.high < 32 ? x.high >> y.low : x.high};
    default: return unknown;
    }
}

static struct range unwrapped_range(struct node *node, struct range unknown, int *visits) {
    struct node **args = node->args;
    switch (node->op) {
    case OP_CONST: {
        int64_t value = number_to_integer(node->type.elem, node->at.imm);
        return (struct range){value, value};
    }
    case OP_IOTA: return (struct range){0, type_count(node->type) - 1};
    case OP_LOOKUP: return range_of_table(node);
    case OP_BROADCAST:
    case OP_RESHAPE:
    case OP_TRANSPOSE:
    case OP_SLICE: return range_of(args[0], visits);
    case OP_CAST:
        if (args[0]->type.elem == TILEC_BOOL) return (struct range){0, 1};
        if (!elem_is_integer(args[0]->type.elem) || elem_bytes(args[0]->type.elem) > 4) break;
        return range_of(args[0], visits);
    case OP_CONCAT:
    case OP_SELECT: {
        struct range last = range_of(args[node->arg_count - 1], visits);
        return spanning(range_of(args[node->arg_count - 2], visits), last);
    }
    default:
        if (!op_is(node->op, EACH) || node->arg_count != 2) break;
        struct range y = range_of(args[1], visits);
        struct range range = combined(node->op, range_of(args[0], visits), y, unknown);
        int64_t bits = node->op == OP_AND && range.low >= 0 ? ir_possible_bits(node) : INT64_MAX;
        return (struct range){range.low, bits < range.high ? bits : range.high};
    }
    return unknown;
}

static struct range range_of(struct node *node, int *visits) {
    int64_t size = INT64_C(1) << 8 * elem_bytes(node->type.elem);
    int64_t least = elem_is_signed(node->type.elem) ? -size / 2 : 0;
    struct range any = {least, least + size - 1};
    if (++*visits > MOST_VISITS) return any;
    struct range range = unwrapped_range(node, any, visits);
    return range.low >= any.low && range.high <= any.high ? range : any;
}

struct range ir_range(struct node *node) {
    return range_of(node, &(int){0});
}
