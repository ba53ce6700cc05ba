/* Operations on scalars, as the pass `expand` leaves them, and the modes that make a driver compute
 * them as the language says. */
#include "emit/spirv/emitter.h"

#include <math.h>

enum { GLSL = 1 << 16 }; /* marks an extended instruction */

/* clang-format off */
static const struct {
    int if_unsigned, if_signed, if_float, if_bool;
} instructions[] = {
    [OP_ADD]   = {SpvOpIAdd,              SpvOpIAdd,                 SpvOpFAdd,                    0},
    [OP_SUB]   = {SpvOpISub,              SpvOpISub,                 SpvOpFSub,                    0},
    [OP_MUL]   = {SpvOpIMul,              SpvOpIMul,                 SpvOpFMul,                    0},
    [OP_DIV]   = {SpvOpUDiv,              SpvOpSDiv,                 SpvOpFDiv,                    0},
    [OP_REM]   = {SpvOpUMod,              0,                         0,                            0},
    [OP_MIN]   = {GLSL | GLSLstd450UMin,  GLSL | GLSLstd450SMin,     GLSL | GLSLstd450NMin,        0},
    [OP_MAX]   = {GLSL | GLSLstd450UMax,  GLSL | GLSLstd450SMax,     GLSL | GLSLstd450NMax,        0},
    [OP_NEG]   = {SpvOpSNegate,           SpvOpSNegate,              SpvOpFNegate,                 0},
    [OP_ABS]   = {SpvOpCopyObject,        GLSL | GLSLstd450SAbs,     GLSL | GLSLstd450FAbs,        0},
    [OP_AND]   = {SpvOpBitwiseAnd,        SpvOpBitwiseAnd,           0, SpvOpLogicalAnd},
    [OP_OR]    = {SpvOpBitwiseOr,         SpvOpBitwiseOr,            0, SpvOpLogicalOr},
    [OP_XOR]   = {SpvOpBitwiseXor,        SpvOpBitwiseXor,           0, SpvOpLogicalNotEqual},
    [OP_NOT]   = {SpvOpNot,               SpvOpNot,                  0, SpvOpLogicalNot},
    [OP_SHL]   = {SpvOpShiftLeftLogical,  SpvOpShiftLeftLogical,     0,                            0},
    [OP_SHR]   = {SpvOpShiftRightLogical, SpvOpShiftRightArithmetic, 0,                            0},
    [OP_FMA]   = {.if_float = GLSL | GLSLstd450Fma},
    [OP_SQRT]  = {.if_float = GLSL | GLSLstd450Sqrt},
    [OP_FLOOR] = {.if_float = GLSL | GLSLstd450Floor},
    [OP_CEIL]  = {.if_float = GLSL | GLSLstd450Ceil},
    [OP_ROUND] = {.if_float = GLSL | GLSLstd450RoundEven},
    [OP_RSQRT] = {.if_float = GLSL | GLSLstd450InverseSqrt},
    [OP_EXP2]  = {.if_float = GLSL | GLSLstd450Exp2},
    [OP_EQ]    = {SpvOpIEqual,            SpvOpIEqual,               SpvOpFOrdEqual,               0},
    [OP_NE]    = {SpvOpINotEqual,         SpvOpINotEqual,            SpvOpFUnordNotEqual,          0},
    [OP_LT]    = {SpvOpULessThan,         SpvOpSLessThan,            SpvOpFOrdLessThan,            0},
    [OP_LE]    = {SpvOpULessThanEqual,    SpvOpSLessThanEqual,       SpvOpFOrdLessThanEqual,       0},
};
/* clang-format on */

static spv apply(struct emitter *e, enum op op, tilec_type type, int count, const spv *operands) {
    int instruction = type == TILEC_BOOL     ? instructions[op].if_bool
                      : elem_is_float(type)  ? instructions[op].if_float
                      : elem_is_signed(type) ? instructions[op].if_signed
                                             : instructions[op].if_unsigned;
    if (elem_is_float(type)) e->float_types |= 1U << type;
    spv result = spirv_plain_type(e, op_table[op].rule == RULE_COMPARE ? TILEC_BOOL : type);
    if (instruction < GLSL) return spirv_op(e->m, instruction, result, count, operands);
    return spirv_extended(e->m, SET_GLSL, (uint32_t)(instruction - GLSL), result, count, operands);
}

