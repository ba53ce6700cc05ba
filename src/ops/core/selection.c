#include "ops/core/selection.h"

enum { PROGRAMS_FOR_A_CORE = 4 };

static bool has_heaps(const struct route *route) { return route->target->kind != TARGET_GPU; }

int64_t scan_width(const struct route *route) {
    return has_heaps(route) ? 32 : route->target->subgroup < 32 ? 256 : 2048;
}

static int64_t longest_run(const struct route *route) {
    return route->target->subgroup < 32 ? 256 : 1024;
}

/* With spare places, a GPU's list seldom has to shrink. */
tilec_tensor take_lists(struct route *route, int64_t queries, int64_t lists, int64_t k, int64_t met,
                        int64_t at_once) {
    int64_t spare = has_heaps(route) ? 0 : least(met, most(most(at_once, k), 256));
    return ROUTE_SCRATCH(route, TILEC_I64, queries, lists, least(k + spare, INT32_MAX));
}

int64_t count_lists(const struct route *route, int64_t queries, int64_t size, int64_t k) {
    int64_t programs = route->target->cores * (has_heaps(route) ? 1 : PROGRAMS_FOR_A_CORE);
    int64_t shortest = most(has_heaps(route) ? 16384 : 4 * scan_width(route), 8 * k);
    return most(1, least(programs / most(queries, 1), (size + shortest / 2) / shortest));
}

void plan_selection(struct route *route, int64_t queries, int64_t size, int64_t k,
                    struct selection *selection) {
    *selection = (struct selection){.k = k, .run = 16};
    while (selection->levels < MOST_LEVELS && size > most(longest_run(route), 2 * k)) {
        int64_t lists = count_lists(route, queries, size, k);
        if (has_heaps(route) && lists == 1) break;
        selection->lists[selection->levels++] =
            take_lists(route, queries, lists, k, size, scan_width(route));
        size = lists * k;
    }
    if (has_heaps(route)) return;
    size = most(size, k);
    while (selection->run < least(size, longest_run(route))) selection->run *= 4;
    selection->stages = plan_stages(route, size, k, selection->run);
    for (int side = 0; side < 2; side++)
        selection->runs[side] =
            ROUTE_SCRATCH(route, TILEC_I64, queries, selection->stages.stretches[side]);
}

tilec_tensor as_entries(tilec_tensor rows) {
    return as_runs(rows, (struct stage){.runs = 1, .length = rows.extents[1]});
}

tilec_tensor closed_lists(const struct route *route, tilec_tensor lists, int64_t queries,
                          int64_t k) {
    lists.extents[0] = queries;
    lists.extents[2] = has_heaps(route) ? lists.extents[1] * k : k;
    if (has_heaps(route)) lists.extents[1] = 1;
    return lists;
}

/* Keys are in order already, so one variant serves them all. */
static tilec_arg order_of(const tilec_tensor *entries, bool largest) {
    return tilec_integer_arg("largest", largest && entries->type != TILEC_I64);
}

tilec_status select_into(struct route *route, tilec_tensor entries, const tilec_tensor *lists,
                         int64_t k, int64_t first, bool largest) {
    return ROUTE_LAUNCH(route, "topk_select", tilec_tensor_arg("x", &entries),
                        SLICE_ARG("lists", lists, 0, entries.extents[0]), tilec_integer_arg("k", k),
                        tilec_integer_arg("first", first), order_of(&entries, largest));
}

tilec_status run_selection(struct route *route, const struct selection *selection,
                           tilec_tensor entries, bool largest, struct results results) {
    int64_t queries = entries.extents[0];
    for (int i = 0; i < selection->levels; i++) {
        TRY(select_into(route, entries, &selection->lists[i], selection->k, 0, largest));
        entries = closed_lists(route, selection->lists[i], queries, selection->k);
    }
    tilec_arg order = tilec_integer_arg("largest", largest);
    if (has_heaps(route)) {
        tilec_tensor ids = as_entries(results.ids);
        return ROUTE_LAUNCH(route, "topk_heapsort", tilec_tensor_arg("x", &entries),
                            tilec_tensor_arg("ids", &ids), order,
                            tilec_tensor_arg("values", &results.values),
                            tilec_tensor_arg("source", results.source));
    }
    for (int i = 0; i < selection->stages.count; i++) {
        struct stage stage = selection->stages.items[i];
        bool last = i == selection->stages.count - 1;
        tilec_tensor to =
            as_runs(last ? results.ids : view_slice(selection->runs[i % 2], 0, 0, queries), stage);
        TRY(ROUTE_LAUNCH(route, i ? "topk_merge" : "topk_runs",
                         tilec_tensor_arg(i ? "runs" : "x", &entries), tilec_tensor_arg("ids", &to),
                         i ? tilec_integer_arg("ways", stage.ways)
                           : tilec_integer_arg("RUN", selection->run),
                         order, tilec_tensor_arg("values", last ? &results.values : NULL),
                         tilec_tensor_arg("source", last ? results.source : NULL)));
        entries = to;
    }
    return TILEC_OK;
}
