/* A model's projections, and the gate between them. */
#include "fuse/fuse.h"

#include <stdlib.h>

enum { TILE_ROWS = 128, TILE_DEPTH = 256, MOST_PARTS = 8, MOST_SPLIT_ROWS = 128 };

bool is_projection(const node *op) {
    if (op->op != GGML_OP_MUL_MAT) return false;
    const node *w = op->src[0], *x = op->src[1];
    return w->op == GGML_OP_NONE && ggml_is_matrix(w) && x->type == GGML_TYPE_F32 &&
           ggml_is_contiguous(x) && op->type == GGML_TYPE_F32 && !op->view_src &&
           !ggml_is_empty(op) && op->flags & GGML_TENSOR_FLAG_COMPUTE;
}

/* ---- Activations ---- */

/* What the tensor cores take, where that is known; and otherwise f32. Beside quantised weights it
 * is bf16, which cannot overflow. */
static tilec_type rounded_type(const struct device *device, const node *product) {
    tilec_type weights = element_type(product->src[0]->type);
    if (!may_round(product) || !device->multiplies_bf16 || projects_token(device, product))
        return TILEC_F32;
    if (!is_quantised(product))
        return weights == TILEC_F16 || weights == TILEC_BF16 ? weights : TILEC_F32;
    return TILEC_BF16;
}

struct wish {
    const struct device *device;
    tilec_type *type;
};

static bool takes_rounded(const node *user, int operand, const void *data) {
    const struct wish *wish = data;
    if (!is_projection(user) || operand != 1) return false;
    if (!*wish->type) *wish->type = rounded_type(wish->device, user);
    return *wish->type == rounded_type(wish->device, user);
}

view place_for_activations(struct plan *plan, const node *op) {
    tilec_type type = TILEC_NO_TYPE;
    int until = last_user(plan, op, takes_rounded, &(struct wish){plan->device, &type});
    if (!until || type == TILEC_F32) return view_of(op);
    view rounded = TEMPORARY(plan, type, op->ne[3], op->ne[2], op->ne[1], op->ne[0]);
    hold(plan, op, repeat(as_rows(rounded), 0, 1), until);
    return rounded;
}

/* ---- Projections ---- */

/* Into how many equal parts to cut K, so that the tiles fill the multiprocessors in few waves. 0
 * leaves that to the library, whose parts need not start at multiples of 16 bytes. */
static int64_t count_parts(const struct device *device, const node *product, int matrices) {
    const node *w = product->src[0];
    if (device->cuda_capability != 90 || !is_quantised(product) || !may_round(product) ||
        ggml_nrows(product) > MOST_SPLIT_ROWS)
        return 0;
    int64_t tiles = matrices * ((w->ne[1] + TILE_ROWS - 1) / TILE_ROWS), best = 0,
            least = INT64_MAX;
    for (int64_t parts = 1; parts <= MOST_PARTS; parts++) {
        if (w->ne[0] % (parts * TILE_DEPTH) ||
            (parts > 1 && ggml_row_size(w->type, w->ne[0] / parts) % 16))
            continue;
        int64_t waves = (tiles * parts + device->cores - 1) / device->cores;
        int64_t steps = waves * (w->ne[0] / parts / TILE_DEPTH + 1); /* a wave's ends cost a step */
        if (steps < least) least = steps, best = parts;
    }
    bool fills =
        2 * tiles * best >= device->cores || w->ne[0] / MAX(best, 1) < 4 * (int64_t)TILE_DEPTH;
    return fills ? best : 0;
}

/* Two matrices in one buffer are a batch of two, whatever lies between them. */
static bool can_pair(const node *first, const node *second) {
    const node *a = first->src[0], *b = second->src[0];
    return first->src[1] == second->src[1] && a != b && a->type == b->type &&
           ggml_are_same_shape(a, b) && ggml_are_same_stride(a, b) &&
           may_round(first) == may_round(second) && tensor_device(a) && tensor_device(b) &&
           tensor_buffer(a) == tensor_buffer(b) &&
           llabs((long long)(tensor_offset(a) - tensor_offset(b))) < 1 << 28;
}

/* The parts of K are a batch too, so that the library leaves their sums apart. */
static void project_batch(struct plan *plan, const node *first, const node *second, tilec_type type,
                          view *parts) {
    int matrices = second ? 2 : 1;
    view w = repeat(source(first, 0, 2), 0, matrices);
    bool swapped = second && tensor_offset(second->src[0]) < w.offset;
    if (second) {
        uint64_t other = tensor_offset(second->src[0]);
        w.strides[0] =
            (int64_t)((swapped ? w.offset - other : other - w.offset) / tilec_type_size(w.type));
        w.offset = MIN(w.offset, other);
    }
    int64_t chosen = count_parts(plan->device, first, matrices), count = MAX(chosen, 1);
    view x = as_rows(held_view(plan, first->src[1]));
    view sums = TEMPORARY(plan, count > 1 ? TILEC_F32 : type, matrices, count, ggml_nrows(first),
                          first->ne[0]);
    multiply(plan, first, swap(split(x, 1, x.extents[1] / count), 0, 1),
             swap(split(w, 2, w.extents[2] / count), 1, 2), sums,
             chosen ? integer("SPLITS", 1) : nothing());
    for (int i = 0; i < matrices; i++) parts[i] = pick(sums, 0, i ^ swapped);
}

void project(struct plan *plan, const node *first, const node *second, tilec_type type,
             view parts[2]) {
    bool pairs = second && can_pair(first, second);
    project_batch(plan, first, pairs ? second : NULL, type, parts);
    if (second && !pairs) project_batch(plan, second, NULL, type, parts + 1);
}

bool is_split_glu(const node *op) {
    return op->op == GGML_OP_GLU && op->src[1] && op->type == GGML_TYPE_F32 &&
           ggml_is_contiguous(op->src[0]) && ggml_is_contiguous(op->src[1]);
}

static bool takes_parts(const node *user, int operand, const void *data) {
    (void)data;
    return is_split_glu(user) || sums_parts(user, operand);
}

bool fuse_product(struct plan *plan, const node *op) {
    if (!is_projection(op)) return false;
    int until = last_user(plan, op, takes_parts, NULL);
    if (!until) {
        multiply(plan, op, as_rows(held_view(plan, op->src[1])), source(op, 0, 2),
                 as_rows(view_of(op)), nothing());
        return true;
    }
    const node *next = following(plan, op), *user = node_at(plan, until);
    bool gates = next && is_projection(next) && is_split_glu(user) && next->src[1] == op->src[1] &&
                 only_feeds(plan, op, user) && only_feeds(plan, next, user);
    bool narrows = gates && is_quantised(op) && is_quantised(next); /* bf16 has the range of f32 */
    view parts[2];
    project(plan, op, gates ? next : NULL, narrows ? rounded_type(plan->device, op) : TILEC_F32,
            parts);
    hold(plan, op, parts[0], until);
    if (!gates) return true;
    hold(plan, next, parts[1], until);
    absorb(plan, next);
    return true;
}

bool fuse_glu(struct plan *plan, const node *op) {
    if (!is_split_glu(op)) return false;
    launch_glu(plan, op, parts_of(plan, op->src[0]), parts_of(plan, op->src[1]),
               as_rows(place_for_activations(plan, op)));
    return true;
}
