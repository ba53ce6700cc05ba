/* Gives each array an offset, so that arrays which are not live together share memory. An array is
 * live from its first access to its last, and through every loop that it does not start in. The
 * producer's role stands before the workers', so a pipeline is live from the start, as it must be.
 *
 * Two arrays that take turns in a loop need more barriers if they share memory, so they do that
 * only where there is no room otherwise. */
#include "gpu/lower/arrays.h"
#include "gpu/passes.h"

#include <stdlib.h>

struct life {
    struct array *array;
    int start, end;
    const struct node *loop;  /* the outermost around its first access */
    int pool;                 /* arrays of one pool lie in one stretch */
    const struct node *first; /* access; NULL if there is none */
};

struct packing {
    struct kernel *kernel;
    struct life *lives;
    int now;
    const struct node *loop; /* the outermost around here */
};

static void trace_block(struct packing *p, const struct block *block) {
    EACH_NODE(node, block) {
        int arrays[2], start = ++p->now;
        if (ir_is_loop(node) && !p->loop) p->loop = node;
        for (int i = arrays_touched(node, arrays); i--;) {
            struct life *life = &p->lives[arrays[i]];
            if (!life->first) life->first = node, life->start = p->now, life->loop = p->loop;
            life->end = p->now;
        }
        for (int i = 0; node->control && i < node->control->block_count; i++)
            trace_block(p, node->control->blocks[i]);
        for (int i = 0; ir_is_loop(node) && i < p->kernel->arrays.count; i++)
            if (p->lives[i].start < start && p->lives[i].end > start) p->lives[i].end = p->now;
        if (p->loop == node) p->loop = NULL;
    }
}

static int largest_first(const void *left, const void *right) {
    const struct life *x = left, *y = right;
    if (x->pool != y->pool) return y->pool - x->pool;
    if (x->array->bytes != y->array->bytes) return y->array->bytes - x->array->bytes;
    return x->array < y->array ? -1 : 1;
}

static bool clash(const struct life *x, const struct life *y, bool tight) {
    bool together =
        (x->start <= y->end && y->start <= x->end) || (!tight && x->loop && x->loop == y->loop);
    return (together || x->array->lasting || y->array->lasting) &&
           arrays_overlap(x->array, y->array);
}

static _Noreturn void does_not_fit(const struct kernel *kernel, const struct life *life) {
    const struct array *array = life->array;
    fail(kernel->job, TILEC_TOO_LARGE, life->first->place,
         "the %s%s is too large for %s: with the others it needs %d bytes of shared memory, and "
         "the limit is %d",
         array->tile.elem ? "tile " : "array here",
         array->tile.elem ? type_text(&kernel->job->scratch, array->tile) : "",
         kernel->target->name, array->offset + array->bytes, kernel->target->shared_bytes);
}

/* Moves the array past each earlier one that is in its way, and tells whether any was. */
static bool pass_clashes(const struct packing *p, const struct life *life, bool tight) {
    struct array *array = life->array;
    int before = array->offset;
    for (const struct life *placed = p->lives; placed < life; placed++)
        if (clash(life, placed, tight))
            array->offset =
                round_up(placed->array->offset + placed->array->bytes, array->alignment);
    return array->offset != before;
}

/* Each array takes the first gap. Returns the first that does not fit, or NULL. */
static const struct life *place_arrays(const struct packing *p, bool tight) {
    struct kernel *kernel = p->kernel;
    int *total = &kernel->plan->shared_bytes, pool_start = *total = 0;
    for (const struct life *life = p->lives; life < p->lives + kernel->arrays.count; life++) {
        struct array *array = life->array;
        if (life > p->lives && life->pool != life[-1].pool) pool_start = *total;
        if (!array->bytes) continue;
        array->offset = round_up(pool_start, array->alignment);
        while (pass_clashes(p, life, tight)) continue;
        *total = max_int(*total, array->offset + array->bytes);
        if (*total > kernel->target->shared_bytes) return life;
    }
    return NULL;
}

void pass_pack(struct kernel *kernel) {
    int count = kernel->arrays.count;
    struct packing p = {kernel, .lives = NEW_ARRAY(&kernel->job->scratch, struct life, count)};
    trace_block(&p, kernel->body);
    for (int i = 0; i < count; i++) {
        struct array *array = p.lives[i].array = &kernel->arrays.items[i];
        if (!p.lives[i].first) array->bytes = 0;
        if (kernel->group_size) p.lives[i].start = 0, p.lives[i].end = p.now; /* see `barriers` */
        if (!target_has(kernel->target, HAS_SHARED_ALIASING))
            p.lives[i].pool = elem_bytes(array->elem);
    }
    qsort(p.lives, (size_t)count, sizeof *p.lives, largest_first);
    const struct life *left_over = place_arrays(&p, false);
    if (left_over) left_over = place_arrays(&p, true);
    if (left_over) does_not_fit(kernel, left_over);
}
