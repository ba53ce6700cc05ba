#include "ops/core/runs.h"

/* Wide merges search more, and save launches, which only a GPU needs. */
struct stages plan_stages(const struct route *route, int64_t size, int64_t k, int64_t first) {
    int64_t widest = route->target->subgroup >= 32 ? 32 : 4;
    struct stages stages = {0};
    struct stage stage = {ceiling(size, first), first, 1};
    for (;;) {
        if (stage.length > k) stage.length = k;
        int64_t *stretch = &stages.stretches[stages.count % 2];
        stages.items[stages.count++] = stage;
        if (stage.runs == 1) return stages;
        if (*stretch < stage.runs * stage.length) *stretch = stage.runs * stage.length;
        stage.ways = stage.runs <= 4 || stage.runs * stage.length > 1 << 16 ? 4 : widest;
        stage.runs = ceiling(stage.runs, stage.ways);
        stage.length *= stage.ways;
    }
}

tilec_tensor as_runs(tilec_tensor tensor, struct stage stage) {
    int last = tensor.rank++ - 1;
    int64_t stride = tensor.strides[last];
    tensor.extents[last] = stage.runs, tensor.strides[last] = stage.length * stride;
    tensor.extents[last + 1] = stage.length, tensor.strides[last + 1] = stride;
    return tensor;
}
