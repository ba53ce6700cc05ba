/* Prefetches the window that a load will read next, assuming that it goes on as before. */
#include "cpu/lower/lower.h"

/* Where a load read last, and how far it moved to get there: from one iteration of its loop to the
 * next, and from the start of one run of that loop to the next. */
struct walk {
    struct node *corner, *step, *start, *jump; /* variables */
    struct node *now, *ahead;                  /* the present corner, and the bytes to the next */
};

void begin_walk(struct lowering *l, const struct node *load) {
    struct walk *walk = state_of(l, load)->walk = NEW(l->arena, struct walk);
    struct node **variables[] = {&walk->corner, &walk->step, &walk->start, &walk->jump};
    for (int i = 0; i < COUNT_OF(variables); i++)
        *variables[i] = ir_variable(l->b, size_of(l->b, 0));
}

void predict(struct lowering *l, const struct node *load) {
    struct builder *b = l->b;
    struct walk *walk = state_of(l, load)->walk;
    const struct node *owner = load->block->owner;
    const struct state *loop = owner && owner->op == OP_FOR ? state_of(l, owner) : NULL;
    struct sweep s;
    sweep_begin(&s, l, scalar_type(load->type.elem), -1, -1);
    struct access a = locate(&s, load, view_of_whole(s.shape));
    struct node *corner = walk->now = first_address(&a);
    sweep_end(&s);

    ir_begin_if(b, loop ? loop->is_first : ir_bool(b, true));
    ir_set(b, walk->jump, ir_binary(b, OP_SUB, corner, ir_get(b, walk->start)));
    ir_set(b, walk->start, corner);
    ir_else(b, NO_ARGS);
    ir_set(b, walk->step, ir_binary(b, OP_SUB, corner, ir_get(b, walk->corner)));
    ir_end(b, NO_ARGS);
    ir_set(b, walk->corner, corner);
    struct node *start = ir_get(b, walk->start);
    struct node *leap = ir_binary(b, OP_SUB, plus(b, start, ir_get(b, walk->jump)), corner);
    walk->ahead = loop ? ir_select(b, loop->is_last, leap, ir_get(b, walk->step)) : leap;
}

void prefetch_windows(struct sweep *s, const struct node *step, struct view view) {
    const struct value *value = value_of(s->l->sched, step);
    for (int i = 0; i < value->prefetched.count; i++) {
        const struct node *load = value->prefetched.items[i];
        if (s->lane_axis != dense_axis(load->type)) continue;
        struct access a = locate(s, load, view);
        prefetch(s->b, plus(s->b, first_address(&a), state_of(s->l, load)->walk->ahead), 2);
    }
}

struct fetch next_window(struct lowering *l, const struct node *load) {
    struct builder *b = l->b;
    const struct walk *walk = state_of(l, load)->walk;
    const struct tensor *tensor = access_tensor(l->kernel, load);
    int along = cpu_unit_axis(l->kernel, load);
    struct node *moves = ir_binary_imm(b, OP_NE, walk->ahead, 0);
    struct fetch fetch = {
        plus(b, walk->now, walk->ahead),
        ir_select(b, moves, size_of(b, type_extent(load->type, 1 - along)), size_of(b, 0)),
        size_of(b, (int64_t)type_extent(load->type, along) * elem_bytes(tensor->elem)),
        size_of(b, 0)};
    for (int axis = 0; axis < tensor->rank; axis++)
        if (load->at.along[axis] == 1 - along) fetch.pitch = tensor_pitch(b, tensor, axis);
    return fetch;
}

/* ---- A few lines at a time: a burst would fill the queue that the work's own loads need ---- */

/* A row takes in its end too, as it need not start a line. */
struct fetcher begin_fetching(struct builder *b, struct fetch fetch, struct node *parts) {
    struct node *lines = plus_imm(b, ir_binary_imm(b, OP_SHR, fetch.bytes, log2_of(LINE_BYTES)), 1);
    parts = ir_binary_imm(b, OP_MAX, parts, 1);
    lines = plus_imm(b, plus(b, ir_binary(b, OP_MUL, fetch.rows, lines), parts), -1);
    struct fetcher fetcher = {fetch, .at = ir_variable(b, fetch.first)};
    fetcher.end = ir_variable(b, plus(b, fetch.first, fetch.bytes));
    fetcher.rows = ir_variable(b, fetch.rows);
    fetcher.share = ir_variable(b, ir_binary(b, OP_DIV, lines, parts));
    return fetcher;
}

void fetch_part(struct builder *b, const struct fetcher *fetcher) {
    begin_count(b, size_of(b, 0), ir_get(b, fetcher->share), 1);
    struct node *end = ir_get(b, fetcher->end);
    begin_branch(b, ir_binary(b, OP_LT, end, ir_get(b, fetcher->at)), UNLIKELY);
    struct node *rows = plus_imm(b, ir_get(b, fetcher->rows), -1);
    ir_set(b, fetcher->rows, rows);
    ir_set(b, fetcher->share,
           ir_select(b, ir_binary_imm(b, OP_EQ, rows, 0), rows, ir_get(b, fetcher->share)));
    end = plus(b, end, fetcher->all.pitch);
    ir_set(b, fetcher->end, end);
    ir_set(b, fetcher->at, ir_binary(b, OP_SUB, end, fetcher->all.bytes));
    ir_end(b, NO_ARGS);

    struct node *at = ir_get(b, fetcher->at);
    prefetch(b, at, 2);
    ir_set(b, fetcher->at, plus_imm(b, at, LINE_BYTES));
    ir_end(b, NO_ARGS);
}
