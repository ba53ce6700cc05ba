/* With TILEC_TRUNCATE_BF16, a cast from f32 to bf16 that is only stored keeps the upper half of the
 * bits. Nothing is computed from the result, so the bias cannot add up within the kernel. */
#include "ir/rewrite.h"
#include "ir/uses.h"
#include "passes/passes.h"

static bool truncate_cast(struct rewriter *r, struct node *cast) {
    if (cast->op != OP_CAST || cast->type.elem != TILEC_BF16) return false;
    if (cast->args[0]->type.elem != TILEC_F32) return false;
    const struct uses *uses = (const struct uses *)r->data + cast->id;
    for (int i = 0; i < uses->users.count; i++)
        if (uses->users.items[i]->op != OP_STORE) return false;
    return rewrite_as(r, cast, ir_truncate_to_bf16(&r->b, rewritten(r, cast->args[0])));
}

void pass_truncate(struct kernel *kernel) {
    if (kernel->options.flags & TILEC_TRUNCATE_BF16)
        ir_rewrite(kernel, truncate_cast, (void *)ir_find_uses(kernel));
}
