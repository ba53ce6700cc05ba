/* Regions: the stretches of a tensor's rows that some loads read between them. The scales and the
 * codes of a block format lie in one, whatever views and indices pick them, and so can be fetched
 * together. */
#pragma once

#include "passes/linear.h"

enum { MAX_REGIONS = 4 };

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
    int loads;

    struct node *made; /* by a pass, for its loads to read; or NULL */

    /* For a GPU. */
    bool streamed;    /* as in struct box */
    bool for_product; /* its loads make a computed operand */
    bool held;        /* it is a vector beside products, and lasts through its block */
    int array;
};

struct regions {
    struct region items[MAX_REGIONS];
    int count;
};

/* Where a load's elements lie, from its region's corner. */
struct pattern {
    int32_t rows[MAX_TILE_BITS], bytes[MAX_TILE_BITS];
};

/* The region of one load. False if it has none. */
bool region_describe(const struct kernel *kernel, const struct node *load, struct region *region,
                     struct pattern *pattern);

/* The region in the list that holds a load now, widened or added for it; or NULL. */
struct region *region_add(const struct kernel *kernel, struct regions *regions,
                          const struct node *load);
