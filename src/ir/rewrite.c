#include "ir/rewrite.h"

struct rewriter rewrite_begin(struct kernel *kernel, bool (*rule)(struct rewriter *, struct node *),
                              void *data) {
    struct rewriter r = {.old_body = kernel->body, .rule = rule, .data = data};
    r.map = NODE_TABLE(kernel, struct node *);
    r.b = ir_begin_body(kernel);
    return r;
}

void rewrite_block(struct rewriter *r, const struct block *old) {
    for (struct node *node = old->first; node->op != OP_YIELD; node = node->next) {
        r->b.place = node->place;
        if (!r->rule || !r->rule(r, node)) rewrite_copy(r, node);
    }
}

void ir_rewrite(struct kernel *kernel, bool (*rule)(struct rewriter *, struct node *), void *data) {
    struct rewriter r = rewrite_begin(kernel, rule, data);
    rewrite_block(&r, r.old_body);
    ir_end_body(&r.b);
}

struct node **rewritten_args(struct rewriter *r, const struct node *old, int extra) {
    struct node **args =
        NEW_ARRAY(&r->b.kernel->job->scratch, struct node *, old->arg_count + extra);
    for (int i = 0; i < old->arg_count; i++) args[i] = rewritten(r, old->args[i]);
    return args;
}

struct node *rewrite_open(struct rewriter *r, const struct node *old) {
    struct builder *b = &r->b;
    struct node **args = rewritten_args(r, old, 0);
    struct node *copy =
        old->op == OP_FOR ? ir_begin_for(b, args[0], args[1], args[2], old->arg_count - 3, args + 3)
        : old->op == OP_WHILE ? ir_begin_while(b, old->arg_count, args)
        : old->op == OP_IF    ? ir_begin_if(b, args[0])
                              : ir_begin_role(b, old->at);
    copy->at = old->at;
    const struct block *block = old->control->blocks[0];
    for (int i = 0; i < block->arg_count; i++) rewrite_as(r, block->args[i], b->block->args[i]);
    return copy;
}

void rewrite_close(struct rewriter *r, const struct node *old) {
    const struct control *control = old->control;
    const struct node *yield = control->blocks[control->block_count - 1]->last;
    struct node **results = ir_end(&r->b, yield->arg_count, rewritten_args(r, yield, 0));
    for (int i = 0; i < control->result_count; i++) rewrite_as(r, control->results[i], results[i]);
}

struct node *rewrite_copy(struct rewriter *r, struct node *old) {
    if (!old->control) {
        struct node **args = rewritten_args(r, old, 0);
        return r->map[old->id] = ir_node(&r->b, old->op, old->type, old->at, old->arg_count, args);
    }
    struct node *copy = rewrite_open(r, old);
    struct block *const *blocks = old->control->blocks;
    rewrite_block(r, blocks[0]);
    if (old->op == OP_IF) {
        ir_else(&r->b, blocks[0]->last->arg_count, rewritten_args(r, blocks[0]->last, 0));
        rewrite_block(r, blocks[1]);
    }
    rewrite_close(r, old);
    return copy;
}

void rewrite_with_operands(struct rewriter *r, struct node *old) {
    for (int i = 0; i < old->arg_count; i++)
        if (!rewritten(r, old->args[i])) rewrite_with_operands(r, old->args[i]);
    r->b.place = old->place;
    rewrite_copy(r, old);
}
