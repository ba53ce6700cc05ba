/* A target is data. Passes ask it what the hardware can do, and never for its name. */
#pragma once

#include "base/number.h"

enum target_kind { TARGET_REFERENCE, TARGET_CPU, TARGET_GPU };
enum code_format { CODE_NONE, CODE_C, CODE_PTX, CODE_SPIRV, CODE_MSL };

enum feature {
    HAS_F64 = 1 << 0,
    HAS_I64 = 1 << 1,
    HAS_F16_CASTS = 1 << 2, /* to and from f32; without them, casts are done on the bits */
    HAS_BF16_CASTS = 1 << 3,
    HAS_F8_CASTS = 1 << 4,
    HAS_ATOMIC_F32_ADD = 1 << 5,
    HAS_ATOMIC_F16_ADD = 1 << 6,
    HAS_ATOMIC_64 = 1 << 7,
    HAS_MATRIX_LOAD = 1 << 8,  /* OP_MATRIX_LOAD */
    HAS_MATRIX_STORE = 1 << 9, /* OP_MATRIX_STORE */
    HAS_ASYNC_COPY = 1 << 10,  /* OP_COPY */
    HAS_TMA = 1 << 11,         /* OP_TMA_LOAD and OP_TMA_STORE, with mbarriers and roles */
    /* Shared memory can be read as any type. Without this, only arrays with elements of one size
     * ever lie in the same place, and each size has a stretch of its own. */
    HAS_SHARED_ALIASING = 1 << 12,
    HAS_ATOMIC_F64_ADD = 1 << 13,
    HAS_ATOMIC_F32_MIN_MAX = 1 << 14,
    HAS_ATOMIC_F64_MIN_MAX = 1 << 15,
    HAS_ATOMIC_F16_PAIR_ADD = 1 << 16, /* it rewrites the other half of the word too */
    HAS_BRANCHING_LOADS = 1 << 17,     /* a load that may not be active is a branch */
    HAS_F8_WIDENING = 1 << 18,         /* of HAS_F8_CASTS, those to f32 */
    /* Its compiler takes minutes over long code, so tiles are spread over as many threads as there
     * may be, and products stay loops. */
    HAS_SLOW_COMPILER = 1 << 19,
    HAS_BYTE_PICKS = 1 << 20, /* OP_PICK_BYTES */
    HAS_BYTE_DOTS = 1 << 21,  /* OP_DOT_BYTES */
    HAS_F16_PAIRS = 1 << 24,  /* add, sub and mul of two at once, with OP_HALVES */
    HAS_BF16_PAIRS = 1 << 25,
    HAS_ATOMIC_BF16_ADD = 1 << 26,
    /* Programmatic dependent launch: a kernel may start before the one before it has ended, and
     * waits for that before it touches a tensor. With it comes OP_TMA_PREFETCH. */
    HAS_EARLY_LAUNCH = 1 << 27,

    /* CPUs. Their OP_DOT_BYTES takes mixed bytes, or signed ones with this. */
    HAS_SIGNED_DOTS = 1 << 22,
    HAS_PAIR_DOTS = 1 << 23,     /* OP_DOT_PAIRS, and OP_DOT_HALVES of i16 in one instruction */
    HAS_BF16_DOTS = 1 << 28,     /* OP_DOT_HALVES of bf16 */
    HAS_BYTE_SHUFFLES = 1 << 29, /* OP_SHUFFLE_BYTES */
    HAS_AMX = 1 << 30,
};

/* Which element of a matrix each register of each thread holds: the XOR of the entries for the
 * bits that are set in the register's number and in the thread's, counted among those that run it.
 */
struct fragment {
    int register_bits;
    struct cell {
        uint8_t row, column;
    } registers[6], threads[7];
};

/* A tensor-core instruction for c[m, n] += a[m, k] * b[k, n], which `subgroups` run together.
 *
 * One subgroup has all three in registers (OP_MMA). Several are a warpgroup, which reads b, and
 * perhaps a, from shared memory while its threads go on (OP_WGMMA). Its n is any power of two up to
 * max_n, and each doubling adds a register bit to c. */
struct matrix_unit {
    tilec_type input, accumulator;
    int m, n, k, max_n;
    int subgroups;
    struct fragment a, b, c;

    /* Its fragments are objects of the target's language, which OP_FRAGMENT_LOAD and
     * OP_FRAGMENT_STORE move. Rows in shared memory must then be multiples of this many bytes
     * apart, and are not swizzled. 0 where fragments are plain registers. */
    int row_alignment;

    /* Nobody knows which thread holds what, and the three maps are only a stand-in with the right
     * number of bits. A fragment is then never taken apart, nor made of unequal elements. */
    bool opaque;
    bool opaque_operands; /* that is so of a and b, though perhaps not of c */

