/* Atomics, an element at a time. They work on the element's bits. */
#include "cpu/lower/lower.h"

static struct node *bits_of(struct builder *b, struct node *x) {
    return ir_bitcast(b, elem_unsigned(elem_bytes(x->type.elem)), x);
}

static struct node *update(struct builder *b, enum atomic kind, int count, struct node **args) {
    return ir_node(b, OP_UPDATE, args[1]->type, (struct attrs){.atomic = (uint8_t)kind}, count,
                   args);
}

/* What the processor has no instruction for is tried until no other thread has come between. */
static struct node *update_in_loop(struct builder *b, enum op op, struct node *address,
                                   struct node *value) {
    tilec_type elem = value->type.elem, wide = elem_widened(elem);
    struct node *seen = ir_variable(
        b, ir_node(b, OP_READ_ATOMIC, bits_of(b, value)->type, NO_ATTRS, ARGS(address)));
    ir_begin_while(b, NO_ARGS);
    struct node *expected = ir_get(b, seen), *old = ir_cast(b, wide, ir_bitcast(b, elem, expected));
    struct node *next = ir_cast(b, elem, ir_binary(b, op, old, ir_cast(b, wide, value)));
    struct node *found = update(b, ATOMIC_CAS, ARGS(address, bits_of(b, next), expected));
    ir_set(b, seen, found);
    ir_effect(b, OP_TEST, NO_ATTRS,
              ARGS(ir_binary(b, OP_NE, as_size(b, found), as_size(b, expected))));
    ir_end(b, NO_ARGS);
    return ir_get(b, seen);
}

static void update_element(struct sweep *s, void *data) {
    struct node *atomic = data, *inside;
    struct builder *b = s->b;
    const struct kernel *kernel = s->l->kernel;
    struct view view = view_of_whole(atomic->type);
    enum atomic kind = atomic->at.atomic;
    struct node *value = sweep_value(s, access_value(kernel, atomic, 0), view);
    struct access a = locate(s, atomic, view);
    struct node *args[3] = {locate_elements(&a, &inside), bits_of(b, value)};
    if (kind == ATOMIC_CAS)
        args[2] = bits_of(b, sweep_value(s, access_value(kernel, atomic, 1), view));

    struct node *seen = ir_variable(b, ir_const(b, args[1]->type.elem, 0));
    ir_begin_if(b, inside);
    if (kind == ATOMIC_CAS || kind == ATOMIC_SWAP ||
        (kind == ATOMIC_ADD && elem_is_integer(value->type.elem)))
        ir_set(b, seen, update(b, kind, 2 + (kind == ATOMIC_CAS), args));
    else
        ir_set(b, seen,
               update_in_loop(b,
                              kind == ATOMIC_ADD   ? OP_ADD
                              : kind == ATOMIC_MIN ? OP_MIN
                                                   : OP_MAX,
                              args[0], value));
    ir_end(b, NO_ARGS);

    struct node *old = ir_bitcast(b, atomic->type.elem, ir_get(b, seen));
    const struct buffer *buffer = value_of(s->l->sched, atomic)->buffer;
    if (buffer) write_buffer(s, buffer, view, old);
    if (!atomic->type.rank) rewrite_as(&s->l->r, atomic, old);
}

void lower_update(struct lowering *l, struct node *atomic) {
    struct sweep s;
    sweep_begin(&s, l, atomic->type, -1, -1);
    sweep_innermost(&s, update_element, atomic);
    sweep_end(&s);
}
