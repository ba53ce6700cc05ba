/* Accesses to tensors and to threadgroup memory, and the barriers that order them. */
#include "emit/msl/printer.h"

#include <inttypes.h>

enum { OFFSET, ACTIVE, VALUE, EXPECTED }; /* among the operands */

/* ---- Accesses ---- */

/* A pointer to the named type. The sum of the offset and the constant is what lies in range. */
static const char *address(struct printer *p, const struct node *node, const char *type) {
    const char *base;
    if (op_is(node->op, IN_ARRAY)) {
        p->uses_array[node->at.array] = true;
        p->helpers |= HELPER_AT_THREADGROUP;
        base = FORMAT(p, "shared%d", node->at.array);
    } else {
        const struct tensor *tensor = access_tensor(p->kernel, node);
        p->helpers |= tensor_is_constant(tensor) ? HELPER_AT_CONST : HELPER_AT_DEVICE;
        base = msl_tensor_name(p, msl_pointer_of(p, tensor->argument));
    }
    const struct node *offset = node->args[OFFSET];
    tilec_type elem = offset->type.elem;
    const char *text = msl_value(p, offset).text;
    if (offset->op == OP_CONST)
        text = FORMAT(p, "%" PRId64, number_to_integer(elem, offset->at.imm + node->at.imm));
    else if (node->at.imm)
        text = FORMAT(p, "%s + %" PRId64, msl_text(p, msl_value(p, offset), SUM),
                      (int64_t)node->at.imm);
    return FORMAT(p, "at<%s>(%s, %s)", type, base, text);
}

/* C++ takes accesses of two types never to meet. Through a `view` they may, and in a thread kernel
 * no barrier need stand between them. */
static bool may_be_punned(const struct kernel *kernel, const struct node *node) {
    return kernel->group_size && kernel->plan->views.count && op_is(node->op, IN_TENSOR) &&
           access_tensor(kernel, node)->facts.aliased;
}

static const char *cell(struct printer *p, const struct node *node, struct type type) {
    const char *name = msl_type_name(p, type, false);
    if (!may_be_punned(p->kernel, node)) return FORMAT(p, "*%s", address(p, node, name));
    p->helpers |= HELPER_PUNNED;
    return FORMAT(p, "%s->value", address(p, node, FORMAT(p, "punned<%s>", name)));
}

static bool is_always_active(const struct node *node) {
    return node->op == OP_SHARED_LOAD || ir_equals(node->args[ACTIVE], 1);
}

static const char *guard(struct printer *p, const struct node *node) {
    return is_always_active(node) ? "" : FORMAT(p, "if (%s) ", msl_operand(p, node->args[ACTIVE]));
}

static void define_if_active(struct printer *p, const struct node *node, const char *text,
                             const char *otherwise) {
    bool always = is_always_active(node);
    const char *name =
        msl_declare(p, node, msl_primary(always ? text : otherwise, node->type.elem));
    if (!always) msl_line(p, "%s%s = %s;", guard(p, node), name, text);
}

void msl_load(struct printer *p, const struct node *node) {
    define_if_active(p, node, cell(p, node, node->type),
                     is_always_active(node) ? NULL : msl_operand(p, node->args[VALUE]));
}

void msl_store(struct printer *p, const struct node *node) {
    const struct node *value = node->args[VALUE];
    msl_line(p, "%s%s = %s;", guard(p, node), cell(p, node, value->type), msl_operand(p, value));
}

static const char *atomic_call(struct printer *p, const struct node *node) {
    static const char *const functions[] = {[ATOMIC_ADD] = "fetch_add",
                                            [ATOMIC_MIN] = "fetch_min",
                                            [ATOMIC_MAX] = "fetch_max",
                                            [ATOMIC_SWAP] = "exchange"};
    const char *pointer = address(p, node, FORMAT(p, "atomic_%s", msl_elem_name(node->type.elem)));
    const char *value = msl_operand(p, node->args[VALUE]);
    if (node->at.atomic != ATOMIC_CAS)
        return FORMAT(p, "atomic_%s_explicit(%s, %s, memory_order_relaxed)",
                      functions[node->at.atomic], pointer, value);
    p->helpers |= op_is(node->op, IN_ARRAY) ? HELPER_SWAP_THREADGROUP : HELPER_SWAP_DEVICE;
    return FORMAT(p, "compare_and_swap(%s, %s, %s)", pointer, msl_operand(p, node->args[EXPECTED]),
                  value);
}

void msl_atomic(struct printer *p, const struct node *node) {
    if (p->uses[node->id].users.count)
        define_if_active(p, node, atomic_call(p, node), msl_literal(p, node->type.elem, 0).text);
    else
        msl_line(p, "%s%s;", guard(p, node), atomic_call(p, node));
}

void msl_move_fragment(struct printer *p, const struct node *node) {
    bool loads = node->op == OP_FRAGMENT_LOAD;
    tilec_type elem = (loads ? node : node->args[1])->type.elem;
    const char *matrix = loads
                             ? msl_declare(p, node, (struct expression){NULL, PRIMARY, elem, true})
                             : msl_vector_as(p, node->args[1], true);
    msl_line(p, "simdgroup_%s(%s, %s, %d%s);", loads ? "load" : "store", matrix,
             address(p, node, msl_elem_name(elem)), node->at.count,
             node->at.transposed ? ", 0, true" : "");
}

/* ---- Barriers ---- */

const char *msl_barrier(const struct printer *p) {
    const struct kernel *kernel = p->kernel;
    const bool *ordered = shader_find_ordered(kernel);
    bool device = false;
    for (int i = 0; i < kernel->tensors.count; i++) device |= ordered[i];
    const char *flags = !device                      ? "mem_threadgroup"
                        : kernel->plan->shared_bytes ? "mem_device | mem_flags::mem_threadgroup"
                                                     : "mem_device";
    return FORMAT(p, "%s_barrier(mem_flags::%s)",
                  kernel->plan->threads > kernel->target->subgroup ? "threadgroup" : "simdgroup",
                  flags);
}
