/* The declaration of attention, and the checks of the shapes that a declaration cannot say. */
#include "ops/attention/attention.h"
#include "ops/core/declare.h"
#include "ops/quants/formats.h"

#include <float.h>
#include <inttypes.h>

enum { LARGEST_HEAD = 576 };

static const struct cache {
    const char *name, *format;
    char type, size;
} caches[] = {{"k", "k_format", 'X', 'D'}, {"v", "v_format", 'Y', 'V'}};

/* The backward pass takes no pages. */
static bool is_paged(const struct invocation *in) {
    return invocation_index(in, "block_table") >= 0 && invocation_has(in, "block_table");
}

static void backward_set_aside(struct invocation *in) {
    invocation_set_aside(in, "mask");
    if (invocation_has(in, "q_starts")) invocation_set_aside(in, "kv_len");
}

static void attention_set_aside(struct invocation *in) {
    backward_set_aside(in);
    for (const struct cache *cache = caches; cache < caches + COUNT_OF(caches); cache++) {
        if (is_paged(in)) invocation_set_aside(in, cache->name);
        quants_note(in, cache->name, cache->format);
    }
    if (invocation_has(in, "q_starts")) invocation_set_aside(in, "block_table");
}

/* The batch of these is the packed sequences. */
static tilec_status check_per_sequence(struct invocation *in, const char *name, int rank) {
    if (!invocation_has(in, name)) return TILEC_OK;
    const tilec_tensor *view = &invocation_argument(in, name)->view;
    if (view->rank != rank || view->extents[0] != invocation_value(in, 'A') - 1)
        return invocation_refuse(in, "'%s' is %s, but needs %s for each packed sequence: %s", name,
                                 view_text(view).text, rank == 1 ? "one element" : "one row",
                                 invocation_origin(in, 'A').text);
    return rank == 1 ? TILEC_OK : invocation_learn(in, 'N', view->extents[1], name);
}

static tilec_status check_packing(struct invocation *in) {
    if (!invocation_has(in, "q_starts"))
        return invocation_has(in, "k_starts") ? invocation_refuse(in, "'k_starts' needs 'q_starts'")
                                              : TILEC_OK;
    if (invocation_has(in, "mask")) return invocation_refuse(in, "packed sequences take no 'mask'");
    if (invocation_has(in, "k_starts") && is_paged(in))
        return invocation_refuse(in, "give either 'k_starts' or 'block_table'");
    if (invocation_value(in, 'A') == 0)
        return invocation_refuse(in,
                                 "'q_starts' is empty, but must end with the last sequence's end");
    if (in->batch_rank && (invocation_has(in, "kv_len") || is_paged(in)))
        return invocation_refuse(
            in, "with 'kv_len' or 'block_table', packed sequences have no batch axes");
    if (!invocation_has(in, "k_starts") && !is_paged(in) && invocation_knows(in, 'L') &&
        invocation_knows(in, 'S') && invocation_value(in, 'L') != invocation_value(in, 'S'))
        return invocation_refuse(
            in, "without 'k_starts' the keys are packed as the queries are, but %s, and %s",
            invocation_origin(in, 'L').text, invocation_origin(in, 'S').text);
    TRY(check_per_sequence(in, "kv_len", 1));
    return is_paged(in) ? check_per_sequence(in, "block_table", 2) : TILEC_OK;
}

static tilec_status check_pages(struct invocation *in, const struct cache *cache) {
    const char *name = cache->name;
    if (!invocation_has(in, name)) return TILEC_OK;
    const tilec_tensor *pages = &invocation_argument(in, name)->view;
    if (pages->rank != 4)
        return invocation_refuse(in, "'%s' is %s, but with 'block_table' it is [pages, G, S, D]",
                                 name, view_text(pages).text);
    TRY(invocation_learn(in, 'G', pages->extents[1], name));
    TRY(invocation_learn(in, 'S', pages->extents[2], name));
    if (!invocation_integer(in, cache->format, 0))
        TRY(invocation_learn(in, cache->size, pages->extents[3], name));

    const struct argument *k = invocation_argument(in, "k");
    if (k->present && k->view.extents[0] != pages->extents[0])
        return invocation_refuse(in, "the numbers of pages differ: 'k' is %s, but 'v' is %s",
                                 view_text(&k->view).text, view_text(pages).text);
    if (invocation_value(in, 'N') * invocation_value(in, 'S') <= INT32_MAX) return TILEC_OK;
    return invocation_refuse(in, "a sequence must have fewer than 2^31 keys, but %s, and %s",
                             invocation_origin(in, 'N').text, invocation_origin(in, 'S').text);
}

static tilec_status check_heads(const struct invocation *in) {
    for (const char *size = "DV"; *size; size++)
        if (invocation_knows(in, *size) && invocation_value(in, *size) > LARGEST_HEAD)
            return invocation_refuse(in, "the head size %c is at most %d, but %s", *size,
                                     LARGEST_HEAD, invocation_origin(in, *size).text);
    if (!invocation_knows(in, 'H') || !invocation_knows(in, 'G')) return TILEC_OK;
    int64_t heads = invocation_value(in, 'H'), groups = invocation_value(in, 'G');
    if ((groups ? heads % groups : heads) == 0) return TILEC_OK;
    return invocation_refuse(
        in, "G = %" PRId64 " heads of keys must divide H = %" PRId64 ": %s, and %s", groups, heads,
        invocation_origin(in, 'G').text, invocation_origin(in, 'H').text);
}

