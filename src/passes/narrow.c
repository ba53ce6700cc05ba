/* Does arithmetic in f16 or bf16 where that gives the same bits, for a target that has it in pairs.
 *
 * f32 has more than twice the precision of either, so a sum or a product of two narrow numbers that
 * is rounded to f32 and then back is the one that is rounded once. An operand counts as narrow if
 * it was widened, or is a constant or an integer that the type holds exactly. */
#include "ir/range.h"
#include "ir/rewrite.h"
#include "ir/uses.h"
#include "passes/passes.h"

enum { MOST_STEPS = 8 };

static bool only_moves(const struct node *node) {
    return node->op == OP_BROADCAST || node->op == OP_RESHAPE || node->op == OP_TRANSPOSE ||
           node->op == OP_SLICE;
}

static bool holds_integer(tilec_type narrow, struct node *node) {
    if (!elem_is_integer(node->type.elem) || elem_bytes(node->type.elem) > 4) return false;
    struct range range = ir_range(node);
    int64_t most = INT64_C(2) << narrow_fraction_bits(narrow);
    return range.low >= -most && range.high <= most;
}

static struct node *moved_like(struct builder *b, const struct node *old, struct node *x) {
    return x ? ir_node(b, old->op, type_with(old->type, x->type.elem), old->at, ARGS(x)) : NULL;
}

/* An old f32 as the narrow type, or NULL if that might lose something. */
static struct node *exactly(struct rewriter *r, tilec_type narrow, struct node *old, int steps) {
    struct builder *b = &r->b;
    if (old->op == OP_CONST) {
        struct node *value = ir_cast(b, narrow, old);
        return ir_cast(b, TILEC_F32, value) == old ? value : NULL;
    }
    if (only_moves(old) && steps < MOST_STEPS)
        return moved_like(b, old, exactly(r, narrow, old->args[0], steps + 1));
    if (old->op != OP_CAST) return NULL;
    struct node *x = old->args[0];
    if (x->type.elem != narrow && !holds_integer(narrow, x)) return NULL;
    return ir_cast(b, narrow, rewritten(r, x));
}

/* The same for one that is only rounded to that type. */
static struct node *rounded(struct rewriter *r, tilec_type narrow, struct node *old, int steps) {
    const struct uses *uses = r->data;
    if (!old->type.rank || uses[old->id].users.count != 1 ||
        uses[old->id].users.items[0]->block != old->block)
        return NULL;
    if (only_moves(old) && steps < MOST_STEPS)
        return moved_like(&r->b, old, rounded(r, narrow, old->args[0], steps + 1));
    if (old->op != OP_ADD && old->op != OP_SUB && old->op != OP_MUL) return NULL;
    struct node *x = exactly(r, narrow, old->args[0], 0), *y = exactly(r, narrow, old->args[1], 0);
    return x && y && !(ir_splat_of(x) && ir_splat_of(y)) ? ir_binary(&r->b, old->op, x, y) : NULL;
}

static bool narrow_cast(struct rewriter *r, struct node *cast) {
    if (cast->op != OP_CAST || cast->args[0]->type.elem != TILEC_F32 ||
        !target_has_pairs(r->b.kernel->target, cast->type.elem))
        return false;
    struct node *value = rounded(r, cast->type.elem, cast->args[0], 0);
    return value && rewrite_as(r, cast, value);
}

void pass_narrow(struct kernel *kernel) {
    if (!target_has_pairs(kernel->target, TILEC_F16)) return;
    ir_rewrite(kernel, narrow_cast, (void *)ir_find_uses(kernel));
    pass_prune(kernel);
}
