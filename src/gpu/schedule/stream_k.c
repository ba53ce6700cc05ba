/* Stream-K: where the last wave of programs would leave cores idle, their loops are cut into parts
 * that keep all groups equally busy. The host decides that for each launch (plan/shares.h). All the
 * programs are cut at the same places, so that their operands are still shared through the cache.
 *
 * A group parks its partial sums in memory, and counts itself in. The last to arrive adds up all
 * the parts, in their order along the loop, and does the rest of the program. So the bits do not
 * depend on who is last, and since no group ever waits for another, they need not run at once. */
#include "gpu/schedule/stream_k.h"

#include "gpu/cost.h"
#include "gpu/schedule/schedule.h"
#include "plan/formula.h"

enum { HIDDEN_WORDS = 1 << 27 }; /* stands for the extents, as no access is outside */

/* ---- Which loops ---- */

struct survey {
    const struct kernel *kernel;
    bool repeatable; /* several groups may each do all that was seen */
    int products, loops;
};

static void survey_node(struct node *node, void *data) {
    struct survey *survey = data;
    survey->products += node->op == OP_DOT;
    survey->loops += ir_is_loop(node);
    if (op_is(node->op, IN_TENSOR))
        survey->repeatable &= tensor_is_constant(access_tensor(survey->kernel, node));
}

/* Only `dot` leaves the order of its additions open. The sums must be spread over all the workers.
 */
static bool only_gathers_products(const struct kernel *kernel, const struct uses *uses,
                                  const struct node *loop, int index) {
    const struct node *sums = loop_carried(loop, index);
    if (!ir_equals(loop_initial(loop, index), 0) || sums == loop_next(loop, index)) return false;
    for (bool spread = false; uses[sums->id].users.count == 1;) {
        if (sums == loop_next(loop, index)) return spread;
        const struct node *user = uses[sums->id].users.items[0];
        if (user->block != sums->block) return false;
        if (may_be_fed_by_tma(user) && user->args[2] == sums) {
            int warpgroups = 1 << (user->at.split[0] + user->at.split[1]);
            spread =
                warpgroups * user->at.unit->subgroups * kernel->target->subgroup == kernel->workers;
        } else if (user->op != OP_TRANSPOSE) {
            return false;
        }
        sums = user;
    }
    return false;
}

struct node *find_divisible_loop(struct kernel *kernel) {
    const struct plan *plan = kernel->plan;
    struct survey all = {.kernel = kernel}, inside = {kernel, .repeatable = true}, before = inside;
    struct node *loop = kernel->body->first;
    for (; loop && !ir_is_loop(loop); loop = loop->next) {
        survey_node(loop, &before);
        for (int i = 0; loop->control && i < loop->control->block_count; i++)
            ir_walk(loop->control->blocks[i], survey_node, &before);
    }
    if (!loop || loop->op != OP_FOR || loop->args[0]->type.elem != TILEC_I32 ||
        loop->args[2]->op != OP_CONST || !formula_of(kernel, loop->args[0]) ||
        !formula_of(kernel, loop->args[1]))
        return NULL;

    ir_walk(kernel->body, survey_node, &all);
    ir_walk(loop->control->blocks[0], survey_node, &inside);
    bool has_places = kernel->argument_count + plan->views.count + 2 <= MAX_ARGUMENTS;
    if (!before.repeatable || !inside.repeatable || inside.loops || !inside.products ||
        all.products > inside.products || plan->log_sites.count || !has_places)
        return NULL;
    const struct uses *uses = ir_find_uses(kernel);
    for (int i = 0; i < loop->control->result_count; i++)
        if (!only_gathers_products(kernel, uses, loop, i)) return NULL;
    return loop;
}

/* ---- The shares ---- */

static int add_hidden_tensor(struct builder *b, const char *name, int argument) {
    return ir_add_tensor(b->kernel,
                         (struct tensor){name, argument, TILEC_U32, 1, TILEC_PARAM_INOUT,
                                         .facts = {.aligned = true, .whole = true, .small = true},
                                         .extents = {ir_i32(b, HIDDEN_WORDS)}});
}

/* A formula's nodes, ahead of the place where they stand. */
static struct node *hoisted(struct rewriter *r, struct node *old) {
    if (rewritten(r, old)) return rewritten(r, old);
    for (int i = 0; i < old->arg_count; i++) hoisted(r, old->args[i]);
    return rewrite_copy(r, old);
}

static struct node *count_steps(struct rewriter *r, const struct node *loop) {
    struct builder *b = &r->b;
    struct node *low = hoisted(r, loop->args[0]), *high = hoisted(r, loop->args[1]);
    struct node *last =
        ir_cast(b, TILEC_U32, ir_binary_imm(b, OP_SUB, ir_binary(b, OP_SUB, high, low), 1));
    struct node *steps = ir_binary(b, OP_DIV, last, ir_cast(b, TILEC_U32, loop->args[2]));
    return ir_select(b, ir_binary(b, OP_LT, low, high), ir_binary_imm(b, OP_ADD, steps, 1),
                     ir_const(b, TILEC_U32, 0));
}

