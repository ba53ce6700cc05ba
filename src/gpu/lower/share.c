/* Lanes that would all compute the same 16-bit numbers compute a part each, and shuffle them in
 * pairs. That is how a block format's scales reach a fragment, in which four lanes share each row.
 */
#include "gpu/lower/lower.h"
#include "passes/fields.h"

enum { LEAST_REGISTERS = 16 };

static uint32_t idle_lanes(const struct lowering *l, const struct layout *layout) {
    return layout_copy_mask(layout) & (uint32_t)(l->kernel->target->subgroup - 1);
}

/* Only arithmetic in f32 costs more than a shuffle does. */
bool is_worth_sharing(const struct lowering *l, const struct node *old,
                      const struct layout *layout) {
    if (old->op != OP_CAST || !l->homes[old->id].peeks || old->args[0]->type.elem != TILEC_F32 ||
        !target_has_pairs(l->kernel->target, old->type.elem))
        return false;
    const struct node *source = old->args[0];
    while (is_view(source)) source = source->args[0];
    return source->op != OP_CAST && count_ones(idle_lanes(l, layout)) == 2 &&
           layout_count(layout) >= LEAST_REGISTERS;
}

/* The highest bit of the index makes the pairs, and the next ones go to the idle lanes. */
struct tile make_by_sharing(struct lowering *l, const struct node *old,
                            const struct layout *layout) {
    struct builder *b = l->b;
    uint32_t idle = idle_lanes(l, layout), left = layout_register_mask(layout),
             partner = 1U << log2_of(left);
    struct layout spread = *layout;
    left &= ~partner;
    for (uint32_t lanes = idle; lanes; lanes &= lanes - 1) {
        uint32_t basis = 1U << log2_of(left);
        spread = layout_without(&spread, basis);
        spread.threads[trailing_zeros(lanes)] = basis;
        left &= ~basis;
    }
    layout_lead_with(&spread, 0, partner);
    struct tile own = lower_elementwise(l, old, &spread), tile = new_tile(l, layout);
    struct node *first = ir_binary_imm(b, OP_AND, thread_number(b, OP_THREAD),
                                       (l->kernel->target->subgroup - 1) & ~idle);

    struct node *word = NULL, *lane = NULL, *pair = NULL;
    for (uint32_t all = layout_register_mask(layout) & ~partner, index = 0;;
         index = (index - all) & all) {
        struct node *halves[2];
        uint32_t from = 0;
        for (int i = 0; i < 2; i++)
            halves[i] =
                ir_cast(b, TILEC_U32,
                        ir_bitcast(b, TILEC_U16, tile_element(&own, i ? index | partner : index)));
        for (uint32_t lanes = idle; lanes; lanes &= lanes - 1)
            if (index & spread.threads[trailing_zeros(lanes)]) from |= lanes & -lanes;
        struct node *next_word = pick_bytes(b, halves, 0x5410),
                    *next_lane = ir_binary_imm(b, OP_OR, first, from);
        if (next_word != word || next_lane != lane) {
            word = next_word, lane = next_lane;
            pair = ir_node(b, OP_HALVES, vector_type(old->type.elem, 2), NO_ATTRS,
                           ARGS(ir_shuffle(b, word, lane, 0)));
        }
        for (int i = 0; i < 2; i++)
            tile.registers[layout_register(layout, i ? index | partner : index)] =
                ir_extract(b, pair, i);
        if (index == all) return tile;
    }
}
