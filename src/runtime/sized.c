/* Structs that can grow between versions of the public header. */
#include "runtime/runtime.h"

#include <string.h>

enum { LARGEST_STRUCT = 4096 }; /* anything above is taken for a size that was never set */

static tilec_status get_size(const char *type_name, const void *theirs, size_t *size) {
    *size = *(const size_t *)theirs;
    if (*size >= sizeof(size_t) && *size <= LARGEST_STRUCT && *size % sizeof(size_t) == 0)
        return TILEC_OK;
    return error_set(TILEC_INVALID_ARGUMENT, "the size of a %s is %zu; set it to sizeof(%s)",
                     type_name, *size, type_name);
}

tilec_status sized_read(const char *type_name, void *ours, size_t size, const void *theirs) {
    memset(ours, 0, size);
    if (!theirs) return TILEC_OK;

    size_t their_size;
    TRY(get_size(type_name, theirs, &their_size));
    for (size_t i = size; i < their_size; i++)
        if (((const char *)theirs)[i])
            return error_set(TILEC_UNSUPPORTED, "a %s sets a member that tilec %s does not have",
                             type_name, TILEC_VERSION);
    memcpy(ours, theirs, their_size < size ? their_size : size);
    return TILEC_OK;
}

tilec_status sized_write(const char *type_name, const void *ours, size_t size, void *theirs) {
    size_t their_size;
    TRY(get_size(type_name, theirs, &their_size));
    memset(theirs, 0, their_size);
    memcpy(theirs, ours, their_size < size ? their_size : size);
    *(size_t *)theirs = their_size;
    return TILEC_OK;
}
