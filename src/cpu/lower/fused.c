/* The fused tiles that a sweep computes. What is the same in every lane stays a scalar. */
#include "cpu/lower/lower.h"
#include "passes/fields.h"

#include <string.h>

static bool is_small_integer(tilec_type elem) { return elem == TILEC_U8 || elem == TILEC_U16; }

/* Lanes are 32 bits wide, so a word that is only cut down and widened again is better masked. */
static struct node *skip_narrowing(struct builder *b, const struct node *cast, struct node *x) {
    tilec_type from = x->type.elem, to = cast->type.elem;
    if (cast->op != OP_CAST || x->op != OP_CAST || !elem_is_integer(to) || elem_bytes(to) != 4 ||
        !elem_is_integer(from) || elem_bytes(from) >= 4 ||
        !elem_is_integer(x->args[0]->type.elem) || elem_bytes(x->args[0]->type.elem) != 4)
        return NULL;
    int spare = 32 - 8 * elem_bytes(from);
    struct node *word = ir_cast(b, is_small_integer(from) ? TILEC_U32 : TILEC_I32, x->args[0]);
    word = is_small_integer(from)
               ? ir_binary_imm(b, OP_AND, word, UINT32_MAX >> spare)
               : ir_binary_imm(b, OP_SHR, ir_binary_imm(b, OP_SHL, word, spare), spare);
    return ir_cast(b, to, word);
}

static struct node *apply(struct sweep *s, enum op op, tilec_type elem, struct attrs at, int count,
                          struct node **args) {
    struct type shape = scalar_type(elem);
    for (int i = 0; i < count; i++)
        if (args[i]->type.rank) shape = lanes_of(s->l, elem);
    for (int i = 0; shape.rank && i < count; i++) args[i] = in_all_lanes(s->l, args[i]);
    struct node *made = ir_node(s->b, op, shape, at, count, args);
    return ir_splat_of(made) ? ir_splat_of(made) : made;
}

/* ---- Multiply-adds ---- */

/* The f32 product that the node is, if it is made for one reader alone; else NULL. */
static struct node *lone_product(const struct sweep *s, struct node *node) {
    const struct value *value = value_of(s->l->sched, node);
    if (!node->type.rank || value->stored || value->reads != 1) return NULL;
    if (node->op == OP_RESHAPE) return lone_product(s, node->args[0]);
    return node->op == OP_MUL && node->type.elem == TILEC_F32 ? node : NULL;
}

struct node *sweep_add(struct sweep *s, struct node *sum, struct node *node, struct view view) {
    struct node *product = lone_product(s, node), *args[3] = {[2] = sum};
    if (!product) return ir_binary(s->b, OP_ADD, sum, sweep_value(s, node, view));
    for (int i = 0; i < 2; i++) args[i] = sweep_value(s, product->args[i], view);
    return apply(s, OP_FMA, TILEC_F32, (struct attrs){.imm = FUSED_IF_FAST}, 3, args);
}

/* ---- Choices ---- */

static struct node *concatenate(struct sweep *s, struct node *node, struct view view) {
    int axis = node->at.axis;
    int8_t side = view.bits[type_shift(node->type, axis) + node->type.bits[axis] - 1];
    struct view inner = operand_view(node, view);
    if (side < 0) return sweep_value(s, node->args[side == ALWAYS_1], inner);

    struct index index = {0};
    index_add_bit(&index, side, 1);
    struct node *is_first = ir_binary_imm(s->b, OP_EQ, each_lane(s, &index), 0);
    struct node *first = sweep_value(s, node->args[0], inner);
    return ir_select(s->b, is_first, first, sweep_value(s, node->args[1], inner));
}

