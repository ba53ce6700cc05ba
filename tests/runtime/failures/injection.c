#include "injection.h"

#include <dirent.h>
#include <dlfcn.h>
#include <errno.h>
#include <execinfo.h>
#include <fcntl.h>
#include <pthread.h>
#include <spawn.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum { MAX_LISTED = 1 << 16, FRAMES = 9, PATHS = 1 << 20, MAX_FILES = 64 };
enum { VULKAN_OUT_OF_HOST_MEMORY = -1 };

static struct {
    enum failure failure;
    atomic_int calls, doomed; /* the second is -1 when no call is to fail */
    atomic_long allocations, mappings, threads;
} host = {.doomed = -1};

static atomic_int without_a_mock = -1;

static struct {
    atomic_int *fail_after; /* counts down to -1 */
    int paused_at;
    const int *objects, *misuses;
    long (*count_objects)(void);
} driver = {.fail_after = &without_a_mock};

static struct {
    atomic_uchar visits[PATHS];
    int numbers[MAX_LISTED];
    atomic_int count;
} census;

/* ---- Whose turn it is ---- */

static void list(int number) {
    int place = census.count++;
    if (place >= MAX_LISTED) abort();
    census.numbers[place] = number;
}

static bool is_a_fresh_path(void) {
    void *frames[FRAMES];
    uint64_t hash = 0;
    for (int i = backtrace(frames, FRAMES); i--;)
        hash = (hash + (uintptr_t)frames[i] - (uintptr_t)&census) * UINT64_C(0x9E3779B97F4A7C15);
    atomic_uchar *visits = &census.visits[(hash >> 32) % PATHS];
    return *visits < 2 && ++*visits;
}

static bool fails(bool allocates, int cause) {
    if (host.failure == DRIVER_CALL || allocates == (host.failure == SYSTEM_CALL)) return false;
    int number = host.calls++, doomed = host.doomed;
    if (doomed == CENSUS && (!allocates || is_a_fresh_path())) list(number);
    if (doomed < 0 || number < doomed || (number > doomed && host.failure != ALL_ALLOCATIONS))
        return false;
    errno = cause;
    return true;
}

void injection_arm(enum failure failure, int number) {
    if (number == CENSUS) memset(&census, 0, sizeof census);
    host.failure = failure;
    host.calls = 0;
    host.doomed = number;
    if (failure == DRIVER_CALL) *driver.fail_after = number;
}

bool injection_disarm(void) {
    int doomed = atomic_exchange(&host.doomed, -1), left = atomic_exchange(driver.fail_after, -1);
    if (doomed < 0) return false;
    if (host.failure != DRIVER_CALL) return host.calls > doomed;
    for (int i = 0; doomed == CENSUS && i < doomed - left; i++) list(i);
    return left < 0;
}

void injection_pause(void) { driver.paused_at = atomic_exchange(driver.fail_after, -1); }
void injection_resume(void) { *driver.fail_after = driver.paused_at; }

int injection_census(const int **numbers) {
    *numbers = census.numbers;
    return census.count;
}

/* ---- The wrappers, which CMakeLists.txt finds by their first word ---- */

/* NOLINTBEGIN(bugprone-reserved-identifier): the linker chooses these names */
#define WRAP(Result, name, ...)                                                                    \
    Result __real_##name(__VA_ARGS__);                                                             \
    Result __wrap_##name(__VA_ARGS__);                                                             \
    Result __wrap_##name(__VA_ARGS__)

static bool lacks_memory(void) { return fails(true, ENOMEM); }
static bool is_refused(int cause) { return fails(false, cause); }

static void *held(void *memory) {
    host.allocations += memory != NULL;
    return memory;
}

static int print_anew(char **text, const char *format, va_list args) {
    int length = lacks_memory() ? -1 : vasprintf(text, format, args);
    host.allocations += length >= 0;
    return length;
}

/* clang-format off */
WRAP(void *, malloc, size_t bytes) { return lacks_memory() ? NULL : held(__real_malloc(bytes)); }
WRAP(void *, calloc, size_t count, size_t size) {
    return lacks_memory() ? NULL : held(__real_calloc(count, size));
}
WRAP(void *, realloc, void *old, size_t bytes) {
    if (lacks_memory()) return NULL;
    host.allocations -= old != NULL;
    return held(__real_realloc(old, bytes));
}
WRAP(void *, aligned_alloc, size_t alignment, size_t bytes) {
    return lacks_memory() ? NULL : held(__real_aligned_alloc(alignment, bytes));
}
WRAP(int, posix_memalign, void **memory, size_t alignment, size_t bytes) {
    return (*memory = aligned_alloc(alignment, bytes + -bytes % alignment)) ? 0 : ENOMEM;
}
WRAP(char *, strdup, const char *text) { return lacks_memory() ? NULL : held(__real_strdup(text)); }
WRAP(int, asprintf, char **text, const char *format, ...) {
    va_list args;
    va_start(args, format);
    int length = print_anew(text, format, args);
    va_end(args);
    return length;
}
WRAP(int, __asprintf_chk, char **text, int strictness, const char *format, ...) {
    (void)strictness;
    va_list args;
    va_start(args, format);
    int length = print_anew(text, format, args);
    va_end(args);
    return length;
}
WRAP(void, free, void *memory) {
    host.allocations -= memory != NULL;
    __real_free(memory);
}
WRAP(void *, mmap, void *at, size_t bytes, int access, int flags, int file, off_t offset) {
    if (lacks_memory()) return MAP_FAILED;
    host.mappings++;
    return __real_mmap(at, bytes, access, flags, file, offset);
}
WRAP(int, munmap, void *at, size_t bytes) {
    host.mappings--;
    return __real_munmap(at, bytes);
}

