/* Barriers, mbarriers, fences and waits, and the order that they make. A thread releases its own
 * accesses, and all that its subgroup has acquired; what one thread acquires, its subgroup has. */
#include "interp/sim/sim.h"

static uint32_t *new_clock(struct machine *m) {
    return NEW_ARRAY(&m->job->scratch, uint32_t, m->entry_count);
}

static size_t clock_bytes(const struct machine *m) {
    return (size_t)m->entry_count * sizeof(uint32_t);
}

static void join(const struct machine *m, uint32_t *restrict clock, const uint32_t *other) {
    for (int i = 0, count = m->entry_count; i < count; i++)
        clock[i] = clock[i] > other[i] ? clock[i] : other[i];
}

void sim_create_clocks(struct machine *m) {
    m->actor_count = m->thread_count + m->subgroup_count;
    m->entry_count = m->code->activities * m->actor_count + m->code->mbarrier_count;
    m->now = new_clock(m);
    m->retired = new_clock(m);
    m->latest = NEW_ARRAY(&m->job->scratch, struct access, m->entry_count);
    m->mbarriers = NEW_ARRAY(&m->job->scratch, struct mbarrier, m->code->mbarrier_count);
    for (int i = 0; i < m->subgroup_count; i++) m->subgroups[i].seen = new_clock(m);
    for (int i = 0; i < m->code->mbarrier_count; i++)
        m->mbarriers[i] = (struct mbarrier){.gathered = new_clock(m), .released = new_clock(m)};
}

void sim_reset_clocks(struct machine *m) {
    for (int i = 0; i < m->entry_count; i++) m->now[i] = 1;
    memset(m->retired, 0, clock_bytes(m));
    memset(m->latest, 0, (size_t)m->entry_count * sizeof *m->latest);
    for (int i = 0; i < m->subgroup_count; i++) memset(m->subgroups[i].seen, 0, clock_bytes(m));
    for (int i = 0; i < BARRIER_COUNT; i++) m->barriers[i].arrived = 0;
}

bool sim_is_ordered(const struct accessor *by, const struct access *earlier) {
    const struct machine *m = by->subgroup->machine;
    int entry = earlier->entry;
    if (by->needs_fence && entry < entry_of(m, FENCED_ACCESSING, 0))
        entry += entry_of(m, FENCED_ACCESSING, 0);
    if (by->subgroup->seen[entry] >= earlier->time) return true;

    /* A subgroup's lanes are not ordered among themselves, so only a thread follows itself. */
    if (by->actor >= m->thread_count) return false;
    if (entry == entry_of(m, ACCESSING, by->actor)) return true;
    return entry < entry_of(m, TMA_LOADING, 0) && entry % m->actor_count == by->actor &&
           m->retired[entry] >= earlier->time;
}

static void release_actor(struct machine *m, int actor, uint32_t *clock) {
    int own = entry_of(m, ACCESSING, actor);
    m->retired[own] = m->now[own]++;
    for (int activity = 0; activity < m->code->activities; activity++) {
        int entry = entry_of(m, activity, actor);
        clock[entry] = m->retired[entry];
    }
}

/* ---- Barriers ---- */

static void arrive_at_barrier(struct subgroup *s, const struct node *node,
                              struct barrier *barrier) {
    struct machine *m = s->machine;
    int expected = node->at.imm ? node->at.count : m->thread_count;
    if (!barrier->clock) barrier->clock = new_clock(m);
    if (!barrier->arrived) {
        *barrier = (struct barrier){.expected = expected, .node = node, .clock = barrier->clock};
        memset(barrier->clock, 0, clock_bytes(m));
    }

    /* Only on a target with roles may subgroups meet at different places in the code. */
    bool has_roles = target_has(m->kernel->target, HAS_TMA);
    if (expected != barrier->expected || (!has_roles && node != barrier->node) ||
        (node->op == OP_VOTE) != (barrier->node->op == OP_VOTE))
        sim_fault(m, node, "divergence: thread %d meets others at a different barrier, %s",
                  s->first_thread, sim_node_text(m, barrier->node));
    if (barrier->subgroups >> s->index & 1)
        sim_fault(m, node, "subgroup %d arrives at barrier %d again before it has opened", s->index,
                  (int)node->at.imm);
    barrier->subgroups |= UINT64_C(1) << s->index;
    barrier->arrived += s->thread_count;

    join(m, barrier->clock, s->seen);
    for (int lane = 0; lane < s->thread_count; lane++)
        release_actor(m, s->first_thread + lane, barrier->clock);
    release_actor(m, subgroup_actor(s), barrier->clock);
}

