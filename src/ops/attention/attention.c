/* The host's side of attention: the shapes that a declaration cannot say, and the split of the
 * keys. */
#include "ops/core/declare.h"

#include <float.h>
#include <inttypes.h>
#include <math.h>

enum {
    LARGEST_HEAD = 256,
    SHORT_LENGTH =
        64, /* up to this many queries, the heads of a group share tiles of as many rows */
    LEAST_SHARE = 256, /* keys that make a program of their own worthwhile */
    TALL_ROWS = 256,
};

/* ---- Checks ---- */

static void attention_set_aside(struct invocation *in) {
    invocation_set_aside(in, "mask");
    if (!invocation_has(in, "block_table")) return;
    invocation_set_aside(in, "k");
    invocation_set_aside(in, "v");
}

static tilec_status check_pages(struct invocation *in, const char *name) {
    if (!invocation_has(in, name)) return TILEC_OK;
    const tilec_tensor *pages = &invocation_argument(in, name)->view;
    if (pages->rank != 4)
        return invocation_refuse(in, "'%s' is %s, but with 'block_table' it is [pages, G, S, D]",
                                 name, view_text(pages).text);
    for (int axis = 1; axis < 4; axis++)
        TRY(invocation_learn(in, "GSD"[axis - 1], pages -> extents[axis], name));

    const struct argument *k = invocation_argument(in, "k");
    if (k->present && k->view.extents[0] != pages->extents[0])
        return invocation_refuse(in, "the numbers of pages differ: 'k' is %s, but 'v' is %s",
                                 view_text(&k->view).text, view_text(pages).text);
    if (invocation_value(in, 'N') * invocation_value(in, 'S') <= INT32_MAX) return TILEC_OK;
    return invocation_refuse(in, "a sequence must have fewer than 2^31 keys, but %s, and %s",
                             invocation_origin(in, 'N').text, invocation_origin(in, 'S').text);
}

static tilec_status check_heads(const struct invocation *in) {
    if (invocation_knows(in, 'D') && invocation_value(in, 'D') > LARGEST_HEAD)
        return invocation_refuse(in, "the head size D is at most %d, but %s", LARGEST_HEAD,
                                 invocation_origin(in, 'D').text);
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
    TRY(invocation_output(in, invocation_index(in, "mask"), &scores));
    if (invocation_has(in, "block_table"))
        scores.extents[scores.rank - 1] *= invocation_value(in, 'N');
    return invocation_broadcast(in, "mask", &scores);
}

static tilec_status attention_prepare(struct invocation *in) {
    if (invocation_has(in, "block_table")) {
        TRY(check_pages(in, "k"));
        TRY(check_pages(in, "v"));
    }
    TRY(check_heads(in));
    if (invocation_has(in, "mask")) TRY(broadcast_mask(in));

    int64_t window = invocation_integer(in, "window", 0);
    if (window < 0 || window > INT32_MAX)
        return invocation_refuse(in, "'window' must be from 0 to 2^31 - 1");
    double softcap = invocation_real(in, "softcap");
    if (!(softcap >= 0 && softcap <= FLT_MAX))
        return invocation_refuse(in, "'softcap' must be finite, and not negative");
    return TILEC_OK;
}

/* ---- Launches ---- */

/* How many keys a tile of short queries may see. */
static int64_t keys_in_reach(const struct route *route, int64_t length) {
    const tilec_tensor *table = route_tensor(route, "block_table");
    int64_t keys = route_tensor(route, "k")->extents[2] * (table ? table->extents[1] : 1);
    int64_t window = invocation_integer(route->in, "window", 0);
    return window && window + length < keys ? window + length : keys;
}

/* In scores, for the core that has the most. A causal program computes its square on the diagonal
 * whole, and a core takes a long and a short one together. */
static double longest_share(const struct route *route, int rows) {
    const int64_t *q = route_tensor(route, "q")->extents;
    double programs = (double)q[0] * (double)q[1] * ceil((double)q[2] / rows);
    double keys = (double)route_tensor(route, "k")->extents[2], cores = route->target->cores;
    if (!invocation_integer(route->in, "causal", 0)) return ceil(programs / cores) * rows * keys;
    return ceil(programs / 2 / cores) * rows * fmax(2 * keys - (double)q[2] + rows, rows);
}

