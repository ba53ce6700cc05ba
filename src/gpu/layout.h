/* Where a tile's elements are.
 *
 * Every extent is a power of two, so an element's row-major index is a string of bits, and each
 * axis owns a run of them. A layout gives each bit of a register's number and of a thread's number
 * a basis: the index bit that it flips. A thread bit whose basis is 0 makes copies. This one form
 * holds coalesced, broadcast and matrix-fragment layouts, and `reshape` does not change it. */
#pragma once

#include "ir/maps.h"

enum { MAX_THREAD_BITS = 10 };

/* No two bases are the same bit, and no register's is 0. */
struct layout {
    int register_bits, thread_bits;
    uint32_t registers[MAX_TILE_BITS];
    uint32_t threads[MAX_THREAD_BITS]; /* a subgroup's lanes come first */
    uint32_t origin; /* the index bits that have no basis, where it holds only part of a tile */

    /* Set where the registers are this unit's accumulators, and those are objects of the target's
     * language. If it is opaque, the bases are only its stand-in. */
    const struct matrix_unit *unit;
};

static inline bool layout_is_opaque(const struct layout *layout) {
    return layout->unit && layout->unit->opaque;
}

/* The same bases, for ordinary registers. */
static inline struct layout plain_registers(const struct layout *layout) {
    struct layout plain = *layout;
    plain.unit = NULL;
    return plain;
}

static inline int layout_count(const struct layout *layout) { return 1 << layout->register_bits; }

/* The element in a register of thread 0, and the register for an element's register bits. */
uint32_t layout_element(const struct layout *layout, int reg);
int layout_register(const struct layout *layout, uint32_t element);

/* The index bits that registers flip, and that threads do. */
uint32_t layout_register_mask(const struct layout *layout);
uint32_t layout_thread_mask(const struct layout *layout);

/* The bits of a thread's number that only make copies. */
uint32_t layout_copy_mask(const struct layout *layout);

bool layout_equal(const struct layout *a, const struct layout *b);

/* Every one of the kernel's workers holds element 0, and nothing else. */
struct layout layout_uniform(const struct kernel *kernel);

/* Appends a register bit for each bit of the mask that has no basis yet. */
void layout_add_registers(struct layout *layout, uint32_t mask);

/* Takes the bases in the mask away. */
struct layout layout_without(const struct layout *layout, uint32_t mask);

/* Moves a register's basis to a position in the order. False if no register has it. */
bool layout_lead_with(struct layout *layout, int position, uint32_t basis);

/* Each thread has up to 2^vector_bits neighbours along the axis, and its neighbours the next. */
struct layout layout_coalesced(const struct kernel *kernel, struct type type, int axis,
                               int vector_bits);

static inline int lane_bits(const struct kernel *kernel) {
    return log2_of((uint64_t)kernel->target->subgroup);
}

struct layout layout_mapped(const struct layout *layout, const struct index_map *map);

/* ---- Whole tiles in shared memory ----
 *
 * A tile lies in panels, each with every row's next 128 bytes along the fast axis, swizzled so that
 * a column of 16-byte pieces falls in different banks. TMA copies and warpgroup products expect
 * this. For units that load their own fragments, it has whole rows with padding between them
 * instead. */

struct panels {
    int row_bytes, rows;
    int swizzle; /* as in struct box */
};

struct panels array_panels(const struct array *array);

/* Each index bit's byte offset. They combine by XOR, or with padded rows by addition. */
struct index_map array_offsets(const struct array *array);
