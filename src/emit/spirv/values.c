/* The forms of values, and the changes between them. emitter.h describes the forms. */
#include "emit/spirv/emitter.h"

/* ---- Types and constants ---- */

static spv float_type(struct spirv_module *m, uint32_t capability, int count,
                      const uint32_t *operands) {
    spirv_need(m, capability);
    return spirv_declare(m, SpvOpTypeFloat, 0, count, operands);
}

spv spirv_plain_type(struct emitter *e, tilec_type type) {
    struct spirv_module *m = e->m;
    if (type == TILEC_BOOL) return spirv_bool_type(m);
    if (type == TILEC_F32) return spirv_declare(m, SpvOpTypeFloat, 0, IDS(32));
    if (type == TILEC_F64) return float_type(m, SpvCapabilityFloat64, IDS(64));
    if (elem_bytes(type) < 8) return spirv_word_type(m);
    if (is_pair(e, type)) return spirv_words_type(m, 2);
    spirv_need(m, SpvCapabilityInt64);
    return spirv_declare(m, SpvOpTypeInt, 0, IDS(64, 0));
}

spv spirv_native_type(struct emitter *e, tilec_type type) {
    struct spirv_module *m = e->m;
    switch (type) {
    case TILEC_F16: return float_type(m, SpvCapabilityFloat16, IDS(16));
    case TILEC_BF16:
        return float_type(m, SpvCapabilityBFloat16TypeKHR, IDS(16, SpvFPEncodingBFloat16KHR));
    case TILEC_F8E4M3:
        return float_type(m, SpvCapabilityFloat8EXT, IDS(8, SpvFPEncodingFloat8E4M3EXT));
    case TILEC_F8E5M2:
        return float_type(m, SpvCapabilityFloat8EXT, IDS(8, SpvFPEncodingFloat8E5M2EXT));
    case TILEC_I8:
    case TILEC_U8:
        spirv_need(m, SpvCapabilityInt8);
        return spirv_declare(m, SpvOpTypeInt, 0, IDS(8, type == TILEC_I8));
    case TILEC_I32: return spirv_declare(m, SpvOpTypeInt, 0, IDS(32, 1));
    default: return spirv_plain_type(e, type);
    }
}

static spv native_vector_type(struct emitter *e, tilec_type type, int count) {
    if (count > 4) spirv_need(e->m, SpvCapabilityLongVectorEXT);
    return spirv_declare(e->m, SpvOpTypeVector, 0, IDS(spirv_native_type(e, type), (spv)count));
}

spv spirv_constant(struct emitter *e, tilec_type type, uint64_t bits) {
    struct spirv_module *m = e->m;
    spv id = spirv_plain_type(e, type);
    uint32_t halves[] = {(uint32_t)bits, (uint32_t)(bits >> 32)};
    if (type == TILEC_BOOL)
        return spirv_declare(m, bits ? SpvOpConstantTrue : SpvOpConstantFalse, id, NO_IDS);
    if (is_pair(e, type))
        return spirv_declare(m, SpvOpConstantComposite, id,
                             IDS(spirv_word(m, halves[0]), spirv_word(m, halves[1])));
    return spirv_declare(m, SpvOpConstant, id, elem_bytes(type) == 8 ? 2 : 1, halves);
}

/* ---- Scalars ---- */

static int width_of(tilec_type type) { return 8 * elem_bytes(type); }

struct scalar spirv_scalar(struct emitter *e, const struct node *node) {
    if (node->op == OP_PARAM) return spirv_param(e, (int)node->at.imm);
    if (node->op != OP_CONST) return value_of(e, node)->scalar;
    return (struct scalar){node->type.elem, 0, FORM_CONSTANT, node->at.imm};
}

/* Native floats, which fill the words exactly. */
static spv pack_natives(struct emitter *e, tilec_type type, int count, const spv *natives) {
    spv vector =
        spirv_op(e->m, SpvOpCompositeConstruct, native_vector_type(e, type, count), count, natives);
    spv words = spirv_words_type(e->m, count * elem_bytes(type) / 4);
    return spirv_op(e->m, SpvOpBitcast, words, IDS(vector));
}

spv spirv_plain(struct emitter *e, struct scalar x) {
    struct spirv_module *m = e->m;
    if (x.form == FORM_PLAIN) return x.id;
    if (x.form == FORM_CONSTANT) return spirv_constant(e, x.type, x.bits);

    int width = width_of(x.type);
    if (x.form == FORM_PACKED) {
        spv low = x.id;
        if (x.bits) low = spirv_word_op(m, SpvOpShiftRightLogical, low, spirv_word(m, (spv)x.bits));
        if (x.bits + (unsigned)width == 32) return low;
        return spirv_word_op(m, SpvOpBitwiseAnd, low, spirv_word(m, (1U << width) - 1));
    }
    if (elem_is_integer(x.type)) return spirv_op(m, SpvOpUConvert, spirv_word_type(m), IDS(x.id));
    spv zero = spirv_declare(m, SpvOpConstant, spirv_native_type(e, x.type), IDS(0));
    return pack_natives(e, x.type, 32 / width, (spv[]){x.id, zero, zero, zero});
}

