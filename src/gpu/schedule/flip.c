/* A warpgroup's unit takes rows 64 at a time, but columns 8 at a time. So a product whose rows are
 * no multiple of that is transposed, if its columns are one. It must only add up windows in a loop:
 * then no operand moves, and the sums are turned once, as they leave. */
#include "gpu/passes.h"
#include "gpu/schedule/schedule.h"
#include "passes/passes.h"

enum { LEAST_ROWS = 16 };

static bool suits_columns_alone(const struct kernel *kernel, const struct node *dot) {
    const struct target *target = kernel->target;
    for (const struct matrix_unit *unit = target->units; unit < target->units + target->unit_count;
         unit++)
        if (unit->subgroups > 1 && unit->input == dot->args[0]->type.elem &&
            unit_is_allowed(unit, kernel->options.flags))
            return type_length(dot->type, 0) % unit->m &&
                   type_length(dot->type, 1) % unit->m == 0 &&
                   (!unit->along_k ||
                    (lies_along_k(kernel, dot, 0) && lies_along_k(kernel, dot, 1)));
    return false;
}

static bool flip_product(struct rewriter *r, struct node *dot) {
    struct builder *b = &r->b;
    const struct uses *uses = r->data;
    if (dot->op != OP_DOT || dot->args[2]->op != OP_BLOCK_ARG || uses[dot->id].users.count != 1 ||
        uses[dot->id].users.items[0]->op != OP_YIELD || type_length(dot->type, 0) < LEAST_ROWS ||
        !suits_columns_alone(b->kernel, dot))
        return false;
    for (int side = 0; side < 2; side++) {
        const struct node *load = untransposed(dot->args[side]);
        if (load->op != OP_LOAD || load->block != dot->block || obstacle_to_tma(b->kernel, load))
            return false;
    }
    struct node **args = rewritten_args(r, dot, 0);
    for (int i = 0; i < 3; i++) args[i] = ir_transpose(b, args[i]);
    struct node *sums = ir_node(b, OP_DOT, args[2]->type, (struct attrs){.transposed = true},
                                ARGS(args[1], args[0], args[2]));
    return rewrite_as(r, dot, ir_transpose(b, sums));
}

void pass_flip(struct kernel *kernel) {
    if (!target_has(kernel->target, HAS_TMA) || kernel->lenient ||
        !leaves_room_for_producer(kernel))
        return;
    ir_rewrite(kernel, flip_product, (void *)ir_find_uses(kernel));
    pass_prune(kernel);
}
