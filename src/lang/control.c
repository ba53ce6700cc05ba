/* The grid, loops and branches. The parser has listed the `var`s that each one assigns, and those
 * are what its blocks carry and yield. */
#include "lang/generator.h"

#include <inttypes.h>

/* ---- Ranges ---- */

struct bounds {
    tilec_type counter;             /* its type in the source */
    struct node *low, *high, *step; /* i32 or i64; the step is positive */
};

static struct value bound(struct generator *g, const struct expr *expr, enum stage latest,
                          const char *what) {
    struct value value = value_scalar(g, gen_expression(g, expr), what);
    if (value.kind == VALUE_LITERAL ? value.literal->real : !elem_is_integer(value.node->type.elem))
        value_refuse(g, value, what, "an integer");
    value_require_stage(g, value, latest, what);
    return value;
}

static struct bounds bounds_of(struct generator *g, const struct range *range, enum stage latest) {
    struct builder *b = &g->b;
    const struct place *place = &g->frame->function->locals.items[range->slot].place;
    const char *what = latest == STAGE_LAUNCH ? "a part of a grid's range" : "a part of a range";
    struct value parts[3];
    parts[0] = bound(g, range->low, latest, what);
    parts[1] = bound(g, range->high, latest, what);
    parts[2] = range->step ? bound(g, range->step, latest, what)
                           : value_of_literal(g, literal_integer(false, 1));

    tilec_type counter = elem_widened(gen_common_type(g, "..", place, 3, parts));
    if (counter == TILEC_U64) gen_fail(g, place, "a range cannot count in u64; convert it to i64");
    b->place = place;
    struct node *nodes[3];
    for (int i = 0; i < 3; i++)
        nodes[i] = ir_cast(b, elem_join(counter, TILEC_I32), value_as(g, parts[i], counter, what));
    if (parts[2].stage == STAGE_COMPILE) { /* in the counter's type, where literals may wrap */
        int64_t step = number_to_integer(nodes[2]->type.elem, nodes[2]->at.imm);
        if (step <= 0)
            gen_fail(g, parts[2].place, "a step must be positive, but is %" PRId64 " in %s", step,
                     tilec_type_name(counter));
    } else { /* a step that is not positive makes the range empty */
        struct node *stalls = ir_binary_imm(b, OP_LE, nodes[2], 0);
        nodes[1] = ir_select(b, stalls, nodes[0], nodes[1]);
        /* Any stand-in will do, and a round one keeps what is known of the counter's alignment. */
        nodes[2] = ir_select(b, stalls, ir_integer(b, nodes[2]->type.elem, 1 << 16), nodes[2]);
    }
    return (struct bounds){counter, nodes[0], nodes[1], nodes[2]};
}

static void set_counter(struct generator *g, const struct range *range, struct bounds bounds,
                        struct node *counter) {
    g->frame->slots[range->slot] =
        value_of_node(ir_cast(&g->b, bounds.counter, counter), STAGE_RUN);
}

/* ---- The grid ---- */

/* In u64, which holds the length of any range. */
static struct node *count_programs(struct builder *b, struct bounds bounds) {
    struct node *low = ir_cast(b, TILEC_U64, bounds.low),
                *high = ir_cast(b, TILEC_U64, bounds.high);
    struct node *last = ir_binary_imm(b, OP_SUB, ir_binary(b, OP_SUB, high, low), 1);
    last = ir_binary(b, OP_DIV, last, ir_cast(b, TILEC_U64, bounds.step));
    struct node *count = ir_binary_imm(b, OP_MIN, ir_binary_imm(b, OP_ADD, last, 1), INT64_MAX);
    count = ir_cast(b, TILEC_I64, count);
    struct node *some = ir_binary(b, OP_LT, bounds.low, bounds.high);
    return ir_select(b, some, count, ir_integer(b, TILEC_I64, 0));
}

struct node *gen_program(struct generator *g, int axis) {
    return ir_node(&g->b, OP_PROGRAM, scalar_type(TILEC_I32), (struct attrs){.axis = axis},
                   NO_ARGS);
}

