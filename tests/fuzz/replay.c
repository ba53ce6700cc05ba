/* Stands in for libFuzzer, so that any compiler can build the fuzzers and run them on files. */
#include "base/file.h"
#include "fuzz.h"

#include <stdio.h>
#include <stdlib.h>

int main(int argc, char **argv) {
    for (int i = 1; i < argc; i++) {
        char *bytes;
        size_t size;
        puts(argv[i]);
        fflush(stdout);
        CHECK(file_read(argv[i], SIZE_MAX, &bytes, &size) == TILEC_OK);
        LLVMFuzzerTestOneInput((const uint8_t *)bytes, size);
        free(bytes);
    }
    return EXIT_SUCCESS;
}
