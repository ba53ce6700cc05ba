/* A search's results beside a file of each query's true neighbours, best first. */
#pragma once

#include "vectors.h"

/* The first k ids for each query, for the caller to free. Fails if the file does not suit these. */
int64_t *read_true_ids(const char *path, const struct vectors *queries, const struct vectors *base,
                       int64_t k);

/* The share of the true ids that were found for their queries. It sorts each query's true ids. */
double recall_of(const int64_t *found, int64_t *true_ids, int64_t queries, int64_t k);
