/* `continue`, `break` and `return`. The IR has no jumps, so each sets flags, which loops and
 * branches carry as they do `var`s, and what a jump would skip stands under a guard on them. Which
 * jumps are possible at each point is known as well. So a jump that is decided at compile time
 * costs nothing: what it skips is not generated, and its flags are constants.
 *
 * Two things must be known before the code that decides them has been seen: whether a loop can
 * stop early, and the types of a call's results, if they must be carried out of a loop or a branch.
 * A kernel that has either is walked twice. The first walk's IR is wrong there, and is dropped. */
#include "lang/generator.h"

/* ---- The flow ---- */

struct node *flow_taken(struct generator *g, enum way way) {
    const struct flow *flow = &g->frame->flow;
    unsigned further = flow->ways >> way;
    if (!further || further << way == flow->ways) return ir_bool(&g->b, further);
    return flow->taken[(int)way + trailing_zeros(further)];
}

void flow_land(struct generator *g, enum way way) {
    if (flow_may(g, way)) flow_set(g, (g->frame->flow.ways & ~(1u << way)) | 1u << GOES_ON);
}

struct foresight *gen_foresight(struct generator *g) {
    if (!g->second_walk)
        LIST_PUSH(gen_arena(g), g->foresights, NEW(gen_arena(g), struct foresight));
    return g->foresights.items[g->foresights_met++];
}

/* ---- Results ---- */

static int count_results(struct value results) {
    return results.kind == VALUE_RESULTS ? results.results.count : 1;
}

static struct value result_at(struct value results, int index) {
    return results.kind == VALUE_RESULTS ? results.results.items[index] : results;
}

struct value gen_values(struct generator *g, const struct stmt *stmt) {
    int count = stmt->results.count;
    if (count == 1) return gen_results(g, stmt->results.items[0]);
    struct value *items = NEW_ARRAY(gen_arena(g), struct value, count);
    for (int i = 0; i < count; i++) items[i] = gen_expression(g, stmt->results.items[i]);
    return (struct value){VALUE_RESULTS, .place = &stmt->place, .results = {count, items}};
}

static void give_results(struct generator *g, struct value results) {
    struct frame *frame = g->frame;
    int count = count_results(results);
    if (frame->returned.count && count != count_results(frame->returned.items[0]))
        gen_fail(g, results.place,
                 "this 'return' gives %d value%s, but the one on line %d gives %d", count,
                 count == 1 ? "" : "s", frame->returned.items[0].place->line,
                 count_results(frame->returned.items[0]));
    LIST_PUSH(gen_arena(g), frame->returned, results);
    if (count && g->control_depth > frame->control_depth)
        frame->foresight->merges = g->needs_second_walk = true;
    for (int i = 0; i < frame->merged_count; i++) {
        struct type type = frame->foresight->types[i];
        struct node *node = value_as(g, result_at(results, i), type.elem, "a result");
        frame->merged[i] = ir_broadcast(&g->b, node, type);
    }
}

/* Each result gets the type and the shape that `?:` would give to those of all the `return`s. */
static void foresee_results(struct generator *g) {
    struct frame *frame = g->frame;
    struct foresight *foresight = frame->foresight;
    int returns = frame->returned.count;
    foresight->count = count_results(frame->returned.items[0]);
    foresight->types = NEW_ARRAY(gen_arena(g), struct type, foresight->count);
    struct value *values = NEW_ARRAY(gen_arena(g), struct value, returns);
    for (int i = 0; i < foresight->count; i++) {
        for (int j = 0; j < returns; j++) {
            values[j] = result_at(frame->returned.items[j], i);
            if (!value_is_data(values[j]))
                value_refuse(g, values[j], "a result that is chosen at run time",
                             "a scalar or a tile");
        }
        const struct place *last = values[returns - 1].place;
        tilec_type elem = gen_common_type(g, "return", last, returns, values);
        foresight->types[i] = type_with(gen_common_shape(g, "return", last, returns, values), elem);
    }
}

static void begin_merging(struct generator *g) {
    struct frame *frame = g->frame;
    frame->merged_count = frame->foresight->count;
    frame->merged = NEW_ARRAY(gen_arena(g), struct node *, frame->merged_count);
    for (int i = 0; i < frame->merged_count; i++) {
        struct type type = frame->foresight->types[i];
        frame->merged[i] = ir_broadcast(&g->b, ir_const(&g->b, type.elem, 0), type);
    }
}

static struct value merged_results(struct generator *g) {
    struct frame *frame = g->frame;
    if (!g->second_walk) { /* any nodes of the right types will do */
        foresee_results(g);
        begin_merging(g);
    }
    struct value *items = NEW_ARRAY(gen_arena(g), struct value, frame->merged_count);
    for (int i = 0; i < frame->merged_count; i++) {
        items[i] = value_of_node(frame->merged[i], STAGE_RUN);
        items[i].place = frame->call;
    }
    if (frame->merged_count == 1) return items[0];
    return (struct value){VALUE_RESULTS, .results = {frame->merged_count, items}};
}

/* ---- Jumps and bodies ---- */

void gen_jump(struct generator *g, const struct stmt *stmt) {
    if (stmt->way == RETURNS) give_results(g, gen_values(g, stmt));
    flow_set(g, 1u << stmt->way);
}

struct value gen_body(struct generator *g) {
    struct frame *frame = g->frame;
    const struct function *function = frame->function;
    frame->control_depth = g->control_depth;
    if (function->returns_early) frame->foresight = gen_foresight(g);
    if (frame->foresight && frame->foresight->merges) begin_merging(g);
    flow_set(g, 1u << GOES_ON);
    gen_statements(g, NULL, function->body);

    if (!frame->returned.count) return no_value();
    struct value first = frame->returned.items[0];
    if (flow_may(g, GOES_ON) && count_results(first))
        gen_fail(g, first.place, "'%s' gives a result here, but can also reach its end with none",
                 function->name);
    return frame->foresight && frame->foresight->merges ? merged_results(g) : first;
}
