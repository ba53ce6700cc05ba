/* A pool of threads in which the launching thread works too.
 *
 * Each thread starts on its own share of the programs, since neighbours share the most, and then
 * helps with the others' shares. The launcher waits only for threads that came in time to take
 * part, so a small grid is not held up by one that is asleep.
 *
 * Between its programs, the launcher asks now and then whether the caller has been interrupted. */
#include "base/clock.h"
#include "driver/cpu/cpu.h"

#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdalign.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

enum {
    LINE_BYTES = 128, /* apart, two threads' data never share a cache line or a pair of them */
    PAGE_BYTES = 4096,
    HUGE_PAGE_BYTES = 2 << 20,
    CHUNKS_IN_SHARE = 32,
};

/* Waking a thread takes tens of microseconds, so one that is done first waits for about as long as
 * the slowest may lag behind: some hundreds. A worker offers its core to others meanwhile. The
 * launcher does not, as it might not get it back for a whole time slice. */
enum { WORKER_SPINS = 2048, WORKER_YIELDS = 1024, LAUNCHER_SPINS = 8192 };

/* A program may take less time than reading the clock does, so quick ones share a reading. */
enum { POLL_MILLISECONDS = 50, MOST_PROGRAMS_IN_A_READING = 256 };

/* The notice counts the tasks so far, and says how many workers the last one wants. The gate says
 * whether that may still be joined, and counts the threads that are in it. They lie apart, so that
 * those who watch the notice do not slow those who pass the gate. */
static const uint64_t NOTICE_TASK = (uint64_t)1 << 32;
static const uint32_t GATE_OPEN = (uint32_t)1 << 31;

struct worker {
    alignas(LINE_BYTES) _Atomic int64_t next; /* in its share; any thread takes chunks from here */
    int64_t end;

    alignas(LINE_BYTES) struct crew *crew;
    pthread_t thread;
    int index;
    int finished_shares;
    bool helps;       /* with the others' shares */
    int64_t at, stop; /* its chunk */

    /* Only the launcher's. The times are in milliseconds. */
    int until_reading, between_readings; /* in programs */
    int64_t last_reading, last_poll;
};

/* A pool's threads in one process. Worker 0 is whoever is launching. */
struct crew {
    const struct pool *pool;
    unsigned forks;
    struct crew *inherited; /* from the parent process, with no threads behind it */
    int size, started;

    pthread_mutex_t launching; /* guards the next five */
    const struct task *task;
    int threads, chunk;
    char *scratch;
    size_t scratch_pitch;
    atomic_bool cancelled;

    alignas(LINE_BYTES) _Atomic uint32_t gate;
    alignas(LINE_BYTES) _Atomic uint64_t notice;
    alignas(LINE_BYTES) atomic_int sleepers;
    atomic_bool launcher_sleeps, closing, stays_awake;
    pthread_mutex_t sleep;
    pthread_cond_t opened, emptied;
    struct worker workers[];
};

/* How many forks lie between the first process and this one. */
static atomic_uint forks;
static pthread_once_t watching_forks = PTHREAD_ONCE_INIT;

static void count_fork(void) { forks++; }
static void watch_forks(void) { pthread_atfork(NULL, NULL, count_fork); }

static void relax(void) {
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("isb");
#endif
}

/* ---- Working ---- */

/* The time of the last poll carries over, since an operation may be many short tasks. */
static void poll_caller(struct worker *self) {
    int64_t now = (int64_t)(1000 * seconds_now());
    int between = now == self->last_reading ? 4 * self->between_readings : 1;
    self->until_reading = self->between_readings = min_int(between, MOST_PROGRAMS_IN_A_READING);
    self->last_reading = now;
    if (now - self->last_poll < POLL_MILLISECONDS) return;
    self->last_poll = now;
    const struct pool *pool = self->crew->pool;
    if (pool->interrupted(pool->user)) self->crew->cancelled = true;
}

static int32_t next_program(void *queue) {
    struct worker *self = queue;
    struct crew *crew = self->crew;
    if (self->until_reading && --self->until_reading == 0) poll_caller(self);
    if (atomic_load_explicit(&crew->cancelled, memory_order_relaxed)) return -1;
    while (self->at >= self->stop) {
        if (self->finished_shares == crew->threads) return -1;
        for (int i = 0; self->finished_shares == 1 && !self->helps && i < crew->threads; i++)
            __builtin_prefetch(&crew->workers[i].next); /* so that their misses overlap */
        self->helps = self->finished_shares;
        struct worker *owner =
            &crew->workers[(self->index + self->finished_shares) % crew->threads];
        self->at = atomic_load_explicit(&owner->next, memory_order_relaxed);
        if (self->at < owner->end)
            self->at = atomic_fetch_add_explicit(&owner->next, crew->chunk, memory_order_relaxed);
        self->stop = self->at + crew->chunk < owner->end ? self->at + crew->chunk : owner->end;
        self->finished_shares += self->stop == owner->end;
    }
    return (int32_t)self->at++;
}

