/* The grid and loops. The IR counts only up, and leaves a `for` only at its end. So a range that
 * counts down is turned round, and a `for` that a jump can stop becomes a `while`. */
#include "lang/generator.h"

#include <inttypes.h>

/* ---- Ranges ---- */

struct bounds {
    tilec_type counter;             /* its type in the source */
    struct node *low, *high, *step; /* i32 or i64; the step is positive */
    bool down; /* then these count the source's counter with its bits inverted, which goes up */
};

static struct value bound(struct generator *g, const struct expr *expr, enum stage latest,
                          const char *what) {
    struct value value = value_scalar(g, gen_expression(g, expr), what);
    if (value.kind == VALUE_LITERAL ? value.literal->real : !elem_is_integer(value.node->type.elem))
        value_refuse(g, value, what, "an integer");
    value_require_stage(g, value, latest, what);
    return value;
}

/* Takes the sign off a negative compile-time step, which an unsigned counter could not hold. */
static bool turn_round(struct generator *g, struct value *step) {
    if (step->stage != STAGE_COMPILE) return false;
    bool literal = step->kind == VALUE_LITERAL;
    tilec_type type = literal ? literal_widest(step->literal) : step->node->type.elem;
    int64_t size =
        number_to_integer(type, literal ? step->literal->bits[type] : step->node->at.imm);
    if (!elem_is_signed(type) || size >= 0) return false;
    const struct place *place = step->place;
    *step = literal ? value_of_literal(g, literal_integer(false, -(uint64_t)size))
                    : gen_unary(g, TOKEN_MINUS, place, *step);
    step->place = place;
    return true;
}

static struct bounds bounds_of(struct generator *g, const struct loop_range *range,
                               enum stage latest) {
    struct builder *b = &g->b;
    const struct place *place = &g->frame->function->locals.items[range->slot].place;
    const char *what = latest == STAGE_LAUNCH ? "a part of a grid's range" : "a part of a range";
    struct value parts[3];
    parts[0] = bound(g, range->low, latest, what);
    parts[1] = bound(g, range->high, latest, what);
    parts[2] = range->step ? bound(g, range->step, latest, what)
                           : value_of_literal(g, literal_integer(false, 1));
    bool down = turn_round(g, &parts[2]);

    tilec_type counter = elem_widened(gen_common_type(g, "..", place, 3, parts));
    if (counter == TILEC_U64) gen_fail(g, place, "a range cannot count in u64; convert it to i64");
    b->place = place;
    struct node *nodes[3];
    for (int i = 0; i < 3; i++)
        nodes[i] = ir_cast(b, elem_join(counter, TILEC_I32), value_as(g, parts[i], counter, what));
    if (parts[2].stage == STAGE_COMPILE) { /* in the counter's type, where literals may wrap */
        int64_t step = number_to_integer(nodes[2]->type.elem, nodes[2]->at.imm);
        if (step <= 0)
            gen_fail(g, parts[2].place, "a step must be %s, but is %" PRId64 " in %s",
                     step ? "of a size that its type holds" : "other than 0", step,
                     tilec_type_name(counter));
    } else { /* a step that is not positive makes the range empty */
        struct node *stalls = ir_binary_imm(b, OP_LE, nodes[2], 0);
        nodes[1] = ir_select(b, stalls, nodes[0], nodes[1]);
        /* Any stand-in will do, and a round one keeps what is known of the counter's alignment. */
        nodes[2] = ir_select(b, stalls, ir_integer(b, nodes[2]->type.elem, 1 << 16), nodes[2]);
    }
    for (int i = 0; down && i < 2; i++) nodes[i] = ir_unary(b, OP_NOT, nodes[i]);
    return (struct bounds){counter, nodes[0], nodes[1], nodes[2], down};
}

/* The mask changes nothing, but shows the passes the alignment that inverting has hidden. */
static struct node *counted_down(struct builder *b, struct bounds bounds, struct node *inverted) {
    int zeros = min_int(ir_known_zeros(b->kernel, ir_unary(b, OP_NOT, bounds.low)),
                        ir_known_zeros(b->kernel, bounds.step));
    return ir_binary_imm(b, OP_AND, ir_unary(b, OP_NOT, inverted), -(INT64_C(1) << zeros));
}

