/* Selection, sorting and scans within a tile. Sorts and scans are networks of slices and selects,
 * one layer for each bit of an index, so no back end knows of them. */
#include "ir/range.h"
#include "lang/generator.h"

static struct node *has_bit(struct builder *b, struct node *x, int bit) {
    return ir_binary_imm(b, OP_NE, ir_binary_imm(b, OP_AND, x, INT64_C(1) << bit), 0);
}

/* Every element becomes the one whose coordinate on the axis has `value` in place of its `count`
 * bits from `first` up. */
static struct node *with_bits(struct builder *b, struct node *x, int axis, int first, int count,
                              int value) {
    int below = type_shift(x->type, axis) + first, above = type_bits(x->type) - below - count;
    struct type grouped = {x->type.elem, 3,
                           .bits = {(uint8_t)above, (uint8_t)count, (uint8_t)below}};
    struct node *part = ir_slice(b, ir_reshape(b, x, grouped), 1, value, 1);
    return ir_reshape(b, ir_broadcast(b, part, grouped), x->type);
}

/* ---- take ---- */

struct node *gen_take_within(struct builder *b, struct node *x, struct node *ids, int axis) {
    tilec_type elem = x->type.elem, moved = elem == TILEC_BOOL ? TILEC_I32 : elem;
    struct node *taken =
        ir_node(b, OP_TAKE, type_with(ids->type, moved), (struct attrs){.axis = (uint8_t)axis},
                ARGS(ir_cast(b, moved, x), ids));
    return ir_cast(b, elem, taken);
}

struct node *gen_take(struct generator *g, struct node *x, struct node *ids, int axis) {
    struct builder *b = &g->b;
    struct range range = ir_range(ids);
    int last = type_length(x->type, axis) - 1;
    if (range.low >= 0 && range.high <= last) return gen_take_within(b, x, ids, axis);
    struct node *within = ir_binary_imm(b, OP_AND, ids, type_extent(x->type, axis) - 1);
    if (x->type.padding[axis]) within = ir_binary_imm(b, OP_MIN, within, last);
    struct node *taken = gen_take_within(b, x, within, axis);
    return ir_select(b, ir_binary(b, OP_EQ, within, ids), taken, ir_const(b, x->type.elem, 0));
}

static struct value take(struct generator *g, const struct invocation *call) {
    struct builder *b = &g->b;
    struct node *x = value_tile(g, call->args[0], "the first argument of 'take'");
    struct node *ids = gen_index(g, call->args[1], "the second argument of 'take'");
    int axis = value_axis(g, call->args[2], x->type);
    struct type shape = type_resized(x->type, axis, 1);
    if (!shape_join(shape, ids->type, &shape) || shape.rank != x->type.rank)
        gen_fail(g, call->place,
                 "'take' needs shapes that broadcast on the other axes, but is given %s and %s",
                 value_text(g, call->args[0]), value_text(g, call->args[1]));
    struct type source = type_resized(shape, axis, type_length(x->type, axis));
    shape_check_size(g, shape, call->place);
    shape_check_size(g, source, call->place);

    b->place = call->place;
    ids = ir_broadcast(b, ids, shape);
    return value_of_node(gen_take(g, ir_broadcast(b, x, source), ids, axis), STAGE_RUN);
}

static struct node *flipped(struct builder *b, struct node *x, int axis) {
    int last = type_extent(x->type, axis) - 1;
    struct node *ids =
        ir_binary_imm(b, OP_ADD, ir_coordinates(b, x->type, axis), x->type.padding[axis]);
    ids = ir_binary_imm(b, OP_XOR, ir_binary_imm(b, OP_AND, ids, x->type.padding[axis] ? last : -1),
                        last);
    return gen_take_within(b, x, ids, axis);
}

static struct value flip(struct generator *g, const struct invocation *call) {
    struct node *x = value_tile(g, call->args[0], "the first argument of 'flip'");
    return value_of_node(flipped(&g->b, x, value_axis(g, call->args[1], x->type)), STAGE_RUN);
}

/* ---- sort ---- */