static void work(struct worker *self) {
    const struct crew *crew = self->crew;
    const struct task *task = crew->task;
    self->finished_shares = self->helps = 0;
    self->at = self->stop = 0;
    task->entry(task->tensors, task->params, crew->scratch + self->index * crew->scratch_pitch,
                crew->threads, next_program, self);
}

/* Returns the notice once it is not `last`. */
static uint64_t await_task(struct crew *crew, uint64_t last) {
    for (int i = 0; i < WORKER_SPINS && crew->notice == last; i++) relax();
    for (int i = 0; i < WORKER_YIELDS && crew->notice == last; i += !crew->stays_awake)
        sched_yield();
    if (crew->notice == last) {
        pthread_mutex_lock(&crew->sleep);
        crew->sleepers++;
        while (crew->notice == last) pthread_cond_wait(&crew->opened, &crew->sleep);
        crew->sleepers--;
        pthread_mutex_unlock(&crew->sleep);
    }
    return crew->notice;
}

static void announce(struct crew *crew, int wanted) {
    crew->notice = (crew->notice / NOTICE_TASK + 1) * NOTICE_TASK + (uint64_t)wanted;
}

static void wake(struct crew *crew, pthread_cond_t *condition, int count) {
    pthread_mutex_lock(&crew->sleep);
    pthread_mutex_unlock(&crew->sleep);
    if (count >= crew->size - 1)
        pthread_cond_broadcast(condition);
    else
        while (count--) pthread_cond_signal(condition);
}

/* One that comes too late is counted for a moment too, since that takes no second try. */
static void *serve(void *worker) {
    struct worker *self = worker;
    struct crew *crew = self->crew;
    for (uint64_t notice = 0; !crew->closing;) {
        notice = await_task(crew, notice);
        if ((uint64_t)self->index >= notice % NOTICE_TASK) continue;
        if (crew->gate++ & GATE_OPEN) work(self);
        if (--crew->gate == 0 && crew->launcher_sleeps) wake(crew, &crew->emptied, 1);
    }
    return NULL;
}

/* ---- Launching ---- */

/* The threads take none of the host's signals but their own faults, as in a mapped file that has
 * shrunk: blocked, those would skip its handlers. If one cannot start, the others do its share. */
static void start_threads(struct crew *crew) {
    sigset_t all, old;
    sigfillset(&all);
    sigdelset(&all, SIGBUS);
    sigdelset(&all, SIGSEGV);
    pthread_sigmask(SIG_SETMASK, &all, &old);
    for (crew->started = 1; crew->started < crew->size; crew->started++) {
        struct worker *worker = &crew->workers[crew->started];
        if (pthread_create(&worker->thread, NULL, serve, worker) != 0) break;
    }
    pthread_sigmask(SIG_SETMASK, &old, NULL);
}

static void free_scratch(struct crew *crew) {
    if (crew->scratch) munmap(crew->scratch, crew->size * crew->scratch_pitch);
}

/* Only the pages that a kernel touches become real memory. Huge ones keep tiles from colliding in
 * the caches. */
