/* Fragments, as KHR cooperative matrices of a subgroup. The IR has them as vectors, whose order is
 * that of the matrix's components in a thread. */
#include "emit/spirv/emitter.h"

spv spirv_matrix_type(struct emitter *e, tilec_type component, uint32_t scope, int rows,
                      int columns, int use) {
    static const uint32_t uses[] = {[USE_A] = SpvCooperativeMatrixUseMatrixAKHR,
                                    [USE_B] = SpvCooperativeMatrixUseMatrixBKHR,
                                    [USE_ACCUMULATOR] =
                                        SpvCooperativeMatrixUseMatrixAccumulatorKHR};
    struct spirv_module *m = e->m;
    if (component == TILEC_BF16) spirv_need(m, SpvCapabilityBFloat16CooperativeMatrixKHR);
    if (component == TILEC_F8E4M3 || component == TILEC_F8E5M2)
        spirv_need(m, SpvCapabilityFloat8CooperativeMatrixEXT);
    return spirv_declare(m, SpvOpTypeCooperativeMatrixKHR, 0,
                         IDS(spirv_native_type(e, component), spirv_word(m, scope),
                             spirv_word(m, (spv)rows), spirv_word(m, (spv)columns),
                             spirv_word(m, uses[use])));
}

/* Devices pair unsigned inputs with unsigned sums, whose bits are the same. */
static tilec_type component_of(const struct matrix_unit *unit, int use) {
    if (use != USE_ACCUMULATOR) return unit->input;
    return unit->input == TILEC_U8 ? TILEC_U32 : unit->accumulator;
}

spv spirv_fragment_type(struct emitter *e, const struct matrix_unit *unit, int use) {
    int rows = use == USE_B ? unit->k : unit->m, columns = use == USE_A ? unit->k : unit->n;
    if (!unit->swapped)
        return spirv_matrix_type(e, component_of(unit, use), SpvScopeSubgroup, rows, columns, use);
    int own_use = use == USE_ACCUMULATOR ? use : use == USE_A ? USE_B : USE_A;
    // NOLINTNEXTLINE(readability-suspicious-call-argument)
    return spirv_matrix_type(e, component_of(unit, use), SpvScopeSubgroup, columns, rows, own_use);
}

void spirv_define_fragment(struct emitter *e, const struct node *node,
                           const struct matrix_unit *unit, int use, spv id) {
    struct value *value = value_of(e, node);
    value->matrices[use] = (struct matrix){spirv_fragment_type(e, unit, use), id};
    value->component = component_of(unit, use);
    value->scalar.id = id;
}

struct scalar spirv_fragment_element(struct emitter *e, const struct node *vector, int index) {
    struct spirv_module *m = e->m;
    const struct value *value = value_of(e, vector);
    spv id = spirv_op(m, SpvOpCompositeExtract, spirv_native_type(e, value->component),
                      IDS(value->scalar.id, (spv)index));
    if (value->component == TILEC_I32) id = spirv_op(m, SpvOpBitcast, spirv_word_type(m), IDS(id));
    tilec_type type = vector->type.elem;
    return (struct scalar){type, id, is_narrow(type) ? FORM_NATIVE : FORM_PLAIN, 0};
}

static spv native_component(struct emitter *e, struct scalar x, tilec_type component) {
    x.type = component;
    return spirv_native(e, x);
}

/* A matrix can be constructed only from a value that all lanes agree on, so others are inserted. */
spv spirv_fragment(struct emitter *e, const struct node *vector, const struct matrix_unit *unit,
                   int use) {
    struct matrix known = value_of(e, vector)->matrices[use];
    spv type = spirv_fragment_type(e, unit, use);
    if (known.type == type) return known.id;

    tilec_type component = component_of(unit, use);
    bool filled = shader_fills_matrix(vector, fragment_is_opaque(unit, use));
    struct scalar all =
        filled ? spirv_element(e, vector, 0) : (struct scalar){.form = FORM_CONSTANT};
    spv id =
        spirv_op(e->m, SpvOpCompositeConstruct, type, IDS(native_component(e, all, component)));
    bool by_words = is_narrow(component) && vector->op == OP_VECTOR &&
                    type_bytes(vector->type) >= 4 && spirv_element(e, vector, 0).form == FORM_PLAIN;
    const spv *words =
        by_words && !filled ? spirv_words(e, vector) : NULL; /* as the driver has them */
    for (int i = 0; !filled && i < type_count(vector->type); i++) {
        spv element = native_component(
            e, words ? spirv_unpack(e, component, words, i) : spirv_element(e, vector, i),
            component);
        id = spirv_op(e->m, SpvOpCompositeInsert, type, IDS(element, id, (spv)i));
    }
    return id;
}

void spirv_prepare_fragments(struct emitter *e, const struct node *vector) {
    const struct uses *uses = &e->uses[vector->id];
    for (int i = 0; i < uses->users.count; i++) {
        const struct node *user = uses->users.items[i];
        for (int use = 0; user->op == OP_MMA && use < user->arg_count; use++) {
            struct matrix *matrix = &value_of(e, vector)->matrices[use];
            if (user->args[use] != vector || matrix->id) continue;
            spv id = spirv_fragment(e, vector, user->at.unit, use);
            *matrix = (struct matrix){spirv_fragment_type(e, user->at.unit, use), id};
        }
    }
}

static spv order_of(struct emitter *e, const struct node *node) {
    return spirv_word(e->m, node->at.transposed != node->at.unit->swapped
                                ? SpvCooperativeMatrixLayoutColumnMajorKHR
                                : SpvCooperativeMatrixLayoutRowMajorKHR);
}

void spirv_fragment_load(struct emitter *e, const struct node *node) {
    struct fragment_access at = spirv_fragment_access(e, node);
    spv type = spirv_fragment_type(e, node->at.unit, node->at.axis);
    spv id = spirv_op(e->m, SpvOpCooperativeMatrixLoadKHR, type,
                      IDS(at.pointer, order_of(e, node), at.stride, at.memory, at.scope));
    spirv_define_fragment(e, node, node->at.unit, node->at.axis, id);
}

void spirv_fragment_store(struct emitter *e, const struct node *node) {
    spv value = spirv_fragment(e, node->args[1], node->at.unit, node->at.axis);
    struct fragment_access at = spirv_fragment_access(e, node);
    spirv_do(e->m, SpvOpCooperativeMatrixStoreKHR,
             IDS(at.pointer, value, order_of(e, node), at.stride, at.memory, at.scope));
}

void spirv_mma(struct emitter *e, const struct node *node) {
    const struct matrix_unit *unit = node->at.unit;
    uint32_t operands[4] = {[3] = SpvCooperativeMatrixOperandsMatrixASignedComponentsKHRMask |
                                  SpvCooperativeMatrixOperandsMatrixBSignedComponentsKHRMask |
                                  SpvCooperativeMatrixOperandsMatrixCSignedComponentsKHRMask |
                                  SpvCooperativeMatrixOperandsMatrixResultSignedComponentsKHRMask};
    for (int use = 0; use < 3; use++)
        operands[use < 2 ? use ^ unit->swapped : use] =
            spirv_fragment(e, node->args[use], unit, use);
    e->float_types |= 1U << unit->accumulator;
    spv id = spirv_op(e->m, SpvOpCooperativeMatrixMulAddKHR,
                      spirv_fragment_type(e, unit, USE_ACCUMULATOR),
                      3 + elem_is_signed(unit->input), operands);
    spirv_define_fragment(e, node, unit, USE_ACCUMULATOR, id);
}
