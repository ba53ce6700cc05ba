/* Refuses conversions that would destroy a file's data, where a cast would saturate, truncate or
 * flush to zero without a word. Rounding to a float type is what the user asks for, and passes. */
#pragma once

#include "array.h"

/* What a cast to the type makes of one value. */
double round_to(tilec_type type, double value);

/* The values that decide whether all survive. It starts with only the first four members. */
struct conversion {
    const char *path;
    tilec_type from, to;
    bool each_vector; /* must survive by itself, since only its direction counts */

    double least, greatest; /* of the finite values and 0 */
    double far, near;       /* the elements of a vector and of the first one that differ most */
};

/* False where every value of one type is a value of the other. */
bool conversion_may_lose(const struct conversion *conversion);

/* Looks at a vector. `first` is NULL, or the first vector of a file whose vectors must not all
 * become alike. Strides are in elements. */
void conversion_see(struct conversion *conversion, const void *vector, const void *first,
                    int64_t count, int64_t stride);

/* Comes after the last vector. Both functions fail with the value at fault. */
void conversion_judge(const struct conversion *conversion);
