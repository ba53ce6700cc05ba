/* What the fuzzers share. Each defines the first function, for libFuzzer or replay.c to call. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <tilec.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

/* Stops with a report unless the condition holds. */
#define CHECK(condition) ((condition) ? (void)0 : fuzz_stop(__FILE__, __LINE__, #condition))
_Noreturn void fuzz_stop(const char *file, int line, const char *condition);

/* Whether a call took its input. One that did not must give a reason, and blame the input. */
bool accepted(tilec_status status);

/* Compiles a kernel, with the IR verified after each pass. It may be refused. */
void try_kernel(tilec_kernel *kernel, const char *target, const tilec_arg *args, size_t count,
                uint32_t flags);

/* A copy with a NUL after it, which the caller frees. */
char *copy_of(const void *data, size_t size);

/* A path in a folder that goes when the process ends. It lasts until the next call. */
const char *scratch_path(const char *name);
void write_file(const char *path, const void *data, size_t size);
