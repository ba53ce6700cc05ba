/* Fragments whose insides are unknown. Only products and loops see them as they are. For anything
 * that depends on an element's position, each subgroup passes them through its own corner of shared
 * memory, one at a time, to or from the unit's stand-in layout. */
#include "gpu/lower/lower.h"

struct corner {
    struct shared_tile shared;
    struct layout layout; /* of one fragment */
    struct attrs at;
};

static struct corner make_corner(struct lowering *l, struct type type,
                                 const struct layout *layout) {
    const struct kernel *kernel = l->kernel;
    const struct matrix_unit *unit = layout->unit;
    int size = elem_bytes(type.elem), bytes = unit->m * unit->n * size;
    struct array array = {type.elem, bytes * kernel->workers / kernel->target->subgroup,
                          .alignment = 16};
    struct corner corner = {{.array = ir_add_array(l->kernel, array)},
                            plain_registers(layout),
                            .at = {.unit = unit, .axis = 2, .count = (int16_t)unit->n}};
    corner.at.array = (int16_t)corner.shared.array;
    corner.layout.register_bits = unit->c.register_bits;
    corner.shared.base = ir_binary_imm(l->b, OP_MUL, thread_number(l->b, OP_SUBGROUP), bytes);
    uint32_t *offsets = corner.shared.offsets.bits;
    for (int bit = 0; 1 << bit < unit->n; bit++) offsets[bit] = (uint32_t)size << bit;
    for (int bit = 0; 1 << bit < unit->m; bit++)
        offsets[type.bits[1] + bit] = (uint32_t)(size * unit->n) << bit;
    return corner;
}

struct tile open_fragments(struct lowering *l, struct type type, const struct tile *tile) {
    struct corner corner = make_corner(l, type, &tile->layout);
    struct layout plain = plain_registers(&tile->layout);
    struct tile opened = new_tile(l, &plain);
    int count = layout_count(&corner.layout);
    for (int reg = 0; reg < layout_count(&plain); reg += count) {
        ir_effect(l->b, OP_FRAGMENT_STORE, corner.at,
                  ARGS(corner.shared.base, ir_vector(l->b, count, tile->registers + reg)));
        struct tile part = read_shared(l, &corner.shared, &corner.layout);
        for (int i = 0; i < count; i++) opened.registers[reg + i] = part.registers[i];
    }
    return opened;
}

struct tile close_fragments(struct lowering *l, struct type type, const struct tile *tile,
                            const struct layout *layout) {
    struct corner corner = make_corner(l, type, layout);
    struct tile closed = new_tile(l, layout);
    int count = layout_count(&corner.layout);
    for (int reg = 0; reg < layout_count(layout); reg += count) {
        struct tile part = {corner.layout, tile->registers + reg};
        write_shared(l, &corner.shared, &part, ir_bool(l->b, true));
        unpack_vector(l->b,
                      ir_node(l->b, OP_FRAGMENT_LOAD, packed_type(type.elem, count), corner.at,
                              ARGS(corner.shared.base)),
                      closed.registers + reg);
    }
    return closed;
}
