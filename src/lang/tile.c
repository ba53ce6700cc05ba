/* The built-in functions that make, reshape, reduce and multiply tiles. */
#include "lang/generator.h"

#include <inttypes.h>

static struct value tile_value(struct node *node) { return value_of_node(node, STAGE_RUN); }

/* The shape that the arguments from `first` on spell out. */
static struct type shape_of(struct generator *g, const struct invocation *call, int first) {
    struct type shape = {0};
    for (int i = first; i < call->count; i++) shape_add_extent(g, &shape, call->args[i]);
    return shape;
}

/* "the first argument of 'dot'" */
static const char *role(struct generator *g, const struct invocation *call, int index) {
    return arena_printf(gen_arena(g), "the %s argument of '%s'", index ? "second" : "first",
                        call->name);
}

static struct node *tile_argument(struct generator *g, const struct invocation *call, int index) {
    return value_tile(g, call->args[index], role(g, call, index));
}

/* ---- Making ---- */

static struct node *zeros_like(struct generator *g, struct type type) {
    return ir_broadcast(&g->b, ir_const(&g->b, type.elem, 0), type);
}

static struct value zeros(struct generator *g, const struct invocation *call) {
    tilec_type elem = value_type(g, call->args[0], role(g, call, 0));
    return tile_value(zeros_like(g, type_with(shape_of(g, call, 1), elem)));
}

static struct value full(struct generator *g, const struct invocation *call) {
    tilec_type elem = value_type(g, call->args[0], role(g, call, 0));
    const char *what = "the value of 'full'";
    struct node *value = value_as(g, value_scalar(g, call->args[1], what), elem, what);
    return tile_value(ir_broadcast(&g->b, value, shape_of(g, call, 2)));
}

static struct value iota(struct generator *g, const struct invocation *call) {
    return tile_value(gen_coordinates(g, shape_of(g, call, 0), 0));
}

/* ---- Shapes ---- */

static struct value extent_of(struct generator *g, const struct invocation *call) {
    struct value x = call->args[0];
    const struct tensor *tensor = value_array(g, x);
    if (!tensor) {
        struct type type = value_tile(g, x, role(g, call, 0))->type;
        int size = type_extent(type, value_axis(g, call->args[1], type));
        return value_of_literal(g, literal_integer(false, (uint64_t)size));
    }
    int64_t axis = value_integer(g, call->args[1], "the axis");
    if (axis < -tensor->rank || axis >= tensor->rank)
        gen_fail(g, call->args[1].place, "%s has no axis %" PRId64, value_text(g, x), axis);
    axis += axis < 0 ? tensor->rank : 0;
    if (x.kind != VALUE_TENSOR) return value_of_node(tensor->extents[axis], STAGE_COMPILE);
    return gen_tensor_extent(g, x.tensor, (int)axis);
}

static struct value rank_of(struct generator *g, const struct invocation *call) {
    const struct tensor *tensor = value_array(g, call->args[0]);
    int axes = tensor ? tensor->rank : value_node(g, call->args[0], role(g, call, 0))->type.rank;
    return value_of_literal(g, literal_integer(false, (uint64_t)axes));
}

static struct value type_of(struct generator *g, const struct invocation *call) {
    const struct tensor *tensor = value_array(g, call->args[0]);
    return value_of_type(tensor ? tensor->elem
                                : value_node(g, call->args[0], role(g, call, 0))->type.elem);
}

/* One extent may be -1, and gets the elements that the others leave. */
static struct value reshape(struct generator *g, const struct invocation *call) {
    struct node *x = value_node(g, call->args[0], role(g, call, 0));
    struct type shape = {0};
    int inferred = -1;
    for (int i = 1; i < call->count; i++) {
        if (value_integer(g, call->args[i], "a tile's extent") != -1) {
            shape_add_extent(g, &shape, call->args[i]);
            continue;
        }
        if (inferred >= 0) gen_fail(g, call->args[i].place, "only one extent may be -1");
        inferred = shape.rank;
        shape_add_bits(g, &shape, 0, call->args[i].place);
    }
    if (inferred >= 0)
        shape.bits[inferred] = (uint8_t)max_int(type_bits(x->type) - type_bits(shape), 0);
    if (type_bits(shape) != type_bits(x->type))
        gen_fail(g, call->place, "cannot reshape %s to %s: that is %d elements and %d",
                 value_text(g, call->args[0]), shape_text(g, shape), type_count(x->type),
                 type_count(shape));
    return tile_value(ir_reshape(&g->b, x, shape));
}

static struct value broadcast(struct generator *g, const struct invocation *call) {
    struct node *x = value_node(g, call->args[0], role(g, call, 0));
    struct type shape = shape_of(g, call, 1);
    if (!shape_stretches(x->type, shape))
        gen_fail(g, call->place, "cannot broadcast %s to %s", value_text(g, call->args[0]),
                 shape_text(g, shape));
    return tile_value(ir_broadcast(&g->b, x, shape));
}