void describe_step(struct kernel *kernel, const struct node *loop) {
    struct stream_k *plan = &kernel->plan->stream_k;
    struct pass_cycles cycles = gpu_block_cycles(kernel, loop->control->blocks[0]);
    plan->step_cycles = larger(cycles.busy, cycles.alone);
    EACH_NODE(node, loop->control->blocks[0]) {
        if (node->op != OP_LOAD && node->op != OP_REGION) continue;
        const struct box *box =
            node->op == OP_REGION ? &kernel->plan->boxes.items[node->at.imm] : NULL;
        plan->step_bytes += box ? box_bytes(box) : type_bytes(node->type);
        plan->reads |= UINT64_C(1) << (box ? box->argument : access_tensor(kernel, node)->argument);
    }
}

struct cutting begin_cutting(struct rewriter *r, struct node *loop) {
    struct builder *b = &r->b;
    struct kernel *kernel = b->kernel;
    struct cutting c = {.loop = loop};
    struct stream_k *plan = &kernel->plan->stream_k;
    int free_place = MAX_ARGUMENTS - 1 - kernel->plan->views.count;
    plan->steps = formula_of(kernel, count_steps(r, loop));
    plan->arrivals = free_place, plan->parts = free_place - 1;
    for (int i = 0; i < loop->control->result_count; i++)
        plan->part_bytes += type_bytes(loop->control->results[i]->type);
    c.arrivals = add_hidden_tensor(b, "arrivals", plan->arrivals);
    c.sums = add_hidden_tensor(b, "parts", plan->parts);
    struct node **members[] = {&c.cut, &c.first, &c.later, &c.parts};
    for (int i = 0; i < COUNT_OF(members); i++)
        *members[i] = ir_param(b, (struct param){PARAM_SHARES, TILEC_U32, .axis = i});

    /* Each part but the last has a group for each program, and the rest share the last parts. */
    struct node *group = ir_cast(b, TILEC_U32, thread_number(b, OP_GROUP));
    struct node *last = ir_binary_imm(b, OP_SUB, c.parts, 1);
    c.part = ir_binary(b, OP_MIN, ir_binary(b, OP_DIV, group, c.cut), last);
    struct node *before = ir_binary(b, OP_MUL, c.part, c.cut);
    struct node *rest =
        ir_binary(b, OP_SUB, ir_cast(b, TILEC_U32, thread_number(b, OP_GROUPS)), before);
    c.number = ir_binary(b, OP_SUB, group, before);
    c.stride = ir_select(b, ir_binary(b, OP_EQ, c.part, last), rest, c.cut);
    struct node *left = ir_binary(b, OP_SUB, c.cut, ir_binary(b, OP_MIN, c.number, c.cut));
    c.pieces = ir_binary(
        b, OP_DIV, ir_binary(b, OP_ADD, left, ir_binary_imm(b, OP_SUB, c.stride, 1)), c.stride);
    return c;
}

/* ---- A turn ---- */

/* `part` is 0 for a program that is whole. */
static struct node *copy_loop(struct rewriter *r, const struct cutting *c, struct node *part,
                              struct node *parts) {
    struct builder *b = &r->b;
    struct node **args = rewritten_args(r, c->loop, 0), *ends[2];
    struct node *to = ir_binary(b, OP_ADD, c->first, ir_binary(b, OP_MUL, part, c->later));
    for (int i = 0; i < 2; i++) {
        struct node *steps = ir_cast(b, TILEC_I32, i ? to : ir_binary(b, OP_SUB, to, c->later));
        struct node *place = ir_binary(b, OP_ADD, args[0], ir_binary(b, OP_MUL, steps, args[2]));
        struct node *is_outer = i ? ir_binary(b, OP_EQ, ir_binary_imm(b, OP_ADD, part, 1), parts)
                                  : ir_binary_imm(b, OP_EQ, part, 0);
        ends[i] = ir_select(b, is_outer, args[i], place);
    }
    struct node *copy = rewrite_copy(r, c->loop);
    copy->args[0] = ends[0], copy->args[1] = ends[1];
    return copy;
}

/* OP_PARK or OP_UNPARK of all the loop's sums. */
static void move_sums(struct builder *b, enum op op, const struct cutting *c,
                      const struct control *loop, struct node *part, struct node **moved) {
    struct node *slot = ir_binary(b, OP_ADD, ir_binary(b, OP_MUL, part, c->cut), c->number);
    struct node *place = ir_binary_imm(b, OP_MUL, ir_cast(b, TILEC_I32, slot),
                                       b->kernel->plan->stream_k.part_bytes / 4);
    for (int i = 0; i < loop->result_count; i++) {
        struct node *sums = loop->results[i];
        struct attrs at = {.tensor = (uint8_t)c->sums};
        if (op == OP_PARK)
            ir_effect(b, op, at, ARGS(sums, place));
        else
            moved[i] = ir_node(b, op, sums->type, at, ARGS(sums, place));
        place = ir_binary_imm(b, OP_ADD, place, type_count(sums->type));
    }
}

