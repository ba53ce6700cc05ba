/* From a CPU's tile IR to vector IR: the loop over programs, the control flow, and each step of the
 * schedule in its place. It needs the passes `widen` and `expand`. */
#include "cpu/lower/lower.h"

#include "cpu/passes.h"
#include "passes/passes.h"

/* ---- Steps ---- */

/* A product's right operand is packed as soon as it exists. */
static void pack(struct lowering *l, struct node *old) {
    const struct buffer *panels = value_of(l->sched, old)->panels;
    if (!panels) return;
    before_filling(l, panels);
    copy_tile(l, panels, old);
    after_filling(l, panels);
}

static void lower_stored(struct lowering *l, struct node *old) {
    const struct value *value = value_of(l->sched, old);
    if (value->partner && old->op != OP_REDUCE) return;
    before_filling(l, value->buffer);
    switch (old->op) {
    case OP_DOT: lower_product(l, old); break;
    case OP_REDUCE: lower_reduction(l, old); break;
    case OP_CUMSUM: lower_running_sum(l, old); break;
    case OP_TAKE: lower_selection(l, old); break;
    case OP_ATOMIC: lower_update(l, old); break;
    case OP_ROWS: lower_rows(l, old); break;
    default: (value->buffer->window ? borrow_tile : compute_tile)(l, value->buffer, old);
    }
    after_filling(l, value->buffer);
}

static void lower_scalar(struct lowering *l, struct node *old) {
    struct sweep s;
    sweep_begin(&s, l, old->type, -1, -1);
    rewrite_as(&l->r, old, sweep_compute(&s, old, view_of_whole(old->type)));
    sweep_end(&s);
}

/* A thread kernel's arrays lie at the start of scratch memory. */
static void lower_array_access(struct lowering *l, struct node *old) {
    struct builder *b = l->b;
    struct node **args = rewritten_args(&l->r, old, 0);
    struct node *address =
        plus(b, in_scratch(b, (size_t)l->kernel->arrays.items[old->at.array].offset),
             as_size(b, args[0]));
    if (old->op == OP_SHARED_LOAD)
        rewrite_as(&l->r, old, read_memory(l, old->type, address, 0));
    else
        ir_effect(b, OP_SCATTER, NO_ATTRS, ARGS(address, args[1], args[2]));
}

/* ---- Control. A result and the carried value behind it share a variable or a buffer. ---- */

static const struct buffer *home_of(const struct lowering *l, const struct node *owner, int i) {
    return value_of(l->sched, owner->control->results[i])->buffer;
}

/* All the values are handed on at once: none may see another's next value. */
static void hand_on(struct lowering *l, const struct node *yield, struct node *const *variables) {
    const struct node *owner = yield->block->owner;
    for (int late = 0; late < 2; late++) {
        for (int i = 0; i < yield->arg_count; i++) {
            const struct buffer *home = home_of(l, owner, i);
            const struct buffer *spare =
                ir_is_loop(owner) ? value_of(l->sched, loop_carried(owner, i))->spare : NULL;
            if (home && !late) copy_tile(l, spare ? spare : home, yield->args[i]);
            if (spare && late) copy_buffer(l, home, spare);
            if (!home && late) ir_set(l->b, variables[i], scalar_of(l, yield->args[i]));
        }
    }
}

/* Gives the variable that counts its turns. */
static struct node *open_for(struct lowering *l, const struct node *old) {
    struct builder *b = l->b;
    struct node **args = rewritten_args(&l->r, old, 0), *turns = ir_variable(b, size_of(b, 0));
    struct state *state = state_of(l, old);
    choose_panel_caches(l, old);
    ir_begin_for(b, args[0], args[1], args[2], NO_ARGS);
    struct node *counter = b->block->args[0];
    rewrite_as(&l->r, old->control->blocks[0]->args[0], counter);
    state->turn = ir_get(b, turns);
    state->is_first = ir_binary(b, OP_EQ, counter, args[0]);
    state->is_last =
        ir_binary(b, OP_LE, ir_binary(b, OP_SUB, as_size(b, args[1]), as_size(b, counter)),
                  as_size(b, args[2]));
    return turns;
}

static void lower_control(struct lowering *l, const struct node *old) {
    struct builder *b = l->b;
    const struct control *control = old->control;
    int count = control->result_count;
    struct node **variables = NEW_ARRAY(l->arena, struct node *, count), *turns = NULL;
    for (int i = 0; i < count; i++) {
        struct node *initial = ir_is_loop(old) ? loop_initial(old, i) : NULL;
        if (!home_of(l, old, i))
            variables[i] = ir_variable(b, initial ? scalar_of(l, initial)
                                                  : ir_const(b, control->results[i]->type.elem, 0));
        else if (initial)
            copy_tile(l, home_of(l, old, i), initial);
    }

    if (old->op == OP_FOR) turns = open_for(l, old);
    if (old->op == OP_WHILE) ir_begin_while(b, NO_ARGS);
    if (old->op == OP_IF) ir_begin_if(b, scalar_of(l, old->args[0]));
    for (int i = 0; ir_is_loop(old) && i < count; i++)
        if (variables[i]) rewrite_as(&l->r, loop_carried(old, i), ir_get(b, variables[i]));
    for (int j = 0; j < control->block_count; j++) {
        const struct block *block = control->blocks[j];
        if (j) ir_else(b, NO_ARGS);
        for (int i = 0; i < block->arg_count; i++) pack(l, block->args[i]);
        rewrite_block(&l->r, block);
        hand_on(l, block->last, variables);
    }
    if (turns) ir_set(b, turns, plus_imm(b, state_of(l, old)->turn, 1));
    ir_end(b, NO_ARGS);

    for (int i = 0; i < count; i++)
        if (variables[i]) rewrite_as(&l->r, control->results[i], ir_get(b, variables[i]));
    for (int i = 0; i < count; i++) pack(l, control->results[i]);
}

