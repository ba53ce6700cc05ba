/* Elementwise operations. */
#include "ops/core/declare.h"
#include "ops/matmul/packing.h"

/* Floats mix freely, and two kinds of them give f32. */
static tilec_status binary_prepare(struct invocation *in) {
    if (!invocation_knows(in, 'T')) return TILEC_OK;
    int64_t type = invocation_value(in, 'T');
    for (const char *letter = "VU"; *letter; letter++) {
        invocation_assume(in, *letter,
                          *letter == 'U' && invocation_value(in, 'V') != type ? TILEC_F32 : type);
        int64_t other = invocation_value(in, *letter);
        if (other != type && !(FLOATS >> type & FLOATS >> other & 1))
            return invocation_refuse(in, "only floats may differ in type: %s, but %s",
                                     invocation_origin(in, 'T').text,
                                     invocation_origin(in, *letter).text);
    }
    return TILEC_OK;
}

/* Transposing copies take square tiles: see kernels/elementwise.tile. */
static tilec_status elementwise_route(struct route *route) {
    const struct invocation *in = route->in;
    const struct argument *tensors = in->call.arguments;
    bool crossed = false;
    for (int i = 0; i < in->call.count; i++) crossed |= view_is_crossed(&tensors[i].view);
    const char *name = in->operation->name;
    const tilec_tensor *second = in->call.count > 2 ? &tensors[1].view : NULL;
    return ROUTE_LAUNCH(
        route, name, tilec_tensor_arg("first", &tensors[0].view),
        tilec_tensor_arg("second", second),
        tilec_integer_arg("column", second && second->extents[3] > 1 && !second->strides[3]),
        tilec_integer_arg("function", route_member(route, name, "function", name)),
        tilec_integer_arg("crossed", crossed));
}

#define ELEMENTWISE                                                                                \
    .batch_axes = 4, .in_place = true, .file = "elementwise", .names_kernel = true,                \
    .route = elementwise_route
#define GATE ELEMENTWISE, .prepare = binary_prepare
#define ARITHMETIC GATE, .types = FLOATS | INTEGERS, .broadcasts = true

/* `y = U(x)`. It converts any type to any other, as a kernel's cast does. */
OPERATION(copy, (IN(x, 'T', "..."), OUT(y, 'U', "...")), (), ELEMENTWISE, .types = ALL_TYPES)

/* `y = a + b`. The inputs broadcast. They may be integers, which wrap. */
OPERATION(add, (IN(a, 'T', "..."), IN(b, 'V', "..."), OUT(y, 'U', "...")), (), ARITHMETIC)

/* `y = a - b`. The inputs broadcast. They may be integers, which wrap. */
OPERATION(sub, (IN(a, 'T', "..."), IN(b, 'V', "..."), OUT(y, 'U', "...")), (), ARITHMETIC)

/* `y = a b`. The inputs broadcast. They may be integers, which wrap. */
OPERATION(mul, (IN(a, 'T', "..."), IN(b, 'V', "..."), OUT(y, 'U', "...")), (), ARITHMETIC)

/* `y = a / b`. The inputs broadcast. They may be integers, whose quotient truncates. */
OPERATION(div, (IN(a, 'T', "..."), IN(b, 'V', "..."), OUT(y, 'U', "...")), (), ARITHMETIC)

/* `y = max(x, 0)`. */
OPERATION(relu, (IN(x, 'T', "..."), OUT(y, 'U', "...")), (), ELEMENTWISE)

/* `y = x sigmoid(x)`. */
OPERATION(silu, (IN(x, 'T', "..."), OUT(y, 'U', "...")), (), ELEMENTWISE)

/* GELU in its exact form, with erf. */
OPERATION(gelu, (IN(x, 'T', "..."), OUT(y, 'U', "...")), (), ELEMENTWISE)

/* GELU in its approximation by tanh. */
OPERATION(gelu_tanh, (IN(x, 'T', "..."), OUT(y, 'U', "...")), (), ELEMENTWISE)

/* `y = silu(gate) up`. */
OPERATION(swiglu, (IN(gate, 'T', "..."), IN(up, 'V', "..."), OUT(y, 'U', "...")), (), GATE)

/* `y = gelu(gate) up`. */
OPERATION(geglu, (IN(gate, 'T', "..."), IN(up, 'V', "..."), OUT(y, 'U', "...")), (), GATE)

/* `y = gelu_tanh(gate) up`. */
OPERATION(geglu_tanh, (IN(gate, 'T', "..."), IN(up, 'V', "..."), OUT(y, 'U', "...")), (), GATE)

/* The gradient of `relu`, `silu`, `gelu` or `gelu_tanh`. */
OPERATION(activation_backward,
          (IN(x, 'T', "..."), IN(grad_y, 'U', "..."), OUT(grad_x, 'T', "..."),
           CHOSEN(activation, tilec_activation, activation_names)),
          (), .batch_axes = 4, .in_place = true)

static tilec_status gate_backward_route(struct route *route) {
    return ROUTE_LAUNCH(route, "activation_backward",
                        tilec_tensor_arg("x", route_tensor(route, "gate")),
                        tilec_tensor_arg("grad_x", route_tensor(route, "grad_gate")));
}

/* The gradients of `activation(gate) up`, which is `swiglu`, `geglu` or `geglu_tanh`. */
OPERATION(gate_backward,
          (IN(gate, 'T', "..."), IN(up, 'V', "..."), IN(grad_y, 'U', "..."),
           OUT(grad_gate, 'T', "..."), OUT(grad_up, 'V', "..."),
           CHOSEN(activation, tilec_activation, activation_names)),
          (), .batch_axes = 4, .in_place = true, .file = "activation_backward",
          .route = gate_backward_route)
