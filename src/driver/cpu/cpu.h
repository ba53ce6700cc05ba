/* The parts of the device `cpu`. */
#pragma once

#include "cpu/entry.h"
#include "driver/driver.h"
#include "driver/tool.h"

#include <stdatomic.h>

/* ---- cpu.c. A program with no code, which was compiled for `ref`, is interpreted. ---- */

bool cpu_lacks_compiler(const struct device *device);

/* General variants of the library's kernels, which the build links in: see tools/baseline.c. */
extern const struct baseline {
    const char *target; /* empty if there are none */
    int count;
    const struct baseline_kernel {
        uint8_t digest[SHA256_BYTES]; /* of its code */
        cpu_entry *entry;
    } * kernels;
} baseline;

/* ---- processor.c ---- */

/* Processors for which one C compiler serves, and how to find that on another family's machine. */
struct family {
    const char *variable, *cross_compiler;
};

struct architecture {
    const char *name;
    const struct family *family;
    const char *flags; /* for the C compiler */
};

/* This machine's; NULL if tilec makes no code for it. */
const struct family *cpu_family(void);

/* Of any family; NULL if there is none of that name. */
const struct architecture *cpu_architecture_named(const char *name);

/* The next older one of its family, whose code it runs too; or NULL. */
const struct architecture *cpu_architecture_before(const struct architecture *architecture);

/* The architecture of that name, or with NULL the best, if this processor can run it. */
tilec_status cpu_find_architecture(const char *name, const struct architecture **architecture);
void cpu_describe(char *text, size_t capacity);
int cpu_count_cores(void);

/* ---- object.c ---- */

#define COMPILER_VARIABLE "TILEC_CC"

tilec_status find_c_compiler(const struct architecture *architecture, struct tool *tool);

/* Starts as {.file = -1}, and is closed also after a failure. */
struct shared_object {
    cpu_entry *entry;
    void *handle;
    int file; /* that must stay open with it */
};

tilec_status object_from_binary(struct binary binary, struct shared_object *object);
tilec_status object_from_code(const struct tool *compiler, struct program *program,
                              struct shared_object *object);
void object_close(struct shared_object *object);

/* ---- pool.c ---- */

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