/* Integers in the order of the numbers, with the two zeros equal and every NaN last. */
static struct node *sort_keys(struct builder *b, struct node *x) {
    x = ir_cast(b, x->type.elem == TILEC_BOOL ? TILEC_I32 : elem_widened(x->type.elem), x);
    if (!elem_is_float(x->type.elem)) return x;
    bool wide = x->type.elem == TILEC_F64;
    int64_t most = wide ? INT64_MAX : INT32_MAX;
    struct node *bits = ir_bitcast(b, wide ? TILEC_I64 : TILEC_I32, x);
    struct node *size = ir_binary_imm(b, OP_AND, bits, most);
    struct node *key =
        ir_select(b, ir_binary_imm(b, OP_LT, bits, 0), ir_unary(b, OP_NEG, size), size);
    return ir_select(b, ir_binary(b, OP_NE, x, x), ir_integer(b, key->type.elem, most), key);
}

/* A bitonic network, which gives the sorted keys or the places that they came from. Ties go by
 * those places, which makes it stable. So padding stays last, if it has the greatest key. */
static struct node *sort_network(struct generator *g, struct node *x, int axis, bool gives_keys) {
    struct builder *b = &g->b;
    struct node *keys = sort_keys(b, ir_reshape(b, x, type_padded(x->type)));
    struct node *here = ir_coordinates(b, keys->type, axis), *places = here;
    if (x->type.padding[axis])
        keys = ir_select(b, ir_binary_imm(b, OP_LT, here, type_length(x->type, axis)), keys,
                         ir_identity(b, OP_MIN, keys->type.elem));
    for (int run = 1; run <= x->type.bits[axis]; run++) {
        for (int bit = run - 1; bit >= 0; bit--) {
            struct node *key[2], *place[2];
            for (int side = 0; side < 2; side++) {
                key[side] = with_bits(b, keys, axis, bit, 1, side);
                place[side] = with_bits(b, places, axis, bit, 1, side);
            }
            struct node *reversed = ir_binary(b, OP_LT, key[1], key[0]);
            if (!gives_keys)
                reversed = ir_select(b, ir_binary(b, OP_EQ, key[0], key[1]),
                                     ir_binary(b, OP_LT, place[1], place[0]), reversed);
            struct node *swaps = ir_binary(b, OP_XOR, reversed, has_bit(b, here, run));
            struct node *upper = has_bit(b, here, bit);
            keys = ir_select(b, swaps, ir_select(b, upper, key[0], key[1]), keys);
            places = ir_select(b, swaps, ir_select(b, upper, place[0], place[1]), places);
        }
    }
    return ir_reshape(b, gives_keys ? keys : places, x->type);
}

enum { SORT_VALUES, SORT_PLACES };

static struct value sort(struct generator *g, const struct invocation *call) {
    struct node *x = value_tile(g, call->args[0], "what is sorted");
    int axis = value_axis(g, call->args[1], x->type), bits = x->type.bits[axis];
    gen_grow(g, call->place, 10 * bits * bits);
    if (call->variant == SORT_VALUES && !elem_is_float(x->type.elem)) /* equals are the same */
        return value_of_node(ir_cast(&g->b, x->type.elem, sort_network(g, x, axis, true)),
                             STAGE_RUN);
    struct node *places = sort_network(g, x, axis, false);
    return value_of_node(
        call->variant == SORT_PLACES ? places : gen_take_within(&g->b, x, places, axis), STAGE_RUN);
}

/* ---- scan. For each bit, the later half of each block takes in the total of the earlier. ---- */

bool gen_is_reversed(struct generator *g, const struct invocation *call) {
    if (call->option.kind == VALUE_NONE) return false;
    value_as(g, call->option, TILEC_BOOL, "'reverse'");
    value_require_stage(g, call->option, STAGE_COMPILE, "'reverse'");
    return value_truth(call->option);
}

static struct node *earlier_total(struct builder *b, struct node *x, int axis, int bit,
                                  bool reversed) {
    return with_bits(b, x, axis, 0, bit + 1, reversed ? 1 << bit : (1 << bit) - 1);
}

static struct node *in_later_half(struct generator *g, struct node *joined, struct node *x,
                                  int axis, int bit, bool reversed) {
    struct node *upper = has_bit(&g->b, ir_coordinates(&g->b, x->type, axis), bit);
    return ir_select(&g->b, upper, reversed ? x : joined, reversed ? joined : x);
}

