/* Plans the launches of kernels/grouping.tile. */
#include "ops/core/declare.h"
#include "ops/search/search.h"

enum { MOST_COUNTS = 1 << 22 };

/* A GPU's program waits for memory at each step, so it needs short shares. */
tilec_tensor take_counts(struct route *route, int64_t places, int64_t groups) {
    bool on_gpu = route->target->kind == TARGET_GPU;
    int64_t shares = least((on_gpu ? 8 : 2) * (int64_t)route->target->cores,
                           places / most(groups / 16, on_gpu ? 256 : 4096));
    shares = least(shares, MOST_COUNTS / (groups + 1));
    return ROUTE_SCRATCH(route, TILEC_I32, most(shares, 1), groups + 1);
}

tilec_status group_by_label(struct route *route, const tilec_tensor *counts,
                            const tilec_tensor *labels, const tilec_tensor *starts,
                            const tilec_tensor *members) {
    tilec_arg by = tilec_tensor_arg("labels", labels), tally = tilec_tensor_arg("counts", counts);
    tilec_arg first = tilec_tensor_arg("starts", starts);
    TRY(ROUTE_LAUNCH(route, "group_places", by, tally, tilec_tensor_arg("starts", NULL),
                     tilec_tensor_arg("members", NULL)));
    TRY(ROUTE_LAUNCH(route, "group_totals", tally, first));
    TRY(ROUTE_LAUNCH(route, "group_starts", first));
    return ROUTE_LAUNCH(route, "group_places", by, tally, first,
                        tilec_tensor_arg("members", members));
}

static tilec_status ivf_lists_prepare(struct invocation *in) {
    if (invocation_has(in, "lists")) {
        int64_t lists = invocation_integer(in, "lists", 0);
        if (lists < 0 || lists >= INT32_MAX)
            return invocation_refuse(in, "'lists' must be from 0 to 2^31 - 2");
        TRY(invocation_learn(in, 'S', lists + 1, "lists"));
    }
    if (!invocation_knows(in, 'S') || invocation_value(in, 'S')) return TILEC_OK;
    return invocation_refuse(in, "'starts' is empty, but must end with the last list's end");
}

static tilec_status ivf_lists_route(struct route *route) {
    tilec_tensor counts =
        take_counts(route, invocation_value(route->in, 'N'), invocation_value(route->in, 'S') - 1);
    return group_by_label(route, &counts, route_tensor(route, "labels"),
                          route_tensor(route, "starts"), route_tensor(route, "members"));
}

/* Sorts rows into lists by their labels. List n has the rows from members[starts[n]] to just before
 * members[starts[n + 1]], in ascending order. Rows whose labels name no list come after the last.
 */
OPERATION(ivf_lists,
          (IN(labels, 'I', "N"), OUT(starts, TILEC_I32, "S"), OUT(members, TILEC_I32, "N")),
          (DERIVED(lists, TILEC_I32, "S - 1")), .file = "grouping", .is_uncommon = true,
          .prepare = ivf_lists_prepare, .route = ivf_lists_route)
