/* The built-in functions that make, reduce and multiply tiles. */
#include "lang/generator.h"

struct type gen_shape_of(struct generator *g, const struct invocation *call, int first) {
    struct type shape = {0};
    for (int i = first; i < call->count; i++) shape_add_extent(g, &shape, call->args[i]);
    return shape;
}

const char *gen_role(struct generator *g, const struct invocation *call, int index) {
    return arena_printf(gen_arena(g), "the %s argument of '%s'", index ? "second" : "first",
                        call->name);
}

struct node *gen_tile_argument(struct generator *g, const struct invocation *call, int index) {
    return value_tile(g, call->args[index], gen_role(g, call, index));
}

/* ---- Making ---- */

static struct node *zeros_like(struct generator *g, struct type type) {
    return ir_broadcast(&g->b, ir_const(&g->b, type.elem, 0), type);
}

static struct value zeros(struct generator *g, const struct invocation *call) {
    tilec_type elem = value_type(g, call->args[0], gen_role(g, call, 0));
    return tile_value(zeros_like(g, type_with(gen_shape_of(g, call, 1), elem)));
}

static struct value full(struct generator *g, const struct invocation *call) {
    tilec_type elem = value_type(g, call->args[0], gen_role(g, call, 0));
    const char *what = "the value of 'full'";
    struct node *value = value_as(g, value_scalar(g, call->args[1], what), elem, what);
    return tile_value(ir_broadcast(&g->b, value, gen_shape_of(g, call, 2)));
}

static struct value iota(struct generator *g, const struct invocation *call) {
    return tile_value(ir_coordinates(&g->b, gen_shape_of(g, call, 0), 0));
}

/* ---- Along an axis. The variant is the operation that combines. ---- */

/* The tile, in a type that has arithmetic. */
static struct node *reduced_argument(struct generator *g, const struct invocation *call,
                                     int *axis) {
    struct node *x = gen_tile_argument(g, call, 0);
    bool logical = call->variant == OP_AND || call->variant == OP_OR;
    if (logical != (x->type.elem == TILEC_BOOL))
        value_refuse(g, call->args[0], gen_role(g, call, 0), logical ? "of bools" : "of numbers");
    *axis = value_axis(g, call->args[1], x->type);
    return ir_cast(&g->b, elem_widened(x->type.elem), x);
}

struct node *gen_reduce(struct generator *g, enum op combine, struct node *x, int axis) {
    return ir_node(&g->b, OP_REDUCE, type_resized(x->type, axis, 1),
                   (struct attrs){.axis = axis, .combine = combine}, ARGS(x));
}

static struct value reduce(struct generator *g, const struct invocation *call) {
    int axis;
    struct node *x = reduced_argument(g, call, &axis);
    struct node *result = gen_reduce(g, call->variant, x, axis);
    if (call->variant == OP_ADD) return tile_value(result);
    return tile_value(ir_cast(&g->b, call->args[0].node->type.elem, result));
}

static struct value cumsum(struct generator *g, const struct invocation *call) {
    int axis;
    struct node *x = reduced_argument(g, call, &axis);
    if (gen_is_reversed(g, call)) return tile_value(gen_sum_backwards(g, x, axis));
    return tile_value(ir_node(&g->b, OP_CUMSUM, x->type, (struct attrs){.axis = axis}, ARGS(x)));
}

/* The lowest index that holds the extreme. If all are NaN then none does, which leaves the extent,
 * and the last mask turns that into 0. */
static struct value locate(struct generator *g, const struct invocation *call) {
    struct builder *b = &g->b;
    int axis;
    struct node *x = reduced_argument(g, call, &axis);
    int extent = type_extent(x->type, axis);
    struct node *extreme = ir_broadcast(b, gen_reduce(g, call->variant, x, axis), x->type);
    struct node *found = ir_binary(b, OP_EQ, x, extreme);

    struct node *indices = ir_coordinates(&g->b, x->type, axis);
    struct node *lowest =
        gen_reduce(g, OP_MIN, ir_select(b, found, indices, ir_i32(b, extent)), axis);
    return tile_value(ir_binary_imm(b, OP_AND, lowest, extent - 1));
}