/* Gives whether all the other parts had arrived. A compare-and-swap then leaves the count at 0. */
static struct node *count_arrivals(struct builder *b, const struct cutting *c, enum atomic atomic,
                                   int value, struct node *others) {
    struct attrs at = {.tensor = (uint8_t)c->arrivals,
                       .atomic = (uint8_t)atomic,
                       .fenced = true,
                       .along = {-1, -1, -1, -1, -1, -1}};
    struct node *args[] = {ir_cast(b, TILEC_I32, c->number), ir_i32(b, HIDDEN_WORDS),
                           ir_integer(b, TILEC_U32, value), others};
    struct node *old = ir_node(b, OP_ATOMIC, others->type, at, 3 + (atomic == ATOMIC_CAS), args);
    struct node *is_last = ir_binary(b, OP_EQ, old, others); /* false where `old` is left at 0 */
    struct attrs workers = {.imm = 1, .count = (int16_t)b->kernel->workers};
    return ir_node(b, OP_VOTE, is_last->type, workers, ARGS(is_last));
}

/* Gives whether this group is the last. The first part is likely to be, so it looks before it
 * parks.
 */
static struct node *hand_over(struct builder *b, const struct cutting *c,
                              const struct control *loop) {
    struct node *others = ir_binary_imm(b, OP_SUB, c->parts, 1);
    ir_begin_if(b, ir_binary(b, OP_AND, c->is_cut, ir_binary_imm(b, OP_EQ, c->part, 0)));
    ir_else(b, ARGS(count_arrivals(b, c, ATOMIC_CAS, 0, others)));
    struct node *done = ir_end(b, ARGS(ir_unary(b, OP_NOT, c->is_cut)))[0];

    ir_begin_if(b, ir_unary(b, OP_NOT, done));
    move_sums(b, OP_PARK, c, loop, c->part, NULL);
    struct node *last = count_arrivals(b, c, ATOMIC_ADD, 1, others);
    ir_begin_if(b, last);
    struct attrs at = {.tensor = (uint8_t)c->arrivals, .along = {-1, -1, -1, -1, -1, -1}};
    ir_effect(
        b, OP_STORE, at,
        ARGS(ir_cast(b, TILEC_I32, c->number), ir_i32(b, HIDDEN_WORDS), ir_const(b, TILEC_U32, 0)));
    ir_end(b, NO_ARGS);
    ir_else(b, ARGS(last));
    return ir_end(b, ARGS(ir_bool(b, true)))[0];
}

/* The first part's sums are still in its group's registers. */
static struct node **add_parts(struct builder *b, const struct cutting *c,
                               const struct control *loop, struct node *part, struct node *parts) {
    int count = loop->result_count;
    struct node **sums = NEW_ARRAY(&b->kernel->job->scratch, struct node *, count);
    ir_begin_if(b, ir_binary_imm(b, OP_NE, part, 0));
    move_sums(b, OP_UNPARK, c, loop, ir_const(b, TILEC_U32, 0), sums);
    ir_else(b, count, sums);
    struct node **initial = ir_end(b, count, loop->results);

    ir_begin_for(b, ir_i32(b, 1), ir_cast(b, TILEC_I32, parts), ir_i32(b, 1), count, initial);
    struct node **args = b->block->args;
    move_sums(b, OP_UNPARK, c, loop, ir_cast(b, TILEC_U32, args[0]), sums);
    for (int i = 0; i < count; i++) sums[i] = ir_binary(b, OP_ADD, args[1 + i], sums[i]);
    return ir_end(b, count, sums);
}

static void copy_nodes(struct rewriter *r, struct node *node, const struct node *end) {
    for (; node != end; node = node->next) {
        r->b.place = node->place;
        if (!r->rule(r, node)) rewrite_copy(r, node);
    }
}

void copy_cut_body(struct rewriter *r, const struct cutting *c) {
    struct builder *b = &r->b;
    struct node *part = ir_select(b, c->is_cut, c->part, ir_const(b, TILEC_U32, 0));
    struct node *parts = ir_select(b, c->is_cut, c->parts, ir_const(b, TILEC_U32, 1));
    copy_nodes(r, r->old_body->first, c->loop);
    const struct control *loop = copy_loop(r, c, part, parts)->control;

    ir_begin_if(b, hand_over(b, c, loop));
    struct node **sums = add_parts(b, c, loop, part, parts);
    for (int i = 0; i < loop->result_count; i++)
        rewrite_as(r, c->loop->control->results[i], sums[i]);
    copy_nodes(r, c->loop->next, r->old_body->last);
    ir_end(b, NO_ARGS);
}