static void set_counter(struct generator *g, const struct loop_range *range, struct bounds bounds,
                        struct node *counter, enum stage stage) {
    if (bounds.down) counter = counted_down(&g->b, bounds, counter);
    g->frame->slots[range->slot] = value_of_node(ir_cast(&g->b, bounds.counter, counter), stage);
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
        const struct loop_range *range = &stmt->ranges.items[axis];
        struct bounds bounds = bounds_of(g, range, STAGE_LAUNCH);
        plan->grid[axis] = gen_formula(g, count_programs(b, bounds));
        struct node *program = ir_cast(b, bounds.low->type.elem, gen_program(g, axis));
        set_counter(g, range, bounds,
                    ir_binary(b, OP_ADD, bounds.low, ir_binary(b, OP_MUL, program, bounds.step)),
                    STAGE_RUN);
    }
    plan->grid_axes = stmt->ranges.count;
    if (g->first_effect)
        gen_fail(g, g->first_effect,
                 "this cannot come before 'grid' (line %d): until then, only read-only tensors may "
                 "be used",
                 stmt->place.line);
}

/* ---- Loops ---- */

/* A loop carries `own` values of its own, and then the state of its statement. */
struct loop {
    const struct stmt *stmt;
    struct node *node;
    int own;
};

static struct node **with_own(struct generator *g, int own, struct node *const *nodes,
                              struct state state) {
    struct node **all = NEW_ARRAY(gen_arena(g), struct node *, own + state.count);
    for (int i = 0; i < own + state.count; i++) all[i] = i < own ? nodes[i] : state.nodes[i - own];
    return all;
}

static void enter_loop(struct generator *g, struct loop loop, struct state state) {
    for (int i = 0; i < state.count; i++) state.nodes[i] = loop_carried(loop.node, loop.own + i);
    state_write(g, loop.stmt, state);
}

static struct loop begin_while(struct generator *g, const struct stmt *stmt, int own,
                               struct node *const *initial) {
    struct state state = state_read(g, stmt);
    struct node **carried = with_own(g, own, initial, state);
    struct loop loop = {stmt, ir_begin_while(&g->b, own + state.count, carried), own};
    enter_loop(g, loop, state);
    return loop;
}

static void iterate(struct generator *g, const struct stmt *stmt) {
    gen_statements(g, stmt, stmt->body);
    flow_land(g, CONTINUES);
    g->b.place = &stmt->place;
}

static bool may_have_stopped(const struct generator *g) {
    return flow_may(g, BREAKS) || flow_may(g, RETURNS);
}

/* A `var` whose assignments were all ruled out at compile time comes out as it went in. */
static void end_loop(struct generator *g, struct loop loop, struct node *const *own_next,
                     bool endless) {
    struct state state = state_read(g, loop.stmt);
    struct node **next = with_own(g, loop.own, own_next, state);
    struct node **results = ir_end(&g->b, loop.own + state.count, next);
    for (int i = loop.own; i < loop.own + state.count; i++)
        state.nodes[i - loop.own] =
            next[i] == loop_carried(loop.node, i) ? loop_initial(loop.node, i) : results[i];
    state.ways = endless ? state.ways & ~(1u << GOES_ON) : state.ways | 1u << GOES_ON;
    state_write(g, loop.stmt, state);
    flow_land(g, BREAKS);
    g->control_depth--;
}

/* It carries the counter, and whether there is more to do. That is decided before the counter
 * steps, which may make it wrap. */
static void count_until_stopped(struct generator *g, const struct stmt *stmt,
                                struct bounds bounds) {
    struct builder *b = &g->b;
    struct loop loop =
        begin_while(g, stmt, ARGS(bounds.low, ir_binary(b, OP_LT, bounds.low, bounds.high)));
    struct node *counter = loop_carried(loop.node, 0);
    ir_effect(b, OP_TEST, NO_ATTRS, ARGS(loop_carried(loop.node, 1)));
    set_counter(g, &stmt->ranges.items[0], bounds, counter, STAGE_RUN);
    iterate(g, stmt);

    tilec_type length = elem_unsigned(elem_bytes(counter->type.elem));
    struct node *left = ir_cast(b, length, ir_binary(b, OP_SUB, bounds.high, counter));
    struct node *room = ir_binary(b, OP_LT, ir_cast(b, length, bounds.step), left);
    struct node *next[2] = {ir_binary(b, OP_ADD, counter, bounds.step)};
    next[1] = ir_binary(b, OP_AND, room, ir_unary(b, OP_NOT, flow_taken(g, BREAKS)));
    end_loop(g, loop, next, false);
}

