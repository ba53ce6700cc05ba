/* `take`. Any thread may want any element, so the whole source goes to shared memory. A source from
 * outside a loop goes there before the loop, so a kernel can keep a long row at hand and walk along
 * it. An aligned window of it is read in vectors. */
#include "gpu/lower/lower.h"
#include "passes/linear.h"

/* The old scalar at which a take's indices start, if they count up from a multiple of their number.
 */
static struct node *window_start(const struct kernel *kernel, const struct node *take) {
    struct linear form;
    int shift = type_shift(take->type, take->at.axis), bits = take->type.bits[take->at.axis];
    if (!linear_form(take->args[1], &form) || form.constant || !form.scalar ||
        ir_known_zeros(kernel, form.scalar) < bits)
        return NULL;
    for (int bit = 0; bit < type_bits(take->type); bit++)
        if (form.steps[bit] != (bit >= shift && bit < shift + bits ? 1 << (bit - shift) : 0))
            return NULL;
    return form.scalar;
}

/* The source lies in row-major order. For a window it is swizzled to suit the readers. */
static void stage_source(struct lowering *l, const struct node *take) {
    struct type from = take->args[0]->type;
    struct array array = {from.elem, type_bytes(from), .alignment = 16, .tile = from};
    struct shared_tile *shared = l->staged[take->id] =
        NEW(&l->kernel->job->scratch, struct shared_tile);
    *shared = (struct shared_tile){ir_add_array(l->kernel, array), .base = ir_i32(l->b, 0)};
    for (int bit = 0; bit < type_bits(from); bit++)
        shared->offsets.bits[bit] = (uint32_t)elem_bytes(from.elem) << bit;
    if (window_start(l->kernel, take)) {
        struct index_map to_source = map_to_operand(take);
        struct layout readers = layout_mapped(l->homes[take->id].layout, &to_source);
        spread_over_banks(&shared->offsets, &readers, lane_bits(l->kernel));
    }
    struct tile source = tile_of(l, take->args[0]);
    write_shared(l, shared, &source, is_owner(l, &source.layout));
}

struct search {
    struct lowering *l;
    const struct block *body;
};

static void stage_if_from_outside(struct node *node, void *data) {
    const struct search *search = data;
    if (node->op != OP_TAKE || search->l->staged[node->id] ||
        !window_start(search->l->kernel, node))
        return;
    if (!ir_is_inside(node->args[0], search->body)) stage_source(search->l, node);
}

void stage_taken_tiles(struct lowering *l, const struct node *loop) {
    const struct block *body = loop->control->blocks[0];
    ir_walk(body, stage_if_from_outside, &(struct search){l, body});
}

static struct tile read_window(struct lowering *l, const struct node *take, struct node *start) {
    struct shared_tile window = *l->staged[take->id];
    struct type from = take->args[0]->type;
    uint32_t bases[MAX_TILE_BITS] = {0};
    for (int bit = take->type.bits[take->at.axis]; bit < from.bits[take->at.axis]; bit++)
        bases[bit] = 1U << (type_shift(from, take->at.axis) + bit);
    window.twist = offset_at_run_time(l->b, &window, start, bases, from.bits[take->at.axis],
                                      &window.twist_mask);

    struct index_map map = map_to_operand(take);
    for (int bit = 0; bit < MAX_TILE_BITS; bit++)
        map.bits[bit] = map_index(&window.offsets, map.bits[bit]);
    window.offsets = map;
    struct layout layout = home_layout(l, take);
    return read_shared(l, &window, &layout);
}

static struct tile read_anywhere(struct lowering *l, struct node *take) {
    struct builder *b = l->b;
    struct type from = take->args[0]->type;
    struct layout layout = home_layout(l, take);
    struct tile ids = tile_in(l, take->args[1], &layout), taken = new_tile(l, &layout);
    struct index_map to_source = map_to_operand(take);
    uint32_t along = axis_mask(from, take->at.axis);
    struct layout rows = layout_mapped(&layout, &to_source);
    rows = layout_without(&rows, along);
    int step = elem_bytes(from.elem) << type_shift(from, take->at.axis);
    for (int reg = 0; reg < layout_count(&layout); reg++) {
        struct attrs at;
        uint32_t index = map_index(&to_source, layout_element(&layout, reg)) & ~along;
        struct node *offset =
            ir_binary(b, OP_ADD, shared_offset(l, l->staged[take->id], &rows, index, &at),
                      ir_binary_imm(b, OP_MUL, ids.registers[reg], step));
        taken.registers[reg] = ir_node(b, OP_SHARED_LOAD, scalar_type(from.elem), at, ARGS(offset));
    }
    return taken;
}

struct tile lower_take(struct lowering *l, struct node *take) {
    if (!l->staged[take->id]) stage_source(l, take);
    struct node *start = window_start(l->kernel, take);
    return start ? read_window(l, take, rewritten(&l->r, start)) : read_anywhere(l, take);
}
