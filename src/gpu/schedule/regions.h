/* One TMA copy brings a region (passes/regions.h) to shared memory as it is, or else the workers
 * do. Each of its loads becomes a `peek` at it, in any layout. */
#pragma once

#include "gpu/schedule/schedule.h"
#include "passes/regions.h"

/* As region_add, but NULL also if the producer
 * cannot copy the load so; `needs_workers` is from find_what_needs_workers. */
struct region *place_load(const struct kernel *kernel, const uint8_t *needs_workers,
                          struct regions *regions, const struct node *load);

/* What it takes in shared memory; 0 if it is too large for a copy, or mostly gaps. */
int region_bytes(const struct kernel *kernel, const struct region *region);

/* Builds what stands for an old load of the region, and before the first the region itself. */
struct node *region_peek(struct rewriter *r, struct regions *all, struct region *region,
                         const struct node *load);