static spv select_between(struct emitter *e, tilec_type type, spv condition, spv x, spv y) {
    struct spirv_module *m = e->m;
    if (is_pair(e, type)) {
        spv bools = spirv_declare(m, SpvOpTypeVector, 0, IDS(spirv_bool_type(m), 2));
        condition = spirv_op(m, SpvOpCompositeConstruct, bools, IDS(condition, condition));
    }
    return spirv_op(m, SpvOpSelect, spirv_plain_type(e, type), IDS(condition, x, y));
}

/* ---- Floats ---- */

static bool is_fast(const struct emitter *e) { return e->kernel->options.flags & TILEC_FAST_MATH; }

/* Which of its two ways to say what may be fused a module uses. It must not mix them. */
static bool has_math_flags(const struct emitter *e) {
    return vulkan_has(e->target, VULKAN_FLOAT_CONTROLS_2);
}

enum freedom { EXACT, MAY_FUSE, FREE };

static spv restrict_to(struct emitter *e, spv id, enum freedom freedom) {
    if (!has_math_flags(e)) {
        if (freedom == EXACT) spirv_decorate(e->m, IDS(id, SpvDecorationNoContraction));
    } else if (freedom != (is_fast(e) ? FREE : EXACT)) {
        spv flags = freedom == MAY_FUSE ? SpvFPFastMathModeAllowContractMask : 0;
        spirv_decorate(e->m, IDS(id, SpvDecorationFPFastMathMode, flags));
    }
    return id;
}

static bool is_sum(const struct node *node) { return node->op == OP_ADD || node->op == OP_SUB; }

static bool is_fusable_product(const struct emitter *e, const struct node *node) {
    const struct uses *uses = &e->uses[node->id];
    return node->op == OP_MUL && uses->users.count == 1 && is_sum(uses->users.items[0]);
}

/* Even fast math keeps sums with a constant, since `expand` rounds by adding a large one. */
static enum freedom freedom_of(const struct emitter *e, const struct node *node) {
    uint64_t bits;
    if (is_fast(e)) return is_sum(node) && ir_is_constant(node->args[1], &bits) ? EXACT : FREE;
    if (!is_sum(node)) return is_fusable_product(e, node) ? MAY_FUSE : EXACT;
    bool fuses = is_fusable_product(e, node->args[0]) || is_fusable_product(e, node->args[1]);
    return fuses ? MAY_FUSE : EXACT;
}

static spv exactly(struct emitter *e, enum op op, spv x, spv y) {
    return restrict_to(e, apply(e, op, TILEC_F32, IDS(x, y)), EXACT);
}

/* Vulkan's division is accurate only for divisors up to 2^126, whose reciprocals are normal. */
static spv divide(struct emitter *e, spv x, struct scalar divisor) {
    spv y = spirv_plain(e, divisor);
    if (divisor.form == FORM_CONSTANT && fabsf(f32_value(divisor.bits)) <= 0x1p126f)
        return exactly(e, OP_DIV, x, y);
    spv limit = spirv_constant(e, TILEC_F32, f32_bits(0x1p126f));
    spv huge = apply(e, OP_LT, TILEC_F32, IDS(limit, apply(e, OP_ABS, TILEC_F32, IDS(y))));
    spv quarter = spirv_constant(e, TILEC_F32, f32_bits(0.25f));
    spv scale =
        select_between(e, TILEC_F32, huge, quarter, spirv_constant(e, TILEC_F32, f32_bits(1)));
    return exactly(e, OP_MUL, exactly(e, OP_DIV, x, exactly(e, OP_MUL, y, scale)), scale);
}

static void float_mode(struct emitter *e, uint32_t capability, uint32_t mode, tilec_type type) {
    spirv_need(e->m, capability);
    spirv_write(e->m, &e->m->sections[SECTION_ENTRY], SpvOpExecutionMode,
                IDS(e->entry, mode, 8 * (spv)elem_bytes(type)));
}

