/* Regroups the sums in each address, and the terms of each guard, by what they depend on. What a
 * loop does not change then stands apart, for the pass `hoist`; what all threads share is computed
 * once, and on scalar units; and constants go into the instruction. Integers and comparisons that
 * can have only one value become constants on the way. It needs thread IR, after `expand`.
 *
 * An index that is widened to 64 bits gives up its small terms, though their sum might wrap. They
 * are not negative, so a sum that wraps is negative, and then the access is not active. */
#include "gpu/lower/motion.h"
#include "gpu/passes.h"
#include "ir/range.h"
#include "ir/rewrite.h"
#include "passes/passes.h"

enum { MOST_VISITS = 64, SMALL = 1 << 24 };

struct origin {
    int loops;   /* around the deepest value that it is computed from */
    bool varies; /* between threads */
};

/* In the order in which they are added. Neighbouring accesses differ only in their STEPS, which are
 * constant multiples of strides. */
enum part { FIXED, MOVING, STEPS, OWN_FIXED, OWN_MOVING, PARTS };

struct sum {
    struct node *parts[PARTS]; /* new nodes, or NULL */
    uint64_t constant;
};

struct regrouping {
    struct rewriter *r;
    const struct origin *origins;
    int loops; /* around the access, up to the innermost whose length varies */
    int visits;
};

/* ---- Origins ---- */

static void include(struct origin *whole, struct origin part) {
    whole->loops = max_int(whole->loops, part.loops);
    whole->varies |= part.varies;
}

static void trace_node(struct node *node, void *data) {
    struct origin *origins = data, *own = &origins[node->id];
    if (node->op == OP_FOR)
        origins[node->control->blocks[0]->args[0]->id].loops = ir_loop_depth(node) + 1;
    if (!op_is(node->op, PURE)) *own = (struct origin){ir_loop_depth(node), true};
    own->varies |= node->op == OP_THREAD || node->op == OP_SUBGROUP;
    for (int i = 0; i < node->arg_count; i++) include(own, origins[node->args[i]->id]);
}

static enum part part_for(const struct regrouping *g, struct origin origin) {
    bool moves = g->loops && origin.loops >= g->loops;
    return origin.varies ? (moves ? OWN_MOVING : OWN_FIXED) : moves ? MOVING : FIXED;
}

static enum part part_of(const struct regrouping *g, const struct node *old) {
    return part_for(g, g->origins[old->id]);
}

static struct regrouping regrouping_at(struct rewriter *r, const struct node *old) {
    const struct node *loop = old->block->owner;
    while (loop && !runs_for_long(loop)) loop = loop->block->owner;
    return (struct regrouping){r, r->data, .loops = loop ? ir_loop_depth(loop) + 1 : 0};
}

/* ---- Sums ---- */

static void join(struct builder *b, enum op op, struct node **to, struct node *term) {
    if (term) *to = *to ? ir_binary(b, op, *to, term) : term;
}

static void add_term(struct regrouping *g, struct sum *sum, struct node *old) {
    struct node *term = rewritten(g->r, old);
    if (term->op == OP_CONST)
        sum->constant += (uint64_t)number_to_integer(term->type.elem, term->at.imm);
    else
        join(&g->r->b, OP_ADD, &sum->parts[part_of(g, old)], term);
}

static bool is_small(struct node *term) {
    struct range range = ir_range(term);
    return range.low >= 0 && range.high < SMALL;
}

/* Adds the small terms of an i32 to the sum. Gives the rest, and includes its origin. */
static struct node *peel(struct regrouping *g, struct sum *small, struct node *old,
                         struct origin *origin) {
    if (old->op == OP_ADD && ++g->visits < MOST_VISITS) {
        struct node *rest = peel(g, small, old->args[0], origin);
        join(&g->r->b, OP_ADD, &rest, peel(g, small, old->args[1], origin));
        return rest;
    }
    if (is_small(rewritten(g->r, old))) {
        add_term(g, small, old);
        return NULL;
    }
    include(origin, g->origins[old->id]);
    return rewritten(g->r, old);
}

static void add_widened(struct regrouping *g, struct sum *sum, struct node *index) {
    struct builder *b = &g->r->b;
    struct sum small = {0};
    struct origin origin = {0};
    struct node *rest = peel(g, &small, index, &origin);
    if (rest) join(b, OP_ADD, &sum->parts[part_for(g, origin)], ir_cast(b, TILEC_I64, rest));
    for (int i = 0; i < PARTS; i++)
        if (small.parts[i])
            join(b, OP_ADD, &sum->parts[i],
                 ir_cast(b, TILEC_I64, ir_cast(b, TILEC_U32, small.parts[i])));
    sum->constant += small.constant;
}

static void gather(struct regrouping *g, struct sum *sum, struct node *old);