void gen_grid(struct generator *g, const struct stmt *stmt) {
    struct builder *b = &g->b;
    struct plan *plan = g->kernel->plan;
    if (plan->grid_axes) gen_fail(g, &stmt->place, "a kernel has only one 'grid'");
    for (int axis = 0; axis < stmt->ranges.count; axis++) {
        const struct range *range = &stmt->ranges.items[axis];
        struct bounds bounds = bounds_of(g, range, STAGE_LAUNCH);
        plan->grid[axis] = gen_formula(g, count_programs(b, bounds));
        struct node *program = ir_cast(b, bounds.low->type.elem, gen_program(g, axis));
        set_counter(g, range, bounds,
                    ir_binary(b, OP_ADD, bounds.low, ir_binary(b, OP_MUL, program, bounds.step)));
    }
    plan->grid_axes = stmt->ranges.count;
    if (g->first_effect)
        gen_fail(g, g->first_effect,
                 "this cannot come before 'grid' (line %d): until then, only read-only tensors may "
                 "be used",
                 stmt->place.line);
}

/* ---- What blocks carry ---- */

static struct node **read_assigned(struct generator *g, const struct stmt *stmt) {
    gen_grow(g, &stmt->place, stmt->assigned.count);
    struct node **nodes = NEW_ARRAY(gen_arena(g), struct node *, stmt->assigned.count);
    for (int i = 0; i < stmt->assigned.count; i++)
        nodes[i] = g->frame->slots[stmt->assigned.items[i]].node;
    return nodes;
}

static void write_assigned(struct generator *g, const struct stmt *stmt,
                           struct node *const *nodes) {
    for (int i = 0; i < stmt->assigned.count; i++)
        g->frame->slots[stmt->assigned.items[i]].node = nodes[i];
}

static void enter_control(struct generator *g, const struct place *place) {
    g->b.place = place;
    if (++g->control_depth > MAX_CONTROL_DEPTH)
        gen_fail(g, place, "loops and branches are nested deeper than the limit of %d",
                 MAX_CONTROL_DEPTH);
}

/* Ends the open block, and returns what it yielded. */
static struct node **leave_control(struct generator *g, const struct stmt *stmt) {
    struct node **yields = read_assigned(g, stmt);
    g->b.place = &stmt->place;
    write_assigned(g, stmt, ir_end(&g->b, stmt->assigned.count, yields));
    g->control_depth--;
    return yields;
}

static struct value scalar_condition(struct generator *g, const struct expr *expr,
                                     const char *what) {
    struct value value = value_scalar(g, gen_expression(g, expr), what);
    return value_of_node(value_as(g, value, TILEC_BOOL, what), value.stage);
}

/* ---- Loops ---- */

static void enter_loop(struct generator *g, const struct stmt *stmt, const struct node *loop) {
    for (int i = 0; i < stmt->assigned.count; i++)
        g->frame->slots[stmt->assigned.items[i]].node = loop_carried(loop, i);
}

/* A `var` whose assignments were all ruled out at compile time comes out as it went in. */
static void leave_loop(struct generator *g, const struct stmt *stmt, const struct node *loop) {
    struct node **next = leave_control(g, stmt);
    for (int i = 0; i < stmt->assigned.count; i++)
        if (next[i] == loop_carried(loop, i))
            g->frame->slots[stmt->assigned.items[i]].node = loop_initial(loop, i);
}

void gen_for(struct generator *g, const struct stmt *stmt) {
    const struct range *range = &stmt->ranges.items[0];
    struct bounds bounds = bounds_of(g, range, STAGE_RUN);
    enter_control(g, &stmt->place);
    struct node *loop = ir_begin_for(&g->b, bounds.low, bounds.high, bounds.step,
                                     stmt->assigned.count, read_assigned(g, stmt));
    enter_loop(g, stmt, loop);
    set_counter(g, range, bounds, g->b.block->args[0]);
    gen_statements(g, stmt->body);
    leave_loop(g, stmt, loop);
}

