#include "compile/cost.h"

#include "cpu/cost.h"
#include "gpu/cost.h"
#include "ir/build.h"
#include "plan/estimate.h"
#include "plan/formula.h"

enum { MAX_PASSAGES = 32 };

static bool tests_for_nan(const struct node *test) {
    while (test->op == OP_RESHAPE) test = test->args[0];
    return test->op == OP_NE && test->args[0] == test->args[1];
}

/* Each side of a branch is taken half of the time, unless one is known to be rare. */
static double share_of_side(const struct node *branch, int side) {
    int odds = tests_for_nan(branch->args[0]) ? UNLIKELY : (int)branch->at.imm;
    return odds ? odds == (side ? UNLIKELY : LIKELY) : 0.5;
}

static void add_block(struct kernel *kernel, struct estimate *estimate, int index,
                      const struct block *block, double share) {
    struct passage *own = &estimate->passages.items[index];
    struct pass_cycles cycles =
        (kernel->target->kind == TARGET_GPU ? gpu_block_cycles : cpu_block_cycles)(kernel, block);
    add_cycles(&own->cycles, share, cycles);
    EACH_NODE(node, block) {
        for (int side = 0; node->op == OP_IF && side < node->control->block_count; side++)
            add_block(kernel, estimate, index, node->control->blocks[side],
                      share * share_of_side(node, side));
        if (!ir_is_loop(node) || estimate->passages.count == MAX_PASSAGES) continue;
        struct passage loop = {.outer = index};
        for (int i = 0; node->op == OP_FOR && i < 3; i++)
            loop.range[i] = formula_with_guesses(kernel, node->args[i]);
        LIST_PUSH(&kernel->job->kept, estimate->passages, loop);
        add_block(kernel, estimate, estimate->passages.count - 1, node->control->blocks[0], share);
    }
}

static const struct formula *count_bytes(struct kernel *kernel) {
    struct builder b = ir_begin_body(kernel);
    struct node *total = ir_integer(&b, TILEC_I64, 0);
    for (int i = 0; i < kernel->tensors.count; i++) {
        const struct tensor *tensor = &kernel->tensors.items[i];
        if (tensor->argument >= kernel->argument_count) continue;
        struct node *bytes = ir_integer(&b, TILEC_I64, elem_bytes(tensor->elem));
        for (int axis = 0; axis < tensor->rank; axis++)
            bytes = ir_binary(&b, OP_MUL, bytes, ir_cast(&b, TILEC_I64, tensor->extents[axis]));
        total = ir_binary(&b, OP_ADD, total, bytes);
    }
    return formula_with_guesses(kernel, total);
}

struct estimate cost_of(struct kernel *kernel) {
    const struct plan *plan = kernel->plan;
    struct estimate estimate = {plan->grid_axes, .cores = kernel->target->cores, .resident = 1,
                                .handicap = 1};
    for (int axis = 0; axis < plan->grid_axes; axis++) estimate.grid[axis] = plan->grid[axis];
    LIST_PUSH(&kernel->job->kept, estimate.passages, (struct passage){.outer = -1});
    add_block(kernel, &estimate, 0, kernel->body, 1);
    if (kernel->target->kind == TARGET_GPU)
        gpu_finish_estimate(kernel, &estimate);
    else
        cpu_finish_estimate(&estimate);
    estimate.bytes = count_bytes(kernel);
    return estimate;
}
