/* Runs the CPU's launches on PyTorch's OpenMP threads.
 *
 * Those spin for many milliseconds after each of its operations. Where its operations and ours take
 * turns, as in training, threads of our own would have to fight them for the cores. */
#include "core.h"

#include <stdatomic.h>

typedef void parallel_function(void (*work)(void *), void *task, unsigned threads, unsigned flags);
typedef int count_function(void);

static parallel_function *_Atomic start_team;
static count_function *_Atomic team_size;

/* The team keeps its size, since GNU's runtime ends the threads that a smaller one leaves idle. */
int run_on_openmp(void *user, void (*work)(void *task), void *task, int64_t threads) {
    (void)user;
    parallel_function *start = start_team;
    int size = start ? team_size() : 1;
    if (size == 1 || 2 * (int64_t)size < threads) return 0;
    start(work, task, 0, 0);
    return 1;
}

/* Takes the addresses of GOMP_parallel, or 0 to stop, and of omp_get_max_threads. */
FUNCTION(share_openmp) {
    uint64_t start, size;
    PARSE("O&O&", to_count, &start, to_count, &size);
    team_size = (count_function *)(uintptr_t)size;
    start_team = (parallel_function *)(uintptr_t)start;
    Py_RETURN_NONE;
}

PyMethodDef openmp_functions[] = {EXPORT(share_openmp), {0}};
