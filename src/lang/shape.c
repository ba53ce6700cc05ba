/* The built-in functions that tell a tile's shape or change it, and a tile's subscripts. */
#include "lang/generator.h"

#include <inttypes.h>
#include <string.h>

static struct value extent_of(struct generator *g, const struct invocation *call) {
    struct value x = call->args[0];
    const struct tensor *tensor = value_array(g, x);
    if (!tensor) {
        struct type type = value_tile(g, x, gen_role(g, call, 0))->type;
        int size = type_length(type, value_axis(g, call->args[1], type));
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
    int axes =
        tensor ? tensor->rank : value_node(g, call->args[0], gen_role(g, call, 0))->type.rank;
    return value_of_literal(g, literal_integer(false, (uint64_t)axes));
}

static struct value type_of(struct generator *g, const struct invocation *call) {
    const struct tensor *tensor = value_array(g, call->args[0]);
    return value_of_type(tensor ? tensor->elem
                                : value_node(g, call->args[0], gen_role(g, call, 0))->type.elem);
}

/* Whether the two have their padding at the same row-major places. */
static bool are_padded_alike(struct type a, struct type b) {
    int paddings[2][MAX_TILE_BITS + 1] = {{0}};
    for (int side = 0; side < 2; side++) {
        struct type type = side ? b : a;
        for (int axis = 0; axis < type.rank; axis++)
            paddings[side][type_shift(type, axis - 1)] += type.padding[axis]
                                                          << type_shift(type, axis);
    }
    return type_bits(a) == type_bits(b) &&
           memcmp(paddings[0], paddings[1], sizeof paddings[0]) == 0;
}

static struct node *as_row(struct builder *b, struct node *x) {
    return ir_reshape(b, x, vector_type(x->type.elem, type_count(x->type)));
}

struct node *gen_reshape(struct generator *g, struct node *x, struct type shape) {
    struct builder *b = &g->b;
    if (are_padded_alike(x->type, shape)) return ir_reshape(b, x, shape);
    struct node *number = ir_i32(b, 0), *ids = number;
    for (int axis = 0; axis < shape.rank; axis++)
        number = ir_binary(b, OP_ADD, ir_binary_imm(b, OP_MUL, number, type_length(shape, axis)),
                           ir_coordinates(b, type_padded(shape), axis));
    for (int axis = x->type.rank; axis--;) {
        struct node *coordinate = ir_binary_imm(b, OP_REM, number, type_length(x->type, axis));
        ids = ir_binary(b, OP_OR, ids,
                        ir_binary_imm(b, OP_SHL, coordinate, type_shift(x->type, axis)));
        number = ir_binary_imm(b, OP_DIV, number, type_length(x->type, axis));
    }
    return ir_reshape(b, gen_take_within(b, as_row(b, x), as_row(b, ids), 0), shape);
}

/* One extent may be -1, and gets the elements that the others leave. */
static struct value reshape(struct generator *g, const struct invocation *call) {
    struct node *x = value_node(g, call->args[0], gen_role(g, call, 0));
    struct type shape = {0};
    int inferred = -1;
    for (int i = 1; i < call->count; i++) {
        if (value_integer(g, call->args[i], "a tile's extent") != -1) {
            shape_add_extent(g, &shape, call->args[i]);
            continue;
        }
        if (inferred >= 0) gen_fail(g, call->args[i].place, "only one extent may be -1");
        inferred = shape.rank;
        shape_add_axis(g, &shape, 1, call->args[i].place);
    }
    int count = type_elements(x->type);
    if (inferred >= 0)
        shape = shape_resized(g, shape, inferred, max_int(count / type_elements(shape), 1),
                              call->place);
    if (type_elements(shape) != count)
        gen_fail(g, call->place, "cannot reshape %s to %s: that is %d elements and %d",
                 value_text(g, call->args[0]), shape_text(g, shape), count, type_elements(shape));
    return tile_value(gen_reshape(g, x, shape));
}

static struct value broadcast(struct generator *g, const struct invocation *call) {
    struct node *x = value_node(g, call->args[0], gen_role(g, call, 0));
    struct type shape = gen_shape_of(g, call, 1);
    if (!shape_stretches(x->type, shape))
        gen_fail(g, call->place, "cannot broadcast %s to %s", value_text(g, call->args[0]),
                 shape_text(g, shape));
    return tile_value(ir_broadcast(&g->b, x, shape));
}

static struct value transpose(struct generator *g, const struct invocation *call) {
    struct node *x = gen_tile_argument(g, call, 0);
    if (x->type.rank < 2) value_refuse(g, call->args[0], gen_role(g, call, 0), "of rank 2 or more");
    return tile_value(ir_transpose(&g->b, x));
}

/* Moves the axes from `first` to just before `middle` to the end. That is a transposition, once
 * those axes and the later ones are each seen as one. */
static struct node *rotate_axes(struct builder *b, struct node *x, int first, int middle) {
    struct type from = x->type, to = from, paired = {.rank = (uint8_t)(first + 2)};
    for (int axis = 0; axis < from.rank; axis++) {
        paired.bits[axis < first ? axis : first + (axis >= middle)] += from.bits[axis];
        int moved = axis < middle ? axis + from.rank - middle : axis + first - middle;
        if (axis >= first) to = type_resized(to, moved, type_length(from, axis));
    }
    if (paired.bits[first] && paired.bits[first + 1]) x = ir_transpose(b, ir_reshape(b, x, paired));
    return ir_reshape(b, x, to);
}

static struct value permute(struct generator *g, const struct invocation *call) {
    struct node *x = gen_tile_argument(g, call, 0);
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

/* So many elements on the axis, from `start` on. Those that x lacks are others of its own. */
static struct node *moved_along(struct builder *b, struct node *x, int axis, int start, int count) {
    struct node *ids = ir_coordinates(b, type_resized(x->type, axis, count), axis);
    ids = ir_binary_imm(b, OP_ADD, ids, start);
    return gen_take_within(b, x, ir_binary_imm(b, OP_AND, ids, type_extent(x->type, axis) - 1),
                           axis);
}

static struct value concat(struct generator *g, const struct invocation *call) {
    struct builder *b = &g->b;
    struct node *x = gen_tile_argument(g, call, 0), *y = gen_tile_argument(g, call, 1);
    tilec_type elem = gen_common_type(g, call->name, call->place, 2, call->args);
    int axis = value_axis(g, call->args[2], x->type);
    if (!same_shape(type_resized(x->type, axis, 1), type_resized(y->type, axis, 1)))
        gen_fail(g, call->place,
                 "'concat' needs tiles of one shape on the other axes, but is given %s and %s",
                 value_text(g, call->args[0]), value_text(g, call->args[1]));
    int first = type_length(x->type, axis), both = first + type_length(y->type, axis);
    struct type type = shape_resized(g, type_with(x->type, elem), axis, both, call->place);
    x = ir_cast(b, elem, x);
    y = ir_cast(b, elem, y);
    if (both == 2 * first && !type.padding[axis])
        return tile_value(
            ir_node(b, OP_CONCAT, type, (struct attrs){.axis = (uint8_t)axis}, ARGS(x, y)));
    struct node *is_first = ir_binary_imm(b, OP_LT, ir_coordinates(b, type, axis), first);
    x = moved_along(b, x, axis, 0, both);
    return tile_value(ir_select(b, is_first, x, moved_along(b, y, axis, -first, both)));
}

static struct node *pick_on_axis(struct generator *g, struct node *x, int axis, struct value at) {
    const char *what = "an index into a tile";
    if (at.kind == VALUE_NODE && type_bits(at.node->type))
        gen_fail(g, at.place, "%s must be a scalar, but is %s; take(x, ids, axis) picks several",
                 what, value_text(g, at));
    struct type shape = type_resized(x->type, axis, 1);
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