static tilec_status broadcast_mask(struct invocation *in) {
    if (!invocation_knows(in, 'H') || !invocation_knows(in, 'S'))
        return invocation_refuse(in, "'mask' needs 'q' and 'k', which say what it broadcasts to");
    tilec_tensor scores;
    TRY(invocation_output(in, invocation_index(in, "mask"), 0, &scores));
    if (is_paged(in)) scores.extents[scores.rank - 1] *= invocation_value(in, 'N');
    return invocation_broadcast(in, "mask", &scores);
}

static tilec_status check_options(struct invocation *in) {
    if (invocation_knows(in, 'D')) invocation_assume(in, 'V', invocation_value(in, 'D'));
    TRY(check_heads(in));
    if (invocation_has(in, "mask")) TRY(broadcast_mask(in));
    if (invocation_has(in, "mask_scale") &&
        (!invocation_has(in, "mask") || invocation_value(in, 'E') == TILEC_BOOL))
        return invocation_refuse(in, "'mask_scale' needs a 'mask' of floats");

    int64_t window = invocation_integer(in, "window", 0);
    if (window < 0 || window > INT32_MAX)
        return invocation_refuse(in, "'window' must be from 0 to 2^31 - 1");
    double softcap = invocation_real(in, "softcap");
    if (!(softcap >= 0 && softcap <= FLT_MAX))
        return invocation_refuse(in, "'softcap' must be finite, and not negative");
    double dropout = invocation_real(in, "dropout");
    if (!(dropout >= 0 && dropout <= 1))
        return invocation_refuse(in, "'dropout' must be from 0 to 1");
    if (dropout > 0 && !invocation_has(in, "seed"))
        return invocation_refuse(in, "'dropout' needs a 'seed'");
    return TILEC_OK;
}

static tilec_status attention_prepare(struct invocation *in) {
    TRY(check_packing(in));
    for (const struct cache *cache = caches; cache < caches + COUNT_OF(caches); cache++) {
        if (is_paged(in)) TRY(check_pages(in, cache));
        TRY(quants_settle(in, cache->name, cache->format, cache->size));
    }
    return check_options(in);
}

static tilec_status backward_prepare(struct invocation *in) {
    TRY(check_packing(in));
    if (invocation_has(in, "q_starts") && invocation_has(in, "grad_scores"))
        return invocation_refuse(in, "packed sequences give no 'grad_scores'");
    return check_options(in);
}

/* `o = softmax(q k' scale) v`. G divides H, and D and V are at most 576. With `causal`, query i
 * sees the keys up to i + S - L. A query that sees none gives zeros. The manual's page on attention
 * defines the other options. */
OPERATION(attention,
          (IN(q, 'T', "...HLD"), IN(k, 'X', "...GSD", .types = STORED_TYPES),
           IN(v, 'Y', "...GSV", .types = STORED_TYPES), OUT(o, 'U', "...HLV")),
          (DERIVED(scale, TILEC_F32, "1 / sqrt(D)"), FLAG(causal, false),
           OPTIONAL_IN(mask, 'E', "...HLS", .types = FLOATS | 1 << TILEC_BOOL), INTEGER(window, 0),
           REAL(softcap, 0), OPTIONAL_IN(kv_len, 'I', "..."), OPTIONAL_IN(block_table, 'J', "...N"),
           OPTIONAL_OUT(lse, TILEC_F32, "...HL"), OPTIONAL_IN(sinks, TILEC_F32, "H"),
           OPTIONAL_IN(slopes, TILEC_F32, "H"), OPTIONAL_IN(mask_scale, TILEC_F32, "H"),
           OPTIONAL_IN(q_starts, 'I', "A"), OPTIONAL_IN(k_starts, 'I', "A"),
           CHOICE(k_format, TILEC_NO_FORMAT, format_names),
           CHOICE(v_format, TILEC_NO_FORMAT, format_names), FLAG(allow_rounding, false),
           REAL(dropout, 0), OPTIONAL_IN(seed, 'W', "...", .types = INDEX_TYPES),
           FLAG(repeatable, false)),
          .batch_axes = 1, .set_aside = attention_set_aside, .prepare = attention_prepare,
          .route = attention_route)

/* The gradients of `attention`, from its `o` and `lse` and with the options that it had. Unless it
 * is `repeatable`, the rounding of grad_q can differ between runs on a GPU. */
OPERATION(attention_backward,
          (IN(q, 'T', "...HLD"), IN(k, 'X', "...GSD"), IN(v, 'Y', "...GSV"), IN(o, 'U', "...HLV"),
           IN(lse, TILEC_F32, "...HL"), IN(grad_o, 'U', "...HLV"), OUT(grad_q, 'T', "...HLD"),
           OUT(grad_k, 'X', "...GSD"), OUT(grad_v, 'Y', "...GSV")),
          (DERIVED(scale, TILEC_F32, "1 / sqrt(D)"), FLAG(causal, false),
           OPTIONAL_IN(mask, 'E', "...HLS", .types = FLOATS | 1 << TILEC_BOOL), INTEGER(window, 0),
           REAL(softcap, 0), OPTIONAL_IN(kv_len, 'I', "..."), OPTIONAL_IN(slopes, TILEC_F32, "H"),
           OPTIONAL_IN(mask_scale, TILEC_F32, "H"), OPTIONAL_IN(q_starts, 'I', "A"),
           OPTIONAL_IN(k_starts, 'I', "A"), REAL(dropout, 0),
           OPTIONAL_IN(seed, 'W', "...", .types = INDEX_TYPES), FLAG(repeatable, false),
           OPTIONAL_IN(grad_lse, TILEC_F32, "...HL"),
           OPTIONAL_OUT(grad_scores, TILEC_F32, "...HLS")),
          .batch_axes = 1, .set_aside = backward_set_aside, .prepare = backward_prepare,
          .route = attention_backward_route)
