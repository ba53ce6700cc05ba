/* Gives each array an offset, so that arrays which are not live together share memory. An array is
 * live from its first access to its last, and through every loop that it does not start in. The
 * producer's role stands before the workers', so a ring is live from the start, as it must be. */
#include "gpu/arrays.h"
#include "gpu/passes.h"

#include <stdlib.h>

struct life {
    struct array *array;
    int start, end;
    const struct node *first; /* access; NULL if there is none */
};

struct packing {
    struct kernel *kernel;
    struct life *lives;
    int now;
};

static void trace_block(struct packing *p, const struct block *block) {
    EACH_NODE(node, block) {
        int arrays[2], start = ++p->now;
        for (int i = arrays_touched(node, arrays); i--;) {
            struct life *life = &p->lives[arrays[i]];
            if (!life->first) life->first = node, life->start = p->now;
            life->end = p->now;
        }
        for (int i = 0; node->control && i < node->control->block_count; i++)
            trace_block(p, node->control->blocks[i]);
        for (int i = 0; ir_is_loop(node) && i < p->kernel->arrays.count; i++)
            if (p->lives[i].start < start && p->lives[i].end > start) p->lives[i].end = p->now;
    }
}

static int largest_first(const void *left, const void *right) {
    const struct life *x = left, *y = right;
    if (x->array->bytes != y->array->bytes) return y->array->bytes - x->array->bytes;
    return x->array < y->array ? -1 : 1;
}

static bool clash(const struct life *x, const struct life *y) {
    bool together = x->start <= y->end && y->start <= x->end;
    return y->first && (together || x->array->signals || y->array->signals) &&
           arrays_overlap(x->array, y->array);
}

static _Noreturn void does_not_fit(const struct kernel *kernel, const struct life *life) {
    const struct array *array = life->array;
    fail(kernel->job, TILEC_TOO_LARGE, life->first->place,
         "the tile %s is too large for %s: with the others it needs %d bytes of shared memory, and "
         "the limit is %d",
         array->tile.elem ? type_text(&kernel->job->scratch, array->tile) : "here",
         kernel->target->name, array->offset + array->bytes, kernel->target->shared_bytes);
}

void pass_pack(struct kernel *kernel) {
    int count = kernel->arrays.count;
    struct packing p = {kernel, .lives = NEW_ARRAY(&kernel->job->scratch, struct life, count)};
    for (int i = 0; i < count; i++) p.lives[i].array = &kernel->arrays.items[i];
    trace_block(&p, kernel->body);
    qsort(p.lives, (size_t)count, sizeof *p.lives, largest_first);

    for (const struct life *life = p.lives; life < p.lives + count; life++) {
        struct array *array = life->array;
        if (!life->first) {
            array->bytes = 0;
            continue;
        }
        for (const struct life *placed = p.lives; placed < life;) {
            if (clash(life, placed)) {
                array->offset =
                    round_up(placed->array->offset + placed->array->bytes, array->alignment);
                placed = p.lives;
            } else {
                placed++;
            }
        }
        if (array->offset + array->bytes > kernel->target->shared_bytes) does_not_fit(kernel, life);
        kernel->plan->shared_bytes =
            max_int(kernel->plan->shared_bytes, array->offset + array->bytes);
    }
}
