/* Gives products the operands that the processor multiplies best: narrow numbers packed in words,
 * or else numbers of the result's type. It runs before `expand`, which spells the casts out, and
 * they then fuse into the sweeps that pack the operands.
 *
 * A product of one row or one column becomes a sum, which packs nothing. A short sum of products of
 * bytes, such as a block of a quantised product, also goes by words. */
#include "cpu/passes.h"
#include "cpu/schedule/schedule.h"
#include "ir/notes.h"
#include "ir/range.h"
#include "ir/rewrite.h"
#include "ir/uses.h"
#include "passes/passes.h"

enum { LONGEST_RUN = 64 };

static struct node *widened(struct builder *b, struct node *x) {
    return ir_cast(b, elem_widened(x->type.elem), x);
}

static struct node *in_words(struct builder *b, struct node *x, int axis) {
    struct type type = type_with(x->type, TILEC_U32);
    type.bits[axis] -= log2_of((uint64_t)(4 / elem_bytes(x->type.elem)));
    return ir_node(b, OP_PACK, type, (struct attrs){.axis = (uint8_t)axis}, ARGS(x));
}

/* ---- `dot` ---- */

static bool is_thin(const struct node *dot) { return !dot->type.bits[0] || !dot->type.bits[1]; }

/* Each element of the larger operand is used once, so packing it would double the work. */
static struct node *thin_product(struct builder *b, struct node *const *args) {
    int axis = args[2]->type.bits[0] ? 1 : 0; /* K, in the larger operand */
    struct node *matrix = args[1 - axis];
    struct type line = matrix->type;
    line.bits[1 - axis] = 0;
    struct node *vector = ir_broadcast(b, ir_reshape(b, args[axis], line), matrix->type);
    struct node *terms = ir_binary(b, OP_MUL, matrix, vector);
    struct attrs at = {.axis = (uint8_t)axis, .combine = OP_ADD};
    return ir_binary(b, OP_ADD, args[2], ir_node(b, OP_REDUCE, args[2]->type, at, ARGS(terms)));
}

/* Mixed bytes take registers for one more row. The processors that have AMX multiply vectors of
 * bf16 more slowly than those of f32. */
static enum word_kind packing_of(const struct target *target, const struct node *dot) {
    struct type left = dot->args[0]->type;
    int m = type_extent(left, 0), n = type_extent(dot->type, 1),
        words = type_extent(left, 1) * elem_bytes(left.elem) / 4;
    if (is_thin(dot) || !words || 4 * n < target->vector_bytes) return UNPACKED;
    bool by_amx = suits_amx(target, m, n, words);
    if (left.elem == TILEC_BF16)
        return by_amx || (target_has(target, HAS_BF16_DOTS) && !target_has(target, HAS_AMX))
                   ? BF16_HALVES
                   : UNPACKED;
    if (left.elem != TILEC_I8) return UNPACKED;
    if (by_amx || target_has(target, HAS_SIGNED_DOTS)) return SIGNED_BYTES;
    if (target_has(target, HAS_BYTE_DOTS) && target->vector_registers > 16) return MIXED_BYTES;
    return target_has(target, HAS_PAIR_DOTS) ? I16_HALVES : UNPACKED;
}

static struct node *operand_for(struct builder *b, const struct node *dot, int side,
                                struct node *x) {
    enum word_kind packing = packing_of(b->kernel->target, dot);
    if (!packing) return widened(b, x);
    struct node *words =
        in_words(b, packing == I16_HALVES ? ir_cast(b, TILEC_I16, x) : x, 1 - side);
    return packing == MIXED_BYTES && !side ? ir_binary_imm(b, OP_XOR, words, 0x80808080) : words;
}

static struct node *widen_dot(struct rewriter *r, const struct node *dot) {
    struct node **args = rewritten_args(r, dot, 0);
    for (int side = 0; side < 2; side++) args[side] = operand_for(&r->b, dot, side, args[side]);
    static const char *const ways[] = {[UNPACKED] = "multiply-adds in the result's type",
                                       [MIXED_BYTES] = "dot products of bytes",
                                       [SIGNED_BYTES] = "dot products of bytes",
                                       [I16_HALVES] = "dot products of 16-bit integers",
                                       [BF16_HALVES] = "dot products of bf16"};
    ir_note(r->b.kernel, dot, "runs as %s",
            is_thin(dot) ? "a sum, since it has one row or column"
                         : ways[packing_of(r->b.kernel->target, dot)]);
    if (is_thin(dot)) return thin_product(&r->b, args);
    return ir_node(&r->b, OP_DOT, dot->type,
                   (struct attrs){.imm = packing_of(r->b.kernel->target, dot)}, 3, args);
}

/* ---- Sums of products of bytes ---- */

