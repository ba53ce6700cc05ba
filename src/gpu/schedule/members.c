/* Fits a thread kernel to a GPU, in two ways.
 *
 * A group has whole subgroups, so it may have threads past the kernel's own. They come along to
 * barriers and shuffles, but change nothing, and stay out of whatever depends on a thread's number.
 *
 * Shared memory has atomics on 32-bit integers alone. An array that takes atomics on floats gets a
 * word for each element, and they become loops of compare-and-swap. */
#include "gpu/passes.h"
#include "gpu/schedule/schedule.h"
#include "ir/threads.h"
#include "passes/passes.h"

struct members {
    const uint8_t *divergence;
    bool *in_words; /* for each array */
};

static void note_atomic(struct node *node, void *data) {
    if (node->op == OP_SHARED_ATOMIC && elem_is_float(node->type.elem))
        ((struct members *)data)->in_words[node->at.array] = true;
}

static struct node *to_word(struct builder *b, struct node *x) {
    return ir_cast(b, TILEC_U32, ir_bitcast(b, elem_unsigned(elem_bytes(x->type.elem)), x));
}

static struct node *from_word(struct builder *b, tilec_type elem, struct node *word) {
    return ir_bitcast(b, elem, ir_cast(b, elem_unsigned(elem_bytes(elem)), word));
}

/* The first guess is 0, which is also what an inactive thread finds. */
static struct node *retry_until_swapped(struct builder *b, const struct node *old,
                                        struct node **args) {
    struct attrs at = {.array = old->at.array, .atomic = ATOMIC_CAS};
    struct node *seen = ir_variable(b, ir_const(b, TILEC_U32, 0));
    ir_begin_while(b, NO_ARGS);
    struct node *guess = ir_get(b, seen), *before = from_word(b, old->type.elem, guess);
    struct node *next =
        ir_combine_atomic(b, old->at.atomic, before, from_word(b, old->type.elem, args[2]));
    struct node *found = ir_node(b, OP_SHARED_ATOMIC, guess->type, at,
                                 ARGS(args[0], args[1], to_word(b, next), guess));
    ir_set(b, seen, found);
    ir_effect(b, OP_TEST, NO_ATTRS, ARGS(ir_binary(b, OP_NE, found, guess)));
    ir_end(b, NO_ARGS);
    return ir_get(b, seen);
}

static struct node *access_array(struct rewriter *r, const struct node *old) {
    struct builder *b = &r->b;
    struct node **args = rewritten_args(r, old, 0);
    if (old->op != OP_SHARED_LOAD) args[1] = ir_binary(b, OP_AND, args[1], ir_is_member(b));
    if (!((struct members *)r->data)->in_words[old->at.array])
        return ir_node(b, old->op, old->type, old->at, old->arg_count, args);

    tilec_type elem = b->kernel->arrays.items[old->at.array].elem;
    args[0] = ir_binary_imm(b, OP_MUL, args[0], 4 / elem_bytes(elem));
    for (int i = 2; i < old->arg_count; i++) args[i] = to_word(b, args[i]);
    if (old->op == OP_SHARED_STORE)
        return ir_node(b, old->op, old->type, old->at, old->arg_count, args);
    bool computes = old->op == OP_SHARED_ATOMIC && old->at.atomic < ATOMIC_SWAP;
    return from_word(
        b, elem,
        computes ? retry_until_swapped(b, old, args)
                 : ir_node(b, old->op, scalar_type(TILEC_U32), old->at, old->arg_count, args));
}

static bool fit_node(struct rewriter *r, struct node *node) {
    struct builder *b = &r->b;
    const struct members *members = r->data;
    bool guarded = members->divergence[node->id] == DIVERGENT && !ir_equals(ir_is_member(b), 1) &&
                   (ir_is_loop(node) || node->op == OP_SHARED_LOAD);
    if (!guarded && !op_is(node->op, IN_ARRAY)) return false;

    if (guarded) ir_begin_if(b, ir_is_member(b));
    if (node->control)
        rewrite_copy(r, node);
    else
        rewrite_as(r, node, access_array(r, node));
    if (!guarded) return true;

    int count = node->control ? node->control->result_count : 1;
    struct node **olds = node->control ? node->control->results : &node;
    struct node **values = NEW_ARRAY(&b->kernel->job->scratch, struct node *, count);
    for (int i = 0; i < count; i++) values[i] = rewritten(r, olds[i]);
    ir_else(b, count, values);
    for (int i = 0; i < count; i++) values[i] = ir_const(b, olds[i]->type.elem, 0);
    values = ir_end(b, count, values);
    for (int i = 0; i < count; i++) rewrite_as(r, olds[i], values[i]);
    return true;
}

void pass_members(struct kernel *kernel) {
    if (!kernel->group_size) return;
    struct members members = {ir_find_divergence(kernel),
                              NEW_ARRAY(&kernel->job->scratch, bool, kernel->arrays.count)};
    ir_walk(kernel->body, note_atomic, &members);
    ir_rewrite(kernel, fit_node, &members);
    for (int i = 0; i < kernel->arrays.count; i++) {
        struct array *array = &kernel->arrays.items[i];
        if (!members.in_words[i]) continue;
        array->bytes *= 4 / elem_bytes(array->elem);
        array->elem = TILEC_U32;
    }
    pass_prune(kernel);
}
