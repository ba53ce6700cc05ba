/* The last resort for products whose operands do not fit in shared memory together. They stay in
 * registers, and go through it in slices along K, one product for each. */
#include "gpu/passes.h"
#include "gpu/schedule/schedule.h"

static bool split_product(struct rewriter *r, struct node *dot) {
    if (dot->op != OP_DOT) return false;
    struct builder *b = &r->b;
    struct node **args = rewritten_args(r, dot, 0), *sum = args[2];
    int depth = type_extent(args[0]->type, 1), least = dot->at.unit ? dot->at.unit->k : 1;
    int bytes_for_one = (type_bytes(args[0]->type) + type_bytes(args[1]->type)) / depth;

    /* A slice may need room to move between layouts, too. Even a small product is halved, so that
     * no operand stays in shared memory for a whole loop. */
    int size = max_int(least, depth / 2);
    while (size > least && size * bytes_for_one > b->kernel->target->shared_bytes / 2) size /= 2;
    for (int k = 0; k < depth; k += size) {
        struct node *left = ir_slice(b, args[0], 1, k, size),
                    *right = ir_slice(b, args[1], 0, k, size);
        sum = ir_node(b, OP_DOT, dot->type, dot->at, ARGS(left, right, sum));
    }
    return rewrite_as(r, dot, sum);
}

void pass_split(struct kernel *kernel) {
    if (kernel->lenient && spare_shared_bytes(kernel) < 0) ir_rewrite(kernel, split_product, NULL);
}
