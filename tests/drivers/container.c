/* Preloaded into a program, this shows it 16 cores, and the files `cgroup` and `mountinfo` of its
 * working folder in the place of those in /proc/self. */
#include <fcntl.h>
#include <sched.h>
#include <stdarg.h>
#include <string.h>

int sched_getaffinity(pid_t pid, size_t size, cpu_set_t *set) {
    (void)pid;
    CPU_ZERO_S(size, set);
    for (int core = 0; core < 16; core++) CPU_SET_S(core, size, set);
    return 0;
}

/* NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name): libc's are reserved */
int open(const char *path, int flags, ...) {
    va_list args;
    va_start(args, flags);
    mode_t mode = flags & O_CREAT ? va_arg(args, mode_t) : 0;
    va_end(args);
    if (strcmp(path, "/proc/self/cgroup") == 0 || strcmp(path, "/proc/self/mountinfo") == 0)
        path += strlen("/proc/self/");
    return openat(AT_FDCWD, path, flags, mode);
}
