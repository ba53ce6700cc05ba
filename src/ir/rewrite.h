/* Most passes build a new body from the old one, a node at a time. What they leave alone is copied
 * through the builder, so every pass also folds and shares. */
#pragma once

#include "ir/build.h"

struct rewriter {
    struct builder b;
    const struct block *old_body;
    struct node **map; /* from an old node's id to its new value */

    /* Called for each old node but yields, in order. It builds what stands for the node, calls
     * rewrite_as if that has a value, and returns true; or returns false to have it copied. */
    bool (*rule)(struct rewriter *r, struct node *old);
    void *data;
};

/* Rewrites the whole body. */
void ir_rewrite(struct kernel *kernel, bool (*rule)(struct rewriter *, struct node *), void *data);

/* The same in steps, for a pass that puts something around the body or copies it twice. It ends
 * with ir_end_body. rewrite_block leaves out the block's yield. */
struct rewriter rewrite_begin(struct kernel *kernel, bool (*rule)(struct rewriter *, struct node *),
                              void *data);
void rewrite_block(struct rewriter *r, const struct block *old);

/* The new value of an old node. */
static inline struct node *rewritten(const struct rewriter *r, struct node *old) {
    return old->block ? r->map[old->id] : old;
}

/* Returns true, for a rule to return. */
static inline bool rewrite_as(struct rewriter *r, const struct node *old, struct node *value) {
    r->map[old->id] = value;
    return true;
}

/* The new values of an old node's operands, with room for `extra` more. */
struct node **rewritten_args(struct rewriter *r, const struct node *old, int extra);

/* Copies the node, applying the rule to the blocks in it. Returns the copy. */
struct node *rewrite_copy(struct rewriter *r, struct node *old);

/* Copies a node ahead of its turn, after those of its operands that have not been copied. */
void rewrite_with_operands(struct rewriter *r, struct node *old);

/* The two ends of copying a loop, for a rule that fills in the block itself. */
struct node *rewrite_open(struct rewriter *r, const struct node *old);
void rewrite_close(struct rewriter *r, const struct node *old);
