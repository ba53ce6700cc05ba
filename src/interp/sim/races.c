/* The history of a group's accesses to memory, and the races in it. */
#include "interp/sim/sim.h"

/* Some bytes of shared memory: their last write, and the reads since. Each subgroup has a slot for
 * its latest ordinary read, and one for its latest in the background. */
struct shadow {
    struct access write;
    uint64_t readers; /* a bit for each slot in use */
    struct access *reads;
};

/* Most accesses take a whole chunk, so it is one cell until a smaller access splits it. */
struct chunk {
    struct shadow whole;
    struct shadow *parts; /* of code->grain bytes each */
    bool split;
};

/* A subgroup's latest load, store or atomic of an element of a tensor. */
struct visit {
    const char *element;
    struct access access;
    int subgroup;
};

struct history {
    struct chunk *chunks;
    int chunk_count, slot_count, grain_bits;
    struct visit *visits; /* a hash table, by element */
    size_t visit_count, visit_capacity;
};

void sim_create_history(struct machine *m) {
    struct history *h = m->history = NEW(&m->job->scratch, struct history);
    h->chunk_count = round_up(m->kernel->plan->shared_bytes, CHUNK_BYTES) / CHUNK_BYTES;
    h->chunks = NEW_ARRAY(&m->job->scratch, struct chunk, h->chunk_count);
    h->slot_count = m->subgroup_count * (m->code->activities > TMA_STORING ? 2 : 1);
    h->grain_bits = log2_of((uint64_t)m->code->grain);
    if (h->slot_count > SIM_MAX_SUBGROUPS)
        fail(m->job, TILEC_UNSUPPORTED, m->kernel->place,
             "the simulator cannot follow %d subgroups", m->subgroup_count);
}

void sim_reset_history(struct machine *m) {
    struct history *h = m->history;
    for (struct chunk *chunk = h->chunks; chunk < h->chunks + h->chunk_count; chunk++) {
        chunk->whole = (struct shadow){.reads = chunk->whole.reads};
        chunk->split = false;
    }
    if (h->visit_count) memset(h->visits, 0, h->visit_capacity * sizeof *h->visits);
    h->visit_count = 0;
}

/* ---- Reports ---- */

static const char *shared_text(const struct accessor *by, int address) {
    const struct machine *m = by->subgroup->machine;
    return arena_printf(&m->job->scratch, "byte %d of shared%d",
                        address - m->kernel->arrays.items[by->access.array].offset,
                        by->access.array);
}

static _Noreturn void report_race(const struct accessor *by, const char *verb, const char *where,
                                  const struct access *earlier) {
    const struct machine *m = by->subgroup->machine;
    struct accessor ordinary = *by;
    ordinary.needs_fence = false;
    const char *other = sim_node_text(m, earlier->node);
    if (earlier->entry < entry_of(m, TMA_LOADING, 0))
        other = arena_printf(&m->job->scratch, "%s's %s",
                             sim_actor_text(m, earlier->entry % m->actor_count), other);

    if (sim_is_ordered(&ordinary, earlier))
        sim_fault(m, by->access.node, "missing fence: %s %s %s with no `async_fence` after %s",
                  sim_actor_text(m, by->actor), verb, where, other);
    bool running = earlier->entry >= m->actor_count && m->retired[earlier->entry] < earlier->time;
    sim_fault(m, by->access.node, "data race: %s %s %s, %s %s", sim_actor_text(m, by->actor), verb,
              where, running ? "with no wait for" : "with no barrier or mbarrier after", other);
}

/* Stands for `old` and this access, both by one subgroup. Where neither follows the other, that is
 * an access by the subgroup as a whole. */
static struct access merged(const struct accessor *by, const struct access *old) {
    const struct machine *m = by->subgroup->machine;
    struct accessor ordinary = *by;
    ordinary.needs_fence = false;
    if (sim_is_ordered(&ordinary, old)) return by->access;
    int entry = entry_of(m, ACCESSING, subgroup_actor(by->subgroup));
    return (struct access){by->access.node, m->now[entry], (uint16_t)entry, by->access.array};
}

/* ---- Shared memory ---- */

static struct access *reads_of(struct machine *m, struct shadow *cell) {
    if (!cell->reads)
        cell->reads = NEW_ARRAY(&m->job->scratch, struct access, m->history->slot_count);
    return cell->reads;
}

static void split(struct machine *m, struct chunk *chunk) {
    int count = CHUNK_BYTES >> m->history->grain_bits;
    if (!chunk->parts) chunk->parts = NEW_ARRAY(&m->job->scratch, struct shadow, count);
    for (struct shadow *part = chunk->parts; part < chunk->parts + count; part++) {
        part->write = chunk->whole.write;
        part->readers = chunk->whole.readers;
        for (uint64_t left = part->readers; left; left &= left - 1)
            reads_of(m, part)[trailing_zeros(left)] = chunk->whole.reads[trailing_zeros(left)];
    }
    chunk->split = true;
}

