/* Stream-K, for the pass `persist`. */
#pragma once

#include "ir/rewrite.h"

/* The loop along which the kernel's programs can be cut, or NULL. */
struct node *find_divisible_loop(struct kernel *kernel);

struct cutting {
    struct node *loop;
    int arrivals, parts; /* the hidden tensors */

    /* All are u32. The group's share is a range of the steps of all cut programs, end to end. */
    struct node *cut, *steps, *share, *begin, *end;
    struct node *pieces; /* how many programs that reaches into: at most two */
    struct node *number; /* among the cut programs: of the first of those, and then of a turn's */
    struct node *is_cut; /* a bool, for a turn */
};

/* Fills in the plan too. */
struct cutting begin_cutting(struct rewriter *r, struct node *loop);

/* Copies the old body, with the loop shortened to this group's share. What follows the loop is done
 * by whichever group is the last to finish its part. */
void copy_cut_body(struct rewriter *r, const struct cutting *cutting);