static struct node *transposed(struct builder *b, struct node *x) {
    struct type type = x->type;
    type.bits[type.rank - 1] = x->type.bits[type.rank - 2];
    type.bits[type.rank - 2] = x->type.bits[type.rank - 1];
    return ir_node(b, OP_TRANSPOSE, type, NO_ATTRS, ARGS(x));
}

static struct value transpose(struct generator *g, const struct invocation *call) {
    struct node *x = tile_argument(g, call, 0);
    if (x->type.rank < 2) value_refuse(g, call->args[0], role(g, call, 0), "of rank 2 or more");
    return tile_value(transposed(&g->b, x));
}

/* Moves the axes from `first` to just before `middle` to the end. That is a transposition, once
 * those axes and the later ones are each seen as one. */
static struct node *rotate_axes(struct builder *b, struct node *x, int first, int middle) {
    struct type from = x->type, to = from, paired = {.rank = (uint8_t)(first + 2)};
    for (int axis = 0; axis < from.rank; axis++) {
        paired.bits[axis < first ? axis : first + (axis >= middle)] += from.bits[axis];
        int moved = axis < middle ? axis + from.rank - middle : axis + first - middle;
        if (axis >= first) to.bits[moved] = from.bits[axis];
    }
    if (paired.bits[first] && paired.bits[first + 1]) x = transposed(b, ir_reshape(b, x, paired));
    return ir_reshape(b, x, to);
}

static struct value permute(struct generator *g, const struct invocation *call) {
    struct node *x = tile_argument(g, call, 0);
    int rank = x->type.rank, places[MAX_RANK]; /* where each of the given axes is now */
    if (call->count - 1 != rank)
        gen_fail(g, call->place, "'permute' needs each of the %d axes of %s, but is given %d", rank,
                 value_text(g, call->args[0]), call->count - 1);
    for (int i = 0; i < rank; i++) {
        places[i] = value_axis(g, call->args[i + 1], x->type);
        for (int j = 0; j < i; j++)
            if (places[j] == places[i])
                gen_fail(g, call->args[i + 1].place, "the axis %d is given twice", places[i]);
    }
    for (int first = 0; first < rank; first++) {
        int middle = places[first];
        if (middle == first) continue;
        x = rotate_axes(&g->b, x, first, middle);
        for (int i = first; i < rank; i++)
            places[i] += (places[i] < middle ? rank : first) - middle;
    }
    return tile_value(x);
}

static struct value concat(struct generator *g, const struct invocation *call) {
    struct node *x = tile_argument(g, call, 0), *y = tile_argument(g, call, 1);
    tilec_type elem = gen_common_type(g, call->name, call->place, 2, call->args);
    if (!same_shape(x->type, y->type))
        gen_fail(g, call->place, "'concat' needs tiles of one shape, but is given %s and %s",
                 value_text(g, call->args[0]), value_text(g, call->args[1]));
    struct attrs at = {.axis = (uint8_t)value_axis(g, call->args[2], x->type)};
    struct type type = type_with(x->type, elem);
    type.bits[at.axis]++;
    shape_check_size(g, type, call->place);
    x = ir_cast(&g->b, elem, x);
    y = ir_cast(&g->b, elem, y);
    return tile_value(ir_node(&g->b, OP_CONCAT, type, at, ARGS(x, y)));
}

static struct node *pick_on_axis(struct generator *g, struct node *x, int axis, struct value at) {
    const char *what = "an index into a tile";
    if (at.kind == VALUE_NODE && type_bits(at.node->type))
        gen_fail(g, at.place, "%s must be a scalar, but is %s; take(x, ids, axis) picks several",
                 what, value_text(g, at));
    struct type shape = x->type;
    shape.bits[axis] = 0;
    struct node *index = gen_index(g, value_scalar(g, at, what), what);
    return gen_take(g, x, ir_broadcast(&g->b, index, shape), axis);
}

static struct node *slice_axis(struct generator *g, struct node *x, int axis,
                               const struct expr *subscript) {
    bool window = subscript->kind == EXPR_WINDOW;
    for (int i = WINDOW_STEP; window && i <= WINDOW_END; i++)
        if (subscript->parts[i])
            gen_fail(g, &subscript->parts[i]->place, "'%s' is for tensors, not for tiles",
                     i == WINDOW_STEP ? "by" : "until");
    struct value at = gen_expression(g, window ? subscript->parts[0] : subscript);
    if (!window && at.stage != STAGE_COMPILE) return pick_on_axis(g, x, axis, at);
    int64_t start = value_integer(g, at, window ? "the start of a slice" : "an index into a tile");
    struct type part = {0};
    if (window) shape_add_extent(g, &part, gen_expression(g, subscript->parts[1]));

    int size = type_count(part);
    if (start < 0 || start > type_extent(x->type, axis) - size)
        gen_fail(g, at.place, "the slice %" PRId64 " +: %d is outside axis %d of %s", start, size,
                 axis, type_text(gen_arena(g), x->type));
    if (start % size)
        gen_fail(g, at.place,
                 "a slice must be aligned, but its start %" PRId64 " is no multiple of its size %d",
                 start, size);
    g->b.place = &subscript->place;
    return ir_slice(&g->b, x, axis, (int)start, size);
}

