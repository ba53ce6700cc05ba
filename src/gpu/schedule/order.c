/* Gives each group its program. Groups start roughly in the order of their numbers, so the order
 * decides what the cache holds and how long the last group runs alone:
 *   - the last axis is the fastest;
 *   - where products' operands each depend on only one of the last two axes, groups go down the
 *     columns of a band of rows, and those that run together share both operands;
 *   - where a loop's end depends on the last axis, that axis is run backwards, since such loops
 *     usually grow along it. */
#include "gpu/passes.h"
#include "gpu/schedule/schedule.h"
#include "passes/passes.h"

enum { BAND_ROWS = 16 };

struct order {
    uint8_t *axes; /* for each node's id: the grid's axes that it depends on */
    unsigned row_axis, column_axis;
    bool shared_by_rows, shared_by_columns, backwards;
    bool shrinks; /* a loop's start depends on the last axis */
    struct node *coordinates[MAX_GRID_AXES];
};

static void survey_node(struct node *node, void *data) {
    struct order *order = data;
    uint8_t *axes = order->axes;
    if (node->op == OP_PROGRAM) axes[node->id] = (uint8_t)(1 << node->at.axis);
    for (int i = 0; i < node->arg_count; i++) axes[node->id] |= axes[node->args[i]->id];
    if (node->op == OP_FOR) {
        order->backwards |= (axes[node->args[1]->id] & order->column_axis) != 0;
        order->shrinks |= (axes[node->args[0]->id] & order->column_axis) != 0;
    }
    for (int side = 0; node->op == OP_DOT && side < 2; side++) {
        unsigned own = axes[node->args[side]->id] & (order->row_axis | order->column_axis);
        order->shared_by_rows |= own == order->column_axis;
        order->shared_by_columns |= own == order->row_axis;
    }
}

/* Returns *number % divisor, and leaves the quotient. A division delays a short program's first
 * load, and none is needed where the slower axes have one program each. */
static struct node *take_digit(struct builder *b, struct node **number, struct node *divisor) {
    struct node *whole = *number;
    ir_begin_if(b, ir_binary(b, OP_LT, whole, divisor));
    ir_else(b, ARGS(ir_const(b, TILEC_U32, 0)));
    struct node *quotient = ir_binary(b, OP_DIV, whole, divisor);
    *number = ir_end(b, ARGS(quotient))[0];
    return ir_binary(b, OP_SUB, whole, ir_binary(b, OP_MUL, *number, divisor));
}

static void place_in_band(struct builder *b, struct node *number, struct node *const counts[2],
                          struct node *places[2]) {
    struct node *rows = ir_binary_imm(b, OP_MIN, counts[0], BAND_ROWS);
    struct node *within = take_digit(b, &number, ir_binary(b, OP_MUL, rows, counts[1]));
    struct node *top = ir_binary(b, OP_MUL, number, rows);
    struct node *height = ir_binary(b, OP_MIN, rows, ir_binary(b, OP_SUB, counts[0], top));
    places[0] = ir_binary(b, OP_ADD, top, take_digit(b, &within, height));
    places[1] = within;
}

static void find_coordinates(struct builder *b, struct order *order, int axes) {
    struct node *counts[MAX_GRID_AXES] = {0}, **places = order->coordinates;
    for (int axis = 0; axis < axes; axis++) counts[axis] = grid_param(b, PARAM_GRID_COUNT, axis);

    struct node *number = ir_cast(b, TILEC_U32, thread_number(b, OP_GROUP));
    int left = axes;
    if (axes >= 2 && order->shared_by_rows && order->shared_by_columns) {
        left -= 2;
        struct node *plane = ir_binary(b, OP_MUL, counts[left], counts[left + 1]);
        place_in_band(b, left ? take_digit(b, &number, plane) : number, counts + left,
                      places + left);
    }
    while (left--) places[left] = left ? take_digit(b, &number, counts[left]) : number;

    for (int axis = 0; axis < axes; axis++) {
        struct node *place = places[axis];
        if (axis == axes - 1 && order->backwards)
            place = ir_binary(b, OP_SUB, ir_binary_imm(b, OP_SUB, counts[axis], 1), place);
        place = ir_binary(b, OP_ADD, place, grid_param(b, PARAM_GRID_START, axis));
        places[axis] = ir_cast(b, TILEC_I32, place);
    }
}

static bool replace_program(struct rewriter *r, struct node *node) {
    const struct order *order = r->data;
    return node->op == OP_PROGRAM && rewrite_as(r, node, order->coordinates[node->at.axis]);
}

void pass_order(struct kernel *kernel) {
    int axes = kernel->plan->grid_axes;
    if (!axes) return;
    struct order order = {NODE_TABLE(kernel, uint8_t), .column_axis = 1U << (axes - 1)};
    order.row_axis = order.column_axis >> 1;
    ir_walk(kernel->body, survey_node, &order);

    kernel->uneven = order.backwards || order.shrinks;
    struct rewriter r = rewrite_begin(kernel, replace_program, &order);
    find_coordinates(&r.b, &order, axes);
    rewrite_block(&r, r.old_body);
    ir_end_body(&r.b);
    pass_prune(kernel);
}