/* Tall tiles are some 7% faster for each score, but leave no registers for any option. */
static bool suits_tall_tiles(const struct route *route) {
    const struct invocation *in = route->in;
    return target_is_roomy(route->target) && !invocation_has(in, "mask") &&
           !invocation_has(in, "block_table") && !invocation_has(in, "kv_len") &&
           !invocation_integer(in, "window", 0) && invocation_real(in, "softcap") == 0 &&
           longest_share(route, TALL_ROWS) < 1.05 * longest_share(route, TALL_ROWS / 2);
}

static tilec_status attention_route(struct route *route) {
    const struct invocation *in = route->in;
    const int64_t *q = route_tensor(route, "q")->extents;
    int64_t batch = q[0], heads = q[1], length = q[2], size = q[3];
    int64_t groups = invocation_value(in, 'G'), group_rows = heads / groups * length;
    bool is_short = length <= SHORT_LENGTH && group_rows <= INT32_MAX;

    int64_t splits = 1;
    if (is_short) {
        double programs = (double)batch * (double)groups * ceil((double)group_rows / SHORT_LENGTH);
        double sums = (double)batch * (double)heads * (double)length * (double)(size + 2);
        TRY(route_splits(route, programs, keys_in_reach(route, length) / LEAST_SHARE, sums,
                         &splits));
    }
    double scale = invocation_has(in, "scale") ? invocation_real(in, "scale")
                                               : 1 / sqrt(fmax((double)size, 1));
    tilec_tensor sums, tops, masses;
    if (splits > 1) {
        sums = ROUTE_SCRATCH(route, TILEC_F32, batch, heads, length, splits, size);
        tops = ROUTE_SCRATCH(route, TILEC_F32, batch, heads, length, splits);
        masses = ROUTE_SCRATCH(route, TILEC_F32, batch, heads, length, splits);
    }
    tilec_arg args[] = {
        tilec_tensor_arg("sums", splits > 1 ? &sums : NULL),
        tilec_tensor_arg("tops", splits > 1 ? &tops : NULL),
        tilec_tensor_arg("masses", splits > 1 ? &masses : NULL),
        tilec_integer_arg("SPLITS", splits),
    };
    TRY(ROUTE_LAUNCH(route, "attention", args[0], args[1], args[2], args[3],
                     tilec_real_arg("scale", scale),
                     tilec_integer_arg("RISING", scale >= FLT_MIN && scale <= 1),
                     tilec_integer_arg("WINDOWED", invocation_integer(in, "window", 0) != 0),
                     tilec_integer_arg("CAPPED", (float)invocation_real(in, "softcap") != 0),
                     tilec_integer_arg("SHORT", is_short),
                     tilec_integer_arg("TALL", !is_short && suits_tall_tiles(route))));
    return splits > 1 ? route_launch(route, "attention_merge", args, COUNT_OF(args)) : TILEC_OK;
}

/* `o = softmax(q k' scale) v`. G divides H, and D is at most 256. With `causal`, query i sees the
 * keys up to i + S - L. A query that sees none gives zeros. The manual's page on operations defines
 * the other options. */
OPERATION(attention,
          (IN(q, 'T', "...HLD"), IN(k, 'T', "...GSD"), IN(v, 'T', "...GSD"), OUT(o, 'T', "...HLD")),
          (DERIVED(scale, TILEC_F32, "1 / sqrt(D)"), FLAG(causal, false),
           OPTIONAL_IN(mask, 'E', "...HLS", .types = FLOATS | 1 << TILEC_BOOL), INTEGER(window, 0),
           REAL(softcap, 0), OPTIONAL_IN(kv_len, 'I', "..."), OPTIONAL_IN(block_table, 'J', "...N"),
           OPTIONAL_OUT(lse, TILEC_F32, "...HL")),
          .batch_axes = 1, .set_aside = attention_set_aside, .prepare = attention_prepare,
          .route = attention_route)
