/* Moves a tile from one layout to another. Which bases differ decides the way: only registers', a
 * renaming; lanes' too, shuffles; otherwise a trip through shared memory. */
#include "gpu/lower/lower.h"

#include "ir/threads.h"
#include "passes/linear.h"

#include <string.h>

struct node *combine_at_run_time(struct builder *b, struct node *number, const uint32_t *bases,
                                 int count) {
    /* Bits that travel the same distance go together, in one mask and one shift. */
    struct node *sum = ir_i32(b, 0);
    for (int shift = 1 - count; shift < 31; shift++) {
        uint32_t mask = 0;
        for (int i = max_int(0, -shift); i < count && i + shift < 31; i++)
            mask |= (bases[i] >> (i + shift) & 1) << i;
        if (!mask) continue;
        struct node *part = ir_binary_imm(b, OP_AND, number, mask);
        part = ir_binary_imm(b, shift < 0 ? OP_SHR : OP_SHL, part, shift < 0 ? -shift : shift);
        sum = ir_binary(b, OP_XOR, sum, part);
    }
    return sum;
}

struct node *thread_index(struct lowering *l, const struct layout *layout, uint32_t mask) {
    uint32_t bases[MAX_THREAD_BITS];
    for (int i = 0; i < layout->thread_bits; i++) bases[i] = layout->threads[i] & mask;
    return combine_at_run_time(l->b, thread_number(l->b, OP_THREAD), bases, layout->thread_bits);
}

struct node *linear_thread_offset(struct builder *b, const int32_t *steps,
                                  const struct layout *layout) {
    struct node *sum = ir_i32(b, 0);
    for (int first = 0, count; first < layout->thread_bits; first += count) {
        int64_t step = linear_offset(steps, layout->threads[first]);
        for (count = 1; first + count < layout->thread_bits; count++)
            if (linear_offset(steps, layout->threads[first + count]) != step << count) break;
        struct node *bits = ir_binary_imm(b, OP_SHR, thread_number(b, OP_THREAD), first);
        bits = ir_binary_imm(b, OP_AND, bits, (1 << count) - 1);
        sum = ir_binary(b, OP_ADD, sum, ir_binary_imm(b, OP_MUL, bits, step));
    }
    return sum;
}

struct node *is_owner(struct lowering *l, const struct layout *layout) {
    if (l->kernel->group_size) return ir_is_member(l->b); /* its scalars are each thread's own */
    struct node *copy =
        ir_binary_imm(l->b, OP_AND, thread_number(l->b, OP_THREAD), layout_copy_mask(layout));
    return ir_binary_imm(l->b, OP_EQ, copy, 0);
}

/* ---- Within a subgroup ---- */

/* The lane that has an element, as far as the element's bits are the layout's lanes'. */
static uint32_t lane_of(const struct layout *layout, int lanes, uint32_t index) {
    uint32_t lane = 0;
    for (int i = 0; i < lanes; i++)
        if (index & layout->threads[i]) lane |= 1U << i;
    return lane;
}

/* A shuffle reads one register in all lanes, so lanes must not want different ones. */
static bool can_shuffle(const struct layout *from, const struct layout *to, int lanes) {
    for (int i = 0; i < to->thread_bits; i++) {
        uint32_t basis = to->threads[i];
        if (i >= lanes ? basis != from->threads[i] : basis && !lane_of(from, lanes, basis))
            return false;
    }
    return true;
}

struct tile move_tile(struct lowering *l, const struct tile *tile, const struct layout *layout) {
    const struct layout *from = &tile->layout;
    int lanes = lane_bits(l->kernel);
    if (!can_shuffle(from, layout, lanes)) return exchange_tile(l, tile, layout);

    struct node *own = NULL;
    if (memcmp(from->threads, layout->threads, sizeof from->threads) != 0) {
        uint32_t bases[MAX_THREAD_BITS];
        for (int i = 0; i < lanes; i++) bases[i] = lane_of(from, lanes, layout->threads[i]);
        own = combine_at_run_time(l->b, thread_number(l->b, OP_THREAD), bases, lanes);
    }
    struct tile moved = new_tile(l, layout);
    for (int reg = 0; reg < layout_count(layout); reg++) {
        uint32_t index = layout_element(layout, reg);
        struct node *x = tile_element(tile, index);
        if (own)
            x = ir_shuffle(l->b, x, ir_binary_imm(l->b, OP_OR, own, lane_of(from, lanes, index)),
                           0);
        moved.registers[reg] = x;
    }
    return moved;
}

/* ---- Through shared memory ---- */

enum { BANKS_BYTES = 128, MAX_ROUND_BYTES = 16384 };