static void default_math_flags(struct emitter *e, tilec_type type) {
    enum {
        ALL = SpvFPFastMathModeNotNaNMask | SpvFPFastMathModeNotInfMask | SpvFPFastMathModeNSZMask |
              SpvFPFastMathModeAllowRecipMask | SpvFPFastMathModeAllowContractMask |
              SpvFPFastMathModeAllowReassocMask | SpvFPFastMathModeAllowTransformMask
    };
    spirv_need(e->m, SpvCapabilityFloatControls2);
    spirv_write(e->m, &e->m->sections[SECTION_ENTRY], SpvOpExecutionModeId,
                IDS(e->entry, SpvExecutionModeFPFastMathDefault, spirv_native_type(e, type),
                    spirv_word(e->m, is_fast(e) ? ALL : 0)));
}

void spirv_float_modes(struct emitter *e) {
    static const tilec_type types[] = {TILEC_F16, TILEC_F32, TILEC_F64};
    if (!vulkan_has(e->target, VULKAN_FLOAT_CONTROLS)) return;
    for (int i = 0; i < COUNT_OF(types); i++) {
        tilec_type type = types[i];
        if (!(e->float_types >> type & 1)) continue;
        float_mode(e, SpvCapabilityRoundingModeRTE, SpvExecutionModeRoundingModeRTE, type);
        if (type == TILEC_F16)
            float_mode(e, SpvCapabilityDenormPreserve, SpvExecutionModeDenormPreserve, type);
        if (has_math_flags(e))
            default_math_flags(e, type);
        else if (!is_fast(e))
            float_mode(e, SpvCapabilitySignedZeroInfNanPreserve,
                       SpvExecutionModeSignedZeroInfNanPreserve, type);
    }
}

/* ---- Integers of 64 bits. Pairs of words have only what addresses need. ---- */

static spv word_of(struct emitter *e, spv composite, uint32_t index) {
    return spirv_op(e->m, SpvOpCompositeExtract, spirv_word_type(e->m), IDS(composite, index));
}

static spv pair_of(struct emitter *e, spv low, spv high) {
    return spirv_op(e->m, SpvOpCompositeConstruct, spirv_words_type(e->m, 2), IDS(low, high));
}

/* The low words give two, of which the second is carried into the result's high word. */
static spv pair_arithmetic(struct emitter *e, enum op op, spv x, spv y) {
    struct spirv_module *m = e->m;
    spv word = spirv_word_type(m), two = spirv_declare(m, SpvOpTypeStruct, 0, IDS(word, word));
    spv x_low = word_of(e, x, 0), x_high = word_of(e, x, 1);
    spv y_low = word_of(e, y, 0), y_high = word_of(e, y, 1);
    int first = op == OP_ADD ? SpvOpIAddCarry : op == OP_SUB ? SpvOpISubBorrow : SpvOpUMulExtended;
    int rest = op == OP_SUB ? SpvOpISub : SpvOpIAdd;
    spv low = spirv_op(m, first, two, IDS(x_low, y_low));
    if (op == OP_MUL) {
        x_high = spirv_word_op(m, SpvOpIMul, x_high, y_low);
        y_high = spirv_word_op(m, SpvOpIMul, y_high, x_low);
    }
    spv high = spirv_word_op(m, rest, x_high, y_high);
    high = spirv_word_op(m, rest, high, word_of(e, low, 1));
    return pair_of(e, word_of(e, low, 0), high);
}

spv spirv_add_i64(struct emitter *e, spv x, spv y) {
    if (is_pair(e, TILEC_I64)) return pair_arithmetic(e, OP_ADD, x, y);
    return apply(e, OP_ADD, TILEC_I64, IDS(x, y));
}

spv spirv_low_word(struct emitter *e, spv i64) {
    if (is_pair(e, TILEC_I64)) return word_of(e, i64, 0);
    return spirv_op(e->m, SpvOpUConvert, spirv_word_type(e->m), IDS(i64));
}

spv spirv_widen_word(struct emitter *e, spv word, bool is_signed) {
    struct spirv_module *m = e->m;
    if (!is_pair(e, TILEC_I64))
        return spirv_op(m, is_signed ? SpvOpSConvert : SpvOpUConvert,
                        spirv_plain_type(e, TILEC_I64), IDS(word));
    if (!is_signed) return pair_of(e, word, spirv_word(m, 0));
    return pair_of(e, word, spirv_word_op(m, SpvOpShiftRightArithmetic, word, spirv_word(m, 31)));
}

