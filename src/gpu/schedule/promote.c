/* Takes products of 8-bit numbers to the tensor cores of f16, where no unit of their own will do.
 * That is exact: f16 holds every such number, and f32 the sums of integers that are not too many.
 */
#include "gpu/passes.h"
#include "gpu/schedule/schedule.h"
#include "passes/passes.h"

/* How many products of such integers are sure to add up within the 24 bits of an f32. */
static int exact_depth(tilec_type type) { return 1 << (24 - (elem_is_signed(type) ? 14 : 16)); }

/* The cast goes next to the load, where it leaves the rows as they lie. */
static struct node *as_f16(struct rewriter *r, struct node *old) {
    if (old->op != OP_TRANSPOSE) return ir_cast(&r->b, TILEC_F16, rewritten(r, old));
    return ir_transpose(&r->b, as_f16(r, old->args[0]));
}

static bool promote(struct rewriter *r, struct node *dot) {
    struct builder *b = &r->b;
    if (dot->op != OP_DOT || elem_bytes(dot->args[0]->type.elem) != 1) return false;
    const struct kernel *kernel = b->kernel;
    int threads = kernel->options.threads ? kernel->options.threads : kernel->target->max_threads;
    tilec_type input = dot->args[0]->type.elem;
    bool whole = elem_is_integer(input);
    if (best_unit(kernel, dot, input, threads) || !best_unit(kernel, dot, TILEC_F16, threads) ||
        (whole && type_extent(dot->args[0]->type, 1) > exact_depth(input)))
        return false;

    struct node *left = as_f16(r, dot->args[0]), *right = as_f16(r, dot->args[1]);
    struct node *before = rewritten(r, dot->args[2]);
    struct node *sums = whole ? ir_broadcast(b, ir_real(b, TILEC_F32, 0), dot->type) : before;
    sums = ir_node(b, OP_DOT, sums->type, dot->at, ARGS(left, right, sums));
    return rewrite_as(
        r, dot, whole ? ir_binary(b, OP_ADD, before, ir_cast(b, dot->type.elem, sums)) : sums);
}

static void find_bytes(struct node *node, void *found) {
    *(bool *)found |= node->op == OP_DOT && elem_bytes(node->args[0]->type.elem) == 1;
}

void pass_promote(struct kernel *kernel) {
    bool found = false;
    ir_walk(kernel->body, find_bytes, &found);
    if (!found || target_matrix_support(kernel->target, TILEC_F16) != 2) return;
    ir_rewrite(kernel, promote, NULL);
    pass_prune(kernel);
}
