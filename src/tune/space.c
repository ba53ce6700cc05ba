#include "tune/space.h"

#include <stdlib.h>

/* -1 if the value is not there. */
static int position_of(const struct dimension *dimension, int64_t value) {
    for (int i = 0; i < dimension->values.count; i++)
        if (dimension->values.items[i] == value) return i;
    return -1;
}

static void add_value(struct space *space, int index, int64_t value) {
    struct dimension *dimension = &space->dimensions[index];
    if (position_of(dimension, value) >= 0) return;
    LIST_PUSH(space->arena, dimension->values, value);
    int64_t *values = dimension->values.items;
    int at = dimension->values.count - 1;
    for (; at && values[at - 1] > value; at--) values[at] = values[at - 1];
    values[at] = value;
}

/* Zero is a choice too: the compiler's own, which follows the sizes of the tiles. */
void space_add_settings(struct space *space, const struct target *target,
                        const tilec_compile_options *options) {
    if (target->kind != TARGET_GPU) return;
    for (int threads = 0; !options->threads && threads <= target->max_threads;
         threads = max_int(2 * threads, target->subgroup))
        add_value(space, THREADS_DIMENSION, threads);
    for (int stages = 0; !options->stages && stages <= MAX_STAGES; stages++)
        add_value(space, STAGES_DIMENSION, stages);
}

void space_add_offers(struct space *space, const struct offer offers[MAX_TUNES],
                      const struct binding *binding) {
    for (int tune = 0; tune < MAX_TUNES; tune++)
        for (int i = 0; !binding->tunes[tune].given && i < offers[tune].values.count; i++)
            add_value(space, tune, offers[tune].values.items[i]);
}

/* Moves to a position, and returns how far that is: for a `tune` the steps through its values, and
 * for a setting one, since the compiler's own choice may lie anywhere among the others. */
static int move(const struct space *space, int index, int position, struct choices *choices) {
    const struct dimension *dimension = &space->dimensions[index];
    int64_t value = dimension->values.items[position];
    if (index >= MAX_TUNES) {
        int *setting = index == THREADS_DIMENSION ? &choices->threads : &choices->stages;
        int distance = *setting != value;
        *setting = (int)value;
        return distance;
    }
    struct chosen *tune = &choices->tunes[index];
    int from = tune->given ? position_of(dimension, tune->value) : -1;
    *tune = (struct chosen){true, value};
    return from < 0 ? 1 : abs(position - from);
}

static bool take_if_untried(struct space *space, const struct choices *choices) {
    uint64_t digest = choices_digest(choices);
    for (int i = 0; i < space->tried.count; i++)
        if (space->tried.items[i] == digest) return false;
    LIST_PUSH(space->arena, space->tried, digest);
    return true;
}

/* Spends exactly this distance on the dimensions from `first` on. */
static bool find(struct space *space, const struct choices *from, int first, int distance,
                 struct choices *found) {
    if (distance == 0) {
        *found = *from;
        return take_if_untried(space, found);
    }
    for (int index = first; index < DIMENSIONS; index++)
        for (int position = 0; position < space->dimensions[index].values.count; position++) {
            struct choices moved = *from;
            int step = move(space, index, position, &moved);
            if (step && step <= distance && find(space, &moved, index + 1, distance - step, found))
                return true;
        }
    return false;
}

bool space_next(struct space *space, const struct choices *best, struct choices *next) {
    int farthest = 0;
    for (int index = 0; index < DIMENSIONS; index++)
        farthest += space->dimensions[index].values.count;
    take_if_untried(space, best);
    for (int distance = 1; distance <= farthest; distance++)
        if (find(space, best, 0, distance, next)) return true;
    return false;
}
