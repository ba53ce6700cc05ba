/* Runs a dispatch: one threadgroup at a time, and each of its threads as a fibre. A SIMD-group goes
 * as far as it can, to the next threadgroup barrier, before another starts; and a lane goes as far
 * as it can, to the next function of the SIMD-group. So threads are as far out of step as Metal
 * allows. Subnormal floats are flushed, as on Apple's GPUs. */
#include "shader_parts.h"

#include <pthread.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <xmmintrin.h>

enum {
    WIDTH = SHADER_SIMD_WIDTH,
    STACK_BYTES = (4 << 20) + 4096 + 64, /* so that the stacks' tops differ in the caches */
    FLUSH_SUBNORMALS = 0x8040,           /* in MXCSR */
};

struct fibre {
    void *stack_pointer;
    enum { READY, AT_LANES, AT_BARRIER, DONE } state;
    int site, fences;
    meeting *meeting;
    void *request;
};

static struct {
    pthread_mutex_t lock;
    char *stacks;
    void *scheduler; /* its stack pointer */

    const struct kernel *kernel;
    const struct shader_dispatch *dispatch;
    enum { FORWARD, REVERSE, RANDOM } order;
    uint64_t random;
    char *error;

    size_t group;
    int count, running;
    struct fibre fibres[SHADER_MAX_THREADS];
} run = {.lock = PTHREAD_MUTEX_INITIALIZER};

/* ---- Fibres ---- */

enum { SAVED_REGISTERS = 6 };

/* For x86-64. */
void switch_stacks(void **from, void *to);
__asm__(".pushsection .text\n"
        ".hidden switch_stacks\n"
        ".globl switch_stacks\n"
        "switch_stacks:\n"
        "    push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15\n"
        "    mov %rsp, (%rdi)\n"
        "    mov %rsi, %rsp\n"
        "    pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp\n"
        "    ret\n"
        ".popsection");

static void stop(int state, int site) {
    struct fibre *fibre = &run.fibres[run.running];
    fibre->state = state;
    fibre->site = site;
    switch_stacks(&fibre->stack_pointer, run.scheduler);
}

static void fibre_main(void) {
    run.kernel->entry();
    stop(DONE, 0);
}

/* As if fibre_main were about to be called. */
static void start_fibre(int thread) {
    void **top = (void **)(run.stacks + (size_t)(thread + 1) * STACK_BYTES);
    top[-1] = NULL;
    top[-2] = (void *)fibre_main;
    run.fibres[thread] = (struct fibre){.stack_pointer = (void *)(top - 2 - SAVED_REGISTERS)};
}

static void resume(int thread) {
    run.running = thread;
    switch_stacks(&run.scheduler, run.fibres[thread].stack_pointer);
}

/* ---- What threads call ---- */

int running_thread(void) { return run.running; }

bool is_on_stack(uintptr_t address) {
    return address - (uintptr_t)run.stacks < (size_t)SHADER_MAX_THREADS * STACK_BYTES;
}

void fault(const char *format, ...) {
    char message[512];
    va_list args;
    va_start(args, format);
    vsnprintf(message, sizeof message, format, args);
    va_end(args);
    run.error = format_text("%s, threadgroup %zu: %s", run.kernel->name, run.group, message);
    stop(DONE, 0);
    abort();
}

EXPORTED void shader_undefined(void);
void shader_undefined(void) {
    fault("thread %d did something undefined: a misaligned access, signed overflow, a division by "
          "zero or a cast out of range",
          run.running);
}

static size_t coordinate(size_t index, const size_t extents[3], int axis) {
    for (int i = 0; i < axis; i++) index /= extents[i];
    return index % extents[axis];
}

unsigned shader_attribute(int attribute, int axis) {
    const size_t *groups = run.dispatch->groups, *threads = run.dispatch->threads;
    switch (attribute) {
    case SHADER_thread_index_in_simdgroup: return run.running % WIDTH;
    case SHADER_thread_index_in_threadgroup: return run.running;
    case SHADER_simdgroup_index_in_threadgroup: return run.running / WIDTH;
    case SHADER_simdgroups_per_threadgroup: return (run.count + WIDTH - 1) / WIDTH;
    case SHADER_threads_per_simdgroup: return WIDTH;
    case SHADER_threads_per_threadgroup: return threads[axis];
    case SHADER_threadgroups_per_grid: return groups[axis];
    case SHADER_threads_per_grid: return groups[axis] * threads[axis];
    case SHADER_thread_position_in_threadgroup: return coordinate(run.running, threads, axis);
    case SHADER_threadgroup_position_in_grid: return coordinate(run.group, groups, axis);
    default:
        return coordinate(run.group, groups, axis) * threads[axis] +
               coordinate(run.running, threads, axis);
    }
}

/* The first lane to go on holds the meeting, so that a fault in it has a fibre to leave. */
void meet_lanes(int site, meeting *meet, void *request) {
    struct fibre *own = &run.fibres[run.running];
    own->meeting = meet;
    own->request = request;
    stop(AT_LANES, site);
    if (!own->meeting) return;

    void *requests[WIDTH] = {0};
    int first = run.running / WIDTH * WIDTH;
    for (int lane = 0; lane < WIDTH && first + lane < run.count; lane++) {
        requests[lane] = run.fibres[first + lane].request;
        run.fibres[first + lane].meeting = NULL;
    }
    meet(requests);
}

static void fence_lanes(void *requests[WIDTH]) {
    (void)requests;
    memory_fence(run.running / WIDTH, run.fibres[run.running].fences);
}

void shader_barrier(int site, int whole_threadgroup, int fences) {
    run.fibres[run.running].fences = fences;
    if (whole_threadgroup)
        stop(AT_BARRIER, site);
    else
        meet_lanes(site, fence_lanes, NULL);
}

