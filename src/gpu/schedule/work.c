#include "gpu/schedule/work.h"

#include "gpu/schedule/schedule.h"

static void add_product(const struct kernel *kernel, const struct node *dot, struct work *work) {
    const struct rates *rates = &kernel->target->rates;
    struct type left = dot->args[0]->type;
    double terms = (double)type_count(dot->type) * type_extent(left, 1);
    if (dot->at.unit)
        work->matrix += terms * elem_bytes(left.elem) / 2 / rates->matrix;
    else
        work->lanes += terms / rates->lanes;
    for (int side = 0; side < 2; side++) {
        const struct node *operand = untransposed(dot->args[side]);
        if (operand->op == OP_LOAD && type_extent(dot->type, 1 - side) <= FEW_SHARERS &&
            type_extent(dot->type, 1 - side) < type_extent(dot->type, side))
            work->fresh += type_bytes(operand->type);
    }
}

void work_add(const struct kernel *kernel, const struct node *node, struct work *work) {
    if (node->op == OP_DOT) add_product(kernel, node, work);
    if (node->op == OP_LOAD) work->bytes += type_bytes(node->type);
    if (node->op == OP_REGION) {
        const struct box *box = &kernel->plan->boxes.items[node->at.imm];
        work->bytes += box_bytes(box);
        work->fresh += box->streamed * box_bytes(box);
    }
    /* Narrow elements are taken several at a time. */
    if (op_is(node->op, EACH) && node->type.rank)
        work->lanes += type_bytes(node->type) / 4.0 / kernel->target->rates.lanes;
}

double work_cycles(const struct target *target, const struct work *work) {
    return larger(larger(work->matrix, work->lanes), work->bytes / target->rates.cache);
}