void sim_barrier(struct subgroup *s, const struct instruction *in) {
    struct machine *m = s->machine;
    struct barrier *barrier = &m->barriers[in->node->at.imm];
    sim_require_whole(s, in);
    arrive_at_barrier(s, in->node, barrier);
    for (int lane = 0; in->node->op == OP_VOTE && lane < s->thread_count; lane++)
        barrier->vote |= row(s, in->operands[0])[lane] != 0;
    if (in->node->op != OP_ARRIVE) s->state = AT_BARRIER;
    if (barrier->arrived < barrier->expected) return;

    barrier->arrived = 0;
    for (struct subgroup *other = m->subgroups; other < m->subgroups + m->subgroup_count; other++) {
        if (other->state != AT_BARRIER || other->next[-1].node->at.imm != in->node->at.imm)
            continue;
        for (int lane = 0; other->next[-1].node->op == OP_VOTE && lane < other->width; lane++)
            row(other, other->next[-1].result)[lane] = barrier->vote;
        memcpy(other->seen, barrier->clock, clock_bytes(m));
        other->state = RUNNING;
    }
}

void sim_subgroup_barrier(struct subgroup *s, const struct instruction *in) {
    sim_require_whole(s, in);
    for (int lane = 0; lane < s->thread_count; lane++)
        release_actor(s->machine, s->first_thread + lane, s->seen);
    release_actor(s->machine, subgroup_actor(s), s->seen);
}

/* ---- mbarriers ---- */

static int loads_entry(const struct machine *m, const struct mbarrier *mbarrier) {
    return entry_of(m, TMA_LOADING, (int)(mbarrier - m->mbarriers));
}

static struct mbarrier *mbarrier_at(const struct accessor *by, int offset) {
    const struct machine *m = by->subgroup->machine;
    return &m->mbarriers[m->code->first_mbarrier[by->access.array] + offset / MBARRIER_BYTES];
}

/* Making an mbarrier counts as a write, and each use as a read, so uses must be ordered after it.
 */
static struct mbarrier *use_mbarrier(const struct accessor *by, int offset) {
    sim_read_shared(by, offset, MBARRIER_BYTES);
    return mbarrier_at(by, offset);
}

static void end_phase_if_complete(struct machine *m, struct mbarrier *mbarrier) {
    if (mbarrier->missing_arrivals || mbarrier->missing_bytes) return;
    int entry = loads_entry(m, mbarrier);
    mbarrier->gathered[entry] = m->now[entry]++;
    memcpy(mbarrier->released, mbarrier->gathered, clock_bytes(m));
    mbarrier->missing_arrivals = mbarrier->arrivals;
    mbarrier->phase++;
    for (int i = 0; i < m->subgroup_count; i++)
        if (m->subgroups[i].state == AT_MBARRIER) m->subgroups[i].state = RUNNING;
}

void sim_mbarrier_init(struct subgroup *s, const struct instruction *in) {
    struct machine *m = s->machine;
    EACH_ACTIVE_LANE(lane, s, in) {
        struct accessor by = sim_accessor(s, in, ACCESSING, s->first_thread + lane);
        int offset = operand_i32(s, in, 0, lane);
        sim_write_shared(&by, offset, MBARRIER_BYTES);
        struct mbarrier *mbarrier = mbarrier_at(&by, offset);
        *mbarrier =
            (struct mbarrier){in->node->at.count, in->node->at.count,
                              .gathered = mbarrier->gathered, .released = mbarrier->released};
        memset(mbarrier->gathered, 0, clock_bytes(m));
        memset(mbarrier->released, 0, clock_bytes(m));
    }
}

void sim_mbarrier_arrive(struct subgroup *s, const struct instruction *in) {
    struct machine *m = s->machine;
    struct mbarrier *last = NULL;
    int together = 0; /* lanes that have arrived at `last` */
    EACH_ACTIVE_LANE(lane, s, in) {
        if (!operand_i32(s, in, 1, lane)) continue;
        struct accessor by = sim_accessor(s, in, ACCESSING, s->first_thread + lane);
        struct mbarrier *mbarrier = use_mbarrier(&by, operand_i32(s, in, 0, lane));
        if (!together || mbarrier != last) {
            join(m, mbarrier->gathered, s->seen);
            last = mbarrier;
            together = 0;
        }
        release_actor(m, by.actor, mbarrier->gathered);
        if (++together == s->thread_count) release_actor(m, subgroup_actor(s), mbarrier->gathered);

        if (mbarrier->missing_arrivals == 0)
            sim_fault(m, in->node, "thread %d arrives at an mbarrier that has all its %d arrivals",
                      by.actor, mbarrier->arrivals);
        mbarrier->missing_arrivals--;
        mbarrier->missing_bytes += (int64_t)in->node->at.imm;
        end_phase_if_complete(m, mbarrier);
    }
}

