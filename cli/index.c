#include "index.h"

#include <tilec_ops.h>

#include "report.h"

enum { ITERATIONS = 10, CODE_BLOCK = 128 };

/* With 0 columns it is a vector. */
static tilec_tensor create(tilec_device *device, tilec_type type, int64_t rows, int64_t columns) {
    tilec_tensor tensor;
    must(tilec_tensor_create(device, type, columns ? 2 : 1, (int64_t[]){rows, columns}, &tensor));
    return tensor;
}

struct index index_build(tilec_device *device, tilec_stream *stream, const tilec_tensor *base,
                         int64_t lists, bool coded, tilec_arg metric) {
    int64_t rows = base->extents[0], dimension = base->extents[1], words = (dimension + 31) / 32;
    struct index index = {coded, .centroids = create(device, TILEC_F32, lists, dimension),
                          .starts = create(device, TILEC_I32, lists + 1, 0),
                          .members = create(device, TILEC_I32, rows, 0)};
    tilec_tensor labels = create(device, TILEC_I64, rows, 0);
    tilec_arg training[] = {metric, tilec_integer_arg("iterations", ITERATIONS)};
    if (metric.value.integer == TILEC_DOT) training[0].value.integer = TILEC_L2;
    must(tilec_kmeans(stream, base, &index.centroids, &labels, training, 2));
    must(tilec_ivf_lists(stream, &labels, &index.starts, &index.members, NULL, 0));
    if (coded) {
        index.vectors = *base;
        int64_t blocks[] = {(rows + CODE_BLOCK - 1) / CODE_BLOCK, words + 1, CODE_BLOCK};
        must(tilec_tensor_create(device, TILEC_U32, 3, blocks, &index.codes));
        index.rotation = create(device, TILEC_F32, 32 * words, dimension);
        index.anchors = create(device, TILEC_F32, lists, 32 * words);
        must(tilec_ivf_encode(stream, base, &index.centroids, &index.starts, &index.members,
                              &index.codes, &index.rotation, &index.anchors, &metric, 1));
    } else {
        index.vectors = create(device, base->type, rows, dimension);
        must(tilec_gather_rows(stream, base, &index.members, &index.vectors, NULL, 0));
    }
    must(tilec_stream_wait(stream));
    tilec_buffer_release(labels.buffer);
    return index;
}

void index_search(const struct index *index, tilec_stream *stream, const tilec_tensor *queries,
                  const tilec_tensor *ids, const tilec_tensor *scores, const tilec_arg *more,
                  size_t count) {
    if (index->coded)
        must(tilec_ivf_search_codes(stream, queries, &index->vectors, &index->centroids,
                                    &index->starts, &index->members, &index->codes,
                                    &index->rotation, &index->anchors, ids, scores, more, count));
    else
        must(tilec_ivf_search(stream, queries, &index->vectors, &index->centroids, &index->starts,
                              &index->members, ids, scores, more, count));
}

void index_release(struct index *index) {
    tilec_buffer *buffers[] = {index->coded ? NULL : index->vectors.buffer,
                               index->centroids.buffer,
                               index->starts.buffer,
                               index->members.buffer,
                               index->codes.buffer,
                               index->rotation.buffer,
                               index->anchors.buffer};
    for (size_t i = 0; i < sizeof buffers / sizeof(tilec_buffer *); i++)
        tilec_buffer_release(buffers[i]);
}
