/* Atomics on floats, from those on integers. */
#include "passes/expand.h"

enum { OFFSET, ACTIVE, VALUE }; /* among the operands */

/* The word that holds an element. */
struct word {
    tilec_type type;
    struct node *offset;
    struct node *shift; /* u32: the element's lowest bit; NULL if it fills the word */
};

/* Adding to a pair may change a NaN in its other half, which must therefore be the tensor's own. */
static bool is_native(const struct kernel *kernel, const struct node *node) {
    const struct target *target = kernel->target;
    enum atomic atomic = node->at.atomic;
    tilec_type type = node->type.elem;
    struct facts facts = access_tensor(kernel, node)->facts;
    if (type == TILEC_BF16) return atomic == ATOMIC_ADD && target_has(target, HAS_ATOMIC_BF16_ADD);
    if (type == TILEC_F16 && target_has(target, HAS_ATOMIC_F16_PAIR_ADD) && facts.unit_axis >= 0 &&
        facts.aligned && facts.whole)
        return atomic == ATOMIC_ADD;
    if (atomic == ATOMIC_ADD)
        return target_has(target, type == TILEC_F16   ? HAS_ATOMIC_F16_ADD
                                  : type == TILEC_F32 ? HAS_ATOMIC_F32_ADD
                                                      : HAS_ATOMIC_F64_ADD);
    if ((atomic != ATOMIC_MIN && atomic != ATOMIC_MAX) || type == TILEC_F16) return false;
    return target_has(target, type == TILEC_F32 ? HAS_ATOMIC_F32_MIN_MAX : HAS_ATOMIC_F64_MIN_MAX);
}

/* A tensor need only be aligned to its elements, so the words depend on its address. */
static struct word word_around(struct builder *b, const struct node *old, struct node *offset) {
    int bytes = elem_bytes(old->type.elem);
    offset = ir_binary_imm(b, OP_ADD, offset, (int64_t)old->at.imm);
    if (bytes >= 4) return (struct word){elem_unsigned(bytes), offset, NULL};

    int argument = b->kernel->tensors.items[old->at.tensor].argument;
    struct node *start = ir_param(b, (struct param){PARAM_MISALIGNMENT, TILEC_I32, argument, 0});
    struct node *byte = ir_binary(b, OP_ADD, start, ir_cast(b, TILEC_I32, offset));
    byte = ir_binary_imm(b, OP_AND, byte, 3);
    return (struct word){TILEC_U32, ir_binary(b, OP_SUB, offset, ir_cast(b, TILEC_I64, byte)),
                         ir_cast(b, TILEC_U32, ir_binary_imm(b, OP_MUL, byte, 8))};
}

static struct node *element_of(struct builder *b, struct word word, struct node *bits,
                               tilec_type type) {
    if (word.shift) bits = ir_binary(b, OP_SHR, bits, word.shift);
    return ir_bitcast(b, type, ir_cast(b, elem_unsigned(elem_bytes(type)), bits));
}

/* The element's bits in their place, with zeros around them. */
static struct node *placed(struct builder *b, struct word word, struct node *element) {
    struct node *bits = ir_bitcast(b, elem_unsigned(elem_bytes(element->type.elem)), element);
    return word.shift ? ir_binary(b, OP_SHL, ir_cast(b, word.type, bits), word.shift) : bits;
}

static struct node *combine(struct builder *b, enum atomic atomic, struct node *x, struct node *y) {
    enum op op = atomic == ATOMIC_ADD ? OP_ADD : atomic == ATOMIC_MIN ? OP_MIN : OP_MAX;
    tilec_type type = x->type.elem, wide = elem_widened(type);
    return expand_cast(b, type, ir_binary(b, op, expand_cast(b, wide, x), expand_cast(b, wide, y)));
}

/* The first guess is 0, which needs no plain load beside other threads' atomics, and is also what
 * an inactive thread finds at once. */
static struct node *retry_until_swapped(struct builder *b, const struct node *old,
                                        struct node **args) {
    struct word word = word_around(b, old, args[OFFSET]);
    struct attrs at = old->at;
    at.atomic = ATOMIC_CAS;
    at.imm = 0;
    struct node *seen = ir_variable(b, ir_const(b, word.type, 0));

    ir_begin_while(b, NO_ARGS);
    struct node *guess = ir_get(b, seen), *before = element_of(b, word, guess, old->type.elem);
    struct node *next = placed(b, word, combine(b, old->at.atomic, before, args[VALUE]));
    if (word.shift)
        next = ir_binary(b, OP_OR, next, ir_binary(b, OP_XOR, guess, placed(b, word, before)));
    struct node *found = ir_node(b, OP_GLOBAL_ATOMIC, scalar_type(word.type), at,
                                 ARGS(word.offset, args[ACTIVE], next, guess));
    ir_set(b, seen, found);
    ir_effect(b, OP_TEST, NO_ATTRS, ARGS(ir_binary(b, OP_NE, found, guess)));
    ir_end(b, NO_ARGS);

    return element_of(b, word, ir_get(b, seen), old->type.elem);
}

struct node *expand_atomic(struct builder *b, const struct node *old, struct node **args) {
    tilec_type type = old->type.elem;
    if (!elem_is_float(type) || is_native(b->kernel, old))
        return ir_node(b, OP_GLOBAL_ATOMIC, old->type, old->at, old->arg_count, args);
    if (old->at.atomic != ATOMIC_SWAP && old->at.atomic != ATOMIC_CAS)
        return retry_until_swapped(b, old, args);

    tilec_type bits = elem_unsigned(elem_bytes(type));
    for (int i = VALUE; i < old->arg_count; i++) args[i] = ir_bitcast(b, bits, args[i]);
    return ir_bitcast(
        b, type, ir_node(b, OP_GLOBAL_ATOMIC, scalar_type(bits), old->at, old->arg_count, args));
}
