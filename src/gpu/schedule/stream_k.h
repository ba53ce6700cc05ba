/* Stream-K, for the pass `persist`. */
#pragma once

#include "ir/rewrite.h"

/* The loop along which the kernel's programs can be cut, or NULL. */
struct node *find_divisible_loop(struct kernel *kernel);

/* The nodes are u32, but for the last. */
struct cutting {
    struct node *loop;
    int arrivals, sums;                       /* the hidden tensors */
    struct node *cut, *first, *later, *parts; /* as in struct shares */
    struct node *pieces;                      /* how many parts of programs this group has */
    struct node *stride;                      /* between their programs */
    struct node *part;                        /* which of its program's each is */
    struct node *number; /* among the cut programs: of the first piece's, and then of a turn's */
    struct node *is_cut; /* a turn's */
};

/* Both fill in the plan. The first needs the old body. */
void describe_step(struct kernel *kernel, const struct node *loop);
struct cutting begin_cutting(struct rewriter *r, struct node *loop);

/* Copies the old body, with the loop shortened to this group's part. What follows the loop is done
 * by whichever group is the last to finish its part. */
void copy_cut_body(struct rewriter *r, const struct cutting *cutting);
