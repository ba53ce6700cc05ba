#include "plan/estimate.h"

#include "base/bits.h"
#include "plan/formula.h"
#include "plan/shares.h"

#include <math.h>
#include <stdatomic.h>

enum {
    LARGE_EXTENT = 8192,
    UNKNOWN_VALUE = 2048,
    WHILE_TRIPS = 16,
    MOST_READING =
        3, /* times the rest; with more, a kernel must be reading only a part of a tensor */
};

/* Rounded up to one of eight steps between two powers of two. */
int64_t guess_extent(const struct call *call, int argument, int axis) {
    if (!call) return LARGE_EXTENT;
    int64_t extent = call->arguments[argument].view.extents[axis];
    if (extent <= 16) return extent;
    int64_t unit = INT64_C(1) << (log2_of((uint64_t)extent) - 3);
    return (extent + unit - 1) / unit * unit;
}

/* A range between two unknown values is not taken to be empty. */
static double count_trips(const struct passage *loop, struct guesses guesses) {
    if (!loop->range[0]) return WHILE_TRIPS;
    double high = (double)formula_guess(loop->range[1], &guesses);
    double step = larger((double)formula_guess(loop->range[2], &guesses), 1);
    double low = (double)formula_guess(loop->range[0], &guesses);
    guesses.unknown = 0;
    if (low >= high) low = (double)formula_guess(loop->range[0], &guesses);
    return larger(ceil((high - low) / step), 0);
}

/* Of the passage at *next and the loops in it, which it steps over. */
static struct pass_cycles add_passages(const struct estimate *estimate,
                                       const struct guesses *guesses, int *next) {
    const struct passage *all = estimate->passages.items;
    int own = (*next)++;
    struct pass_cycles sum = all[own].cycles;
    while (*next < estimate->passages.count && all[*next].outer == own) {
        double trips = count_trips(&all[*next], *guesses);
        add_cycles(&sum, trips, add_passages(estimate, guesses, next));
    }
    return sum;
}

/* Whichever is larger, and somewhat more where the two are close. */
static double soft_max(double a, double b) {
    double most = larger(larger(a, b), 1), ratio = fmin(a, b) / most;
    return most * sqrt(sqrt(1 + ratio * ratio * ratio * ratio));
}

struct load {
    double each; /* programs for a core */
    struct pass_cycles mean;
    double spread;  /* how much longer the longest program takes */
    double reading; /* the cycles for the tensors' bytes */
};

/* Loops' lengths are taken to go evenly from the grid's first program to its last. */
static struct load load_of(const struct estimate *estimate, const struct call *call, bool exact) {
    struct guesses first = {call, exact, .unknown = UNKNOWN_VALUE}, last = first;
    struct load load = {.each = 1.0 / estimate->cores};
    for (int axis = 0; axis < estimate->grid_axes; axis++) {
        int64_t count = formula_guess(estimate->grid[axis], &first);
        last.program[axis] = count > 1 ? count - 1 : 0;
        load.each *= (double)last.program[axis] + 1;
    }
    struct pass_cycles one = add_passages(estimate, &first, &(int){0});
    struct pass_cycles other = add_passages(estimate, &last, &(int){0});
    add_cycles(&load.mean, 0.5, one), add_cycles(&load.mean, 0.5, other);
    load.spread = fabs(one.alone - other.alone) / 2;
    load.reading =
        call ? (double)formula_guess(estimate->bytes, &first) * estimate->byte_cycles : 0;
    return load;
}

static double with_reading(double cycles, const struct load *load) {
    return soft_max(cycles, fmin(load->reading, MOST_READING * cycles));
}

double estimate_cycles(const struct estimate *estimate, const struct call *call) {
    struct load load = load_of(estimate, call, false);
    double whole = load.each < 4 ? ceil(load.each) : load.each + 0.5;
    bool uneven = load.spread > load.mean.alone / 8;
    if (estimate->in_pairs && uneven && load.each > 1 && load.each < 8)
        whole = 2 * ceil(load.each / 2);
    double rounds = larger(whole / estimate->resident, 1);
    double cycles = soft_max(whole * load.mean.busy, rounds * load.mean.alone + load.spread);
    cycles = with_reading(cycles, &load);
    double program = soft_max(load.mean.busy, load.mean.alone);
    for (int parts = 2; estimate->cutting > 0 && parts <= MOST_PARTS; parts++)
        cycles = fmin(cycles, with_reading(larger(load.each, 1.0 / parts) * program, &load) +
                                  estimate->cutting + (parts - 1) * estimate->part_cycles);
    return (cycles + estimate->fixed) * estimate->handicap;
}

struct floors estimate_floors(const struct estimate *estimate, const struct call *call) {
    struct load load = load_of(estimate, call, true);
    return (struct floors){load.each * load.mean.peak, load.reading};
}

/* ---- Rivals ---- */

static void keep_formula(struct arena *arena, struct rivalry *rivalry,
                         const struct formula **formula) {
    if (!*formula) return;
    formula_note_reads(*formula, rivalry->axes);
    *formula = formula_copy(arena, *formula);
}

void add_rival(struct arena *arena, struct rivalry *rivalry, const struct estimate *estimate) {
    struct estimate copy = *estimate;
    copy.passages.items =
        arena_copy(arena, copy.passages.items, (size_t)copy.passages.count, sizeof(struct passage));
    keep_formula(arena, rivalry, &copy.bytes);
    for (int axis = 0; axis < copy.grid_axes; axis++)
        keep_formula(arena, rivalry, &copy.grid[axis]);
    for (int i = 0; i < copy.passages.count; i++)
        for (int part = 0; part < 3; part++)
            keep_formula(arena, rivalry, &copy.passages.items[i].range[part]);
    LIST_PUSH(arena, rivalry->estimates, copy);
}

static uint64_t hash_class(const struct rivalry *rivalry, const struct call *call) {
    uint64_t hash = 1;
    for (int i = 0; i < call->count; i++)
        for (int axis = 0; rivalry->axes[i] >> axis; axis++) {
            if (!(rivalry->axes[i] >> axis & 1)) continue;
            hash = (hash ^ (uint64_t)guess_extent(call, i, axis)) * UINT64_C(0x9e3779b97f4a7c15);
            hash ^= hash >> 29;
        }
    return hash | 2;
}

bool wins_rivalry(struct rivalry *rivalry, const struct call *call) {
    uint64_t hash = hash_class(rivalry, call);
    _Atomic uint64_t *place = &rivalry->verdicts[(hash >> 32) % COUNT_OF(rivalry->verdicts)];
    uint64_t verdict = atomic_load_explicit(place, memory_order_relaxed);
    if (verdict >> 1 == hash >> 1) return verdict & 1;

    double own = estimate_cycles(&rivalry->estimates.items[0], call);
    bool wins = true;
    for (int i = 1; wins && i < rivalry->estimates.count; i++)
        wins = !(estimate_cycles(&rivalry->estimates.items[i], call) < own);
    atomic_store_explicit(place, hash >> 1 << 1 | wins, memory_order_relaxed);
    return wins;
}
