#include "files.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "report.h"

bool file_exists(const char *path) { return access(path, F_OK) == 0; }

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

char *follow_links(const char *path) {
    enum { MOST_LINKS = 40 };
    char *at = allocate_text("%s", path), link[PATH_MAX];
    ssize_t length;
    for (int i = 0; i < MOST_LINKS && (length = readlink(at, link, sizeof link)) > 0; i++) {
        const char *slash = strrchr(at, '/');
        int folder = slash && *link != '/' ? (int)(slash + 1 - at) : 0;
        char *next = allocate_text("%.*s%.*s", folder, at, (int)length, link);
        free(at);
        at = next;
    }
    return at;
}

int inherited_descriptor(const char *path) {
    if (strcmp(path, "/dev/stdout") == 0) return STDOUT_FILENO;
    if (strcmp(path, "/dev/stderr") == 0) return STDERR_FILENO;
    const char *number = strrchr(path, '/');
    if (strstr(path, "/dev/fd/") != path && strstr(path, "/proc/self/fd/") != path) return -1;
    char *end;
    long file = strtol(number + 1, &end, 10);
    return *end || end == number + 1 || file > INT_MAX ? -1 : (int)file;
}

static struct draft {
    char *path, *target;
    struct draft *next;
} * drafts;

static _Noreturn void cannot_write(const char *path) {
    int cause = errno;
    for (const struct draft *draft = drafts; draft; draft = draft->next) unlink(draft->path);
    fail("cannot write %s: %s", path, strerror(cause));
}

/* A rename would put a plain file in the place of a device or a pipe. A file that was opened for
 * this process is written from where it stands, so that `>>` keeps what it has. */
static int open_draft(const char *path) {
    int inherited = inherited_descriptor(path);
    if (inherited >= 0) return fflush(stdout) == 0 ? dup(inherited) : -1;
    struct stat old;
    bool exists = stat(path, &old) == 0;
    if (!exists && errno != ENOENT) return -1;
    if (exists && !S_ISREG(old.st_mode)) return open(path, O_WRONLY);

    struct draft *draft = allocate(1, sizeof *draft);
    char *target = follow_links(path);
    *draft = (struct draft){allocate_text("%s.XXXXXX", target), target, drafts};
    drafts = draft;
    int file = mkstemp(draft->path);
    if (file >= 0) (void)fchmod(file, exists ? old.st_mode & 0777 : usual_permissions());
    return file;
}

void draft_file(const char *path, const void *head, size_t head_bytes, const void *body,
                size_t body_bytes) {
    int file = open_draft(path);
    if (file < 0 || !write_all(file, head, head_bytes) || !write_all(file, body, body_bytes) ||
        close(file) != 0)
        cannot_write(path);
}

void publish_drafts(void) {
    for (struct draft *draft; (draft = drafts); free(draft)) {
        if (rename(draft->path, draft->target) != 0) cannot_write(draft->target);
        drafts = draft->next;
        free(draft->path);
        free(draft->target);
    }
}
