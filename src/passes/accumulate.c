/* x + dot(a, b, 0) becomes dot(a, b, x), where the sum is the product's only use and stands in the
 * same block. It runs first, since every lowering of `dot` wants the accumulator. */
#include "ir/rewrite.h"
#include "ir/uses.h"
#include "passes/passes.h"

static bool accumulate(struct rewriter *r, struct node *sum) {
    const struct uses *uses = r->data;
    for (int side = 1; sum->op == OP_ADD && side >= 0; side--) {
        struct node *dot = sum->args[side];
        if (dot->op != OP_DOT || !ir_equals(dot->args[2], 0)) continue;
        if (uses[dot->id].users.count != 1 || dot->block != sum->block) continue;
        struct node **args = rewritten_args(r, dot, 0);
        args[2] = rewritten(r, sum->args[1 - side]);
        r->b.place = dot->place;
        return rewrite_as(r, sum, ir_node(&r->b, OP_DOT, dot->type, dot->at, 3, args));
    }
    return false;
}

void pass_accumulate(struct kernel *kernel) {
    ir_rewrite(kernel, accumulate, (void *)ir_find_uses(kernel));
    pass_prune(kernel);
}
