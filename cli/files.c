#include "files.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "report.h"

bool file_exists(const char *path) { return access(path, F_OK) == 0; }

bool is_same_file(const char *first, const char *second) {
    struct stat a, b;
    return stat(first, &a) == 0 && stat(second, &b) == 0 && S_ISREG(a.st_mode) &&
           a.st_dev == b.st_dev && a.st_ino == b.st_ino;
}

char *read_file(const char *path, size_t *size) {
    char *bytes, piece[4096];
    FILE *in = fopen(path, "rb"), *out = open_memstream(&bytes, size);
    if (!in || !out) fail("cannot read %s: %s", path, strerror(errno));
    for (size_t got; (got = fread(piece, 1, sizeof piece, in));)
        if (fwrite(piece, 1, got, out) != got) fail("out of memory");
    if (ferror(in) || fclose(out) != 0) fail("cannot read %s: %s", path, strerror(errno));
    fclose(in);
    return bytes;
}

static void make_one_folder(const char *path) {
    if (mkdir(path, 0777) == 0) return;
    int cause = errno;
    struct stat found;
    if (stat(path, &found) == 0 && S_ISDIR(found.st_mode)) return;
    fail("cannot make the folder %s: %s", path, strerror(cause));
}

void make_folder(const char *path) {
    char *parent = allocate_text("%s", path);
    for (char *c = parent; *c; c++) {
        if (*c != '/' || c == parent) continue;
        *c = '\0';
        make_one_folder(parent);
        *c = '/';
    }
    free(parent);
    make_one_folder(path);
}

static bool write_all(int file, const char *from, size_t bytes) {
    const size_t most = (size_t)1 << 30; /* some systems refuse a write of 2 GiB */
    while (bytes) {
        ssize_t written = write(file, from, bytes < most ? bytes : most);
        if (written < 0 && errno == EINTR) continue;
        if (written < 0) return false;
        from += written;
        bytes -= (size_t)written;
    }
    return true;
}

/* The permissions of a newly created file; mkstemp gives narrower ones. */
static mode_t usual_permissions(void) {
    mode_t mask = umask(0);
    umask(mask);
    return 0666 & ~mask;
}

void replace_file(const char *path, const void *head, size_t head_bytes, const void *body,
                  size_t body_bytes) {
    /* A rename would put a plain file in the place of a device, a pipe or a link. */
    struct stat found;
    bool exists = lstat(path, &found) == 0;
    char *draft = exists && !S_ISREG(found.st_mode) ? NULL : allocate_text("%s.XXXXXX", path);
    int file = draft ? mkstemp(draft) : open(path, O_WRONLY | O_CREAT | O_TRUNC, 0666);
    if (file < 0) fail("cannot write %s: %s", path, strerror(errno));
    if (draft) (void)fchmod(file, exists ? found.st_mode & 0777 : usual_permissions());

    if (!write_all(file, head, head_bytes) || !write_all(file, body, body_bytes) ||
        close(file) != 0 || (draft && rename(draft, path) != 0)) {
        int cause = errno;
        if (draft) unlink(draft);
        fail("cannot write %s: %s", path, strerror(cause));
    }
    free(draft);
}