static tilec_status reserve_scratch(struct crew *crew, size_t bytes) {
    if (crew->scratch && bytes <= crew->scratch_pitch) return TILEC_OK;
    size_t page = bytes < HUGE_PAGE_BYTES ? PAGE_BYTES : HUGE_PAGE_BYTES;
    size_t pitch = (bytes / page + 1) * page;
    char *scratch = mmap(NULL, crew->size * pitch, PROT_READ | PROT_WRITE,
                         MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (scratch == MAP_FAILED)
        return error_set(TILEC_OUT_OF_MEMORY,
                         "no memory for %zu bytes of tiles in each of %d threads", bytes,
                         crew->size);
#if defined(MADV_HUGEPAGE)
    if (page == HUGE_PAGE_BYTES) madvise(scratch, crew->size * pitch, MADV_HUGEPAGE);
#endif
    free_scratch(crew);
    crew->scratch = scratch;
    crew->scratch_pitch = pitch;
    return TILEC_OK;
}

static void share_out(struct crew *crew, const struct task *task) {
    crew->task = task;
    atomic_store_explicit(&crew->cancelled, false, memory_order_relaxed);
    crew->workers[0].until_reading = crew->workers[0].between_readings = !!crew->pool->interrupted;
    crew->threads = min_int(crew->size, task->programs);
    crew->chunk = max_int(1, task->programs / crew->threads / CHUNKS_IN_SHARE);
    for (int64_t i = 0, start = 0; i < crew->threads; i++) {
        int64_t end = task->programs * (i + 1) / crew->threads;
        atomic_store_explicit(&crew->workers[i].next, start, memory_order_relaxed);
        start = crew->workers[i].end = end;
    }
}

static void await_workers(struct crew *crew) {
    for (int i = 0; i < LAUNCHER_SPINS && crew->gate; i++) relax();
    while (crew->stays_awake && crew->gate) sched_yield();
    if (crew->gate == 0) return;
    pthread_mutex_lock(&crew->sleep);
    crew->launcher_sleeps = true;
    while (crew->gate) pthread_cond_wait(&crew->emptied, &crew->sleep);
    crew->launcher_sleeps = false;
    pthread_mutex_unlock(&crew->sleep);
}

/* A task on threads that the caller lends. */
struct loan {
    struct crew *crew;
    pthread_t launcher;
    atomic_int others;
};

static void work_on_loan(void *data) {
    struct loan *loan = data;
    int index = pthread_equal(pthread_self(), loan->launcher) ? 0 : ++loan->others;
    if (index < loan->crew->threads) work(&loan->crew->workers[index]);
}

static tilec_status run(struct crew *crew, const struct task *task) {
    TRY(reserve_scratch(crew, task->scratch_bytes));
    share_out(crew, task);
    if (crew->threads == 1) {
        work(&crew->workers[0]);
        return TILEC_OK;
    }
    const struct pool *pool = crew->pool;
    struct loan loan = {crew, .launcher = pthread_self()};
    if (pool->parallel && !crew->stays_awake &&
        pool->parallel(pool->user, work_on_loan, &loan, crew->threads))
        return TILEC_OK;
    if (!crew->started) start_threads(crew);
    crew->gate += GATE_OPEN;
    bool all_awake = !crew->sleepers && crew->started == crew->size;
    announce(crew, all_awake ? crew->threads : crew->size); /* any sleeper may be the one to wake */
    if (crew->sleepers) wake(crew, &crew->opened, all_awake ? crew->size : crew->threads - 1);
    work(&crew->workers[0]);
    crew->gate -= GATE_OPEN;
    await_workers(crew);
    return TILEC_OK;
}

static struct crew *new_crew(const struct pool *pool, struct crew *inherited) {
    int size = pool->size;
    size_t bytes = sizeof(struct crew) + (size_t)size * sizeof(struct worker);
    struct crew *crew = aligned_alloc(LINE_BYTES, bytes);
    if (!crew) return NULL;
    *crew = (struct crew){.pool = pool,
                          .forks = forks,
                          .inherited = inherited,
                          .size = size,
                          .launching = PTHREAD_MUTEX_INITIALIZER,
                          .sleep = PTHREAD_MUTEX_INITIALIZER,
                          .opened = PTHREAD_COND_INITIALIZER,
                          .emptied = PTHREAD_COND_INITIALIZER};
    for (int i = 0; i < size; i++) crew->workers[i] = (struct worker){.crew = crew, .index = i};
    return crew;
}

/* A forked child has the parent's crew without its threads, and perhaps with its locks held. */
tilec_status pool_run(struct pool *pool, const struct task *task) {
    pthread_once(&watching_forks, watch_forks);
    struct crew *crew = pool->crew;
    if (!crew || crew->forks != forks) {
        struct crew *fresh = new_crew(pool, crew);
        if (!fresh) return error_set(TILEC_OUT_OF_MEMORY, "out of memory");
        if (atomic_compare_exchange_strong(&pool->crew, &crew, fresh))
            crew = fresh;
        else
            free(fresh);
    }
    pthread_mutex_lock(&crew->launching);
    if (task->is_followed && !crew->stays_awake) crew->stays_awake = true;
    tilec_status status = run(crew, task);
    if (status == TILEC_OK && crew->cancelled)
        status = error_set(TILEC_CANCELLED, "the launch was interrupted");
    if ((!task->is_followed || status != TILEC_OK) && crew->stays_awake) crew->stays_awake = false;
    pthread_mutex_unlock(&crew->launching);
    return status;
}

static void stop_threads(struct crew *crew) {
    crew->closing = true;
    announce(crew, 0);
    wake(crew, &crew->opened, crew->size);
    for (int i = 1; i < crew->started; i++) pthread_join(crew->workers[i].thread, NULL);
    pthread_cond_destroy(&crew->opened);
    pthread_cond_destroy(&crew->emptied);
    pthread_mutex_destroy(&crew->sleep);
    pthread_mutex_destroy(&crew->launching);
}

void pool_close(struct pool *pool) {
    for (struct crew *crew = pool->crew, *older; crew; crew = older) {
        older = crew->inherited;
        if (crew->forks == forks) stop_threads(crew);
        free_scratch(crew);
        free(crew);
    }
}