spv spirv_native(struct emitter *e, struct scalar x) {
    struct spirv_module *m = e->m;
    if (x.form == FORM_NATIVE) return x.id;
    spv type = spirv_native_type(e, x.type);
    if (x.type == TILEC_I32) return spirv_op(m, SpvOpBitcast, type, IDS(spirv_plain(e, x)));
    if (!is_narrow(x.type)) return spirv_plain(e, x);
    if (elem_is_integer(x.type)) return spirv_op(m, SpvOpSConvert, type, IDS(spirv_plain(e, x)));
    if (x.form == FORM_CONSTANT) return spirv_declare(m, SpvOpConstant, type, IDS((spv)x.bits));

    int width = width_of(x.type);
    spv all = spirv_op(m, SpvOpBitcast, native_vector_type(e, x.type, 32 / width), IDS(x.id));
    return spirv_op(m, SpvOpCompositeExtract, type, IDS(all, (spv)x.bits / (spv)width));
}

spv spirv_operand(struct emitter *e, const struct node *node, int index) {
    return spirv_plain(e, spirv_scalar(e, node->args[index]));
}

/* ---- Words ---- */

static spv join_words(struct emitter *e, const spv *words) {
    spv high = spirv_op(e->m, SpvOpShiftLeftLogical, spirv_plain_type(e, TILEC_U64),
                        IDS(spirv_widen_word(e, words[1], false), spirv_word(e->m, 32)));
    return spirv_add_i64(e, high, spirv_widen_word(e, words[0], false));
}

struct scalar spirv_unpack(struct emitter *e, tilec_type type, const spv *words, int index) {
    struct spirv_module *m = e->m;
    int bit = index * width_of(type);
    spv id = words[bit / 32];
    if (is_narrow(type)) return (struct scalar){type, id, FORM_PACKED, (uint64_t)bit % 32};
    bool joined = elem_bytes(type) == 8 && vulkan_has(e->target, VULKAN_NO_WORD_PAIRS);
    if (joined)
        id = join_words(e, words + bit / 32);
    else if (elem_bytes(type) == 8)
        id = spirv_op(m, SpvOpCompositeConstruct, spirv_words_type(m, 2), 2, words + bit / 32);
    if (elem_is_float(type) || (elem_bytes(type) == 8 && !is_pair(e, type) && !joined))
        id = spirv_op(m, SpvOpBitcast, spirv_plain_type(e, type), IDS(id));
    return (struct scalar){type, id, FORM_PLAIN, 0};
}

struct scalar spirv_element(struct emitter *e, const struct node *vector, int index) {
    if (!vector->type.rank) return spirv_scalar(e, vector);
    if (vector->op == OP_VECTOR) return spirv_scalar(e, vector->args[index]);
    const spv *words = value_of(e, vector)->words;
    if (!words) return spirv_fragment_element(e, vector, index);
    return spirv_unpack(e, vector->type.elem, words, index);
}

static void split(struct emitter *e, spv whole, int count, spv *words) {
    for (int i = 0; i < count; i++)
        words[i] = count == 1 ? whole
                              : spirv_op(e->m, SpvOpCompositeExtract, spirv_word_type(e->m),
                                         IDS(whole, (spv)i));
}

static void pack_wide(struct emitter *e, struct scalar x, spv *words) {
    int count = elem_bytes(x.type) / 4;
    if (x.form == FORM_CONSTANT) {
        for (int i = 0; i < count; i++) words[i] = spirv_word(e->m, (uint32_t)(x.bits >> 32 * i));
        return;
    }
    spv type = spirv_words_type(e->m, count), id = x.id;
    if (type != spirv_plain_type(e, x.type)) id = spirv_op(e->m, SpvOpBitcast, type, IDS(id));
    split(e, id, count, words);
}

/* Narrow elements that fill at most a word. */
static spv pack_bits(struct emitter *e, int count, const struct scalar *x) {
    struct spirv_module *m = e->m;
    uint32_t width = (uint32_t)width_of(x->type), constant = 0;
    bool in_place = (uint32_t)count * width == 32;
    for (uint32_t i = 0; i < (uint32_t)count; i++)
        in_place &=
            x[i].form == FORM_PACKED && x[i].id == x->id && x[i].bits == (uint64_t)i * width;
    if (in_place) return x->id;

    spv word = 0;
    for (uint32_t i = 0; i < (uint32_t)count; i++) {
        if (x[i].form == FORM_CONSTANT) {
            constant |= (uint32_t)x[i].bits << i * width;
            continue;
        }
        spv part = spirv_plain(e, x[i]);
        if (i) part = spirv_word_op(m, SpvOpShiftLeftLogical, part, spirv_word(m, i * width));
        word = word ? spirv_word_op(m, SpvOpBitwiseOr, word, part) : part;
    }
    if (!word) return spirv_word(m, constant);
    return constant ? spirv_word_op(m, SpvOpBitwiseOr, word, spirv_word(m, constant)) : word;
}