void spread_over_banks(struct index_map *offsets, const struct layout *layout, int lanes) {
    uint32_t taken = 0;
    for (int i = 0; i < lanes; i++) taken |= map_index(offsets, layout->threads[i]);
    for (int i = 0; i < lanes; i++) {
        uint32_t offset = map_index(offsets, layout->threads[i]),
                 free = ~taken & (BANKS_BYTES - 16);
        if (!offset || offset % BANKS_BYTES) continue;
        offsets->bits[trailing_zeros(layout->threads[i])] |= free & -free;
        taken |= free & -free;
    }
}

/* An array for the index bits in `kept`, dense, starting from the readers' first register bit so
 * that they get vectors. */
static struct shared_tile make_scratch(struct lowering *l, tilec_type elem, uint32_t kept,
                                       const struct layout *from, const struct layout *to) {
    struct shared_tile scratch = {.base = ir_i32(l->b, 0)};
    int first = to->register_bits ? trailing_zeros(to->registers[0]) : 0;
    if (!to->register_bits || to->registers[0] > to->threads[0]) first = 0;
    uint32_t bytes = (uint32_t)elem_bytes(elem);
    for (int i = 0; i < MAX_TILE_BITS; i++) {
        int bit = (first + i) % MAX_TILE_BITS;
        if (kept >> bit & 1) scratch.offsets.bits[bit] = bytes, bytes *= 2;
    }
    spread_over_banks(&scratch.offsets, from, lane_bits(l->kernel));
    spread_over_banks(&scratch.offsets, to, lane_bits(l->kernel));
    scratch.array = ir_add_array(l->kernel, (struct array){elem, (int)bytes, .alignment = 16});
    return scratch;
}

/* A large tile goes in rounds, one for each value of the bits returned. Register bits are best, as
 * they keep every thread busy in every round. */
static uint32_t choose_rounds(const struct kernel *kernel, tilec_type elem,
                              const struct layout *from, const struct layout *to) {
    uint32_t wanted = layout_register_mask(to) | layout_thread_mask(to), rounds = 0;
    int room = min_int(MAX_ROUND_BYTES, kernel->target->shared_bytes / 4) / elem_bytes(elem);
    const uint32_t choices[] = {layout_register_mask(from) & layout_register_mask(to),
                                layout_register_mask(to), wanted};
    for (int i = 0; i < COUNT_OF(choices); i++)
        while (1 << count_ones(wanted & ~rounds) > room && choices[i] & ~rounds)
            rounds |= 1U << log2_of(choices[i] & ~rounds);
    return rounds;
}

/* Whether this thread has elements whose index, under the mask, is `value`. */
static struct node *takes_part(struct lowering *l, const struct layout *layout, uint32_t mask,
                               uint32_t value) {
    return ir_binary_imm(l->b, OP_EQ, thread_index(l, layout, mask),
                         value & mask & layout_thread_mask(layout));
}

struct tile exchange_tile(struct lowering *l, const struct tile *tile,
                          const struct layout *layout) {
    struct builder *b = l->b;
    const struct layout *from = &tile->layout;
    tilec_type elem = tile->registers[0]->type.elem, stored = elem == TILEC_BOOL ? TILEC_U32 : elem;
    uint32_t rounds = choose_rounds(l->kernel, stored, from, layout);
    uint32_t kept = (layout_register_mask(layout) | layout_thread_mask(layout)) & ~rounds;
    struct shared_tile scratch = make_scratch(l, stored, kept, from, layout);
    struct layout writers = layout_without(from, ~kept), readers = layout_without(layout, ~kept);

    struct tile moved = new_tile(l, layout), part = new_tile(l, &writers);
    uint32_t round = 0;
    do {
        uint32_t fixed = layout->origin | round;
        for (int reg = 0; reg < layout_count(&writers); reg++)
            part.registers[reg] =
                ir_cast(b, stored, tile_element(tile, fixed | layout_element(&writers, reg)));
        write_shared(l, &scratch, &part,
                     ir_binary(b, OP_AND, is_owner(l, from), takes_part(l, from, ~kept, fixed)));

        struct tile read = read_shared(l, &scratch, &readers);
        struct node *mine = takes_part(l, layout, rounds, fixed);
        for (int reg = 0; reg < layout_count(&readers); reg++) {
            int at = layout_register(layout, round | layout_element(&readers, reg));
            struct node *x = ir_cast(b, elem, read.registers[reg]);
            moved.registers[at] =
                moved.registers[at] ? ir_select(b, mine, x, moved.registers[at]) : x;
        }
        round = (round - rounds) & rounds; /* the next subset */
    } while (round);
    return moved;
}
