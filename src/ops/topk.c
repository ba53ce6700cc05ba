/* Plans the merge sort of kernels/topk.tile. */
#include "ops/rows.h"

enum {
    FIRST_LENGTH = 256, /* of the runs that are sorted within a tile */
    MOST_STAGES = 32,
};

tilec_status topk_prepare(struct invocation *in) {
    if (invocation_has(in, "k")) {
        int64_t k = invocation_integer(in, "k", 0);
        if (k < 0 || k > INT32_MAX) return invocation_refuse(in, "'k' must be from 0 to N");
        TRY(invocation_learn(in, 'K', k, "k"));
    }
    if (invocation_knows(in, 'K') && invocation_knows(in, 'N') &&
        invocation_value(in, 'K') > invocation_value(in, 'N'))
        return invocation_refuse(in, "K is more than a row has: %s, but %s",
                                 invocation_origin(in, 'K').text, invocation_origin(in, 'N').text);
    return TILEC_OK;
}

/* What one launch leaves for each row: so many runs, each merged from `ways` of the last stage. */
struct stage {
    int64_t runs, length, ways;
};

/* Wide merges search more, and save launches, which only a GPU needs. */
static int plan_stages(const struct route *route, struct stage *stages) {
    int64_t k = invocation_value(route->in, 'K'), size = invocation_value(route->in, 'N');
    int64_t widest = route->target->kind == TARGET_GPU ? 32 : 4;
    struct stage stage = {(size + FIRST_LENGTH - 1) / FIRST_LENGTH, FIRST_LENGTH, 1};
    for (int count = 1;; count++) {
        if (stage.length > k) stage.length = k;
        *stages++ = stage;
        if (stage.runs == 1) return count;
        stage.ways = stage.runs <= 4 ? 4 : widest;
        stage.runs = (stage.runs + stage.ways - 1) / stage.ways;
        stage.length *= stage.ways;
    }
}

/* The stages before the last take turns at two stretches of scratch. */
static void take_scratch(struct route *route, const struct stage *stages, int count,
                         tilec_tensor stretches[2]) {
    const int64_t *rows = route_tensor(route, "x")->extents;
    for (int side = 0; side < 2; side++) {
        int64_t most = 0;
        for (int i = side; i < count - 1; i += 2)
            if (most < stages[i].runs * stages[i].length) most = stages[i].runs * stages[i].length;
        stretches[side] = ROUTE_SCRATCH(route, TILEC_I32, rows[0], rows[1], most);
    }
}

/* Divides the start of each row of ids[B, M, :] into a stage's runs. */
static tilec_tensor as_runs(tilec_tensor ids, struct stage stage) {
    int64_t stride = ids.strides[2];
    ids.rank = 4;
    ids.extents[2] = stage.runs, ids.strides[2] = stage.length * stride;
    ids.extents[3] = stage.length, ids.strides[3] = stride;
    return ids;
}

tilec_status topk_route(struct route *route) {
    struct stage stages[MOST_STAGES];
    tilec_tensor stretches[2], from;
    int count = plan_stages(route, stages);
    take_scratch(route, stages, count, stretches);

    for (int i = 0; i < count; i++) {
        bool last = i == count - 1;
        tilec_tensor to = as_runs(last ? *route_tensor(route, "ids") : stretches[i % 2], stages[i]);
        tilec_arg ids = tilec_tensor_arg("ids", &to);
        tilec_arg values = tilec_tensor_arg("values", last ? route_tensor(route, "values") : NULL);
        if (i == 0)
            TRY(ROUTE_LAUNCH(route, "topk_runs", ids, values,
                             tilec_integer_arg("longest", FIRST_LENGTH)));
        else
            TRY(ROUTE_LAUNCH(route, "topk_merge", ids, values, tilec_tensor_arg("runs", &from),
                             tilec_integer_arg("ways", stages[i].ways)));
        from = to;
    }
    return TILEC_OK;
}
