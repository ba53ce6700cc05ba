/* The layouts of a product. A unit's fragment takes the first register and thread bits, warpgroups
 * take the top bits of M and N, and what is left is more registers. Multiply-adds are the same with
 * a fragment of one element. */
#include "gpu/lower/assign.h"

static uint32_t cell_index(struct type type, struct cell cell) {
    return (uint32_t)cell.row << type.bits[1] | cell.column;
}

static int warpgroup_bits(const struct kernel *kernel, const struct matrix_unit *unit) {
    return lane_bits(kernel) + log2_of((uint64_t)unit->subgroups);
}

static void place_fragment(const struct kernel *kernel, const struct matrix_unit *unit,
                           const struct fragment *fragment, struct type type,
                           struct layout *layout) {
    layout->register_bits = fragment->register_bits;
    for (int i = 0; i < fragment->register_bits; i++)
        layout->registers[i] = cell_index(type, fragment->registers[i]);
    for (int i = 0; i < warpgroup_bits(kernel, unit); i++)
        layout->threads[i] = cell_index(type, fragment->threads[i]);
}

/* Whether an operand's rows in shared memory run along the result's rows or columns, and not k. */
static bool runs_across_k(const struct kernel *kernel, const struct node *dot, int side) {
    const struct node *operand = dot->args[side];
    int axis = side;
    for (; operand->op == OP_TRANSPOSE; operand = operand->args[0]) axis = 1 - axis;
    return kernel->arrays.items[operand->at.array].fast_axis == axis;
}

/* Each thread has a block that is about square, and so is each subgroup's set of them: that makes
 * the fewest reads of shared memory. Where a vector of an operand runs along the block's rows or
 * columns, they come in fours; otherwise neighbours go to neighbouring lanes, and so other banks.
 */
static struct layout blocked_layout(const struct kernel *kernel, const struct node *dot) {
    struct layout layout = layout_uniform(kernel);
    int m_bits = dot->type.bits[0], n_bits = dot->type.bits[1];
    int own = max_int(0, m_bits + n_bits - layout.thread_bits);
    int own_n = min_int(n_bits, max_int((own + 1) / 2, own - m_bits));
    int columns = n_bits - own_n, rows = m_bits - (own - own_n); /* the bits for threads */

    uint32_t column = 1, row = 1U << n_bits;
    for (int i = 0; runs_across_k(kernel, dot, 1) && i < min_int(own_n, 2); i++, column *= 2)
        layout.registers[layout.register_bits++] = column;
    for (int i = 0; runs_across_k(kernel, dot, 0) && i < min_int(own - own_n, 2); i++, row *= 2)
        layout.registers[layout.register_bits++] = row;
    for (int i = 0; i < layout.thread_bits && rows + columns; i++) {
        if (columns && (i <= lane_bits(kernel) / 2 || !rows))
            layout.threads[i] = column, column *= 2, columns--;
        else
            layout.threads[i] = row, row *= 2, rows--;
    }
    layout_add_registers(&layout, tile_mask(dot->type));
    return layout;
}

struct layout product_layout(const struct kernel *kernel, const struct node *dot) {
    const struct matrix_unit *unit = dot->at.unit;
    struct type type = dot->type;
    if (!unit) return blocked_layout(kernel, dot);

    struct layout layout = layout_uniform(kernel);
    place_fragment(kernel, unit, &unit->c, type, &layout);
    if (unit->row_alignment) layout.unit = unit;
    int next = warpgroup_bits(kernel, unit);
    for (int axis = 0; axis < 2; axis++)
        for (int bit = type.bits[axis] - dot->at.split[axis]; bit < type.bits[axis]; bit++)
            layout.threads[next++] = 1U << (type_shift(type, axis) + bit);
    layout_add_registers(&layout, tile_mask(type));
    return layout;
}

/* The bits of k that a fragment's lanes have move up, above a run. The others close up. */
struct index_map order_of_depth(const struct node *dot, int side) {
    int shift = type_shift(dot->args[side]->type, 1 - side), bits = dot->args[0]->type.bits[1];
    uint32_t lanes = 0;
    struct index_map map;
    for (int bit = 0; bit < MAX_TILE_BITS; bit++) map.bits[bit] = 1U << bit;
    if (!dot->at.unit || !dot->at.count) return map;
    for (int i = 0; i < COUNT_OF(dot->at.unit->a.threads); i++)
        lanes |= dot->at.unit->a.threads[i].column;
    int first = min_int(log2_of((uint64_t)dot->at.count), bits - count_ones(lanes));
    for (int bit = 0, of_lanes = 0, others = 0; bit < bits; bit++) {
        int place = lanes >> bit & 1 ? first + of_lanes++ : others++;
        if (!(lanes >> bit & 1) && place >= first) place += count_ones(lanes);
        map.bits[shift + bit] = 1U << (shift + place);
    }
    return map;
}

struct layout operand_layout(const struct kernel *kernel, const struct node *dot, int side, int k) {
    const struct matrix_unit *unit = dot->at.unit;
    struct type type = dot->args[side]->type;

    /* The left operand shares the result's rows, axis 0, and the right one its columns, axis 1. */
    struct index_map shared_axis = {{0}};
    for (int bit = 0; bit < type.bits[side]; bit++)
        shared_axis.bits[type_shift(dot->type, side) + bit] = 1U << (type_shift(type, side) + bit);
    struct layout result = product_layout(kernel, dot);
    struct layout layout = layout_mapped(&result, &shared_axis);
    if (unit) place_fragment(kernel, unit, side ? &unit->b : &unit->a, type, &layout);
    layout_add_registers(&layout, axis_mask(type, side));
    layout_add_registers(&layout, (uint32_t)(k - 1) << type_shift(type, 1 - side));
    struct index_map order = order_of_depth(dot, side);
    return layout_mapped(&layout, &order);
}
