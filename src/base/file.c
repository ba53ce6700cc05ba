#include "base/file.h"

#include "base/error.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

static tilec_status cannot_read(const char *path) {
    const char *reason = errno == EISDIR   ? "it is a folder"
                         : errno == ENOENT ? "there is no such file"
                                           : strerror(errno);
    return error_set(TILEC_FILE_ERROR, "cannot read '%s': %s", path, reason);
}

/* Reads to the end rather than asking for a size, which a pipe does not have. */
static tilec_status read_all(int file, const char *path, size_t limit, char **bytes,
                             size_t *length) {
    for (size_t capacity = 0;;) {
        if (*length == capacity) {
            capacity = 2 * capacity + 4096;
            char *larger = realloc(*bytes, capacity + 1);
            if (!larger) return error_set(TILEC_OUT_OF_MEMORY, "out of memory reading '%s'", path);
            *bytes = larger;
        }
        ssize_t got = read(file, *bytes + *length, capacity - *length);
        if (got < 0 && errno == EINTR) continue;
        if (got < 0) return cannot_read(path);
        if (got == 0) break;
        *length += (size_t)got;
        if (*length > limit)
            return error_set(TILEC_FILE_ERROR, "cannot read '%s': it is larger than %zu bytes",
                             path, limit);
    }
    (*bytes)[*length] = '\0';
    return TILEC_OK;
}

tilec_status file_read(const char *path, size_t limit, char **bytes, size_t *length) {
    *bytes = NULL;
    *length = 0;
    int file = open(path, O_RDONLY | O_CLOEXEC);
    if (file < 0) return cannot_read(path);

    tilec_status status = read_all(file, path, limit, bytes, length);
    close(file);
    if (status != TILEC_OK) {
        free(*bytes);
        *bytes = NULL;
        *length = 0;
    }
    return status;
}

int64_t file_modified(const struct stat *file) {
#if defined(__APPLE__)
    struct timespec time = file->st_mtimespec;
#else
    struct timespec time = file->st_mtim;
#endif
    return (int64_t)((uint64_t)time.tv_sec * 1000000000 + (uint64_t)time.tv_nsec);
}

/* A write past the process's limit on files raises a signal, which would end the host. */
static bool is_within_limit(int file, size_t more) {
    struct rlimit limit;
    struct stat found;
    if (getrlimit(RLIMIT_FSIZE, &limit) != 0 || fstat(file, &found) != 0) return true;
    errno = EFBIG;
    return (rlim_t)found.st_size + more <= limit.rlim_cur;
}

bool file_extend(int file, const void *bytes, size_t length) {
    if (!is_within_limit(file, length)) return false;
    for (size_t done = 0; done < length;) {
        ssize_t written = write(file, (const char *)bytes + done, length - done);
        if (written < 0 && errno != EINTR) return false;
        if (written > 0) done += (size_t)written;
    }
    return true;
}

bool file_append(const char *path, const void *bytes, size_t length) {
    int file = open(path, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600);
    if (file < 0) return false;
    bool written = file_extend(file, bytes, length);
    return close(file) == 0 && written;
}

bool path_join(char path[PATH_MAX], const char *folder, const char *name) {
    errno = ENAMETOOLONG;
    return snprintf(path, PATH_MAX, "%s/%s", folder, name) < PATH_MAX;
}