struct node *gen_sum_backwards(struct generator *g, struct node *x, int axis) {
    if (x->type.padding[axis]) {
        struct attrs at = {.axis = (uint8_t)axis};
        return flipped(&g->b, ir_node(&g->b, OP_CUMSUM, x->type, at, ARGS(flipped(&g->b, x, axis))),
                       axis);
    }
    gen_grow(g, g->b.place, 10 * x->type.bits[axis]);
    for (int bit = 0; bit < x->type.bits[axis]; bit++) {
        struct node *sum = ir_binary(&g->b, OP_ADD, earlier_total(&g->b, x, axis, bit, true), x);
        x = in_later_half(g, sum, x, axis, bit, true);
    }
    return x;
}

static struct node *scan_result(struct generator *g, struct value result, const struct node *tile) {
    struct node *node = value_as(g, result, tile->type.elem, "a result of the function of 'scan'");
    if (!shape_stretches(node->type, tile->type))
        gen_fail(g, result.place, "the function of 'scan' is given %s, but gives %s",
                 type_text(gen_arena(g), tile->type), value_text(g, result));
    return ir_broadcast(&g->b, node, tile->type);
}

static void scan_bit(struct generator *g, const struct invocation *call, int axis, int bit,
                     bool reversed, struct value *tiles) {
    struct builder *b = &g->b;
    int count = call->count - 2;
    gen_grow(g, call->place, 10 * count);
    struct value *args = NEW_ARRAY(gen_arena(g), struct value, 2 * count);
    for (int i = 0; i < count; i++) {
        args[i] = args[count + i] = tiles[i];
        args[i].node = earlier_total(b, tiles[i].node, axis, bit, reversed);
    }
    const char *outer = g->speculating;
    g->speculating = "scan";
    struct value joined = gen_apply(g, call->args[0], 2 * count, args);
    g->speculating = outer;

    bool several = joined.kind == VALUE_RESULTS;
    if ((several ? joined.results.count : 1) != count)
        gen_fail(g, &call->syntax[0]->place, "the function of 'scan' must give %d value%s", count,
                 count == 1 ? "" : "s");
    b->place = joined.place = call->place;
    for (int i = 0; i < count; i++) {
        struct node *result =
            scan_result(g, several ? joined.results.items[i] : joined, tiles[i].node);
        tiles[i].node = in_later_half(g, result, tiles[i].node, axis, bit, reversed);
    }
}

static struct value scan(struct generator *g, const struct invocation *call) {
    int count = call->count - 2;
    call->args[0] = gen_callee(g, call->syntax[0]);
    struct value axis_value = gen_expression(g, call->syntax[1]), *tiles = call->args + 2;
    for (int i = 0; i < count; i++) {
        tiles[i] = gen_expression(g, call->syntax[2 + i]);
        if (!same_shape(value_tile(g, tiles[i], "what is scanned")->type, tiles[0].node->type))
            gen_fail(g, tiles[i].place, "'scan' needs tiles of one shape, but is given %s and %s",
                     value_text(g, tiles[0]), value_text(g, tiles[i]));
    }
    int axis = value_axis(g, axis_value, tiles[0].node->type);
    bool reversed = gen_is_reversed(g, call);
    bool flips = reversed && tiles[0].node->type.padding[axis]; /* or padding would come first */
    for (int i = 0; flips && i < count; i++) tiles[i].node = flipped(&g->b, tiles[i].node, axis);
    for (int bit = 0; bit < tiles[0].node->type.bits[axis]; bit++)
        scan_bit(g, call, axis, bit, reversed && !flips, tiles);
    for (int i = 0; flips && i < count; i++) tiles[i].node = flipped(&g->b, tiles[i].node, axis);
    return count == 1 ? tiles[0] : (struct value){VALUE_RESULTS, .results = {count, tiles}};
}

const struct builtin select_builtins[] = {
    {"take", "x, ids, axis", 3, 3, .generate = take},
    {"flip", "x, axis", 2, 2, .generate = flip},
    {"sort", "x, axis", 2, 2, sort, .variant = SORT_VALUES},
    {"argsort", "x, axis", 2, 2, sort, .variant = SORT_PLACES},
    {"scan", "function, axis, tiles...", 3, MANY / 2, scan, .takes_syntax = true,
     .option = "reverse"},
    {0},
};