/* The factor is the same for all threads and turns. */
static void add_scaled(struct regrouping *g, struct sum *sum, struct node *old,
                       struct node *factor) {
    struct builder *b = &g->r->b;
    struct sum inner = {0};
    gather(g, &inner, old);
    for (int i = 0; i < PARTS; i++)
        if (inner.parts[i])
            join(b, OP_ADD, &sum->parts[i], ir_binary(b, OP_MUL, inner.parts[i], factor));
    if (factor->op == OP_CONST)
        sum->constant += inner.constant * factor->at.imm;
    else if (inner.constant)
        join(b, OP_ADD, &sum->parts[STEPS],
             ir_binary_imm(b, OP_MUL, factor, (int64_t)inner.constant));
}

/* Which operand of a product is a stride or a constant, and not an index; or -1. */
static int factor_in(const struct regrouping *g, const struct node *product) {
    for (int i = 1; i >= 0; i--)
        if (part_of(g, product->args[i]) == FIXED && product->args[i]->op != OP_CAST) return i;
    return -1;
}

static void gather(struct regrouping *g, struct sum *sum, struct node *old) {
    struct node **args = old->args;
    enum op op = ++g->visits < MOST_VISITS ? old->op : OP_CONST;
    int factor = op == OP_MUL ? factor_in(g, old) : -1;
    if (op == OP_ADD) {
        gather(g, sum, args[0]);
        gather(g, sum, args[1]);
    } else if (op == OP_CAST && old->type.elem == TILEC_I64 && args[0]->type.elem == TILEC_I32) {
        add_widened(g, sum, args[0]);
    } else if (factor < 0) {
        add_term(g, sum, old);
    } else if (args[!factor]->op != OP_CAST && part_of(g, old) == FIXED) {
        join(&g->r->b, OP_ADD, &sum->parts[STEPS], rewritten(g->r, old));
    } else {
        add_scaled(g, sum, args[!factor], rewritten(g->r, args[factor]));
    }
}

/* Shared memory is small, so its offsets keep fewer registers: one for all that is fixed. */
static struct node *regroup_offset(struct regrouping g, struct node *old, uint64_t *imm) {
    static const enum part orders[][PARTS] = {{FIXED, MOVING, STEPS, OWN_FIXED, OWN_MOVING},
                                              {FIXED, STEPS, OWN_FIXED, MOVING, OWN_MOVING}};
    struct sum sum = {0};
    struct node *total = NULL;
    gather(&g, &sum, old);
    for (int i = 0; i < PARTS; i++)
        join(&g.r->b, OP_ADD, &total, sum.parts[orders[old->type.elem != TILEC_I64][i]]);
    if (old->type.elem == TILEC_I64 && sum.constant < SMALL) *imm += sum.constant, sum.constant = 0;
    join(&g.r->b, OP_ADD, &total, ir_integer(&g.r->b, old->type.elem, (int64_t)sum.constant));
    return total;
}

/* ---- Guards ---- */

static void gather_terms(struct regrouping *g, struct node *terms[PARTS], struct node *old) {
    if (old->op == OP_AND && ++g->visits < MOST_VISITS) {
        gather_terms(g, terms, old->args[0]);
        gather_terms(g, terms, old->args[1]);
    } else {
        join(&g->r->b, OP_AND, &terms[part_of(g, old)], rewritten(g->r, old));
    }
}

static struct node *regroup_guard(struct regrouping g, struct node *old) {
    static const enum part order[] = {FIXED, OWN_FIXED, MOVING, OWN_MOVING};
    struct node *terms[PARTS] = {0}, *all = NULL;
    gather_terms(&g, terms, old);
    for (int i = 0; i < COUNT_OF(order); i++) join(&g.r->b, OP_AND, &all, terms[order[i]]);
    return all;
}

/* ---- The pass ---- */

static bool is_word(struct type type) {
    return !type.rank && (type.elem == TILEC_I32 || type.elem == TILEC_U32);
}

static struct node *only_value(struct builder *b, struct node *node) {
    if (node->op == OP_LT && is_word(node->args[0]->type)) {
        struct range x = ir_range(node->args[0]), y = ir_range(node->args[1]);
        return x.high < y.low || x.low >= y.high ? ir_bool(b, x.high < y.low) : node;
    }
    if (node->op != OP_SHR || !is_word(node->type)) return node;
    struct range range = ir_range(node);
    return range.low == range.high ? ir_integer(b, node->type.elem, range.low) : node;
}

static bool regroup(struct rewriter *r, struct node *old) {
    if (old->op == OP_LT || old->op == OP_SHR)
        return rewrite_as(r, old, only_value(&r->b, rewrite_copy(r, old)));
    if (old->op == OP_AND && old->type.elem == TILEC_BOOL)
        return rewrite_as(r, old, regroup_guard(regrouping_at(r, old), old));
    if (!is_plain_access(old)) return false;

    struct node **args = rewritten_args(r, old, 0);
    struct attrs at = old->at;
    args[0] = regroup_offset(regrouping_at(r, old), old->args[0], &at.imm);
    return rewrite_as(r, old, ir_node(&r->b, old->op, old->type, at, old->arg_count, args));
}

void pass_addresses(struct kernel *kernel) {
    if (!kernel->target->needs_hoisting) return;
    struct origin *origins = NODE_TABLE(kernel, struct origin);
    ir_walk(kernel->body, trace_node, origins);
    ir_rewrite(kernel, regroup, origins);
    pass_prune(kernel);
}