struct value gen_slice(struct generator *g, struct value tile, const struct expr *index) {
    struct node *x = tile.node;
    int given = 0;
    for (int i = 1; i < index->count; i++) given += index->parts[i]->kind != EXPR_NONE;
    if (given != x->type.rank)
        gen_fail(g, &index->place, "%s needs an index for each axis, but is given %d",
                 value_text(g, tile), given);
    struct type shape = {0};
    for (int i = 1, axis = 0; i < index->count; i++) {
        const struct expr *subscript = index->parts[i];
        if (subscript->kind == EXPR_NONE) {
            shape_add_bits(g, &shape, 0, &subscript->place);
            continue;
        }
        if (subscript->kind != EXPR_WHOLE) x = slice_axis(g, x, axis, subscript);
        if (subscript->kind == EXPR_WINDOW || subscript->kind == EXPR_WHOLE)
            shape_add_bits(g, &shape, x->type.bits[axis], &subscript->place);
        axis++;
    }
    return tile_value(ir_reshape(&g->b, x, shape));
}

/* ---- Along an axis. The variant is the operation that combines. ---- */

/* The tile, in a type that has arithmetic. */
static struct node *reduced_argument(struct generator *g, const struct invocation *call,
                                     int *axis) {
    struct node *x = tile_argument(g, call, 0);
    bool logical = call->variant == OP_AND || call->variant == OP_OR;
    if (logical != (x->type.elem == TILEC_BOOL))
        value_refuse(g, call->args[0], role(g, call, 0), logical ? "of bools" : "of numbers");
    *axis = value_axis(g, call->args[1], x->type);
    return ir_cast(&g->b, elem_widened(x->type.elem), x);
}

struct node *gen_reduce(struct generator *g, enum op combine, struct node *x, int axis) {
    struct type type = x->type;
    type.bits[axis] = 0;
    return ir_node(&g->b, OP_REDUCE, type, (struct attrs){.axis = axis, .combine = combine},
                   ARGS(x));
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

    struct node *indices = gen_coordinates(g, x->type, axis);
    struct node *lowest =
        gen_reduce(g, OP_MIN, ir_select(b, found, indices, ir_i32(b, extent)), axis);
    return tile_value(ir_binary_imm(b, OP_AND, lowest, extent - 1));
}

/* ---- Products ---- */

static struct node *matrix_of(struct builder *b, struct node *x, int index) {
    struct type matrix = {x->type.elem, 2, {x->type.bits[1], x->type.bits[2]}};
    return ir_reshape(b, ir_slice(b, x, 0, x->type.bits[0] ? index : 0, 1), matrix);
}

static struct node *multiply(struct generator *g, struct node *x, struct node *y) {
    struct type type = {elem_widened(x->type.elem), 2, {x->type.bits[0], y->type.bits[1]}};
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
    struct node *x = tile_argument(g, call, 0), *y = tile_argument(g, call, 1);
    tilec_type elem = gen_common_type(g, call->name, call->place, 2, call->args);
    const uint8_t *left = x->type.bits, *right = y->type.bits;
    int rank = x->type.rank, m = rank - 2;
    if (elem == TILEC_BOOL || rank < 2 || rank > 3 || y->type.rank != rank ||
        left[m + 1] != right[m] || (m && left[0] && right[0] && left[0] != right[0]))
        gen_fail(g, call->place,
                 "'dot' multiplies numbers, [M, K] by [K, N] or [B, M, K] by [B, K, N], but is "
                 "given %s and %s",
                 value_text(g, call->args[0]), value_text(g, call->args[1]));
    struct type type = {elem_widened(elem), (uint8_t)rank, {(uint8_t)max_int(left[0], right[0])}};
    type.bits[m] = left[m];
    type.bits[m + 1] = right[m + 1];
    shape_check_size(g, type, call->place);
    x = ir_cast(&g->b, elem, x);
    y = ir_cast(&g->b, elem, y);
    if (!m) return tile_value(multiply(g, x, y));
    gen_grow(g, call->place, 100 * type_extent(type, 0));
    return tile_value(multiply_batch(g, x, y, type, 0));
}

static struct value accum(struct generator *g, const struct invocation *call) {
    return value_of_type(elem_widened(value_type(g, call->args[0], role(g, call, 0))));
}

const struct builtin tile_builtins[] = {
    {"zeros", "TYPE, extents...", 1, MANY, .generate = zeros},
    {"full", "TYPE, value, extents...", 2, MANY, .generate = full},
    {"iota", "extent", 1, 1, .generate = iota},
    {"extent", "x, axis", 2, 2, .generate = extent_of},
    {"rank", "x", 1, 1, .generate = rank_of},
    {"type_of", "x", 1, 1, .generate = type_of},
    {"reshape", "x, extents...", 2, MANY, .generate = reshape},
    {"broadcast", "x, extents...", 2, MANY, .generate = broadcast},
    {"transpose", "x", 1, 1, .generate = transpose},
    {"permute", "x, axes...", 2, MANY, .generate = permute},
    {"concat", "a, b, axis", 3, 3, .generate = concat},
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