void sim_mbarrier_wait(struct subgroup *s, const struct instruction *in) {
    struct machine *m = s->machine;
    const struct mbarrier *last = NULL;
    EACH_ACTIVE_LANE(lane, s, in) {
        struct accessor by = sim_accessor(s, in, ACCESSING, s->first_thread + lane);
        const struct mbarrier *mbarrier = use_mbarrier(&by, operand_i32(s, in, 0, lane));
        int parity = operand_i32(s, in, 1, lane);
        if (parity != 0 && parity != 1)
            sim_fault(m, in->node, "thread %d waits for a parity of %d", by.actor, parity);
        if (mbarrier->phase % 2 == (uint32_t)parity) {
            s->state = AT_MBARRIER;
            s->awaited = mbarrier;
            s->next = in;
            return;
        }
        if (mbarrier == last) continue;
        last = mbarrier;
        join(m, s->seen, mbarrier->released);
        m->retired[loads_entry(m, mbarrier)] = mbarrier->released[loads_entry(m, mbarrier)];
    }
}

struct accessor sim_begin_tma_load(struct subgroup *s, const struct instruction *in, int lane) {
    struct machine *m = s->machine;
    struct accessor by = sim_accessor(s, in, ACCESSING, s->first_thread + lane);
    by.needs_fence = true;
    by.access.array = in->node->at.mbarriers;
    int entry = loads_entry(m, use_mbarrier(&by, operand_i32(s, in, 1, lane)));
    by.access = (struct access){in->node, m->now[entry], (uint16_t)entry, in->node->at.array};
    return by;
}

void sim_end_tma_load(const struct accessor *by, int bytes) {
    struct machine *m = by->subgroup->machine;
    struct mbarrier *mbarrier = &m->mbarriers[by->access.entry - entry_of(m, TMA_LOADING, 0)];
    mbarrier->missing_bytes -= bytes;
    end_phase_if_complete(m, mbarrier);
}

/* ---- Work in the background ---- */

static void fence_actor(struct machine *m, int actor) {
    m->retired[entry_of(m, FENCED_ACCESSING, actor)] = m->now[entry_of(m, ACCESSING, actor)]++;
    m->retired[entry_of(m, FENCED_COPYING, actor)] = m->retired[entry_of(m, COPYING, actor)];
}

void sim_async_fence(struct subgroup *s, const struct instruction *in) {
    EACH_ACTIVE_LANE(lane, s, in) {
        fence_actor(s->machine, s->first_thread + lane);
    }
    if (sim_is_whole(s, in)) fence_actor(s->machine, subgroup_actor(s));
}

void sim_commit(struct subgroup *s, const struct instruction *in) {
    struct machine *m = s->machine;
    if (in->node->op == OP_WGMMA_COMMIT) {
        sim_require_whole(s, in);
        m->now[entry_of(m, MULTIPLYING, subgroup_actor(s))]++;
        return;
    }
    EACH_ACTIVE_LANE(lane, s, in) {
        m->now[entry_of(m, COPYING, s->first_thread + lane)]++;
    }
}

/* Retires all closed batches but the last `running`. */
static uint32_t retire(struct machine *m, int entry, uint64_t running) {
    uint32_t closed = m->now[entry] - 1;
    if (closed - m->retired[entry] > running) m->retired[entry] = closed - (uint32_t)running;
    return m->retired[entry];
}

void sim_wait(struct subgroup *s, const struct instruction *in) {
    struct machine *m = s->machine;
    const struct node *node = in->node;
    if (node->op == OP_WGMMA_WAIT) {
        sim_require_whole(s, in);
        int entry = entry_of(m, MULTIPLYING, subgroup_actor(s));
        s->seen[entry] = retire(m, entry, node->at.imm);
        return;
    }
    EACH_ACTIVE_LANE(lane, s, in) {
        int entry =
            entry_of(m, node->op == OP_COPY_WAIT ? COPYING : TMA_STORING, s->first_thread + lane);
        if (node->op == OP_TMA_WAIT) m->now[entry]++;
        retire(m, entry, node->at.imm);
    }
}

void sim_start_background(const struct accessor *by) {
    by->subgroup->machine->latest[by->access.entry] = by->access;
}

void sim_check_background_is_over(const struct machine *m) {
    for (int entry = m->actor_count; entry < m->entry_count; entry++)
        if (m->latest[entry].time > m->retired[entry])
            sim_fault(m, m->latest[entry].node,
                      "still running when the group ends: nothing waits for this");
}
