/* The parts of the device `cpu`. */
#pragma once

#include "cpu/entry.h"
#include "driver/driver.h"
#include "driver/tool.h"

#include <stdatomic.h>

/* ---- cpu.c. A program with no code, which was compiled for `ref`, is interpreted. ---- */

/* There is none, or a load has found that the system's does not work. */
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

/* NULL if the baseline lacks the program's code. */
cpu_entry *find_in_baseline(const struct program *program);

/* ---- processor.c ---- */

/* Processors for which one C compiler serves, and how to find that on another family's machine. */
struct family {
    const char *variable, *cross_compiler;
};

struct architecture {
    const char *name;
    const struct family *family;
    const char *flags;     /* for the C compiler */
    unsigned instructions; /* a bit for each set that it needs */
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

/* ---- cores.c ---- */

enum { MAX_CPU_THREADS = 4096 };

/* Those in the affinity mask, as far as the process's cgroup quotas cover them. */
int cpu_count_cores(void);

/* What was asked for; or for 0, $TILEC_THREADS or else the cores. */
tilec_status cpu_choose_threads(int64_t asked, int *threads);

/* ---- object.c ---- */

#define COMPILER_VARIABLE "TILEC_CC"

tilec_status find_c_compiler(const struct architecture *architecture, struct tool *tool);

/* Whether it fails on a program that any C compiler takes. The error message stays as it was. */
bool c_compiler_is_broken(const struct tool *compiler);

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

/* Starts with no crew. Its threads start when they are first of use. */
struct pool {
    int size;                       /* the launching thread included */
    int (*interrupted)(void *user); /* these three are as in tilec_device_options */
    int (*parallel)(void *user, void (*work)(void *task), void *task, int64_t threads);
    void *user;
    struct crew *_Atomic crew;
};

struct task {
    cpu_entry *entry;
    void *const *tensors;
    const uint64_t *params;
    size_t scratch_bytes;
    int32_t programs;
    bool is_followed; /* at once by another, as in a graph: no thread goes to sleep before that */
};

/* Returns when every program has run, or else TILEC_CANCELLED when those that had begun have ended.
 * Tasks from several threads take turns. */
tilec_status pool_run(struct pool *pool, const struct task *task);
void pool_close(struct pool *pool);