/* An integer that fits the type, as it may have been before. */
static struct node *narrowed(struct builder *b, tilec_type elem, struct node *x) {
    if (x->op == OP_RESHAPE && x->args[0]->type.rank)
        return ir_reshape(b, narrowed(b, elem, x->args[0]), type_with(x->type, elem));
    return ir_cast(b, elem, x);
}

static int64_t magnitude(struct range range) {
    return range.high > -range.low ? range.high : -range.low;
}

static bool fits(struct range range, int low, int high) {
    return range.low >= low && range.high <= high;
}

/* The factor that each lane has its own of is made unsigned, if the processor wants that. Gives
 * what is added to it. Products of pairs of bytes must not overflow 16 bits. */
static int64_t choose_runs(const struct target *target, struct range own, struct range shared,
                           struct attrs *at) {
    int64_t raise = own.low < 0 ? -own.low : 0, pair = 2 * (own.high + raise) * magnitude(shared);
    if (target_has(target, HAS_SIGNED_DOTS)) {
        at->imm = SIGNED_BYTES;
        return own.high > INT8_MAX ? INT8_MIN + raise : 0;
    }
    at->imm = MIXED_BYTES;
    if (target_has(target, HAS_BYTE_DOTS)) return raise;
    if (pair > INT16_MAX) at->imm = MIXED_NIBBLES, pair = 2 * magnitude(shared) * 15;
    at->count = (int16_t)(INT16_MAX / (pair + !pair));
    return raise;
}

/* Each factor is the broadcast of a smaller tile, which is packed once. The lanes go along the last
 * axis, which one of them lacks. NULL for any other sum. */
static struct node *sum_by_words(struct rewriter *r, const struct node *reduce) {
    struct builder *b = &r->b;
    const struct target *target = b->kernel->target;
    const struct node *product = reduce->args[0];
    int axis = reduce->at.axis, last = reduce->type.rank - 1,
        length = type_extent(product->type, axis);
    if (!target_sums_bytes(target) || reduce->at.combine != OP_ADD || product->op != OP_MUL ||
        product->type.elem != TILEC_I32 || axis == last || length < 4 || length > LONGEST_RUN ||
        4 * type_extent(product->type, last) < target->vector_bytes)
        return NULL;
    struct node *factors[2] = {0}; /* the lanes' own, and the one that they share */
    for (int i = 0; i < 2; i++) {
        struct node *x =
            product->args[i]->op == OP_BROADCAST ? product->args[i]->args[0] : product->args[i];
        if (!x->type.rank || type_extent(x->type, axis) != length) return NULL;
        factors[!x->type.bits[last]] = x;
    }
    if (!factors[0] || !factors[1]) return NULL;
    struct range own = ir_range(factors[0]), shared = ir_range(factors[1]);
    if (!fits(shared, INT8_MIN, INT8_MAX) ||
        !(fits(own, INT8_MIN, INT8_MAX) || fits(own, 0, UINT8_MAX)))
        return NULL;

    struct attrs at = {.axis = (uint8_t)axis};
    int64_t raise = choose_runs(target, own, shared, &at);
    struct node *x = rewritten(r, factors[1]),
                *w = ir_binary_imm(b, OP_ADD, rewritten(r, factors[0]), raise);
    struct type totals = x->type;
    totals.bits[axis] = 0;
    struct node *excess =
        ir_binary_imm(b, OP_MUL, ir_node(b, OP_REDUCE, totals, reduce->at, ARGS(x)), -raise);
    w = in_words(b, ir_cast(b, TILEC_I8, w), axis);
    x = in_words(b, narrowed(b, TILEC_I8, x), axis);
    struct type shape = product->type;
    shape.bits[axis] = w->type.bits[axis];
    w = ir_broadcast(b, w, shape), x = ir_broadcast(b, x, shape);
    return ir_node(b, OP_DOT_RUNS, reduce->type, at,
                   ARGS(w, x, ir_broadcast(b, excess, reduce->type)));
}

/* ---- The pass ---- */

/* An operand is also converted where it is made. The builder shares that with the product's own, so
 * an operand from outside a loop is packed outside it. */
static bool widen(struct rewriter *r, struct node *old) {
    const struct uses *uses = (const struct uses *)r->data + old->id;
    struct node *made = old->op == OP_DOT      ? widen_dot(r, old)
                        : old->op == OP_REDUCE ? sum_by_words(r, old)
                                               : NULL;
    if (made)
        rewrite_as(r, old, made);
    else
        rewrite_copy(r, old);
    for (int i = 0; i < uses->users.count; i++) {
        const struct node *user = uses->users.items[i];
        for (int side = 0; user->op == OP_DOT && side < 2; side++)
            if (user->args[side] == old) operand_for(&r->b, user, side, rewritten(r, old));
    }
    return true;
}

void pass_widen(struct kernel *kernel) {
    ir_rewrite(kernel, widen, (void *)ir_find_uses(kernel));
    pass_prune(kernel);
}