    int size = type_elements(part);
    if (start < 0 || start > type_length(x->type, axis) - size)
        gen_fail(g, at.place, "the slice %" PRId64 " +: %d is outside axis %d of %s", start, size,
                 axis, type_text(gen_arena(g), x->type));
    if (start % size)
        gen_fail(g, at.place,
                 "a slice must be aligned, but its start %" PRId64 " is no multiple of its size %d",
                 start, size);
    g->b.place = &subscript->place;
    if (start % type_count(part)) return moved_along(&g->b, x, axis, (int)start, size);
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
            shape_add_axis(g, &shape, 1, &subscript->place);
            continue;
        }
        if (subscript->kind != EXPR_WHOLE) x = slice_axis(g, x, axis, subscript);
        if (subscript->kind == EXPR_WINDOW || subscript->kind == EXPR_WHOLE)
            shape_add_axis(g, &shape, type_length(x->type, axis), &subscript->place);
        axis++;
    }
    return tile_value(ir_reshape(&g->b, x, shape));
}

const struct builtin shape_builtins[] = {
    {"extent", "x, axis", 2, 2, .generate = extent_of},
    {"rank", "x", 1, 1, .generate = rank_of},
    {"type_of", "x", 1, 1, .generate = type_of},
    {"reshape", "x, extents...", 2, MANY, .generate = reshape},
    {"broadcast", "x, extents...", 2, MANY, .generate = broadcast},
    {"transpose", "x", 1, 1, .generate = transpose},
    {"permute", "x, axes...", 2, MANY, .generate = permute},
    {"concat", "a, b, axis", 3, 3, .generate = concat},
    {0},
};
