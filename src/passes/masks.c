/* A mask such as `j + iota(BN) <= last` changes only the tiles on an edge or a diagonal. This pass
 * bounds both sides of each comparison with scalars, and branches round the `select` where they
 * decide it. Unlike splitting the loop, that copies no code and serves any number of edges. */
#include "ir/rewrite.h"
#include "passes/passes.h"

enum {
    WORTHWHILE_BITS = 10, /* on smaller tiles the test costs as much as the mask */
    MAX_DEPTH = 8,
    MAX_SPREAD = 1 << 28,
};

/* Each element of an i32 tile is base + c, wrapping, for some c from low to high. */
struct span {
    struct node *base; /* NULL if nothing is known */
    int64_t low, high;
};

static bool only_moves_elements(const struct node *node) {
    return node->op == OP_BROADCAST || node->op == OP_RESHAPE || node->op == OP_TRANSPOSE;
}

static struct span span_of(struct builder *b, struct node *x, int depth) {
    struct span span = {0};
    if (ir_splat_of(x)) return (struct span){.base = ir_splat_of(x)};
    if (x->op == OP_IOTA) return (struct span){ir_i32(b, 0), 0, type_count(x->type) - 1};
    if (depth == MAX_DEPTH) return span;
    if (only_moves_elements(x)) return span_of(b, x->args[0], depth + 1);
    if (x->op != OP_ADD && x->op != OP_SUB && x->op != OP_MUL) return span;

    struct span left = span_of(b, x->args[0], depth + 1), right = span_of(b, x->args[1], depth + 1);
    if (!left.base || !right.base) return span;
    uint64_t factor;
    if (x->op == OP_ADD)
        span = (struct span){NULL, left.low + right.low, left.high + right.high};
    else if (x->op == OP_SUB)
        span = (struct span){NULL, left.low - right.high, left.high - right.low};
    else if (ir_is_constant(x->args[1], &factor) && factor <= INT32_MAX)
        span = (struct span){NULL, left.low * (int64_t)factor, left.high * (int64_t)factor};
    else
        return span;
    if (span.high - span.low < MAX_SPREAD) span.base = ir_binary(b, x->op, left.base, right.base);
    return span;
}

/* These take NULL for false, and give it. */
static struct node *both(struct builder *b, struct node *x, struct node *y) {
    return x && y ? ir_binary(b, OP_AND, x, y) : NULL;
}
static struct node *either(struct builder *b, struct node *x, struct node *y) {
    return x && y ? ir_binary(b, OP_OR, x, y) : x ? x : y;
}

static struct node *does_not_wrap(struct builder *b, struct span span) {
    struct node *safe = ir_bool(b, true);
    if (span.high) safe = ir_binary_imm(b, OP_LE, span.base, INT32_MAX - span.high);
    if (!span.low) return safe;
    return both(b, safe, ir_binary(b, OP_LE, ir_i32(b, INT32_MIN - (int)span.low), span.base));
}

/* A scalar that implies `x op y` for every pair of elements. */
static struct node *always_below(struct builder *b, enum op op, struct node *x, struct node *y) {
    struct span left = span_of(b, x, 0), right = span_of(b, y, 0);
    if (!left.base || !right.base) return NULL;
    struct node *highest = ir_binary_imm(b, OP_ADD, left.base, left.high);
    struct node *lowest = ir_binary_imm(b, OP_ADD, right.base, right.low);
    struct node *safe = both(b, does_not_wrap(b, left), does_not_wrap(b, right));
    return both(b, ir_binary(b, op, highest, lowest), safe);
}

/* A scalar that implies that every element of the mask is `truth`. */
static struct node *certainly(struct builder *b, struct node *mask, bool truth, int depth) {
    struct node *scalar = ir_splat_of(mask), **args = mask->args;
    if (scalar) return truth ? scalar : ir_unary(b, OP_NOT, scalar);
    if (depth == MAX_DEPTH) return NULL;
    if (only_moves_elements(mask)) return certainly(b, args[0], truth, depth + 1);
    if (mask->op == OP_NOT) return certainly(b, args[0], !truth, depth + 1);
    if (mask->op == OP_AND || mask->op == OP_OR) {
        struct node *left = certainly(b, args[0], truth, depth + 1);
        struct node *right = certainly(b, args[1], truth, depth + 1);
        return (mask->op == OP_AND) == truth ? both(b, left, right) : either(b, left, right);
    }
    if ((mask->op != OP_LT && mask->op != OP_LE) || args[0]->type.elem != TILEC_I32) return NULL;
    if (truth) return always_below(b, mask->op, args[0], args[1]);
    return always_below(b, mask->op == OP_LT ? OP_LE : OP_LT, args[1], args[0]);
}

static bool skip_mask(struct rewriter *r, struct node *select) {
    if (select->op != OP_SELECT || type_bits(select->type) < WORTHWHILE_BITS) return false;
    if (!select->block->owner) return false; /* it runs once */

    /* The side that is one value throughout is the filler, and the other is kept. */
    struct builder *b = &r->b;
    struct node **args = rewritten_args(r, select, 0);
    bool keeps_true = ir_splat_of(args[2]);
    if (keeps_true == (ir_splat_of(args[1]) != NULL)) return false;
    struct node *untouched = certainly(b, args[0], keeps_true, 0);
    if (!untouched) return false;

    ir_begin_if(b, untouched);
    ir_else(b, ARGS(args[keeps_true ? 1 : 2]));
    struct node *masked = ir_select(b, args[0], args[1], args[2]);
    return rewrite_as(r, select, ir_end(b, ARGS(masked))[0]);
}

void pass_skip_masks(struct kernel *kernel) {
    ir_rewrite(kernel, skip_mask, NULL);
    pass_prune(kernel);
}
