/* Makes one loop of a nest in which only the innermost does any work, such as a convolution's over
 * its taps and channels. The pass `pipeline` can then load ahead across the ends of the inner
 * loops. A producer does that anyway, so a nest that TMA feeds stays as it is. */
#include "gpu/passes.h"
#include "gpu/schedule/schedule.h"
#include "passes/passes.h"

enum { DEEPEST = 4 };

struct nest {
    struct node *loops[DEEPEST]; /* from the outermost in */
    int depth;
};

static const struct block *body_of(const struct node *loop) { return loop->control->blocks[0]; }

static bool is_regular(const struct node *loop, const struct node *outermost) {
    return loop->op == OP_FOR && loop->args[0]->type.elem == TILEC_I32 &&
           loop->args[2]->op == OP_CONST && !ir_is_inside(loop->args[0], body_of(outermost)) &&
           !ir_is_inside(loop->args[1], body_of(outermost));
}

/* The loop that ends the body, if all else there is arithmetic, and it alone carries the values. */
static struct node *only_inner_loop(const struct uses *uses, const struct node *loop) {
    struct node *inner = body_of(loop)->last->prev;
    if (!inner || inner->op != OP_FOR || inner->arg_count != loop->arg_count) return NULL;
    for (const struct node *node = inner->prev; node; node = node->prev)
        if (!op_is(node->op, PURE) || node->op == OP_DOT) return NULL;
    for (int i = 0; i < loop->control->result_count; i++)
        if (loop_initial(inner, i) != loop_carried(loop, i) ||
            uses[loop_carried(loop, i)->id].users.count > 1 ||
            loop_next(loop, i) != inner->control->results[i])
            return NULL;
    return inner;
}

static bool needs_workers_to_load(const struct kernel *kernel, const struct block *body) {
    EACH_NODE(node, body) {
        for (int side = 0; node->op == OP_DOT && side < 2; side++) {
            const struct node *load = untransposed(node->args[side]);
            if (load->op == OP_RESHAPE) load = load->args[0];
            if (load->op == OP_LOAD && load->block == body && obstacle_to_tma(kernel, load))
                return true;
        }
    }
    return false;
}

static struct node *count_trips(struct rewriter *r, const struct node *loop) {
    struct builder *b = &r->b;
    struct node **args = rewritten_args(r, loop, 0);
    for (int i = 0; i < 3; i++) args[i] = ir_cast(b, TILEC_I64, args[i]);
    struct node *length = ir_binary_imm(b, OP_MAX, ir_binary(b, OP_SUB, args[1], args[0]), 0);
    length = ir_binary(b, OP_ADD, length, ir_binary_imm(b, OP_SUB, args[2], 1));
    return ir_binary(b, OP_DIV, length, args[2]);
}

/* A count that would wrap stays huge, since no such nest ever ends. */
static struct node *times(struct builder *b, struct node *x, struct node *y) {
    struct node *most =
        ir_binary(b, OP_DIV, ir_integer(b, TILEC_I64, INT64_MAX), ir_binary_imm(b, OP_MAX, y, 1));
    return ir_binary(b, OP_MUL, ir_binary(b, OP_MIN, x, most), y);
}

static void flatten(struct rewriter *r, const struct nest *nest) {
    struct builder *b = &r->b;
    const struct node *outer = nest->loops[0], *inner = nest->loops[nest->depth - 1];
    struct node *trips[DEEPEST], *total = NULL;
    for (int i = 0; i < nest->depth; i++) {
        trips[i] = count_trips(r, nest->loops[i]);
        total = i ? times(b, total, trips[i]) : trips[i];
    }
    int count = outer->control->result_count;
    ir_begin_for(b, ir_integer(b, TILEC_I64, 0), total, ir_integer(b, TILEC_I64, 1), count,
                 rewritten_args(r, outer, 0) + 3);
    for (int i = 0; i < count; i++) rewrite_as(r, loop_carried(inner, i), b->block->args[1 + i]);

    struct node *left = ir_cast(b, TILEC_U64, b->block->args[0]);
    for (int i = nest->depth; i--;) {
        struct node **args = rewritten_args(r, nest->loops[i], 0), *trip = left;
        if (i) {
            left = ir_binary(b, OP_DIV, trip, ir_cast(b, TILEC_U64, trips[i]));
            trip = ir_binary(b, OP_SUB, trip,
                             ir_binary(b, OP_MUL, left, ir_cast(b, TILEC_U64, trips[i])));
        }
        struct node *travelled = ir_binary(b, OP_MUL, ir_cast(b, TILEC_I32, trip), args[2]);
        rewrite_as(r, body_of(nest->loops[i])->args[0], ir_binary(b, OP_ADD, args[0], travelled));
    }
    for (int i = 0; i + 1 < nest->depth; i++)
        for (struct node *node = body_of(nest->loops[i])->first; node != nest->loops[i + 1];
             node = node->next)
            rewrite_copy(r, node);
    rewrite_block(r, body_of(inner));
    struct node **results = ir_end(b, count, rewritten_args(r, body_of(inner)->last, 0));
    for (int i = 0; i < count; i++) rewrite_as(r, outer->control->results[i], results[i]);
}

static bool flatten_nest(struct rewriter *r, struct node *loop) {
    struct nest nest = {0};
    for (struct node *next = loop; next && nest.depth < DEEPEST && is_regular(next, loop);
         next = only_inner_loop(r->data, next))
        nest.loops[nest.depth++] = next;
    if (nest.depth < 2 || !needs_workers_to_load(r->b.kernel, body_of(nest.loops[nest.depth - 1])))
        return false;
    flatten(r, &nest);
    return true;
}

static void note_nest(struct node *node, void *found) {
    *(bool *)found |= node->op == OP_DOT && ir_loop_depth(node) > 1;
}

void pass_flatten(struct kernel *kernel) {
    bool found = false;
    ir_walk(kernel->body, note_nest, &found);
    if (!found || !target_has(kernel->target, HAS_ASYNC_COPY) || kernel->options.stages == 1)
        return;
    ir_rewrite(kernel, flatten_nest, (void *)ir_find_uses(kernel));
    pass_prune(kernel);
}