static bool lower_node(struct rewriter *r, struct node *old) {
    struct lowering *l = r->data;
    const struct value *value = value_of(l->sched, old);
    if (old->op == OP_TEST) return false;
    if (old->op == OP_PROGRAM) return rewrite_as(r, old, l->programs[old->at.axis]);
    if (value->predicted) predict(l, old);
    if (old->control)
        lower_control(l, old);
    else if (old->op == OP_STORE)
        lower_write(l, old);
    else if (op_is(old->op, IN_ARRAY))
        lower_array_access(l, old);
    else if (old->op == OP_ATOMIC || value->stored)
        lower_stored(l, old);
    else if (!old->type.rank)
        lower_scalar(l, old);
    pack(l, old);
    return true;
}

/* ---- The loop over programs ---- */

static void place_program(struct lowering *l, int axis, struct node *place) {
    struct builder *b = l->b;
    struct node *start = ir_param(b, (struct param){PARAM_GRID_START, TILEC_I32, 0, axis});
    l->programs[axis] = ir_binary(b, OP_ADD, start, ir_cast(b, TILEC_I32, place));
}

static struct node *programs_on(struct builder *b, int axis) {
    return ir_cast(b, TILEC_U32, grid_size(b, axis));
}

/* The last two axes are walked in strips of a few columns, as many as make a thread's share of them
 * most nearly square. Gives the number for the other axes. */
static struct node *place_in_strips(struct lowering *l, struct node *number) {
    struct builder *b = l->b;
    int last = l->kernel->plan->grid_axes - 1;
    struct node *rows = programs_on(b, last - 1), *columns = programs_on(b, last);
    struct node *plane = ir_binary(b, OP_MUL, rows, columns),
                *within = ir_binary(b, OP_REM, number, plane);
    struct node *few =
        ir_binary_imm(b, OP_MUL, ir_cast(b, TILEC_U32, thread_number(b, OP_GROUPS)), FEW_PROGRAMS);
    struct node *group =
        ir_select(b, ir_binary(b, OP_LT, plane, few), ir_const(b, TILEC_U32, GROUP_COLUMNS / 2),
                  ir_const(b, TILEC_U32, GROUP_COLUMNS));
    struct node *first =
        ir_binary(b, OP_AND, ir_binary(b, OP_DIV, within, rows), ir_unary(b, OP_NEG, group));
    struct node *width = ir_binary(b, OP_MIN, group, ir_binary(b, OP_SUB, columns, first));
    within = ir_binary(b, OP_SUB, within, ir_binary(b, OP_MUL, first, rows));
    place_program(l, last, ir_binary(b, OP_ADD, first, ir_binary(b, OP_REM, within, width)));
    place_program(l, last - 1, ir_binary(b, OP_DIV, within, width));
    return ir_binary(b, OP_DIV, number, plane);
}

/* The last axis runs fastest. */
static void begin_programs(struct lowering *l) {
    struct builder *b = l->b;
    ir_begin_while(b, NO_ARGS);
    struct node *number = ir_node(b, OP_NEXT_PROGRAM, scalar_type(TILEC_I32), NO_ATTRS, NO_ARGS);
    ir_effect(b, OP_TEST, NO_ATTRS, ARGS(ir_binary(b, OP_LE, ir_i32(b, 0), number)));
    number = ir_cast(b, TILEC_U32, number);
    int axis = l->kernel->plan->grid_axes - 1;
    if (l->sched->grouped) number = place_in_strips(l, number), axis -= 2;
    for (; axis >= 0; axis--) {
        place_program(l, axis, axis ? ir_binary(b, OP_REM, number, programs_on(b, axis)) : number);
        number = ir_binary(b, OP_DIV, number, programs_on(b, axis));
    }
}

static void begin_walk_if_predicted(struct node *old, void *data) {
    struct lowering *l = data;
    if (value_of(l->sched, old)->predicted) begin_walk(l, old);
}

void pass_vectorise(struct kernel *kernel) {
    const struct schedule *sched = cpu_schedule(kernel);
    struct lowering l = {.kernel = kernel,
                         .sched = sched,
                         .arena = sched->arena,
                         .lanes = kernel->target->vector_bytes / 4,
                         .scratch_bytes = sched->scratch_bytes};
    l.states = NODE_TABLE(kernel, struct state);
    l.buffers = NEW_ARRAY(l.arena, struct site, sched->buffers.count);
    l.r = rewrite_begin(kernel, lower_node, &l);
    l.b = &l.r.b;
    for (int i = 0; i < sched->buffers.count; i++) {
        const struct buffer *buffer = sched->buffers.items[i];
        l.buffers[buffer->id].address = in_scratch(l.b, buffer->offset);
        if (buffer->caches) begin_panel_caches(&l, buffer);
    }
    ir_walk(l.r.old_body, begin_walk_if_predicted, &l);

    begin_programs(&l);
    rewrite_block(&l.r, l.r.old_body);
    ir_end(l.b, NO_ARGS);
    ir_end_body(l.b);
    kernel->plan->scratch_bytes = l.scratch_bytes;
    kernel->level = LEVEL_VECTORS;
    pass_prune(kernel);
}