void gen_for_const(struct generator *g, const struct stmt *stmt) {
    const struct range *range = &stmt->ranges.items[0];
    struct bounds bounds = bounds_of(g, range, STAGE_COMPILE);
    tilec_type type = bounds.low->type.elem;
    int64_t high = number_to_integer(type, bounds.high->at.imm);
    int64_t step = number_to_integer(type, bounds.step->at.imm);
    for (int64_t at = number_to_integer(type, bounds.low->at.imm); at < high;) {
        gen_grow(g, &stmt->place, 1);
        g->frame->slots[range->slot] =
            value_of_node(ir_integer(&g->b, bounds.counter, at), STAGE_COMPILE);
        gen_statements(g, stmt->body);
        if (__builtin_add_overflow(at, step, &at)) break;
    }
}

void gen_while(struct generator *g, const struct stmt *stmt) {
    enter_control(g, &stmt->place);
    struct node *loop = ir_begin_while(&g->b, stmt->assigned.count, read_assigned(g, stmt));
    enter_loop(g, stmt, loop);
    struct value condition = scalar_condition(g, stmt->value, "the condition of 'while'");
    if (condition.stage == STAGE_COMPILE && value_truth(condition))
        gen_fail(g, &stmt->value->place, "this loop never ends: its condition is always true");
    ir_effect(&g->b, OP_TEST, NO_ATTRS, ARGS(condition.node));
    gen_statements(g, stmt->body);
    leave_loop(g, stmt, loop);
}

/* ---- Branches ---- */

/* The IR's `if`s whose second blocks are open, outermost first, and what their first ones yielded.
 */
struct branches {
    int count;
    struct node **yields[NESTED_ARMS];
};

static void open_branch(struct generator *g, const struct stmt *stmt, struct branches *open,
                        struct node *condition, const struct stmt *body) {
    struct node **before = read_assigned(g, stmt);
    enter_control(g, &stmt->place);
    ir_begin_if(&g->b, condition);
    gen_statements(g, body);
    open->yields[open->count] = read_assigned(g, stmt);
    ir_else(&g->b, stmt->assigned.count, open->yields[open->count++]);
    write_assigned(g, stmt, before);
}

static void close_branches(struct generator *g, const struct stmt *stmt, struct branches *open) {
    while (open->count) {
        struct node **first = open->yields[--open->count], **second = leave_control(g, stmt);
        for (int i = 0; i < stmt->assigned.count; i++)
            if (first[i] == second[i]) g->frame->slots[stmt->assigned.items[i]].node = first[i];
    }
}

/* Each `else if` would nest one deeper, and every later stage recurses on blocks. So a long chain
 * is cut into runs, and a hidden `var` tells each run whether an earlier one has taken an arm. */
static void start_next_run(struct generator *g, const struct stmt *stmt, struct branches *open) {
    struct node **taken = &g->frame->slots[stmt->slot].node;
    *taken = ir_bool(&g->b, false);
    close_branches(g, stmt, open);
    struct node *earlier = *taken;
    *taken = ir_bool(&g->b, true);
    open_branch(g, stmt, open, earlier, NULL);
}

void gen_if(struct generator *g, const struct stmt *stmt) {
    struct branches open = {0};
    if (stmt->slot_count) g->frame->slots[stmt->slot] = value_of_bool(g, true);
    for (int i = 0; i < stmt->arms.count; i++) {
        const struct arm *arm = &stmt->arms.items[i];
        if (open.count == NESTED_ARMS) start_next_run(g, stmt, &open);
        struct value condition = arm->condition
                                     ? scalar_condition(g, arm->condition, "the condition of 'if'")
                                     : value_of_bool(g, true);
        if (condition.stage != STAGE_COMPILE) {
            open_branch(g, stmt, &open, condition.node, arm->body);
        } else if (value_truth(condition)) {
            gen_statements(g, arm->body);
            break;
        }
    }
    close_branches(g, stmt, &open);
}
