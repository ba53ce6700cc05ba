/* Preloaded into a program, this cuts short one of the steps by which it writes files.
 *
 * $DISK_STEP counts from 0 through the writes, syncs, closes and renames of regular files, other
 * than the standard streams. A write gets half through first. With $DISK_KILLS the process is then
 * killed, and otherwise the disk is full from there on. Its children are left alone. */
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

static long steps_left;
static bool kills;

__attribute__((constructor)) static void start(void) {
    const char *step = getenv("DISK_STEP");
    steps_left = step ? strtol(step, NULL, 10) : 0;
    kills = getenv("DISK_KILLS");
    unsetenv("LD_PRELOAD");
}

static bool is_being_written(int file) {
    struct stat found;
    return file > STDERR_FILENO && fstat(file, &found) == 0 && S_ISREG(found.st_mode) &&
           (fcntl(file, F_GETFL) & O_ACCMODE) != O_RDONLY;
}

static int stop(void) {
    fputs("The disk has stopped.\n", stderr);
    if (kills) raise(SIGKILL);
    errno = ENOSPC;
    return -1;
}

#pragma GCC visibility push(default)

ssize_t write(int file, const void *from, size_t bytes) {
    if (!is_being_written(file) || steps_left-- > 0) return syscall(SYS_write, file, from, bytes);
    syscall(SYS_write, file, from, bytes / 2);
    return stop();
}

int fsync(int file) { return steps_left-- > 0 ? (int)syscall(SYS_fsync, file) : stop(); }

int close(int file) {
    bool stops = is_being_written(file) && steps_left-- <= 0;
    int result = (int)syscall(SYS_close, file);
    return stops ? stop() : result;
}

int rename(const char *from, const char *to) {
    return steps_left-- > 0 ? renameat(AT_FDCWD, from, AT_FDCWD, to) : stop();
}
