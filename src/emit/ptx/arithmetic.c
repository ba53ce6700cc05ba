/* Operations on scalars, as the pass `expand` leaves them. */
#include "emit/ptx/printer.h"

/* The instruction for integers and bools, for f32 and for f64. The approximate ones are within two
 * units in the last place over the whole range. */
static const struct {
    const char *integer, *f32, *f64;
} instructions[] = {
    [OP_ADD] = {"add", "add", "add"},
    [OP_SUB] = {"sub", "sub", "sub"},
    [OP_MUL] = {"mul.lo", "mul.rn", "mul.rn"},
    [OP_DIV] = {"div", "div.full", "div.rn"},
    [OP_REM] = {"rem", NULL, NULL},
    [OP_MIN] = {"min", "min", "min"},
    [OP_MAX] = {"max", "max", "max"},
    [OP_NEG] = {"neg", "neg", "neg"},
    [OP_ABS] = {NULL, "abs", "abs"},
    [OP_AND] = {"and", NULL, NULL},
    [OP_OR] = {"or", NULL, NULL},
    [OP_XOR] = {"xor", NULL, NULL},
    [OP_NOT] = {"not", NULL, NULL},
    [OP_SHL] = {"shl", NULL, NULL},
    [OP_SHR] = {"shr", NULL, NULL},
    [OP_POPCOUNT] = {"popc", NULL, NULL},
    [OP_FMA] = {NULL, "fma.rn", "fma.rn"},
    [OP_SQRT] = {NULL, "sqrt.approx", "sqrt.rn"},
    [OP_FLOOR] = {NULL, "cvt.rmi.f32", "cvt.rmi.f64"},
    [OP_CEIL] = {NULL, "cvt.rpi.f32", "cvt.rpi.f64"},
    [OP_ROUND] = {NULL, "cvt.rni.f32", "cvt.rni.f64"},
    [OP_RSQRT] = {NULL, "rsqrt.approx", NULL},
    [OP_EXP2] = {NULL, "ex2.approx.ftz", NULL},
};

/* ptxas may fuse a product that names no rounding into any sums that it finds, even through moves.
 * The language allows that for one use. */
static bool may_fuse(const struct printer *p, const struct node *product) {
    const struct uses *uses = &p->uses[product->id];
    if (uses->users.count != 1) return false;
    return uses->users.items[0]->op == OP_ADD || uses->users.items[0]->op == OP_SUB;
}

static const char *instruction_of(const struct printer *p, const struct node *node) {
    tilec_type type = node->type.elem;
    if (!elem_is_float(type)) return instructions[node->op].integer;
    if (node->op == OP_MUL && may_fuse(p, node)) return "mul";
    if (node->type.rank) return node->op == OP_MUL ? "mul.rn" : node->op == OP_ADD ? "add" : "sub";
    return type == TILEC_F32 ? instructions[node->op].f32 : instructions[node->op].f64;
}

static const char *suffix_of(const struct node *node) {
    tilec_type type = node->type.elem;
    if (node->type.rank) return type == TILEC_F16 ? "f16x2" : "bf16x2";
    if (op_table[node->op].rule == RULE_BITS || node->op == OP_SHL || node->op == OP_POPCOUNT)
        return ptx_part_type(node->type);
    if (node->op == OP_NEG && elem_is_integer(type)) return elem_bytes(type) == 4 ? "s32" : "s64";
    return ptx_number_type(type);
}

/* ptxas takes the result of its own `abs` to be never negative, but that of the minimum is. */
static void integer_abs(struct printer *p, const struct node *node) {
    const char *x = ptx_operand(p, node, 0);
    if (!elem_is_signed(node->type.elem)) {
        ptx_rename(p, node, x);
        return;
    }
    int bits = 8 * type_bytes(node->type);
    enum bank bank = bits == 32 ? WORDS : DOUBLE_WORDS;
    const char *sign = ptx_register(p, bank), *flipped = ptx_register(p, bank);
    ptx_line(p, "shr.s%d %s, %s, %d", bits, sign, x, bits - 1);
    ptx_line(p, "xor.b%d %s, %s, %s", bits, flipped, x, sign);
    ptx_line(p, "sub.s%d %s, %s, %s", bits, ptx_define(p, node), flipped, sign);
}

/* ptxas makes two instructions of it, since one has room for only one literal. */
bool ptx_masks_twice(const struct node *node) {
    return node->op == OP_AND && node->type.elem == TILEC_U32 && node->args[1]->op == OP_CONST &&
           node->args[0]->op == OP_OR && node->args[0]->args[1]->op == OP_CONST;
}

void ptx_on_bytes(struct printer *p, const struct node *node) {
    const char *name = node->op == OP_PICK_BYTES ? "prmt.b32"
                       : node->at.imm            ? "dp4a.s32.s32"
                                                 : "dp4a.u32.s32";
    const char *a = ptx_operand(p, node, 0), *b = ptx_operand(p, node, 1),
               *c = ptx_operand(p, node, 2);
    ptx_line(p, "%s %s, %s, %s, %s", name, ptx_define(p, node), a, b, c);
}

