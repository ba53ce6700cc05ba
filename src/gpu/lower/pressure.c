/* Decides whether the tiles fit the registers, so that `tune` can move on to smaller ones. It
 * counts what is live across each product: a spill matters there, and elsewhere the GPU's own
 * compiler streams a tile through a few registers. */
#include "gpu/lower/assign.h"
#include "gpu/schedule/schedule.h"

enum {
    WORKING_REGISTERS = 40, /* for addresses and counters */
    FRAGMENT_REGISTERS = 8, /* for operands, except a warpgroup's, which stay in shared memory */
    HEAVY_SPILL = 64,
    DOUBT = 12,            /* a count so near is left to the pass `liveness` */
    UNCOUNTED = 48,        /* at most about what that finds beyond the count here */
    MOST_SPREAD = 512,     /* threads, for the sake of registers */
    MAX_ELEMENT_BITS = 10, /* a thread's part of one tile; more makes code of absurd length */
};

struct life {
    int start, end; /* positions in program order; for a CONTROL node, those of its blocks */
};

struct pressure {
    const struct kernel *kernel;
    const struct home *homes;
    struct life *lives;
    LIST(struct node *) tiles, dots;
    int now;
};

static void check_size(const struct kernel *kernel, const struct node *node) {
    if (type_bits(node->type) - log2_of((uint64_t)kernel->workers) <= MAX_ELEMENT_BITS) return;
    fail(kernel->job, TILEC_TOO_LARGE, node->place,
         "the tile %s is too large for %s: each of %d threads can hold %d elements",
         type_text(&kernel->job->scratch, node->type), kernel->target->name, kernel->workers,
         1 << MAX_ELEMENT_BITS);
}

static void begin_life(struct pressure *p, struct node *node) {
    const struct home *home = &p->homes[node->id];
    check_size(p->kernel, node);
    p->lives[node->id] = (struct life){p->now, p->now};
    if (home->layout && !home->lazy) LIST_PUSH(&p->kernel->job->scratch, p->tiles, node);
}

static void number_block(struct pressure *p, const struct block *block) {
    for (int i = 0; i < block->arg_count; i++) begin_life(p, block->args[i]);
    EACH_NODE(node, block) {
        p->now++;
        begin_life(p, node);
        if (node->op == OP_DOT) LIST_PUSH(&p->kernel->job->scratch, p->dots, node);
        if (!node->control) continue;
        for (int i = 0; i < node->control->block_count; i++)
            number_block(p, node->control->blocks[i]);
        p->lives[node->id].end = p->now;
        for (int i = 0; i < node->control->result_count; i++)
            begin_life(p, node->control->results[i]);
    }
}

/* Users first, since a lazy one needs its operands for as long as it is needed itself. */
static void extend_lives(struct pressure *p, const struct block *block) {
    for (const struct node *user = block->last; user; user = user->prev) {
        for (int i = 0; user->control && i < user->control->block_count; i++)
            extend_lives(p, user->control->blocks[i]);
        const struct life *own = &p->lives[user->id];
        for (int i = 0; i < user->arg_count; i++) {
            const struct node *tile = user->args[i];
            if (!tile->type.rank) continue;
            int end = p->homes[user->id].lazy ? own->end : own->start;
            for (const struct block *in = block; in != tile->block; in = in->owner->block)
                if (ir_is_loop(in->owner)) end = max_int(end, p->lives[in->owner->id].end);
            p->lives[tile->id].end = max_int(p->lives[tile->id].end, end);
        }
    }
}

static int registers_of(const struct pressure *p, const struct node *tile) {
    return (layout_count(p->homes[tile->id].layout) * elem_bytes(tile->type.elem) + 3) / 4;
}

/* A large block of sums has long sides, which count where there is no slack to hide them in. */
static int operand_registers(const struct pressure *p, const struct node *dot) {
    if (is_warpgroup_product(dot)) return 0;
    if (!target_has_scarce_registers(p->kernel->target)) return FRAGMENT_REGISTERS;
    return max_int(FRAGMENT_REGISTERS, registers_of(p, dot) / 4);
}

/* A group's registers are shared out in the end. A kernel with products then takes smaller tiles,
 * but another may have no such choice, and gains as long as a thread keeps most of its own. */
static bool may_double_threads(const struct kernel *kernel) {
    const struct target *target = kernel->target;
    int threads = 2 * kernel->workers, each = target->group_registers / threads;
    if (!kernel->may_add_threads || threads > target->max_threads) return false;
    return kernel->live_registers ? threads <= MOST_SPREAD && each >= kernel->registers
                                  : 4 * each >= 3 * kernel->registers;
}

void require_registers(struct kernel *kernel, const struct place *place, int needed) {
    if (needed <= kernel->registers || kernel->may_spill) return;
    if (kernel->target->needs_hoisting) {
        kernel->wanted_registers = needed + (kernel->level == LEVEL_THREADS ? 0 : UNCOUNTED);
        kernel->wants_threads = may_double_threads(kernel);
    }
    if (!kernel->lenient)
        fail(kernel->job, TILEC_TOO_LARGE, place, "this needs %d registers, not %d", needed,
             kernel->registers);
}

void check_registers(struct kernel *kernel, const struct home *homes) {
    struct pressure p = {kernel, homes, .lives = NODE_TABLE(kernel, struct life)};
    number_block(&p, kernel->body);
    extend_lives(&p, kernel->body);
    const struct place *worst = NULL;
    for (int i = 0; i < p.dots.count; i++) {
        const struct node *dot = p.dots.items[i];
        int now = p.lives[dot->id].start, needed = WORKING_REGISTERS + registers_of(&p, dot);
        if (dot->at.computed && is_warpgroup_product(dot))
            needed += (type_bytes(dot->args[0]->type) << dot->at.split[1]) / kernel->workers / 4;
        needed += operand_registers(&p, dot);
        for (int j = 0; j < p.tiles.count; j++) {
            const struct node *tile = p.tiles.items[j];
            const struct life *life = &p.lives[tile->id];
            if (life->start < now && (life->end > now || tile == dot->args[0]))
                needed += registers_of(&p, tile);
        }
        kernel->live_registers = max_int(kernel->live_registers, needed);
        if (needed == kernel->live_registers) worst = dot->place;
        if (needed > kernel->registers + HEAVY_SPILL && !kernel->of_library)
            job_warn(kernel->job, dot->place,
                     "the tiles that are live here need about %d registers, and a thread has %d, "
                     "so the rest spill to memory; offer smaller tiles with 'tune'",
                     needed, kernel->registers);
    }
    int doubt = kernel->target->spills_readily ? DOUBT : 0;
    require_registers(kernel, worst, kernel->live_registers - doubt);
}
