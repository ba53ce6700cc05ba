/* Cuts a thread kernel into runs of code with no barrier, and puts each in a loop over the threads.
 * A loop or branch with a barrier in it stays outside those loops, since all threads take it alike.
 * A value that goes from one run to another waits in an array, with an element for each thread.
 * Subgroups have one thread here, so a shuffle is its operand. */
#include "ir/rewrite.h"
#include "ir/threads.h"
#include "passes/passes.h"

struct serial {
    struct kernel *kernel;
    struct note {
        bool splits; /* it is a barrier, or has one in it */
        int run;     /* 0 for what is the same in all threads, and stands outside the loops */
        int array;   /* 1 more than where it waits, or 0 */
    } * notes;       /* by a node's id */
    int run_count;
    struct node *thread; /* the counter of the open loop */
};

/* ---- Finding the runs ---- */

static void mark_barrier(struct node *node, void *data) {
    const struct serial *s = data;
    if (node->op != OP_BARRIER) return;
    for (; node; node = node->block->owner) s->notes[node->id].splits = true;
}

static bool ends_run(const struct serial *s, const struct node *node) {
    return s->notes[node->id].splits || node->op == OP_TEST || node->op == OP_YIELD;
}

static tilec_type cell_of(const struct node *node) {
    return node->type.elem == TILEC_BOOL ? TILEC_U8 : node->type.elem;
}

static void give_array(struct serial *s, const struct node *node) {
    struct note *note = &s->notes[node->id];
    int size = elem_bytes(cell_of(node));
    if (!note->array)
        note->array =
            1 + ir_add_array(s->kernel, (struct array){cell_of(node), size * s->kernel->group_size,
                                                       .alignment = size});
}

static void note_operands(struct serial *s, const struct node *node, int run) {
    for (int i = 0; i < node->arg_count; i++) {
        int from = s->notes[node->args[i]->id].run;
        if (from && from != run) give_array(s, node->args[i]);
    }
}

static void join_run(struct node *node, void *data) {
    struct serial *s = data;
    note_operands(s, node, s->run_count);
    s->notes[node->id].run = s->run_count;
    for (int i = 0; node->control && i < node->control->result_count; i++)
        s->notes[node->control->results[i]->id].run = s->run_count;
}

static void walk_node(struct node *node, void (*visit)(struct node *, void *), void *data) {
    visit(node, data);
    for (int i = 0; node->control && i < node->control->block_count; i++)
        ir_walk(node->control->blocks[i], visit, data);
}

static void find_runs(struct serial *s, const struct block *block) {
    s->run_count++;
    EACH_NODE(node, block) {
        if (!ends_run(s, node)) {
            walk_node(node, join_run, s);
            continue;
        }
        note_operands(s, node, 0);
        for (int i = 0; node->control && i < node->control->result_count; i++) {
            const struct node *result = node->control->results[i];
            give_array(s, result);
            s->notes[result->id].run = s->run_count;
            if (ir_is_loop(node)) s->notes[loop_carried(node, i)->id] = s->notes[result->id];
        }
        for (int i = 0; node->control && i < node->control->block_count; i++)
            find_runs(s, node->control->blocks[i]);
        s->run_count++;
    }
}

/* ---- Values that wait ---- */

static struct attrs cell_attrs(const struct serial *s, const struct node *old) {
    return (struct attrs){.array = (int16_t)(s->notes[old->id].array - 1)};
}

static struct node *fetch(struct rewriter *r, struct node *old, struct node *thread) {
    const struct serial *s = r->data;
    if (!s->notes[old->id].array) return rewritten(r, old);
    struct node *offset = ir_binary_imm(&r->b, OP_MUL, thread, elem_bytes(cell_of(old)));
    return ir_cast(&r->b, old->type.elem,
                   ir_node(&r->b, OP_SHARED_LOAD, scalar_type(cell_of(old)), cell_attrs(s, old),
                           ARGS(offset)));
}

static void keep(struct rewriter *r, const struct node *old, struct node *value) {
    const struct serial *s = r->data;
    if (!s->notes[old->id].array) return;
    struct node *offset = ir_binary_imm(&r->b, OP_MUL, s->thread, elem_bytes(cell_of(old)));
    ir_effect(&r->b, OP_SHARED_STORE, cell_attrs(s, old),
              ARGS(offset, ir_bool(&r->b, true), ir_cast(&r->b, cell_of(old), value)));
}

static void each_thread(struct rewriter *r) {
    struct builder *b = &r->b;
    ir_begin_for(b, ir_i32(b, 0), ir_i32(b, b->kernel->group_size), ir_i32(b, 1), NO_ARGS);
    ((struct serial *)r->data)->thread = b->block->args[0];
}

/* One carried value may be another's next, so all are read before any is written. */
static void hand_over(struct rewriter *r, const struct control *control, struct node **values) {
    const struct serial *s = r->data;
    struct node **read = NEW_ARRAY(&s->kernel->job->scratch, struct node *, control->result_count);
    each_thread(r);
    for (int i = 0; i < control->result_count; i++) read[i] = fetch(r, values[i], s->thread);
    for (int i = 0; i < control->result_count; i++) keep(r, control->results[i], read[i]);
    ir_end(&r->b, NO_ARGS);
}