/* Vulkan counts the bits of words alone. */
static spv count_bits(struct emitter *e, tilec_type type, spv x) {
    struct spirv_module *m = e->m;
    if (elem_bytes(type) == 4) return spirv_op(m, SpvOpBitCount, spirv_word_type(m), IDS(x));
    spv pair = spirv_words_type(m, 2);
    spv counts = spirv_op(m, SpvOpBitCount, pair, IDS(spirv_op(m, SpvOpBitcast, pair, IDS(x))));
    spv low = word_of(e, counts, 0);
    return spirv_widen_word(e, spirv_word_op(m, SpvOpIAdd, low, word_of(e, counts, 1)), false);
}

/* ---- Casts ---- */

static struct scalar plain(tilec_type type, spv id) {
    return (struct scalar){type, id, FORM_PLAIN, 0};
}

static struct scalar cast_integer(struct emitter *e, tilec_type to, struct scalar x) {
    struct spirv_module *m = e->m;
    int from_bytes = elem_bytes(x.type), to_bytes = elem_bytes(to);
    if (from_bytes == to_bytes && x.form != FORM_NATIVE) return x.type = to, x;

    spv id = spirv_plain(e, x);
    if (from_bytes == 8) id = spirv_low_word(e, id);
    if (from_bytes < 4 && elem_is_signed(x.type))
        id = spirv_op(m, SpvOpBitFieldSExtract, spirv_word_type(m),
                      IDS(id, spirv_word(m, 0), spirv_word(m, 8 * (spv)from_bytes)));
    if (to_bytes < 4) return (struct scalar){to, id, FORM_PACKED, 0};
    return plain(to, to_bytes == 8 ? spirv_widen_word(e, id, elem_is_signed(x.type)) : id);
}

static struct scalar cast(struct emitter *e, tilec_type to, struct scalar x) {
    if (elem_is_integer(to) && elem_is_integer(x.type)) return cast_integer(e, to, x);
    /* Subnormals of 8 bits are sure to survive only on the way to f16. */
    if (elem_bytes(x.type) == 1 && to == TILEC_F32) x = cast(e, TILEC_F16, x);
    e->float_types |= 1U << to | 1U << x.type;
    if (elem_is_integer(to) || elem_is_integer(x.type)) {
        int op = elem_is_float(to) ? (elem_is_signed(x.type) ? SpvOpConvertSToF : SpvOpConvertUToF)
                                   : (elem_is_signed(to) ? SpvOpConvertFToS : SpvOpConvertFToU);
        return plain(to, spirv_op(e->m, op, spirv_plain_type(e, to), IDS(spirv_plain(e, x))));
    }
    spv id = spirv_op(e->m, SpvOpFConvert, spirv_native_type(e, to), IDS(spirv_native(e, x)));
    return (struct scalar){to, id, is_narrow(to) ? FORM_NATIVE : FORM_PLAIN, 0};
}

static struct scalar bitcast(struct emitter *e, tilec_type to, struct scalar x) {
    if (x.form == FORM_NATIVE) return plain(to, spirv_plain(e, x));
    if (x.form != FORM_PLAIN) return x.type = to, x;
    spv type = spirv_plain_type(e, to);
    bool same = type == spirv_plain_type(e, x.type);
    return plain(to, same ? x.id : spirv_op(e->m, SpvOpBitcast, type, IDS(x.id)));
}

/* Whether the value goes only where a compiler cannot follow it. */
static bool leaves_at_once(const struct emitter *e, const struct node *node) {
    const struct uses *uses = &e->uses[node->id];
    for (int i = 0; i < uses->users.count; i++) {
        const struct node *user = uses->users.items[i];
        bool leaves = user->op == OP_MMA || user->op == OP_FRAGMENT_STORE ||
                      (user->op == OP_GLOBAL_STORE && !e->ordered[user->at.tensor]) ||
                      (user->op == OP_SHARED_STORE && node->type.rank) ||
                      (user->op == OP_VECTOR && leaves_at_once(e, user));
        if (!leaves) return false;
    }
    return true;
}