/* ---- Products ---- */

static struct node *matrix_of(struct builder *b, struct node *x, int index) {
    struct node *one = ir_slice(b, x, 0, min_int(index, type_length(x->type, 0) - 1), 1);
    return ir_reshape(b, one, type_placed(x->type, 2, 2));
}

static struct node *multiply(struct generator *g, struct node *x, struct node *y) {
    struct type type =
        type_resized(type_with(x->type, elem_widened(x->type.elem)), 1, type_length(y->type, 1));
    return ir_node(&g->b, OP_DOT, type, NO_ATTRS, ARGS(x, y, zeros_like(g, type)));
}

/* The products from `first` on, as many as the type has room for. */
static struct node *multiply_batch(struct generator *g, struct node *x, struct node *y,
                                   struct type type, int first) {
    struct builder *b = &g->b;
    if (!type.bits[0])
        return ir_reshape(b, multiply(g, matrix_of(b, x, first), matrix_of(b, y, first)), type);
    struct type half = type;
    half.bits[0]--;
    struct node *lower = multiply_batch(g, x, y, half, first);
    struct node *upper = multiply_batch(g, x, y, half, first + type_extent(half, 0));
    return ir_node(b, OP_CONCAT, type, NO_ATTRS, ARGS(lower, upper));
}

static struct value dot(struct generator *g, const struct invocation *call) {
    struct node *x = gen_tile_argument(g, call, 0), *y = gen_tile_argument(g, call, 1);
    tilec_type elem = gen_common_type(g, call->name, call->place, 2, call->args);
    struct type left = x->type, right = y->type, type;
    int rank = left.rank, m = rank - 2;
    if (elem == TILEC_BOOL || rank < 2 || rank > 3 || right.rank != rank ||
        type_length(left, m + 1) != type_length(right, m) ||
        !shape_join(type_resized(left, m + 1, 1), type_resized(right, m, 1), &type))
        gen_fail(g, call->place,
                 "'dot' multiplies numbers, [M, K] by [K, N] or [B, M, K] by [B, K, N], but is "
                 "given %s and %s",
                 value_text(g, call->args[0]), value_text(g, call->args[1]));
    type.elem = elem_widened(elem);
    shape_check_size(g, type, call->place);
    x = ir_cast(&g->b, elem, x);
    y = ir_cast(&g->b, elem, y);
    if (!m) return tile_value(multiply(g, x, y));
    gen_grow(g, call->place, 100 * type_extent(type, 0));
    struct node *all = multiply_batch(g, x, y, type_resized(type, 0, type_extent(type, 0)), 0);
    return tile_value(ir_slice(&g->b, all, 0, 0, type_length(type, 0)));
}

static struct value accum(struct generator *g, const struct invocation *call) {
    return value_of_type(elem_widened(value_type(g, call->args[0], gen_role(g, call, 0))));
}

const struct builtin tile_builtins[] = {
    {"zeros", "TYPE, extents...", 1, MANY, .generate = zeros},
    {"full", "TYPE, value, extents...", 2, MANY, .generate = full},
    {"iota", "extent", 1, 1, .generate = iota},
    {"sum", "x, axis", 2, 2, reduce, .variant = OP_ADD},
    {"amax", "x, axis", 2, 2, reduce, .variant = OP_MAX},
    {"amin", "x, axis", 2, 2, reduce, .variant = OP_MIN},
    {"any", "x, axis", 2, 2, reduce, .variant = OP_OR},
    {"all", "x, axis", 2, 2, reduce, .variant = OP_AND},
    {"argmax", "x, axis", 2, 2, locate, .variant = OP_MAX},
    {"argmin", "x, axis", 2, 2, locate, .variant = OP_MIN},
    {"cumsum", "x, axis", 2, 2, cumsum, .variant = OP_ADD, .option = "reverse"},
    {"dot", "a, b", 2, 2, .generate = dot},
    {"accum", "TYPE", 1, 1, .generate = accum},
    {0},
};
