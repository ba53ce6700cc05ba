/* Fits any number of batch axes to the few that a kernel has.
 *
 * The order of batch axes means nothing, so they are put in the output's order in memory, and
 * neighbours that every tensor steps through evenly become one. Nearly always that leaves few
 * enough. If not, the host loops over the shortest. */
#include "ops/core/operation.h"

/* Merging stops short of an extent for which a kernel would lose the fact `small`. */
#define LONGEST_MERGED ((INT64_C(1) << 28) - 1)

/* A tensor that is broadcast along the axis, or has no batch at all, has the stride 0. */
static struct batch_axis read_axis(const struct invocation *in, int index) {
    struct batch_axis axis = {.extent = in->batch[index]};
    for (int i = 0; i < in->call.count; i++) {
        if (!invocation_is_batched(in, i)) continue;
        const tilec_tensor *view = &in->call.arguments[i].view;
        int own = index + view->rank - operand_rank(&in->operation->operands[i]) - in->batch_rank;
        if (own >= 0 && view->extents[own] > 1) axis.strides[i] = view->strides[own];
    }
    return axis;
}

static void collect_sorted(const struct invocation *in, struct batch_loop *loop) {
    int output = 0;
    while (in->operation->operands[output].kind == TILEC_PARAM_IN) output++;

    loop->rank = 0;
    for (int index = 0; index < in->batch_rank; index++) {
        if (in->batch[index] == 1) continue;
        struct batch_axis axis = read_axis(in, index);
        if (axis.extent == 0) loop->rank = 0;
        int at = loop->rank++;
        for (; at && loop->axes[at - 1].strides[output] < axis.strides[output]; at--)
            loop->axes[at] = loop->axes[at - 1];
        loop->axes[at] = axis;
        if (axis.extent == 0) return;
    }
}

static void remove_axis(struct batch_loop *loop, int index) {
    for (loop->rank--; index < loop->rank; index++) loop->axes[index] = loop->axes[index + 1];
}

/* Makes `inner` cover `outer` too, if it can. */
static bool merge(const struct batch_axis *outer, struct batch_axis *inner, int count) {
    if (outer->extent * inner->extent > LONGEST_MERGED) return false;
    if (inner->extent == 1) {
        *inner = *outer;
        return true;
    }
    for (int i = 0; i < count; i++)
        if ((uint64_t)outer->strides[i] != (uint64_t)inner->strides[i] * (uint64_t)inner->extent)
            return false;
    inner->extent *= outer->extent;
    return true;
}

/* Where a letter's axis is in a tensor's view, or -1. */
static int find_letter(const struct invocation *in, int index, char letter) {
    const struct operand *operand = &in->operation->operands[index];
    const char *found = operand->axes ? strchr(operand->axes, letter) : NULL;
    if (!found || !in->call.arguments[index].present) return -1;
    return in->call.arguments[index].view.rank - (int)strlen(found);
}

/* A batch of rows times one matrix is one product with more rows, which reads that matrix once. */
static void join_letter(struct invocation *in, struct batch_loop *loop, char letter) {
    if (!loop->rank) return;
    const struct batch_axis *outer = &loop->axes[loop->rank - 1];
    struct batch_axis inner = {.extent = invocation_value(in, letter)};
    for (int i = 0; i < in->call.count; i++) {
        int own = find_letter(in, i, letter);
        if (own >= 0) inner.strides[i] = in->call.arguments[i].view.strides[own];
        if (own < 0 && outer->strides[i]) return;
    }
    if (!merge(outer, &inner, in->call.count)) return;

    loop->rank--;
    for (int i = 0; i < in->call.count; i++) {
        int own = find_letter(in, i, letter);
        if (own < 0) continue;
        in->call.arguments[i].view.extents[own] = inner.extent;
        in->call.arguments[i].view.strides[own] = inner.strides[i];
    }
}

static bool is_elementwise(const struct invocation *in) {
    for (int i = 0; i < in->call.count; i++)
        if (in->operation->operands[i].axes && operand_rank(&in->operation->operands[i]))
            return false;
    return true;
}

/* An elementwise tile spans the last two axes, and the last is the output's densest. If an input
 * is dense along another, that one goes beside it. */
static void gather_dense_axes(const struct invocation *in, struct batch_loop *loop) {
    int beside = loop->rank - 2;
    for (int index = beside; index >= 0; index--)
        for (int i = 0; i < in->call.count; i++) {
            struct batch_axis axis = loop->axes[index];
            if (axis.strides[i] != 1 || loop->axes[beside + 1].strides[i] <= 1) continue;
            loop->axes[index] = loop->axes[beside];
            loop->axes[beside] = axis;
            return;
        }
}

static int shortest_axis(const struct batch_loop *axes, int among) {
    int shortest = 0;
    for (int axis = 1; axis < among; axis++)
        if (axes->axes[axis].extent < axes->axes[shortest].extent) shortest = axis;
    return shortest;
}

/* Puts the kept axes in place of a tensor's own batch axes, after enough of extent 1. */
static void rewrite_view(struct invocation *in, int index, const struct batch_loop *kept) {
    tilec_tensor *view = &in->call.arguments[index].view;
    int rank = operand_rank(&in->operation->operands[index]), batch = in->operation->batch_axes;
    size_t bytes = (size_t)rank * sizeof *view->extents;
    memmove(view->extents + batch, view->extents + view->rank - rank, bytes);
    memmove(view->strides + batch, view->strides + view->rank - rank, bytes);
    view->rank = batch + rank;
    int padding = batch - kept->rank;
    for (int axis = 0; axis < padding; axis++) view->extents[axis] = view->strides[axis] = 1;
    for (int axis = 0; axis < kept->rank; axis++) {
        view->extents[padding + axis] = kept->axes[axis].extent;
        view->strides[padding + axis] = kept->axes[axis].strides[index];
    }
}

void batch_begin(struct invocation *in, struct batch_loop *loop) {
    struct batch_loop kept;
    collect_sorted(in, &kept);
    for (int axis = kept.rank - 1; axis > 0; axis--)
        if (merge(&kept.axes[axis - 1], &kept.axes[axis], in->call.count))
            remove_axis(&kept, axis - 1);
    if (in->operation->joins_batch) join_letter(in, &kept, in->operation->joins_batch);
    int tiled = is_elementwise(in) ? 2 : 0;
    if (tiled) gather_dense_axes(in, &kept);

    for (loop->rank = 0; kept.rank > in->operation->batch_axes; loop->rank++) {
        int shortest = shortest_axis(&kept, kept.rank - tiled);
        loop->axes[loop->rank] = kept.axes[shortest];
        loop->at[loop->rank] = 0;
        remove_axis(&kept, shortest);
    }
    for (int i = 0; i < in->call.count; i++)
        if (invocation_is_batched(in, i)) rewrite_view(in, i, &kept);
}

bool batch_next(struct invocation *in, struct batch_loop *loop) {
    for (int index = loop->rank - 1; index >= 0; index--) {
        const struct batch_axis *axis = &loop->axes[index];
        int64_t steps = loop->at[index] + 1 < axis->extent ? 1 : -loop->at[index];
        loop->at[index] += steps;
        for (int i = 0; i < in->call.count; i++) {
            tilec_tensor *view = &in->call.arguments[i].view;
            if (invocation_is_batched(in, i))
                view->offset += (uint64_t)(steps * axis->strides[i] * elem_bytes(view->type));
        }
        if (steps > 0) return true;
    }
    return false;
}
