/* Whether views share memory, exactly, so that views which only interleave can be told apart.
 *
 * Both questions come to one: can a sum of strides, each taken from 0 to some number of times, land
 * in a short interval? That is a knapsack problem, but slices of one array give the search a few
 * steps for each axis. Only contrived strides use up its budget. */
#include "runtime/runtime.h"

enum { MOST_STEPS = 1 << 20 };

/* Spans fit 64 bits, and the sums of two need more. */
__extension__ typedef __int128 wide;

struct sum {
    int count, steps;
    struct term {
        uint64_t stride;
        wide most;
    } terms[2 * TILEC_MAX_RANK]; /* the largest stride first */
};

static void add_term(struct sum *sum, uint64_t stride, wide most) {
    if (!stride || !most) return;
    int at = 0;
    while (at < sum->count && sum->terms[at].stride > stride) at++;
    if (at < sum->count && sum->terms[at].stride == stride) {
        sum->terms[at].most += most;
        return;
    }
    for (int i = sum->count++; i > at; i--) sum->terms[i] = sum->terms[i - 1];
    sum->terms[at] = (struct term){stride, most};
}

static uint64_t gcd(uint64_t a, uint64_t b) { return b ? gcd(b, a % b) : a; }

static wide reach_from(const struct sum *sum, int first) {
    wide reach = 0;
    for (int i = first; i < sum->count; i++) reach += sum->terms[i].stride * sum->terms[i].most;
    return reach;
}

/* Any leading terms give a multiple of their common divisor, which the others must make up for. */
static bool divisors_allow(const struct sum *sum, int first, wide low, wide high) {
    uint64_t divisor = 0;
    for (int i = first; i < sum->count; i++) {
        divisor = gcd(sum->terms[i].stride, divisor);
        if (high - high % divisor < low - reach_from(sum, i + 1)) return false;
    }
    return true;
}

static enum overlap lands(struct sum *sum, int first, wide low, wide high) {
    if (high < 0 || low > reach_from(sum, first)) return OVERLAP_NONE;
    if (low <= 0) return OVERLAP_CERTAIN;
    if (!divisors_allow(sum, first, low, high)) return OVERLAP_NONE;

    struct term term = sum->terms[first];
    wide rest = reach_from(sum, first + 1), times = high / term.stride;
    if (times > term.most) times = term.most;
    for (; times >= 0 && times * term.stride + rest >= low; times--) {
        if (++sum->steps > MOST_STEPS) return OVERLAP_UNKNOWN;
        wide taken = times * term.stride;
        enum overlap found = lands(sum, first + 1, low - taken, high - taken);
        if (found) return found;
    }
    return OVERLAP_NONE;
}

uint64_t view_span(const tilec_tensor *view) {
    uint64_t elements = 1;
    for (int axis = 0; axis < view->rank; axis++)
        elements += (uint64_t)(view->extents[axis] - 1) * (uint64_t)view->strides[axis];
    return elements * (uint64_t)elem_bytes(view->type);
}

static void add_axes(struct sum *sum, const tilec_tensor *view) {
    for (int axis = 0; axis < view->rank; axis++)
        add_term(sum, (uint64_t)view->strides[axis] * (uint64_t)elem_bytes(view->type),
                 view->extents[axis] - 1);
}

/* With b's indices counted back from its end, all strides add up. */
enum overlap arguments_overlap(const struct argument *a, const struct argument *b) {
    uint64_t b_span = view_span(&b->view);
    if (!spans_meet(a->address, view_span(&a->view), b->address, b_span)) return OVERLAP_NONE;
    struct sum sum = {0};
    add_axes(&sum, &a->view);
    add_axes(&sum, &b->view);
    wide last_byte = (wide)b->address + b_span - 1 - a->address;
    return lands(&sum, 0, last_byte - (elem_bytes(a->view.type) + elem_bytes(b->view.type) - 2),
                 last_byte);
}

static bool is_row_major_with_gaps(const tilec_tensor *view) {
    uint64_t reach = 0;
    for (int axis = view->rank - 1; axis >= 0; axis--) {
        if (view->extents[axis] > 1 && (uint64_t)view->strides[axis] <= reach) return false;
        reach += (uint64_t)(view->extents[axis] - 1) * (uint64_t)view->strides[axis];
    }
    return true;
}

/* Two elements differ first on some axis, by 1 or more; on each later one, by up to its length
 * either way. */
enum overlap view_overlaps_itself(const tilec_tensor *view) {
    if (is_row_major_with_gaps(view)) return OVERLAP_NONE;
    for (int first = 0; first < view->rank; first++) {
        if (view->extents[first] < 2) continue;
        struct sum sum = {0};
        wide middle = -(wide)view->strides[first];
        add_term(&sum, (uint64_t)view->strides[first], view->extents[first] - 2);
        for (int axis = first + 1; axis < view->rank; axis++) {
            wide steps = view->extents[axis] - 1;
            add_term(&sum, (uint64_t)view->strides[axis], 2 * steps);
            middle += steps * view->strides[axis];
        }
        enum overlap found = lands(&sum, 0, middle, middle);
        if (found) return found;
    }
    return OVERLAP_NONE;
}
