/* .npy files. What is read is written again, and must then read the same. */
#include "cli/npy.h"
#include "cli/files.h"
#include "command.h"

#include <string.h>

static void read_header(const char *path) { npy_read(path, false); }

static void read_and_write(const char *path) {
    struct array first = npy_read(path, true);
    npy_write(path, &first);
    publish_drafts();
    struct array second = npy_read(path, true);
    CHECK(first.view.type == second.view.type && first.view.rank == second.view.rank);
    CHECK(memcmp(first.view.extents, second.view.extents, sizeof first.view.extents) == 0);
    CHECK(memcmp(first.view.strides, second.view.strides, sizeof first.view.strides) == 0);
    CHECK(memcmp(first.data, second.data, array_bytes(&first)) == 0);
    array_convert(&first, TILEC_BF16);
    command_free(first.data);
    command_free(second.data);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    const char *path = scratch_path("input.npy");
    write_file(path, data, size);
    if (run_as_command(read_header, path)) CHECK(run_as_command(read_and_write, path));
    return 0;
}