/* NVIDIA's compiler drops a narrowing that it sees widened again, whatever the float controls say.
 * So a rounded value's bits pass through an XOR that it cannot see through. */
static struct scalar cast_for_good(struct emitter *e, const struct node *node, struct scalar x) {
    tilec_type to = node->type.elem;
    bool rounds = elem_is_float(to) && (is_narrow(to) || x.type == TILEC_F64);
    x = cast(e, to, x);
    if (!rounds || is_fast(e) || leaves_at_once(e, node)) return x;
    spv bits = bitcast(e, elem_unsigned(elem_bytes(to)), x).id;
    bits = spirv_word_op(e->m, SpvOpBitwiseXor, bits, spirv_secret_zero(e));
    return bitcast(e, to, plain(elem_unsigned(elem_bytes(to)), bits));
}

/* ---- All ---- */

static spv compute_integer(struct emitter *e, const struct node *node, tilec_type type,
                           const spv *x) {
    enum op op = node->op;
    if (is_pair(e, type) && op_table[op].rule != RULE_BITS) {
        if (op != OP_ADD && op != OP_SUB && op != OP_MUL)
            fail(e->kernel->job, TILEC_UNSUPPORTED, node->place, "the target %s has no %s for '%s'",
                 e->target->name, tilec_type_name(type), op_table[op].text);
        return pair_arithmetic(e, op, x[0], x[1]);
    }
    if (op == OP_POPCOUNT) return count_bits(e, type, x[0]);
    if (op != OP_REM || !elem_is_signed(type)) return apply(e, op, type, node->arg_count, x);

    /* Vulkan leaves the remainders of negative numbers undefined. */
    spv multiple = apply(e, OP_MUL, type, IDS(apply(e, OP_DIV, type, 2, x), x[1]));
    return apply(e, OP_SUB, type, IDS(x[0], multiple));
}

/* Half of a tie is no tie, and rounds to half of the even neighbour. */
static spv round_ties_to_even(struct emitter *e, tilec_type type, spv x) {
    spv half = spirv_constant(e, type, number_cast(type, TILEC_F32, f32_bits(0.5f)));
    spv nearest = apply(e, OP_ROUND, type, IDS(x));
    spv distance = apply(e, OP_ABS, type, IDS(apply(e, OP_SUB, type, IDS(nearest, x))));
    spv halved = apply(e, OP_ROUND, type, IDS(apply(e, OP_MUL, type, IDS(x, half))));
    return select_between(e, type, apply(e, OP_EQ, type, IDS(distance, half)),
                          apply(e, OP_ADD, type, IDS(halved, halved)), nearest);
}

static spv compute_float(struct emitter *e, const struct node *node, const struct scalar *operands,
                         const spv *x) {
    enum op op = node->op;
    tilec_type type = operands->type;
    if (op == OP_DIV && type == TILEC_F32 && !is_fast(e)) return divide(e, x[0], operands[1]);
    if (op == OP_ROUND && vulkan_has(e->target, VULKAN_ROUNDS_TIES_AWAY))
        return round_ties_to_even(e, type, x[0]);

    /* A driver without float controls is more likely to keep this than a comparison. */
    if ((op == OP_EQ || op == OP_NE) && x[0] == x[1]) {
        e->float_types |= 1U << type;
        spv is_nan = spirv_op(e->m, SpvOpIsNan, spirv_bool_type(e->m), 1, x);
        return op == OP_NE ? is_nan : apply(e, OP_NOT, TILEC_BOOL, IDS(is_nan));
    }
    spv id = apply(e, op, type, node->arg_count, x);
    bool rounds = is_sum(node) || op == OP_MUL || op == OP_DIV || op == OP_FMA;
    return rounds ? restrict_to(e, id, freedom_of(e, node)) : id;
}

static spv float_operand(struct emitter *e, const struct node *node, int index, spv type) {
    if (!node->type.rank) return spirv_operand(e, node, index);
    return spirv_op(e->m, SpvOpBitcast, type, IDS(spirv_words(e, node->args[index])[0]));
}

static spv float_type_of(struct emitter *e, const struct node *node) {
    spv one = spirv_native_type(e, node->type.elem);
    e->float_types |= 1U << node->type.elem;
    return node->type.rank ? spirv_declare(e->m, SpvOpTypeVector, 0, IDS(one, 2)) : one;
}

