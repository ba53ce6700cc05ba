/* Regions: the stretches of a tensor's rows that some loads read between them. One TMA copy brings
 * a region to shared memory as it is, and each load becomes a `peek` at it, in any layout. So the
 * scales and the codes of a block format travel together, whatever views and indices pick them. */
#pragma once

#include "gpu/linear.h"
#include "gpu/schedule/schedule.h"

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
    bool for_product;    /* its loads make a computed operand */
    int loads;
    int array;
};

struct regions {
    struct region items[MAX_REGIONS];
    int count;
};

/* The region in the list that holds a load now, widened or added for it. NULL if the producer
 * cannot copy the load so; `needs_workers` is from find_what_needs_workers. */
struct region *place_load(const struct kernel *kernel, const uint8_t *needs_workers,
                          struct regions *regions, const struct node *load);

/* What it takes in shared memory; 0 if it is too large for a copy, or mostly gaps. */
int region_bytes(const struct kernel *kernel, const struct region *region);

/* Builds what stands for an old load of the region, and before the first the region itself. */
struct node *region_peek(struct rewriter *r, struct region *region, const struct node *load);
