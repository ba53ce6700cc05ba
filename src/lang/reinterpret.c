/* The built-in functions that read the same bits as another type. All are little-endian. */
#include "lang/generator.h"
#include "plan/views.h"

#include <string.h>

/* ---- Values ---- */

/* For a row of `parts` pieces of a wide value each: how far up each piece lies. */
static struct node *piece_shifts(struct generator *g, struct type rows, tilec_type word,
                                 int bytes) {
    struct node *bits =
        ir_binary_imm(&g->b, OP_MUL, ir_coordinates(&g->b, rows, 1), (int64_t)8 * bytes);
    return ir_cast(&g->b, word, bits);
}

static struct node *as_word(struct builder *b, tilec_type word, struct node *x) {
    return ir_cast(b, word, ir_bitcast(b, elem_unsigned(elem_bytes(x->type.elem)), x));
}

static struct node *rescale(struct generator *g, struct type to, struct node *x) {
    struct builder *b = &g->b;
    int from_bytes = elem_bytes(x->type.elem), to_bytes = elem_bytes(to.elem);
    tilec_type word = max_int(from_bytes, to_bytes) == 8 ? TILEC_U64 : TILEC_U32;
    int wide = min_int(type_bits(to), type_bits(x->type));
    int narrow = max_int(type_bits(to), type_bits(x->type));
    struct type rows = {word, 2, .bits = {(uint8_t)wide, (uint8_t)(narrow - wide)}};
    struct node *shifts = piece_shifts(g, rows, word, min_int(from_bytes, to_bytes));
    x = as_word(b, word, x);
    if (to_bytes < from_bytes) {
        x = ir_broadcast(b, ir_reshape(b, x, (struct type){word, 2, .bits = {(uint8_t)wide}}),
                         rows);
        x = ir_binary(b, OP_SHR, x, shifts);
    } else {
        x = gen_reduce(g, OP_OR, ir_binary(b, OP_SHL, ir_reshape(b, x, rows), shifts), 1);
    }
    return ir_reshape(b, ir_bitcast(b, to.elem, ir_cast(b, elem_unsigned(to_bytes), x)), to);
}

static struct value bitcast(struct generator *g, const struct invocation *call) {
    tilec_type to = value_type(g, call->args[0], "the first argument of 'bitcast'");
    struct value x = call->args[1];
    if (x.kind == VALUE_LITERAL && !x.literal->real) { /* a pattern of bits, such as 0xff800000 */
        uint64_t bits;
        tilec_type pattern = elem_unsigned(elem_bytes(to));
        if (literal_convert(x.literal, pattern, &bits)) x = gen_cast(g, pattern, x);
    }
    struct node *node = value_node(g, x, "the second argument of 'bitcast'");
    tilec_type from = node->type.elem;
    if (to == TILEC_BOOL || from == TILEC_BOOL)
        gen_fail(g, call->place, "'bitcast' needs numbers, but is given %s and %s",
                 tilec_type_name(to), value_text(g, x));
    if (elem_bytes(to) == elem_bytes(from))
        return value_of_node(ir_bitcast(&g->b, to, node), x.stage);

    struct type type = type_with(node->type, to);
    int last = type.rank - 1;
    int bytes = last < 0 ? 1 : type_length(type, last) * elem_bytes(from);
    if (last < 0 || bytes % elem_bytes(to))
        gen_fail(g, call->place,
                 "'bitcast' to another size needs a last axis that fills whole elements, but is "
                 "given %s and %s",
                 tilec_type_name(to), type_text(gen_arena(g), node->type));
    type = shape_resized(g, type, last, bytes / elem_bytes(to), call->place);
    return value_of_node(rescale(g, type, node), STAGE_RUN);
}

static struct value bf16_truncate(struct generator *g, const struct invocation *call) {
    struct node *x = value_as(g, call->args[0], TILEC_F32, "the argument of 'bf16_truncate'");
    return value_of_node(ir_truncate_to_bf16(&g->b, x), call->args[0].stage);
}

/* ---- Tensors. A view is one more argument, which the host makes at each launch. ---- */

/* What tells one view from another. */
struct known_view {
    int base, tensor;
    struct node *extents[MAX_AXES];
    const struct value *given; /* the extents, as the source has them */
    struct known_view *next;
};

static struct node *view_extent(struct generator *g, struct value value) {
    const char *what = "an extent of a view";
    value_require_stage(g, value, STAGE_LAUNCH, what);
    return value_as(g, value, TILEC_I64, what);
}