/* Whether this is `x = x * a + b`, for a variable x. */
static bool rescales(const struct emitter *e, const struct node *sum, const struct node *product) {
    const struct uses *uses = &e->uses[sum->id];
    for (int i = 0; i < uses->users.count; i++)
        for (int side = 0; uses->users.items[i]->op == OP_SET && side < 2; side++)
            if (product->args[side]->op == OP_GET &&
                product->args[side]->args[0] == uses->users.items[i]->args[0])
                return true;
    return false;
}

/* NVIDIA's compiler does not take up the flag that lets it fuse. Without flags, Vulkan would not
 * promise infinities and NaN through the function. A running sum's rescaling stays apart, since
 * fusing it makes attention a tenth slower there. */
spv spirv_fuse(struct emitter *e, const struct node *sum) {
    if (!is_sum(sum) || !elem_is_float(sum->type.elem) || sum->type.elem == TILEC_F64 ||
        !has_math_flags(e) || freedom_of(e, sum) != MAY_FUSE)
        return 0;
    int side = is_fusable_product(e, sum->args[1]);
    if (rescales(e, sum, sum->args[side])) return 0;
    spv type = float_type_of(e, sum), x[3];
    for (int i = 0; i < 2; i++) x[i] = float_operand(e, sum->args[side], i, type);
    x[2] = float_operand(e, sum, 1 - side, type);
    spv *negated = &x[side ? 0 : 2];
    if (sum->op == OP_SUB) *negated = spirv_op(e->m, SpvOpFNegate, type, 1, negated);
    return restrict_to(e, spirv_extended(e->m, SET_GLSL, GLSLstd450Fma, type, 3, x), MAY_FUSE);
}

spv spirv_compute_pair(struct emitter *e, const struct node *node) {
    spv id = spirv_fuse(e, node), pair = float_type_of(e, node), x[2];
    for (int i = 0; !id && i < 2; i++) x[i] = float_operand(e, node, i, pair);
    if (!id)
        id = restrict_to(e, spirv_op(e->m, instructions[node->op].if_float, pair, 2, x),
                         freedom_of(e, node));
    return spirv_op(e->m, SpvOpBitcast, spirv_word_type(e->m), IDS(id));
}

spv spirv_dot_f16(struct emitter *e, const struct node *node) {
    spv pair = float_type_of(e, node->args[0]), x[3] = {[2] = spirv_operand(e, node, 2)};
    for (int i = 0; i < 2; i++)
        x[i] = spirv_op(e->m, SpvOpBitcast, pair, IDS(spirv_words(e, node->args[i])[0]));
    spirv_need(e->m, SpvCapabilityDotProductFloat16AccFloat32VALVE);
    return spirv_op(e->m, SpvOpFDot2MixAcc32VALVE, float_type_of(e, node), 3, x);
}

struct scalar spirv_compute(struct emitter *e, const struct node *node, const struct scalar *x) {
    tilec_type type = node->type.elem;
    if (node->op == OP_CAST) return cast_for_good(e, node, x[0]);
    if (node->op == OP_BITCAST) return bitcast(e, type, x[0]);

    spv ids[3] = {0};
    for (int i = 0; i < node->arg_count; i++) ids[i] = spirv_plain(e, x[i]);
    if (node->op == OP_LOOKUP)
        return bitcast(e, type, plain(TILEC_U32, spirv_lookup(e, node->at.table, ids[0])));
    if (node->op == OP_SELECT) return plain(type, select_between(e, type, ids[0], ids[1], ids[2]));
    if (elem_is_float(x->type)) return plain(type, compute_float(e, node, x, ids));

    /* The driver would make a pair of words by itself, to apply a constant to each half. */
    if (op_table[node->op].rule == RULE_BITS && x[node->arg_count - 1].form == FORM_CONSTANT &&
        elem_bytes(type) == 8 && vulkan_has(e->target, VULKAN_NO_WORD_PAIRS))
        ids[1] = spirv_add_i64(e, ids[1], spirv_widen_word(e, spirv_secret_zero(e), false));
    return plain(type, compute_integer(e, node, x->type, ids));
}
