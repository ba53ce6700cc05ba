/* Finds the stores that may fill an `out` tensor, so that the host can spare itself clearing it.
 *
 * Such a store stands in nothing but `for` loops from 0, and each of its indices is a sum of
 * counters times constants. A counter is a grid's axis, a loop's, a thread's number or a tile's
 * axis, and serves only once. How far each runs is known at a launch, so the plan gets them as
 * formulas. The pass changes no IR, and takes it as the front end made it. */
#include "passes/passes.h"
#include "plan/formula.h"

enum { MOST_COUNTERS = 32, LONGEST_BOUND = 64 };

struct finding {
    struct kernel *kernel;
    struct type shape;
    int count;
    struct counter {
        enum op op; /* OP_PROGRAM, OP_FOR, OP_THREAD or OP_IOTA */
        intptr_t which;
        struct progression term;
    } counters[MOST_COUNTERS];
};

static bool declare(struct finding *f, enum op op, intptr_t which, struct progression term) {
    if (f->count == MOST_COUNTERS) return false;
    term.axis = -1;
    f->counters[f->count++] = (struct counter){op, which, term};
    return true;
}

static bool use(struct finding *f, enum op op, intptr_t which, int axis, int64_t factor) {
    for (struct counter *c = f->counters; c < f->counters + f->count; c++) {
        if (c->op != op || c->which != which || c->term.axis >= 0) continue;
        c->term.axis = axis;
        c->term.stride = factor * c->term.step;
        return true;
    }
    return false;
}

static bool is_positive(struct node *node, int64_t *value) {
    uint64_t bits;
    if (!ir_is_constant(node, &bits) || bits - 1 >= INT32_MAX) return false;
    *value = (int64_t)bits;
    return true;
}

/* A formula that is too long would fail the compilation. */
static bool is_short(const struct node *node, int *budget) {
    for (int i = 0; *budget > 0 && i < node->arg_count; i++) {
        --*budget;
        is_short(node->args[i], budget);
    }
    return *budget > 0;
}

static bool declare_loop(struct finding *f, struct node *loop) {
    struct progression term = {0};
    int budget = LONGEST_BOUND;
    if (loop->op != OP_FOR || !ir_equals(loop->args[0], 0) || !is_short(loop->args[1], &budget) ||
        !is_positive(loop->args[2], &term.step))
        return false;
    term.type = loop->args[1]->type.elem;
    term.end = formula_of(f->kernel, loop->args[1]);
    return term.end && declare(f, OP_FOR, (intptr_t)loop->control->blocks[0]->args[0], term);
}

static bool declare_counters(struct finding *f, const struct node *store) {
    const struct kernel *kernel = f->kernel;
    for (int axis = 0; axis < kernel->plan->grid_axes; axis++)
        declare(
            f, OP_PROGRAM, axis,
            (struct progression){.end = kernel->plan->grid[axis], .type = TILEC_I64, .step = 1});
    for (int axis = 0; axis < f->shape.rank; axis++)
        declare(f, OP_IOTA, axis,
                (struct progression){.count = type_length(f->shape, axis), .step = 1});
    if (kernel->group_size)
        declare(f, OP_THREAD, 0, (struct progression){.count = kernel->group_size, .step = 1});
    for (struct node *owner = store->block->owner; owner; owner = owner->block->owner)
        if (!declare_loop(f, owner)) return false;
    return true;
}

/* The one axis of the type that holds all its elements, or -1. */
static int only_axis(struct type type) {
    for (int axis = 0; axis < type.rank; axis++)
        if (type.bits[axis] == type_bits(type)) return axis;
    return -1;
}

/* Takes `factor` times the index apart. A tile of rank 1 lies along the store's axis `along`. */
static bool follow(struct finding *f, struct node *index, int axis, int64_t factor, int along,
                   int depth) {
    int64_t by;
    if (ir_equals(index, 0)) return true;
    if (factor > INT32_MAX || depth++ > MOST_COUNTERS) return false;
    switch (index->op) {
    case OP_PROGRAM: return use(f, OP_PROGRAM, index->at.axis, axis, factor);
    case OP_THREAD: return use(f, OP_THREAD, 0, axis, factor);
    case OP_BLOCK_ARG: return use(f, OP_FOR, (intptr_t)index, axis, factor);
    case OP_IOTA: return use(f, OP_IOTA, along, axis, factor);
    case OP_BROADCAST: return follow(f, index->args[0], axis, factor, along, depth);
    case OP_RESHAPE:
        return index->type.rank == f->shape.rank && index->args[0]->type.rank == 1 &&
               follow(f, index->args[0], axis, factor, only_axis(index->type), depth);
    case OP_ADD:
        return follow(f, index->args[0], axis, factor, along, depth) &&
               follow(f, index->args[1], axis, factor, along, depth);
    case OP_MUL:
        return is_positive(index->args[1], &by) &&
               follow(f, index->args[0], axis, factor * by, along, depth);
    default: return false;
    }
}

static void consider(struct node *store, void *data) {
    struct kernel *kernel = data;
    if (store->op != OP_STORE) return;
    const struct tensor *tensor = access_tensor(kernel, store);
    struct finding f = {kernel, access_type(kernel, store), .count = 0};
    if (tensor->access != TILEC_PARAM_OUT || !declare_counters(&f, store)) return;
    for (int axis = 0; axis < tensor->rank; axis++) {
        int along = (int)store->at.along[axis];
        if (access_limit(kernel, store, axis) != tensor->extents[axis] ||
            (along >= 0 && !use(&f, OP_IOTA, along, axis, 1)) ||
            !follow(&f, access_index(store, axis), axis, 1, 0, 0))
            return;
    }

    struct progression *terms = NEW_ARRAY(&kernel->job->kept, struct progression, f.count);
    for (int i = 0; i < f.count; i++) {
        int at = i;
        for (; at && terms[at - 1].stride > f.counters[i].term.stride; at--)
            terms[at] = terms[at - 1];
        terms[at] = f.counters[i].term;
    }
    LIST_PUSH(&kernel->job->kept, kernel->plan->covers,
              ((struct cover){tensor->argument, f.count, terms}));
}

void pass_cover(struct kernel *kernel) { ir_walk(kernel->body, consider, kernel); }
