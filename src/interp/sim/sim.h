/* The simulator's parts.
 *
 * It runs one group at a time, and within it one subgroup at a time, until that ends or has to
 * wait. An instruction works on all lanes at once. Asynchronous operations take effect as they are
 * issued; that they might not have is found out from clocks, so no report depends on the order of
 * the run. */
#pragma once

#include "interp/interp.h"

enum {
    MIN_LANES = 32, /* where small subgroups can run together */
    MAX_LANES = 128,
    BARRIER_COUNT = 16,
    CHUNK_BYTES = 16, /* the most that a thread moves at once */
    MBARRIER_BYTES = 8,
};

/* ---- Code ---- */

/* Registers are rows, with a word for each lane. A scalar takes one row, or two side by side if it
 * has 64 bits, and a vector's elements follow each other. A register is named by the index of its
 * first word. A mask is a row of bools, and register 0 is the mask of the lanes that exist. */
enum { ALL_LANES = 0 };

struct subgroup;
struct instruction;
typedef void handler(struct subgroup *s, const struct instruction *in);

struct instruction {
    handler *run;
    const struct node *node;
    const int *operands; /* at least three */
    int result;
    int mask;   /* the lanes that run it; those without an effect may run in the others too */
    int target; /* of a jump */
    int status; /* the register that follows the products into its variable; else 0 */
};

struct leaf {
    const struct node *node;
    int result;
};

struct sim_code {
    const struct kernel *kernel;
    LIST(struct instruction) instructions;
    LIST(struct leaf) leaves;
    int width;           /* of a row */
    int words;           /* in a subgroup's registers */
    int activities;      /* how many of them the clocks need, besides TMA_LOADING */
    int grain;           /* the bytes of the smallest element in shared memory */
    int mbarrier_count;  /* in all arrays */
    int *first_mbarrier; /* by array */
    bool *watched;       /* by tensor: its accesses could race */
};

/* ---- Order ----
 *
 * An actor is a thread, or a subgroup that acts as one. A clock has an entry for each activity of
 * each actor, and one for the TMA loads on each mbarrier. It holds the time up to which that
 * entry's accesses are known to be over. Time moves on when an actor releases, fences or closes a
 * batch. */

enum activity {
    ACCESSING,
    COPYING,
    FENCED_ACCESSING, /* these two lag behind those above until an async_fence */
    FENCED_COPYING,
    TMA_STORING,
    MULTIPLYING,
    TMA_LOADING,
};

struct access {
    const struct node *node; /* NULL for none */
    uint32_t time;
    uint16_t entry;
    int16_t array;
};

/* An access that is about to happen. */
struct accessor {
    struct subgroup *subgroup;
    int actor;
    bool needs_fence; /* it follows ordinary accesses only after their async_fence */
    struct access access;
};

struct barrier {
    int arrived, expected; /* threads */
    uint64_t subgroups;    /* a bit for each that has arrived */
    const struct node *node;
    uint32_t *clock;
    bool vote;
};

struct mbarrier {
    int arrivals, missing_arrivals;
    int64_t missing_bytes;
    uint32_t phase;
    uint32_t *gathered, *released; /* clocks: so far, and at the end of the last phase */
};

/* ---- State ---- */

/* Where a target's subgroups are small and have no matrix unit, several of them run in step as one
 * of these. That is faster, and only shuffles and their like can tell. */
struct subgroup {
    struct machine *machine;
    int index, first_thread, thread_count;
    int width; /* of a row */
    uint32_t *registers;
    const struct instruction *next;
    enum { RUNNING, AT_BARRIER, AT_MBARRIER, FINISHED } state;
    const struct mbarrier *awaited;
    uint32_t *seen; /* a clock */
    uint32_t wgmma_fences;
};

struct machine {
    struct job *job;
    const struct sim_code *code;
    const struct kernel *kernel;
    const struct call *call;
    int64_t spans[MAX_ARGUMENTS]; /* the bytes from each tensor's start to its end */
    int32_t group, groups;
    int thread_count, subgroup_count;
    struct subgroup *subgroups;
    uint8_t *shared;

    int actor_count, entry_count;
    uint32_t *now;         /* by entry: the time of its next access */
    uint32_t *retired;     /* by entry: the time up to which its own actor knows them to be over */
    struct access *latest; /* by entry, for the asynchronous activities */
    struct barrier barriers[BARRIER_COUNT];
    struct mbarrier *mbarriers;
    struct history *history;
};

static inline uint32_t *row(const struct subgroup *s, int index) { return s->registers + index; }
static inline int rows_of(tilec_type elem) { return elem_bytes(elem) == 8 ? 2 : 1; }

static inline size_t register_bytes(const struct subgroup *s, struct type type) {
    return (size_t)(type_count(type) * rows_of(type.elem) * s->width) * sizeof(uint32_t);
}

