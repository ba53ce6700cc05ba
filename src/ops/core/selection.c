#include "ops/core/selection.h"

#include "ops/core/radix.h"

enum { PROGRAMS_FOR_A_CORE = 4, HEAP_SCAN = 32, NARROW_SCAN = 256, WIDE_SCAN = 2048 };

static bool has_heaps(const struct route *route) { return route->target->kind != TARGET_GPU; }

static bool fills_with_subgroups(const struct route *route, int64_t programs) {
    return programs >= 32 * (int64_t)route->target->cores;
}

/* A GPU's program is one subgroup, which needs no barriers, if there are enough programs to fill
 * the GPU and their lists are short, if each has little to do, or if the scratch is too small for
 * the lists of wide scans. */
static int64_t scan_width(const struct route *route, int64_t programs, int64_t work, int64_t k) {
    if (has_heaps(route)) return HEAP_SCAN;
    bool many = (fills_with_subgroups(route, programs) && k <= 2 * (int64_t)NARROW_SCAN) ||
                work <= 1024 + 10 * programs || route->limit < 4 * sizeof(int64_t) * WIDE_SCAN;
    return many || route->target->subgroup < 32 ? NARROW_SCAN : WIDE_SCAN;
}

/* Whether a CPU sorts so many entries by counting, which for many is slower than a heap. */
static bool counts(int64_t size, int64_t k) {
    return (size <= k + k / 4 && size <= 400) || size * size <= 256 * k;
}

/* Short rows go several to a program of topk_runs. */
static bool takes_radix(const struct route *route, int64_t queries, int64_t size, int64_t k) {
    return !has_heaps(route) && radix_fits(route, k) &&
           size > (fills_with_subgroups(route, queries) ? 256 : 64);
}

static int64_t longest_run(const struct route *route) {
    return route->target->subgroup < 32 ? 256 : 1024;
}

/* With spare places, a GPU's list seldom has to shrink. */
struct lists take_lists(struct route *route, int64_t queries, int64_t each, int64_t k, int64_t size,
                        int64_t more) {
    int64_t scan = scan_width(route, queries * each, size / each + more, k);
    int64_t spare = has_heaps(route) ? 0 : least(size + more, most(scan, k));
    return (struct lists){
        ROUTE_SCRATCH(route, TILEC_I64, queries, each, least(k + spare, INT32_MAX)), k, scan};
}

int64_t count_lists(const struct route *route, int64_t queries, int64_t size, int64_t k) {
    int64_t programs = (int64_t)route->target->cores * (has_heaps(route) ? 1 : PROGRAMS_FOR_A_CORE);
    int64_t shortest =
        most(has_heaps(route) ? 16384 : 4 * scan_width(route, 1, INT32_MAX, k), 8 * k);
    return most(1, least(programs / most(queries, 1), (size + shortest / 2) / shortest));
}

static void plan_radix(struct route *route, int64_t queries, int64_t size, int64_t k,
                       struct selection *selection) {
    while (selection->levels < MOST_LEVELS) {
        int64_t each = radix_shares(route, queries, size, k);
        if (each == 1) return;
        selection->lists[selection->levels++] =
            (struct lists){ROUTE_SCRATCH(route, TILEC_I64, queries, each, k), .k = k};
        size = each * k;
    }
}

/* Sorting all entries is more work than selecting first, but saves a launch. */
void plan_selection(struct route *route, int64_t queries, int64_t size, int64_t k,
                    struct selection *selection) {
    *selection = (struct selection){.run = 16, .by_radix = takes_radix(route, queries, size, k)};
    if (selection->by_radix) {
        plan_radix(route, queries, size, k, selection);
        return;
    }
    int64_t sortable = queries > 8 * (int64_t)route->target->cores ? 256 : longest_run(route);
    sortable = has_heaps(route) ? k + k / 4 : most(sortable, 2 * k);
    while (selection->levels < MOST_LEVELS && size > sortable) {
        int64_t each = count_lists(route, queries, size, k);
        if (has_heaps(route) && each == 1 && (k < 32 || !counts(k, k))) break;
        if (has_heaps(route) &&
            route_room(route) < (uint64_t)(8 * queries * each * k) + SCRATCH_ALIGNMENT)
            break;
        selection->lists[selection->levels++] = take_lists(route, queries, each, k, size, 0);
        size = each * k;
    }
    if (has_heaps(route)) return;
    size = most(size, k);
    while (selection->run < least(size, longest_run(route))) selection->run *= 2;
    selection->stages = plan_stages(route, size, k, selection->run);
    for (int side = 0; side < 2; side++)
        selection->runs[side] =
            ROUTE_SCRATCH(route, TILEC_I64, queries, selection->stages.stretches[side]);
}

tilec_tensor as_entries(tilec_tensor rows) {
    return as_runs(rows, (struct stage){.runs = 1, .length = rows.extents[1]});
}

tilec_tensor closed_lists(const struct lists *lists, int64_t queries) {
    tilec_tensor keys = view_slice(lists->keys, 0, 0, queries);
    bool adjoin = keys.extents[2] == lists->k;
    keys.extents[2] = adjoin ? keys.extents[1] * lists->k : lists->k;
    if (adjoin) keys.extents[1] = 1;
    return keys;
}

/* Keys are in order already, so one variant serves them all. */
static tilec_arg order_of(const tilec_tensor *entries, bool largest) {
    return tilec_integer_arg("largest", largest && entries->type != TILEC_I64);
}

tilec_status select_into(struct route *route, tilec_tensor entries, const struct lists *lists,
                         int64_t first, bool largest) {
    if (!first &&
        takes_radix(route, entries.extents[0], entries.extents[1] * entries.extents[2], lists->k)) {
        tilec_tensor keys =
            view_slice(view_slice(lists->keys, 0, 0, entries.extents[0]), 2, 0, lists->k);
        return launch_radix(route, entries, keys, order_of(&entries, largest), NULL, NULL);
    }
    return ROUTE_LAUNCH(route, "topk_select", tilec_tensor_arg("x", &entries),
                        LISTS_ARGS(lists, entries.extents[0]), tilec_integer_arg("first", first),
                        order_of(&entries, largest));
}

tilec_status run_selection(struct route *route, const struct selection *selection,
                           tilec_tensor entries, bool largest, struct results results) {
    int64_t queries = entries.extents[0];
    for (int i = 0; i < selection->levels; i++) {
        TRY(select_into(route, entries, &selection->lists[i], 0, largest));
        entries = closed_lists(&selection->lists[i], queries);
    }
    tilec_arg order = tilec_integer_arg("largest", largest);
    if (selection->by_radix)
        return launch_radix(route, entries, as_entries(results.ids), order, &results.values,
                            results.source);
    if (has_heaps(route)) {
        tilec_tensor ids = as_entries(results.ids);
        return ROUTE_LAUNCH(route,
                            counts(entries.extents[2], results.ids.extents[1]) ? "topk_count"
                                                                               : "topk_heapsort",
                            tilec_tensor_arg("x", &entries), tilec_tensor_arg("ids", &ids), order,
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
