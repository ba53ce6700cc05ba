#include "driver/hazards.h"

uint64_t written_tensors(const struct kernel *kernel) {
    uint64_t written = 0;
    for (int i = 0; i < kernel->tensors.count; i++)
        written |= (uint64_t)(kernel->tensors.items[i].access != TILEC_PARAM_IN) << i;
    return written;
}

/* In whole words, which is how narrow elements may be reached. */
static struct range_of_bytes range_of(const struct argument *argument, bool written) {
    const tilec_tensor *view = &argument->view;
    uint64_t elements = 1;
    for (int axis = 0; axis < view->rank; axis++)
        elements += (uint64_t)(view->extents[axis] - 1) * (uint64_t)view->strides[axis];
    uint64_t end = argument->address + elements * (uint64_t)elem_bytes(view->type);
    return (struct range_of_bytes){argument->address / 4 * 4, (end + 3) / 4 * 4, written};
}

void find_footprint(const struct plan *plan, uint64_t written, const struct call *call,
                    struct footprint *footprint) {
    footprint->count = 0;
    for (int i = 0; i < plan->tensors.count; i++) {
        const struct argument *argument = &call->arguments[plan->tensors.items[i]];
        if (argument->address)
            footprint->ranges[footprint->count++] = range_of(argument, written >> i & 1);
    }
}

static bool clash(const struct range_of_bytes *x, const struct range_of_bytes *y) {
    return (x->written || y->written) && x->start < y->end && y->start < x->end;
}

static bool covers(const struct range_of_bytes *x, const struct range_of_bytes *y) {
    return x->written >= y->written && x->start <= y->start && y->end <= x->end;
}

static bool relates(const struct footprint *earlier, const struct range_of_bytes *range,
                    bool (*relation)(const struct range_of_bytes *,
                                     const struct range_of_bytes *)) {
    for (int i = 0; i < earlier->count; i++)
        if (relation(&earlier->ranges[i], range)) return true;
    return false;
}

bool footprints_clash(const struct footprint *earlier, const struct footprint *launch) {
    for (int i = 0; i < launch->count; i++)
        if (relates(earlier, &launch->ranges[i], clash)) return true;
    return false;
}

bool add_footprint(struct footprint *earlier, const struct footprint *launch) {
    if (earlier->count + launch->count > COUNT_OF(earlier->ranges)) return false;
    for (int i = 0; i < launch->count; i++)
        if (!relates(earlier, &launch->ranges[i], covers))
            earlier->ranges[earlier->count++] = launch->ranges[i];
    return true;
}
