#include "ops/core/radix.h"

#include "ops/core/runs.h"

#include <math.h>

enum {
    LEAST_ROOM = 256,
    BYTES_FOR_A_KEY = 20, /* two copies, and its part of the bins */
    OTHER_BYTES = 2048,
    LONGEST_UNSHARED = 16384, /* a second launch would cost more than it saves */
    SHORTEST_SHARE = 4096,
};

/* A limit from a sample lets more than k keys through. */
static int64_t room_for(int64_t k) {
    return INT64_C(2) << log2_of((uint64_t)most(2 * k, LEAST_ROOM) - 1);
}

bool radix_fits(const struct route *route, int64_t k) {
    return room_for(k) * BYTES_FOR_A_KEY + OTHER_BYTES <= route->target->shared_bytes;
}

/* The launch that follows has k entries for each share, so the two balance at a root. */
int64_t radix_shares(const struct route *route, int64_t queries, int64_t size, int64_t k) {
    if (size <= most(LONGEST_UNSHARED, 32 * k)) return 1;
    int64_t shortest = most(SHORTEST_SHARE, (int64_t)sqrt((double)size * (double)k));
    return most(1, least(route->target->cores / queries, size / shortest));
}

/* Each thread adds a fixed cost, so it takes more entries where the programs fill the GPU anyway.
 */
static int64_t count_threads(const struct target *target, int64_t programs, int64_t share,
                             int64_t k) {
    bool few = programs <= 2 * (int64_t)target->cores;
    int64_t wanted = few ? most(share / 24, 256) : most(share / 48, least(k, 64));
    int64_t allowed =
        target_is_roomy(target) ? target->max_threads : least(target->max_threads, 256);
    wanted = least(most(wanted, room_for(k) / 8), allowed);
    return most(INT64_C(1) << log2_of((uint64_t)wanted), target->subgroup);
}

tilec_status launch_radix(struct route *route, tilec_tensor entries, tilec_tensor ids,
                          tilec_arg order, const tilec_tensor *values, const tilec_tensor *source) {
    int64_t shares = ids.extents[1], k = ids.extents[2];
    int64_t share = entries.extents[1] * entries.extents[2] / shares;
    return ROUTE_LAUNCH(
        route, "topk_radix", tilec_tensor_arg("x", &entries), tilec_tensor_arg("ids", &ids), order,
        tilec_integer_arg("THREADS",
                          count_threads(route->target, ids.extents[0] * shares, share, k)),
        tilec_integer_arg("ROOM", room_for(k)), tilec_tensor_arg("values", values),
        tilec_tensor_arg("source", source));
}