void gen_for(struct generator *g, const struct stmt *stmt) {
    const struct loop_range *range = &stmt->ranges.items[0];
    struct bounds bounds = bounds_of(g, range, STAGE_RUN);
    struct foresight *foresight = stmt->has_jumps ? gen_foresight(g) : NULL;
    gen_enter_control(g, &stmt->place);
    if (foresight && foresight->stops) {
        count_until_stopped(g, stmt, bounds);
        return;
    }
    struct state state = state_read(g, stmt);
    struct loop loop = {stmt, .node = ir_begin_for(&g->b, bounds.low, bounds.high, bounds.step,
                                                   state.count, state.nodes)};
    enter_loop(g, loop, state);
    set_counter(g, range, bounds, g->b.block->args[0], STAGE_RUN);
    iterate(g, stmt);
    if (foresight && may_have_stopped(g)) foresight->stops = g->needs_second_walk = true;
    end_loop(g, loop, NULL, false);
}

void gen_for_const(struct generator *g, const struct stmt *stmt) {
    const struct loop_range *range = &stmt->ranges.items[0];
    struct bounds bounds = bounds_of(g, range, STAGE_COMPILE);
    tilec_type type = bounds.low->type.elem;
    int64_t high = number_to_integer(type, bounds.high->at.imm);
    int64_t step = number_to_integer(type, bounds.step->at.imm);
    int64_t at = number_to_integer(type, bounds.low->at.imm);
    g->skips += at >= high;
    while (at < high) {
        gen_grow(g, &stmt->place, 1);
        set_counter(g, range, bounds, ir_integer(&g->b, type, at), STAGE_COMPILE);
        struct branch *guard = gen_begin_guard(g, stmt, &stmt->place);
        iterate(g, stmt);
        if (guard) gen_end_guard(g, guard);
        if (!flow_may(g, GOES_ON) || __builtin_add_overflow(at, step, &at)) break;
    }
    flow_land(g, BREAKS);
}

/* Once a jump has stopped the loop, its condition is not evaluated again, as it may have effects.
 */
static struct value while_condition(struct generator *g, const struct stmt *stmt,
                                    struct node *stopped) {
    struct builder *b = &g->b;
    if (stopped) ir_begin_if(b, ir_unary(b, OP_NOT, stopped));
    struct value condition = gen_condition(g, stmt->value, "the condition of 'while'");
    struct node *test = condition.node;
    if (stopped) {
        ir_else(b, ARGS(test));
        test = ir_end(b, ARGS(ir_bool(b, false)))[0];
    }
    ir_effect(b, OP_TEST, NO_ATTRS, ARGS(test));
    return condition;
}

void gen_while(struct generator *g, const struct stmt *stmt) {
    struct foresight *foresight = stmt->has_jumps ? gen_foresight(g) : NULL;
    bool stops = foresight && foresight->stops;
    gen_enter_control(g, &stmt->place);
    struct node *stopped = stops ? ir_bool(&g->b, false) : NULL;
    struct loop loop = begin_while(g, stmt, stops, &stopped);
    struct value condition = while_condition(g, stmt, stops ? loop_carried(loop.node, 0) : NULL);
    iterate(g, stmt);
    if (stops) stopped = flow_taken(g, BREAKS);

    bool endless = condition.stage == STAGE_COMPILE && value_truth(condition);
    if (foresight && may_have_stopped(g))
        foresight->stops = g->needs_second_walk = true;
    else if (endless)
        gen_fail(g, &stmt->value->place,
                 "this loop never ends: its condition is always true, and it has no 'break'");
    end_loop(g, loop, &stopped, endless);
}
