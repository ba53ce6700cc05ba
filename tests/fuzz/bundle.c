/* Bundles. The input is opened as it is, and then with its length and its checksum put right. One
 * that opens is written again, and must open with the same kernels. Its code is never run. */
#include "bundle/bundle.h"
#include "fuzz.h"

#include <stdlib.h>

enum { LENGTH_AT = 12, HEAD_BYTES = 16 };

static void write_again(struct job *job, void *data) {
    (void)job;
    tilec_module *module = data, *again;
    struct binary file = bundle_write(&(struct bundle){.module = module});
    CHECK(tilec_module_from_bundle(file.bytes, file.size, NULL, &again) == TILEC_OK);
    CHECK(again->offered.count == module->offered.count);
    CHECK(again->prebuilt.count == module->prebuilt.count);
    for (size_t i = 0; i < (size_t)module->offered.count; i++)
        CHECK(strcmp(tilec_module_kernel_name(again, i), tilec_module_kernel_name(module, i)) == 0);
    tilec_module_release(again);
}

static void try_bundle(const void *bytes, size_t size) {
    tilec_module *module;
    if (!accepted(tilec_module_from_bundle(bytes, size, NULL, &module))) return;
    CHECK(job_run(&module->job, write_again, module) == TILEC_OK);
    if (module->offered.count) try_kernel(module->offered.items[0], "ref", NULL, 0, 0);
    tilec_module_release(module);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    try_bundle(data, size);
    if (size < HEAD_BYTES + SHA256_BYTES) return 0;

    uint8_t *sealed = (uint8_t *)copy_of(data, size);
    for (int i = 0; i < 4; i++) sealed[LENGTH_AT + i] = (uint8_t)(size >> 8 * i);
    sha256_of(sealed, size - SHA256_BYTES, sealed + size - SHA256_BYTES);
    if (memcmp(sealed, data, size) != 0) try_bundle(sealed, size);
    free(sealed);
    return 0;
}