/* Gives the cells of an aligned access, and returns how many there are. */
static int find_cells(struct machine *m, int address, int bytes, struct shadow **cells) {
    struct chunk *chunk = &m->history->chunks[address / CHUNK_BYTES];
    if (bytes == CHUNK_BYTES && !chunk->split) {
        *cells = &chunk->whole;
        return 1;
    }
    if (!chunk->split) split(m, chunk);
    *cells = &chunk->parts[address % CHUNK_BYTES >> m->history->grain_bits];
    return bytes >> m->history->grain_bits;
}

static void check_written(const struct accessor *by, const struct shadow *cell, int address) {
    const struct machine *m = by->subgroup->machine;
    if (!cell->write.node || cell->write.array != by->access.array)
        sim_fault(m, by->access.node, "unwritten memory: %s reads %s, which %s",
                  sim_actor_text(m, by->actor), shared_text(by, address),
                  cell->write.node ? "holds another array's data" : "nothing has written yet");
}

void sim_note_shared_read(const struct accessor *by, int address, int bytes) {
    struct machine *m = by->subgroup->machine;
    bool ordinary = by->access.entry < m->actor_count;
    int slot = by->subgroup->index + (ordinary ? 0 : m->subgroup_count);
    struct shadow *cell;
    for (int count = find_cells(m, address, bytes, &cell); count--; cell++) {
        check_written(by, cell, address);
        if (!sim_is_ordered(by, &cell->write))
            report_race(by, "reads", shared_text(by, address), &cell->write);
        struct access *read = &reads_of(m, cell)[slot];
        *read = ordinary && cell->readers >> slot & 1 ? merged(by, read) : by->access;
        cell->readers |= UINT64_C(1) << slot;
    }
}

void sim_note_shared_write(const struct accessor *by, int address, int bytes) {
    struct machine *m = by->subgroup->machine;
    struct shadow *cell;
    for (int count = find_cells(m, address, bytes, &cell); count--; cell++) {
        for (; cell->readers; cell->readers &= cell->readers - 1) {
            const struct access *read = &cell->reads[trailing_zeros(cell->readers)];
            if (!sim_is_ordered(by, read))
                report_race(by, "writes", shared_text(by, address), read);
        }
        bool atomic = by->access.node->op == OP_SHARED_ATOMIC;
        if (atomic) check_written(by, cell, address);
        bool may_race = cell->write.node && !(atomic && cell->write.node->op == OP_SHARED_ATOMIC);
        if (may_race && !sim_is_ordered(by, &cell->write))
            report_race(by, "writes", shared_text(by, address), &cell->write);
        cell->write = by->access;
    }
    if (bytes < CHUNK_BYTES) return;
    struct chunk *chunk = &m->history->chunks[address / CHUNK_BYTES];
    chunk->whole = (struct shadow){.write = by->access, .reads = chunk->whole.reads};
    chunk->split = false;
}

/* ---- Tensors. Only accesses of different kinds race: the language lets stores collide. ---- */

static size_t first_slot(const struct history *h, const char *element) {
    return (size_t)((uintptr_t)element * UINT64_C(0x9e3779b97f4a7c15) >> 32) &
           (h->visit_capacity - 1);
}

static size_t next_slot(const struct history *h, size_t slot) {
    return (slot + 1) & (h->visit_capacity - 1);
}

static void grow_visits(struct machine *m) {
    struct history *h = m->history, old = *h;
    h->visit_capacity = old.visit_capacity ? 2 * old.visit_capacity : 256;
    h->visits = NEW_ARRAY(&m->job->scratch, struct visit, h->visit_capacity);
    for (size_t i = 0; i < old.visit_capacity; i++) {
        if (!old.visits[i].element) continue;
        size_t slot = first_slot(h, old.visits[i].element);
        while (h->visits[slot].element) slot = next_slot(h, slot);
        h->visits[slot] = old.visits[i];
    }
}

void sim_note_global(const struct accessor *by, const char *element) {
    struct machine *m = by->subgroup->machine;
    struct history *h = m->history;
    const struct node *node = by->access.node;
    if (2 * h->visit_count >= h->visit_capacity) grow_visits(m);

    struct visit *own = NULL;
    size_t slot = first_slot(h, element);
    for (; h->visits[slot].element; slot = next_slot(h, slot)) {
        struct visit *visit = &h->visits[slot];
        if (visit->element != element) continue;
        if (visit->access.node->op == node->op) {
            if (visit->subgroup == by->subgroup->index) own = visit;
        } else if (!sim_is_ordered(by, &visit->access)) {
            const char *name = access_tensor(m->kernel, node)->name;
            report_race(by, node->op == OP_GLOBAL_LOAD ? "reads" : "writes",
                        arena_printf(&m->job->scratch, "an element of '%s'", name), &visit->access);
        }
    }
    if (own) {
        own->access = merged(by, &own->access);
    } else {
        h->visits[slot] = (struct visit){element, by->access, by->subgroup->index};
        h->visit_count++;
    }
}
