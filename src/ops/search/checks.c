/* Vector search. */
#include "ops/core/declare.h"
#include "ops/search/search.h"

enum { VECTOR_TYPES = FLOATS | 1 << TILEC_I8 | 1 << TILEC_U8 };

#define SEARCH .types = VECTOR_TYPES, .batch_axes = 1, .file = "knn"

/* Each query's score for each row of the base. Vectors may also be of i8 or u8. */
OPERATION(distances,
          (IN(queries, 'T', "...D"), IN(base, 'T', "ND"), OUT(scores, TILEC_F32, "...N")),
          (CHOICE(metric, TILEC_L2, metric_names)), SEARCH, .prepare = search_prepare,
          .route = distances_route)

/* Each query's K best rows, exactly. The best comes first. Ties go to the lower id, NaN is never
 * chosen, and a missing place has the id -1 and the worst infinity. Only rows for which `allow` is
 * true take part. `norms`, from squared_norms, saves a reading of the base. */
OPERATION(knn,
          (IN(queries, 'T', "...D"), IN(base, 'T', "ND"), OUT(ids, TILEC_I64, "...K"),
           OUT(scores, TILEC_F32, "...K")),
          (DERIVED(k, TILEC_I32, "K"), CHOICE(metric, TILEC_L2, metric_names),
           OPTIONAL_IN(allow, TILEC_BOOL, "N"), OPTIONAL_IN(norms, TILEC_F32, "N")),
          SEARCH, .prepare = search_prepare, .route = knn_route)

/* The best K of P shards' results. These may be in any order, and each shard's offset is added to
 * its ids. */
OPERATION(knn_merge,
          (IN(shard_ids, TILEC_I64, "...PL"), IN(shard_scores, TILEC_F32, "...PL"),
           OUT(ids, TILEC_I64, "...K"), OUT(scores, TILEC_F32, "...K")),
          (DERIVED(k, TILEC_I32, "K"), CHOICE(metric, TILEC_L2, metric_names),
           OPTIONAL_IN(offsets, TILEC_I64, "P")),
          SEARCH, .prepare = search_prepare, .route = knn_merge_route)

/* `y = sum(x x)`. */
OPERATION(squared_norms, (IN(x, 'T', "...D"), OUT(y, TILEC_F32, "...")), (), SEARCH)
