/* An inverted file on a device, as the arrays that ivf_search or ivf_search_codes takes. */
#pragma once

#include <stdbool.h>
#include <tilec.h>

struct index {
    bool coded;
    tilec_tensor vectors; /* in the lists' order; with codes, the base itself */
    tilec_tensor centroids, starts, members, codes, rotation, anchors;
};

/* With codes, the base must outlive the index. */
struct index index_build(tilec_device *device, tilec_stream *stream, const tilec_tensor *base,
                         int64_t lists, bool coded, tilec_arg metric);

void index_search(const struct index *index, tilec_stream *stream, const tilec_tensor *queries,
                  const tilec_tensor *ids, const tilec_tensor *scores, const tilec_arg *more,
                  size_t count);

void index_release(struct index *index);
