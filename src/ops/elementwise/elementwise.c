/* Elementwise operations. */
#include "ops/core/declare.h"

/* Transposing copies take square tiles: see kernels/elementwise.tile. */
static tilec_status elementwise_route(struct route *route) {
    const struct invocation *in = route->in;
    bool crossed = false;
    for (int i = 0; i < in->call.count; i++) {
        const tilec_tensor *view = &in->call.arguments[i].view;
        int last = view->rank - 1;
        crossed |=
            view->extents[last - 1] > 1 && view->strides[last - 1] == 1 && view->strides[last] > 1;
    }
    return ROUTE_LAUNCH(route, in->operation->name, tilec_integer_arg("crossed", crossed));
}

#define ELEMENTWISE                                                                                \
    .batch_axes = 4, .in_place = true, .file = "elementwise", .route = elementwise_route
#define ARITHMETIC ELEMENTWISE, .types = FLOATS | INTEGERS, .broadcasts = true

/* `y = U(x)`. It converts any type to any other, as a kernel's cast does. */
OPERATION(copy, (IN(x, 'T', "..."), OUT(y, 'U', "...")), (), ELEMENTWISE, .types = ALL_TYPES)

/* `y = a + b`. The inputs broadcast. They may be integers, which wrap. */
OPERATION(add, (IN(a, 'T', "..."), IN(b, 'T', "..."), OUT(y, 'T', "...")), (), ARITHMETIC)

/* `y = a - b`. The inputs broadcast. They may be integers, which wrap. */
OPERATION(sub, (IN(a, 'T', "..."), IN(b, 'T', "..."), OUT(y, 'T', "...")), (), ARITHMETIC)

/* `y = a b`. The inputs broadcast. They may be integers, which wrap. */
OPERATION(mul, (IN(a, 'T', "..."), IN(b, 'T', "..."), OUT(y, 'T', "...")), (), ARITHMETIC)

/* `y = a / b`. The inputs broadcast. They may be integers, whose quotient truncates. */
OPERATION(div, (IN(a, 'T', "..."), IN(b, 'T', "..."), OUT(y, 'T', "...")), (), ARITHMETIC)

/* `y = max(x, 0)`. */
OPERATION(relu, (IN(x, 'T', "..."), OUT(y, 'T', "...")), (), ELEMENTWISE)

/* `y = x sigmoid(x)`. */
OPERATION(silu, (IN(x, 'T', "..."), OUT(y, 'T', "...")), (), ELEMENTWISE)

/* GELU in its exact form, with erf. */
OPERATION(gelu, (IN(x, 'T', "..."), OUT(y, 'T', "...")), (), ELEMENTWISE)

/* GELU in its approximation by tanh. */
OPERATION(gelu_tanh, (IN(x, 'T', "..."), OUT(y, 'T', "...")), (), ELEMENTWISE)

/* `y = silu(gate) up`. */
OPERATION(swiglu, (IN(gate, 'T', "..."), IN(up, 'T', "..."), OUT(y, 'T', "...")), (), ELEMENTWISE)

/* `y = gelu(gate) up`. */
OPERATION(geglu, (IN(gate, 'T', "..."), IN(up, 'T', "..."), OUT(y, 'T', "...")), (), ELEMENTWISE)