/* A mask that cuts a long row off, as a tensor's edge does, is not needed in the interior. */
static bool mask_is_all_true(struct sweep *s, struct node *select, struct view view) {
    struct builder *b = s->b;
    if (s->lane_axis < 0 || s->short_rows || s->decoding || s->part == EDGE) return false;
    int axis = select->type.rank - 1;
    struct bound bound = cpu_mask_bound(select->args[0], axis);
    struct index index = index_on_axis(view, select->type, axis);
    if (!bound.limit || !drop_counter(s, &index) ||
        memcmp(&index, &(struct index){0}, sizeof index) != 0)
        return false;
    struct row_guard guard = {
        .start = bound.start ? as_size(b, scalar_of(s->l, bound.start)) : size_of(b, 0),
        .limit = as_size(b, ir_binary_imm(b, OP_MAX, scalar_of(s->l, bound.limit), 0)),
    };
    if (s->part == SURVEY) LIST_PUSH(s->l->arena, s->guards, guard);
    return true;
}

/* ---- Any tile ---- */

static struct node *compute_each(struct sweep *s, struct node *node, struct view view) {
    if (!op_is(node->op, EACH))
        fail(s->l->kernel->job, TILEC_INTERNAL_ERROR, node->place, "a sweep cannot compute `%s`",
             op_table[node->op].text);
    struct node *args[3] = {sweep_value(s, node->args[0], view)};
    for (int i = 1; i < node->arg_count; i++) args[i] = sweep_value(s, node->args[i], view);
    if (node->op == OP_SELECT && node->type.rank && mask_is_all_true(s, node, view)) return args[1];
    bool joins = s->decoding && node->op == OP_OR && node->type.elem == TILEC_U32;
    struct node *made =
        joins ? join_bytes(s->b, args[0], args[1]) : skip_narrowing(s->b, node, args[0]);
    return made ? made : apply(s, node->op, node->type.elem, node->at, node->arg_count, args);
}

struct node *sweep_compute(struct sweep *s, struct node *node, struct view view) {
    switch (node->op) {
    case OP_LOAD: return lower_read(s, node, view);
    case OP_PICK: return lower_pick(s, node, view);
    case OP_PACK: return lower_pack(s, node, view);
    case OP_DOT_RUNS: {
        struct node *sums = lower_dot_runs(s, node, view, steps_of_run(node));
        return s->lane_axis < 0 ? ir_extract(s->b, sums, 0) : sums;
    }
    case OP_CONCAT: return concatenate(s, node, view);
    case OP_DECODED:
    case OP_RESHAPE: return sweep_value(s, node->args[0], view);
    case OP_BROADCAST:
    case OP_TRANSPOSE:
    case OP_SLICE: return sweep_value(s, node->args[0], operand_view(node, view));
    case OP_ADD: {
        bool first = lone_product(s, node->args[0]);
        return sweep_add(s, sweep_value(s, node->args[first], view), node->args[!first], view);
    }
    case OP_IOTA: {
        struct index index = index_on_axis(view, node->type, 0);
        return each_lane(s, &index);
    }
    default: return compute_each(s, node, view);
    }
}

void sweep_remember(struct sweep *s, const struct node *node, struct view view,
                    struct node *value) {
    struct state *state = state_of(s->l, node);
    state->value = value, state->epoch = s->l->epoch, state->view = view;
}

/* Remembering the last view keeps a tile that is used twice from being walked twice. The builder
 * finds what other views have in common. */
struct node *sweep_value(struct sweep *s, struct node *node, struct view view) {
    if (!node->type.rank) return scalar_of(s->l, node);
    const struct state *state = state_of(s->l, node);
    if (state->epoch == s->l->epoch && memcmp(&state->view, &view, sizeof view) == 0)
        return state->value;
    const struct buffer *buffer = s->decoding ? NULL : value_of(s->l->sched, node)->buffer;
    struct index index = buffer ? index_in_buffer(view, buffer) : (struct index){0};
    sweep_remember(s, node, view,
                   buffer ? read_buffer(s, buffer, &index, s->site) : sweep_compute(s, node, view));
    return state->value;
}
