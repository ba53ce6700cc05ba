/* An interpreter for the PTX that tilec prints, with which the mock runs its launches. It follows
 * NVIDIA's manual and shares no code with the compiler, so it checks the emitter, which the
 * simulator never sees. Copies and products take effect at once: races in memory are the
 * simulator's to find. Registers start as junk, and those of a wgmma are watched until its wait. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* What the mock keeps in a CUtensorMap. */
struct tensor_map {
    uint64_t address, strides[5];
    uint32_t extents[5], box[5], rank, swizzle;
};

struct launch {
    unsigned groups, threads, shared_bytes;
    void **parameters;
    bool (*is_allocated)(uint64_t address, size_t bytes);
};

/* Gives false after a fault, which it prints. */
bool ptx_run(const char *code, const struct launch *launch);

/* ---- Between the interpreter's files ---- */

enum { LANES = 32, BARRIERS = 16, SHARED_START = 1024 /* CUDA keeps what lies below */ };

struct type {
    char kind; /* b, u, s, f; p for a predicate */
    int bits;
    int fraction; /* of a float */
};

/* A register plus a constant. Register 0 is always 0, and takes what is written to `_`. */
struct operand {
    int reg, bits;
    uint64_t constant;
};

enum { THREAD_REGISTER = 1, LANE_REGISTER, GROUP_REGISTER, GROUPS_REGISTER, FIRST_REGISTER };

struct thread {
    struct group *group;
    int number, next;
    enum { RUNNING, AT_WARP, AT_BARRIER, ENDED } state;
    int barrier;
    bool vote;
    uint64_t *registers;
    struct watch {
        int batch;  /* of the last wgmma that used it, from 1 */
        int fences; /* how many had been passed, plus 1, when anything else last touched it */
    } * watches;
    int committed, retired, fences;
};

struct group {
    const struct launch *launch;
    const struct program *program;
    struct thread *threads;
    uint8_t *shared;
    int arrived[BARRIERS];
    const struct instruction *failed;
    const char *fault;
};

/* An instruction for a whole warp is run once, with its first thread. */
typedef void step(struct thread *t, const struct instruction *in);

struct instruction {
    step *run;
    bool for_warp;
    char name[128];                  /* with a dot at each end */
    struct operand guard, *operands; /* braces and brackets are left out */
    bool guard_negated;
    int count;
    struct type types[4]; /* those that its name has, in order */
    int variant;          /* the row's, in its table */
};

struct program {
    struct instruction *instructions;
    int count, registers;
    bool has_wgmma;
    uint32_t *tables; /* the module's own arrays, one after the other */
    size_t table_words;
};

/* The first row whose prefix fits an instruction's name is taken. A table ends with NULL. */
struct row {
    const char *prefix;
    step *run;
    int variant;
};
extern const struct row ptx_thread_rows[], ptx_warp_rows[];

bool ptx_read(const char *code, struct program *program);
void ptx_free(struct program *program);

bool ptx_has(const struct instruction *in, const char *modifier);
void ptx_fault(struct thread *t, const struct instruction *in, const char *fault);

uint64_t ptx_get(struct thread *t, const struct instruction *in, int operand);
void ptx_set(struct thread *t, const struct instruction *in, int operand, uint64_t bits);

/* After a fault these give a harmless place. */
uint8_t *ptx_shared(struct thread *t, const struct instruction *in, uint64_t address, size_t bytes);
uint8_t *ptx_global(struct thread *t, const struct instruction *in, uint64_t address, size_t bytes);

double ptx_real(struct type type, uint64_t bits);
uint64_t ptx_round(struct type type, long double x);

/* Where the 16-byte pieces of rows of 32, 64 or 128 bytes really lie. */
static inline uint64_t ptx_swizzled(uint64_t address, unsigned row_bytes) {
    return row_bytes ? address ^ (address / 128 % (row_bytes / 16)) * 16 : address;
}
