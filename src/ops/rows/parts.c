#include "ops/rows/parts.h"

enum {
    LONGEST_UNSHARED = 16384, /* a second launch would cost more than it saves */
    SHORTEST_PART = 4096,
    MOST_PARTS = 1024, /* the second kernel takes them as one tile */
};

int64_t count_parts(const struct route *route, int words) {
    const int64_t *extents = route_tensor(route, "x")->extents;
    int64_t rows = extents[0] * extents[1], length = extents[2];
    int64_t programs = (int64_t)route->target->cores * (route->target->kind == TARGET_GPU ? 32 : 4);
    if (length <= LONGEST_UNSHARED || rows >= programs) return 1;

    uint64_t room = route_room(route) / (uint64_t)words / SCRATCH_ALIGNMENT * SCRATCH_ALIGNMENT;
    int64_t parts = programs / rows, affordable = (int64_t)(room / sizeof(float)) / rows;
    if (parts > length / SHORTEST_PART) parts = length / SHORTEST_PART;
    if (parts > MOST_PARTS) parts = MOST_PARTS;
    return parts < affordable ? parts : affordable;
}

tilec_tensor for_each_part(struct route *route, tilec_type type, int64_t parts) {
    const int64_t *extents = route_tensor(route, "x")->extents;
    return ROUTE_SCRATCH(route, type, extents[0], extents[1], parts);
}

tilec_arg crossed_rows(const struct route *route) {
    const tilec_tensor *x = route_tensor(route, "x");
    int64_t rows = (int64_t)route->target->cores * (route->target->kind == TARGET_GPU ? 8 : 32);
    return tilec_integer_arg("crossed", x->extents[1] >= rows && view_is_crossed(x));
}
