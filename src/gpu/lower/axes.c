/* Work along an axis. Reductions and running sums go one bit of it at a time; every thread that
 * shares a result combines the same values in the same tree, so all get the same bits. */
#include "gpu/lower/lower.h"

/* Combines the two halves of a tile that differ in a register's or a lane's basis. */
static struct tile fold_basis(struct lowering *l, enum op op, const struct tile *tile,
                              uint32_t basis) {
    struct layout layout = layout_without(&tile->layout, basis);
    struct tile folded = new_tile(l, &layout);
    int lane = find_basis(tile->layout.threads, lane_bits(l->kernel), basis);
    for (int reg = 0; reg < layout_count(&layout); reg++) {
        uint32_t index = layout_element(&layout, reg);
        struct node *own = tile_element(tile, index);
        struct node *other =
            lane < 0 ? tile_element(tile, index | basis) : ir_shuffle(l->b, own, NULL, 1 << lane);
        folded.registers[reg] = ir_binary(l->b, op, own, other);
    }
    return folded;
}

/* Registers first, as each of those halves the number of shuffles. */
static struct tile fold_within_subgroups(struct lowering *l, enum op op, struct tile tile,
                                         uint32_t mask) {
    for (uint32_t left = mask & layout_register_mask(&tile.layout); left; left &= left - 1)
        tile = fold_basis(l, op, &tile, left & -left);
    for (int i = 0; i < lane_bits(l->kernel); i++)
        if (tile.layout.threads[i] & mask) tile = fold_basis(l, op, &tile, tile.layout.threads[i]);
    return tile;
}

/* Brings the bits of the mask into each subgroup: to idle lanes, and then to registers. */
static struct tile gather_subgroups(struct lowering *l, const struct tile *tile, uint32_t mask) {
    struct layout layout = layout_without(&tile->layout, mask);
    for (int i = 0; i < lane_bits(l->kernel) && count_ones(mask) > 2; i++) {
        if (layout.threads[i]) continue;
        layout.threads[i] = mask & -mask;
        mask &= mask - 1;
    }
    layout_add_registers(&layout, mask);
    return move_tile(l, tile, &layout);
}

/* Where registers are scarce, many subgroups take more than one round. */
static uint32_t next_to_gather(const struct lowering *l, const struct tile *tile, uint32_t mask) {
    enum { MOST_REGISTER_BITS = 5 };
    if (!target_has_scarce_registers(l->kernel->target)) return mask;
    int room = max_int(MOST_REGISTER_BITS - tile->layout.register_bits, 1);
    for (int i = 0; i < lane_bits(l->kernel); i++) room += !tile->layout.threads[i];
    while (count_ones(mask) > room) mask &= mask - 1;
    return mask;
}

struct tile lower_reduce(struct lowering *l, struct node *reduce) {
    enum op op = reduce->at.combine;
    uint32_t mask = axis_mask(reduce->args[0]->type, reduce->at.axis);
    struct tile tile = tile_of(l, reduce->args[0]);
    sum_byte_products(l, reduce, &tile);
    tile = fold_within_subgroups(l, op, tile, mask);
    while ((mask &= layout_thread_mask(&tile.layout))) {
        uint32_t part = next_to_gather(l, &tile, mask);
        tile = fold_within_subgroups(l, op, gather_subgroups(l, &tile, part), part);
    }
    struct index_map to_result = map_from_operand(reduce);
    tile.layout = layout_mapped(&tile.layout, &to_result);
    return tile;
}

/* After each bit, `sums` runs within blocks of twice the size, and `totals` has the blocks' sums.
 */
struct tile lower_cumsum(struct lowering *l, struct node *cumsum) {
    struct builder *b = l->b;
    struct tile totals = tile_of(l, cumsum->args[0]);
    struct tile sums = move_tile(l, &totals, &totals.layout);
    for (uint32_t left = axis_mask(cumsum->type, cumsum->at.axis); left; left &= left - 1) {
        uint32_t basis = left & -left;
        struct layout halves = layout_without(&totals.layout, basis);
        layout_add_registers(&halves, basis);
        totals = move_tile(l, &totals, &halves);

        struct node *own = thread_index(l, &sums.layout, basis);
        for (int reg = 0; reg < layout_count(&sums.layout); reg++) {
            uint32_t index = layout_element(&sums.layout, reg);
            struct node *upper =
                ir_binary_imm(b, OP_NE, ir_binary_imm(b, OP_OR, own, index & basis), 0);
            struct node *sum = sums.registers[reg], *lower = tile_element(&totals, index & ~basis);
            sums.registers[reg] = ir_select(b, upper, ir_binary(b, OP_ADD, sum, lower), sum);
        }
        totals = fold_basis(l, OP_ADD, &totals, basis);
    }
    return sums;
}