static int add_view(struct generator *g, const struct invocation *call,
                    const struct known_view *known, tilec_type type) {
    struct kernel *kernel = g->kernel;
    struct tensor tensor = kernel->tensors.items[known->base];
    struct derived_view view = {call->place,
                                tensor.name,
                                tensor.argument,
                                MAX_ARGUMENTS - 1 - kernel->plan->views.count,
                                type,
                                .count = call->count - 2};
    if (view.argument <= g->signature->count)
        gen_fail(g, call->place, "the limit is %d parameters and views together", MAX_PARAMETERS);
    for (int i = 0; i < view.count; i++) view.extents[i] = gen_formula(g, known->extents[i]);

    struct argument derived;
    tilec_status status = view_derive(&view, &g->binding->call, &derived);
    if (status != TILEC_OK && !g->binding->sampled_values) gen_exit(g, status);
    view.facts = derived.facts;
    LIST_PUSH(&g->job->kept, kernel->plan->views, view);

    /* Accesses through the two must keep their order, if the memory changes. */
    derived.facts.aliased = kernel->tensors.items[known->base].facts.aliased =
        !tensor_is_constant(&tensor);
    int first = tensor.rank - 1;
    tensor.name = arena_printf(gen_arena(g), "%s_as_%s", tensor.name, tilec_type_name(type));
    tensor.argument = view.argument;
    tensor.elem = type;
    tensor.rank = first + view.count;
    tensor.facts = derived.facts;
    for (int i = 0; i < view.count; i++) {
        struct node *extent = known->extents[i];
        struct param param = {PARAM_EXTENT, TILEC_I32, view.argument, first + i};
        tensor.extents[first + i] =
            extent->op == OP_CONST ? ir_cast(&g->b, TILEC_I32, extent) : ir_param(&g->b, param);
    }
    return ir_add_tensor(kernel, tensor);
}

static struct value view(struct generator *g, const struct invocation *call) {
    struct value base = call->args[0];
    if (base.kind != VALUE_TENSOR && base.kind != VALUE_TABLE)
        value_refuse(g, base, "what is viewed", "a tensor or a table");
    tilec_type type = value_type(g, call->args[1], "the second argument of 'view'");
    if (base.kind == VALUE_TABLE) return gen_table_view(g, call, type);
    const struct tensor *tensor = &g->kernel->tensors.items[base.tensor];
    int count = call->count - 2;
    if (tensor->argument >= g->signature->count)
        gen_fail(g, base.place, "this is a view already; view the kernel's own tensor");
    if (!tensor->rank || tensor->rank - 1 + count > MAX_AXES)
        gen_fail(g, call->place, "a view replaces a tensor's last axis, and may have %d in all",
                 MAX_AXES);

    struct known_view wanted = {.base = base.tensor, .given = call->args + 2, .next = g->views};
    for (int i = 0; i < count; i++) wanted.extents[i] = view_extent(g, call->args[2 + i]);
    for (const struct known_view *known = g->views; known; known = known->next)
        if (known->base == wanted.base && g->kernel->tensors.items[known->tensor].elem == type &&
            memcmp(known->extents, wanted.extents, sizeof wanted.extents) == 0)
            return (struct value){VALUE_TENSOR, .tensor = known->tensor};
    wanted.tensor = add_view(g, call, &wanted, type);
    g->views = arena_copy(gen_arena(g), &wanted, 1, sizeof wanted);
    return (struct value){VALUE_TENSOR, .tensor = wanted.tensor};
}

static const struct known_view *view_that_is(const struct generator *g, int tensor) {
    const struct known_view *known = g->views;
    while (known && known->tensor != tensor) known = known->next;
    return known;
}

int gen_parameter_of(const struct generator *g, int tensor) {
    const struct known_view *known = view_that_is(g, tensor);
    return g->kernel->tensors.items[known ? known->base : tensor].argument;
}

struct value gen_tensor_extent(struct generator *g, int index, int axis) {
    const struct tensor *tensor = &g->kernel->tensors.items[index];
    const struct known_view *known = view_that_is(g, index);
    int first = known ? g->kernel->tensors.items[known->base].rank - 1 : 0;
    if (known && axis >= first) return gen_cast(g, TILEC_I32, known->given[axis - first]);
    struct node *extent = tensor->extents[axis];
    return value_of_node(extent, extent->op == OP_CONST ? STAGE_COMPILE : STAGE_EXTENTS);
}

const struct builtin reinterpret_builtins[] = {
    {"bitcast", "TYPE, x", 2, 2, .generate = bitcast},
    {"bf16_truncate", "x", 1, 1, .generate = bf16_truncate},
    {"view", "tensor, TYPE, extents...", 3, 2 + MAX_AXES, .generate = view},
    {0},
};
