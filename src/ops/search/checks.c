/* The checks that the operations on vectors share. */
#include "ops/search/search.h"

#include <inttypes.h>

const char *const metric_names[] = {"l2",      "sql2", "cosine", "dot", "cosine_similarity",
                                    "hamming", NULL};

static bool is_given(const struct invocation *in, const char *name) {
    return invocation_index(in, name) >= 0 && invocation_has(in, name);
}

void search_set_aside(struct invocation *in) { invocation_set_aside(in, "allow"); }

/* A filter is broadcast to a row for each query. */
static tilec_status check_filter(struct invocation *in) {
    if (!invocation_knows(in, 'N') || !invocation_has(in, "queries"))
        return invocation_refuse(in,
                                 "'allow' needs the queries and the base, which give its shape");
    const tilec_tensor *allow = &invocation_argument(in, "allow")->view;
    tilec_tensor shape = invocation_argument(in, "queries")->view;
    int64_t rows = invocation_value(in, 'N');
    int64_t width = allow->type == TILEC_U8 ? ceiling(rows, 8) : rows;
    if (!allow->rank || allow->extents[allow->rank - 1] != width)
        return invocation_refuse(in,
                                 "'allow' is %s, but its last axis must have %" PRId64
                                 " bools or their bits in %" PRId64 " u8, since %s",
                                 view_text(allow).text, rows, ceiling(rows, 8),
                                 invocation_origin(in, 'N').text);
    shape.extents[shape.rank - 1] = width;
    return invocation_broadcast(in, "allow", &shape);
}

static tilec_status check_bits(struct invocation *in) {
    for (const char *letter = "TU"; *letter; letter++) {
        invocation_assume(in, *letter, TILEC_U8);
        if (invocation_value(in, *letter) != TILEC_U8)
            return invocation_refuse(in, "the metric hamming needs bits packed in u8, but %s",
                                     invocation_origin(in, *letter).text);
    }
    return TILEC_OK;
}

tilec_status search_prepare(struct invocation *in) {
    if (is_given(in, "k")) {
        int64_t k = invocation_integer(in, "k", 0);
        if (k < 0 || k > INT32_MAX) return invocation_refuse(in, "'k' must be from 0 to 2^31 - 1");
        TRY(invocation_learn(in, 'K', k, "k"));
    }
    if (is_given(in, "allow")) TRY(check_filter(in));
    bool compares = invocation_index(in, "queries") >= 0;
    return compares && metric_of(in) == TILEC_HAMMING ? check_bits(in) : TILEC_OK;
}
