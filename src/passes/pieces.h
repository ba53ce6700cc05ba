/* A tile of any extents, as pieces whose extents are powers of two. On each axis the pieces get
 * smaller, so each starts at a multiple of its own size: 112 is 64, 32 and 16. */
#pragma once

#include "ir/rewrite.h"

struct piece {
    struct type type;
    int start[MAX_RANK];
};

struct cutter {
    struct rewriter r;
    bool only_pads;        /* each tile is one piece */
    struct node ***pieces; /* by an old node's id, in row-major order */
};

/* How far the pieces reach on an axis. The last may end in padding. */
int pieces_reach(const struct cutter *c, struct type type, int axis);
int count_pieces(const struct cutter *c, struct type type);
struct piece piece_at(const struct cutter *c, struct type type, int number);

/* The same piece on the other axes, and on this one the piece of `type` that has this start. */
struct piece piece_moved(const struct cutter *c, struct piece piece, struct type type, int axis,
                         int start);

/* The new value of any aligned part of an old tile. A scalar is the same in all parts. */
struct node *part_of(struct cutter *c, struct node *old, struct piece part);
