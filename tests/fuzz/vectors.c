/* Files of vectors. The input is read under each suffix, as `tilec search` would read it. */
#include "cli/vectors.h"
#include "base/bits.h"
#include "command.h"

#include <string.h>

static void read_all(const char *path) {
    struct vectors vectors = vectors_open(path, true);
    int64_t count = vectors.view.extents[0], dimension = vectors.view.extents[1];
    if (count && dimension) {
        float *row = command_calloc((size_t)dimension, sizeof *row);
        for (int64_t i = 0; i < count; i++) {
            vectors_copy(&vectors, i, 1, TILEC_F32, row);
            vectors_pass(&vectors, i + 1);
        }
        command_free(row);
    }
    vectors_close(&vectors);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    static const char *const names[] = {"input.fvecs",       "input.bvecs",        "input.ivecs",
                                        "input.npy",         "input.fbin",         "input.ibin",
                                        "input.safetensors", "input.safetensors:a"};
    for (int i = 0; i < COUNT_OF(names); i++) {
        const char *path = scratch_path(names[i]);
        if (!strchr(names[i], ':')) write_file(path, data, size);
        run_as_command(read_all, path);
    }
    return 0;
}
