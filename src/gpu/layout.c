#include "gpu/layout.h"

#include <string.h>

uint32_t layout_element(const struct layout *layout, int reg) {
    return layout->origin ^ combine_bases(layout->registers, layout->register_bits, (uint32_t)reg);
}

int layout_register(const struct layout *layout, uint32_t element) {
    int reg = 0;
    for (int i = 0; i < layout->register_bits; i++)
        if (element & layout->registers[i]) reg |= 1 << i;
    return reg;
}

uint32_t layout_register_mask(const struct layout *layout) {
    return combine_bases(layout->registers, layout->register_bits, UINT32_MAX);
}

uint32_t layout_thread_mask(const struct layout *layout) {
    return combine_bases(layout->threads, layout->thread_bits, UINT32_MAX);
}

uint32_t layout_copy_mask(const struct layout *layout) {
    uint32_t mask = 0;
    for (int i = 0; i < layout->thread_bits; i++)
        if (!layout->threads[i]) mask |= 1U << i;
    return mask;
}

bool layout_equal(const struct layout *a, const struct layout *b) {
    if (a->unit != b->unit && (layout_is_opaque(a) || layout_is_opaque(b))) return false;
    return a->register_bits == b->register_bits && a->origin == b->origin &&
           memcmp(a->registers, b->registers, (size_t)a->register_bits * sizeof(uint32_t)) == 0 &&
           memcmp(a->threads, b->threads, sizeof a->threads) == 0;
}

struct layout layout_uniform(const struct kernel *kernel) {
    return (struct layout){.thread_bits = log2_of((uint64_t)kernel->workers)};
}

void layout_add_registers(struct layout *layout, uint32_t mask) {
    mask &= ~(layout_register_mask(layout) | layout_thread_mask(layout));
    for (; mask; mask &= mask - 1) layout->registers[layout->register_bits++] = mask & -mask;
}

struct layout layout_mapped(const struct layout *layout, const struct index_map *map) {
    struct layout image = {.thread_bits = layout->thread_bits};
    image.origin = map_index(map, layout->origin);
    for (int i = 0; i < layout->thread_bits; i++)
        image.threads[i] = map_index(map, layout->threads[i]);
    for (int i = 0; i < layout->register_bits; i++) {
        uint32_t basis = map_index(map, layout->registers[i]);
        if (basis) image.registers[image.register_bits++] = basis;
    }
    return image;
}

struct layout layout_without(const struct layout *layout, uint32_t mask) {
    struct index_map map;
    for (int bit = 0; bit < MAX_TILE_BITS; bit++) map.bits[bit] = 1U << bit & ~mask;
    return layout_mapped(layout, &map);
}

bool layout_lead_with(struct layout *layout, int position, uint32_t basis) {
    int at = find_basis(layout->registers, layout->register_bits, basis);
    if (at < position) return false;
    for (; at > position; at--) layout->registers[at] = layout->registers[at - 1];
    layout->registers[position] = basis;
    return true;
}

/* The index bits from the fastest to the slowest: those of the axis, then the others in order. */
static int bits_by_speed(struct type type, int axis, uint32_t order[MAX_TILE_BITS]) {
    uint32_t fast = type.rank ? axis_mask(type, axis) : 0;
    int count = 0;
    for (uint32_t mask = fast; mask; mask &= mask - 1) order[count++] = mask & -mask;
    for (uint32_t mask = tile_mask(type) & ~fast; mask; mask &= mask - 1)
        order[count++] = mask & -mask;
    return count;
}

struct layout layout_coalesced(const struct kernel *kernel, struct type type, int axis,
                               int vector_bits) {
    uint32_t order[MAX_TILE_BITS];
    struct layout layout = layout_uniform(kernel);
    int count = bits_by_speed(type, axis, order), next = 0;
    vector_bits = min_int(min_int(vector_bits, type.bits[axis]), count - layout.thread_bits);
    while (next < vector_bits) layout.registers[layout.register_bits++] = order[next++];
    for (int i = 0; i < layout.thread_bits && next < count; i++) layout.threads[i] = order[next++];
    layout_add_registers(&layout, tile_mask(type));
    return layout;
}

struct panels array_panels(const struct array *array) {
    int length = type_extent(array->tile, array->fast_axis), size = elem_bytes(array->elem);
    int rows = type_count(array->tile) / length, row_bytes = min_int(128, length * size);
    if (array->pitch) return (struct panels){array->pitch * size, rows, 0};
    return (struct panels){row_bytes, rows, row_bytes >= 32 ? row_bytes : 0};
}

struct index_map array_offsets(const struct array *array) {
    struct panels panels = array_panels(array);
    uint32_t order[MAX_TILE_BITS];
    int count = bits_by_speed(array->tile, array->fast_axis, order);
    int fast_bits = array->tile.bits[array->fast_axis];
    struct index_map map = {{0}};
    for (int i = 0; i < count; i++) {
        int along = elem_bytes(array->elem) << i;
        int offset = i >= fast_bits             ? panels.row_bytes << (i - fast_bits)
                     : along < panels.row_bytes ? along
                                                : along * panels.rows;
        map.bits[trailing_zeros(order[i])] = swizzle_offset((uint32_t)offset, panels.swizzle);
    }
    return map;
}