/* ---- The runs ---- */

static struct node *plain_atomic(struct builder *b, const struct node *atomic, struct node **args) {
    struct attrs at = {.array = atomic->at.array};
    struct node *old = ir_node(b, OP_SHARED_LOAD, atomic->type, at, ARGS(args[0])), *next;
    if (atomic->at.atomic == ATOMIC_CAS) {
        struct node *same =
            ir_binary(b, OP_EQ, ir_bitcast(b, TILEC_U32, old), ir_bitcast(b, TILEC_U32, args[3]));
        next = ir_select(b, same, args[2], old);
    } else {
        next = ir_combine_atomic(b, atomic->at.atomic, old, args[2]);
    }
    ir_effect(b, OP_SHARED_STORE, at, ARGS(args[0], args[1], next));
    return old;
}

static bool in_one_thread(struct rewriter *r, struct node *node) {
    const struct serial *s = r->data;
    switch (node->op) {
    case OP_THREAD:
    case OP_SUBGROUP: return rewrite_as(r, node, s->thread);
    case OP_SHUFFLE: return rewrite_as(r, node, rewritten(r, node->args[0]));
    case OP_SHARED_ATOMIC:
        return rewrite_as(r, node, plain_atomic(&r->b, node, rewritten_args(r, node, 0)));
    default: return false;
    }
}

static void fetch_operands(struct node *node, void *data) {
    struct rewriter *r = data;
    const struct serial *s = r->data;
    for (int i = 0; i < node->arg_count; i++) {
        struct node *old = node->args[i];
        if (s->notes[old->id].array && s->notes[old->id].run != s->notes[node->id].run)
            rewrite_as(r, old, fetch(r, old, s->thread));
    }
}

/* Returns the node that ends the run. */
static struct node *copy_run(struct rewriter *r, struct node *first) {
    const struct serial *s = r->data;
    struct node *node;
    each_thread(r);
    for (node = first; !ends_run(s, node); node = node->next) walk_node(node, fetch_operands, r);
    for (node = first; !ends_run(s, node); node = node->next) {
        r->b.place = node->place;
        if (!in_one_thread(r, node)) rewrite_copy(r, node);
        keep(r, node, r->map[node->id]);
        for (int i = 0; node->control && i < node->control->result_count; i++)
            keep(r, node->control->results[i], rewritten(r, node->control->results[i]));
    }
    ir_end(&r->b, NO_ARGS);
    return node;
}

static void copy_block(struct rewriter *r, const struct block *block);

/* The first thread's values steer it. */
static void copy_control(struct rewriter *r, const struct node *old) {
    struct builder *b = &r->b;
    const struct control *control = old->control;
    int steering = old->arg_count - (ir_is_loop(old) ? control->result_count : 0);
    struct node *args[3] = {0};
    for (int i = 0; i < steering; i++) args[i] = fetch(r, old->args[i], ir_i32(b, 0));
    if (ir_is_loop(old)) hand_over(r, control, old->args + steering);

    if (old->op == OP_IF) ir_begin_if(b, args[0]);
    if (old->op == OP_WHILE) ir_begin_while(b, NO_ARGS);
    if (old->op == OP_FOR) {
        ir_begin_for(b, args[0], args[1], args[2], NO_ARGS);
        rewrite_as(r, control->blocks[0]->args[0], b->block->args[0]);
    }
    for (int i = 0; i < control->block_count; i++) {
        if (i) ir_else(b, NO_ARGS);
        copy_block(r, control->blocks[i]);
        hand_over(r, control, control->blocks[i]->last->args);
    }
    ir_end(b, NO_ARGS);
}

static void copy_block(struct rewriter *r, const struct block *block) {
    for (struct node *node = block->first; (node = copy_run(r, node))->next; node = node->next) {
        if (node->control) copy_control(r, node);
        if (node->op == OP_TEST)
            ir_effect(&r->b, OP_TEST, NO_ATTRS, ARGS(fetch(r, node->args[0], ir_i32(&r->b, 0))));
    }
}

void pass_serialise(struct kernel *kernel) {
    if (!kernel->group_size) return;
    struct serial s = {kernel, .notes = NODE_TABLE(kernel, struct note)};
    ir_walk(kernel->body, mark_barrier, &s);
    find_runs(&s, kernel->body);
    struct rewriter r = rewrite_begin(kernel, in_one_thread, &s);
    copy_block(&r, r.old_body);
    ir_end_body(&r.b);
    pass_prune(kernel);

    int *total = &kernel->plan->shared_bytes;
    for (int i = 0; i < kernel->arrays.count; i++) {
        if (*total > 1 << 30)
            fail(kernel->job, TILEC_TOO_LARGE, kernel->place, "the shared arrays pass 1 GiB");
        kernel->arrays.items[i].offset = *total;
        *total += round_up(kernel->arrays.items[i].bytes, 64);
    }
}
