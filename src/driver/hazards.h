/* Launches may overlap unless one writes memory that the other touches. A driver keeps what those
 * since its last barrier have touched, and asks before each launch whether it needs another. */
#pragma once

#include "driver/driver.h"

struct footprint {
    int count;
    struct range_of_bytes {
        uint64_t start, end;
        bool written;
    } ranges[2 * MAX_ARGUMENTS];
};

/* A bit for each of the plan's tensors that the kernel may write. */
uint64_t written_tensors(const struct kernel *kernel);

void find_footprint(const struct plan *plan, uint64_t written, const struct call *call,
                    struct footprint *footprint);

bool footprints_clash(const struct footprint *earlier, const struct footprint *launch);

/* False, with nothing added, if there is no room. Then it takes a barrier to make some. */
bool add_footprint(struct footprint *earlier, const struct footprint *launch);