/* Before sm_90, pairs of bf16 have only the fused multiply-add. */
static void pairs_by_fma(struct printer *p, const struct node *node) {
    const char *x = ptx_operand(p, node, 0), *y = ptx_operand(p, node, 1);
    const char *fixed = ptx_register(p, WORDS), *result = ptx_define(p, node);
    bool multiplies = node->op == OP_MUL;
    double number = multiplies ? -0.0 : node->op == OP_ADD ? 1 : -1;
    ptx_line(p, "mov.b32 %s, %#x", fixed, (unsigned)number_from_real(TILEC_BF16, number) * 0x10001);
    ptx_line(p, "fma.rn.bf16x2 %s, %s, %s, %s", result, y, multiplies ? x : fixed,
             multiplies ? fixed : x);
}

void ptx_arithmetic(struct printer *p, const struct node *node) {
    tilec_type type = node->type.elem;
    if (ptx_masks_twice(node)) {
        const char *x = ptx_operand(p, node->args[0], 0), *set = ptx_operand(p, node->args[0], 1);
        ptx_line(p, "lop3.b32 %s, %s, %s, %s, 0xa8", ptx_define(p, node), x, set,
                 ptx_operand(p, node, 1));
        return;
    }
    if (type == TILEC_BF16 && p->architecture < 90) {
        pairs_by_fma(p, node);
        return;
    }
    if (node->op == OP_ABS && elem_is_integer(type)) {
        integer_abs(p, node);
        return;
    }
    const char *operands[3] = {NULL};
    for (int i = 0; i < node->arg_count; i++) operands[i] = ptx_operand(p, node, i);

    /* Counts of bits have 32 bits, whatever is counted or shifted. */
    bool wide = elem_bytes(type) == 8, wide_count = wide && node->op == OP_POPCOUNT;
    if (wide && (node->op == OP_SHL || node->op == OP_SHR) && node->args[1]->op != OP_CONST) {
        const char *count = ptx_register(p, WORDS);
        ptx_line(p, "cvt.u32.u64 %s, %s", count, operands[1]);
        operands[1] = count;
    }
    const char *result = wide_count ? ptx_register(p, WORDS) : ptx_define(p, node);
    const char *instruction = instruction_of(p, node), *suffix = suffix_of(node);
    if (node->op == OP_DIV && node->at.imm)
        ptx_line(p, "rcp.approx.ftz.f32 %s, %s", result, operands[1]);
    else if (node->arg_count == 1)
        ptx_line(p, "%s.%s %s, %s", instruction, suffix, result, operands[0]);
    else if (node->arg_count == 2)
        ptx_line(p, "%s.%s %s, %s, %s", instruction, suffix, result, operands[0], operands[1]);
    else
        ptx_line(p, "%s.%s %s, %s, %s, %s", instruction, suffix, result, operands[0], operands[1],
                 operands[2]);
    if (wide_count) ptx_line(p, "cvt.u64.u32 %s, %s", ptx_define(p, node), result);
}

void ptx_compare(struct printer *p, const struct node *node) {
    tilec_type type = node->args[0]->type.elem;
    const char *x = ptx_operand(p, node, 0), *y = ptx_operand(p, node, 1);
    const char *unordered = node->op == OP_NE && elem_is_float(type) ? "u" : "";
    ptx_line(p, "setp.%s%s.%s %s, %s, %s", op_table[node->op].text, unordered,
             ptx_number_type(type), ptx_define(p, node), x, y);
}

void ptx_select(struct printer *p, const struct node *node) {
    const char *condition = ptx_operand(p, node, 0);
    const char *x = ptx_operand(p, node, 1), *y = ptx_operand(p, node, 2);
    const char *result = ptx_define(p, node);
    if (node->type.elem != TILEC_BOOL) {
        ptx_line(p, "selp.%s %s, %s, %s, %s", ptx_part_type(node->type), result, x, y, condition);
        return;
    }
    ptx_line(p, "mov.pred %s, %s", result, y);
    ptx_line(p, "@%s mov.pred %s, %s", condition, result, x);
}

/* The hardware converts 8-bit floats only in pairs, and widens them only to f16. */
static void cast_f8(struct printer *p, const struct node *node, const char *x) {
    tilec_type to = node->type.elem, from = node->args[0]->type.elem;
    if (from == TILEC_F32) {
        ptx_line(p, "cvt.rn.satfinite.%sx2.f32 %s, %s, %s", ptx_number_type(to),
                 ptx_define(p, node), x, x);
        return;
    }
    const char *pair = ptx_register(p, WORDS), *half = ptx_register(p, HALVES);
    ptx_line(p, "cvt.rn.f16x2.%sx2 %s, %s", ptx_number_type(from), pair, x);
    ptx_line(p, "mov.b32 {%s, _}, %s", half, pair);
    ptx_line(p, "cvt.f32.f16 %s, %s", ptx_define(p, node), half);
}

static const char *rounding_of(tilec_type to, tilec_type from) {
    if (elem_is_integer(to)) return elem_is_integer(from) ? "" : ".rzi";
    return elem_is_integer(from) || elem_bytes(to) < elem_bytes(from) ? ".rn" : "";
}

void ptx_cast(struct printer *p, const struct node *node) {
    tilec_type to = node->type.elem, from = node->args[0]->type.elem;
    const char *x = ptx_operand(p, node, 0);
    bool integers = elem_is_integer(to) && elem_is_integer(from);
    if (integers && elem_bytes(to) == elem_bytes(from))
        ptx_rename(p, node, x);
    else if (!integers && (elem_bytes(to) == 1 || elem_bytes(from) == 1))
        cast_f8(p, node, x);
    else
        ptx_line(p, "cvt%s.%s.%s %s, %s", rounding_of(to, from), ptx_number_type(to),
                 ptx_number_type(from), ptx_define(p, node), x);
}
