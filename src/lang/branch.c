/* Branches, and the state that blocks carry and yield. The parser has listed the `var`s that each
 * loop and each `if` assigns. */
#include "lang/generator.h"

/* ---- The state ---- */

enum { FLAG_COUNT = WAY_COUNT - CONTINUES };

static bool yields_flow(const struct stmt *stmt) { return !stmt || stmt->has_jumps; }

static struct node **home_of(struct generator *g, const struct stmt *stmt, int index) {
    struct frame *frame = g->frame;
    int vars = stmt ? stmt->assigned.count : 0;
    if (index < vars) return &frame->slots[stmt->assigned.items[index]].node;
    if (index < vars + frame->merged_count) return &frame->merged[index - vars];
    return &frame->flow.taken[CONTINUES + index - vars - frame->merged_count];
}

struct state state_read(struct generator *g, const struct stmt *stmt) {
    int count = stmt ? stmt->assigned.count : 0;
    if (yields_flow(stmt)) count += g->frame->merged_count + FLAG_COUNT;
    gen_grow(g, stmt ? &stmt->place : &g->frame->function->place, count);
    for (enum way way = CONTINUES; yields_flow(stmt) && way <= RETURNS; way++)
        g->frame->flow.taken[way] = flow_taken(g, way);
    struct node **nodes = NEW_ARRAY(gen_arena(g), struct node *, count);
    for (int i = 0; i < count; i++) nodes[i] = *home_of(g, stmt, i);
    return (struct state){g->frame->flow.ways, count, nodes};
}

void state_write(struct generator *g, const struct stmt *stmt, struct state state) {
    for (int i = 0; i < state.count; i++) *home_of(g, stmt, i) = state.nodes[i];
    flow_set(g, state.ways);
}

void gen_enter_control(struct generator *g, const struct place *place) {
    g->b.place = place;
    if (++g->control_depth > MAX_CONTROL_DEPTH)
        gen_fail(g, place, "loops and branches are nested deeper than the limit of %d",
                 MAX_CONTROL_DEPTH);
}

struct value gen_condition(struct generator *g, const struct expr *expr, const char *what) {
    struct value value = value_scalar(g, gen_expression(g, expr), what);
    return value_of_node(value_as(g, value, TILEC_BOOL, what), value.stage);
}

/* ---- An `if` of the IR ---- */

struct branch {
    const struct stmt *stmt; /* whose state it yields */
    const struct place *place;
    struct node *condition;
    struct state before, first; /* the second is what its first block has yielded */
};

static struct branch *begin_branch(struct generator *g, const struct stmt *stmt,
                                   const struct place *place, struct node *condition) {
    struct branch *branch = NEW(gen_arena(g), struct branch);
    *branch = (struct branch){stmt, place, condition, .before = state_read(g, stmt)};
    gen_enter_control(g, place);
    ir_begin_if(&g->b, condition);
    return branch;
}

static void begin_else(struct generator *g, struct branch *branch) {
    branch->first = state_read(g, branch->stmt);
    ir_else(&g->b, branch->first.count, branch->first.nodes);
    state_write(g, branch->stmt, branch->before);
}

/* A flag that only tells which side ran is the condition itself. So `if c { return; }` leaves no
 * branch but the guard after it, as if that had been written `if !c { ... }`. */
static void end_branch(struct generator *g, const struct branch *branch) {
    const struct stmt *stmt = branch->stmt;
    struct state state = state_read(g, stmt);
    g->b.place = branch->place;
    struct node **results = ir_end(&g->b, state.count, state.nodes);
    g->control_depth--;
    int flags = yields_flow(stmt) ? state.count - FLAG_COUNT : state.count;
    for (int i = 0; i < state.count; i++) {
        struct node *first = branch->first.nodes[i], *second = state.nodes[i];
        if (first == second) continue;
        if (i < flags || first->op != OP_CONST || second->op != OP_CONST)
            state.nodes[i] = results[i];
        else
            state.nodes[i] = ir_equals(first, true) ? branch->condition
                                                    : ir_unary(&g->b, OP_NOT, branch->condition);
    }
    state.ways |= branch->first.ways;
    state_write(g, stmt, state);
}

/* ---- Guards ---- */

struct branch *gen_begin_guard(struct generator *g, const struct stmt *owner,
                               const struct place *place) {
    if (g->frame->flow.ways == 1u << GOES_ON) return NULL;
    g->b.place = place;
    struct node *goes_on = ir_unary(&g->b, OP_NOT, flow_taken(g, CONTINUES));
    struct branch *guard = begin_branch(g, owner, place, goes_on);
    flow_set(g, 1u << GOES_ON);
    return guard;
}

void gen_end_guard(struct generator *g, struct branch *guard) {
    guard->before.ways &= ~(1u << GOES_ON);
    begin_else(g, guard);
    end_branch(g, guard);
}

/* ---- An `if` of the source ---- */

/* The branches whose second blocks are open, outermost first. */
struct arms {
    int count;
    struct branch *open[NESTED_ARMS];
};

static void close_arms(struct generator *g, struct arms *arms) {
    while (arms->count) end_branch(g, arms->open[--arms->count]);
}

/* Each `else if` would nest one deeper, and every later stage recurses on blocks. So a long chain
 * is cut into runs, and a hidden `var` tells each run whether an earlier one has taken an arm. */
static void start_next_run(struct generator *g, const struct stmt *stmt, struct arms *arms) {
    struct node **taken = &g->frame->slots[stmt->slot].node;
    *taken = ir_bool(&g->b, false);
    unsigned ways_of_earlier = 0;
    for (int i = 0; i < arms->count; i++) ways_of_earlier |= arms->open[i]->first.ways;
    close_arms(g, arms);
    struct node *earlier = *taken;
    *taken = ir_bool(&g->b, true);
    struct branch *branch = begin_branch(g, stmt, &stmt->place, earlier);
    flow_set(g, ways_of_earlier);
    begin_else(g, arms->open[arms->count++] = branch);
    flow_set(g, 1u << GOES_ON);
}

void gen_if(struct generator *g, const struct stmt *stmt) {
    struct arms arms = {0};
    if (stmt->slot_count) g->frame->slots[stmt->slot] = value_of_bool(g, true);
    for (int i = 0; i < stmt->arms.count; i++) {
        const struct arm *arm = &stmt->arms.items[i];
        if (arms.count == NESTED_ARMS) start_next_run(g, stmt, &arms);
        struct value condition = arm->condition
                                     ? gen_condition(g, arm->condition, "the condition of 'if'")
                                     : value_of_bool(g, true);
        g->skips += arm->condition && condition.stage == STAGE_COMPILE;
        if (condition.stage != STAGE_COMPILE) {
            struct branch *branch = begin_branch(g, stmt, &stmt->place, condition.node);
            gen_statements(g, stmt, arm->body);
            begin_else(g, arms.open[arms.count++] = branch);
        } else if (value_truth(condition)) {
            gen_statements(g, stmt, arm->body);
            break;
        }
    }
    close_arms(g, &arms);
}
