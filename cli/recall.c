#include "recall.h"

#include <inttypes.h>
#include <stdlib.h>

#include "claims.h"
#include "report.h"

int64_t *read_true_ids(const char *path, const struct vectors *queries, const struct vectors *base,
                       int64_t k) {
    struct vectors file = vectors_open(path, true);
    claim_input(file.path, "the true neighbours");
    int64_t count = queries->view.extents[0], rows = base->view.extents[0];
    if (is_float_type(file.view.type))
        fail("%s: the type is %s, but ids are integers", path, tilec_type_name(file.view.type));
    if (file.view.extents[0] != count)
        fail("%s has the neighbours of %" PRId64 " queries, but %s has %" PRId64, path,
             file.view.extents[0], queries->path, count);
    if (file.view.extents[1] < k)
        fail("%s has %" PRId64 " neighbours for each query, but k is %" PRId64, path,
             file.view.extents[1], k);

    vectors_pass(&file, count);
    file.view.extents[1] = k;
    int64_t *ids = allocate((size_t)count, (size_t)k * sizeof *ids);
    vectors_copy(&file, 0, count, TILEC_I64, ids);
    vectors_close(&file);
    for (int64_t at = 0; at < count * k; at++)
        if (ids[at] >= rows)
            fail("%s: query %" PRId64 " has the neighbour %" PRId64 ", but %s has only %" PRId64
                 " rows",
                 path, at / k, ids[at], base->path, rows);
    return ids;
}

static int compare_ids(const void *a, const void *b) {
    int64_t first = *(const int64_t *)a, second = *(const int64_t *)b;
    return (first > second) - (first < second);
}

double recall_of(const int64_t *found, int64_t *true_ids, int64_t queries, int64_t k) {
    int64_t hits = 0, wanted = 0;
    for (int64_t q = 0; q < queries; q++, found += k, true_ids += k) {
        qsort(true_ids, (size_t)k, sizeof *true_ids, compare_ids);
        for (int64_t i = 0; i < k; i++) {
            wanted += true_ids[i] >= 0;
            hits += found[i] >= 0 &&
                    bsearch(&found[i], true_ids, (size_t)k, sizeof *true_ids, compare_ids);
        }
    }
    return wanted ? (double)hits / (double)wanted : 1;
}
