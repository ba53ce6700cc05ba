/* The host's side of the operations on vectors. */
#pragma once

#include "ops/core/route.h"

enum { KNN_QUERIES = 1024 }; /* the most that are searched for at once */

extern const char *const metric_names[];

tilec_status search_prepare(struct invocation *in);
tilec_status distances_route(struct route *route);
tilec_status knn_route(struct route *route);
tilec_status knn_merge_route(struct route *route);
