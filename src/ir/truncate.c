/* With TILEC_TRUNCATE_BF16, a cast from f32 to bf16 that is only stored keeps the upper half of the
 * bits. Nothing is computed from the result, so the bias cannot add up within the kernel. */
#include "ir/passes.h"
#include "ir/rewrite.h"
#include "ir/uses.h"

static bool truncate_cast(struct rewriter *r, struct node *cast) {
    if (cast->op != OP_CAST || cast->type.elem != TILEC_BF16) return false;
    if (cast->args[0]->type.elem != TILEC_F32) return false;
    const struct uses *uses = (const struct uses *)r->data + cast->id;
    for (int i = 0; i < uses->users.count; i++)
        if (uses->users.items[i]->op != OP_STORE) return false;

    struct builder *b = &r->b;
    struct node *bits = ir_bitcast(b, TILEC_U32, rewritten(r, cast->args[0]));
    bits = ir_cast(b, TILEC_U16, ir_binary_imm(b, OP_SHR, bits, 16));
    return rewrite_as(r, cast, ir_bitcast(b, TILEC_BF16, bits));
}

void pass_truncate(struct kernel *kernel) {
    if (kernel->options.flags & TILEC_TRUNCATE_BF16)
        ir_rewrite(kernel, truncate_cast, (void *)ir_find_uses(kernel));
}