WRAP(int, pthread_create, pthread_t *made, const pthread_attr_t *how, void *run(void *), void *data) {
    if (is_refused(EAGAIN)) return EAGAIN;
    host.threads++;
    return __real_pthread_create(made, how, run, data);
}
WRAP(int, pthread_join, pthread_t thread, void **result) {
    host.threads--;
    return __real_pthread_join(thread, result);
}
WRAP(int, posix_spawn, pid_t *child, const char *path, const posix_spawn_file_actions_t *actions,
     const posix_spawnattr_t *how, char *const *words, char *const *variables) {
    return is_refused(EAGAIN) ? EAGAIN : __real_posix_spawn(child, path, actions, how, words, variables);
}
WRAP(void *, dlopen, const char *path, int flags) {
    return __real_dlopen(is_refused(EMFILE) ? "/dev/null/library" : path, flags);
}

WRAP(int, open, const char *path, int flags, mode_t mode) {
    return is_refused(EMFILE) ? -1 : __real_open(path, flags, mode);
}
WRAP(ssize_t, read, int file, void *to, size_t bytes) {
    return is_refused(EIO) ? -1 : __real_read(file, to, bytes);
}
/* The end of a long write is left for another call, so that a file can be cut short. */
WRAP(ssize_t, write, int file, const void *from, size_t bytes) {
    return is_refused(ENOSPC) ? -1 : __real_write(file, from, bytes > 64 ? bytes - 64 : bytes);
}
WRAP(int, fsync, int file) { return is_refused(ENOSPC) ? -1 : __real_fsync(file); }
WRAP(int, close, int file) { return __real_close(file) || is_refused(ENOSPC) ? -1 : 0; }
WRAP(int, rename, const char *from, const char *to) {
    return is_refused(ENOSPC) ? -1 : __real_rename(from, to);
}
WRAP(int, mkdir, const char *path, mode_t mode) {
    return is_refused(ENOSPC) ? -1 : __real_mkdir(path, mode);
}
WRAP(int, mkstemp, char *path) { return is_refused(ENOSPC) ? -1 : __real_mkstemp(path); }
WRAP(char *, mkdtemp, char *path) { return is_refused(ENOSPC) ? NULL : __real_mkdtemp(path); }
WRAP(DIR *, opendir, const char *path) { return is_refused(EMFILE) ? NULL : __real_opendir(path); }
/* clang-format on */
/* NOLINTEND(bugprone-reserved-identifier) */

/* ---- The mocks, and what is held ---- */

void *injection_symbol(const char *library, const char *name) {
    void *symbol = dlsym(__real_dlopen(library, RTLD_NOW | RTLD_NOLOAD), name);
    if (!symbol) abort();
    return symbol;
}

void injection_begin(const char *device) {
    if (strstr(device, "cuda") == device) {
        driver.fail_after = injection_symbol("libcuda.so.1", "mock_fail_after");
        driver.objects = injection_symbol("libcuda.so.1", "mock_objects");
        driver.misuses = injection_symbol("libcuda.so.1", "mock_misuses");
    } else if (strstr(device, "vulkan") == device) {
        driver.fail_after = injection_symbol("libvulkan.so.1", "mock_calls_left");
        *(int *)injection_symbol("libvulkan.so.1", "mock_failure") = VULKAN_OUT_OF_HOST_MEMORY;
    } else if (strstr(device, "metal") == device) {
        driver.fail_after = injection_symbol(getenv("TILEC_METAL_LIBRARY"), "standin_fail_after");
        void *count = injection_symbol(getenv("TILEC_METAL_LIBRARY"), "standin_live_objects");
        memcpy(&driver.count_objects, &count, sizeof count);
    }
}

struct holdings injection_holdings(void) {
    struct holdings holdings = {host.allocations, host.mappings, .threads = host.threads};
    for (int file = 0; file < MAX_FILES; file++) holdings.files += fcntl(file, F_GETFD) >= 0;
    if (driver.objects) holdings.driver_objects = *driver.objects;
    if (driver.count_objects) holdings.driver_objects = driver.count_objects();
    if (driver.misuses) holdings.driver_misuses = *driver.misuses;
    return holdings;
}
