/* The parts of the device `cpu`. */
#pragma once

#include "cpu/entry.h"
#include "driver/driver.h"

#include <limits.h>
#include <stdatomic.h>

/* ---- cpu_processor.c ---- */

struct architecture {
    const char *name;
    const char *flags[3]; /* for the C compiler; the list ends with a NULL */
};

/* The architecture of that name, or with NULL the best, if this processor can run it. */
tilec_status cpu_find_architecture(const char *name, const struct architecture **architecture);
void cpu_describe(char *text, size_t capacity);
int cpu_count_cores(void);

/* ---- cpu_compiler.c ---- */

struct compiler {
    char path[PATH_MAX];
    const char *flags[16]; /* ends with a NULL */
    int64_t identity[3];   /* changes when the program at `path` does */
};

tilec_status compiler_find(const struct architecture *architecture, struct compiler *compiler);

/* Makes a shared object from a source file. What the compiler says goes to the file `log`. */
tilec_status compiler_run(const struct compiler *compiler, const char *source, const char *object,
                          const char *log);

/* ---- cpu_cache.c ---- */

/* Opens the shared object for this C code, building it unless the cache has it. The caller passes
 * *library to dlclose. */
tilec_status cpu_open_library(const struct architecture *architecture, const char *code,
                              size_t bytes, void **library);

/* ---- cpu_pool.c ---- */

/* Starts as {.size = ...}. Its threads start when they are first of use. */
struct pool {
    int size; /* the launching thread included */
    struct crew *_Atomic crew;
};

struct task {
    cpu_entry *entry;
    void *const *tensors;
    const uint64_t *params;
    size_t scratch_bytes;
    int32_t programs;
};

/* Returns when every program has run. Tasks from several threads take turns. */
tilec_status pool_run(struct pool *pool, const struct task *task);
void pool_close(struct pool *pool);