/* Native floats go in a vector, which tells a driver that it may convert them in pairs. */
static void pack_narrow(struct emitter *e, int count, const struct scalar *x, spv *words) {
    int in_word = 4 / elem_bytes(x->type);
    bool native = elem_is_float(x->type) && count >= in_word;
    for (int i = 0; i < count; i++) native &= x[i].form == FORM_NATIVE;
    int step = native && vulkan_has(e->target, VULKAN_LONG_VECTORS) ? 4 * in_word : in_word;
    step = min_int(step, count);
    for (int at = 0; at < count; at += step) {
        spv natives[16];
        for (int i = 0; i < step; i++) natives[i] = x[at + i].id;
        if (native)
            split(e, pack_natives(e, x->type, step, natives), step / in_word, words + at / in_word);
        else
            words[at / in_word] = pack_bits(e, step, x + at);
    }
}

const spv *spirv_words(struct emitter *e, const struct node *node) {
    if (value_of(e, node)->words) return value_of(e, node)->words;
    int count = type_count(node->type), bytes = elem_bytes(node->type.elem);
    struct scalar *elements = NEW_ARRAY(e->m->arena, struct scalar, count);
    spv *words = NEW_ARRAY(e->m->arena, spv, word_count(node->type));
    for (int i = 0; i < count; i++) elements[i] = spirv_element(e, node, i);
    if (bytes < 4) pack_narrow(e, count, elements, words);
    for (int i = 0; bytes >= 4 && i < count; i++) pack_wide(e, elements[i], words + i * bytes / 4);
    return words;
}

void spirv_define_words(struct emitter *e, const struct node *node, const spv *words) {
    struct value *value = value_of(e, node);
    tilec_type type = node->type.elem;
    value->words = words;
    if (node->type.rank) return;
    value->scalar = spirv_unpack(e, type, words, 0);
    value->scalar.form = FORM_PLAIN; /* the rest of its word is zero */
}

/* ---- Variables ---- */

static bool is_whole_tile(const struct emitter *e, const struct node *node) {
    return node->type.rank && e->kernel->level != LEVEL_THREADS;
}

struct variable spirv_new_variable(struct emitter *e, const struct node *model) {
    struct spirv_module *m = e->m;
    struct variable variable = {model, .count = 1};
    if (is_whole_tile(e, model))
        variable.type = spirv_tile_type(e, model);
    else if (model->at.unit)
        variable.type = spirv_fragment_type(e, model->at.unit, USE_ACCUMULATOR);
    else if (model->type.rank)
        variable.type = spirv_word_type(m), variable.count = word_count(model->type);
    else
        variable.type = spirv_plain_type(e, model->type.elem);

    variable.ids = NEW_ARRAY(m->arena, spv, variable.count);
    spv pointer = spirv_pointer_type(m, SpvStorageClassFunction, variable.type);
    for (int i = 0; i < variable.count; i++) {
        variable.ids[i] = spirv_id(m);
        spirv_write(m, &e->variables, SpvOpVariable,
                    IDS(pointer, variable.ids[i], SpvStorageClassFunction));
    }
    return variable;
}

void spirv_get(struct emitter *e, const struct variable *variable, const struct node *result) {
    spv *ids = NEW_ARRAY(e->m->arena, spv, variable->count);
    for (int i = 0; i < variable->count; i++)
        ids[i] = spirv_op(e->m, SpvOpLoad, variable->type, IDS(variable->ids[i]));
    if (is_whole_tile(e, result))
        spirv_define_tile(e, result, ids[0]);
    else if (variable->model->at.unit)
        spirv_define_fragment(e, result, variable->model->at.unit, USE_ACCUMULATOR, ids[0]);
    else if (result->type.rank)
        spirv_define_words(e, result, ids);
    else
        value_of(e, result)->scalar = (struct scalar){result->type.elem, ids[0], FORM_PLAIN, 0};
}

void spirv_set(struct emitter *e, const struct variable *variable, const struct node *value) {
    spv one;
    const spv *ids = &one;
    if (is_whole_tile(e, value))
        one = spirv_tile(e, value);
    else if (variable->model->at.unit)
        one = spirv_fragment(e, value, variable->model->at.unit, USE_ACCUMULATOR);
    else if (value->type.rank)
        ids = spirv_words(e, value);
    else
        one = spirv_plain(e, spirv_scalar(e, value));
    for (int i = 0; i < variable->count; i++)
        spirv_do(e->m, SpvOpStore, IDS(variable->ids[i], ids[i]));
}