/* Element `index` of a register, in one lane. */
static inline uint64_t lane_get(const struct subgroup *s, int at, int bytes, int index, int lane) {
    if (bytes < 8) return s->registers[at + index * s->width + lane];
    uint64_t bits;
    memcpy(&bits, &s->registers[at + 2 * (index * s->width + lane)], sizeof bits);
    return bits;
}
static inline void lane_set(const struct subgroup *s, int at, int bytes, int index, int lane,
                            uint64_t bits) {
    if (bytes < 8)
        s->registers[at + index * s->width + lane] = (uint32_t)bits;
    else
        memcpy(&s->registers[at + 2 * (index * s->width + lane)], &bits, sizeof bits);
}
static inline int32_t operand_i32(const struct subgroup *s, const struct instruction *in, int index,
                                  int lane) {
    return (int32_t)s->registers[in->operands[index] + lane];
}

#define EACH_ACTIVE_LANE(lane, s, in)                                                              \
    for (int lane = 0; lane < (s)->width; lane++)                                                  \
        if ((s)->registers[(in)->mask + lane])

static inline int subgroup_actor(const struct subgroup *s) {
    return s->machine->thread_count + s->index;
}
static inline int entry_of(const struct machine *m, enum activity activity, int actor) {
    return (int)activity * m->actor_count + actor;
}
static inline struct accessor sim_accessor(struct subgroup *s, const struct instruction *in,
                                           enum activity activity, int actor) {
    int entry = entry_of(s->machine, activity, actor);
    return (struct accessor){
        s,
        actor,
        activity >= TMA_STORING,
        {in->node, s->machine->now[entry], (uint16_t)entry, in->node->at.array}};
}

/* ---- sim.c: the run, and its reports ---- */

PRINTF_LIKE(3, 4)
_Noreturn void sim_fault(const struct machine *m, const struct node *node, const char *format, ...);

/* "thread 5" or "subgroup 0"; and "`shared_load` %12 at k.tile:3:5". */
const char *sim_actor_text(const struct machine *m, int actor);
const char *sim_node_text(const struct machine *m, const struct node *node);

/* Whether all lanes run the instruction; and a report if not. */
bool sim_is_whole(const struct subgroup *s, const struct instruction *in);
void sim_require_whole(const struct subgroup *s, const struct instruction *in);

/* Reports unless each of the target's own subgroups runs it with all of its lanes, or with none. */
void sim_require_converged(const struct subgroup *s, const struct instruction *in);

/* ---- control.c. A loop's or a branch's result is the mask inside it. ---- */

handler sim_if, sim_else, sim_for, sim_next, sim_while, sim_test, sim_jump, sim_role, sim_finish;

/* ---- lanes.c ---- */

handler *sim_arithmetic(const struct node *node);
handler sim_identity, sim_elect, sim_vector, sim_halves, sim_pick_bytes, sim_dot_bytes, sim_dot_f16,
    sim_variable, sim_get, sim_set, sim_shuffle;

/* ---- memory.c ---- */

handler sim_global_load, sim_global_store, sim_global_atomic, sim_shared_load, sim_shared_store,
    sim_shared_atomic, sim_copy, sim_tma_load, sim_tma_prefetch, sim_tma_store;

/* Both check an access at an offset in the accessor's array, and return its bytes. */
const uint8_t *sim_read_shared(const struct accessor *by, int64_t offset, int bytes);
uint8_t *sim_write_shared(const struct accessor *by, int64_t offset, int bytes);

/* An offset in the accessor's array, after a swizzle of its address in shared memory. */
int64_t sim_swizzled(const struct accessor *by, int64_t offset, int swizzle);

/* ---- matrix.c ---- */

handler sim_matrix_load, sim_matrix_store, sim_fragment_load, sim_fragment_store, sim_mma,
    sim_wgmma, sim_wgmma_fence;

/* For each declaration, `get` and `set` of a variable that has a status. */
void sim_touch_accumulator(struct subgroup *s, const struct instruction *in);

/* ---- order.c ---- */

handler sim_barrier, sim_subgroup_barrier, sim_mbarrier_init, sim_mbarrier_arrive,
    sim_mbarrier_wait, sim_async_fence, sim_commit, sim_wait;

void sim_create_clocks(struct machine *m);
void sim_reset_clocks(struct machine *m);

/* Whether `earlier` is over, however the hardware runs the group. */
bool sim_is_ordered(const struct accessor *by, const struct access *earlier);

/* Notes an asynchronous access, for which something must wait before the group ends. */
void sim_start_background(const struct accessor *by);
void sim_check_background_is_over(const struct machine *m);

/* A TMA load's accessor; and the arrival of its bytes at its mbarrier. */
struct accessor sim_begin_tma_load(struct subgroup *s, const struct instruction *in, int lane);
void sim_end_tma_load(const struct accessor *by, int bytes);

/* ---- races.c ---- */

void sim_create_history(struct machine *m);
void sim_reset_history(struct machine *m);

/* Each reports a race with an earlier access, or else records this one. */
void sim_note_shared_read(const struct accessor *by, int address, int bytes);
void sim_note_shared_write(const struct accessor *by, int address, int bytes);
void sim_note_global(const struct accessor *by, const char *element);