/* ---- The scheduler ---- */

/* A way through 0 to count - 1. */
struct tour {
    size_t count, next, step;
};

static size_t draw(size_t count) {
    run.random = run.random * 6364136223846793005U + 1442695040888963407U;
    return (run.random >> 33) % count;
}

static bool are_coprime(size_t x, size_t y) { return y ? are_coprime(y, x % y) : x == 1; }

static struct tour begin_tour(size_t count) {
    if (run.order == FORWARD) return (struct tour){count, 0, 1};
    if (run.order == REVERSE) return (struct tour){count, count - 1, count - 1};
    struct tour tour = {count, draw(count), draw(count)};
    while (!are_coprime(count, tour.step)) tour.step++;
    return tour;
}

static size_t visit(struct tour *tour) {
    size_t now = tour->next;
    tour->next += tour->step;
    if (tour->next >= tour->count) tour->next -= tour->count;
    return now;
}

static char *describe(int thread) {
    const struct fibre *fibre = &run.fibres[thread];
    if (fibre->state == DONE) return format_text("thread %d has returned", thread);
    return format_text("thread %d waits at line %d", thread, fibre->site >> SHADER_COLUMN_BITS);
}

static bool are_together(int first, int count) {
    const struct fibre *one = &run.fibres[first];
    for (const struct fibre *other = one; other < one + count; other++) {
        if (other->state == one->state && other->site == one->site) continue;
        char *x = describe(first), *y = describe((int)(other - run.fibres));
        run.error = format_text("%s, threadgroup %zu: threads diverge at a barrier or a SIMD-group "
                                "function: %s, but %s",
                                run.kernel->name, run.group, x, y);
        free(x);
        free(y);
        return false;
    }
    return true;
}

static bool run_simdgroup(int first) {
    int lanes = run.count - first < WIDTH ? run.count - first : WIDTH;
    do {
        struct tour tour = begin_tour((size_t)lanes);
        for (int i = 0; i < lanes && !run.error; i++) resume(first + (int)visit(&tour));
        if (run.error || !are_together(first, lanes)) return false;
    } while (run.fibres[first].state == AT_LANES);
    return true;
}

static bool run_threadgroup(void) {
    int simdgroups = (run.count + WIDTH - 1) / WIDTH;
    memory_begin_threadgroup();
    for (int thread = 0; thread < run.count; thread++) start_fibre(thread);
    do {
        struct tour tour = begin_tour((size_t)simdgroups);
        for (int i = 0; i < simdgroups; i++)
            if (!run_simdgroup(WIDTH * (int)visit(&tour))) return false;
        if (!are_together(0, run.count)) return false;
        memory_fence(-1, run.fibres[0].fences);
    } while (run.fibres[0].state == AT_BARRIER);
    return true;
}

static char *choose_order(void) {
    const char *order = getenv("TILEC_METAL_ORDER");
    if (!order || strcmp(order, "forward") == 0)
        run.order = FORWARD;
    else if (strcmp(order, "reverse") == 0)
        run.order = REVERSE;
    else if (strncmp(order, "random:", 7) == 0)
        run.order = RANDOM, run.random = strtoull(order + 7, NULL, 10);
    else
        return format_text("TILEC_METAL_ORDER is forward, reverse or random:SEED, not '%s'", order);
    return NULL;
}

static char *check_dispatch(const struct kernel *kernel, const struct shader_dispatch *dispatch) {
    size_t threads = dispatch->threads[0] * dispatch->threads[1] * dispatch->threads[2];
    size_t bytes = (size_t)kernel->function.threadgroup_bytes;
    for (int slot = 0; slot < SHADER_SLOTS; slot++) {
        if (kernel->function.slots >> slot & 1 && !dispatch->slots[slot].memory)
            return format_text("%s: nothing is bound to buffer %d", kernel->name, slot);
        bytes += dispatch->threadgroup_lengths[slot];
    }
    if (!threads || threads > (size_t)kernel->function.max_threads)
        return format_text("%s: a threadgroup of %zu threads, where the limit is %d", kernel->name,
                           threads, kernel->function.max_threads);
    if (bytes > SHADER_MAX_THREADGROUP_BYTES)
        return format_text("%s: %zu bytes of threadgroup memory, where the limit is %d",
                           kernel->name, bytes, SHADER_MAX_THREADGROUP_BYTES);
    return choose_order();
}

static void run_grid(size_t groups) {
    if (!run.stacks) {
        void *stacks = mmap(NULL, (size_t)SHADER_MAX_THREADS * STACK_BYTES, PROT_READ | PROT_WRITE,
                            MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_STACK, -1, 0);
        run.stacks = checked(stacks == MAP_FAILED ? NULL : stacks);
    }
    unsigned control = _mm_getcsr();
    _mm_setcsr(control | FLUSH_SUBNORMALS);
    choose_lanes();
    memory_begin(run.kernel, run.dispatch);
    struct tour tour = begin_tour(groups);
    do run.group = visit(&tour);
    while (run_threadgroup() && --groups);
    memory_end();
    _mm_setcsr(control);
}

bool shader_run(const struct shader_function *function, const struct shader_dispatch *dispatch,
                char **error) {
    size_t groups = dispatch->groups[0] * dispatch->groups[1] * dispatch->groups[2];
    pthread_mutex_lock(&run.lock);
    run.kernel = (const struct kernel *)function;
    run.dispatch = dispatch;
    run.count = (int)(dispatch->threads[0] * dispatch->threads[1] * dispatch->threads[2]);
    run.error = check_dispatch(run.kernel, dispatch);
    if (!run.error && groups) run_grid(groups);
    *error = run.error;
    pthread_mutex_unlock(&run.lock);
    return !*error;
}
