#include "driver/temporary.h"

#include "base/file.h"
#include "driver/cache.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

tilec_status cannot_write_in(const char *folder) {
    return error_set(TILEC_FILE_ERROR, "cannot write a kernel's files in '%s': %s", folder,
                     strerror(errno));
}

static tilec_status work_under(const char *parent, tilec_status (*work)(const char *, void *),
                               void *data) {
    char whole[PATH_MAX], folder[PATH_MAX];
    if (!realpath(parent, whole) || !path_join(folder, whole, "tilec-XXXXXX") || !mkdtemp(folder))
        return cannot_write_in(parent);
    tilec_status status = work(folder, data);
    rmdir(folder);
    return status;
}

static bool is_worth_another_try(tilec_status status) {
    return status == TILEC_FILE_ERROR || status == TILEC_DEVICE_ERROR;
}

/* A place that cannot be written is not tried, or its error would hide that of the work. */
tilec_status in_temporary_folder(tilec_status (*work)(const char *folder, void *data), void *data) {
    const char *usual = "/tmp", *first = getenv("TMPDIR");
    if (!first || !*first) first = usual;
    tilec_status status = work_under(first, work, data);
    char cache[PATH_MAX];
    if (is_worth_another_try(status) && cache_find_folder(cache) && access(cache, W_OK) == 0)
        status = work_under(cache, work, data);
    if (is_worth_another_try(status) && strcmp(first, usual) != 0 && access(usual, W_OK) == 0)
        status = work_under(usual, work, data);
    return status;
}