    bool swapped; /* the instruction gives c transposed, from b and a transposed: see fragments.h */

    bool along_k;        /* both operands must be in shared memory, with their rows along k */
    bool loose;          /* its sums keep fewer bits than their type has */
    unsigned permission; /* the tilec_compile_flag that it needs, for being inexact; or 0 */
};

static inline bool unit_is_allowed(const struct matrix_unit *unit, unsigned flags) {
    return !(unit->permission & ~flags);
}

/* How many values of k a thread has of each row of a. */
static inline int depth_in_thread(const struct matrix_unit *unit) {
    int count = 1;
    for (int i = 0; i < unit->a.register_bits; i++) count <<= unit->a.registers[i].column != 0;
    return count;
}

/* For a, b or c, which are numbered from 0. */
static inline bool fragment_is_opaque(const struct matrix_unit *unit, int which) {
    return which < 2 ? unit->opaque_operands : unit->opaque;
}

/* Fills in the stand-in maps of an opaque unit, whose sizes are set. */
void unit_make_opaque(struct matrix_unit *unit, int subgroup);

enum { MAX_UNITS = 12, MAX_TARGET_NAME = 768 };

struct target {
    char name[MAX_TARGET_NAME];
    enum target_kind kind;
    enum code_format format;
    unsigned features;
    int cores;
    int32_t max_programs; /* in one dispatch; the runtime cuts larger grids up */

    /* GPUs */
    int subgroup;         /* threads that run in step */
    int max_threads;      /* in a group */
    int shared_bytes;     /* for a group */
    int thread_registers; /* 32-bit registers that a thread can have without spilling */
    int group_registers;  /* and that a group's threads can have together */
    struct matrix_unit units[MAX_UNITS]; /* best first */
    int unit_count;
    bool native_units;   /* the units are hardware of their own, not sequences of multiply-adds */
    bool f16_dots;       /* OP_DOT_F16 */
    bool needs_hoisting; /* its compiler leaves addresses in a loop, and regroups no sums */
    bool spills_readily; /* and keeps alive what our code does, so that count is held to the budget
                          */

    /* What a core does in a cycle, for estimates of time. */
    struct rates {
        int lanes;  /* multiply-adds of f32 */
        int matrix; /* multiply-adds of 16-bit floats on the tensor cores */
        int cache;  /* bytes from the last cache */
        int memory; /* bytes from memory, while all cores ask for them */
    } rates;

    struct {
        int minor; /* of its version */
        unsigned features;
        int push_bytes;
    } vulkan; /* see vulkan.h */

    struct {
        int family;
        bool tensor_ops, opaque;
    } apple; /* see apple.h */

    /* CPUs */
    int vector_bytes, vector_registers;
    bool square_dots; /* OP_DOT_SQUARE */
};

static inline bool target_has(const struct target *target, unsigned features) {
    return (target->features & features) == features;
}

static inline bool target_has_pairs(const struct target *target, tilec_type type) {
    return (type == TILEC_F16 && target_has(target, HAS_F16_PAIRS)) ||
           (type == TILEC_BF16 && target_has(target, HAS_BF16_PAIRS));
}

/* The language's device.byte_dots. */
static inline bool target_sums_bytes(const struct target *target) {
    return target->features & (HAS_BYTE_DOTS | HAS_PAIR_DOTS);
}

/* The language's device.register_operands(type): whether the pass `decode` can keep an operand of
 * that type in registers. */
bool target_takes_computed(const struct target *target, tilec_type type);

/* Of f16 or bf16. */
static inline int narrow_fraction_bits(tilec_type type) { return type == TILEC_F16 ? 10 : 7; }

/* Whether shared memory has room for pipelines of large tiles. */
static inline bool target_is_roomy(const struct target *target) {
    return target->shared_bytes > 64 * 1024;
}

/* Whether registers, and not the reuse of operands, decide how many threads share a tile. */
static inline bool target_has_scarce_registers(const struct target *target) {
    return target->thread_registers < 128;
}

/* Describes "ref" or an architecture, which may have "+feature" suffixes. */
tilec_status target_find(const char *name, struct target *target);

/* Applies the suffix "coresN", which every GPU takes, if that is what `text` starts with. */
bool target_read_cores(struct target *target, const char *text);

/* Whether the first `length` bytes are a target's name, or the start of one if that is enough. */
bool target_is_known(const char *name, size_t length, bool start_is_enough);

/* The language's device.matrix(type): 0 for none, 1 for emulated, 2 for native. A unit that only
 * some operands suit does not count. */
int target_matrix_support(const struct target *target, tilec_type type);
