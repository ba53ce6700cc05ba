#include "claims.h"

#include <libgen.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "files.h"
#include "report.h"

/* A file is known by its inode. One that is yet to be made has its folder's, and a name. */
struct identity {
    dev_t device;
    ino_t inode;
    char *name;
};

static struct claim {
    struct identity identity;
    char *path, *role;
    bool written;
    struct claim *next;
} * claims;

/* False for what holds no data to lose, such as a pipe, and for a path that cannot be used. */
static bool identify(const char *path, struct identity *identity) {
    struct stat found;
    if (stat(path, &found) == 0) {
        *identity = (struct identity){found.st_dev, found.st_ino, NULL};
        return S_ISREG(found.st_mode);
    }
    char *target = follow_links(path), *name = allocate_text("%s", basename(target));
    bool has_folder = stat(dirname(target), &found) == 0;
    if (has_folder)
        *identity = (struct identity){found.st_dev, found.st_ino, name};
    else
        free(name);
    free(target);
    return has_folder;
}

static bool is_same(struct identity a, struct identity b) {
    return a.device == b.device && a.inode == b.inode &&
           (a.name && b.name ? strcmp(a.name, b.name) == 0 : a.name == b.name);
}

static void add_claim(const char *path, const char *role, bool written) {
    struct identity identity;
    if (!identify(path, &identity)) return;
    for (const struct claim *old = claims; old; old = old->next) {
        if (!is_same(identity, old->identity)) continue;
        if (written && old->written)
            fail("will not write %s as both %s and %s", path, old->role, role);
        if (written || old->written)
            fail("will not write %s, which is %s", written ? path : old->path,
                 written ? old->role : role);
    }
    struct claim *claim = allocate(1, sizeof *claim);
    *claim = (struct claim){identity, allocate_text("%s", path), allocate_text("%s", role), written,
                            claims};
    claims = claim;
}

void claim_input(const char *path, const char *role) {
    if (file_exists(path)) add_claim(path, role, false);
}

/* A new file in the place of standard output's would take the name from all that is printed. */
void claim_output(const char *path, const char *role) {
    struct stat out, file;
    if (inherited_descriptor(path) < 0 && fstat(STDOUT_FILENO, &out) == 0 && S_ISREG(out.st_mode) &&
        stat(path, &file) == 0 && file.st_dev == out.st_dev && file.st_ino == out.st_ino)
        fail("will not write %s as both standard output and %s", path, role);
    add_claim(path, role, true);
}
