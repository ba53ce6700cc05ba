/* Regions: the stretches of a tensor's rows that some loads read between them. One TMA copy brings
 * a region to shared memory as it is, and each load becomes a `peek` at it, in any layout. So the
 * scales and the codes of a block format travel together, whatever views and indices pick them. */
#pragma once

#include "gpu/linear.h"
#include "ir/rewrite.h"

struct region {
    const struct block *block;
    int tensor; /* the one that is viewed */

    /* The corner. On the unit axis its scalar counts `stride` bytes, and it has no constant. */
    struct coordinate {
        struct node *scalar; /* or NULL */
        int32_t constant;
    } corner[MAX_AXES];
    int stride;
    struct node *extent; /* in those strides; NULL with no scalar */

    int row_axis, rows; /* -1 and 1 for a single row */
    int low, high;      /* the bytes of a row that are read, from the corner */
    int read_bytes;     /* by all the loads together, in a row */

    struct node *offset; /* once it has been made: of the corner in the array */
    bool streamed;       /* as in struct box */
    int array;
};

/* The region of one load, if a TMA copy can stand in for it. */
bool region_of_load(const struct kernel *kernel, const struct node *load, struct region *region);

/* Widens the first to hold the second, if they have one corner. */
bool region_absorb(struct region *region, const struct region *other);

/* What it takes in shared memory; 0 if it is too large for a copy, or mostly gaps. */
int region_bytes(const struct kernel *kernel, const struct region *region);

/* Builds what stands for an old load of the region, and before the first the region itself. */
struct node *region_peek(struct rewriter *r, struct region *region, const struct node *load);
